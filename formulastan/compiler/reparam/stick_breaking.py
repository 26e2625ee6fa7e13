"""A simplex by stick-breaking."""

from dataclasses import dataclass

import numpy as np

from formulastan.arrays import Array
from formulastan.compiler.ir.fragments import Reparameterization, VariableValues
from formulastan.terms.unconstrained_variable import UnconstrainedVariable
from formulastan.terms.variables import StanParameter


@dataclass(frozen=True, eq=False)
class StickBreaking(Reparameterization):
    """Samples the logit of each element's proportion of the remaining stick.

    The posterior of a small element's log can be much wider than the others'. Here it has its own
    coordinate. Stan's simplex transform mixes the elements, which a diagonal metric cannot undo.
    """

    template = "reparam/stick_breaking.stan.jinja"
    dependencies = ("log_jacobian",)
    parameter: StanParameter

    @property
    def definitions(self) -> list[str]:
        return [self.parameter.name]

    def get_unconstrained_variables(self) -> list[UnconstrainedVariable]:
        uniform = -np.log(np.arange(self.parameter.length - 1, 0, -1))
        return [
            UnconstrainedVariable(
                f"stick_logits_{self.parameter.name}", uniform, np.ones_like(uniform)
            )
        ]

    def invert(self, values: VariableValues) -> dict[str, Array]:
        simplex = values[self.parameter.name]
        remainders = np.cumsum(simplex[::-1])[::-1][1:]
        return {f"stick_logits_{self.parameter.name}": np.log(simplex[:-1] / remainders)}
