"""cosy(time, gr): one correlation between any two rows of a series."""

from dataclasses import dataclass

import numpy as np

from formulastan.arrays import Array, Indices
from formulastan.intervals import UNIT
from formulastan.terms.autocor.structure import TemporalCovariance
from formulastan.terms.variables import StanParameter


@dataclass(frozen=True, eq=False)
class CompoundSymmetry(TemporalCovariance):
    """For n rows, C has the eigenvalue 1 + (n − 1) ρ along the mean, and 1 − ρ otherwise."""

    template = "terms/autocor/cosy.stan.jinja"

    def get_stan_parameters(self) -> list[StanParameter]:
        return [self.build_scalar_parameter("cosy", "correlation within a series", UNIT)]

    def solve_covariance(self, draws: Array, x: Array, times: Indices) -> tuple[Array, Array]:
        rho = draws[..., None]
        weight = rho / (1 + (len(times) - 1) * rho)
        return (x - weight * x.sum(axis=-1, keepdims=True)) / (1 - rho), (1 - weight) / (1 - rho)

    def multiply_cholesky(self, draws: Array, noise: Array, times: Indices) -> Array:
        rho, mean = draws[..., None], noise.mean(axis=-1, keepdims=True)
        mean_sd, contrast_sd = np.sqrt(1 + (len(times) - 1) * rho), np.sqrt(1 - rho)
        return np.asarray(mean_sd * mean + contrast_sd * (noise - mean))
