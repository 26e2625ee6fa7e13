"""Splines as mixed models: fixed columns, and blocks of columns with standard normal coefficients.

Each builder returns the linear maps from a spline's basis functions to those columns. The scalings
match mgcv's, because they define the standard deviation of a smooth and hence its prior.
"""

from dataclasses import dataclass
from functools import reduce
from itertools import product

import numpy as np

from formulastan.arrays import Array
from formulastan.errors import DataError
from formulastan.smooths.eigen import compute_null_space, orient_eigenvectors
from formulastan.smooths.spline import Spline, UniquePoints, compute_echelon_basis

_MAX_CONDITION_NUMBER = 1e12
_ZERO_TOLERANCE = 1e-10


@dataclass(frozen=True, eq=False)
class MixedModelForm:
    """Matrices that map basis functions to the fixed columns and to each penalized block."""

    to_fixed: Array
    to_penalized: list[Array]


def build_single_penalty_form(
    spline: Spline, unique_points: UniquePoints, is_centered: bool, weights: Array
) -> MixedModelForm:
    """Follow Wood (2017), section 5.4.2. `weights` is the first column of the `by` weights."""
    scale = _compute_infinity_norm(spline.design) / np.sqrt(
        np.linalg.norm(spline.penalty_root.T @ spline.penalty_root, 1)
    )
    constraint_basis, null_basis = (
        _build_constraint_basis(spline, unique_points, is_centered),
        spline.null_space,
    )
    if is_centered and spline.sums_to_zero and null_basis.size:
        means = unique_points.proportions @ spline.design @ null_basis
        pivot = np.abs(means).argmax()
        null_basis = np.delete(
            null_basis - np.outer(null_basis[:, pivot], means / means[pivot]), pivot, axis=1
        )
    range_basis = _whiten_penalty(scale * spline.penalty_root, constraint_basis)
    # mgcv scales each fixed column to the mean penalized column, unless the penalty is diagonal.
    if (
        np.count_nonzero(
            np.abs(spline.penalty_root @ constraint_basis)
            > _ZERO_TOLERANCE * np.abs(spline.penalty_root).max()
        )
        > 1
    ):
        point_weights = np.bincount(unique_points.point_indices, weights**2)
        null_squares, range_squares = (
            point_weights @ np.square(spline.design @ block) for block in (null_basis, range_basis)
        )
        null_basis = null_basis * np.sqrt(
            np.divide(
                range_squares.mean(),
                null_squares,
                out=np.ones_like(null_squares),
                where=null_squares > 0,
            )
        )
    return MixedModelForm(null_basis, [range_basis])


def build_unpenalized_form(
    spline: Spline, unique_points: UniquePoints, is_centered: bool
) -> MixedModelForm:
    """Treat all basis functions as fixed columns."""
    return MixedModelForm(_build_constraint_basis(spline, unique_points, is_centered), [])


def build_fully_penalized_form(spline: Spline, unique_points: UniquePoints) -> MixedModelForm:
    """Penalize the range space and each null space column, for a factor-smooth interaction.

    The columns are orthogonal over the rows: the natural parameterization of Wood (2017), 5.4.2.
    """
    _, triangular = np.linalg.qr(np.sqrt(unique_points.proportions)[:, np.newaxis] * spline.design)
    if len(triangular) < triangular.shape[1] or np.linalg.cond(triangular) > _MAX_CONDITION_NUMBER:
        raise DataError("The basis functions are collinear at the data points.", hint="Lower k.")
    range_basis = _whiten_penalty(
        spline.penalty_root @ np.linalg.inv(triangular), np.eye(len(triangular))
    )
    null_basis = compute_echelon_basis(np.linalg.qr(triangular @ spline.null_space)[0])
    blocks = [
        _normalize_block(np.linalg.solve(triangular, block), spline, unique_points)
        for block in (range_basis, *null_basis.T[::-1, :, np.newaxis])
    ]
    scale = _compute_infinity_norm(spline.design @ np.hstack(blocks))
    return MixedModelForm(spline.null_space[:, :0], [block / scale for block in blocks])


def build_tensor_form(
    margins: list[Spline], unique_points: UniquePoints, is_centered: bool, full: bool
) -> MixedModelForm:
    """Build a block for each product of range and null spaces (Wood, Scheipl and Faraway 2013)."""
    spaces = [_split_range_and_null(margin, unique_points, full) for margin in margins]
    design = reduce(compute_row_kronecker, (margin.design for margin in margins))
    blocks: list[Array] = []
    null_basis: list[Array] = [np.empty((design.shape[1], 0))]
    # The first margin's space varies fastest, which numbers the penalties as mgcv does.
    for space_indices in product(*(range(len(space)) for space in spaces[::-1])):
        selected = (space[index] for space, index in zip(spaces, space_indices[::-1], strict=True))
        (null_basis if all(space_indices) else blocks).append(reduce(_compute_kronecker, selected))
    scale = _compute_infinity_norm(design @ np.hstack(blocks + null_basis))
    to_fixed = np.hstack(null_basis)
    if is_centered and to_fixed.size:
        to_fixed = to_fixed @ compute_null_space(
            (unique_points.proportions @ design @ to_fixed)[:, np.newaxis]
        )
    return MixedModelForm(to_fixed, [block / scale for block in blocks])


def compute_row_kronecker(lhs: Array, rhs: Array) -> Array:
    """Return the row-wise Kronecker product of `lhs` and `rhs`."""
    products = lhs[:, :, np.newaxis] * rhs[:, np.newaxis, :]
    return products.reshape(len(lhs), lhs.shape[1] * rhs.shape[1])


def _compute_kronecker(lhs: Array, rhs: Array) -> Array:
    return np.asarray(np.kron(lhs, rhs))


def _build_constraint_basis(
    spline: Spline, unique_points: UniquePoints, is_centered: bool
) -> Array:
    """Return a basis of the coefficients that satisfy the sum-to-zero constraint, if any."""
    if is_centered and spline.sums_to_zero:
        return compute_null_space((unique_points.proportions @ spline.design)[:, np.newaxis])
    return np.eye(spline.design.shape[1])


def _whiten_penalty(penalty_root: Array, constraint_basis: Array) -> Array:
    """Return the penalized directions in `constraint_basis`, scaled to an identity penalty."""
    _, singular_values, right_vectors = np.linalg.svd(
        penalty_root @ constraint_basis, full_matrices=False
    )
    return orient_eigenvectors(
        constraint_basis @ right_vectors.T / singular_values, singular_values
    )


def _split_range_and_null(spline: Spline, unique_points: UniquePoints, full: bool) -> list[Array]:
    """Return the range basis, then the null space basis, split into columns if `full`."""
    # Tied directions stay axis-aligned, as in mgcv, because the penalty's scale depends on it.
    _, singular_values, right_vectors = np.linalg.svd(spline.penalty_root, full_matrices=False)
    spaces = [_normalize_block(right_vectors.T / singular_values, spline, unique_points)]
    if spline.null_space.size:
        null_basis = spline.null_space / np.sqrt(
            unique_points.compute_mean_squares(spline.design @ spline.null_space)
        )
        # Rotate so that the first column is constant.
        centered = (
            spline.design @ null_basis - unique_points.proportions @ spline.design @ null_basis
        )
        eigenvalues, eigenvectors = np.linalg.eigh(
            (centered.T * unique_points.proportions) @ centered
        )
        null_basis = _normalize_block(
            orient_eigenvectors(null_basis @ eigenvectors, eigenvalues), spline, unique_points
        )
        spaces += list(null_basis.T[..., np.newaxis]) if full else [null_basis]
    return spaces


def _normalize_block(block: Array, spline: Spline, unique_points: UniquePoints) -> Array:
    """Scale `block` so that its columns have a mean square of 1 on average over the rows."""
    return block / float(np.sqrt(unique_points.compute_mean_squares(spline.design @ block).mean()))


def _compute_infinity_norm(design: Array) -> float:
    return float(np.linalg.norm(design, np.inf))
