"""Check that a loaded model has the variables, priors and predictions that it had when saved."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TypedDict

import numpy as np

from formulastan.arrays import Array
from formulastan.errors import FormulastanError, collect_warnings, format_names
from formulastan.families.custom import CustomFamily
from formulastan.model import Model
from formulastan.posterior import Posterior
from formulastan.prediction import quantities
from formulastan.priors.prior import Prior

# Saved files depend on these values.
_LOG_LIK = "log likelihood"
_MAX_ROW_COUNT = 1_000

_TOLERANCE = 1e-4  # Far above the rounding differences between machines, even for `gp()`.


class ReferenceValues(TypedDict, total=False):
    """Values that are saved with a fit, and that the loaded model must reproduce."""

    predictions: dict[str, dict[str, Array]]
    """For each response, the log likelihood or else the linear predictors, by name."""
    priors: dict[str, str]
    """The resolved prior of each parameter."""


def compute_reference_values(fit: Posterior) -> ReferenceValues:
    """Compute the values that are saved with `fit`, for `find_mismatch`."""
    if not isinstance(fit.model, Model):
        return {}
    responses = fit.model.responses if fit.draws else []
    predictions = {resp: _compute_reference_predictions(fit, resp) for resp in responses}
    return {"predictions": predictions, "priors": _describe_priors(fit.model)}


def find_mismatch(fit: Posterior, reference: ReferenceValues) -> str | None:
    """Describe the first way in which `fit` differs from its draws or from `reference`."""
    try:
        return (
            next(_find_mismatches(fit, reference), None) if isinstance(fit.model, Model) else None
        )
    except FormulastanError as error:
        return error.message


def _find_mismatches(fit: Posterior, reference: ReferenceValues) -> Iterator[str]:
    if labels := find_unmatched_labels(fit):
        yield f"It would differ in the variables {format_names(labels, 3)}."
    if "priors" in reference:
        priors = _describe_priors(fit.model)
        for key, _ in sorted(priors.items() ^ reference["priors"].items()):
            yield f"The prior for {key} is not what it was when the fit was saved."
    for resp, predictions in reference.get("predictions", {}).items():
        for name, expected in predictions.items():
            if not _is_close(_predict(fit, resp, name), expected, is_log_lik=name == _LOG_LIK):
                yield f"The {name} of {resp} is not what it was when the fit was saved."


def find_unmatched_labels(fit: Posterior) -> list[str]:
    """Return the variables that only the model or only the sampled draws have."""
    if not fit.programs:  # `with_draws` accepts additional variables.
        return []
    expected = {label for output in fit.model.outputs for label in output.labels}
    saved = set(fit.require_draws().values)
    other_names = {"lprior", "lp__", *fit.model.model_frame.stanvars.output_names}
    unexpected = {
        label
        for label in saved - expected
        if label.partition("[")[0] not in other_names and not label.startswith("prior_")
    }
    return sorted(unexpected | (expected - saved))


def _is_close(actual: Array, expected: Array, is_log_lik: bool) -> bool:
    if actual.shape != expected.shape:
        return False
    if is_log_lik:  # Format 3 has NaN outside the support.
        actual, expected = (np.where(np.isnan(x), -np.inf, x) for x in (actual, expected))
    scale = 1.0 if is_log_lik else np.std(expected)  # A predictor has the response's units.
    return np.allclose(actual, expected, _TOLERANCE, _TOLERANCE * scale, equal_nan=True)


def _describe_priors(model: Model) -> dict[str, str]:
    descriptions = {}
    for parameter in (
        parameter for term in model.terms for parameter in term.get_stan_parameters()
    ):
        for slot, prior in zip(parameter.slots, model.get_priors(parameter), strict=True):
            row = slot.key
            names = (row.class_, row.coef, row.group, row.resp, row.dpar, row.nlpar)
            descriptions[" ".join(filter(None, names))] = _describe_prior(prior)
    return descriptions


def _describe_prior(prior: Prior) -> str:
    """Omit arguments that depend on other parameters: their values are only for initialization."""
    arguments = () if prior.hyperparameters else prior.arguments or ()
    constant = () if prior.constant is None else (prior.constant,)
    numbers = (*arguments, *constant, prior.bounds.lower, prior.bounds.upper)
    name = "shrinkage" if prior.shrinkage else prior.distribution
    return " ".join([name, *(f"{number:.6g}" for number in numbers)])


def _compute_reference_predictions(fit: Posterior, resp: str) -> dict[str, Array]:
    model = fit.model.select_responses(resp)
    model_parameters = model.submodel.model_parameters
    predictor_names = [
        model_parameters[name].display_name
        for name in model.links
        if not model_parameters[name].formula_options.nl
    ]
    for names in [predictor_names] if _has_user_code(model) else [[_LOG_LIK], predictor_names]:
        with suppress(Exception):  # A fit that cannot predict must still be saved.
            return {name: _predict(fit, resp, name) for name in names}
    return {}


def _has_user_code(model: Model) -> bool:
    """Return whether the likelihood may call the user's code, which loading must not run."""
    families = (model.family, *model.family.components)
    is_custom = any(isinstance(family, CustomFamily) for family in families)
    return is_custom or bool(model.model_frame.stanvars.list_declared_names("functions"))


def _predict(fit: Posterior, resp: str, name: str) -> Array:
    """Compute the log likelihood or a linear predictor at the last draw, on evenly spaced rows."""
    with collect_warnings(), np.errstate(all="ignore"):
        predictions = fit.predictions(resp=resp, draw_ids=len(fit.require_draws()), seed=0)
        row_count = len(predictions.rows)
        step = -(-row_count // _MAX_ROW_COUNT)
        predictions = predictions.select_rows(np.arange(row_count) % step == 0)
        if name == _LOG_LIK:
            return predictions.compute(quantities.build_log_lik(predictions.model))
        (model_parameter,) = (
            model_parameter
            for model_parameter in predictions.model.submodel.model_parameters.values()
            if model_parameter.display_name == name
        )
        return predictions.compute(quantities.build_linear_predictor(model_parameter.name))
