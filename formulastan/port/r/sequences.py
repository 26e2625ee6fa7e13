"""Sequences, repetitions and matrices."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from formulastan.errors import DataError
from formulastan.port.r.attributes import copy_contrasts
from formulastan.port.r.vectors import (
    MAX_LENGTH,
    as_vector,
    length,
    numbers,
    recycle,
    take_elements,
    to_scalar,
    to_vector,
    validate_length,
)
from formulastan.validation import validate_integer

_STEP_TOLERANCE = 1e-10


def _to_count(value: Any, name: str) -> int:
    return validate_integer(name, float(np.trunc(to_scalar(value, name))), 0, MAX_LENGTH)


def seq(from_: Any = None, to: Any = None, by: Any = None, length_out: Any = None) -> Any:
    if to is None and by is None and length_out is None and from_ is not None:
        return seq(1, from_) if length(from_) == 1 else seq_along(from_)
    start, end, step = (
        None if value is None else to_scalar(value, f"{name} of seq()")
        for name, value in {"from": from_, "to": to, "by": by}.items()
    )
    if any(isinstance(value, pd.Timestamp | str) for value in (start, end, step)):
        raise DataError("seq() is supported only for numbers.")
    if length_out is not None:
        count = _to_count(math.ceil(to_scalar(length_out, "length.out")), "length.out")
        if start is not None and end is not None:
            if step is not None:
                raise DataError("seq() takes only three of from, to, by and length.out.")
            return np.linspace(start, end, count)
        offsets = (1 if step is None else step) * np.arange(count)
        return (1 if start is None else start) + offsets if end is None else end - offsets[::-1]
    start, end = (1 if value is None else value for value in (start, end))
    if start == end:
        return np.array([start])
    if step is None:
        values = start + np.sign(end - start) * np.arange(_count_steps(abs(end - start)) + 1)
        return values.astype(int) if start % 1 == 0 else values
    values = start + step * np.arange(_count_steps((end - start) / step) + 1)
    return np.minimum(values, end) if step > 0 else np.maximum(values, end)


def _count_steps(ratio: float) -> int:
    step_count = float(np.floor(ratio + _STEP_TOLERANCE))
    return validate_integer("The number of steps", step_count, 0, MAX_LENGTH)


def seq_range(x: Any, n: Any) -> Any:
    return seq(np.nanmin(numbers(x)), np.nanmax(numbers(x)), length_out=n)


def seq_len(length_out: Any) -> Any:
    return np.arange(_to_count(length_out, "length.out")) + 1


def seq_along(along_with: Any) -> Any:
    return seq_len(length(along_with))


def rep(x: Any, times: Any = 1, length_out: Any = None, each: Any = 1) -> Any:
    each = _to_count(each, "each")
    indices = np.arange(validate_length(length(x) * each)) // max(each, 1)
    if length_out is not None:
        size = _to_count(length_out, "length.out")
        return take_elements(x, np.resize(indices if len(indices) else -1, size))
    if length(times) > 1:
        validate_length(np.trunc(numbers(times)).sum())
        return take_elements(x, np.repeat(indices, numbers(times).astype(int)))
    size = validate_length(len(indices) * _to_count(times, "times"))
    return take_elements(x, np.resize(indices, size))


def unique(x: Any) -> Any:
    if isinstance(x, pd.DataFrame):
        return x.drop_duplicates(ignore_index=True)
    values = to_vector(x)
    return values[~pd.Series(values).duplicated().to_numpy()]


def rev(x: Any) -> Any:
    if isinstance(x, Mapping):
        return dict(reversed(list(x.items())))
    return copy_contrasts(x, take_elements(x, np.arange(length(x))[::-1]))


def matrix(data: Any, nrow: Any = None, ncol: Any = None, byrow: bool = False) -> Any:
    values = np.atleast_1d(numbers(as_vector(data)))
    row_count = int(math.ceil(len(values) / (ncol or 1)) if nrow is None else nrow)
    column_count = int(math.ceil(len(values) / row_count) if ncol is None else ncol)
    values = recycle(values, validate_length(row_count * column_count))
    return values.reshape((row_count, column_count), order="C" if byrow else "F")


def cbind(*unnamed: Any, **named: Any) -> Any:
    """Stack numeric vectors as the columns of a matrix, which is a frame if they have names."""
    columns = [numbers(to_vector(column)) for column in (*unnamed, *named.values())]
    row_count = max(map(len, columns))
    values = np.column_stack([recycle(column, row_count) for column in columns])
    return pd.DataFrame(values, columns=list(named)) if named else values
