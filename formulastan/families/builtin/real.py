"""Families for any real number, and for angles."""

import math

from formulastan.families.algebra import build_expression
from formulastan.families.distributions.continuous import CIRCLE
from formulastan.families.dpars import (
    LOCATION_LINKS,
    make_location_dpar,
    make_nu_dpar,
    make_positive_dpar,
    make_sigma_dpar,
    make_unit_interval_dpar,
)
from formulastan.families.family import Dpar, Family
from formulastan.families.likelihoods.density import Density
from formulastan.families.likelihoods.support_constraint import SupportConstraint
from formulastan.families.links import PROBABILITY_LINKS
from formulastan.families.responses import ResponseType
from formulastan.families.responses.bounded import BoundedResponse
from formulastan.families.wrappers import zero_inflated
from formulastan.intervals import REAL

_ANY_LINK = (*LOCATION_LINKS, *PROBABILITY_LINKS)

gaussian = Family(
    "gaussian",
    ResponseType(),
    (make_location_dpar(_ANY_LINK), make_sigma_dpar()),
    Density("normal(mu, sigma)"),
    residual_distribution="normal",
)

student = Family(
    "student",
    ResponseType(),
    (make_location_dpar(_ANY_LINK, "median(y)"), make_sigma_dpar(), make_nu_dpar("10")),
    Density("student_t(nu, mu, sigma)"),
    residual_distribution="student",
)

# `mu` and `sigma` are the mean and the standard deviation.
_SKEW = "(alpha * sqrt(2 / pi() / (1 + square(alpha))))"
_OMEGA = f"(sigma / sqrt(1 - square({_SKEW})))"
_ALPHA = Dpar(
    "alpha",
    REAL,
    ("identity", "log", "softplus", "squareplus"),
    initial_value="3 * mean(((y - mean(y)) / sd(y))^3)",
    prior="normal(0, 4)",
    intercept_prior="normal(0, 4)",
)
skew_normal = Family(
    "skew_normal",
    ResponseType(),
    (make_location_dpar(_ANY_LINK), make_sigma_dpar(), _ALPHA),
    Density(f"skew_normal(mu - {_OMEGA} * {_SKEW}, {_OMEGA}, alpha)"),
)

exgaussian = Family(
    "exgaussian",
    ResponseType(),
    (
        make_location_dpar(),
        make_sigma_dpar("0.7 * sd(y)"),
        make_positive_dpar("beta", "0.7 * sd(y)", "gamma(1, 0.1)", "normal(1.7, 1.3)"),
    ),
    Density("exp_mod_normal(mu - beta, sigma, 1 / beta)"),
)

asym_laplace = Family(
    "asym_laplace",
    ResponseType(),
    (
        make_location_dpar(initial_value="median(y)"),
        make_sigma_dpar("0.4 * sd(y)"),
        make_unit_interval_dpar("quantile", "0.5"),
    ),
    Density("asym_laplace(mu, sigma, quantile)"),
)
zero_inflated_asym_laplace = zero_inflated(asym_laplace)

gen_extreme_value = Family(
    "gen_extreme_value",
    ResponseType(),
    (
        make_location_dpar(initial_value="median(y)"),
        make_sigma_dpar(),
        Dpar("xi", REAL, ("log1p", "identity"), "0.01", "normal(0, 2.5)", "normal(0, 4)"),
    ),
    Density("gen_extreme_value(mu, sigma, xi)"),
    support_constraint=SupportConstraint(build_expression("(y - mu) / sigma"), shape="xi"),
)

von_mises = Family(
    "von_mises",
    BoundedResponse(interval=CIRCLE, extra_values=(-math.pi, math.pi)),
    (
        make_location_dpar(("tan_half", "identity"), "atan2(mean(sin(y)), mean(cos(y)))"),
        make_positive_dpar("kappa", "2", "gamma(2, 0.01)", "normal(5, 0.8)"),
    ),
    Density("von_mises(mu, kappa)"),
)
