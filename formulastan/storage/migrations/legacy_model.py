"""Build a model as the releases that wrote formats 1 to 3 did."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pandas as pd

from formulastan.arrays import Mask
from formulastan.blas import limit_blas_threads
from formulastan.design.expressions import Expression
from formulastan.errors import collect_warnings
from formulastan.families.response_spec import OPTIONAL_KEYS
from formulastan.formula.syntax import Call, Name, is_call
from formulastan.limits import Limits
from formulastan.model import Model
from formulastan.model.build import ModelTerms, build_terms, resolve_priors
from formulastan.model.parsed_formula import ParsedFormula, find_exclusive_columns
from formulastan.model.spec import ModelSpec
from formulastan.model.subsets import find_subset_rows, find_usable_rows
from formulastan.smooths.basis import SmoothBasis
from formulastan.storage.migrations.legacy_formula import (
    AnyFormula,
    apply_annotations,
    describe_annotations,
    has_subset_annotation,
)
from formulastan.storage.migrations.legacy_priors import (
    describe_prior_changes,
    restore_legacy_priors,
)
from formulastan.terms.category_specific import CategorySpecific
from formulastan.terms.offset import OffsetTerm
from formulastan.terms.term import Term


def build_legacy_model(
    spec: ModelSpec,
    unfiltered_frame: pd.DataFrame,
    bases: Mapping[str, SmoothBasis],
    limits: Limits,
) -> Model:
    """Build the model of `spec`, whose formula may have annotations. The result has none."""
    semantics = [*dict.fromkeys(describe_annotations(spec.formula))]
    resolved_spec = replace(spec, formula=apply_annotations(spec.formula))
    with limit_blas_threads(), collect_warnings():  # They were issued when the model was fitted.
        row_mask = _find_rows_with_bounds(resolved_spec, unfiltered_frame, limits)
        model_terms = build_terms(
            resolved_spec, unfiltered_frame, bases=bases, limits=limits, row_mask=row_mask
        )
        if semantics:
            terms = tuple(
                _ignore_subset(term, model_terms, spec.formula) for term in model_terms.terms
            )
            model_terms = deepcopy(
                replace(model_terms, terms=terms)
            )  # This replaces the aliased calls.
        model = resolve_priors(model_terms)
    if not row_mask.all():
        semantics.append("cens() dropped every row in which y2 was missing")
    prior_table = restore_legacy_priors(model.prior_table, model_terms)
    semantics += dict.fromkeys(describe_prior_changes(model.prior_table, prior_table))
    return replace(model, prior_table=prior_table, legacy_semantics=tuple(semantics))


def _find_rows_with_bounds(spec: ModelSpec, unfiltered_frame: pd.DataFrame, limits: Limits) -> Mask:
    """Exclude the rows that are usable today, and were dropped for a missing `y2` of `cens()`."""
    members = zip(spec.formula.members, spec.families, strict=True)
    parsed_formulas = [
        ParsedFormula.from_formula(member, family, unfiltered_frame.columns, limits)
        for member, family in members
    ]
    is_dropped = np.zeros(len(unfiltered_frame), dtype=bool)
    for name in find_exclusive_columns(parsed_formulas, OPTIONAL_KEYS):
        for parsed in (parsed for parsed in parsed_formulas if Name(name) in parsed.dependencies):
            is_dropped |= unfiltered_frame[name].isna().to_numpy() & find_subset_rows(
                parsed, unfiltered_frame
            )
    return (
        ~(is_dropped & find_usable_rows(unfiltered_frame, parsed_formulas))
        if is_dropped.any()
        else ~is_dropped
    )


def _ignore_subset(term: Term, model_terms: ModelTerms, formula: AnyFormula) -> Term:
    """Build an annotated `offset()` or `cs()` again, from the rows of all responses."""
    if not isinstance(term, OffsetTerm | CategorySpecific):
        return term
    (submodel,) = (
        submodel for submodel in model_terms.submodels if submodel.resp == term.model_parameter.resp
    )
    member = formula.members[model_terms.submodels.index(submodel)]
    model_frame = replace(model_terms.frame_with_subsets, subsets={})
    if not has_subset_annotation(member, "offset" if isinstance(term, OffsetTerm) else "cs"):
        return term
    if isinstance(term, OffsetTerm):
        return replace(
            term, expression=Expression.build(term.expression.source_node, model_frame.frame)
        )
    nodes = (node for nodes in submodel.term_lists[term.model_parameter].terms for node in nodes)
    calls: list[Call] = [node for node in nodes if is_call(node, "cs")]
    return CategorySpecific.build_all(
        [(term.model_parameter, call) for call in calls], model_frame
    )[0]
