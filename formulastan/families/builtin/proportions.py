"""Families for proportions."""

from dataclasses import replace

from formulastan.families.dpars import make_positive_dpar, make_probability_dpar
from formulastan.families.family import Family
from formulastan.families.likelihoods.density import Density
from formulastan.families.likelihoods.extended_beta import ExtendedBeta
from formulastan.families.responses.bounded import PROPORTION_RESPONSE
from formulastan.families.wrappers import zero_inflated, zero_one_inflated

_DPARS = (
    make_probability_dpar("mean(y)"),
    make_positive_dpar("phi", "mean(y) * (1 - mean(y)) / var(y)"),
)
_BETA = Density("beta(mu * phi, (1 - mu) * phi)")

Beta = Family("beta", PROPORTION_RESPONSE, _DPARS, _BETA)
zero_inflated_beta = zero_inflated(Beta)
zero_one_inflated_beta = zero_one_inflated(Beta)

xbeta = Family(
    "xbeta",
    replace(PROPORTION_RESPONSE, extra_values=(0, 1)),
    (*_DPARS, make_positive_dpar("kappa", "0.1")),
    ExtendedBeta(_BETA, Density("beta((1 - mu) * phi, mu * phi)")),
)
