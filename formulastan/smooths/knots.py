"""Selection of knots from the data points."""

import numpy as np
from numpy.typing import NDArray

from formulastan.formula.syntax import format_r_number
from formulastan.smooths.r_random import sample_indices


def find_unique_rows(matrix: NDArray[np.number]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the index of each unique row, in sorted order, and the inverse indices.

    `np.unique(axis=0)` gives the same result, but is several times slower.
    """
    order = np.lexsort(matrix.T[::-1]) if matrix.shape[1] else np.arange(len(matrix))
    sorted_rows = matrix[order]
    is_new = np.ones(len(matrix), dtype=bool)
    is_new[1:] = (sorted_rows[1:] != sorted_rows[:-1]).any(axis=1)
    inverse_indices = np.empty_like(order)
    inverse_indices[order] = np.cumsum(is_new) - 1
    return order[is_new], inverse_indices


def select_knots(points: NDArray[np.float64], max_count: int, seed: int) -> NDArray[np.float64]:
    """Return the unique points in sorted order, or mgcv's subsample if over `max_count`.

    The subsample depends on the order of the candidates. mgcv sorts a single covariate by value,
    and several covariates by their formatted text.
    """
    if points.shape[1] == 1:
        row_indices, _ = find_unique_rows(points)
    else:
        row_indices, _ = find_unique_rows(
            np.column_stack([_rank_as_text(column) for column in points.T])
        )
    if len(row_indices) > max_count:
        row_indices = row_indices[sample_indices(len(row_indices), max_count, seed)]
    knots = points[row_indices]
    return knots[np.lexsort(knots.T[::-1])]


def _rank_as_text(column: NDArray[np.float64]) -> NDArray[np.intp]:
    values, inverse_indices = np.unique(column, return_inverse=True)
    texts = np.array([format_r_number(value) for value in values.tolist()], dtype=np.bytes_)
    return np.unique(texts, return_inverse=True)[1][inverse_indices]
