"""Unordered categorical responses: one label per row, or one column per category."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from formulastan.arrays import Array
from formulastan.design.expressions import Expression
from formulastan.design.frames import reject_rows
from formulastan.design.levels import (
    as_factor,
    check_level_count,
    compute_level_codes,
    format_level,
)
from formulastan.design.model_frame import ModelFrame
from formulastan.errors import DataError, FormulaError, format_names, suggest_name
from formulastan.families.responses import (
    MAX_CATEGORIES,
    ResponseType,
    is_numeric,
    read_integers,
    warn_dropped_categories,
)
from formulastan.formula.syntax import Call, Name, find_names, is_call

_SIMPLEX_TOLERANCE = 1e-8  # Stan's tolerance for the sum of a simplex.


@dataclass(frozen=True)
class CategoricalResponse(ResponseType):
    """One category for each row, coded from 1."""

    has_category_axis = True
    refcat: Any = None
    """The requested reference category. None selects the first, and NaN selects no reference."""

    @property
    def option_names(self) -> tuple[str, ...]:
        return ("refcat",)

    def with_options(self, **options: Any) -> Self:
        return replace(self, **options)

    @property
    def reference(self) -> int:
        """The 1-based index of the reference category, or 0 if there is none."""
        if self.refcat is None:
            return 1
        if pd.isna(self.refcat) is True:
            return 0
        if (category := format_level(self.refcat)) not in self.categories:
            message = f"The refcat {category!r} is not a category of the response."
            raise DataError(message, hint=suggest_name(category, self.categories))
        return self.categories.index(category) + 1

    @property
    def codes(self) -> Array:
        return np.arange(1.0, len(self.categories) + 1)

    def fit_encoding(self, expression: Expression, model_frame: ModelFrame) -> Self:
        values = expression.evaluate(model_frame.frame)
        check_level_count(
            values, expression.source_node, model_frame.drop_unused_levels, MAX_CATEGORIES
        )
        factor = as_factor(values, model_frame.drop_unused_levels)
        all_categories = as_factor(values, drop_unused=False).categories
        if unseen := [category for category in all_categories if category not in factor.categories]:
            warn_dropped_categories(expression, unseen)
        is_integer = is_numeric(values) and values.dtype != bool and not (values % 1).any()
        response = replace(self, categories=tuple(factor.categories), is_integer=bool(is_integer))
        return response._validate_category_count(expression)

    def encode(self, expression: Expression, frame: pd.DataFrame) -> Array:
        indices = compute_level_codes(
            expression.evaluate(frame), self.categories, frame, expression.source_node
        )
        return (indices + 1).astype(float)

    def describe(self) -> str:
        reference = self.reference and f"; the reference is {self.categories[self.reference - 1]}"
        return ", ".join(self.categories) + (reference or "")

    def _validate_category_count(self, expression: Expression) -> Self:
        if not 2 <= len(self.categories) <= MAX_CATEGORIES:
            raise DataError(
                f"The response {str(expression)!r} has the categories "
                f"{format_names(self.categories)}, "
                f"but needs from 2 to {MAX_CATEGORIES:,}.",
                hint="For one proportion or one count, use beta or binomial." * self.has_columns,
            )
        return self


@dataclass(frozen=True)
class MatrixResponse(CategoricalResponse):
    """A response of the form `cbind(a, b, c)`, with one column per category."""

    has_columns = True

    def fit_encoding(self, expression: Expression, model_frame: ModelFrame) -> Self:
        node = expression.source_node
        if not is_call(node, "cbind"):
            hint = "Write cbind(a, b, c) ~ ... For one column of labels, use categorical."
            message = f"This family needs a column for each category; got `{node}`."
            raise FormulaError(message, node.span, hint)
        for unnamed in (argument for argument in node.arguments if not isinstance(argument, Name)):
            hint = f"Write cbind(..., name = {unnamed})."
            message = f"cbind(): the category `{unnamed}` needs a name."
            raise FormulaError(message, unnamed.span, hint)
        categories = (*(name.text for name in find_names(*node.arguments)), *dict(node.keywords))
        if len(set(categories)) < len(node.children):
            raise FormulaError(f"Two categories in `{node}` have the same name.", node.span)
        return replace(self, categories=categories)._validate_category_count(expression)


@dataclass(frozen=True)
class CountMatrix(MatrixResponse):
    """Counts per category, which sum to `trials` in each row."""

    is_count = True

    def encode(self, expression: Expression, frame: pd.DataFrame) -> Array:
        try:
            return np.column_stack(
                [read_integers(column, frame, 0) for column in _iter_columns(expression)]
            )
        except DataError as error:
            error.hint = "For proportions that add up to 1, use dirichlet or logistic_normal."
            raise

    def check_additions(
        self,
        arrays: Mapping[str, Array],
        expressions: Mapping[str, Expression],
        frame: pd.DataFrame,
    ) -> None:
        if "trials" in arrays:
            y, totals = expressions["y"], arrays["y"].sum(axis=1)
            problem = (
                f"The columns of {y} must add up to the trials, {str(expressions['trials'])!r}"
            )
            reject_rows(frame, totals != arrays["trials"], totals, problem, y.source_node.span)


@dataclass(frozen=True)
class SimplexResponse(MatrixResponse):
    """Positive proportions per category, which sum to 1 in each row."""

    def encode(self, expression: Expression, frame: pd.DataFrame) -> Array:
        proportions = np.column_stack(
            [column.evaluate_vector(frame) for column in _iter_columns(expression)]
        )
        is_counts = (proportions >= 0).all() and not (proportions % 1).any()
        hint = "For counts, use multinomial or dirichlet_multinomial." if is_counts else None
        for column, column_values in zip(_iter_columns(expression), proportions.T, strict=True):
            problem = f"{str(column)!r} must hold numbers above 0"
            reject_rows(
                frame, column_values <= 0, column_values, problem, column.source_node.span, hint
            )
        totals, problem = proportions.sum(axis=1), f"The columns of {expression} must add up to 1"
        hint = hint or "Divide each by their sum."
        reject_rows(
            frame,
            abs(totals - 1) > _SIMPLEX_TOLERANCE,
            totals,
            problem,
            expression.source_node.span,
            hint,
        )
        return proportions


@dataclass(frozen=True)
class SimplexWithoutReference(SimplexResponse):
    """Proportions for which every category has a parameter."""

    refcat: Any = np.nan

    @property
    def option_names(self) -> tuple[str, ...]:
        return ()


def _iter_columns(expression: Expression) -> Iterator[Expression]:
    """Yield the expression of each argument of `cbind()`."""
    assert isinstance(expression.source_node, Call) and isinstance(expression.frozen_node, Call)
    for node, frozen in zip(
        expression.source_node.children, expression.frozen_node.children, strict=True
    ):
        yield replace(expression, source_node=node, frozen_node=frozen)
