"""The terms and columns of a linear formula's right-hand side, found without reading any row."""

from collections.abc import Iterable
from dataclasses import replace

import pandas as pd

from formulastan.design.expressions import substitute_constants
from formulastan.design.group_calls import strip_non_columns
from formulastan.errors import UnsupportedError
from formulastan.formula.algebra import TermList, expand_terms
from formulastan.formula.syntax import Name, Node, find_names, is_call, walk
from formulastan.limits import DEFAULT_LIMITS, Limits
from formulastan.terms.autocor import strip_matrix_argument

_UNSUPPORTED_FUNCTIONS = ("te", "ti")


def expand_rhs(
    rhs: Node, columns: pd.Index, responses: list[Name], limits: Limits = DEFAULT_LIMITS
) -> TermList:
    """Expand `rhs` into terms. `.` stands for the `columns` that are not in `responses`."""
    _reject_unsupported(rhs)
    dot_columns = [column for column in columns if Name(column) not in responses]
    term_list = expand_terms(substitute_constants(rhs, columns), dot_columns, limits)
    legacy_intercept = (Name("intercept"),)  # brms still takes this spelling.
    if term_list.has_intercept or "intercept" in columns or legacy_intercept not in term_list.terms:
        return term_list
    terms = tuple(
        (Name("Intercept"),) if term == legacy_intercept else term for term in term_list.terms
    )
    return TermList(False, terms, intercept_name="intercept")


def find_data_columns(term_lists: Iterable[TermList]) -> list[Name]:
    """Return the data columns that `term_lists` refer to."""
    nodes: list[Node] = []
    for term_list in term_lists:
        for term in term_list.terms:
            if term != (Name("Intercept"),) or term_list.has_intercept:
                nodes += (
                    _strip_xt_argument(strip_non_columns(strip_matrix_argument(node)))
                    for node in term
                )
    return find_names(*nodes)


def _reject_unsupported(rhs: Node) -> None:
    for node in walk(rhs):
        if is_call(node, *_UNSUPPORTED_FUNCTIONS):
            raise UnsupportedError(f"{node.function}() is not supported.", node.span)


def _strip_xt_argument(node: Node) -> Node:
    """Remove a smooth's `xt` argument, whose names refer to `data2` rather than to columns."""
    if is_call(node, "s", "t2"):
        return replace(node, keywords=tuple(pair for pair in node.keywords if pair[0] != "xt"))
    return node
