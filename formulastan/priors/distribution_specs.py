"""The distributions available for priors, in Stan's parameterizations."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy  # It loads scipy.stats when that is first used.

from formulastan.arrays import Array
from formulastan.errors import PriorError
from formulastan.intervals import Interval
from formulastan.priors.fast_distributions import Gamma, Student


@dataclass(frozen=True)
class DistributionSpec:
    """A distribution. The string fields are expressions of its parameters."""

    factory: Callable[..., Any]
    """Maps Stan's arguments to a frozen SciPy distribution, or one with its interface."""
    center: str = "0"
    sd: str = "1"
    """Like `center`, approximate and on Stan's unconstrained scale."""
    lower: str = ""
    upper: str = ""

    @property
    def parameters(self) -> list[str]:
        return list(inspect.signature(self.factory).parameters)

    @property
    def has_variable_support(self) -> bool:
        """Whether its support depends on its arguments."""
        return bool({self.lower, self.upper} & {*self.parameters})

    def get_truncation(self, bounds: Interval) -> Interval:
        """Return the `bounds` that are, or may be, tighter than the support."""
        if self.has_variable_support:
            return bounds
        return bounds.drop_implied_bounds(
            Interval(float(self.lower or "-inf"), float(self.upper or "inf"))
        )

    def check_argument_count(self, name: str, count: int) -> None:
        if count != len(self.parameters):
            raise PriorError(f"This prior is written {name}({', '.join(self.parameters)}).")

    def freeze(self, arguments: Sequence[Any]) -> Any:
        with np.errstate(all="ignore"):
            return self.factory(*(np.asarray(argument, dtype=float) for argument in arguments))


def _make_location_scale_spec(factory: Callable[..., Any]) -> DistributionSpec:
    return DistributionSpec(factory, "mu", "sigma")


def _make_positive_spec(
    factory: Callable[..., Any], center: str, sd: str = "1"
) -> DistributionSpec:
    return DistributionSpec(factory, center, sd, lower="0")


# The mean and sd of log(Gamma(alpha, 1)), by cheap approximations of digamma and trigamma.
_LOG_GAMMA = "log(alpha + 0.5) - inv(alpha)"
_LOG_GAMMA_SD = "sqrt(inv(alpha + 0.5) + inv_square(alpha))"

DISTRIBUTION_SPECS = {
    "normal": _make_location_scale_spec(lambda mu, sigma: Student(np.inf, mu, sigma)),
    "std_normal": DistributionSpec(lambda: Student(np.inf, 0, 1)),
    "student_t": _make_location_scale_spec(lambda nu, mu, sigma: Student(nu, mu, sigma)),
    "cauchy": _make_location_scale_spec(lambda mu, sigma: Student(1, mu, sigma)),
    "logistic": _make_location_scale_spec(lambda mu, sigma: scipy.stats.logistic(mu, sigma)),
    "double_exponential": _make_location_scale_spec(
        lambda mu, sigma: scipy.stats.laplace(mu, sigma)
    ),
    "gumbel": DistributionSpec(lambda mu, beta: scipy.stats.gumbel_r(mu, beta), "mu", "beta"),
    "skew_normal": DistributionSpec(
        lambda xi, omega, alpha: scipy.stats.skewnorm(alpha, xi, omega), "xi", "omega"
    ),
    "exp_mod_normal": _make_location_scale_spec(
        lambda mu, sigma, rate: scipy.stats.exponnorm(1 / (sigma * rate), mu, sigma)
    ),
    "uniform": DistributionSpec(
        lambda alpha, beta: scipy.stats.uniform(alpha, beta - alpha), lower="alpha", upper="beta"
    ),
    "exponential": _make_positive_spec(lambda beta: Gamma(1, beta), "-log(beta)"),
    "gamma": _make_positive_spec(
        lambda alpha, beta: Gamma(alpha, beta),
        f"{_LOG_GAMMA} - log(beta)",
        _LOG_GAMMA_SD,
    ),
    "inv_gamma": _make_positive_spec(
        lambda alpha, beta: Gamma(alpha, beta, -1),
        f"log(beta) - ({_LOG_GAMMA})",
        _LOG_GAMMA_SD,
    ),
    "lognormal": _make_positive_spec(
        lambda mu, sigma: scipy.stats.lognorm(sigma, scale=np.exp(mu)), "mu", "sigma"
    ),
    "chi_square": _make_positive_spec(lambda nu: Gamma(nu / 2, 0.5), "log(nu)", "sqrt(2 / nu)"),
    "inv_chi_square": _make_positive_spec(lambda nu: Gamma(nu / 2, 0.5, -1), "-log(nu)"),
    "scaled_inv_chi_square": _make_positive_spec(
        lambda nu, sigma: Gamma(nu / 2, nu * sigma * abs(sigma) / 2, -1), "2 * log(sigma)"
    ),
    "weibull": _make_positive_spec(
        lambda alpha, sigma: scipy.stats.weibull_min(alpha, scale=sigma), "log(sigma)", "inv(alpha)"
    ),
    "frechet": _make_positive_spec(
        lambda alpha, sigma: scipy.stats.invweibull(alpha, scale=sigma), "log(sigma)", "inv(alpha)"
    ),
    "rayleigh": _make_positive_spec(lambda sigma: scipy.stats.rayleigh(scale=sigma), "log(sigma)"),
    "pareto": DistributionSpec(
        lambda y_min, alpha: scipy.stats.pareto(alpha, scale=y_min),
        "log(y_min / alpha)",
        lower="y_min",
    ),
    "pareto_type_2": DistributionSpec(
        lambda mu, scale, alpha: scipy.stats.lomax(alpha, mu, scale),
        "log(scale / alpha)",
        lower="mu",
    ),
    "beta": DistributionSpec(
        lambda alpha, beta: scipy.stats.beta(alpha, beta),
        "log(alpha / beta)",
        "sqrt(inv(alpha) + inv(beta))",
        lower="0",
        upper="1",
    ),
    "beta_proportion": DistributionSpec(
        lambda mu, kappa: scipy.stats.beta(mu * kappa, (1 - mu) * kappa),
        "logit(mu)",
        "inv_sqrt(kappa * mu * (1 - mu))",
        lower="0",
        upper="1",
    ),
}

# A Dirichlet vector is a vector of independent gamma variables divided by its sum.
UNIT_GAMMA = _make_positive_spec(lambda alpha: Gamma(alpha, 1), _LOG_GAMMA, _LOG_GAMMA_SD)


def compute_tail_areas(
    frozen: Any, bounds: Interval
) -> tuple[Array, Array, Callable[[Array], Array]]:
    """Return the tail areas at `bounds` and their inverse, using the nearer tail for precision."""
    if np.mean(frozen.cdf(bounds.lower)) > 0.5:
        return frozen.sf(bounds.upper), frozen.sf(bounds.lower), frozen.isf
    return frozen.cdf(bounds.lower), frozen.cdf(bounds.upper), frozen.ppf


def sample_truncated(frozen: Any, bounds: Interval, rng: np.random.Generator, shape: Any) -> Array:
    lower_area, upper_area, quantile = compute_tail_areas(frozen, bounds)
    return np.asarray(quantile(rng.uniform(lower_area, upper_area, shape)))


def compute_truncated_median(frozen: Any, bounds: Interval) -> Array:
    lower_area, upper_area, quantile = compute_tail_areas(frozen, bounds)
    return np.asarray(quantile((lower_area + upper_area) / 2))
