"""Stationary Gaussian processes of unit variance: Rasmussen and Williams (2006), chapter 4.

The approximation is that of Riutort-Mayol et al. (2023), "Practical Hilbert space approximate
Bayesian Gaussian processes for probabilistic programming", Statistics and Computing 33, 17.
"""

import math
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np
lazy from scipy import linalg
lazy from scipy.spatial.distance import cdist

from formulastan.arrays import Array
from formulastan.smooths.mixed_model import compute_row_kronecker

JITTER = 1e-9
"""Added to the diagonal, so that the Cholesky factor exists however close the points are."""


@dataclass(frozen=True)
class Kernel:
    """A Matérn or exponentiated quadratic covariance kernel."""

    name: str
    smoothness: float
    """Matérn's nu. Infinity gives the exponentiated quadratic kernel."""

    @property
    def is_matern(self) -> bool:
        return math.isfinite(self.smoothness)

    def compute_correlations(self, points: Array) -> Array:
        """Return the correlation matrix of `points`, which are divided by the length scale."""
        distances: Array = cdist(points, points)
        if not self.is_matern:
            return np.exp(-np.square(distances) / 2)
        r = np.sqrt(2 * self.smoothness) * distances
        polynomial = np.polyval([1 / 3, 1, 1][-math.ceil(self.smoothness) :], r)
        return np.asarray(polynomial * np.exp(-r))

    def compute_log_constant(self, dimension_count: int) -> float:
        """Return the log normalizing constant of the spectral density."""
        if not self.is_matern:
            return dimension_count / 2 * math.log(2 * math.pi)
        nu = self.smoothness
        log_gamma_ratio = math.lgamma(nu + dimension_count / 2) - math.lgamma(nu)
        return dimension_count / 2 * math.log(4 * math.pi) + log_gamma_ratio + nu * math.log(2 * nu)

    def compute_spectral_sds(self, frequencies: Array, lscale: Array) -> Array:
        """Return the square root of the spectral density at each row of `frequencies`."""
        dimension_count, nu = frequencies.shape[1], self.smoothness
        squared_norms = np.square(frequencies * lscale).sum(axis=1)
        log_decay = (
            (nu + dimension_count / 2) * np.log(2 * nu + squared_norms)
            if self.is_matern
            else squared_norms / 2
        )
        log_constant = (
            self.compute_log_constant(dimension_count) + dimension_count * np.log(lscale).mean()
        )
        return np.asarray(np.exp((log_constant - log_decay) / 2))

    def sample_conditional(
        self, points: Array, known_values: Array, rng: np.random.Generator
    ) -> Array:
        """Draw the process at the remaining `points`, given `known_values` at the first ones."""
        correlations, known_count = self.compute_correlations(points), len(known_values)
        correlations[np.diag_indices(len(points))] += JITTER
        cholesky_factor = linalg.cholesky(
            correlations, lower=True, overwrite_a=True, check_finite=False
        )
        standardized = linalg.solve_triangular(
            cholesky_factor[:known_count, :known_count],
            known_values,
            lower=True,
            check_finite=False,
        )
        return np.asarray(
            cholesky_factor[known_count:]
            @ np.append(standardized, rng.normal(size=len(points) - known_count))
        )


KERNELS = {
    "exp_quad": Kernel("exp_quad", math.inf),
    "matern52": Kernel("matern52", 2.5),
    "matern32": Kernel("matern32", 1.5),
    **dict.fromkeys(("exponential", "matern12"), Kernel("exponential", 0.5)),
}


@dataclass(frozen=True, eq=False)
class HilbertBasis:
    """The eigenfunctions of the Laplacian on a box, k for each dimension."""

    center: Array
    half_widths: Array
    k: int

    @classmethod
    def from_points(cls, points: Array, k: int, c: Array) -> Self:
        """Use brms's half-width: c * max(1, range of all the centered covariates)."""
        center = points.mean(axis=0)
        return cls(center, c * np.full(len(center), max(1, np.ptp(points - center))), k)

    @property
    def frequencies(self) -> Array:
        """Shape (function_count, dimension_count). The first dimension varies fastest."""
        wave_numbers = (
            np.indices([self.k] * len(self.center)).reshape(len(self.center), -1)[::-1].T + 1
        )
        return np.asarray(wave_numbers * np.pi / (2 * self.half_widths))

    def evaluate(self, points: Array) -> Array:
        """Return the eigenfunctions at `points`, with shape (point_count, function_count)."""
        phases = np.pi / 2 * (1 + (points - self.center) / self.half_widths)
        sines = np.sin(phases.T[..., np.newaxis] * np.arange(1, self.k + 1))
        return np.asarray(
            reduce(compute_row_kronecker, sines[::-1]) / np.sqrt(self.half_widths.prod())
        )
