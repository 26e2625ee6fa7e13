"""`build_model`: from a `ModelSpec` and data to a `Model`."""

from collections import ChainMap, Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from formulastan.arrays import Mask
from formulastan.blas import limit_blas_threads
from formulastan.design.contrasts import DEFAULT_CONTRASTS, get_default_coding, read_data_contrasts
from formulastan.design.frames import ENUM_COLUMNS, as_frame, select_columns
from formulastan.design.model_frame import ModelFrame
from formulastan.errors import FormulaError, PriorError, collect_warnings, warn
from formulastan.families.response_spec import BOUND_KEYS
from formulastan.formula.brms_formula import MultivariateFormula
from formulastan.formula.syntax import Name
from formulastan.limits import DEFAULT_LIMITS, Limits
from formulastan.model import Model
from formulastan.model.default_prior_parameters import compute_prior_parameters
from formulastan.model.parsed_formula import (
    ParsedFormula,
    find_exclusive_columns,
    requires_ordered_factor,
)
from formulastan.model.rescor import ResidualCorrelation
from formulastan.model.spec import ModelSpec
from formulastan.model.submodel import Submodel
from formulastan.model.subsets import attach_subsets, find_usable_rows
from formulastan.priors.defaults import MIN_Y
from formulastan.priors.prior import Prior
from formulastan.priors.scope import PriorScope
from formulastan.priors.specification import Priors
from formulastan.priors.table import PriorTable
from formulastan.smooths.basis import SmoothBasis
from formulastan.terms import build_special_predictors, build_special_terms
from formulastan.terms.protocols import (
    HyperparameterSource,
    KnownOffset,
    select_terms,
)
from formulastan.terms.shrinkage import build_shrinkage_terms
from formulastan.terms.term import Term
from formulastan.terms.variables import StanParameter
from formulastan.user_stan.stanvars import Stanvars
from formulastan.validation import validate_choice


class BuildResult(NamedTuple):
    """The result of `build_model`."""

    model: Model
    diagnostics: list[str]
    """Warnings for the user, such as the number of rows that were dropped."""


@dataclass(frozen=True, eq=False)
class ModelTerms:
    """The result of `build_terms`: a model whose priors are not yet resolved."""

    spec: ModelSpec
    submodels: tuple[Submodel, ...]
    model_frame: ModelFrame
    frame_with_subsets: ModelFrame
    terms: tuple[Term, ...]
    rescor: ResidualCorrelation | None
    fitted_rows: pd.DataFrame | None
    """The rows that determine the bounds that depend on the response, if not the model's own."""


class _RecordingDict(dict[str, Any]):
    """A dict that records the keys whose values are read."""

    def __init__(self, items: Mapping[str, Any]) -> None:
        super().__init__(items)
        self.accessed: dict[str, Any] = {}

    def __getitem__(self, key: str) -> Any:
        return self.accessed.setdefault(key, super().__getitem__(key))


def build_model(
    spec: ModelSpec,
    data: object,
    bases: Mapping[str, SmoothBasis] = frozendict(),
    fitted_rows: pd.DataFrame | None = None,
) -> BuildResult:
    """Build the model of `spec` on `data`.

    `bases` are smooth bases to reuse, by term. Bounds that depend on the response, such as `min_Y`,
    come from `fitted_rows` if it is given.
    """
    with limit_blas_threads(), collect_warnings() as messages:
        model = resolve_priors(build_terms(spec, data, bases=bases, fitted_rows=fitted_rows))
    return BuildResult(model, list(dict.fromkeys(messages)))


def build_model_and_warn(spec: ModelSpec, data: object) -> Model:
    """Call `build_model`, and issue its diagnostics as warnings."""
    model, diagnostics = build_model(spec, data)
    for message in diagnostics:
        warn(message)
    return model


def build_terms(
    spec: ModelSpec,
    data: object,
    *,
    bases: Mapping[str, SmoothBasis] = frozendict(),
    limits: Limits = DEFAULT_LIMITS,
    row_mask: Mask | bool = True,
    fitted_rows: pd.DataFrame | None = None,
) -> ModelTerms:
    """Build the responses and the terms, which is the first stage of `build_model`.

    Rows outside `row_mask` count as incomplete.
    """
    formula, families, data2 = spec.formula, spec.families, _RecordingDict(spec.data2)
    table = as_frame(data)
    if isinstance(formula, MultivariateFormula) and len(formula.members) < 2:
        raise FormulaError("mvbf() and set_rescor() are for models of several responses.")
    pairs = zip(formula.members, families, strict=True)
    parsed_formulas = [
        ParsedFormula.from_formula(member, family, table.columns, limits)
        for member, family in pairs
    ]
    dependencies = [name for parsed in parsed_formulas for name in parsed.dependencies]
    implied_columns = [
        name for family in families for name in family.likelihood.implied_columns.values()
    ]
    spec.stanvars.check_column_agreement(table, [name.text for name in implied_columns])
    dependencies += implied_columns
    bound_columns = find_exclusive_columns(parsed_formulas, BOUND_KEYS)
    unfiltered_frame = select_columns(
        _add_external_columns(table, dependencies, data2, spec.stanvars),
        dependencies,
        bound_columns,
    )
    enums = (
        name
        for name in table.attrs.get(ENUM_COLUMNS, ())
        if requires_ordered_factor(name, parsed_formulas)
    )
    ordinal_enums = [name for name in enums if unfiltered_frame[name].dtype == "category"]
    unfiltered_frame = unfiltered_frame.assign(
        **{name: unfiltered_frame[name].cat.as_ordered() for name in ordinal_enums}
    )
    contrasts = {**spec.inherited_contrasts, **spec.contrasts}
    data_contrasts = {
        **spec.data_contrasts,
        **dict.fromkeys(ordinal_enums, get_default_coding(contrasts, is_ordered=False)),
        **read_data_contrasts(table),
    }
    data_contrasts = {
        name: coding for name, coding in data_contrasts.items() if name in unfiltered_frame
    }
    options = replace(spec, data2=data2, contrasts=contrasts, data_contrasts=data_contrasts)
    model_frame = options.create_model_frame(
        unfiltered_frame[find_usable_rows(unfiltered_frame, parsed_formulas) & row_mask],
        unfiltered_frame,
        limits,
    )
    model_frame.bases.update(bases)
    frame_with_subsets = attach_subsets(model_frame, parsed_formulas)
    multivariate_entries = [
        (parsed, parsed.formula.name, f"_y{number}")
        for number, parsed in enumerate(parsed_formulas, start=1)
    ]
    entries = multivariate_entries if len(parsed_formulas) > 1 else [(parsed_formulas[0], "", "")]
    submodels = tuple(
        Submodel.build(
            parsed_formula, frame_with_subsets.get_subset(resp), resp, suffix, fitted_rows
        )
        for parsed_formula, resp, suffix in entries
    )
    rescor = (
        ResidualCorrelation.build(submodels, formula.rescor)
        if isinstance(formula, MultivariateFormula)
        else None
    )
    submodels = rescor.submodels if rescor else submodels

    terms = [
        term
        for submodel in submodels
        for term in submodel.build_response_terms(frame_with_subsets.get_subset(submodel.resp))
    ]
    term_lists = {
        parameter: term_list
        for submodel in submodels
        for parameter, term_list in submodel.term_lists.items()
    }
    response_specs = {submodel.main_parameter: submodel.response_spec for submodel in submodels}
    mecor = all(member.get_options("mu").mecor for member in formula.members)
    terms += build_special_predictors(term_lists, response_specs, mecor, frame_with_subsets)
    terms += build_special_terms(term_lists, frame_with_subsets, terms)
    terms += [
        term
        for submodel in submodels
        for term in submodel.build_residual_terms(bool(rescor), frame_with_subsets)
    ]
    terms += rescor.terms if rescor else []
    factors = [name for term in terms for design in term.get_designs() for name in design.factors]
    for name in spec.contrasts.keys() - DEFAULT_CONTRASTS.keys():
        validate_choice(name, factors, "factor among the predictors")
    contrasts = {
        name: coding
        for name, coding in options.contrasts.items()
        if name in factors or name in DEFAULT_CONTRASTS
    }
    spec = replace(options, contrasts=contrasts, data2=data2.accessed)
    model_frame = replace(model_frame, contrasts=contrasts, data2=spec.data2)
    return ModelTerms(
        spec, submodels, model_frame, frame_with_subsets, tuple(terms), rescor, fitted_rows
    )


def resolve_priors(model_terms: ModelTerms) -> Model:
    """Compute the default priors and match the user's, which is the second stage."""
    spec, submodels, terms = model_terms.spec, model_terms.submodels, list(model_terms.terms)
    model_frame = model_terms.frame_with_subsets
    slots = (slot for term in terms for slot in term.get_prior_slots())
    scope = _build_scope(submodels, terms, model_frame, model_terms.fitted_rows)
    prior_table = PriorTable.from_priors(slots, scope, spec.priors, spec.inherited_priors)
    shrinkage_scales = {
        model_parameter: scale
        for submodel in submodels
        for model_parameter, scale in submodel.get_shrinkage_scales().items()
    }
    terms += build_shrinkage_terms(model_terms.terms, prior_table, shrinkage_scales, model_frame)
    resolved = _resolve_spec(spec, submodels, prior_table)
    model = Model(
        resolved, submodels, model_terms.model_frame, tuple(terms), prior_table, model_terms.rescor
    )
    _check_unique_names(model)
    for term in terms:
        term.check_priors(model.prior_table)
        for parameter in term.get_stan_parameters():
            _check_prior_compatibility(parameter, model.get_priors(parameter))
    return model


def _resolve_spec(
    spec: ModelSpec, submodels: tuple[Submodel, ...], priors: PriorTable
) -> ModelSpec:
    """Return `spec` with the choices that depended on the data made explicit."""
    members = tuple(replace(submodel.formula, family=None) for submodel in submodels)
    formula = spec.formula
    return replace(
        spec,
        formula=MultivariateFormula(members, formula.rescor)
        if isinstance(formula, MultivariateFormula)
        else members[0],
        families=tuple(
            family.with_fixed_hurdle(submodel.response_spec.response.hurdle_category)
            for family, submodel in zip(spec.families, submodels, strict=True)
        ),
        priors=priors.get_user_priors(),
        inherited_priors=Priors(),
        inherited_contrasts={},
    )


def _add_external_columns(
    table: pd.DataFrame, dependencies: list[Name], data2: dict[str, Any], stanvars: Stanvars
) -> pd.DataFrame:
    """Add a column for each stanvar or `data2` entry in `dependencies` with one value per row."""
    external_values = ChainMap(stanvars.data, data2)
    names = [
        name.text
        for name in dependencies
        if name.text in external_values and name.text not in table
    ]
    columns = {name: np.asarray(external_values[name]) for name in names}
    return table.assign(
        **{name: values for name, values in columns.items() if values.shape == (len(table),)}
    )


def _build_scope(
    submodels: tuple[Submodel, ...],
    terms: list[Term],
    model_frame: ModelFrame,
    fitted_rows: pd.DataFrame | None,
) -> PriorScope:
    """Return the names that priors may use."""
    constants = {
        name: value for term in terms for name, value in term.get_default_prior_parameters().items()
    }
    for submodel in submodels:
        frame, response_spec = model_frame.get_subset(submodel.resp).frame, submodel.response_spec
        mean_offsets = {
            name: sum(
                term.compute_mean_offset(frame)
                for term in select_terms(terms, KnownOffset)
                if term.model_parameters == (parameter,)
            )
            for name, parameter in submodel.model_parameters.items()
            if parameter.dpar.takes_main_formula
        }
        y = response_spec.select_response(frame)
        parameters = compute_prior_parameters(y, submodel.family, mean_offsets)
        fitted_y = y if fitted_rows is None else response_spec.select_response(fitted_rows)
        parameters[MIN_Y] = float(np.min(fitted_y, where=fitted_y > 0, initial=np.inf))
        constants |= {
            name + submodel.main_parameter.resp_suffix: value for name, value in parameters.items()
        }
    hyperparameters = {
        hyperparameter.display_name: hyperparameter
        for term in select_terms(terms, HyperparameterSource)
        for hyperparameter in term.get_hyperparameters()
    }
    return PriorScope(constants, hyperparameters, model_frame.stanvars)


def _check_prior_compatibility(parameter: StanParameter, priors: tuple[Prior, ...]) -> None:
    """Raise `PriorError` if `priors` are invalid for the shape of `parameter`, or refer to it."""
    subject = f"The prior for {parameter.slots[0].key.inheritance_chain[-1]}"
    if any(prior.is_joint for prior in priors) and len(set(priors)) > 1:
        raise PriorError(f"{subject} is for a whole vector, so no coefficient can have its own.")
    if parameter.stan_type == "simplex" and len(priors[0].argument_nodes) not in (
        1,
        parameter.length,
    ):
        raise PriorError(f"{subject} needs one concentration, or {parameter.length}.")
    if any(parameter.name in prior.hyperparameters for prior in priors):
        raise PriorError(f"{subject} names its own parameter.")


def _check_unique_names(model: Model) -> None:
    labels = Counter(label for output in model.outputs for label in output.labels)
    unique_slots = (
        slot for term in model.terms for slot in {*term.get_prior_slots()}
    )  # `ar[k]` share a row.
    slots = Counter(slot.key for slot in unique_slots if not slot.key.is_matrix)
    for name, count in (*labels.items(), *slots.items()):
        if count > 1:
            raise FormulaError(f"Two parameters would be named {name}.", hint="Rename a column.")
