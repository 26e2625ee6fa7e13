"""`run_inference`: plan each model's programs, sample them with retries, and pair their draws."""

from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np
import pandas as pd

from formulastan.backends import get_backend
from formulastan.backends.executors import check_executor, run_on_executor
from formulastan.backends.progress import show_progress
from formulastan.backends.request import SAMPLER_STATISTICS, Chains
from formulastan.backends.stanli_backend import compute_stan_diagnostics, share_worker
from formulastan.blas import limit_blas_threads
from formulastan.errors import InitializationError
from formulastan.inference.marginalized_missing import (
    marginalize_missing_responses,
    predict_marginalized_responses,
)
from formulastan.inference.planning import InferenceRequest, Task, plan_tasks
from formulastan.inference.retry import (
    find_disagreements,
    has_few_divergences,
    is_low_ess,
    stack_variables,
)
from formulastan.inference.run_metadata import RunMetadata
from formulastan.inference.self_check import check_backend
from formulastan.model import Model
from formulastan.prediction.draws import Draws
from formulastan.prediction.prior_draws import draw_priors


@dataclass(frozen=True, eq=False)
class InferenceResult:
    draws: Draws
    programs: tuple[RunMetadata, ...]


@dataclass(frozen=True, eq=False)
class _Attempt:
    task: Task
    chains: Chains

    @cached_property
    def min_ess(self) -> float:
        """Of the summarized outputs. Chains that start in different modes are centered first."""
        values = stack_variables(self.chains, self.task.program.summary_variables)
        modes = self.task.initialization.modes
        if modes and len(set(modes.initial_modes)) > 1:
            values = values - values.mean(axis=-1, keepdims=True)
        return float(np.nanmin(compute_stan_diagnostics(values)[1], initial=np.inf))

    def has_low_ess(self) -> bool:
        return is_low_ess(self.min_ess, self.chains)

    def plan_retry(self) -> Task | None:
        if (policy := self.task.policy.choose_retry(self.chains, self.has_low_ess)) is None:
            return None
        sampler_request = replace(
            self.task.sampler_request, warmup=policy.warmup, control=policy.control
        )
        return replace(self.task, sampler_request=sampler_request, policy=policy)


def run_inference(
    requests: Sequence[InferenceRequest], executor: Executor | None = None
) -> list[InferenceResult]:
    """Sample the posterior of each request. An `executor` gets the chains of all at once."""
    check_executor(executor)
    if executor is None and len(requests) > 1:  # Holds one request's programs in memory at a time.
        return [result for request in requests for result in run_inference([request])]
    with limit_blas_threads(), share_worker():
        models = [_marginalize(request) for request in requests]
        plans = [
            plan_tasks(replace(request, model=model))
            for request, model in zip(requests, models, strict=True)
        ]
        histories = _sample_with_retries([task for tasks in plans for task in tasks], executor)
        outcomes = (_select_attempt(history, executor) for history in histories)
        return [
            _build_result(request, model, list(islice(outcomes, len(tasks))))
            for request, model, tasks in zip(requests, models, plans, strict=True)
        ]


def _marginalize(request: InferenceRequest) -> Model:
    options = request.options
    is_complete = options.prior_only or request.settings.inits or not options.reformulate
    return request.model if is_complete else marginalize_missing_responses(request.model)


def _sample(tasks: Sequence[Task], executor: Executor | None) -> list[Chains]:
    sampler_requests = [
        (get_backend(task.request.settings.backend).sample, task.sampler_request) for task in tasks
    ]
    if executor is not None:
        return run_on_executor(executor, sampler_requests)
    results = []
    for task, (sampler, sampler_request) in zip(tasks, sampler_requests, strict=True):
        with show_progress(sampler_request, f"Sampling {task.program.name}"):
            results.append(sampler(sampler_request))
    return results


def _sample_with_retries(tasks: Sequence[Task], executor: Executor | None) -> list[list[_Attempt]]:
    """Return all attempts at each task, in order."""
    for task in tasks:
        backend = get_backend(task.request.settings.backend)
        check_backend(task.request.model, task.program, backend, task.sampler_request)
    histories: list[list[_Attempt]] = [[] for _ in tasks]
    pending = dict(enumerate(tasks))
    while pending:
        results = _sample(list(pending.values()), executor)
        for (index, task), chains in zip(pending.items(), results, strict=True):
            histories[index].append(_Attempt(task, chains))
        pending = {
            index: retry for index in pending if (retry := histories[index][-1].plan_retry())
        }
    return histories


def _select_attempt(
    history: list[_Attempt], executor: Executor | None
) -> tuple[Chains, RunMetadata]:
    """Try the fallback if ESS is low, retain the best attempt, and compare it with the others."""
    retained = history[-1]
    if retained.task.policy.allows_fallback and retained.has_low_ess():
        with suppress(InitializationError):
            task = plan_tasks(retained.task.request, use_laplace=False)[retained.task.program_index]
            history = history + _sample_with_retries([task], executor)[0]
        retained = max(
            retained,
            history[-1],
            key=lambda attempt: (has_few_divergences(attempt.chains), attempt.min_ess),
        )
    task, chains = retained.task, retained.chains
    problems = list(modes.find_problems(chains)) if (modes := task.initialization.modes) else []
    if discarded := [attempt.chains for attempt in history if attempt is not retained]:
        problems += find_disagreements(task.request.model, chains, discarded)
    return chains, RunMetadata(
        task.program.name,
        task.sampler_request.code,
        task.sampler_request.warmup,
        {name: chains[name] for name in SAMPLER_STATISTICS if name in chains},
        task.sampler_request.control.adapt_delta,
        task.program.pass_report,
        tuple(problems),
    )


def _build_result(
    request: InferenceRequest, sampled_model: Model, outcomes: Sequence[tuple[Chains, RunMetadata]]
) -> InferenceResult:
    settings = request.settings
    values = _label_draws(sampled_model, [chains for chains, _ in outcomes])
    if request.options.prior_draws:
        columns = draw_priors(request.model, np.random.default_rng(settings.seed), len(values))
        values = pd.concat([values, pd.DataFrame(columns)], axis=1)
    chain_count = settings.output_chain_count
    chain = np.repeat(np.arange(1, chain_count + 1), len(values) // chain_count)
    rng = np.random.default_rng([settings.seed, 1])
    draws = predict_marginalized_responses(request.model, sampled_model, Draws(values, chain), rng)
    return InferenceResult(draws, tuple(metadata for _, metadata in outcomes))


def _label_draws(model: Model, results: Sequence[Chains]) -> pd.DataFrame:
    """Join the programs' draws column-wise, under brms's labels."""
    by_variable = {name: values for chains in results for name, values in chains.items()}
    named = [(output.labels, by_variable[output.variable]) for output in model.outputs]
    for name in model.model_frame.stanvars.output_names:
        indices = np.ndindex(by_variable[name].shape[2:])
        labels = (
            f"{name}[{','.join(str(k + 1) for k in index)}]" if index else name for index in indices
        )
        named.append((tuple(labels), by_variable[name]))
    for name in ("lprior", "lp__"):
        named.append(((name,), np.sum([chains[name] for chains in results], axis=0)))
    values = np.hstack([np.reshape(draws, (-1, len(labels))) for labels, draws in named if labels])
    columns = [label for labels, _ in named for label in labels]
    return pd.DataFrame(values, columns=columns, copy=False)
