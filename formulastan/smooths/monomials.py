"""The null space of a thin plate penalty: the monomials of degree below the penalty's order."""

import math
from itertools import combinations_with_replacement

import numpy as np
from numpy.typing import NDArray


def get_default_order(dimension_count: int) -> int:
    """Return the smallest order m with 2m > dimension_count + 1."""
    return (dimension_count + 3) // 2


def count_monomials(dimension_count: int, order: int) -> int:
    return math.comb(order - 1 + dimension_count, dimension_count)


def list_monomial_powers(dimension_count: int, order: int) -> NDArray[np.intp]:
    """Return one row of exponents per monomial, in mgcv's order: 1, x, x², y, xy, y², z, ..."""
    # Factor 0 is the constant, which pads the monomials of lower degree.
    products = combinations_with_replacement(range(dimension_count + 1), order - 1)
    powers = np.array(
        [[factors.count(index + 1) for index in range(dimension_count)] for factors in products]
    )
    return powers[np.lexsort(powers.T)]


def evaluate_monomials(points: NDArray[np.float64], order: int) -> NDArray[np.float64]:
    """Return the monomials at `points`, with shape (point_count, monomial_count)."""
    covariates = np.arange(points.shape[1])
    powers = list_monomial_powers(len(covariates), order)
    return np.column_stack([points[:, covariates.repeat(row)].prod(axis=1) for row in powers])
