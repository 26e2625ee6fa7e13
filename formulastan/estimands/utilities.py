"""Convert a utility given as a mapping, a table or a function to one callable form."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from formulastan.arrays import Array, Indices
from formulastan.design.levels import format_level
from formulastan.errors import ArgumentError, DataError, format_names, suggest_name
from formulastan.model import Model

type UtilityLike = (
    Mapping[Any, float] | pd.Series | pd.DataFrame | Callable[[Any, Mapping[str, Any]], ArrayLike]
)
"""Values by outcome, a table of them, or a function of an outcome and the data's columns.

The outcome and the columns have the types of the user's data.
"""

UtilityFunction = Callable[[Any, Indices], Array]
"""Takes an outcome and row indices, and returns utilities. NaN marks an impossible outcome."""


def build_utility(utility: UtilityLike, model: Model, rows: pd.DataFrame) -> UtilityFunction:
    """Convert the argument `utility` to a function that is evaluated on `rows`."""
    if callable(utility):
        return partial(_call_utility, utility, rows)
    if isinstance(utility, Mapping | pd.Series):
        response = str(model.response_spec.expressions["y"])
        utility = pd.DataFrame(dict(utility).items(), columns=[response, f"utility of {response}"])
    if isinstance(utility, pd.DataFrame):
        return _build_utility_lookup(utility, model, rows)
    raise ArgumentError("A utility is a dict of outcomes, a table, or a function(outcome, data).")


def _call_utility(
    function: Callable[..., Any], rows: pd.DataFrame, outcome: Any, row_indices: Indices
) -> Array:
    """Call the user's utility `function` for `outcome` and the selected rows."""
    try:
        return np.asarray(function(outcome, _ColumnArrays(rows.iloc[row_indices])), dtype=float)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ArgumentError(
            f"The utility function failed with {error!r}.",
            hint="It gets a category's label, a count or an array of values, and a dict of arrays "
            f"for the columns {format_names(rows.columns)}. It must return numbers, elementwise.",
        ) from error


class _ColumnArrays(Mapping[str, Any]):
    """Columns as arrays, because a Series does not broadcast against (draw_count, row_count)."""

    def __init__(self, rows: pd.DataFrame) -> None:
        self.rows = rows

    def __getitem__(self, name: str) -> Any:
        return self.rows[name].to_numpy()

    def __iter__(self) -> Iterator[str]:
        return map(str, self.rows.columns)

    def __len__(self) -> int:
        return len(self.rows.columns)


def _build_utility_lookup(table: pd.DataFrame, model: Model, rows: pd.DataFrame) -> UtilityFunction:
    """Build a lookup from `table`: the response, key columns of the data, and one value column."""
    response, categories = (
        str(model.response_spec.expressions["y"]),
        model.response_spec.response.categories,
    )
    if not categories:
        raise ArgumentError("For a response without categories, give the utility as a function.")
    keys = [name for name in table if name in rows and name != response]
    value_columns = [name for name in table if name not in (response, *keys)]
    if response not in table or len(value_columns) != 1:
        raise DataError(
            f"A table of utilities has the column {response!r}, columns of the data to match on, "
            f"and one column of values. Beside those, this one has "
            f"{format_names(value_columns) or 'none'}."
        )
    key_labels = table[[*keys, response]].astype(object).map(format_level)
    if key_labels.duplicated().any():
        duplicate = key_labels[key_labels.duplicated()].iloc[0].to_dict()
        raise DataError(f"The utilities have two values for {duplicate}.")
    if unknown := sorted(set(key_labels[response]) - set(categories)):
        hint = suggest_name(unknown[0], categories)
        raise DataError(f"The utilities name {unknown[0]!r}, which is not an outcome.", hint=hint)
    try:
        values = pd.Series(
            table[value_columns[0]].to_numpy(float), pd.MultiIndex.from_frame(key_labels)
        )
    except (TypeError, ValueError) as error:
        raise DataError(f"The utilities must be numbers: {error}.") from None
    row_keys = rows[keys].astype(object).map(format_level)
    by_outcome = {
        category: values.reindex(pd.MultiIndex.from_frame(row_keys.assign(**{response: category})))
        for category in categories
    }
    return lambda outcome, row_indices: by_outcome[format_level(outcome)].to_numpy()[row_indices]
