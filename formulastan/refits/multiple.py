"""Fit one model to several data sets, such as imputations."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from formulastan.arrays import StanData
from formulastan.errors import DataError, UnsupportedError, error_context, warn
from formulastan.families.cox import check_baseline_covers
from formulastan.model import Model
from formulastan.model.build import build_model
from formulastan.model.response_bounds import inherit_default_priors, set_response_bounds
from formulastan.posterior import Posterior
from formulastan.refits.combine import find_column_differences, find_level_differences
from formulastan.storage.fingerprint import compute_fingerprint


def build_data_set_fits[FitType: Posterior](
    first: FitType, other_data_sets: Sequence[object]
) -> list[FitType]:
    """Return `first` and an unsampled fit of its model, with its own seed, per other data set."""
    seeds = (
        np.random.SeedSequence(first.settings.seed).generate_state(len(other_data_sets)).tolist()
    )
    fits = [first]
    for number, (data, seed) in enumerate(zip(other_data_sets, seeds, strict=True), start=2):
        with error_context(None, f"Data set {number}: "):
            model = _bind_data_set(first.model, data)
        fits.append(replace(first, model=model, settings=replace(first.settings, seed=seed)))
    return fits


def _bind_data_set(first: Model, data: object) -> Model:
    """Return a model of `data` in which each parameter has the meaning that it has in `first`."""
    model, diagnostics = build_model(first.spec, data, first.model_frame.bases)
    for message in diagnostics:
        warn(message)
    for difference in find_level_differences(first, model):
        raise DataError(
            f"It cannot be pooled with the first: {difference}.",
            hint="Give the column the same categories in every data set, with pd.Categorical, "
            "and pass drop_unused_levels=False.",
        )
    if compute_fingerprint(_get_training_state(model)) == compute_fingerprint(
        _get_training_state(first)
    ):
        for submodel in first.submodels:
            check_baseline_covers(
                submodel.family, submodel.response_spec.select_response(model.frame)
            )
        model_frame = replace(
            first.model_frame, frame=model.frame, pooled_frame=model.model_frame.unfiltered_frame
        )
        return replace(set_response_bounds(first, model.frame), model_frame=model_frame)
    for difference in find_column_differences(first, model):
        raise UnsupportedError(
            f"It cannot be pooled with the first: {difference}, and a term such as me() or ar() "
            "must be rebuilt from its rows.",
            hint="Compute the transformed column beforehand, identically in every data set, and "
            "pass `knots` and `Boundary.knots` to bhaz().",
        )
    return inherit_default_priors(model, first)


def _get_training_state(model: Model) -> list[StanData]:
    """Return the data that terms store per training row, such as the measurements of `me()`."""
    return [term.get_stan_data() for term in model.terms if term.has_training_state]
