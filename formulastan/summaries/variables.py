"""Tables with a row for each variable, and the sampler's diagnostic statistics."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from formulastan.backends.config import create_generator
from formulastan.backends.request import SAMPLER_STATISTICS
from formulastan.errors import ArgumentError, DataError, format_names
from formulastan.inference.diagnostics import compute_convergence_table, select_nuts_runs
from formulastan.posterior import Posterior
from formulastan.prediction.names import select_names, select_variables
from formulastan.prediction.prior_draws import find_prior_columns
from formulastan.prediction.statistics import DEFAULT_PROBS, SummaryStatistics
from formulastan.type_aliases import Names, Probabilities, Seed
from formulastan.validation import validate_call


def summarize_variables(
    posterior: Posterior, variable: Names | None, probs: Probabilities, robust: bool, regex: bool
) -> pd.DataFrame:
    """Return the table of `Fit.posterior_summary`."""
    values = posterior.require_draws().values
    names = select_variables(variable, values.columns, regex)
    return SummaryStatistics.from_arguments(probs, robust).tabulate_columns(values[names])


def tabulate_draws(posterior: Posterior, variable: Names | None, regex: bool) -> pd.DataFrame:
    """Return the table of `Fit.as_draws_df`."""
    draws = posterior.require_draws()
    names = select_variables(variable, draws.values.columns, regex)
    return replace(draws, values=draws.values[names]).to_frame(posterior.model)


def tabulate_convergence(posterior: Posterior, pars: Names | None) -> pd.DataFrame:
    """Return the columns Rhat, Bulk_ESS, Tail_ESS and neff_ratio for each variable."""
    draws = posterior.require_draws()
    if posterior.programs and not select_nuts_runs(posterior.programs):
        raise ArgumentError(
            "Convergence diagnostics need Markov chains, but these draws are from an approximation."
        )
    table = compute_convergence_table(draws, select_variables(pars, draws.values.columns))
    min_ess = table[["Bulk_ESS", "Tail_ESS"]].min(axis="columns", skipna=False)
    return table.assign(neff_ratio=min_ess / len(draws))


def tabulate_nuts_statistics(posterior: Posterior, pars: Names | None) -> pd.DataFrame:
    """Return the table of `Fit.nuts_params`."""
    names = select_names(
        pars, [name for name in SAMPLER_STATISTICS if name != "lp__"], "statistic of NUTS"
    )
    if not (programs := select_nuts_runs(posterior.programs)):
        raise ArgumentError(
            "nuts_params(): this fit's draws did not come from its own run of NUTS."
        )
    tables = []
    for program, name in product(programs, names):
        values = program.statistics[name]
        chain, iteration = np.indices(values.shape).reshape(2, -1) + 1
        columns = {"Chain": chain, "Iteration": iteration, "Parameter": name}
        tables.append(pd.DataFrame(columns).assign(Value=values.ravel(), Program=program.name))
    return pd.concat(tables, ignore_index=True)


def tabulate_prior_draws(posterior: Posterior, variable: Names | None, seed: Seed) -> pd.DataFrame:
    """Return the table of `Fit.prior_draws`."""
    values = posterior.require_draws().values
    stored = [name for name in values if name.startswith("prior_")]
    if not stored:
        hint = 'Fit it with proper priors and sample_prior="yes".'
        raise ArgumentError("This fit has no draws from its priors.", hint=hint)
    if variable is None:
        return values[stored].rename(columns=lambda name: name.removeprefix("prior_"))
    names = select_variables(variable, values.columns)
    priors = match_prior_draws(posterior, names, create_generator(seed))
    if missing := [name for name in names if name not in priors]:
        raise ArgumentError(
            f"There are no prior draws of {format_names(missing)}.",
            hint="Flat priors, intercepts and the effects of levels have none.",
        )
    return priors


def match_prior_draws(
    posterior: Posterior, names: Iterable[str], rng: np.random.Generator
) -> pd.DataFrame:
    """Return a column of prior draws for each variable in `names` that has any.

    Variables that share a prior share a stored column, so all but the first get a permutation of
    it. The other columns keep their order, and so their dependence, as in a simplex.
    """
    values = posterior.require_draws().values
    columns = find_prior_columns(posterior.model, values)
    matched, used_columns = {}, set()
    for name in filter(columns.__contains__, names):
        draws = values[columns[name]].to_numpy()
        matched[name] = rng.permutation(draws) if columns[name] in used_columns else draws
        used_columns.add(columns[name])
    return pd.DataFrame(matched)


@validate_call()
def posterior_summary(
    x: Posterior | pd.DataFrame | ArrayLike,
    probs: Probabilities = DEFAULT_PROBS,
    robust: bool = False,
) -> pd.DataFrame:
    """Summarize each variable of a fit, or each column of a matrix or frame of draws.

    Parameters
    ----------
    x : Fit, DataFrame or array of shape (draw_count, variable_count)
        The draws.
    probs : float or sequence of float, default (0.025, 0.975)
        Probabilities of the quantiles.
    robust : bool, default False
        Whether to use the median and the MAD in place of the mean and the standard deviation.

    Returns
    -------
    DataFrame of shape (variable_count, 2 + len(probs))
        The columns are Estimate, Est.Error and the quantiles.

    Examples
    --------
    >>> posterior_summary([[1.0], [2.0], [3.0]], probs=0.5)
       Estimate  Est.Error  Q50
    0       2.0        1.0  2.0
    """
    if isinstance(x, Posterior):
        return summarize_variables(x, None, probs, robust, regex=False)
    try:
        draws = pd.DataFrame(x).astype(float)
    except (TypeError, ValueError) as error:
        raise DataError(f"The draws must be a table of numbers: {error}.") from None
    if draws.empty:
        raise DataError("There are no draws to summarise.")
    return SummaryStatistics.from_arguments(probs, robust).tabulate_columns(draws)
