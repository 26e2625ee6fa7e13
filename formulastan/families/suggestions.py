"""Suggest families that accept a response which the requested family rejects."""

from collections.abc import Iterator
from contextlib import contextmanager

import pandas as pd

from formulastan.design.expressions import Expression
from formulastan.errors import DataError
from formulastan.families.family import Family
from formulastan.families.registry import FAMILIES
from formulastan.families.responses import is_numeric

# From the narrowest support to the widest.
_CANDIDATE_GROUPS = (
    ("poisson", "negbinomial"),
    ("beta",),
    ("zero_one_inflated_beta", "xbeta"),
    ("lognormal", "gamma"),
    ("hurdle_lognormal", "hurdle_gamma"),
    ("gaussian", "student"),
)


@contextmanager
def suggest_families_on_error(
    expression: Expression, frame: pd.DataFrame, family: Family
) -> Iterator[None]:
    """Add suitable families as the hint of a `DataError` that has none."""
    try:
        yield
    except DataError as error:
        error.hint = error.hint or _suggest_families(expression, frame, family)
        raise


def _suggest_families(
    expression: Expression, frame: pd.DataFrame, rejected_family: Family
) -> str | None:
    def accepts_response(name: str) -> bool:
        try:
            FAMILIES[name].response.encode(expression, frame)
        except DataError:
            return False
        return name != rejected_family.name

    if (values := expression.evaluate(frame)).ndim > 1:
        return None
    if not is_numeric(values):
        is_ordered = getattr(values, "ordered", False)
        names = [
            "bernoulli" if len({*values}) == 2 else "cumulative" if is_ordered else "categorical"
        ]
    else:
        inflated_names = [name for name in FAMILIES if name.endswith(f"_{rejected_family.name}")]
        inflated_names = [name for name in inflated_names if name.startswith(("hurdle", "zero"))]
        groups = [inflated_names * (not rejected_family.response.thresholds), *_CANDIDATE_GROUPS]
        names = next(
            (matches for group in groups if (matches := list(filter(accepts_response, group)))), []
        )
    names = [name for name in names if name != rejected_family.name]
    return f"The {' or '.join(names)} family would fit these values." if names else None
