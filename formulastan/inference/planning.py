"""From a model and its settings to tasks: compiled programs with seeds and initial values."""

from dataclasses import dataclass, replace

import numpy as np

from formulastan.backends import get_backend
from formulastan.backends.config import SamplerConfig, count_available_cores
from formulastan.backends.request import SamplerRequest
from formulastan.backends.stanli_density import call_with_density
from formulastan.compiler.codegen.program import Program
from formulastan.compiler.options import CompileOptions
from formulastan.compiler.pipeline import compile_optimized
from formulastan.errors import PriorError
from formulastan.inference.initialization import Initialization, Initializer
from formulastan.inference.modes import Features
from formulastan.inference.retry import RetryPolicy
from formulastan.inference.search_space import SearchSpace
from formulastan.model import Model
from formulastan.validation import validate_choice


@dataclass(frozen=True, eq=False)
class InferenceRequest:
    model: Model
    options: CompileOptions
    settings: SamplerConfig


@dataclass(frozen=True, eq=False)
class Task:
    """One attempt at one program of a request. It is deterministic."""

    request: InferenceRequest
    program_index: int
    program: Program
    sampler_request: SamplerRequest
    initialization: Initialization
    policy: RetryPolicy


def plan_tasks(request: InferenceRequest, use_laplace: bool = True) -> list[Task]:
    """Plan a task for each independent submodel.

    Without `use_laplace`, or where the Laplace approximation has no valid initial values, the
    programs have the default parameterization.
    """
    model, options, settings = request.model, request.options, request.settings
    if options.threading and get_backend(settings.backend).needs_static_reduce_sum:
        options = replace(options, threading=replace(options.threading, static=True))
    # The user's initial values are in the default parameterization.
    programs = compile_optimized(model, options, use_laplace and not settings.inits)
    names = [name for program in programs for name in _list_parameters(program)]
    if not names:
        raise PriorError("Every parameter is constant, so there is nothing to sample.")
    for name in (name for init in settings.inits for name in init):
        validate_choice(name, names, "parameter to give a starting value")

    # Submodels with the same stream of random numbers would not be independent.
    seeds = np.random.SeedSequence(settings.seed).spawn(len(programs))
    request = replace(request, options=options)
    tasks = [
        _plan_task(request, index, program, np.random.default_rng(seeds[index]))
        for index, program in enumerate(programs)
    ]
    if any(
        task.program.has_laplace_approximation and not task.initialization.is_valid
        for task in tasks
    ):
        return plan_tasks(request, use_laplace=False)
    return tasks


def _list_parameters(program: Program) -> list[str]:
    return [variable.name for variable in program.unconstrained_variables] + program.user_parameters


def _plan_task(
    request: InferenceRequest, index: int, program: Program, rng: np.random.Generator
) -> Task:
    model, options, settings = request.model, request.options, request.settings
    threads = options.threading.threads if options.threading else 1
    # More threads than cores only add contention. But only a static sum keeps its order with fewer
    # threads, and it needs at least two.
    if options.threading and options.threading.static:
        threads = min(threads, max(count_available_cores(), 2))
    proposed = []
    if program.has_laplace_approximation or program.mixture_initializer or settings.inits:
        names = _list_parameters(program)
        for user_values in settings.inits or [{}] * settings.chains:
            user_values = {name: value for name, value in user_values.items() if name in names}
            proposed.append(program.draw_initial_values(rng, settings.init_radius) | user_values)
    seed = int(rng.integers(2**31))
    space, features = SearchSpace.build(model, program, rng), Features.build(model, program)
    initializer = Initializer(space, features, settings, proposed, seed, options.prior_only)
    initialization = call_with_density(initializer, program.code, program.data, threads)
    initialization = initialization or Initialization(proposed)
    policy = RetryPolicy.build(program, settings, len(model.frame), initialization.is_relocated)
    sampler_request = SamplerRequest(
        program.code,
        program.data,
        program.output_variables,
        chains=settings.chains,
        parallel_chains=min(
            settings.chains, settings.cores or max(count_available_cores() // threads, 1)
        ),
        threads=threads,
        warmup=policy.warmup,
        samples=settings.samples,
        thin=settings.thin,
        seed=seed,
        control=policy.control,
        inits=initialization.inits,
        init_radius=settings.init_radius,
        variances=program.variances,
        refresh=10 if settings.refresh is None else settings.refresh,
        algorithm=settings.algorithm,
    )
    return Task(request, index, program, sampler_request, initialization, policy)
