"""Hurdle and zero-inflated variants of any family."""

from dataclasses import replace

from formulastan.errors import ArgumentError
from formulastan.families.dpars import make_unit_interval_dpar
from formulastan.families.family import Family
from formulastan.families.likelihoods.censoring import ZeroTruncated
from formulastan.families.likelihoods.hurdle import OrdinalHurdle
from formulastan.families.likelihoods.inflation import Inflated
from formulastan.families.likelihoods.univariate import Univariate
from formulastan.families.responses import CountResponse
from formulastan.families.responses.bounded import (
    PROPORTION_RESPONSE,
    BoundedResponse,
    is_continuous,
)
from formulastan.families.responses.ordered import OrdinalResponse


def hurdle(family: Family) -> Family:
    """Add a hurdle: the response is 0 with probability `hu`, and otherwise nonzero from `family`.

    Parameters
    ----------
    family : Family
        A continuous, count or ordinal family. A count family is truncated at zero.

    Returns
    -------
    Family
        The family "hurdle_<name>", with the additional parameter `hu`.

    Examples
    --------
    >>> hurdle(weibull())
    hurdle_weibull(link='log')
    """
    if (
        isinstance(response := _validate_family(family).response, OrdinalResponse)
        and not response.has_hurdle
    ):
        return replace(
            family,
            name=f"hurdle_{family.name}",
            response=replace(response, has_hurdle=True),
            dpars=(*family.dpars, make_unit_interval_dpar("hu", "(sum(y) + 0.5) / (N + 1)")),
            likelihood=OrdinalHurdle(family.likelihood),
        )
    base = _get_base_likelihood(family, "hurdle")
    return _add_point_masses(
        family, "hurdle", Inflated(ZeroTruncated(base) if base.is_discrete else base, "hu")
    )


def zero_inflated(family: Family) -> Family:
    """Add zero inflation: the response is 0 with probability `zi`, and otherwise from `family`.

    Parameters
    ----------
    family : Family
        A continuous or count family.

    Returns
    -------
    Family
        The family "zero_inflated_<name>", with the additional parameter `zi`.

    Examples
    --------
    >>> zero_inflated(geometric("sqrt"))
    zero_inflated_geometric(link='sqrt')
    """
    return _add_point_masses(
        family, "zero_inflated", Inflated(_get_base_likelihood(family, "zero_inflated"), "zi")
    )


def zero_one_inflated(family: Family) -> Family:
    """Add point masses at 0 and 1, with total probability `zoi`, of which `coi` is at 1.

    Parameters
    ----------
    family : Family
        A family for proportions, such as `Beta()`.

    Returns
    -------
    Family
        The family "zero_one_inflated_<name>", with the additional parameters `zoi` and `coi`.

    Examples
    --------
    >>> zero_one_inflated(Beta("probit"))
    zero_one_inflated_beta(link='probit')
    """
    base = _get_base_likelihood(family, "zero_one_inflated")
    if family.response != PROPORTION_RESPONSE:
        raise ArgumentError(f"zero_one_inflated() is for proportions, and not for {family.name}.")
    return _add_point_masses(family, "zero_one_inflated", Inflated(base, "zoi", "coi"))


WRAPPERS = {wrapper.__name__: wrapper for wrapper in (hurdle, zero_inflated, zero_one_inflated)}
"""The wrappers, keyed by the prefix that they add to a family's name."""


def _validate_family(family: Family) -> Family:
    if not isinstance(family, Family):
        raise ArgumentError(f"{family!r} is not a family.", hint="Make one with brmsfamily().")
    return family


def _get_base_likelihood(family: Family, wrapper_name: str) -> Univariate:
    """Return the likelihood to inflate, or raise if `wrapper_name` does not apply to `family`."""
    base, response = _validate_family(family).likelihood, family.response
    if (
        not isinstance(base, Univariate)
        or isinstance(base, Inflated)
        or not (is_continuous(response) or type(response) is CountResponse)
    ):
        raise ArgumentError(f"{wrapper_name}() cannot be applied to the {family.name} family.")
    return base


def _add_point_masses(family: Family, wrapper_name: str, likelihood: Inflated) -> Family:
    response = family.response
    if isinstance(response, BoundedResponse):
        response = replace(response, extra_values=likelihood.point_mass_values)
    return replace(
        family,
        name=f"{wrapper_name}_{family.name}",
        response=response,
        dpars=(*family.dpars, *map(make_unit_interval_dpar, likelihood.inflation_dpars)),
        likelihood=likelihood,
        residual_distribution="",
    )
