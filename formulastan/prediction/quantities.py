"""Quantities that are evaluated for each draw and row: parameters, means, draws, log densities."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial, wraps
from typing import Concatenate

import numpy as np

from formulastan.arrays import Array
from formulastan.errors import ArgumentError, UnsupportedError, warn
from formulastan.families.likelihood import EvaluationContext, Likelihood
from formulastan.families.likelihoods.density import Density
from formulastan.families.links import substitute_inverse_links
from formulastan.formula.syntax import Name, Node, find_names
from formulastan.model import Model
from formulastan.prediction.support import OUTSIDE_SUPPORT
from formulastan.validation import validate_choice


@dataclass(frozen=True)
class Quantity:
    """A function of the model's parameters and data, with its dependencies."""

    compute: Callable[[EvaluationContext, tuple[int, int]], Array]
    """Takes the evaluation context of a chunk and its shape, (draw_count, row_count).

    In addition to the likelihood's inputs, the context has the row indices, as "positions".
    """
    dependencies: Collection[str]
    """The distributional parameters, the response "y" and the addition terms that it needs."""
    parts: tuple[Quantity, ...] = ()
    """The operands for each response, in order. The context has their results as "parts"."""
    labels: tuple[str, ...] = ()
    """The labels along the third axis of the result, if it has one."""
    is_probability: bool = False
    """Whether the third axis holds the probabilities of categories."""
    expression: Node | None = None
    """The same function as an expression of the linear predictors, if it has one."""

    def get_headings(self, response: str = "") -> list[str]:
        """Return a table heading for each label, qualified by the name `response` if given."""
        if self.is_probability:
            return [f"P({response or 'Y'} = {label})" for label in self.labels]
        return [f"{response}: {label}" if response else label for label in self.labels]


def for_each_response[**P](
    build: Callable[Concatenate[Model, P], Quantity],
) -> Callable[Concatenate[Model, P], Quantity]:
    """Apply `build` to each response, and stack responses and categories along the third axis."""

    @wraps(build)
    def build_stacked(model: Model, /, *args: P.args, **kwargs: P.kwargs) -> Quantity:
        quantities = [build(part, *args, **kwargs) for part in model.response_models]
        if len(quantities) == 1:
            return quantities[0]
        pairs = zip(quantities, model.responses, strict=True)
        labels = tuple(
            label for quantity, name in pairs for label in quantity.get_headings(name) or [name]
        )
        return replace(_combine_responses(np.dstack, quantities), labels=labels)

    return build_stacked


def combine_quantities(function: Callable[..., Array], *operands: Quantity) -> Quantity:
    """Apply `function` to `operands` in one pass, so they share the draws of new levels."""
    ends = np.cumsum([len(operand.parts) for operand in operands])

    def compute(values: EvaluationContext, shape: tuple[int, int]) -> Array:
        parts = values.arrays.get("parts", [])
        operand_parts = (
            parts[end - len(operand.parts) : end]
            for operand, end in zip(operands, ends, strict=True)
        )
        contexts = (
            replace(values, arrays={**values.arrays, "parts": part}) for part in operand_parts
        )
        return function(
            *(
                operand.compute(context, shape)
                for operand, context in zip(operands, contexts, strict=True)
            )
        )

    dependencies = [name for operand in operands for name in operand.dependencies]
    parts = tuple(part for operand in operands for part in operand.parts)
    return Quantity(compute, dependencies, parts, operands[0].labels)


def _combine_responses(combine: Callable[[list[Array]], Array], parts: list[Quantity]) -> Quantity:
    return Quantity(lambda values, _: combine(values.arrays["parts"]), (), tuple(parts))


@for_each_response
def build_parameter(
    model: Model, dpar: str | None, transform: bool, nlpar: str | None = None
) -> Quantity:
    """Build the quantity for `dpar`, by default the main parameter, or for `nlpar`."""
    derived = model.family.likelihood.derived_quantities
    if (
        nlpar is None
        and dpar in (None, "mu")
        and (per_category := _build_category_predictors(model, transform))
    ):
        return per_category
    if nlpar is not None and dpar is not None:
        raise ArgumentError(f"Pass dpar or nlpar, not both; got dpar={dpar!r}, nlpar={nlpar!r}.")
    if dpar is None and nlpar is None and model.family.components:
        raise ArgumentError(
            "A mixture has no single predictor.", hint="Name one, as in dpar='mu1'."
        )
    if nlpar is not None:
        name = model.submodel.get_model_parameter(nlpar, is_nlpar=True).name
    elif (
        dpar is not None
        and dpar in derived
        and (transform or dpar not in model.submodel.model_parameters)
    ):
        node = derived[dpar]
        return Quantity(
            lambda values, _: values.evaluate(node),
            [variable.text for variable in find_names(node)],
        )
    else:
        dpar_names = [candidate.display_name for candidate in model.family.dpars]
        if dpar not in (None, "mu"):
            validate_choice(
                dpar, [*dpar_names, *derived], f"parameter of the {model.family.name} family"
            )
        name = (model.family.main_dpar if dpar is None else model.family.get_dpar(dpar)).name
    if not transform:
        return build_linear_predictor(name)
    expression = substitute_inverse_links(Name(name), model.links)
    return Quantity(lambda values, _: values.evaluate(Name(name)), [name], expression=expression)


def build_linear_predictor(name: str) -> Quantity:
    """Build the quantity for the linear predictor of the parameter `name`."""
    return Quantity(lambda values, _: values.arrays[name], [name], expression=Name(name))


def _build_category_predictors(model: Model, transform: bool) -> Quantity | None:
    """Build the main predictor of each category or threshold, or None if a row has only one."""
    parameters, link = model.submodel.model_parameters.values(), model.family.main_dpar.link
    summands = {
        model_parameter.display_name: ["mu", model_parameter.name]
        for model_parameter in parameters
        if model_parameter.threshold_number
    }
    if model.response_spec.response.has_category_axis:
        summands |= {
            model_parameter.display_name: [model_parameter.name]
            for model_parameter in parameters
            if model_parameter.dpar.shares_main_formula
        }

    def compute(values: EvaluationContext, shape: tuple[int, int]) -> Array:
        predictors = []
        for names in summands.values():
            total = sum((values.arrays[name] for name in names), np.zeros(shape))
            predictors.append(
                link.invert(total) if transform and names[0] in values.links else total
            )
        return np.dstack(predictors)

    dependencies = [name for names in summands.values() for name in names]
    return Quantity(compute, dependencies, labels=tuple(summands)) if summands else None


@for_each_response
def build_mean(model: Model, dpar: str | None = None, nlpar: str | None = None) -> Quantity:
    """Build the expected response, or `dpar` or `nlpar` after the inverse link."""
    if dpar is not None or nlpar is not None:
        return build_parameter(model, dpar, True, nlpar)
    likelihood = model.family.likelihood
    mean = likelihood.mean_expression if isinstance(likelihood, Density) else None
    quantity = Quantity(
        lambda context, _: (context.joint_likelihood or likelihood).compute_mean(context),
        likelihood.mean_dependencies,
        expression=None if mean is None else substitute_inverse_links(mean, model.links),
    )
    if not (response_type := model.response_spec.response).has_category_axis:
        return quantity
    return replace(
        quantity, labels=response_type.categories, is_probability=not response_type.has_columns
    )


def build_numeric_mean(model: Model, purpose: str) -> Quantity:
    """Build a scalar mean, coding ordered categories as 0, 1, ..., which suffices for variances."""
    response_type, quantity = model.response_spec.response, build_mean(model)
    if not response_type.has_category_axis:
        return quantity
    if not response_type.thresholds:
        raise ArgumentError(f"{purpose} is not defined for categories that have no order.")
    warn(f"{purpose} takes the categories to be evenly spaced numbers, which they may not be.")
    return Quantity(
        lambda *arguments: quantity.compute(*arguments) @ np.arange(len(quantity.labels)),
        quantity.dependencies,
    )


def build_response_draw(model: Model, rng: np.random.Generator) -> Quantity:
    """Build a draw from the posterior predictive distribution."""
    if model.joint_likelihood:
        quantity = _build_joint_quantity(
            model, lambda joint, context, shape: joint.sample(context, rng, shape), []
        )
        return replace(quantity, labels=tuple(model.responses))
    return _build_independent_draw(model, rng)


@for_each_response
def _build_independent_draw(model: Model, rng: np.random.Generator) -> Quantity:
    likelihood, decode = model.family.likelihood, model.response_spec.response.decode
    return Quantity(
        lambda context, shape: decode(
            (context.joint_likelihood or likelihood).sample(context, rng, shape)
        ),
        likelihood.sample_dependencies,
        labels=model.response_spec.response.columns,
    )


@for_each_response
def build_observed_response(model: Model) -> Quantity:
    """Build the observed response, coded like predictive draws and equal in every draw."""
    response_type = model.response_spec.response
    return Quantity(
        lambda context, _: response_type.decode(context.arrays["y"])[None, :],
        ["y"],
        labels=response_type.columns,
    )


def build_residual(model: Model, method: str, type: str, rng: np.random.Generator) -> Quantity:
    """Build the observed minus the predicted response, divided by its SD for type "pearson"."""
    is_pearson = validate_choice(type, ["ordinary", "pearson"], "type of residual") == "pearson"
    responses = (submodel.response_spec.response for submodel in model.submodels)
    if any(
        response_type.has_category_axis and not response_type.has_columns
        for response_type in responses
    ):
        hint = "Compare predict() with the data, or use pp_check()."
        raise ArgumentError("Categories cannot be subtracted to give residuals.", hint=hint)
    methods = {
        "posterior_predict": lambda: build_response_draw(model, rng),
        "posterior_epred": lambda: build_mean(model),
        "posterior_linpred": lambda: build_parameter(model, None, transform=False),
    }

    def compute_residual(y: Array, predicted: Array, *simulated: Array) -> Array:
        with np.errstate(all="ignore"):
            return (y - predicted) / (simulated[0].std(axis=0, ddof=1) if is_pearson else 1)

    predicted = methods[validate_choice(method, methods, "method")]()
    simulated = [build_response_draw(model, rng)] * is_pearson
    return combine_quantities(
        compute_residual, build_observed_response(model), predicted, *simulated
    )


def build_log_lik(model: Model) -> Quantity:
    """Build the pointwise log likelihood, jointly over all responses."""
    if any("sdy" in submodel.response_spec.expressions for submodel in model.submodels):
        message = "The log likelihood of a response with mi(sdy) is not supported."
        raise UnsupportedError(message, hint="Choose another response with resp.")
    if model.joint_likelihood:
        dependencies = ["y", "weights"]
        return _build_joint_quantity(
            model, lambda joint, context, _: _compute_log_lik(joint, context), dependencies
        )
    if len(model.submodels) > 1:
        return _combine_responses(
            lambda parts: np.sum(parts, axis=0),
            [build_log_lik(submodel) for submodel in model.response_models],
        )
    likelihood = model.family.likelihood
    dependencies = [*likelihood.dependencies, "y", "weights", OUTSIDE_SUPPORT]
    return Quantity(
        lambda context, _: _compute_log_lik(context.joint_likelihood or likelihood, context),
        dependencies,
    )


def _compute_log_lik(likelihood: Likelihood, values: EvaluationContext) -> Array:
    """Return the weighted log density: -inf where there is none, and 0 for a weight of 0.

    The density is undefined where a link takes a parameter out of its range. Stan rejects such a
    point, which gives it no density either.
    """
    with np.errstate(all="ignore"):
        log_density = likelihood.compute_log_density(values)
        has_no_density = np.isnan(log_density) | (values.arrays.get(OUTSIDE_SUPPORT, 0) > 0)
        if has_no_density.any():
            log_density = np.where(has_no_density, -np.inf, log_density)
        if (weights := values.arrays.get("weights")) is None:
            return log_density
        return np.asarray(np.where(weights == 0, 0.0, weights * log_density))


def build_membership(model: Model, log: bool) -> Quantity:
    """Build the posterior probability of each mixture component, or its log."""
    likelihood = model.family.likelihood
    if not (components := model.family.components):
        raise ArgumentError(f"The {model.family.name} family is not a mixture.")
    transform = np.asarray if log else np.exp
    dependencies = [*likelihood.dependencies, "y"]
    labels = tuple(f"P(K = {k + 1} | Y)" for k in range(len(components)))
    return Quantity(
        lambda context, _: transform(likelihood.compute_log_memberships(context)),
        dependencies,
        labels=labels,
    )


def _build_joint_quantity(
    model: Model,
    compute: Callable[[Likelihood, EvaluationContext, tuple[int, int]], Array],
    dependencies: list[str],
) -> Quantity:
    """Build a quantity of the joint likelihood, whose inputs each response computes separately."""
    joint, keys, parts = model.joint_likelihood, [], []
    assert joint is not None
    for submodel in model.submodels:
        input_names = [
            *submodel.family.likelihood.dependencies,
            *{*dependencies} & {*submodel.response_spec.expressions},
        ]
        keys += [submodel.qualify_name(name) for name in input_names]
        parts.append(Quantity(partial(_stack_inputs, input_names), input_names))

    def compute_joint(values: EvaluationContext, shape: tuple[int, int]) -> Array:
        inputs = (array for part in values.arrays["parts"] for array in np.moveaxis(part, -1, 0))
        arrays = {**values.arrays, **dict(zip(keys, inputs, strict=True))}
        return compute(joint, EvaluationContext(arrays, {}), shape)

    return Quantity(compute_joint, (), tuple(parts))


def _stack_inputs(names: list[str], values: EvaluationContext, shape: tuple[int, int]) -> Array:
    """Evaluate `names`, and stack them to shape (draw_count, row_count, len(names))."""
    arrays = [np.broadcast_to(values.evaluate(Name(name)), shape) for name in names]
    return np.moveaxis(np.stack(arrays), 0, -1)
