"""Plot posterior predictive checks.

Each type is a function with bayesplot's name, and its options are the keyword-only parameters.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
lazy from scipy.stats import kstwo

from formulastan.arrays import Array, Mask
from formulastan.design.levels import as_factor
from formulastan.errors import ArgumentError
from formulastan.plots import figures
from formulastan.plots.density_estimates import compute_kde
from formulastan.plots.figures import DARK, GRAY, LIGHT, MEDIUM, StandaloneFigure
from formulastan.plots.replicates import STATISTICS, Replicates, Statistic
from formulastan.prediction.responses import get_response_name
from formulastan.prediction.statistics import get_interval_probs
from formulastan.validation import validate_bool, validate_choice, validate_integer, validate_number

_OBSERVED, _REPLICATED = "Observed", "Replicated"
_MAX_FULL_SIZE_MARKERS = 60


def dens_overlay(replicates: Replicates) -> StandaloneFigure:
    return _plot_overlay(
        replicates, lambda axes, y, **style: axes.plot(*compute_kde(y), **style)[0], "Density"
    )


def ecdf_overlay(replicates: Replicates) -> StandaloneFigure:
    return _plot_overlay(
        replicates, lambda axes, y, **style: axes.ecdf(y, **style), "Cumulative share"
    )


def hist(replicates: Replicates, *, bins: int = 30) -> StandaloneFigure:
    samples = [replicates.y, *replicates.draw_replicates()]
    titles = [_OBSERVED, *(f"Replicate {number}" for number in range(1, len(samples)))]
    figure, all_axes = figures.create_facets(titles, share_axes=True)
    edges = _compute_bin_edges(np.concatenate(samples), bins)
    for axes, y in zip(all_axes, samples, strict=True):
        axes.hist(
            y, edges, color=DARK if y is replicates.y else LIGHT, edgecolor="white", linewidth=0.4
        )
    _label_response_axes(all_axes, replicates, "Count")
    return figure


def stat(replicates: Replicates, *, stat: Any = "mean", bins: int = 30) -> StandaloneFigure:
    name, function = _resolve_statistic(stat)
    (observed,), replicated = replicates.compute_statistics(function)
    figure, all_axes = figures.create_facets(replicates.titles)
    for axes, value, values in zip(all_axes, observed, replicated[:, 0].T, strict=True):
        values = values[np.isfinite(values)]
        *_, bars = axes.hist(
            values, _compute_bin_edges(values, bins), color=LIGHT, edgecolor="white", lw=0.4
        )
        entries = {_OBSERVED: axes.axvline(value, color=DARK, linewidth=2), _REPLICATED: bars}
        figures.hide_y_axis(axes)
    figures.label_axes(all_axes, f"{name} of {_get_response_label(replicates)}", "")
    figures.add_legend(figure, entries)
    return figure


def stat_2d(replicates: Replicates, *, stat: Any = ("mean", "sd")) -> StandaloneFigure:
    if not isinstance(stat, list | tuple) or len(stat) != 2:
        raise ArgumentError(
            f"stat_2d takes two statistics, such as stat=('mean', 'sd'); got {stat!r}."
        )
    names, functions = zip(*map(_resolve_statistic, stat), strict=True)
    observed, replicated = replicates.compute_statistics(*functions)
    figure, all_axes = figures.create_facets(replicates.titles)
    for axes, point, points in zip(all_axes, observed.T, replicated.T, strict=True):
        scatter = axes.scatter(points[0], points[1], s=10, color=MEDIUM, alpha=0.3, linewidths=0)
        entries = {
            _OBSERVED: axes.scatter(point[0], point[1], s=60, color=DARK),
            _REPLICATED: scatter,
        }
    figures.label_axes(
        all_axes, *(f"{name} of {_get_response_label(replicates)}" for name in names)
    )
    figures.add_legend(figure, entries)
    return figure


def bars(replicates: Replicates, *, prob: float = 0.9, freq: bool = True) -> StandaloneFigure:
    probs = [0.5, *get_interval_probs(validate_number("prob", prob, 0, 1))]
    values, observed, replicated = _count_discrete_values(replicates)
    if not validate_bool("freq", freq):
        sizes = observed.sum(axis=1, keepdims=True)
        observed, replicated = observed / sizes, replicated / sizes
    figure, all_axes = figures.create_facets(replicates.titles, share_axes=True)
    summaries = np.quantile(replicated, probs, axis=0).swapaxes(0, 1)
    for axes, heights, (median, lower, upper) in zip(all_axes, observed, summaries, strict=True):
        boxes = axes.bar(values, heights, color=LIGHT)
        ranges = axes.vlines(values, lower, upper, color=DARK, linewidth=1.3)
        (points,) = axes.plot(values, median, "o", color=DARK, markersize=4)
    _label_response_axes(all_axes, replicates, "Count" if freq else "Proportion")
    figures.add_legend(figure, {_OBSERVED: boxes, _format_interval_label(prob): (ranges, points)})
    return figure


def rootogram(
    replicates: Replicates, *, style: str = "standing", prob: float = 0.9
) -> StandaloneFigure:
    """Plot counts on a square-root scale, where their noise is even (Kleiber and Zeileis, 2016)."""
    validate_choice(style, ["standing", "hanging", "suspended"], "style of rootogram", ["discrete"])
    probs = get_interval_probs(validate_number("prob", prob, 0, 1))
    values, observed, replicated = _count_discrete_values(replicates)
    figure, all_axes = figures.create_facets(replicates.titles, share_axes=True)
    for axes, root_observed, counts in zip(
        all_axes, np.sqrt(observed), replicated.swapaxes(0, 1), strict=True
    ):
        expected, bounds = np.sqrt(counts.mean(axis=0)), np.sqrt(np.quantile(counts, probs, axis=0))
        heights = expected - root_observed if style == "suspended" else root_observed
        bottoms = expected - root_observed if style == "hanging" else 0
        boxes = axes.bar(values, heights, bottom=bottoms, color=LIGHT)
        band = axes.fill_between(values, *bounds, color=DARK, alpha=0.15, linewidth=0)
        (line,) = axes.plot(values, expected, color=DARK)
        axes.axhline(0, color=GRAY, linewidth=0.6)
        axes.use_sticky_edges = style == "standing"
    _label_response_axes(all_axes, replicates, "Square root of count")
    label = "Expected less observed" if style == "suspended" else _OBSERVED
    figures.add_legend(
        figure, {label: boxes, f"Expected, with {100 * prob:g}% interval": (band, line)}
    )
    return figure


def intervals(
    replicates: Replicates, *, x: Any = None, prob: float = 0.5, prob_outer: float = 0.9
) -> StandaloneFigure:
    return _plot_row_intervals(replicates, x, prob, prob_outer, Axes.vlines)


def ribbon(
    replicates: Replicates, *, x: Any = None, prob: float = 0.5, prob_outer: float = 0.9
) -> StandaloneFigure:
    return _plot_row_intervals(replicates, x, prob, prob_outer, Axes.fill_between)


def loo_pit_overlay(replicates: Replicates, *, samples: int = 100) -> StandaloneFigure:
    samples = validate_integer("samples", samples, maximum=10_000)
    figure, all_axes = figures.create_facets(replicates.titles, share_axes=True)
    for axes, pit in _iter_panel_pits(all_axes, replicates, leave_out=True):
        for _ in range(samples):
            uniform = replicates.predictions.rng.random(len(pit))
            (replicate_line,) = axes.plot(*compute_kde(uniform, (0, 1)), color=LIGHT, linewidth=0.5)
        (line,) = axes.plot(*compute_kde(pit, (0, 1)), color=DARK, linewidth=2)
    all_axes[0].set(xlim=(0, 1), ylim=(0, None))
    figures.label_axes(all_axes, "LOO-PIT", "Density")
    figures.add_legend(figure, {_OBSERVED: line, "Uniform samples": replicate_line})
    return figure


def loo_pit_qq(replicates: Replicates) -> StandaloneFigure:
    figure, all_axes = figures.create_facets(replicates.titles, share_axes=True)
    for axes, pit in _iter_panel_pits(all_axes, replicates, leave_out=True):
        uniform = (np.arange(len(pit)) + 0.5) / len(pit)
        axes.plot(uniform, np.sort(pit), "o", color=DARK, markersize=2.5)
        axes.plot([0, 1], [0, 1], color=MEDIUM, linewidth=1, zorder=1)
    figures.label_axes(all_axes, "Uniform quantile", "LOO-PIT")
    return figure


def loo_pit_ecdf(
    replicates: Replicates, *, prob: float = 0.99, plot_diff: bool = False
) -> StandaloneFigure:
    return _plot_pit_ecdf(replicates, prob, plot_diff, leave_out=True)


def pit_ecdf(
    replicates: Replicates, *, prob: float = 0.99, plot_diff: bool = False
) -> StandaloneFigure:
    return _plot_pit_ecdf(replicates, prob, plot_diff, leave_out=False)


def _plot_pit_ecdf(
    replicates: Replicates, prob: float, plot_diff: bool, leave_out: bool
) -> StandaloneFigure:
    """Plot the ECDF of PIT values, in a simultaneous Kolmogorov-Smirnov band of mass `prob`."""
    prob = validate_number("prob", prob, 0, 1)
    figure, all_axes = figures.create_facets(replicates.titles, share_axes=True)
    uniform = np.linspace(0, 1, 1001)
    base = uniform * validate_bool("plot_diff", plot_diff)
    for axes, pit in _iter_panel_pits(all_axes, replicates, leave_out):
        half_width = kstwo.ppf(prob, len(pit))
        bounds = (uniform - half_width).clip(0, 1) - base, (uniform + half_width).clip(0, 1) - base
        band = axes.fill_between(uniform, *bounds, color=LIGHT, linewidth=0)
        ecdf = np.searchsorted(np.sort(pit), uniform, side="right") / len(pit)
        (line,) = axes.plot(uniform, ecdf - base, color=DARK)
    y_label = "Cumulative share" + ", less the uniform's" * plot_diff
    figures.label_axes(all_axes, "LOO-PIT" if leave_out else "PIT", y_label)
    figures.add_legend(figure, {_OBSERVED: line, f"{100 * prob:g}% band if uniform": band})
    return figure


def _iter_panel_pits(
    all_axes: list[Axes], replicates: Replicates, leave_out: bool
) -> Iterator[tuple[Axes, Array]]:
    pit = replicates.compute_pit(leave_out)
    return ((axes, pit[rows]) for axes, rows in _iter_panel_masks(all_axes, replicates))


def _iter_panel_masks(all_axes: list[Axes], replicates: Replicates) -> Iterator[tuple[Axes, Mask]]:
    return zip(all_axes, replicates.iter_panel_masks(), strict=True)


def _plot_overlay(
    replicates: Replicates, draw_line: Callable[..., Any], y_label: str
) -> StandaloneFigure:
    """Plot the response over its replicates, each with `draw_line`."""
    figure, all_axes = figures.create_facets(replicates.titles, share_axes=True)
    replicated = replicates.draw_replicates()
    for axes, rows in _iter_panel_masks(all_axes, replicates):
        for y in replicated:
            replicate_line = draw_line(axes, y[rows], color=LIGHT, linewidth=0.8)
        line = draw_line(axes, replicates.y[rows], color=DARK, linewidth=2)
    all_axes[0].set_ylim(bottom=0)
    _label_response_axes(all_axes, replicates, y_label)
    figures.add_legend(figure, {_OBSERVED: line, _REPLICATED: replicate_line})
    return figure


def _plot_row_intervals(
    replicates: Replicates,
    x: Any,
    prob: float,
    prob_outer: float,
    draw_interval: Callable[..., Any],
) -> StandaloneFigure:
    """Plot each observation with its predictive intervals, against the column `x`."""
    prob_outer = validate_number("prob_outer", prob_outer, 0, 1)
    prob = validate_number("prob", prob, 0, prob_outer)
    x_values, levels = 1.0 + np.arange(len(replicates.y)) // replicates.column_count, []
    if x is not None and (column := replicates.get_column(x)).dtype.kind in "iuf":
        x_values = column.to_numpy(float)
    elif x is not None:
        factor = as_factor(column)
        x_values, levels = factor.codes.astype(float), list(factor.categories)
    bounds = replicates.compute_quantiles(
        [*get_interval_probs(prob_outer), *get_interval_probs(prob)]
    )
    figure, all_axes = figures.create_facets(replicates.titles, share_axes=x is not None)
    for axes, mask in _iter_panel_masks(all_axes, replicates):
        rows = np.flatnonzero(mask)[np.argsort(x_values[mask], kind="stable")]
        size = 1.0 if len(rows) <= _MAX_FULL_SIZE_MARKERS else 0.5
        outer = draw_interval(
            axes, x_values[rows], *bounds[:2, rows], color=LIGHT, linewidth=2 * size
        )
        inner = draw_interval(
            axes, x_values[rows], *bounds[2:, rows], color=MEDIUM, linewidth=2 * size
        )
        (points,) = axes.plot(
            x_values[rows], replicates.y[rows], "o", color=DARK, markersize=4 * size
        )
        if levels:
            figures.label_ticks(axes.xaxis, levels)
    figures.label_axes(all_axes, "Row" if x is None else str(x), _get_response_label(replicates))
    interval_entries = {
        f"{100 * prob:g}% interval": inner,
        f"{100 * prob_outer:g}% interval": outer,
    }
    figures.add_legend(figure, {_OBSERVED: points, **interval_entries})
    return figure


def _count_discrete_values(replicates: Replicates) -> tuple[Array, Array, Array]:
    if not replicates.predictions.model.response_spec.response.is_discrete:
        message = "This check counts each value, and the response is continuous."
        raise ArgumentError(message, hint="Try 'hist' or 'dens_overlay'.")
    return replicates.count_values()


def _compute_bin_edges(values: Array, bins: int) -> Any:
    """Return histogram bin edges. For integers, each bin covers equally many of them."""
    bins = validate_integer("bins", bins, maximum=10_000)
    if (values % 1).any():
        return np.histogram_bin_edges(values, bins)
    width = np.ceil((np.ptp(values) + 1) / bins)
    return np.arange(values.min() - 0.5, values.max() + width, width)


def _resolve_statistic(stat: Any) -> tuple[str, Statistic]:
    """Return the name and the function of the statistic `stat`."""
    if callable(stat):
        return getattr(stat, "__name__", "statistic").replace("<lambda>", "statistic"), stat
    return stat, STATISTICS[validate_choice(stat, STATISTICS, "statistic")]


def _format_interval_label(prob: float) -> str:
    return f"{_REPLICATED}, with {100 * prob:g}% interval"


def _get_response_label(replicates: Replicates) -> str:
    return get_response_name(replicates.predictions.model)


def _label_response_axes(all_axes: list[Axes], replicates: Replicates, y_label: str) -> None:
    """Label the x-axes with the response's name, and with its categories or integer ticks."""
    model = replicates.predictions.model
    response = model.response_spec.response
    for axes in all_axes:
        if response.categories and not response.has_columns:
            figures.label_ticks(axes.xaxis, response.categories, response.codes)
        elif response.is_discrete:
            axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    figures.label_axes(all_axes, _get_response_label(replicates), y_label)
