"""Validation of a spline's points and basis size."""

import numpy as np

from formulastan.arrays import Array
from formulastan.errors import DataError, warn

MAX_BASIS_SIZE = 2000
_MAX_CONDITION_NUMBER = 1e8


def resolve_basis_size(k: int | None, default: int, minimum: int) -> int:
    """Return `k` increased to at least `minimum`, or `default` if `k` is None."""
    if minimum > MAX_BASIS_SIZE:
        raise DataError(f"This smooth needs over {MAX_BASIS_SIZE:,} basis functions.")
    if k is None:
        return default
    if k > MAX_BASIS_SIZE:
        raise DataError(f"k is {k:,}, but a smooth has at most {MAX_BASIS_SIZE:,} basis functions.")
    if k < minimum:
        warn(f"k = {k} is too small for this smooth, and was raised to {minimum}.")
    return max(k, minimum)


def check_variation(points: Array) -> None:
    """Raise `DataError` if a covariate (a column of `points`) is constant."""
    constant = np.flatnonzero(np.ptp(points, axis=0) == 0)
    if len(constant):
        subject = "The covariate" if points.shape[1] == 1 else f"Covariate {constant[0] + 1}"
        raise DataError(f"{subject} has the same value in every row.")


def check_point_count(point_count: int, k: int, min_k: int) -> None:
    if k > point_count:
        raise DataError(
            f"The smooth needs k = {k} distinct points, but the data have {point_count}.",
            hint=f"Set k to {point_count} or less."
            if point_count >= min_k
            else f"k cannot go below {min_k}; use linear terms or a factor instead.",
        )


def check_collinearity(knots: Array, monomials: Array) -> None:
    if monomials.shape[1] > 1 and _is_collinear(np.column_stack([np.ones(len(knots)), knots])):
        raise DataError("The covariates are collinear.", hint="Drop one of them from the smooth.")
    if _is_collinear(monomials):
        raise DataError(
            "The covariates are collinear with their powers and products.",
            hint="One may have too few distinct values, or be a polynomial in the others.",
        )


def _is_collinear(columns: Array) -> bool:
    norms = np.linalg.norm(columns, axis=0)
    return not norms.all() or bool(np.linalg.cond(columns / norms) > _MAX_CONDITION_NUMBER)
