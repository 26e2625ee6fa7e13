"""A program's log likelihood in NumPy, from the values of its Stan variables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from formulastan.arrays import Array
from formulastan.compiler.ir.submodels import FactorData
from formulastan.families.likelihood import EvaluationContext
from formulastan.model import Model
from formulastan.terms.autocor.residuals import JointDensity
from formulastan.terms.effects import (
    ConstantEffect,
    Effect,
    IndexedCoefficient,
    MatrixProduct,
)
from formulastan.terms.prediction_context import PredictionContext
from formulastan.terms.variables import LikelihoodInput, ThresholdInput


@dataclass(frozen=True, eq=False)
class NumpyLikelihood:
    model: Model
    variables: Mapping[str, Array]
    """Each has a first axis of points."""

    def compute_total(self, factors: Sequence[FactorData]) -> Array:
        """Sum the factors over their original rows, for each point."""
        totals = (self._sum_rows(factor) for factor in factors if len(factor))
        return sum(totals, np.zeros(self._point_count))

    def _sum_rows(self, factor: FactorData) -> Array:
        arrays: dict[str, Any] = {**factor.arrays}
        for name in self.model.model_frame.stanvars.output_names:
            arrays |= {name: self._get_variable(name)} if name in self.variables else {}
        arrays |= {item.name: self._get_input(item) for item in factor.inputs}
        values = EvaluationContext(arrays, factor.links)
        for response in factor.imputed_responses:
            arrays[response.dpar] = self._predict_effect(response, values)
        for name in factor.links:
            linear = np.zeros((self._point_count, len(factor)))
            for effect in factor.select_effects(name):
                linear += self._predict_effect(effect, values)
            arrays[name] = linear
        for term in factor.autoregressive_terms:
            model_parameter = term.model_parameters[0]
            part = self.model.select_responses(model_parameter.resp or None)
            name = part.submodel.qualify_name("mu") if self.model.joint_likelihood else "mu"
            responses = [
                effect
                for effect in factor.imputed_responses
                if effect.model_parameter.resp == model_parameter.resp
            ]
            is_forecast, rng = np.zeros(len(factor), dtype=bool), np.random.default_rng(0)
            rows = PredictionContext(
                part.frame, part.frame, is_forecast, self._get_draws, rng, responses
            )
            conditioned = term.apply_autocorrelation(
                EvaluationContext(arrays | {"mu": arrays[name]}, factor.links), rows
            )
            if isinstance(conditioned.joint_likelihood, JointDensity):
                return conditioned.joint_likelihood.compute_joint_log_density(conditioned)
            arrays[name] = conditioned.arrays["mu"]
        by_row = factor.likelihood.compute_weighted_log_density(values)
        return np.asarray(np.broadcast_to(by_row, (self._point_count, len(factor))).sum(axis=1))

    def _predict_effect(self, effect: Effect, values: EvaluationContext) -> Array:
        # A factor's predictors are centered or rotated, unlike those of the labeled draws.
        if (
            type(effect) in (ConstantEffect, MatrixProduct, IndexedCoefficient)
            and effect.coefficient_variable in self.variables
        ):
            return effect.predict(self._get_variable(effect.coefficient_variable), values)
        return effect.predict(effect.load_draws(self._get_draws), values)

    def _get_input(self, item: LikelihoodInput) -> Array:
        if item.constant is not None:
            return np.full((self._point_count, 1), item.constant)
        if isinstance(item, ThresholdInput):  # At the predictors' means, unlike the labeled draws.
            sources = np.hstack([self._get_variable(name) for name in item.parameter_names])
            return np.asarray(sources @ item.transform_matrix.T)
        return self._get_draws(item.labels)

    @property
    def _point_count(self) -> int:
        return len(self.variables["lprior"])

    def _get_variable(self, name: str) -> Array:
        return self.variables[name].reshape(self._point_count, -1)

    def _get_draws(self, labels: Sequence[str]) -> Array:
        columns = [self._columns[label] for label in labels]
        return np.reshape(columns, (len(labels), self._point_count)).T

    @cached_property
    def _columns(self) -> dict[str, Array]:
        return {
            label: column
            for output in self.model.outputs
            if output.variable in self.variables
            for label, column in zip(
                output.labels, self._get_variable(output.variable).T, strict=True
            )
        }
