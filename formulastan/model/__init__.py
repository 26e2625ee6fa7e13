"""`Model`: a formula, a family and priors, with all the state that was fitted to the data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from formulastan.arrays import Indices, Mask
from formulastan.design.model_frame import ModelFrame
from formulastan.errors import ArgumentError, UnsupportedError, format_names
from formulastan.families.family import Family
from formulastan.families.likelihood import Likelihood
from formulastan.families.links import Link
from formulastan.families.response_spec import ResponseSpec
from formulastan.formula.brms_formula import Formula, MultivariateFormula
from formulastan.model.rescor import ResidualCorrelation
from formulastan.model.spec import ModelSpec
from formulastan.model.submodel import Submodel
from formulastan.model.subsets import fill_missing_values
from formulastan.priors.prior import Prior
from formulastan.priors.table import PriorTable
from formulastan.terms.outputs import OutputVariable, count_group_levels
from formulastan.terms.protocols import Autocorrelated, select_terms
from formulastan.terms.term import Term
from formulastan.terms.variables import LikelihoodInput, StanParameter
from formulastan.validation import validate_choice


@dataclass(frozen=True, eq=False)
class Model:
    """The responses, terms and priors of a regression model, as `build_model` returns them."""

    spec: ModelSpec
    """Resolved against the data. With the unfiltered data, `build_model` reproduces this model."""
    submodels: tuple[Submodel, ...]
    """One per response."""
    model_frame: ModelFrame
    terms: tuple[Term, ...]
    prior_table: PriorTable
    rescor: ResidualCorrelation | None = None
    row_indices: Indices | None = None
    """The indices of its rows in the data that it was built on, or None if it has all of them."""
    legacy_semantics: tuple[str, ...] = ()
    """Each way in which the release that built this model interpreted `spec` differently."""

    @property
    def frame(self) -> pd.DataFrame:
        return self.model_frame.frame

    @property
    def formula(self) -> Formula | MultivariateFormula:
        members = tuple(submodel.formula for submodel in self.submodels)
        return (
            members[0]
            if len(members) == 1
            else MultivariateFormula(members, rescor=bool(self.rescor))
        )

    @property
    def responses(self) -> list[str]:
        return [submodel.formula.name for submodel in self.submodels]

    @property
    def response_models(self) -> list[Model]:
        return (
            [self] if len(self.submodels) == 1 else list(map(self.select_responses, self.responses))
        )

    @property
    def joint_likelihood(self) -> Likelihood | None:
        """The joint likelihood of the responses, or None if their residuals are independent."""
        return (
            self.rescor.build_likelihood(self.submodels)
            if self.rescor and self.submodels[1:]
            else None
        )

    @property
    def shared_inputs(self) -> list[LikelihoodInput]:
        return self.rescor.get_likelihood_inputs() if self.rescor else []

    def compute_row_mask(self, resp: str | Sequence[str] | None) -> Mask:
        """Return a mask of the rows in the subset of any of the responses `resp`."""
        masks = [
            submodel.response_spec.compute_subset_mask(self.frame)
            for submodel in self.select_responses(resp).submodels
        ]
        return np.asarray(np.any(masks, axis=0))

    def select_responses(self, resp: str | Sequence[str] | None) -> Model:
        """Return the model of the responses `resp`. It supports prediction, but not fitting."""
        if resp is None:
            return self
        submodel_by_name = dict(zip(self.responses, self.submodels, strict=True))
        names = resp if isinstance(resp, list | tuple) and resp else [resp]
        submodels = tuple(
            dict.fromkeys(
                submodel_by_name[validate_choice(name, submodel_by_name, "response")]
                for name in names
            )
        )
        model_parameters = {
            model_parameter
            for submodel in submodels
            for model_parameter in submodel.model_parameters.values()
        }
        terms = tuple(term for term in self.terms if model_parameters & {*term.model_parameters})
        selected = replace(self, submodels=submodels, terms=terms)
        if len(submodels) > 1 or not self.has_subsets:
            return selected
        row_mask = selected.submodel.response_spec.compute_subset_mask(self.frame)
        training = replace(
            self.model_frame, frame=self.build_submodel_frame(selected.submodel)[row_mask]
        )
        return replace(
            selected, model_frame=training, row_indices=self.training_row_indices[row_mask]
        )

    @property
    def has_subsets(self) -> bool:
        """Whether the responses may have different rows, because of `subset()`."""
        subsets = (submodel.response_spec.expressions.get("subset") for submodel in self.submodels)
        return len(self.submodels) > 1 and any(subsets)

    def require_same_rows(self) -> None:
        """Raise `ArgumentError` if the responses may have different rows."""
        if self.has_subsets:
            hint = f"Set `resp` to one of {format_names(self.responses)}."
            raise ArgumentError("With subset(), the responses have different rows.", hint=hint)

    def build_submodel_frame(self, submodel: Submodel) -> pd.DataFrame:
        """Return all rows, with each one outside the subset of `submodel` replaced by its first."""
        if not self.has_subsets:
            return self.frame
        row_mask, response_columns = (
            submodel.response_spec.compute_subset_mask(self.frame),
            submodel.response_spec.list_columns(["y", "sdy"]),
        )
        frame = fill_missing_values(self.frame, exclude=[name.text for name in response_columns])
        return frame.iloc[np.where(row_mask, np.arange(len(row_mask)), row_mask.argmax())]

    @property
    def submodel(self) -> Submodel:
        """The only submodel. A model with several responses raises `ArgumentError`."""
        if len(self.submodels) > 1:
            hint = f"Set `resp` to one of {format_names(self.responses)}."
            raise ArgumentError("This model has several responses.", hint=hint)
        return self.submodels[0]

    @property
    def family(self) -> Family:
        return self.submodel.family

    @property
    def response_spec(self) -> ResponseSpec:
        return self.submodel.response_spec

    @property
    def links(self) -> dict[str, Link]:
        return self.submodel.links

    @cached_property
    def outputs(self) -> list[OutputVariable]:
        outputs = (output for term in self.terms for output in term.get_outputs())
        return sorted(outputs, key=lambda output: output.parameter_class)

    @property
    def group_sizes(self) -> dict[str, int]:
        return count_group_levels(self.outputs)

    @property
    def has_row_interactions(self) -> bool:
        """Whether a row's predictor may depend on other rows, so rows cannot be evaluated alone."""
        return any(term.has_row_interactions for term in self.terms)

    @property
    def training_row_indices(self) -> Indices:
        """The index of each row in the data that the model was built on."""
        return np.arange(len(self.frame)) if self.row_indices is None else self.row_indices

    def select_rows(self, row_mask: Mask) -> Model:
        """Restrict the model to `row_mask`, with the same bases, levels, contrasts and priors."""
        if any(term.is_autoregressive for term in select_terms(self.terms, Autocorrelated)):
            message = "Leaving rows out of a fit is not supported where residuals are correlated."
            raise UnsupportedError(message, hint="Use loo(), or predict held-out rows as newdata.")
        training = replace(self.model_frame, frame=self.frame[row_mask])
        return replace(self, model_frame=training, row_indices=self.training_row_indices[row_mask])

    def get_priors(self, parameter: StanParameter) -> tuple[Prior, ...]:
        """Return the prior of each slot of `parameter`."""
        return tuple(map(self.prior_table.resolve_prior, parameter.slots))
