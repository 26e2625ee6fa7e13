"""Parse numbers that have a decimal point or a decimal comma, and thousands separators."""

import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from formulastan.datafiles.ambiguity import mark_ambiguous
from formulastan.datafiles.grid import Row

MAX_EXACT_INTEGER = 2**53
_PROBE_COUNT = 50
_OTHER_MARK = {".": ",", ",": "."}
_SPACES = " \u00a0\u202f\u2009'\u2019"
# These patterns are valid both in `re` and in RE2, which pandas uses for whole columns.
_NUMBER_PATTERNS = {
    mark: "[-+\u2212]?(?:(?:"
    rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{other}{_SPACES}][0-9]{{3}})+)(?:[{mark}][0-9]*)?"
    rf"|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?|[Ii]nf(?:inity)?)"
    for mark, other in _OTHER_MARK.items()
}
NUMBER_LIKE_PATTERN = "|".join(
    [
        *_NUMBER_PATTERNS.values(),
        f"[-+\u2212\u2013<>≤≥~=($€£¥ ]*[.,]?[0-9][0-9.,{_SPACES}]*(?:[-%)$€£¥*]+| [^0-9 ]{{1,4}})?",
        "[-+]?[0-9]*[.,][0-9]+[^0-9 ]{1,4}",
    ]
)
"""A number, possibly with a currency, a unit, a bound or an accountant's parentheses."""
_NUMBER_LIKE = re.compile(NUMBER_LIKE_PATTERN)


@dataclass(frozen=True)
class NumberFormat:
    """The conventions of a file, for columns whose own cells do not show their decimal mark."""

    default_mark: str
    ambiguous_marks: str
    """The marks that, in 1,234 or 1.234, may be either decimal marks or thousands separators."""
    separator: str | None

    @classmethod
    def from_sample(cls, rows: list[Row], separator: str | None) -> Self:
        """Derive the conventions from the separator.

        Decimal commas in `rows` never change a value in another column. They only make 1.234 an
        error, where it would otherwise be read as a decimal.
        """
        if separator == ";":
            return cls(",", ".,", separator)
        has_decimal_commas = separator is not None and any(
            any(
                _requires_decimal_comma(cell) and not (separator == "," and _is_code_list(cell))
                for cell in cells
            )
            and 2 * sum(parse_number(cell, ",") is not None for cell in cells) > len(cells)
            for cells in zip_longest(*(row.cells for row in rows), fillvalue="")
        )
        return cls(".", ".," if has_decimal_commas else ",", separator)


def parse_number(cell: str, marks: str = ".,") -> float | None:
    """Return the value of `cell` under the first of the decimal `marks` that makes it valid."""
    for mark in marks:
        if re.fullmatch(_NUMBER_PATTERNS[mark], cell):
            table = str.maketrans(f"{mark}\u2212", ".-", _OTHER_MARK[mark] + _SPACES)
            return float(cell.translate(table))
    return None


def looks_numeric(cell: str) -> bool:
    """Return whether `cell` matches `NUMBER_LIKE_PATTERN`."""
    return bool(_NUMBER_LIKE.fullmatch(cell))


def starts_with_numbers(cells: pd.Series, marks: str = ".,") -> bool:
    """Return whether the first few `cells` are all numbers: a cheap test before a full parse."""
    return all(parse_number(cell, marks) is not None for cell in cells.iloc[:_PROBE_COUNT].tolist())


def parse_number_column(
    cells: pd.Series, name: str, number_format: NumberFormat, decimal: str | None
) -> pd.Series:
    """Return `cells` as floats, or as objects if some are invalid or ambiguous.

    Without `decimal`, the decimal mark is the one under which more of `cells` are valid.
    """
    mark = decimal or number_format.default_mark
    values = _convert_numbers(cells, mark)
    if not decimal and values.hasnans:
        alternative = _convert_numbers(cells, _OTHER_MARK[mark])
        if alternative.count() > values.count():
            values, mark = alternative, _OTHER_MARK[mark]

    def describe_cell(cell: str, line: int) -> str:
        if parse_number(cell) is None:
            reason = "is not a number"
        elif parse_number(cell, mark) is None:
            reason = "has another decimal mark"
        elif _is_code_list(cell):
            reason = "may be either a number with a decimal comma or a list of codes"
        else:
            reason = "may have either a decimal mark or a thousands separator"
        return f"The column {name!r} holds numbers, but {cell!r} in line {line} {reason}."

    if values.hasnans:
        hint = "Correct it, list it in `missing`, set `decimal`, or list the column in `text`."
        return mark_ambiguous(values, cells[values.isna()], describe_cell, hint)
    if decimal:
        return values
    hint = "Set `decimal` to '.' or ',', or list the column in `text`."
    return mark_ambiguous(values, _find_ambiguous(cells, mark, number_format), describe_cell, hint)


def _find_ambiguous(cells: pd.Series, mark: str, number_format: NumberFormat) -> pd.Series:
    """Return the cells, all valid under `mark`, that the column leaves open to another reading."""
    if mark == number_format.separator == ",":
        with_comma = cells[cells.str.contains(",", regex=False)]
        if len(with_comma) and all(map(_is_code_list, with_comma.unique())):
            return with_comma
    if starts_with_numbers(cells, _OTHER_MARK[mark]):
        ambiguous_cells = cells[cells.str.contains(f"[{number_format.ambiguous_marks}]")]
        if len(ambiguous_cells) and not _convert_numbers(cells, _OTHER_MARK[mark]).hasnans:
            return ambiguous_cells
    return cells.iloc[:0]


def _convert_numbers(cells: pd.Series, mark: str) -> pd.Series:
    """Return the values of `cells` under the decimal `mark`, with NaN for invalid cells."""
    if starts_with_numbers(cells, mark) and (
        mark == "." or not cells.str.contains(".", regex=False).any()
    ):
        with suppress(pa.ArrowInvalid):  # Arrow parses plain numbers much faster than a regex.
            return _cast_to_float(cells, mark)
    valid = cells.where(cells.str.fullmatch(_NUMBER_PATTERNS[mark]))
    ungrouped = valid.str.replace(f"[{_OTHER_MARK[mark]}{_SPACES}]", "", regex=True)
    return _cast_to_float(ungrouped.str.replace("\u2212", "-"), mark)


def _cast_to_float(cells: pd.Series, mark: str) -> pd.Series:
    strings = pa.array(cells if mark == "." else cells.str.replace(mark, "."))
    return pd.Series(np.asarray(pc.cast(strings, pa.float64())), cells.index)


def _requires_decimal_comma(cell: str) -> bool:
    return "," in cell and parse_number(cell, ".") is None and parse_number(cell, ",") is not None


def _is_code_list(cell: str) -> bool:
    """Return whether `cell` could be two answers to a multiple-choice question, such as 1,3."""
    match = re.fullmatch("([1-9]|1[0-9]),([1-9]|1[0-9])", cell)
    return match is not None and int(match[1]) < int(match[2])


def downcast_integers(values: pd.Series) -> pd.Series:
    """Return `values` as int64 if they are floats that it represents exactly."""
    if values.dtype != float:
        return values
    array = values.to_numpy()
    is_integer = (array == np.trunc(array)).all() and (np.abs(array) < MAX_EXACT_INTEGER).all()
    return values.astype("int64") if is_integer else values
