"""Grids of predictor values, to pass as `newdata`."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd

from formulastan.errors import ArgumentError
from formulastan.estimands.evaluation import validate_fit
from formulastan.estimands.variables import ColumnValues, is_indicator, parse_values
from formulastan.model import Model
from formulastan.posterior import Posterior
from formulastan.prediction.aggregation import find_groups
from formulastan.prediction.grids import cross_indices
from formulastan.prediction.predictors import Predictor, get_grouping_columns
from formulastan.validation import validate_choice

_MAX_ROW_COUNT = 10_000_000


def datagrid(
    fit: Posterior, /, grid_type: str = "mean_or_mode", **columns: ColumnValues
) -> pd.DataFrame:
    """Build a table with each combination of the given values, to pass as `newdata`.

    Parameters
    ----------
    fit : Fit
        The model whose data supplies the other columns.
    grid_type : {"mean_or_mode", "balanced", "counterfactual"}, default "mean_or_mode"
        "mean_or_mode" holds each other column at its mode if it is a factor or 0/1, and otherwise
        at its mean, rounded if the column has only integers. "balanced" also crosses the levels of
        factors and 0/1 columns. "counterfactual" repeats the data for each combination.
    **columns : scalar, sequence or callable
        The values of a column, or a function that computes them from it.

    Returns
    -------
    DataFrame
        A row for each combination of the distinct values, which are sorted as in R. The last
        keyword varies fastest.
    """
    model = validate_fit(fit).model
    validate_choice(grid_type, ["mean_or_mode", "balanced", "counterfactual"], "grid_type")
    predictors, groups = _get_grid_predictors(model), get_grouping_columns(model)
    values = {
        name: parse_values(
            predictors[validate_choice(name, predictors, "predictor of the model")],
            column_values,
            allows_new_levels=name in groups,
        )
        for name, column_values in columns.items()
    }
    values = {name: find_groups(column.to_frame(name))[1][name] for name, column in values.items()}
    if grid_type == "counterfactual":
        data = model.frame.drop(columns=list(values))
        grid = _cross_columns(values | {"rowidcf": pd.Series(np.arange(1, len(data) + 1))})
        return pd.concat([grid, data.iloc[grid["rowidcf"] - 1].reset_index(drop=True)], axis=1)
    others = {
        name: _get_default_values(predictors[name], grid_type == "balanced")
        for name in sorted(predictors.keys() - values.keys())
    }
    return _cross_columns(others | values)[[*values, *others]]


def _get_grid_predictors(model: Model) -> dict[str, Predictor]:
    """Return the predictors, and the columns of addition and autocorrelation terms."""
    predictors = Predictor.from_model(model)
    responses = {
        name.text
        for submodel in model.submodels
        for name in submodel.response_spec.list_columns(["y"])
    }
    for name in model.frame.columns.difference([*responses, *predictors]):
        column = model.frame[name].dropna()
        predictors[name] = Predictor(name, column, column.dtype.kind not in "iuf", False)
    return predictors


def _get_default_values(predictor: Predictor, is_balanced: bool) -> pd.Series:
    column = predictor.column
    if not predictor.is_factor and not is_indicator(column):
        mean = float(column.mean())
        return pd.Series([mean if (column % 1).any() else round(mean)])
    if is_balanced:
        return parse_values(predictor, predictor.levels)
    codes, values = pd.factorize(column)  # A tie goes to the value that appears first.
    return parse_values(predictor, [values[np.bincount(codes).argmax()]])


def _cross_columns(columns: Mapping[str, pd.Series]) -> pd.DataFrame:
    sizes = [len(column) for column in columns.values()]
    if (row_count := math.prod(sizes)) > _MAX_ROW_COUNT:
        raise ArgumentError(
            f"datagrid() would have {row_count:,} rows. The limit is {_MAX_ROW_COUNT:,}."
        )
    pairs = zip(columns.items(), cross_indices(sizes), strict=True)
    return pd.DataFrame(
        {name: column.array.take(indices) for (name, column), indices in pairs},
        index=pd.RangeIndex(row_count),
    )
