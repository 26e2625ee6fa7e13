"""Compute the criteria of one posterior.

A criterion that `add_criterion` has stored is reused, unless the call has arguments.
"""

from concurrent.futures import Executor
from dataclasses import asdict, replace

import numpy as np
import pandas as pd

from formulastan.backends.config import create_generator
from formulastan.comparison import cross_validation, pointwise
from formulastan.comparison.bridge import MarginalLikelihood, run_bridge_sampler
from formulastan.comparison.folds import assign_folds
from formulastan.comparison.options import CriterionOptions, Folds, RefitOptions
from formulastan.comparison.r_squared import compute_loo_r_squared
from formulastan.criterion import Criterion
from formulastan.errors import ArgumentError, warn
from formulastan.posterior import Posterior
from formulastan.prediction.options import EvaluationOptions
from formulastan.summaries.rows import compute_bayes_r_squared, tabulate_r_squared
from formulastan.type_aliases import Names, Seed
from formulastan.validation import validate_bool, validate_choice, validate_number

_METHOD_NAMES = {name: name for name in ("loo", "waic", "kfold", "loo_R2", "bayes_R2")} | {
    "marglik": "bridge_sampler"
}


def compute_loo(posterior: Posterior, k_threshold: float, options: EvaluationOptions) -> Criterion:
    """Return PSIS-LOO, and warn of the rows whose Pareto k is above `k_threshold`."""
    loo = _compute_pointwise(posterior, "loo", options)
    details = {**loo.details, "k_threshold": _validate_k_threshold(k_threshold)}
    return _warn_problems(replace(loo, details=details))


def compute_waic(posterior: Posterior, options: EvaluationOptions) -> Criterion:
    """Return WAIC, and warn of the rows whose p_waic is large."""
    return _warn_problems(_compute_pointwise(posterior, "waic", options))


def compute_reloo(
    posterior: Posterior,
    loo: Criterion | None,
    k_threshold: float,
    resp: Names | None,
    seed: Seed,
    executor: Executor | None,
    sampler: RefitOptions,
) -> Criterion:
    """Return the result of `Fit.reloo`."""
    k_threshold = _validate_k_threshold(k_threshold)
    configured = cross_validation.apply_refit_options(posterior, sampler, [])
    validator = cross_validation.CrossValidator(configured, create_generator(seed), executor, resp)
    if loo is None:
        loo = _compute_pointwise(posterior, "loo", {"resp": resp} if resp else {})
    return _warn_problems(cross_validation.run_reloo(validator, loo, k_threshold))


def compute_kfold(
    posterior: Posterior,
    fold_count: int | None,
    folds: Folds | None,
    group: str | None,
    resp: Names | None,
    seed: Seed,
    executor: Executor | None,
    sampler: RefitOptions,
) -> Criterion:
    """Return the result of `Fit.kfold`."""
    has_arguments = any(value is not None for value in (fold_count, folds, group, resp, seed))
    if not has_arguments and not sampler and "kfold" in posterior.criteria:
        return _warn_problems(posterior.criteria["kfold"])
    posterior.require_one_data_set("kfold")
    configured, rng = (
        cross_validation.apply_refit_options(posterior, sampler, []),
        create_generator(seed),
    )
    row_folds = assign_folds(
        posterior.model.select_responses(resp).frame, fold_count, folds, group, rng
    )
    validator = cross_validation.CrossValidator(configured, rng, executor, resp)
    return _warn_problems(cross_validation.run_kfold(validator, row_folds))


def compute_r_squared(posterior: Posterior, name: str, options: EvaluationOptions) -> pd.DataFrame:
    """Return draws of "bayes_R2" or "loo_R2", shape (draw_count, response_count)."""
    if name in posterior.criteria and not options:
        return pd.DataFrame(posterior.criteria[name].details)
    if name == "loo_R2":
        posterior.require_posterior(name)
    compute = compute_loo_r_squared if name == "loo_R2" else compute_bayes_r_squared
    return tabulate_r_squared(posterior.predictions(**options), compute)


def compute_marginal_likelihood(
    posterior: Posterior, method: str | None, seed: Seed
) -> MarginalLikelihood:
    """Return the result of `Fit.bridge_sampler`."""
    if "marglik" in posterior.criteria and method is None and seed is None:
        return _warn_problems(MarginalLikelihood(**posterior.criteria["marglik"].details))
    method = validate_choice("normal" if method is None else method, ["normal", "warp3"], "method")
    posterior.require_posterior("bridge_sampler")
    if (algorithm := posterior.settings.algorithm) != "sampling":
        raise ArgumentError(f"bridge_sampler() needs exact draws, not those of {algorithm}.")
    return _warn_problems(run_bridge_sampler(posterior, method, create_generator(seed)))


def add_criteria[AnyFit: Posterior](
    fit: AnyFit, criterion: Names, overwrite: bool, options: CriterionOptions
) -> AnyFit:
    """Return `fit` with more criteria, from its public methods, which validate `options`."""
    requested = criterion if isinstance(criterion, list | tuple) else [criterion]
    names = [
        validate_choice(name, _METHOD_NAMES, "criterion", ["loo_subsample"]) for name in requested
    ]
    source = replace(fit, criteria={}) if validate_bool("overwrite", overwrite) else fit
    criteria, no_columns = dict(fit.criteria), pd.DataFrame(index=fit.model.frame.index)
    for name in names:
        method = getattr(source, _METHOD_NAMES[name])
        if name == "marglik":
            criteria[name] = Criterion(name, no_columns, asdict(method(**options)))
        elif name.endswith("_R2"):
            draws = method(summary=False, **options)
            criteria[name] = Criterion(name, no_columns, draws.to_dict("list"))
        else:
            criteria[name] = method(**options)
    return replace(fit, criteria=criteria)


def _compute_pointwise(posterior: Posterior, name: str, options: EvaluationOptions) -> Criterion:
    if name in posterior.criteria and not options:
        return posterior.criteria[name]
    posterior.require_posterior(name)
    compute = pointwise.estimate_loo if name == "loo" else pointwise.estimate_waic
    return compute(posterior.predictions(**options))


def _validate_k_threshold(value: float) -> float:
    return validate_number("k_threshold", value, -np.inf, np.inf)


def _warn_problems[Result: (Criterion, MarginalLikelihood)](result: Result) -> Result:
    """Emit a warning for each of the problems of `result`, and return it."""
    for problem in result.problems():
        warn(problem)
    return result
