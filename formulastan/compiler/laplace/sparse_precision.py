"""The precision between the levels of large groups, which is sparse.

A group is whitened conditional on the groups that it is nested in, and marginal over those nested
in it. Crossed groups are treated as fixed to each other, since a level of one spans many levels of
the other.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from formulastan.arrays import Array, Indices
from formulastan.compiler.reparam.whitening_blocks import WhiteningBlock

# A nesting is ignored if marginalizing it leaves the outer levels this ratio of their precision.
_MAX_NESTED_PRECISION_RATIO = 0.8


@dataclass(frozen=True, eq=False)
class ParentGroup:
    """A group in which another group is nested."""

    block: WhiteningBlock
    levels: Indices
    """The index of the outer level that contains each inner level."""
    conditional_slope: Array
    """By inner level, the negative slopes of its conditional means in the parent's coefficients."""


@dataclass(frozen=True, eq=False)
class SparsePrecision:
    """The precision matrix of the sparse coefficients, with its block and nesting structure."""

    indices: Mapping[WhiteningBlock, Indices]
    """By block, smallest first, its coefficients' indices: shape (level_count, vector_count)."""
    precision: sparse.csr_array

    def solve(self, rhs: Array, fixed_blocks: Iterable[WhiteningBlock] = ()) -> Array:
        """Solve for `rhs` with `fixed_blocks` at zero, by conjugate gradients to avoid fill-in."""
        is_free = np.ones(len(rhs))
        for block in fixed_blocks:
            is_free[self.indices[block]] = 0
        projection = sparse.diags_array(is_free)
        rhs = projection @ rhs
        if not rhs.any() or self._is_block_diagonal:
            return np.asarray(self._conditional_covariance @ rhs)

        def to_operator(matrix: sparse.csr_array) -> LinearOperator:
            def multiply(flat: Array) -> Any:
                return (projection @ (matrix @ flat.reshape(rhs.shape))).ravel()

            return LinearOperator((rhs.size, rhs.size), multiply, dtype=float)

        norms = np.linalg.norm(rhs, axis=0) + np.finfo(float).tiny
        system, preconditioner = (
            to_operator(self.precision),
            to_operator(self._conditional_covariance),
        )
        solution, _ = cg(system, (rhs / norms).ravel(), rtol=1e-4, maxiter=200, M=preconditioner)
        return np.asarray(solution.reshape(rhs.shape) * norms)

    def get_level_precisions(self, block: WhiteningBlock) -> Array:
        """Return each level's precision matrix, marginal over the groups nested in `block`."""
        return (
            self._nestings[block][0]
            if block in self._nestings
            else self._conditional_precisions[block]
        )

    @cached_property
    def parents(self) -> dict[WhiteningBlock, list[ParentGroup]]:
        parents: dict[WhiteningBlock, list[ParentGroup]] = {block: [] for block in self.indices}
        for outer, (_, inner_levels) in self._nestings.items():
            for block, levels in inner_levels.items():
                ancestors = [
                    ancestor
                    for ancestor, (_, descendants) in self._nestings.items()
                    if block in descendants
                ]
                slopes = self._compute_conditional_slope(
                    outer, [nested for nested in inner_levels if nested not in ancestors]
                )
                parents[block].append(ParentGroup(outer, levels, slopes[self.indices[block]]))
        return parents

    @cached_property
    def covariance_factor(self) -> Any:
        """The sparse matrix that maps a standard normal vector to a draw of all the levels."""
        inverses = {
            block: np.linalg.inv(self.get_level_precisions(block)) for block in self.indices
        }
        factor = self._build_block_diagonal(
            {block: np.linalg.cholesky(covariance) for block, covariance in inverses.items()}
        )
        for block, parents in self.parents.items():
            for parent in parents:
                outer = self.indices[parent.block][parent.levels]
                factor -= (
                    self._scatter_blocks(parent.conditional_slope, self.indices[block], outer)
                    @ factor
                )
        return factor

    @cached_property
    def _nestings(self) -> dict[WhiteningBlock, tuple[Array, dict[WhiteningBlock, Indices]]]:
        """By outer block: its marginal precisions, and the outer level of each nested level."""
        blocks, nestings = [block for block in self.indices if block.is_whitened], {}
        for index, outer in enumerate(blocks):
            candidates = {
                block: self._find_outer_levels(block, outer) for block in blocks[index + 1 :]
            }
            if not (
                inner_levels := {
                    block: levels for block, levels in candidates.items() if levels is not None
                }
            ):
                continue
            conditional, slopes = (
                self._conditional_precisions[outer],
                self._compute_conditional_slope(outer, inner_levels),
            )
            # Written so that an inexact solution can only add precision.
            correction, precisions = (
                self.precision @ slopes - 2 * self._sum_cross_precisions(outer),
                conditional.copy(),
            )
            for block, levels in inner_levels.items():
                indices = self.indices[block]
                np.add.at(precisions, levels, slopes[indices].mT @ correction[indices])
            precisions = (precisions + precisions.mT) / 2
            if (
                np.mean(np.linalg.det(precisions) / np.linalg.det(conditional))
                < _MAX_NESTED_PRECISION_RATIO
            ):
                nestings[outer] = precisions, inner_levels
        return nestings

    def _find_outer_levels(self, inner: WhiteningBlock, outer: WhiteningBlock) -> Indices | None:
        """Return the outer level of each inner level, or None if `inner` is not nested."""
        inner_indices, outer_indices = self.indices[inner], self.indices[outer]
        rows, columns = self.precision[inner_indices.ravel()][:, outer_indices.ravel()].nonzero()
        rows, columns = rows // inner_indices.shape[1], columns // outer_indices.shape[1]
        levels = np.zeros(len(inner_indices), dtype=np.intp)
        levels[rows] = columns
        return levels if np.array_equal(levels[rows], columns) else None

    def _compute_conditional_slope(
        self, outer: WhiteningBlock, inner_blocks: Iterable[WhiteningBlock]
    ) -> Array:
        """Solve for all outer levels at once, which is valid since they share no inner level."""
        return self.solve(self._sum_cross_precisions(outer), self.indices.keys() - {*inner_blocks})

    def _sum_cross_precisions(self, block: WhiteningBlock) -> Array:
        """Multiply the precision by the indicator of each coefficient vector of `block`."""
        indicators = np.zeros((self.precision.shape[0], len(block.coefficient_vectors)))
        indicators[self.indices[block], np.arange(len(block.coefficient_vectors))] = 1
        return np.asarray(self.precision @ indicators)

    @cached_property
    def _conditional_precisions(self) -> dict[WhiteningBlock, Array]:
        """Each level's precision matrix, conditional on all other coefficients."""
        pairs = {
            block: _build_index_grid(indices, indices) for block, indices in self.indices.items()
        }
        return {
            block: np.asarray(self.precision[rows.ravel(), columns.ravel()]).reshape(rows.shape)
            for block, (rows, columns) in pairs.items()
        }

    @cached_property
    def _conditional_covariance(self) -> Any:
        return self._build_block_diagonal(
            {
                block: np.asarray(np.linalg.inv(precision))
                for block, precision in self._conditional_precisions.items()
            }
        )

    @cached_property
    def _is_block_diagonal(self) -> bool:
        return bool(
            self.precision.nnz <= sum(map(np.count_nonzero, self._conditional_precisions.values()))
        )

    def _build_block_diagonal(self, blocks: Mapping[WhiteningBlock, Array]) -> Any:
        matrices = (
            self._scatter_blocks(blocks[block], indices, indices)
            for block, indices in self.indices.items()
        )
        return sum(matrices, sparse.csr_array(self.precision.shape))

    def _scatter_blocks(self, blocks: Array, rows: Indices, columns: Indices) -> Any:
        indices = tuple(grid.ravel() for grid in _build_index_grid(rows, columns))
        return sparse.csr_array((blocks.ravel(), indices), self.precision.shape)


def _build_index_grid(rows: Indices, columns: Indices) -> tuple[Indices, ...]:
    return np.broadcast_arrays(rows[:, :, None], columns[:, None, :])
