"""Model-averaged predictions: each model contributes draws in proportion to its weight."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from formulastan.arrays import Array, Indices
from formulastan.comparison.model_set import ModelSet, OneOrMany, require_same_rows
from formulastan.comparison.options import CriterionOptions, OptionValue
from formulastan.comparison.ranking import ModelWeights, compute_weights
from formulastan.errors import ArgumentError, DataError
from formulastan.model import Model
from formulastan.posterior import Posterior
from formulastan.prediction import quantities
from formulastan.prediction.chunks import align_chunks
from formulastan.prediction.options import split_options
from formulastan.prediction.predictions import Predictions
from formulastan.prediction.quantities import Quantity
from formulastan.prediction.statistics import DEFAULT_PROBS, SummaryStatistics
from formulastan.type_aliases import DataLike, Probabilities, Seed
from formulastan.validation import validate_bool, validate_call, validate_choice, validate_integer


def _build_posterior_predict(predictions: Predictions) -> Quantity:
    return quantities.build_response_draw(predictions.model, predictions.rng)


def _build_posterior_epred(
    predictions: Predictions, *, dpar: str | None = None, nlpar: str | None = None
) -> Quantity:
    return quantities.build_mean(predictions.model, dpar, nlpar)


def _build_posterior_linpred(
    predictions: Predictions,
    *,
    transform: bool = False,
    dpar: str | None = None,
    nlpar: str | None = None,
) -> Quantity:
    return quantities.build_parameter(
        predictions.model, dpar, validate_bool("transform", transform), nlpar
    )


def _build_predictive_error(predictions: Predictions, *, type: str = "ordinary") -> Quantity:
    return quantities.build_residual(predictions.model, "posterior_predict", type, predictions.rng)


_METHODS: dict[str, Callable[..., Quantity]] = {
    "posterior_predict": _build_posterior_predict,
    "posterior_epred": _build_posterior_epred,
    "posterior_linpred": _build_posterior_linpred,
    "predictive_error": _build_predictive_error,
}
_ALIASES = {
    "predict": "posterior_predict",
    "fitted": "posterior_epred",
    "residuals": "predictive_error",
}


@validate_call("nsamples draw_ids")
def pp_average(
    *models: OneOrMany[Posterior],
    weights: ModelWeights = "stacking",
    method: str = "posterior_predict",
    newdata: DataLike | None = None,
    ndraws: int | None = None,
    summary: bool = True,
    probs: Probabilities = DEFAULT_PROBS,
    robust: bool = False,
    model_names: Sequence[str] | None = None,
    control: CriterionOptions | None = None,
    seed: Seed = None,
    **keywords: Posterior | OptionValue,
) -> pd.DataFrame | Array:
    """Predict from a weighted mixture of models, each of which contributes part of the draws.

    Parameters
    ----------
    *models : Fit
        At least two, as separate arguments, or in one list or dict.
    weights : str, or a number for each model, default "stacking"
        "stacking", "pseudobma", "loo", "waic", "kfold" or "bma", or numbers to be normalized.
    method : str, default "posterior_predict"
        Also "posterior_epred", "posterior_linpred" or "predictive_error".
    newdata : DataFrame, optional
        Rows to predict. Defaults to the training data.
    ndraws : int, optional
        Total number of draws. Defaults to that of the fit with the fewest.
    summary : bool, default True
        Whether to return statistics, or else the draws.
    probs : float or sequence of float, default (0.025, 0.975)
        Probabilities of the quantiles.
    robust : bool, default False
        Whether to use the median and the MAD in place of the mean and the standard deviation.
    model_names : sequence of str, optional
        Defaults to the keywords or the keys of a dict, or else to model1, model2 and so on.
    control : CriterionOptions, optional
        Arguments for the criterion behind `weights`.
    seed : int, optional
        Seed for everything that is random.
    **keywords
        A fit is a further model, named by its keyword. The other keywords are `re_formula`,
        `PredictionOptions`, and the `dpar`, `nlpar`, `transform` or `type` of `method`.

    Returns
    -------
    DataFrame of shape (row_count, 2 + len(probs)), or ndarray of shape (ndraws, row_count)
        The `attrs` of the table hold each model's "weights" and "ndraws".
    """
    model_set = ModelSet.from_arguments(models, keywords, model_names, seed)
    fits, statistics = model_set.get_fits(), SummaryStatistics.from_arguments(probs, robust)
    method = validate_choice(method, [*_METHODS, *_ALIASES], "method")
    build_quantity = _METHODS[_ALIASES.get(method, method)]
    resp = model_set.arguments.get("resp")
    _require_same_coding([fit.model.select_responses(resp) for fit in fits.values()])
    if newdata is None:
        require_same_rows(fits)
    rng = np.random.default_rng(model_set.seed)
    proportions = compute_weights(ModelSet(fits, dict(control or {}), _draw_seed(rng)), weights)
    total = min(len(fit.require_draws()) for fit in fits.values())
    counts = _apportion_draws(
        total if ndraws is None else validate_integer("ndraws", ndraws), proportions
    )
    method_options, options = split_options(model_set.arguments, build_quantity)
    by_model = [
        fit.predictions(
            newdata,
            draw_ids=_sample_draw_ids(name, fit, draw_count, rng),
            seed=_draw_seed(rng),
            **options,
        )
        for (name, fit), draw_count in zip(fits.items(), counts, strict=True)
        if draw_count
    ]
    parts = [
        (predictions, build_quantity(predictions, **method_options)) for predictions in by_model
    ]
    if not validate_bool("summary", summary):
        return np.concatenate([predictions.compute(quantity) for predictions, quantity in parts])
    aligned_chunks = align_chunks(
        [predictions.iter_chunks(quantity) for predictions, quantity in parts]
    )
    chunks = (
        (positions, np.concatenate(model_chunks)) for positions, model_chunks in aligned_chunks
    )
    first, quantity = parts[0]
    table = statistics.tabulate_rows(chunks, first.rows.index, quantity.get_headings())
    for name, values in (("weights", proportions), ("ndraws", counts)):
        table.attrs[name] = dict(zip(fits, values.tolist(), strict=True))
    return table


def _require_same_coding(models: list[Model]) -> None:
    responses = [model.response_spec.response for model in models]
    codings = {
        (response.categories, tuple(response.codes) if response.categories else ())
        for response in responses
    }
    if len(codings) > 1:
        raise DataError("pp_average(): the models code the response's categories differently.")


def _apportion_draws(total: int, proportions: Array) -> Indices:
    """Split `total` into integers by `proportions`, with the largest remainder method."""
    remainders, counts = np.modf(total * proportions)
    counts[np.argsort(-remainders, kind="stable")[: total - int(counts.sum())]] += 1
    return np.asarray(counts, dtype=np.intp)


def _sample_draw_ids(
    name: str, fit: Posterior, draw_count: int, rng: np.random.Generator
) -> Indices:
    """Select `draw_count` random draws of the model `name`, as 1-based indices."""
    if draw_count > (available := len(fit.require_draws())):
        raise ArgumentError(
            f"pp_average(): `ndraws` requires {draw_count:,} draws from {name!r}, "
            f"which has only {available:,}."
        )
    return rng.choice(available, draw_count, replace=False) + 1


def _draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**63 - 1))
