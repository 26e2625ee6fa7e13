"""The table of one conditional effect, with the metadata for plotting it."""

from dataclasses import dataclass

import pandas as pd

from formulastan.arrays import Array
from formulastan.prediction.grids import Grid


@dataclass(frozen=True, eq=False)
class EffectTable:
    """The estimates of one effect on its grid, with the observations to plot alongside."""

    table: pd.DataFrame
    grid: Grid
    quantity: str
    """The name of the estimated quantity, for the axis label."""
    response: str
    condition_levels: pd.DataFrame
    """The levels of the factors that `conditions` sets, indexed by the panel's title."""
    data: pd.DataFrame
    observed: Array | None = None
    """The response, if the estimates are on its scale."""
    is_centered: bool = False
