"""The Conway–Maxwell–Poisson distribution: P(y) is proportional to rate^y / (y!)^decay.

Stan sums a fixed number of `terms` of the normalizing series. NumPy sums until the remainder is
negligible.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import special

from formulastan.errors import DataError
from formulastan.families.distributions.discrete import make_count_distribution

_MAX_TERMS = 20_000
_LOG_TOLERANCE = -40.0


def _iter_log_terms(log_rate: Any, decay: Any, first: Any = 0) -> Iterator[tuple[int, Any]]:
    """Yield (count, log term) until all are negligible against the largest from `first` on."""
    max_term: Any = -np.inf
    for count in range(_MAX_TERMS):
        term = count * log_rate - decay * special.gammaln(count + 1)
        yield count, term
        max_term = np.where(count >= first, np.maximum(max_term, term), -np.inf)
        if not np.any((term - max_term > _LOG_TOLERANCE) & (decay > 0) & (first < np.inf)):
            return
    raise DataError(
        f"com_poisson: the normalizing series needs more than {_MAX_TERMS:,} terms for some draws."
    )


def log_com_sum(y: Any, log_rate: Any, decay: Any, first: Any, last: Any, terms: Any = None) -> Any:
    """Compute the log of the sum of terms `first` to `last`, divided by the term at `y`."""
    result: Any = -np.inf
    first = np.where(np.isinf(first), 0, first)  # Such rows are never used.
    for count, term in _iter_log_terms(log_rate, decay, first):
        result = np.logaddexp(result, np.where((first <= count) & (count <= last), term, -np.inf))
    return result - y * log_rate + decay * special.gammaln(y + 1)


def _iter_probabilities(rate: Any, decay: Any) -> Iterator[tuple[int, Any]]:
    log_total = log_com_sum(0, np.log(rate), decay, 0, np.inf)
    return ((k, np.exp(term - log_total)) for k, term in _iter_log_terms(np.log(rate), decay))


def _sample(rng: np.random.Generator, rate: Any, decay: Any, terms: Any) -> Any:
    remaining, counts = rng.random(rate.shape), np.zeros(rate.shape, dtype=int)
    for _, probability in _iter_probabilities(rate, decay):
        remaining -= probability
        counts += remaining > 0
    return counts


def _format_log_sum(first: str, last: str) -> str:
    return f"log_com_sum(y, log(rate), decay, {first}, {last}, terms)"


_LOG_DENSITY = f"-{_format_log_sum('0', '1e9')}"

DISTRIBUTION = make_count_distribution(
    ("rate", "decay", "terms"),
    _LOG_DENSITY,
    mean=lambda rate, decay, terms: sum(
        k * probability for k, probability in _iter_probabilities(rate, decay)
    ),
    sample=_sample,
    log_tails=(
        _format_log_sum("0", "y") + _LOG_DENSITY,
        _format_log_sum("y + 1", "1e9") + _LOG_DENSITY,
    ),
    nonnegative_expressions=("decay",),
    is_stan_builtin=False,
)
