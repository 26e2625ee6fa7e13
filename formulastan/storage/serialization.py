"""Serialize a graph of objects as JSON, NumPy arrays and Arrow tables.

Each shared value is stored once in the list `objects`, and is referenced as `{"ref": index}`. An
instance of a stored type is `{"type": key, "fields": {...}}`. Any other value that JSON lacks is
`{constructor: [argument, ...]}`, where the constructors are a fixed table.
"""

import enum
import math
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from formulastan.errors import warn
from formulastan.storage.archive import Json, Members, UnknownSchemaError
from formulastan.storage.builtin_values import BUILTIN_CONSTRUCTORS, split_builtin_value
from formulastan.storage.frames import PANDAS_CONSTRUCTORS, find_row_mask, split_pandas_object
from formulastan.storage.schema import (
    TRANSIENT_FIELDS,
    get_default_factories,
    get_stored_fields,
    get_stored_types,
)

_CONSTRUCTORS = {**BUILTIN_CONSTRUCTORS, **PANDAS_CONSTRUCTORS}
_JSON_TYPES = {type(None), bool, int, str}
_MAX_INLINE_STRING_LENGTH = 80  # Each node of a formula refers to its whole source text.


def serialize(root: object, omitted: Iterable[object] = ()) -> tuple[dict[str, Json], Members]:
    """Return the JSON document and its binary members. Each of `omitted` is stored as None."""
    encoder = _Encoder(omitted)
    encoded_root = encoder.encode(root)
    encoder.encode_frames()
    return {"root": encoded_root, "objects": encoder.objects}, encoder.members


def deserialize(document: dict[str, Json], members: Members) -> Any:
    """Return the root object. No constructor or other method of a stored type is called."""
    decoder = _Decoder(document["objects"], members)
    for index in range(len(document["objects"])):  # Children come first, so recursion is shallow.
        decoder.decode({"ref": index})
    return decoder.decode(document["root"])


class _Encoder:
    def __init__(self, omitted: Iterable[object]) -> None:
        self.objects: list[Json] = []
        self.members: Members = {}
        # Each value is kept with its encoding, so that its id cannot be reused.
        self._memo: dict[int | str, tuple[object, Json]] = {id(v): (v, None) for v in omitted}
        self._pending_frames: list[tuple[int, pd.DataFrame]] = []
        self._type_keys = {cls: key for key, cls in get_stored_types().items()}

    def encode(self, value: object) -> Json:
        if isinstance(value, str):
            if len(value) <= _MAX_INLINE_STRING_LENGTH:
                return value
        elif type(value) in _JSON_TYPES or (type(value) is float and math.isfinite(value)):
            return value
        if isinstance(value, list):
            if {*map(type, value)} <= _JSON_TYPES:
                return value
            return [self.encode(item) for item in value]
        if type(value) is tuple:  # Inline, to limit the recursion depth for nested formulas.
            return {"tuple": [self.encode(item) for item in value]}
        memo_key = value if isinstance(value, str) else id(value)
        if memo_key not in self._memo:
            self._memo[memo_key] = value, self._encode_new(value)
        return self._memo[memo_key][1]

    def encode_frames(self) -> None:
        """Encode the frames, longest first, so that the rows of one can refer to another."""
        encoded: list[pd.DataFrame] = []
        while self._pending_frames:
            self._pending_frames.sort(key=lambda entry: len(entry[1]))
            index, frame = self._pending_frames.pop()
            for source in encoded:
                if (mask := find_row_mask(frame, source)) is not None:
                    entry = self._encode_call("rows", [source, None if mask.all() else mask])
                    break
            else:
                entry = self._encode_call(*split_pandas_object(frame))
                encoded.append(frame)
            self.objects[index] = entry

    def _encode_new(self, value: object) -> Json:
        if key := self._type_keys.get(type(value)):
            if isinstance(value, enum.Enum):
                return {"type": key, "name": value.name}
            names = get_stored_fields(type(value))
            fields = {name: self.encode(getattr(value, name)) for name in names}
            return self._add_object({"type": key, "fields": fields})
        match value:
            case str():
                return self._add_object(value)
            case _ if type(value).__module__.startswith("formulastan."):
                raise TypeError(f"{type(value).__name__} is not a stored type.")
            case np.ndarray() if not value.dtype.hasobject:
                return self._add_member(np.asarray(value), "npy")
            case pa.Table():
                return self._add_member(value, "parquet")
            case pd.DataFrame():
                self._pending_frames.append((len(self.objects), value))
                return self._add_object(None)
            case pd.Series() | pd.Index() | pd.Categorical() | pd.CategoricalDtype():
                return self._add_object(self._encode_call(*split_pandas_object(value)))
        if call := split_builtin_value(value):
            return self._encode_call(*call)
        if callable(value):
            raise TypeError(f"The function {value!r} cannot be stored.")
        if hasattr(value, "__array__"):  # Such as a polars object in `data2`.
            return self.encode(np.asarray(value))
        if not isinstance(value, Hashable):  # Only a label keeps its meaning as text.
            raise TypeError(f"A value of the type {type(value).__name__} cannot be stored.")
        warn(f"Labels of the type {type(value).__name__} are saved as text.")
        return str(value)

    def _encode_call(self, constructor: str, arguments: list[object]) -> Json:
        return {constructor: self.encode(arguments)}

    def _add_object(self, entry: Json) -> Json:
        self.objects.append(entry)
        return {"ref": len(self.objects) - 1}

    def _add_member(self, value: np.ndarray | pa.Table, extension: str) -> Json:
        self.members[name := f"{len(self.members)}.{extension}"] = value
        return {"member": name}


class _Decoder:
    def __init__(self, objects: list[Json], members: Members) -> None:
        self._objects, self._members = objects, members
        self._memo: dict[int, object] = {}

    def decode(self, value: Json) -> Any:
        if isinstance(value, list):
            return [self.decode(item) if type(item) in (list, dict) else item for item in value]
        if not isinstance(value, dict):
            return value
        if "type" in value:
            return self._decode_instance(value)
        ((tag, argument),) = value.items()
        if tag == "member":
            return self._members[argument]
        if tag != "ref":
            return _CONSTRUCTORS[tag](*self.decode(argument))
        if argument not in self._memo:
            self._memo[argument] = self.decode(self._objects[argument])
        return self._memo[argument]

    def _decode_instance(self, entry: dict[str, Json]) -> object:
        if (stored_type := get_stored_types().get(entry["type"])) is None:
            raise UnknownSchemaError(f"the type {entry['type']!r}")
        if issubclass(stored_type, enum.Enum):
            return stored_type[entry["name"]]
        names = get_stored_fields(stored_type)
        if unknown := entry["fields"].keys() - names:
            raise UnknownSchemaError(f"the field {entry['type']}.{min(unknown)}")
        values = {name: self.decode(value) for name, value in entry["fields"].items()}
        for name in {*names} - values.keys():  # Fields that are newer than the file.
            values[name] = get_default_factories(stored_type)[name]()
        if issubclass(stored_type, tuple):
            return tuple.__new__(stored_type, [values[name] for name in names])
        instance: object = object.__new__(stored_type)
        for name, value in values.items():
            object.__setattr__(instance, name, value)
        for name, compute in TRANSIENT_FIELDS.get(stored_type, {}).items():
            object.__setattr__(instance, name, compute(instance))
        return instance
