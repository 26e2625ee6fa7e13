"""Conversion of the user's data to a frame of the model's columns, with normalized dtypes."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from formulastan.arrays import Mask
from formulastan.errors import DataError, Span, suggest_name, warn
from formulastan.formula.syntax import Name

ENUM_COLUMNS = "formulastan.enum_columns"
"""The key in a frame's `attrs` of the unordered factors that also serve as ordered ones."""

_DTYPES = {
    "boolean": "boolean",
    "integer": "Int64",
    "floating": "float64",
    "mixed-integer-float": "float64",
    "decimal": "float64",
    "empty": "float64",
}


class AmbiguousCell(str):
    """A cell that `read_data` could not interpret. It is an error only once a model reads it."""

    problem: str
    hint: str

    @classmethod
    def from_text(cls, text: str, problem: str, hint: str) -> AmbiguousCell:
        """Return `text` with the message and the hint of the error that it will cause."""
        cell = cls(text)
        cell.problem, cell.hint = problem, hint
        return cell


def as_frame(data: Any) -> pd.DataFrame:
    """Convert a pandas or polars frame, an Arrow table or a dict of columns to a pandas frame.

    A polars `Enum` becomes an unordered factor, and is listed in `attrs[ENUM_COLUMNS]`.
    """
    if not isinstance(data, pd.DataFrame):
        columns, enum_columns = _get_columns(data)
        try:
            data = pd.DataFrame({name: _convert_column(column) for name, column in columns.items()})
        except ValueError as error:
            raise DataError(f"The data's columns do not form a table: {error}.") from None
        for name in enum_columns:
            data[name] = data[name].cat.as_unordered()
        data.attrs = {ENUM_COLUMNS: enum_columns} if enum_columns else {}
    return data.set_axis([str(name) for name in data.columns], axis="columns")


def _get_columns(data: Any) -> tuple[Mapping[str, Any], list[str]]:
    """Return the columns by name, and the names of those that are polars `Enum`s."""
    if hasattr(data, "column_names") and hasattr(data, "schema"):  # An Arrow table.
        enum_columns = [
            field.name
            for field in data.schema
            if any(key.startswith(b"_PL_ENUM_VALUES") for key in field.metadata or ())
        ]
        return dict(zip(data.column_names, data.columns, strict=True)), enum_columns
    if hasattr(data, "get_columns"):
        data = {column.name: column for column in data.get_columns()}
    if not isinstance(data, Mapping):
        kind = type(data).__name__
        raise DataError(f"The data must be a data frame or a dict of columns, not {kind}.")
    return data, [name for name, column in data.items() if _is_polars_enum(column)]


def _is_polars_enum(column: object) -> bool:
    return type(getattr(column, "dtype", None)).__name__ == "Enum"


def _convert_column(column: Any) -> Any:
    if _is_polars_enum(column):
        return pd.Categorical(column.to_list(), column.dtype.categories.to_list())
    match type(column).__module__.partition(".")[0]:
        case "polars":
            return pd.array(column.to_list(), dtype=object)
        case "pyarrow":
            return column.to_pandas().array
    return column


def select_columns(
    frame: pd.DataFrame, names: Iterable[Name], may_be_infinite: Collection[str] = ()
) -> pd.DataFrame:
    """Return the columns in `names` as floats, integers, booleans, text or categoricals."""
    columns, name_counts = {}, Counter(frame.columns)
    for name in dict.fromkeys(names):
        count = name_counts[name.text]
        if count == 0:
            hint = suggest_name(name.text, frame.columns)
            raise DataError(f"The data has no column {name.text!r}.", name.span, hint)
        if count > 1:
            raise DataError(f"The data has {count} columns named {name.text!r}.", name.span)
        column = _normalize_column(frame, name)
        if column.dtype == float and name.text not in may_be_infinite:
            reject_rows(frame, np.isinf(column), column, f"The column {name.text!r} is infinite")
        columns[name.text] = column.array
    return pd.DataFrame(columns, index=frame.index)


def _normalize_column(frame: pd.DataFrame, name: Name) -> pd.Series:
    column = frame[name.text]
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column
    if isinstance(column.dtype, pd.ArrowDtype) and hasattr(column.dtype.pyarrow_dtype, "ordered"):
        return column.array.__arrow_array__().to_pandas()
    for cell in column.to_numpy() if column.dtype == object else ():
        if isinstance(cell, AmbiguousCell):
            raise DataError(cell.problem, name.span, cell.hint)
    if not isinstance(column.dtype, np.dtype) or column.dtype == object:
        column = column.astype(object).where(column.notna(), None)
    kind = pd.api.types.infer_dtype(column, skipna=True)
    if kind == "string":
        return column
    if kind in ("date", "datetime", "datetime64"):
        return _convert_dates(column, name)
    if kind.startswith("mixed") and kind not in _DTYPES:
        is_text = np.array([isinstance(value, str) for value in column])
        is_minority = is_text if is_text.mean() < 0.5 else ~is_text & column.notna().to_numpy()
        reject_rows(
            frame, is_minority, column, f"The column {name.text!r} mixes text and other values"
        )
    if kind not in _DTYPES:
        hint = "Convert it to numbers or to text."
        raise DataError(f"The column {name.text!r} holds {kind} values.", name.span, hint)
    try:
        column = column.astype(_DTYPES[kind])
    except TypeError, OverflowError:  # Integers beyond 64 bits.
        column = column.astype(float)
    return column


def _convert_dates(column: pd.Series, name: Name) -> pd.Series:
    """Convert as R does: dates to days since 1970, and times with a time zone to seconds."""
    has_time_zone = getattr(column.dropna().iloc[0], "tzinfo", None) if column.count() else None
    elapsed = pd.to_datetime(column, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")
    numbers = elapsed / (pd.Timedelta(seconds=1) if has_time_zone else pd.Timedelta(days=1))
    if not has_time_zone and (numbers % 1 > 0).any():
        hint = "Convert it to numbers, or give it a time zone to use seconds since 1970."
        raise DataError(f"The column {name.text!r} holds times of day.", name.span, hint)
    return numbers


def find_complete_rows(frame: pd.DataFrame, consequence: str) -> Mask:
    """Return the mask of rows with no missing value, and warn of `consequence` for the others."""
    missing = frame.isna()
    complete: Mask = ~missing.any(axis="columns").to_numpy(bool)
    if not complete.all():
        counts = ", ".join(
            f"{name!r} ({count:,})" for name, count in missing.sum().items() if count
        )
        if not complete.any():
            raise DataError(f"Every row has a missing value. They are in {counts}.")
        row_summary = f"{np.count_nonzero(~complete):,} of {len(frame):,} rows"
        warn(f"{row_summary} {consequence} because of missing values in {counts}.")
    elif len(frame) == 0:
        raise DataError("The data has no rows.")
    return complete


def reject_rows(
    frame: pd.DataFrame,
    is_invalid: Any,
    values: Any,
    problem: str,
    at: Span | None = None,
    hint: str | None = None,
) -> None:
    """Raise `DataError` if any row `is_invalid`, showing the first one's index label and value."""
    invalid_indices = np.flatnonzero(is_invalid)
    if len(invalid_indices):
        row, value = (
            frame.index[invalid_indices[0]],
            np.asarray(values, dtype=object)[invalid_indices[0]],
        )
        suffix = f" (and {len(invalid_indices) - 1:,} more)" if len(invalid_indices) > 1 else ""
        raise DataError(f"{problem}: row {row} has {value!r}{suffix}.", at, hint)
