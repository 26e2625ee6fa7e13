"""Continuous distributions."""

from typing import Any

import numpy as np
from scipy import special
lazy from scipy import stats

from formulastan.families.distributions.distribution import (
    Distribution,
    invert_continuous_cdf,
    make_quantile_function,
)
from formulastan.intervals import POSITIVE, UNIT, Interval

_Z = "((y - location) / scale)"
_LOG_SQRT_2PI = "0.5 * log(2 * pi())"


def _format_normal_tails(z_score: str) -> tuple[str, str]:
    return f"log_normal_cdf({z_score})", f"log_normal_cdf(-{z_score})"


def _format_tails_from_log_ccdf(text: str) -> tuple[str, str]:
    return f"log1m_exp({text})", text


def _format_tails_from_log_cdf(text: str) -> tuple[str, str]:
    return text, f"log1m_exp({text})"


def _format_offset_normal_tails(z_score: str, log_excess: str, is_added: bool) -> tuple[str, str]:
    """Return the log CDF and log CCDF of a normal CDF plus or minus exp(`log_excess`)."""
    add, subtract = (f"{name}({{}}, {log_excess})" for name in ("log_sum", "log_diff_exp"))
    log_cdf, log_ccdf = f"std_normal_lcdf({z_score})", f"std_normal_lcdf(-{z_score})"
    return (add if is_added else subtract).format(log_cdf), (subtract if is_added else add).format(
        log_ccdf
    )


def _compute_unit_exponential_quantile(z_score: Any) -> Any:
    return -special.log_ndtr(-z_score)


def _get_skew_normal() -> Any:
    return stats.skewnorm


def _compute_skew_normal_cdf(z_score: Any, skewness: Any) -> Any:
    # SciPy fails on a scalar skewness with a matrix of scores.
    z_score, skewness = np.broadcast_arrays(z_score, skewness)
    return _get_skew_normal().cdf(z_score.ravel(), skewness.ravel()).reshape(z_score.shape)


def _sample_skew_normal(rng: np.random.Generator, location: Any, scale: Any, skewness: Any) -> Any:
    half_normal, normal = np.abs(rng.normal(size=scale.shape)), rng.normal(size=scale.shape)
    return location + scale * (skewness * half_normal + normal) / np.hypot(1, skewness)


def _compute_asym_laplace_quantile(z_score: Any, location: Any, scale: Any, tau: Any) -> Any:
    lower_tail = (special.log_ndtr(z_score) - np.log(tau)) / (1 - tau)
    upper_tail = (np.log1p(-tau) - special.log_ndtr(-z_score)) / tau
    return location + scale * np.where(lower_tail < 0, lower_tail, upper_tail)


def _compute_von_mises_quantile(z_score: Any, location: Any, concentration: Any) -> Any:
    """Compute the quantile, with the CDF starting at the angle opposite `location`."""
    probability = np.clip(special.ndtr(z_score), 1e-12, 1 - 1e-12)
    offset = invert_continuous_cdf(
        lambda y, kappa: stats.vonmises.cdf(y, kappa), CIRCLE, probability, concentration
    )
    return _wrap_angle(location + offset)


def _wrap_angle(angle: Any) -> Any:
    return (angle + np.pi) % (2 * np.pi) - np.pi


CIRCLE = Interval(-np.pi, np.pi)

_compute_beta_quantile = make_quantile_function(special.betaincinv, special.betainccinv)
_compute_gamma_quantile = make_quantile_function(special.gammaincinv, special.gammainccinv)
_compute_t_quantile = make_quantile_function(special.stdtrit, lambda df, p: -special.stdtrit(df, p))
_compute_skew_quantile = make_quantile_function(
    lambda skewness, p: _get_skew_normal().ppf(p, skewness),
    lambda skewness, p: -_get_skew_normal().ppf(p, -skewness),
)

# A shape of exactly 0, which is the Gumbel distribution, would divide by 0.
_XI = "(shape + 1e-12)"
_LOG_GEV = f"(log1p({_XI} * {_Z}) / {_XI})"
_CLAMPED_GEV = f"(log1p(fmax({_XI} * {_Z}, 1e-15 - 1)) / {_XI})"

CONTINUOUS = {
    "normal": Distribution(
        ("location", "scale"),
        f"-0.5 * square({_Z}) - log(scale) - {_LOG_SQRT_2PI}",
        mean="location",
        sample=lambda rng, location, scale: rng.normal(location, scale),
        quantile=lambda z_score, location, scale: location + scale * z_score,
        log_tails=_format_normal_tails(_Z),
        nonnegative_expressions=("scale",),
        has_fast_builtin=True,
    ),
    "student_t": Distribution(
        ("df", "location", "scale"),
        "lgamma((df + 1) / 2) - lgamma(df / 2) - 0.5 * log(df * pi()) - log(scale)"
        f" - (df + 1) / 2 * log1p(square({_Z}) / df)",
        mean="location",
        sample=lambda rng, df, location, scale: location + scale * rng.standard_t(df),
        quantile=lambda z_score, df, location, scale: (
            location + scale * _compute_t_quantile(z_score, df)
        ),
        tail_functions=(
            lambda y, df, location, scale: special.stdtr(df, (y - location) / scale),
            lambda y, df, location, scale: special.stdtr(df, (location - y) / scale),
        ),
        has_fast_builtin=True,
    ),
    "skew_normal": Distribution(
        ("location", "scale", "skewness"),
        f"-0.5 * square({_Z}) + log_normal_cdf(skewness * {_Z}) - log(scale) + 0.5 * log(2 / pi())",
        mean="location + scale * skewness * sqrt(2 / pi() / (1 + square(skewness)))",
        sample=_sample_skew_normal,
        quantile=lambda z_score, location, scale, skewness: (
            location + scale * _compute_skew_quantile(z_score, skewness)
        ),
        tail_functions=(
            lambda y, location, scale, skewness: _compute_skew_normal_cdf(
                (y - location) / scale, skewness
            ),
            lambda y, location, scale, skewness: _compute_skew_normal_cdf(
                (location - y) / scale, -skewness
            ),
        ),
        has_fast_builtin=True,
    ),
    "exp_mod_normal": Distribution(
        ("location", "scale", "rate"),
        f"log(rate) + log_tilted_cdf({_Z}, rate * scale)",
        mean="location + 1 / rate",
        sample=lambda rng, location, scale, rate: (
            rng.normal(location, scale) + rng.exponential(1 / rate)
        ),
        log_tails=_format_offset_normal_tails(
            _Z,
            "0.5 * square(rate * scale) - rate * (y - location)"
            f" + std_normal_lcdf({_Z} - rate * scale)",
            is_added=False,
        ),
        nonnegative_expressions=("scale", "rate"),
        has_fast_builtin=True,
    ),
    "asym_laplace": Distribution(
        ("location", "scale", "tau"),
        "log(tau) + log1m(tau) - log(scale)"
        f" - 0.5 * abs({_Z}) - (tau - 0.5) * (y - location) / scale",
        mean="location + scale * (1 - 2 * tau) / (tau * (1 - tau))",
        quantile=_compute_asym_laplace_quantile,
        log_tails=(
            f"(1 - tau) * fmin({_Z}, 0) + log(tau - (1 - tau) * expm1(-tau * fmax({_Z}, 0)))",
            f"log(1 - tau - tau * expm1((1 - tau) * fmin({_Z}, 0))) - tau * fmax({_Z}, 0)",
        ),
        nonnegative_expressions=("scale", "tau", "1 - tau"),
        is_stan_builtin=False,
    ),
    "gen_extreme_value": Distribution(
        ("location", "scale", "shape"),
        f"-log(scale) - (1 + shape) * {_LOG_GEV} - exp(-{_LOG_GEV})",
        mean=lambda location, scale, shape: (
            location
            + scale
            * np.select(
                [shape >= 1, np.abs(shape) < 1e-8],
                [np.inf, np.euler_gamma],
                (special.gamma(1 - shape) - 1) / shape,
            )
        ),
        quantile=lambda z_score, location, scale, shape: (
            location - scale * special.boxcox(_compute_unit_exponential_quantile(-z_score), -shape)
        ),
        log_tails=_format_tails_from_log_cdf(f"-exp(fmin(-{_CLAMPED_GEV}, 700))"),
        has_variable_support=True,
        bounds=lambda location, scale, shape: (
            np.where(shape > 0, location - np.divide(scale, shape), -np.inf),
            np.where(shape < 0, location - np.divide(scale, shape), np.inf),
        ),
        nonnegative_expressions=("scale",),
        is_stan_builtin=False,
    ),
    "lognormal": Distribution(
        ("location", "scale"),
        f"-0.5 * square((log(y) - location) / scale) - log(scale) - log(y) - {_LOG_SQRT_2PI}",
        mean="exp(location + square(scale) / 2)",
        sample=lambda rng, location, scale: rng.lognormal(location, scale),
        quantile=lambda z_score, location, scale: np.exp(location + scale * z_score),
        log_tails=_format_normal_tails("((log(y) - location) / scale)"),
        support=POSITIVE,
        nonnegative_expressions=("scale",),
    ),
    "shifted_lognormal": Distribution(
        ("location", "scale", "shift"),
        "-0.5 * square((log(y - shift) - location) / scale) - log(scale) - log(y - shift)"
        f" - {_LOG_SQRT_2PI}",
        mean="shift + exp(location + square(scale) / 2)",
        quantile=lambda z_score, location, scale, shift: shift + np.exp(location + scale * z_score),
        log_tails=_format_normal_tails("((log(fmax(y - shift, 1e-300)) - location) / scale)"),
        bounds=lambda location, scale, shift: (shift, np.inf),
        support=POSITIVE,
        nonnegative_expressions=("scale",),
        is_stan_builtin=False,
    ),
    "gamma": Distribution(
        ("alpha", "rate"),
        "alpha * log(rate) - lgamma(alpha) + (alpha - 1) * log(y) - rate * y",
        mean="alpha / rate",
        sample=lambda rng, alpha, rate: rng.gamma(alpha, 1 / rate),
        quantile=lambda z_score, alpha, rate: _compute_gamma_quantile(z_score, alpha) / rate,
        tail_functions=(
            lambda y, alpha, rate: special.gammainc(alpha, rate * y),
            lambda y, alpha, rate: special.gammaincc(alpha, rate * y),
        ),
        support=POSITIVE,
    ),
    "exponential": Distribution(
        ("rate",),
        "log(rate) - rate * y",
        mean="1 / rate",
        quantile=lambda z_score, rate: _compute_unit_exponential_quantile(z_score) / rate,
        log_tails=_format_tails_from_log_ccdf("-rate * y"),
        support=POSITIVE,
        nonnegative_expressions=("rate",),
    ),
    "weibull": Distribution(
        ("power", "scale"),
        "log(power) - log(y) + power * log(y / scale) - exp(power * log(y / scale))",
        mean="scale * tgamma(1 + 1 / power)",
        quantile=lambda z_score, power, scale: (
            scale * _compute_unit_exponential_quantile(z_score) ** (1 / power)
        ),
        log_tails=_format_tails_from_log_ccdf("-exp(power * log(y / scale))"),
        support=POSITIVE,
        nonnegative_expressions=("power",),
    ),
    "frechet": Distribution(
        ("power", "scale"),
        "log(power) - log(y) + power * log(scale / y) - exp(power * log(scale / y))",
        mean="scale * tgamma(1 - 1 / power)",
        quantile=lambda z_score, power, scale: (
            scale * _compute_unit_exponential_quantile(-z_score) ** (-1 / power)
        ),
        log_tails=_format_tails_from_log_cdf("-exp(power * log(scale / y))"),
        support=POSITIVE,
        nonnegative_expressions=("power",),
    ),
    "inv_gaussian": Distribution(
        ("mu", "precision"),
        "0.5 * log(precision) - 1.5 * log(y) - precision * square(y / mu - 1) / (2 * y)"
        f" - {_LOG_SQRT_2PI}",
        mean="mu",
        sample=lambda rng, mu, precision: rng.wald(mu, precision),
        log_tails=_format_offset_normal_tails(
            "(sqrt(precision / y) * (y / mu - 1))",
            "2 * precision / mu + std_normal_lcdf(-sqrt(precision / y) * (y / mu + 1))",
            is_added=True,
        ),
        support=POSITIVE,
        nonnegative_expressions=("mu",),
        is_stan_builtin=False,
    ),
    "beta": Distribution(
        ("alpha", "beta"),
        "(alpha - 1) * log(y) + (beta - 1) * log1m(y) - log_beta(alpha, beta)",
        mean="alpha / (alpha + beta)",
        sample=lambda rng, alpha, beta: rng.beta(alpha, beta),
        quantile=_compute_beta_quantile,
        tail_functions=(
            lambda y, alpha, beta: special.betainc(alpha, beta, y),
            lambda y, alpha, beta: special.betaincc(alpha, beta, y),
        ),
        support=UNIT,
        nonnegative_expressions=("alpha", "beta"),
    ),
    "von_mises": Distribution(
        ("location", "concentration"),
        "concentration * cos(y) * cos(location) + concentration * sin(y) * sin(location)"
        " - log_modified_bessel_first_kind(0, concentration) - log(2 * pi())",
        mean="location",
        sample=lambda rng, location, concentration: rng.vonmises(location, concentration),
        quantile=_compute_von_mises_quantile,
        support=CIRCLE,
        nonnegative_expressions=("concentration",),
    ),
}
