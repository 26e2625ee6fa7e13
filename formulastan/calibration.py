"""Simulation-based calibration, from Talts, Betancourt, Simpson, Vehtari and Gelman (2018).

Draw parameters from the prior, simulate data from them, and fit. If the sampler is correct, each
true value's rank among its posterior draws is uniform. The log likelihood is also ranked, because
it detects errors that single parameters do not (Modrák et al. 2023).
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np
import pandas as pd
lazy from scipy import stats

from formulastan.api import brm
from formulastan.arrays import Array
from formulastan.display import Report, Section
from formulastan.errors import UnsupportedError, error_context
from formulastan.families.likelihood import EvaluationContext
from formulastan.fit import Fit
from formulastan.fitting import sample_fits
from formulastan.formula.constructors import FormulaLike
from formulastan.formula.syntax import Name
from formulastan.model.response_bounds import set_response_bounds
from formulastan.prediction.names import get_summary_outputs
from formulastan.prediction.quantities import Quantity
from formulastan.refits.options import (
    UNSUPPORTED_ARGUMENTS,
    Families,
    PriorLike,
    SbcOptions,
)
from formulastan.terms.protocols import (
    Autocorrelated,
    select_terms,
)
from formulastan.type_aliases import DataLike, OneBasedIndices
from formulastan.validation import validate_call, validate_integer
lazy from formulastan.plots import figures
lazy from formulastan.plots.figures import StandaloneFigure

_PRIOR_THINNING = 20
_POSTERIOR_THINNING = 5
_BATCH_SIZE = 20
_SIGNIFICANCE_LEVEL = 0.01


@dataclass(frozen=True, eq=False, repr=False)
class Calibration(Report):
    """The result of `sbc`."""

    ranks: pd.DataFrame
    """Shape (simulation_count, quantity_count): the proportion of draws below the true value.

    Ties are broken at random.
    """
    warning_count: int
    """The number of fits that had a convergence warning."""

    @property
    def p_values(self) -> pd.Series:
        """The Bonferroni-corrected p-value for the uniformity of each quantity's ranks.

        It combines two Cramér-von Mises tests: one of the ranks, which detects bias, and one of
        their distance from 1/2, which detects a posterior that is too narrow or too wide.
        """
        samples = (self.ranks, (2 * self.ranks - 1).abs())
        min_p_values = np.min(
            [stats.cramervonmises(sample, "uniform", axis=0).pvalue for sample in samples], axis=0
        )
        return pd.Series(
            np.minimum(2 * len(min_p_values) * min_p_values, 1), self.ranks.columns, name="p"
        )

    @property
    def passed(self) -> bool:
        """Whether every p-value exceeds 0.01. A correct sampler fails at most 1% of the time."""
        return bool(self.p_values.min() > _SIGNIFICANCE_LEVEL)

    def plot(self) -> StandaloneFigure:
        """Plot each quantity's rank ECDF minus the uniform CDF, with a 95% simultaneous band.

        Returns
        -------
        matplotlib.figure.Figure
        """
        row_count, column_count = figures.compute_grid_shape(self.ranks.shape[1])
        figure, simulation_count = (
            figures.create_figure(2.6 * column_count, 2 * row_count),
            len(self.ranks),
        )
        proportions = np.arange(1, simulation_count + 1) / simulation_count
        panels = figures.add_panels(figure, list(self.ranks), share_axes=True)
        for axes, (_, ranks) in zip(panels, self.ranks.items(), strict=True):
            axes.axhspan(
                *np.array([-1, 1]) * stats.kstwo.ppf(0.95, simulation_count), color=figures.LIGHT
            )
            axes.step(
                np.sort(ranks), proportions - np.sort(ranks), color=figures.DARK, where="post"
            )
        return figure

    def _iter_sections(self) -> Iterator[Section]:
        verdict = "No sign of miscalibration" if self.passed else "Miscalibrated"
        yield Section(
            f"{verdict} in {len(self.ranks):,} simulations, of which {self.warning_count:,} gave a "
            "warning.",
            pd.DataFrame({"Mean rank": self.ranks.mean(), "p": self.p_values}),
        )


@validate_call(f"file file_refit empty sample_prior {UNSUPPORTED_ARGUMENTS}")
def sbc(
    formula: FormulaLike,
    data: DataLike,
    family: Families | None = None,
    prior: PriorLike | None = None,
    *,
    simulations: int = 100,
    **options: Unpack[SbcOptions],
) -> Calibration:
    """Run simulation-based calibration of a model.

    Parameters
    ----------
    formula : str or Formula
        The model formula, as in `brm`.
    data : DataFrame
        The predictors. The response only determines the categories and the default priors.
    family : str or Family, optional
        The response distribution, as in `brm`.
    prior : Priors or list of Priors, optional
        The priors, as in `brm`. Every parameter needs a proper prior.
    simulations : int, default 100
        The number of data sets to simulate and fit, at least 10.
    **options : SbcOptions
        The keywords of `brm`, except `file`, `file_refit`, `empty` and `sample_prior`. The defaults
        here are `chains=1` and `refresh=0`. An `executor` runs the fits of the simulated data.

    Returns
    -------
    Calibration
        With `passed`, `p_values`, and `ranks` of shape (simulations, quantity_count).
    """
    simulation_count = validate_integer("simulations", simulations, minimum=10)
    options = {"chains": 1, "refresh": 0, **options}
    fit = brm(formula, data, family, prior, empty=True, **options)
    if (
        fit.model.joint_likelihood
        or fit.model.has_row_interactions
        or select_terms(fit.model.terms, Autocorrelated)
    ):
        raise UnsupportedError("sbc() needs independent rows, and independent responses.")
    rng = np.random.default_rng(fit.settings.seed)
    (prior_fit,) = sample_fits([_build_prior_request(fit, simulation_count)])
    executor = options.get("executor")
    ranks, warning_count = [], 0
    for batch_start in range(0, simulation_count, _BATCH_SIZE):
        cases = [
            _simulate_case(fit, prior_fit, index, rng)
            for index in range(batch_start, min(batch_start + _BATCH_SIZE, simulation_count))
        ]
        with error_context(None, "With simulated data: "):
            refits = sample_fits([replace(case, draws=None) for case in cases], executor)
        ranks += [
            _compute_ranks(case, refit, rng) for case, refit in zip(cases, refits, strict=True)
        ]
        warning_count += sum(bool(refit.problems()) for refit in refits)
    return Calibration(pd.DataFrame(ranks).dropna(axis="columns"), warning_count)


def _build_prior_request(fit: Fit, simulation_count: int) -> Fit:
    settings = replace(fit.settings, chains=1, inits=(), warmup=None, algorithm="sampling")
    settings = replace(settings, samples=simulation_count * _PRIOR_THINNING, thin=_PRIOR_THINNING)
    return replace(fit, options=replace(fit.options, prior_only=True), settings=settings)


def _simulate_case(fit: Fit, prior_fit: Fit, draw_index: int, rng: np.random.Generator) -> Fit:
    """Return the model with simulated data, and with the true parameters as its only draw."""
    truth = replace(
        prior_fit, draws=prior_fit.require_draws().select_draws(None, [draw_index + 1], rng)
    )
    frame = fit.model.frame.copy()
    for resp in fit.model.responses:
        for column, values in _simulate_columns(
            replace(truth, model=fit.model.select_responses(resp)), rng
        ):
            frame[column] = values
    # The prior keeps the user's data's bounds, and the likelihood adds those of the simulated data.
    model = set_response_bounds(fit.model, pd.concat([fit.model.frame, frame]))
    model = replace(model, model_frame=replace(model.model_frame, frame=frame))
    settings = replace(fit.settings, seed=int(rng.integers(2**31)))
    return replace(fit, model=model, settings=settings, draws=truth.draws)


def _simulate_columns(truth: Fit, rng: np.random.Generator) -> Iterator[tuple[str, Any]]:
    """Yield the name and the simulated values of each response column."""
    likelihood, response_spec = truth.model.family.likelihood, truth.model.response_spec
    names = [
        name for name in response_spec.expressions if name not in likelihood.sample_dependencies
    ]

    def draw(values: EvaluationContext, shape: tuple[int, int]) -> Array:
        simulated = likelihood.sample_observed(values, rng, shape)
        if simulated.keys() != {*names}:
            raise UnsupportedError(
                "sbc() is not supported with weights, censoring or similar addition terms."
            )
        return np.dstack([simulated[name] for name in names])

    if not all(
        isinstance(response_spec.expressions[name].source_node, Name)
        for name in {"y", "attempts"} & {*names}
    ):
        raise UnsupportedError("sbc() needs a response that is one plain column.")
    simulated_columns = (
        truth.predictions().compute(Quantity(draw, likelihood.sample_dependencies))[0].T
    )
    response = response_spec.response
    for name, values in zip(names, simulated_columns, strict=True):
        if name == "y" and response.categories:
            labels = dict(zip(response.codes, response.categories, strict=True))
            values = [labels[code] for code in response.decode(values)]
        yield str(response_spec.expressions[name]), values


def _compute_ranks(case: Fit, refit: Fit, rng: np.random.Generator) -> pd.Series:
    draw_ids = np.arange(1, len(refit.require_draws()) + 1, _POSTERIOR_THINNING)
    truth, draws = (
        _compute_test_quantities(case, [1]).iloc[0],
        _compute_test_quantities(refit, draw_ids),
    )
    below_count, tie_count = (draws < truth).sum(), (draws == truth).sum()
    proportions = (below_count + rng.random(len(truth)) * (tie_count + 1)) / (len(draws) + 1)
    return proportions.where(tie_count < len(draws))  # A constant has no rank.


def _compute_test_quantities(fit: Fit, draw_ids: OneBasedIndices) -> pd.DataFrame:
    draws = fit.as_draws_df().iloc[np.subtract(draw_ids, 1)][list(get_summary_outputs(fit.model))]
    return draws.assign(log_lik=fit.log_lik(draw_ids=draw_ids).sum(axis=1))
