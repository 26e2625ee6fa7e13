"""dplyr verbs and their base R equivalents. Each function returns a new frame.

An expression that reads columns is passed as a function of the frame, and is called once per group.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from formulastan.design.frames import as_frame
from formulastan.errors import DataError
from formulastan.port.r.attributes import (
    GROUPS,
    get_contrasts,
    get_factor_contrasts,
    rename_columns,
    set_contrasts,
)
from formulastan.port.r.indexing import resolve_indices
from formulastan.port.r.logic import is_true
from formulastan.port.r.selection import all_but, resolve_columns
from formulastan.port.r.vectors import (
    as_vector,
    concatenate,
    get_names,
    is_factor,
    is_matrix,
    is_text,
    length,
    numbers,
    recycle,
    take_elements,
    to_strings,
    to_vector,
)


class GroupScope(dict[str, Any]):
    """The columns of one group in `summarise`, in which summaries replace columns."""

    row_count: int


def get_group_columns(frame: pd.DataFrame) -> list[str]:
    """Return the grouping columns, omitting any that indexing has removed from `frame`."""
    return [key for key in frame.attrs.get(GROUPS, ()) if key in frame]


def get_group_indices(frame: pd.DataFrame) -> list[Any]:
    """Return the zero-based row indices of each group."""
    if not (keys := get_group_columns(frame)) or not len(frame):
        return [np.arange(len(frame))]
    group_ids = frame.groupby(keys, observed=True, dropna=False).ngroup().to_numpy()
    return np.split(np.argsort(group_ids, kind="stable"), np.cumsum(np.bincount(group_ids))[:-1])


def _evaluate_column(frame: pd.DataFrame, value: Any) -> tuple[Any, Any]:
    """Return a value for each row of `frame`, and the contrasts if the result has any."""
    if not callable(value):
        if isinstance(value, pd.Series) and len(value) == len(frame):
            values = value.array  # A column that is only copied may hold any type.
        else:
            is_column = is_matrix(value) and value.shape[1] == 1
            values = recycle(to_vector(as_vector(value) if is_column else value), len(frame))
        return values, get_factor_contrasts(value) if length(value) in (1, len(frame)) else None
    groups = get_group_indices(frame)
    parts = [
        _evaluate_column(part, value(part))
        for part in (frame.iloc[row_indices] for row_indices in groups)
    ]
    if len(parts) == 1:
        return parts[0]
    values = concatenate([to_vector(part) for part, _ in parts])
    is_uniform = all(contrasts == parts[0][1] for _, contrasts in parts)
    return values[np.argsort(np.concatenate(groups))], parts[0][1] if is_uniform else None


def _set_column(frame: pd.DataFrame, name: str, value: Any, source: pd.DataFrame) -> None:
    """Evaluate `value` in `source`, and store it in `frame` in place. None removes the column."""
    contrasts = None
    if value is None:
        if name in frame:
            del frame[name]
    else:
        frame[name], contrasts = _evaluate_column(source, value)
    set_contrasts(frame, get_contrasts(frame) | {name: contrasts})


def mutate(data: Any, /, **columns: Any) -> Any:
    """Add or replace columns, or remove those set to None. A dict's entries change likewise."""
    if isinstance(data, list) and not data:  # R's `list()` has no names yet.
        data = {}
    if isinstance(data, Mapping) and not any(map(callable, columns.values())):
        return {key: value for key, value in {**data, **columns}.items() if value is not None}
    frame = as_frame(data).copy()
    for name, value in columns.items():
        _set_column(frame, name, value, frame)
    return frame


def mutate_across(data: Any, /, **columns: Any) -> pd.DataFrame:
    """As `mutate`, but compute every value from the original columns, as `across` does."""
    source = as_frame(data)
    frame = source.copy()
    for name, value in columns.items():
        _set_column(frame, name, value, source)
    return frame


def transform(data: Any, /, **columns: Any) -> Any:
    """As `mutate_across`, but ignore and drop the groups."""
    return mutate_across(ungroup(data), **columns)


def filter(data: Any, *conditions: Any) -> pd.DataFrame:
    """Keep the rows for which every condition is true. A missing condition drops the row."""
    frame = as_frame(data)
    mask = np.ones(len(frame), dtype=bool)
    for condition in conditions:
        mask &= is_true(_evaluate_column(frame, condition)[0])
    return frame[mask].reset_index(drop=True)


def subset(data: Any, *conditions: Any) -> pd.DataFrame:
    """As `filter`, but evaluate the conditions without grouping."""
    return group_by(filter(ungroup(data), *conditions), get_group_columns(as_frame(data)))


def group_by(data: Any, *names: Any) -> pd.DataFrame:
    frame = as_frame(data).copy()
    frame.attrs.pop(GROUPS, None)
    if keys := resolve_columns(frame, *names):
        frame.attrs[GROUPS] = keys
    return frame


def ungroup(x: Any) -> pd.DataFrame:
    return group_by(x)


def summarise(data: Any, /, **columns: Any) -> pd.DataFrame:
    """Return a row for each group. The last grouping column no longer groups the result."""
    frame = as_frame(data)
    keys, groups = get_group_columns(frame), get_group_indices(frame)
    summaries: dict[str, list[Any]] = {name: [] for name in columns}
    for row_indices in groups:
        scope = GroupScope(frame.iloc[row_indices].items())
        scope.row_count = len(row_indices)
        for name, value in columns.items():
            if length(result := value(scope) if callable(value) else value) != 1:
                raise DataError(f"The summary {name!r} must be one value for each group.")
            scope[name] = result
            summaries[name].append(to_vector(result))
    first_rows = [row_indices[0] if len(row_indices) else 0 for row_indices in groups]
    table = frame[keys].reset_index(drop=True).reindex(first_rows)
    table = table.assign(**{name: concatenate(parts) for name, parts in summaries.items()})
    return group_by(arrange(table.head(0) if keys and frame.empty else table, keys), keys[:-1])


def count(data: Any, *names: Any) -> pd.DataFrame:
    frame = as_frame(data)
    keys, name = [*dict.fromkeys([*get_group_columns(frame), *resolve_columns(frame, *names)])], "n"
    while name in keys:
        name += "n"
    counted = summarise(group_by(frame, keys), **{name: lambda scope: scope.row_count})
    return group_by(counted, get_group_columns(frame))


def select(data: Any, *names: Any) -> pd.DataFrame:
    frame = as_frame(data)
    selected = dict.fromkeys(resolve_columns(frame, *names))
    return frame[[*(key for key in get_group_columns(frame) if key not in selected), *selected]]


def without(data: Any, *names: Any) -> pd.DataFrame:
    return select(data, all_but(*names))


def rename(data: Any, /, **old_names: str) -> pd.DataFrame:
    frame = as_frame(data)
    new_names = dict(zip(resolve_columns(frame, *old_names.values()), old_names, strict=True))
    return rename_columns(frame, [new_names.get(name, name) for name in frame])


def arrange(data: Any, *names: Any, descending: Any = ()) -> pd.DataFrame:
    frame = as_frame(data)
    keys = resolve_columns(frame, *names)
    ascending = [key not in descending for key in keys]
    return frame.sort_values(keys, ascending=ascending, kind="stable").reset_index(drop=True)


def drop_na(data: Any, *names: Any) -> pd.DataFrame:
    frame = as_frame(data)
    return frame.dropna(subset=resolve_columns(frame, *names) or None).reset_index(drop=True)


def na_omit(x: Any) -> Any:
    return drop_na(x) if is_matrix(x) else take_elements(x, np.flatnonzero(complete_cases(x)))


def complete_cases(x: Any) -> Any:
    return pd.array(
        pd.DataFrame(x if is_matrix(x) else to_vector(x)).notna().all(axis=1), "boolean"
    )


def slice(data: Any, rows: Any) -> pd.DataFrame:
    """Select rows by one-based index within each group, ignoring indices that are out of range."""
    frame, selector = as_frame(data), numbers(to_vector(rows))
    parts = []
    for group in get_group_indices(frame):
        in_range = selector[np.abs(selector) <= len(group)]
        keeps_all = not len(in_range) and (selector < 0).any()
        parts.append(group if keeps_all else group[resolve_indices(in_range, group)])
    return frame.iloc[np.concatenate(parts)].reset_index(drop=True)


def distinct(data: Any, *names: Any) -> pd.DataFrame:
    return (select(data, *names) if names else as_frame(data)).drop_duplicates(ignore_index=True)


def bind_rows(*tables: Any) -> pd.DataFrame:
    """Stack tables. A column that a table lacks is NA there, and factor levels are pooled."""
    frames = [as_frame(table) for table in tables if table is not None]
    columns = {
        name: concatenate(
            [to_vector(frame.get(name, np.full(len(frame), np.nan))) for frame in frames]
        )
        for name in dict.fromkeys(name for frame in frames for name in frame)
    }
    return group_by(pd.DataFrame(columns), get_group_columns(frames[0]))


def rbind(*tables: Any) -> pd.DataFrame:
    """As `bind_rows`, but a factor in the first table stays one, and gains levels as needed."""
    frames = [as_frame(table) for table in tables if table is not None]
    frames = [frame for frame in frames if not frame.empty] or frames[:1]
    if any(set(frame) != set(frames[0]) for frame in frames):
        raise DataError("rbind() needs tables with the same column names.")
    result = bind_rows(*frames)
    if get_group_columns(frames[0]):  # R dispatches to dplyr's method for a grouped table.
        return result
    for name in frames[0].select_dtypes("category"):
        parts = [to_vector(frame[name]) for frame in frames]
        if not all(is_text(part) or pd.isna(part).all() for part in parts):
            raise DataError(f"rbind() cannot add numbers to the factor {name!r}.")
        levels = [
            level for part in parts for level in (part.categories if is_factor(part) else part)
        ]
        is_ordered = all(part.ordered for part in parts if is_factor(part))
        values = to_strings(result[name])
        result[name] = pd.Categorical(values, pd.Index(levels).dropna().unique(), is_ordered)
    return result


def left_join(x: Any, y: Any, by: Any = None) -> pd.DataFrame:
    left, right = as_frame(x).reset_index(drop=True), ungroup(y).reset_index(drop=True)
    by = [name for name in left if name in right] if by is None else by
    left_keys = resolve_columns(left, get_names(by) or by)
    right_keys = resolve_columns(right, to_vector(by))
    if not left_keys:
        raise DataError("left_join() requires `by`: the tables have no column in common.")
    keys = {
        left_key: concatenate([to_vector(left[left_key]), to_vector(right[right_key])])
        for left_key, right_key in zip(left_keys, right_keys, strict=True)
    }
    key_ids = pd.DataFrame(keys).groupby(left_keys, dropna=False).ngroup().to_numpy()
    matches = pd.merge(
        pd.DataFrame({"key": key_ids[: len(left)]}).reset_index(names="left"),
        pd.DataFrame({"key": key_ids[len(left) :]}).reset_index(names="right"),
        how="left",
    )
    left = left.assign(**{name: values[: len(left)] for name, values in keys.items()})
    left_contrasts, right_contrasts = get_contrasts(left), get_contrasts(right)
    for left_key, right_key in zip(left_keys, right_keys, strict=True):
        if left_contrasts.get(left_key) != right_contrasts.get(right_key):
            left_contrasts[left_key] = None
    left, right = set_contrasts(left, left_contrasts), right.drop(columns=right_keys)
    shared = set(left) & set(right)
    left = rename_columns(
        left, [f"{name}.x" if name in shared - set(keys) else name for name in left]
    )
    right = rename_columns(right, [f"{name}.y" if name in shared else name for name in right])
    parts = [
        left.take(matches["left"]).reset_index(drop=True),
        right.reindex(matches["right"]).reset_index(drop=True),
    ]
    result = group_by(pd.concat(parts, axis="columns"), get_group_columns(left))
    return set_contrasts(result, get_contrasts(left) | get_contrasts(right))
