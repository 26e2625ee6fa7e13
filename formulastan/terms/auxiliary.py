"""A family's simplex or correlation matrix."""

from dataclasses import dataclass, replace

from formulastan.arrays import StanData
from formulastan.families.family import AuxiliaryParameter
from formulastan.intervals import REAL
from formulastan.terms.model_parameter import ModelParameter
from formulastan.terms.outputs import OutputVariable, ParameterClass
from formulastan.terms.sizes import Size
from formulastan.terms.term import SingleParameterTerm
from formulastan.terms.variables import LikelihoodInput, StanParameter


@dataclass(frozen=True, eq=False)
class AuxiliaryTerm(SingleParameterTerm):
    """A family parameter that is a simplex or the Cholesky factor of a correlation matrix."""

    template = "terms/auxiliary.stan.jinja"
    model_parameter: ModelParameter
    """The family's main parameter."""
    auxiliary: AuxiliaryParameter

    @property
    def variable(self) -> str:
        return self.auxiliary.name + self.model_parameter.resp_suffix

    @property
    def is_matrix(self) -> bool:
        return self.auxiliary.stan_type != "simplex"

    def get_stan_data(self) -> StanData:
        return {f"n_{self.variable}": self.auxiliary.size}

    def get_stan_parameters(self) -> list[StanParameter]:
        auxiliary, name = self.auxiliary, self.variable
        slot = self.model_parameter.build_response_slot(auxiliary.class_, auxiliary.prior, REAL)
        slot = replace(slot, key=replace(slot.key, group=auxiliary.group))
        correlations = f"cor_{name}" if self.is_matrix else ""
        comment, size = "family parameter", Size.from_variables(f"n_{name}")
        return [
            StanParameter(
                name, auxiliary.stan_type, (slot,), comment, size, auxiliary.size, correlations
            )
        ]

    def get_likelihood_inputs(self) -> list[LikelihoodInput]:
        common_fields = self.auxiliary.name, self.model_parameter, self.variable, self._labels
        return [LikelihoodInput(*common_fields, "matrix" if self.is_matrix else "vector")]

    def get_outputs(self) -> list[OutputVariable]:
        output_variable = f"cor_{self.variable}" if self.is_matrix else self.variable
        return (
            [
                OutputVariable(
                    output_variable, self._labels, ParameterClass.DISTRIBUTIONAL, self._labels
                )
            ]
            if self._labels
            else []
        )

    @property
    def _labels(self) -> tuple[str, ...]:
        stems = (label.partition("[") for label in self.auxiliary.labels)
        return tuple(
            self.model_parameter.format_response_label(stem) + bracket + index
            for stem, bracket, index in stems
        )
