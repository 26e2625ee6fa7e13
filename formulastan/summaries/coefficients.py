"""Tables of population-level and group-level coefficients, and of their covariances."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from formulastan.errors import ArgumentError
from formulastan.posterior import Posterior
from formulastan.prediction.names import get_original_levels, select_names
from formulastan.prediction.statistics import SummaryStatistics
from formulastan.terms.outputs import OutputVariable, ParameterClass
from formulastan.type_aliases import Names, Probabilities
from formulastan.validation import validate_bool

DrawsByLevel = dict[str, pd.DataFrame]
"""For each coefficient, a table of shape (draw_count, level_count)."""


type Reducer = Callable[[pd.DataFrame], pd.DataFrame]
"""Converts a table with a column of draws for each variable to the requested output."""


def tabulate_fixed_effects(
    posterior: Posterior, pars: Names | None, reduce: Reducer
) -> pd.DataFrame:
    """Return the table of `Fit.fixef`."""
    draws = _get_fixed_effects(posterior)
    return reduce(draws[select_names(pars, draws.columns, "coefficient")])


def tabulate_by_group(
    posterior: Posterior,
    get_draws: Callable[[Posterior, str], DrawsByLevel],
    pars: Names | None,
    groups: Names | None,
    reduce: Reducer,
) -> dict[str, pd.DataFrame]:
    """Return the tables of `Fit.ranef` or `Fit.coef`, depending on `get_draws`."""
    draws = {group: get_draws(posterior, group) for group in select_groups(posterior, groups)}
    known = dict.fromkeys(name for by_level in draws.values() for name in by_level)
    requested = select_names(pars, known, "coefficient")
    return {
        group: _concat_tables(selected, reduce)
        for group, by_level in draws.items()
        if (selected := {name: table for name, table in by_level.items() if name in requested})
    }


def tabulate_covariances(
    posterior: Posterior, reduce: Reducer
) -> dict[str, dict[str, pd.DataFrame]]:
    """Return the tables of `Fit.VarCorr`."""
    model, tables = posterior.model, {}
    for group in model.group_sizes:
        outputs = [
            output for output in model.outputs if output.group and output.group.name == group
        ]
        scales = [
            _get_draws(posterior, output.labels, output.coefficients)
            for output in outputs
            if output.parameter_class is ParameterClass.GROUP_SCALE
        ]
        blocks = [
            output for output in outputs if output.parameter_class is ParameterClass.CORRELATION
        ]
        tables[group] = _tabulate_covariance(posterior, pd.concat(scales, axis=1), blocks, reduce)
    stored = {label for output in model.outputs for label in output.labels}
    sigmas = {
        part.main_parameter.format_response_label("sigma"): part.resp or "sigma"
        for part in model.submodels
    }
    if labels := [label for label in sigmas if label in stored]:
        sigma = _get_draws(posterior, labels, [sigmas[label] for label in labels])
        blocks = [
            output
            for output in model.outputs
            if output.parameter_class is ParameterClass.RESIDUAL_CORRELATION
        ]
        blocks *= len(labels) == len(sigmas)
        tables["residual__"] = _tabulate_covariance(posterior, sigma, blocks, reduce)
    if not tables:
        raise ArgumentError("This model has neither group-level effects nor a single sigma.")
    return tables


def select_groups(posterior: Posterior, groups: Names | None) -> list[str]:
    """Return the names in `groups`, or all grouping factors."""
    if not (known := posterior.model.group_sizes):
        raise ArgumentError("This model has no group-level effects.")
    return select_names(groups, known, "group")


def get_group_effects(posterior: Posterior, group: str) -> DrawsByLevel:
    """Return the draws of each level's deviation from the population-level coefficients."""
    model = posterior.model
    return {
        output.coefficients[0]: _get_draws(
            posterior, output.labels, get_original_levels(model, output.level_group)
        )
        for output in model.outputs
        if output.level_group and output.level_group.name == group
    }


def compute_group_coefficients(posterior: Posterior, group: str) -> DrawsByLevel:
    """Return the draws of the population-level coefficients plus each level's deviation."""
    effects, population = get_group_effects(posterior, group), _get_fixed_effects(posterior)
    zeros = next(iter(effects.values())) * 0
    for parameter in (
        part.main_parameter for part in posterior.model.submodels if part.main_parameter.thresholds
    ):
        # A level that raises the linear predictor lowers every threshold by as much.
        shift = effects.pop(name := f"{parameter.prefix}Intercept", zeros)
        for row in (row for row in population if row.startswith(f"{name}[")):
            effects[row] = -shift - effects.get(row, zeros)
    return {
        name: effects.get(name, zeros).add(population.get(name, 0), axis="index")
        for name in dict.fromkeys([*effects, *population])
    }


def _get_draws(posterior: Posterior, labels: Sequence[str], columns: Sequence[str]) -> pd.DataFrame:
    draws = posterior.require_draws()
    if missing := [label for label in labels if label not in draws.values]:
        raise ArgumentError(f"The draws given to with_draws() have no {missing[0]!r}.")
    return pd.DataFrame(draws[labels], columns=columns)


def _get_fixed_effects(posterior: Posterior) -> pd.DataFrame:
    kinds = (ParameterClass.INTERCEPT, ParameterClass.COEFFICIENT)
    outputs = [output for output in posterior.model.outputs if output.parameter_class in kinds]
    labels = [label for output in outputs for label in output.labels]
    return _get_draws(
        posterior, labels, [row for output in outputs for row in output.summary_labels]
    )


def _tabulate_covariance(
    posterior: Posterior, scales: pd.DataFrame, blocks: list[OutputVariable], reduce: Reducer
) -> dict[str, pd.DataFrame]:
    """Combine the draws of standard deviations with the correlations in `blocks`."""
    tables, sd = {"sd": reduce(scales)}, scales.to_numpy()
    if not blocks:
        return tables
    matrices = np.tile(np.eye(scales.shape[1]), (len(scales), 1, 1))
    for block in blocks:
        indices = scales.columns.get_indexer(block.coefficients)
        rows, columns = indices[np.array(np.tril_indices(len(indices), -1))]
        correlations = _get_draws(posterior, block.labels, block.labels).to_numpy()
        matrices[:, rows, columns] = matrices[:, columns, rows] = correlations
    for name, values in (("cor", matrices), ("cov", matrices * sd[:, :, None] * sd[:, None])):
        by_column = (pd.DataFrame(column.T, columns=scales.columns) for column in values.T)
        tables[name] = _concat_tables(dict(zip(scales, by_column, strict=True)), reduce)
    return tables


def build_reducer(summary: bool, robust: bool, probs: Probabilities) -> Reducer:
    """Validate the arguments, and return a function that summarizes draws or returns them."""
    statistics = SummaryStatistics.from_arguments(probs, robust)
    return statistics.tabulate_columns if validate_bool("summary", summary) else lambda draws: draws


def _concat_tables(draws: DrawsByLevel, reduce: Reducer) -> pd.DataFrame:
    return pd.concat({name: reduce(table) for name, table in draws.items()}, axis="columns")
