"""Correlation matrices, whose draws are the strict lower triangle in row-major order."""

from collections.abc import Sequence

import numpy as np

from formulastan.arrays import Array


def list_pairs(names: Sequence[str]) -> list[tuple[str, str]]:
    """Return the pairs of `names` in the order of the strict lower triangle."""
    return [(earlier, later) for k, later in enumerate(names) for earlier in names[:k]]


def scale_to_unit_diagonal(matrix: Array) -> Array:
    root_diagonal = np.sqrt(matrix.diagonal())
    return np.asarray(matrix / np.outer(root_diagonal, root_diagonal))


def compute_precision_correlations(
    cholesky: Array, locations: Sequence[str], names: Sequence[str]
) -> Array:
    """Compute a multivariate normal's curvature between the parameters `names`, at unit diagonal.

    `cholesky` factors its correlation matrix. A name that is not in `locations` is orthogonal to
    the others.
    """
    inverse = np.linalg.inv(cholesky)
    selection = np.equal.outer(names, locations).astype(float)
    correlations = selection @ scale_to_unit_diagonal(inverse.T @ inverse) @ selection.T
    np.fill_diagonal(correlations, 1)
    return np.asarray(correlations)


def build_correlation_matrices(lower_triangle: Array, size: int) -> Array:
    """Expand `lower_triangle`, of shape (..., pair_count), to shape (..., size, size)."""
    matrices = np.tile(np.eye(size), (*lower_triangle.shape[:-1], 1, 1))
    rows, columns = np.tril_indices(size, -1)
    matrices[..., rows, columns] = matrices[..., columns, rows] = lower_triangle
    return matrices
