"""ar(), ma() and arma() with cov = TRUE: a stationary process of order one.

With zero initial state, the filter A = (1 − φB) / (1 + θB) gives independent noise plus a transient
from the time before the series. The transient decays as h = (1, −θ, θ², …) and has the variance
v = (φ + θ)² / (1 − φ²). So A C Aᵀ = I + v h hᵀ, and no matrix is ever formed.
"""

from dataclasses import dataclass

import numpy as np

from formulastan.arrays import Array, Indices, StanData
from formulastan.intervals import Interval
from formulastan.terms.autocor.structure import TemporalCovariance, add_suffix
from formulastan.terms.variables import StanParameter

STATIONARY_INTERVAL = Interval(-1, 1)


@dataclass(frozen=True, eq=False)
class ARMACovariance(TemporalCovariance):
    """The covariance of a stationary ARMA(p, q) process, where p and q are at most 1."""

    template = "terms/autocor/arma_covariance.stan.jinja"
    p: int
    q: int

    def get_stan_parameters(self) -> list[StanParameter]:
        ar = self.build_lag_parameters("ar", self.p, STATIONARY_INTERVAL)
        return ar + self.build_lag_parameters("ma", self.q, STATIONARY_INTERVAL)

    def get_stan_data(self) -> StanData:
        scan_indices = self.training_index.compute_scan_indices(1) + 1
        return super().get_stan_data() | add_suffix(
            self.suffix, n_scan_steps=len(scan_indices), scan_indices=scan_indices
        )

    def solve_covariance(self, draws: Array, x: Array, times: Indices) -> tuple[Array, Array]:
        ar, ma, transient, variance = self._unpack_process(draws, times)
        weight = variance / (1 + variance * _sum_over_time(transient**2))

        def apply_transpose(y: Array) -> Array:
            return _apply_filter(y[..., ::-1], -ar, ma)[..., ::-1]

        noise, impulse = (
            _apply_filter(x, -ar, ma),
            _apply_filter(0 * transient + (times == 0), -ar, ma),
        )
        diagonal = (
            np.cumsum(impulse**2, axis=-1)[..., ::-1] - weight * apply_transpose(transient) ** 2
        )
        return apply_transpose(
            noise - weight * transient * _sum_over_time(transient * noise)
        ), diagonal

    def multiply_cholesky(self, draws: Array, noise: Array, times: Indices) -> Array:
        ar, ma, transient, variance = self._unpack_process(draws, times)
        gain = variance / (1 + np.sqrt(1 + variance * _sum_over_time(transient**2)))
        return _apply_filter(noise + gain * transient * _sum_over_time(transient * noise), ma, -ar)

    def _unpack_process(self, draws: Array, times: Indices) -> tuple[Array, Array, Array, Array]:
        """Return φ, θ, the transient h and its variance v."""
        ar, ma = self.p * draws[:, :1, None], self.q * draws[:, -1:, None]
        return ar, ma, (-ma) ** times, (ar + ma) ** 2 / (1 - ar**2)


def _sum_over_time(x: Array) -> Array:
    return np.asarray(x.sum(axis=-1, keepdims=True))


def _apply_filter(x: Array, numerator: Array, denominator: Array) -> Array:
    """Apply (1 + numerator B) / (1 + denominator B) along the last axis. B is the lag operator."""
    y = np.moveaxis(x, -1, 0).copy()
    y[1:] += numerator[..., 0] * y[:-1]
    for step in range(1, len(y) if denominator.any() else 0):
        y[step] -= denominator[..., 0] * y[step - 1]
    return np.moveaxis(y, 0, -1)
