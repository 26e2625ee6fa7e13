"""Rank models, and compute their weights."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax
lazy from scipy.optimize import minimize

from formulastan.arrays import Array
from formulastan.backends.config import resolve_seed
from formulastan.comparison.bootstrap import bootstrap_means
from formulastan.comparison.bridge import MarginalLikelihood
from formulastan.comparison.model_set import Comparable, ModelSet, OneOrMany
from formulastan.comparison.options import OptionValue
from formulastan.criterion import ESTIMATE_COLUMNS, Criterion, sum_pointwise
from formulastan.errors import ArgumentError, DataError, format_names
from formulastan.posterior import Posterior
from formulastan.type_aliases import Probabilities, Seed
from formulastan.validation import is_number, validate_bool, validate_call, validate_choice

type ModelWeights = str | Sequence[float] | Array | Mapping[str, float] | pd.Series
"""The name of a weighting method, or a number for each model."""

_BOOTSTRAP_DRAW_COUNT = 1000


@validate_call()
def loo_compare(
    *models: OneOrMany[Comparable],
    criterion: str | None = None,
    model_names: Sequence[str] | None = None,
    seed: Seed = None,
    **keywords: Comparable | OptionValue,
) -> pd.DataFrame:
    """Rank models by their expected log predictive density (elpd).

    Parameters
    ----------
    *models : Fit, or a result computed from one
        At least two, as separate arguments, or in one list or dict.
    criterion : {"loo", "waic", "kfold"}, optional
        Defaults to that of any `Criterion` among the models, or else to "loo".
    model_names : sequence of str, optional
        Defaults to the keywords or the keys of a dict, or else to model1, model2 and so on.
    seed : int, optional
        Seed for everything that is random.
    **keywords
        A fit or a result is a further model, named by its keyword. The other keywords are
        `CriterionOptions`, for the method that computes the result of each fit.

    Returns
    -------
    DataFrame of shape (model_count, 8)
        From best to worst: `elpd_diff` from the best model, `se_diff`, and the criterion's three
        estimates with their standard errors.

    Examples
    --------
    >>> flat = fit.update("reaction ~ 1", seed=1)
    >>> loo_compare(flat=flat, trend=fit).index.tolist()
    ['trend', 'flat']
    """
    model_set = ModelSet.from_arguments(models, keywords, model_names, seed)
    if criterion is None:
        kinds = (
            result.name for result in model_set.models.values() if isinstance(result, Criterion)
        )
        criterion = next(kinds, "loo")
    criteria = model_set.compute_criteria(
        validate_choice(criterion, ESTIMATE_COLUMNS, "criterion to compare by")
    )
    elpd = _tabulate_elpd(criteria)
    differences = sum_pointwise(elpd.sub(elpd[elpd.sum().idxmax()], axis="index"))
    table = differences.set_axis(["elpd_diff", "se_diff"], axis="columns")
    for name in ESTIMATE_COLUMNS[criterion]:
        table[[name, f"se_{name}"]] = [result.estimates.loc[name] for result in criteria.values()]
    return table.sort_values("elpd_diff", ascending=False, kind="stable")


@validate_call()
def model_weights(
    *models: OneOrMany[Comparable],
    weights: ModelWeights = "stacking",
    model_names: Sequence[str] | None = None,
    seed: Seed = None,
    **keywords: Comparable | OptionValue,
) -> pd.Series:
    """Compute each model's weight in an average of their predictions.

    Parameters
    ----------
    *models : Fit, or a result computed from one
        At least two, as separate arguments, or in one list or dict.
    weights : str, or a number for each model, default "stacking"
        "stacking", "pseudobma", "loo", "waic", "kfold" or "bma", or numbers to be normalized.
    model_names : sequence of str, optional
        Defaults to the keywords or the keys of a dict, or else to model1, model2 and so on.
    seed : int, optional
        Seed for everything that is random.
    **keywords
        A fit or a result is a further model, named by its keyword. The other keywords are
        `CriterionOptions`, for the method that computes the result of each fit.

    Returns
    -------
    Series of shape (model_count,)
        Weights that sum to 1, by model name.
    """
    model_set = ModelSet.from_arguments(models, keywords, model_names, seed)
    return pd.Series(compute_weights(model_set, weights), index=list(model_set.models))


@validate_call()
def post_prob(
    *models: OneOrMany[Comparable],
    prior_prob: Probabilities | None = None,
    model_names: Sequence[str] | None = None,
    seed: Seed = None,
    **keywords: Comparable | OptionValue,
) -> pd.Series:
    """Compute each model's posterior probability, from marginal likelihoods.

    Parameters
    ----------
    *models : Fit, or a result computed from one
        At least two, as separate arguments, or in one list or dict.
    prior_prob : sequence of float, optional
        Prior probabilities of the models. Defaults to equal ones.
    model_names : sequence of str, optional
        Defaults to the keywords or the keys of a dict, or else to model1, model2 and so on.
    seed : int, optional
        Seed for everything that is random.
    **keywords
        A fit or a result is a further model, named by its keyword. The other keywords are
        `CriterionOptions`, for the method that computes the result of each fit.

    Returns
    -------
    Series of shape (model_count,)
        Probabilities that sum to 1, by model name.
    """
    model_set = ModelSet.from_arguments(models, keywords, model_names, seed)
    model_count = len(model_set.models)
    prior = _normalize_weights(
        "prior_prob", np.ones(model_count) if prior_prob is None else prior_prob, model_count
    )
    with np.errstate(divide="ignore"):
        log_prior = np.log(prior)
    return pd.Series(softmax(_compute_logml(model_set) + log_prior), index=list(model_set.models))


@validate_call("repetitions cores use_neff maxiter silent verbose recompile")
def bayes_factor(
    x1: Posterior | MarginalLikelihood,
    x2: Posterior | MarginalLikelihood,
    log: bool = False,
    *,
    method: str | None = None,
    seed: Seed = None,
) -> float:
    """Compute the ratio of two models' marginal likelihoods.

    Parameters
    ----------
    x1, x2 : Fit, or the result of `Fit.bridge_sampler`
        The numerator and the denominator.
    log : bool, default False
        Whether to return the logarithm.
    method : {"normal", "warp3"}, optional
        As in `Fit.bridge_sampler`.
    seed : int, optional
        Seed for bridge sampling.

    Returns
    -------
    float
        The evidence for `x1` over `x2`.
    """
    arguments = {} if method is None else {"method": method}
    log = validate_bool("log", log)
    first, second = _compute_logml(ModelSet({"x1": x1, "x2": x2}, arguments, resolve_seed(seed)))
    with np.errstate(over="ignore"):
        return float(first - second if log else np.exp(first - second))


def compute_weights(model_set: ModelSet, weights: ModelWeights) -> Array:
    """Return a weight for each model, from a method's name or from numbers to be normalized."""
    if not isinstance(weights, str):
        if model_set.arguments:
            raise ArgumentError(
                "`weights` are numbers, so no criterion is computed and there is no use for "
                f"{format_names(model_set.arguments)}."
            )
        if isinstance(weights, Mapping | pd.Series):
            if set(weights.keys()) != set(model_set.models):
                raise ArgumentError(f"The weights must be named {format_names(model_set.models)}.")
            weights = [weights[name] for name in model_set.models]
        return _normalize_weights("weights", weights, len(model_set.models))
    match validate_choice(
        weights, ["stacking", "pseudobma", "bma", *ESTIMATE_COLUMNS], "kind of weights"
    ):
        case "stacking":
            return _compute_stacking_weights(
                _tabulate_elpd(model_set.compute_criteria("loo")).to_numpy()
            )
        case "pseudobma":
            rng = np.random.default_rng(model_set.seed)
            elpd = _tabulate_elpd(model_set.compute_criteria("loo")).to_numpy()
            sums = len(elpd) * bootstrap_means(elpd, _BOOTSTRAP_DRAW_COUNT, rng)
            return np.asarray(softmax(sums, axis=1).mean(axis=0))
        case "bma":
            return np.asarray(softmax(_compute_logml(model_set)))
    return np.asarray(softmax(_tabulate_elpd(model_set.compute_criteria(weights)).sum().to_numpy()))


def _tabulate_elpd(criteria: dict[str, Criterion]) -> pd.DataFrame:
    """Return the pointwise elpd, shape (row_count, model_count)."""
    elpd = pd.DataFrame({name: criterion.elpd for name, criterion in criteria.items()})
    if np.isneginf(elpd).any().all():
        rows = next(iter(criteria.values())).pointwise.index[np.isneginf(elpd).any(axis="columns")]
        raise DataError(
            f"Every model has an elpd of -inf, from the rows {format_names(rows, 5)}, "
            "so none is best.",
            hint="Compare the other rows of each criterion's `pointwise` table.",
        )
    return elpd


def _compute_logml(model_set: ModelSet) -> Array:
    return np.array([bridge.logml for bridge in model_set.compute_marginal_likelihoods().values()])


def _normalize_weights(name: str, values: Any, count: int) -> Array:
    """Validate the argument `name` as `count` weights, and scale them to sum to 1."""
    numbers = list(values) if pd.api.types.is_list_like(values) else []
    are_valid = all(is_number(number) and 0 <= number < np.inf for number in numbers)
    if len(numbers) != count or not are_valid or not any(numbers):
        raise ArgumentError(f"{name} must be {count} numbers, none negative and not all 0.")
    return np.asarray(np.array(numbers, dtype=float) / sum(numbers))


def _compute_stacking_weights(elpd: Array) -> Array:
    """Return the mixture weights with the best leave-one-out log score (Yao et al., 2018)."""
    densities = softmax(elpd, axis=1)  # A row's scale does not move the optimum.

    # With this penalty the weights sum to 1 at the optimum, so bounds are the only constraints.
    def compute_loss(weights: Array) -> tuple[float, Array]:
        mixture = densities @ weights
        return weights.sum() - np.log(mixture).mean(), 1 - (densities.T / mixture).mean(axis=1)

    model_count = elpd.shape[1]
    optimum = minimize(
        compute_loss,
        np.full(model_count, 1 / model_count),
        jac=True,
        method="L-BFGS-B",
        bounds=[(1e-12, 1)] * model_count,
        options={"ftol": 0, "gtol": 1e-10},
    )
    return np.asarray(optimum.x / optimum.x.sum())
