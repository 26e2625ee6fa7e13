"""LOO and WAIC, computed from the log likelihood in chunks of rows."""

import hashlib
import json
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from formulastan.arrays import Array
from formulastan.comparison.psis import compute_psis_weights, compute_relative_efficiency
from formulastan.criterion import ESTIMATE_COLUMNS, Criterion
from formulastan.design.frames import reject_rows, select_columns
from formulastan.design.levels import format_level
from formulastan.model import Model
from formulastan.prediction import quantities
from formulastan.prediction.chunks import Chunks
from formulastan.prediction.draws import Draws
from formulastan.prediction.predictions import Predictions

Columns = dict[str, Array]


def estimate_loo(predictions: Predictions) -> Criterion:
    return _build_criterion("loo", predictions, _compute_loo_columns)


def estimate_waic(predictions: Predictions) -> Criterion:
    return _build_criterion("waic", predictions, _compute_waic_columns)


def compute_log_predictive_density(predictions: Predictions) -> Array:
    """Return the log of each row's posterior mean likelihood, shape (row_count,)."""
    chunks = predictions.iter_chunks(quantities.build_log_lik(predictions.model))
    return np.concatenate([_log_mean_exp(chunk) for _, chunk in chunks])


def build_estimate_columns(name: str, elpd: Array, within_sample: Array) -> Columns:
    """Return the pointwise elpd, effective number of parameters and -2 elpd of criterion `name`."""
    return dict(zip(ESTIMATE_COLUMNS[name], (elpd, within_sample - elpd, -2 * elpd), strict=True))


def fingerprint_response(model: Model, rows: pd.DataFrame) -> str:
    """Hash the responses as the user gave them, and their weights, regardless of the family."""
    if len(model.submodels) > 1:
        fingerprints = sorted(
            fingerprint_response(part, part.frame if model.has_subsets else rows)
            for part in model.response_models
        )
        return hashlib.sha256("".join(fingerprints).encode()).hexdigest()
    y, response = model.response_spec.expressions["y"], model.response_spec.response
    values = response.encode(y, rows).ravel() if response.has_columns else y.evaluate(rows)
    responses = [format_level(value) for value in values]
    weights = model.response_spec.build_arrays(rows, ["weights"]).get("weights", np.ones(len(rows)))
    return hashlib.sha256(json.dumps([responses, weights.round(10).tolist()]).encode()).hexdigest()


def iter_finite_log_lik(predictions: Predictions) -> Chunks:
    for positions, chunk in predictions.iter_chunks(quantities.build_log_lik(predictions.model)):
        require_finite(predictions.rows.iloc[positions], chunk)
        yield positions, chunk


def require_finite(rows: pd.DataFrame, log_lik: Array) -> None:
    """Reject a log likelihood of -inf, whose importance ratio and variance are infinite."""
    sums, problem = log_lik.sum(axis=0), "The log likelihood must be finite in every draw"
    hint = "Its response is outside the support. log_lik() and kfold() accept such rows."
    reject_rows(rows, ~np.isfinite(sums), sums, problem, hint=hint)


def compute_weighted_elpd(log_lik: Array, log_weights: Array, r_eff: Array) -> Columns:
    """Return each row's log weighted mean likelihood, and its MCSE (Vehtari et al., 2024)."""
    terms = log_lik + log_weights
    maximum = np.nan_to_num(terms.max(axis=0), neginf=0)
    terms = np.exp(terms - maximum)
    total, weights = terms.sum(axis=0), np.exp(log_weights)
    with np.errstate(divide="ignore", invalid="ignore"):  # `total` is 0 outside the support.
        relative_variance = np.square(terms / total - weights).sum(axis=0) / r_eff
        elpd = maximum + np.log(total)
    return {
        "elpd_loo": elpd,
        "mcse_elpd_loo": np.sqrt(np.log1p(relative_variance)),
        "n_eff": r_eff / np.square(weights).sum(axis=0),
        "r_eff": r_eff,
    }


def _build_criterion(
    name: str, predictions: Predictions, compute_columns: Callable[[Array, Draws], Columns]
) -> Criterion:
    model, draws = predictions.model, predictions.draws
    parts = [
        pd.DataFrame(compute_columns(chunk, draws), index=positions)
        for positions, chunk in iter_finite_log_lik(predictions)
    ]
    table = pd.concat(parts)
    columns = (
        name
        for submodel in model.submodels
        for name in submodel.response_spec.list_columns(["y", "weights"])
    )
    rows = select_columns(predictions.rows.iloc[table.index], columns)
    details: dict[str, Any] = {"draws": len(draws), "response": fingerprint_response(model, rows)}
    return Criterion(name, table.set_axis(rows.index), details)


def _compute_loo_columns(log_lik: Array, draws: Draws) -> Columns:
    log_lik = np.asfortranarray(log_lik)  # Every reduction is along the axis of draws.
    r_eff = compute_relative_efficiency(log_lik, draws)
    log_weights, pareto_k = compute_psis_weights(log_lik, draws, r_eff)
    loo_columns = compute_weighted_elpd(log_lik, log_weights, r_eff)
    estimates = build_estimate_columns("loo", loo_columns["elpd_loo"], _log_mean_exp(log_lik))
    return estimates | loo_columns | {"pareto_k": pareto_k, "influence_pareto_k": pareto_k}


def _compute_waic_columns(log_lik: Array, draws: Draws) -> Columns:
    within_sample = _log_mean_exp(log_lik)
    return build_estimate_columns(
        "waic", within_sample - log_lik.var(axis=0, ddof=1), within_sample
    )


def _log_mean_exp(values: Array) -> Array:
    """Compute log(mean(exp(values))) over axis 0, several times faster than SciPy's logsumexp."""
    maximum = np.nan_to_num(values.max(axis=0), neginf=0)
    with np.errstate(divide="ignore"):
        return np.asarray(maximum + np.log(np.exp(values - maximum).mean(axis=0)))
