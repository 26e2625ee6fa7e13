"""Calls that meant something else in the releases that wrote formats 1 and 2.

Format 3 records their meanings in the formula's text, with two annotations:

- `.fitted_as(original, meaning)`;
- `.beyond_subset::term(...)`, for a term that ignores its response's `subset()` when it is built.
"""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Self

import pandas as pd

from formulastan.design.expressions import Expression, substitute_constants
from formulastan.design.levels import format_level
from formulastan.design.transforms import SUMMARY_FUNCTIONS, TRANSFORM_FITTERS
from formulastan.errors import UnsupportedError
from formulastan.families.lhs import get_subset_node
from formulastan.formula.brms_formula import Formula, MultivariateFormula
from formulastan.formula.parser import parse
from formulastan.formula.syntax import Call, Literal, Node, find_names, is_call, substitute, walk
from formulastan.terms.special import SPECIAL_PREDICTORS, find_special_calls

type AnyFormula = Formula | MultivariateFormula

_FITTED_AS = ".fitted_as"
_BEYOND_SUBSET = ".beyond_subset::"
_STATEFUL_TRANSFORMS = (*SUMMARY_FUNCTIONS, *TRANSFORM_FITTERS)
_TERM_CONTAINERS = ("cs", "gr", "mm")


def annotate_format_2(
    formula: AnyFormula, unfiltered_frame: pd.DataFrame, fitted_rows: pd.DataFrame
) -> AnyFormula:
    """Annotate a formula of formats 1 and 2 as format 3 does."""

    def annotate(node: Node, member: Formula, parameter: str) -> Node:
        assert member.lhs is not None
        has_subset = bool(get_subset_node(member.lhs))
        # The offset of a univariate model never read the rows outside the subset.
        terms = ("cs", "offset") if formula.members[1:] else ("cs",)
        is_stan = member.get_options(parameter).nl or parameter in member.params
        context = _Context(
            unfiltered_frame, fitted_rows, has_subset, terms * has_subset, is_stan, is_stan
        )
        return context.annotate(node)

    return _map_expressions(formula, annotate)


def remove_annotations(formula: AnyFormula) -> AnyFormula:
    """Return the formula as the user wrote it."""
    return _map_expressions(formula, lambda node, *_: _resolve_annotations(node, use_meaning=False))


def apply_annotations(formula: AnyFormula) -> AnyFormula:
    """Return a formula whose calls compute their old meanings. See `_AliasedCall`."""
    return _map_expressions(formula, lambda node, *_: _resolve_annotations(node, use_meaning=True))


def describe_annotations(formula: AnyFormula) -> Iterator[str]:
    for node in (node for member in formula.members for node in _walk_formula(member)):
        if is_call(node, _FITTED_AS):
            original, meaning = (
                _resolve_annotations(part, use_meaning=False) for part in node.arguments
            )
            yield f"{original} meant {str(meaning)[:200]}"
        elif _ignores_subset(node):
            yield (
                f"{_resolve_annotations(node, use_meaning=False)} was fitted on rows outside the "
                "subset"
            )


def has_subset_annotation(formula: Formula, function: str) -> bool:
    """Return whether a call of `function` has the annotation `.beyond_subset`."""
    return any(is_call(node, function) and _ignores_subset(node) for node in _walk_formula(formula))


@dataclass(frozen=True, kw_only=True)
class _AliasedCall(Call):
    """A call that prints as `source_node`, so that coefficients keep their names and priors.

    It exists only while the model is built: `deepcopy` of the model replaces each with a `Call`.
    """

    source_node: Node
    dependencies: tuple[Node, ...]
    """The columns of `source_node`. Their missing values dropped rows even if they were unused."""

    @property
    def children(self) -> tuple[Node, ...]:
        return *super().children, *self.dependencies

    def with_children(self, children: list[Node]) -> Call:
        child_count = len(super().children)
        aliased = replace(self, dependencies=tuple(children[child_count:]))
        return Call.with_children(aliased, children[:child_count])

    def __str__(self) -> str:
        return str(self.source_node)

    def __deepcopy__(self, memo: dict[int, Any]) -> Node:
        """Return the source node, or a plain `Call` if this one has fitted state as keywords.

        Only `Expression.frozen_node`, which predictions evaluate, has such keywords.
        """
        if not self.keywords:
            return self.source_node
        return Call(self.function, deepcopy(self.arguments, memo), self.keywords, self.span)


def _resolve_annotations(node: Node, use_meaning: bool) -> Node:
    if not isinstance(node, Call):
        return node
    if node.function != _FITTED_AS:
        call = replace(node, package=node.package.removeprefix(_BEYOND_SUBSET))
        return call.with_children(
            [_resolve_annotations(child, use_meaning) for child in call.children]
        )
    original = _resolve_annotations(node.arguments[0], use_meaning=False)
    if not use_meaning:
        return original
    meaning = _resolve_annotations(node.arguments[1], use_meaning=True)
    assert isinstance(meaning, Call)
    return _AliasedCall(
        meaning.function,
        meaning.arguments,
        span=original.span,
        source_node=original,
        dependencies=tuple(find_names(original)),
    )


def _ignores_subset(node: Node) -> bool:
    return isinstance(node, Call) and node.package.startswith(_BEYOND_SUBSET)


def _walk_formula(formula: Formula) -> Iterator[Node]:
    distributions = (param.distribution for param in formula.params.values())
    for expression in (formula.lhs, *formula.dpars.values(), *distributions):
        if isinstance(expression, Call):
            yield from walk(expression)


def _map_expressions(
    formula: AnyFormula, transform: Callable[[Node, Formula, str], Node]
) -> AnyFormula:
    """Call `transform` with each expression, its response's formula and its parameter's name."""

    def map_member(member: Formula) -> Formula:
        dpars = {
            name: rhs if isinstance(rhs, float) else transform(rhs, member, name)
            for name, rhs in member.dpars.items()
        }
        params = {
            name: replace(param, distribution=transform(param.distribution, member, name))
            for name, param in member.params.items()
        }
        lhs = member.lhs and transform(member.lhs, member, "")
        return replace(member, lhs=lhs, dpars=dpars, params=params)

    members = tuple(map(map_member, formula.members))
    return (
        replace(formula, members=members)
        if isinstance(formula, MultivariateFormula)
        else members[0]
    )


@dataclass(frozen=True)
class _Context:
    """The position of a call in a formula of formats 1 and 2."""

    unfiltered_frame: pd.DataFrame
    fitted_rows: pd.DataFrame
    has_subset: bool
    terms_ignoring_subset: tuple[str, ...]
    is_arithmetic: bool
    """False where operators combine terms."""
    is_stan: bool
    """Beside parameters, `max(x, z)` has always been Stan's elementwise function."""
    is_in_stateful_transform: bool = False

    def annotate(self, node: Node) -> Node:
        if not isinstance(node, Call):
            return node
        inner = self._enter_call(node)
        keywords = (replace(inner, is_arithmetic=True).annotate(v) for _, v in node.keywords)
        call = node.with_children([*map(inner.annotate, node.arguments), *keywords])
        if call.function in self.terms_ignoring_subset and self._has_state(call):
            return replace(call, package=_BEYOND_SUBSET + call.package)
        meaning = self._find_old_meaning(call)
        return Call(_FITTED_AS, (node, meaning), span=node.span) if meaning else call

    def _enter_call(self, call: Call) -> Self:
        combines_terms = call.is_operator or is_call(call, *_TERM_CONTAINERS)
        is_arithmetic = self.is_arithmetic or not combines_terms
        is_stan = self.is_stan or (is_arithmetic and bool(find_special_calls([call])))
        is_stateful = is_call(call, *_STATEFUL_TRANSFORMS)
        return replace(
            self,
            terms_ignoring_subset=() if is_call(call, "|", "||") else self.terms_ignoring_subset,
            is_arithmetic=is_arithmetic,
            is_stan=is_stan and not is_call(call, *SPECIAL_PREDICTORS),
            is_in_stateful_transform=self.is_in_stateful_transform or is_stateful,
        )

    def _has_state(self, call: Call) -> bool:
        factors = self.unfiltered_frame.select_dtypes(exclude="number")
        has_levels = any(name.text in factors for name in find_names(call))
        return has_levels or any(is_call(node, *_STATEFUL_TRANSFORMS) for node in walk(call))

    def _find_old_meaning(self, call: Call) -> Node | None:
        if call.function in SUMMARY_FUNCTIONS and not (self.is_stan and call.arguments[1:]):
            return _rewrite_summary(call)
        if call.function == "%in%" and self.is_arithmetic:
            return self._rewrite_membership(call)
        return _rewrite_scale(call) if call.function == "scale" else None

    def _rewrite_membership(self, call: Call) -> Node | None:
        """Restrict the column `z` of `x %in% z` to the fitted rows."""
        subject, table = (
            call.arguments[0],
            substitute_constants(call.arguments[1], self.unfiltered_frame.columns),
        )
        if not find_names(table) or not self.unfiltered_frame.isna().any(axis=None):
            return None
        if self.is_in_stateful_transform or self.has_subset:
            raise UnsupportedError(
                f"{_resolve_annotations(call, False)} now reads incomplete rows too."
            )
        values = Expression.build(
            _resolve_annotations(table, True), self.unfiltered_frame
        ).evaluate(self.fitted_rows)
        labels = dict.fromkeys(map(format_level, values.tolist()))
        return Call("%in%", (subject, Call("c", tuple(map(Literal, labels)))))


def _rewrite_summary(call: Call) -> Node | None:
    """Rewrite a summary such as `max` to read only `x`. A second argument meant `na.rm`."""
    subject = dict(call.keywords).get("x") or next(iter(call.arguments), None)
    has_only_flags = all(str(value) in ("TRUE", "FALSE", "T", "F") for _, value in call.keywords)
    if not subject or (call.arguments == (subject,) and has_only_flags):
        return None
    return Call(call.function, (subject,))


def _rewrite_scale(call: Call) -> Node | None:
    """Rewrite `scale` of a matrix to use one center and one scale for all its columns."""
    if not any(is_call(node, "poly", "bs", "ns") for node in walk(call)):
        return None
    arguments = {"center": Literal(True), "scale": Literal(True)} | call.bind(
        "x", "center", "scale"
    )
    pooled = {"center": "mean(x)", "scale": "sqrt(sum((x - center)^2) / (sum(0 * x + 1) - 1))"}
    for name, text in pooled.items():
        if str(arguments[name]) in ("TRUE", "T"):
            arguments[name] = substitute(parse(text), arguments)
    return substitute(parse("scale(x, center, scale)"), arguments)
