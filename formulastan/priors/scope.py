"""The variables that a prior's arguments may refer to."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from formulastan.user_stan.stanvars import Stanvars


@dataclass(frozen=True)
class Hyperparameter:
    """A scalar parameter that can be an argument of another parameter's prior."""

    display_name: str
    variable: str
    typical_value: float
    """Used in the Laplace approximation and to validate a prior's arguments."""


@dataclass(frozen=True, eq=False)
class PriorScope:
    """The constants, hyperparameters and stanvars that priors can use."""

    constants: dict[str, float] = field(default_factory=dict)
    """The statistics of the data that default priors use."""
    parameters: dict[str, Hyperparameter] = field(default_factory=dict)
    stanvars: Stanvars = field(default_factory=Stanvars)

    @cached_property
    def data(self) -> dict[str, Any]:
        return self.constants | self.stanvars.data

    @cached_property
    def user_variables(self) -> list[str]:
        """The variables declared in the user's Stan code, whose values only Stan computes."""
        return self.stanvars.list_declared_names("tdata", "parameters", "tparameters")
