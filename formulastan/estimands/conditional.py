"""Conditional effects and smooths: predictions over grids, summarized as in brms."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from formulastan.arrays import Array
from formulastan.design.levels import UNKNOWN_LEVEL, format_level
from formulastan.errors import ArgumentError
from formulastan.model import Model
from formulastan.plots.conditional_effects import ConditionalEffects
from formulastan.plots.effect_table import EffectTable
from formulastan.prediction import quantities
from formulastan.prediction.estimand import Estimand
from formulastan.prediction.grids import Conditions, Grid, GridOptions, parse_conditions
from formulastan.prediction.predictions import Predictions
from formulastan.prediction.predictors import (
    Predictor,
    find_grouping_only_columns,
    get_grouping_columns,
)
from formulastan.prediction.responses import get_response_name
from formulastan.prediction.statistics import SummaryStatistics, get_interval_probs
from formulastan.terms.protocols import (
    HasGroupLevels,
    Plottable,
    select_terms,
)
from formulastan.terms.term import Term
from formulastan.type_aliases import Names
from formulastan.validation import validate_choice

_ESTIMATE_COLUMNS = ["estimate__", "se__", "lower__", "upper__"]
_REAL_ADDITION_PATTERN = re.compile(r"denom|se|lb|ub|vreal\d+")
# A mean that equals a level of a numeric grouping factor is shifted by this relative amount, so
# that it counts as a new level like any other mean.
_NEW_LEVEL_SHIFT = 1e-12


def join_responses(effects: Mapping[str, ConditionalEffects]) -> ConditionalEffects:
    """Merge the effects of each response, under brms's keys "y.y_x" if there are several."""
    return ConditionalEffects(
        {
            f"{resp}.{resp}_{name}" if resp else name: table
            for resp, of_response in effects.items()
            for name, table in of_response.effect_tables.items()
        }
    )


def compute_conditional_effects(
    estimand: Estimand,
    predictions: Predictions,
    all_terms: Sequence[Term],
    effects: Mapping[str, list[Predictor]],
    predictors: Mapping[str, Predictor],
    conditions: Conditions | None,
    grid_options: GridOptions,
    prob: float,
    robust: bool,
    allow_new_levels: bool,
) -> ConditionalEffects:
    """Compute the effects on one response.

    `predictions` allows new levels, for groups left unset. `all_terms` are its terms before
    `re_formula` is applied. `allow_new_levels` lets `conditions` name a new level.
    """
    model = predictions.model
    grid_options.check_all_used(predictor for varied in effects.values() for predictor in varied)
    trials = [name.text for name in model.response_spec.list_columns(["trials"])]
    additions = _get_addition_reference_values(model)
    user_conditions = parse_conditions(
        conditions, predictors, [*additions, *get_grouping_columns(model) * allow_new_levels]
    )
    unset = find_grouping_only_columns(model)  # Each is predicted as a new level.
    reference_values = {
        name: predictor.reference_value
        for name, predictor in predictors.items()
        if name not in unset
    }
    reference_values = additions | reference_values | dict.fromkeys(trials, 1)
    fixed_values = user_conditions.assign(
        **{name: value for name, value in reference_values.items() if name not in user_conditions}
    )
    factors = [
        name for name in user_conditions if name in predictors and predictors[name].is_factor
    ]
    title, observed = estimand.title, None
    if estimand.is_response:
        title, observed = _rescale_observations(title, model, fixed_values)
    grids = {
        name: grid_options.build_grid(varied, fixed_values) for name, varied in effects.items()
    }
    numeric_groups = [
        name
        for name, predictor in predictors.items()
        if predictor.is_numeric_group and not predictor.is_integer and name not in user_conditions
    ]
    tables: dict[str, pd.DataFrame] = {}
    for indices, names in _group_by_restored_terms(predictions.terms, all_terms, effects).items():
        terms = [all_terms[k] if k in indices else term for k, term in enumerate(predictions.terms)]
        batch = [grids[name] for name in names]
        with_terms = replace(predictions, terms=tuple(terms))
        tables |= zip(
            names,
            _predict_grids(with_terms, batch, estimand, prob, robust, numeric_groups),
            strict=True,
        )
    effect_tables = {}
    for name, varied in effects.items():
        levels = user_conditions.set_index("cond__")[
            [f for f in factors if predictors[f] not in varied]
        ]
        effect_tables[name + ":cats__" * bool(estimand.categories)] = EffectTable(
            tables[name],
            grids[name],
            title,
            get_response_name(model),
            levels,
            model.frame,
            observed,
        )
    return ConditionalEffects(effect_tables)


def compute_conditional_smooths(
    predictions: Predictions,
    smooths: Names | None,
    predictors: Mapping[str, Predictor],
    grid_options: GridOptions,
    prob: float,
) -> ConditionalEffects:
    """Compute each selected smooth's contribution to its linear predictor."""
    model = predictions.model
    selected = [
        (term, "".join(text.split()), columns)
        for term in select_terms(model.terms, Plottable)
        if term.is_smooth
        for text, columns in term.get_effect_variables().items()
    ]
    if not selected:
        raise ArgumentError("The model has no smooths.", hint="Try conditional_effects().")
    requested = known = [text for _, text, _ in selected]
    if smooths is not None and len(texts := np.ravel(smooths)):
        requested = [validate_choice("".join(str(text).split()), known, "smooth") for text in texts]
    selected = [(term, text, columns) for term, text, columns in selected if text in requested]
    grid_options.check_all_used(
        predictors[column.text] for *_, columns in selected for column in columns
    )
    effect_tables = {}
    for term, text, columns in selected:
        (parameter,), covariates = (
            term.model_parameters,
            [predictors[column.text] for column in columns],
        )
        slices = grid_options.build_slices(covariates[2:])
        grid = grid_options.build_grid(covariates[:2], slices)
        # In brms's table of a smooth, the first covariate varies fastest.
        order = ["cond__", *(predictor.name for predictor in grid.predictors[::-1])]
        grid = replace(grid, rows=grid.rows.sort_values(order, ignore_index=True))
        part = predictions.select_responses(parameter.resp or None)
        model, title = (
            part.model,
            f"{parameter.format_response_label(parameter.display_name)}: {text}",
        )
        estimand = Estimand(quantities.build_linear_predictor(parameter.name), title)
        (table,) = _predict_grids(replace(part, terms=(term,)), [grid], estimand, prob, robust=True)
        conditions = slices.set_index("cond__")[[]]
        effect_tables[estimand.title] = EffectTable(
            table,
            grid,
            estimand.title,
            get_response_name(model),
            conditions,
            model.frame,
            is_centered=True,
        )
    return ConditionalEffects(effect_tables)


def _group_by_restored_terms(
    included_terms: Sequence[Term],
    all_terms: Sequence[Term],
    effects: Mapping[str, list[Predictor]],
) -> dict[tuple[int, ...], list[str]]:
    """Group the effects by the indices of the group-level terms that they need restored.

    The effect of a column that only groups would be flat if `re_formula` left its terms out.
    """
    included_columns = {name.text for term in included_terms for name in term.get_data_columns()}
    groups = [
        {*term.get_grouping_columns()} if isinstance(term, HasGroupLevels) else set()
        for term in all_terms
    ]
    batches = defaultdict(list)
    for name, varied in effects.items():
        columns = {predictor.name for predictor in varied}
        indices = [k for k, group in enumerate(groups) if group & (columns - included_columns)]
        # The effect of g needs (1 | g), and (1 | g:h) only if there is no such term.
        complete = [k for k in indices if groups[k] <= columns]
        batches[tuple(complete or indices)].append(name)
    return batches


def _get_addition_reference_values(model: Model) -> dict[str, Any]:
    """Return reference values for the columns of addition terms, such as `vint(size)`."""
    reference_values = {}
    real_keys = list(filter(_REAL_ADDITION_PATTERN.fullmatch, model.response_spec.expressions))
    real_columns = {name.text for name in model.response_spec.list_columns(real_keys)}
    for name in model.response_spec.list_columns(
        {"trials", *model.family.likelihood.dependencies} - {"y"}
    ):
        column = model.frame[name.text].dropna()
        is_number = column.dtype.kind in "iuf"
        is_integer = is_number and name.text not in real_columns and not (column % 1).any()
        reference_values[name.text] = Predictor(
            name.text, column, not is_number, is_integer
        ).reference_value
    return reference_values


def _rescale_observations(
    title: str, model: Model, fixed_values: pd.DataFrame
) -> tuple[str, Array | None]:
    """Return the axis title and the observations, rescaled to the estimates' number of trials."""
    arrays = model.response_spec.build_arrays(model.frame, ["y", "trials"])
    observed = model.response_spec.response.decode(arrays["y"])
    if "trials" not in arrays:
        return title, observed
    trials = model.response_spec.build_arrays(fixed_values, ["trials"])["trials"]
    if np.ptp(trials):
        return title, None
    proportions = observed / np.where(arrays["trials"] > 0, arrays["trials"], np.nan)
    return f"{title} out of {trials[0]:g}", proportions * trials[0]


def _predict_grids(
    predictions: Predictions,
    grids: list[Grid],
    estimand: Estimand,
    prob: float,
    robust: bool,
    numeric_groups: Sequence[str] = (),
) -> list[pd.DataFrame]:
    """Predict all `grids` in one pass: with so few rows, the setup is half of the cost."""
    model = predictions.model
    frames = [grid.rows.filter(model.frame.columns) for grid in grids]
    for frame, grid in zip(frames, grids, strict=True):
        for name in {*numeric_groups} - {predictor.name for predictor in grid.predictors}:
            frame[name] = frame[name] + _NEW_LEVEL_SHIFT * predictions.model.frame[name].abs().max()
    # Levels become strings: NaN in a group that only some grids set would round long integer IDs.
    unset = {
        group
        for group in get_grouping_columns(model)
        if any(group not in grid_frame for grid_frame in frames)
    }
    rows = pd.concat(
        grid_frame.assign(
            **{
                group: grid_frame[group].map(format_level) if group in grid_frame else UNKNOWN_LEVEL
                for group in unset
            }
        )
        for grid_frame in frames
    )
    statistics = np.full((len(rows), len(estimand.categories) or 1, len(_ESTIMATE_COLUMNS)), np.nan)
    for positions, chunk in predictions.with_new_data(rows).iter_chunks(estimand.quantity):
        statistics[positions] = SummaryStatistics(get_interval_probs(prob), robust).compute(
            np.atleast_3d(chunk)
        )
    parts = np.split(statistics, np.cumsum([len(grid.rows) for grid in grids])[:-1])
    return [
        _build_long_table(grid, part, estimand.categories)
        for grid, part in zip(grids, parts, strict=True)
    ]


def _build_long_table(grid: Grid, statistics: Array, categories: tuple[str, ...]) -> pd.DataFrame:
    """Join `grid` with `statistics` of shape (row_count, category_count, 4) in a long table."""
    rows = grid.rows
    if categories:
        codes, row_indices = np.indices((len(categories), len(rows))).reshape(2, -1)
        rows = rows.iloc[row_indices].reset_index(drop=True)
        rows.insert(
            rows.columns.get_loc("effect1__"),
            "cats__",
            pd.Categorical.from_codes(codes, categories),
        )
        if len(grid.predictors) == 1:
            rows["effect2__"] = rows["cats__"]
    estimates = pd.DataFrame(np.vstack(list(statistics.swapaxes(0, 1))), columns=_ESTIMATE_COLUMNS)
    return pd.concat([rows, estimates], axis=1)
