"""The design columns of `s()` and `t2()`: fixed columns, and a block per penalty and copy."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from formulastan.arrays import Array, Indices
from formulastan.design.covariates import (
    ByVariable,
    build_covariate,
    build_numeric_covariate,
    compute_points,
)
from formulastan.design.levels import as_factor, format_level
from formulastan.design.matrix import Variable
from formulastan.design.model_frame import ModelFrame
from formulastan.design.smooth_calls import (
    SMOOTH_ARGUMENTS,
    UNSUPPORTED_ARGUMENTS,
    SmoothCall,
    get_basis_types,
)
from formulastan.design.transforms import R_FUNCTIONS
from formulastan.errors import DataError, FormulaError, error_context
from formulastan.formula.evaluate import evaluate
from formulastan.formula.syntax import Call, Node, is_call
from formulastan.limits import check_matrix_size
from formulastan.smooths.basis import FACTOR_BASES, SmoothBasis
from formulastan.validation import validate_choice

_MIN_DRAW_COUNT = 100


@dataclass(frozen=True, eq=False)
class SmoothSpec:
    """The covariates, `by` variable and fitted basis of a smooth term."""

    covariates: list[Variable]
    groups: list[Variable]
    """The factors of `re` and `fs`. Each combination of levels has separate coefficients."""
    by: ByVariable
    basis: SmoothBasis

    @classmethod
    def build(cls, call: Call, training: ModelFrame) -> Self:
        if not call.arguments:
            raise FormulaError(f"{call.function}() needs a column to smooth over.", call.span)
        with error_context(call.span, f"{call}: "):
            return cls._build(call, training)

    @classmethod
    def _build(cls, call: Call, training: ModelFrame) -> Self:
        nodes = dict(call.keywords)
        for key in nodes:
            validate_choice(
                key,
                SMOOTH_ARGUMENTS[call.function],
                f"argument of {call.function}()",
                UNSUPPORTED_ARGUMENTS,
            )
        by = ByVariable.build(nodes.pop("by", None), training)
        if by.coding is not None and _is_ordered(by.variables[0], training.frame):
            by = by.select_copies(
                slice(1, None)
            )  # Difference smooths, relative to the first level.
        options = {key: _evaluate_option(node, training.data2) for key, node in nodes.items()}
        basis_types = get_basis_types(call.function, options)
        build_variable = (
            build_covariate if {"fs", *FACTOR_BASES} & {*basis_types} else build_numeric_covariate
        )
        covariates = [build_variable(node, training) for node in call.arguments]
        if "mrf" in basis_types:
            covariates = [
                _to_area_factor(covariate, training, basis_types == ["mrf"])
                for covariate in covariates
            ]
        has_groups = call.function == "s" and basis_types[0] in ("re", "fs")
        groups = [covariate for covariate in covariates if covariate.levels and has_groups]
        covariates = [covariate for covariate in covariates if covariate not in groups]
        if basis_types == ["fs"] and (len(groups) != 1 or not covariates):
            raise DataError("The basis 'fs' requires numeric covariates and exactly one factor.")

        if (key := training.response_name + str(call)) in training.bases:
            basis = training.bases[key]
        else:
            weights = by.compute_weights(training.frame)[:, 0]
            # With a varying numeric `by`, the smooth is not confounded with the intercept.
            is_centered = not by.is_numeric or not np.ptp(weights)
            resolve = SmoothCall(call.function, options, covariates, training.knots).resolve_options
            basis = SmoothBasis.build(
                compute_points(covariates, training.frame), *resolve(weights, is_centered)
            )
            training.bases[key] = basis
        return cls(covariates, groups, by, basis)._validate_size(len(training.frame))

    @property
    def level_count(self) -> int:
        return math.prod(len(group.levels) for group in self.groups)

    @property
    def fixed_column_count(self) -> int:
        """The number of fixed columns in each copy."""
        return int(self.basis.mixed_form.to_fixed.shape[1])

    @property
    def block_widths(self) -> list[int]:
        """The number of columns of each penalized block, within one level."""
        return [block.shape[1] for block in self.basis.mixed_form.to_penalized]

    def build_columns(self, frame: pd.DataFrame) -> tuple[Array, list[Array]]:
        """Return the fixed columns of all copies, and the penalized blocks ordered by copy."""
        fixed, blocks = self.basis.evaluate(compute_points(self.covariates, frame))
        weights = self.by.compute_weights(frame).T[..., np.newaxis]
        return np.hstack([*(weights * fixed)]), [
            weight * block for weight in weights for block in blocks
        ]

    def compute_level_indices(self, frame: pd.DataFrame) -> Indices:
        """Return each row's zero-based level combination. The first factor varies fastest."""
        strides = np.cumprod([1, *(len(group.levels) for group in self.groups)])[:-1]
        return np.asarray(compute_points(self.groups, frame) @ strides, dtype=np.intp)

    def _validate_size(self, row_count: int) -> Self:
        dense_column_count = self.fixed_column_count + self.level_count * sum(
            width for width in self.block_widths if width > 1
        )
        copy_count, hint = len(self.by.names), "Lower k, or use factors with fewer levels."
        check_matrix_size(row_count, copy_count * dense_column_count, hint)
        check_matrix_size(_MIN_DRAW_COUNT, copy_count * self.level_count, hint)
        return self


def _evaluate_option(node: Node, data2: Mapping[str, Any]) -> Any:
    """Evaluate an option, in which names refer to entries of `data2`."""
    if is_call(node, "list") and node.arguments and not node.keywords:
        return [_evaluate_option(element, data2) for element in node.arguments]
    if is_call(node, "list") and not node.arguments:
        return {key: _evaluate_option(element, data2) for key, element in node.keywords}
    return evaluate(node, data2, R_FUNCTIONS)


def _is_ordered(factor: Variable, frame: pd.DataFrame) -> bool:
    return bool(getattr(factor.expression.evaluate(frame), "ordered", False))


def _to_area_factor(variable: Variable, training: ModelFrame, coerce: bool) -> Variable:
    """Make `variable` a factor of areas. `knots` may list them, including those with no data."""
    if not variable.levels and not coerce:
        return variable
    levels = variable.levels or as_factor(variable.expression.evaluate(training.frame)).categories
    areas = np.ravel(training.knots.get(str(variable.expression), levels))
    return replace(variable, levels=tuple(dict.fromkeys(map(format_level, areas.tolist()))))
