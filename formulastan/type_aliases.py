"""Type aliases for the parameters of public functions."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy import pandas as pd


class PolarsFrame(Protocol):
    """The part of `polars.DataFrame` that is used, so that polars need not be installed."""

    def get_columns(self) -> Iterable[object]: ...


type DataLike = pd.DataFrame | PolarsFrame | Mapping[str, ArrayLike]
"""A pandas or polars data frame, or a mapping from column names to columns."""

type Seed = int | None
"""A non-negative integer, or None for a random seed."""

type ReFormula = str | float | None
"""Group-level terms to include: None for all, "~0" or NaN (R's NA) for none, or "~ (1 | g)"."""

type Names = str | Sequence[str]
"""One name or several."""

type Probabilities = float | Sequence[float] | NDArray[np.float64]
"""One or more numbers in [0, 1]."""

type OneBasedIndices = int | Sequence[int] | NDArray[np.integer]
"""One or more indices that count from 1, as in R."""

type Scalar = str | float | bool
"""The value of one cell of a data frame."""
