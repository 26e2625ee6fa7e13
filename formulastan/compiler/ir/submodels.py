"""The factors of the likelihood, and the submodels that hold them."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from formulastan.arrays import Array, Mask
from formulastan.design.transforms import R_FUNCTIONS
from formulastan.errors import UnsupportedError
from formulastan.families.family import Family
from formulastan.families.likelihood import Likelihood, LikelihoodFactor
from formulastan.families.links import Link, parse_expression
from formulastan.formula.evaluate import evaluate
from formulastan.intervals import REAL
from formulastan.model import Model
from formulastan.model.submodel import Submodel
from formulastan.terms.effects import (
    Centerable,
    Effect,
    IndexedCoefficient,
    LinearEffect,
    Linearizable,
    bind_rows,
)
from formulastan.terms.model_parameter import ModelParameter
from formulastan.terms.protocols import (
    Autocorrelated,
    ImputedResponse,
    select_terms,
)
from formulastan.terms.term import Term
from formulastan.terms.variables import LikelihoodInput, ThresholdInput, select_thresholds

# The Laplace approximation assumes independent rows, but autocorrelated rows carry less information
# on a group's effect. Overweighting them creates a funnel, while underweighting costs very little.
_AUTOCORRELATED_ROW_WEIGHT = 0.25


@dataclass(frozen=True, eq=False)
class FactorData:
    """A factor of the likelihood, with its data and effects restricted to its rows."""

    suffix: str
    """The suffix that distinguishes its Stan variables from those of other factors."""
    family: Family
    likelihood: Likelihood
    arrays: Mapping[str, Array]
    """The response as "y", and the addition terms."""
    model_parameters: Mapping[str, ModelParameter]
    """The model parameters that it depends on, in topological order."""
    links: Mapping[str, Link]
    """The link of each parameter that has a formula."""
    effects: tuple[Effect, ...]
    inputs: tuple[LikelihoodInput, ...]
    autoregressive_terms: tuple[Autocorrelated, ...] = ()
    """The terms that make a row depend on the responses of other rows."""

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))

    def select_rows(self, row_mask: Mask) -> FactorData:
        if row_mask.all():
            return self
        arrays = {name: array[row_mask] for name, array in self.arrays.items()}
        return replace(
            self,
            arrays=arrays,
            effects=tuple(effect.select_rows(row_mask) for effect in self.effects),
        )

    def select_effects(self, dpar: str) -> list[Effect]:
        return [effect for effect in self.effects if effect.dpar == dpar]

    def select_linear_effects(self, dpar: str) -> list[LinearEffect]:
        return [effect for effect in self.select_effects(dpar) if isinstance(effect, LinearEffect)]

    @property
    def imputed_responses(self) -> list[IndexedCoefficient]:
        """The effects that replace a response column by its partly imputed values."""
        return [
            effect
            for effect in self.effects
            if isinstance(effect, IndexedCoefficient) and effect.dpar in self.arrays
        ]

    @property
    def thresholds(self) -> list[ThresholdInput]:
        return select_thresholds(self.inputs)

    def estimate_initial_value(self, model_parameter: ModelParameter) -> float:
        """Estimate a distributional parameter from the data, strictly within its support."""
        variables = {
            name.removesuffix(model_parameter.resp_suffix): array
            for name, array in self.arrays.items()
        }
        value = evaluate(
            parse_expression(model_parameter.dpar.initial_value),
            variables | {"N": len(self)},
            R_FUNCTIONS,
        )
        return (model_parameter.dpar.support & model_parameter.dpar.link.range).get_interior_point(
            float(np.nan_to_num(value))
        )

    def linearize(self) -> FactorData:
        """Return an approximation that is linear in its coefficients, on the observed rows."""
        missing_masks = [np.isnan(self.arrays[effect.dpar]) for effect in self.imputed_responses]
        observed = self.select_rows(~np.any(missing_masks, axis=0)) if missing_masks else self
        if self.autoregressive_terms:
            weights = _AUTOCORRELATED_ROW_WEIGHT * observed.arrays.get(
                "weights", np.ones(len(observed))
            )
            observed = replace(observed, arrays={**observed.arrays, "weights": weights})
        predictor_effects = (
            effect for effect in observed.effects if effect.dpar not in self.arrays
        )
        effects = (
            effect.linearize() if isinstance(effect, Linearizable) else effect
            for effect in predictor_effects
        )
        return replace(observed, effects=tuple(effects))

    def drop_uninformative_rows(self) -> FactorData:
        """Remove the rows with zero weight, zero trials or a missing response."""
        row_mask = np.ones(len(self), dtype=bool)
        for name in self.arrays.keys() & {"weights", *self.likelihood.skip_if_zero}:
            row_mask &= self.arrays[name] > 0
        if not self.imputed_responses and np.ndim(self.arrays.get("y", 0)) == 1:
            row_mask &= ~np.isnan(self.arrays["y"])
        return self.select_rows(row_mask)


@dataclass(frozen=True, eq=False)
class IndependentSubmodel:
    """Terms and likelihood factors whose posterior is independent of the rest of the model."""

    terms: tuple[Term, ...]
    factors: tuple[FactorData, ...]

    @property
    def name(self) -> str:
        """The names of its distributional parameters, safe to print in a Stan comment."""
        estimated_terms = [
            term
            for term in self.terms
            if term.get_stan_parameters() or term.get_random_effect_blocks()
        ] or self.terms
        model_parameters = (
            model_parameter for term in estimated_terms for model_parameter in term.model_parameters
        )
        return " and ".join(
            dict.fromkeys(
                model_parameter.variable
                for model_parameter in model_parameters
                if not model_parameter.is_nlpar
            )
        )


def build_factors(model: Model) -> list[FactorData]:
    """Build the likelihood factors of all responses."""
    factors = [
        factor
        for submodel in model.submodels
        for factor in _build_response_factors(model, submodel)
    ]
    factors = [_merge_correlated_factors(model, factors)] if model.joint_likelihood else factors
    # Factors that share a column have different rows of it, so each needs its own name for it.
    use_counts = Counter(
        model_parameter
        for factor in factors
        for model_parameter in factor.model_parameters.values()
    )
    return [
        replace(
            factor,
            effects=tuple(
                effect.rename_columns(
                    "{}" + factor.suffix * (use_counts[effect.model_parameter] > 1)
                )
                for effect in factor.effects
            ),
        )
        for factor in factors
    ]


def _build_response_factors(model: Model, submodel: Submodel) -> Iterator[FactorData]:
    frame, terms = (
        model.build_submodel_frame(submodel),
        model.select_responses(submodel.formula.name).terms,
    )
    effects = [
        bind_rows(
            effect.center_columns() if isinstance(effect, Centerable) else effect,
            model.training_row_indices,
        )
        for term in terms
        for effect in term.build_effects(frame)
    ]
    effects += [
        response
        for term in select_terms(terms, ImputedResponse)
        for response in term.get_response_effects()
    ]
    arrays = submodel.response_spec.build_arrays(frame, submodel.response_spec.expressions)
    inputs = [
        likelihood_input
        for term in model.terms
        for likelihood_input in term.get_likelihood_inputs()
    ]
    for part in (
        *submodel.family.likelihood.factorize(arrays),
        *_build_support_constraints(model, submodel, arrays),
    ):
        included = part.included & (
            subset := submodel.response_spec.compute_subset_mask(model.frame)
        )
        if any(term.has_row_interactions for term in terms) and not included[subset].all():
            raise UnsupportedError(
                "A likelihood with several factors is not supported where a row's predictor "
                "depends on other rows."
            )
        dependencies = {*part.likelihood.dependencies, "y", "weights"}
        model_parameters = submodel.resolve_dependencies(dependencies)
        part_inputs = (likelihood_input.bind_factor(part) for likelihood_input in inputs)
        yield FactorData(
            (part.name and f"_{part.name}") + submodel.main_parameter.resp_suffix,
            submodel.family,
            part.likelihood,
            {name: array for name, array in part.arrays.items() if name in dependencies},
            {model_parameter.name: model_parameter for model_parameter in model_parameters},
            {
                model_parameter.name: model_parameter.dpar.link
                for model_parameter in model_parameters
                if model_parameter.name in submodel.links
            },
            tuple(effect for effect in effects if effect.model_parameter in model_parameters),
            tuple(
                likelihood_input
                for likelihood_input in part_inputs
                if likelihood_input and likelihood_input.model_parameter in model_parameters
            ),
            tuple(term for term in select_terms(terms, Autocorrelated) if term.is_autoregressive),
        ).select_rows(included)


def _build_support_constraints(
    model: Model, submodel: Submodel, arrays: Mapping[str, Array]
) -> Iterator[LikelihoodFactor]:
    """Yield a factor for the family's support constraint, if its shape is an unbounded scalar."""
    if (
        constraint := submodel.family.support_constraint
    ) is None or constraint.shape in submodel.rhs_by_parameter:
        return
    variable, y = submodel.model_parameters[constraint.shape].variable, arrays["y"]
    (shape,) = (
        parameter
        for term in model.terms
        for parameter in term.get_stan_parameters()
        if parameter.name == variable
    )
    (prior,) = model.get_priors(shape)
    if prior.is_free and prior.bounds == REAL:
        row_mask = ~np.isin(y, submodel.family.likelihood.point_mass_values)
        yield LikelihoodFactor(replace(constraint, prior=prior), {"y": y}, row_mask, "range")


def _merge_correlated_factors(model: Model, factors: list[FactorData]) -> FactorData:
    """Merge correlated responses into one factor, qualifying each name by its response."""
    assert model.joint_likelihood is not None
    arrays: dict[str, Array] = {}
    model_parameters: dict[str, ModelParameter] = {}
    links: dict[str, Link] = {}
    inputs: dict[str, LikelihoodInput] = {}
    effects = []
    for submodel, factor in zip(model.submodels, factors, strict=True):
        names = {
            name: submodel.qualify_name(name) for name in (*factor.arrays, *factor.model_parameters)
        }
        arrays |= {names[name]: array for name, array in factor.arrays.items()}
        model_parameters |= {
            names[name]: replace(model_parameter, is_qualified=True)
            for name, model_parameter in factor.model_parameters.items()
        }
        links |= {names[name]: link for name, link in factor.links.items()}
        effects += [effect.qualify_names(names) for effect in factor.effects]
        inputs |= {
            likelihood_input.variable: replace(
                likelihood_input, name=submodel.qualify_name(likelihood_input.name)
            )
            for likelihood_input in factor.inputs
        }
    all_inputs = (*inputs.values(), *model.shared_inputs)
    autoregressive_terms = tuple(term for factor in factors for term in factor.autoregressive_terms)
    return FactorData(
        "",
        factor.family,
        model.joint_likelihood,
        arrays,
        model_parameters,
        links,
        (*effects,),
        all_inputs,
        autoregressive_terms,
    )
