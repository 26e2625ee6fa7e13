"""A factor of the covariance, from the Cholesky factor of the precision."""

import numpy as np
from scipy import linalg

from formulastan.arrays import Array


def factor_covariance(precision: Array) -> Array:
    """Compute L⁻ᵀ, where L Lᵀ is `precision`."""
    factor = np.linalg.cholesky(precision)
    return np.asarray(linalg.solve_triangular(factor, np.eye(len(factor)), lower=True).T)
