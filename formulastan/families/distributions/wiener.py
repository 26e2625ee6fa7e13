"""The first-passage time of a Wiener diffusion, with the density at the lower boundary.

The process begins at the fraction `start` of `width` above the lower boundary. The density follows
Navarro and Fuss (2009), who give one series for small times and one for large times.
"""

from typing import Any

import numpy as np
from scipy import special

from formulastan.families.distributions.distribution import (
    Distribution,
    compute_normal_score,
    invert_continuous_cdf,
)
from formulastan.intervals import POSITIVE

_SWITCH_TIME = 0.3
"""The time, in squared widths, at which the series switch. A few terms of each are exact there."""


def _format_small_time_series(time: str) -> str:
    images = (f"(start + {2 * k}) * exp({-2 * k} * (start + {k}) / {time})" for k in (-2, -1, 1, 2))
    return (
        f"(log(start + {' + '.join(images)}) - square(start) / (2 * {time})"
        f" - 1.5 * log({time}) - 0.5 * log(2 * pi()))"
    )


def _format_large_time_series(time: str) -> str:
    terms = (
        f"{k} * sin({k} * pi() * start) * exp({(1 - k * k) / 2} * square(pi()) * {time})"
        for k in (2, 3, 4)
    )
    return f"(log(sin(pi() * start) + {' + '.join(terms)}) - square(pi()) / 2 * {time} + log(pi()))"


def _compute_lower_exit_probabilities(time: Any, start: Any, drift: Any) -> tuple[Any, Any]:
    """Return P(lower exit by `time`) and P(lower exit after `time`), for a width of 1.

    The first is accurate for small times, and the second for large times.
    """
    sqrt_time, early, late = np.sqrt(time), 0.0, 0.0
    for j in range(6):
        image = j + (1 - start if j % 2 else start)
        for sign in (-1, 1):
            log_probability = special.log_ndtr(-(image + sign * drift * time) / sqrt_time)
            early += (-1) ** j * np.exp(drift * (sign * image - start) + log_probability)
        rate = (drift**2 + (np.pi * (j + 1)) ** 2) / 2
        coefficient = np.pi * (j + 1) * np.sin(np.pi * (j + 1) * start)
        late += coefficient * np.exp(-drift * start - rate * time) / rate
    return early, late


def _compute_score(time: Any, start: Any, drift: Any) -> Any:
    early, late = np.add(
        _compute_lower_exit_probabilities(time, start, drift),
        _compute_lower_exit_probabilities(time, 1 - start, -drift),
    )
    early, late, is_short = np.clip(early, 0, 1), np.clip(late, 0, 1), time < _SWITCH_TIME
    cdf, ccdf = np.where(is_short, early, 1 - late), np.where(is_short, 1 - early, late)
    return compute_normal_score(np.log(cdf), np.log(ccdf))


def _compute_quantile(z_score: Any, width: Any, delay: Any, start: Any, drift: Any) -> Any:
    """Compute the quantile of the passage time through either boundary."""
    return delay + width**2 * invert_continuous_cdf(
        _compute_score, POSITIVE, z_score, start, drift * width
    )


def _compute_mean(width: Any, delay: Any, start: Any, drift: Any) -> Any:
    """Compute the mean passage time by Wald's identity: mean displacement divided by drift."""
    exit_probability = np.expm1(-2 * np.abs(drift) * width * np.where(drift < 0, 1 - start, start))
    exit_probability /= np.expm1(-2 * np.abs(drift) * width)
    mean_with_drift = (
        width * (np.where(drift < 0, 1 - exit_probability, exit_probability) - start) / drift
    )
    return delay + np.where(
        np.abs(drift * width) < 1e-8, width**2 * start * (1 - start), mean_with_drift
    )


_TIME = "((y - delay) / square(width))"

DISTRIBUTION = Distribution(
    ("width", "delay", "start", "drift"),
    # Each series is clamped at the switch time outside its range, so that Stan needs no branch.
    f"{_format_small_time_series(f'fmin({_TIME}, {_SWITCH_TIME})')} + "
    f"{_format_large_time_series(f'fmax({_TIME}, {_SWITCH_TIME})')}"
    f" - {_format_large_time_series(str(_SWITCH_TIME))}"
    " - 2 * log(width) - drift * width * start - square(drift) * (y - delay) / 2",
    mean=_compute_mean,
    quantile=_compute_quantile,
    support=POSITIVE,
    bounds=lambda width, delay, start, drift: (delay, np.inf),
    nonnegative_expressions=("delay", "start", "1 - start"),
    is_stan_builtin=False,
)
