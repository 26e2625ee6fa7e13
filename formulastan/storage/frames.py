"""Convert pandas objects to Arrow tables and plain values, and back.

Parquet alone loses unused and non-string categories, duplicate labels and units of time, so the
labels and dtypes are stored beside each table.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa

from formulastan.arrays import Mask

type PandasObject = pd.DataFrame | pd.Series | pd.Index | pd.Categorical
type ColumnMetadata = str | pd.CategoricalDtype | tuple[str, list[object]]
"""The dtype of a column in the Arrow table, or the dtype and values of one that is not in it."""

# Parquet costs time and space for each column, and draws can have 100,000 columns.
_MAX_PARQUET_FLOAT_COLUMNS = 64
_ARROW_DTYPE = "arrow"


def split_pandas_object(value: PandasObject | pd.CategoricalDtype) -> tuple[str, list[object]]:
    """Return a key of `PANDAS_CONSTRUCTORS`, and the arguments with which it restores `value`."""
    match value:
        case pd.DataFrame() if _is_wide_float_matrix(value):
            return "matrix", [value.to_numpy(), value.index, value.columns]
        case pd.DataFrame():
            columns = [column for _, column in value.items()]
            return "frame", [*_split_columns(columns), value.index, value.columns]
        case pd.Series():
            return "series", [value.to_frame(0), value.name]
        case pd.Categorical():
            return "categorical", [value.codes, value.dtype]
        case pd.CategoricalDtype():
            return "categories", [value.categories, bool(value.ordered)]
        case pd.RangeIndex():
            return "range_index", [value.start, value.stop, value.step, value.name]
        case pd.MultiIndex():
            return "multi_index", [[value.get_level_values(k) for k in range(value.nlevels)]]
        case _ if value.dtype == "str":
            return "string_index", [value.tolist(), value.name]
    return "index", [*_split_columns([pd.Series(value, dtype=value.dtype)]), value.name]


def find_row_mask(frame: pd.DataFrame, source: pd.DataFrame) -> Mask | None:
    """Return a mask for which `source[mask]` equals `frame`, if a likely candidate does."""
    if not source.columns.identical(frame.columns) or source.index.dtype != frame.index.dtype:
        return None
    if len(frame) == len(source):
        mask = np.ones(len(source), dtype=bool)
    elif source.index.is_unique:
        mask = source.index.isin(frame.index)
    else:
        mask = source.notna().all(axis="columns").to_numpy()
    selected = source[mask]
    is_same = selected.equals(frame) and selected.index.names == frame.index.names
    return mask if is_same and _get_categories(selected) == _get_categories(frame) else None


def _get_categories(frame: pd.DataFrame) -> list[list[Hashable]]:
    """Return the categories in order, which `DataFrame.equals` ignores."""
    return [list(dtype.categories) for dtype in frame.dtypes if dtype == "category"]


def _is_wide_float_matrix(frame: pd.DataFrame) -> bool:
    return frame.shape[1] > _MAX_PARQUET_FLOAT_COLUMNS and {*frame.dtypes} == {np.dtype(float)}


def _split_columns(columns: Sequence[pd.Series]) -> tuple[pa.Table, list[ColumnMetadata]]:
    parts = [_split_column(column) for column in columns]
    arrays = {str(index): array for index, (array, _) in enumerate(parts) if array is not None}
    return pa.table(arrays), [metadata for _, metadata in parts]


def _split_column(column: pd.Series) -> tuple[pa.Array | None, ColumnMetadata]:
    match dtype := column.dtype:
        case pd.CategoricalDtype():
            return pa.array(column.cat.codes), dtype
        case pd.ArrowDtype():
            return pa.array(column), _ARROW_DTYPE
        case pd.DatetimeTZDtype() if not _can_parse(dtype):
            return _split_column(column.dt.tz_convert("UTC"))
        case pd.PeriodDtype():
            return pa.array(column).storage, str(dtype)
        case pd.StringDtype() | pd.DatetimeTZDtype():
            return pa.array(column), str(dtype)
        case _ if dtype.kind in "biufmM" and not isinstance(dtype, pd.SparseDtype):
            with suppress(pa.ArrowNotImplementedError):  # Such as extended precision.
                return pa.array(column), str(dtype)
    return None, (str(dtype), column.tolist())


def _can_parse(dtype: pd.DatetimeTZDtype) -> bool:
    """Return whether the time zone can be found again from the dtype's name."""
    with suppress(TypeError):
        return bool(pd.api.types.pandas_dtype(str(dtype)) == dtype)
    return False


def _join_column(table: pa.Table, index: int, metadata: ColumnMetadata) -> pd.Series:
    if isinstance(metadata, tuple):
        return pd.Series(metadata[1], dtype=metadata[0])
    array = table[str(index)]
    if isinstance(metadata, pd.CategoricalDtype):
        return pd.Series(pd.Categorical.from_codes(array.to_numpy(), dtype=metadata))
    if metadata == _ARROW_DTYPE:
        return pd.Series(pd.arrays.ArrowExtensionArray(array))
    if isinstance(dtype := pd.api.types.pandas_dtype(metadata), np.dtype):
        return pd.Series(array.to_numpy().astype(dtype), copy=False)
    return pd.Series(dtype.__from_arrow__(array))


def _join_frame(
    table: pa.Table, metadata: list[ColumnMetadata], index: pd.Index, labels: pd.Index
) -> pd.DataFrame:
    columns = {k: _join_column(table, k, entry) for k, entry in enumerate(metadata)}
    frame = pd.DataFrame(columns, index=pd.RangeIndex(len(index)))
    return frame.set_axis(index).set_axis(labels, axis="columns")


def _join_index(table: pa.Table, metadata: list[ColumnMetadata], name: Hashable) -> pd.Index:
    column = _join_column(table, 0, metadata[0])
    return pd.Index(column, dtype=column.dtype, tupleize_cols=False).rename(name)


PANDAS_CONSTRUCTORS: Mapping[str, Callable[..., object]] = {
    "matrix": lambda values, index, labels: pd.DataFrame(values, index, labels, copy=False),
    "frame": _join_frame,
    "rows": lambda source, mask: source if mask is None else source[mask],
    "series": lambda frame, name: frame[0].rename(name),
    "categorical": lambda codes, dtype: pd.Categorical.from_codes(codes, dtype=dtype),
    "categories": pd.CategoricalDtype,
    "range_index": lambda start, stop, step, name: pd.RangeIndex(start, stop, step, name=name),
    "multi_index": pd.MultiIndex.from_arrays,
    "string_index": lambda labels, name: pd.Index(labels, dtype="str", name=name),
    "index": _join_index,
}
