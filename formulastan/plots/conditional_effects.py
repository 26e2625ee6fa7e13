"""The results of `conditional_effects` and `conditional_smooths`: tables that can be plotted."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import pandas as pd

from formulastan.errors import ArgumentError, format_names
from formulastan.plots.effect_table import EffectTable
from formulastan.validation import validate_bool, validate_call, validate_choice, validate_integer
lazy from formulastan.plots.figures import StandaloneFigure
lazy from formulastan.plots.plot_effects import EffectPlotOptions, plot_effect_tables

_UNSUPPORTED_OPTIONS = """
    mean jitter_width line_args cat_args errorbar_args surface_args spaghetti_args point_args
    rug_args facet_args theme ask plot
"""


@dataclass(frozen=True, eq=False, repr=False)
class ConditionalEffects(Mapping[str, pd.DataFrame]):
    """A mapping from each effect to its table. A notebook displays it as its figure.

    A table has a row for each point of the grid. Its columns are the predictors, `cond__`,
    `effect1__`, `effect2__` for two predictors, `cats__` for categories, `estimate__`, `se__`,
    `lower__` and `upper__`.
    """

    effect_tables: Mapping[str, EffectTable]

    def __getitem__(self, effect: str) -> pd.DataFrame:
        return self.effect_tables[effect].table

    def __iter__(self) -> Iterator[str]:
        return iter(self.effect_tables)

    def __len__(self) -> int:
        return len(self.effect_tables)

    def __repr__(self) -> str:
        return f"<Conditional effects of {format_names(self)}. plot() draws them.>"

    def _repr_png_(self) -> bytes:
        return self.plot()._repr_png_()

    @validate_call(_UNSUPPORTED_OPTIONS)
    def plot(
        self,
        effects: str | list[str] | None = None,
        *,
        ncol: int | None = None,
        points: bool = False,
        rug: bool = False,
        stype: str = "contour",
    ) -> StandaloneFigure:
        """Draw the effects in one figure.

        Parameters
        ----------
        effects : str or list of str, optional
            Keys of the effects to draw. Defaults to all.
        ncol : int, optional
            Number of panels in a row.
        points : bool, default False
            Whether to add the observations.
        rug : bool, default False
            Whether to mark the observed values of the predictors.
        stype : {"contour", "raster"}, default "contour"
            How to draw a surface.

        Returns
        -------
        matplotlib.figure.Figure
        """
        names = [effects] if isinstance(effects, str) else effects or self
        tables = [self.effect_tables[validate_choice(name, self, "effect")] for name in names]
        style = EffectPlotOptions(
            None if ncol is None else validate_integer("ncol", ncol),
            validate_bool("points", points),
            validate_bool("rug", rug),
            validate_choice(stype, ["contour", "raster"], "stype"),
        )
        if points and any(table.observed is None and not table.grid.is_surface for table in tables):
            message = "points=True needs estimates on the scale of the response."
            raise ArgumentError(message, hint="rug=True shows where the data lie.")
        return plot_effect_tables(tables, style)
