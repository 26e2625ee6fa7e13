"""Exceptions and warnings, with source excerpts and suggestions."""

import difflib
import inspect
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from traceback import walk_stack

_PACKAGE_DIRECTORY = Path(__file__).parent
_CONTEXT_WIDTH = 60
_collected_warnings: ContextVar[list[str] | None] = ContextVar("collected_warnings", default=None)


@dataclass(frozen=True)
class Span:
    """The range [start, end) of characters in the user's source text."""

    source: str
    start: int
    end: int

    @property
    def text(self) -> str:
        """The source text that the span covers."""
        return self.source[self.start : self.end]

    @property
    def line(self) -> int:
        """The line on which the span starts, counting from 1."""
        return self.source.count("\n", 0, self.start) + 1

    def format_excerpt(self) -> str:
        """Return the source line with carets under the span."""
        prefix_text = self.source[: self.start].rpartition("\n")[2].lstrip()[-_CONTEXT_WIDTH:]
        remainder = self.source[self.start :].partition("\n")[0][: 2 * _CONTEXT_WIDTH]
        width = max(1, min(self.end - self.start, len(remainder)))
        margin = f"    line {self.line}: " if "\n" in self.source.strip() else "    "
        return f"{margin}{prefix_text}{remainder}\n{' ' * len(margin + prefix_text)}{'^' * width}"


class FormulastanError(Exception):
    """Base class of the errors that a user can cause.

    Parameters
    ----------
    message : str
        What is wrong.
    at : Span, optional
        The source text that caused the error.
    hint : str, optional
        A suggested fix.
    """

    def __init__(self, message: str, at: Span | None = None, hint: str | None = None) -> None:
        super().__init__(message)
        self.message, self.at, self.hint = message, at, hint

    def __str__(self) -> str:
        excerpt = self.at.format_excerpt() if self.at else None
        return "\n".join(filter(None, [self.message, excerpt, self.hint]))


class FormulaError(FormulastanError):
    """A formula or an R script is invalid."""


class DataError(FormulastanError):
    """The data are invalid for the model."""


class PriorError(FormulastanError):
    """A prior is malformed, or matches no parameter."""


class ArgumentError(FormulastanError):
    """An argument is unknown or has an invalid value."""


class UnsupportedError(FormulastanError):
    """A feature of brms is not supported."""


class EngineError(FormulastanError):
    """The Stan backend is not installed, or failed to sample the model."""


class InitializationError(EngineError):
    """The log density is not finite at a chain's initial values."""


class FormulastanWarning(UserWarning):
    """A condition that may make the result unreliable."""


def warn(message: str) -> None:
    """Issue a `FormulastanWarning` attributed to the first caller outside this package."""
    if (messages := _collected_warnings.get()) is not None:
        messages.append(message)
        return
    files = (Path(frame.f_code.co_filename) for frame, _ in walk_stack(inspect.currentframe()))
    package_depths = [
        depth for depth, file in enumerate(files) if file.is_relative_to(_PACKAGE_DIRECTORY)
    ]
    warnings.warn(message, FormulastanWarning, stacklevel=package_depths[-1] + 2)


@contextmanager
def collect_warnings() -> Iterator[list[str]]:
    """Append this thread's `warn` messages to the yielded list instead of issuing them.

    `warnings.catch_warnings` cannot do this, because its state is shared between threads.
    """
    messages: list[str] = []
    with _collected_warnings.set(messages):
        yield messages


def suggest_name(name: object, candidates: Iterable[object]) -> str | None:
    """Return a hint with the candidate closest to `name`, or else a list of the candidates."""
    names = [str(candidate) for candidate in candidates]
    by_casefold = {candidate.casefold(): candidate for candidate in names}
    if nearest := difflib.get_close_matches(str(name).casefold(), by_casefold, n=1):
        return f"Did you mean {by_casefold[nearest[0]]!r}?"
    return f"The choices are {format_names(names)}." if names else None


def format_names(names: Iterable[object], max_count: int = 12) -> str:
    """Join the quoted `names` with commas, truncating after `max_count`."""
    quoted = [repr(str(name)) for name in names]
    suffix = f" and {len(quoted) - max_count:,} more" if len(quoted) > max_count else ""
    return ", ".join(quoted[:max_count]) + suffix


@contextmanager
def error_context(span: Span | None, prefix: str = "") -> Iterator[None]:
    """Prepend `prefix` to a `FormulastanError` from the block, and set `span` if it has none."""
    try:
        yield
    except FormulastanError as error:
        error.at, error.message = error.at or span, prefix + error.message
        raise
