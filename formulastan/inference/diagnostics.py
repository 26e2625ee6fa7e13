"""Convergence diagnostics: R-hat, effective sample size, divergences, tree depth and E-BFMI."""

from collections.abc import Iterator, Sequence
from itertools import batched

import numpy as np
import pandas as pd
lazy from arviz_stats.base import array_stats
lazy from scipy import special

from formulastan.arrays import Array
from formulastan.backends.config import SamplerConfig
from formulastan.backends.request import Control
from formulastan.backends.stanli_backend import compute_stan_diagnostics
from formulastan.inference.run_metadata import RunMetadata
from formulastan.model import Model
from formulastan.prediction.draws import Draws
from formulastan.prediction.names import get_summary_labels

# The limits at which brms and Stan warn.
MAX_RHAT = 1.05
MIN_ESS_PER_CHAIN = 100
_MIN_DRAW_COUNT = 8
_MAX_SCREENED_LABELS = 100
_MIN_DISTINCT_RATIO = 0.1
_MIN_EBFMI = 0.3  # Betancourt (2016), and the limit at which CmdStan warns.
_MIN_DRAWS_FOR_EBFMI = 100
_FALSE_ALARM_RATE = 0.001  # Of the R-hat screen, over all of its variables together.
_RANKED_VARIABLE_COUNT = 20
_SCREEN_CHUNK_SIZE = 64  # Variables whose draws fit in the processor's cache.


def find_problems(
    model: Model,
    draws: Draws | None,
    programs: Sequence[RunMetadata],
    settings: SamplerConfig,
    table: pd.DataFrame | None = None,
) -> list[str]:
    """Return a message for each failed diagnostic. `table` is the convergence table, if known."""
    problems = list(find_sampler_problems(programs, settings.control))
    if draws and programs and settings.is_approximate:
        # Pathfinder resamples by importance, and a poor approximation leaves few distinct draws.
        distinct_count = min(len(np.unique(program.statistics["lp__"])) for program in programs)
        if distinct_count < _MIN_DISTINCT_RATIO * len(draws):
            problems.append(
                f"Only {distinct_count:,} of {len(draws):,} draws are distinct, so the "
                "approximation is poor. Do not trust the results. Use algorithm='sampling'."
            )
    elif draws:
        problems += find_convergence_problems(draws, get_summary_labels(model, draws), table)
    return problems


def compute_convergence_table(draws: Draws, labels: Sequence[str]) -> pd.DataFrame:
    """Compute the rank-normalized split R-hat, bulk ESS and tail ESS, NaN for a constant."""
    if draws.data_sets:  # Only the chains of one data set should agree with each other.
        tables = pd.concat(
            compute_convergence_table(part, labels) for part in draws.split_by_data_set()
        )
        by_label = tables.groupby(level=0, sort=False)
        return by_label.sum(min_count=1).assign(Rhat=by_label["Rhat"].max())
    table = pd.DataFrame(np.nan, index=labels, columns=["Rhat", "Bulk_ESS", "Tail_ESS"])
    if not labels:
        return table
    values = draws.get_by_chain(labels)
    is_varying = (np.ptp(values, axis=(1, 2)) > 0) & (values.shape[-1] >= _MIN_DRAW_COUNT)
    if is_varying.any():
        values = values[is_varying]
        # arviz-stats would rank each variable separately, and again for each statistic.
        bulk = _rank_normalize(_split_chains(values))
        with np.errstate(all="ignore"):
            table.loc[is_varying, "Rhat"] = _compute_rank_rhat(values, bulk)
            table.loc[is_varying, "Bulk_ESS"] = array_stats.ess(bulk, method="identity")
            table.loc[is_varying, "Tail_ESS"] = array_stats.ess(
                values, method="tail", prob=(0.05, 0.95)
            )
    return table


def passes_convergence_screen(draws: Draws, labels: Sequence[str]) -> bool:
    """Test whether Stan's R-hat and ESS, which need no slow import, are well within the limits.

    They are only a screen: they differ from brms's on short chains, and miss an unvisited tail.
    """
    if draws.data_sets or not 0 < len(labels) <= _MAX_SCREENED_LABELS:
        return False
    values = draws.get_by_chain(labels)
    values = values[np.ptp(values, axis=(1, 2)) > 0]
    if not values.size or values.shape[-1] < 2 * MIN_ESS_PER_CHAIN:
        return False
    low, high = np.quantile(values, [0.05, 0.95], axis=(1, 2), keepdims=True)
    visits_tails = all(
        _split_chains(tail).any(axis=-1).all() for tail in (values < low, values > high)
    )
    rhats, *ess_values = compute_stan_diagnostics(values)
    min_ess = 1.5 * MIN_ESS_PER_CHAIN * draws.chain_count
    return bool(visits_tails and rhats.max() < MAX_RHAT - 0.02 and np.min(ess_values) > min_ess)


def find_rhat_outliers(draws: Draws, summarized_labels: Sequence[str]) -> Iterator[str]:
    """Screen the variables that the summary omits, such as group-level effects, for R-hat.

    Moments select the suspects, and only those are ranked. The limit grows with the number of
    variables, so that chance alone does not exceed it while each has an acceptable ESS.
    """
    labels = draws.values.columns.difference([*summarized_labels, "lp__"], sort=False)
    parts = draws.split_by_data_set()
    for part in parts if len(labels) else ():
        _, chain_count, draw_count = part.get_by_chain(labels[:1]).shape
        if draw_count < _MIN_DRAW_COUNT:
            continue
        columns, all_values = part.values.columns.get_indexer(labels), part.values.to_numpy(float)
        scores = []
        with np.errstate(all="ignore"):
            for chunk in batched(columns, _SCREEN_CHUNK_SIZE, strict=False):
                values = _split_chains(
                    np.moveaxis(part.reshape_by_chain(all_values[:, chunk]), -1, 0)
                )
                folded = np.abs(values - values.mean(axis=(1, 2), keepdims=True))
                scores.append(np.fmax(_compute_rhat(values), _compute_rhat(folded)))
            order = np.argsort(-np.concatenate(scores), kind="stable")
            suspects = labels[order[:_RANKED_VARIABLE_COUNT]]
            values = part.get_by_chain(suspects)
            rhats = _compute_rank_rhat(values, _rank_normalize(_split_chains(values)))
        rhats = np.where(np.ptp(values, axis=(1, 2)) > 0, rhats, 1)
        # Under convergence, (R-hat² - 1) times the ESS of a half-chain is at most chi² / df.
        df, half_chain_ess = 2 * chain_count - 1, min(MIN_ESS_PER_CHAIN, draw_count) / 2
        chi_square = special.chdtri(df, _FALSE_ALARM_RATE / (len(labels) * len(parts)))
        if rhats.max() > max(MAX_RHAT, np.sqrt(1 + chi_square / df / half_chain_ess)):
            yield _describe_rhat(rhats.max(), suspects[np.argmax(rhats)])
            return


def _compute_rhat(values: Array) -> Array:
    """Compute R-hat of `values`, of shape (variable_count, chain_count, draw_count)."""
    between = values.mean(axis=-1).var(axis=-1, ddof=1)
    within = values.var(axis=-1, ddof=1).mean(axis=-1)
    return np.asarray(np.sqrt(1 - 1 / values.shape[-1] + between / within))


def _compute_rank_rhat(values: Array, bulk_scores: Array) -> Array:
    """Compute the larger of the bulk and the folded R-hat (Vehtari et al. 2021)."""
    folded = _rank_normalize(
        _split_chains(np.abs(values - np.median(values, (1, 2), keepdims=True)))
    )
    return np.asarray(np.fmax(_compute_rhat(bulk_scores), _compute_rhat(folded)))


def _describe_rhat(rhat: float, label: object) -> str:
    return (
        f"The chains have not converged: R-hat is {rhat:.2f} for {label}, and should be below "
        f"{MAX_RHAT}. Do not trust the results. Run more iterations, or set narrower priors."
    )


def _split_chains(values: Array) -> Array:
    half = values.shape[-1] // 2
    return np.concatenate([values[..., :half], values[..., -half:]], axis=1)


def _rank_normalize(values: Array) -> Array:
    """Map each variable's ranks to normal scores, with Blom's offset. Ties get their mean rank."""
    flat = values.reshape(len(values), -1)
    count = flat.shape[1]
    by_half_rank = special.ndtri((np.arange(2, 2 * count + 1) / 2 - 3 / 8) / (count + 1 / 4))
    scores = np.empty_like(flat)
    for row, draws in zip(scores, flat, strict=True):
        _, rank_index, ties = np.unique(draws, return_inverse=True, return_counts=True)
        row[:] = by_half_rank[2 * np.cumsum(ties) - ties - 1][rank_index]
    return scores.reshape(values.shape)


def select_nuts_runs(runs: Sequence[RunMetadata]) -> list[RunMetadata]:
    """Select the runs that have NUTS statistics, which approximations lack."""
    return [run for run in runs if "divergent__" in run.statistics]


def find_sampler_problems(runs: Sequence[RunMetadata], control: Control) -> Iterator[str]:
    """Yield the runs' own problems, then any divergences, saturated tree depth and low E-BFMI."""
    yield from (problem for run in runs for problem in run.problems)
    if not (runs := select_nuts_runs(runs)):
        return
    divergent = np.any([run.statistics["divergent__"] for run in runs], axis=0)
    if divergent.any():
        diverged = (run for run in runs if run.statistics["divergent__"].any())
        yield (
            f"{divergent.sum():,} of {divergent.size:,} draws ended in a divergence, so the "
            "sampler may have missed part of the posterior. Try a larger adapt_delta than "
            f"{max(run.adapt_delta or 0 for run in diverged)} in control, or narrower priors."
        )
    max_depths = np.max([run.statistics["treedepth__"] for run in runs], axis=0)
    if saturated_count := np.count_nonzero(max_depths >= control.max_treedepth):
        yield (
            f"{saturated_count:,} of {max_depths.size:,} draws were cut short at the "
            f"max_treedepth of {control.max_treedepth}, so the sampler moves slowly. Raise it in "
            "control, or look for parameters that the data cannot tell apart."
        )
    energies = [run.statistics["energy__"] for run in runs if "energy__" in run.statistics]
    if energies and energies[0].shape[1] >= _MIN_DRAWS_FOR_EBFMI:
        with np.errstate(all="ignore"):
            ebfmi = np.fmin.reduce(
                [np.mean(np.diff(energy) ** 2, 1) / energy.var(axis=1) for energy in energies]
            )
        if low_count := np.count_nonzero(ebfmi < _MIN_EBFMI):
            yield (
                f"E-BFMI is below {_MIN_EBFMI} in {low_count} of {len(ebfmi)} chains (minimum "
                f"{np.nanmin(ebfmi):.2f}), so the sampler may not have explored the posterior's "
                "tails. Set narrower priors, above all for scale parameters."
            )


def find_convergence_problems(
    draws: Draws, labels: Sequence[str], table: pd.DataFrame | None
) -> Iterator[str]:
    """Check R-hat and ESS of the summarized `labels`, and R-hat of all other variables.

    `table` is the result of `compute_convergence_table` for `labels`, if the caller has it.
    """
    if table is None and labels and not passes_convergence_screen(draws, labels):
        table = compute_convergence_table(draws, labels)
    if table is not None and labels:
        yield from find_table_problems(table, draws.chain_count)
        if table["Rhat"].max() > MAX_RHAT:
            return
    yield from find_rhat_outliers(draws, labels)


def find_table_problems(table: pd.DataFrame, chain_count: int) -> Iterator[str]:
    """Yield a message for a high R-hat or a low ESS in a `compute_convergence_table` result."""
    rhat = table["Rhat"].dropna()
    if (rhat > MAX_RHAT).any():
        yield _describe_rhat(rhat.max(), rhat.idxmax())
    for column, affected in (("Bulk_ESS", "means and medians"), ("Tail_ESS", "intervals")):
        ess = table[column].dropna()
        if (ess < MIN_ESS_PER_CHAIN * chain_count).any():
            yield (
                f"The draws of {ess.idxmin()} are worth only {ess.min():.0f} independent ones "
                f"({column}), so {affected} are imprecise. Run more iterations, until every ESS is "
                f"above {MIN_ESS_PER_CHAIN * chain_count}."
            )
