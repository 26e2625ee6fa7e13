"""Residual correlations of a multivariate model, and the parameters that its responses share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from formulastan.errors import FormulaError
from formulastan.families.correlations import list_pairs
from formulastan.families.family import AuxiliaryParameter
from formulastan.families.likelihoods.correlated import (
    RESCOR_CHOLESKY,
    CorrelatedLikelihood,
    Margin,
)
from formulastan.model.submodel import Submodel
from formulastan.priors import defaults
from formulastan.terms.auxiliary import AuxiliaryTerm
from formulastan.terms.model_parameter import ModelParameter
from formulastan.terms.outputs import OutputVariable, ParameterClass
from formulastan.terms.scalar import ScalarParameter
from formulastan.terms.term import Term

_SUPPORTED_ADDITIONS = ("se", "weights", "mi")


@dataclass(frozen=True, eq=False)
class ResidualCorrelation(AuxiliaryTerm):
    """The term that holds the correlation matrix of the residuals."""

    submodels: tuple[Submodel, ...]
    """In a Student-t model, they share one `nu`."""

    @classmethod
    def build(cls, submodels: Sequence[Submodel], requested: bool | None) -> Self | None:
        """Return the term, or None if the residuals are independent.

        If `requested` is None, residuals are correlated whenever that is possible, as in brms.
        """
        incompatibility = _find_incompatibility(submodels)
        if incompatibility and requested:
            raise FormulaError(
                incompatibility, hint="Use set_rescor(False), and share group terms by |ID|."
            )
        if incompatibility or requested is False:
            return None
        _check_margins(submodels)
        shared_parameters = {
            name: _detach_from_response(parameter)
            for name, parameter in submodels[0].model_parameters.items()
            if name == "nu"
        }
        names = [submodel.resp for submodel in submodels]
        labels = (f"rescor__{first}__{second}" for first, second in list_pairs(names))
        matrix = AuxiliaryParameter(
            RESCOR_CHOLESKY,
            "cholesky_factor_corr",
            len(names),
            RESCOR_CHOLESKY,
            defaults.CORRELATION,
            tuple(labels),
        )
        updated_submodels = tuple(
            replace(submodel, model_parameters={**submodel.model_parameters, **shared_parameters})
            for submodel in submodels
        )
        return cls(_detach_from_response(submodels[0].main_parameter), matrix, updated_submodels)

    @property
    def model_parameters(self) -> tuple[ModelParameter, ...]:
        return tuple(submodel.main_parameter for submodel in self.submodels)

    @property
    def terms(self) -> list[Term]:
        """The shared scalar parameters, followed by this term."""
        shared_parameters = (
            parameter
            for parameter in self.submodels[0].model_parameters.values()
            if not parameter.resp
        )
        return [*(ScalarParameter(parameter, None) for parameter in shared_parameters), self]

    def get_outputs(self) -> list[OutputVariable]:
        (output,) = super().get_outputs()
        row_labels = tuple("rescor({1},{2})".format(*label.split("__")) for label in output.labels)
        names = tuple(submodel.resp for submodel in self.submodels)
        return [
            replace(
                output,
                parameter_class=ParameterClass.RESIDUAL_CORRELATION,
                summary_labels=row_labels,
                coefficients=names,
            )
        ]

    def build_likelihood(self, submodels: Sequence[Submodel]) -> CorrelatedLikelihood:
        """Return the joint likelihood of `submodels`, which may be a subset of the responses."""
        margins = tuple(
            Margin.from_likelihood(
                submodel.family.likelihood, submodel.qualify_name, self.submodels.index(submodel)
            )
            for submodel in submodels
        )
        return CorrelatedLikelihood(
            margins, len(self.submodels), is_student="nu" in submodels[0].model_parameters
        )


def _detach_from_response(parameter: ModelParameter) -> ModelParameter:
    """Detach `parameter` from its response, so that all the responses can share it."""
    return replace(parameter, resp="", resp_suffix="")


def _find_incompatibility(submodels: Sequence[Submodel]) -> str | None:
    """Return the reason why the residuals cannot be correlated, or None if they can."""
    if len(
        distributions := {submodel.family.residual_distribution for submodel in submodels}
    ) > 1 or not all(distributions):
        return "Residuals can be correlated only if all families are gaussian, or all student."
    for name in (name for submodel in submodels for name in submodel.response_spec.additions):
        if name not in _SUPPORTED_ADDITIONS:
            return f"Residuals cannot be correlated in a model with {name}()."
    return None


def _check_margins(submodels: Sequence[Submodel]) -> None:
    hint = "Add set_rescor(False) to give each response its own."
    if any("nu" in submodel.rhs_by_parameter for submodel in submodels):
        raise FormulaError("Correlated responses share nu, which takes no formula.", hint=hint)
    weights = (submodel.response_spec.expressions.get("weights") for submodel in submodels)
    if len({expression.source_node for expression in weights if expression}) > 1:
        raise FormulaError("Correlated responses must have the same weights.", hint=hint)
