"""Compute the data of the whitening blocks from the Laplace approximation."""

from dataclasses import replace

import numpy as np
from scipy import linalg

from formulastan.arrays import Array, StanData
from formulastan.compiler.ir.submodels import IndependentSubmodel
from formulastan.compiler.laplace.cholesky import factor_covariance
from formulastan.compiler.laplace.mode_finder import LaplaceApproximation
from formulastan.compiler.laplace.plan import WhiteningPlan
from formulastan.compiler.reparam.whitening_blocks import (
    BlockQuadratic,
    WhiteningBlock,
    invert_softplus,
)
from formulastan.terms.variables import StanParameter

# Levels are conditional on the dense coefficients only in the directions that explain this
# variance, relative to their own. Weaker directions cost more per gradient than they save.
_MIN_EXPLAINED_VARIANCE = 0.25
_UNBOUNDED_GAP_UNIT = (
    1e6  # Times the gap, so that the softplus is an exponential at any likely size.
)


def fit_whitening_blocks(
    plan: WhiteningPlan, mode: LaplaceApproximation, submodel: IndependentSubmodel
) -> list[WhiteningBlock]:
    """Return the blocks of `plan` that Stan computes, with their numbers and their data."""
    dense = [block for block in plan.dense if block.is_rendered]
    units = _compute_gap_units(plan, mode, submodel)
    center, jacobian = _transform_thresholds(plan, mode.coefficients, dense, units)
    precision = jacobian.T @ mode.gaussian.dense_precision @ jacobian

    constants, marginal = {}, precision
    for block in reversed(dense):  # Each block marginalizes over the later ones.
        if not block.is_whitened:
            break
        indices = plan.collect_indices(block)
        quadratic = BlockQuadratic(
            marginal[indices][:, indices],
            mode.gaussian.prior_precisions[indices],
            marginal[indices] @ center[: len(marginal)],
            marginal[indices, : indices[0]],
        )
        data = block.compute_constants(quadratic)
        data |= {
            f"units_{parameter.name}": units[parameter]
            for parameter in block.parameters
            if parameter in units
        }
        constants[block] = {name: value for name, value in data.items() if value.size}
        explained = factor_covariance(quadratic.precision).T @ quadratic.cross_precision
        marginal = marginal[: indices[0], : indices[0]] - explained.T @ explained

    blocks: list[WhiteningBlock] = []
    for number, block in enumerate(dense, start=1):
        data = constants.get(block, {})
        blocks.append(replace(block, number=number, preceding_blocks=tuple(blocks), constants=data))
    earlier = tuple(blocks)
    for number, block in enumerate(plan.block_diagonal, start=len(dense) + 1):
        data = _compute_level_constants(block, mode, center, jacobian, precision)
        parents = tuple(parent.block for parent in mode.gaussian.sparse_precision.parents[block])
        blocks.append(
            replace(block, number=number, preceding_blocks=earlier, constants=data, parents=parents)
        )
    return blocks


def _compute_gap_units(
    plan: WhiteningPlan, mode: LaplaceApproximation, submodel: IndependentSubmodel
) -> dict[StanParameter, Array]:
    """Compute the unit of each gap between whitened thresholds: min(its posterior sd, its size).

    A gap above the highest observed category has its prior's long tail, so it gets a log scale.
    """
    highest = {
        thresholds.parameter_names: factor.arrays["y"].max()
        for factor in submodel.factors
        for thresholds in factor.thresholds
    }
    units = {}
    for parameter in plan.unpooled:
        if parameter.stan_type == "ordered" and parameter.length > 1:
            indices = plan.indices[parameter.name]
            sds = np.linalg.norm(np.diff(mode.gaussian.covariance_factor[indices], axis=0), axis=1)
            gaps = np.diff(mode.coefficients[indices])
            is_unbounded = np.arange(2, len(indices) + 1) >= highest.get((parameter.name,), np.inf)
            units[parameter] = np.where(
                is_unbounded, _UNBOUNDED_GAP_UNIT * gaps, np.minimum(sds, gaps)
            )
    return units


def _transform_thresholds(
    plan: WhiteningPlan,
    values: Array,
    dense: list[WhiteningBlock],
    units: dict[StanParameter, Array],
) -> tuple[Array, Array]:
    """Map the ordinal thresholds to unconstrained differences u.

    Return u at the mode, and the Jacobian of all the dense coefficients with respect to u.
    """
    size = len(plan.collect_indices(*dense))
    center, jacobian = values[:size].copy(), np.eye(plan.dense_count, size)
    for parameter, unit in units.items():
        indices = plan.indices[parameter.name]
        gaps = np.diff(values[indices]) / unit
        center[indices[1:]] = invert_softplus(gaps)
        slopes = np.append(1, unit * -np.expm1(-gaps))
        jacobian[np.ix_(indices, indices)] = np.tri(len(indices)) * slopes
    return center, jacobian


def _compute_level_constants(
    block: WhiteningBlock,
    mode: LaplaceApproximation,
    center: Array,
    jacobian: Array,
    dense_precision: Array,
) -> StanData:
    normal, levels, dense_count = (
        mode.gaussian,
        mode.gaussian.sparse_precision,
        mode.gaussian.plan.dense_count,
    )
    indices, precisions = levels.indices[block], levels.get_level_precisions(block)
    parents, values = levels.parents[block], mode.coefficients[dense_count:, None]
    prior = normal.prior_precisions[dense_count:][indices][..., None] * np.eye(indices.shape[1])
    constants: StanData = {"H": np.moveaxis(precisions - prior, 0, -1)}
    means = values[indices]
    for number, parent in enumerate(parents, start=1):
        means = (
            means + parent.conditional_slope @ values[levels.indices[parent.block][parent.levels]]
        )
        constants[f"parent{number}"] = parent.levels + 1
        constants[f"B{number}"] = np.moveaxis(precisions @ parent.conditional_slope, 0, -1)
    constants["g"] = linear_term = (precisions @ means)[..., 0].T.ravel()
    if not len(center):
        return constants
    # B has a row for each level. Keep its leading directions, as the low-rank product U V.
    slopes = normal.conditional_slope
    if parents:
        outer = [parent.block for parent in parents]
        slopes = levels.solve(normal.derivatives.dense_block[dense_count:], outer)
    slopes = slopes[indices] @ jacobian
    cross_precision = np.moveaxis(precisions @ slopes, 1, 0).reshape(-1, len(center))
    explained = np.moveaxis(slopes, 1, 0).reshape(cross_precision.shape).T @ cross_precision
    covariance_factor = factor_covariance(dense_precision)
    variances, directions = linalg.eigh(covariance_factor.T @ explained @ covariance_factor)
    rank = max(1, int(np.sum(variances > _MIN_EXPLAINED_VARIANCE)))
    basis = covariance_factor @ directions[:, -rank:]
    left, right = cross_precision @ basis, basis.T @ dense_precision
    return constants | {
        "g": linear_term + left @ (right @ center),
        "rank": rank,
        "U": left,
        "V": right,
    }
