"""The untyped cells of a delimited file or a worksheet."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa


class Row(NamedTuple):
    """The cells of one row, and its 1-based line number in the file."""

    line: int
    cells: list[str]


@dataclass(frozen=True)
class Grid:
    """Stripped cell texts. Every frame and series here is indexed by line number."""

    cells: pd.DataFrame
    """The non-blank rows, padded with empty strings. Columns are numbered from 0."""
    widths: pd.Series
    """The number of cells in each row before padding."""
    separator: str | None = None
    """None for a worksheet."""
    quoted_columns: frozenset[int] = frozenset()
    """The columns that are quoted in the last record of a delimited file."""
    is_text: pd.DataFrame | None = None
    """Which cells of a worksheet are stored as text."""

    def get_rows(self, start: int, stop: int | None) -> list[Row]:
        """Return the rows in a slice of positions, without padding."""
        rows = self.cells.iloc[start:stop]
        return [
            Row(line, cells[:width])
            for line, cells, width in zip(
                rows.index, rows.to_numpy().tolist(), self.widths.iloc[start:stop], strict=True
            )
        ]


def pad_rows(rows: Mapping[int, Sequence[str]]) -> tuple[pd.DataFrame, pd.Series]:
    """Return ragged `rows`, keyed by line number, as a rectangular frame and their widths."""
    columns = dict(enumerate(zip_longest(*rows.values(), fillvalue="")))
    widths = pd.Series(list(map(len, rows.values())), list(rows), dtype=int)
    return pd.DataFrame(columns, widths.index, dtype="str"), widths


def strip_cells(cells: pd.DataFrame, widths: pd.Series) -> tuple[pd.DataFrame, pd.Series]:
    """Strip whitespace from every cell, and drop the rows that are then blank."""
    columns = {
        index: column if _is_visible_ascii(column) else column.str.strip()
        for index, column in cells.items()
    }
    cells = blank_rows = pd.DataFrame(columns, cells.index, copy=False)
    for index in columns:
        blank_rows = blank_rows[blank_rows[index] == ""]
    if len(blank_rows) == 0:
        return cells, widths
    return cells.drop(blank_rows.index), widths.drop(blank_rows.index)


def _is_visible_ascii(column: pd.Series) -> bool:
    """Scan Arrow's byte buffers, which is much faster than testing each cell for whitespace."""
    chunks = pa.chunked_array(column).chunks
    # As signed integers, the bytes of non-ASCII characters are negative.
    buffers = (np.frombuffer(chunk.buffers()[2] or b"", np.int8) for chunk in chunks)
    return all(buffer.min(initial=127) > ord(" ") for buffer in buffers)
