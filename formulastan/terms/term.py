"""The base class of model terms. `protocols` has the members that only some terms need."""

from collections.abc import Collection
from typing import ClassVar

import pandas as pd

from formulastan.arrays import StanData
from formulastan.design.matrix import DesignSpec
from formulastan.formula.syntax import Name
from formulastan.priors.table import PriorSlot, PriorTable
from formulastan.terms.effects import Effect
from formulastan.terms.model_parameter import ModelParameter
from formulastan.terms.outputs import OutputVariable
from formulastan.terms.unconstrained_variable import UnconstrainedVariable
from formulastan.terms.variables import LikelihoodInput, RandomEffectBlock, StanParameter


class Term:
    """A component of a model, such as `(1 | g)`, `s(x)` or a scalar `sigma`.

    A term is built once from the training data and is then immutable. It declares its Stan
    variables, priors and outputs, and builds its summands of the linear predictors for any
    data frame. The default of each method contributes nothing.
    """

    template: ClassVar[str] = ""
    """Path of its Jinja template, which has a macro for each Stan block that it adds to."""
    has_training_state: ClassVar[bool] = False
    """Whether `get_stan_data` may describe the training rows or levels, so that the term must be
    rebuilt before it is fitted to other data."""

    @property
    def model_parameters(self) -> tuple[ModelParameter, ...]:
        """The distributional or non-linear parameters whose predictors the term adds to."""
        raise NotImplementedError

    @property
    def definitions(self) -> Collection[str]:
        """The transformed parameters that its template defines and other fragments may read."""
        return ()

    @property
    def dependencies(self) -> Collection[str]:
        """The variables that the transformed parameters of its template may read."""
        vectors = (name for block in self.get_random_effect_blocks() for name in block.vectors)
        return [*(parameter.name for parameter in self.get_stan_parameters()), *vectors]

    @property
    def has_row_interactions(self) -> bool:
        """Whether the effect on one row may depend on other rows."""
        return False

    @property
    def has_shared_noise(self) -> bool:
        """Whether new rows get random values that must be drawn for all of them at once."""
        return False

    def get_designs(self) -> list[DesignSpec]:
        """Return the specifications of the design matrices that `build_effects` evaluates."""
        return []

    def get_data_columns(self) -> list[Name]:
        """Return the data columns that `build_effects` reads."""
        return [name for design in self.get_designs() for name in design.dependencies]

    def get_stan_data(self) -> StanData:
        """Return the data that its template declares. `build_effects` provides per-row data."""
        return {}

    def get_stan_parameters(self) -> list[StanParameter]:
        """Return the Stan parameters whose priors are in the prior table."""
        return []

    def get_prior_slots(self) -> list[PriorSlot]:
        """Return the term's rows of the prior table."""
        return [slot for parameter in self.get_stan_parameters() for slot in parameter.slots]

    def get_unconstrained_variables(self) -> list[UnconstrainedVariable]:
        """Return the variables that its template declares in the parameters block, in order."""
        return []

    def get_prior_dependencies(self, table: PriorTable) -> set[str]:
        """Return the Stan variables of other terms that its priors in `table` depend on."""
        return {
            name
            for slot in self.get_prior_slots()
            for name in table.resolve_prior(slot).hyperparameters
        }

    def get_default_prior_parameters(self) -> dict[str, float]:
        """Return the values of the names in its default priors, which Stan receives as data."""
        return {}

    def get_random_effect_blocks(self) -> list[RandomEffectBlock]:
        """Return its blocks of normally distributed coefficients with estimated scales."""
        return []

    def build_effects(self, frame: pd.DataFrame) -> list[Effect]:
        """Build its summands of the linear predictors for `frame`, training or new data."""
        return []

    def get_likelihood_inputs(self) -> list[LikelihoodInput]:
        """Return its variables that the likelihood reads directly."""
        return []

    def get_outputs(self) -> list[OutputVariable]:
        """Return the Stan variables whose draws are stored, with their labels."""
        return []

    def check_priors(self, table: PriorTable) -> None:
        """Raise an error for a prior in `table` that is well formed but invalid for this term."""


class SingleParameterTerm(Term):
    """A term that belongs to exactly one model parameter, as most terms do."""

    model_parameter: ModelParameter

    @property
    def model_parameters(self) -> tuple[ModelParameter, ...]:
        return (self.model_parameter,)
