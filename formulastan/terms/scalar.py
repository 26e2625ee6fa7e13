"""A distributional parameter without a formula: one number, estimated or constant."""

from dataclasses import dataclass, replace

from formulastan.errors import PriorError
from formulastan.priors.scope import Hyperparameter
from formulastan.priors.table import PriorTable
from formulastan.terms.model_parameter import ModelParameter
from formulastan.terms.outputs import OutputVariable, ParameterClass
from formulastan.terms.protocols import HyperparameterSource
from formulastan.terms.term import SingleParameterTerm
from formulastan.terms.variables import LikelihoodInput, StanParameter


@dataclass(frozen=True, eq=False)
class ScalarParameter(HyperparameterSource, SingleParameterTerm):
    """A distributional parameter with one value for all rows."""

    template = "terms/scalar.stan.jinja"
    model_parameter: ModelParameter
    constant: float | None
    """Its fixed value, or None if it is estimated."""

    @property
    def label(self) -> str:
        return self.model_parameter.format_response_label(self.model_parameter.display_name)

    @property
    def definitions(self) -> list[str]:
        return [] if self.get_stan_parameters() else [self.model_parameter.variable]

    def get_stan_parameters(self) -> list[StanParameter]:
        if self.constant is not None:
            return []
        dpar = self.model_parameter.dpar
        slot = self.model_parameter.build_response_slot(dpar.display_name, dpar.prior, dpar.support)
        slot = replace(
            slot,
            bound_labels=(
                "",
                dpar.upper_bound_name and dpar.upper_bound_name + self.model_parameter.resp_suffix,
            ),
        )
        return [
            StanParameter(self.model_parameter.variable, "real", (slot,), "the same for every row")
        ]

    def get_hyperparameters(self) -> list[Hyperparameter]:
        return [
            Hyperparameter(
                self.label,
                self.model_parameter.variable,
                self.model_parameter.dpar.support.get_interior_point(1.0),
            )
        ]

    def check_priors(self, table: PriorTable) -> None:
        constant = (
            table.resolve_prior(self.get_prior_slots()[0]).constant
            if self.get_prior_slots()
            else self.constant
        )
        support = self.model_parameter.dpar.support
        if constant is not None and not support.lower < constant < support.upper:
            raise PriorError(f"{self.label} must lie strictly within {support}, not at {constant}.")

    def get_likelihood_inputs(self) -> list[LikelihoodInput]:
        parameter = self.model_parameter
        return [
            LikelihoodInput(
                parameter.name, parameter, parameter.variable, (self.label,), constant=self.constant
            )
        ]

    def get_outputs(self) -> list[OutputVariable]:
        return [
            OutputVariable(
                self.model_parameter.variable,
                (self.label,),
                ParameterClass.DISTRIBUTIONAL,
                (self.label,),
            )
        ]
