"""gr(g, dist = "student"): Student-t effects, from one mixing scale for each level."""

from dataclasses import dataclass

import numpy as np

from formulastan.arrays import Array, StanData
from formulastan.design.grouping import GroupingFactor
from formulastan.intervals import Interval
from formulastan.priors.specification import PriorKey
from formulastan.priors.table import PriorSlot
from formulastan.terms.model_parameter import ModelParameter
from formulastan.terms.outputs import OutputVariable, ParameterClass
from formulastan.terms.term import Term
from formulastan.terms.unconstrained_variable import UnconstrainedVariable
from formulastan.terms.variables import StanParameter


@dataclass(frozen=True, eq=False)
class StudentScaleMixture(Term):
    """Normal effects times scales whose inverse squares are gamma(df / 2, df / 2) are Student-t."""

    template = "terms/student_scale_mixture.stan.jinja"
    number: int
    group: GroupingFactor
    affected_parameters: tuple[ModelParameter, ...]

    @property
    def model_parameters(self) -> tuple[ModelParameter, ...]:
        return self.affected_parameters

    @property
    def mixing_scales(self) -> str:
        return f"mixing_scales_{self.number}"

    @property
    def definitions(self) -> list[str]:
        return [self.mixing_scales]

    @property
    def label(self) -> str:
        return f"df_{self.group.name}"

    def get_stan_data(self) -> StanData:
        return {f"n_{self.mixing_scales}": len(self.group)}

    def get_stan_parameters(self) -> list[StanParameter]:
        slot = PriorSlot(PriorKey("df", group=self.group.name), "gamma(2, 0.1)", Interval(lower=1))
        comment = f"degrees of freedom of group term {self.number}"
        return [StanParameter(f"df_{self.number}", "real", (slot,), comment)]

    def get_unconstrained_variables(self) -> list[UnconstrainedVariable]:
        return [UnconstrainedVariable.from_shape(f"z_{self.mixing_scales}", len(self.group))]

    def get_outputs(self) -> list[OutputVariable]:
        return [
            OutputVariable(
                f"df_{self.number}", (self.label,), ParameterClass.GROUP_DF, ("df",), self.group
            )
        ]


def draw_mixing_scales(df: Array, level_count: int, rng: np.random.Generator) -> Array:
    """Draw scales of shape (draw_count, level_count), given `df` of shape (draw_count, 1)."""
    return np.sqrt(df / rng.chisquare(df, (len(df), level_count)))
