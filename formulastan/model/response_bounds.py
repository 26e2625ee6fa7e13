"""Refit a model to other rows: bounds follow those rows, and default priors stay the same."""

from dataclasses import replace

import pandas as pd

from formulastan.errors import UnsupportedError
from formulastan.model import Model
from formulastan.model.build import build_model
from formulastan.priors.defaults import MIN_Y


def set_response_bounds(model: Model, rows: pd.DataFrame) -> Model:
    """Take the bounds that depend on the response from `rows`, and keep all other model state."""
    responses = (submodel.response_spec.select_response(rows) for submodel in model.submodels)
    pairs = zip(model.spec.families, responses, strict=True)
    has_bounds = any(family.with_response_range(y) is not family for family, y in pairs)
    priors = model.prior_table.user_specs.values()
    if not has_bounds and not any(MIN_Y in prior.text for prior in priors):
        return model
    if model.legacy_semantics:
        message = "Refitting an earlier release's model with other bounds is not supported."
        raise UnsupportedError(message, hint="Fit it again with brm().")
    model_frame = model.model_frame
    rebuilt = build_model(model.spec, model_frame.unfiltered_frame, model_frame.bases, rows).model
    return replace(
        inherit_default_priors(rebuilt, model),
        model_frame=model_frame,
        row_indices=model.row_indices,
    )


def inherit_default_priors(model: Model, source: Model) -> Model:
    """Give `model` the data-dependent default priors of `source`, but keep its own `min_Y`."""
    scope = model.prior_table.scope
    constants = source.prior_table.scope.constants.items()
    inherited = {name: value for name, value in constants if not name.startswith(MIN_Y)}
    scope = replace(scope, constants=scope.constants | inherited)
    return replace(model, prior_table=replace(model.prior_table, scope=scope))
