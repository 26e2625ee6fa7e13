"""The types of posterior predictive check, under bayesplot's names."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from formulastan.errors import ArgumentError
from formulastan.model import Model
from formulastan.plots import plot_checks
from formulastan.plots.figures import StandaloneFigure
from formulastan.plots.replicates import Replicates
from formulastan.posterior import Posterior
from formulastan.prediction.options import check_options, get_option_names, split_options
from formulastan.type_aliases import DataLike
from formulastan.validation import validate_choice

_TYPES: dict[str, Callable[..., StandaloneFigure]] = {
    plot.__name__: plot
    for plot in (
        plot_checks.dens_overlay,
        plot_checks.ecdf_overlay,
        plot_checks.hist,
        plot_checks.bars,
        plot_checks.rootogram,
        plot_checks.stat,
        plot_checks.stat_2d,
        plot_checks.intervals,
        plot_checks.ribbon,
        plot_checks.pit_ecdf,
        plot_checks.loo_pit_overlay,
        plot_checks.loo_pit_qq,
        plot_checks.loo_pit_ecdf,
    )
} | {"loo_pit": plot_checks.loo_pit_qq}
_GROUPED_TYPES = [f"{name}_grouped" for name in _TYPES if name != "hist"]
_UNSUPPORTED_TYPES = """
    boxplot dens dots freqpoly freqpoly_grouped violin_grouped km_overlay km_overlay_grouped scatter
    scatter_avg scatter_avg_grouped error_binned error_hist error_hist_grouped error_scatter
    error_scatter_avg error_scatter_avg_grouped error_scatter_avg_vs_x stat_freqpoly
    stat_freqpoly_grouped loo_intervals loo_ribbon
""".split()
# These types plot each replicate separately, so a few draws are enough.
_PER_REPLICATE_TYPES = ("dens_overlay", "ecdf_overlay", "hist")
_DEFAULT_REPLICATE_COUNT = 10
_MAX_BAR_COUNT = 30


def plot_predictive_check(
    fit: Posterior,
    type: str | None,
    ndraws: int | None,
    group: str | None,
    newdata: DataLike | None,
    options: Mapping[str, Any],
) -> StandaloneFigure:
    """Return the plot of `Fit.pp_check`. `options` are those of `predictions` and of `type`."""
    type = (
        _choose_default_type(fit.model.select_responses(options.get("resp")))
        if type is None
        else type
    )
    name = validate_choice(type, [*_TYPES, *_GROUPED_TYPES], "type of check", _UNSUPPORTED_TYPES)
    if name in _GROUPED_TYPES and group is None:
        raise ArgumentError(f"The type {name!r} needs a group.", hint="Pass group='a column'.")
    name = name.removesuffix("_grouped")
    if group is not None and f"{name}_grouped" not in _GROUPED_TYPES:
        raise ArgumentError(f"The type {name!r} takes no group.", hint="Try 'dens_overlay'.")
    if name.startswith("loo_") and newdata is not None:
        raise ArgumentError(
            f"pp_check(): the type {name!r} needs the fitted rows, and takes no `newdata`.",
            hint="For newdata, try 'pit_ecdf'.",
        )
    if name.startswith("loo_"):
        fit.require_posterior(name)
    if name in _PER_REPLICATE_TYPES and ndraws is None and options.get("draw_ids") is None:
        ndraws = min(_DEFAULT_REPLICATE_COUNT, len(fit.require_draws()))
    known = [*get_option_names(_TYPES[name]), "re_formula", *get_option_names(fit.predictions)]
    check_options(options, known, name)
    plot_options, prediction_options = split_options(options, _TYPES[name])
    predictions = fit.predictions(newdata, ndraws=ndraws, **prediction_options)
    return _TYPES[name](Replicates.from_predictions(predictions, group), **plot_options)


def _choose_default_type(model: Model) -> str:
    """Choose "bars" for a few discrete values, which a density would smooth over."""
    y = model.response_spec.build_arrays(model.frame, ["y"])["y"]
    is_categorical = model.response_spec.response.categories and y.ndim == 1
    has_few_values = is_categorical or (
        model.response_spec.response.is_discrete and np.ptp(y) < _MAX_BAR_COUNT
    )
    return "bars" if has_few_values else "dens_overlay"
