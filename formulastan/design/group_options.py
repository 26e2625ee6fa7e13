"""The data for the options of `gr` and `mm`: `by`, `weights`, `pw` and `cov`."""

import re
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from formulastan.arrays import Array, Indices
from formulastan.design.expressions import Expression
from formulastan.design.frames import reject_rows
from formulastan.design.group_calls import GroupCall
from formulastan.design.grouping import GroupingFactor
from formulastan.design.levels import (
    UNKNOWN_LEVEL,
    as_factor,
    check_level_count,
    compute_level_codes,
    format_level,
)
from formulastan.design.model_frame import ModelFrame
from formulastan.design.names import make_unique
from formulastan.errors import DataError, format_names
from formulastan.formula.syntax import Name, Node, find_names


@dataclass(frozen=True, eq=False)
class MembershipColumns:
    """An option with one value for each row and membership."""

    source_node: Node
    expressions: tuple[Expression, ...]

    @classmethod
    def build(cls, source_node: Node, call: GroupCall, training: ModelFrame) -> Self:
        nodes = call.split_by_member(source_node)
        return cls(
            source_node, tuple(Expression.build(node, training.unfiltered_frame) for node in nodes)
        )

    @property
    def dependencies(self) -> list[Name]:
        return find_names(*(expression.frozen_node for expression in self.expressions))

    def evaluate_matrix(self, frame: pd.DataFrame) -> Array:
        return np.column_stack(
            [expression.evaluate_vector(frame) for expression in self.expressions]
        )

    def collapse_to_levels(
        self, values: Any, group: GroupingFactor, frame: pd.DataFrame, known_count: int = 0
    ) -> Any:
        """Return the value of each level after the first `known_count`.

        `values` has shape (row_count, member_count) and must be constant within each level.
        """
        codes = group.compute_member_codes(frame)
        observed_codes, first_indices = np.unique(codes, return_index=True)
        if unseen := np.setdiff1d(np.arange(known_count, len(group)), observed_codes).tolist():
            message = f"No row gives {self.source_node} for the level {group.levels[unseen[0]]!r}."
            raise DataError(message, self.source_node.span)
        level_values = np.zeros(len(group), values.dtype)
        level_values[observed_codes] = values.ravel()[first_indices]
        differs = (level_values[codes] != values) & (codes >= known_count)
        levels = np.array(group.levels)[codes[np.arange(len(codes)), differs.argmax(axis=1)]]
        problem = f"{self.source_node} must not vary within a level of {group.name!r}"
        reject_rows(frame, differs.any(axis=1), levels, problem, self.source_node.span)
        return level_values[known_count:]


@dataclass(frozen=True, eq=False)
class Strata:
    """The strata of `gr(by = )`: sets of levels with separate scales and correlations."""

    source: MembershipColumns
    names: tuple[str, ...]
    stratum_indices: Indices

    @classmethod
    def build(cls, by: Node, call: GroupCall, group: GroupingFactor, training: ModelFrame) -> Self:
        source = MembershipColumns.build(by, call, training)
        columns = [
            pd.Series(expression.evaluate(training.frame)) for expression in source.expressions
        ]
        check_level_count(values := pd.concat(columns), by, max_count=training.limits.max_levels)
        names = tuple(as_factor(values).categories)
        return cls(source, names, np.empty(0, dtype=np.intp)).extend_levels(group, training.frame)

    def extend_levels(self, group: GroupingFactor, frame: pd.DataFrame) -> Self:
        """Return a copy that also has the strata of the new levels of `group`."""
        codes = self.compute_row_codes(frame)
        new_indices = self.source.collapse_to_levels(codes, group, frame, len(self.stratum_indices))
        return replace(self, stratum_indices=np.append(self.stratum_indices, new_indices))

    def compute_row_codes(self, frame: pd.DataFrame) -> Indices:
        """Compute the stratum indices, of shape (row_count, member_count)."""
        return np.column_stack(
            [self._compute_codes(expression, frame) for expression in self.source.expressions]
        )

    def split_unknown_levels(self, call: GroupCall, frame: pd.DataFrame) -> pd.DataFrame:
        """Relabel the rows whose level is unknown, so that each stratum has one new level."""
        for member, by in zip(call.members, self.source.expressions, strict=True):
            for name in (column.text for column in member):
                column = frame[name].astype(object)
                if (is_unknown := column == UNKNOWN_LEVEL).any():
                    labels = [f"{UNKNOWN_LEVEL}{code}" for code in self._compute_codes(by, frame)]
                    frame = frame.assign(
                        **{name: np.where(is_unknown, labels, column.map(format_level))}
                    )
        return frame

    def _compute_codes(self, by: Expression, frame: pd.DataFrame) -> Indices:
        return compute_level_codes(by.evaluate(frame), self.names, frame, by.source_node)

    @property
    def draw_suffixes(self) -> tuple[str, ...]:
        """The suffix of each stratum in the names of draws."""
        prefix = self.source.source_node
        return make_unique(f":{prefix}" + re.sub(r"\s", "", name) for name in self.names)


def compute_membership_weights(
    weights: MembershipColumns, scale: bool, frame: pd.DataFrame
) -> Array:
    values = weights.evaluate_matrix(frame)
    if not scale:
        return values
    totals, span = values.sum(axis=1), weights.source_node.span
    problem = "Weights that are scaled must not be negative, nor all zero"
    is_invalid, min_weights = (values < 0).any(axis=1) | (totals == 0), values.min(axis=1)
    reject_rows(
        frame, is_invalid, min_weights, problem, span, "scale = FALSE takes them as they are."
    )
    return np.asarray(values / totals[:, None])


def compute_prior_weights(
    pw: Node, call: GroupCall, group: GroupingFactor, training: ModelFrame
) -> Array:
    source, frame = MembershipColumns.build(pw, call, training), training.frame
    min_weights = (values := source.evaluate_matrix(frame)).min(axis=1)
    hint = "A zero or negative weight gives the level's effect an improper prior."
    reject_rows(
        frame, min_weights <= 0, min_weights, "Prior weights must be positive", pw.span, hint
    )
    return np.asarray(source.collapse_to_levels(values, group, frame))


def compute_covariance_cholesky(cov: Name, group: GroupingFactor, training: ModelFrame) -> Array:
    """Return the Cholesky factor of the `data2` matrix `cov`, indexed by the levels of `group`."""
    table, subject = training.get_matrix(cov), f"The covariance matrix {cov.text!r}"
    if not isinstance(table, pd.DataFrame) or table.shape[0] != table.shape[1]:
        hint = "Use pandas.DataFrame(matrix, index=levels, columns=levels)."
        raise DataError(f"{subject} must be a square data frame.", cov.span, hint)
    rows, columns = (
        pd.Index(list(map(format_level, names))) for names in (table.index, table.columns)
    )
    if isinstance(table.columns, pd.RangeIndex) and {*rows} != {*columns}:  # Unlabeled columns.
        columns = rows
    if rows.has_duplicates or {*rows} != {*columns}:
        message = f"{subject} must have each level once in its index, and once in its columns."
        raise DataError(message, cov.span)
    if missing := [level for level in group.levels if level not in rows]:
        raise DataError(
            f"{subject} lacks the levels {format_names(missing)} of {group.name!r}.", cov.span
        )
    indices = np.ix_(*(names.get_indexer(list(group.levels)) for names in (rows, columns)))
    try:
        matrix = table.to_numpy()[indices].astype(float)
        if np.abs(matrix - matrix.T).max() <= 1e-8 * np.abs(matrix).max() < np.inf:
            return np.asarray(np.linalg.cholesky(matrix))
    except TypeError, ValueError:  # Text, or numbers that are not positive definite.
        pass
    raise DataError(f"{subject} must be symmetric, finite and positive definite.", cov.span)
