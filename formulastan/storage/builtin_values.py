"""Convert the containers and scalars that JSON lacks to simpler values, and back."""

import datetime
from collections.abc import Callable, Mapping
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
lazy from scipy import sparse


def split_builtin_value(value: object) -> tuple[str, list[object]] | None:
    """Return a key of `BUILTIN_CONSTRUCTORS`, and the arguments with which it restores `value`."""
    if value is pd.NA or value is pd.NaT:
        return "NA" if value is pd.NA else "NaT", []
    match value:
        case tuple() | range():
            return "tuple", [*value]
        case Mapping():
            return "frozendict" if isinstance(value, frozendict) else "dict", [
                [*value],
                [*value.values()],
            ]
        case set() | frozenset():
            return "set" if isinstance(value, set) else "frozenset", sorted(value, key=repr)
        case np.ndarray():
            return "object_array", [value.ravel().tolist(), list(value.shape)]
        case np.longdouble():
            return "numpy_scalar", [value.dtype.name, str(value)]
        case np.datetime64() | np.timedelta64():
            return "numpy_time", [value.dtype.name, int(value.view(np.int64))]
        case np.number() | np.bool_():
            return "numpy_scalar", [value.dtype.name, value.item()]
        case float():
            return "float", [repr(value)]
        case complex():
            return "complex", [value.real, value.imag]
        case bytes():
            return "bytes", [value.hex()]
        case datetime.datetime():
            return "datetime", [value.isoformat()]
        case datetime.date():
            return "date", [value.isoformat()]
        case datetime.timedelta():
            return "timedelta", [pd.Timedelta(value).to_timedelta64()]
        case pd.Interval():
            return "interval", [value.left, value.right, value.closed]
        case Decimal() | UUID():
            return "decimal" if isinstance(value, Decimal) else "uuid", [str(value)]
        case sparse.csr_array():
            return "csr_array", [value.data, value.indices, value.indptr, value.shape]
    return None


def _restore_csr_array(
    data: np.ndarray, indices: np.ndarray, row_offsets: np.ndarray, shape: tuple[int, int]
) -> object:
    matrix = sparse.csr_array((data, indices, row_offsets), shape=shape)
    matrix.check_format()  # An index out of range in a corrupt file would read arbitrary memory.
    return matrix


BUILTIN_CONSTRUCTORS: Mapping[str, Callable[..., object]] = {
    "NA": lambda: pd.NA,
    "NaT": lambda: pd.NaT,
    "tuple": lambda *items: items,
    "dict": lambda keys, values: dict(zip(keys, values, strict=True)),
    "frozendict": lambda keys, values: frozendict(zip(keys, values, strict=True)),
    "set": lambda *items: set(items),
    "frozenset": lambda *items: frozenset(items),
    "object_array": lambda items, shape: np.fromiter(items, object, len(items)).reshape(shape),
    "numpy_scalar": lambda dtype, value: np.dtype(dtype).type(value),
    "numpy_time": lambda dtype, ticks: np.int64(ticks).view(dtype),
    "float": float,
    "complex": complex,
    "bytes": bytes.fromhex,
    "datetime": pd.Timestamp,
    "date": datetime.date.fromisoformat,
    "timedelta": pd.Timedelta,
    "interval": pd.Interval,
    "decimal": Decimal,
    "uuid": UUID,
    "csr_array": _restore_csr_array,
}
