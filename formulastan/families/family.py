"""The definition of a family and of its distributional parameters."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import pandas as pd

from formulastan.arrays import Array
from formulastan.errors import FormulaError
from formulastan.families.likelihood import Likelihood
from formulastan.families.likelihoods.support_constraint import SupportConstraint
from formulastan.families.links import LINKS, Link
from formulastan.families.response_spec import ResponseSpec
from formulastan.families.responses import ResponseType
from formulastan.formula import syntax
from formulastan.formula.brms_formula import Formula
from formulastan.intervals import Interval
from formulastan.type_aliases import Scalar
from formulastan.validation import validate_choice

DparAssignment = syntax.Node | float | str
"""A parameter's formula, its constant, or the Stan variable that it equals.

The empty string marks the reference component of a mixture's proportions.
"""

type FamilyLike = Family | str | tuple[Family | str, str] | list[str]
"""A family, its name, or a (family, link) pair."""


@dataclass(frozen=True)
class Dpar:
    """A distributional parameter."""

    name: str
    """The identifier in the likelihood and in Stan. It never contains text from the user."""
    support: Interval
    links: tuple[str, ...]
    """The allowed links. The first is the one in use."""
    initial_value: str
    """The initial value for optimization: an R expression of `y`, `N` and the addition terms."""
    prior: str = ""
    """The default prior of the parameter without a formula, or of an identity-link intercept."""
    intercept_prior: str | None = ""
    """The default prior of its intercept. "" selects the generic default, and None is flat."""
    constant: float | None = None
    """The fixed value, unless the user gives the parameter a formula or another constant."""
    alias: str = ""
    """The user-facing name, if it differs from `name`."""
    shares_main_formula: bool = False
    """Whether the main formula applies to it, as to `mu`, unless it has its own."""
    standardized_prior_scale: float | None = None
    """If set, a coefficient's default prior is normal(0, this value / sd of its column)."""
    upper_bound_name: str = ""
    """The name of a data-dependent upper bound in the prior table, such as "min_Y"."""
    fixed_reason: str = ""
    """If set, the parameter accepts no formula or constant, and this is the reason."""
    component: int = 0
    """The 1-based index of its mixture component, or 0 outside a mixture."""
    is_ordered: bool = False
    """Whether its intercept must exceed that of the previous mixture component."""

    @property
    def display_name(self) -> str:
        """The name that formulas and draws use."""
        return self.alias or self.name

    @property
    def link_argument(self) -> str:
        """The keyword argument of the family that selects its link."""
        return "link" if self.takes_main_formula else f"link_{self.display_name}"

    @property
    def takes_main_formula(self) -> bool:
        """Whether the main formula predicts it, unless it has a separate one."""
        return self.name == "mu" or self.shares_main_formula

    @property
    def link(self) -> Link:
        """The selected link, which is the first of `links`."""
        return LINKS[self.links[0]]

    def with_link(self, link: object, family_name: str) -> Dpar:
        """Select `link`, which must be one of `links`. `family_name` is for the error message."""
        selected = validate_choice(
            link, self.links, f"link for {self.display_name} of the {family_name} family"
        )
        return replace(self, links=(selected, *(name for name in self.links if name != selected)))


@dataclass(frozen=True)
class AuxiliaryParameter:
    """A vector or matrix parameter of the likelihood, which cannot have a formula."""

    name: str
    """The identifier in Stan and in the likelihood, where its shape is (draws, labels)."""
    stan_type: Literal["simplex", "cholesky_factor_corr"]
    size: int
    class_: str
    prior: str
    labels: tuple[str, ...]
    """The draw labels. For a matrix, those of its strict lower triangle in row-major order."""
    group: str = ""
    """The `group` column of the prior table."""


@dataclass(frozen=True)
class Family:
    """A response distribution with its link functions.

    Call a family to select its links: `cumulative("probit")`, `gaussian(link_sigma="softplus")`.
    """

    name: str
    response: ResponseType
    dpars: tuple[Dpar, ...]
    likelihood: Likelihood
    auxiliaries: tuple[AuxiliaryParameter, ...] = ()
    arguments: tuple[tuple[str, Any], ...] = ()
    """The arguments that it was called with, except links, as plain values."""
    is_log_scale: bool = False
    """Whether `mu` is the location of log(y), which then scales the default priors."""
    residual_distribution: Literal["", "normal", "student"] = ""
    """The distribution of y - mu if the family is additive, which allows correlated residuals."""
    unbound_family: Family | None = None
    """The family before it was bound to a model's data and addition terms."""
    components: tuple[Family, ...] = ()
    """The components of a mixture."""
    support_constraint: SupportConstraint | None = None
    """The factor that reparameterizes the prior of a shape that has no formula and no bounds."""

    def __call__(self, link: str | None = None, **options: Scalar | None) -> Family:
        """Return a copy of the family with other links or options.

        Parameters
        ----------
        link : str, optional
            The link of the main parameter, `mu`. Defaults to the current link.
        **options : str or float
            `link_<dpar>`, the link of another parameter, such as `link_sigma`; `threshold`
            ("flexible", "equidistant" or "sum_to_zero") for ordinal families; `hurdle`, the
            hurdle category of a hurdle ordinal family; `refcat`, the reference of unordered
            categories; `success_value`, `failure_value`, `stay_value` and `scale` for
            `selection_beta_binomial`. Any other keyword raises `ArgumentError`.

        Returns
        -------
        Family

        Examples
        --------
        >>> cumulative("probit", threshold="equidistant")
        cumulative(link='probit')
        """
        if self.unbound_family:
            return self.unbound_family(link, **options)
        links = self.link_arguments
        for option in options:
            validate_choice(option, [*links, *self.option_names], f"argument of {self.name}()")
        requested = {"link": link, **options}
        dpars = tuple(
            dpar
            if requested.get(dpar.link_argument) is None
            else dpar.with_link(requested[dpar.link_argument], self.name)
            for dpar in self.dpars
        )
        other_options = {key: value for key, value in options.items() if key not in links}
        arguments = tuple((dict(self.arguments) | other_options).items())
        return replace(self, dpars=dpars, arguments=arguments).with_options(**other_options)

    @property
    def link_arguments(self) -> dict[str, str]:
        """The link in use for each link argument, such as {"link": "logit"}."""
        return {dpar.link_argument: dpar.links[0] for dpar in self.dpars}

    @property
    def option_names(self) -> tuple[str, ...]:
        """The names of the accepted arguments, except links."""
        return self.response.option_names

    def with_options(self, **options: Any) -> Family:
        """Return a copy with the arguments in `option_names` applied."""
        return replace(self, response=self.response.with_options(**options))

    def with_formula(self, formula: Formula) -> tuple[Family, Mapping[str, DparAssignment]]:
        """Return the family adapted to `formula`, and the assignment of each parameter."""
        for name, rhs in formula.dpars.items():
            if isinstance(rhs, syntax.Literal) and isinstance(rhs.value, str):
                message = f"{name} = {rhs} ties two parameters, which only a mixture can do."
                raise FormulaError(message, hint=f"A formula has a '~', as in '{name} ~ x'.")
        return self, formula.dpars

    def bind_data(self, response_spec: ResponseSpec, frame: pd.DataFrame) -> Family:
        """Return the family with its data-dependent state, such as a parameter per category."""
        return self

    def with_response_range(self, y: Array) -> Family:
        """Set any bounds that depend on `y`, the responses being fitted. Otherwise return self."""
        return self

    def with_fixed_hurdle(self, hurdle: str | None) -> Family:
        """Fix the hurdle category at `hurdle`, the `hurdle_category` of an earlier fit."""
        if hurdle is None:
            return self
        return replace(self, response=self.response.with_fixed_hurdle(hurdle))

    def with_dpar(self, name: str, **changes: Any) -> Family:
        """Return a copy in which the parameter `name` has the field values in `changes`."""
        dpars = (replace(dpar, **changes) if dpar.name == name else dpar for dpar in self.dpars)
        return replace(self, dpars=tuple(dpars))

    @property
    def main_dpar(self) -> Dpar:
        """The first parameter to which the main formula applies."""
        return next(dpar for dpar in self.dpars if dpar.takes_main_formula)

    def get_dpar(self, display_name: str) -> Dpar:
        """Return the parameter called `display_name`, or raise `ArgumentError`."""
        dpars = {dpar.display_name: dpar for dpar in self.dpars}
        if display_name == "mu" == self.main_dpar.name:
            return self.main_dpar
        return dpars[validate_choice(display_name, dpars, f"parameter of the {self.name} family")]

    def __repr__(self) -> str:
        return f"{self.name}(link={self.main_dpar.links[0]!r})"
