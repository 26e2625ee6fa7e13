"""Passes that remove parts of the likelihood, or split it into shards."""

from dataclasses import replace

from formulastan.compiler.ir.likelihood_sum import LikelihoodSum
from formulastan.compiler.ir.program import ProgramIR, SubmodelIR
from formulastan.errors import UnsupportedError


def drop_uninformative_rows(ir: ProgramIR) -> ProgramIR:
    """Remove the rows with zero weight, zero trials or a missing response.

    The pass lowers the submodels again, so it precedes every pass that rewrites their sums.
    """

    def drop_rows(submodel: SubmodelIR) -> SubmodelIR:
        factors = tuple(factor.drop_uninformative_rows() for factor in submodel.source.factors)
        return SubmodelIR.from_source(
            ir.model, ir.options, replace(submodel.source, factors=factors)
        )

    return ir if ir.model.has_row_interactions else ir.map_submodels(drop_rows)


def drop_likelihood(ir: ProgramIR) -> ProgramIR:
    """Remove the likelihood, and keep its data if the user's code may read them."""
    is_data_read = ir.model.model_frame.stanvars.requires_reference_program
    return ir.map_submodels(
        lambda submodel: replace(
            submodel,
            source=replace(submodel.source, factors=()),
            sums=(),
            data_only_sums=submodel.sums if is_data_read else (),
        )
    )


def drop_normalizing_constants(ir: ProgramIR) -> ProgramIR:
    """Omit the terms of the log likelihood that depend on no parameter."""
    return ir.rewrite_sums(lambda node: ([replace(node, normalize=False)], []))


def shard_likelihood(ir: ProgramIR) -> ProgramIR:
    """Split each sum over rows into shards for `reduce_sum`, if `options.threading` is set."""

    def shard(node: LikelihoodSum) -> tuple[list[LikelihoodSum], list[str]]:
        if ir.model.has_row_interactions:
            raise UnsupportedError("Threads are not supported where rows depend on each other.")
        if node.factor.likelihood.is_sum_over_rows:
            node = replace(node, threading=ir.options.threading)
        report = f"sharding: {len(node.factor):,} rows in {node.shard_count} shards"
        return [node], [report] if node.shard_count > 1 else []

    return ir.rewrite_sums(shard) if ir.options.threading else ir
