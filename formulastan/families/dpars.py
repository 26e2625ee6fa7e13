"""Distributional parameters that several families share, with brms's default priors."""

from formulastan.families.family import Dpar
from formulastan.families.links import POSITIVE_LINKS, PROBABILITY_LINKS
from formulastan.intervals import POSITIVE, REAL, UNIT, Interval

LOCATION_LINKS = ("identity", "log", "inverse", "softplus", "squareplus")


def make_location_dpar(
    links: tuple[str, ...] = LOCATION_LINKS, initial_value: str = "mean(y)"
) -> Dpar:
    return Dpar("mu", REAL, links, initial_value)


def make_probability_dpar(
    initial_value: str, extra_links: tuple[str, ...] = ("identity", "log")
) -> Dpar:
    return Dpar("mu", UNIT, (*PROBABILITY_LINKS, *extra_links), initial_value)


def make_positive_dpar(
    name: str, initial_value: str, prior: str = "gamma(0.01, 0.01)", intercept_prior: str = ""
) -> Dpar:
    return Dpar(name, POSITIVE, POSITIVE_LINKS, initial_value, prior, intercept_prior)


def make_sigma_dpar(initial_value: str = "sd(y)") -> Dpar:
    return make_positive_dpar("sigma", initial_value, "student_t(3, 0, response_scale)")


def make_nu_dpar(initial_value: str) -> Dpar:
    return Dpar(
        "nu", Interval(1), ("logm1", "identity"), initial_value, "gamma(2, 0.1)", "normal(2.7, 0.8)"
    )


def make_unit_interval_dpar(name: str, initial_value: str = "0.25") -> Dpar:
    return Dpar(name, UNIT, ("logit", "identity"), initial_value, "beta(1, 1)", "logistic(0, 1)")
