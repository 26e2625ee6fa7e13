"""Concatenate tables by column, and reshape them from wide to long format."""

from typing import Any

import numpy as np
import pandas as pd

from formulastan.design.frames import as_frame
from formulastan.errors import DataError
from formulastan.port.r.dplyr import get_group_columns, group_by
from formulastan.port.r.selection import resolve_columns
from formulastan.port.r.tables import tibble
from formulastan.port.r.vectors import concatenate, is_datetime, is_factor, to_strings, to_vector


def bind_cols(*tables: Any) -> pd.DataFrame:
    """Concatenate columns, pairing rows by position. The first row names found are kept."""
    if not all(isinstance(table, pd.DataFrame) and table.columns.nlevels == 1 for table in tables):
        raise DataError("Only tables with single-level column names can be bound by column.")
    _require_distinct([name for table in tables for name in as_frame(table)])
    result = tibble(**{str(position): as_frame(table) for position, table in enumerate(tables)})
    row_names = (table.index for table in tables if table.index.inferred_type == "string")
    result.index = next((index for index in row_names if len(index) == len(result)), result.index)
    return group_by(result, get_group_columns(tables[0]))


def _stack_columns(data: Any, cols: Any, key: str, value: str) -> pd.DataFrame:
    frame = as_frame(data)
    if not (names := list(dict.fromkeys(resolve_columns(frame, *cols)))):
        raise DataError("No column is selected for reshaping to long format.")
    id_columns = frame.drop(columns=names)
    _require_distinct([*id_columns, key, value])
    table = id_columns.take(np.tile(np.arange(len(frame)), len(names))).reset_index(drop=True)
    table[key] = np.repeat(names, len(frame))
    columns = [to_vector(frame[name]) for name in names]
    if len({is_datetime(column) for column in columns}) > 1:
        raise DataError("Dates cannot be stacked with columns of another type.")
    table[value] = concatenate(columns)
    return group_by(table, get_group_columns(id_columns))


def gather(data: Any, *cols: Any, key: str = "key", value: str = "value") -> pd.DataFrame:
    """Stack columns in column-major order. Factors become strings."""
    table = _stack_columns(data, cols, key, value)
    return table.assign(**{value: to_strings(table[value])}) if is_factor(table[value]) else table


def pivot_longer(
    data: Any, *cols: Any, names_to: str = "name", values_to: str = "value"
) -> pd.DataFrame:
    """Stack columns in row-major order."""
    table = _stack_columns(data, cols, names_to, values_to)
    order = np.arange(len(table)).reshape(-1, max(len(as_frame(data)), 1)).T.ravel()
    return table.take(order).reset_index(drop=True)


def _require_distinct(names: list[str]) -> None:
    if (columns := pd.Index(names)).has_duplicates:
        raise DataError(f"The table would have two columns {columns[columns.duplicated()][0]!r}.")
