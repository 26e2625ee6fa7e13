"""The sampled Stan variables, as needed for initial values and the initial metric."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from formulastan.arrays import Array


@dataclass(frozen=True, eq=False)
class UnconstrainedVariable:
    """A variable of the parameters block, with its center and sd on the unconstrained scale."""

    name: str
    center: Array
    sd: Array
    constrain: Callable[[Array], Any] = np.asarray
    has_estimated_sd: bool = False
    """Whether `sd` comes from the Laplace approximation rather than from a heuristic."""

    @classmethod
    def from_shape(cls, name: str, *shape: int) -> UnconstrainedVariable:
        """Create a variable of `shape` with center 0 and sd 1."""
        size = int(np.prod(shape))
        return cls(
            name, np.zeros(size), np.ones(size), lambda unconstrained: unconstrained.reshape(shape)
        )

    def add_transform(self, transform: Callable[[Any], Any]) -> UnconstrainedVariable:
        """Return the variable with `transform` applied after its current `constrain`."""
        return replace(
            self, constrain=lambda unconstrained: transform(self.constrain(unconstrained))
        )

    @classmethod
    def from_whitened_size(cls, name: str, size: int) -> UnconstrainedVariable:
        """Create a vector that whitening has made approximately standard normal."""
        return cls(name, np.zeros(size), np.ones(size), has_estimated_sd=True)

    def draw_initial_value(self, rng: np.random.Generator, radius: float) -> Any:
        """Draw uniformly within `radius` sds of the center, and return the constrained value."""
        offsets = rng.uniform(-radius, radius, len(self.center))
        return self.constrain(self.center + self.sd * offsets)
