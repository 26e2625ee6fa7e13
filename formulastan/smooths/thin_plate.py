"""Thin plate regression splines.

Wood (2003), "Thin plate regression splines", J. R. Statist. Soc. B 65, 95-114. A thin plate
spline is f(x) = Σ δᵢ η(‖x - knotᵢ‖) + polynomial(x), subject to Tᵀδ = 0, with penalty δᵀEδ.
T holds the monomials at the knots and E the kernel η between them. The regression spline
confines δ to the k dominant eigenvectors of E.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
lazy from scipy.spatial.distance import cdist

from formulastan.arrays import Array
from formulastan.errors import DataError, UnsupportedError
from formulastan.smooths.checks import (
    MAX_BASIS_SIZE,
    check_collinearity,
    check_point_count,
    resolve_basis_size,
)
from formulastan.smooths.eigen import compute_dominant_eigenpairs, compute_null_space
from formulastan.smooths.knots import select_knots
from formulastan.smooths.monomials import (
    count_monomials,
    evaluate_monomials,
    get_default_order,
    list_monomial_powers,
)
from formulastan.smooths.spline import Spline, SplineOptions, UniquePoints
from formulastan.validation import validate_integer

_DEFAULT_PENALIZED_COUNTS = {1: 8, 2: 27}
_FALLBACK_PENALIZED_COUNT = 100
_MAX_KNOTS = 10_000
_CHUNK_ENTRIES = 2**18


@dataclass(frozen=True, eq=False)
class ThinPlateBasis:
    """Weighted sums of the kernel around each knot, followed by the monomials."""

    center: Array  # (dimension_count,)
    knots: Array  # (knot_count, dimension_count), relative to the center
    order: int
    weights: Array  # (knot_count, kernel_column_count)
    scales: Array  # (kernel_column_count + monomial_count,)

    def evaluate(self, points: Array) -> Array:
        points, kernel_column_count = points - self.center, self.weights.shape[1]
        values = np.empty((len(points), len(self.scales)))
        values[:, kernel_column_count:] = evaluate_monomials(points, self.order)
        chunk_size = _CHUNK_ENTRIES // len(self.knots)  # Few enough rows to stay in cache.
        for start in range(0, len(points), chunk_size):
            chunk = slice(start, start + chunk_size)
            values[chunk, :kernel_column_count] = (
                _evaluate_kernel(points[chunk], self.knots, self.order) @ self.weights
            )
        return values * self.scales


def build_thin_plate(unique_points: UniquePoints, options: SplineOptions) -> Spline:
    """Build `bs = "tp"`. As in mgcv, a penalty order `m` that is too low is set to the default."""
    if options.m[1:] == (0,):
        raise UnsupportedError("m = c(..., 0), which drops the polynomials, is not supported.")
    dimension_count = unique_points.points.shape[1]
    order = (
        options.m[0]
        if options.m and 2 * options.m[0] > dimension_count
        else get_default_order(dimension_count)
    )
    null_dimension = count_monomials(dimension_count, order)
    default_k = null_dimension + _DEFAULT_PENALIZED_COUNTS.get(
        dimension_count, _FALLBACK_PENALIZED_COUNT
    )
    k = resolve_basis_size(options.k, default_k, minimum=null_dimension + 1)
    center = np.array(
        [
            _compute_exact_mean(column[unique_points.point_indices])
            for column in unique_points.points.T
        ]
    )
    knots = _resolve_knots(unique_points, options, center)
    check_point_count(len(knots), k, min_k=null_dimension + 1)
    check_collinearity(knots, evaluate_monomials(knots, order))

    weights, penalty_root = _truncate_spline(knots, k, order)
    unscaled = ThinPlateBasis(center, knots, order, np.ascontiguousarray(weights), np.ones(k))
    design = unscaled.evaluate(unique_points.points)
    scales = 1 / np.sqrt(unique_points.compute_mean_squares(design))
    degree_order = np.argsort(
        list_monomial_powers(dimension_count, order).sum(axis=1), kind="stable"
    )
    return Spline(
        replace(unscaled, scales=scales),
        design * scales,
        np.hstack([penalty_root, np.zeros((len(penalty_root), null_dimension))]) * scales,
        np.eye(k)[:, len(penalty_root) + degree_order],
    )


def build_shrinkage_thin_plate(unique_points: UniquePoints, options: SplineOptions) -> Spline:
    return build_thin_plate(unique_points, options).add_shrinkage(np.ones(1))


def _resolve_knots(unique_points: UniquePoints, options: SplineOptions, center: Array) -> Array:
    max_knots = validate_integer(
        "max.knots", options.xt.get("max.knots", MAX_BASIS_SIZE), maximum=_MAX_KNOTS
    )
    seed = validate_integer("seed", options.xt.get("seed", 1), minimum=0)
    if options.knots is None:
        return select_knots(unique_points.points - center, max_knots, seed)
    return select_knots(options.knots - center, _MAX_KNOTS, seed)


def _evaluate_kernel(points: Array, knots: Array, order: int) -> Array:
    """Evaluate η(r) = ±r^(2m - d), times log r if the dimension d is even.

    The magnitude of the constant factor is omitted, because scaling the penalty cancels it.
    """
    half_power, is_odd = divmod(2 * order - knots.shape[1], 2)
    squared_distances: Array = cdist(points, knots, "sqeuclidean")
    values: Array = (
        np.sqrt(squared_distances)
        if is_odd
        else np.log(squared_distances + np.finfo(np.float64).tiny)
    )
    for _ in range(half_power):
        values *= squared_distances
    return values if half_power % 2 else -values


def _truncate_spline(knots: Array, k: int, order: int) -> tuple[Array, Array]:
    """Return a basis W for δ, and R such that δ = Wβ has the penalty ‖Rβ‖²."""
    kernel = _evaluate_kernel(knots, knots, order)
    if k < len(knots):
        values, span = compute_dominant_eigenpairs(kernel, k)
        penalty = np.diag(values)
    else:
        # Without truncation, mgcv's scale is that of the identity basis in reverse order.
        span, penalty = np.eye(k)[::-1], kernel[::-1, ::-1]
    constraint_basis = compute_null_space(span.T @ evaluate_monomials(knots, order))[
        :, ::-1
    ]  # In mgcv's order.
    eigenvalues, eigenvectors = np.linalg.eigh(constraint_basis.T @ penalty @ constraint_basis)
    if eigenvalues[0] <= np.finfo(np.float64).eps * np.abs(penalty).max():
        raise DataError(
            f"The points are too unevenly spread to support k = {k} basis functions.",
            hint="Lower k, transform covariates that have extreme values, "
            "or put the covariates on similar scales.",
        )
    return span @ constraint_basis, (eigenvectors * np.sqrt(eigenvalues)).T


def _compute_exact_mean(column: Array) -> float:
    """Return the mean exact to the last digit, which can affect the order of candidate knots."""
    values = column.tolist()
    estimate = math.fsum(values) / len(values)
    return estimate + math.fsum(values + [-estimate] * len(values)) / len(values)
