"""Discrete distributions."""

from functools import partial
from typing import Any

import numpy as np
from scipy import special
lazy from scipy import stats

from formulastan.families.distributions.distribution import Distribution
from formulastan.intervals import POSITIVE, UNIT

make_count_distribution = partial(Distribution, support=POSITIVE, is_discrete=True)

_EXACT_TERM_COUNT = 200


def _sum_beta_binomial_tail(is_lower_tail: bool, y: Any, n: Any, alpha: Any, beta: Any) -> Any:
    tail_counts = (k for k in range(int(np.max(n)) + 1) if np.any((k <= y) == is_lower_tail))
    probabilities = (
        stats.betabinom.pmf(k, n, alpha, beta) * ((k <= y) == is_lower_tail) for k in tail_counts
    )
    return sum(probabilities, np.zeros(np.broadcast(y, n, alpha, beta).shape))


def _compute_discrete_weibull_mean(p: Any, power: Any) -> Any:
    """Sum P(Y ≥ k) over k, approximating the tail by the Euler–Maclaurin formula."""
    rate, end = -np.log(p), _EXACT_TERM_COUNT + 0.5
    head = sum(np.exp(-rate * k**power) for k in range(1, _EXACT_TERM_COUNT + 1))
    exponent = rate * end**power
    log_full_integral = special.gammaln(1 + 1 / power) - np.log(rate) / power
    integral = np.exp(log_full_integral + np.log(special.gammaincc(1 / power, exponent)))
    return head + integral - np.nan_to_num(power * exponent * np.exp(-exponent)) / end / 24


_DISCRETE_WEIBULL_LOG_CCDF = "(y + 1)^power * log(p)"

DISCRETE = {
    "bernoulli": Distribution(
        ("p",),
        "times(y, log(p)) + times(1 - y, log1m(p))",
        mean="p",
        sample=lambda rng, p: rng.binomial(1, p),
        support=UNIT,
        is_discrete=True,
        has_fast_builtin=True,
        fused_variants={"inv_logit": "bernoulli_logit"},
    ),
    "binomial": make_count_distribution(
        ("n", "p"),
        "lchoose(n, y) + times(y, log(p)) + times(n - y, log1m(p))",
        mean="n * p",
        sample=lambda rng, n, p: rng.binomial(n.astype(int), p),
        tail_functions=(
            lambda y, n, p: special.bdtr(np.minimum(y, n), n.astype(int), p),
            lambda y, n, p: special.bdtrc(np.minimum(y, n), n.astype(int), p),
        ),
        nonnegative_expressions=("p", "1 - p"),
        fused_variants={"inv_logit": "binomial_logit"},
    ),
    "beta_binomial": make_count_distribution(
        ("n", "alpha", "beta"),
        "lchoose(n, y) + lgamma(y + alpha) - lgamma(alpha) + lgamma(n - y + beta) - lgamma(beta)"
        " + lgamma(alpha + beta) - lgamma(n + (alpha + beta))",
        mean="n * alpha / (alpha + beta)",
        sample=lambda rng, n, alpha, beta: rng.binomial(n.astype(int), rng.beta(alpha, beta)),
        tail_functions=(
            partial(_sum_beta_binomial_tail, True),
            partial(_sum_beta_binomial_tail, False),
        ),
        nonnegative_expressions=("alpha", "beta"),
    ),
    "poisson": make_count_distribution(
        ("rate",),
        "times(y, log(rate)) - rate - lgamma(y + 1)",
        mean="rate",
        sample=lambda rng, rate: rng.poisson(rate),
        tail_functions=(special.pdtr, special.pdtrc),
        nonnegative_expressions=("rate",),
        exposure_parameters=("rate",),
        fused_variants={"exp": "poisson_log"},
    ),
    "neg_binomial_2": make_count_distribution(
        ("rate", "size"),
        # This form has no cancellation as `size` grows and the distribution tends to Poisson.
        "lchoose(y + size - 1, y) + times(y, log(rate)) - y * log(size)"
        " - (y + size) * log1p(rate / size)",
        mean="rate",
        sample=lambda rng, rate, size: rng.poisson(rng.gamma(size, rate / size)),
        tail_functions=(
            lambda y, rate, size: special.betainc(size, y + 1, size / (size + rate)),
            lambda y, rate, size: special.betainc(y + 1, size, rate / (size + rate)),
        ),
        nonnegative_expressions=("rate", "size"),
        exposure_parameters=("rate", "size"),
        costly_vector_parameters=("size",),
        fused_variants={"exp": "neg_binomial_2_log"},
        fused_parameter_index=0,
    ),
    "discrete_weibull": make_count_distribution(
        ("p", "power"),
        "y^power * log(p) + log1m_exp(((y + 1)^power - y^power) * log(p))",
        mean=_compute_discrete_weibull_mean,
        quantile=lambda z_score, p, power: np.floor(
            (special.log_ndtr(-z_score) / np.log(p)) ** (1 / power)
        ),
        log_tails=(f"log1m_exp({_DISCRETE_WEIBULL_LOG_CCDF})", _DISCRETE_WEIBULL_LOG_CCDF),
        nonnegative_expressions=("power", "1 - p"),
        is_stan_builtin=False,
    ),
}
