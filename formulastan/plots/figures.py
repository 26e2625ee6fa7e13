"""Create and style figures, without changing matplotlib's global settings."""

import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure, FigureBase, SubFigure
from matplotlib.layout_engine import ConstrainedLayoutEngine
lazy from matplotlib import pyplot

from formulastan.errors import ArgumentError

DARK, MEDIUM, LIGHT, ALERT, GRAY = "#12355b", "#3b7cb8", "#a9cbe8", "#d55e00", "#777777"
# A "$" in a user's column name or level would otherwise start mathtext.
LITERAL_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
# Okabe and Ito's palette, which color-blind readers can distinguish.
_PALETTE = ["#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#000000"]
_MAX_PANEL_COUNT = 400
_MAX_TICK_COUNT = 40


class StandaloneFigure(Figure):
    """A figure that is not registered with pyplot, so it needs no display and no closing."""

    def _repr_png_(self) -> bytes:
        """Render the figure as PNG for a notebook."""
        self.savefig(file := io.BytesIO(), format="png")
        return file.getvalue()

    def show(self, warn: bool = True) -> None:
        """Open the figure in a window."""
        get_figure: Any = lambda **_: self  # noqa: E731
        pyplot.figure(FigureClass=get_figure)
        pyplot.show()


def create_figure(width: float, height: float) -> StandaloneFigure:
    layout = ConstrainedLayoutEngine(w_pad=0.08, h_pad=0.07)
    return StandaloneFigure(figsize=(width, height), layout=layout)


def compute_grid_shape(panel_count: int, column_count: int | None = None) -> tuple[int, int]:
    """Return the row and column counts of a grid that is slightly wider than it is tall."""
    if panel_count > _MAX_PANEL_COUNT:
        raise ArgumentError(
            f"The plot would have {panel_count:,} panels. The limit is {_MAX_PANEL_COUNT}."
        )
    column_count = min(
        panel_count,
        column_count or (2 if panel_count == 4 else max(3, math.ceil(math.sqrt(panel_count)))),
    )
    return math.ceil(panel_count / column_count), column_count


def add_panels(
    figure: FigureBase,
    titles: Sequence[str],
    column_count: int | None = None,
    share_axes: bool = False,
) -> list[Axes]:
    """Add a panel for each title, in row-major order."""
    row_count, column_count = compute_grid_shape(len(titles), column_count)
    grid = figure.add_gridspec(row_count, column_count)
    all_axes: list[Axes] = []
    for position, title in enumerate(titles):
        shared_axes = all_axes[0] if share_axes and all_axes else None
        axes = figure.add_subplot(grid[position], sharex=shared_axes, sharey=shared_axes)
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=9, length=3)
        axes.set_title(title, fontsize=10, **LITERAL_TEXT)
        all_axes.append(axes)
    return all_axes


def create_facets(
    titles: Sequence[str], column_count: int | None = None, share_axes: bool = False
) -> tuple[StandaloneFigure, list[Axes]]:
    """Create a figure with a panel for each title, sized to fit them."""
    row_count, column_count = compute_grid_shape(len(titles), column_count)
    figure = (
        create_figure(6, 4)
        if len(titles) == 1
        else create_figure(3.1 * column_count, 2.3 * row_count + 0.5)
    )
    return figure, add_panels(figure, titles, column_count, share_axes)


def label_axes(all_axes: Sequence[Axes], x: str, y: str) -> None:
    """Label the x-axes of the bottom panels and the y-axes of the leftmost panels."""
    column_count = all_axes[0].get_gridspec().ncols  # type: ignore[union-attr]
    for axes in all_axes[-column_count:]:
        axes.set_xlabel(x, **LITERAL_TEXT)
    for axes in all_axes[::column_count]:
        axes.set_ylabel(y, **LITERAL_TEXT)


def label_ticks(axis: Axis, names: Sequence[str], positions: Any = None) -> None:
    """Label ticks at `positions`. On the x-axis, long labels are rotated and many are thinned."""
    positions = np.arange(len(names)) if positions is None else positions
    if axis.axis_name == "x":  # type: ignore[attr-defined]
        step = math.ceil(len(names) / _MAX_TICK_COUNT)
        positions, names = positions[::step], names[::step]
        if len(names) * max(map(len, names)) > 36:
            axis.set_ticks(
                positions, names, rotation=45, ha="right", rotation_mode="anchor", **LITERAL_TEXT
            )
            return
    axis.set_ticks(positions, names, **LITERAL_TEXT)


def hide_y_axis(axes: Axes) -> None:
    """Hide the y-axis of a density, for which only the shape is informative."""
    axes.set_yticks([])
    axes.set_ylim(bottom=0)
    axes.spines["left"].set_visible(False)


def add_legend(
    figure: Figure | SubFigure, entries: dict[str, Any], title: str | None = None
) -> None:
    """Add a legend above the panels, where it covers no data."""
    available_width = 11 * figure.bbox.width / figure.dpi  # In characters.
    widths = [len(name) + 5 for name in entries]
    artist = figure.legend(
        list(entries.values()),
        [""] * len(entries),  # matplotlib would drop a label that starts with "_".
        loc="outside upper center",
        ncols=len(widths)
        if sum(widths) <= available_width
        else max(1, int(available_width // max(widths))),
        title=title,
        frameon=False,
        fontsize=9,
        title_fontsize=9,
        handlelength=1.2,
        handletextpad=0.5,
        columnspacing=1.2,
    )
    for line in artist.get_lines():  # The color of a thin line is hard to identify.
        line.set_linewidth(2)
    artist.get_title().set(**LITERAL_TEXT)
    for text, name in zip(artist.get_texts(), entries, strict=True):
        text.set(text=name, **LITERAL_TEXT)


def get_colors(color_count: int) -> list[Any]:
    if color_count <= len(_PALETTE):
        return _PALETTE[:color_count]
    return list(colormaps["viridis"](np.linspace(0, 0.92, color_count)))
