"""The default region of practical equivalence (ROPE) on each scale."""

import math

import numpy as np

from formulastan.model import Model
from formulastan.terms.model_parameter import ModelParameter

_NEGLIGIBLE_EFFECT_SIZE = 0.1
_LOGISTIC_SD = math.pi / math.sqrt(3)
LOGIT_ROPE = (-_NEGLIGIBLE_EFFECT_SIZE * _LOGISTIC_SD, _NEGLIGIBLE_EFFECT_SIZE * _LOGISTIC_SD)


def compute_link_rope(model: Model, parameter: ModelParameter) -> tuple[float, float]:
    """Return the ROPE on the linear predictor of `parameter`. `model` has one response.

    It is ±0.1 SD(y) in the units of y, ±0.18 on a logit scale, and ±0.1 on any other scale.
    """
    link, scale = parameter.dpar.link.name, 1.0
    if link == "logit":
        scale = _LOGISTIC_SD
    elif link == "identity" and (parameter.is_nlpar or parameter.dpar.takes_main_formula):
        if model.response_spec.response.has_category_axis:
            scale = _LOGISTIC_SD  # Unordered categories apply the softmax to `mu`.
        elif not parameter.is_nlpar or model.family.main_dpar.link.name == "identity":
            scale = _compute_response_sd(model, model.family.is_log_scale)
    return -_NEGLIGIBLE_EFFECT_SIZE * scale, _NEGLIGIBLE_EFFECT_SIZE * scale


def compute_response_rope(model: Model) -> tuple[float, float] | None:
    """Return ±0.1 SD(y), or None unless `model` has one response, which is a number."""
    if len(model.submodels) > 1 or model.response_spec.response.has_category_axis:
        return None
    bound = _NEGLIGIBLE_EFFECT_SIZE * _compute_response_sd(model, is_log_scale=False)
    return -bound, bound


def _compute_response_sd(model: Model, is_log_scale: bool) -> float:
    """Return the SD of the observed y or log(y), or 1 if they do not vary."""
    frame = model.frame
    for name in model.response_spec.list_columns(["y"]):
        if frame[name.text].hasnans:
            frame = frame[frame[name.text].notna()]
    y = np.asarray(model.response_spec.build_arrays(frame, ["y"])["y"])
    values = np.log(y[y > 0]) if is_log_scale else y
    return float(np.std(values, ddof=1)) if len(np.unique(values)) > 1 else 1.0
