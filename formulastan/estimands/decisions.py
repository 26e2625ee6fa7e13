"""Expected utilities, and the contribution of each level of a grouping factor."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from formulastan.arrays import Array, Indices
from formulastan.design.frames import find_complete_rows, select_columns
from formulastan.errors import ArgumentError, DataError, warn
from formulastan.estimands.utilities import UtilityLike, build_utility
from formulastan.families.likelihood import EvaluationContext
from formulastan.formula.syntax import Name
from formulastan.prediction.aggregation import sum_by_group
from formulastan.prediction.predictions import Predictions
from formulastan.prediction.quantities import Quantity
from formulastan.prediction.statistics import get_interval_probs
from formulastan.terms.protocols import (
    HasGroupLevels,
    select_terms,
)
from formulastan.type_aliases import Scalar
from formulastan.validation import validate_choice, validate_number

type TypicalValues = Mapping[str, Scalar | Mapping[Scalar, float] | pd.Series]
"""For each column, one value or a mapping from values to their probabilities."""

_WARNING_IMPOSSIBLE_MASS = 0.05
# Sums over unbounded counts and quadratures omit tails of about this mass.
_MIN_POSSIBLE_MASS = 1e-6


def compute_expected_utility(predictions: Predictions, utility: UtilityLike) -> Array:
    """Return E[utility | the outcome has a utility], shape (draw_count, row_count)."""
    expectation = _ConditionalExpectation(predictions, utility)
    result = predictions.compute(expectation.quantity)
    expectation.check_mass()
    return result


def compute_impossible_mass(predictions: Predictions, utility: UtilityLike) -> pd.Series:
    """Return each row's posterior probability of the outcomes that have no utility."""
    expectation = _ConditionalExpectation(predictions, utility)
    for _ in predictions.iter_chunks(expectation.quantity):
        pass
    return pd.Series(expectation.impossible_mass, predictions.rows.index, name="impossible mass")


def compute_contributions(
    actual: Predictions,
    group: str,
    utility: UtilityLike,
    typical: TypicalValues | None,
    prob: float,
) -> pd.DataFrame:
    """Sum each level's expected utility minus that of a typical level in the same rows."""
    prob = validate_number("prob", prob, 0, 1)
    validate_choice(
        group,
        {
            name
            for term in select_terms(actual.model.terms, HasGroupLevels)
            for name in term.get_grouping_columns()
        },
        "group",
    )
    names = [name for term in actual.terms for name in term.get_data_columns()]
    if not actual.is_training_data:  # Incomplete rows are dropped once, for all scenarios.
        is_complete = find_complete_rows(
            select_columns(actual.rows, [*names, Name(group)]), "were left out"
        )
        actual = actual.with_new_data(actual.rows[is_complete])
    predictors = [name.text for name in names if name.text != group]

    codes, levels = pd.factorize(actual.rows[group], sort=True)
    totals = np.zeros((len(levels), len(actual.draws)))
    baseline = replace(
        actual,
        terms=tuple(
            term.drop_group(group) if isinstance(term, HasGroupLevels) else term
            for term in actual.terms
        ),
    )
    scenarios = [(1.0, actual)] + [
        (-probability, baseline.with_columns(values))
        for probability, values in _iter_typical_values(
            {} if typical is None else typical, predictors
        )
    ]
    for weight, scenario in scenarios:
        expectation = _ConditionalExpectation(scenario, utility)
        chunks = scenario.iter_chunks(expectation.quantity)
        totals += weight * sum_by_group(chunks, codes, len(levels))[0].T
        expectation.check_mass(should_warn=scenario is actual)
    return _tabulate_contributions(totals, np.bincount(codes), pd.Index(levels, name=group), prob)


class _ConditionalExpectation:
    """The expected utility, conditional in each draw and row on the outcomes that have one."""

    def __init__(self, predictions: Predictions, utility: UtilityLike) -> None:
        self.model, self.rows = predictions.model, predictions.rows
        self.utility = build_utility(utility, self.model, self.rows)
        self.impossible_mass = np.full(len(self.rows), np.nan)
        self.is_undefined = np.zeros(len(self.rows), dtype=bool)
        self.quantity = Quantity(
            self._compute_utilities, self.model.family.likelihood.sample_dependencies
        )

    def _compute_utilities(self, values: EvaluationContext, shape: tuple[int, int]) -> Array:
        total, possible_mass, impossible_mass = np.zeros((3, *shape))
        positions = values.arrays["positions"]
        for value, probability in (
            values.joint_likelihood or self.model.family.likelihood
        ).enumerate_outcomes(values):
            utility = self.utility(
                self.model.response_spec.response.get_outcome_label(value), positions
            )
            is_missing = np.isnan(utility)
            impossible_mass += probability * is_missing
            possible_mass += probability * ~is_missing
            # An infinite utility adds nothing where its probability is 0.
            total += probability * np.where(is_missing | (probability == 0), 0.0, utility)
        self.impossible_mass[positions] = impossible_mass.mean(axis=0)
        self.is_undefined[positions] = (possible_mass == 0).any(axis=0)
        return total / np.where(possible_mass == 0, np.nan, possible_mass)

    def check_mass(self, should_warn: bool = True) -> None:
        """Raise if a row has no probability mass on the outcomes that have a utility."""
        is_undefined = self.is_undefined | (self.impossible_mass > 1 - _MIN_POSSIBLE_MASS)
        if is_undefined.any():
            raise DataError(
                f"No outcome has a utility: row {self.rows.index[is_undefined][0]} has no "
                "probable outcome with a value in `utility`.",
                hint="Look for a missing value, or a row that no table matches.",
            )
        if should_warn and (mass := np.nanmean(self.impossible_mass)) > _WARNING_IMPOSSIBLE_MASS:
            warn(
                f"The model gives {mass:.0%} of its probability to outcomes that have no utility. "
                "Expectations are conditional on the other outcomes. impossible_mass() gives "
                "that probability for each row."
            )


def _iter_typical_values(
    typical: TypicalValues, columns: list[str]
) -> Iterator[tuple[float, dict[str, Any]]]:
    """Yield the probability and the column values of each combination of typical values."""
    if not isinstance(typical, Mapping):
        raise ArgumentError("typical must be a dict from columns to their values.")
    mixtures = []
    for name, value in typical.items():
        validate_choice(name, columns, "predictor to make typical")
        mixture = dict(value) if isinstance(value, Mapping | pd.Series) else {value: 1.0}
        if min(mixture.values(), default=-1) < 0 or not math.isclose(sum(mixture.values()), 1):
            raise ArgumentError(f"The probabilities of a typical {name!r} must sum to 1.")
        mixtures.append(mixture.items())
    for combination in product(*mixtures):
        values = dict(zip(typical, (value for value, _ in combination), strict=True))
        yield math.prod(probability for _, probability in combination), values


def _tabulate_contributions(
    totals: Array, counts: Indices, levels: pd.Index, prob: float
) -> pd.DataFrame:
    """Summarize `totals` of shape (level_count, draw_count), in descending order of the mean."""
    lower, upper = np.quantile(totals, get_interval_probs(prob), axis=1)
    total = pd.DataFrame({"": totals.mean(axis=1), "_lower": lower, "_upper": upper}, levels)
    rate = total.div(counts, axis=0)
    table = pd.concat([rate.add_prefix("rate"), total.add_prefix("total")], axis=1)
    table.insert(0, "rows", counts)
    return table.sort_values("total", ascending=False)
