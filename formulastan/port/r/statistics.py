"""Summaries of a vector. A missing value makes the summary missing, unless `na_rm` is set."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from formulastan.arrays import Array
from formulastan.design.levels import get_collation_key
from formulastan.errors import DataError
from formulastan.port.r.sequences import unique
from formulastan.port.r.vectors import (
    as_vector,
    c,
    is_datetime,
    is_factor,
    is_matrix,
    is_text,
    numbers,
    to_scalar,
    to_vector,
)


def _compute_sum(values: Array) -> float:
    """Round only once, as R's extended-precision accumulator does."""
    return math.fsum(values) if np.isfinite(values).all() else float(values.sum())


def _compute_mean(values: Array) -> float:
    if not len(values):
        return math.nan
    if not math.isfinite(estimate := _compute_sum(values) / len(values)):
        return estimate
    return estimate + math.fsum(np.append(values, np.full(len(values), -estimate))) / len(values)


def _compute_median(values: Array) -> float:
    return _compute_mean(np.sort(values)[(len(values) - 1) // 2 : len(values) // 2 + 1])


def _compute_variance(values: Array) -> float:
    if len(values) < 2:
        return math.nan
    return _compute_sum(np.square(values - _compute_mean(values))) / (len(values) - 1)


def _combine(values: tuple[Any, ...]) -> Any:
    return as_vector(values[0]) if len(values) == 1 else c(*map(as_vector, values))


def _summarize(function: Callable[[Array], float], x: Any, na_rm: bool) -> float:
    values = numbers(to_vector(as_vector(x)))
    is_missing = np.isnan(values)
    return np.float64(np.nan if is_missing.any() and not na_rm else function(values[~is_missing]))


def mean(x: Any, *, na_rm: bool = False) -> float:
    return _summarize(_compute_mean, x, na_rm)


def median(x: Any, *, na_rm: bool = False) -> float:
    return _summarize(_compute_median, x, na_rm)


def var(x: Any, *, na_rm: bool = False) -> float:
    if is_matrix(x) and x.shape[1] > 1:
        raise DataError("var() of several columns, a covariance matrix, is not supported.")
    return _summarize(_compute_variance, x, na_rm)


def sd(x: Any, *, na_rm: bool = False) -> float:
    return np.sqrt(var(as_vector(x), na_rm=na_rm))


def sum(*values: Any, na_rm: bool = False) -> float:
    return _summarize(_compute_sum, _combine(values), na_rm)


def _find_extreme(values: tuple[Any, ...], na_rm: bool, *, is_max: bool) -> Any:
    vector = to_vector(_combine(values))
    if is_factor(vector) and not vector.ordered:
        raise DataError("min() and max() are not defined for an unordered factor.")
    is_missing = pd.isna(vector)
    if is_missing.any() and not na_rm:
        vector = vector[is_missing]
    elif is_missing.all():
        return np.float64(-np.inf if is_max else np.inf)
    elif is_factor(vector) or is_datetime(vector):
        vector = vector[[vector.argmax() if is_max else vector.argmin()]]
    elif is_text(vector):
        return sorted(vector[~is_missing], key=get_collation_key)[-1 if is_max else 0]
    else:
        return (np.nanmax if is_max else np.nanmin)(numbers(vector))
    return vector[:1] if is_factor(vector) else np.nan if vector[0] is None else vector[0]


def min(*values: Any, na_rm: bool = False) -> Any:
    return _find_extreme(values, na_rm, is_max=False)


def max(*values: Any, na_rm: bool = False) -> Any:
    return _find_extreme(values, na_rm, is_max=True)


def scale(x: Any, center: Any = True, scale: Any = True) -> Any:
    values = numbers(to_vector(as_vector(x) if np.shape(x)[1:] == (1,) else x))
    center, scale = to_scalar(center, "center"), to_scalar(scale, "scale")
    if isinstance(center, bool | np.bool_):
        center = mean(values, na_rm=True) if center else 0
    values = values - center
    if isinstance(scale, bool | np.bool_):
        degrees_of_freedom = np.maximum(np.count_nonzero(~np.isnan(values)) - 1, 1)
        scale = np.sqrt(sum(values**2, na_rm=True) / degrees_of_freedom) if scale else 1
    return values / scale


def round(x: Any, digits: Any = 0) -> Any:
    """Round to nearest, ties to even. NumPy scales first, and so would round 0.15 to 0.2."""
    values, digits = numbers(x), int(to_scalar(digits, "digits"))
    if digits <= 0:
        return np.round(values, digits)
    factor = 10.0**digits
    steps = np.floor(values * factor)
    below, above = values - steps / factor, (steps + 1) / factor - values
    return (steps + ((above < below) | ((above == below) & (steps % 2 == 1)))) / factor


def quantile(x: Any, probs: Any = (0, 0.25, 0.5, 0.75, 1), na_rm: bool = False) -> Any:
    values, probabilities = numbers(to_vector(as_vector(x))), numbers(probs)
    if np.isnan(values).any() and not na_rm:
        raise DataError("quantile(): `x` has a missing value, so na.rm = TRUE is required.")
    if np.isnan(values).all():
        return probabilities * np.nan
    return np.nanquantile(values, probabilities)


def n_distinct(x: Any) -> int:
    return len(unique(x))
