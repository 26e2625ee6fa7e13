"""Fuse the effects of a predictor, so that its gradient reads each row as few times as possible."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from formulastan.compiler.ir.likelihood_sum import LikelihoodSum
from formulastan.compiler.ir.predictors import Predictor, StackedCoefficients, UniqueRows
from formulastan.compiler.ir.program import ProgramIR
from formulastan.compiler.passes.unique_rows import index_unique_rows
from formulastan.terms.effects import (
    IndexedCoefficient,
    LinearEffect,
    MatrixProduct,
)
from formulastan.terms.sizes import SCALAR, Size

# Evaluation by unique row is faster only with at least this many rows per unique row.
_MIN_ROWS_PER_UNIQUE_ROW = 8


def fuse_predictors(ir: ProgramIR) -> ProgramIR:
    """Evaluate effects once for each unique row, and concatenate the remaining matrices."""
    return ir.rewrite_sums(_fuse_sum)


def _fuse_sum(node: LikelihoodSum) -> tuple[list[LikelihoodSum], list[str]]:
    if not (row_count := len(node.factor)):
        return [node], []
    fused = [_stack_products(_deduplicate(predictor, row_count)) for predictor in node.predictors]
    report = [line for predictor in fused for line in _describe_fusion(predictor)]
    return [replace(node, fused_predictors=fused)], report


def _describe_fusion(predictor: Predictor) -> Iterator[str]:
    prefix = f"predictor fusion in {predictor.model_parameter.display_name}"
    if predictor.unique_rows:
        yield f"{prefix}: effects evaluated on {predictor.unique_rows.count:,} unique rows"
    if predictor.stack:
        yield f"{prefix}: {len(predictor.stack.members)} design matrices concatenated"


def _deduplicate(predictor: Predictor, row_count: int) -> Predictor:
    max_count = row_count // _MIN_ROWS_PER_UNIQUE_ROW
    indices = {
        effect: index_unique_rows(effect.columns.values(), row_count, max_count)
        for effect in predictor.summands
    }
    counts = {effect: index.max() for effect, index in indices.items() if index is not None}
    index, members = np.zeros(row_count, dtype=np.intp), []
    for effect in sorted(counts, key=counts.__getitem__):
        refined = index_unique_rows([index, *effect.columns.values()], row_count, max_count)
        if refined is not None:
            index = refined
            members.append(effect)
    read_count = sum(column.size for effect in members for column in effect.columns.values())
    if read_count <= row_count and all(isinstance(effect, LinearEffect) for effect in members):
        return predictor
    _, first_rows = np.unique(index, return_index=True)
    name = f"unique_row{predictor.suffix}"
    effects = [
        effect.select_rows(first_rows).rename_columns("unique_{}")
        for effect in predictor.effects
        if effect in members
    ]
    lookup = IndexedCoefficient(
        predictor.model_parameter,
        f"by_{name}",
        size=Size.from_variables(f"n_{name}"),
        columns={name: index + 1},
    )
    others = [effect for effect in predictor.effects if effect not in members]
    unique_rows = UniqueRows(name, len(first_rows), effects)
    return replace(predictor, effects=[lookup, *others], unique_rows=unique_rows)


def _stack_products(predictor: Predictor) -> Predictor:
    products = [effect for effect in predictor.effects if isinstance(effect, MatrixProduct)]
    if len(products) < 2:
        return predictor
    suffix, size = predictor.suffix, sum((product.size for product in products), SCALAR)
    members = tuple(product.coefficient_variable for product in products)
    stack = StackedCoefficients(f"stacked_b{suffix}", size, members)
    columns = {f"stacked_X{suffix}": np.hstack([product.matrix for product in products])}
    stacked = MatrixProduct(predictor.model_parameter, stack.name, size=size, columns=columns)
    others = [effect for effect in predictor.effects if effect not in products]
    return replace(predictor, effects=[stacked, *others], stack=stack)
