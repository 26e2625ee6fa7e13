"""The joint normal or Student-t likelihood of residuals with a covariance structure."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from formulastan.arrays import Array, Indices
from formulastan.errors import UnsupportedError
from formulastan.families.likelihood import EvaluationContext, Likelihood
from formulastan.formula.syntax import Name
from formulastan.terms.autocor.structure import AutocorTerm, CovarianceStructure
from formulastan.terms.prediction_context import PredictionContext

_MAX_CHUNK_ELEMENTS = 2**22  # The limit on the elements of covariance matrices in memory at once.
_MAX_DENSE_LENGTH = 200


@dataclass(frozen=True, eq=False)
class CorrelatedResiduals(AutocorTerm):
    """Replaces the row-wise likelihood of a response by a joint one."""

    template = "terms/autocor/residuals.stan.jinja"
    is_autoregressive = True
    structure: CovarianceStructure
    base_likelihood: Likelihood

    def apply_autocorrelation(
        self, values: EvaluationContext, context: PredictionContext
    ) -> EvaluationContext:
        return replace(
            values, joint_likelihood=JointDensity(self.structure, self.base_likelihood, context)
        )


@dataclass(frozen=True, eq=False)
class JointDensity(Likelihood):
    """A row's density is conditional on all other responses. Its mean and draws are marginal."""

    structure: CovarianceStructure
    base_likelihood: Likelihood
    context: PredictionContext

    @property
    def dependencies(self) -> tuple[str, ...]:
        return self.base_likelihood.dependencies

    def compute_mean(self, values: EvaluationContext) -> Array:
        self.structure.build_series_index(
            self.context.frame
        )  # Rejects rows that do not fit the structure.
        return self.structure.compute_mean(self._structure_draws, values.evaluate(Name("mu")))

    def compute_log_density(self, values: EvaluationContext) -> Array:
        """Compute leave-one-out densities as in Bürkner, Gabry and Vehtari (2021)."""
        if self.context.forecast_mask.any():
            raise UnsupportedError("oos is not supported in the log_lik of a joint likelihood.")
        imputed = self.context.compute_imputed_response(values)
        residuals = (values.arrays["y"] if imputed is None else imputed) - self.compute_mean(values)
        log_density = np.empty_like(residuals)
        for draws, rows, times in self._iter_chunks(values):
            x, sigma = (
                residuals[draws, rows],
                self._broadcast_parameter(values, "sigma")[draws, rows],
            )
            if "se" in values.arrays:
                precision_matrix = np.linalg.inv(
                    self._compute_covariance(values, draws, rows, times)
                )
                weighted_residuals, precision = (
                    (precision_matrix @ x[..., None])[..., 0],
                    np.einsum("...ii->...i", precision_matrix),
                )
            else:
                weighted_residuals, precision = self.structure.solve_covariance(
                    self._structure_draws[draws], x / sigma, times
                )
                weighted_residuals, precision = weighted_residuals / sigma, precision / sigma**2
            row_distance = weighted_residuals**2 / precision
            if "nu" in self.dependencies:
                nu = self._broadcast_parameter(values, "nu")[draws, rows]
                other_distance = (
                    nu + (x * weighted_residuals).sum(axis=-1, keepdims=True) - row_distance
                )
                half_df = (nu + len(times)) / 2
                log_kernel = -special.betaln(half_df - 0.5, 0.5) - half_df * np.log1p(
                    row_distance / other_distance
                )
                log_density[draws, rows] = log_kernel + np.log(precision / other_distance) / 2
            else:
                log_density[draws, rows] = (np.log(precision / (2 * np.pi)) - row_distance) / 2
        return np.asarray(log_density)

    def compute_joint_log_density(self, values: EvaluationContext) -> Array:
        """Compute the log density of all rows together, for each draw, from dense matrices."""
        imputed = self.context.compute_imputed_response(values)
        residuals = (values.arrays["y"] if imputed is None else imputed) - self.compute_mean(values)
        total = np.zeros(len(residuals))
        for draws, rows, times in self._iter_chunks(values):
            if (length := len(times)) > _MAX_DENSE_LENGTH:
                raise UnsupportedError(f"A series of {length} rows is too long for a dense matrix.")
            x, sigma = (
                residuals[draws, rows],
                self._broadcast_parameter(values, "sigma")[draws, rows],
            )
            if "se" in values.arrays:
                precision = np.linalg.inv(self._compute_covariance(values, draws, rows, times))
                sigma = np.ones_like(sigma)
            else:
                unit_vectors = np.tile(np.eye(length), (len(x), 1))[:, None]
                columns, _ = self.structure.solve_covariance(
                    self._structure_draws[draws].repeat(length, 0), unit_vectors, times
                )
                precision = columns.reshape(len(x), 1, length, length)
            distance = np.vecdot(x / sigma, np.matvec(precision, x / sigma))
            kernel = -(distance + length * np.log(2 * np.pi)) / 2
            if "nu" in self.dependencies:
                nu = self._broadcast_parameter(values, "nu")[draws, rows[:, 0]]
                kernel = special.gammaln(length / 2) - special.betaln(nu / 2, length / 2)
                kernel -= (
                    length * np.log(nu * np.pi) + (nu + length) * np.log1p(distance / nu)
                ) / 2
            log_scale = np.linalg.slogdet(precision).logabsdet / 2 - np.log(sigma).sum(axis=-1)
            total[draws] += (kernel + log_scale).sum(axis=1)
        return total

    def sample(
        self, values: EvaluationContext, rng: np.random.Generator, shape: tuple[int, int]
    ) -> Array:
        responses = np.array(self.compute_mean(values))
        for draws, rows, times in self._iter_chunks(values):
            sigma = self._broadcast_parameter(values, "sigma")[draws, rows]
            noise = rng.standard_normal(sigma.shape)
            residuals = sigma * self.structure.multiply_cholesky(
                self._structure_draws[draws], noise, times
            )
            if "se" in values.arrays:
                residuals += values.arrays["se"][rows] * rng.standard_normal(sigma.shape)
            if "nu" in self.dependencies:  # One mixing scale for each series.
                nu = self._broadcast_parameter(values, "nu")[draws, rows[:, :1]]
                residuals *= np.sqrt(nu / rng.chisquare(nu))
            responses[draws, rows] += residuals
        return responses

    def enumerate_outcomes(self, values: EvaluationContext) -> Iterator[tuple[Any, Array]]:
        hint = "Average over posterior_predict(), or pass incl_autocor=False."
        raise UnsupportedError("Utilities of correlated residuals are not supported.", hint=hint)

    @property
    def _structure_draws(self) -> Array:
        return self.context.get_draws(self.structure.labels)

    def _broadcast_parameter(self, values: EvaluationContext, name: str) -> Array:
        return np.broadcast_to(values.evaluate(Name(name)), values.arrays["mu"].shape)

    def _iter_chunks(self, values: EvaluationContext) -> Iterator[tuple[slice, Indices, Indices]]:
        """Yield a slice of draws, with the rows and times of series that share their times."""
        draw_count = len(values.arrays["mu"])
        for rows, times in self.structure.build_series_index(self.context.frame).blocks:
            step = max(_MAX_CHUNK_ELEMENTS // (rows.size * len(times)), 1)
            step = step if "se" in values.arrays else draw_count
            for start in range(0, draw_count, step):
                yield slice(start, start + step), rows, times

    def _compute_covariance(
        self, values: EvaluationContext, draws: slice, rows: Indices, times: Indices
    ) -> Array:
        """Compute dense covariances, of shape (draw_count, series_count, time_count, time_count).

        With se(), the covariance has no closed-form inverse.
        """
        sigma, identity = (
            self._broadcast_parameter(values, "sigma")[draws, rows],
            np.eye(len(times)),
        )
        factor_transpose = self.structure.multiply_cholesky(
            self._structure_draws[draws], np.tile(identity, (len(sigma), 1, 1)), times
        )
        covariance = (
            (factor_transpose.swapaxes(1, 2) @ factor_transpose)[:, None]
            * sigma[..., None]
            * sigma[..., None, :]
        )
        return np.asarray(covariance + identity * values.arrays["se"][rows][..., None] ** 2)
