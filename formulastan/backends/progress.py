"""A progress bar that parses the iteration lines printed by both backends."""

import io
import re
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, redirect_stdout
from contextvars import ContextVar
from functools import cache
from typing import Any, TextIO

lazy from tqdm.auto import tqdm
lazy from tqdm.std import TqdmDefaultWriteLock

from formulastan.backends.request import APPROXIMATIONS, SamplerRequest

_ITERATION = re.compile(r"(?:Chain \[(\d+)\] )?Iteration: +(\d+) / .*\((\w+)\)")

progress_stream: ContextVar[TextIO] = ContextVar("progress_output")
"""The current thread's stream for backend output, in place of the shared `sys.stdout`."""


def create_bar(total: int, desc: str, unit: str = "it", disable: bool = False) -> Any:
    """Create a tqdm bar that starts no process."""
    return _get_bar_class()(total=total, desc=desc, unit=unit, disable=disable)


@cache
def _get_bar_class() -> Any:
    """Subclass tqdm to use its thread lock alone.

    Its default lock includes a `multiprocessing.RLock`, which under every start method but "fork"
    launches the resource tracker: a child process that lives as long as the interpreter.
    """
    bar_class: Any = type("ThreadLockedBar", (tqdm,), {})
    bar_class.set_lock(TqdmDefaultWriteLock.th_lock)
    return bar_class


@contextmanager
def show_progress(request: SamplerRequest, description: str) -> Iterator[None]:
    """Show a progress bar for the chains that the current thread runs within the context."""
    if not request.refresh or request.algorithm in APPROXIMATIONS:
        yield
        return
    total = request.chains * (request.warmup + request.samples)
    with create_bar(total=total, desc=description) as bar:
        token = progress_stream.set(_ProgressParser(bar))
        try:
            yield
        finally:
            progress_stream.reset(token)


def redirect_thread_stdout() -> AbstractContextManager[Any]:
    """Redirect the current thread's output to its progress bar, and no other thread's."""
    return redirect_stdout(_ThreadRoutedStream()) if progress_stream.get(None) else nullcontext()


class _ThreadRoutedStream(io.StringIO):
    """A replacement for `sys.stdout` that writes to the calling thread's progress stream."""

    def __init__(self) -> None:
        super().__init__()
        self.default_stream = sys.stdout

    def write(self, text: str) -> int:
        print(text, end="", file=progress_stream.get(self.default_stream))
        return len(text)


class _ProgressParser(io.StringIO):
    """A stream that updates a progress bar from Stan's iteration lines."""

    def __init__(self, bar: Any) -> None:
        super().__init__()
        self.bar = bar
        self.iterations_by_chain: dict[str, int] = {}

    def write(self, text: str) -> int:
        for chain, iteration, phase in _ITERATION.findall(text):
            self.iterations_by_chain[chain] = int(iteration)
            self.bar.set_postfix_str(phase.lower(), refresh=False)
            self.bar.update(sum(self.iterations_by_chain.values()) - self.bar.n)
        return len(text)
