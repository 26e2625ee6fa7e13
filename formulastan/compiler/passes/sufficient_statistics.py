"""Replace the rows of a likelihood factor by fewer, weighted rows that have the same sum."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import linalg

from formulastan.arrays import Array
from formulastan.compiler.ir.likelihood_sum import LikelihoodSum
from formulastan.compiler.ir.program import ProgramIR
from formulastan.compiler.ir.submodels import FactorData
from formulastan.compiler.passes.unique_rows import index_unique_rows
from formulastan.families.links import LINKS
from formulastan.terms.effects import (
    LinearEffect,
)

_MIN_REDUCTION = 3  # A weighted row costs more than an unweighted one.
_MIN_ROW_COUNT = 100


def reduce_to_sufficient_statistics(ir: ProgramIR) -> ProgramIR:
    """Match the moments of a normal regression, or else merge duplicate rows."""
    return ir if ir.model.has_row_interactions else ir.rewrite_sums(_replace_with_statistics)


def _replace_with_statistics(node: LikelihoodSum) -> tuple[list[LikelihoodSum], list[str]]:
    factor = node.factor
    if (
        factor.imputed_responses
        or not factor.likelihood.supports_weights
        or len(factor) < _MIN_ROW_COUNT
    ):
        return [node], []
    if not (reduced := _match_moments(factor) or _merge_duplicate_rows(factor)):
        return [node], []
    report = f"sufficient statistics: {len(factor):,} rows reduced to {len(reduced):,}"
    return [replace(node, factor=reduced)], [report]


def _get_weights(factor: FactorData) -> Array:
    return factor.arrays.get("weights", np.ones(len(factor)))


def _merge_duplicate_rows(factor: FactorData) -> FactorData | None:
    columns = [array for name, array in factor.arrays.items() if name != "weights"]
    columns += [column for effect in factor.effects for column in effect.columns.values()]
    index = index_unique_rows(columns, len(factor), len(factor) // _MIN_REDUCTION)
    if index is None:
        return None
    unique = factor.select_rows(~pd.Index(index).duplicated())
    weights = np.bincount(index, _get_weights(factor)).astype(float)
    return replace(unique, arrays={**unique.arrays, "weights": weights})


def _match_moments(factor: FactorData) -> FactorData | None:
    """Reduce a normal regression to the means and covariances within each cell of its groups."""
    if not _is_normal_regression(factor):
        return None
    columns = {name: array for effect in factor.effects for name, array in effect.columns.items()}
    levels = {name: array for name, array in columns.items() if array.dtype.kind == "i"}
    numeric = {name: array for name, array in columns.items() if name not in levels}
    table = np.column_stack([factor.arrays["y"], *numeric.values()])
    rows_per_cell = table.shape[1] + 1
    max_count = len(table) // (_MIN_REDUCTION * rows_per_cell)
    if (cell := index_unique_rows(levels.values(), len(table), max_count)) is None:
        return None
    weights = _get_weights(factor)
    members = np.split(np.argsort(cell, kind="stable"), np.cumsum(np.bincount(cell))[:-1])
    reduced = np.vstack([_build_sigma_points(table[rows], weights[rows]) for rows in members])
    ends = np.cumsum([1, *(array[0].size for array in numeric.values())])
    y, *parts = np.split(reduced, ends[:-1], axis=1)
    first_rows = np.repeat([rows[0] for rows in members], rows_per_cell)
    new_columns = {name: array[first_rows] for name, array in levels.items()}
    for (name, array), part in zip(numeric.items(), parts, strict=True):
        new_columns[name] = part.reshape(len(reduced), *array.shape[1:])
    new_weights = np.repeat(np.bincount(cell, weights) / rows_per_cell, rows_per_cell)
    return replace(
        factor,
        arrays={"y": y[:, 0], "weights": new_weights},
        effects=tuple(
            replace(effect, columns={name: new_columns[name] for name in effect.columns})
            for effect in factor.effects
        ),
    )


def _build_sigma_points(table: Array, weights: Array) -> Array:
    """Build m + 1 rows with the mean and covariance of the m columns of `table`.

    They are a regular simplex times the R of a QR decomposition, which avoids the loss of
    precision in sums of squares.
    """
    proportions, width = weights / weights.sum(), table.shape[1]
    means = proportions @ table
    upper = np.asarray(np.linalg.qr(np.sqrt(proportions)[:, None] * (table - means), mode="r"))
    simplex = np.sqrt(width + 1) * linalg.helmert(width + 1)[: len(upper)].T
    return np.asarray(means + simplex @ upper)


def _is_normal_regression(factor: FactorData) -> bool:
    return (
        factor.likelihood.is_normal
        and factor.links == {"mu": LINKS["identity"]}
        and all(isinstance(effect, LinearEffect) for effect in factor.effects)
    )
