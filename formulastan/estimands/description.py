"""Describe draws by their median, an interval, the probability of direction and the ROPE."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
lazy from arviz_stats.base import array_stats

from formulastan.arrays import Array
from formulastan.errors import ArgumentError
from formulastan.prediction.statistics import SummaryStatistics, get_interval_probs
from formulastan.validation import is_number, validate_choice, validate_number

_ROPE_INTERVAL_PROB = 0.95


def summarize_draws(draws: Array, conf_level: float = 0.95, interval: str = "eti") -> pd.DataFrame:
    """Return estimate (the median), conf_low and conf_high for each column of `draws`.

    `interval` is "eti" for the equal-tailed interval, or "hdi" or "hpd" for the shortest one.
    """
    conf_level = validate_number("conf_level", conf_level, 0, 1)
    statistics = SummaryStatistics(get_interval_probs(conf_level), robust=True)
    median, _, lower, upper = statistics.compute(draws).T
    if validate_choice(interval, ["eti", "hdi", "hpd"], "interval") != "eti":
        # ArviZ rounds the number of draws in the interval down, and emmeans to the nearest.
        prob = min((round(conf_level * len(draws)) + 0.5) / len(draws), 1)
        lower, upper = array_stats.hdi(np.asarray(draws.T, dtype=float), prob).T
    return pd.DataFrame({"estimate": median, "conf_low": lower, "conf_high": upper})


def describe_draws(
    draws: Array, rope: ArrayLike | None, conf_level: float = 0.95, interval: str = "eti"
) -> pd.DataFrame:
    """Return `summarize_draws`, p_direction and, unless `rope` is None, the ROPE columns.

    `rope` is a pair of bounds, or one pair for each column of `draws`. rope_proportion is the
    proportion within `rope` of the draws in the equal-tailed 95% interval, whatever `interval` is.
    """
    table = summarize_draws(draws, conf_level, interval)
    p_direction = np.maximum((draws > 0).mean(axis=0), (draws < 0).mean(axis=0))
    table["p_direction"] = np.where(np.isnan(draws).any(axis=0), np.nan, p_direction)
    if rope is None:
        return table
    rope_low, rope_high = _parse_rope(rope, draws.shape[1]).T
    _, lower, upper = summarize_draws(draws, _ROPE_INTERVAL_PROB).to_numpy().T
    in_interval = (draws >= lower) & (draws <= upper)
    in_rope = in_interval & (draws >= rope_low) & (draws <= rope_high)
    with np.errstate(invalid="ignore"):
        proportion = in_rope.sum(axis=0) / in_interval.sum(axis=0)
    return table.assign(rope_proportion=proportion, rope_low=rope_low, rope_high=rope_high)


def _parse_rope(rope: ArrayLike, column_count: int) -> Array:
    """Validate `rope`, and return its bounds with shape (column_count, 2)."""
    bounds = np.asarray(rope, dtype=object)
    if (
        bounds.shape not in [(2,), (column_count, 2)]
        or not all(map(is_number, bounds.flat))
        or not np.all(bounds[..., 0] < bounds[..., 1])
    ):
        raise ArgumentError(
            f"rope must be a lower and a higher bound, such as (-0.1, 0.1); got {rope!r}."
        )
    return np.broadcast_to(bounds.astype(float), (column_count, 2))
