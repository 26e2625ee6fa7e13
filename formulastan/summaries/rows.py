"""Summarize predictions row by row, without holding all draws of all rows in memory."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from formulastan.arrays import Array
from formulastan.errors import DataError
from formulastan.families.likelihood import EvaluationContext
from formulastan.prediction import quantities
from formulastan.prediction.chunks import reduce_chunks
from formulastan.prediction.predictions import Predictions
from formulastan.prediction.quantities import Quantity
from formulastan.prediction.statistics import SummaryStatistics
from formulastan.type_aliases import Probabilities
from formulastan.validation import validate_bool


def summarize_rows(
    predictions: Predictions, quantity: Quantity, summary: bool, robust: bool, probs: Probabilities
) -> pd.DataFrame | Array:
    """Return the statistics of `quantity` for each row, or without `summary` its draws."""
    statistics = SummaryStatistics.from_arguments(probs, robust)
    if not validate_bool("summary", summary):
        return predictions.compute(quantity)
    chunks, index = predictions.iter_chunks(quantity), predictions.rows.index
    return statistics.tabulate_rows(chunks, index, quantity.get_headings())


def summarize_responses(
    predictions: Predictions, summary: bool, robust: bool, probs: Probabilities
) -> pd.DataFrame | Array:
    """Return the result of `Fit.predict`: categories are summarized by their proportions."""
    quantity = quantities.build_response_draw(model := predictions.model, predictions.rng)
    response = model.submodels[0].response_spec.response
    if quantity.labels or not (response.has_category_axis and validate_bool("summary", summary)):
        return summarize_rows(predictions, quantity, summary, robust, probs)
    proportions = reduce_chunks(
        predictions.iter_chunks(quantity),
        len(predictions.rows),
        lambda y: np.transpose([(y == code).mean(axis=0) for code in response.codes]),
    )
    return pd.DataFrame(
        proportions, predictions.rows.index, quantities.build_mean(model).get_headings()
    )


def tabulate_r_squared(
    predictions: Predictions, compute: Callable[[Predictions], Array]
) -> pd.DataFrame:
    """Apply `compute` to each response, and return a column of R² draws for each."""
    submodels = predictions.model.submodels
    return pd.DataFrame(
        {
            f"R2{submodel.resp}": compute(predictions.select_responses(submodel.formula.name))
            for submodel in submodels
        }
    )


def compute_bayes_r_squared(predictions: Predictions) -> Array:
    """Return each draw's R² (Gelman, Goodrich, Gabry and Vehtari, 2019)."""
    mean = quantities.build_numeric_mean(predictions.model, "R2")

    def compute_fit_and_residual(values: EvaluationContext, shape: tuple[int, int]) -> Array:
        fitted = np.broadcast_to(mean.compute(values, shape), shape)
        return np.moveaxis(np.stack([fitted, values.arrays["y"] - fitted]), 0, -1)

    explained, residual = compute_sum_of_squares(
        predictions, Quantity(compute_fit_and_residual, [*mean.dependencies, "y"])
    ).T
    return np.asarray(explained / (explained + residual))


def compute_sum_of_squares(predictions: Predictions, quantity: Quantity) -> Array:
    """Return each draw's sum of squared deviations over rows (Chan, Golub and LeVeque's update)."""
    row_count, mean, sum_of_squares = 0, np.zeros(()), np.zeros(())
    for positions, chunk in predictions.iter_chunks(quantity):
        chunk_length, delta = len(positions), chunk.mean(axis=1) - mean
        weight = chunk_length / (row_count + chunk_length)
        sum_of_squares = (
            sum_of_squares + chunk_length * chunk.var(axis=1) + row_count * weight * delta**2
        )
        row_count, mean = row_count + chunk_length, mean + weight * delta
    if row_count < 2:
        raise DataError(f"R2 needs at least two rows; got {row_count}.")
    return sum_of_squares
