"""Construct data frames, and get or set their dimensions and names."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from formulastan.design.frames import as_frame
from formulastan.errors import DataError
from formulastan.port.r.attributes import (
    copy_contrasts,
    get_factor_contrasts,
    rename_columns,
    set_contrasts,
)
from formulastan.port.r.dplyr import (
    GroupScope,
    arrange,
    bind_rows,
    get_group_columns,
    get_group_indices,
    group_by,
    mutate,
)
from formulastan.port.r.factors import as_factor
from formulastan.port.r.text import make_syntactic
from formulastan.port.r.vectors import (
    attach_names,
    get_names,
    is_factor,
    is_matrix,
    is_text,
    length,
    recycle,
    take_elements,
    to_strings,
    to_vector,
    validate_length,
)


def head(x: Any, n: Any = 6) -> Any:
    if is_matrix(x):
        return x[: int(n)]
    return copy_contrasts(x, take_elements(x, np.arange(length(x))[: int(n)]))


def nrow(x: Any) -> int | None:
    if isinstance(x, GroupScope):
        return x.row_count
    return len(as_frame(x)) if isinstance(x, Mapping) else len(x) if is_matrix(x) else None


def ncol(x: Any) -> int | None:
    return len(x) if isinstance(x, Mapping) else x.shape[1] if is_matrix(x) else None


def names(x: Any) -> list[str]:
    result = list(x.columns) if isinstance(x, pd.DataFrame) else get_names(x)
    if result is None:  # In R it may have names that a function such as `exp` has dropped here.
        raise DataError("names() was given a value that has no names.")
    return result


def with_names(x: Any, value: Any) -> Any:
    """Compute `names(x) <- value` on a copy."""
    new_names = list(to_strings(to_vector(value)))
    if is_matrix(x):
        return rename_columns(x if isinstance(x, pd.DataFrame) else pd.DataFrame(x), new_names)
    if value is None:
        return to_vector(x)
    if len(new_names) != length(x):
        raise DataError(f"{len(new_names):,} names were given for {length(x):,} values.")
    values = list(x.values()) if isinstance(x, Mapping) else x
    return attach_names(values if isinstance(values, list) else to_vector(values), new_names)


def tibble(**columns: Any) -> pd.DataFrame:
    """Build a table. A function receives the preceding columns, and a table is spliced in."""
    values: dict[str, Any] = {}
    for name, value in columns.items():
        value = value(values) if callable(value) else value
        parts = value.items() if isinstance(value, pd.DataFrame) else [(name, value)]
        values |= {key: part for key, part in parts if part is not None}
    vectors = {name: to_vector(value) for name, value in values.items()}
    sizes = [len(vector) for vector in vectors.values()]
    size = max(sizes, default=0) if all(sizes) else 0
    frame = pd.DataFrame({name: recycle(vector, size) for name, vector in vectors.items()})
    return set_contrasts(
        frame, {name: get_factor_contrasts(value) for name, value in values.items()}
    )


def expand_grid(**columns: Any) -> pd.DataFrame:
    """Return the Cartesian product of `columns`. The last column varies fastest."""
    vectors = [to_vector(value) for value in columns.values()]
    validate_length(len(vectors) * math.prod(map(len, vectors)))
    grid = np.indices([len(vector) for vector in vectors])
    triples = zip(columns, vectors, grid, strict=True)
    frame = tibble(**{name: vector[indices.ravel()] for name, vector, indices in triples})
    return set_contrasts(
        frame, {name: get_factor_contrasts(value) for name, value in columns.items()}
    )


def base_expand_grid(**columns: Any) -> pd.DataFrame:
    """Compute `expand.grid`: the first column varies fastest, and levels follow input order."""
    grid = expand_grid(**dict(reversed(columns.items())))[list(columns)]
    for name, column in grid.items():
        if is_text(to_vector(column)) and column.dtype != "category":
            grid[name] = pd.Categorical(column, column.dropna().unique())
    return grid


def expand(data: Any, /, **columns: Any) -> pd.DataFrame:
    """Return the sorted Cartesian product of the distinct values of `columns`, per group."""
    frame = as_frame(data)
    keys, grids = get_group_columns(frame), []
    frame = arrange(frame, keys)
    for group in (frame.iloc[row_indices] for row_indices in get_group_indices(frame)):
        values = {
            name: column(group) if callable(column) else column for name, column in columns.items()
        }
        distinct = {name: _sort_distinct_values(column) for name, column in values.items()}
        grids.append(expand_grid(**{key: group[key].iloc[:1] for key in keys} | distinct))
    return group_by(bind_rows(*grids), keys)


def _sort_distinct_values(x: Any) -> Any:
    """Return the sorted distinct values of `x`. For a factor, include unused levels."""
    values = to_vector(x)
    if is_factor(values):
        codes = [*range(len(values.categories)), *[-1] * bool(pd.isna(values).any())]
        return pd.Categorical.from_codes(codes, dtype=values.dtype)
    distinct = pd.Series(values).drop_duplicates()
    return distinct.sort_values(key=lambda column: pd.Series(as_factor(column)))


def strings_as_factors(data: pd.DataFrame) -> pd.DataFrame:
    string_columns = [name for name in data if pd.api.types.infer_dtype(data[name]) == "string"]
    return mutate(data, **{name: as_factor(data[name]) for name in string_columns})


def make_names(data: pd.DataFrame) -> pd.DataFrame:
    """Make column names syntactic, as `read.csv` does: "body mass" becomes "body.mass"."""
    return rename_columns(data, make_syntactic(data.columns))
