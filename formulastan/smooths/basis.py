"""A fitted smooth basis, which maps points to fixed columns and blocks of penalized columns."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, is_dataclass, replace
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np

from formulastan.arrays import Array
from formulastan.errors import DataError
from formulastan.limits import check_matrix_size
from formulastan.smooths import factor_bases, splines_1d, thin_plate
from formulastan.smooths.checks import MAX_BASIS_SIZE, check_variation, resolve_basis_size
from formulastan.smooths.knots import find_unique_rows
from formulastan.smooths.mixed_model import MixedModelForm, compute_row_kronecker
from formulastan.smooths.spline import BasisFunctions, Spline, SplineOptions, UniquePoints

SPLINE_BUILDERS: dict[str, Callable[[UniquePoints, SplineOptions], Spline]] = {
    "tp": thin_plate.build_thin_plate,
    "ts": thin_plate.build_shrinkage_thin_plate,
    "cr": splines_1d.build_cubic_spline,
    "cs": splines_1d.build_shrinkage_cubic_spline,
    "cc": splines_1d.build_cyclic_spline,
    "ps": splines_1d.build_p_spline,
    "re": factor_bases.build_random_effect,
    "mrf": factor_bases.build_markov_random_field,
}
FACTOR_BASES = ("re", "mrf")

MixedModelBuilder = Callable[[list[Spline], UniquePoints], MixedModelForm]


@dataclass(frozen=True, eq=False)
class MarginSpec:
    """The specification of one marginal spline, over a subset of the covariates."""

    basis_type: str
    covariate_indices: list[int]
    options: SplineOptions

    def build_spline(self, unique_points: UniquePoints) -> Spline:
        unique_points = unique_points.select_covariates(self.covariate_indices)
        if self.basis_type not in FACTOR_BASES:
            check_variation(unique_points.points)
        return SPLINE_BUILDERS[self.basis_type](unique_points, self.options)


@dataclass(frozen=True, eq=False)
class SmoothBasis:
    """The tensor product of the marginal bases, with its mixed model representation."""

    margins: list[tuple[BasisFunctions, list[int]]]
    """Each margin's basis functions and the indices of its covariates."""
    mixed_form: MixedModelForm
    training_cache: tuple[Array, Array] | None = field(default=None, repr=False)
    """The unique training points and the design matrix at them, which is expensive to compute."""

    @classmethod
    def build(
        cls, points: Array, margins: Sequence[MarginSpec], build_mixed_form: MixedModelBuilder
    ) -> Self:
        _check_basis_size(
            len(points), [resolve_basis_size(margin.options.k, 1, minimum=0) for margin in margins]
        )
        unique_rows, point_indices = find_unique_rows(points)
        unique_points = UniquePoints(points[unique_rows], point_indices)
        splines = [margin.build_spline(unique_points) for margin in margins]
        _check_basis_size(len(points), [spline.design.shape[1] for spline in splines])
        functions = [
            (_make_contiguous(spline.functions), margin.covariate_indices)
            for spline, margin in zip(splines, margins, strict=True)
        ]
        design = reduce(compute_row_kronecker, (spline.design for spline in splines))
        mixed_form = _make_contiguous(build_mixed_form(splines, unique_points))
        return cls(functions, mixed_form, (unique_points.points, design))

    def evaluate(self, points: Array) -> tuple[Array, list[Array]]:
        """Return the fixed columns and the penalized blocks, each with one row per point."""
        unique_rows, point_indices = find_unique_rows(points)
        if self.training_cache and np.array_equal(points[unique_rows], self.training_cache[0]):
            design = self.training_cache[1]
        else:
            values = (
                functions.evaluate(points[unique_rows][:, covariate_indices])
                for functions, covariate_indices in self.margins
            )
            design = reduce(compute_row_kronecker, values)
        penalized = [(design @ block)[point_indices] for block in self.mixed_form.to_penalized]
        return (design @ self.mixed_form.to_fixed)[point_indices], penalized

    @cached_property
    def fingerprint(self) -> str:
        """A SHA-256 digest of the arrays that define the basis."""
        arrays = [self.mixed_form.to_fixed, *self.mixed_form.to_penalized]
        arrays += [value for functions, _ in self.margins for value in vars(functions).values()]
        return hashlib.sha256(b"".join(np.asarray(array).tobytes() for array in arrays)).hexdigest()

    def __reduce__(self) -> tuple[Any, ...]:
        return SmoothBasis, (
            self.margins,
            self.mixed_form,
        )  # Omit `training_cache`, which is large.


def _check_basis_size(row_count: int, sizes: list[int]) -> None:
    if len(sizes) > 1 and math.prod(sizes) > MAX_BASIS_SIZE:
        raise DataError(f"The smooth would have over {MAX_BASIS_SIZE:,} basis functions.")
    check_matrix_size(row_count, math.prod(sizes), "Lower k.")


def _make_contiguous(value: Any) -> Any:
    """Give a dataclass's arrays C order, so that a copy computes bitwise equal products."""
    if isinstance(value, np.ndarray):
        return np.ascontiguousarray(value)
    if isinstance(value, list):
        return list(map(_make_contiguous, value))
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{key: _make_contiguous(item) for key, item in vars(value).items()})
    return value
