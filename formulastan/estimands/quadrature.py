"""Expectations of an array-valued function of independent standard normal variables."""

from collections.abc import Callable
from functools import cache
from itertools import product

import numpy as np
from scipy import special
lazy from scipy.stats import qmc

from formulastan.arrays import Array
from formulastan.errors import warn

# The sizes of successive Gauss-Hermite rules along each axis, by dimension.
_NODE_COUNTS = {
    1: (8, 12, 20, 32, 64, 128, 256, 512, 1024),
    2: (6, 9, 14, 20, 30, 45, 68),
    3: (5, 7, 10, 14, 20),
}
MAX_QUADRATURE_DIMENSION = max(_NODE_COUNTS)
# The difference of successive rules estimates the error of the coarser. The finer is returned.
_TOLERANCES = {1: 1e-5, 2: 1e-4, 3: 1e-3}
_WARNING_TOLERANCE = 1e-2
# Nodes beyond about 10 standard deviations have less weight, and are dropped.
_MIN_WEIGHT = 1e-24
SIMULATION_COUNT = 2**10


def integrate_normal(function: Callable[[Array], Array], dimension: int) -> Array:
    """Compute E[function(z)] with Gauss-Hermite rules of increasing size, until two agree.

    `z` has shape (dimension,). The result has the draws on its first axis, and errors are
    relative to the mean magnitude over the draws.
    """
    estimates = (
        np.asarray(sum(weight * function(node) for node, weight in _build_rule(count, dimension)))
        for count in _NODE_COUNTS[dimension]
    )
    estimate, error = next(estimates), np.inf
    for refined in estimates:
        with np.errstate(invalid="ignore"):
            errors = np.abs(refined - estimate) / np.abs(refined).mean(axis=0)
        estimate, error = refined, np.max(errors, initial=0, where=~np.isnan(errors))
        if error < _TOLERANCES[dimension]:
            break
    if error > _WARNING_TOLERANCE:
        warn(
            "integrate_groups: the quadrature did not converge to a relative error of "
            f"{_WARNING_TOLERANCE:.0%} in every draw. A group-level standard deviation is very "
            "large, or the population average does not exist."
        )
    return estimate


@cache
def build_simulation_points(dimension: int) -> Array:
    """Build scrambled Sobol points in (0, 1), of shape (SIMULATION_COUNT, dimension).

    The seed is fixed, so the points are the same for every row and scenario of a comparison.
    """
    return np.asarray(qmc.Sobol(dimension, rng=0).random(SIMULATION_COUNT)) + 2.0**-32


@cache
def _build_rule(node_count: int, dimension: int) -> list[tuple[Array, float]]:
    """Build the nodes and weights of the product rule for the standard normal distribution."""
    nodes, weights = special.roots_hermitenorm(node_count)
    indices = np.array(list(product(range(node_count), repeat=dimension)))
    weights = (weights / weights.sum())[indices].prod(axis=1)
    is_included = weights > _MIN_WEIGHT
    return list(zip(nodes[indices[is_included]], weights[is_included].tolist(), strict=True))
