"""The label columns of estimates: their assembly, and the text that identifies each row."""

import numpy as np
import pandas as pd

from formulastan.design.levels import format_level

SUMMARY_COLUMNS = ("estimate", "conf_low", "conf_high")
_MAX_KEY_COLUMN_COUNT = 3


def join_labels(leading: pd.DataFrame, data: pd.DataFrame) -> pd.DataFrame:
    """Join two frames by position. A column of `data` whose name is taken gets the suffix "_"."""
    reserved, renamed = {*leading, *SUMMARY_COLUMNS}, {}
    for name in reserved.intersection(data):
        renamed[name] = f"{name}_"
        while renamed[name] in data:
            renamed[name] += "_"
    return pd.concat(
        [leading.reset_index(drop=True), data.rename(columns=renamed).reset_index(drop=True)],
        axis=1,
    )


def find_key_columns(labels: pd.DataFrame) -> list[str]:
    """Return the columns that distinguish the rows. `rowid` replaces data columns that cannot."""
    varying = [name for name in labels if labels[name].nunique(dropna=False) > 1]
    if "term" in varying and "contrast" in labels and "contrast" not in varying:
        varying.insert(varying.index("term") + 1, "contrast")
    if "rowid" not in varying:
        return varying
    index = varying.index("rowid")
    leading, data = varying[:index], [name for name in varying[index + 1 :] if name != "rowidcf"]
    if 0 < len(data) <= _MAX_KEY_COLUMN_COUNT and not labels.duplicated(leading + data).any():
        return leading + data
    return [*leading, "rowid"]


def format_rows(labels: pd.DataFrame, separator: str = " ") -> list[str]:
    """Join the values of each row as text."""
    columns = [map(_format_value, labels[name]) for name in labels]
    if not columns:
        return [""] * len(labels)
    return [separator.join(values) for values in zip(*columns, strict=True)]


def _format_value(value: object) -> str:
    is_fraction = isinstance(value, float | np.floating) and not float(value).is_integer()
    return f"{value:.6g}" if is_fraction else format_level(value)
