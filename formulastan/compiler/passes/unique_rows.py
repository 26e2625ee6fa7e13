"""Find the rows that are equal in given columns."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from formulastan.arrays import Array, Indices


def index_unique_rows(
    arrays: Iterable[Array | Indices], row_count: int, max_count: int
) -> Indices | None:
    """Index each row's unique row, by first appearance. Return None if they exceed `max_count`."""
    index = np.zeros(row_count, dtype=np.intp)
    for column in (column for array in arrays for column in array.reshape(row_count, -1).T):
        codes, distinct = pd.factorize(column, use_na_sentinel=False)
        index, unique = pd.factorize(index * len(distinct) + codes)
        if len(unique) > max_count:
            return None
    return index if max_count else None
