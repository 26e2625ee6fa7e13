"""Pointwise estimates of a fit's predictive accuracy."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from formulastan.arrays import Array
from formulastan.display import format_warning
from formulastan.errors import ArgumentError, format_names

# The thresholds of Vehtari et al. (2024), and of Vehtari, Gelman and Gabry (2017).
MAX_PARETO_K = 0.7
_MAX_P_WAIC = 0.4
_MAX_FLOAT = float(np.finfo(float).max)

ESTIMATE_COLUMNS = {
    "loo": ("elpd_loo", "p_loo", "looic"),
    "waic": ("elpd_waic", "p_waic", "waic"),
    "kfold": ("elpd_kfold", "p_kfold", "kfoldic"),
}
"""The expected log predictive density, the effective number of parameters, and -2 elpd."""


@dataclass(frozen=True, eq=False, repr=False)
class Criterion:
    """The result of `Fit.loo`, `Fit.waic`, `Fit.kfold` and `Fit.reloo`.

    Attributes
    ----------
    name : str
        "loo", "waic" or "kfold", or another criterion that `add_criterion` stores.
    pointwise : DataFrame
        Estimates for each row of the data, under the data's index.
    details : mapping
        Numbers, strings and lists, such as the number of "draws" and each row's "folds".
    """

    name: str
    pointwise: pd.DataFrame
    details: Mapping[str, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        if self.name not in ESTIMATE_COLUMNS:
            return f"<Criterion {self.name!r}, which holds {format_names(self.details)}>"
        return "\n\n".join(self._iter_paragraphs())

    @property
    def estimates(self) -> pd.DataFrame:
        """DataFrame of shape (3, 2): sums over the rows, with their standard errors."""
        return sum_pointwise(self.pointwise[list(self._columns)])

    @property
    def elpd(self) -> Array:
        """Array of shape (row_count,): the expected log predictive densities."""
        return np.asarray(self.pointwise[self._columns[0]])

    @property
    def pareto_k(self) -> pd.Series:
        """Series of shape (row_count,): Pareto k of the importance weights, or 0 after a refit."""
        if "pareto_k" not in self.pointwise:
            raise ArgumentError(f"Only loo has Pareto k values, and this is {self.name}.")
        return self.pointwise["pareto_k"].copy()

    def pareto_k_table(self) -> pd.DataFrame:
        """Count the rows with a good, a bad and a very bad Pareto k.

        Returns
        -------
        DataFrame of shape (3, 3)
            Count, Pct. and Min. ESS. The limit of a good k is below 0.7 with under 2,200 draws.
        """
        k = self.pareto_k.to_numpy()
        limit = min(1 - 1 / np.log10(max(self.details["draws"], 2)), MAX_PARETO_K)
        range_labels = [
            f"(-Inf, {limit:.2g}] (good)",
            f"({limit:.2g}, 1] (bad)",
            "(1, Inf) (very bad)",
        ]
        counts = np.bincount(np.digitize(k, [limit, 1], right=True), minlength=3)
        min_ess = [self.pointwise["n_eff"][k <= limit].min(), np.nan, np.nan]
        return pd.DataFrame(
            {"Count": counts, "Pct.": 100 * counts / len(k), "Min. ESS": min_ess},
            index=range_labels,
        )

    def problems(self) -> list[str]:
        """List the diagnostics that failed.

        Returns
        -------
        list of str
            A message for each, which names the rows.
        """
        problems = []
        limit = self.details.get("k_threshold", MAX_PARETO_K)
        if rows_text := self._describe_rows_above("pareto_k", limit):
            problems.append(
                f"Pareto k is above {limit:g} for {rows_text}. Such a row is too influential for "
                "importance sampling to be reliable. Use loo(reloo=True), which refits once for "
                "each, or kfold() if they are many."
            )
        if rows_text := self._describe_rows_above("p_waic", _MAX_P_WAIC):
            problems.append(
                f"p_waic is above {_MAX_P_WAIC} for {rows_text}, so WAIC may be optimistic. "
                "Use loo() instead."
            )
        if self.name in ESTIMATE_COLUMNS and (
            rows_text := self._describe_rows_above(self._columns[2], _MAX_FLOAT)
        ):
            problems.append(
                f"The elpd is -inf for {rows_text}: every draw of a fit without such a row puts "
                "its response outside the support."
            )
        return problems + list(self.details.get("problems", []))

    @property
    def _columns(self) -> tuple[str, str, str]:
        if self.name not in ESTIMATE_COLUMNS:
            raise ArgumentError(f"{self.name} has no estimates by row. Call the method of `Fit`.")
        return ESTIMATE_COLUMNS[self.name]

    def _describe_rows_above(self, column: str, limit: float) -> str:
        """Describe the rows whose `column` exceeds `limit`, largest first; "" if there are none."""
        if column not in self.pointwise:
            return ""
        values = self.pointwise[column]
        labels = values[values > limit].sort_values(ascending=False).index
        return (
            f"{len(labels):,} of {len(values):,} rows ({format_names(labels, 5)})"
            if len(labels)
            else ""
        )

    def _iter_paragraphs(self) -> Iterator[str]:
        folds = f", in {self.details['K']:,} folds" if "K" in self.details else ""
        size = f"{self.details['draws']:,} draws and {len(self.pointwise):,} rows"
        yield f"Computed from {size}{folds}."
        yield self.estimates.to_string(float_format="{:.1f}".format)
        if "pareto_k" in self.pointwise:
            table = self.pareto_k_table()
            if table["Count"].iloc[1:].any():
                table_text = table.to_string(float_format="{:.1f}".format, na_rep="")
                yield f"Pareto k diagnostic values:\n{table_text}"
            else:
                error = np.linalg.norm(self.pointwise["mcse_elpd_loo"])
                yield f"Every Pareto k is good. The Monte Carlo error of elpd_loo is {error:.1f}."
        yield from map(format_warning, self.problems())


def sum_pointwise(pointwise: pd.DataFrame) -> pd.DataFrame:
    """Return the sum of each column of `pointwise`, and its standard error."""
    with np.errstate(invalid="ignore"):  # An infinite sum has no standard error.
        errors = np.sqrt(len(pointwise)) * pointwise.std(skipna=False)
    return pd.DataFrame({"Estimate": pointwise.sum(skipna=False), "SE": errors})
