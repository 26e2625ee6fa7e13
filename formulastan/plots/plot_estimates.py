"""Plot estimates with their intervals, as curves along a numeric label or as a forest plot."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from formulastan.arrays import Array
from formulastan.errors import ArgumentError
from formulastan.plots.figures import (
    GRAY,
    LITERAL_TEXT,
    add_legend,
    add_panels,
    create_figure,
    get_colors,
    label_ticks,
)

_MIN_CURVE_POINT_COUNT = 8
_MAX_SERIES_COUNT = 7
_MAX_FOREST_ROW_COUNT = 400


def plot_estimates(
    keys: pd.DataFrame,
    format_keys: Callable[[list[str]], list[str]],
    summary: Array,
    subject: str,
    axis_title: str,
    null_value: float | None,
    axes: Axes | None,
) -> Figure:
    """Plot `summary`, whose columns are the estimate and its lower and upper bounds.

    `keys` distinguishes the rows, and `format_keys` gives their text in the listed columns.
    `subject` is the text that all rows share.
    """
    if axes is not None and not isinstance(axes, Axes):
        raise ArgumentError(f"ax must be a matplotlib Axes, not {type(axes).__name__}.")
    x_name = _find_curve_column(keys)
    if x_name is None and len(keys) > _MAX_FOREST_ROW_COUNT:
        raise ArgumentError(
            f"The plot would have {len(keys):,} intervals. The limit is {_MAX_FOREST_ROW_COUNT}.",
            hint="Average with `by`, or use a datagrid().",
        )
    series_columns = [name for name in keys if name != x_name] if x_name else _find_series(keys)
    series_codes, series_names = pd.factorize(pd.Series(format_keys(series_columns)))
    row_columns = [name for name in keys if name not in series_columns]
    is_new_figure = axes is None
    if axes is None:
        height = 4 if x_name else 1.2 + (0.17 if series_columns else 0.26) * max(len(keys), 3)
        (axes,) = add_panels(create_figure(6, height + 0.4 * bool(series_columns)), [""])
    if x_name:
        artists = _draw_curves(axes, keys[x_name].to_numpy(float), summary, series_codes)
        axes.set_xlabel(x_name, **LITERAL_TEXT)
        axes.set_ylabel(axis_title, **LITERAL_TEXT)
    else:
        row_names = format_keys(row_columns) if row_columns else [subject] * len(keys)
        artists = _draw_intervals(axes, row_names, summary, series_codes)
        axes.set_xlabel(axis_title, **LITERAL_TEXT)
        if not {"term", "contrast", "hypothesis"} & {*row_columns}:
            axes.set_ylabel(", ".join(row_columns), **LITERAL_TEXT)
    if subject and row_columns:
        axes.set_title(subject, fontsize=10, **LITERAL_TEXT)
    if null_value is not None and np.isfinite(null_value):
        draw_line = axes.axhline if x_name else axes.axvline
        draw_line(null_value, color=GRAY, linewidth=0.8, linestyle="--", zorder=0)
    figure = axes.get_figure(root=True)
    assert isinstance(figure, Figure)
    legend_title = ", ".join(series_columns)
    if series_columns and is_new_figure:
        add_legend(figure, dict(zip(series_names, artists, strict=True)), legend_title)
    elif series_columns:
        legend = axes.legend(
            artists,
            [""] * len(artists),
            title=legend_title,
            frameon=False,
            loc="upper left",
            bbox_to_anchor=(1, 1),  # Beside the axes, where it covers no interval.
        )
        legend.get_title().set(**LITERAL_TEXT)
        for text, name in zip(legend.get_texts(), series_names, strict=True):
            text.set(text=name, **LITERAL_TEXT)
    return figure


def _find_curve_column(keys: pd.DataFrame) -> str | None:
    """Return the numeric column with the most values, if the other columns form a few curves."""
    counts = keys.select_dtypes("number").drop(columns="rowid", errors="ignore").nunique()
    if counts.empty or counts.max() < _MIN_CURVE_POINT_COUNT:
        return None
    name = str(counts.idxmax())
    curve_count = len(keys.drop(columns=name).drop_duplicates()) if keys.shape[1] > 1 else 1
    is_grid = curve_count <= min(2 * _MAX_SERIES_COUNT, len(keys) / 3)
    return name if is_grid else None


def _find_series(keys: pd.DataFrame) -> list[str]:
    """Return the column to color by, if there is one that the rows are crossed with."""
    candidates = [name for name in keys if name not in ("term", "contrast", "hypothesis")]
    for name in reversed(candidates if keys.shape[1] > 1 else []):
        if keys[name].nunique() <= _MAX_SERIES_COUNT and keys.drop(columns=name).duplicated().any():
            return [name]
    return []


def _draw_curves(axes: Axes, x: Array, summary: Array, codes: np.ndarray) -> list[Artist]:
    artists: list[Artist] = []
    for code, color in enumerate(get_colors(codes.max() + 1)):
        indices = np.flatnonzero(codes == code)
        indices = indices[np.argsort(x[indices])]
        estimate, lower, upper = summary[indices].T
        axes.fill_between(x[indices], lower, upper, color=color, alpha=0.2, linewidth=0)
        artists += axes.plot(x[indices], estimate, color=color)
    axes.margins(x=0)
    return artists


def _draw_intervals(
    axes: Axes, row_names: list[str], summary: Array, codes: np.ndarray
) -> list[Artist]:
    row_codes, names = pd.factorize(pd.Series(row_names))
    series_count = codes.max() + 1
    y = row_codes + 0.6 * (codes - (series_count - 1) / 2) / series_count
    artists: list[Artist] = []
    for code, color in enumerate(get_colors(series_count)):
        estimate, lower, upper = summary[codes == code].T
        axes.hlines(y[codes == code], lower, upper, color=color, linewidth=1.6)
        artists += axes.plot(estimate, y[codes == code], "o", color=color, markersize=5)
    label_ticks(axes.yaxis, list(names))
    axes.set_ylim(len(names) - 0.4, -0.6)
    return artists
