"""A non-linear formula: a parameter's predictor as an expression of other parameters."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any, Self

import numpy as np
import pandas as pd

from formulastan.arrays import Array, StanData
from formulastan.design.model_frame import ModelFrame
from formulastan.design.nonlinear_expression import NonlinearExpression
from formulastan.errors import FormulaError, UnsupportedError
from formulastan.families.likelihood import EvaluationContext
from formulastan.families.links import Link, substitute_inverse_links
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
from formulastan.terms.effects import Effect
from formulastan.terms.model_parameter import ModelParameter
from formulastan.terms.protocols import Plottable
from formulastan.terms.special import find_special_calls
from formulastan.terms.term import SingleParameterTerm
from formulastan.user_stan.functions import VectorizedStanFunction


@dataclass(frozen=True, eq=False)
class NonlinearEffect(Effect):
    """An expression of its columns and of previously computed parameters."""

    expression: NonlinearExpression = field(default_factory=NonlinearExpression)

    @property
    def variables(self) -> dict[str, str]:
        return dict.fromkeys(self.expression.constants, "data real")

    @property
    def column_names(self) -> dict[str, str]:
        """Maps the name of each column in its expression to the name in Stan."""
        return dict(zip(self.expression.covariates, self.columns, strict=True))

    def is_row_varying(self, vectors: Collection[str]) -> bool:
        dependencies = {name.text for name in find_names(*self.expression.nodes)}
        return (
            bool(self.columns or dependencies & {*vectors}) or self.expression.has_vector_functions
        )

    def qualify_names(self, names: Mapping[str, str]) -> Self:
        replacements = {name: Name(new_name) for name, new_name in names.items()}
        nodes = [substitute(node, replacements) for node in self.expression.nodes]
        return replace(
            super().qualify_names(names), expression=replace(self.expression, nodes=nodes)
        )

    def build_stan_node(
        self, links: Mapping[str, Link], vectors: Collection[str], row_count_name: str
    ) -> Node:
        """Build its Stan expression, broadcasting scalar arguments of whole-vector functions."""

        def broadcast_arguments(node: Node) -> Node:
            if not isinstance(node, Call):
                return node
            children = [broadcast_arguments(child) for child in node.children]
            if isinstance(
                function := self.expression.functions.get(node.function), VectorizedStanFunction
            ):
                children = [
                    Call("rep_vector", (child, Name(row_count_name)))
                    if argument.varies and not {name.text for name in find_names(child)} & row_names
                    else child
                    for child, argument in zip(children, function.arguments, strict=True)
                ]
            return node.with_children(children)

        row_names = {*vectors, *self.column_names, row_count_name}
        return broadcast_arguments(self.build_node(links))

    def build_node(self, links: Mapping[str, Link]) -> Node:
        """Build its expression in terms of the linear predictors, applying inverse `links`."""
        return substitute_inverse_links(self.expression.nodes[0], links)

    def predict(self, coefficients: Any, context: EvaluationContext) -> Array:
        columns = {local_name: self.columns[name] for local_name, name in self.column_names.items()}
        names = {**context.arrays, **columns}
        return np.asarray(self.expression.evaluate(self.build_node(context.links), names), float)


@dataclass(frozen=True, eq=False)
class NonlinearTerm(Plottable, SingleParameterTerm):
    """The whole right-hand side of a non-linear formula."""

    template = "terms/nonlinear.stan.jinja"
    model_parameter: ModelParameter
    expression: NonlinearExpression

    @classmethod
    def build(
        cls,
        parameter: ModelParameter,
        formula: Node,
        parameters: Mapping[str, str],
        model_frame: ModelFrame,
    ) -> Self:
        loop = parameter.formula_options.loop
        expression = NonlinearExpression.build(
            [formula], parameters, model_frame, parameter.suffix, loop
        )
        if expression.has_vector_functions and expression.requires_loop:
            message = "With loop=False, conditions cannot be mixed with functions of whole vectors."
            raise UnsupportedError(message, formula.span)
        return cls(parameter, expression)

    @property
    def has_row_interactions(self) -> bool:
        return self.expression.has_vector_functions

    def get_data_columns(self) -> list[Name]:
        return self.expression.dependencies

    def get_effect_variables(self) -> dict[str, list[Name]]:
        column_sets = (
            column_set
            for size in (1, 2)
            for column_set in combinations(self.get_data_columns(), size)
        )
        return {
            ":".join(name.text for name in column_set): list(column_set)
            for column_set in column_sets
        }

    def get_stan_data(self) -> StanData:
        return dict(self.expression.constants)

    def build_effects(self, frame: pd.DataFrame) -> list[Effect]:
        columns = self.expression.compute_covariates(frame)
        return [
            NonlinearEffect(self.model_parameter, "", columns=columns, expression=self.expression)
        ]


def reject_linear_terms(formula: Node, functions: Collection[str], model_frame: ModelFrame) -> None:
    """Raise an error if `formula` has a special predictor or a call of the term `functions`."""
    for call in find_special_calls([formula]):
        hint = f"Give it a parameter of its own, as in a ~ 0 + {call}."
        raise UnsupportedError(f"{call.function}() needs a linear formula.", call.span, hint)
    for node in walk(formula):
        if _is_linear_formula_term(node, functions, model_frame):
            hint = "Put it in the formula of one of the parameters."
            raise FormulaError("A non-linear formula cannot hold this term.", node.span, hint)


def _is_linear_formula_term(
    node: Node, functions: Collection[str], model_frame: ModelFrame
) -> bool:
    """Above all, detect `(1 | g)`, which would otherwise evaluate as a logical or and add 1."""
    if is_call(node, "|", "||"):
        lhs, rhs = node.arguments
        column = model_frame.frame.get(rhs.text) if isinstance(rhs, Name) else None
        return isinstance(lhs, Literal) or (column is not None and not column.isin([0, 1]).all())
    return is_call(node, *{*functions} - {*model_frame.stanvars.list_declared_names("functions")})
