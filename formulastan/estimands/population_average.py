"""Average an expected value over the distribution of group-level effects, within each draw."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import special

from formulastan.arrays import Array
from formulastan.errors import ArgumentError, UnsupportedError
from formulastan.estimands.integrated_terms import (
    Covariance,
    IntegratedEffect,
    IntegratedTerm,
    LoadedEffects,
    MixingKey,
    compute_covariances,
    factorize_covariance,
)
from formulastan.estimands.quadrature import (
    MAX_QUADRATURE_DIMENSION,
    build_simulation_points,
    integrate_normal,
)
from formulastan.families.likelihood import EvaluationContext
from formulastan.formula.syntax import Call, Name, Node, find_names
from formulastan.model import Model
from formulastan.prediction.predictions import EFFECTS_KEY, Predictions
from formulastan.prediction.quantities import Quantity
from formulastan.terms.autocor.arma import ARMA
from formulastan.terms.group_level import GroupLevelTerm
from formulastan.terms.nonlinear import NonlinearEffect, NonlinearTerm
from formulastan.terms.protocols import HasGroupLevels, select_terms
from formulastan.type_aliases import Names
from formulastan.validation import validate_choice

_EXPONENTIAL_LINKS = ("log", "logm1", "log1p")
_RECIPROCAL_LINKS = ("inverse", "1/mu^2")


def integrate_group_effects(
    predictions: Predictions, quantity: Quantity, integrate_groups: bool | Names
) -> tuple[Predictions, Quantity]:
    """Return predictions and a quantity that average over the effects of `integrate_groups`.

    `integrate_groups` is True for every grouping factor, or their names. All the effects of those
    factors are integrated, whatever `re_formula` selected, and their grouping columns are not
    read, except by mm(). `quantity` must be deterministic: a mean, a parameter or a predictor.
    """
    terms = _select_integrated_terms(predictions.model, integrate_groups)
    if not terms:
        return predictions, quantity
    _reject_row_interactions(predictions)
    integrated_terms = tuple(
        IntegratedTerm(terms[term.number])
        if isinstance(term, GroupLevelTerm) and term.number in terms
        else term
        for term in predictions.terms
    )
    predictions = replace(predictions, terms=integrated_terms)
    if not quantity.parts:
        return predictions, _build_average(predictions.model, quantity)
    models = predictions.model.response_models
    parts = (
        _build_average(models[index % len(models)], part)
        for index, part in enumerate(quantity.parts)
    )
    return predictions, replace(quantity, parts=tuple(parts))


def _select_integrated_terms(
    model: Model, integrate_groups: bool | Names
) -> dict[int, GroupLevelTerm]:
    """Validate `integrate_groups`, and return the terms that it selects, by their numbers."""
    terms = [term for term in model.terms if isinstance(term, GroupLevelTerm)]
    groups = [term.group.name for term in terms]
    param_groups = [
        name
        for term in select_terms(model.terms, HasGroupLevels)
        if not isinstance(term, GroupLevelTerm)
        for name in term.get_grouping_columns()
    ]
    match integrate_groups:
        case bool() | np.bool_():
            names = [*groups, *param_groups] if integrate_groups else []
        case str():
            names = [integrate_groups]
        case Collection() if not isinstance(integrate_groups, Mapping):
            names = list(integrate_groups)
        case _:
            raise ArgumentError(
                "integrate_groups must be True, False or names of grouping factors; "
                f"got {integrate_groups!r}."
            )
    for name in names:
        if name in param_groups:
            raise UnsupportedError(f"integrate_groups does not support param(per={name!r}).")
        validate_choice(name, groups, "grouping factor for integrate_groups")
    return {term.number: term for term in terms if term.group.name in names}


def _reject_row_interactions(predictions: Predictions) -> None:
    for term in predictions.terms:
        if isinstance(term, ARMA):
            raise UnsupportedError(
                "integrate_groups does not support predictions that depend on the residuals of "
                "other rows.",
                hint="Pass incl_autocor=False.",
            )
        if isinstance(term, NonlinearTerm) and term.has_row_interactions:
            raise UnsupportedError(
                "integrate_groups does not support a non-linear formula with functions of whole "
                "vectors."
            )


def _build_average(model: Model, quantity: Quantity) -> Quantity:
    return replace(quantity, compute=_PopulationAverage(model, quantity).compute, expression=None)


@dataclass(frozen=True, eq=False)
class _PopulationAverage:
    """The expectation of a quantity of one response over the effects of the integrated terms."""

    model: Model
    quantity: Quantity
    mixing_scales: dict[tuple[bytes, int, int], Array] = field(default_factory=dict)
    """A cache of simulated scales, since quantiles of the chi-square distribution are slow."""

    def compute(self, context: EvaluationContext, shape: tuple[int, int]) -> Array:
        effects: LoadedEffects = context.arrays[EFFECTS_KEY]
        integrated_effects = [
            (effect, draws) for effect, draws in effects if isinstance(effect, IntegratedEffect)
        ]
        if not integrated_effects:
            return self.quantity.compute(context, shape)
        names = list(dict.fromkeys(effect.dpar for effect, _ in integrated_effects))
        degrees_of_freedom: dict[tuple[str, int] | None, Array] = {
            effect.mixing_key: draws["df"]
            for effect, draws in integrated_effects
            if effect.mixing_key
        }
        is_linear = not any(isinstance(effect, NonlinearEffect) for effect, _ in effects)
        link = _find_closed_form(self.quantity.expression, names) if is_linear else None
        if link == "identity":
            return self.quantity.compute(context, shape)
        for effect, _ in integrated_effects:
            self._check_existence(effect, context)
        covariances = compute_covariances(integrated_effects, context)
        if degrees_of_freedom or len(names) > MAX_QUADRATURE_DIMENSION:
            return self._simulate_average(context, shape, covariances, degrees_of_freedom)
        if link:
            (name,) = names
            mean, variance = context.arrays[name], covariances[None][name, name]
            equivalent = mean + variance / 2 if link == "log" else mean / np.sqrt(1 + variance)
            return self._evaluate(context, shape, {name: equivalent - mean})
        factor = factorize_covariance(covariances[None], names)
        return integrate_normal(
            lambda node: self._evaluate(context, shape, _compute_shifts(names, factor, node)),
            len(names),
        )

    def _evaluate(
        self, context: EvaluationContext, shape: tuple[int, int], shifts: Mapping[str, Array]
    ) -> Array:
        """Evaluate the quantity with `shifts` added to the linear predictors."""
        arrays = {**context.arrays}
        arrays |= {name: arrays[name] + shift for name, shift in shifts.items()}
        shifted = replace(context, arrays=arrays)
        effects: LoadedEffects = arrays[EFFECTS_KEY]
        nonlinear_names = {
            effect.dpar for effect, _ in effects if isinstance(effect, NonlinearEffect)
        }
        for name in filter(nonlinear_names.__contains__, context.links):  # In dependency order.
            summands = (
                effect.predict(draws, shifted) for effect, draws in effects if effect.dpar == name
            )
            arrays[name] = sum(summands, np.zeros(shape))
        return self.quantity.compute(shifted, shape)

    def _simulate_average(
        self,
        context: EvaluationContext,
        shape: tuple[int, int],
        covariances: Mapping[MixingKey, Covariance],
        degrees_of_freedom: Mapping[MixingKey, Array],
    ) -> Array:
        """Average over quasi-random effects. A Student-t one is a normal one times a scale."""
        names = list(dict.fromkeys(name for part in covariances.values() for name, _ in part))
        points = build_simulation_points(len(names) + len(degrees_of_freedom))
        variance_scales = {
            key: self._simulate_variance_scales(df, points, len(names) + index)
            for index, (key, df) in enumerate(degrees_of_freedom.items())
        }
        total, factor = np.zeros(()), None
        for index, node in enumerate(special.ndtri(points[:, : len(names)])):
            if factor is None or variance_scales:
                covariance: Covariance = {}
                for key, part in covariances.items():
                    scale = variance_scales[key][:, [index]] if key else 1
                    for pair, entries in part.items():
                        covariance[pair] = covariance.get(pair, 0) + scale * entries
                factor = factorize_covariance(covariance, names)
            total = total + self._evaluate(context, shape, _compute_shifts(names, factor, node))
        return total / len(points)

    def _simulate_variance_scales(self, df: Array, points: Array, column: int) -> Array:
        """Transform a `column` of `points` to df / chi_square(df), shape (draw_count, points)."""
        key = (df.tobytes(), points.shape[1], column)
        if key not in self.mixing_scales:
            self.mixing_scales[key] = df / special.chdtri(df, points[:, column])
        return self.mixing_scales[key]

    def _check_existence(self, effect: IntegratedEffect, context: EvaluationContext) -> None:
        """Raise if the quantity has no finite expectation over `effect`."""
        name, link = effect.dpar, context.links[effect.dpar].name
        is_lognormal_mean = "lognormal" in self.model.family.name and {"mu", "sigma"} <= {
            *self.quantity.dependencies
        }
        # A bounded quantity has an expectation, whatever the distribution of its parameters.
        if self.quantity.is_probability:
            return
        if effect.mixing_key and effect.model_parameter.is_nlpar:
            raise UnsupportedError(
                "integrate_groups does not support Student-t effects on the non-linear parameter "
                f"{effect.model_parameter.display_name!r}, since the average may be infinite."
            )
        if link in _RECIPROCAL_LINKS:
            reason = f"the {link} link is unbounded at a linear predictor of 0"
        elif is_lognormal_mean and name == "sigma" and link == "log":
            reason = "exp(sigma^2 / 2) has an infinite mean for a lognormal sigma"
        elif effect.mixing_key and (
            link in _EXPONENTIAL_LINKS or (is_lognormal_mean and name == "mu")
        ):
            reason = "the exponential of a Student-t effect has an infinite mean"
        else:
            return
        raise ArgumentError(
            f"integrate_groups: the average over the effects of {effect.term.group.name!r} on "
            f"{effect.model_parameter.display_name!r} does not exist, since {reason}.",
            hint="re_formula='~0' gives the value for the median group.",
        )


def _compute_shifts(
    names: Sequence[str], factor: list[list[Array]], node: Array
) -> dict[str, Array]:
    """Multiply the Cholesky `factor` by the standard normal vector `node`."""
    return {
        name: np.asarray(sum(entry * value for entry, value in zip(row, node, strict=False)))
        for name, row in zip(names, factor, strict=True)
    }


def _find_closed_form(node: Node | None, names: Sequence[str]) -> str | None:
    """Return the link whose inverse, applied to the one predictor in `names`, `node` is affine in.

    The result is "identity", "log" or "probit", or None if there is no such link.
    """
    if node is None or len(names) > 1:
        return None
    predictor = Name(names[0])
    match _strip_operators(node, predictor, ("(", "+", "-", "*", "/")):
        case Name():
            return "identity"
        case Call("exp", (argument,)) if (
            _strip_operators(argument, predictor, ("(", "+")) == predictor
        ):
            return "log"
        case Call("Phi", (argument,)) if argument == predictor:
            return "probit"
    return None


def _strip_operators(node: Node, predictor: Name, operators: Collection[str]) -> Node:
    """Descend through `operators` while one operand, other than a divisor, has `predictor`."""
    while isinstance(node, Call) and node.function in operators:
        indices = [
            index for index, child in enumerate(node.arguments) if predictor in find_names(child)
        ]
        if len(indices) != 1 or (node.function, indices) == ("/", [1]):
            break
        node = node.arguments[indices[0]]
    return node
