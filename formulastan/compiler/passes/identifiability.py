"""Identifiability checks: reject a model whose prior or posterior is improper."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from formulastan.arrays import Array
from formulastan.compiler.ir.program import ProgramIR
from formulastan.compiler.ir.submodels import FactorData
from formulastan.errors import PriorError, format_names
from formulastan.intervals import REAL
from formulastan.model import Model
from formulastan.priors.prior import Prior
from formulastan.terms.model_parameter import ModelParameter
from formulastan.terms.protocols import (
    ImputedResponse,
    select_terms,
)

_COLLINEARITY_TOLERANCE = (
    1e-11  # Relative to the largest singular value, with columns of unit norm.
)


def require_proper_priors(ir: ProgramIR) -> ProgramIR:
    """Raise PriorError if the prior cannot be sampled without the likelihood."""
    model = ir.model
    if any(term.get_response_effects() for term in select_terms(model.terms, ImputedResponse)):
        raise PriorError("The values that mi() imputes have no prior without the likelihood.")
    for slot in model.prior_table.slots:
        if slot.is_settable and model.prior_table.resolve_prior(slot).is_improper:
            message = f"The prior for {slot.key} is flat, so it cannot be sampled on its own."
            raise PriorError(message, hint="Give it a proper prior with set_prior().")
    return ir


def require_identified(ir: ProgramIR) -> ProgramIR:
    """Raise PriorError if coefficients with flat priors have collinear columns.

    Such coefficients drift until rounding errors corrupt even the predictions.
    """
    factors = [
        factor if ir.model.has_row_interactions else factor.drop_uninformative_rows()
        for submodel in ir.submodels
        for factor in submodel.source.factors
    ]
    flat_columns = select_columns_by_prior(
        lambda prior: prior.is_improper and prior.bounds == REAL, ir.model, factors
    )
    for labels, columns in flat_columns.values():
        if len(null_space := compute_null_space(columns)):
            unidentified = labels[np.abs(null_space).max(axis=0) > 1e-6]
            raise PriorError(
                f"The data cannot determine {format_names(unidentified)}: "
                "the columns are constant or collinear, and the priors are flat.",
                hint="Drop a term, or set a proper prior such as set_prior('normal(0, 5)').",
            )
    return ir


def select_columns_by_prior(
    predicate: Callable[[Prior], bool], model: Model, factors: Sequence[FactorData]
) -> dict[ModelParameter, tuple[Any, Array]]:
    """Return, by predictor, the labels and design columns whose prior satisfies `predicate`."""
    masks = {
        parameter.name: [predicate(prior) for prior in model.get_priors(parameter)]
        for term in model.terms
        for parameter in term.get_stan_parameters()
    }
    designs: dict[ModelParameter, list[Array]] = {}
    labels: dict[ModelParameter, Any] = {}
    for factor in map(FactorData.linearize, factors):
        for dpar in factor.links:
            linear = factor.select_linear_effects(dpar)
            if effects := [
                effect for effect in linear if any(masks.get(effect.coefficient_variable, ()))
            ]:
                model_parameter, column_mask = (
                    effects[0].model_parameter,
                    np.concatenate([masks[effect.coefficient_variable] for effect in effects]),
                )
                design = np.hstack([effect.build_design_matrix(len(factor)) for effect in effects])
                designs.setdefault(model_parameter, []).append(design[:, column_mask])
                labels[model_parameter] = np.concatenate([effect.labels for effect in effects])[
                    column_mask
                ]
    return {
        model_parameter: (labels[model_parameter], np.vstack(parts))
        for model_parameter, parts in designs.items()
    }


def compute_null_space(columns: Array) -> Array:
    """Compute a basis, as rows, of the null space of `columns` scaled to unit norm."""
    norms = np.linalg.norm(columns, axis=0)
    r_factor = np.linalg.qr(columns / np.where(norms > 0, norms, 1), mode="r")
    _, singular_values, right_vectors = np.linalg.svd(r_factor)
    return np.asarray(
        right_vectors[
            np.count_nonzero(
                singular_values > _COLLINEARITY_TOLERANCE * singular_values.max(initial=0)
            ) :
        ]
    )
