"""Per-row latent values: sampled for training rows, and drawn from measurements for new rows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from formulastan.arrays import Array, Indices, Mask
from formulastan.design.expressions import Expression
from formulastan.design.frames import reject_rows
from formulastan.families.likelihood import EvaluationContext
from formulastan.terms.effects import DrawLookup, Effect
from formulastan.terms.latent_product import LatentVector


class Measurements(NamedTuple):
    """Observed values with known measurement error."""

    values: Array
    error_sds: Array
    """The standard deviations of the measurement errors."""
    unit_indices: Indices
    """The 0-based unit of each row. Rows of the same unit share a latent value."""


def reject_invalid_errors(
    expression: Expression, is_invalid: Mask, error_sds: Array, frame: pd.DataFrame
) -> None:
    """Raise an error for the rows in `is_invalid`, whose `error_sds` are not positive."""
    problem = f"The measurement error {str(expression)!r} must be positive"
    reject_rows(frame, is_invalid, error_sds, problem, expression.source_node.span)


@dataclass(frozen=True, eq=False)
class LatentRowValues(LatentVector):
    """A vector of sampled values followed by known values, in the order of `initial_values`.

    Until `bind_rows` is called, its rows are those of the training data.
    """

    get_measurements: Callable[[], Measurements] | None = None
    """Reads the measurements from the frame that the effect was built for."""

    @property
    def has_identity_index(self) -> bool:
        return np.array_equal(self.indices_and_values[0], np.arange(len(self.initial_values)))

    def bind_rows(self, training_rows: Indices | None, seed: int = 0) -> Effect:
        if training_rows is not None:
            return self.select_rows(training_rows)
        assert self.get_measurements
        measurements = self.get_measurements()
        # Seed by variable name, so that every term that reads this variable gets the same errors.
        seed_sequence, unit_count = (
            (seed, *self.coefficient_variable.encode()),
            int(measurements.unit_indices.max()) + 1,
        )
        columns = {
            f"{name} {self.coefficient_variable}": column
            for name, column in measurements._asdict().items()
        }
        return _MeasurementDraws(
            self.model_parameter,
            "",
            columns=columns,
            seed_sequence=seed_sequence,
            unit_count=unit_count,
        )

    def predict(self, coefficients: Array, context: EvaluationContext) -> Array:
        indices, _ = self.indices_and_values
        values = np.tile(self.estimate_values(), (len(coefficients), 1))
        is_sampled = indices < len(self.labels)
        values[:, is_sampled] = coefficients[:, indices[is_sampled]]
        return values


@dataclass(frozen=True, eq=False)
class _MeasurementDraws(Effect):
    """Draws from the normal distribution around each measurement, as in brms."""

    seed_sequence: tuple[int, ...] = field(default=())
    unit_count: int = 0

    def load_draws(self, get_draws: DrawLookup) -> Array | None:
        _, error_sds, _ = self.columns.values()
        shape = len(get_draws(())), self.unit_count
        return (
            np.random.default_rng(self.seed_sequence).standard_normal(shape)
            if error_sds.any()
            else None
        )

    def predict(self, coefficients: Array | None, context: EvaluationContext) -> Array:
        values, error_sds, unit_indices = self.columns.values()
        noise = 0 if coefficients is None else error_sds * coefficients[:, unit_indices]
        return np.asarray(values[None, :] + noise)
