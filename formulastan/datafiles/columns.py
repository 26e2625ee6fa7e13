"""Infer the type of one column of text from its own cells: numbers, booleans, dates or levels."""

import unicodedata
from functools import partial
from typing import NamedTuple

import pandas as pd

from formulastan.datafiles.ambiguity import mark_ambiguous
from formulastan.datafiles.dates import convert_date_numbers, parse_date_column
from formulastan.datafiles.levels import mark_variant_spellings
from formulastan.datafiles.numbers import (
    MAX_EXACT_INTEGER,
    NUMBER_LIKE_PATTERN,
    NumberFormat,
    downcast_integers,
    parse_number,
    parse_number_column,
    starts_with_numbers,
)
from formulastan.datafiles.options import ReadOptions
from formulastan.errors import warn

# Up to this many repeated amounts with a unit, such as "5 mg", are the levels of a factor.
_MAX_DOSE_LEVELS = 10
_TYPE_HINT = "List the column in `text` or in `numeric`."


class Column(NamedTuple):
    """The cells of one column, indexed by line number, and what the file records of their type."""

    name: str
    cells: pd.Series
    is_quoted: bool
    is_text: pd.Series | None
    """Which cells a worksheet stores as text. None for delimited text."""


def parse_column(column: Column, number_format: NumberFormat, options: ReadOptions) -> pd.Series:
    """Return the typed values of `column`, with the same index."""
    lines = column.cells.index
    is_missing = column.cells.isin(options.missing_markers)
    if is_missing.all():
        return pd.Series(index=lines, dtype="str" if column.name in options.text else float)
    if not is_missing.any():
        return downcast_integers(_parse_present_cells(column, number_format, options))
    present = column._replace(cells=column.cells[~is_missing])
    values = _parse_present_cells(present, number_format, options)
    return (values.astype("boolean") if values.dtype == bool else values).reindex(lines)


def _parse_present_cells(
    column: Column, number_format: NumberFormat, options: ReadOptions
) -> pd.Series:
    name, cells = column.name, column.cells
    if name in options.text:
        return _normalize_unicode(cells)
    if name in options.numeric:
        return parse_number_column(cells, name, number_format, options.decimal)
    is_stored_as_text = column.is_text is not None and column.is_text[cells.index].all()
    if not is_stored_as_text and starts_with_numbers(cells):
        values = parse_number_column(cells, name, number_format, options.decimal)
        if values.dtype == float:
            return _resolve_numbers(column, values, options)

    counts = cells.value_counts(sort=False)
    if not is_stored_as_text and _is_boolean(counts.index):
        return cells.isin([cell for cell in counts.index if cell[0] in "tT"])
    if options.dates != "text":
        dates = parse_date_column(counts, cells, name, options)
        if dates is not None:
            return dates
    if not _is_mostly_numeric(counts):
        return mark_variant_spellings(_normalize_unicode(cells), name, "line")
    if is_stored_as_text:
        return _check_numbers_stored_as_text(cells, name)
    return parse_number_column(cells, name, number_format, options.decimal)


def _resolve_numbers(column: Column, values: pd.Series, options: ReadOptions) -> pd.Series:
    """Return `values`, unless the cells that all parse as numbers are really codes or dates."""
    name, cells = column.name, column.cells
    if values.abs().max() >= MAX_EXACT_INTEGER and cells.str.fullmatch("[-+]?[0-9]+").all():
        return cells  # Identifiers, which floats would merge.
    text_cells = cells.iloc[:0] if column.is_text is None else cells[column.is_text[cells.index]]
    if _has_leading_zeros(text_cells):
        return cells
    if (column.is_quoted or len(text_cells)) and values.nunique() < cells.nunique():
        first_spellings = cells.groupby(values).transform("first")
        line = (cells != first_spellings).idxmax()
        problem = (
            f"The column {name!r} has both {first_spellings[line]!r} and {cells[line]!r}, in line "
            f"{line}, which differ as text and are equal as numbers."
        )
        return mark_ambiguous(cells, cells, lambda *_: problem, _TYPE_HINT)
    return convert_date_numbers(values, name, options)


def _check_numbers_stored_as_text(cells: pd.Series, name: str) -> pd.Series:
    """Return the text `cells`, marked as ambiguous if they look like measurements, not codes."""
    numbers = [number for cell in cells.unique() if (number := parse_number(cell)) is not None]
    if _has_leading_zeros(cells) or len(set(numbers)) < len(numbers):
        return cells
    problem = f"The column {name!r} holds numbers that are stored as text"
    if not cells.str.contains("[.,]").any():
        warn(f"{problem}, so it is read as text. {_TYPE_HINT}")
        return cells
    return mark_ambiguous(
        cells, cells, lambda cell, line: f"{problem}: {cell!r} in line {line}.", _TYPE_HINT
    )


def _has_leading_zeros(cells: pd.Series) -> bool:
    return bool(cells.str.match("0[0-9]").any())


def _is_mostly_numeric(counts: pd.Series) -> bool:
    """Count both cells and distinct cells, since one word such as "<LOD" may fill most rows."""
    distinct = counts.index
    has_few_levels = len(counts) <= min(_MAX_DOSE_LEVELS, counts.sum() / 2)
    if has_few_levels and all(cell[-1:].isalpha() for cell in distinct):
        return False
    if distinct.str.slice(0, 1).str.isalpha().all():  # Words and identifiers need no regex.
        return False
    numeric = counts[distinct.str.fullmatch(f"(?:{NUMBER_LIKE_PATTERN})")]
    # Versions, and dates with periods.
    numeric = numeric[~numeric.index.str.fullmatch(r"[0-9]+\.[0-9]{1,2}\.[0-9]+")]
    return bool(2 * len(numeric) >= len(counts) or 2 * numeric.sum() >= counts.sum())


def _is_boolean(distinct: pd.Index) -> bool:
    """Require both T and F, since F alone is more likely to mean female."""
    is_abbreviated = len(distinct) == 2 and set(distinct) == {"T", "F"}
    return is_abbreviated or all(cell.lower() in ("true", "false") for cell in distinct)


def _normalize_unicode(cells: pd.Series) -> pd.Series:
    if (is_ascii := cells.str.isascii()).all():
        return cells
    return cells.where(is_ascii, cells[~is_ascii].map(partial(unicodedata.normalize, "NFC")))
