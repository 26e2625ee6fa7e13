"""Run chains as tasks of a `concurrent.futures.Executor`, which may be distributed."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
    wait,
)
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from formulastan.backends import Sampler
from formulastan.backends.progress import create_bar
from formulastan.backends.request import Chains, SamplerRequest
from formulastan.backends.stanli_backend import release_models
from formulastan.backends.subprocess_runner import (
    POLL_SECONDS,
    CancellationToken,
    create_temporary_directory,
    run_in_subprocess,
)
from formulastan.errors import ArgumentError, EngineError, FormulastanError, warn


def check_executor(executor: Any) -> None:
    if executor is not None and not isinstance(executor, Executor):
        raise ArgumentError(
            f"executor must be a concurrent.futures.Executor, not {type(executor).__name__}.",
            hint="For a dask client, pass client.get_executor().",
        )


def run_on_executor(
    executor: Executor, requests: Sequence[tuple[Sampler, SamplerRequest]]
) -> list[Chains]:
    """Return the draws of each request. Tasks are pure functions, so they can be retried."""
    release_models()
    tasks = [
        partial(sampler, part) for sampler, request in requests for part in request.split_by_chain()
    ]
    is_silent = not any(request.refresh for _, request in requests)
    if isinstance(executor, ProcessPoolExecutor | ThreadPoolExecutor):
        # These cannot cancel a running task, but their workers share this file system.
        with create_temporary_directory() as directory:
            token = CancellationToken(directory, os.getpid())
            cancellable_tasks = [partial(run_in_subprocess, task, token) for task in tasks]
            completed = _collect_results(executor, cancellable_tasks, is_silent)
    else:
        completed = _collect_results(executor, tasks, is_silent)
    if lost_count := len(tasks) - len(completed):
        warn(
            f"The executor has lost a worker and stopped, so {lost_count} chains are run here "
            'instead. A script that starts processes needs `if __name__ == "__main__":`.'
        )
    results = (
        completed.pop(index) if index in completed else task() for index, task in enumerate(tasks)
    )
    return [
        _concatenate_chains(list(islice(results, len(request.split_by_chain()))))
        for _, request in requests
    ]


def _collect_results(
    executor: Executor, tasks: Sequence[Callable[[], Chains]], is_silent: bool
) -> dict[int, Chains]:
    """Run `tasks` and return their results by index. One is missing only if the executor broke."""
    futures: dict[Future[Chains], int] = {}
    completed = {}
    try:
        with suppress(BrokenExecutor):
            for index, task in enumerate(tasks):
                futures[executor.submit(task)] = index
        with create_bar(total=len(tasks), desc="Sampling", unit="chain", disable=is_silent) as bar:
            while futures:
                # On Windows, Ctrl-C cannot interrupt a wait that has no timeout.
                for future in wait(futures, POLL_SECONDS, FIRST_COMPLETED).done:
                    index = futures.pop(future)
                    with suppress(BrokenExecutor):
                        completed[index] = future.result()
                    bar.update()
    except FormulastanError:
        raise
    except Exception as error:  # Each executor type raises its own exception types.
        message = f"The executor could not run a chain: {type(error).__name__}: {error}"
        raise EngineError(message) from error
    finally:
        for future in futures:
            future.cancel()
    return completed


def _concatenate_chains(parts: list[Chains]) -> Chains:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
