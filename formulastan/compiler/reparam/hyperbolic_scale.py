"""A transform under which the posterior of a scale is near standard normal.

If the data allow a scale to be zero, its log has a long left tail and a steep right one. The right
tail limits the step size of all parameters, and the left one is then slow to cross. So the log is
a hyperbola in the sampled variable, fitted to the quantiles from the Laplace approximation.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from formulastan.arrays import Array, StanData
from formulastan.compiler.ir.fragments import Reparameterization, VariableValues
from formulastan.compiler.laplace.scales import ScaleEstimate, group_by_parameter
from formulastan.terms.unconstrained_variable import UnconstrainedVariable
from formulastan.terms.variables import StanParameter

_NORMAL_SCORES = np.linspace(-2, 3, 11)
_MAX_CURVATURE = 0.8  # Relative to the slope. Below 1, the transform is increasing everywhere.


@dataclass(frozen=True, eq=False)
class HyperbolicScaleTransform(Reparameterization):
    """log(sd) = location + slope * z - curvature * sqrt(1 + z**2)."""

    template = "reparam/hyperbolic_scale.stan.jinja"
    log_quantiles: Mapping[StanParameter, Array]
    """At `_NORMAL_SCORES`, with shape (element_count, score_count)."""

    @property
    def definitions(self) -> list[str]:
        return [parameter.name for parameter in self.log_quantiles]

    def get_stan_data(self) -> StanData:
        location, slope, curvature = self._coefficients
        return {
            "n_log_sd": len(location),
            "hyperbola_location": location,
            "hyperbola_slope": slope,
            "sd_curvature": curvature,
        }

    def get_unconstrained_variables(self) -> list[UnconstrainedVariable]:
        return [
            UnconstrainedVariable.from_whitened_size(
                "z_log_sd", sum(parameter.length for parameter in self.log_quantiles)
            )
        ]

    def invert(self, values: VariableValues) -> dict[str, Array]:
        location, slope, curvature = self._coefficients
        offset = np.log(np.hstack([values[name] for name in self.definitions])) - location
        leading = slope**2 - curvature**2  # Of the quadratic equation in z.
        return {"z_log_sd": (slope * offset + curvature * np.sqrt(offset**2 + leading)) / leading}

    @cached_property
    def _coefficients(self) -> tuple[Array, Array, Array]:
        """The location, slope and curvature of each element, by least squares."""
        logs, scores = np.vstack(list(self.log_quantiles.values())).T, _NORMAL_SCORES
        hypotenuses = np.hypot(1, scores)
        design = np.column_stack([np.ones(len(scores)), scores, -hypotenuses])
        _, slope, curvature = np.linalg.lstsq(design, logs)[0]
        curvature = np.clip(curvature, 0, _MAX_CURVATURE * slope)
        residuals = logs - np.outer(scores, slope) + np.outer(hypotenuses, curvature)
        return residuals.mean(axis=0), slope, curvature


def fit_hyperbolic_scales(scales: list[ScaleEstimate]) -> list[HyperbolicScaleTransform]:
    """Build one transform of the parameters that have quantiles for every element, if any do."""
    log_quantiles = {}
    for parameter, elements in group_by_parameter(scales).items():
        with np.errstate(all="ignore"):
            logs = np.array(
                [scale.compute_log_quantiles(item, _NORMAL_SCORES) for scale, item in elements]
            )
        if (np.diff(logs) > 0).all() and len(elements) == parameter.length:
            log_quantiles[parameter] = logs
    return [HyperbolicScaleTransform(log_quantiles)] if log_quantiles else []
