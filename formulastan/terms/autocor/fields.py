"""Effects that are latent values with a joint prior, one for each row or location."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from formulastan.arrays import Array, Indices
from formulastan.errors import UnsupportedError
from formulastan.terms.effects import DrawLookup, Effect, IndexedCoefficient, OffsetValues

INITIAL_SCALE_ESTIMATE = np.full(1, 0.3), np.full(1, 0.5)
"""The initial value and sd of a field's scale. A larger scale can give a row zero density."""


@dataclass(frozen=True, eq=False)
class LatentField(IndexedCoefficient):
    """Latent values with their own joint prior, which the Laplace approximation fixes at zero."""

    def linearize(self) -> Effect:
        ((name, indices),) = self.columns.items()
        return OffsetValues(self.model_parameter, "", columns={name: np.zeros(len(indices))})


@dataclass(frozen=True, eq=False)
class RowLatentField(LatentField):
    """A latent field with one value for each training row."""

    simulate: Callable[[DrawLookup, int], Array] | None = None
    """Draws values for new rows, given a seed."""
    seed: int | None = None
    """Set by `bind_rows` if the rows are new."""
    subset_indices: Indices | None = None
    """The index of each training row within the response's subset, if it has one."""

    def bind_rows(self, training_rows: Indices | None, seed: int = 0) -> Effect:
        if training_rows is None:
            return replace(self, seed=seed)
        indices = (
            training_rows if self.subset_indices is None else self.subset_indices[training_rows]
        )
        return replace(self, columns=dict.fromkeys(self.columns, indices + 1))

    def load_draws(self, get_draws: DrawLookup) -> Array:
        if self.seed is None:
            return get_draws(self.labels)
        if self.simulate is None:
            hint = "Fit it with gr, or pass incl_autocor=False."
            raise UnsupportedError("Without gr, new rows have no location.", hint=hint)
        return self.simulate(get_draws, self.seed)
