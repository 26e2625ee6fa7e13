"""Penalized piecewise polynomials of one covariate: Wood (2017), sections 5.3.1 to 5.3.3."""

from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from scipy.interpolate import CubicSpline

from formulastan.arrays import Array
from formulastan.errors import DataError
from formulastan.smooths.b_splines import build_b_splines, extrapolate_linearly
from formulastan.smooths.checks import check_point_count, resolve_basis_size
from formulastan.smooths.spline import Spline, SplineOptions, UniquePoints

_DEFAULT_SIZE = 10
_P_SPLINE_PADDING = 0.001
# Two-point Gauss quadrature is exact for the square of the second derivative, which is linear.
_GAUSS_POINTS = 0.5 + np.array([-0.5, 0.5]) / np.sqrt(3)


@dataclass(frozen=True, eq=False)
class CubicBasis:
    """Natural cubic splines, each equal to 1 at one knot and 0 at the others."""

    knots: Array

    def build_interpolator(self) -> Any:
        return CubicSpline(self.knots, np.eye(len(self.knots)), bc_type="natural")

    def evaluate(self, points: Array) -> Array:
        return extrapolate_linearly(
            self.build_interpolator(), points[:, 0], self.knots[0], self.knots[-1]
        )


@dataclass(frozen=True, eq=False)
class CyclicBasis:
    """Periodic cubic splines, whose last knot is identified with the first."""

    knots: Array

    def build_interpolator(self) -> Any:
        values = np.eye(len(self.knots) - 1)
        return CubicSpline(self.knots, np.vstack([values, values[0]]), bc_type="periodic")

    def evaluate(self, points: Array) -> Array:
        return np.asarray(self.build_interpolator()(points[:, 0]))


@dataclass(frozen=True, eq=False)
class BSplineBasis:
    """B-splines, extrapolated linearly beyond the boundary knots."""

    knots: Array
    degree: int

    def evaluate(self, points: Array) -> Array:
        boundary = self.knots[[self.degree, -self.degree - 1]]
        return extrapolate_linearly(
            build_b_splines(self.knots, self.degree), points[:, 0], *boundary
        )


def build_cubic_spline(unique_points: UniquePoints, options: SplineOptions) -> Spline:
    x, k = _get_covariate(unique_points), resolve_basis_size(options.k, _DEFAULT_SIZE, minimum=3)
    knots = (
        _compute_quantile_knots(x, k)
        if options.knots is None
        else _validate_knots(options.knots, k)
    )
    return _penalize_curvature(CubicBasis(knots), k - 2, unique_points)


def build_shrinkage_cubic_spline(unique_points: UniquePoints, options: SplineOptions) -> Spline:
    return build_cubic_spline(unique_points, options).add_shrinkage(np.array([2.0, 1.0]))


def build_cyclic_spline(unique_points: UniquePoints, options: SplineOptions) -> Spline:
    x, k = _get_covariate(unique_points), resolve_basis_size(options.k, _DEFAULT_SIZE, minimum=4)
    if options.knots is None:
        knots = _compute_quantile_knots(x, k)
    elif len(options.knots) == 2:
        knots = _compute_quantile_knots(np.append(x, _validate_boundary(options.knots[:, 0], x)), k)
    else:
        knots = _validate_knots(options.knots, k)
    return _penalize_curvature(CyclicBasis(knots), k - 2, unique_points)


def build_p_spline(unique_points: UniquePoints, options: SplineOptions) -> Spline:
    """Build B-splines of degree m[0] + 1, with a penalty on differences of order m[-1]."""
    x, m = _get_covariate(unique_points), options.m or (2,)
    degree, order = m[0] + 1, m[-1]
    min_k = max(degree, order) + 1
    k = resolve_basis_size(options.k, max(_DEFAULT_SIZE, min_k), min_k)
    if options.knots is None or len(options.knots) == 2:
        boundary = x if options.knots is None else _validate_boundary(options.knots[:, 0], x)
        padding = _P_SPLINE_PADDING * np.ptp(boundary)
        step = (np.ptp(boundary) + 2 * padding) / (k - degree)
        knots = boundary.min() - padding + step * np.arange(-degree, k + 1)
    else:
        knots = _validate_knots(options.knots, k + degree + 1)
        _validate_boundary(knots[[degree, k]], x)
    differences = np.diff(np.eye(k), order, axis=0)
    return Spline.from_penalty_root(
        k - order, BSplineBasis(knots, degree), unique_points, differences
    )


def _get_covariate(unique_points: UniquePoints) -> Array:
    if unique_points.points.shape[1] != 1:
        message = f"This basis is for one covariate; got {unique_points.points.shape[1]}."
        raise DataError(message, hint="Use t2() for a tensor product of several covariates.")
    return unique_points.points[:, 0]


def _compute_quantile_knots(x: Array, k: int) -> Array:
    unique_values = np.unique(x)
    check_point_count(len(unique_values), k, min_k=3)
    return np.quantile(unique_values, np.linspace(0, 1, k))


def _validate_knots(knots: Array, expected_count: int) -> Array:
    unique_values = np.unique(knots)
    if not len(knots) == len(unique_values) == expected_count:
        raise DataError(
            f"The smooth needs {expected_count} distinct knots; got {len(unique_values)}."
        )
    return unique_values


def _validate_boundary(boundary: Array, x: Array) -> Array:
    if boundary.min() > x.min() or boundary.max() < x.max():
        raise DataError(
            f"The knots reach from {boundary.min():g} to {boundary.max():g}, "
            f"but the data from {x.min():g} to {x.max():g}."
        )
    return boundary


def _penalize_curvature(
    functions: CubicBasis | CyclicBasis, rank: int, unique_points: UniquePoints
) -> Spline:
    """Build a spline whose penalty is the integral of the squared second derivative."""
    starts, widths = functions.knots[:-1, np.newaxis], np.diff(functions.knots)[:, np.newaxis]
    curvature = functions.build_interpolator()(starts + widths * _GAUSS_POINTS, 2)
    penalty_root = np.sqrt(widths / 2)[..., np.newaxis] * curvature
    return Spline.from_penalty_root(rank, functions, unique_points, np.vstack(penalty_root))
