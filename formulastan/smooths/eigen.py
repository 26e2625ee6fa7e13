"""Eigenvectors and null spaces that do not depend on the library or algorithm."""

import numpy as np
from numpy.typing import NDArray
lazy from scipy.linalg.blas import dsymv
lazy from scipy.sparse.linalg import LinearOperator, eigsh

from formulastan.arrays import Array

# Gridded data have tied eigenvalues. Extra pairs complete a tie that the truncation would split.
_EXTRA_PAIR_COUNT = 6
_TIE_TOLERANCE = 1e-8
# Lanczos iteration is faster than a full decomposition below this proportion of the eigenpairs.
_MAX_LANCZOS_PROPORTION = 0.2
_PIVOT_TOLERANCE = 1e-8


def compute_dominant_eigenpairs(matrix: Array, pair_count: int) -> tuple[Array, Array]:
    """Return the largest-magnitude eigenpairs of a symmetric matrix, by ascending eigenvalue."""
    if pair_count + _EXTRA_PAIR_COUNT < _MAX_LANCZOS_PROPORTION * len(matrix):
        values, vectors = _run_lanczos(matrix, pair_count + _EXTRA_PAIR_COUNT)
    else:
        values, vectors = np.linalg.eigh(matrix)
    vectors = orient_eigenvectors(vectors, values)
    # Within a tie, rounding error must not decide which vectors are kept.
    magnitudes = np.empty_like(values)
    for tie in _group_ties(values):
        magnitudes[tie] = abs(values[tie[0]])
    indices = np.sort(np.argsort(-magnitudes, kind="stable")[:pair_count])
    return values[indices], vectors[:, indices]


def orient_eigenvectors(vectors: Array, values: Array) -> Array:
    """Fix each eigenvector's sign, and the rotation within ties of the sorted `values`.

    Each vector is aligned with a fixed probe vector. A rule such as "the largest entry is
    positive" would depend on rounding error when the data are symmetric.
    """
    rotated = np.empty_like(vectors)
    for tie in _group_ties(values):
        rotation, triangular = np.linalg.qr(
            vectors[:, tie].T @ _build_probes(len(vectors), len(tie))
        )
        rotated[:, tie] = vectors[:, tie] @ (rotation * np.copysign(1.0, np.diag(triangular)))
    return rotated


def compute_null_space(constraints: Array) -> Array:
    """Return an orthonormal basis of the vectors orthogonal to the columns of `constraints`.

    The penalty's scale depends on the basis, and Householder reflections reproduce mgcv's. In a
    library's QR, rounding error would select the reflection at the zero pivots of gridded data.
    """
    basis = np.eye(len(constraints))
    for constraint in constraints.T:
        normal = constraint @ basis
        normal /= np.linalg.norm(normal)
        normal[0] += 1 if normal[0] > -_PIVOT_TOLERANCE else -1
        basis = basis[:, 1:] - np.outer(basis @ normal, normal[1:] / abs(normal[0]))
    return basis


def _group_ties(values: Array) -> list[NDArray[np.intp]]:
    """Group the indices of the sorted `values` that are equal within `_TIE_TOLERANCE`."""
    differs = np.abs(np.diff(values)) > _TIE_TOLERANCE * np.abs(values[1:])
    return np.split(np.arange(len(values)), np.flatnonzero(differs) + 1)


def _build_probes(length: int, probe_count: int) -> Array:
    """Return fixed columns with no symmetry or smoothness, so orthogonal to no eigenvector."""
    return np.asarray(
        np.sin(np.arange(1.0, length * probe_count + 1) ** 2).reshape(probe_count, length).T
    )


def _run_lanczos(matrix: Array, pair_count: int) -> tuple[Array, Array]:
    # ARPACK's tolerance is absolute for tiny eigenvalues, so normalize the matrix.
    scale = max(matrix.max(), -matrix.min())
    # The symmetric product reads half the matrix; the transpose avoids a copy to Fortran order.
    operator = LinearOperator(
        matrix.shape, lambda vector: dsymv(1 / scale, matrix.T, vector), dtype=np.float64
    )
    values, vectors = eigsh(
        operator, pair_count, which="LM", v0=_build_probes(len(matrix), 1)[:, 0]
    )
    order = np.argsort(values)
    return scale * values[order], vectors[:, order]
