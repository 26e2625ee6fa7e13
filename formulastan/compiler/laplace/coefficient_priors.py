"""The log prior of intercepts, thresholds and other unpooled coefficients, and its derivatives."""

from collections.abc import Mapping

import numpy as np

from formulastan.arrays import Array
from formulastan.compiler.laplace.gradient_hessian import GradientHessian
from formulastan.compiler.laplace.plan import WhiteningPlan
from formulastan.compiler.reparam.basic import Estimate
from formulastan.intervals import REAL
from formulastan.priors.prior import Prior
from formulastan.terms.variables import StanParameter

_CONSTANT_PRECISION_FACTOR = 1e10
_PRIOR_CONFLICT_THRESHOLD = 4.5  # In log density: three standard deviations of a normal prior.


class CoefficientPriors:
    """The log prior, with the Jacobians of Stan's transforms, which keep the mode in bounds."""

    def __init__(
        self, priors: Mapping[StanParameter, tuple[Prior, ...]], plan: WhiteningPlan
    ) -> None:
        self.indices_by_name = {
            parameter.name: plan.indices[parameter.name] for parameter in priors
        }
        self.threshold_indices = [
            plan.indices[parameter.name] for parameter in priors if parameter.stan_type == "ordered"
        ]
        self.constants: dict[int, float] = {}
        self.indices_by_prior: dict[Prior, list[int]] = {}
        for parameter, elements in priors.items():
            for index, prior in zip(plan.indices[parameter.name].tolist(), elements, strict=True):
                if prior.constant is not None:
                    self.constants[index] = prior.constant
                elif prior.distribution or prior.bounds != REAL:
                    self.indices_by_prior.setdefault(prior, []).append(index)

    def project_into_bounds(self, coefficients: Array) -> Array:
        projected = coefficients.copy()
        projected[list(self.constants)] = list(self.constants.values())
        for prior, indices in self.indices_by_prior.items():
            projected[indices] = [
                prior.bounds.get_interior_point(value) for value in projected[indices]
            ]
        return projected

    def find_prior_conflicts(self, coefficients: Array) -> dict[int, float]:
        """Map the index of each coefficient far in its prior's tail to that prior's median."""
        thresholds = {index for indices in self.threshold_indices for index in indices}
        conflicts: dict[int, float] = {}
        for prior, indices in self.indices_by_prior.items():
            if prior.has_numpy_density and not prior.hyperparameters:
                median = prior.compute_median()
                log_density_drops = prior.compute_log_density(
                    np.array(median)
                ) - prior.compute_log_density(coefficients[indices])
                outliers = {
                    index
                    for index, drop in zip(indices, log_density_drops, strict=True)
                    if drop > _PRIOR_CONFLICT_THRESHOLD
                }
                conflicts |= dict.fromkeys(outliers - thresholds, median)
        return conflicts

    def zero_constants(self, step: Array) -> Array:
        step[list(self.constants)] = 0
        return step

    def compute_log_density(self, coefficients: Array) -> float:
        log_prior = sum(
            prior.compute_log_density(coefficients[indices]).sum()
            for prior, indices in self.indices_by_prior.items()
        )
        return float(
            log_prior
            + sum(
                np.log(np.diff(coefficients[indices])).sum() for indices in self.threshold_indices
            )
        )

    def add_derivatives(
        self, derivatives: GradientHessian, coefficients: Array, sds: Array | None
    ) -> None:
        """Add the log prior's gradient and curvature to `derivatives`.

        The difference steps are the posterior `sds`, which smooths a non-differentiable point or a
        heavy tail over the range that the sampler will visit.
        """
        if sds is None:
            sds = 1 / np.sqrt(derivatives.dense_block.diagonal() + 1e-6)
        for prior, indices in self.indices_by_prior.items():
            values, bounds = coefficients[indices], prior.bounds
            bound_distance = np.minimum(values - bounds.lower, bounds.upper - values)
            step = np.minimum(sds[indices], bound_distance / 10)
            left, center, right = prior.compute_log_density(values + np.outer([-1, 0, 1], step))
            derivatives.gradient[indices] += (right - left) / (2 * step)
            derivatives.dense_block[indices, indices] += (
                np.maximum(2 * center - left - right, 0) / step**2
            )
        for thresholds in self.threshold_indices:
            gaps = np.diff(coefficients[thresholds])
            slopes = np.diff(np.eye(len(thresholds)), axis=0) / gaps[:, None]
            derivatives.gradient[thresholds] += slopes.sum(axis=0)
            derivatives.add_diagonal_block(thresholds, slopes.T @ slopes)
        constant_indices = list(self.constants)
        derivatives.dense_block[constant_indices, constant_indices] = _CONSTANT_PRECISION_FACTOR * (
            derivatives.dense_block[constant_indices, constant_indices] + 1
        )

    def build_estimates(self, coefficients: Array, sds: Array) -> dict[str, Estimate]:
        unconstrained_sds = sds.copy()
        for prior, indices in self.indices_by_prior.items():
            if prior.bounds != REAL:
                values = coefficients[indices]
                bound_distance = np.minimum(
                    values - prior.bounds.lower, prior.bounds.upper - values
                )
                unconstrained_sds[indices] = np.minimum(sds[indices] / bound_distance, 1)
        return {
            name: Estimate(coefficients[indices], unconstrained_sds[indices])
            for name, indices in self.indices_by_name.items()
        }
