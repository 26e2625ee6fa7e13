"""Marginalize missing responses that no other term reads, and predict them after sampling."""

from dataclasses import replace

import numpy as np
import pandas as pd

from formulastan.model import Model
from formulastan.prediction import quantities
from formulastan.prediction.draws import Draws
from formulastan.prediction.predictions import Predictions
from formulastan.terms.protocols import (
    ImputedResponse,
    select_terms,
)


def marginalize_missing_responses(model: Model) -> Model:
    """Remove the imputation terms that no other term reads: their densities integrate to one."""
    if (
        model.joint_likelihood
        or model.has_row_interactions
        or model.model_frame.stanvars.requires_reference_program
    ):
        return model
    imputed = select_terms(model.terms, ImputedResponse)
    marginalized = [term for term in imputed if term.marginalizable_rows is not None]
    return replace(model, terms=tuple(term for term in model.terms if term not in marginalized))


def predict_marginalized_responses(
    model: Model, sampled_model: Model, draws: Draws, rng: np.random.Generator
) -> Draws:
    """Add predictions of the marginalized responses to the `draws` of `sampled_model`."""
    values = [draws.values]
    for term in (term for term in model.terms if term not in sampled_model.terms):
        assert isinstance(term, ImputedResponse) and term.marginalizable_rows is not None
        part = sampled_model.select_responses(term.model_parameters[0].resp or None).select_rows(
            term.marginalizable_rows
        )
        predictions = Predictions.from_arguments(part, draws, None, None, None, rng)
        predicted = predictions.compute(quantities.build_response_draw(part, rng))
        values.append(pd.DataFrame(predicted, columns=term.get_outputs()[0].labels))
    return replace(draws, values=pd.concat(values, axis=1)) if values[1:] else draws
