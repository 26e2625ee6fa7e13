"""Continuous responses with a bounded support."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from formulastan.arrays import Array, Mask
from formulastan.design.expressions import Expression
from formulastan.design.frames import reject_rows
from formulastan.families.responses import ResponseType
from formulastan.intervals import POSITIVE, REAL, UNIT, Interval


@dataclass(frozen=True)
class BoundedResponse(ResponseType):
    """A response in the open `interval`, or equal to one of `extra_values`."""

    interval: Interval = REAL
    extra_values: tuple[float, ...] = ()

    def __str__(self) -> str:
        lower, upper = self.interval.lower, self.interval.upper
        descriptions = [f"{'from' if lower in self.extra_values else 'above'} {lower:g}"] * (
            lower > -np.inf
        )
        descriptions += [f"{'up to' if upper in self.extra_values else 'below'} {upper:g}"] * (
            upper < np.inf
        )
        return f"numbers {' and '.join(descriptions)}".strip()

    def is_in_support(self, y: Array) -> Mask:
        return (y > self.interval.lower) & (y < self.interval.upper) | np.isin(y, self.extra_values)

    def encode(self, expression: Expression, frame: pd.DataFrame) -> Array:
        y = expression.evaluate_vector(frame)
        problem = f"{str(expression)!r} must hold {self}"
        reject_rows(frame, ~self.is_in_support(y), y, problem, expression.source_node.span)
        return y


def is_continuous(response: ResponseType) -> bool:
    """Return whether the support of `response` is an open interval."""
    return type(response) is ResponseType or (
        isinstance(response, BoundedResponse) and not response.extra_values
    )


POSITIVE_RESPONSE = BoundedResponse(interval=POSITIVE)
PROPORTION_RESPONSE = BoundedResponse(interval=UNIT)
