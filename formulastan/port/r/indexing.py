"""R's indexing: indices are one-based, negative ones exclude, and `...` is an empty index."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from formulastan.arrays import Indices
from formulastan.design.levels import format_level
from formulastan.errors import DataError
from formulastan.port.r.attributes import copy_contrasts
from formulastan.port.r.vectors import (
    as_vector,
    attach_names,
    concatenate,
    get_names,
    is_datetime,
    is_factor,
    is_scalar,
    is_text,
    length,
    numbers,
    recycle,
    take_elements,
    to_codes,
    to_dates,
    to_scalar,
    to_strings,
    to_vector,
    validate_length,
)
from formulastan.validation import validate_choice, validate_integer


def resolve_indices(where: Any, names: Any) -> Indices:
    """Resolve an R index against `names` to zero-based indices, with -1 where it is NA."""
    indices = np.arange(len(names))
    if where is ...:
        return indices
    if is_factor(values := to_vector(where)):
        raise DataError("A factor as an index is ambiguous. Use as.character() or as.integer().")
    if is_text(values):
        labels = [] if pd.api.types.is_integer_dtype(pd.Index(names)) else [*map(str, names)]
        index_by_name = {
            name: labels.index(validate_choice(name, labels, "name")) for name in {*values} - {None}
        }
        return np.array([index_by_name.get(name, -1) for name in values], dtype=int)
    if values.dtype == "boolean":
        mask = numbers(recycle(values, len(names)))
        return np.compress(mask != 0, np.where(np.isnan(mask), -1, indices))
    values = np.trunc(numbers(values))
    if (np.abs(values) > len(names)).any() or ((values < 0).any() and not (values <= 0).all()):
        raise DataError(f"Indices must be from 1 to {len(names):,}, or all negative.")
    if is_scalar(where) and np.isnan(values[0]):
        raise DataError("A single NA as an index is ambiguous: its type decides the result.")
    selected = np.abs(np.nan_to_num(values[values != 0])).astype(int) - 1
    return np.delete(indices, selected) if (values < 0).any() else selected


def index(x: Any, *where: Any, drop: bool = True) -> Any:
    """Compute `x[...]`."""
    if isinstance(x, pd.DataFrame):
        if len(where) == 3:
            return index(*_slice_3d_table(x, *where), drop=drop)
        rows, columns = where if where[1:] else (..., *where)
        return _index_frame(x, rows, columns, drop and len(where) == 2)
    if getattr(x, "ndim", 1) == len(where) > 1:
        axes = [
            resolve_indices(axis, range(size)) for axis, size in zip(where, x.shape, strict=True)
        ]
        if any((axis < 0).any() for axis in axes):
            raise DataError("The index of a matrix has a missing value.")
        return x[np.ix_(*axes)].squeeze()[()] if drop else x[np.ix_(*axes)]
    # R's `scale` returns a one-column matrix, whereas this implementation returns a vector.
    if where[0] is ... and np.array_equal(where[1:], [1]):
        return x
    (selector,) = where
    return _index_vector(as_vector(x), selector)


def _index_frame(frame: pd.DataFrame, rows: Any, columns: Any, drop: bool) -> Any:
    row_indices = resolve_indices(rows, frame.index)
    if ((column_indices := resolve_indices(columns, frame.columns)) < 0).any():
        raise DataError("The index of the columns has a missing value.")
    table = frame.iloc[:, column_indices]
    if pd.api.types.is_numeric_dtype(frame.index) or (row_indices < 0).any():
        table = table.reset_index(drop=True).reindex(row_indices).reset_index(drop=True)
    else:
        table = table.iloc[row_indices]
    if not drop or len(table.columns) != 1 or columns is ...:
        return table
    column = table.iloc[:, 0]
    return column.iloc[0] if len(column) == 1 and not is_factor(column) else column


def _index_vector(x: Any, selector: Any) -> Any:
    # A factor indexes by its codes, even if the vector has names.
    indices = resolve_indices(
        to_codes(selector) if is_factor(selector) else selector, get_names(x) or range(length(x))
    )
    if isinstance(x, Mapping) and not all(map(is_scalar, x.values())):
        return {name: x[name] for name in np.array(list(x))[indices].tolist()}
    if is_scalar(selector) and len(indices) == 1 and not is_factor(x):
        return to_vector(x)[indices[0]]
    return copy_contrasts(x, take_elements(x, indices))


def _slice_3d_table(
    x: pd.DataFrame, rows: Any, second_index: Any, third_index: Any
) -> tuple[pd.DataFrame, Any, Any]:
    """Slice a 3D brms array, stored as a table whose column levels are its axes 3 and 2.

    Return the slice, and the row and column indices that remain to be applied to it.
    """
    if x.columns.nlevels != 2:
        raise DataError("The table has two dimensions, but three indices were given.")
    # Labels become strings, so that a level such as 308 is not read as an index.
    table = x.rename(index=format_level) if x.index.name else x
    for level, (selector, remaining_selector) in enumerate(
        [(third_index, second_index), (second_index, third_index)]
    ):
        names = x.columns.unique(level)
        if len(indices := resolve_indices(selector, names)) == 1 and indices[0] >= 0:
            return (
                table.xs(names[indices[0]], axis="columns", level=level),
                rows,
                remaining_selector,
            )
    raise DataError("The second or the third index must select exactly one element.")


def member(x: Any, name: str) -> Any:
    """Compute `x$name`: the member with that name or that unique prefix, or else None."""
    if not isinstance(x, Mapping | pd.DataFrame):
        return x[name] if x else None
    matches = [key for key in x if str(key).startswith(name)]
    return x[name] if name in x else x[matches[0]] if len(matches) == 1 else None


def element(x: Any, which: Any) -> Any:
    """Compute `x[[which]]`."""
    key = to_scalar(to_codes(which), "The index of [[ ]]")
    if isinstance(key, str):
        return x[key]
    position = validate_integer("The position", float(key), maximum=length(x))
    if isinstance(x, Mapping | pd.DataFrame):
        return x[list(x)[position - 1]]
    return x[position - 1] if isinstance(x, list) else index(x, position)


def replace(x: Any, where: Any, values: Any) -> Any:
    """Compute `x[where] <- values` on a copy. An index that is NA changes nothing."""
    old_values, new_values, selector, names = (
        to_vector(x),
        to_vector(values),
        to_vector(where),
        get_names(x),
    )
    size = len(old_values)  # An index beyond the end extends the vector.
    if selector.dtype == object:
        if names is None and size:
            raise DataError("A vector without names cannot be assigned to by name.")
        names = [*(names or ())]
        names += [name for name in dict.fromkeys(selector) if name not in names]
        size = len(names)
    elif selector.dtype == "boolean":
        size = max(size, len(selector))
    elif not is_factor(selector):
        size = validate_length(np.nanmax(np.trunc(numbers(selector)), initial=size))
    if size > len(old_values):
        old_values = concatenate([old_values, np.full(size - len(old_values), np.nan)])
        names = names and names + [""] * (size - len(names))
    indices = resolve_indices(where, names or range(size))
    indices = indices[indices >= 0]
    if is_factor(old_values):
        for level in {*to_strings(new_values)} - {None}:
            validate_choice(level, old_values.categories, "level")
        new_values = pd.Categorical(to_strings(new_values), dtype=old_values.dtype)
    else:
        new_values = (
            to_dates(new_values, old_values) if is_datetime(old_values) else to_codes(new_values)
        )
    order = np.arange(size)
    order[indices] = size + recycle(np.arange(len(new_values)), len(indices))
    result = attach_names(concatenate([old_values, new_values])[order], names)
    return copy_contrasts(x, result)
