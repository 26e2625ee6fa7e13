"""Rewrite a likelihood factor as arithmetic on vectors, where that has a cheaper gradient."""

from dataclasses import replace

import numpy as np

from formulastan.compiler.ir.likelihood_sum import LikelihoodSum
from formulastan.compiler.ir.program import ProgramIR
from formulastan.compiler.ir.submodels import FactorData
from formulastan.families.algebra import add_terms, iter_signed_terms
from formulastan.families.likelihoods.log_density_expression import LogDensityExpression
from formulastan.formula.syntax import Call, Node, find_names, is_call

_MIN_ROWS_PER_VALUE = 4


def vectorize_likelihood(ir: ProgramIR) -> ProgramIR:
    """Expand densities into arithmetic, and sum their log-gamma terms over unique values."""
    return ir.rewrite_sums(_vectorize_sum)


def _vectorize_sum(node: LikelihoodSum) -> tuple[list[LikelihoodSum], list[str]]:
    factor = node.factor
    log_density = factor.likelihood.get_vectorized_expression(factor.links, factor.arrays)
    if log_density is None or factor.autoregressive_terms:
        return [node], []
    factors = _split_log_gamma_terms(factor, log_density)
    report = ["vectorization: log density expanded into vector arithmetic"]
    report += (
        f"vectorization: log-gamma terms summed over {len(log_gamma_factor):,} unique values"
        for log_gamma_factor in factors[1:]
    )
    return [replace(node, factor=factor) for factor in factors], report


def _split_log_gamma_terms(factor: FactorData, log_density: Node) -> list[FactorData]:
    """Move the costly terms that read no predictor to a factor over the unique data values."""
    log_gamma_terms: list[Node] = []
    other_terms: list[Node] = []
    for sign, term in iter_signed_terms(log_density):
        names = {name.text for name in find_names(term)}
        reads_data_and_parameters = names & {*factor.arrays} and names - {*factor.arrays}
        is_costly = is_call(term, "lgamma", "lchoose")
        is_movable = is_costly and reads_data_and_parameters and not names & {*factor.links}
        (log_gamma_terms if is_movable else other_terms).append(
            term if sign > 0 else Call("-", (term,))
        )
    unsplit = replace(factor, likelihood=LogDensityExpression(log_density))
    if not log_gamma_terms or factor.imputed_responses:
        return [unsplit]
    columns = [name.text for name in find_names(*log_gamma_terms) if name.text in factor.arrays]
    rows = np.column_stack([factor.arrays[name] for name in columns])
    unique, index = np.unique(rows, axis=0, return_inverse=True)
    if len(unique) * _MIN_ROWS_PER_VALUE > len(rows):
        return [unsplit]
    weights = np.bincount(index.ravel(), factor.arrays.get("weights")).astype(float)
    log_gamma_factor = replace(
        factor,
        suffix=f"_lgamma{factor.suffix}",
        likelihood=LogDensityExpression(add_terms(log_gamma_terms)),
        arrays={**dict(zip(columns, unique.T, strict=True)), "weights": weights},
        links={},
        effects=(),
    )
    return [
        replace(factor, likelihood=LogDensityExpression(add_terms(other_terms))),
        log_gamma_factor,
    ]
