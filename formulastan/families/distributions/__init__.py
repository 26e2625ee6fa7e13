"""Response distributions, with Stan's names and parameterizations where Stan has them."""

from formulastan.families.distributions import com_poisson, wiener
from formulastan.families.distributions.continuous import CONTINUOUS
from formulastan.families.distributions.discrete import DISCRETE
from formulastan.families.distributions.distribution import Distribution
from formulastan.families.distributions.log_arithmetic import FUNCTIONS as _OF_ALGEBRA
from formulastan.formula.evaluate import STAN_FUNCTIONS

__all__ = ["DISTRIBUTIONS", "FUNCTIONS", "Distribution"]

DISTRIBUTIONS = {
    **CONTINUOUS,
    **DISCRETE,
    "com_poisson": com_poisson.DISTRIBUTION,
    "first_passage": wiener.DISTRIBUTION,
}

FUNCTIONS = {
    **STAN_FUNCTIONS,
    **_OF_ALGEBRA,
    "log_com_sum": com_poisson.log_com_sum,
    **{
        f"{name}_{suffix}": function
        for name, distribution in DISTRIBUTIONS.items()
        for suffix, function in distribution.log_tail_functions.items()
    },
}
"""The NumPy implementation of every function that a log density expression may call."""
