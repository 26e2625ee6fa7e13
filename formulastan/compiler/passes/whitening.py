"""Whitening: sample z, and map it to the coefficients so that its posterior is near N(0, I).

`laplace.plan` assigns the coefficients to blocks, the Laplace approximation estimates their
posterior, and each block becomes a reparameterization. The target is always the exact density
times the Jacobian, so a poor approximation only lowers the efficiency.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from formulastan.compiler.ir.program import ProgramIR, SubmodelIR
from formulastan.compiler.ir.submodels import FactorData
from formulastan.compiler.laplace.approximation import compute_laplace_approximation
from formulastan.compiler.laplace.plan import plan_whitening
from formulastan.compiler.laplace.smooth_abs import smooth_likelihood
from formulastan.compiler.reparam.basic import Estimate
from formulastan.compiler.reparam.hyperbolic_scale import fit_hyperbolic_scales
from formulastan.compiler.reparam.monotonic_adjustment import fit_monotonic_adjustments
from formulastan.compiler.reparam.stick_breaking import StickBreaking
from formulastan.compiler.reparam.whitening_blocks import WhiteningPreamble
from formulastan.compiler.reparam.whitening_constants import fit_whitening_blocks
from formulastan.errors import format_names
from formulastan.model import Model
from formulastan.terms.effects import (
    DerivedFromBlocks,
)
from formulastan.terms.protocols import (
    SelfInitializing,
    select_terms,
)

_MAX_REPORTED_NAMES = 6


def whiten_coefficients(ir: ProgramIR) -> ProgramIR:
    """Reparameterize each submodel that has a Laplace approximation. A mixture has none."""
    return ir.map_submodels(partial(_whiten_submodel, ir.model))


def _whiten_submodel(model: Model, submodel: SubmodelIR) -> SubmodelIR:
    source = submodel.source
    if any(factor.family.components for factor in source.factors):
        return submodel
    linear = replace(source, factors=tuple(map(_linearize_effects, source.factors)))
    plan = plan_whitening(model, linear)
    if plan is None or (mode := compute_laplace_approximation(model, linear, plan)) is None:
        return submodel
    blocks = fit_whitening_blocks(plan, mode, linear)
    whitened = {name for block in blocks for name in block.definitions}
    effect_blocks = [
        effect_block
        for term in source.terms
        for effect_block in term.get_random_effect_blocks()
        if effect_block.vectors[0] in whitened
    ]
    simplexes = [key for key in submodel.priors if key.stan_type == "simplex" and key.length > 2]
    adjustments = list(fit_monotonic_adjustments(source, plan))
    scales = fit_hyperbolic_scales(mode.scales)

    reported = [(block.description, list(block.variables)) for block in blocks]
    reported += [("hyperbolic transform of log(sd)", node.definitions) for node in scales]
    reported += [("stick-breaking transform", [parameter.name]) for parameter in simplexes]
    return replace(
        submodel,
        reparameterizations=(*submodel.reparameterizations, *scales),
        whitening=(
            WhiteningPreamble(effect_blocks),
            *map(StickBreaking, simplexes),
            *blocks,
            *adjustments,
        ),
        estimates=dict(_collect_term_estimates(submodel)) | mode.estimates,
    ).add_report(f"{action}: {_format_labels(model, names)}" for action, names in reported)


def _linearize_effects(factor: FactorData) -> FactorData:
    """Approximate `factor` by a smooth one that is linear in the group-level coefficients."""
    factor = smooth_likelihood(factor.linearize())
    effects = (
        source
        for effect in factor.effects
        for source in (
            effect.get_block_effects() if isinstance(effect, DerivedFromBlocks) else [effect]
        )
    )
    return replace(factor, effects=tuple(effects))


def _collect_term_estimates(submodel: SubmodelIR) -> Iterator[tuple[str, Estimate]]:
    """Yield the terms' estimates of parameters that the Laplace approximation does not cover."""
    priors = {parameter.name: priors for parameter, priors in submodel.priors.items()}
    for term in select_terms(submodel.source.terms, SelfInitializing):
        for name, (values, sds) in term.get_initial_estimates().items():
            pairs = zip(priors[name], values, strict=True)
            yield (
                name,
                Estimate(np.array([prior.bounds.get_interior_point(x) for prior, x in pairs]), sds),
            )


def _format_labels(model: Model, variables: list[str]) -> str:
    labels = {output.variable: output.labels for output in model.outputs}
    stems = (label.partition("[")[0] for name in variables for label in labels.get(name, [name]))
    return format_names(dict.fromkeys(stems), max_count=_MAX_REPORTED_NAMES)
