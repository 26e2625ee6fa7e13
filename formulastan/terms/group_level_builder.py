"""Builds a model's group-level terms from the `|` and `||` calls in its formulas."""

from dataclasses import replace

from formulastan.design.group_calls import GroupCall, format_id
from formulastan.design.model_frame import ModelFrame
from formulastan.errors import FormulaError
from formulastan.formula.syntax import Call, is_call
from formulastan.limits import Limits
from formulastan.terms.group_coefficients import build_group_coefficients
from formulastan.terms.group_level import GroupLevelTerm
from formulastan.terms.model_parameter import ModelParameter
from formulastan.terms.student_scale_mixture import StudentScaleMixture
from formulastan.terms.term import Term


def build_group_level_terms(
    calls: list[tuple[ModelParameter, Call]], model_frame: ModelFrame
) -> list[Term]:
    """Build one term for each call and grouping factor, merging those that have the same ID."""
    terms: dict[tuple[str | int, object], GroupLevelTerm] = {}
    members_by_id: dict[str, set[object]] = {}
    members_by_name: dict[str, object] = {}
    seen_coefficients: set[tuple[str, str]] = set()
    for call_index, (parameter, call) in enumerate(calls):
        lhs, rhs = call.arguments
        call_id = None
        if is_call(lhs, "|"):
            call_id = format_id(lhs.arguments[1])
            lhs = lhs.arguments[0]
        groups = list(GroupCall.parse_all(rhs))
        for group in groups:
            if call_id and group.id not in (None, call_id):
                message = f"This group term has two IDs: {call_id} and {group.id}."
                raise FormulaError(message, call.span)
            term_id = call_id or group.id
            members: set[object] = {
                group_call.members for group_call in (groups if call_id else [group])
            }
            if term_id and members_by_id.setdefault(term_id, members) != members:
                raise FormulaError(f"The terms with the ID {term_id} differ in group.", rhs.span)
            key, group = (term_id or call_index, group.members), replace(group, id=None)
            if key not in terms:
                may_correlate = call.function == "|" and group.cor
                terms[key] = GroupLevelTerm.build(len(terms) + 1, group, may_correlate, model_frame)
            term = terms[key]
            registered_members = members_by_name.setdefault(term.group.name, group.members)
            if (
                registered_members != group.members
                and not model_frame.limits.allow_ambiguous_groups
            ):
                message = f"Two groups would be named {term.group.name!r}."
                raise FormulaError(message, rhs.span, "Rename a column.")
            if term.call != group:
                message = f"The terms that share a group and ID differ in the options of {rhs}."
                raise FormulaError(message, rhs.span, "Give all of them the same options.")
            coefficients = tuple(
                build_group_coefficients(
                    parameter, lhs, group, model_frame.get_subset(parameter.resp)
                )
            )
            for coefficient in coefficients:
                if (term.group.name, coefficient.display_name) in seen_coefficients:
                    message = (
                        f"{coefficient.display_name!r} already varies over {term.group.name!r}."
                    )
                    raise FormulaError(message, call.span)
                seen_coefficients.add((term.group.name, coefficient.display_name))
            terms[key] = replace(term, coefficients=term.coefficients + coefficients)
            _check_size(terms[key], call, model_frame.limits)
    return _add_scale_mixtures(list(terms.values()))


def _check_size(term: GroupLevelTerm, call: Call, limits: Limits) -> None:
    coefficient_count, level_count = len(term.coefficients), len(term.group)
    if term.is_correlated and coefficient_count > limits.max_correlated:
        message = f"This group term correlates {coefficient_count:,} coefficients. The limit is"
        raise FormulaError(
            f"{message} {limits.max_correlated:,}.", call.span, "With || they are uncorrelated."
        )
    if coefficient_count * level_count > limits.max_group_effects:
        message = (
            f"This group term has {coefficient_count:,} effects for each of {level_count:,} levels."
        )
        message += f" The limit is {limits.max_group_effects:,} in all."
        raise FormulaError(message, call.span)


def _add_scale_mixtures(terms: list[GroupLevelTerm]) -> list[Term]:
    """Add a scale mixture for each group with Student-t terms, which share it, as in brms."""
    mixtures: dict[str, StudentScaleMixture] = {}
    student_terms = [term for term in terms if term.call.dist == "student"]
    for term in student_terms:
        mixture = mixtures.get(term.group.name, StudentScaleMixture(term.number, term.group, ()))
        affected_parameters = tuple(
            dict.fromkeys(mixture.affected_parameters + term.model_parameters)
        )
        mixtures[term.group.name] = replace(mixture, affected_parameters=affected_parameters)
    linked_terms = (
        replace(term, scale_mixture=mixtures[term.group.name]) if term in student_terms else term
        for term in terms
    )
    return [*linked_terms, *mixtures.values()]
