"""The base classes of autocorrelation terms."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from formulastan.arrays import Array, Indices, StanData
from formulastan.formula.syntax import Name
from formulastan.intervals import Interval
from formulastan.terms.autocor.series import SeriesIndex, SeriesSpec
from formulastan.terms.model_parameter import ModelParameter
from formulastan.terms.outputs import OutputVariable, ParameterClass
from formulastan.terms.protocols import Autocorrelated, SelfInitializing
from formulastan.terms.sizes import Size
from formulastan.terms.term import SingleParameterTerm
from formulastan.terms.variables import StanParameter


@dataclass(frozen=True, eq=False)
class AutocorTerm(Autocorrelated, SelfInitializing, SingleParameterTerm):
    """An autocorrelation term, whose outputs are labeled by their prior classes."""

    has_training_state = True
    model_parameter: ModelParameter

    @property
    def suffix(self) -> str:
        return self.model_parameter.suffix

    def build_scalar_parameter(
        self, name: str, comment: str, support: Interval, prior: str = ""
    ) -> StanParameter:
        return StanParameter(
            name + self.suffix,
            "real",
            (self.model_parameter.build_slot(name, prior, support),),
            comment,
        )

    def build_lag_parameters(
        self, name: str, lag_count: int, support: Interval
    ) -> list[StanParameter]:
        """Build a vector of `lag_count` coefficients, or nothing if `lag_count` is 0."""
        slots, variable = (
            (self.model_parameter.build_slot(name, "", support),) * lag_count,
            name + self.suffix,
        )
        return (
            [StanParameter(variable, "vector", slots, "one for each lag", Size(constant=lag_count))]
            if lag_count
            else []
        )

    def get_outputs(self) -> list[OutputVariable]:
        outputs = []
        for parameter in self.get_stan_parameters():
            label = self.model_parameter.format_label(parameter.slots[0].key.class_)
            elements = tuple(f"{label}[{k}]" for k in range(1, parameter.length + 1))
            labels = elements if parameter.stan_type == "vector" else (label,)
            outputs.append(
                OutputVariable(parameter.name, labels, ParameterClass.AUTOCORRELATION, labels)
            )
        return outputs

    @property
    def labels(self) -> list[str]:
        return [label for output in self.get_outputs() for label in output.labels]


@dataclass(frozen=True, eq=False)
class CovarianceStructure(AutocorTerm):
    """A covariance matrix C for each series of residuals, at a scale of 1.

    Its template has the macro `whiten`, which decorrelates residuals and sets `half_log_det` to
    the sum of log |C| / 2. A temporal structure also has `multiply_cholesky`, the inverse
    transform, and `covariance`.

    In its methods, `draws` has shape (draw_count, len(labels)), `x` and `noise` have shape
    (draw_count, series_count, time_count), and `times` holds the 0-based times of those series.
    """

    frame: pd.DataFrame
    """The training rows."""

    def build_series_index(self, frame: pd.DataFrame) -> SeriesIndex:
        """Group the rows of `frame` into series. Raise an error if they do not fit the term."""
        raise NotImplementedError

    @cached_property
    def training_index(self) -> SeriesIndex:
        return self.build_series_index(self.frame)

    def solve_covariance(self, draws: Array, x: Array, times: Indices) -> tuple[Array, Array]:
        """Return C⁻¹ x and the diagonal of C⁻¹."""
        raise NotImplementedError

    def multiply_cholesky(self, draws: Array, noise: Array, times: Indices) -> Array:
        """Multiply standard normal `noise` by a square root of C, to give it the covariance C."""
        raise NotImplementedError

    def compute_mean(self, draws: Array, mu: Array) -> Array:
        """Compute the mean of the response, of shape (draw_count, row_count)."""
        return mu


@dataclass(frozen=True, eq=False)
class TemporalCovariance(CovarianceStructure):
    """A covariance structure over the series that `time` and `gr` define."""

    series: SeriesSpec

    def get_data_columns(self) -> list[Name]:
        return self.series.get_data_columns()

    def build_series_index(self, frame: pd.DataFrame) -> SeriesIndex:
        return self.series.build_series_index(frame)

    def get_stan_data(self) -> StanData:
        series_index = self.training_index
        return add_suffix(
            self.suffix,
            n_series_rows=len(series_index.row_order),
            n_series=len(series_index.lengths),
            n_times=series_index.time_indices.max() + 1,
            series_length=series_index.lengths,
            J_series=series_index.series_indices + 1,
            J_time=series_index.time_indices + 1,
            series_order=series_index.row_order + 1,
        )


def add_suffix(suffix: str, **data: object) -> StanData:
    """Return `data` with `suffix` appended to each name."""
    return {name + suffix: value for name, value in data.items()}
