"""Content hashes of frames and plain values.

Pooled fits are saved with the hash of each data set, so the canonical form must not change.
"""

import hashlib
import json
import math
from collections.abc import Mapping

import numpy as np
import pandas as pd


def compute_fingerprint(value: object) -> str:
    """Return a hash that is equal for a value and for its saved and loaded copy."""
    arrays: list[np.ndarray] = []
    digest = hashlib.sha256(json.dumps(_canonicalize_value(value, arrays), sort_keys=True).encode())
    for array in arrays:
        digest.update(f"{array.dtype}{array.shape}".encode() + array.tobytes())
    return digest.hexdigest()


def _canonicalize_value(value: object, arrays: list[np.ndarray]) -> object:
    """Return a JSON value, in which each array is replaced by its position in `arrays`."""
    match value:
        case np.generic():
            return _canonicalize_value(value.item(), arrays)
        case None | bool() | int() | str():
            return value
        case float():
            return value if math.isfinite(value) else {"$": "float", "text": str(value)}
        case list() | tuple() | range():
            return [_canonicalize_value(item, arrays) for item in value]
        case Mapping():
            return {str(key): _canonicalize_value(item, arrays) for key, item in value.items()}
        case pd.DataFrame():
            columns = [pd.Index(column, dtype=column.dtype) for _, column in value.items()]
            parts = {"$": "frame", "index": value.index, "names": value.columns, "columns": columns}
            return _canonicalize_value(parts, arrays)
        case pd.Series():
            return _canonicalize_value(value.to_frame(), arrays)
        case pd.Index():
            return _canonicalize_value({**_describe_index(value), "name": value.name}, arrays)
    if not hasattr(value, "__array__"):
        return str(value)
    if (array := np.asarray(value)).dtype.hasobject:
        return _canonicalize_value(array.tolist(), arrays)
    arrays.append(array)
    return {"$": "array", "name": f"{len(arrays) - 1}.npy"}


def _describe_index(index: pd.Index) -> dict[str, object]:
    if isinstance(index, pd.RangeIndex):
        return {"$": "range", "range": [index.start, index.stop, index.step]}
    match dtype := index.dtype:
        case pd.CategoricalDtype():
            levels = {"categories": dtype.categories, "ordered": bool(dtype.ordered)}
            return {"$": "factor", "codes": index.codes, **levels}
        case pd.ArrowDtype():
            return _describe_index(pd.Index(index.tolist()))
        case pd.DatetimeTZDtype():
            return _describe_index(index.tz_convert(None))
        case np.dtype() if not dtype.hasobject:
            return {"$": "column", "values": index.to_numpy(), "dtype": str(dtype)}
    return {
        "$": "column",
        "values": index.tolist(),
        "dtype": None if dtype == "str" else str(dtype),
    }
