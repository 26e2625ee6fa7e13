"""Building strings, with numbers formatted as in R: 2.0 is "2"."""

import math
import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from formulastan.errors import DataError
from formulastan.formula.syntax import Call, Literal, Node, unparse
from formulastan.port.r.vectors import (
    as_vector,
    elementwise,
    format_number,
    is_scalar,
    length,
    to_codes,
    to_strings,
    to_vector,
)

_RESERVED_WORDS = """
    if else repeat while function for in next break TRUE FALSE NULL NA Inf NaN NA_integer_ NA_real_
    NA_character_
""".split()
_CONVERSION = re.compile(r"%(?:(\d+)\$)?([-+ #0]*)(\d*)(\.\d*)?(.?)")


def _format_elements(values: Any, digits: int = 15) -> list[str]:
    return ["NA" if string is None else string for string in to_strings(values, digits)]


def paste(*values: Any, sep: str = " ", collapse: str | None = None) -> Any:
    columns = [_format_elements(to_vector(as_vector(value))) for value in values]
    rows = [
        sep.join(column[row % len(column)] if column else "" for column in columns)
        for row in range(max(map(len, columns), default=0))
    ]
    if collapse is not None:
        return collapse.join(rows)
    return rows[0] if values and all(map(is_scalar, values)) else np.array(rows, dtype=object)


def paste0(*values: Any, collapse: str | None = None) -> Any:
    return paste(*values, sep="", collapse=collapse)


def cat(*values: Any, sep: str = " ") -> None:
    """Print values with seven significant digits. Factors and dates print as their codes."""
    columns = (_format_elements(to_codes(as_vector(value)), 7) for value in values)
    print(sep.join(string for column in columns for string in column), end="")


@elementwise
def sprintf(fmt: Any, *values: Any) -> Any:
    columns = [(_format_elements(column), to_codes(column)) for column in values]

    def format_row(row: int, template: str) -> str:
        next_index = iter(range(len(columns)))

        def convert(conversion: re.Match[str]) -> str:
            if conversion[0] == "%%":
                return "%"
            index = int(conversion[1]) - 1 if conversion[1] else next(next_index, -1)
            if not 0 <= index < len(columns):
                raise DataError(f"sprintf() has too few arguments for the format {template!r}.")
            strings, codes = columns[index]
            return _format_conversion(conversion, strings[row], codes[row])

        return _CONVERSION.sub(convert, template)

    return np.array([format_row(row, template) for row, template in enumerate(fmt)], dtype=object)


def _format_conversion(conversion: re.Match[str], string: str, number: Any) -> str:
    _, flags, width, precision, code = conversion.groups("")
    if code not in [*"sdixXfeEgG"]:
        raise DataError(f"The format {conversion[0]!r} of sprintf() is not supported.")
    if code == "s":
        return f"%{flags}{width}{precision}s" % string
    if pd.isna(number) or math.isinf(number):
        sign = "+" if "+" in flags and not pd.isna(number) and number > 0 else ""
        return f"%{'-' * ('-' in flags)}{width}s" % (
            "NA" if pd.isna(number) else sign + format_number(number)
        )
    if code in "dixX" and number % 1:
        raise DataError(f"The format {conversion[0]!r} of sprintf() needs integers, not {number}.")
    return f"%{flags}{width}{precision}{code}" % (int(number) if code in "dixX" else number)


@elementwise
def as_character(x: Any) -> Any:
    return to_strings(x)


def _convert_case(values: Any, convert: Callable[[str], str]) -> Any:
    """Map each character to one character, so that ß does not become SS."""
    strings = [
        string
        and "".join(
            convert(character) if len(convert(character)) == 1 else character
            for character in string
        )
        for string in to_strings(values)
    ]
    return np.array(strings, dtype=object)


@elementwise
def tolower(x: Any) -> Any:
    return _convert_case(x, str.lower)


@elementwise
def toupper(x: Any) -> Any:
    return _convert_case(x, str.upper)


def deparse(value: Any) -> str:
    """Write `value` as R code in full precision, for use in a formula or a prior."""
    literals: list[Node] = [
        Literal(element if isinstance(element, str | bool) else float(element))
        for element in to_vector(value).tolist()
    ]
    return unparse(literals[0] if length(value) == 1 else Call("c", tuple(literals)))


def reformulate(termlabels: Any, response: str | None = None, intercept: bool = True) -> str:
    terms = paste(termlabels, collapse=" + ")
    return f"{response or ''} ~ {terms}{'' if intercept else ' - 1'}".strip()


def make_syntactic(names: Iterable[str]) -> list[str]:
    """Make `names` valid and unique, as `make.names(unique = TRUE)` does."""
    originals = list(names)
    result = [
        ("" if re.match(r"[^\W\d_]|\.(?!\d)", name) else "X")
        + re.sub(r"[^\w.]", ".", name)
        + "." * (name in _RESERVED_WORDS)
        for name in originals
    ]
    reserved, assigned = set(result), set()
    # Names that were already valid are the last to receive a suffix.
    for index in sorted(range(len(result)), key=lambda index: result[index] != originals[index]):
        stem, suffix = result[index], 0
        while result[index] in assigned or (suffix and result[index] in reserved):
            suffix += 1
            result[index] = f"{stem}.{suffix}"
        assigned.add(result[index])
    return result
