"""The proportion of the predictive variance that group-level effects account for."""

from typing import Unpack

import numpy as np
import pandas as pd

from formulastan.errors import ArgumentError
from formulastan.estimands.estimates import Estimates
from formulastan.estimands.evaluation import validate_fit
from formulastan.posterior import Posterior
from formulastan.prediction.options import PredictionOptions
from formulastan.prediction.quantities import build_response_draw
from formulastan.summaries.rows import compute_sum_of_squares
from formulastan.type_aliases import ReFormula
from formulastan.validation import validate_call, validate_number


@validate_call("robust", {"conf_level": "ci"})
def variance_decomposition(
    fit: Posterior,
    re_formula: ReFormula = None,
    ci: float = 0.95,
    **options: Unpack[PredictionOptions],
) -> Estimates:
    """Compute 1 - var(y_rep without group effects) / var(y_rep), which generalizes the ICC.

    The variances are over the training rows, within each draw.

    Parameters
    ----------
    fit : Fit
        A model with group-level effects.
    re_formula : str, optional
        Group-level terms to include in the denominator. Defaults to all.
    ci : float, default 0.95
        Probability of the equal-tailed interval.
    **options
        Options of predictions, such as `resp`, `ndraws` and `seed`.

    Returns
    -------
    Estimates
        A row for each response, named in the column `group` if there are several.
    """
    validate_number("ci", ci, 0, 1)
    predictions = validate_fit(fit).predictions(None, re_formula, **options)
    if not fit.model.group_sizes:
        raise ArgumentError("variance_decomposition() needs a model with group-level effects.")
    responses, ratios = [submodel.resp for submodel in predictions.model.submodels], []
    for resp in responses:
        part = predictions.select_responses(resp or None)
        response = part.model.response_spec.response
        if response.has_category_axis and not response.thresholds:
            raise ArgumentError(
                "variance_decomposition() is not defined for categories that have no order."
            )
        quantity = build_response_draw(part.model, part.rng)
        total = compute_sum_of_squares(part, quantity)
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios.append(
                1 - compute_sum_of_squares(part.select_group_effects({}), quantity) / total
            )
    labels = pd.DataFrame({"term": ["variance ratio"] * len(responses)})
    if len(responses) > 1:
        labels["group"] = responses
    title = "Proportion of variance due to groups"
    return Estimates(labels, np.column_stack(ratios), ci, title=title, null_value=0.0)
