"""Latent residuals: a normal series in the linear predictor of a family without residuals."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from formulastan.arrays import Array, Indices
from formulastan.errors import UnsupportedError
from formulastan.families.likelihood import EvaluationContext
from formulastan.intervals import POSITIVE
from formulastan.priors import defaults
from formulastan.terms.autocor.fields import INITIAL_SCALE_ESTIMATE, RowLatentField
from formulastan.terms.autocor.structure import AutocorTerm, TemporalCovariance
from formulastan.terms.effects import DrawLookup, Effect
from formulastan.terms.outputs import OutputVariable, ParameterClass
from formulastan.terms.prediction_context import PredictionContext
from formulastan.terms.sizes import Size
from formulastan.terms.unconstrained_variable import UnconstrainedVariable
from formulastan.terms.variables import StanParameter


@dataclass(frozen=True, eq=False)
class LatentResiduals(AutocorTerm):
    """One latent residual for each row, with the covariance of `structure` scaled by `sderr`."""

    template = "terms/autocor/latent.stan.jinja"
    structure: TemporalCovariance
    subset_indices: Indices | None

    @property
    def dependencies(self) -> list[str]:
        return [*super().dependencies, *self.structure.dependencies]

    def get_stan_parameters(self) -> list[StanParameter]:
        return [
            self.build_scalar_parameter(
                "sderr", "scale of the latent residuals", POSITIVE, defaults.SCALE
            )
        ]

    def get_initial_estimates(self) -> dict[str, tuple[Array, Array]]:
        return {f"sderr{self.suffix}": INITIAL_SCALE_ESTIMATE}

    def get_unconstrained_variables(self) -> list[UnconstrainedVariable]:
        return [UnconstrainedVariable.from_shape(f"zerr{self.suffix}", len(self.structure.frame))]

    def get_outputs(self) -> list[OutputVariable]:
        rows = range(1, len(self.structure.frame) + 1)
        labels = tuple(f"{self.model_parameter.format_label('err')}[{row}]" for row in rows)
        return [
            *super().get_outputs(),
            OutputVariable(f"err{self.suffix}", labels, ParameterClass.LATENT),
        ]

    def build_effects(self, frame: pd.DataFrame) -> list[Effect]:
        output, suffix = self.get_outputs()[-1], self.suffix
        columns, simulate = (
            {f"J_err{suffix}": np.arange(len(frame)) + 1},
            partial(self._simulate_residuals, frame),
        )
        field = RowLatentField(
            self.model_parameter,
            output.variable,
            output.labels,
            Size.from_variables(f"n_series_rows{suffix}"),
            columns,
            simulate,
        )
        return [replace(field, subset_indices=self.subset_indices)]

    def apply_autocorrelation(
        self, values: EvaluationContext, context: PredictionContext
    ) -> EvaluationContext:
        if context.forecast_mask.any():
            hint = "Rows in newdata get newly drawn residuals."
            raise UnsupportedError("oos is not supported for latent residuals.", hint=hint)
        return values

    def _simulate_residuals(self, frame: pd.DataFrame, get_draws: DrawLookup, seed: int) -> Array:
        """Draw residuals for the new rows in `frame`, of shape (draw_count, row_count)."""
        structure_draws, scale = (
            get_draws(self.structure.labels),
            get_draws([self.model_parameter.format_label("sderr")]),
        )
        rng = np.random.default_rng([seed, *self.model_parameter.format_label("err").encode()])
        noise = scale * rng.standard_normal((len(scale), len(frame)))
        for rows, times in self.structure.build_series_index(frame).blocks:
            noise[:, rows] = self.structure.multiply_cholesky(
                structure_draws, noise[:, rows], times
            )
        return noise
