"""Plot conditional effects: lines for numbers, points for factors and color maps for surfaces."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from matplotlib.ticker import MaxNLocator

from formulastan.arrays import Array, Mask
from formulastan.plots import figures
from formulastan.plots.effect_table import EffectTable
from formulastan.plots.figures import DARK, GRAY, LITERAL_TEXT, MEDIUM, StandaloneFigure

_MAX_LEGEND_ENTRIES = 20
_MAX_VECTOR_POINTS = 2_000


@dataclass(frozen=True)
class EffectPlotOptions:
    """The validated arguments of `ConditionalEffects.plot`."""

    column_count: int | None
    show_points: bool
    show_rug: bool
    surface_type: str


@dataclass(frozen=True, eq=False)
class _Facet:
    """The part of an effect's table that one panel shows."""

    title: str
    table: pd.DataFrame
    observation_mask: Mask
    """A mask of the observations that meet the panel's conditions."""
    category: str | None


def plot_effect_tables(
    effects: Sequence[EffectTable], style: EffectPlotOptions
) -> StandaloneFigure:
    """Plot each effect as a block of panels, and wrap the blocks into rows."""
    facets = [_split_facets(effect) for effect in effects]
    shapes = [
        figures.compute_grid_shape(len(effect_facets), style.column_count)
        for effect_facets in facets
    ]
    total = sum(map(len, facets))
    width = max(
        figures.compute_grid_shape(total, style.column_count)[1],
        *(columns for _, columns in shapes),
    )
    if total == width + 1 and style.column_count is None:  # Avoid a last row with a single panel.
        width = total
    block_slices, top, left, bottom = [], 0, 0, 0
    for rows, columns in shapes:
        if left + columns > width:
            top, left = bottom, 0
        block_slices.append((slice(top, top + rows), slice(left, left + columns)))
        left, bottom = left + columns, max(bottom, top + rows)
    figure = figures.create_figure(*((6, 4.2) if total == 1 else (3.8 * width, 3.2 * bottom)))
    cells = figure.add_gridspec(bottom, width)
    for effect, effect_facets, block_slice in zip(effects, facets, block_slices, strict=True):
        block = figure.add_subfigure(cells[block_slice])
        all_axes = figures.add_panels(
            block, [facet.title for facet in effect_facets], style.column_count, share_axes=True
        )
        (_plot_surfaces if effect.grid.is_surface else _plot_lines)(
            block, all_axes, effect, effect_facets, style
        )
    return figure


def _split_facets(effect: EffectTable) -> list[_Facet]:
    """Return a facet for each condition, and for each category if color shows a predictor."""
    by_category = "cats__" in effect.table and len(effect.grid.predictors) == 2
    facets = []
    for condition, table in effect.table.groupby("cond__", observed=True):
        matches = np.ones(len(effect.data), dtype=bool)
        for name, levels in effect.condition_levels.items():
            matches &= effect.data[name].isin([levels[condition]]).to_numpy(bool)
        parts = table.groupby("cats__", observed=True) if by_category else [(None, table)]
        for category, part in parts:
            titles = [condition] * (len(effect.condition_levels) > 1 or condition != "1")
            titles += [f"{effect.response} = {category}"] * by_category
            facets.append(_Facet("\n".join(titles), part, matches, category))
    return facets


def _plot_lines(
    block: SubFigure,
    all_axes: list[Axes],
    effect: EffectTable,
    facets: list[_Facet],
    style: EffectPlotOptions,
) -> None:
    first, *second = effect.grid.predictors
    has_colors = "effect2__" in effect.table
    levels = list(effect.table["effect2__"].cat.categories) if has_colors else [""]
    palette = (
        figures.get_colors(len(levels)) if has_colors else [DARK if first.is_factor else MEDIUM]
    )
    shifts = (np.arange(len(levels)) - (len(levels) - 1) / 2) * 0.6 / len(levels)
    entries: dict[str, Any] = {}
    for axes, facet in zip(all_axes, facets, strict=True):
        for level, color, shift in zip(levels, palette, shifts, strict=True):
            table = facet.table[facet.table["effect2__"] == level] if has_colors else facet.table
            x, estimate = table["effect1__"], table["estimate__"]
            bounds = table["lower__"], table["upper__"]
            if first.is_factor:
                x = x.cat.codes + shift
                axes.vlines(x, *bounds, color=color, linewidth=1.5)
                (entries[level],) = axes.plot(x, estimate, "o", color=color, markersize=5)
            else:
                alpha = min(0.2, 1 / len(levels))
                axes.fill_between(x, *bounds, color=color, alpha=alpha, linewidth=0)
                (entries[level],) = axes.plot(x, estimate, color=color, linewidth=1.8)
        if first.is_factor:
            figures.label_ticks(axes.xaxis, list(effect.grid.values[0].index))
            axes.set_xlim(-0.5, len(effect.grid.values[0]) - 0.5)
        if effect.is_centered:
            axes.axhline(0, color=GRAY, linewidth=0.6, zorder=0)
        _plot_observations(axes, effect, facet.observation_mask, style, np.array(palette), shifts)
    figures.label_axes(all_axes, first.name, effect.quantity)
    if has_colors and len(levels) <= _MAX_LEGEND_ENTRIES:
        figures.add_legend(block, entries, second[0].name if second else effect.response)


def _plot_observations(
    axes: Axes,
    effect: EffectTable,
    matches: Mask,
    style: EffectPlotOptions,
    palette: Any,
    shifts: Array,
) -> None:
    """Add the observations selected by `matches`, as points or as a rug."""
    if not style.show_points and not style.show_rug:
        return
    level_indices = [
        pd.Index(values).get_indexer(predictor.column.to_numpy(object))
        if predictor.is_factor
        else None
        for predictor, values in zip(effect.grid.predictors, effect.grid.values, strict=True)
    ]
    for indices in level_indices:
        matches = matches if indices is None else matches & (indices >= 0)
    x_indices, color_indices = (
        level_indices[0],
        level_indices[1] if len(level_indices) == 2 else None,
    )
    x = (effect.grid.predictors[0].column.to_numpy(float) if x_indices is None else x_indices)[
        matches
    ]
    color = GRAY if color_indices is None else palette[color_indices[matches]]
    if x_indices is not None:  # Offset the points, so that they do not hide the interval.
        x = (
            x
            + 0.15 / len(shifts)
            + (0 if color_indices is None else shifts[color_indices[matches]])
        )
    if style.show_points and effect.observed is not None:
        _plot_points(axes, x, effect.observed[matches], s=9, c=color, linewidths=0, zorder=0.5)
    if style.show_rug and x_indices is None:
        transform = axes.get_xaxis_transform()
        _plot_points(
            axes, x, np.full(len(x), 0.015), marker="|", c=color, lw=0.6, transform=transform
        )


def _plot_surfaces(
    block: SubFigure,
    all_axes: list[Axes],
    effect: EffectTable,
    facets: list[_Facet],
    style: EffectPlotOptions,
) -> None:
    """Plot surfaces. Each category has its own color scale, or a rare one would be blank."""
    x, y = (values.to_numpy() for values in effect.grid.values)
    palette = "RdBu_r" if effect.is_centered else "viridis"
    pairs = list(zip(all_axes, facets, strict=True))
    for category in dict.fromkeys(facet.category for facet in facets):
        category_panels = [(axes, facet) for axes, facet in pairs if facet.category == category]
        estimates = np.concatenate([facet.table["estimate__"] for _, facet in category_panels])
        if effect.is_centered:
            estimates = np.append(estimates, -estimates)
        levels = np.array(
            MaxNLocator(14, steps=[1, 2, 2.5, 5, 10]).tick_values(estimates.min(), estimates.max())
        )
        for axes, facet in category_panels:
            table = facet.table.pivot(index="effect2__", columns="effect1__", values="estimate__")
            heights = np.ma.masked_invalid(table.reindex(index=y, columns=x).to_numpy())
            scale: dict[str, Any] = {"cmap": palette, "vmin": levels[0], "vmax": levels[-1]}
            if style.surface_type == "raster":
                filled: Any = axes.pcolormesh(x, y, heights, rasterized=True, **scale)
            else:
                filled = axes.contourf(x, y, heights, levels, **scale)
                axes.contour(x, y, heights, levels, colors="white", linewidths=0.4, linestyles="-")
            if style.show_points or style.show_rug:
                observed = (
                    predictor.column.to_numpy(float)[facet.observation_mask]
                    for predictor in effect.grid.predictors
                )
                _plot_points(axes, *observed, s=3, c="black", linewidths=0)
        colorbar = block.colorbar(
            filled, ax=[axes for axes, _ in category_panels], pad=0.03, aspect=25
        )
        colorbar.set_label(effect.quantity, fontsize=9, **LITERAL_TEXT)
        colorbar.ax.tick_params(labelsize=8, length=2)
        colorbar.ax.spines[:].set_visible(False)
    figures.label_axes(all_axes, *(predictor.name for predictor in effect.grid.predictors))


def _plot_points(axes: Axes, x: Any, y: Any, **style: Any) -> None:
    """Draw a scatterplot whose opacity decreases with the number of points."""
    alpha = float(np.clip(8 / np.sqrt(len(x) + 1), 0.05, 0.6))
    axes.scatter(x, y, alpha=alpha, rasterized=len(x) > _MAX_VECTOR_POINTS, **style)
