"""The output of the compiler: Stan source, its data and its initial values."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from formulastan.arrays import Array, StanData
from formulastan.compiler.ir.fragments import (
    Reparameterization,
    VariableValues,
    sort_by_dependencies,
)
from formulastan.compiler.ir.submodels import FactorData
from formulastan.compiler.reparam.mixtures import MixtureInitializer
from formulastan.terms.unconstrained_variable import UnconstrainedVariable


@dataclass(frozen=True, eq=False)
class Program:
    """A compiled Stan program, with its data and what is needed to initialize it."""

    name: str
    code: str
    data: StanData = field(repr=False)
    unconstrained_variables: list[UnconstrainedVariable] = field(repr=False)
    output_variables: list[str]
    """The variables whose draws the fit needs."""
    summary_variables: list[str]
    """The output variables that the summary shows, and `lprior`."""
    has_laplace_approximation: bool
    has_full_support: bool
    """False if some points have zero density, as where an identity link exceeds [0, 1]."""
    user_parameters: list[str]
    """The parameters that stanvars declare, which `unconstrained_variables` excludes."""
    pass_report: tuple[str, ...]
    mixture_initializer: MixtureInitializer | None = None
    factors: tuple[FactorData, ...] = field(default=(), repr=False)
    """The likelihood on the rows of the data, before any optimization of its cost."""
    reparameterizations: tuple[Reparameterization, ...] = field(default=(), repr=False)

    def invert(self, variables: VariableValues) -> dict[str, Array]:
        """Compute the parameters block from one draw of the model's variables."""
        values = dict(variables)
        for reparameterization in reversed(sort_by_dependencies(self.reparameterizations)):
            values |= reparameterization.invert(values)
        return {variable.name: values[variable.name] for variable in self.unconstrained_variables}

    def draw_initial_values(self, rng: np.random.Generator, radius: float) -> dict[str, Any]:
        """Draw random initial values of the parameters block for one chain."""
        radius = radius if self.has_full_support and not self.mixture_initializer else 0.0
        initial_values = {
            variable.name: variable.draw_initial_value(rng, radius)
            for variable in self.unconstrained_variables
        }
        return initial_values | (
            self.mixture_initializer.draw_initial_values(rng) if self.mixture_initializer else {}
        )

    @property
    def dimension(self) -> int:
        return sum(len(variable.center) for variable in self.unconstrained_variables)

    @property
    def variances(self) -> Array | None:
        """The estimated posterior variances on the unconstrained scale: shape (dimension,)."""
        if self.user_parameters:
            return None
        return np.concatenate(
            [np.empty(0), *(variable.sd**2 for variable in self.unconstrained_variables)]
        )
