"""ar() with cov = FALSE, in a family that has no residuals."""

from dataclasses import dataclass

from formulastan.arrays import Array, Indices, StanData
from formulastan.terms.autocor.arma_covariance import STATIONARY_INTERVAL
from formulastan.terms.autocor.structure import TemporalCovariance, add_suffix
from formulastan.terms.variables import StanParameter


@dataclass(frozen=True, eq=False)
class LatentAR(TemporalCovariance):
    """As in brms, each latent residual is noise plus `ar` times the earlier noise."""

    template = "terms/autocor/latent_ar.stan.jinja"
    p: int

    def get_stan_parameters(self) -> list[StanParameter]:
        return self.build_lag_parameters("ar", self.p, STATIONARY_INTERVAL)

    def get_stan_data(self) -> StanData:
        lag_indices = self.training_index.compute_scan_indices(self.p)[0] + 1
        return super().get_stan_data() | add_suffix(self.suffix, lag_indices=lag_indices)

    def multiply_cholesky(self, draws: Array, noise: Array, times: Indices) -> Array:
        residuals = noise.copy()
        for lag in range(1, self.p + 1):
            residuals[..., lag:] += draws[:, lag - 1, None, None] * noise[..., :-lag]
        return residuals
