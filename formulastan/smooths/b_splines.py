"""B-splines, and the unpenalized bases `bs()` and `ns()` of R's splines package."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.interpolate import BSpline

from formulastan.arrays import Array
from formulastan.errors import warn
from formulastan.limits import check_matrix_size
from formulastan.smooths.checks import MAX_BASIS_SIZE
from formulastan.validation import validate_bool, validate_integer

_MAX_DEGREE = 30


def build_b_splines(knots: Array, degree: int) -> Callable[..., Array]:
    """Return `f(x, derivative_order=0)`, whose result has shape (len(x), function_count)."""
    splines: Callable[..., Array] = BSpline(knots, np.eye(len(knots) - degree - 1), degree)
    return splines


def extrapolate_linearly(
    splines: Callable[..., Array], x: Array, lower: float, upper: float
) -> Array:
    """Evaluate `splines` at `x`, extrapolating linearly outside [lower, upper]."""
    clipped = np.clip(x, lower, upper)
    values: Array = splines(clipped) + (x - clipped)[:, np.newaxis] * splines(clipped, 1)
    return values


def bs(x: Array, knots: Array, degree: int, intercept: bool, Boundary_knots: Array) -> Array:
    """Evaluate the B-spline basis. The outermost polynomials extend beyond the boundary."""
    splines = build_b_splines(_clamp_knots(knots, Boundary_knots, degree), degree)
    return np.asarray(splines(x)[:, 0 if intercept else 1 :])


def ns(x: Array, knots: Array, intercept: bool, Boundary_knots: Array) -> Array:
    """Evaluate natural cubic splines (no curvature at the boundary), in a Householder QR basis."""
    splines, columns = (
        build_b_splines(_clamp_knots(knots, Boundary_knots, 3), 3),
        slice(not intercept, None),
    )
    rotation, _ = np.linalg.qr(splines(Boundary_knots, 2)[:, columns].T, mode="complete")
    return np.asarray(
        extrapolate_linearly(splines, x, *Boundary_knots)[:, columns] @ rotation[:, 2:]
    )


def fit_bs(
    x: Array,
    df: float | None = None,
    knots: ArrayLike | None = None,
    degree: float = 3,
    intercept: bool = False,
    Boundary_knots: ArrayLike | None = None,
) -> dict[str, Any]:
    """Return the keyword arguments of `bs` for the training values `x`."""
    degree = validate_integer("The degree", degree, maximum=_MAX_DEGREE)
    return {**_fit_knots(x, df, knots, degree, intercept, Boundary_knots), "degree": degree}


def fit_ns(
    x: Array,
    df: float | None = None,
    knots: ArrayLike | None = None,
    intercept: bool = False,
    Boundary_knots: ArrayLike | None = None,
) -> dict[str, Any]:
    """Return the keyword arguments of `ns` for the training values `x`."""
    return _fit_knots(x, df, knots, 1, intercept, Boundary_knots)


def _fit_knots(
    x: Array, df: float | None, knots: Any, base_column_count: int, intercept: bool, boundary: Any
) -> dict[str, Any]:
    """Select the knots. `base_column_count` excludes interior knots and the intercept."""
    base_column_count += validate_bool("intercept", intercept)
    boundary_knots = np.sort(np.ravel((x.min(), x.max()) if boundary is None else boundary)).astype(
        float
    )
    if len(boundary_knots) != 2 or not -np.inf < boundary_knots[0] < boundary_knots[1] < np.inf:
        raise ValueError("it needs two different boundary knots")
    if knots is None and df is not None:
        knot_count = validate_integer("df", df, maximum=MAX_BASIS_SIZE) - base_column_count
        if knot_count < 0:
            warn(
                f"df = {df:g} is too small for this spline, and was raised to {base_column_count}."
            )
        knots = _compute_quantile_knots(
            x[(boundary_knots[0] <= x) & (x <= boundary_knots[1])],
            max(knot_count, 0),
            boundary_knots,
        )
    knots = np.sort(np.ravel([] if knots is None else knots)).astype(float)
    if len(knots) > MAX_BASIS_SIZE:
        raise ValueError(f"it takes up to {MAX_BASIS_SIZE:,} knots")
    check_matrix_size(len(x), len(knots) + base_column_count, "Use fewer knots.")
    if not np.all((boundary_knots[0] < knots) & (knots < boundary_knots[1])):
        raise ValueError(
            f"the knots must lie strictly between {boundary_knots[0]:g} and {boundary_knots[1]:g}"
        )
    return {"knots": knots, "intercept": intercept, "Boundary_knots": boundary_knots}


def _compute_quantile_knots(x: Array, knot_count: int, boundary_knots: Array) -> Array:
    """Return knots at quantiles. As in R, those on the boundary move 1/8 toward the next knot."""
    knots: Array = np.quantile(x, np.linspace(0, 1, knot_count + 2)[1:-1])
    for bound in boundary_knots:
        other_knots = knots[knots != bound]
        if 0 < len(other_knots) < knot_count:
            knots[knots == bound] += (other_knots[np.abs(other_knots - bound).argmin()] - bound) / 8
            warn(f"Knots of a spline fell on its boundary at {bound:g}, and were moved inside.")
    return knots


def _clamp_knots(knots: Array, boundary_knots: Array, degree: int) -> Array:
    """Return the full knot vector, in which each boundary knot is repeated `degree + 1` times."""
    return np.sort(np.concatenate([knots, np.repeat(boundary_knots, degree + 1)]))
