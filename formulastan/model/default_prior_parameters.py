"""The parameters of default priors that are estimated from the response.

The priors are weakly informative Student-t distributions: see Gelman (2006), "Prior distributions
for variance parameters in hierarchical models", Bayesian Analysis 1(3), and Bürkner (2017), "brms",
Journal of Statistical Software 80(1). As brms's `?set_prior` describes, their location and scale
follow the response on the link scale, and the scale is at least 2.5. The estimators are the median
and the normalized median absolute deviation (Rousseeuw and Croux 1993, JASA 88(424)).
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from formulastan.arrays import Array
from formulastan.errors import DataError
from formulastan.families.family import Family
from formulastan.families.links import LINKS
from formulastan.priors.defaults import MAD_TO_SD

_MIN_SCALE = 2.5
_ZERO_SUBSTITUTE = 0.1
"""Replaces a response of 0 under a link that is infinite there."""
_POWER_LINKS = ("identity", "sqrt", "log", "inverse", "1/mu^2")
"""The links that can be applied to the response itself."""


class _LocationScale(NamedTuple):
    location: float = 0.0
    scale: float = _MIN_SCALE


def compute_prior_parameters(
    y: Array, family: Family, mean_offsets: Mapping[str, float]
) -> dict[str, float]:
    """Return the values of the names in default priors. `mean_offsets` is by parameter name."""

    def estimate_intercept(component: Family, dpar: str, prefix: str) -> dict[str, float]:
        link = "log" if family.is_log_scale else component.main_dpar.link.name
        estimate = _LocationScale()
        if link in _POWER_LINKS and not component.response.has_category_axis:
            location, scale = _estimate_location_scale(y, link)
            estimate = _LocationScale(location - mean_offsets[dpar], scale)
        return {
            f"{prefix}linear_centre": estimate.location,
            f"{prefix}linear_scale": estimate.scale,
        }

    response_scale = _estimate_location_scale(y, "log" if family.is_log_scale else "identity").scale
    parameters = estimate_intercept(family, family.main_dpar.name, "")
    parameters["response_scale"] = response_scale
    parameters["log_response_scale"] = _estimate_location_scale(y, "log").scale
    for index, component in enumerate(family.components, start=1):
        parameters |= estimate_intercept(component, f"mu{index}", f"mu{index}_")
        parameters["linear_scale"] = response_scale
    return parameters


def _estimate_location_scale(y: Array, link: str) -> _LocationScale:
    """Estimate on the scale of `link`. Return the defaults if it is undefined for any of `y`."""
    transform = LINKS[link].function
    with np.errstate(all="ignore"):
        values = transform(np.where(np.isinf(transform(y)), _ZERO_SUBSTITUTE, y))
    median = float(np.median(values))
    if math.isnan(median):
        return _LocationScale()
    mad = MAD_TO_SD * float(np.median(np.abs(values - median)))
    return _LocationScale(_round_to_tenth(median), max(_round_to_tenth(mad), _MIN_SCALE))


def _round_to_tenth(value: float) -> float:
    """Round as R's `?Round` specifies: to the nearer representable candidate, and ties to even."""
    if not math.isfinite(value * 10):
        raise DataError("The response's values are too large to compute with.", hint="Rescale it.")
    candidates = (math.floor(value * 10), math.ceil(value * 10))
    return min(candidates, key=lambda tenths: (abs(tenths / 10 - value), tenths % 2)) / 10
