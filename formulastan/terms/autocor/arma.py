"""ar(), ma() and arma() with cov = FALSE: the mean depends on earlier residuals of the series."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from formulastan.arrays import Array, Indices, Mask, StanData
from formulastan.design.frames import select_columns
from formulastan.errors import UnsupportedError, warn
from formulastan.families.likelihood import EvaluationContext, Likelihood
from formulastan.families.response_spec import ResponseSpec
from formulastan.formula.syntax import Name
from formulastan.intervals import REAL
from formulastan.terms.autocor.series import SeriesIndex, SeriesSpec, group_rows_by_step
from formulastan.terms.autocor.structure import AutocorTerm, add_suffix
from formulastan.terms.prediction_context import PredictionContext
from formulastan.terms.variables import StanParameter


@dataclass(frozen=True, eq=False)
class ARMA(AutocorTerm):
    """An ARMA(p, q) model of the residuals, conditional on zeros before each series."""

    template = "terms/autocor/arma.stan.jinja"
    is_autoregressive = True
    series: SeriesSpec
    training_index: SeriesIndex
    p: int
    q: int
    response_spec: ResponseSpec
    base_likelihood: Likelihood
    has_rescor: bool

    @property
    def prediction_dependencies(self) -> tuple[str, ...]:
        return self.base_likelihood.sample_dependencies

    def get_data_columns(self) -> list[Name]:
        return self.series.get_data_columns()

    def get_stan_parameters(self) -> list[StanParameter]:
        return self.build_lag_parameters("ar", self.p, REAL) + self.build_lag_parameters(
            "ma", self.q, REAL
        )

    def get_initial_estimates(self) -> dict[str, tuple[Array, Array]]:
        """Initialize near zero, since a moving average above 1 diverges along a series."""
        sd = min(len(self.training_index.row_order) ** -0.5, 0.25 / max(self.p, self.q))
        return {
            parameter.name: (np.zeros(parameter.length), np.full(parameter.length, sd))
            for parameter in self.get_stan_parameters()
        }

    def get_stan_data(self) -> StanData:
        data: StanData = {"n_series_rows": len(self.training_index.row_order)}
        if self.p:
            data["lag_indices"] = self.training_index.compute_scan_indices(self.p)[0] + 1
        if self.q:
            scan_indices = self.training_index.compute_scan_indices(self.q) + 1
            data |= {"n_scan_steps": len(scan_indices), "scan_indices": scan_indices}
        return add_suffix(self.suffix, **data)

    def apply_autocorrelation(
        self, values: EvaluationContext, context: PredictionContext
    ) -> EvaluationContext:
        return self.start_stream(context).apply_autocorrelation(
            values, slice(0, len(context.frame))
        )

    def start_stream(self, context: PredictionContext) -> ARMAStream:
        return ARMAStream(self, context, self._get_observed_response(context))

    def _get_observed_response(self, context: PredictionContext) -> Array:
        """Return y, with NaN where it is forecast, and 0 where the imputed response replaces it."""
        y = (
            np.zeros(len(context.frame))
            if context.response_effects
            else self._read_response(context)
        )
        y = np.where(context.forecast_mask, np.nan, y)
        if self.has_rescor and np.isnan(y).any():
            raise UnsupportedError("Forecasts of correlated responses are not supported.")
        if missing_count := np.count_nonzero(np.isnan(y) & ~context.forecast_mask):
            response = str(self.response_spec.expressions["y"])
            warn(
                f"{missing_count:,} of {len(y):,} rows have no {response!r}, so "
                "they are forecast, and later rows depend on those forecasts. Pass oos to confirm."
            )
        return y

    def _read_response(self, context: PredictionContext) -> Array:
        columns, y = self.response_spec.list_columns(["y"]), np.full(len(context.frame), np.nan)
        if all(name.text in context.input_frame for name in columns):
            frame = select_columns(context.input_frame, columns)
            if (
                is_observed := frame.notna().all(axis="columns").to_numpy() & ~context.forecast_mask
            ).any():
                y[is_observed] = self.response_spec.build_arrays(frame[is_observed], ["y"])["y"]
        return y


class ARMAStream:
    """The ARMA recursion over chunks of rows. It retains only the errors that later rows read."""

    def __init__(self, term: ARMA, context: PredictionContext, observed: Array) -> None:
        self.term, self.context, self.observed = term, context, observed
        self.ar, self.ma = np.split(context.get_draws(term.labels).T, [term.p])
        series_index = term.series.build_series_index(context.frame)
        self.step_indices = series_index.step_indices
        lags = range(1, max(term.p, term.q) + 1)
        # Row numbers are 1-based. The number 0 denotes the zero error before each series.
        self.lag_numbers = np.array([series_index.compute_lag_indices(lag) for lag in lags])
        self.last_readers = np.zeros(len(observed) + 1, dtype=np.intp)
        for numbers in self.lag_numbers:
            np.maximum.at(self.last_readers, numbers, np.arange(1, len(observed) + 1))
        self.last_readers[0] = len(observed) + 1
        self.retained_numbers: Indices = np.zeros(1, dtype=np.intp)
        self.retained_errors: Array = np.zeros((1, self.ar.shape[1]))

    def split_rows(self, min_length: int) -> Iterator[slice]:
        row_count = len(self.observed)
        row_numbers = np.arange(1, row_count + 1)
        furthest_reads = np.maximum.accumulate(self.lag_numbers.max(axis=0))
        valid_stops, start = row_numbers[furthest_reads <= row_numbers], 0
        while start < row_count:
            # Each chunk copies the retained errors, so it is at least as long as they are.
            min_stop = min(start + max(min_length, len(self.retained_numbers)), row_count)
            stop = int(valid_stops[np.searchsorted(valid_stops, min_stop)])
            yield slice(start, stop)
            start = stop

    def apply_autocorrelation(
        self, values: EvaluationContext, row_slice: slice
    ) -> EvaluationContext:
        """Step through all series at once, and draw each response that must be forecast."""
        likelihood, is_forecast = self.term.base_likelihood, np.isnan(self.observed[row_slice])
        imputed = self.context.compute_imputed_response(values, row_slice)
        observed = self.observed[row_slice, None] if imputed is None else imputed.T
        numbers = np.append(self.retained_numbers, np.arange(row_slice.start, row_slice.stop) + 1)
        lag_indices = np.searchsorted(numbers, self.lag_numbers[:, row_slice])
        # These arrays have shape (row_count, draw_count).
        mu = values.arrays["mu"].T.copy()
        paths, errors = np.empty_like(mu), np.zeros((len(numbers), mu.shape[1]))
        errors[: len(self.retained_numbers)] = self.retained_errors
        for step_rows in group_rows_by_step(self.step_indices[row_slice]):
            lagged_errors = [errors[indices[step_rows]] for indices in lag_indices]
            ma_mean = mu[step_rows] + sum(map(np.multiply, self.ma, lagged_errors, strict=False))
            mu[step_rows] = ma_mean + sum(map(np.multiply, self.ar, lagged_errors, strict=False))
            paths[step_rows] = observed[step_rows]
            if len(forecast_rows := step_rows[is_forecast[step_rows]]):
                forecast_values = _select_rows(values, forecast_rows, mu[forecast_rows].T)
                paths[forecast_rows] = likelihood.sample(
                    forecast_values, self.context.rng, mu[forecast_rows].T.shape
                ).T
            errors[step_rows + len(self.retained_numbers)] = paths[step_rows] - ma_mean
        is_retained = self.last_readers[numbers] > row_slice.stop
        self.retained_numbers, self.retained_errors = numbers[is_retained], errors[is_retained]
        joint = ForecastLikelihood(likelihood, is_forecast, paths.T)
        return replace(values, arrays={**values.arrays, "mu": mu.T}, joint_likelihood=joint)


@dataclass(frozen=True, eq=False)
class ForecastLikelihood(Likelihood):
    """A forecast row's draw is the one that later rows depend on, so each draw is one path."""

    base_likelihood: Likelihood
    is_forecast: Mask
    paths: Array

    @property
    def dependencies(self) -> tuple[str, ...]:
        return self.base_likelihood.dependencies

    def compute_log_density(self, values: EvaluationContext) -> Array:
        return self.base_likelihood.compute_log_density(values)

    def compute_mean(self, values: EvaluationContext) -> Array:
        return self.base_likelihood.compute_mean(values)

    def enumerate_outcomes(self, values: EvaluationContext) -> Iterator[tuple[Any, Array]]:
        return self.base_likelihood.enumerate_outcomes(values)

    def sample(
        self, values: EvaluationContext, rng: np.random.Generator, shape: tuple[int, int]
    ) -> Array:
        return np.where(
            self.is_forecast, self.paths, self.base_likelihood.sample(values, rng, shape)
        )


def _select_rows(values: EvaluationContext, rows: Indices, mu: Array) -> EvaluationContext:
    """Restrict the per-row arrays of `values` to `rows`, and replace its `mu`."""
    row_count = values.arrays["mu"].shape[-1]
    row_arrays = {
        name: array
        for name, array in values.arrays.items()
        if isinstance(array, np.ndarray) and array.shape[-1:] == (row_count,)
    }
    selected_arrays = {name: array[..., rows] for name, array in row_arrays.items()}
    return replace(values, arrays={**values.arrays, **selected_arrays, "mu": mu})
