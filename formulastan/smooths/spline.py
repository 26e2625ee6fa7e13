"""The types common to all splines, before the split into fixed and penalized columns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np

from formulastan.arrays import Array, Indices

_SHRINKAGE = 0.1


class BasisFunctions(Protocol):
    """Basis functions, as a dataclass of arrays so that a saved fit can evaluate them."""

    def evaluate(self, points: Array) -> Array:
        """Map `points` of shape (row_count, covariate_count) to (row_count, function_count)."""


@dataclass(frozen=True, eq=False)
class UniquePoints:
    """The unique training points."""

    points: Array
    point_indices: Indices
    """For each training row, its index in `points`."""

    @cached_property
    def proportions(self) -> Array:
        """The proportion of the training rows at each point."""
        return np.bincount(self.point_indices) / len(self.point_indices)

    def select_covariates(self, covariate_indices: list[int]) -> Self:
        return replace(self, points=self.points[:, covariate_indices])

    def compute_mean_squares(self, columns: Array) -> Array:
        """Return the mean square over the training rows of `columns`, given at `points`."""
        means: Array = np.einsum("i,ij,ij->j", self.proportions, columns, columns)
        return means


@dataclass(frozen=True, eq=False)
class SplineOptions:
    """The user's options for one spline, under mgcv's names. None or empty means the default."""

    k: int | None = None
    m: tuple[int, ...] = ()
    knots: Array | None = None
    """Shape (knot_count, covariate_count)."""
    xt: Mapping[str, Any] = field(default_factory=dict)
    levels: tuple[tuple[str, ...], ...] = ()
    """Each covariate's levels; empty if it is numeric. A factor's points are zero-based codes."""


@dataclass(frozen=True, eq=False)
class Spline:
    """Basis functions whose coefficients β have the penalty ‖penalty_root β‖²."""

    functions: BasisFunctions
    design: Array
    """The basis functions at the unique points, with shape (point_count, function_count)."""
    penalty_root: Array
    """Has full row rank."""
    null_space: Array
    """Orthonormal columns that span the unpenalized coefficients."""
    sums_to_zero: bool = True
    """Whether a sum-to-zero constraint is needed to identify the intercept."""

    @classmethod
    def from_penalty_root(
        cls, rank: int, functions: BasisFunctions, unique_points: UniquePoints, penalty_root: Array
    ) -> Self:
        """Build a spline from any square root of a penalty of the given `rank`."""
        _, singular_values, right_vectors = np.linalg.svd(penalty_root)
        penalty_root = singular_values[:rank, np.newaxis] * right_vectors[:rank]
        return cls(
            functions,
            functions.evaluate(unique_points.points),
            penalty_root,
            compute_echelon_basis(right_vectors[rank:].T),
        )

    def add_shrinkage(self, exponents: Array) -> Self:
        """Penalize each null space column by 0.1**exponent times the weakest penalty."""
        min_singular_value = np.linalg.svd(self.penalty_root, compute_uv=False)[-1]
        null_root = min_singular_value * np.sqrt(_SHRINKAGE**exponents) * self.null_space
        return replace(
            self,
            penalty_root=np.vstack([self.penalty_root, null_root.T]),
            null_space=self.null_space[:, :0],
        )


def compute_echelon_basis(span: Array) -> Array:
    """Return the orthonormal basis of `span` in which each column has one more leading zero.

    LAPACK returns this basis for a double eigenvalue, so mgcv uses it for a null space.
    """
    rotation, triangular = np.linalg.qr(span.T)
    rotated: Array = span @ (rotation * np.copysign(1.0, np.diag(triangular)))
    return rotated
