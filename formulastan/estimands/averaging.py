"""The arguments `by` and `wts`: which rows are averaged together, and with what weights."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from formulastan.arrays import Array, Indices
from formulastan.design.frames import reject_rows
from formulastan.errors import ArgumentError, DataError, suggest_name, warn
from formulastan.estimands.labels import join_labels
from formulastan.estimands.variables import read_numeric_column
from formulastan.prediction.aggregation import average_by_group, find_groups
from formulastan.prediction.chunks import Chunks
from formulastan.type_aliases import Names

type Weights = str | ArrayLike
"""The name of a column, or a non-negative number for each row."""

_MAX_RESULT_SIZE = 2**30


@dataclass(frozen=True, eq=False)
class Averaging:
    """A mapping from rows to estimates: an average for each group, or each row by itself."""

    labels: pd.DataFrame
    """A row for each estimate."""
    codes: Indices | None
    """The estimate of each row. None if the rows are not averaged."""
    weights: Array | None

    @classmethod
    def from_arguments(cls, rows: pd.DataFrame, by: bool | Names, weights: Array | None) -> Self:
        """Group `rows` by the columns `by`. True averages all the rows, and False none."""
        if by is False:
            row_ids = pd.DataFrame({"rowid": np.arange(1, len(rows) + 1)})
            return cls(join_labels(row_ids, rows), None, None)
        names = [] if by is True else np.ravel(np.array(by, dtype=object)).tolist()
        for name in names:
            _require_column(rows, name, "by")
        codes, labels = find_groups(rows[list(dict.fromkeys(names))])
        if weights is not None and not (totals := np.bincount(codes, weights)).all():
            warn(
                f"{np.count_nonzero(totals == 0):,} of {len(totals):,} groups are estimated as "
                "NaN, because their wts are all 0."
            )
        return cls(labels, codes, weights)

    def reduce(self, chunks: Chunks) -> Array:
        """Return the estimates, shape (draw_count, len(labels), category_count or 1)."""
        if self.codes is None:
            return collect_rows(chunks, len(self.labels))
        return average_by_group(chunks, self.codes, len(self.labels), self.weights)


def collect_rows(chunks: Chunks, row_count: int) -> Array:
    """Join `chunks` into shape (draw_count, row_count, ...). A row that is in no chunk is NaN."""
    result = None
    for positions, chunk in chunks:
        if result is None:
            if (size := chunk[:, 0].size * row_count) > _MAX_RESULT_SIZE:
                raise ArgumentError(
                    f"The draws of {row_count:,} rows would take {size * 8e-9:,.0f} GB.",
                    hint="Average the rows with `by`, or lower `ndraws`.",
                )
            result = np.full((len(chunk), row_count, *chunk.shape[2:]), np.nan)
        result[:, positions] = chunk
    assert result is not None
    return result


def parse_weights(rows: pd.DataFrame, wts: Weights | None) -> Array | None:
    """Return the weight of each row, or None for equal weights."""
    if wts is None:
        return None
    if isinstance(wts, str):
        _require_column(rows, wts, "wts")
        weights = read_numeric_column(rows, wts).to_numpy()
    else:
        weights = np.asarray(wts)
        if weights.dtype.kind not in "iufb" or weights.shape != (len(rows),):
            raise ArgumentError(
                f"wts must be a column name, or a number for each of the {len(rows):,} rows; "
                f"got shape {weights.shape} and dtype {weights.dtype}."
            )
        if isinstance(wts, pd.Series) and _is_reordered(wts.index, rows.index):
            raise ArgumentError(
                "wts is a Series with the index of the rows in a different order.",
                hint="Pass wts.loc[newdata.index] to match by label, or wts.to_numpy() to match "
                "by position.",
            )
    weights = np.asarray(weights, dtype=float)
    is_valid = np.isfinite(weights) & (weights >= 0)
    reject_rows(rows, ~is_valid, weights, "wts must be finite and not negative")
    if not weights.any():
        raise DataError("wts must have a positive sum; every weight is 0.")
    return weights


def _is_reordered(index: pd.Index, reference: pd.Index) -> bool:
    """Return whether `index` has the labels of `reference` in a different order."""
    return not index.equals(reference) and set(index) == set(reference)


def _require_column(rows: pd.DataFrame, name: object, argument: str) -> None:
    if not isinstance(name, str) or name not in rows:
        hint = "A fit keeps only the columns of its formula: pass the whole table as newdata."
        raise ArgumentError(
            f"{argument}: the data has no column {name!r}.",
            hint=" ".join(filter(None, [suggest_name(name, rows.columns), hint])),
        )
