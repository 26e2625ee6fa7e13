"""unstr(time, gr): a separate correlation for each pair of times."""

from dataclasses import dataclass

import numpy as np

from formulastan.arrays import Array, Indices, StanData
from formulastan.design.names import make_unique
from formulastan.errors import DataError
from formulastan.families.correlations import list_pairs
from formulastan.intervals import REAL
from formulastan.priors import defaults
from formulastan.terms.autocor.structure import TemporalCovariance, add_suffix
from formulastan.terms.outputs import OutputVariable, ParameterClass
from formulastan.terms.sizes import Size
from formulastan.terms.variables import StanParameter


@dataclass(frozen=True, eq=False)
class UnstructuredCovariance(TemporalCovariance):
    """An unrestricted correlation matrix between the times."""

    template = "terms/autocor/unstr.stan.jinja"

    def __post_init__(self) -> None:
        if len(self.series.levels) < 2:
            raise DataError("unstr() needs at least two times.")

    def get_stan_parameters(self) -> list[StanParameter]:
        slots, suffix = (
            (self.model_parameter.build_slot("Lcortime", defaults.CORRELATION, REAL),),
            self.suffix,
        )
        size = Size.from_variables(f"n_times{suffix}"), len(self.series.levels)
        return [
            StanParameter(
                f"Lcortime{suffix}",
                "cholesky_factor_corr",
                slots,
                "correlation Cholesky factor of the times",
                *size,
                f"cor_time{suffix}",
            )
        ]

    def get_outputs(self) -> list[OutputVariable]:
        name = self.model_parameter.format_label("cortime")
        pairs = list_pairs(make_unique("".join(level.split()) for level in self.series.levels))
        labels = tuple(f"{name}__{earlier}__{later}" for earlier, later in pairs)
        summary_labels = tuple(f"{name}({earlier},{later})" for earlier, later in pairs)
        return [
            OutputVariable(
                f"cor_time{self.suffix}", labels, ParameterClass.AUTOCORRELATION, summary_labels
            )
        ]

    def get_stan_data(self) -> StanData:
        shapes = np.array([rows.shape for rows, _ in self.training_index.blocks])
        return super().get_stan_data() | add_suffix(
            self.suffix, n_patterns=len(shapes), patterns=shapes
        )

    def solve_covariance(self, draws: Array, x: Array, times: Indices) -> tuple[Array, Array]:
        precision = np.asarray(np.linalg.inv(self._build_correlation_matrices(draws, times)), float)
        return x @ precision, precision.diagonal(axis1=1, axis2=2)[:, None]

    def multiply_cholesky(self, draws: Array, noise: Array, times: Indices) -> Array:
        factor = np.linalg.cholesky(self._build_correlation_matrices(draws, times))
        return np.asarray(noise @ factor.swapaxes(1, 2))

    def _build_correlation_matrices(self, draws: Array, times: Indices) -> Array:
        """Build the correlations among `times`, of shape (draw_count, time_count, time_count)."""
        later, earlier = np.maximum.outer(times, times), np.minimum.outer(times, times)
        pair_indices = np.where(later == earlier, 0, later * (later - 1) // 2 + earlier)
        return np.where(later == earlier, 1.0, draws[:, pair_indices])
