"""Finite mixtures of families, whose parameters are numbered by component."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from formulastan.arrays import Array
from formulastan.errors import ArgumentError, FormulaError, UnsupportedError
from formulastan.families.additions import apply_additions
from formulastan.families.family import AuxiliaryParameter, Dpar, DparAssignment, Family, FamilyLike
from formulastan.families.likelihoods.custom_cdf import CustomCDF
from formulastan.families.likelihoods.custom_density import CustomDensity
from formulastan.families.likelihoods.mixture import MixtureComponent, MixtureLikelihood
from formulastan.families.likelihoods.univariate import Univariate
from formulastan.families.links import parse_expression
from formulastan.families.registry import brmsfamily
from formulastan.families.response_spec import ResponseSpec
from formulastan.families.responses import BinaryResponse, CountResponse
from formulastan.formula.brms_formula import Formula
from formulastan.formula.syntax import Literal
from formulastan.intervals import REAL, UNIT
from formulastan.type_aliases import Scalar
from formulastan.validation import validate_call, validate_choice, validate_integer

_MAX_COMPONENTS = 50
_THETA_PRIOR = "logistic(0, 1)"


@dataclass(frozen=True, repr=False)
class Mixture(Family):
    """A finite mixture of the families in `components`."""

    reference_component: int = 0
    """The 1-based index of the component whose `theta` has no formula if all others do, or 0."""

    @classmethod
    def from_components(
        cls, components: Sequence[Family], is_ordered: bool, baseline: int = 0
    ) -> Self:
        """Build the mixture. `baseline` numbers the reference component, or is 0 for a simplex."""
        dpars, likelihoods = [], []
        for k, family in enumerate(components, start=1):
            numbered_dpars = [_number_dpar(dpar, k, is_ordered) for dpar in family.dpars]
            names = tuple(
                (old.name, new.name) for old, new in zip(family.dpars, numbered_dpars, strict=True)
            )
            log_proportion = "0" if k == baseline else f"theta{k}" if baseline else f"log(theta{k})"
            likelihoods.append(
                MixtureComponent(
                    _get_univariate_likelihood(family), names, parse_expression(log_proportion)
                )
            )
            dpars += numbered_dpars
        theta_names = [f"theta{k}" for k in range(1, len(components) + 1)]
        support = REAL if baseline else UNIT
        dpars += [Dpar(name, support, ("identity",), "0", _THETA_PRIOR) for name in theta_names]
        return cls(
            "mixture",
            components[0].response,
            tuple(dpars),
            MixtureLikelihood(tuple(likelihoods), has_predicted_proportions=bool(baseline)),
            is_log_scale=any(component.is_log_scale for component in components),
            components=tuple(components),
            reference_component=baseline,
        )

    @property
    def link_arguments(self) -> dict[str, str]:
        """Always empty, because links are selected in the components."""
        return {}

    @property
    def is_ordered(self) -> bool:
        """Whether the intercepts of the components are constrained to be in order."""
        return self.main_dpar.is_ordered

    def __call__(self, link: str | None = None, **options: Scalar | None) -> Family:
        """Return the mixture itself. Links and options belong to its components."""
        if link is not None or options:
            names = ", ".join(["link"] * (link is not None) + [*options])
            raise ArgumentError(
                f"A mixture's links and options are given to its components; got {names}."
            )
        return self

    def with_formula(self, formula: Formula) -> tuple[Family, Mapping[str, DparAssignment]]:
        """Return the mixture that `formula` implies, and the right-hand side of each parameter."""
        theta_names = [f"theta{k}" for k in range(1, len(self.components) + 1)]
        assignments: dict[str, DparAssignment] = {
            name: self._validate_tie(name, rhs.value, formula)
            if isinstance(rhs, Literal) and isinstance(rhs.value, str)
            else rhs
            for name, rhs in formula.dpars.items()
        }
        unassigned = [name for name in theta_names if name not in {*assignments, *formula.params}]
        constants = [
            value for name in theta_names if isinstance(value := assignments.get(name), float)
        ]
        family = self.from_components(self.components, self.is_ordered)
        if unassigned == theta_names:
            simplex = AuxiliaryParameter(
                "theta", "simplex", len(theta_names), "theta", "dirichlet(1)", (*theta_names,)
            )
            assignments |= {name: f"theta[{k}]" for k, name in enumerate(theta_names, start=1)}
            return replace(family, auxiliaries=(simplex,)), assignments
        if len(constants) == len(theta_names) and min(constants) > 0:
            return family, assignments | dict(
                zip(theta_names, np.divide(constants, sum(constants)), strict=True)
            )
        if len(unassigned) > 1 or not unassigned or constants:
            message = (
                "mixture(): give every mixing proportion a positive number, or all but one a "
                "formula, or none either."
            )
            raise FormulaError(message, hint=f"The proportions are theta1 to {theta_names[-1]}.")
        family = self.from_components(
            self.components, self.is_ordered, baseline=theta_names.index(unassigned[0]) + 1
        )
        return family, assignments | {unassigned[0]: ""}

    def with_response_range(self, y: Array) -> Family:
        """Set the bounds of each component that depend on the response `y`."""
        components = tuple(component.with_response_range(y) for component in self.components)
        return self if components == self.components else replace(self, components=components)

    def bind_data(self, response_spec: ResponseSpec, frame: pd.DataFrame) -> Family:
        """Bind each component to the data. As in brms, `trunc()` and the like apply to each."""
        if (
            "mi" in response_spec.additions
            and len({component.response for component in self.components}) > 1
        ):
            raise UnsupportedError("mi() is not supported for components whose supports differ.")
        for response in {component.response for component in self.components} - {self.response}:
            replace(response_spec, response=response).build_arrays(
                frame, ["y"]
            )  # Validates the support.
        components = [
            apply_additions(component.bind_data(response_spec, frame), response_spec)
            for component in self.components
        ]
        _check_mixable(components)
        bound = self.from_components(components, self.is_ordered, self.reference_component)
        return replace(self, dpars=bound.dpars, likelihood=bound.likelihood)

    def _validate_tie(self, name: str, target_name: str, formula: Formula) -> str:
        """Validate the constraint `name = "target_name"`, and return `target_name`."""
        base_names = {
            self.get_dpar(display_name).name.rstrip("0123456789")
            for display_name in (name, target_name)
        }
        if len(base_names) > 1 or base_names & {"mu", "theta"}:
            message = f"{name!r} cannot be tied to {target_name!r}."
            raise FormulaError(message, hint="Ties join such parameters as sigma1 and sigma2.")
        if (
            target_name in {*formula.dpars, *formula.params}
            or self.get_dpar(target_name).constant is not None
        ):
            message = f"{name!r} can be tied only to a parameter with no formula, constant or tie."
            raise FormulaError(message, hint=f"nlf() can compute it from {target_name}.")
        return target_name

    def __repr__(self) -> str:
        return f"mixture({', '.join(map(repr, self.components))})"


@validate_call()
def mixture(
    *families: FamilyLike,
    flist: Sequence[FamilyLike] | None = None,
    nmix: int | Sequence[int] = 1,
    order: str | bool | None = None,
) -> Mixture:
    """Build a finite mixture of families.

    The parameters are numbered by component (`mu1`, `sigma1`, ...), and the mixing proportions
    are `theta1`, `theta2` and so on.

    Parameters
    ----------
    *families : Family or str
        The components. They must be all binary, all counts or all continuous.
    flist : sequence of Family or str, optional
        Further components, which follow `families`.
    nmix : int or sequence of int, default 1
        The number of copies of each family: one number for all, or one for each.
    order : {"mu", "none"} or bool, optional
        "mu" or True constrains the components' intercepts to increase. That is the default if
        all components are the same family.

    Returns
    -------
    Family

    Examples
    --------
    >>> mixture("poisson", nmix=2)
    mixture(poisson(link='log'), poisson(link='log'))
    """
    resolved = [brmsfamily(family) for family in (*families, *(flist or ()))]
    counts = [
        validate_integer("nmix", count, maximum=_MAX_COMPONENTS)
        for count in np.ravel(nmix).tolist()
    ]
    if len(counts) not in (1, len(resolved)):
        message = f"mixture(): nmix needs one number, or {len(resolved)}; got {len(counts)}."
        raise ArgumentError(message)
    repeats = np.broadcast_to(counts, len(resolved))
    components = [
        family for family, count in zip(resolved, repeats, strict=True) for _ in range(count)
    ]
    if len(components) < 2:
        raise ArgumentError(f"mixture() needs at least two components; got {len(components)}.")
    _check_mixable(resolved)
    if order is None:
        order = len({family.name for family in resolved}) == 1
    if not isinstance(order, bool):
        order = validate_choice(order, ["mu", "none"], "order") == "mu"
    return Mixture.from_components(components, order)


def _get_univariate_likelihood(family: Family) -> Univariate:
    if isinstance(family.likelihood, CustomDensity):
        return CustomCDF(family.likelihood)
    if family.auxiliaries or not isinstance(family.likelihood, Univariate):
        raise UnsupportedError(f"The {family.name} family is not supported in a mixture.")
    return family.likelihood


def _check_mixable(families: Sequence[Family]) -> None:
    for family in families:
        _get_univariate_likelihood(family)
    for response_type in (CountResponse, BinaryResponse):
        if len({isinstance(family.response, response_type) for family in families}) > 1:
            raise ArgumentError(
                "A mixture's families must be all binary, all counts or all continuous; got "
                f"{', '.join(family.name for family in families)}."
            )


def _number_dpar(dpar: Dpar, component_number: int, is_ordered: bool) -> Dpar:
    """Return `dpar` as a parameter of the given mixture component."""
    numbered = replace(
        dpar,
        name=f"{dpar.name}{component_number}",
        alias=dpar.alias and f"{dpar.alias}{component_number}",
        component=component_number,
    )
    if dpar.name == "shape":  # In a mixture, brms uses this prior for negbinomial too.
        return replace(numbered, prior="gamma(0.01, 0.01)")
    if not dpar.takes_main_formula:
        return numbered
    prior = dpar.intercept_prior or (
        f"student_t(3, mu{component_number}_linear_centre, mu{component_number}_linear_scale)"
    )
    return replace(numbered, shares_main_formula=True, intercept_prior=prior, is_ordered=is_ordered)
