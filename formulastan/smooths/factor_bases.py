"""Factor bases: independent random effects and Markov random fields (Wood 2017, 5.8.1)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from formulastan.arrays import Array
from formulastan.errors import ArgumentError, DataError
from formulastan.smooths.checks import MAX_BASIS_SIZE, resolve_basis_size
from formulastan.smooths.eigen import orient_eigenvectors
from formulastan.smooths.spline import Spline, SplineOptions, UniquePoints

_EIGENVALUE_TOLERANCE = 1e-10


@dataclass(frozen=True, eq=False)
class FactorBasis:
    """Basis functions of a factor, as a lookup table."""

    values: Array
    """Shape (level_count, function_count)."""

    def evaluate(self, points: Array) -> Array:
        return self.values[points[:, 0].astype(np.intp)]


@dataclass(frozen=True, eq=False)
class RandomEffectBasis:
    """One basis function: the product of the covariates, or 1 if there are none."""

    def evaluate(self, points: Array) -> Array:
        return np.asarray(points.prod(axis=1, keepdims=True))


def build_random_effect(unique_points: UniquePoints, options: SplineOptions) -> Spline:
    """Build `bs = "re"`: a ridge penalty on the levels of one factor, or on a slope."""
    functions = (
        FactorBasis(np.eye(len(_get_levels(options))))
        if any(options.levels)
        else RandomEffectBasis()
    )
    design = functions.evaluate(unique_points.points)
    identity = np.eye(design.shape[1])
    return Spline(functions, design, identity, identity[:, :0], sums_to_zero=False)


def build_markov_random_field(unique_points: UniquePoints, options: SplineOptions) -> Spline:
    """Build `bs = "mrf"`, truncated to `k` functions if `k` is below the number of areas."""
    levels = _get_levels(options)
    penalty, values = _build_penalty(options.xt, levels), np.eye(len(levels))
    k = resolve_basis_size(options.k, len(levels), minimum=2)
    if k > len(levels):
        raise DataError(f"k is {k}, but there are only {len(levels)} areas.")
    if k < len(levels):
        values = _truncate_basis(penalty, unique_points, k)
        penalty = values.T @ penalty @ values
    eigenvalues, eigenvectors = np.linalg.eigh(penalty)
    if eigenvalues[-1] <= 0 or eigenvalues[0] < -_EIGENVALUE_TOLERANCE * eigenvalues[-1]:
        raise DataError("The penalty must be positive semi-definite, and not zero.")
    rank = np.count_nonzero(eigenvalues > _EIGENVALUE_TOLERANCE * eigenvalues[-1])
    return Spline.from_penalty_root(
        int(rank), FactorBasis(values), unique_points, (eigenvectors * np.abs(eigenvalues) ** 0.5).T
    )


def _get_levels(options: SplineOptions) -> tuple[str, ...]:
    if len(options.levels) != 1 or not options.levels[0]:
        raise DataError("This basis requires exactly one factor.")
    if len(options.levels[0]) > MAX_BASIS_SIZE:
        raise DataError(
            f"This basis supports at most {MAX_BASIS_SIZE:,} levels; "
            f"got {len(options.levels[0]):,}."
        )
    return options.levels[0]


def _truncate_basis(penalty: Array, unique_points: UniquePoints, k: int) -> Array:
    """Return the `k` functions with the lowest penalty that are orthonormal over the rows."""
    proportions = np.bincount(
        unique_points.points[:, 0].astype(np.intp), unique_points.proportions, len(penalty)
    )
    # An area with no data counts as one row.
    inverse_norms = (
        np.where(proportions > 0, proportions, 1 / len(unique_points.point_indices)) ** -0.5
    )
    eigenvalues, eigenvectors = np.linalg.eigh(penalty * np.outer(inverse_norms, inverse_norms))
    return np.asarray(
        inverse_norms[:, np.newaxis] * orient_eigenvectors(eigenvectors, eigenvalues)[:, :k]
    )


def _build_penalty(xt: Mapping[str, Any], levels: Sequence[str]) -> Array:
    """Return `xt["penalty"]`, or the graph Laplacian of `xt["nb"]` or `xt["polys"]`."""
    if "penalty" in xt:
        penalty = _align_with_levels(xt["penalty"], levels)
    elif "nb" in xt or "polys" in xt:
        adjacency = (
            _build_neighbor_adjacency(xt["nb"])
            if "nb" in xt
            else _build_polygon_adjacency(xt["polys"])
        )
        adjacent = _align_with_levels(adjacency, levels)
        penalty = np.diag(adjacent.sum(axis=1)) - adjacent
    else:
        hint = "Pass xt = list(nb = nb) with nb in data2, or use penalty or polys instead of nb."
        raise ArgumentError("A Markov random field requires the neighbours in `xt`.", hint=hint)
    if not np.isfinite(penalty).all() or not np.allclose(penalty, penalty.T):
        raise DataError("The neighbours, or the penalty, must be symmetric and finite.")
    return penalty


def _align_with_levels(matrix: Any, levels: Sequence[str]) -> Array:
    """Reorder a labeled `matrix` by `levels`. An unlabeled one is assumed to be in that order."""
    if not isinstance(matrix, pd.DataFrame):
        if np.shape(matrix) != (len(levels),) * 2:
            raise DataError(f"The penalty must have a row and a column for {len(levels)} areas.")
        return np.asarray(matrix, dtype=float)
    matrix = matrix.rename(index=str, columns=str)
    for names in (matrix.index, matrix.columns):
        if unmatched := sorted(set(names) ^ set(levels)):
            hint = "Name all the areas in knots, if some have no data."
            raise DataError(f"The area {unmatched[0]!r} is not in both xt and the data.", hint=hint)
    return np.asarray(matrix.loc[list(levels), list(levels)], dtype=float)


def _build_neighbor_adjacency(neighbors: Any) -> pd.DataFrame:
    """Build the adjacency matrix from each area's neighbors, as names or one-based indices."""
    areas = _get_area_names("nb", neighbors)
    area_indices = {key: index for index, area in enumerate(areas) for key in (area, index + 1)}
    adjacency = np.zeros((len(areas), len(areas)))
    for row, area_neighbors in zip(adjacency, neighbors.values(), strict=True):
        for neighbor in np.ravel(area_neighbors).tolist():
            if neighbor in area_indices:
                row[area_indices[neighbor]] = 1
            elif neighbor != 0:  # spdep uses 0 for an area with no neighbors.
                raise DataError(f"The neighbour {neighbor!r} is not among the areas of nb.")
    return pd.DataFrame(adjacency, areas, areas)


def _build_polygon_adjacency(polygons: Any) -> pd.DataFrame:
    """Build the adjacency matrix in which polygons that share a vertex are adjacent."""
    areas = _get_area_names("polys", polygons)
    vertices = [
        set(map(tuple, pd.DataFrame(polygon).dropna().values)) for polygon in polygons.values()
    ]
    adjacency = [[not first.isdisjoint(second) for second in vertices] for first in vertices]
    return pd.DataFrame(adjacency, areas, areas)


def _get_area_names(name: str, entries: object) -> list[str]:
    if not isinstance(entries, Mapping):
        raise ArgumentError(f"{name} must be a dict with an entry for each area.")
    return [str(area) for area in entries]
