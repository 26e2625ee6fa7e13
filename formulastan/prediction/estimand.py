"""The estimand of a conditional effect: a mean, a parameter, a draw or category probabilities."""

from dataclasses import dataclass

from formulastan.errors import ArgumentError, warn
from formulastan.prediction import quantities
from formulastan.prediction.predictions import Predictions
from formulastan.prediction.quantities import Quantity
from formulastan.prediction.responses import get_response_name
from formulastan.validation import validate_choice

_METHODS = ("posterior_epred", "posterior_predict", "posterior_linpred")
_METHOD_ALIASES = {"fitted": "posterior_epred", "predict": "posterior_predict"}


@dataclass(frozen=True)
class Estimand:
    """The quantity that is estimated at each grid point, with its axis title."""

    quantity: Quantity
    title: str
    is_response: bool = False

    @property
    def categories(self) -> tuple[str, ...]:
        return self.quantity.labels


def build_estimand(
    predictions: Predictions, method: str, dpar: str | None, nlpar: str | None, categorical: bool
) -> Estimand:
    """Build the estimand that the arguments of `conditional_effects` select."""
    model = predictions.model
    method = _METHOD_ALIASES.get(
        validate_choice(method, [*_METHODS, *_METHOD_ALIASES], "method"), method
    )
    name, response = get_response_name(model), model.response_spec.response
    if nlpar is not None:
        if categorical or method == "posterior_predict":
            raise ArgumentError(
                f"nlpar={nlpar!r} cannot be combined with categorical=True or "
                "method='posterior_predict'."
            )
        return Estimand(quantities.build_parameter(model, dpar, True, nlpar), nlpar)
    is_unordered = response.has_category_axis and not response.thresholds
    if categorical and not response.has_category_axis:
        raise ArgumentError(
            f"categorical=True is for a response with categories; {name!r} has none."
        )
    if categorical and (dpar is not None or (method != "posterior_epred" and not response.columns)):
        raise ArgumentError(
            "categorical=True takes neither a dpar nor another method; "
            f"got dpar={dpar!r}, method={method!r}."
        )
    if (categorical or (is_unordered and dpar is None)) and method == "posterior_epred":
        return Estimand(
            quantities.build_mean(model), "Mean" if response.has_columns else "Probability"
        )
    if is_unordered and method == "posterior_predict" and not response.has_columns:
        hint = "posterior_epred gives the probability of each."
        raise ArgumentError("Categories that have no order cannot be averaged.", hint=hint)
    if method == "posterior_linpred":
        dpar = dpar or "mu"
        return Estimand(
            quantities.build_parameter(model, dpar, False), f"Linear predictor of {dpar}"
        )
    if method == "posterior_predict":
        if dpar is not None:
            raise ArgumentError(
                f"posterior_predict draws the response, and takes no dpar; got {dpar!r}."
            )
        return Estimand(
            quantities.build_response_draw(model, predictions.rng), name, not response.has_columns
        )
    mean = quantities.build_mean(model, dpar)
    if dpar is not None or not response.thresholds:
        return Estimand(mean, dpar or name, is_response=dpar is None)
    warn(
        f"The categories of {name!r} are averaged as if they were numbers. "
        "categorical=True gives the probability of each."
    )
    codes = model.response_spec.response.codes
    average = Quantity(lambda values, shape: mean.compute(values, shape) @ codes, mean.dependencies)
    return Estimand(average, name, is_response=True)
