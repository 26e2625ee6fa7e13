"""Draw directly from the priors, for `sample_prior="yes"`."""

from collections.abc import Container
from dataclasses import replace

import numpy as np

from formulastan.arrays import Array
from formulastan.design.names import format_coefficient_name, make_unique
from formulastan.model import Model
from formulastan.priors.prior import Prior
from formulastan.priors.specification import PriorKey
from formulastan.terms.outputs import ParameterClass
from formulastan.terms.protocols import (
    HyperparameterSource,
    select_terms,
)
from formulastan.terms.variables import StanParameter


def draw_priors(model: Model, rng: np.random.Generator, draw_count: int) -> dict[str, Array]:
    """Return draws for each class or group that shares a proper prior, else for each member."""
    priors_by_class: dict[PriorKey, dict[PriorKey, Prior]] = {}
    for parameter in _get_parameters(model):
        for slot, prior in zip(parameter.slots, model.get_priors(parameter), strict=True):
            if not parameter.dimension:
                priors_by_class.setdefault(replace(slot.key, coef=""), {})[slot.key] = prior
    scalars = _draw_scalars(model, rng, draw_count)
    known = model.prior_table.scope.data | {
        parameter.name: values for parameter, values in scalars.items()
    }
    known |= {
        item.variable: item.constant
        for term in model.terms
        for item in term.get_likelihood_inputs()
        if item.constant
    }
    scalar_draws = {parameter.slots[0].key: values for parameter, values in scalars.items()}
    draws: dict[str, Array] = {}
    for term in select_terms(model.terms, HyperparameterSource):
        known |= (term_draws := term.draw_prior(known, rng, draw_count))
        hyperparameters = (
            hyperparameter
            for hyperparameter in term.get_hyperparameters()
            if hyperparameter.variable in term_draws
        )
        draws |= {
            f"prior_{hyperparameter.display_name}": term_draws[hyperparameter.variable]
            for hyperparameter in hyperparameters
        }
    for class_key, members in priors_by_class.items():
        if len(set(members.values())) == 1:
            members = {class_key: next(iter(members.values()))}
        for target, prior in members.items():
            if prior.has_numpy_density and prior.hyperparameters <= known.keys():
                is_drawn = target in scalar_draws
                draws[_format_column_name(target)] = (
                    scalar_draws[target] if is_drawn else prior.sample(rng, draw_count, known)
                )
    for simplex, labels in _get_simplexes(model):
        if concentrations := model.get_priors(simplex)[0].arguments:
            proportions = rng.dirichlet(np.resize(concentrations, simplex.length), draw_count)
            draws |= {
                f"prior_{label}": column
                for label, column in zip(labels, proportions.T, strict=True)
            }
    for name, (matrix, _) in _get_correlation_matrices(model).items():
        # Each correlation's marginal, from Lewandowski, Kurowicka and Joe (2009).
        (eta,) = model.get_priors(matrix)[0].arguments or ()
        shape = eta - 1 + matrix.length / 2
        draws[name] = 2 * rng.beta(shape, shape, draw_count) - 1
    return draws


def find_prior_columns(model: Model, present: Container[str]) -> dict[str, str]:
    """Map each variable to the column in `present` that holds draws from its prior.

    `b_Intercept` has none, because its prior applies to centered predictors. Thresholds have none,
    because the ordering constraint changes their prior.
    """
    labels = {output.variable: output.labels for output in model.outputs}
    candidates = [
        (label, name)
        for name, (_, matrix_labels) in _get_correlation_matrices(model).items()
        for label in matrix_labels
    ]
    candidates += [(title, f"prior_{title}") for title in model.prior_table.scope.parameters]
    candidates += [
        (label, f"prior_{label}")
        for _, simplex_labels in _get_simplexes(model)
        for label in simplex_labels
    ]
    for parameter in _get_parameters(model):
        if parameter.stan_type in ("real", "vector"):
            for label, slot in zip(labels[parameter.name], parameter.slots, strict=True):
                # A coefficient's column comes last, so it overrides the column of its class.
                candidates += [
                    (label, _format_column_name(key))
                    for key in (replace(slot.key, coef=""), slot.key)
                ]
    return {label: name for label, name in candidates if name in present}


def _get_parameters(model: Model) -> list[StanParameter]:
    return [parameter for term in model.terms for parameter in term.get_stan_parameters()]


def _draw_scalars(
    model: Model, rng: np.random.Generator, draw_count: int
) -> dict[StanParameter, Array]:
    """Draw the scalar parameters, such as `sigma`, that other priors may depend on."""
    priors = {
        parameter: model.get_priors(parameter)[0]
        for parameter in _get_parameters(model)
        if parameter.stan_type == "real"
    }
    return {
        parameter: prior.sample(rng, draw_count)
        if prior.is_free
        else np.full(draw_count, prior.constant)
        for parameter, prior in priors.items()
        if not prior.is_free or (prior.has_numpy_density and not prior.hyperparameters)
    }


def _get_simplexes(model: Model) -> list[tuple[StanParameter, tuple[str, ...]]]:
    """Return each simplex parameter with the labels of its elements."""
    simplexes = {
        parameter.name: parameter
        for parameter in _get_parameters(model)
        if parameter.stan_type == "simplex"
    }
    return [
        (simplexes[output.variable], output.labels)
        for output in model.outputs
        if output.variable in simplexes
    ]


def _get_correlation_matrices(model: Model) -> dict[str, tuple[StanParameter, tuple[str, ...]]]:
    """Return each correlation matrix and its labels, by the name of its prior column.

    Two matrices of one grouping factor get distinct names, because their sizes may differ.
    """
    matrices = [matrix for matrix in _get_parameters(model) if matrix.slots[0].key.class_ == "L"]
    labels = [
        output.labels
        for output in model.outputs
        if output.parameter_class is ParameterClass.CORRELATION
    ]
    names = make_unique(f"prior_cor_{matrix.slots[0].key.group}" for matrix in matrices)
    correlations = dict(zip(names, zip(matrices, labels, strict=True), strict=True))
    for term in model.terms:
        for parameter in term.get_stan_parameters():
            if (key := parameter.slots[0].key).class_ in ("Lrescor", "Lcortime"):
                name = _format_column_name(replace(key, class_=key.class_.removeprefix("L")))
                correlations[name] = parameter, term.get_outputs()[0].labels
    return correlations


def _format_column_name(key: PriorKey) -> str:
    """Return brms's name for the prior draws of `key`, such as `prior_sd_g__x`."""
    coefficient = "_".join(
        filter(None, [key.dpar, key.resp, key.nlpar, format_coefficient_name(key.coef)])
    )
    stem = "_".join(filter(None, ["prior", key.class_, key.group]))
    return stem + (("__" if key.group else "_") + coefficient if coefficient else "")
