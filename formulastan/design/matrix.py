"""Design matrices, with R's coding and brms's column names."""

import math
from dataclasses import dataclass
from itertools import chain, product
from typing import Any, Self

import numpy as np
import pandas as pd
lazy from formulaic import FactorValues, SimpleFormula
lazy from formulaic.parser.types import Factor, Term

from formulastan.arrays import Array
from formulastan.design.contrasts import choose_contrasts
from formulastan.design.expressions import Expression
from formulastan.design.levels import as_factor, check_level_count, compute_level_codes
from formulastan.design.model_frame import ModelFrame
from formulastan.design.names import format_coefficient_name, make_unique
from formulastan.design.transforms import FACTOR_FUNCTIONS
from formulastan.errors import DataError
from formulastan.formula.algebra import TermList
from formulastan.formula.syntax import Name, Node, find_names, is_call
from formulastan.limits import check_matrix_size

MAX_COLUMNS = 5_000
_TOO_MANY_LEVELS_HINT = "A factor with many levels belongs in a group term, such as (1 | g)."


@dataclass(frozen=True, eq=False)
class Variable:
    """A numeric variable, or a factor with its levels and contrasts."""

    expression: Expression
    suffixes: tuple[str, ...]
    levels: tuple[str, ...] = ()
    contrasts: Array | None = None

    @classmethod
    def build(cls, node: Node, training: ModelFrame) -> Self:
        _precheck_level_count(node, training)
        expression = Expression.build(node, training.unfiltered_frame)
        name, values = str(expression), expression.evaluate(training.frame)
        if not isinstance(values, pd.Categorical) and values.dtype.kind in "iuf":
            width = values.size // len(values)
            return cls(expression, tuple(map(str, range(1, width + 1))) if width > 1 else ("",))
        max_levels = training.limits.max_levels
        check_level_count(
            values, node, training.drop_unused_levels, max_levels, _TOO_MANY_LEVELS_HINT
        )
        factor = as_factor(values, training.drop_unused_levels)
        levels = tuple(factor.categories)
        if len(levels) < 2:
            message = f"The factor {name!r} has one level: every row has {levels[0]!r}"
            raise DataError(f"{message}, from row {training.frame.index[0]} on.", node.span)
        contrasts = choose_contrasts(name, factor, training)
        return cls(expression, tuple(contrasts.columns), levels, contrasts.to_numpy())

    def get_column_names(self, all_levels: bool) -> list[str]:
        return [
            f"{self.expression}{suffix}"
            for suffix in (self.levels if all_levels else self.suffixes)
        ]

    def build_columns(self, frame: pd.DataFrame, all_levels: bool) -> Array:
        if self.contrasts is None:
            return self.expression.evaluate_matrix(frame)
        values = self.expression.evaluate(frame)
        codes = compute_level_codes(values, self.levels, frame, self.expression.source_node)
        return (np.eye(len(self.levels)) if all_levels else self.contrasts)[codes]


def _precheck_level_count(node: Node, training: ModelFrame) -> None:
    """Check the level count under a call such as `factor(x)`, before it sorts and labels them."""
    argument = node
    while is_call(argument, *FACTOR_FUNCTIONS) and argument.arguments:
        argument = argument.arguments[0]
    if isinstance(argument, Name) and argument is not node:
        column, max_levels = training.frame[argument.text], training.limits.max_levels
        check_level_count(column, argument, max_count=max_levels, hint=_TOO_MANY_LEVELS_HINT)


# A variable in one term, and whether it has an indicator for every level instead of contrasts.
_CodedVariable = tuple[Variable, bool]


@dataclass(frozen=True, eq=False)
class DesignSpec:
    """The specification of a design matrix, without the intercept column."""

    terms: tuple[tuple[_CodedVariable, ...], ...]
    names: tuple[str, ...]

    @classmethod
    def build(cls, term_list: TermList, training: ModelFrame) -> Self:
        # brms deparses the terms and parses them again, which reorders variables in their names.
        term_list = term_list.reorder_variables()
        nodes = dict.fromkeys(node for term in term_list.terms for node in term)
        terms = _assign_codings(term_list, {node: Variable.build(node, training) for node in nodes})
        names_by_variable = {
            (variable, all_levels): variable.get_column_names(all_levels)
            for variable, all_levels in set(chain(*terms))
        }
        names = [[names_by_variable[coded] for coded in term] for term in terms]
        if (width := sum(math.prod(map(len, term)) for term in names)) > MAX_COLUMNS:
            message = f"The design would have {width:,} columns. The limit is {MAX_COLUMNS:,}."
            raise DataError(message, hint=_TOO_MANY_LEVELS_HINT)
        check_matrix_size(len(training.frame), width, _TOO_MANY_LEVELS_HINT)
        # In R and in formulaic, a term's first variable varies fastest.
        joined = (":".join(parts[::-1]) for term in names for parts in product(*term[::-1]))
        return cls(terms, make_unique(map(format_coefficient_name, joined)))

    @property
    def factors(self) -> list[str]:
        return [
            str(variable.expression)
            for term in self.terms
            for variable, _ in term
            if variable.levels
        ]

    @property
    def dependencies(self) -> list[Name]:
        return find_names(
            *(variable.expression.frozen_node for term in self.terms for variable, _ in term)
        )

    @property
    def interactions(self) -> dict[str, list[Name]]:
        """The data columns that each term depends on, by term label."""
        terms = ([variable.expression for variable, _ in term] for term in self.terms)
        return {
            ":".join(map(str, expressions)): find_names(
                *(expression.frozen_node for expression in expressions)
            )
            for expressions in terms
        }

    def build_matrix(self, frame: pd.DataFrame) -> Array:
        """Build the matrix with formulaic, which receives generated keys and never user text."""
        if not self.terms:
            return np.empty((len(frame), 0))
        coded_variables = dict.fromkeys(coded for term in self.terms for coded in term)
        keys = {coded: f"v{number}" for number, coded in enumerate(coded_variables)}
        context: dict[str, Any] = {
            key: FactorValues(
                dict(enumerate(variable.build_columns(frame, all_levels).T)), kind="numerical"
            )
            for (variable, all_levels), key in keys.items()
        }
        terms = [
            Term(Factor(keys[coded], eval_method="lookup") for coded in term) for term in self.terms
        ]
        matrix = SimpleFormula(terms, _ordering="none").get_model_matrix(
            pd.DataFrame(index=range(len(frame))),
            context=context,
            ensure_full_rank=False,
            na_action="ignore",
            output="numpy",
        )
        return np.array(matrix, dtype=float)


def _assign_codings(
    term_list: TermList, variables: dict[Node, Variable]
) -> tuple[tuple[_CodedVariable, ...], ...]:
    """Apply R's rule: a factor has contrasts if the rest of its term is in an earlier term.

    Without an intercept, the first factor has an indicator column for every level.
    """
    earlier_terms: set[frozenset[Variable]] = {frozenset()}
    needs_intercept = not term_list.has_intercept
    coded_terms = []
    for nodes in term_list.terms:
        term, coded = [variables[node] for node in nodes], []
        for variable in term:
            all_levels = False
            if variable.levels:
                margin = frozenset(term) - {variable}
                is_within = margin in earlier_terms or any(
                    margin <= earlier_term for earlier_term in earlier_terms
                )
                all_levels, needs_intercept = needs_intercept or not is_within, False
            coded.append((variable, all_levels))
        coded_terms.append(tuple(coded))
        earlier_terms.add(frozenset(term))
    return tuple(coded_terms)
