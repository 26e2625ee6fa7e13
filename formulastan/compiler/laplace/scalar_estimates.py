"""Estimates of the parameters that are not coefficients, on the unconstrained scale."""

from collections.abc import Callable, Iterable

import numpy as np

from formulastan.arrays import Array
from formulastan.compiler.reparam.basic import Estimate, constrain_correlation_factor
from formulastan.families.correlations import scale_to_unit_diagonal
from formulastan.priors.prior import Prior

_DIFFERENCE_STEP = 0.01
_MAX_NEWTON_STEP = 1.5
_TOLERATED_REVERSALS = 2
_CORRELATION_RIDGE = 1e-8


class ScalarEstimate:
    """The estimate of a scale, or of a distributional parameter with no formula."""

    def __init__(self, prior: Prior, initial_value: float) -> None:
        self.prior, self.sd = prior, 1.0
        self.value = (
            prior.bounds.get_interior_point(initial_value)
            if prior.constant is None
            else prior.constant
        )
        self._max_step, self._last_step, self._reversal_count = _MAX_NEWTON_STEP, 0.0, 0

    def take_newton_step(self, log_likelihood: Callable[[float], float]) -> float:
        """Take one Newton step, and return its length in posterior sds."""
        if not self.prior.is_free:
            return 0.0
        bounds = self.prior.bounds
        unconstrained = bounds.unconstrain(self.value)
        values = bounds.constrain(
            unconstrained + np.array([-_DIFFERENCE_STEP, 0, _DIFFERENCE_STEP])
        )
        left, center, right = self.prior.compute_log_density(values) + list(
            map(log_likelihood, values)
        )
        if not np.isfinite(left + center + right):
            return 0.0
        step, self.sd = _compute_newton_step(left, center, right)
        # Repeated reversals at the maximum step are an oscillation, as with rare events: damp it.
        if step * self._last_step < 0 and abs(step) >= self._max_step:
            self._reversal_count += 1
            self._max_step /= 2 if self._reversal_count > _TOLERATED_REVERSALS else 1
        self._last_step = float(np.clip(step, -self._max_step, self._max_step))
        self.value = float(bounds.constrain(unconstrained + self._last_step))
        return float(abs(step) / self.sd)


def stack_estimates(estimates: Iterable[ScalarEstimate]) -> Estimate:
    return Estimate(*np.array([(estimate.value, estimate.sd) for estimate in estimates]).T)


class CorrelationEstimate:
    """The estimate of a likelihood's correlation matrix. Its prior is negligible, so omitted."""

    def __init__(self, size: int) -> None:
        self.size, self.unconstrained = size, np.zeros(size * (size - 1) // 2)
        self.sds = np.ones(len(self.unconstrained))

    @property
    def value(self) -> Array:
        return self._constrain(self.unconstrained)

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.unconstrained.copy(), self.sds.copy())

    def update(self, scatter: Array, row_count: float) -> float:
        """Set the estimate to the correlations of the residuals' `scatter` matrix.

        Return the longest step, in posterior sds.
        """
        factor = np.linalg.cholesky(
            scale_to_unit_diagonal(scatter) + _CORRELATION_RIDGE * np.eye(self.size)
        )
        remaining_norms = np.sqrt(np.cumsum(factor[:, ::-1] ** 2, axis=1))[:, ::-1]
        lower = np.tril_indices(self.size, -1)
        unconstrained = np.arctanh(factor[lower] / remaining_norms[lower])
        if not np.isfinite(unconstrained).all():
            return 0.0
        # Fisher's z of a partial correlation has a variance of about 1 / row_count.
        self.sds = np.full(len(unconstrained), max(row_count, 1) ** -0.5)
        steps, self.unconstrained = unconstrained - self.unconstrained, unconstrained
        return float(np.max(np.abs(steps) / self.sds, initial=0))

    def _constrain(self, unconstrained: Array) -> Array:
        """Compute the correlations below the diagonal, with a leading axis of one draw."""
        factor = constrain_correlation_factor(self.size, unconstrained)
        return np.asarray((factor @ factor.T)[np.tril_indices(self.size, -1)][None])


def _compute_newton_step(left: float, center: float, right: float) -> tuple[float, float]:
    """Compute the Newton step and the sd from a log density at three equally spaced points."""
    slope, curvature = (
        (right - left) / (2 * _DIFFERENCE_STEP),
        (2 * center - left - right) / _DIFFERENCE_STEP**2,
    )
    if not np.isfinite(slope + curvature):
        return 0.0, 1.0
    sd = 1 / np.sqrt(max(curvature, 1.0))
    return np.clip(slope * sd**2, -_MAX_NEWTON_STEP, _MAX_NEWTON_STEP), sd
