"""Adjust whitened coefficients to a sampled curve, such as that of mo().

The Laplace approximation holds the curve at an initial estimate. As the curve changes, its own
coefficient is rescaled and the others are shifted, to minimize the change in the predictor.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from formulastan.arrays import Array, StanData
from formulastan.compiler.ir.fragments import Reparameterization, VariableValues
from formulastan.compiler.ir.submodels import FactorData, IndependentSubmodel
from formulastan.compiler.laplace.plan import WhiteningPlan
from formulastan.terms.effects import (
    Effect,
    MatrixProduct,
    MonotonicCurve,
)
from formulastan.terms.variables import StanParameter

_RIDGE = 0.02  # Bounds the rescaling where other columns are nearly collinear with the curve.


@dataclass(frozen=True, eq=False)
class MonotonicAdjustment(Reparameterization):
    """Updates in place the coefficients that a `ConstantBlock` defines."""

    template = "reparam/monotonic_adjustment.stan.jinja"
    coefficient: str
    curve: MatrixProduct
    """The curve on each row, as a matrix times its simplex."""
    initial_simplex: Array
    residual_form: Array
    """The squared norm of the curve's residual on the other columns, 1 at `initial_simplex`."""
    shifts: dict[StanParameter, Array]
    """The change in each other parameter for a unit change in each step of the curve."""

    @property
    def dependencies(self) -> list[str]:
        return [
            self.coefficient,
            self.curve.coefficient_variable,
            *(parameter.name for parameter in self.shifts),
        ]

    def get_stan_data(self) -> StanData:
        data = {f"shift_{parameter.name}": shift for parameter, shift in self.shifts.items()}
        data |= {"initial_simplex": self.initial_simplex, "residual_form": self.residual_form}
        return {f"{name}_{self.coefficient}": value for name, value in data.items()}

    def invert(self, values: VariableValues) -> dict[str, Array]:
        simplex = values[self.curve.coefficient_variable]
        scale = (simplex @ self.residual_form @ simplex) ** -0.5
        coefficient = values[self.coefficient] / scale
        change = coefficient * (scale * simplex - self.initial_simplex)
        others = {
            parameter.name: values[parameter.name] - shift @ change
            for parameter, shift in self.shifts.items()
        }
        return others | {self.coefficient: coefficient}


def fit_monotonic_adjustments(
    submodel: IndependentSubmodel, plan: WhiteningPlan
) -> Iterator[MonotonicAdjustment]:
    """Yield an adjustment for each unpooled coefficient of a curve, from its largest factor."""
    unpooled = {parameter.name: parameter for parameter in plan.unpooled}
    curves = {
        effect.coefficient_variable: (factor, effect, curve_and_simplex)
        for factor in sorted(submodel.factors, key=len)
        for effect in factor.effects
        if effect.coefficient_variable in unpooled
        and isinstance(effect, MonotonicCurve)
        and (curve_and_simplex := effect.build_simplex_design())
    }
    for name, (factor, effect, (curve, simplex)) in curves.items():
        others, steps = _collect_other_columns(factor, effect, unpooled), curve.matrix
        design = np.hstack([np.empty((len(steps), 0)), *others.values()])
        slopes = np.linalg.lstsq(design, steps, rcond=1e-8)[0]
        residuals = steps - design @ slopes
        form = residuals.T @ residuals + _RIDGE * steps.T @ steps
        if (squared_norm := simplex @ form @ simplex) > 0:
            ends = np.cumsum([columns.shape[1] for columns in others.values()], dtype=int)
            parts = zip(others, np.split(-slopes, ends), strict=False)
            shifts = {parameter: part if len(part) > 1 else part[0] for parameter, part in parts}
            yield MonotonicAdjustment(name, curve, simplex, form / squared_norm, shifts)


def _collect_other_columns(
    factor: FactorData, effect: Effect, unpooled: dict[str, StanParameter]
) -> dict[StanParameter, Array]:
    columns = {
        unpooled[other.coefficient_variable]: other.build_design_matrix(len(factor))
        for other in factor.select_linear_effects(effect.dpar)
        if other.coefficient_variable in unpooled
    }
    for thresholds in factor.thresholds:
        if thresholds.model_parameter == effect.model_parameter and thresholds.variable in unpooled:
            columns[unpooled[thresholds.variable]] = -np.ones((len(factor), 1))
    return columns
