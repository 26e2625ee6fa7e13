"""The design matrix that maps the vector of all coefficients to one linear predictor."""

from collections.abc import Sequence
from copy import copy

import numpy as np
from scipy import sparse

from formulastan.arrays import Array
from formulastan.compiler.ir.submodels import FactorData
from formulastan.compiler.laplace.gradient_hessian import GradientHessian
from formulastan.compiler.laplace.plan import WhiteningPlan
from formulastan.families.likelihood import EvaluationContext


class LinearMap:
    """A design matrix, stored as its dense columns and its sparse columns, and an offset."""

    def __init__(self, factor: FactorData, dpar: str, plan: WhiteningPlan) -> None:
        row_count = len(factor)
        dense, indices = [np.empty((row_count, 0))], [np.empty(0, dtype=np.intp)]
        self.sparse = sparse.csr_array((row_count, plan.size))
        self.offset = np.zeros(row_count)
        for effect in factor.select_linear_effects(dpar):
            if not effect.coefficient_variable:
                self.offset += effect.predict(np.empty((1, 0)), EvaluationContext({}, {}))[0]
            elif sparse.issparse(design := effect.build_design_matrix(row_count)):
                columns = plan.indices[effect.coefficient_variable][design.indices]
                self.sparse += sparse.csr_array(
                    (design.data, columns, design.indptr), self.sparse.shape
                )
            else:
                dense.append(design)
                indices.append(plan.indices[effect.coefficient_variable])
        self.dense, self.dense_indices = np.hstack(dense), np.concatenate(indices)

    @staticmethod
    def sum_weighted(terms: Sequence[tuple[Array, LinearMap]]) -> LinearMap:
        """Sum maps that share no dense column, each with its rows multiplied by weights."""
        total = copy(terms[0][1])
        total.dense = np.hstack([weights[:, None] * term.dense for weights, term in terms])
        total.dense_indices = np.concatenate([term.dense_indices for _, term in terms])
        total.offset = np.sum([weights * term.offset for weights, term in terms], axis=0)
        total.sparse = sparse.csr_array(total.sparse.shape)
        for weights, term in terms:
            if term.sparse.nnz:
                total.sparse += sparse.diags_array(weights) @ term.sparse
        return total

    @property
    def is_empty(self) -> bool:
        return not (len(self.dense_indices) or self.sparse.nnz)

    def compute_mean_squares(self) -> Array:
        """Compute the mean square of each coefficient's column."""
        squares = (self.sparse**2).sum(axis=0)
        squares[self.dense_indices] += np.square(self.dense).sum(axis=0)
        return np.asarray(squares / len(self.offset))

    def multiply(self, coefficients: Array) -> Array:
        return np.asarray(
            self.dense @ coefficients[self.dense_indices] + self.sparse @ coefficients
        )

    def multiply_transposed(self, row_values: Array) -> Array:
        product = np.asarray(self.sparse.T @ row_values)
        product[self.dense_indices] += self.dense.T @ row_values
        return product

    def add_curvature(self, derivatives: GradientHessian, weights: Array, other: LinearMap) -> None:
        """Add Xᵀ diag(`weights`) X', where X' is the matrix of `other`, which may be this map."""
        weighted = weights[:, None] * self.dense
        if other is self:
            derivatives.add_diagonal_block(self.dense_indices, self.dense.T @ weighted)
        else:
            derivatives.add_off_diagonal_block(
                self.dense_indices, other.multiply_transposed(weighted)
            )
        if self.sparse.nnz:
            other_weighted = weighted if other is self else weights[:, None] * other.dense
            derivatives.add_off_diagonal_block(other.dense_indices, self.sparse.T @ other_weighted)
            sparse_curvature = self.sparse.T.tocsr() @ (sparse.diags_array(weights) @ other.sparse)
            derivatives.add_sparse(
                sparse_curvature if other is self else sparse_curvature + sparse_curvature.T
            )
