"""Formula updates such as ". ~ . + x", in which `.` stands for that side of the old formula."""

from dataclasses import replace
from typing import Any

from formulastan.errors import FormulaError, suggest_name, warn
from formulastan.formula.algebra import expand_terms
from formulastan.formula.brms_formula import (
    Formula,
    MultivariateFormula,
    join_nodes,
    substitute_dot,
)
from formulastan.formula.constructors import FormulaLike, acformula, bf, mvbf, split_formula
from formulastan.formula.syntax import (
    Call,
    Literal,
    Name,
    Node,
    find_names,
    is_call,
    substitute,
    walk,
)
from formulastan.terms.autocor import RESIDUAL_FUNCTIONS
from formulastan.validation import validate_choice

_DOT = Name(".")


def apply_formula_change(
    old: Formula | MultivariateFormula, change: Any
) -> Formula | MultivariateFormula:
    """Apply `change` to the response that it names, or to every response if it names none."""
    if isinstance(old, Formula):
        if isinstance(change, MultivariateFormula):
            raise FormulaError("update() cannot add a response.", hint="Call brm().")
        return _update_response_formula(old, change)
    if not isinstance(change, Formula | MultivariateFormula):
        change = (
            bf(change)
            if split_formula(change)[0]
            else Formula(None, {"mu": split_formula(change)[1]})
        )
    members = {member.name: replace(member, family=None) for member in old.members}
    for member_change in change.members:
        applies_to_all = (
            _DOT in find_names(member_change.lhs) if member_change.lhs else not member_change.resp
        )
        for name in (
            members
            if applies_to_all
            else [validate_choice(member_change.name, members, "response")]
        ):
            members[name] = _update_response_formula(members[name], member_change)
    rescor = change.rescor if isinstance(change, MultivariateFormula) else None
    return mvbf(*members.values(), rescor=old.rescor if rescor is None else rescor)


def replace_autocor(
    formula: Formula | MultivariateFormula, autocor: FormulaLike
) -> Formula | MultivariateFormula:
    """Replace the autocorrelation terms of every response, inside or beside its formula."""
    members = []
    for member in formula.members:
        dpars = {name: rhs for name, rhs in member.dpars.items() if name != "autocor"}
        if isinstance(rhs := dpars.get("mu"), Node) and not member.get_options("mu").nl:
            for call in [node for node in walk(rhs) if is_call(node, *RESIDUAL_FUNCTIONS, "car")]:
                rhs = dpars["mu"] = _update_linear_rhs(rhs, Call("-", (_DOT, call)))
        members.append(replace(member, dpars=dpars).merge(acformula(autocor)))
    return (
        replace(formula, members=tuple(members))
        if isinstance(formula, MultivariateFormula)
        else members[0]
    )


def _update_response_formula(old: Formula, change: Any) -> Formula:
    """Apply `change` to one response. Parameters that it does not mention keep their formulas."""
    assert old.lhs is not None
    if not isinstance(change, Formula):
        lhs, rhs = split_formula(change)
        change = Formula(lhs, {"mu": rhs})
    options = Formula(options=old.options).merge(Formula(options=change.options)).options
    new = Formula(_update_lhs(old.lhs, change.lhs or _DOT), {}, change.family, options)
    rhs_by_parameter = {
        name: (_update_nonlinear_rhs if new.get_options(name).nl else _update_linear_rhs)(
            old.dpars.get(name), rhs
        )
        for name, rhs in change.dpars.items()
    }
    return replace(
        new,
        dpars={name: rhs for name, rhs in old.dpars.items() if name not in change.params}
        | rhs_by_parameter,
        params={name: param for name, param in old.params.items() if name not in rhs_by_parameter}
        | change.params,
    )


def _update_nonlinear_rhs(old: Node | float | None, new: Node | float) -> Node | float:
    """Substitute the parenthesized expression `old` for `.` in the non-linear formula `new`."""
    if isinstance(new, float) or not isinstance(old, Node):
        return new
    return old if new == _DOT else substitute(new, {".": Call("(", (old,))})


def _update_lhs(old: Node, new: Node) -> Node:
    """Update a left-hand side. In `log(.)`, the dot is the response without its addition terms."""
    (old_response, old_additions), (response, new_additions) = (
        _split_lhs(old),
        _split_lhs(new),
    )
    if _DOT not in find_names(new):
        if (
            old_additions and not new_additions
        ):  # As in brms, naming the response removes the addition terms.
            warn(
                f"The new formula drops {join_nodes('+', old_additions)}, "
                "since it names the response. "
                "To keep addition terms, write . for the response, or write them again."
            )
        return new
    response = substitute(
        response,
        {
            ".": Call("(", (old_response,))
            if _needs_parentheses(old_response, response)
            else old_response
        },
    )
    replaced_functions = [
        addition.function for addition in new_additions if isinstance(addition, Call)
    ]
    additions = [
        *(addition for addition in old_additions if not is_call(addition, *replaced_functions)),
        *new_additions,
    ]
    return Call("|", (response, join_nodes("+", additions))) if additions else response


def _needs_parentheses(inner: Node, outer: Node) -> bool:
    """Return whether `inner` needs parentheses when it is substituted into `outer`."""
    return isinstance(inner, Call) and inner.is_operator and outer != _DOT


def _split_lhs(lhs: Node) -> tuple[Node, tuple[Node, ...]]:
    if not is_call(lhs, "|"):
        return lhs, ()
    response, additions = lhs.arguments
    return response, additions.arguments if is_call(additions, "+") else (additions,)


def _update_linear_rhs(old: Node | float | None, new: Node | float) -> Node | float:
    """Update a linear right-hand side, and return it as a sum of terms."""
    if isinstance(new, float) or _DOT not in find_names(new):
        return new
    if new == _DOT and old is not None:
        return old
    substituted = substitute_dot(old if isinstance(old, Node) else Literal(1.0), new)
    _check_removals(new, substituted)
    term_list = expand_terms(substituted)
    terms = [join_nodes(":", [*map(_parenthesize_group_term, term)]) for term in term_list.terms]
    if not term_list.has_intercept or not terms:
        terms.insert(0, Literal(float(term_list.has_intercept)))
    return join_nodes("+", terms)


def _check_removals(new: Node, substituted: Node) -> None:
    """Reject `. - x` if `x` is not a term. R ignores it, and so fits the same model again."""
    if not (is_call(new, "+", "-") and is_call(substituted, "+", "-")):
        return
    _check_removals(new.arguments[0], substituted.arguments[0])
    if new.function == "-" and len(new.arguments) == 2:
        present, removed = (_get_term_labels(side) for side in substituted.arguments)
        if removed and not removed.keys() & present.keys():
            text = str(new.arguments[1])
            hint = suggest_name(text, present.values())
            raise FormulaError(f"There is no term {text!r} to remove.", new.arguments[1].span, hint)


def _get_term_labels(rhs: Node) -> dict[frozenset[Node], str]:
    """Map each term of `rhs`, as a set of variables, to its label."""
    return {frozenset(term): ":".join(map(str, term)) for term in expand_terms(rhs).terms}


def _parenthesize_group_term(variable: Node) -> Node:
    return Call("(", (variable,)) if is_call(variable, "|", "||") else variable
