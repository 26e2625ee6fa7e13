"""Estimate the scales of group-level coefficients by maximizing the marginal likelihood."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np
from scipy import special

from formulastan.arrays import Array, Indices
from formulastan.compiler.laplace.gradient_hessian import GaussianApproximation
from formulastan.compiler.laplace.plan import WhiteningPlan
from formulastan.compiler.laplace.scalar_estimates import ScalarEstimate, stack_estimates
from formulastan.compiler.reparam.basic import Estimate
from formulastan.compiler.reparam.whitening_blocks import CoefficientVector
from formulastan.intervals import POSITIVE
from formulastan.priors.prior import Prior
from formulastan.terms.variables import StanParameter

# Relative to a kernel's largest sd. A larger precision would round away the likelihood's.
_MIN_RELATIVE_SD = 1e-4
_INITIAL_LENGTH_SCALE = 0.1
_QUADRATURE_GRID = np.sinh(np.linspace(-3.5, 3.5, 71))  # In posterior sds of the log of a scale.

Priors = Mapping[str, tuple[Prior, ...]]
Evidence = Callable[[Array], float]
"""Maps the prior sds of a vector's coefficients to the log marginal likelihood."""


class ScaleEstimate:
    """The estimated sd of one coefficient vector, and its kernel's length scales, if any."""

    def __init__(
        self, vector: CoefficientVector, plan: WhiteningPlan, priors: Priors, initial_sd: float
    ) -> None:
        self.vector, self.indices = vector, plan.indices[vector.name]
        self.sd_estimate = ScalarEstimate(
            priors[vector.effect_block.scales.name][vector.index], initial_sd
        )
        kernel = vector.effect_block.kernel
        element_priors = priors[kernel.parameter.name] if kernel and kernel.sd_function else ()
        self.kernel_estimates = [
            ScalarEstimate(prior, _INITIAL_LENGTH_SCALE) for prior in element_priors
        ]
        self._evidence: Evidence = lambda _: 0.0

    @property
    def precisions(self) -> Array:
        return np.asarray(
            (max(self.sd_estimate.value, 1e-100) * self._compute_relative_sds()) ** -2
        )

    def take_newton_steps(
        self, gaussian: GaussianApproximation, coefficients: Array
    ) -> Iterator[float]:
        """Take a Newton step on the marginal likelihood in each estimate, and yield its length."""
        build_evidence = (
            _build_joint_evidence if self.kernel_estimates else _build_diagonal_evidence
        )
        self._evidence = build_evidence(gaussian, self.indices, coefficients[self.indices])
        for estimate in (self.sd_estimate, *self.kernel_estimates):
            yield estimate.take_newton_step(partial(self._compute_evidence_at, estimate))

    def compute_log_quantiles(self, estimate: ScalarEstimate, scores: Array) -> Array:
        """Compute log quantiles of `estimate` at normal `scores`, given the others, or else NaN."""
        prior, kernel = estimate.prior, self.vector.effect_block.kernel
        has_evidence = not kernel or kernel.sd_function
        if (
            not (has_evidence and prior.has_numpy_density)
            or prior.hyperparameters
            or prior.bounds != POSITIVE
        ):
            return np.full(len(scores), np.nan)
        logs = np.log(estimate.value) + estimate.sd * _QUADRATURE_GRID
        log_densities = prior.compute_log_density(np.exp(logs))
        log_densities += [self._compute_evidence_at(estimate, value) for value in np.exp(logs)]
        masses = special.softmax(log_densities + np.log(np.gradient(logs)))
        return np.asarray(np.interp(special.ndtr(scores), np.cumsum(masses) - masses / 2, logs))

    def _compute_evidence_at(self, changed: ScalarEstimate, value: float) -> float:
        scale = value if changed is self.sd_estimate else self.sd_estimate.value
        return self._evidence(scale * self._compute_relative_sds(changed, value))

    def _compute_relative_sds(
        self, changed: ScalarEstimate | None = None, value: float = 0.0
    ) -> Array:
        """Compute the prior sds at a scale of 1, with `changed` set to `value` if it is given."""
        kernel = self.vector.effect_block.kernel
        if not kernel or not kernel.sd_function:
            return np.ones(1)
        sds = kernel.sd_function(
            np.array(
                [
                    value if estimate is changed else estimate.value
                    for estimate in self.kernel_estimates
                ]
            )
        )
        return sds.clip(min=_MIN_RELATIVE_SD * sds.max())


def _build_diagonal_evidence(
    gaussian: GaussianApproximation, indices: Indices, means: Array
) -> Evidence:
    """Approximate the marginal likelihood as if the coefficients were observed independently."""
    variances = gaussian.variances[indices]
    precisions = np.maximum(1 / variances - gaussian.prior_precisions[indices], 0)

    def compute_evidence(sds: Array) -> float:
        variance_ratio = 1 + precisions * sds**2
        return float(
            np.sum(np.square(means / variances * sds) / variance_ratio - np.log(variance_ratio)) / 2
        )

    return compute_evidence


def _build_joint_evidence(
    gaussian: GaussianApproximation, indices: Indices, means: Array
) -> Evidence:
    """Approximate the marginal likelihood of correlated coefficients, as of a Hilbert GP basis."""
    precision, units = (
        np.linalg.inv(gaussian.compute_covariance(indices)),
        gaussian.prior_precisions[indices] ** -0.5,
    )
    eigenvalues, eigenvectors = np.linalg.eigh(units[:, None] * precision * units)
    likelihood_factor, scores = (
        eigenvectors * np.sqrt(np.maximum(eigenvalues - 1, 0)) / units[:, None],
        precision @ means,
    )

    def compute_evidence(sds: Array) -> float:
        scaled, linear_term = sds[:, None] * likelihood_factor, sds * scores
        variance_ratio = np.eye(len(likelihood_factor)) + scaled @ scaled.T
        try:
            return (
                float(
                    linear_term @ np.linalg.solve(variance_ratio, linear_term)
                    - np.linalg.slogdet(variance_ratio)[1]
                )
                / 2
            )
        except np.linalg.LinAlgError:  # The sds are so large that the identity is rounded away.
            return -np.inf

    return compute_evidence


def group_by_parameter(
    scales: list[ScaleEstimate],
) -> dict[StanParameter, list[tuple[ScaleEstimate, ScalarEstimate]]]:
    """Group the estimates by their parameter, in the order of its elements."""
    groups: dict[StanParameter, list[tuple[ScaleEstimate, ScalarEstimate]]] = {}
    for scale in sorted(scales, key=lambda scale: scale.vector.index):
        effect_block = scale.vector.effect_block
        groups.setdefault(effect_block.scales, []).append((scale, scale.sd_estimate))
        if effect_block.kernel and scale.kernel_estimates:
            groups[effect_block.kernel.parameter] = [
                (scale, estimate) for estimate in scale.kernel_estimates
            ]
    return groups


def build_scale_estimates(scales: list[ScaleEstimate]) -> dict[str, Estimate]:
    groups = group_by_parameter(scales).items()
    return {
        parameter.name: stack_estimates(estimate for _, estimate in elements)
        for parameter, elements in groups
    }
