"""Rubin's (1981) Bayesian bootstrap over the rows of the data."""

import numpy as np

from formulastan.arrays import Array

_CHUNK_ROW_COUNT = 256


def bootstrap_means(values: Array, draw_count: int, rng: np.random.Generator) -> Array:
    """Return `draw_count` draws of each column's mean, under flat Dirichlet weights on the rows."""
    sums, totals = np.zeros((draw_count, values.shape[1])), np.zeros((draw_count, 1))
    for start in range(0, len(values), _CHUNK_ROW_COUNT):
        rows = values[start : start + _CHUNK_ROW_COUNT]
        weights = rng.standard_exponential((draw_count, len(rows)))
        sums += weights @ rows
        totals += weights.sum(axis=1, keepdims=True)
    return sums / totals
