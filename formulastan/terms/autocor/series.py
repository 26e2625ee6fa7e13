"""The `time` and `gr` of a term: which rows form a series, and in what order."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from formulastan.arrays import Indices
from formulastan.design.frames import reject_rows
from formulastan.design.levels import as_factor, check_level_count, compute_level_codes
from formulastan.design.model_frame import ModelFrame
from formulastan.errors import FormulaError
from formulastan.formula.syntax import Call, Name, Node, drop_null_argument, find_names, is_call


@dataclass(frozen=True, eq=False)
class SeriesIndex:
    """The series of one frame, grouped by their times so that equal patterns share matrices."""

    blocks: list[tuple[Indices, Indices]]
    """For each pattern: its rows, of shape (series_count, time_count), and its 0-based times."""

    @cached_property
    def row_order(self) -> Indices:
        """The row indices, ordered by series and then by time."""
        return np.concatenate([rows.ravel() for rows, _ in self.blocks])

    @cached_property
    def lengths(self) -> Indices:
        return np.concatenate([np.full(len(rows), len(times)) for rows, times in self.blocks])

    @cached_property
    def ranks(self) -> Indices:
        """The index of each row in `row_order`."""
        return np.argsort(self.row_order)

    @property
    def series_indices(self) -> Indices:
        """The 0-based series of each row."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)[self.ranks]

    @cached_property
    def step_indices(self) -> Indices:
        """The number of earlier rows in each row's series."""
        starts: Indices = np.cumsum(self.lengths) - self.lengths
        return self.ranks - starts[self.series_indices]

    @property
    def time_indices(self) -> Indices:
        times = [np.tile(times, len(rows)) for rows, times in self.blocks]
        return np.concatenate(times)[self.ranks]

    def compute_lag_indices(self, lag: int) -> Indices:
        """Compute the 1-based row `lag` steps before each row, or 0 if there is none."""
        lagged_rows = self.row_order[np.maximum(self.ranks - lag, 0)]
        return np.where(self.step_indices >= lag, lagged_rows + 1, 0)

    def compute_scan_indices(self, order: int) -> Indices:
        """Compute the lag indices of a parallel scan, of shape (step_count, order, row_count).

        Step 0 has the lags 1 to `order`. Each later step doubles them, up to the longest series.
        """
        step_count = max(int(self.lengths.max() - 1).bit_length(), 1)
        return np.array(
            [
                [self.compute_lag_indices(j << k) for j in range(1, order + 1)]
                for k in range(step_count)
            ]
        )


def group_rows_by_step(step_indices: Indices) -> list[Indices]:
    """Group the rows by their `step_indices`, in ascending order."""
    rows = np.argsort(step_indices, kind="stable")
    return np.split(rows, np.flatnonzero(np.diff(step_indices[rows])) + 1)


@dataclass(frozen=True, eq=False)
class SeriesSpec:
    """The columns that assign rows to series and order them."""

    time: Name | None
    groups: tuple[Name, ...]
    levels: tuple[str, ...]
    """The times in order, or empty if they are numbers that only sort the rows."""
    uses_time_levels: bool
    """If false, consecutive rows are one step apart, whatever the difference in time."""

    @classmethod
    def build(
        cls,
        call: Call,
        arguments: Mapping[str, Node],
        model_frame: ModelFrame,
        uses_time_levels: bool = False,
    ) -> Self:
        times, groups = (parse_columns(call, key, arguments.get(key)) for key in ("time", "gr"))
        if len(times) > 1:
            message = f"{call.function}(): `time` must be one column; got `{arguments['time']}`."
            raise FormulaError(message, arguments["time"].span)
        series = cls(times[0] if times else None, groups, (), uses_time_levels)
        for time in times:
            column = model_frame.frame[time.text]
            if uses_time_levels:
                check_level_count(column, time, max_count=model_frame.limits.max_correlated)
            if uses_time_levels or not pd.api.types.is_numeric_dtype(column):
                return replace(series, levels=tuple(as_factor(column).categories))
        return series

    def get_data_columns(self) -> list[Name]:
        return [*filter(None, [self.time]), *self.groups]

    def build_series_index(self, frame: pd.DataFrame) -> SeriesIndex:
        times, groups = self._compute_time_codes(frame), np.zeros(len(frame), dtype=np.intp)
        for name in self.groups:
            factor = as_factor(frame[name.text])
            groups = np.unique(groups * len(factor.categories) + factor.codes, False, True)[1]
        if self.time:
            is_duplicate = pd.MultiIndex.from_arrays([groups, times]).duplicated()
            problem = f"A series has the same {self.time.text!r} more than once"
            hint = "Check that gr identifies each series."
            reject_rows(frame, is_duplicate, frame[self.time.text], problem, self.time.span, hint)
        blocks: dict[tuple[int, ...], list[Indices]] = {}
        for rows in np.split(np.lexsort([times, groups]), np.cumsum(np.bincount(groups))[:-1]):
            pattern = times[rows].tolist() if self.uses_time_levels else range(len(rows))
            blocks.setdefault(tuple(pattern), []).append(rows)
        return SeriesIndex(
            [(np.array(rows), np.array(pattern)) for pattern, rows in blocks.items()]
        )

    def _compute_time_codes(self, frame: pd.DataFrame) -> Indices:
        if self.time is None:
            return np.arange(len(frame))
        column = frame[self.time.text]
        if self.levels:
            return compute_level_codes(column, self.levels, frame, self.time)
        numbers = pd.to_numeric(column.astype(object), errors="coerce")
        problem = f"The time {self.time.text!r} must hold numbers, as it did in the fit"
        reject_rows(frame, numbers.isna(), column, problem, self.time.span)
        return np.asarray(np.unique(numbers, return_inverse=True)[1])


def parse_columns(call: Call, argument: str, node: Node | None) -> tuple[Name, ...]:
    """Return the columns in `node`, such as `g`, `g:h` or `NA`: the `argument` of `call`."""
    if (node := drop_null_argument(node)) is None:
        return ()
    if is_call(node, ":"):
        return tuple(
            name for child in node.arguments for name in parse_columns(call, argument, child)
        )
    if not isinstance(node, Name):
        hint = f"Add a column for {node} to the data." if find_names(node) else None
        message = f"{call.function}(): `{argument}` must be a column name; got `{node}`."
        raise FormulaError(message, node.span, hint)
    return (node,)
