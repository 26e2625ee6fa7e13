"""Mixture parameters that are not estimated separately."""

from dataclasses import dataclass, replace

from formulastan.errors import PriorError
from formulastan.intervals import REAL
from formulastan.priors.table import PriorSlot, PriorTable
from formulastan.terms.outputs import OutputVariable
from formulastan.terms.scalar import ScalarParameter
from formulastan.terms.variables import StanParameter


@dataclass(frozen=True, eq=False)
class EquatedParameter(ScalarParameter):
    """A scalar equal to another, as in sigma2 = "sigma1", or to an element of a simplex."""

    template = "terms/equated.stan.jinja"
    source: str

    @property
    def source_variable(self) -> str:
        name, bracket, index = self.source.partition("[")
        return name + self.model_parameter.resp_suffix + bracket + index

    @property
    def dependencies(self) -> list[str]:
        return [self.source_variable.partition("[")[0]]

    def get_stan_parameters(self) -> list[StanParameter]:
        return []

    def check_priors(self, table: PriorTable) -> None:
        for slot in table.slots:
            is_source = (slot.key.class_, slot.key.resp) == (self.source, self.model_parameter.resp)
            if is_source and not table.resolve_prior(slot).is_free:
                hint = f"Give {self.model_parameter.display_name} the same number in bf()."
                raise PriorError(f"{self.label} is tied to a constant.", hint=hint)

    def get_outputs(self) -> list[OutputVariable]:
        return [] if "[" in self.source else super().get_outputs()


@dataclass(frozen=True, eq=False)
class BaselineProportion(ScalarParameter):
    """The mixing proportion whose predictor is fixed at 0. The prior table lists it, as in brms."""

    template = ""

    def get_prior_slots(self) -> list[PriorSlot]:
        slot = self.model_parameter.build_response_slot(
            self.model_parameter.display_name, self.model_parameter.dpar.prior, REAL
        )
        return [replace(slot, bound_labels=("-Inf", "Inf"))]

    def check_priors(self, table: PriorTable) -> None:
        if self.get_prior_slots()[0].key in table.user_specs:
            raise PriorError(f"{self.label} is the baseline mixing proportion, and takes no prior.")

    def get_outputs(self) -> list[OutputVariable]:
        return []
