"""R's vector types and coercion. A vector has no index, and any element may be missing."""

import functools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
import pandas as pd

from formulastan.design.levels import as_factor
from formulastan.errors import DataError
from formulastan.validation import validate_integer

MAX_LENGTH = 10**8
_SCIPEN = ContextVar("scipen", default=0)


def to_vector(x: Any) -> Any:
    """Convert `x` to an array of numbers, strings, nullable booleans or dates, or to a factor."""
    if is_factor(x):
        return as_factor(x, drop_unused=False)
    if is_matrix(x):
        raise DataError("A table or a matrix was given where a vector is needed.")
    values = list(x.values()) if isinstance(x, Mapping) else [] if x is None else x
    column = pd.Series([values] if is_scalar(values) else values)
    if column.dtype.kind == "M":
        return column.array
    if column.dtype.kind == "f":
        return column.to_numpy(float, na_value=np.nan)
    if column.dtype.kind == "b":
        return pd.array(column, dtype="boolean")
    if column.dtype.kind in "iu":
        return column.array if column.hasnans else column.to_numpy(int)
    if isinstance(column.dtype, pd.StringDtype):
        return column.to_numpy(object, na_value=None)
    match pd.api.types.infer_dtype(column.dropna()):
        case "boolean":
            return pd.array(column, dtype="boolean")
        case "date" | "datetime":
            return pd.to_datetime(column).array
        case "string":
            return column.to_numpy(object, na_value=None)
        case _ if all(
            isinstance(value, int | float | np.number | np.bool_) for value in column.dropna()
        ):
            return column.to_numpy(float, na_value=np.nan)
        case inferred_type:
            strings = [value for value in column if isinstance(value, str)]
            cause = f"the text {strings[0]!r} among other" if strings else inferred_type
            name = column.name or "a vector"
            raise DataError(f"Cannot compute with {name!r}: it has {cause} values.")


def to_scalar(x: Any, name: str) -> Any:
    """Return the only element of `x`, the value of the parameter `name`."""
    if len(values := to_vector(as_vector(x))) != 1:
        raise DataError(f"{name} must have length 1, not {len(values):,}.")
    return values[0]


def as_vector(x: Any) -> Any:
    """Flatten a matrix in column-major order. Return any other value unchanged."""
    return np.ravel(x, order="F") if is_matrix(x) else x


def validate_length(size: Any) -> int:
    """Check the length of a vector before it is allocated."""
    return validate_integer("The number of values", np.asarray(size).tolist(), 0, MAX_LENGTH)


def is_scalar(x: Any) -> bool:
    return x is not None and bool(pd.api.types.is_scalar(x))


def is_matrix(x: Any) -> bool:
    return getattr(x, "ndim", 1) > 1


def is_factor(x: Any) -> bool:
    return isinstance(getattr(x, "dtype", None), pd.CategoricalDtype)


def is_text(values: Any) -> bool:
    return isinstance(values, pd.Categorical) or values.dtype == object


def is_datetime(values: Any) -> bool:
    return isinstance(values, pd.arrays.DatetimeArray)


def is_date(values: Any) -> bool:
    """Distinguish R's Date, which has neither a time zone nor a time of day, from POSIXct."""
    return is_datetime(values) and values.tz is None and values.dropna().is_normalized


def get_names(x: Any) -> list[str] | None:
    """Return the names of a named vector or list: a dict's keys or a Series' string labels."""
    if isinstance(x, Mapping):
        return list(x)
    is_named = isinstance(x, pd.Series) and x.index.inferred_type == "string"
    return list(x.index) if is_named else None


def attach_names(values: Any, names: Sequence[str] | None) -> Any:
    """Build a named vector: a dict, or a Series for a factor or for repeated names."""
    if names is None:
        return values
    if is_factor(values) or len(set(names)) < len(names):
        return pd.Series(values, index=list(names))
    return dict(zip(names, values, strict=True))


def take_elements(x: Any, indices: Any) -> Any:
    """Select elements by zero-based index, with their names. The index -1 gives NA."""
    values, names = to_vector(x), get_names(x)
    if (indices < 0).any():
        values = concatenate([values, np.array([np.nan])])
    return attach_names(values[indices], names and np.array([*names, "<NA>"])[indices].tolist())


def recycle(values: Any, size: int) -> Any:
    if len(values) == size:
        return values
    if not len(values) or size % len(values):
        raise DataError(f"{len(values):,} values were given where {size:,} are needed.")
    return values[np.arange(size) % len(values)]


def elementwise(function: Callable[..., Any]) -> Callable[..., Any]:
    """Recycle positional arguments to one length. Scalar arguments give a scalar result."""

    @functools.wraps(function)
    def call(*operands: Any, **options: Any) -> Any:
        vectors = [to_vector(operand) for operand in operands]
        sizes = [len(vector) for vector in vectors]
        size = max(sizes) if all(sizes) else 0
        result = function(*(recycle(vector, size) for vector in vectors), **options)
        if not all(map(is_scalar, operands)):
            return result
        return result[0].item() if isinstance(result[0], np.number) else result[0]

    return call


def numbers(x: Any) -> Any:
    """Convert `x` to floats for arithmetic, without an index. A matrix keeps its labels."""
    if is_matrix(x):
        return x
    if is_text(values := to_vector(x)) and not pd.isna(values).all():
        raise DataError("Arithmetic needs numbers, and was given text or a factor.")
    if is_datetime(values):
        raise DataError("This arithmetic is not supported for dates. Use as.numeric() first.")
    floats = pd.Series(values).to_numpy(float, na_value=np.nan)
    return floats[0] if is_scalar(x) else floats


def to_codes(x: Any) -> Any:
    """Convert `x` to a vector without its class: a factor's codes, or a date's day count."""
    values = to_vector(x)
    if is_factor(values):
        return np.where(pd.isna(values), np.nan, values.codes + 1.0)
    if is_datetime(values):
        unit = pd.Timedelta(1, "D" if is_date(values) else "s")
        return (values - pd.Timestamp(0, tz=values.tz)) / unit
    return values


def to_dates(values: Any, reference: Any) -> Any:
    """Convert strings or day counts to the type of the dates in `reference`."""
    if is_datetime(values):
        if (values.tz is None) != (reference.tz is None):
            raise DataError("A date cannot be combined with a date-time that has a time zone.")
        return values
    if not is_text(values):
        unit = "D" if is_date(reference) else "s"
        dates = pd.to_datetime(numbers(values), unit=unit, utc=True).tz_convert(reference.tz)
        return dates.array
    try:
        dates = pd.to_datetime(to_strings(values), format="ISO8601")
    except ValueError:
        raise DataError("Text that is used as a date must have the form 2024-01-31.") from None
    if reference.tz is not None and not pd.isna(values).all():
        raise DataError("Text cannot be used as a date-time: R reads it in the local time zone.")
    return (dates.normalize() if is_date(reference) else dates.tz_localize(reference.tz)).array


def parse_number(text: str) -> float | None:
    """Parse a decimal or hexadecimal number in R's syntax. Return None for any other text."""
    if not text.isascii() or "_" in text:
        return None
    try:
        if re.match(r"\s*[-+]?0[xX]", text):
            return float.fromhex(text)
        return float(text)
    except ValueError:
        return None


def set_scipen(scipen: int | None) -> None:
    """Set R's option `scipen`: how much wider than scientific notation a number may be written."""
    _SCIPEN.set(int(scipen or 0))


def format_number(value: float, digits: int = 15) -> str:
    """Format a double as R does: in scientific notation if that is shorter."""
    if math.isinf(value):
        return "Inf" if value > 0 else "-Inf"
    mantissa, exponent = f"{value + 0.0:.{digits - 1}e}".split("e")
    mantissa = mantissa.rstrip("0").rstrip(".")
    decimal_count = max(len(mantissa.partition(".")[2]) - int(exponent), 0)
    fixed, scientific = f"{value + 0.0:.{decimal_count}f}", f"{mantissa}e{exponent}"
    return fixed if len(fixed) <= len(scientific) + _SCIPEN.get() else scientific


def to_strings(values: Any, digits: int = 15) -> Any:
    """Format the elements of a vector as `as.character` does, with None for NA."""

    def format_value(value: Any) -> str:
        if isinstance(value, bool | np.bool_):
            return str(value).upper()
        if isinstance(value, pd.Timestamp):
            return str(value.tz_localize(None)).removesuffix(" 00:00:00")
        return format_number(value, digits) if isinstance(value, float) else str(value)

    strings = [None if pd.isna(value) else format_value(value) for value in values]
    return np.array(strings, dtype=object)


def concatenate(vectors: list[Any]) -> Any:
    """Join vectors in their common type. One with only NA has no type, unless it is a factor."""
    typed = [
        vector
        for vector in vectors
        if is_factor(vector) or is_datetime(vector) or not pd.isna(vector).all()
    ] or vectors
    if all(map(is_factor, typed)):
        levels = list(dict.fromkeys(level for vector in typed for level in vector.categories))
        ordered = all(vector.ordered and list(vector.categories) == levels for vector in typed)
        return pd.Categorical(np.concatenate([*map(to_strings, vectors)]), levels, ordered)
    if is_datetime(typed[0]):
        parts = [pd.Series(to_dates(vector, typed[0])) for vector in vectors]
        return to_vector(pd.concat(parts))
    if any(map(is_text, typed)):
        return np.concatenate([*map(to_strings, vectors)])
    values = np.concatenate([*map(numbers, vectors)])
    if all(vector.dtype.kind == "b" for vector in typed):
        return pd.array(values, dtype="boolean")
    is_integer = all(vector.dtype.kind in "bi" for vector in typed) and not np.isnan(values).any()
    return values.astype(int) if is_integer else values


def c(*values: Any) -> Any:
    """Join vectors into one. Other values, such as priors, are collected in a list."""
    parts = [as_vector(value) if isinstance(value, np.ndarray) else value for value in values]
    parts = [part for part in parts if part is not None]
    if parts and all(isinstance(part, Mapping) for part in parts):
        names = [name for part in parts for name in part]
        return attach_names([value for part in parts for value in part.values()], names)
    if any(isinstance(part, pd.DataFrame | Mapping) for part in parts):
        raise DataError("c() cannot join a table or a named list to other values.")
    elements = [
        element
        for part in parts
        for element in (part if pd.api.types.is_list_like(part) else [part])
    ]
    if not parts or not all(map(pd.api.types.is_scalar, elements)):
        return elements
    vectors = [to_vector(part) for part in parts]
    if not all(map(is_factor, vectors)) and not is_datetime(vectors[0]):
        vectors = [to_codes(vector) for vector in vectors]
    result = concatenate(vectors)
    return result.tolist() if isinstance(result, np.ndarray) else result


def length(x: Any) -> int:
    if isinstance(x, pd.DataFrame):
        return len(x.columns)
    return 0 if x is None else 1 if is_scalar(x) else len(as_vector(x))
