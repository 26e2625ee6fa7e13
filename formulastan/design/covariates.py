"""The covariates and the `by` variable of smooths and Gaussian processes."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from formulastan.arrays import Array
from formulastan.design.expressions import Expression
from formulastan.design.levels import compute_level_codes
from formulastan.design.matrix import DesignSpec, Variable
from formulastan.design.model_frame import ModelFrame
from formulastan.design.names import format_coefficient_name, make_unique
from formulastan.errors import DataError
from formulastan.formula.syntax import Call, Name, Node, drop_null_argument
from formulastan.limits import check_matrix_size


def build_covariate(node: Node, training: ModelFrame) -> Variable:
    """Build a one-column or factor variable. As in brms, transforms use only complete rows."""
    variable = Variable.build(node, replace(training, unfiltered_frame=training.frame))
    if not variable.levels and len(variable.suffixes) > 1:
        raise DataError(f"{node} must be a single column.", node.span)
    return variable


def build_numeric_covariate(node: Node, training: ModelFrame) -> Variable:
    """Build a numeric variable. Booleans become 0 and 1; a factor raises when evaluated."""
    return Variable(Expression.build(node, training.frame), ("",))


def compute_points(covariates: list[Variable], frame: pd.DataFrame) -> Array:
    """Return an array of shape (row_count, covariate_count). Factors give zero-based codes."""
    points = np.empty((len(frame), len(covariates)))
    for column, covariate in zip(points.T, covariates, strict=True):
        if covariate.levels:
            values = covariate.expression.evaluate(frame)
            column[:] = compute_level_codes(
                values, covariate.levels, frame, covariate.expression.source_node
            )
        else:
            column[:] = covariate.expression.evaluate_vector(frame)
    return points


def build_dependency_design(variables: list[Variable]) -> DesignSpec:
    """Return a design that serves only to list the columns and factors in `variables`."""
    return DesignSpec((tuple((variable, True) for variable in variables),), ())


@dataclass(frozen=True, eq=False)
class ByVariable:
    """The `by` variable, which weights each copy of a function. If absent there is one copy."""

    variables: list[Variable]
    names: tuple[str, ...] = ("",)
    coding: Array | None = None
    """For a factor, the weights with shape (level_count, copy_count)."""

    @classmethod
    def build(cls, node: Node | None, training: ModelFrame) -> Self:
        if (node := drop_null_argument(node)) is None:
            return cls([])
        variable = build_covariate(node, training)
        check_matrix_size(
            len(training.frame), len(variable.levels), "Use a factor with fewer levels."
        )
        coding = np.eye(len(variable.levels)) if variable.levels else None
        return cls(
            [variable],
            _format_copy_names(variable.get_column_names(all_levels=bool(variable.levels))),
            coding,
        )

    @property
    def is_numeric(self) -> bool:
        return bool(self.variables) and self.coding is None

    def select_copies(self, copies: slice) -> Self:
        coding = None if self.coding is None else self.coding[:, copies]
        return replace(self, names=self.names[copies], coding=coding)

    def to_contrasts(self) -> Self:
        """Recode a factor as one copy shared by all levels and one copy for each contrast."""
        if self.coding is None:
            return self
        (factor,) = self.variables
        assert factor.contrasts is not None
        names = _format_copy_names(
            [f"{factor.expression}Intercept", *factor.get_column_names(all_levels=False)]
        )
        coding = np.column_stack([np.ones(len(factor.levels)), factor.contrasts])
        return replace(self, names=names, coding=coding)

    def compute_weights(self, frame: pd.DataFrame) -> Array:
        """Return the weights with shape (row_count, copy_count)."""
        values: Array = compute_points(self.variables, frame).prod(axis=1, keepdims=True)
        return values if self.coding is None else self.coding[values[:, 0].astype(np.intp)]


def _format_copy_names(names: list[str]) -> tuple[str, ...]:
    return make_unique(map(format_coefficient_name, names))


def build_term_names(calls: list[tuple[str, Call]]) -> list[str]:
    """Name each (parameter, call) pair uniquely within its parameter: `s(x, z)` is `sxz`."""
    names, name_counts = [], Counter[tuple[str, str]]()
    for parameter, call in calls:
        argument_texts = (
            node.text if isinstance(node, Name) else str(node) for node in call.arguments
        )
        name = format_coefficient_name(call.function + "".join(argument_texts))
        key = parameter, name + format_coefficient_name(str(dict(call.keywords).get("by", "")))
        names.append(f"{name}.{name_counts[key]}" if name_counts[key] else name)
        name_counts[key] += 1
    return names
