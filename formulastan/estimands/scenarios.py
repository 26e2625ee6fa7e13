"""Evaluate a quantity on the same rows under several counterfactual scenarios."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from formulastan.arrays import Mask
from formulastan.design.frames import find_complete_rows
from formulastan.estimands.evaluation import Evaluator
from formulastan.estimands.variables import Scenario
from formulastan.prediction.chunks import Chunks
from formulastan.terms.gp import GaussianProcess


def evaluate_scenarios(evaluator: Evaluator, scenarios: Sequence[Scenario]) -> list[Chunks]:
    """Return the chunks of each scenario, which all have the same rows and boundaries."""
    predictions = evaluator.predictions
    # A latent predictor is known exactly in every scenario, even where it equals the data. It is
    # marked so by "original" values that differ: those of the previous scenario.
    originals = [pd.DataFrame(scenarios[index - 1]) for index in range(len(scenarios))]
    if len(scenarios) == 1 and predictions.is_training_data:
        originals = [predictions.rows[list(scenarios[0])]]
    has_exact_gp = any(
        isinstance(term, GaussianProcess) and not term.spec.hilbert_basis
        for term in predictions.terms
    )
    if has_exact_gp and scenarios[0] and not predictions.model.has_row_interactions:
        streams = _evaluate_jointly(evaluator, scenarios, originals)
    else:
        streams = [
            evaluator.with_columns(scenario, original).iter_chunks()
            for scenario, original in zip(scenarios, originals, strict=True)
        ]
    if predictions.is_training_data and originals[0].isna().any(axis=None):
        is_complete = find_complete_rows(originals[0], "are predicted as NaN")
        return [_select_rows(stream, is_complete) for stream in streams]
    return streams


def _evaluate_jointly(
    evaluator: Evaluator, scenarios: Sequence[Scenario], originals: list[pd.DataFrame]
) -> list[Chunks]:
    """Stack the scenarios, so that a Gaussian process is one function across all of them."""
    predictions, count = evaluator.predictions, len(scenarios)
    indices = predictions.training_indices
    stacked = replace(
        predictions,
        rows=pd.concat([predictions.rows] * count),
        training_indices=None if indices is None else np.tile(indices, count),
    )
    columns = pd.concat(map(pd.DataFrame, scenarios))
    evaluator = replace(evaluator, predictions=stacked)
    chunks = evaluator.with_columns(dict(columns.items()), pd.concat(originals)).iter_chunks()
    positions, values = zip(*chunks, strict=True)
    row_indices = np.split(np.concatenate(positions), count)[0]
    return [iter([(row_indices, part)]) for part in np.split(np.hstack(values), count, axis=1)]


def _select_rows(chunks: Chunks, mask: Mask) -> Chunks:
    for positions, chunk in chunks:
        if (is_selected := mask[positions]).any():
            yield positions[is_selected], chunk[:, is_selected]
