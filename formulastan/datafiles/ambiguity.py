"""Defer the error for an ambiguous cell until a model reads its column."""

from collections.abc import Callable

import pandas as pd

from formulastan.design.frames import AmbiguousCell


def mark_ambiguous(
    values: pd.Series, cells: pd.Series, describe_cell: Callable[[str, int], str], hint: str
) -> pd.Series:
    """Replace `values` by an `AmbiguousCell` at each row number in the index of `cells`.

    `describe_cell` gives the error message from a cell's text and the row where it first occurs.
    """
    if cells.empty:
        return values
    replacements = {
        cell: AmbiguousCell.from_text(cell, describe_cell(cell, row), hint)
        for row, cell in cells.drop_duplicates().items()
    }
    marked = values.to_numpy(object, copy=True)
    for position, cell in zip(values.index.get_indexer(cells.index), cells.tolist(), strict=True):
        marked[position] = replacements[cell]
    return pd.Series(marked, values.index, dtype=object)
