"""The passes that assign the default parameterization, and order mixture intercepts."""

from collections.abc import Iterator
from dataclasses import replace

from formulastan.compiler.ir.fragments import Reparameterization
from formulastan.compiler.ir.program import ProgramIR, SubmodelIR
from formulastan.compiler.reparam.basic import (
    IdentityParameterization,
    NonCentered,
    NonCenteredShrinkage,
)
from formulastan.compiler.reparam.mixtures import build_ordered_intercepts


def order_mixture_intercepts(ir: ProgramIR) -> ProgramIR:
    """Sample the intercepts of each ordered mixture as one ordered vector."""

    def order_intercepts(submodel: SubmodelIR) -> SubmodelIR:
        ordered = build_ordered_intercepts(submodel.source, submodel.priors)
        return replace(submodel, reparameterizations=(*submodel.reparameterizations, *ordered))

    return ir.map_submodels(order_intercepts)


def assign_default_parameterization(ir: ProgramIR) -> ProgramIR:
    """Parameterize every variable that no earlier pass has reparameterized."""

    def assign_defaults(submodel: SubmodelIR) -> SubmodelIR:
        completed = (*submodel.reparameterizations, *_build_defaults(submodel))
        report = [] if submodel.whitening else ["default parameterization"]
        return replace(submodel, reparameterizations=completed).add_report(report)

    return ir.map_submodels(assign_defaults)


def _build_defaults(submodel: SubmodelIR) -> Iterator[Reparameterization]:
    defined = {name for node in submodel.all_reparameterizations for name in node.definitions}
    remaining = {key: priors for key, priors in submodel.priors.items() if key.name not in defined}
    for parameter, priors in remaining.items():
        if not priors[0].shrinkage:
            yield IdentityParameterization(
                parameter, priors, submodel.estimates.get(parameter.name)
            )
    for parameter, priors in remaining.items():
        # A scale with a shrinkage prior is defined by the term of that prior.
        if priors[0].shrinkage and parameter.slots[0].key.class_ == "b":
            yield NonCenteredShrinkage(parameter)
    for term in submodel.source.terms:
        yield from (
            NonCentered(effect_block)
            for effect_block in term.get_random_effect_blocks()
            if effect_block.vectors[0] not in defined
        )
