"""Comparisons and conditionals. The result is missing wherever an operand is missing."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from formulastan.design.levels import get_collation_key
from formulastan.errors import DataError
from formulastan.port.r.indexing import replace as replace_elements
from formulastan.port.r.vectors import (
    concatenate,
    elementwise,
    is_datetime,
    is_factor,
    is_scalar,
    is_text,
    numbers,
    to_codes,
    to_dates,
    to_scalar,
    to_strings,
    to_vector,
)


@elementwise
def logical(x: Any) -> Any:
    """Convert `x` to nullable booleans, for which `&`, `|` and `~` use R's three-valued logic."""
    values = numbers(x)
    return pd.arrays.BooleanArray(values != 0, np.isnan(values))


def as_bool(x: Any) -> bool:
    """Evaluate the condition of an `if`, or an operand of `&&` or `||`."""
    if pd.isna(value := to_scalar(logical(x), "A condition")):
        raise DataError("A condition is NA where TRUE or FALSE is needed.")
    return bool(value)


def is_true(x: Any) -> Any:
    return pd.array(logical(to_vector(x)), dtype="boolean").to_numpy(bool, na_value=False)


def _rank_strings(left: Any, right: Any) -> tuple[Any, Any]:
    """Rank both operands by the levels of an ordered factor, or else by English collation."""
    strings = to_strings(left), to_strings(right)
    factors = [operand for operand in (left, right) if is_factor(operand)]
    if not all(factor.ordered for factor in factors):
        raise DataError("An unordered factor can be compared only with == and !=.")
    distinct = {*strings[0], *strings[1]} - {None}
    order = pd.Index(factors[0].categories if factors else sorted(distinct, key=get_collation_key))
    left, right = (order.get_indexer(operand) for operand in strings)
    return np.where(left < 0, np.nan, left), np.where(right < 0, np.nan, right)


def _make_comparison(compare: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    @elementwise
    def call(left: Any, right: Any) -> Any:
        if dates := [operand for operand in (left, right) if is_datetime(operand)]:
            left, right = to_dates(left, dates[0]), to_dates(right, dates[0])
        elif not is_text(left) and not is_text(right):
            left, right = numbers(left), numbers(right)
        elif compare in (operator.eq, operator.ne):
            left, right = to_strings(left), to_strings(right)
        else:
            left, right = _rank_strings(left, right)
        return pd.arrays.BooleanArray(compare(left, right), pd.isna(left) | pd.isna(right))

    return call


eq, ne = _make_comparison(operator.eq), _make_comparison(operator.ne)
lt, le = _make_comparison(operator.lt), _make_comparison(operator.le)
gt, ge = _make_comparison(operator.gt), _make_comparison(operator.ge)


def between(x: Any, left: Any, right: Any) -> Any:
    return ge(x, left) & le(x, right)


def is_in(x: Any, table: Any) -> Any:
    @elementwise
    def find(values: Any) -> Any:
        candidates = to_vector(table)
        convert = to_strings if is_text(values) or is_text(candidates) else _to_floats
        return pd.array(pd.Index(convert(values)).isin(pd.Index(convert(candidates))), "boolean")

    return find(x)


def _to_floats(values: Any) -> Any:
    return numbers(to_codes(values))


@elementwise
def is_na(x: Any) -> Any:
    return pd.array(pd.isna(x), dtype="boolean")


def which(x: Any) -> Any:
    return np.flatnonzero(is_true(x)) + 1


@elementwise
def case_when(*pairs: Any) -> Any:
    """Select the value of each row's first true condition. `pairs` alternates condition, value."""
    size, values = len(pairs[0]), pairs[1::2]
    branch = np.select([is_true(test) for test in pairs[::2]], range(len(values)), len(values))
    return concatenate([*values, np.full(size, np.nan)])[branch * size + np.arange(size)]


def if_else(condition: Any, true: Any, false: Any, missing: Any = np.nan) -> Any:
    return case_when(condition, true, ~logical(condition), false, True, missing)


def ifelse(test: Any, yes: Any, no: Any) -> Any:
    """Unlike `if_else`, drop classes: a factor gives its codes. `test` alone sets the length."""
    mask = numbers(logical(to_vector(test)))
    rows = [np.flatnonzero(mask == 1), np.flatnonzero(mask == 0), np.flatnonzero(np.isnan(mask))]
    branches = [to_codes(yes), to_codes(no), np.array([np.nan])]
    # A branch that is never taken does not affect the type of the result.
    parts = [
        branch[row_indices % len(branch)]
        for branch, row_indices in zip(branches, rows, strict=True)
        if len(row_indices)
    ]
    result = concatenate(parts or [np.array([])])[np.argsort(np.concatenate(rows))]
    return to_scalar(result, "test") if is_scalar(test) else result


def coalesce(*values: Any) -> Any:
    return case_when(*(part for value in values for part in (~logical(is_na(value)), value)))


def replace_na(data: Any, replace: Any) -> Any:
    return replace_elements(data, is_na(to_vector(data)), replace)
