"""Estimated marginal means and trends: averages over a reference grid, as in R's emmeans."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypedDict, Unpack

import numpy as np
import pandas as pd

from formulastan.arrays import Array
from formulastan.blas import limit_blas_threads
from formulastan.errors import ArgumentError
from formulastan.estimands.evaluation import Evaluator, validate_fit
from formulastan.estimands.labels import join_labels
from formulastan.estimands.mean_estimates import MarginalMeans, ResponseScale, parse_columns
from formulastan.estimands.reference_grid import WEIGHT_METHODS, ReferenceGrid, find_predictors
from formulastan.estimands.rope import compute_link_rope, compute_response_rope
from formulastan.families.links import LINKS
from formulastan.model import Model
from formulastan.posterior import Posterior
from formulastan.prediction.grids import GridValues
from formulastan.prediction.predictors import Predictor, find_grouping_only_columns
from formulastan.prediction.responses import get_response_name
from formulastan.terms.model_parameter import ModelParameter
from formulastan.type_aliases import Names, OneBasedIndices, ReFormula, Seed
from formulastan.validation import (
    validate_bool,
    validate_call,
    validate_choice,
    validate_mapping,
)

_UNSUPPORTED_ARGUMENTS = "cov_reduce cov_keep nesting nuisance offset regrid tran integrate_groups"
_RELATIVE_STEP = 1e-3


class MarginalMeanOptions(TypedDict, total=False):
    """Keyword options of `emmeans` and `emtrends`.

    Attributes
    ----------
    type : {"link", "response"}, default "link"
        "response" applies the inverse link to the means, after averaging.
    epred : bool, default False
        Whether to average the expected response in place of the linear predictor.
    dpar, nlpar : str, optional
        Distributional or non-linear parameter. Defaults to the main parameter.
    resp : str or sequence of str, optional
        Responses of a multivariate model. Defaults to all, named in the column `group`.
    re_formula : str or None, default "~0"
        Group-level terms to include: None for all. Their grouping factors join the grid.
    conf_level : float, default 0.95
        Probability of the highest posterior density intervals.
    ndraws : int, optional
        Number of draws to select at random. Defaults to all.
    draw_ids : int or sequence of int, optional
        Draws to select, counting from 1.
    seed : int, optional
        Seed for everything that is random.
    """

    type: str
    epred: bool
    dpar: str | None
    nlpar: str | None
    resp: Names | None
    re_formula: ReFormula
    conf_level: float
    ndraws: int | None
    draw_ids: OneBasedIndices | None
    seed: Seed


@validate_call(_UNSUPPORTED_ARGUMENTS, {"level": "conf_level"})
def emmeans(
    fit: Posterior,
    specs: Names | None = None,
    by: Names | None = None,
    at: GridValues | None = None,
    weights: str = "equal",
    **options: Unpack[MarginalMeanOptions],
) -> MarginalMeans:
    """Compute estimated marginal means: the linear predictor, averaged over a reference grid.

    The grid crosses the levels of the factors and both values of each binary number. Other numbers
    are at their means.

    Parameters
    ----------
    fit : Fit
        The fitted model.
    specs : str or sequence of str, optional
        Predictors whose combinations each get a mean. Defaults to none, for the overall mean.
    by : str or sequence of str, optional
        Further such predictors, within which `contrast` compares.
    at : dict, optional
        Grid values by predictor, as in {"age": [30, 50]}.
    weights : {"equal", "proportional", "outer", "cells", "flat"}, default "equal"
        Weights of the factors that are averaged over: equal; their joint frequencies; the product
        of their frequencies; the frequencies within each mean; or equal for the observed cells.
    **options
        `type`, `epred`, `dpar`, `nlpar`, `resp`, `re_formula`, `conf_level`, `ndraws`, `draw_ids`
        and `seed`, as in `MarginalMeanOptions`.

    Returns
    -------
    MarginalMeans
        `Estimates` with highest posterior density intervals, and the method `contrast`.
    """
    return _compute_means(fit, specs, by, at, weights, None, options)


@validate_call(f"{_UNSUPPORTED_ARGUMENTS} delta_var max_degree", {"level": "conf_level"})
def emtrends(
    fit: Posterior,
    specs: Names | None = None,
    by: Names | None = None,
    at: GridValues | None = None,
    weights: str = "equal",
    *,
    var: str,
    **options: Unpack[MarginalMeanOptions],
) -> MarginalMeans:
    """Compute the slopes of estimated marginal means with respect to a numeric predictor.

    Parameters
    ----------
    fit : Fit
        The fitted model.
    specs, by : str or sequence of str, optional
        Predictors whose combinations each get a slope, as in `emmeans`.
    at : dict, optional
        Grid values by predictor, which may include `var`.
    weights : {"equal", "proportional", "outer", "cells", "flat"}, default "equal"
        Weights of the factors that are averaged over, as in `emmeans`.
    var : str
        The predictor. The slope is a forward difference over 0.001 of its range.
    **options
        As in `emmeans`.

    Returns
    -------
    MarginalMeans
        `Estimates` with highest posterior density intervals, and the method `contrast`.
    """
    if not isinstance(var, str):
        raise ArgumentError(f"emtrends(): var must be the name of a predictor, not {var!r}.")
    return _compute_means(fit, specs, by, at, weights, var, options)


@dataclass(frozen=True, eq=False)
class _Target:
    """The quantity of one response that is averaged."""

    evaluator: Evaluator
    parameter: ModelParameter | None
    """The parameter whose linear predictor it is, or None if it is on the response scale."""
    response_title: str
    response_rope: tuple[float, float] | None

    @property
    def model(self) -> Model:
        return self.evaluator.predictions.model

    @property
    def link(self) -> str:
        return self.parameter.dpar.link.name if self.parameter else "identity"

    @property
    def rope(self) -> tuple[float, float] | None:
        return (
            compute_link_rope(self.model, self.parameter) if self.parameter else self.response_rope
        )


@limit_blas_threads()
def _compute_means(
    fit: Posterior,
    specs: Names | None,
    by: Names | None,
    at: GridValues | None,
    weights: str,
    var: str | None,
    options: MarginalMeanOptions,
) -> MarginalMeans:
    """Compute the marginal means, or their slopes with respect to `var`."""
    validate_choice(weights, WEIGHT_METHODS, "value of weights")
    scale = validate_choice(options.get("type", "link"), ["link", "response"], "type")
    targets = _build_targets(validate_fit(fit), options)
    at = validate_mapping("at", at, "{'age': [30, 50]}")
    predictors = Predictor.from_model(fit.model, targets[0].evaluator.predictions.terms)
    used = {
        name: item
        for target in targets
        for name, item in find_predictors(target.evaluator, predictors).items()
    }
    predictors |= used
    by_names = parse_columns(by, [*predictors], "predictor of the model")
    spec_names = parse_columns(specs, [*predictors], "predictor of the model")
    keys = [*(name for name in spec_names if name not in by_names), *by_names]
    for name in [*keys, *parse_columns([*at], [*predictors], "predictor of the model")]:
        if name not in used and name in find_grouping_only_columns(fit.model):
            raise ArgumentError(
                f"{name!r} is a grouping factor whose effects are not included.",
                hint="Pass re_formula=None to include them.",
            )
    step = None if var is None else _compute_step(predictors, var)
    draws, groups, links = [], [], []
    for target in targets:
        grid = ReferenceGrid.from_arguments(target.evaluator, predictors, keys, at, var)
        means = _average_grid(target.evaluator, grid, weights, var, step)
        if step is not None:
            means = LINKS[target.link].invert(means) if scale == "response" else means
            means = (means[:, grid.mean_count :] - means[:, : grid.mean_count]) / step
        draws += [*np.moveaxis(means, -1, 0)]
        links += [target.link] * (grid.mean_count * means.shape[-1])
        response = target.model.submodel.resp if len(targets) > 1 else ""
        categories = target.evaluator.categories or ("",)
        groups += [": ".join(filter(None, [response, category])) for category in categories]
    labels = grid.build_rows(len(keys)).iloc[np.tile(np.arange(grid.mean_count), len(groups))]
    leading = pd.DataFrame(index=range(len(labels)))
    if any(groups):
        leading["group"] = pd.Categorical(np.repeat(groups, grid.mean_count), groups)
    labels = join_labels(leading, labels)
    title = ", ".join(dict.fromkeys(target.evaluator.title for target in targets))
    response_title = ", ".join(dict.fromkeys(target.response_title for target in targets))
    is_single = len(targets) == 1
    result = MarginalMeans(
        labels,
        np.hstack(draws),
        options.get("conf_level", 0.95),
        "hpd",
        title,
        default_rope=targets[0].rope if is_single else None,
        by=(*leading, *labels.columns[labels.shape[1] - len(by_names) :]),
    )
    response_rope = targets[0].response_rope if is_single else None
    is_linked = {*links} != {"identity"}
    if var is not None:
        if is_linked and scale == "response":
            result = replace(result, title=response_title, default_rope=response_rope)
        title = f"Slope in {var} of {result.title}"
        return replace(result, title=title, null_value=0.0, estimate_name=f"{var}.trend")
    if is_linked:
        name = _get_response_scale_name(targets[0])
        response_scale = ResponseScale(
            tuple(links), labels, response_title, name, None, response_rope
        )
        result = replace(result, response_scale=response_scale)
    return result.back_transform() if scale == "response" else result


def _build_targets(fit: Posterior, options: MarginalMeanOptions) -> list[_Target]:
    """Build the quantity of each selected response. They share a seed, and so their draws."""
    seed = options.get("seed")
    build_evaluator = partial(
        Evaluator.from_arguments,
        fit,
        dpar=options.get("dpar"),
        nlpar=options.get("nlpar"),
        re_formula=options.get("re_formula", np.nan),  # NaN means "~0", and needs no parsing.
        incl_autocor=False,
        ndraws=options.get("ndraws"),
        draw_ids=options.get("draw_ids"),
        seed=int(np.random.default_rng().integers(2**31)) if seed is None else seed,
    )
    return [
        _build_target(partial(build_evaluator, resp=submodel.resp or None), options)
        for submodel in fit.model.select_responses(options.get("resp")).submodels
    ]


def _build_target(
    build_evaluator: Callable[..., Evaluator], options: MarginalMeanOptions
) -> _Target:
    dpar, response = options.get("dpar"), build_evaluator(type="response")
    model, is_main = response.predictions.model, dpar is None and options.get("nlpar") is None
    rope = compute_response_rope(model) if is_main else None
    # No inverse link maps one linear predictor to category probabilities or a mixture's mean.
    needs_mean = model.response_spec.response.has_category_axis or model.family.components
    if validate_bool("epred", options.get("epred", False)) or (
        is_main and needs_mean and options.get("type") == "response"
    ):
        return _Target(response, None, response.title, rope)
    evaluator = build_evaluator(type="link")
    parameters = [
        parameter
        for parameter in model.submodel.model_parameters.values()
        if parameter.name in evaluator.quantity.dependencies
        and dpar in (None, "mu", parameter.display_name)
    ]
    if not parameters or not (parameters[0].is_nlpar or parameters[0].name in model.links):
        return _Target(response, None, response.title, rope)  # Without a formula, it has no link.
    parameter, family, title = parameters[0], model.family, response.title
    is_mean = family.residual_distribution or {*family.likelihood.mean_dependencies} == {
        parameter.name
    }
    if is_main and not is_mean:
        title, rope = f"{parameter.display_name} of {get_response_name(model)}", None
    elif parameter.dpar.link.name == "identity":
        evaluator = replace(evaluator, title=title)
    return _Target(evaluator, parameter, title, rope)


def _compute_step(predictors: dict[str, Predictor], var: str) -> float:
    predictor = predictors[validate_choice(var, predictors, "predictor of the model")]
    if predictor.is_factor or predictor.is_integer or predictor.column.nunique() < 2:
        raise ArgumentError(
            f"emtrends(): var={var!r} has no slope, since it is discrete or constant.",
            hint="Compare its values with emmeans().",
        )
    return _RELATIVE_STEP * float(predictor.column.max() - predictor.column.min())


def _average_grid(
    evaluator: Evaluator, grid: ReferenceGrid, method: str, var: str | None, step: float | None
) -> Array:
    """Return the means, shape (draw_count, mean_count, category_count or 1).

    With `var`, the means at `var + step` follow on the second axis. They are evaluated in the same
    pass, so that a Gaussian process is drawn jointly at both.
    """
    rows, codes, weights = grid.build_rows(), grid.codes, grid.compute_weights(method)
    if var is not None:
        rows = pd.concat([rows, rows.assign(**{var: rows[var] + step})], ignore_index=True)
        codes = np.concatenate([codes, codes + grid.mean_count])
        weights = None if weights is None else np.tile(weights, 2)
    predictions = replace(evaluator.predictions.with_new_data(rows), has_exact_predictors=True)
    evaluator = replace(evaluator, predictions=predictions)
    return evaluator.average(codes, int(codes.max()) + 1, weights)


def _get_response_scale_name(target: _Target) -> str:
    """Return the name that R's emmeans gives to the column of back-transformed means."""
    if target.parameter and target.parameter.dpar.takes_main_formula:
        for family, name in (("poisson", "rate"), ("binomial", "prob")):
            if family in target.model.family.name:
                return name
    return "response"
