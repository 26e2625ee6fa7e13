"""Separate a mixture's components, against label switching: by ordering and by initial values."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from formulastan.arrays import Array
from formulastan.compiler.ir.fragments import Reparameterization, VariableValues
from formulastan.compiler.ir.submodels import FactorData, IndependentSubmodel
from formulastan.errors import PriorError
from formulastan.intervals import REAL
from formulastan.priors.prior import Prior
from formulastan.terms.model_parameter import ModelParameter
from formulastan.terms.unconstrained_variable import UnconstrainedVariable
from formulastan.terms.variables import StanParameter

_DIRICHLET_CONCENTRATION = 8.0  # Of the Dirichlet distribution of the quantile bins' proportions.
_MIN_INTERCEPT_GAP = 1e-2

PriorsByParameter = Mapping[StanParameter, tuple[Prior, ...]]


@dataclass(frozen=True, eq=False)
class OrderedIntercepts(Reparameterization):
    """One response's intercepts, as the elements of an ordered vector."""

    template = "reparam/ordered_intercepts.stan.jinja"
    name: str
    intercepts: list[StanParameter]

    @property
    def definitions(self) -> list[str]:
        return [intercept.name for intercept in self.intercepts]

    def invert(self, values: VariableValues) -> dict[str, Array]:
        return {self.name: np.array([values[name] for name in self.definitions])}

    def get_unconstrained_variables(self) -> list[UnconstrainedVariable]:
        unconstrained = np.zeros(len(self.intercepts))
        return [
            UnconstrainedVariable(
                self.name,
                unconstrained,
                unconstrained + 1,
                lambda x: np.cumsum([x[0], *np.exp(x[1:])]),
            )
        ]


def build_ordered_intercepts(
    submodel: IndependentSubmodel, priors: PriorsByParameter
) -> Iterator[OrderedIntercepts]:
    """Yield an ordering constraint for each response that has an ordered mixture."""
    model_parameters = {
        model_parameter
        for term in submodel.terms
        for model_parameter in term.model_parameters
        if model_parameter.dpar.is_ordered
    }
    parameters = {parameter.name: parameter for parameter in priors}
    for suffix in sorted({model_parameter.resp_suffix for model_parameter in model_parameters}):
        component_roles = sorted(
            (
                model_parameter
                for model_parameter in model_parameters
                if model_parameter.resp_suffix == suffix
            ),
            key=lambda model_parameter: model_parameter.dpar.component,
        )
        intercepts = [
            intercept
            for model_parameter in component_roles
            if (intercept := parameters.get(f"Intercept{model_parameter.suffix}"))
        ]
        is_free = all(
            prior.is_free and prior.bounds == REAL
            for intercept in intercepts
            for prior in priors[intercept]
        )
        if len(intercepts) < len(component_roles) or not is_free:
            raise PriorError(
                "Ordered components each need an ordinary intercept, with no bound or constant.",
                hint="Pass order='none' to mixture(), and tell them apart by their priors.",
            )
        yield OrderedIntercepts(f"ordered_Intercept{suffix}", intercepts)


@dataclass(frozen=True, eq=False)
class MixtureInitializer:
    """Initializes each component from one quantile bin of the response, drawn anew per chain."""

    factors: list[FactorData]
    priors: Mapping[str, Prior]
    """The priors of the non-constant scalar parameters, by Stan name."""
    ordered_intercepts: list[OrderedIntercepts]

    @classmethod
    def from_submodel(
        cls, submodel: IndependentSubmodel, priors: PriorsByParameter
    ) -> MixtureInitializer | None:
        if not (
            mixture_factors := [
                factor for factor in submodel.factors if factor.family.components and len(factor)
            ]
        ):
            return None
        scalar_priors = {
            parameter.name: prior
            for parameter, (prior, *_) in priors.items()
            if parameter.stan_type == "real" and prior.is_free
        }
        return cls(mixture_factors, scalar_priors, list(build_ordered_intercepts(submodel, priors)))

    def draw_initial_values(self, rng: np.random.Generator) -> dict[str, Any]:
        """Draw one chain's initial values of the components' intercepts and scalars."""
        values: dict[str, Any] = {}
        for factor in self.factors:
            values = self._estimate_from_quantile_bins(factor, rng) | values
        for ordered in self.ordered_intercepts:
            sorted_values = np.sort(
                [values.pop(intercept.name, 0.0) for intercept in ordered.intercepts]
            )
            gaps = np.maximum(np.diff(sorted_values), _MIN_INTERCEPT_GAP)
            values[ordered.name] = np.cumsum([sorted_values[0], *gaps])
        return values

    def _estimate_from_quantile_bins(
        self, factor: FactorData, rng: np.random.Generator
    ) -> dict[str, float]:
        component_count, arrays = len(factor.family.components), factor.arrays
        rank = np.argsort(np.argsort(arrays["y"] / np.maximum(arrays.get("trials", 1), 1)))
        bin_edges = np.cumsum(
            [0, *rng.dirichlet(np.full(component_count, _DIRICHLET_CONCENTRATION))]
        ) * len(rank)
        bins = [
            factor.select_rows((rank > bin_edges[k] - 2) & (rank < bin_edges[k + 1] + 1))
            for k in range(component_count)
        ]
        model_parameters = factor.model_parameters.values()
        candidates = [
            [
                estimate_scalars(
                    [
                        model_parameter
                        for model_parameter in model_parameters
                        if model_parameter.dpar.component == k
                    ],
                    bin_data,
                    self.priors,
                )
                for bin_data in bins
            ]
            for k in range(1, component_count + 1)
        ]
        # Assign bins to components by prior density, with Gumbel noise to break ties at random.
        scores = np.array(
            [[self._compute_log_prior(estimates) for estimates in row] for row in candidates]
        )
        noise = rng.gumbel(size=scores.shape)
        _, assignment = scipy.optimize.linear_sum_assignment(
            np.nan_to_num(scores, neginf=-1e100) + noise, True
        )
        if any(model_parameter.dpar.is_ordered for model_parameter in model_parameters):
            is_decreasing = factor.family.main_dpar.link.name == "inverse"
            assignment = np.arange(component_count)[:: -1 if is_decreasing else 1]
        return {
            name: value
            for row, bin_index in zip(candidates, assignment, strict=True)
            for name, value in row[bin_index].items()
        }

    def _compute_log_prior(self, values: Mapping[str, float]) -> float:
        constant_prior_names = (name for name in values if self.priors[name].has_numpy_density)
        return sum(
            float(self.priors[name].compute_log_density(np.array(values[name])))
            for name in constant_prior_names
        )


def estimate_scalars(
    model_parameters: list[ModelParameter], factor: FactorData, priors: Mapping[str, Prior]
) -> dict[str, float]:
    """Estimate from the response those intercepts and scalars that are keys of `priors`."""
    values = {}
    for model_parameter in (
        model_parameter for model_parameter in model_parameters if not model_parameter.is_nlpar
    ):
        name, value = model_parameter.variable, factor.estimate_initial_value(model_parameter)
        if model_parameter.name in factor.links:
            name, value = (
                f"Intercept{model_parameter.suffix}",
                model_parameter.dpar.link.function(np.float64(value)),
            )
        if name in priors:
            values[name] = priors[name].bounds.get_interior_point(float(value))
    return values
