"""Grouping factors: single columns, interactions of columns, and multiple membership."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Self

import numpy as np
import pandas as pd

from formulastan.arrays import Indices
from formulastan.design.frames import reject_rows
from formulastan.design.levels import (
    as_factor,
    compute_level_codes,
    format_level,
    get_collation_key,
)
from formulastan.design.model_frame import ModelFrame
from formulastan.design.names import make_unique
from formulastan.errors import DataError
from formulastan.formula.syntax import Name


@dataclass(frozen=True, eq=False)
class GroupingFactor:
    """A grouping factor whose levels are combinations of the levels of `columns`."""

    columns: tuple[Name, ...]
    column_levels: tuple[tuple[str, ...], ...]
    combinations: Indices
    """Shape (level_count, column_count): each level's index in each of `column_levels`."""

    @classmethod
    def build(cls, columns: tuple[Name, ...], training: ModelFrame) -> Self:
        return cls.build_unchecked(columns, training)._validate_level_count(training.frame)

    @classmethod
    def build_unchecked(cls, columns: tuple[Name, ...], training: ModelFrame) -> Self:
        """Build the factor without requiring at least two levels."""
        frame = training.frame
        factors = [as_factor(frame[name.text], training.drop_unused_levels) for name in columns]
        levels = tuple(tuple(factor.categories.tolist()) for factor in factors)
        if len(factors) == 1:
            return cls(columns, levels, np.arange(len(levels[0]))[:, None])
        combinations = np.unique(np.column_stack([factor.codes for factor in factors]), axis=0)
        labels = cls(columns, levels, combinations).levels
        order = sorted(range(len(combinations)), key=lambda row: get_collation_key(labels[row]))
        return cls(columns, levels, combinations[order].astype(np.intp))

    def _validate_level_count(self, frame: pd.DataFrame) -> Self:
        if len(self) < 2:
            message = f"The group {self.name!r} has one level: every row has"
            message += f" {self.levels[0]!r}, from row {frame.index[0]} on."
            raise DataError(message, self.columns[0].span)
        return self

    def extend_levels(self, frame: pd.DataFrame) -> Self:
        """Return a copy with the new levels of `frame` appended."""
        levels, column_codes = [], []
        for column, known_levels in zip(self.columns, self.column_levels, strict=True):
            levels.append(
                tuple(
                    dict.fromkeys([*known_levels, *map(format_level, frame[column.text].unique())])
                )
            )
            column_codes.append(compute_level_codes(frame[column.text], levels[-1], frame, column))
        all_combinations = pd.DataFrame(
            np.vstack([self.combinations, np.column_stack(column_codes)])
        )
        return type(self)(
            self.columns, tuple(levels), all_combinations.drop_duplicates().to_numpy()
        )

    def __len__(self) -> int:
        return len(self.combinations)

    @property
    def name(self) -> str:
        return ":".join(column.text for column in self.columns)

    @property
    def level_tuples(self) -> Iterator[tuple[str, ...]]:
        """Each level as a tuple of its label in each column."""
        pairs = zip(self.column_levels, self.combinations.T.tolist(), strict=True)
        return zip(*(map(levels.__getitem__, codes) for levels, codes in pairs), strict=True)

    @property
    def levels(self) -> tuple[str, ...]:
        return make_unique(map("_".join, self.level_tuples))

    @property
    def draw_labels(self) -> tuple[str, ...]:
        """The levels as they appear in the names of draws, with dots for spaces as in brms."""
        return make_unique(re.sub(r"\s", ".", level) for level in self.levels)

    def compute_codes(self, frame: pd.DataFrame) -> Indices:
        """Return each row's zero-based level index."""
        column_codes = [
            compute_level_codes(frame[column.text], levels, frame, column)
            for column, levels in zip(self.columns, self.column_levels, strict=True)
        ]
        if len(column_codes) == 1:
            return column_codes[0]
        known_combinations = pd.MultiIndex.from_arrays(self.combinations.T)
        codes: Indices = known_combinations.get_indexer(pd.MultiIndex.from_arrays(column_codes))
        if (codes < 0).any():
            rows = frame[[column.text for column in self.columns]].to_dict("records")
            problem = f"{self.name!r} has a combination that the model does not know"
            reject_rows(frame, codes < 0, rows, problem, self.columns[0].span)
        return codes

    def compute_member_codes(self, frame: pd.DataFrame) -> Indices:
        """Return the level indices with shape (row_count, member_count)."""
        return self.compute_codes(frame)[:, None]


@dataclass(frozen=True, eq=False)
class MultiMembershipFactor(GroupingFactor):
    """A factor in which each row belongs to several levels. `columns` spans all `members`."""

    members: tuple[GroupingFactor, ...]

    @classmethod
    def from_members(cls, members: tuple[tuple[Name, ...], ...], training: ModelFrame) -> Self:
        columns = tuple(column for member in members for column in member)
        factors = tuple(GroupingFactor.build_unchecked(member, training) for member in members)
        if not training.limits.allow_ambiguous_groups:
            _check_unambiguous_labels(factors)
        empty = cls(columns, ((),), np.empty((0, 1), dtype=np.intp), ())
        return empty._with_members(factors)._validate_level_count(training.frame)

    def extend_levels(self, frame: pd.DataFrame) -> Self:
        members = tuple(member.extend_levels(frame) for member in self.members)
        _check_unambiguous_labels(members)
        return self._with_members(members)

    @property
    def name(self) -> str:
        return "mm" + "".join(member.name for member in self.members)

    def compute_member_codes(self, frame: pd.DataFrame) -> Indices:
        """Return the level indices. A level observed in one member is valid in any other."""
        codes = []
        for member in self.members:
            extended_member = member.extend_levels(frame)
            labels = np.array(extended_member.levels, dtype=object)[
                extended_member.compute_codes(frame)
            ]
            codes.append(compute_level_codes(labels, self.levels, frame, member.columns[0]))
        return np.column_stack(codes)

    def _with_members(self, members: tuple[GroupingFactor, ...]) -> Self:
        levels = tuple(dict.fromkeys(chain(self.levels, *(member.levels for member in members))))
        indices = np.arange(len(levels))[:, None]
        return replace(self, column_levels=(levels,), combinations=indices, members=members)


def _check_unambiguous_labels(members: tuple[GroupingFactor, ...]) -> None:
    """Raise if tuples such as ("a_b", "c") and ("a", "b_c") collide: members match by label."""
    tuples_by_label: dict[str, tuple[str, ...]] = {}
    for member in (member for member in members if len(member.columns) > 1):
        for parts in member.level_tuples:
            if (existing := tuples_by_label.setdefault("_".join(parts), parts)) != parts:
                message = f"The levels {existing} and {parts} of mm() would have one name."
                raise DataError(message, member.columns[0].span, "Rename one of them.")
