"""The definition of a distribution, and generic quantile functions."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special
lazy from scipy.optimize import elementwise

from formulastan.arrays import Array
from formulastan.intervals import REAL, Interval

Function = Callable[..., Any]


@dataclass(frozen=True)
class Distribution:
    """A distribution. Its strings are expressions of `y` and `parameters`, for NumPy and Stan."""

    parameters: tuple[str, ...]
    log_density: str
    mean: str | Function
    sample: Function | None = None
    """Takes a NumPy generator, then the parameters. If None, inverse transform sampling is used."""
    quantile: Function | None = None
    """Takes a standard normal score, then the parameters. If None, the CDF is inverted."""
    log_tails: tuple[str, str] | None = None
    """log P(Y ≤ y) and log P(Y > y)."""
    tail_functions: tuple[Function, Function] | None = None
    """Instead of `log_tails`: P(Y ≤ y) and P(Y > y) in NumPy, where Stan has built-in CDFs."""
    support: Interval = REAL
    has_variable_support: bool = False
    """Whether the parameters restrict the support."""
    bounds: Function | None = None
    """Takes the parameters, and returns the open interval to which they restrict the support."""
    is_discrete: bool = False
    nonnegative_expressions: tuple[str, ...] = ()
    """Expressions that must be non-negative for the density to be defined."""
    exposure_parameters: tuple[str, ...] = ()
    """The parameters that `rate()` multiplies."""
    is_stan_builtin: bool = True
    has_fast_builtin: bool = False
    """Whether Stan's built-in density is as fast as vector arithmetic."""
    costly_vector_parameters: tuple[str, ...] = ()
    """The parameters that make the built-in density the faster form if they vary by row."""
    fused_variants: dict[str, str] = field(default_factory=dict)
    """Stan's variants with a built-in inverse link, keyed by that inverse link."""
    fused_parameter_index: int = -1
    """The index of the parameter to which those variants apply the inverse link."""

    @property
    def log_tail_functions(self) -> dict[str, Function]:
        """The log CDF and log CCDF in NumPy, keyed by Stan's suffixes "lcdf" and "lccdf"."""
        if not self.tail_functions:
            return {}
        cdf, ccdf = self.tail_functions
        return {"lcdf": lambda *x: np.log(cdf(*x)), "lccdf": lambda *x: np.log(ccdf(*x))}


def make_quantile_function(inverse_cdf: Function, inverse_ccdf: Function) -> Function:
    """Build a quantile function of a normal score that evaluates the nearer tail, for precision.

    Both inverses take the distribution's parameters, then a probability.
    """

    def quantile(z_score: Any, *parameters: Any) -> Array:
        z_score, *arrays = np.broadcast_arrays(z_score, *parameters)
        result = np.empty(z_score.shape)
        for in_tail, inverse in ((z_score < 0, inverse_cdf), (~(z_score < 0), inverse_ccdf)):
            probability = special.ndtr(-np.abs(z_score[in_tail]))
            result[in_tail] = inverse(*(array[in_tail] for array in arrays), probability)
        return result

    return quantile


def compute_normal_score(log_cdf: Any, log_ccdf: Any) -> Any:
    """Return the standard normal quantile of a CDF value, computed from the nearer tail."""
    tail_score = special.ndtri_exp(np.minimum(log_cdf, log_ccdf))
    return np.where(log_cdf < log_ccdf, tail_score, -tail_score)


def invert_continuous_cdf(
    compute_score: Function, support: Interval, z_score: Any, *parameters: Any
) -> Array:
    """Solve `compute_score(y, *parameters) = z_score` for y. The score must increase with y."""

    def compute_residual(unconstrained: Any, z_score: Any, *parameters: Any) -> Any:
        actual_score = compute_score(support.constrain(unconstrained), *parameters)
        return np.clip(actual_score, -1e3, 1e3) - z_score

    with np.errstate(all="ignore"):
        arguments = (z_score, *parameters)
        bracket = elementwise.bracket_root(compute_residual, -1.0, 1.0, args=arguments).bracket
        root = elementwise.find_root(
            compute_residual, bracket, args=arguments, tolerances={"fatol": 1e-10}
        )
    return np.asarray(support.constrain(root.x))


def invert_discrete_cdf(compute_score: Function, z_score: Any, *parameters: Any) -> Array:
    """Find the smallest count y with `compute_score(y, *parameters) >= z_score`, by bisection."""
    z_score = np.broadcast_arrays(z_score, *parameters)[0]
    lower, upper = np.full(z_score.shape, -1.0), np.ones(z_score.shape)
    for _ in range(52):
        if not (is_below := compute_score(upper, *parameters) < z_score).any():
            break
        lower = np.where(is_below, upper, lower)
        upper = np.where(is_below, 2 * upper, upper)
    while (upper - lower > 1).any():
        middle = np.ceil((lower + upper) / 2)
        is_below = (compute_score(middle, *parameters) < z_score) & (middle < upper)
        lower, upper = np.where(is_below, middle, lower), np.where(is_below, upper, middle)
    return upper
