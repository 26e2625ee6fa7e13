"""Plan the whitening: which coefficients form a block, and the order of the blocks.

Each block is conditional on the preceding ones, and marginalizes over the later ones at the scales
of the Laplace approximation. So the groups with the least certain scales come first, and the
largest groups last.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from formulastan.arrays import Indices
from formulastan.compiler.ir.submodels import IndependentSubmodel
from formulastan.compiler.reparam.whitening_blocks import (
    BlockDiagonalBlock,
    CoefficientVector,
    ConditioningBlock,
    ConstantBlock,
    JointBlock,
    KernelBlock,
    RotatedBlock,
    ShrinkageBlock,
    UnwhitenedBlock,
    WhiteningBlock,
)
from formulastan.intervals import REAL
from formulastan.model import Model
from formulastan.terms.effects import (
    IndexedCoefficient,
    LinearEffect,
)
from formulastan.terms.nonlinear import NonlinearEffect
from formulastan.terms.variables import RandomEffectBlock, StanParameter, select_thresholds

MAX_SMALL_GROUP_LEVELS = 15  # With so few levels, a scale is uncertain by a factor of two or more.
MAX_MEDIUM_GROUP_LEVELS = 60
MAX_JOINT_SIZE = 100  # Stan computes a Cholesky factor of this size in every gradient evaluation.
MAX_ROTATED_SIZE = 300
MAX_VECTORS_PER_LEVEL = 10  # Each level's Cholesky factorization is unrolled, entry by entry.
MAX_UNCORRELATED_VECTORS_PER_LEVEL = 5  # More of them get a block each, which needs no factor.
MAX_BLOCKS_PER_GROUP = 100  # Each Newton step tests every pair of whitened blocks for nesting.
MAX_FACTOR_ENTRIES_PER_ROW = (
    10  # The entries of a Cholesky factor that are affordable per row of data.
)
MAX_DENSE_SIZE = 1_500
MAX_THRESHOLDS = 25  # The Hessian takes a finite difference for every pair of thresholds.


@dataclass(frozen=True)
class WhiteningPlan:
    """The layout of all coefficients in one vector: the dense blocks, then the sparse ones."""

    dense: tuple[WhiteningBlock, ...]
    sparse: tuple[WhiteningBlock, ...]

    @property
    def blocks(self) -> tuple[WhiteningBlock, ...]:
        return self.dense + self.sparse

    @property
    def unpooled(self) -> list[StanParameter]:
        """The parameters that a constant matrix whitens."""
        blocks = (block for block in self.dense if isinstance(block, ConstantBlock))
        return [parameter for block in blocks for parameter in block.parameters]

    @property
    def block_diagonal(self) -> list[BlockDiagonalBlock]:
        return [block for block in self.sparse if isinstance(block, BlockDiagonalBlock)]

    @cached_property
    def indices(self) -> dict[str, Indices]:
        lengths = {
            name: length for block in self.blocks for name, length in block.variables.items()
        }
        ends = np.cumsum(list(lengths.values()))
        return {
            name: np.arange(end - lengths[name], end)
            for name, end in zip(lengths, ends, strict=True)
        }

    def collect_indices(self, *blocks: WhiteningBlock) -> Indices:
        indices = (self.indices[name] for block in blocks for name in block.variables)
        return np.concatenate([np.empty(0, dtype=np.intp), *indices])

    @cached_property
    def size(self) -> int:
        return len(self.collect_indices(*self.blocks))

    @cached_property
    def dense_count(self) -> int:
        return len(self.collect_indices(*self.dense))


def plan_whitening(model: Model, submodel: IndependentSubmodel) -> WhiteningPlan | None:
    """Assign the coefficients to blocks. Return None if there are none, or the cost is too high."""
    effects = [effect for factor in submodel.factors for effect in factor.effects]
    coefficient_names = {effect.coefficient_variable for effect in effects}
    inputs = [stan_input for factor in submodel.factors for stan_input in factor.inputs]
    coefficient_names |= {
        name for thresholds in select_thresholds(inputs) for name in thresholds.parameter_names
    }
    parameters = [
        parameter
        for term in submodel.terms
        for parameter in term.get_stan_parameters()
        if parameter.name in coefficient_names
    ]
    effect_blocks = [
        effect_block for term in submodel.terms for effect_block in term.get_random_effect_blocks()
    ]
    supported_names = {
        "",
        *(parameter.name for parameter in parameters),
        *(vector for effect_block in effect_blocks for vector in effect_block.vectors),
    }
    if coefficient_names - supported_names or not all(
        isinstance(effect, LinearEffect | NonlinearEffect) for effect in effects
    ):
        return None
    non_thresholds = (stan_input for stan_input in inputs if not stan_input.is_thresholds)
    multivariate_names = {
        parameter.name
        for term in submodel.terms
        for parameter in term.get_stan_parameters()
        if parameter.dimension
    }
    if any(
        stan_input.stan_type != "real" and stan_input.variable not in multivariate_names
        for stan_input in non_thresholds
    ):
        return None
    indexed_names = {
        effect.coefficient_variable for effect in effects if isinstance(effect, IndexedCoefficient)
    }
    # A scale that is fixed at zero has no finite prior precision.
    zero_scale_pools = [
        effect_block
        for effect_block in effect_blocks
        if any(prior.constant == 0 for prior in model.get_priors(effect_block.scales))
    ]
    row_count = sum(map(len, submodel.factors))
    costly_pools = [
        effect_block
        for effect_block in effect_blocks
        if effect_block not in zero_scale_pools and not _is_worth_whitening(effect_block, row_count)
    ]
    dense, sparse = _assign_blocks(
        [
            effect_block
            for effect_block in effect_blocks
            if effect_block not in zero_scale_pools + costly_pools
        ],
        indexed_names,
    )

    shrinkage_parameters = tuple(
        parameter for parameter in parameters if model.get_priors(parameter)[0].shrinkage
    )
    unpooled = tuple(
        parameter
        for parameter in parameters
        if parameter not in shrinkage_parameters and _is_unbounded(model, parameter)
    )
    if _is_factor_within_limits(
        sum(parameter.length for parameter in shrinkage_parameters), row_count
    ):
        dense.append(ShrinkageBlock(parameters=shrinkage_parameters))
    dense.append(ConstantBlock(parameters=unpooled))
    assigned = {parameter for block in dense for parameter in block.parameters}
    conditioning_vectors: list[CoefficientVector] = []
    for effect_block in zero_scale_pools + costly_pools:
        if effect_block.vectors[0] in indexed_names:
            sparse.append(UnwhitenedBlock(tuple(_list_vectors(effect_block))))
        elif effect_block in zero_scale_pools or effect_block.requires_non_centered:
            dense.append(UnwhitenedBlock(tuple(_list_vectors(effect_block))))
        else:
            conditioning_vectors += _list_vectors(effect_block)
    bounded = tuple(parameter for parameter in parameters if parameter not in assigned)
    dense.insert(0, ConditioningBlock(tuple(conditioning_vectors), bounded))
    plan = WhiteningPlan(tuple(block for block in dense if block.variables), tuple(sparse))
    threshold_count = max(
        (len(stan_input.labels) for stan_input in inputs if stan_input.is_thresholds),
        default=0,
    )
    is_affordable = (
        plan.size and plan.dense_count <= MAX_DENSE_SIZE and threshold_count <= MAX_THRESHOLDS
    )
    return plan if is_affordable and all(map(len, submodel.factors)) else None


def _is_worth_whitening(effect_block: RandomEffectBlock, row_count: int) -> bool:
    """Weigh the extra Cholesky factor per gradient, which is minor if the kernel needs one too."""
    if effect_block.requires_non_centered or not effect_block.kernel:
        return not effect_block.requires_non_centered
    return (
        _is_factor_within_limits(effect_block.length, row_count)
        if effect_block.kernel.sd_function
        else effect_block.length <= MAX_ROTATED_SIZE
    )


def _is_factor_within_limits(size: int, row_count: int) -> bool:
    return size**2 <= MAX_FACTOR_ENTRIES_PER_ROW * row_count and size <= MAX_ROTATED_SIZE


def _is_unbounded(model: Model, parameter: StanParameter) -> bool:
    return all(
        prior.is_free and (prior.bounds == REAL or parameter.stan_type == "ordered")
        for prior in model.get_priors(parameter)
    )


def _assign_blocks(
    effect_blocks: list[RandomEffectBlock], indexed_names: set[str]
) -> tuple[list[WhiteningBlock], list[WhiteningBlock]]:
    """Return the dense blocks and the sparse blocks of `effect_blocks`, chosen by their sizes."""
    joint: list[CoefficientVector] = []
    rotated: list[CoefficientVector] = []
    sparse: list[WhiteningBlock] = []
    for effect_block in sorted(effect_blocks, key=lambda effect_block: effect_block.length):
        vectors = _list_vectors(effect_block)
        # Strata share no rows, so a large joint factor would be mostly zeros.
        max_size = MAX_SMALL_GROUP_LEVELS if effect_block.is_stratum else MAX_JOINT_SIZE
        if effect_block.vectors[0] not in indexed_names or effect_block.kernel:
            rotated += vectors
        elif (
            effect_block.length <= MAX_SMALL_GROUP_LEVELS
            and _count_coefficients(joint + vectors) <= max_size
        ):
            joint += vectors
        elif effect_block.correlation or effect_block.mixing_scales:
            is_small = len(vectors) <= MAX_VECTORS_PER_LEVEL
            sparse.append((BlockDiagonalBlock if is_small else UnwhitenedBlock)(tuple(vectors)))
        elif (
            effect_block.length <= MAX_MEDIUM_GROUP_LEVELS
            and _count_coefficients(rotated + vectors) <= MAX_ROTATED_SIZE
        ):
            rotated += vectors
        elif len(vectors) <= MAX_UNCORRELATED_VECTORS_PER_LEVEL:
            sparse.append(BlockDiagonalBlock(tuple(vectors)))
        else:
            is_small = len(vectors) <= MAX_BLOCKS_PER_GROUP
            block_type = BlockDiagonalBlock if is_small else UnwhitenedBlock
            sparse += [block_type((vector,)) for vector in vectors]
    single_blocks = [
        (KernelBlock if vector.effect_block.kernel else RotatedBlock)((vector,))
        for vector in rotated
    ]
    return [JointBlock(tuple(joint)), *single_blocks], sparse


def _list_vectors(effect_block: RandomEffectBlock) -> list[CoefficientVector]:
    return [CoefficientVector(effect_block, index) for index in range(len(effect_block.vectors))]


def _count_coefficients(vectors: list[CoefficientVector]) -> int:
    return sum(vector.effect_block.length for vector in vectors)
