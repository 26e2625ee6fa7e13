"""The proportion of variance that leave-one-out predictions explain (Gelman et al., 2019)."""

import numpy as np

from formulastan.arrays import Array
from formulastan.comparison.bootstrap import bootstrap_means
from formulastan.comparison.pointwise import require_finite
from formulastan.comparison.psis import compute_psis_weights
from formulastan.criterion import MAX_PARETO_K
from formulastan.errors import warn
from formulastan.families.likelihood import EvaluationContext
from formulastan.prediction import quantities
from formulastan.prediction.predictions import Predictions


def compute_loo_r_squared(predictions: Predictions) -> Array:
    """Return Bayesian bootstrap draws of the leave-one-out R², shape (draw_count,)."""
    model, draws = predictions.model, predictions.draws
    log_lik, mean = quantities.build_log_lik(model), quantities.build_numeric_mean(model, "loo_R2")

    def compute_loo_errors(values: EvaluationContext, shape: tuple[int, int]) -> Array:
        """Return the response, its LOO error and its Pareto k, shape (1, row_count, 3)."""
        expected, y = mean.compute(values, shape), values.arrays["y"]
        log_densities = np.broadcast_to(log_lik.compute(values, shape), shape)
        require_finite(predictions.rows.iloc[values.arrays["positions"]], log_densities)
        log_weights, pareto_k = compute_psis_weights(log_densities, draws)
        errors = (np.exp(log_weights) * expected).sum(axis=0) - y
        return np.column_stack([y, errors, pareto_k])[None]

    chunks = predictions.iter_chunks(
        quantities.Quantity(compute_loo_errors, {*log_lik.dependencies, *mean.dependencies})
    )
    table = np.concatenate([chunk[0] for _, chunk in chunks])
    if unreliable_count := np.count_nonzero(table[:, 2] > MAX_PARETO_K):
        warn(
            f"Pareto k is above {MAX_PARETO_K} for {unreliable_count:,} of {len(table):,} "
            "rows, so loo_R2 may be optimistic. loo() lists them."
        )
    centered = table[:, :2] - table[:, :2].mean(axis=0)
    moments = bootstrap_means(np.hstack([centered, centered**2]), len(draws), predictions.rng)
    response_variance, error_variance = (moments[:, 2:] - moments[:, :2] ** 2).T
    return np.asarray(np.clip(1 - error_variance / response_variance, -1, 1))
