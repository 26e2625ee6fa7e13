"""The draws of selected variables by chain, with their divergent transitions."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from formulastan.arrays import Array, Mask
from formulastan.errors import ArgumentError
from formulastan.posterior import Posterior
from formulastan.prediction.draws import Draws
from formulastan.prediction.names import get_summary_labels, select_variables
from formulastan.type_aliases import Names


@dataclass(frozen=True, eq=False)
class Chains:
    """The input of MCMC plots: draws, the variables to plot, and a mask of divergences."""

    draws: Draws
    names: list[str]
    is_divergent: Mask

    @classmethod
    def from_fit(cls, fit: Posterior, variable: Names | None, regex: bool) -> Self:
        """Select `variable`, which defaults to the summary's variables that are not constant."""
        draws = fit.require_draws()
        if variable is None:
            names = get_summary_labels(fit.model, draws)
            names = [name for name in names if np.ptp(draws[[name]])] or names
        else:
            names = select_variables(variable, draws.values.columns, regex)
        if not names:
            raise ArgumentError("There are no variables to plot.")
        divergent = np.zeros(len(draws), dtype=bool)
        for program in fit.programs:
            divergent |= np.ravel(program.statistics.get("divergent__", 0)) > 0
        return cls(draws, names, divergent)

    def get_pooled_draws(self, name: str) -> Array:
        """Return the draws of the variable `name` from all chains, shape (draw_count,)."""
        return self.draws[[name]][:, 0]

    def split_by_chain(self, values: Any) -> dict[str, Any]:
        """Split `values` of shape (draw_count,) by chain, keyed by the chain's label."""
        chain = self.draws.chain
        return {f"Chain {number}": values[chain == number] for number in np.unique(chain)}
