"""Decode the document of formats 1 to 3, and upgrade its record to format 3."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from formulastan.storage.archive import Json, Members
from formulastan.storage.builtin_values import BUILTIN_CONSTRUCTORS

type Record = dict[str, Any]


def read_record(document: dict[str, Json], members: Members) -> Record:
    record: Record = _decode_value(document["fit"], members)
    if document["version"] == 1:
        record = _upgrade_format_1(record)
    return {"witness": {}} | record  # Format 3 added it.


def _decode_value(value: Json, members: Members) -> Any:
    """Decode `value`. A type that JSON lacks is an object whose key "$" names its constructor."""
    if isinstance(value, list):
        return [_decode_value(item, members) for item in value]
    if not isinstance(value, dict):
        return value
    fields = {key: _decode_value(item, members) for key, item in value.items()}
    match fields.pop("$", None):
        case None:
            return fields
        case "array":
            return members[fields["name"]]
        case tag if tag in _CONSTRUCTORS:
            return _CONSTRUCTORS[tag](**fields)
        case tag:
            return BUILTIN_CONSTRUCTORS[tag](*fields.values())


def _create_frame(index: pd.Index, names: pd.Index, columns: list[pd.Index]) -> pd.DataFrame:
    series = {k: pd.Series(column, dtype=column.dtype) for k, column in enumerate(columns)}
    frame = pd.DataFrame(series, index=range(len(index)))
    return frame.set_axis(index).set_axis(names, axis="columns")


_CONSTRUCTORS: dict[str, Callable[..., object]] = {
    "frame": _create_frame,
    "series": lambda index, values: pd.Series(values, index, values.dtype, values.name),
    "range": lambda range, name: pd.RangeIndex(*range, name=name),
    "levels": lambda levels: pd.MultiIndex.from_arrays(levels),
    "factor": lambda codes, categories, ordered, name: pd.Index(
        pd.Categorical.from_codes(codes, categories, ordered), name=name
    ),
    "intervals": pd.IntervalIndex.from_arrays,
    "periods": pd.PeriodIndex.from_ordinals,
    "times": lambda utc, zone, name: pd.DatetimeIndex(utc, tz="UTC", name=name).tz_convert(zone),
    "column": lambda values, dtype, name: pd.Index(values, dtype, name=name, tupleize_cols=False),
    "dict": lambda items: dict(items),
    "tuple": lambda items: tuple(items),
    "objects": lambda items: np.array(items, dtype=object),
    "text": lambda text: text,
}


def _upgrade_format_1(record: Record) -> Record:
    family, adapt_delta = record["family"], record["settings"]["adapt_delta"]
    links = {
        "link" if dpar == "mu" else f"link_{dpar}": link for dpar, link in family["links"].items()
    }
    return record | {
        "formula": {
            "responses": [record["formula"] | {"options": {}, "params": []}],
            "rescor": None,
        },
        "family": [{"name": family["name"], "arguments": links, "hurdle": family["hurdle"]}],
        "priors": [prior | {"resp": "", "nlpar": ""} for prior in record["priors"]],
        "coding": record["coding"] | {"knots": {}},
        "data2": {},
        "stanvars": [],
        "options": record["options"] | {"reformulate": True},
        "settings": record["settings"]
        | {"adapt_delta": None if adapt_delta == 0.8 else adapt_delta},
        "programs": [
            program | {"adapt_delta": adapt_delta, "choices": []} for program in record["programs"]
        ],
        "bases": {text: _upgrade_thin_plate(basis) for text, basis in record["bases"].items()},
    }


def _upgrade_thin_plate(basis: Record) -> Record:
    weights, to_fixed = basis["kernel_to_penalised"], basis["monomials_to_fixed"]
    dimension, rank = len(basis["centre"]), weights.shape[1]
    functions = {"centre": basis["centre"], "knots": basis["knots"], "order": (dimension + 3) // 2}
    functions |= {"weights": weights, "scales": np.ones(rank + len(to_fixed))}
    return {
        "margins": [["thin plate", functions, list(range(dimension))]],
        "to_fixed": np.vstack([np.zeros((rank, to_fixed.shape[1])), to_fixed]),
        "to_penalised": [np.vstack([np.eye(rank), basis["monomials_to_penalised"]])],
    }
