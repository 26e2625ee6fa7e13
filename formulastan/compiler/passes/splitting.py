"""Split the posterior into submodels that share no parameter, to sample each separately."""

from dataclasses import replace

from formulastan.compiler.ir.program import ProgramIR, SubmodelIR
from formulastan.compiler.ir.submodels import FactorData, IndependentSubmodel
from formulastan.model import Model
from formulastan.terms.term import Term


def split_independent_submodels(ir: ProgramIR) -> ProgramIR:
    """Split into the connected components of the graph of terms and likelihood factors.

    The pass lowers the submodels again, so it precedes every pass that rewrites their sums.
    """
    model, (unsplit,) = ir.model, ir.submodels
    sources = _merge_scalar_submodels(model, _find_connected_components(model, unsplit.source))
    parts = [SubmodelIR.from_source(model, ir.options, source) for source in sources]
    # Stan cannot sample a program that has no parameter.
    parts = parts if all(map(_has_free_parameters, parts)) else [unsplit]
    return replace(ir, submodels=tuple(parts)).map_submodels(
        lambda part: part.add_report(
            f"likelihood factor: {len(factor):,} of {len(model.frame):,} rows"
            for factor in part.source.factors
            if len(factor) < len(model.frame)
        )
    )


def _find_connected_components(
    model: Model, unsplit: IndependentSubmodel
) -> list[IndependentSubmodel]:
    """Group terms and factors. A term that two factors read, as with |ID|, connects them."""
    owners = {output.variable: term for term in unsplit.terms for output in term.get_outputs()}
    groups: list[set[Term | FactorData]] = [
        {
            term,
            *(
                owners[name]
                for name in term.get_prior_dependencies(model.prior_table)
                if name in owners
            ),
        }
        for term in unsplit.terms
    ]
    for factor in unsplit.factors:
        model_parameters = {*factor.model_parameters.values()}
        groups.append(
            {
                factor,
                *(term for term in unsplit.terms if model_parameters & {*term.model_parameters}),
            }
        )
    merged: list[set[Term | FactorData]] = []
    for group in groups:
        overlapping = [component for component in merged if component & group]
        merged = [
            *(component for component in merged if not component & group),
            group.union(*overlapping),
        ]
    return [
        IndependentSubmodel(
            tuple(term for term in unsplit.terms if term in group),
            tuple(factor for factor in unsplit.factors if factor in group),
        )
        for group in merged
    ]


def _merge_scalar_submodels(
    model: Model, submodels: list[IndependentSubmodel]
) -> list[IndependentSubmodel]:
    """Merge submodels with no predictor into another: they are cheap, and NUTS is poor in 1-D."""
    scalars = [part for part in submodels if not any(factor.links for factor in part.factors)]
    first, *others = [part for part in submodels if part not in scalars] or submodels[:1]
    merged = dict.fromkeys([first, *scalars])
    terms = tuple(term for term in model.terms if any(term in part.terms for part in merged))
    factors = tuple(factor for part in merged for factor in part.factors)
    return [IndependentSubmodel(terms, factors), *others]


def _has_free_parameters(submodel: SubmodelIR) -> bool:
    has_free_prior = any(prior.is_free for priors in submodel.priors.values() for prior in priors)
    return has_free_prior or any(
        term.get_random_effect_blocks() or term.get_unconstrained_variables()
        for term in submodel.source.terms
    )
