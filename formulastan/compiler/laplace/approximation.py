"""Compute the Laplace approximation from which the whitening transform is built."""

from dataclasses import replace

import numpy as np

from formulastan.compiler.ir.submodels import IndependentSubmodel
from formulastan.compiler.laplace.mode_finder import LaplaceApproximation, ModeFinder
from formulastan.compiler.laplace.plan import MAX_SMALL_GROUP_LEVELS, WhiteningPlan
from formulastan.errors import DataError
from formulastan.model import Model

_MIN_LOG_MASS_GAIN = (
    6.0  # By which a second mode's log mass must exceed the first's, to replace it.
)
_MIN_RELATIVE_CURVATURE = 0.25  # Relative to the prior precision.
_SMALL_GROUP_TEMPERING = 0.3
_MAX_BOUNDARY_WIDTHS = 6.0


def compute_laplace_approximation(
    model: Model, submodel: IndependentSubmodel, plan: WhiteningPlan
) -> LaplaceApproximation | None:
    """Approximate the posterior of the coefficients in `plan`, or return None on failure."""
    try:
        return _find_best_mode(model, submodel, plan)
    except DataError:  # A user-defined function rejected a point of the search.
        return None


def _find_best_mode(
    model: Model, submodel: IndependentSubmodel, plan: WhiteningPlan
) -> LaplaceApproximation | None:
    with np.errstate(all="ignore"):
        finder = ModeFinder(model, submodel, plan)
        if (mode := finder.find_mode()) is None:
            return None
        # Where a prior and the data conflict, a wide scale can absorb the difference. That makes a
        # second mode, near the prior. If both have mass, `inference.mode_search` finds it.
        if conflicts := finder.coefficient_priors.find_prior_conflicts(mode.coefficients):
            second_finder = ModeFinder(model, submodel, plan)
            second_mode = second_finder.find_mode_from(conflicts)
            if (
                second_mode
                and second_finder.compute_log_mass(second_mode) - finder.compute_log_mass(mode)
                > _MIN_LOG_MASS_GAIN
            ):
                finder, mode = second_finder, second_mode
        return _temper_separated_levels(finder, mode)


def _temper_separated_levels(
    finder: ModeFinder, mode: LaplaceApproximation
) -> LaplaceApproximation:
    """Reduce the curvature of levels with complete separation, where the mode's is misleading.

    The posterior of a level that is all zeros or all ones widens with its group's sd without limit,
    so a fixed curvature would create a funnel. With zero curvature, the likelihood would be a steep
    boundary. So in a large group, the level's unit follows the sd up to a few widths of that
    boundary. In a small group the curvature is only scaled down, and only if every level is
    separated, so that none bounds the sd.
    """
    factors, center = np.ones(finder.plan.size), mode.coefficients.copy()
    curvatures, prior_precisions = (
        mode.gaussian.derivatives.get_diagonal(),
        mode.gaussian.prior_precisions,
    )
    for vector in (
        vector for vector in finder.coefficient_vectors if not vector.effect_block.kernel
    ):
        indices, is_separated = (
            finder.plan.indices[vector.name],
            finder.find_separated_levels(vector),
        )
        if vector.effect_block.length > MAX_SMALL_GROUP_LEVELS:
            separated = indices[
                is_separated
                & (curvatures[indices] > _MIN_RELATIVE_CURVATURE * prior_precisions[indices])
            ]
            # At the mode the likelihood's slope cancels the prior's. Width = slope / curvature.
            widths = np.abs(center[separated]) * prior_precisions[separated] / curvatures[separated]
            tempered_curvatures = np.minimum(
                (_MAX_BOUNDARY_WIDTHS * widths) ** -2, curvatures[separated]
            )
            factors[separated] = np.sqrt(tempered_curvatures / curvatures[separated])
            center[separated] *= tempered_curvatures / (
                tempered_curvatures + prior_precisions[separated]
            )
        elif is_separated.all():
            factors[indices] = _SMALL_GROUP_TEMPERING
    gaussian = replace(mode.gaussian, derivatives=mode.gaussian.derivatives.rescale(factors))
    return replace(mode, coefficients=center, gaussian=gaussian)
