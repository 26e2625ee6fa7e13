"""R's attributes of a table, kept in `DataFrame.attrs`: its groups and its factors' contrasts."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from formulastan.errors import DataError
from formulastan.port.r.vectors import is_factor

GROUPS, CONTRASTS = "dplyr_groups", "contrasts"
_FACTOR_NAME = "factor"


def get_contrasts(frame: pd.DataFrame) -> dict[str, Any]:
    """Return the contrasts of the factors that `frame` still has, by column name."""
    contrasts = frame.attrs.get(CONTRASTS, {})
    return {name: coding for name, coding in contrasts.items() if is_factor(frame.get(name))}


def set_contrasts(frame: pd.DataFrame, contrasts: Mapping[str, Any]) -> pd.DataFrame:
    """Replace the contrasts of `frame` in place. A value of None means no contrasts."""
    frame.attrs[CONTRASTS] = {
        name: coding for name, coding in contrasts.items() if coding is not None
    }
    frame.attrs[CONTRASTS] = get_contrasts(frame)
    if not frame.attrs[CONTRASTS]:
        del frame.attrs[CONTRASTS]
    return frame


def get_factor_contrasts(x: Any) -> Any:
    """Return the contrasts of a column, which inherits the attributes of its frame, or None."""
    is_column = isinstance(x, pd.Series) and is_factor(x)
    return x.attrs.get(CONTRASTS, {}).get(x.name) if is_column else None


def copy_contrasts(source: Any, values: Any) -> Any:
    """Give the factor `values` any contrasts of `source`. As in R, rows match by position."""
    if (contrasts := get_factor_contrasts(source)) is None:
        return values
    if isinstance(contrasts, dict):
        matrix, levels = pd.DataFrame(contrasts), pd.Categorical(values).categories
        if len(levels) != len(matrix):
            raise DataError("The number of levels of a factor with contrasts cannot change.")
        contrasts = matrix.set_axis(levels).to_dict()
    column = pd.Series(values, name=_FACTOR_NAME)
    column.attrs[CONTRASTS] = {_FACTOR_NAME: contrasts}
    return column


def rename_columns(frame: pd.DataFrame, new_names: list[str]) -> pd.DataFrame:
    """Rename all columns by position. Groups and contrasts follow their columns."""
    result = frame.set_axis(new_names, axis="columns")
    mapping = dict(zip(frame.columns, new_names, strict=True))
    if GROUPS in frame.attrs:
        result.attrs[GROUPS] = [mapping[key] for key in frame.attrs[GROUPS] if key in mapping]
    return set_contrasts(
        result, {mapping[name]: coding for name, coding in get_contrasts(frame).items()}
    )
