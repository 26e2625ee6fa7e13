"""The summands of a predictor as Stan expressions."""

from collections.abc import Iterable, Sequence
from itertools import batched
from typing import assert_never, cast

from formulastan.terms.effects import (
    ConstantEffect,
    IndexedCoefficient,
    MatrixProduct,
    OffsetValues,
)
from formulastan.terms.latent_product import LatentProduct

type Summand = ConstantEffect | OffsetValues | MatrixProduct | IndexedCoefficient | LatentProduct
"""Every effect type but `NonlinearEffect`, which renders as statements and not one expression."""

_MAX_SUMMANDS_PER_LINE = 3
_MAX_CHAIN_LENGTH = 100  # Each `+` nests the syntax tree, whose depth stanli limits to 512.


def render_sum(effects: Sequence[Summand], row_count: str, shard_count: int = 0) -> str:
    """Render the sum of `effects`, as a vector unless the Stan expression `row_count` is empty."""
    is_long = len(effects) > _MAX_SUMMANDS_PER_LINE or shard_count > 1
    separator = "\n  + " if is_long else " + "
    summands = [_render_summand(effect, shard_count) for effect in effects]
    while len(summands) > _MAX_CHAIN_LENGTH:
        batches = batched(summands, _MAX_CHAIN_LENGTH, strict=False)
        summands = [f"({separator.join(batch)})" for batch in batches]
    total = separator.join(summands) or "0"
    is_scalar = all(isinstance(effect, ConstantEffect) for effect in effects)
    return f"rep_vector({total}, {row_count})" if row_count and is_scalar else total


def _render_summand(effect: Summand, shard_count: int) -> str:
    row_slice = "[first:last]" if shard_count else ""
    coefficients, columns = effect.coefficient_variable, list(effect.columns)
    match effect:
        case ConstantEffect():
            return f"{coefficients}[1]" if effect.size else coefficients
        case OffsetValues():
            return columns[0] + row_slice
        case MatrixProduct() if shard_count:
            *products, last = (
                f"{columns[0]}_shard{shard} * {coefficients}" for shard in range(1, shard_count + 1)
            )
            cases = (f"shard == {shard} ? {text}" for shard, text in enumerate(products, start=1))
            return "(" + "\n    : ".join([*cases, last]) + ")"
        case MatrixProduct():
            return f"{columns[0]} * {coefficients}"
        case IndexedCoefficient() if effect.has_identity_index:
            return coefficients + row_slice
        case IndexedCoefficient():
            index, *weights = (name + row_slice for name in columns)
            return " .* ".join([f"{coefficients}[{index}]", *weights])
        case LatentProduct():
            parts = cast(Iterable[Summand], effect.operands.values())
            return effect.render_stan([_render_summand(part, shard_count) for part in parts])
        case _:
            assert_never(effect)
