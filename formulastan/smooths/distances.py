"""Distances between points, and the default length-scale prior derived from them."""

from bisect import bisect

import numpy as np
lazy from scipy import special
lazy from scipy.spatial import KDTree
lazy from scipy.spatial.distance import cdist

from formulastan.arrays import Array
from formulastan.smooths.knots import find_unique_rows

_TAIL_PROBABILITY = 0.01
_MIN_DISTANCE_RATIO = 0.01
_CHUNK_ENTRIES = 2**20
_MAX_SHAPE = 1e6
_SHAPE_GRID_SIZE = 2**52


def compute_diameter(points: Array) -> float:
    """Return the maximum Euclidean distance between two rows of `points`."""
    if points.shape[1] == 1:
        return float(np.ptp(points))
    radii = np.linalg.norm(points - (points.min(axis=0) + points.max(axis=0)) / 2, axis=1)
    max_distance = np.linalg.norm(points - points[radii.argmax()], axis=1).max()
    # By the triangle inequality, points closer to the center cannot be in a more distant pair.
    candidates = points[radii >= min(max_distance - radii.max(), radii.max())]
    chunks = np.array_split(candidates, 1 + len(candidates) ** 2 // _CHUNK_ENTRIES)
    return float(max(max_distance, *(cdist(chunk, candidates).max(initial=0) for chunk in chunks)))


def _compute_min_distance(points: Array) -> float:
    if points.shape[1] == 1:  # This avoids the slow import of scipy.spatial.
        return float(np.diff(np.sort(points[:, 0])).min(initial=np.inf))
    return float(KDTree(points).query(points, 2)[0][:, 1].min())


def compute_length_scale_prior(points: Array) -> tuple[float, float] | None:
    """Return the shape and scale of an inverse gamma prior, or None if all distances are equal.

    The prior has 1% of its mass below the minimum distance and 1% above the maximum.
    See Betancourt (2020), "Robust Gaussian process modeling".
    """
    points = points[find_unique_rows(points)[0]]
    max_distance = compute_diameter(points)
    min_distance = max(_compute_min_distance(points), _MIN_DISTANCE_RATIO * max_distance)

    def compute_ratio_error(shape: float) -> float:
        lower, upper = special.gammaincinv(shape, [_TAIL_PROBABILITY, 1 - _TAIL_PROBABILITY])
        return float(upper / lower - max_distance / min_distance)

    if compute_ratio_error(_MAX_SHAPE) > 0:
        return None

    def compute_shape(index: int) -> float:
        return float(_MAX_SHAPE ** (index / _SHAPE_GRID_SIZE))

    # Importing scipy.optimize for its root finders would take a tenth of the time of a small fit.
    shape = compute_shape(
        bisect(
            range(_SHAPE_GRID_SIZE),
            0.0,
            key=lambda index: -compute_ratio_error(compute_shape(index)),
        )
    )
    return shape, float(max_distance * special.gammaincinv(shape, _TAIL_PROBABILITY))
