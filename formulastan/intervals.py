"""Intervals of real numbers, with Stan's constraining transforms."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special


@dataclass(frozen=True)
class Interval:
    """A closed interval, whose bounds may be infinite. `&` gives the intersection."""

    lower: float = -math.inf
    upper: float = math.inf

    def __and__(self, other: Interval) -> Interval:
        return Interval(max(self.lower, other.lower), min(self.upper, other.upper))

    def __str__(self) -> str:
        return f"[{self.lower:g}, {self.upper:g}]"

    def drop_implied_bounds(self, other: Interval) -> Interval:
        """Return this interval with only the bounds that are tighter than those of `other`."""
        lower = self.lower if self.lower > other.lower else -math.inf
        return Interval(lower, self.upper if self.upper < other.upper else math.inf)

    def contains(self, value: float) -> bool:
        return self.lower <= value <= self.upper

    def constrain(self, unconstrained: Any) -> Any:
        """Map real numbers into the interval, as Stan does for a bounded parameter."""
        match math.isfinite(self.lower), math.isfinite(self.upper):
            case True, True:
                return self.lower + (self.upper - self.lower) * special.expit(unconstrained)
            case True, False:
                return self.lower + np.exp(unconstrained)
            case False, True:
                return self.upper - np.exp(unconstrained)
        return unconstrained

    def unconstrain(self, value: Any) -> Any:
        """Invert `constrain`."""
        match math.isfinite(self.lower), math.isfinite(self.upper):
            case True, True:
                return special.logit((value - self.lower) / (self.upper - self.lower))
            case False, False:
                return value
        return self.compute_log_jacobian(value)

    def compute_log_jacobian(self, value: Any) -> Any:
        """Return the log Jacobian of `constrain` at the constrained `value`, up to a constant."""
        distances = ((self.lower, value - self.lower), (self.upper, self.upper - value))
        return sum(
            (np.log(distance) for bound, distance in distances if math.isfinite(bound)),
            np.zeros_like(value),
        )

    def get_interior_point(self, value: float) -> float:
        """Return `value` if it is strictly inside the interval, and otherwise `constrain(0)`."""
        return value if self.lower < value < self.upper else float(self.constrain(0.0))


REAL = Interval()
POSITIVE = Interval(0)
UNIT = Interval(0, 1)
