"""Pareto smoothed importance sampling for leave-one-out estimates (Vehtari et al., 2024)."""

import math

import numpy as np
import pandas as pd
lazy from arviz_stats.base import array_stats

from formulastan.arrays import Array
from formulastan.prediction.draws import Draws

_MIN_DRAW_COUNT = 25  # The tail is a fifth of the draws, and its fit needs five.


def compute_psis_weights(
    log_lik: Array, draws: Draws, r_eff: Array | None = None
) -> tuple[Array, Array]:
    """Return normalized log weights of shape (draw_count, row_count), and each row's Pareto k.

    k is infinite where no tail can be fitted, and 0 where all draws have the same weight.
    """
    if r_eff is None:
        r_eff = compute_relative_efficiency(log_lik, draws)
    by_row = np.ascontiguousarray(log_lik.T)
    log_weights = by_row.min(axis=1, keepdims=True) - by_row
    varies = log_weights.any(axis=1)
    pareto_k = np.where(varies, np.inf, 0.0)
    with np.errstate(all="ignore"):
        for row in np.flatnonzero(varies & (len(draws) >= _MIN_DRAW_COUNT)):
            pareto_k[row] = _smooth_tail(log_weights[row], r_eff[row])
    log_weights -= np.log(np.exp(log_weights).sum(axis=1, keepdims=True))
    return log_weights.T, pareto_k


def compute_relative_efficiency(log_lik: Array, draws: Draws) -> Array:
    """Return the ESS of the mean of each row's likelihood, divided by the number of draws."""
    likelihood = np.exp(log_lik - np.nan_to_num(log_lik.max(axis=0), neginf=0))
    return np.nan_to_num(compute_relative_ess(likelihood, draws), nan=1.0)


def compute_relative_ess(values: Array, draws: Draws) -> Array:
    """Return the ESS of the mean of each column of `values`, divided by the number of draws."""
    table = pd.DataFrame(values, copy=False)
    by_chain = Draws(table, draws.chain).get_by_chain(table.columns)
    with np.errstate(all="ignore"):
        return np.asarray(array_stats.ess(by_chain, method="mean") / len(values))


def _smooth_tail(log_ratios: Array, r_eff: float) -> float:
    """Smooth the largest `log_ratios` in place, and return their Pareto k."""
    draw_count = len(log_ratios)
    tail_length = math.ceil(min(draw_count / 5, 3 * math.sqrt(draw_count / r_eff)))
    # arviz-stats rounds the tail's length down where the paper rounds up. But it takes a fifth of
    # a sample whose r_eff is tiny, so it gets the tail, padded with the largest ratio below it.
    largest = np.argpartition(log_ratios, -tail_length - 1)[-tail_length - 1 :]
    largest = largest[np.argsort(log_ratios[largest])]
    padded = np.concatenate(
        [np.full(4 * tail_length - 1, log_ratios[largest[0]]), log_ratios[largest]]
    )
    try:
        smoothed, pareto_k = array_stats.psislw(
            -padded, r_eff=1 / draw_count
        )  # It negates its input.
    except ValueError:  # The tail is constant.
        return math.inf
    if not np.isfinite(pareto_k):
        return math.inf
    smoothed.sort()  # Where the tail ties with the padding, either may have been smoothed.
    log_ratios[largest[1:]] = smoothed[-tail_length:] + (padded[0] - smoothed[0])
    return float(pareto_k)
