"""Expressions of columns, with statistics of the training data frozen into them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from formulastan.arrays import Array
from formulastan.design.frames import reject_rows
from formulastan.design.levels import as_factor, compute_level_codes
from formulastan.design.transforms import R_FUNCTIONS, SUMMARY_FUNCTIONS, TRANSFORM_FITTERS
from formulastan.errors import DataError, FormulaError
from formulastan.formula.evaluate import evaluate
from formulastan.formula.syntax import Call, Literal, Name, Node, find_names, substitute

_CONSTANTS = {"T": True, "F": False, "pi": np.pi}


def substitute_constants(node: Node, columns: Collection[str]) -> Node:
    """Substitute R's constants for `T`, `F` and `pi`, unless they are in `columns`."""
    constants = {
        name: Constant(value, name=name)
        for name, value in _CONSTANTS.items()
        if name not in columns
    }
    return substitute(node, constants)


@dataclass(frozen=True)
class Constant(Literal):
    """A value that prints as its name."""

    name: str = ""

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class Expression:
    """An expression whose value in a row depends only on that row, in training or new data."""

    source_node: Node
    frozen_node: Node
    levels: dict[str, pd.Categorical]
    """For each factor column in the expression, an empty categorical with its training levels."""

    @classmethod
    def build(cls, node: Node, frame: pd.DataFrame) -> Self:
        if not isinstance(node, Call):
            return cls(node, node, {})
        columns = {name.text: _to_values(frame[name.text]) for name in find_names(node)}
        levels = {
            name: values[:0]
            for name, values in columns.items()
            if isinstance(values, pd.Categorical)
        }
        return cls(node, _freeze(node, columns), levels)

    def __str__(self) -> str:
        return (
            self.source_node.text if isinstance(self.source_node, Name) else str(self.source_node)
        )

    def evaluate(self, frame: pd.DataFrame, require_finite: bool = True) -> Any:
        """Return each row's value, as a numeric vector or matrix, booleans, text or a factor."""
        columns = {
            name.text: self._get_column(name, frame) for name in find_names(self.frozen_node)
        }
        values = evaluate(self.frozen_node, columns, R_FUNCTIONS)
        if not columns and np.ndim(values) == 0:
            values = np.full(len(frame), values)
        if np.shape(values)[:1] != (len(frame),):
            raise FormulaError(
                f"{self} does not give one value for each row.", self.source_node.span
            )
        is_float = values.dtype == float
        undefined = (~np.isfinite(values) if is_float else pd.isna(values)).reshape(len(frame), -1)
        if undefined.any() and (require_finite or not is_float):
            input_rows = frame[list(columns)].to_dict("records") or [{}] * len(frame)
            problem = f"{self} {'is infinite or undefined' if is_float else 'has no such level'}"
            reject_rows(frame, undefined.any(axis=1), input_rows, problem, self.source_node.span)
        return values

    def evaluate_matrix(self, frame: pd.DataFrame, require_finite: bool = True) -> Array:
        """Return floats with shape (row_count, column_count)."""
        values = self.evaluate(frame, require_finite)
        if isinstance(values, pd.Categorical) or values.dtype.kind not in "biuf":
            problem = f"{str(self)!r} must hold numbers, not text or categories"
            is_non_numeric = pd.to_numeric(pd.Series(values, dtype=object), errors="coerce").isna()
            is_invalid = is_non_numeric if is_non_numeric.any() else np.ones(len(frame), dtype=bool)
            reject_rows(frame, is_invalid, values, problem, self.source_node.span)
        return np.asarray(values, dtype=float).reshape(len(frame), -1)

    def evaluate_vector(self, frame: pd.DataFrame, require_finite: bool = True) -> Array:
        numbers = self.evaluate_matrix(frame, require_finite)
        if numbers.shape[1] != 1:
            raise DataError(f"{self} must be a single column.", self.source_node.span)
        return numbers[:, 0]

    def _get_column(self, name: Name, frame: pd.DataFrame) -> Any:
        if (prototype := self.levels.get(name.text)) is None:
            return _to_values(frame[name.text])
        codes = compute_level_codes(frame[name.text], list(prototype.categories), frame, name)
        return pd.Categorical.from_codes(codes, dtype=prototype.dtype)


def _to_values(column: pd.Series) -> Any:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return as_factor(column, drop_unused=False)
    if pd.api.types.is_numeric_dtype(column.dtype):
        return column.to_numpy(float, na_value=np.nan) if column.hasnans else column.to_numpy()
    return column.to_numpy(object)


def _freeze(node: Node, columns: dict[str, Any]) -> Node:
    """Inline training statistics: `x - mean(x)` becomes `x - 3.2`, and `scale(x)` gets `center`."""
    if not isinstance(node, Call):
        return node
    node = node.with_children([_freeze(child, columns) for child in node.children])
    if node.function in SUMMARY_FUNCTIONS:
        return Literal(evaluate(node, columns, R_FUNCTIONS))
    if node.function in TRANSFORM_FITTERS:
        values = [Literal(evaluate(child, columns, R_FUNCTIONS)) for child in node.children]
        state = evaluate(node.with_children([*values]), {}, TRANSFORM_FITTERS)
        first_argument = node.arguments[0] if node.arguments else dict(node.keywords)["x"]
        keywords = tuple((key, Literal(value)) for key, value in state.items())
        return replace(node, arguments=(first_argument,), keywords=keywords)
    return node


def evaluate_option(arguments: Mapping[str, Node], name: str, default: Any) -> Any:
    """Evaluate the constant argument `name`, or return `default` if it is absent."""
    return evaluate(arguments[name], {}, R_FUNCTIONS) if name in arguments else default
