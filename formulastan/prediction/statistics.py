"""Summary statistics of draws: the estimate, its error and quantiles."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from formulastan.arrays import Array
from formulastan.errors import ArgumentError
from formulastan.prediction.chunks import Chunks, reduce_chunks
from formulastan.priors.defaults import MAD_TO_SD
from formulastan.type_aliases import Probabilities
from formulastan.validation import is_number, validate_bool

DEFAULT_PROBS = (0.025, 0.975)


@dataclass(frozen=True)
class SummaryStatistics:
    """The choice of summary statistics, and the methods that compute them."""

    probs: tuple[float, ...]
    robust: bool
    """Whether to use the median and the MAD in place of the mean and the standard deviation."""

    @classmethod
    def from_arguments(cls, probs: Probabilities, robust: bool) -> Self:
        """Validate the arguments `probs` and `robust` of a public method."""
        values = list(probs) if np.iterable(probs) else [probs]
        if not all(is_number(prob) and 0 <= prob <= 1 for prob in values):
            raise ArgumentError(f"probs must be numbers from 0 to 1, not {probs!r}.")
        return cls(tuple(map(float, values)), validate_bool("robust", robust))

    @property
    def names(self) -> list[str]:
        return ["Estimate", "Est.Error", *(f"Q{100 * prob:.10g}" for prob in self.probs)]

    def compute(self, draws: Array) -> Array:
        """Reduce `draws` of shape (draw_count, ...) to shape (..., 2 + len(probs))."""
        # One sort of a contiguous array is several times faster than `np.quantile`.
        sorted_draws = np.array(np.moveaxis(draws, 0, -1), dtype=float, order="C")
        sorted_draws.sort()
        with np.errstate(all="ignore"):
            quantiles = [_interpolate_quantile(sorted_draws, prob) for prob in self.probs]
            center = (
                _interpolate_quantile(sorted_draws, 0.5)
                if self.robust
                else sorted_draws.mean(axis=-1)
            )
            sorted_draws -= center[..., None]
            if self.robust:
                error = MAD_TO_SD * _interpolate_quantile(np.sort(np.abs(sorted_draws)), 0.5)
            else:
                error = np.sqrt(
                    np.einsum("...i,...i", sorted_draws, sorted_draws) / (len(draws) - 1)
                )
        return np.stack([center, error, *quantiles], axis=-1)

    def tabulate_rows(self, chunks: Chunks, index: pd.Index, labels: list[str]) -> pd.DataFrame:
        """Return a table with a row for each data row. `labels` name the chunks' third axis."""
        values, columns = reduce_chunks(chunks, len(index), self.compute), self.names
        if values.ndim == 3:
            columns = pd.MultiIndex.from_product([labels, columns])
        return pd.DataFrame(values.reshape(len(index), -1), index, columns)

    def tabulate_columns(self, draws: pd.DataFrame) -> pd.DataFrame:
        """Return a table with a row for each column of `draws`."""
        return pd.DataFrame(self.compute(draws.to_numpy(float)), draws.columns, self.names)


def get_interval_probs(prob: float) -> tuple[float, float]:
    """Return the tail probabilities that bound the central interval of mass `prob`."""
    return (1 - prob) / 2, (1 + prob) / 2


def compute_bandwidth(draws: Array) -> float:
    """Return a Gaussian kernel's bandwidth by Silverman's rule of thumb; 0 for constant draws."""
    _, sd, lower, upper = SummaryStatistics((0.25, 0.75), robust=False).compute(draws)
    scale = np.nan_to_num(min(sd, (upper - lower) / 1.34) or sd)
    return float(0.9 * scale * len(draws) ** -0.2)


def _interpolate_quantile(sorted_draws: Array, prob: float) -> Array:
    """Interpolate a quantile linearly along the last axis, as R and NumPy do by default."""
    index = prob * (sorted_draws.shape[-1] - 1)
    below, above = sorted_draws[..., int(index)], sorted_draws[..., int(np.ceil(index))]
    interpolated = np.where(below == above, below, below + index % 1 * (above - below))
    return np.where(np.isnan(sorted_draws[..., -1]), np.nan, interpolated)
