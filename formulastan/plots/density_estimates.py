"""Kernel density estimates and autocorrelation functions of draws."""

import numpy as np
lazy from scipy.ndimage import gaussian_filter1d

from formulastan.arrays import Array
from formulastan.prediction.statistics import compute_bandwidth

_BIN_COUNT = 1024


def compute_kde(values: Array, bounds: tuple[float, float] | None = None) -> tuple[Array, Array]:
    """Return the grid and the values of a Gaussian KDE, reflected at `bounds` if given."""
    width = (
        compute_bandwidth(values) or abs(values[0]) / 500 or 0.002
    )  # A constant gets a narrow peak.
    if bounds is None or bounds[0] == bounds[1]:
        bounds = (values.min() - 3 * width, values.max() + 3 * width)
    heights, edges = np.histogram(values, _BIN_COUNT, bounds, density=True)
    smoothed = gaussian_filter1d(heights, width / (edges[1] - edges[0]), mode="reflect")
    return (edges[:-1] + edges[1:]) / 2, smoothed


def compute_acf(chain: Array, lags: int) -> Array:
    """Return the ACF at lags 0 to `lags`. It is 1 throughout for a constant chain."""
    centered = chain - chain.mean()
    sums = np.array([centered[lag:] @ centered[: len(chain) - lag] for lag in range(lags + 1)])
    return sums / sums[0] if np.ptp(chain) else np.ones(lags + 1)
