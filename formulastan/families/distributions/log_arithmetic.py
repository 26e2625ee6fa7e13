"""NumPy implementations of the log-scale functions that densities call."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special


def log_diff_exp(larger: Any, smaller: Any) -> Any:
    with np.errstate(all="ignore"):
        return np.where(smaller >= larger, -np.inf, larger + log1m_exp(smaller - larger))


def log1m_exp(x: Any) -> Any:
    return np.where(x < -1, np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def log_between(log_cdf_a: Any, log_ccdf_a: Any, log_cdf_b: Any, log_ccdf_b: Any) -> Any:
    """Compute log(F(b) − F(a)) as log(F(b) S(a) − F(a) S(b)), which is stable in both tails."""
    return log_diff_exp(log_cdf_b + log_ccdf_a, log_cdf_a + log_ccdf_b)


def log_tilted_cdf(x: Any, k: Any) -> Any:
    """Compute k² / 2 − k x + log Φ(x − k), avoiding the cancellation at large k."""
    with np.errstate(all="ignore"):
        scaled = np.log(special.erfcx((k - x) / np.sqrt(2)) / 2) - x**2 / 2
        return np.where(k > x, scaled, k * (k / 2 - x) + special.log_ndtr(x - k))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "log_normal_cdf": special.log_ndtr,
    "log_tilted_cdf": log_tilted_cdf,
    "std_normal_lcdf": special.log_ndtr,
    "log_sum": np.logaddexp,
    "log_diff_exp": log_diff_exp,
    "log1m_exp": log1m_exp,
    "log_between": log_between,
    "log_beta": special.betaln,
    "log_modified_bessel_first_kind": lambda order, x: np.log(special.ive(order, x)) + x,
    "multiply": lambda matrix, vector: np.einsum("...k,...k", matrix, vector[:, None]),
}
"""The functions that supplement `STAN_FUNCTIONS`, by their names in expressions."""
