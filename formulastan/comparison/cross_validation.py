"""Exact cross-validation: refit without the held-out rows, and predict them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import Any

import numpy as np
import pandas as pd

from formulastan.arrays import Array, Indices, Mask
from formulastan.backends.config import parse_control, resolve_iterations
from formulastan.comparison import pointwise
from formulastan.comparison.psis import compute_relative_efficiency
from formulastan.compiler.ir.submodels import build_factors
from formulastan.compiler.passes.identifiability import compute_null_space, select_columns_by_prior
from formulastan.criterion import Criterion
from formulastan.errors import ArgumentError, DataError, UnsupportedError, format_names
from formulastan.fitting import sample_fits
from formulastan.model import Model
from formulastan.model.response_bounds import set_response_bounds
from formulastan.posterior import Posterior
from formulastan.prediction import quantities
from formulastan.prediction.predictions import Predictions
from formulastan.terms.model_parameter import ModelParameter
from formulastan.terms.protocols import (
    ImputedResponse,
    select_terms,
)
from formulastan.type_aliases import Names
from formulastan.validation import validate_choice, validate_integer

# An executor receives refits in batches whose draws total about this many array elements.
_BATCH_SIZE = 2**26
_SAMPLER_ARGUMENTS = "chains iter warmup cores control refresh".split()


@dataclass(frozen=True, eq=False)
class CrossValidator:
    """Refits a model without held-out rows, and predicts those rows."""

    fit: Posterior
    rng: np.random.Generator
    executor: Executor | None
    resp: Names | None = None
    """The responses to score. Row indices refer to their rows, which every response holds out."""

    @property
    def model(self) -> Model:
        model = self.fit.model.select_responses(self.resp)
        model.require_same_rows()
        return model

    def compute_in_sample_density(self) -> Array:
        """Return each row's log predictive density under the fit to all rows."""
        return pointwise.compute_log_predictive_density(self.fit.predictions(resp=self.resp))

    def iter_refits(self, held_out: Sequence[Indices]) -> Iterator[tuple[Predictions, list[str]]]:
        """Refit without each set of rows, and yield their predictions and the refit's problems."""
        model = self.model
        if any(term.get_response_effects() for term in select_terms(model.terms, ImputedResponse)):
            message = "Leaving rows out of a fit is not supported where mi() imputes values."
            raise UnsupportedError(message, hint="Use loo() on a response with none missing.")
        self._require_identified(held_out)
        seeds = self.rng.choice(2**31, len(held_out), replace=False).tolist()
        batch_size = (
            max(_BATCH_SIZE // self.fit.require_draws().values.size, 1) if self.executor else 1
        )
        tasks = zip(held_out, seeds, strict=True)
        while batch := [
            (_build_row_mask(model, rows), seed) for rows, seed in islice(tasks, batch_size)
        ]:
            refits = sample_fits(
                [self._prepare_refit(mask, seed) for mask, seed in batch], self.executor
            )
            for mask, _ in batch:
                refit = refits.pop(0)
                yield replace(refit, model=model.select_rows(mask)).predictions(), refit.problems()

    def _prepare_refit(self, held_out: Mask, seed: int) -> Posterior:
        options, settings = self.fit.options, replace(self.fit.settings, seed=seed)
        model = self._drop_rows(held_out)
        model = set_response_bounds(model, model.frame)
        return Posterior(model, replace(options, prior_draws=False), settings)

    def _drop_rows(self, held_out: Mask | Indices) -> Model:
        full_model = self.fit.model
        return full_model.select_rows(
            ~_build_row_mask(
                full_model, np.flatnonzero(full_model.compute_row_mask(self.resp))[held_out]
            )
        )

    def _require_identified(self, held_out: Sequence[Indices]) -> None:
        """Raise before any refit if a flat-prior coefficient is unidentified without some rows."""
        full_counts = _count_unidentified_directions(self.fit.model)
        for rows in held_out if full_counts else ():
            for parameter, direction_count in _count_unidentified_directions(
                self._drop_rows(rows)
            ).items():
                if direction_count > full_counts[parameter]:
                    raise DataError(
                        f"Without the rows {format_names(self.model.frame.index[rows], 5)}, "
                        "nothing "
                        f"informs a coefficient of {parameter.stem or 'mu'} that has a flat prior, "
                        "such as that of a rare level.",
                        hint="Give the coefficients a proper prior, or use folds='stratified'.",
                    )


def apply_refit_options(
    fit: Posterior, sampler: Mapping[str, Any], extra_names: Iterable[str]
) -> Posterior:
    """Return `fit` with the settings in `sampler`. `extra_names` are also valid in that mapping."""
    for name in sampler:
        validate_choice(name, [*_SAMPLER_ARGUMENTS, *extra_names], "argument for refits")
    changes: dict[str, Any] = {
        name: validate_integer(name, sampler[name], minimum)
        for name, minimum in (("chains", 1), ("cores", 1), ("refresh", 0))
        if name in sampler
    }
    if "chains" in changes:
        changes["inits"] = tuple(islice(cycle(fit.settings.inits), changes["chains"]))
    if "iter" in sampler or "warmup" in sampler:
        changes["warmup"], changes["samples"] = resolve_iterations(
            sampler.get("iter"), sampler.get("warmup")
        )
    if "control" in sampler:
        changes["control"] = parse_control(sampler["control"], fit.settings.control)
    return replace(fit, settings=replace(fit.settings, **changes))


def run_kfold(validator: CrossValidator, folds: Indices) -> Criterion:
    """Compute K-fold cross-validation, where `folds` holds each row's fold, from 0."""
    model, elpd, problems = validator.model, np.empty(len(folds)), []
    held_out = [np.flatnonzero(folds == fold) for fold in range(folds.max() + 1)]
    for rows, (predictions, refit_problems) in zip(
        held_out, validator.iter_refits(held_out), strict=True
    ):
        elpd[rows] = pointwise.compute_log_predictive_density(predictions)
        problems.append(refit_problems)
    within_sample = validator.compute_in_sample_density()
    columns = pointwise.build_estimate_columns("kfold", elpd, within_sample)
    details = {
        "draws": len(predictions.draws),
        "response": pointwise.fingerprint_response(model, model.frame),
        "K": len(held_out),
        "folds": (folds + 1).tolist(),
        "problems": _summarize_problems(problems),
    }
    return Criterion("kfold", pd.DataFrame(columns, index=model.frame.index), details)


def run_reloo(validator: CrossValidator, loo: Criterion, k_threshold: float) -> Criterion:
    """Replace the PSIS estimates of the rows with Pareto k above `k_threshold` by exact refits."""
    model = validator.model
    if not isinstance(loo, Criterion) or loo.name != "loo":
        raise ArgumentError("reloo(): `loo` must be the result of loo().")
    table = {name: column.to_numpy(copy=True) for name, column in loo.pointwise.items()}
    within_sample, problems = validator.compute_in_sample_density(), []
    has_same_rows = loo.pointwise.index.equals(model.frame.index)
    if not has_same_rows or not np.allclose(table["elpd_loo"] + table["p_loo"], within_sample):
        raise DataError("This loo was not computed from all of this fit's own draws and rows.")
    held_out = list(np.argwhere(table["pareto_k"] > k_threshold))
    for row, (predictions, refit_problems) in zip(
        held_out, validator.iter_refits(held_out), strict=True
    ):
        log_lik = predictions.compute(quantities.build_log_lik(model))
        uniform_log_weights = np.full_like(log_lik, -np.log(len(log_lik)))
        r_eff = compute_relative_efficiency(log_lik, predictions.draws)
        for name, value in pointwise.compute_weighted_elpd(
            log_lik, uniform_log_weights, r_eff
        ).items():
            table[name][row] = value
        table["pareto_k"][row] = 0
        problems.append(refit_problems)
    table |= pointwise.build_estimate_columns("loo", table["elpd_loo"], within_sample)
    notes = [*loo.details.get("problems", []), *_summarize_problems(problems)]
    details = {**loo.details, "k_threshold": k_threshold, "problems": notes}
    return Criterion("loo", pd.DataFrame(table, index=model.frame.index), details)


def _build_row_mask(model: Model, rows: Indices) -> Mask:
    return np.isin(np.arange(len(model.frame)), rows)


def _summarize_problems(by_refit: Sequence[list[str]]) -> list[str]:
    """Summarize the problems of all refits in at most one message."""
    nonempty = [problems for problems in by_refit if problems]
    if not nonempty:
        return []
    first = " ".join(nonempty[0])
    return [f"{len(nonempty):,} of {len(by_refit):,} refits had problems. In the first: {first}"]


def _count_unidentified_directions(model: Model) -> dict[ModelParameter, int]:
    """Count the unidentified directions of each predictor's intercept and flat coefficients."""
    flat = select_columns_by_prior(lambda prior: prior.is_improper, model, build_factors(model))
    return {
        parameter: len(compute_null_space(np.insert(columns, 0, 1, axis=1)))
        for parameter, (_, columns) in flat.items()
    }
