"""Families for positive responses, such as amounts and durations."""

from dataclasses import replace

from formulastan.arrays import Array
from formulastan.families.cox import CoxFamily, CoxLikelihood
from formulastan.families.dpars import (
    make_location_dpar,
    make_nu_dpar,
    make_positive_dpar,
    make_sigma_dpar,
    make_unit_interval_dpar,
)
from formulastan.families.family import Dpar, Family
from formulastan.families.likelihoods.density import Density
from formulastan.families.likelihoods.wiener import Wiener
from formulastan.families.links import POSITIVE_LINKS
from formulastan.families.responses.bounded import POSITIVE_RESPONSE
from formulastan.families.wrappers import hurdle
from formulastan.intervals import POSITIVE, Interval


class ShiftedFamily(Family):
    """A family with a non-decision time `ndt`, which is bounded by the smallest response."""

    def with_response_range(self, y: Array) -> Family:
        return self.with_dpar(
            "ndt", support=Interval(0, float(y[y > 0].min())), upper_bound_name="min_Y"
        )


_MEAN = Dpar("mu", POSITIVE, (*POSITIVE_LINKS, "inverse"), "mean(y)")
_LOGNORMAL_DPARS = (
    make_location_dpar(("identity", "inverse"), "mean(log(y))"),
    make_sigma_dpar("sd(log(y))"),
)
_NDT = replace(make_positive_dpar("ndt", "min(y) / 2", "uniform(0, min_Y)"), intercept_prior=None)

lognormal = Family(
    "lognormal",
    POSITIVE_RESPONSE,
    _LOGNORMAL_DPARS,
    Density("lognormal(mu, sigma)"),
    is_log_scale=True,
)
hurdle_lognormal = hurdle(lognormal)

shifted_lognormal = ShiftedFamily(
    "shifted_lognormal",
    POSITIVE_RESPONSE,
    (*_LOGNORMAL_DPARS, _NDT),
    Density("shifted_lognormal(mu, sigma, ndt)"),
    is_log_scale=True,
)

gamma = Family(
    "gamma",
    POSITIVE_RESPONSE,
    (_MEAN, make_positive_dpar("shape", "mean(y)^2 / var(y)")),
    Density("gamma(shape, shape / mu)"),
)
Gamma = gamma("inverse")
"""As in R, `Gamma()` defaults to the inverse link. The name "gamma" defaults to the log link."""
hurdle_gamma = hurdle(gamma)

exponential = Family("exponential", POSITIVE_RESPONSE, (_MEAN,), Density("exponential(1 / mu)"))

weibull = Family(
    "weibull",
    POSITIVE_RESPONSE,
    (_MEAN, make_positive_dpar("shape", "1.2 / sd(log(y))")),
    Density("weibull(shape, mu / tgamma(1 + 1 / shape))"),
)

frechet = Family(
    "frechet",
    POSITIVE_RESPONSE,
    (_MEAN, make_nu_dpar("1 + 0.7 / sd(log(y))")),
    Density("frechet(nu, mu / tgamma(1 - 1 / nu))"),
)

inverse_gaussian = Family(
    "inverse.gaussian",
    POSITIVE_RESPONSE,
    (
        replace(_MEAN, links=("1/mu^2", *_MEAN.links)),
        make_positive_dpar("shape", "1 / (mean(1 / y) - 1 / mean(y))"),
    ),
    Density("inv_gaussian(mu, shape)"),
)

cox = CoxFamily(
    "cox",
    replace(POSITIVE_RESPONSE, extra_values=(0,)),
    (Dpar("mu", POSITIVE, POSITIVE_LINKS, "2"),),
    CoxLikelihood(),
)

_FIRST_PASSAGE = Density("first_passage(bs, ndt, bias, mu)")
wiener = ShiftedFamily(
    "wiener",
    POSITIVE_RESPONSE,
    (
        make_location_dpar(("identity", "log", "softplus", "squareplus"), "4 * mean(dec) - 2"),
        make_positive_dpar(
            "bs", "2 * sqrt(mean(y) - min(y) / 2)", "gamma(1, 1)", "normal(-0.6, 1.3)"
        ),
        _NDT,
        make_unit_interval_dpar("bias", "0.5"),
    ),
    Wiener(_FIRST_PASSAGE, _FIRST_PASSAGE.with_names(bias="1 - bias", mu="-mu")),
)
