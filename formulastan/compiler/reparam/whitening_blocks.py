"""The blocks of the whitening transform, a block Cholesky factor of the posterior precision.

Given the coefficients e of the earlier blocks, the log likelihood of a block's coefficients u is
about −½ uᵀHu + (g − Be)ᵀu, where H, g and B are data. Stan adds the prior precision at the scales
of the current draw, factors the sum as LLᵀ, and computes u = L⁻ᵀ(L⁻¹(g − Be) + z).
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from scipy import linalg

from formulastan.arrays import Array, Indices, StanData
from formulastan.compiler.ir.fragments import Reparameterization, VariableValues
from formulastan.compiler.laplace.cholesky import factor_covariance
from formulastan.compiler.reparam.basic import compute_covariance_factor, get_mixing_scales
from formulastan.terms.unconstrained_variable import UnconstrainedVariable
from formulastan.terms.variables import RandomEffectBlock, StanParameter


@dataclass(frozen=True)
class CoefficientVector:
    """One of the coefficient vectors of a `RandomEffectBlock`."""

    effect_block: RandomEffectBlock
    index: int

    @property
    def name(self) -> str:
        return self.effect_block.vectors[self.index]


@dataclass(frozen=True, eq=False)
class BlockQuadratic:
    """The normal approximation of a dense block, conditional on the earlier blocks."""

    precision: Array
    prior_precision: Array
    """The diagonal that the pooling priors contribute to `precision`."""
    linear_term: Array
    cross_precision: Array
    """Between this block's coefficients (rows) and the earlier ones (columns)."""

    def decompose_likelihood_precision(self) -> tuple[Array, Array]:
        """Compute the eigenvalues, clipped at 0, and the eigenvectors of H."""
        eigenvalues, eigenvectors = linalg.eigh(self.precision - np.diag(self.prior_precision))
        return np.maximum(eigenvalues, 0), eigenvectors


@dataclass(frozen=True)
class WhiteningBlock(Reparameterization):
    """Coefficients that are whitened together.

    The plan sets `coefficient_vectors` and `parameters`, which identify the block. The whitening
    pass sets the other fields from the Laplace approximation.
    """

    description: ClassVar[str]
    is_whitened: ClassVar[bool] = True
    """False if its coefficients keep the default parameterization."""
    is_rendered: ClassVar[bool] = True
    """False if only the Laplace approximation uses it, and it has no Stan code."""
    coefficient_vectors: tuple[CoefficientVector, ...] = ()
    parameters: tuple[StanParameter, ...] = ()
    number: int = field(default=0, compare=False)
    preceding_blocks: tuple[WhiteningBlock, ...] = field(default=(), compare=False)
    """The dense blocks that it is conditional on."""
    constants: StanData = field(default_factory=dict, compare=False)

    @property
    def variables(self) -> dict[str, int]:
        """The length of each coefficient vector, by name."""
        pooled = {vector.name: vector.effect_block.length for vector in self.coefficient_vectors}
        return pooled | {parameter.name: parameter.length for parameter in self.parameters}

    @property
    def length(self) -> int:
        return sum(self.variables.values())

    @property
    def definitions(self) -> Collection[str]:
        return [*self.variables, f"u_{self.number}"]

    @property
    def dependencies(self) -> Collection[str]:
        priors = (
            name
            for vector in self.coefficient_vectors
            for name in vector.effect_block.hyperparameter_names
        )
        return ["log_jacobian", *(f"u_{block.number}" for block in self.preceding_blocks), *priors]

    def get_stan_data(self) -> StanData:
        constants = {"D": self.length, **self.constants}
        return {f"{name}_{self.number}": value for name, value in constants.items()}

    def get_unconstrained_variables(self) -> list[UnconstrainedVariable]:
        return (
            [UnconstrainedVariable.from_whitened_size(f"z_{self.number}", self.length)]
            if self.is_whitened
            else []
        )

    def compute_constants(self, quadratic: BlockQuadratic) -> StanData:
        """Compute the data of a dense block's template."""
        eigenvalues, eigenvectors = quadratic.decompose_likelihood_precision()
        hessian = (eigenvectors * eigenvalues) @ eigenvectors.T
        symmetric = (hessian + hessian.T) / 2
        return {"H": symmetric, "g": quadratic.linear_term, "B": quadratic.cross_precision}

    def invert(self, values: VariableValues) -> dict[str, Array]:
        return {f"z_{self.number}": self._whiten(values)} if self.is_whitened else {}

    def _whiten(self, values: VariableValues) -> Array:
        """Compute z."""
        raise NotImplementedError

    def _stack_coefficients(self, values: VariableValues) -> Array:
        """Compute u."""
        return np.hstack([values[name] for name in self.variables])

    def _stack_preceding(self, values: VariableValues) -> Array:
        return np.hstack([block._stack_coefficients(values) for block in self.preceding_blocks])

    def _compute_linear_term(self, values: VariableValues) -> Array:
        shift = self.constants["B"] @ self._stack_preceding(values) if self.preceding_blocks else 0
        return np.asarray(self.constants["g"] - shift)

    def _compute_prior_precision(self, values: VariableValues) -> Array:
        """Compute one level's prior precision: shape (vector_count, vector_count)."""
        precision = np.zeros((len(self.coefficient_vectors), len(self.coefficient_vectors)))
        for effect_block in {vector.effect_block for vector in self.coefficient_vectors}:
            indices = [
                index
                for index, vector in enumerate(self.coefficient_vectors)
                if vector.effect_block == effect_block
            ]
            pool_indices = [self.coefficient_vectors[index].index for index in indices]
            inverse = np.linalg.inv(compute_covariance_factor(effect_block, values))[
                :, pool_indices
            ]
            precision[np.ix_(indices, indices)] = inverse.T @ inverse
        return precision

    def _whiten_standardized(
        self, values: VariableValues, scale: Array, standardized: Array
    ) -> Array:
        """Compute z where u = `scale` @ `standardized`, whose prior is standard normal."""
        factor = self.constants.get("H_factor")
        hessian = self.constants["H"] if factor is None else factor.T @ factor
        precision = scale.T @ hessian @ scale + np.eye(len(scale))
        return _standardize(precision, scale.T @ self._compute_linear_term(values), standardized)


class UnwhitenedBlock(WhiteningBlock):
    """Group-level coefficients in the default parameterization, ignored by the other blocks."""

    is_whitened = is_rendered = False


class ConditioningBlock(WhiteningBlock):
    """Coefficients in the default parameterization, on which later blocks are conditional."""

    template = "reparam/conditioning.stan.jinja"
    description = "default parameterization, conditioned on by the whitening"
    is_whitened = False

    @property
    def definitions(self) -> Collection[str]:
        return [f"u_{self.number}"]

    @property
    def dependencies(self) -> Collection[str]:
        return self.variables

    def compute_constants(self, quadratic: BlockQuadratic) -> StanData:
        return {}


class JointBlock(WhiteningBlock):
    """Groups with few levels, whitened by one Cholesky factor."""

    template = "reparam/joint.stan.jinja"
    description = "joint Cholesky whitening"

    @property
    def precision_entries(self) -> list[tuple[CoefficientVector, CoefficientVector]]:
        """The pairs of vectors, in the lower triangle, whose prior precision is not zero."""
        return [
            (row, column)
            for index, row in enumerate(self.coefficient_vectors)
            for column in self.coefficient_vectors[: index + 1]
            if row == column
            or (row.effect_block == column.effect_block and row.effect_block.correlation)
        ]

    def compute_constants(self, quadratic: BlockQuadratic) -> StanData:
        return super().compute_constants(quadratic) | {"pattern": self._build_pattern().ravel()}

    def _build_pattern(self) -> Indices:
        """For each cell of the prior precision, its 1-based index in [0, *precision_entries]."""
        ends = np.cumsum([vector.effect_block.length for vector in self.coefficient_vectors])
        indices = dict(
            zip(self.coefficient_vectors, np.split(np.arange(ends[-1]), ends[:-1]), strict=True)
        )
        pattern = np.ones((ends[-1], ends[-1]), dtype=np.intp)
        for entry, (row, column) in enumerate(self.precision_entries, start=2):
            pattern[indices[row], indices[column]] = pattern[indices[column], indices[row]] = entry
        return pattern

    def _whiten(self, values: VariableValues) -> Array:
        vector_precision, index = (
            self._compute_prior_precision(values),
            self.coefficient_vectors.index,
        )
        entries = [
            0,
            *(
                vector_precision[index(row), index(column)]
                for row, column in self.precision_entries
            ),
        ]
        scales = np.hstack(
            [get_mixing_scales(vector.effect_block, values) for vector in self.coefficient_vectors]
        )
        prior = np.array(entries)[self._build_pattern() - 1] / np.outer(scales, scales)
        linear_term = self._compute_linear_term(values)
        return _standardize(
            self.constants["H"] + prior, linear_term, self._stack_coefficients(values)
        )


class RotatedBlock(WhiteningBlock):
    """One vector with one scale, in the eigenbasis of H, where its precision is diagonal."""

    template = "reparam/rotated.stan.jinja"
    description = "diagonal whitening in an eigenbasis"

    @property
    def dependencies(self) -> Collection[str]:
        (vector,) = self.coefficient_vectors
        predecessors = (
            vector.effect_block.vectors[: vector.index] if vector.effect_block.correlation else ()
        )
        return [*super().dependencies, *predecessors]

    def compute_constants(self, quadratic: BlockQuadratic) -> StanData:
        eigenvalues, rotation = quadratic.decompose_likelihood_precision()
        return {
            "R": rotation,
            "h": eigenvalues,
            "g": rotation.T @ quadratic.linear_term,
            "B": rotation.T @ quadratic.cross_precision,
        }

    def _whiten(self, values: VariableValues) -> Array:
        (vector,), rotation = self.coefficient_vectors, self.constants["R"]
        effect_block, index = vector.effect_block, vector.index
        # The prior is conditional on the block's earlier vectors.
        weights = np.linalg.inv(compute_covariance_factor(effect_block, values))[index]
        vectors = np.array([values[name] for name in effect_block.vectors])
        shift = weights[index] * (weights[:index] @ vectors[:index]) @ rotation
        sd = (self.constants["h"] + weights[index] ** 2) ** -0.5
        linear_term = self._compute_linear_term(values) - shift
        return np.asarray(self._stack_coefficients(values) @ rotation / sd - sd * linear_term)


class KernelBlock(WhiteningBlock):
    """One vector whose prior covariance depends on a length scale."""

    template = "reparam/kernel.stan.jinja"
    description = "Cholesky whitening at the current length scale"

    def compute_constants(self, quadratic: BlockQuadratic) -> StanData:
        if (kernel := self.coefficient_vectors[0].effect_block.kernel) and kernel.sd_function:
            return super().compute_constants(quadratic)
        eigenvalues, eigenvectors = quadratic.decompose_likelihood_precision()
        factor = (eigenvectors * np.sqrt(eigenvalues)).T
        return {"H_factor": factor, "g": quadratic.linear_term, "B": quadratic.cross_precision}

    def _whiten(self, values: VariableValues) -> Array:
        effect_block = self.coefficient_vectors[0].effect_block
        assert effect_block.kernel
        scale = values[effect_block.scales.name][0] * effect_block.kernel.compute_cholesky_factor(
            values
        )
        return self._whiten_standardized(values, scale, np.ravel(values[f"z_{effect_block.name}"]))


class ShrinkageBlock(WhiteningBlock):
    """Coefficients with a shrinkage prior, each of which has its own scale."""

    template = "reparam/shrinkage.stan.jinja"
    description = "Cholesky whitening at the current shrinkage scales"

    @property
    def dependencies(self) -> Collection[str]:
        return [*super().dependencies, *(f"sd{name}" for name in self.variables)]

    def _whiten(self, values: VariableValues) -> Array:
        scales = np.hstack([values[f"sd{name}"] for name in self.variables])
        return self._whiten_standardized(
            values, np.diag(scales), self._stack_coefficients(values) / scales
        )


class ConstantBlock(WhiteningBlock):
    """Unpooled coefficients. No scale enters, so the linear map is constant.

    A gap between ordered thresholds is its unit times the softplus log(1 + eᵘ). Unlike eᵘ, that is
    linear where the gap is wide, as is the gap's dependence on the other coefficients.
    """

    template = "reparam/constant.stan.jinja"
    description = "constant linear whitening"

    def compute_constants(self, quadratic: BlockQuadratic) -> StanData:
        factor = factor_covariance(quadratic.precision)
        linear_term, cross_precision = quadratic.linear_term, quadratic.cross_precision
        return {
            "covariance_factor": factor,
            "g": factor.T @ linear_term,
            "B": factor.T @ cross_precision,
        }

    def _stack_coefficients(self, values: VariableValues) -> Array:
        parts = {name: values[name] for name in self.variables}
        for name, thresholds in parts.items():
            if (units := self.constants.get(f"units_{name}")) is not None:
                parts[name] = np.append(thresholds[0], invert_softplus(np.diff(thresholds) / units))
        return np.hstack(list(parts.values()))

    def _whiten(self, values: VariableValues) -> Array:
        unrotated = np.linalg.solve(
            self.constants["covariance_factor"], self._stack_coefficients(values)
        )
        return np.asarray(unrotated - self._compute_linear_term(values))


@dataclass(frozen=True)
class BlockDiagonalBlock(WhiteningBlock):
    """A large group, with a small Cholesky factor for each level. B has the low rank form U V."""

    template = "reparam/block_diagonal.stan.jinja"
    description = "block-diagonal whitening"
    parents: tuple[WhiteningBlock, ...] = field(default=(), compare=False)
    """The large groups that its levels are nested in."""

    @property
    def dependencies(self) -> Collection[str]:
        outer = (name for parent in self.parents for name in parent.variables)
        return [*super().dependencies, *outer]

    def _whiten(self, values: VariableValues) -> Array:
        constants, vector_count = self.constants, len(self.coefficient_vectors)
        shift = (
            constants["U"] @ (constants["V"] @ self._stack_preceding(values))
            if self.preceding_blocks
            else 0
        )
        linear_term = (constants["g"] - shift).reshape(vector_count, -1)
        for index, parent in enumerate(self.parents, start=1):
            outer = parent._stack_coefficients(values).reshape(len(parent.coefficient_vectors), -1)
            by_level = outer[:, constants[f"parent{index}"] - 1]
            linear_term = linear_term - (constants[f"B{index}"] * by_level).sum(axis=1)
        scales = get_mixing_scales(self.coefficient_vectors[0].effect_block, values)[:, None, None]
        prior = self._compute_prior_precision(values) / scales**2
        precision = np.moveaxis(constants["H"], -1, 0) + prior
        coefficients = self._stack_coefficients(values).reshape(vector_count, -1)
        return _standardize(precision, linear_term.T, coefficients.T).T.ravel()


@dataclass(frozen=True, eq=False)
class WhiteningPreamble(Reparameterization):
    """Declares `log_jacobian`, and adds the priors of the whitened group-level coefficients."""

    template = "reparam/whitening_preamble.stan.jinja"
    definitions = ("log_jacobian",)
    effect_blocks: list[RandomEffectBlock]

    def invert(self, values: VariableValues) -> dict[str, Array]:
        return {}


def invert_softplus(values: Array) -> Array:
    return np.asarray(values + np.log(-np.expm1(-values)))


def _standardize(precision: Array, linear_term: Array, coefficients: Array) -> Array:
    """Compute z = Lᵀu − L⁻¹ `linear_term`, where LLᵀ = `precision`, over any leading axes."""
    factor = np.linalg.cholesky(precision)
    shift = np.linalg.solve(factor, linear_term[..., None])[..., 0]
    return np.asarray(np.vecmat(coefficients, factor) - shift)
