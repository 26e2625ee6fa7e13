"""Convert a `Grid` to a data frame: column names, row names, row widths and rows of totals."""

import math
import re
import unicodedata

import pandas as pd

from formulastan.datafiles.columns import Column, parse_column
from formulastan.datafiles.grid import Grid, Row
from formulastan.datafiles.header import find_header
from formulastan.datafiles.numbers import NumberFormat, looks_numeric
from formulastan.datafiles.options import ReadOptions
from formulastan.errors import DataError, warn

_SAMPLE_ROW_COUNT = 200
_MAX_FOOTER_ROWS = 5
_TOTAL_LABEL = re.compile(
    r"((grand |sub-?)?totals?|sum|summe|gesamt|mean|average)( ?\(.*\))?:?", re.IGNORECASE
)


def build_frame(grid: Grid, options: ReadOptions) -> pd.DataFrame:
    """Locate the table in `grid`, and parse each of its columns."""
    stop = len(grid.cells) - (options.skip_footer or 0)
    if stop <= 0:
        raise DataError("it is empty.")
    sample = grid.get_rows(0, min(stop, _SAMPLE_ROW_COUNT))
    is_first = options.skip is not None or _is_write_table_output(grid, sample)
    position = 0 if is_first else find_header(sample, options.missing_markers)
    header, body = sample[position], grid.cells.iloc[position + 1 : stop]
    if body.empty:
        raise DataError(f"it has no rows below the header in line {header.line}.")
    if position:
        warn(f"The header is in line {header.line}, so the lines above it were skipped.")

    names = [unicodedata.normalize("NFC", name) for name in header.cells]
    if _has_unnamed_row_labels(grid, header, sample[position + 1 :]):
        names = ["", *names]
    _check_widths(grid, names, position + 1, stop)
    indices = [index for index, name in enumerate(names) if name or (body[index] != "").any()]
    row_names = None
    if not names[indices[0]] and body[indices[0]].is_unique:
        labels = body[indices.pop(0)]
        row_names = None if labels.str.isdecimal().all() else labels.array

    number_format = NumberFormat.from_sample(sample[position + 1 :], grid.separator)
    columns = [
        Column(
            names[index] or f"V{number}",
            body[index],
            index in grid.quoted_columns,
            None if grid.is_text is None else grid.is_text[index],
        )
        for number, index in enumerate(indices, 1)
    ]
    parsed = [parse_column(column, number_format, options) for column in columns]
    frame = pd.DataFrame(dict(zip(indices, parsed, strict=True)), body.index, copy=False)
    if options.skip_footer is None:
        _reject_totals(grid.get_rows(max(stop - _MAX_FOOTER_ROWS, position + 3), stop), body, frame)
    frame.columns = [column.name for column in columns]
    frame.index = pd.RangeIndex(len(frame)) if row_names is None else row_names
    return frame


def _has_unnamed_row_labels(grid: Grid, header: Row, body: list[Row]) -> bool:
    """Return whether the header is one cell short, as R's `write.table` writes it.

    A decimal comma among commas has the same effect, so there the labels must be quoted.
    """
    return (
        (grid.separator != "," or 0 in grid.quoted_columns)
        and all(len(row.cells) == len(header.cells) + 1 for row in body)
        and any(row.cells[-1] for row in body)
        and len({row.cells[0] for row in body}) == len(body)
    )


def _is_write_table_output(grid: Grid, rows: list[Row]) -> bool:
    """Return whether the short first row is a header over labelled rows, and not a title."""
    return _has_unnamed_row_labels(grid, rows[0], rows[1:]) and (
        rows[1].cells[0].isdecimal()
        or (0 in grid.quoted_columns and any(map(looks_numeric, rows[1].cells)))
    )


def _check_widths(grid: Grid, names: list[str], start: int, stop: int) -> None:
    widths = grid.widths.iloc[start:stop]
    min_width = max(number for number, name in enumerate(names, 1) if name)
    # Every line may end in a separator, but a line with more than the others has shifted cells.
    max_width = max(len(names), widths.value_counts().index[0])
    is_invalid = ~widths.between(min_width, max_width)
    for index in grid.cells.columns[len(names) :]:
        is_invalid |= grid.cells[index].iloc[start:stop] != ""
    if is_invalid.any():
        position = start + int(is_invalid.argmax())
        [(line, cells)] = grid.get_rows(position, position + 1)
        raise DataError(
            f"the header has {min_width} cells, but line {line} has {len(cells)}: {cells[:8]}.",
            hint="Quote a cell that holds the separator, such as a decimal comma. "
            "Exclude notes above or below the table with `skip` or `skip_footer`.",
        )


def _reject_totals(last_rows: list[Row], body: pd.DataFrame, frame: pd.DataFrame) -> None:
    for offset, row in enumerate(last_rows):
        footer_count = len(last_rows) - offset
        index, label = next((index, cell) for index, cell in enumerate(row.cells) if cell)
        has_total_label = (
            _TOTAL_LABEL.fullmatch(label) and not body[index].iloc[:-footer_count].eq(label).any()
        )
        if has_total_label or _holds_column_sums(row, frame, footer_count):
            raise DataError(
                f"line {row.line} looks like totals: {row.cells[:8]}.",
                hint=f"Set `skip_footer` to {footer_count} to exclude it, or to 0 if it is data.",
            )


def _holds_column_sums(row: Row, frame: pd.DataFrame, footer_count: int) -> bool:
    """Return whether every non-zero cell of `row` is the sum of the numbers above it."""
    filled = [frame[index] for index in frame if index < len(row.cells) and row.cells[index]]
    is_single_column = len(filled) == 1 and all(row.cells)
    if is_single_column or any(column.dtype.kind not in "if" for column in filled):
        return False
    totals = [(column.iloc[-footer_count], column.iloc[:-footer_count]) for column in filled]
    return any(total for total, _ in totals) and all(
        math.isclose(terms.sum(), total) and (terms.abs() > 0).sum() > 2
        for total, terms in totals
        if total
    )
