"""The result of predictions, comparisons, slopes and estimated marginal means."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from formulastan.arrays import Array
from formulastan.display import Report, Section
from formulastan.errors import ArgumentError
from formulastan.estimands.contrasts import ContrastFormula, HypothesisLike, apply_hypothesis
from formulastan.estimands.description import describe_draws, summarize_draws
from formulastan.estimands.labels import (
    SUMMARY_COLUMNS,
    find_key_columns,
    format_rows,
    join_labels,
)
from formulastan.validation import validate_call, validate_choice, validate_number
lazy from formulastan.plots.plot_estimates import plot_estimates

type Transform = str | Callable[[Array], Array]
"""An elementwise function of an array, or "exp" or "ln"."""

_INTERVAL_NAMES = {"eti": "equal-tailed", "hpd": "highest posterior density"}
_TRANSFORMS: dict[str, Callable[[Array], Array]] = {"exp": np.exp, "ln": np.log}
_SUBJECT_COLUMNS = ("hypothesis", "term", "contrast")
_MAX_DISPLAYED_ROW_COUNT = 60
_SUMMARY_BLOCK_SIZE = 2**18


@dataclass(frozen=True, eq=False, repr=False)
class Estimates(Report):
    """Posterior draws of labeled estimands, with their summary table.

    Attributes
    ----------
    labels : DataFrame
        The columns that identify each estimand.
    draws : ndarray
        Shape (draw_count, row_count), with a column for each row of `labels`.
    conf_level : float, default 0.95
        Probability of the intervals.
    interval : {"eti", "hpd"}, default "eti"
        Equal-tailed or highest posterior density intervals.
    title : str, default "Estimate"
        Name of the quantity, for the heading and the axis.
    null_value : float, optional
        Value that means no effect, which `plot` marks with a line.
    default_rope : tuple of float, optional
        Default region of practical equivalence on the scale of the draws.
    """

    labels: pd.DataFrame
    draws: Array
    conf_level: float = 0.95
    interval: str = "eti"
    title: str = "Estimate"
    null_value: float | None = None
    default_rope: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        validate_number("conf_level", self.conf_level, 0, 1)
        validate_choice(self.interval, _INTERVAL_NAMES, "interval")
        if np.ndim(self.draws) != 2 or self.draws.shape[1] != len(self.labels):
            raise ArgumentError(
                f"draws must have shape (draw_count, {len(self.labels)}), with a column for each "
                f"row of labels; got {np.shape(self.draws)}."
            )

    @cached_property
    def table(self) -> pd.DataFrame:
        """The labels, then the median `estimate` and the interval `conf_low` to `conf_high`."""
        step = max(_SUMMARY_BLOCK_SIZE // len(self.draws), 1)
        blocks = (self.draws[:, start : start + step] for start in range(0, len(self.labels), step))
        parts = [summarize_draws(block, self.conf_level, self.interval) for block in blocks]
        summary = pd.concat(parts, ignore_index=True)
        return pd.concat([join_labels(summary[[]], self.labels), summary], axis=1)

    @validate_call()
    def describe(
        self,
        rope: tuple[float, float] | None = None,
        interval: str | None = None,
        conf_level: float | None = None,
    ) -> pd.DataFrame:
        """Tabulate the estimates with their probability of direction and their ROPE proportion.

        Parameters
        ----------
        rope : tuple of float, optional
            Region of practical equivalence. Defaults to `default_rope`.
        interval : {"eti", "hdi"}, optional
            Equal-tailed or highest density intervals. Defaults to those of `table`.
        conf_level : float, optional
            Probability of the intervals. Defaults to that of `table`.

        Returns
        -------
        DataFrame
            The columns of `table`, then p_direction, which is max(P(> 0), P(< 0)). With a ROPE,
            rope_proportion is the proportion of the equal-tailed 95% interval's draws that are
            from rope_low to rope_high.
        """
        description = describe_draws(
            self.draws,
            self.default_rope if rope is None else rope,
            self.conf_level if conf_level is None else conf_level,
            self.interval if interval is None else interval,
        )
        return pd.concat([join_labels(description[[]], self.labels), description], axis=1)

    def with_hypothesis(self, hypothesis: HypothesisLike) -> Self:
        """Compute contrasts among the estimates, within each draw.

        Parameters
        ----------
        hypothesis : str, sequence of str or array_like
            "pairwise", "revpairwise", "reference", "sequential", "meandev", "meanotherdev" or
            "poly", optionally as in "ratio ~ reference | sex"; equations such as "b1 - b2 = 0";
            or weights with a row for each estimate.

        Returns
        -------
        Estimates
            A row for each contrast, named in the column `hypothesis`.
        """
        labels, draws = apply_hypothesis(self.labels, self.draws, hypothesis)
        formula = ContrastFormula.from_hypothesis(hypothesis)
        is_ratio = formula is not None and formula.is_ratio
        return replace(
            self,
            labels=labels,
            draws=draws,
            title=f"{self.title}: {'ratio' if is_ratio else 'contrast'}",
            null_value=float(is_ratio),
            default_rope=None if is_ratio else self.default_rope,
        )

    def with_transform(self, transform: Transform) -> Self:
        """Transform each draw.

        Parameters
        ----------
        transform : callable or {"exp", "ln"}
            An elementwise function of an array, such as `numpy.exp`.

        Returns
        -------
        Estimates
            The same rows, summarized after the transformation.
        """
        if not callable(transform):
            transform = _TRANSFORMS[validate_choice(transform, _TRANSFORMS, "transform")]
        draws = np.asarray(transform(self.draws.copy()), dtype=float)
        if draws.shape != self.draws.shape:
            raise ArgumentError(
                f"transform must be elementwise; it maps shape {self.draws.shape} to {draws.shape}."
            )
        null_value = None
        if self.null_value is not None:
            with np.errstate(all="ignore"):
                null_value = float(np.ravel(transform(np.full_like(draws, self.null_value)))[0])
        name = getattr(transform, "__name__", "")
        return replace(
            self,
            draws=draws,
            title=f"{name}({self.title})" if name.isidentifier() else f"{self.title}, transformed",
            null_value=null_value,
            default_rope=None,
        )

    @validate_call()
    def plot(self, ax: Axes | None = None) -> Figure:
        """Plot the medians with their intervals: as curves along a numeric grid, or as points.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Axes to draw on. Defaults to those of a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that contains the plot.
        """
        labels = self.table.iloc[:, : -len(SUMMARY_COLUMNS)]
        keys = labels[find_key_columns(labels)]
        constant = [name for name in _SUBJECT_COLUMNS if name in labels and name not in keys]
        return plot_estimates(
            keys,
            lambda columns: format_rows(
                keys[columns], ": " if columns == ["term", "contrast"] else ", "
            ),
            self.table[list(SUMMARY_COLUMNS)].to_numpy(),
            format_rows(labels[constant].iloc[:1], ": ")[0],
            f"{self.title} (median, {100 * self.conf_level:g}% interval)",
            self.null_value,
            ax,
        )

    def _iter_sections(self) -> Iterator[Section]:
        table, footer = self.table, ""
        if len(table) > _MAX_DISPLAYED_ROW_COUNT:
            table, footer = table.head(10), f"First 10 of {len(table):,} rows; .table has all.\n"
        magnitudes = np.abs(table[list(SUMMARY_COLUMNS)].to_numpy())
        magnitudes = magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)]
        exponent = math.floor(math.log10(np.median(magnitudes))) if len(magnitudes) else 0
        number_format = f"{{:.{max(2 - exponent, 1)}f}}" if abs(exponent) < 7 else "{:.3g}"
        float_labels = table.iloc[:, : -len(SUMMARY_COLUMNS)].select_dtypes("float")
        table = table.assign(**{name: format_rows(table[[name]]) for name in float_labels})
        yield Section(self.title, table, show_index=False, number_format=number_format)
        yield Section(
            f"{footer}Medians and {100 * self.conf_level:g}% {_INTERVAL_NAMES[self.interval]} "
            f"intervals of {len(self.draws):,} draws."
        )
