"""Read a data frame from an RDS or RData file, converting what rdata's defaults lose."""

import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
lazy from rdata import conversion, parser

from formulastan.datafiles.options import ReadOptions
from formulastan.design.contrasts import build_contrast_matrix
from formulastan.errors import DataError, FormulastanError, format_names
from formulastan.validation import validate_choice

RDATA_SUFFIXES = (".rdata", ".rda")

type RAttributes = Mapping[str, Any]
type Contrasts = str | dict[str, dict[str, float]]


class _Factor(NamedTuple):
    values: pd.Categorical
    contrasts: Contrasts | None


def read_r_frame(path: Path, options: ReadOptions) -> pd.DataFrame:
    """Return the data frame in `path`, with its factors' contrasts in `attrs["contrasts"]`."""
    altrep_constructors = {**parser.DEFAULT_ALTREP_MAP, b"deferred_string": _expand_deferred_string}
    class_constructors: dict[str | bytes, Any] = {
        **conversion.DEFAULT_CLASS_MAP,
        "data.frame": _convert_frame,
        "factor": partial(_convert_factor, is_ordered=False),
        "ordered": partial(_convert_factor, is_ordered=True),
        "integer64": _convert_integer64,
        "Date": _convert_date,
        "POSIXct": _convert_datetime,
        "haven_labelled_spss": _mask_user_missing,
    }
    with warnings.catch_warnings():
        # R's models also use the underlying vector or data frame of any other class.
        warnings.filterwarnings("ignore", "Missing constructor for R class")
        warnings.filterwarnings("ignore", "Wrong extension|Unknown file type|Tag not implemented")
        parsed = parser.parse_file(path, altrep_constructor_dict=altrep_constructors)
        encoding = options.encoding or parsed.extra.encoding or "utf-8"  # Version 2 records none.
        root = parsed.object
        if root.info.type is parser.RObjectType.LIST:  # A workspace, whatever the extension.
            root = _select_frame(root, options.sheet, encoding)
        frame = conversion.convert(root, class_constructors, default_encoding=encoding)
    if not isinstance(frame, pd.DataFrame):
        raise DataError("it holds an R object that is not a data frame.")
    has_row_numbers = pd.api.types.is_integer_dtype(frame.index)
    return frame.reset_index(drop=True) if has_row_numbers else frame


def _select_frame(workspace: parser.RObject, name: str | None, encoding: str) -> parser.RObject:
    """Return the named or the only data frame of a workspace, without converting other objects."""
    convert = partial(conversion.convert, default_encoding=encoding)

    def iterate_pairlist(node: parser.RObject | None) -> Iterator[tuple[str, parser.RObject]]:
        while node is not None and node.tag is not None:
            yield convert(node.tag), node.value[0]
            node = node.value[1]

    frames = {
        object_name: value
        for object_name, value in iterate_pairlist(workspace)
        for key, classes in iterate_pairlist(value.attributes)
        if key == "class" and "data.frame" in convert(classes)
    }
    if name is not None:
        return frames[validate_choice(name, frames, "data frame")]
    if not frames:
        raise DataError("it holds no data frame.")
    if len(frames) > 1:
        hint = "Set `sheet` to one of them."
        raise DataError(f"it has the data frames {format_names(frames)}.", hint=hint)
    return next(iter(frames.values()))


def _expand_deferred_string(state: parser.RObject) -> tuple[parser.RObjectInfo, Any]:
    """Expand the lazy result of `as.character(numbers)`, in which rdata loses NA."""
    source = state.value[0]
    numbers = np.ma.filled(np.ma.asarray(source.value, dtype=float), np.nan)
    source.value = np.array([float(f"{number:.15g}") for number in numbers])  # R's precision.
    info, strings = parser.DEFAULT_ALTREP_MAP[b"deferred_string"](state)
    for index in np.flatnonzero(np.isnan(numbers)):
        strings[index].value = None
    return info, strings


def _convert_frame(columns: Mapping[str, Any], attributes: RAttributes) -> pd.DataFrame:
    vectors = [pair for name in columns for pair in _flatten_column(str(name), columns[name])]
    # rdata has kept only the last column of each name.
    name_counts = Counter(map(str, attributes["names"])) | Counter(name for name, _ in vectors)
    if duplicates := [name for name, count in name_counts.items() if count > 1]:
        hint = "Rename them in R."
        raise DataError(f"several columns are named {format_names(duplicates)}.", hint=hint)
    frame = conversion.DEFAULT_CLASS_MAP["data.frame"](dict(vectors), attributes)
    if contrasts := {
        str(name): column.contrasts
        for name, column in columns.items()
        if isinstance(column, _Factor) and column.contrasts
    }:
        frame.attrs["contrasts"] = contrasts
    return frame


def _flatten_column(name: str, column: Any) -> Iterator[tuple[str, Any]]:
    """Yield a vector as it is, and a matrix as the columns that `write.csv` gives it."""
    if isinstance(column, _Factor):
        yield name, column.values
    elif isinstance(column, Mapping):
        hint = "Convert it to a vector in R, for example with as.POSIXct() or unlist()."
        raise DataError(f"the column {name!r} is a named list or a POSIXlt.", hint=hint)
    elif getattr(column, "ndim", 1) != 2:
        yield name, _drop_names(column)
    else:
        matrix = _convert_matrix(column)
        for label, vector in matrix.items():
            yield name if matrix.shape[1] == 1 else f"{name}.{label}", vector.to_numpy()


def _drop_names(vector: Any) -> Any:
    """Unwrap a named vector, which rdata returns as an xarray `DataArray`."""
    return vector.to_numpy() if hasattr(vector, "coords") else vector


def _convert_matrix(values: Any) -> pd.DataFrame:
    """Return an R matrix as a frame, with unnamed columns numbered from 1."""
    matrix = values.to_pandas() if hasattr(values, "coords") else pd.DataFrame(values)
    is_unnamed = isinstance(matrix.columns, pd.RangeIndex)
    return matrix.rename(columns=lambda label: str(label + 1 if is_unnamed else label))


def _convert_to_floats(vector: Any) -> np.ndarray:
    """Return `vector` with NaN for NA. R's own NA is a signaling NaN, which makes NumPy warn."""
    floats = np.ma.asarray(_drop_names(vector), dtype=float).filled(np.nan)
    return np.where(np.isfinite(floats), floats, np.nan)


def _convert_factor(codes: Any, attributes: RAttributes, is_ordered: bool) -> _Factor:
    # `addNA` makes the missing values a level, which R's models call NA.
    levels = ["NA" if level is None else level for level in attributes["levels"].tolist()]
    indices = np.nan_to_num(_convert_to_floats(codes)).astype(int) - 1
    contrasts = attributes.get("contrasts")
    if getattr(contrasts, "ndim", 0) == 2:
        # Plain dicts, since pandas compares `attrs` with == when it combines frames.
        contrasts = _convert_matrix(contrasts).astype(float).set_axis(levels).to_dict()
    elif isinstance(contrasts, np.ndarray):
        contrasts = str(contrasts[0])
        # A matrix records the order of the levels. The model reports a name that is unknown.
        with suppress(FormulastanError):
            contrasts = build_contrast_matrix("", levels, contrasts).set_axis(levels).to_dict()
    elif contrasts is not None:
        hint = "Store them as a dense matrix in R."
        raise DataError(
            f"the contrasts of the levels {format_names(levels)} are sparse.", hint=hint
        )
    return _Factor(pd.Categorical.from_codes(indices, levels, ordered=is_ordered), contrasts)


def _convert_integer64(values: Any, _: RAttributes) -> pd.arrays.IntegerArray:
    """Decode bit64's integers, which occupy the bytes of doubles. NA is the minimum."""
    integers = np.asarray(values, dtype=float).view(np.int64)
    return pd.arrays.IntegerArray(integers, integers == np.iinfo(np.int64).min)


def _convert_date(days: Any, _: RAttributes) -> pd.arrays.DatetimeArray:
    return pd.array(np.floor(_convert_to_floats(days)).astype("datetime64[D]").astype("M8[s]"))


def _convert_datetime(seconds: Any, attributes: RAttributes) -> pd.arrays.DatetimeArray:
    microseconds = np.round(_convert_to_floats(seconds) * 1e6).astype("datetime64[us]")
    time_zone = str(attributes.get("tzone", [""])[0]) or "UTC"
    return pd.array(microseconds).tz_localize("UTC").tz_convert(time_zone)


def _mask_user_missing(values: Any, attributes: RAttributes) -> Any:
    """Replace the codes that an SPSS file declared missing, as haven's `is.na` does."""
    vector = pd.Series(_drop_names(values))
    is_missing = vector.isin(attributes.get("na_values", []))
    if "na_range" in attributes:
        is_missing |= vector.between(*attributes["na_range"])
    return vector.mask(is_missing).array
