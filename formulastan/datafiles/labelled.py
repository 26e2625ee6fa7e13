"""Read Stata, SPSS and SAS files with pyreadstat, with value labels as factors."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd
lazy import pyreadstat

from formulastan.datafiles.ambiguity import mark_ambiguous
from formulastan.datafiles.options import ReadOptions

LABELLED_SUFFIXES = (".dta", ".sav", ".zsav", ".por", ".sas7bdat", ".xpt")
_NONRESPONSE_PATTERN = re.compile(
    r"refus|missing|unknown|do(n.?t| not) know|no (answer|response)|not (applicable|asked)"
    r"|^(dk|n/?a)$",
    re.IGNORECASE,
)
_MAX_SCALE_RANGE = 10

type ValueLabels = Mapping[float | str, str]


def read_labelled(path: Path, options: ReadOptions) -> pd.DataFrame:
    """Return the table in `path`. Tagged and user-defined missing values become NaN."""
    encoding = options.encoding
    with path.open("rb") as stream:
        match path.suffix.lower():
            case ".dta":
                frame, metadata = pyreadstat.read_dta(stream, encoding=encoding)
            case ".sav" | ".zsav":  # Only `user_missing` reports which labelled codes are missing.
                frame, metadata = pyreadstat.read_sav(stream, encoding=encoding, user_missing=True)
            case ".por":
                frame, metadata = pyreadstat.read_por(stream)
            case ".xpt":
                frame, metadata = pyreadstat.read_xport(stream, encoding=encoding)
            case _:
                frame, metadata = pyreadstat.read_sas7bdat(stream, encoding=encoding)
    label_sets = metadata.value_labels or _read_sas_catalog(path, encoding)

    columns = {}
    for name, stored in frame.set_axis(frame.index + 1).items():
        column = _convert_column(stored)
        is_numeric = pd.api.types.is_numeric_dtype(column)
        label_set = label_sets.get(metadata.variable_to_label.get(name, ""), {})
        # In a numeric column, the labels of tagged missing values have string keys.
        labels: ValueLabels = {
            code: label for code, label in label_set.items() if isinstance(code, str) != is_numeric
        }
        missing_codes = _find_missing_codes(
            column, labels, metadata.missing_ranges.get(name, []), options.missing
        )
        if missing_codes:
            column = column.mask(column.isin(missing_codes))
            labels = {code: label for code, label in labels.items() if code not in missing_codes}
        if name not in options.numeric and column.isin(labels).any():
            is_ordinal = metadata.variable_measure.get(name) == "ordinal"
            column = _apply_labels(column, labels, is_ordinal, name in options.text)
        columns[name] = column
    return pd.DataFrame(columns).reset_index(drop=True)


def _find_missing_codes(
    column: pd.Series, labels: ValueLabels, ranges: Sequence[object], markers: frozenset[str]
) -> set[float | str]:
    """Return the codes in the file's missing `ranges`, or whose label or text is in `markers`."""
    if not ranges and not markers:
        return set()
    codes = pd.Series([*labels, *column.dropna().unique()], dtype=object)
    is_missing = codes.map(labels).isin(markers) | codes.map(_format_code).isin(markers)
    for bounds in ranges:
        low, high = (bounds["lo"], bounds["hi"]) if isinstance(bounds, dict) else (bounds, bounds)
        is_missing |= codes.between(low, high)
    return set(codes[is_missing])


def _read_sas_catalog(path: Path, encoding: str | None) -> dict[str, dict[float, str]]:
    """Return the label sets in the catalog beside a SAS file, which stores none itself."""
    if path.suffix.lower() in (".sas7bdat", ".xpt"):
        for catalog in (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")):
            if catalog.is_file():
                return pyreadstat.read_sas7bcat(catalog, encoding=encoding)[1].value_labels
    return {}


def _convert_column(column: pd.Series) -> pd.Series:
    match pd.api.types.infer_dtype(column):
        case "string":  # These formats store a missing string as an empty one.
            return column.astype("str").mask(column == "")
        case "date":
            return column.astype("datetime64[s]")
        case "datetime" | "datetime64":
            return pd.to_datetime(column, utc=True)
        case "integer" | "integer-na" | "mixed-integer-float" | "floating" | "empty":
            return pd.to_numeric(column)
    return column


def _apply_labels(
    column: pd.Series, labels: ValueLabels, is_ordinal: bool, is_text: bool
) -> pd.Series:
    """Return a factor with its levels in the order of the codes, if the labels define one."""
    unlabelled = set(column.dropna().unique()) - labels.keys()
    if unlabelled and not is_text and pd.api.types.is_numeric_dtype(column):
        if _is_anchored_scale({float(code): labels[code] for code in labels}, unlabelled):
            return column
        return mark_ambiguous(
            column,
            column[column.isin(labels)].map(_format_code),
            lambda code, row: (
                f"The column {column.name!r} is partly labelled: {code} in row {row} means "
                f"{labels[float(code)]!r}, and {_format_code(min(unlabelled))} has no label."
            ),
            "List the label in `missing`, or list the column in `text` or in `numeric`.",
        )
    codes = sorted([*labels, *unlabelled])
    levels = pd.Series([labels.get(code) or _format_code(code) for code in codes])
    # Distinct codes stay distinct levels even if they share a label.
    with_codes = levels + [f" ({_format_code(code)})" for code in codes]
    levels = levels.mask(levels.duplicated(keep=False), with_codes)
    factor = pd.Categorical.from_codes(pd.Index(codes).get_indexer(column), levels, is_ordinal)
    return pd.Series(factor, column.index)


def _is_anchored_scale(labelled: dict[float, str], unlabelled: set[float]) -> bool:
    """Return whether the labels mark only the ends and the midpoint of a rating scale."""
    low, high = min(labelled), max(labelled)
    return (
        labelled.keys() <= {low, (low + high) / 2, high}
        and (low >= 0 or low == -high)  # Any other negative code marks a missing value.
        and not any(map(_NONRESPONSE_PATTERN.search, labelled.values()))
        and high - low <= _MAX_SCALE_RANGE
        and all(low < code < high for code in unlabelled)
        and {low + 1, high - 1} <= unlabelled
        and len(unlabelled) > 1
    )


def _format_code(code: object) -> str:
    return code if isinstance(code, str) else str(code).removesuffix(".0")
