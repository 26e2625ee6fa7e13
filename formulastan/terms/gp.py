"""gp(): a Gaussian process. Each level of a `by` factor has a separate process and term."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import pandas as pd

from formulastan.arrays import Array, Mask, StanData
from formulastan.design.covariates import build_dependency_design, build_term_names
from formulastan.design.gp_spec import APPROXIMATION_HINT, MAX_POINTS, GPSpec, build_gp_specs
from formulastan.design.matrix import DesignSpec
from formulastan.design.model_frame import ModelFrame
from formulastan.design.names import format_coefficient_name, make_unique
from formulastan.errors import DataError, UnsupportedError, warn
from formulastan.formula.syntax import Call, Name
from formulastan.intervals import POSITIVE
from formulastan.priors import defaults
from formulastan.smooths.distances import compute_length_scale_prior
from formulastan.smooths.kernels import JITTER, Kernel
from formulastan.smooths.knots import find_unique_rows
from formulastan.terms.effects import DrawLookup, Effect, IndexedCoefficient, MatrixProduct
from formulastan.terms.model_parameter import ModelParameter
from formulastan.terms.outputs import OutputVariable, ParameterClass
from formulastan.terms.protocols import Plottable
from formulastan.terms.sizes import Size
from formulastan.terms.term import SingleParameterTerm
from formulastan.terms.variables import CovarianceKernel, RandomEffectBlock, StanParameter

_TWO_POINT_PRIOR = "normal(0, 0.5)"
_PRIOR_DECIMALS = 6


@dataclass(frozen=True, eq=False)
class GaussianProcess(Plottable, SingleParameterTerm):
    """Its coefficients are its values at the unique points, or Hilbert basis weights with `k`."""

    template = "terms/gp.stan.jinja"
    has_joint_effect = True
    jitter = JITTER
    number: int
    model_parameter: ModelParameter
    text: str
    name: str
    spec: GPSpec

    @classmethod
    def build_all(
        cls, calls: list[tuple[ModelParameter, Call]], model_frame: ModelFrame
    ) -> list[Self]:
        named_calls = zip(
            calls,
            build_term_names([(parameter.stem, call) for parameter, call in calls]),
            strict=True,
        )
        field_values = (
            (parameter, str(call), name + format_coefficient_name(spec.by.names[0]), spec)
            for (parameter, call), name in named_calls
            for spec in build_gp_specs(call, model_frame.get_subset(parameter.resp))
        )
        return [cls(number, *fields) for number, fields in enumerate(field_values, start=1)]

    @property
    def has_shared_noise(self) -> bool:
        return not self.spec.hilbert_basis

    def get_designs(self) -> list[DesignSpec]:
        return [build_dependency_design(self.spec.covariates + self.spec.by.variables)]

    def get_effect_variables(self) -> dict[str, list[Name]]:
        return {self.text: self.get_data_columns()}

    def get_stan_data(self) -> StanData:
        number, spec = self.number, self.spec
        data = {f"Kgp_{number}": spec.size, f"Dgp_{number}": len(spec.covariates)}
        if not spec.hilbert_basis:
            return data | {f"points_{number}": spec.points}
        squares = np.square(spec.hilbert_basis.frequencies)
        squares = squares.sum(axis=1, keepdims=True) if spec.is_isotropic else squares
        return data | {f"squared_frequencies_{number}": squares}

    def get_stan_parameters(self) -> list[StanParameter]:
        number, parameter = self.number, self.model_parameter
        scale = parameter.build_slot("sdgp", defaults.SCALE, POSITIVE, self.name)
        slots = (
            parameter.build_slot(
                "lscale", _format_length_scale_prior(prior_parameters), POSITIVE, name
            )
            for name, prior_parameters in self._length_scale_priors.items()
        )
        length_scales = tuple(replace(slot, has_specific_default=True) for slot in slots)
        size = Size(constant=1) if self.spec.is_isotropic else Size.from_variables(f"Dgp_{number}")
        return [
            StanParameter(
                f"sdgp_{number}",
                "vector",
                (scale,),
                f"standard deviation of Gaussian process {number}",
                Size(constant=1),
            ),
            StanParameter(
                f"lscale_{number}",
                "vector",
                length_scales,
                f"length scale of Gaussian process {number}",
                size,
            ),
        ]

    def get_default_prior_parameters(self) -> dict[str, float]:
        return {
            name: value
            for prior_parameters in self._length_scale_priors.values()
            for name, value in prior_parameters.items()
        }

    def get_random_effect_blocks(self) -> list[RandomEffectBlock]:
        number, spec, (scale, length_scales) = self.number, self.spec, self.get_stan_parameters()
        if spec.hilbert_basis:
            compute_sds = partial(spec.kernel.compute_spectral_sds, spec.hilbert_basis.frequencies)
            kernel = CovarianceKernel(
                f"spectral_sds_{number}",
                length_scales,
                f"squared_frequencies_{number}",
                compute_sds,
            )
        else:
            kernel = CovarianceKernel(
                f"gp_cholesky_{number}",
                length_scales,
                f"points_{number}",
                None,
                self._compute_cholesky_factor,
            )
        return [
            RandomEffectBlock(
                f"gp_{number}",
                (f"gp_{number}",),
                spec.size,
                Size.from_variables(f"Kgp_{number}"),
                scale,
                kernel=kernel,
            )
        ]

    def build_effects(self, frame: pd.DataFrame) -> list[Effect]:
        weights, row_mask, points = self.spec.locate_rows(frame)
        build = (
            self._build_approximate_effect if self.spec.hilbert_basis else self._build_exact_effect
        )
        return [build(weights, row_mask, points)]

    def get_outputs(self) -> list[OutputVariable]:
        return self._outputs

    @cached_property
    def _outputs(self) -> list[OutputVariable]:
        number, prefix, spec = self.number, self.model_parameter.prefix, self.spec
        columns = (
            spec.hilbert_basis.evaluate(spec.points[:2]) if spec.hilbert_basis else spec.points
        )
        basis = hashlib.sha256(columns.round(9).tobytes()).hexdigest()
        outputs = []
        for stem, names in (("sdgp", [self.name]), ("lscale", self._length_scale_priors)):
            labels = tuple(f"{stem}_{prefix}{name}" for name in names)
            summary_labels = tuple(f"{stem}({prefix}{name})" for name in names)
            outputs.append(
                OutputVariable(
                    f"{stem}_{number}", labels, ParameterClass.GAUSSIAN_PROCESS, summary_labels
                )
            )
        for variable, stem in ((f"z_gp_{number}", "zgp"), (f"gp_{number}", "rgp")):
            labels = tuple(f"{stem}_{prefix}{self.name}[{k + 1}]" for k in range(spec.size))
            outputs.append(
                OutputVariable(variable, labels, ParameterClass.LATENT, basis_fingerprint=basis)
            )
        return outputs

    @cached_property
    def _length_scale_priors(self) -> dict[str, dict[str, float]]:
        """For each length scale, the parameters of its inverse gamma prior by Stan name."""
        spec, priors = self.spec, {}
        points_by_name = {self.name: spec.points}
        if not spec.is_isotropic:
            names = (
                self.name + format_coefficient_name(str(covariate.expression))
                for covariate in spec.covariates
            )
            points_by_name = dict(
                zip(make_unique(names), spec.points.T[..., np.newaxis], strict=True)
            )
        for dimension, (name, points) in enumerate(points_by_name.items(), start=1):
            prior_parameters = zip(
                ("shape", "rate"), compute_length_scale_prior(points) or (), strict=False
            )
            priors[name] = {
                f"lscale_{self.number}_{dimension}_{parameter_name}": round(value, _PRIOR_DECIMALS)
                or value
                for parameter_name, value in prior_parameters
            }
        return priors

    def _compute_cholesky_factor(self, length_scales: Array) -> Array:
        correlations = self.spec.kernel.compute_correlations(self.spec.points / length_scales)
        return np.asarray(np.linalg.cholesky(correlations + JITTER * np.eye(len(correlations))))

    def _build_approximate_effect(self, weights: Array, row_mask: Mask, points: Array) -> Effect:
        number, hilbert_basis = self.number, self.spec.hilbert_basis
        assert hilbert_basis
        if np.any(np.abs(points - hilbert_basis.center) > hilbert_basis.half_widths):
            warn(f"{self.text}: some rows are outside the approximation's boundary. Raise its c.")
        matrix = np.zeros((len(weights), self.spec.size))
        matrix[row_mask] = weights[row_mask, np.newaxis] * hilbert_basis.evaluate(points)
        labels = self._outputs[-1].labels
        return MatrixProduct(
            self.model_parameter,
            f"gp_{number}",
            labels,
            Size.from_variables(f"Kgp_{number}"),
            {f"Xgp_{number}": matrix},
        )

    def _build_exact_effect(self, weights: Array, row_mask: Mask, points: Array) -> Effect:
        number, training_points, (scale, length_scales, _, values) = (
            self.number,
            self.spec.points,
            self._outputs,
        )
        all_points = np.vstack([training_points, points])
        first_rows, point_indices = find_unique_rows(all_points)
        order = np.argsort(first_rows)  # The training points come first, since the sort is stable.
        indices = np.ones(len(weights), dtype=np.intp)
        indices[row_mask] += np.argsort(order)[point_indices[len(training_points) :]]
        columns = {f"Jgp_{number}": indices} | (
            {f"Cgp_{number}": weights} if self.spec.by.variables else {}
        )
        common_fields = (
            self.model_parameter,
            f"gp_{number}",
            values.labels,
            Size.from_variables(f"Kgp_{number}"),
            columns,
        )
        if len(first_rows) == len(training_points):
            return IndexedCoefficient(*common_fields)
        if len(first_rows) > len(training_points) + MAX_POINTS:
            message = f"{self.text} can be drawn at up to {MAX_POINTS:,} new points at once."
            raise DataError(message, hint=APPROXIMATION_HINT)
        hyperparameters = scale.labels + length_scales.labels
        return GPConditional(
            *common_fields,
            kernel=self.spec.kernel,
            points=all_points[first_rows[order]],
            hyperparameters=hyperparameters,
        )


def _format_length_scale_prior(prior_parameters: Collection[str]) -> str:
    return f"inv_gamma({', '.join(prior_parameters)})" if prior_parameters else _TWO_POINT_PRIOR


@dataclass(frozen=True, eq=False, kw_only=True)
class GPConditional(IndexedCoefficient):
    """An exact process with new points, drawn jointly and conditional on the training points."""

    kernel: Kernel
    points: Array
    hyperparameters: tuple[str, ...]

    def load_draws(self, get_draws: DrawLookup) -> Array:
        training_draws = np.ascontiguousarray(get_draws(self.labels), dtype=np.float64)
        new_draws = np.zeros((len(training_draws), len(self.points) - len(self.labels)))
        for new_draw, training_draw, (scale, *length_scales) in zip(
            new_draws, training_draws, get_draws(self.hyperparameters), strict=True
        ):
            # Seed the noise from the draw itself, so that all predictions from that draw agree.
            rng = np.random.default_rng(training_draw[:4].view(np.uint32))
            if scale:
                new_draw += scale * self.kernel.sample_conditional(
                    self.points / length_scales, training_draw / scale, rng
                )
        return np.hstack([training_draws, new_draws])

    def center_columns(self) -> Self:
        message = "An exact gp() cannot be fitted at points other than its training points."
        raise UnsupportedError(message, hint=APPROXIMATION_HINT)
