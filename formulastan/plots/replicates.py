"""The data of posterior predictive checks: the observed response and its replicates."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Self

import numpy as np
import pandas as pd

from formulastan.arrays import Array, Indices, Mask
from formulastan.comparison.psis import compute_psis_weights
from formulastan.criterion import MAX_PARETO_K
from formulastan.design.frames import reject_rows, select_columns
from formulastan.design.levels import as_factor
from formulastan.errors import ArgumentError, warn
from formulastan.families.likelihood import EvaluationContext
from formulastan.formula.syntax import Name
from formulastan.prediction import quantities
from formulastan.prediction.chunks import Chunks
from formulastan.prediction.predictions import Predictions
from formulastan.prediction.quantities import Quantity
from formulastan.prediction.statistics import SummaryStatistics
from formulastan.validation import is_number

Statistic = Callable[[Array], Any]
STATISTICS: dict[str, Statistic] = {
    "mean": np.mean,
    "median": np.median,
    "sd": lambda y: np.std(y, ddof=1),
    "var": lambda y: np.var(y, ddof=1),
    "min": np.min,
    "max": np.max,
    "sum": np.sum,
}
_MAX_DISTINCT_VALUES = 1_000


@dataclass(frozen=True, eq=False)
class Replicates:
    """The observed response, its panels, and the predictions that simulate replicates of it.

    A matrix response is flattened in row-major order, with a panel for each column.
    """

    predictions: Predictions
    y: Array
    panel_indices: Indices
    """The index in `titles` of the panel of each element of `y`."""
    titles: list[str]

    @classmethod
    def from_predictions(cls, predictions: Predictions, group: str | None) -> Self:
        """Select the complete, uncensored rows, with a panel for each level of `group`."""
        model = predictions.model
        observed = quantities.build_observed_response(model)
        if not predictions.is_training_data:  # Find the incomplete rows once, for all quantities.
            observed = replace(observed, dependencies=[*model.family.likelihood.dependencies, "y"])
        one_draw = replace(
            predictions, draws=predictions.draws.select_draws(None, 1, predictions.rng)
        )
        y = one_draw.compute(observed)[0].astype(float)
        if not (is_complete := ~np.isnan(y).reshape(len(y), -1).any(axis=1)).all():
            predictions, y = predictions.select_rows(is_complete), y[is_complete]
        if (
            censored := model.response_spec.build_arrays(predictions.rows, ["cens"]).get(
                "cens", y[:0]
            )
        ).any():
            if censored.all():
                raise ArgumentError("Every response is censored, so there is none to check.")
            warn(f"The check leaves out the {np.count_nonzero(censored):,} censored rows.")
            predictions, y = predictions.select_rows(censored == 0), y[censored == 0]
        titles = list(observed.labels) or [""]
        ungrouped = cls(predictions, y.ravel(), np.arange(y.size) % len(titles), titles)
        if group is None:
            return ungrouped
        factor = as_factor(ungrouped.get_column(group))
        pairs = product(titles, (f"{group} = {level}" for level in factor.categories))
        codes = ungrouped.panel_indices * len(factor.categories) + factor.codes
        return replace(
            ungrouped, panel_indices=codes, titles=[", ".join(filter(None, pair)) for pair in pairs]
        )

    @property
    def column_count(self) -> int:
        """The number of response columns."""
        return len(self.y) // len(self.predictions.rows)

    def get_column(self, name: Any) -> pd.Series:
        """Return the data's column `name`, repeated to match `y`."""
        rows = self.predictions.rows
        column = select_columns(rows, [Name(str(name))])[str(name)]
        reject_rows(rows, column.isna(), column, f"The column {name!r} has a missing value")
        return column.repeat(self.column_count)

    def iter_panel_masks(self) -> Iterator[Mask]:
        return (self.panel_indices == code for code in range(len(self.titles)))

    def draw_replicates(self) -> Array:
        """Return all replicates, shape (draw_count, len(y))."""
        return self.predictions.compute(self._response).reshape(-1, len(self.y))

    def compute_statistics(self, *functions: Statistic) -> tuple[Array, Array]:
        """Apply `functions` to each panel of the data and of the replicates.

        The shapes are (function_count, panel_count) and (draw_count, function_count, panel_count).
        """
        groups = [np.flatnonzero(rows) for rows in self.iter_panel_masks()]

        def apply_functions(y: Array) -> list[list[Any]]:
            return [[function(y[rows]) for rows in groups] for function in functions]

        observed = apply_functions(self.y)
        if not all(is_number(value) and np.isfinite(value) for row in observed for value in row):
            raise ArgumentError("stat must give one finite number for the data in each panel.")
        return np.array(observed, dtype=float), np.array(
            [apply_functions(y) for y in self.draw_replicates()], dtype=float
        )

    def count_values(self) -> tuple[Array, Array, Array]:
        """Return the distinct values, their observed counts and their replicated counts.

        The counts have the shapes (panel_count, value_count) and (draw_count, panel_count,
        value_count).
        """
        shape = (len(self.predictions.draws), len(self.titles))
        counts: dict[float, Array] = defaultdict(lambda: np.zeros(shape))
        cells = np.arange(shape[0])[:, None] * shape[1]
        for positions, chunk in self._iter_chunks(self._response):
            codes, values = pd.factorize(chunk.ravel())
            if len({*counts, *values}) > _MAX_DISTINCT_VALUES:
                message = (
                    f"The response takes more than {_MAX_DISTINCT_VALUES:,} values, "
                    "too many to count."
                )
                raise ArgumentError(message, hint="Try 'dens_overlay' or 'ecdf_overlay'.")
            keys = (cells + self.panel_indices[positions]).ravel() * len(values) + codes
            chunk_counts = np.bincount(keys, minlength=np.prod(shape) * len(values)).reshape(
                *shape, -1
            )
            for index, value in enumerate(values):
                counts[value] += chunk_counts[..., index]
        values = np.union1d(list(counts), self.y)
        observed = np.zeros((shape[1], len(values)))
        np.add.at(observed, (self.panel_indices, np.searchsorted(values, self.y)), 1)
        return values, observed, np.stack([counts[value] for value in values], axis=-1)

    def compute_quantiles(self, probs: list[float]) -> Array:
        """Return the quantiles of the replicates, shape (len(probs), len(y))."""
        chunks = self._iter_chunks(self._response)
        statistics = SummaryStatistics(tuple(probs), robust=False)
        return np.vstack([statistics.compute(chunk) for _, chunk in chunks]).T[-len(probs) :]

    def compute_pit(self, leave_out: bool) -> Array:
        """Return the probability integral transform (PIT), which is uniform under the model.

        Ties are randomized, so that this holds for a discrete response (Czado et al., 2009).
        """
        predictions = self.predictions
        response, log_lik = self._response, quantities.build_log_lik(predictions.model)

        def compute_draw_and_log_lik(values: EvaluationContext, shape: tuple[int, int]) -> Array:
            parts = response.compute(values, shape), log_lik.compute(values, shape)
            return np.stack(np.broadcast_arrays(*map(np.atleast_3d, parts)), axis=-1)

        pit, unreliable_count = predictions.rng.random(len(self.y)), 0
        for positions, chunk in self._iter_chunks(
            Quantity(compute_draw_and_log_lik, log_lik.dependencies)
        ):
            replicated, y = chunk[..., 0], self.y[positions]
            weights: Any = 1 / len(replicated)
            if leave_out:
                log_weights, pareto_k = compute_psis_weights(chunk[..., 1], predictions.draws)
                weights = np.exp(log_weights)
                unreliable_count += int(np.count_nonzero(pareto_k > MAX_PARETO_K))
            pit[positions] = (
                weights * ((replicated < y) + pit[positions] * (replicated == y))
            ).sum(axis=0)
        if unreliable_count:
            warn(
                f"{unreliable_count:,} of {len(pit):,} rows have a Pareto k above {MAX_PARETO_K}, "
                "so their LOO-PIT values are unreliable."
            )
        return pit.clip(0, 1)

    def _iter_chunks(self, quantity: Quantity) -> Chunks:
        """Yield pairs of indices into `y` and values of shape (draw_count, len(indices), ...)."""
        for rows, chunk in self.predictions.iter_chunks(quantity):
            indices = (self.column_count * rows[:, None] + np.arange(self.column_count)).ravel()
            yield indices, chunk.reshape(len(chunk), len(indices), *chunk.shape[3:])

    @property
    def _response(self) -> Quantity:
        return quantities.build_response_draw(self.predictions.model, self.predictions.rng)
