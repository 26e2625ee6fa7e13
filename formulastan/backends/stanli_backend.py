"""The default backend: stanli, which needs no C++ compiler. Chains are threads of this process."""

import atexit
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache, partial
from importlib import import_module
from threading import Thread, current_thread, local, main_thread
from types import FunctionType
from typing import Any

import numpy as np

from formulastan.arrays import Array, StanData
from formulastan.backends.probe import Probe, build_probe
from formulastan.backends.progress import redirect_thread_stdout
from formulastan.backends.request import (
    SAMPLER_STATISTICS,
    Chains,
    SamplerRequest,
    build_backend_error,
)
from formulastan.backends.stanli_compiler import compile_program
from formulastan.backends.subprocess_runner import Result, Worker

_MAX_BUILT_MODELS = 4
_built_models: dict[tuple[str, int], tuple[Any, StanData]] = {}
"""Models that await sampling, each with its data, by their code and thread count."""
_thread_state = local()


def create_model(code: str, data: StanData, threads: int = 1, seed: int = 1) -> Any:
    """Create a `stanli.Model`, with the workarounds that its code needs."""
    stanli = import_stanli()
    program = compile_program(code)

    class GuardedModel(stanli.Model):  # type: ignore[misc, name-defined]
        def _construct(self, *arguments: Any) -> Any:  # `sample` calls it again for a new seed.
            with program.disable_faulty_passes():
                return super()._construct(*arguments)

    return GuardedModel(mir=program.mir, data=data, threads_per_chain=threads, seed=seed)


def build_model(code: str, data: StanData, threads: int = 1) -> Any:
    """Return a `stanli.Model`, cached until `sample` uses it. Needs `_call_on_safe_thread`."""
    key = code, threads
    if key not in _built_models or not _is_same_data(_built_models[key][1], data):
        if len(_built_models) == _MAX_BUILT_MODELS:
            del _built_models[next(iter(_built_models))]
        _built_models[key] = create_model(code, data, threads), data
    return _built_models[key][0]


def _is_same_data(first: StanData, second: StanData) -> bool:
    """Compare by value, because a worker receives a new copy of the data with each call."""
    return first is second or (
        first.keys() == second.keys()
        and all(np.array_equal(values, second[name]) for name, values in first.items())
    )


def release_models() -> None:
    """Free the models that were built here, when other processes are to sample them."""
    _built_models.clear()


# Later in shutdown stanli may be unloaded, and each model would print an error as it is freed.
atexit.register(release_models)


def create_function(code: str, name: str) -> Any:
    """Create a `stanli.Function` for the function `name` of the program `code`."""
    return import_stanli().Function(name, mir=compile_program(code).mir)


def check_syntax(code: str) -> None:
    """Raise a `RuntimeError` with stanc's report, if it rejects `code`."""
    import_stanli().stan_to_mir(code)


def sample(request: SamplerRequest) -> Chains:
    return _call_on_safe_thread(partial(_sample_in_process, request))


def _sample_in_process(request: SamplerRequest) -> Chains:
    with _translate_errors():
        model = build_model(request.code, request.data, request.threads)
        del _built_models[request.code, request.threads]
        fit = _run_chains(model, request)
    statistics = {name: fit[name].reshape(fit.n_chains, fit.n_draws) for name in SAMPLER_STATISTICS}
    return {name: fit.draws(name) for name in request.output_variables} | statistics


def probe(request: SamplerRequest) -> Probe:
    return _call_on_safe_thread(partial(_probe_in_process, request))


def _probe_in_process(request: SamplerRequest) -> Probe:
    def evaluate(data: StanData, points: Array) -> tuple[Array, Array]:
        variant = (
            model if data is request.data else create_model(request.code, data, seed=request.seed)
        )
        return _evaluate_points(variant, points)

    with _translate_errors():
        model = build_model(request.code, request.data, request.threads)
        fit = _run_chains(model, request)
        variables = {name: fit[name] for name in fit.variables}
        parameters = {name.partition("[")[0] for name in model.constrained_names}
        points = np.full((fit.n_chains * fit.n_draws, model.n_unconstrained), np.nan)
        for index, point in enumerate(points):
            with suppress(ValueError):  # Rounding has put a parameter on its bound.
                point[:] = model.unconstrain({name: variables[name][index] for name in parameters})
        return build_probe(request, variables, points, evaluate)


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        raise build_backend_error("Stan could not sample the model", error) from error


def _run_chains(model: Any, request: SamplerRequest) -> Any:
    with redirect_thread_stdout():
        return _get_sample_method(request.first_chain_id)(
            model,
            chains=request.chains,
            parallel_chains=request.parallel_chains,
            threads_per_chain=request.threads,
            warmup=request.warmup,
            samples=request.samples,
            thin=request.thin,
            seed=request.seed,
            delta=request.control.adapt_delta,
            max_depth=request.control.max_treedepth,
            step_size=request.control.step_size,
            metric=request.control.metric,
            adapt_engaged=request.control.adapt_engaged,
            inv_metric=request.inverse_metric,
            refresh=request.refresh,
            inits=[model.unconstrain(start) for start in request.inits] or None,
            init_radius=request.init_radius,
        )


def _evaluate_points(model: Any, points: Array) -> tuple[Array, Array]:
    values, gradients = np.full(len(points), np.nan), np.full(points.shape, np.nan)
    for index, point in enumerate(points):
        with suppress(RuntimeError):  # Stan rejects the point, as it would in sampling.
            values[index], gradients[index] = model.log_prob_grad(point)
    return values, gradients


def _get_sample_method(first_chain_id: int) -> Callable[..., Any]:
    """Return `Model.sample`, with its chains numbered from `first_chain_id`.

    stanli's C options have a `chain_id` that its Python API does not expose. A copy of the method
    gets an options class that sets it, so that stanli itself is not patched.
    """
    stanli = import_stanli()
    method: FunctionType = stanli.Model.sample
    if first_chain_id == 1:
        return method

    class OptionsWithChainId(stanli._SampleOpts):  # type: ignore[misc, name-defined]
        def __setattr__(self, name: str, value: Any) -> None:
            super().__setattr__(name, value)
            super().__setattr__("chain_id", first_chain_id)

    copy = FunctionType(method.__code__, method.__globals__ | {"_SampleOpts": OptionsWithChainId})
    copy.__kwdefaults__ = method.__kwdefaults__
    return copy


def compute_stan_diagnostics(values: Array) -> tuple[Array, Array, Array]:
    """Compute Stan's R-hat, bulk ESS and tail ESS, which are NaN for a constant.

    `values` has shape (variable_count, chain_count, draw_count).
    """
    names = [f"v{index}" for index in range(len(values))]
    summary = import_stanli().Fit(names, np.moveaxis(values, 0, -1), None, 0, 0).summary()
    return summary.r_hat, summary.ess_bulk, summary.ess_tail


def import_stanli() -> Any:
    """Import and return stanli. Gradients may be evaluated only within `_call_on_safe_thread`."""
    _get_import_thread()
    return import_module("stanli")


def is_safe_thread() -> bool:
    """Return whether this is the main thread and it imported stanli.

    A gradient crashes on a thread that did not import stanli, and only the main thread gets Ctrl-C.
    """
    return current_thread() is main_thread() and _get_import_thread() is main_thread()


def _call_on_safe_thread(call: Callable[[], Result]) -> Result:
    """Run `call` here if this thread is safe, or else in a subprocess."""
    if is_safe_thread():
        return call()
    with share_worker() as worker:
        return worker.run_call(call)


@contextmanager
def share_worker() -> Iterator[Worker]:
    """Let this thread's calls share at most one subprocess, until the outermost context exits."""
    if worker := getattr(_thread_state, "worker", None):
        yield worker
        return
    with closing(Worker()) as worker:
        _thread_state.worker = worker
        try:
            yield worker
        finally:
            del _thread_state.worker


@cache
def _get_import_thread() -> Thread:
    """Import stanli, and return the thread that imported it first."""
    thread = main_thread() if "stanli" in sys.modules else current_thread()
    import_module("stanli")
    return thread
