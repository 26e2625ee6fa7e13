"""A Gaussian approximation of all coefficients that stores no dense level-by-level matrix."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from formulastan.arrays import Array, Indices
from formulastan.compiler.laplace.cholesky import factor_covariance
from formulastan.compiler.laplace.plan import WhiteningPlan
from formulastan.compiler.laplace.sparse_precision import SparsePrecision

# Gives a nonzero precision to a direction that neither the data nor a prior informs.
_RIDGE = 1e-10


@dataclass(eq=False)
class GradientHessian:
    """A log density's gradient, and its curvature (the negative Hessian), summed in place."""

    gradient: Array
    dense_block: Array
    """The curvature's columns for the dense coefficients: shape (size, dense_count)."""
    sparse_block: sparse.csr_array
    """The curvature between the sparse coefficients."""

    @classmethod
    def create_zero(cls, plan: WhiteningPlan) -> GradientHessian:
        sparse_block = sparse.csr_array((plan.size - plan.dense_count,) * 2)
        return cls(np.zeros(plan.size), np.zeros((plan.size, plan.dense_count)), sparse_block)

    def get_diagonal(self) -> Array:
        return np.append(self.dense_block.diagonal(), self.sparse_block.diagonal())

    def rescale(self, factors: Array) -> GradientHessian:
        """Return the derivatives with each coefficient's design column scaled by its factor."""
        dense_count = self.dense_block.shape[1]
        sparse_factors = sparse.diags_array(factors[dense_count:])
        dense_block = factors[:, None] * self.dense_block * factors[:dense_count]
        return GradientHessian(
            factors * self.gradient,
            dense_block,
            (sparse_factors @ self.sparse_block @ sparse_factors).tocsr(),
        )

    def add_sparse(self, curvature: sparse.csr_array) -> None:
        dense_count = self.dense_block.shape[1]
        self.dense_block += curvature[:, :dense_count].toarray()
        self.sparse_block += curvature[dense_count:, dense_count:]

    def add_diagonal_block(self, dense_indices: Indices, curvature: Array) -> None:
        self.dense_block[np.ix_(dense_indices, dense_indices)] += curvature

    def add_off_diagonal_block(self, dense_indices: Indices, curvature: Array) -> None:
        """Add the `curvature` between all coefficients and `dense_indices`, and its transpose."""
        self.dense_block[:, dense_indices] += curvature
        self.dense_block[dense_indices] += curvature[: self.dense_block.shape[1]].T


@dataclass(frozen=True, eq=False)
class GaussianApproximation:
    """The Gaussian whose precision is the curvature plus the group-level prior precisions."""

    plan: WhiteningPlan
    derivatives: GradientHessian
    prior_precisions: Array
    """The prior precision of each group-level coefficient, which `derivatives` excludes."""

    @cached_property
    def sparse_precision(self) -> SparsePrecision:
        """The sparse coefficients' precision, with indices relative to the first of them."""
        plan = self.plan
        indices = {
            block: plan.collect_indices(block).reshape(len(block.coefficient_vectors), -1).T
            - plan.dense_count
            for block in plan.sparse
        }
        prior = sparse.diags_array(self.prior_precisions[plan.dense_count :])
        return SparsePrecision(indices, self.derivatives.sparse_block + prior)

    @cached_property
    def conditional_slope(self) -> Array:
        """The negative slope of each sparse coefficient's conditional mean in each dense one."""
        return self.sparse_precision.solve(self.derivatives.dense_block[self.plan.dense_count :])

    @cached_property
    def dense_precision(self) -> Array:
        """The marginal precision of the dense coefficients: a Schur complement.

        In this form an inexact `conditional_slope` can only add precision, so it stays positive.
        """
        dense_part, cross_part = np.split(self.derivatives.dense_block, [self.plan.dense_count])
        precision = dense_part + self.conditional_slope.T @ (
            self.sparse_precision.precision @ self.conditional_slope - 2 * cross_part
        )
        ridge = _RIDGE * np.where(dense_part.diagonal() > 0, dense_part.diagonal(), 1)
        return np.asarray(
            (precision + precision.T) / 2
            + np.diag(self.prior_precisions[: self.plan.dense_count] + ridge)
        )

    @cached_property
    def covariance_factor(self) -> Array:
        """The covariance factor's columns for the dense coefficients: shape (size, dense_count)."""
        dense_factor = factor_covariance(self.dense_precision)
        return np.vstack([dense_factor, -self.conditional_slope @ dense_factor])

    @property
    def log_determinant(self) -> float:
        precisions = [
            self.dense_precision,
            *map(self.sparse_precision.get_level_precisions, self.plan.sparse),
        ]
        return float(sum(np.linalg.slogdet(precision).logabsdet.sum() for precision in precisions))

    def solve(self, gradient: Array) -> Array:
        """Multiply `gradient` by the covariance, which gives the Newton step."""
        step = self.covariance_factor @ (self.covariance_factor.T @ gradient)
        step[self.plan.dense_count :] += self.sparse_precision.solve(
            gradient[self.plan.dense_count :]
        )
        return np.asarray(step)

    @cached_property
    def variances(self) -> Array:
        conditional_variances = np.append(
            np.zeros(self.plan.dense_count),
            (self.sparse_precision.covariance_factor**2).sum(axis=1),
        )
        return np.asarray(np.square(self.covariance_factor).sum(axis=1) + conditional_variances)

    def compute_covariance(self, dense_indices: Indices) -> Array:
        return np.asarray(
            self.covariance_factor[dense_indices] @ self.covariance_factor[dense_indices].T
        )

    def draw_deviations(self, draw_count: int) -> Array:
        """Draw zero-mean samples of shape (size, draw_count), from the same noise in every call."""
        noise = np.random.default_rng(0).standard_normal((self.plan.size, draw_count))
        dense_noise, sparse_noise = np.split(noise, [self.plan.dense_count])
        draws = self.covariance_factor @ dense_noise
        draws[self.plan.dense_count :] += self.sparse_precision.covariance_factor @ sparse_noise
        return np.asarray(draws)
