"""Parse `re_formula` into the group-level effects that a prediction includes."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from formulastan.errors import FormulaError, error_context
from formulastan.formula.parser import parse
from formulastan.formula.syntax import Node, is_call
from formulastan.model import Model
from formulastan.model.subsets import fill_missing_values
from formulastan.terms import build_group_only_terms
from formulastan.terms.protocols import (
    GroupEffects,
    HasGroupLevels,
    select_terms,
)
from formulastan.terms.rhs import expand_rhs, find_data_columns
from formulastan.terms.term import Term
from formulastan.type_aliases import ReFormula
from formulastan.validation import validate_choice


def parse_re_formula(re_formula: ReFormula | Node, model: Model) -> GroupEffects:
    """Return the effects that `re_formula` names, and raise if `model` lacks any."""
    if isinstance(re_formula, float) and np.isnan(re_formula):  # R's NA
        return {}
    node = parse(re_formula) if isinstance(re_formula, str) else re_formula
    if not isinstance(node, Node) or not is_call(node, "~") or len(node.arguments) != 1:
        raise FormulaError(
            f"re_formula is None for all groups, '~0' for none, or '~ (1 | g)'; got {re_formula!r}."
        )
    columns = model.frame.columns
    term_list = expand_rhs(node.arguments[0], columns, responses=[])
    known = _collect_group_effects(model.terms)
    for name in find_data_columns([term_list]):
        with error_context(name.span):
            validate_choice(name.text, list(columns), "column of the model")
    model_frame = replace(model.model_frame, frame=fill_missing_values(model.frame))
    requested = _collect_group_effects(
        build_group_only_terms(model.submodels[0].main_parameter, term_list, model_frame)
    )
    with error_context(node.span):
        for group, coefficients in requested.items():
            validate_choice(group, known, "group of the model")
            for coefficient in coefficients:
                validate_choice(coefficient, known[group], f"effect that varies over {group!r}")
    return requested


def _collect_group_effects(terms: Iterable[Term]) -> GroupEffects:
    merged: dict[str, set[str]] = {}
    for term in select_terms(terms, HasGroupLevels):
        for group, coefficients in term.get_group_effects().items():
            merged.setdefault(group, set()).update(coefficients)
    return merged
