"""Predictions for rows as they are, or with predictors set to counterfactual values."""

import numpy as np
import pandas as pd

from formulastan.blas import limit_blas_threads
from formulastan.estimands.averaging import Averaging
from formulastan.estimands.estimates import Estimates
from formulastan.estimands.request import Block, Request
from formulastan.estimands.scenarios import evaluate_scenarios
from formulastan.estimands.variables import (
    Variables,
    build_constant_column,
    is_discrete,
    parse_values,
    select_variables,
)
from formulastan.prediction.grids import cross_indices
from formulastan.prediction.predictors import Predictor, get_grouping_columns
from formulastan.type_aliases import Names


@limit_blas_threads()
def compute_predictions(
    request: Request, variables: Variables | None, by: bool | Names
) -> Estimates:
    """Predict each row under each combination of `variables`. `by=True` groups by those."""
    evaluator, rows, weights = request.evaluator, request.rows, request.weights
    if variables is None:
        chunks = evaluator.iter_chunks()
    else:
        model, row_count = evaluator.predictions.model, len(rows)
        values = {
            predictor.name: parse_values(
                predictor,
                _get_default_values(predictor) if specification is None else specification,
                allows_new_levels=predictor.name in get_grouping_columns(model),
            )
            for predictor, specification in select_variables(model, variables)
        }
        scenarios = [
            {
                name: build_constant_column(values[name], index, row_count)
                for name, index in zip(values, indices, strict=True)
            }
            for indices in zip(*cross_indices([*map(len, values.values())]), strict=True)
        ]
        chunks = (
            (positions + number * row_count, chunk)
            for number, stream in enumerate(evaluate_scenarios(evaluator, scenarios))
            for positions, chunk in stream
        )
        by = list(values) if by is True else by
        rows = rows.reset_index(drop=True)
        rows = pd.concat([rows.assign(**scenario) for scenario in scenarios], ignore_index=True)
        weights = None if weights is None else np.tile(weights, len(scenarios))
    averaging = Averaging.from_arguments(rows, by, weights)
    blocks: list[Block] = [({}, averaging.reduce(chunks))]
    title = f"Predicted {evaluator.title}"
    return request.build_estimates(blocks, averaging, title, None, request.rope)


def _get_default_values(predictor: Predictor) -> list[object]:
    """Return the levels of a discrete predictor, or the distinct quartiles with the extremes."""
    if is_discrete(predictor):
        return list(predictor.levels)
    values = np.sort(predictor.column.to_numpy(float))
    half = (len(values) + 1) // 2  # Tukey's hinges are the medians of the two halves.
    hinges = [np.median(part) for part in (values[:half], values, values[-half:])]
    return list(np.unique([values[0], *hinges, values[-1]]))
