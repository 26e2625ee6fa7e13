"""Each row's gradient and curvature, by finite differences of the family's log density."""

from collections.abc import Callable, Iterable

import numpy as np

from formulastan.arrays import Array

# Parameters whose curvatures correlate less than this over all rows are treated as orthogonal, as a
# mean and a scale are: the cross terms of single rows would only add noise.
_MIN_CURVATURE_CORRELATION = 0.2


def compute_axis_differences(evaluate: Callable[[Array], Array], steps: Array) -> Array:
    """Compute each row's gradient and the diagonal of its curvature, by central differences.

    The result has shape (2, direction_count, row_count).
    """
    offsets, center = np.diag(steps), evaluate(np.zeros_like(steps))
    up, down = (np.array([evaluate(side * offset) for offset in offsets]) for side in (1, -1))
    return np.array(
        [(up - down) / (2 * steps[:, None]), (2 * center - up - down) / steps[:, None] ** 2]
    )


def compute_finite_differences(
    evaluate: Callable[[Array], Array], steps: Array, pairs: Iterable[tuple[int, int]]
) -> Array:
    """Compute central differences of `evaluate`, which maps an offset to each row's log density.

    The result has shape (1 + direction_count, direction_count, row_count): the gradient, then the
    curvature (the negative Hessian), whose off-diagonal entries are 0 except at `pairs`.
    """
    offsets, center = np.diag(steps), evaluate(np.zeros_like(steps))
    gradients, diagonal = compute_axis_differences(
        lambda offset: evaluate(offset) if offset.any() else center, steps
    )
    second_differences = diagonal * steps[:, None] ** 2
    curvatures = np.zeros((len(steps), *second_differences.shape))
    curvatures[np.diag_indices(len(steps))] = second_differences
    for i, j in pairs:
        joint_difference = (
            2 * center - evaluate(offsets[i] + offsets[j]) - evaluate(-offsets[i] - offsets[j])
        )
        curvatures[i, j] = curvatures[j, i] = (
            joint_difference - second_differences[i] - second_differences[j]
        ) / 2
    return np.concatenate([[gradients], curvatures / np.outer(steps, steps)[..., None]])


def make_positive_semidefinite(curvatures: Array, predictor_count: int) -> Array:
    """Adjust each row's curvature matrix so that the quadratic approximation is concave.

    The first `predictor_count` directions are predictors. The rest are thresholds of the first one.
    """
    # Where a row's log density is not concave, as in the cauchit's tails, its curvature is zeroed.
    is_flat = np.array([curvatures[k, k] <= 0 for k in range(predictor_count)])
    is_flat = np.vstack(
        [is_flat, np.repeat(is_flat[:1], len(curvatures) - predictor_count, axis=0)]
    )
    curvatures = np.where(is_flat[:, None] | is_flat[None, :], 0.0, curvatures)
    if predictor_count < 2:
        return curvatures
    predictor_block = curvatures[:predictor_count, :predictor_count]
    root_diagonals = np.sqrt(np.einsum("kkn->kn", predictor_block))
    scales = root_diagonals[:, None] * root_diagonals[None, :]
    predictor_block[
        np.abs(predictor_block.sum(axis=-1)) < _MIN_CURVATURE_CORRELATION * scales.sum(axis=-1)
    ] = 0
    if (
        np.count_nonzero(predictor_block.any(axis=-1)) > predictor_count
        and np.isfinite(predictor_block).all()
    ):
        eigenvalues, eigenvectors = np.linalg.eigh(
            (predictor_block / np.where(scales > 0, scales, 1)).T
        )
        factors = eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))[:, None, :]
        factors /= np.maximum(np.linalg.norm(factors, axis=-1, keepdims=True), 1)
        predictor_block[:] = (factors @ factors.mT).T * scales
    return curvatures
