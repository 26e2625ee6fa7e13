"""Column selection by name or with tidyselect's helpers, which are case-insensitive."""

import re
from collections.abc import Callable
from typing import Any

import pandas as pd

from formulastan.port.r.patterns import grepl
from formulastan.port.r.vectors import c
from formulastan.validation import validate_choice

Selection = Callable[[pd.DataFrame], list[str]]


def resolve_columns(frame: pd.DataFrame, *selectors: Any) -> list[str]:
    """Resolve names, vectors of names and selection helpers to column names of `frame`."""
    names = c(*(selector(frame) if callable(selector) else selector for selector in selectors))
    return [validate_choice(name, list(frame.columns), "column") for name in names]


def matches(match: Any) -> Selection:
    return lambda frame: [
        name
        for pattern in c(match)
        for name in frame.columns[grepl(pattern, frame.columns, ignore_case=True, perl=True)]
    ]


def starts_with(match: Any) -> Selection:
    return matches([f"^{re.escape(prefix)}" for prefix in c(match)])


def ends_with(match: Any) -> Selection:
    return matches([f"{re.escape(suffix)}$" for suffix in c(match)])


def contains(match: Any) -> Selection:
    return matches([re.escape(substring) for substring in c(match)])


def everything() -> Selection:
    return list


def all_but(*selectors: Any) -> Selection:
    return lambda frame: list(frame.columns.drop(resolve_columns(frame, *selectors)))
