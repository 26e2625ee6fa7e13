"""Plot marginal posteriors and MCMC diagnostics. Each type's function has bayesplot's name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from formulastan.arrays import Array
from formulastan.errors import ArgumentError, warn
from formulastan.inference.diagnostics import MAX_RHAT, compute_convergence_table
from formulastan.plots import figures
from formulastan.plots.chains import Chains
from formulastan.plots.density_estimates import compute_acf, compute_kde
from formulastan.plots.figures import (
    ALERT,
    DARK,
    GRAY,
    LIGHT,
    LITERAL_TEXT,
    MEDIUM,
    StandaloneFigure,
)
from formulastan.prediction.options import check_options, get_option_names
from formulastan.prediction.statistics import get_interval_probs
from formulastan.validation import validate_choice, validate_integer, validate_number

LegendEntries = dict[str, Any]

_UNSUPPORTED_TYPES = """
    hist_by_chain violin acf_bar trace_highlight scatter hex rhat_hist neff_hist areas_ridges
    rank_overlay rank_hist nuts_acceptance nuts_divergence nuts_stepsize nuts_treedepth nuts_energy
""".split()
_MIN_ESS_RATIO = 0.1
_MAX_ROW_COUNT = 1_000
_MAX_PAIRS_VARIABLES, _DEFAULT_PAIRS_VARIABLES = 20, 6


def plot_mcmc(chains: Chains, type: str, options: Mapping[str, object]) -> StandaloneFigure:
    """Return the plot of `Fit.mcmc_plot`."""
    types = _ROW_TYPES | _PANEL_TYPES
    plot = types[validate_choice(type, types, "type of plot", _UNSUPPORTED_TYPES)]
    check_options(options, get_option_names(plot), type)
    names = chains.names
    if type in _PANEL_TYPES:
        figure, all_axes = figures.create_facets(names)
        entries: LegendEntries = {}
        for axes, name in zip(all_axes, names, strict=True):
            entries |= plot(axes, chains, name, **options)
        figures.label_axes(all_axes, *_AXIS_LABELS.get(type, ("", "")))
    else:
        if len(names) > _MAX_ROW_COUNT:
            raise ArgumentError(
                f"{len(names):,} variables are too many. The limit is {_MAX_ROW_COUNT:,}."
            )
        height = (0.45 if type == "areas" else 0.26) * len(names) + 1.2
        figure = figures.create_figure(5 + 0.07 * max(map(len, names)), height)
        (axes,) = figures.add_panels(figure, [""])
        entries = plot(axes, chains, **options)
        figures.label_ticks(axes.yaxis, names)
        axes.set_ylim(len(names) - 0.5, -1 if type == "areas" else -0.5)
    if entries:
        figures.add_legend(figure, entries)
    return figure


def plot_combo(chains: Chains, combo: Sequence[str], bins: int) -> StandaloneFigure:
    """Return the plot of `Fit.plot`: a row for each variable, a column for each type in `combo`."""
    types = [
        validate_choice(name, _PANEL_TYPES, "type", _UNSUPPORTED_TYPES)
        for name in np.ravel(combo).tolist()
    ]
    if not types:
        raise ArgumentError("combo must name a type, such as 'trace'.")
    cells = list(product(chains.names, types))
    figure = figures.create_figure(4.2 * len(types), 1.45 * len(chains.names) + 0.6)
    all_axes = figures.add_panels(figure, [name for name, _ in cells], len(types))
    entries: LegendEntries = {}
    for axes, (name, type) in zip(all_axes, cells, strict=True):
        entries |= _PANEL_TYPES[type](
            axes, chains, name, **({"bins": bins} if type == "hist" else {})
        )
    for axes, type in zip(all_axes[-len(types) :], types, strict=True):
        axes.set_xlabel(_AXIS_LABELS.get(type, ("", ""))[0])
    if entries:
        figures.add_legend(figure, entries)
    return figure


def plot_pairs(chains: Chains, is_default_selection: bool) -> StandaloneFigure:
    """Return the scatterplot matrix of `Fit.pairs`, limited in size if `is_default_selection`."""
    if is_default_selection and len(chains.names) > _DEFAULT_PAIRS_VARIABLES:
        warn(
            f"Only the first {_DEFAULT_PAIRS_VARIABLES} of {len(chains.names):,} variables "
            "are shown. "
            "Choose them with variable=."
        )
        chains = replace(chains, names=chains.names[:_DEFAULT_PAIRS_VARIABLES])
    names, divergent = chains.names, chains.is_divergent
    if not 2 <= len(names) <= _MAX_PAIRS_VARIABLES:
        raise ArgumentError(
            f"pairs takes from 2 to {_MAX_PAIRS_VARIABLES} variables, not {len(names):,}."
        )
    side = max(5, 1.7 * len(names))
    figure = figures.create_figure(side, side)
    all_axes = figures.add_panels(figure, [""] * len(names) ** 2, len(names))
    point_style: dict[str, Any] = {"color": MEDIUM, "alpha": 0.3, "markeredgewidth": 0}
    for axes, (y_name, x_name) in zip(all_axes, product(names, names), strict=True):
        x, y = chains.get_pooled_draws(x_name), chains.get_pooled_draws(y_name)
        if y_name == x_name:
            hist(axes, chains, x_name)
        else:
            axes.plot(
                x[~divergent], y[~divergent], "o", markersize=2.5, rasterized=True, **point_style
            )
            (markers,) = axes.plot(x[divergent], y[divergent], "x", color=ALERT, markersize=4)
        axes.set_xlabel(x_name, fontsize=8, **LITERAL_TEXT)
        axes.set_ylabel(y_name, fontsize=8, **LITERAL_TEXT)
        axes.label_outer()
    if divergent.any():
        figures.add_legend(figure, {"Divergence": markers})
    return figure


def hist(axes: Axes, chains: Chains, name: str, *, bins: int = 30) -> LegendEntries:
    bins = validate_integer("bins", bins, maximum=10_000)
    axes.hist(chains.get_pooled_draws(name), bins, color=MEDIUM, edgecolor="white", linewidth=0.4)
    figures.hide_y_axis(axes)
    return {}


def dens(axes: Axes, chains: Chains, name: str) -> LegendEntries:
    x, heights = _compute_bounded_kde(chains.get_pooled_draws(name))
    axes.fill_between(x, heights, color=LIGHT, linewidth=0)
    axes.plot(x, heights, color=DARK, linewidth=1.2)
    figures.hide_y_axis(axes)
    return {}


def dens_overlay(axes: Axes, chains: Chains, name: str) -> LegendEntries:
    entries = _plot_chain_lines(axes, chains, name, _compute_bounded_kde, linewidth=1.2)
    figures.hide_y_axis(axes)
    return entries


def trace(axes: Axes, chains: Chains, name: str) -> LegendEntries:
    entries = _plot_chain_lines(
        axes, chains, name, lambda y: (np.arange(len(y)) + 1, y), linewidth=0.5
    )
    axes.margins(x=0.01)
    if chains.is_divergent.any():
        iterations = np.hstack(
            [
                np.flatnonzero(mask) + 1
                for mask in chains.split_by_chain(chains.is_divergent).values()
            ]
        )
        transform = axes.get_xaxis_transform()
        (entries["Divergence"],) = axes.plot(
            iterations, iterations * 0 + 0.03, "|", color=ALERT, transform=transform
        )
    return entries


def acf(axes: Axes, chains: Chains, name: str, *, lags: int = 20) -> LegendEntries:
    lags = validate_integer("lags", lags)

    def compute_curve(chain: Array) -> tuple[Any, Array]:
        values = compute_acf(chain, min(lags, len(chain) - 1))
        return np.arange(len(values)), values

    entries = _plot_chain_lines(axes, chains, name, compute_curve, linewidth=1.2)
    axes.axhline(0, color=GRAY, linewidth=0.6, zorder=0)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    return entries


def intervals(
    axes: Axes, chains: Chains, *, prob: float = 0.5, prob_outer: float = 0.9
) -> LegendEntries:
    median, *bounds = _compute_interval_quantiles(chains, prob, prob_outer)
    rows = np.arange(len(median))
    outer = axes.hlines(rows, *bounds[2:], color=MEDIUM, linewidth=1.2)
    inner = axes.hlines(rows, *bounds[:2], color=DARK, linewidth=3.5)
    (points,) = axes.plot(median, rows, "o", color="white", markeredgecolor=DARK, markersize=5.5)
    _mark_zero(axes)
    return {"Median": points, f"{100 * prob:g}%": inner, f"{100 * prob_outer:g}%": outer}


def areas(
    axes: Axes, chains: Chains, *, prob: float = 0.5, prob_outer: float = 1.0
) -> LegendEntries:
    summaries = _compute_interval_quantiles(chains, prob, prob_outer).T
    for row, (name, summary) in enumerate(zip(chains.names, summaries, strict=True)):
        median, lower, upper, first, last = summary
        x, heights = _compute_bounded_kde(chains.get_pooled_draws(name))
        tops = row - 0.85 * heights / heights.max()
        is_outer, is_inner = (first <= x) & (x <= last), (lower <= x) & (x <= upper)
        band = axes.fill_between(x[is_inner], row, tops[is_inner], color=LIGHT, linewidth=0)
        axes.fill_between(
            x[is_outer], row, tops[is_outer], facecolor="none", edgecolor=DARK, lw=0.9
        )
        line = axes.vlines(median, row, np.interp(median, x, tops), color=MEDIUM)
    _mark_zero(axes)
    return {"Median": line, f"{100 * prob:g}%": band}


def rhat(axes: Axes, chains: Chains) -> LegendEntries:
    values = compute_convergence_table(chains.draws, chains.names)["Rhat"].to_numpy()
    axes.set_xlabel("R-hat")
    return _plot_lollipops(axes, values, 1, MAX_RHAT, values > MAX_RHAT)


def neff(axes: Axes, chains: Chains) -> LegendEntries:
    sizes = compute_convergence_table(chains.draws, chains.names)[["Bulk_ESS", "Tail_ESS"]]
    ratios = sizes.min(axis="columns").to_numpy() / len(chains.draws)
    axes.set_xlabel("Effective sample size / number of draws")
    return _plot_lollipops(axes, ratios, 0, _MIN_ESS_RATIO, ratios < _MIN_ESS_RATIO)


def _plot_lollipops(
    axes: Axes, values: Array, base: float, limit: float, is_bad: Any
) -> LegendEntries:
    """Draw a lollipop chart of `values` from `base`, with a line at `limit`."""
    rows, colors = np.arange(len(values)), [ALERT if bad else DARK for bad in is_bad]
    axes.hlines(rows, base, values, colors=colors, linewidth=1)
    axes.scatter(values, rows, s=22, c=colors)
    axes.axvline(base, color=GRAY, linewidth=0.6, zorder=0)
    return {f"Limit of {limit}": axes.axvline(limit, color=ALERT, linewidth=0.8, linestyle="--")}


def _plot_chain_lines(
    axes: Axes,
    chains: Chains,
    name: str,
    compute_curve: Callable[[Array], Sequence[Any]],
    **style: Any,
) -> LegendEntries:
    """Draw a line for each chain of the variable `name`."""
    by_chain = chains.split_by_chain(chains.get_pooled_draws(name))
    entries = {
        title: axes.plot(*compute_curve(values), color=color, alpha=0.8, **style)[0]
        for (title, values), color in zip(
            by_chain.items(), figures.get_colors(len(by_chain)), strict=True
        )
    }
    return entries if len(entries) > 1 else {}


def _compute_bounded_kde(values: Array) -> tuple[Array, Array]:
    """Estimate a density within the range of `values`, so that a scale has no mass below 0."""
    return compute_kde(values, (values.min(), values.max()))


def _compute_interval_quantiles(chains: Chains, prob: float, prob_outer: float) -> Array:
    """Return the median and the inner and outer interval bounds, shape (5, variable_count)."""
    outer = 1.0 if prob_outer == 1 else validate_number("prob_outer", prob_outer, 0, 1)
    probs = [
        0.5,
        *get_interval_probs(validate_number("prob", prob, 0, 1)),
        *get_interval_probs(outer),
    ]
    if prob > outer:
        raise ArgumentError(f"prob must not exceed prob_outer, which is {outer}; got {prob}.")
    return np.asarray(np.quantile(chains.draws[chains.names], probs, axis=0))


def _mark_zero(axes: Axes) -> None:
    low, high = axes.get_xlim()
    if low < 0 < high:
        axes.axvline(0, color=GRAY, linewidth=0.6, zorder=0)


_PANEL_TYPES: dict[str, Callable[..., LegendEntries]] = {
    plot.__name__: plot for plot in (hist, dens, dens_overlay, trace, acf)
}
_ROW_TYPES: dict[str, Callable[..., LegendEntries]] = {
    plot.__name__: plot for plot in (intervals, areas, rhat, neff)
}
_AXIS_LABELS = {"trace": ("Iteration", ""), "acf": ("Lag", "Autocorrelation")}
