"""Evaluate hypotheses about parameters: posterior probabilities and evidence ratios."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from formulastan.arrays import Array
from formulastan.backends.config import create_generator
from formulastan.display import Report, Section
from formulastan.errors import ArgumentError, FormulaError
from formulastan.estimands.hypothesis_expression import HypothesisExpression
from formulastan.posterior import Posterior
from formulastan.prediction.names import parse_names
from formulastan.prediction.statistics import SummaryStatistics, compute_bandwidth
from formulastan.summaries.coefficients import (
    compute_group_coefficients,
    get_group_effects,
    select_groups,
)
from formulastan.summaries.variables import match_prior_draws
from formulastan.type_aliases import Names, Seed
from formulastan.validation import validate_bool, validate_choice, validate_number

_COLUMNS = "Estimate Est.Error CI.Lower CI.Upper Evid.Ratio Post.Prob Star".split()


@dataclass(frozen=True, eq=False, repr=False)
class Hypothesis(Report):
    """The result of `Fit.hypothesis`, which prints as a table.

    Attributes
    ----------
    hypothesis : DataFrame
        A row for each statement, or for each statement and level. The columns are Hypothesis,
        Estimate, Est.Error, CI.Lower, CI.Upper, Evid.Ratio, Post.Prob and Star.
    samples : DataFrame of shape (draw_count, len(hypothesis))
        Draws of the left side minus the right side: H1 for the first row, and so on.
    prior_samples : DataFrame of shape (draw_count, len(hypothesis))
        The same under the priors, or NaN where they have no draws.
    alpha : float
        The tail probability of the intervals.
    """

    hypothesis: pd.DataFrame
    samples: pd.DataFrame
    prior_samples: pd.DataFrame
    alpha: float

    def _iter_sections(self) -> Iterator[Section]:
        yield Section("Hypotheses:", self.hypothesis, show_index=False)
        one_sided, two_sided = (f"{100 * (1 - tails * self.alpha):g}%" for tails in (2, 1))
        yield Section(
            f"Intervals hold {one_sided} of the posterior for < and >, and {two_sided} for =.\n"
            f"A star marks a probability above {two_sided}, or for = an interval that excludes 0."
        )
        if self.hypothesis["Evid.Ratio"].isna().any():
            yield Section(
                'The evidence for = needs sample_prior="yes" and a proper prior on each name.\n'
                "Intercepts and the effects of levels have no prior draws."
            )


@dataclass(frozen=True, eq=False)
class _HypothesisDraws:
    """The draws of one hypothesis, for the whole model or for one level."""

    labels: dict[str, Any]
    operator: str
    posterior: Array
    prior: Array | None = None


def evaluate_hypotheses(
    posterior: Posterior,
    hypothesis: Names | Mapping[str, str],
    class_: str | None,
    group: str,
    scope: str,
    alpha: float,
    robust: bool,
    seed: Seed,
) -> Hypothesis:
    """Return the result of `Fit.hypothesis`."""
    alpha, robust = validate_number("alpha", alpha, 0, 1), validate_bool("robust", robust)
    if isinstance(hypothesis, Mapping):
        statements = list(
            zip(hypothesis, parse_names(hypothesis.values(), "hypothesis"), strict=True)
        )
    else:
        statements = [("", text) for text in parse_names(hypothesis, "hypothesis")]
    rng = create_generator(seed)
    cases: list[_HypothesisDraws] = []
    for display_name, text in statements:
        if validate_choice(scope, ["standard", "ranef", "coef"], "scope") == "standard":
            cases.append(
                _build_case(posterior, display_name, text, _build_prefix(class_, group), rng)
            )
        else:
            cases += _build_level_cases(posterior, display_name, text, scope, group)
    rows = [case.labels | _summarize_case(case, alpha, robust) for case in cases]
    cases_by_name = {f"H{number}": case for number, case in enumerate(cases, start=1)}
    samples = pd.DataFrame({name: case.posterior for name, case in cases_by_name.items()})
    priors = {name: case.prior for name, case in cases_by_name.items()}
    return Hypothesis(
        pd.DataFrame(rows), samples, pd.DataFrame(priors, samples.index, dtype=float), alpha
    )


def _build_case(
    posterior: Posterior, display_name: str, text: str, prefix: str, rng: np.random.Generator
) -> _HypothesisDraws:
    values = posterior.require_draws().values
    prefixes = ["bsp_", prefix] if prefix == "b_" else [prefix]  # As fixef() lists them.
    known = {
        label.removeprefix(candidate): label
        for candidate in prefixes
        for label in values
        if label.startswith(candidate)
    }
    if not known:
        hint = "Check class_ and group, or give class_=None and the names in variables()."
        raise ArgumentError(f"No variable's name starts with {prefix!r}.", hint=hint)
    expression = HypothesisExpression.from_text(
        text, known, f"name after {prefix!r}" if prefix else "variable"
    )
    labels = {name: known[name] for name in expression.get_names(known)}

    def evaluate_expression(draws: pd.DataFrame) -> Array:
        return expression.compute_difference(
            {name: draws[label].to_numpy() for name, label in labels.items()}
        )

    priors = match_prior_draws(posterior, labels.values(), rng)
    prior = evaluate_expression(priors) if priors.shape[1] == len(labels) else None
    return _HypothesisDraws(
        {"Hypothesis": display_name or expression.display_name},
        expression.operator,
        evaluate_expression(values),
        prior,
    )


def _build_level_cases(
    posterior: Posterior, display_name: str, text: str, scope: str, group: str
) -> Iterator[_HypothesisDraws]:
    validate_choice(
        group, select_groups(posterior, None), f"group, which the scope {scope!r} needs"
    )
    get_draws = get_group_effects if scope == "ranef" else compute_group_coefficients
    known = get_draws(posterior, group)
    expression = HypothesisExpression.from_text(text, known, f"coefficient in {scope}()")
    names = expression.get_names(known)
    differences = expression.compute_difference({name: known[name].to_numpy() for name in names})
    for level, draws in zip(known[names[0]].columns, differences.T, strict=True):
        yield _HypothesisDraws(
            {"Group": level, "Hypothesis": display_name or expression.display_name},
            expression.operator,
            draws,
        )


def _build_prefix(class_: str | None, group: str) -> str:
    return (f"{class_}_" if class_ else "") + (f"{group}__" if group else "")


def _summarize_case(case: _HypothesisDraws, alpha: float, robust: bool) -> dict[str, Any]:
    """Compute the estimate, interval, evidence ratio and posterior probability of `case`."""
    draws = case.posterior
    if nonfinite_count := np.count_nonzero(~np.isfinite(draws)):
        title = case.labels["Hypothesis"]
        raise FormulaError(
            f"{title!r} is undefined or infinite in {nonfinite_count:,} of the draws."
        )
    tail = alpha / 2 if case.operator == "=" else min(alpha, 1 - alpha)
    estimate, error, lower, upper = SummaryStatistics((tail, 1 - tail), robust).compute(draws)
    with np.errstate(all="ignore"):
        if case.operator == "=":
            # Savage-Dickey density ratio: the posterior density at 0 over the prior density at 0.
            ratio = (
                np.nan
                if case.prior is None
                else _estimate_density_at_zero(draws) / _estimate_density_at_zero(case.prior)
            )
            probability, is_starred = 1 - 1 / (1 + ratio), not lower <= 0 <= upper
        else:
            probability = np.mean(draws > 0 if case.operator == ">" else draws < 0)
            ratio, is_starred = probability / (1 - probability), bool(probability > 1 - alpha)
    values = [estimate, error, lower, upper, ratio, probability, "*" if is_starred else ""]
    return dict(zip(_COLUMNS, values, strict=True))


def _estimate_density_at_zero(draws: Array) -> Any:
    """Estimate the density of `draws` at 0 with a Gaussian kernel."""
    width = compute_bandwidth(draws)
    return np.exp(-0.5 * (draws / width) ** 2).mean() / (width * np.sqrt(2 * np.pi))
