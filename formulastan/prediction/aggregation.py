"""Sums and weighted averages of chunks by group, in memory that is independent of the row count."""

import numpy as np
import pandas as pd
lazy from scipy import sparse

from formulastan.arrays import Array, Indices
from formulastan.design.levels import as_factor
from formulastan.prediction.chunks import Chunks


def find_groups(frame: pd.DataFrame) -> tuple[Indices, pd.DataFrame]:
    """Return each row's group index, and the distinct rows of `frame` in the order of levels.

    The last column varies fastest. A frame without columns has one group.
    """
    codes = np.zeros(len(frame), dtype=np.intp)
    for _, column in frame.items():
        column_codes = (
            pd.factorize(column, sort=True)[0]
            if column.dtype.kind in "iufM"
            else as_factor(column).codes
        ).astype(np.intp) + 1
        codes = pd.factorize(codes * (column_codes.max() + 1) + column_codes, sort=True)[0]
    first_indices = np.unique(codes, return_index=True)[1]
    return codes, frame.iloc[first_indices].reset_index(drop=True)


def sum_by_group(
    chunks: Chunks, codes: Indices, group_count: int, weights: Array | None = None
) -> tuple[Array, Array]:
    """Return the weighted sums, shape (draw_count, group_count, ...), and each group's weight.

    `codes` and `weights` have an element for each row. Rows that are in no chunk are left out.
    """
    totals, group_weights = None, np.zeros(group_count)
    for positions, chunk in chunks:
        if totals is None:
            totals = np.zeros((group_count, len(chunk), *chunk.shape[2:]))
        row_weights = np.ones(len(positions)) if weights is None else weights[positions]
        groups, local_codes = np.unique(codes[positions], return_inverse=True)
        group_weights[groups] += np.bincount(local_codes, row_weights)
        if len(groups) == 1 and row_weights.all():
            totals[groups[0]] += np.moveaxis(chunk, 1, -1) @ row_weights
        elif len(included := np.flatnonzero(row_weights)):
            # A sparse product confines a value that is not finite to the group of its row.
            matrix = sparse.csr_array(
                (row_weights[included], (local_codes[included], included)),
                shape=(len(groups), len(positions)),
            )
            sums = matrix @ chunk.swapaxes(0, 1).reshape(len(positions), -1)
            totals[groups] += sums.reshape(len(groups), *totals.shape[1:])
    assert totals is not None
    return totals.swapaxes(0, 1), group_weights


def average_by_group(
    chunks: Chunks, codes: Indices, group_count: int, weights: Array | None = None
) -> Array:
    """Return the weighted means, shape (draw_count, group_count, ...); NaN for an empty group."""
    totals, group_weights = sum_by_group(chunks, codes, group_count, weights)
    divisors = np.where(group_weights > 0, group_weights, np.nan)
    totals /= divisors.reshape(-1, *[1] * (totals.ndim - 2))
    return totals
