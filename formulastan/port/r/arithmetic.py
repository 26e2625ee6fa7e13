"""Binary arithmetic. Elements pair by position, never by label, and short operands are recycled."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from formulastan.errors import DataError
from formulastan.port.r.vectors import (
    as_vector,
    elementwise,
    get_names,
    is_date,
    is_matrix,
    is_scalar,
    length,
    numbers,
    to_codes,
    to_dates,
)

type BinaryFunction = Callable[[Any, Any], Any]


def _make_operator(function: BinaryFunction, *, accepts_dates: bool = False) -> BinaryFunction:
    @elementwise
    def apply_to_vectors(left: Any, right: Any) -> Any:
        dates = [operand for operand in (left, right) if accepts_dates and is_date(operand)]
        if not dates:
            return function(numbers(left), numbers(right))
        days = function(
            *(
                to_codes(operand) if is_date(operand) else numbers(operand)
                for operand in (left, right)
            )
        )
        return days if function is np.subtract and dates[1:] else to_dates(days, dates[0])

    def apply(left: Any, right: Any) -> Any:
        with np.errstate(all="ignore"):
            values = apply_to_vectors(as_vector(left), as_vector(right))
        if matrices := [operand for operand in (left, right) if is_matrix(operand)]:
            return _restore_shape(values, matrices)
        names = (
            get_names(operand) for operand in (left, right) if length(operand) == length(values)
        )
        index = next(filter(None, names), None)
        return values if index is None else pd.Series(values, index)

    return apply


def _restore_shape(values: Any, matrices: list[Any]) -> Any:
    """Give `values` the dimensions of `matrices`, and the labels of the first that has any."""
    shape = matrices[0].shape
    if shape != matrices[-1].shape or len(values) != matrices[0].size:
        raise DataError(f"The operands do not both fit the dimensions {shape}.")
    values = values.reshape(shape, order="F")
    frame = next((matrix for matrix in matrices if isinstance(matrix, pd.DataFrame)), None)
    return values if frame is None else pd.DataFrame(values, frame.index, frame.columns)


def _floor_divide(left: Any, right: Any) -> Any:
    return np.where(np.isinf(left), left / right, left // right)


_add_numbers = _make_operator(np.add, accepts_dates=True)


def add(left: Any, right: Any) -> Any:
    """Add numbers, or join parts of a model, such as formulas or priors."""
    is_data = is_scalar(left) or hasattr(left, "ndim") or isinstance(left, list | dict | None)
    return _add_numbers(left, right) if is_data else left + right


subtract = _make_operator(np.subtract, accepts_dates=True)
multiply = _make_operator(np.multiply)
divide = _make_operator(np.divide)
power = _make_operator(np.power)
mod = _make_operator(np.mod)
floor_divide = _make_operator(_floor_divide)
pmin = _make_operator(np.minimum, accepts_dates=True)
pmax = _make_operator(np.maximum, accepts_dates=True)
atan2 = _make_operator(np.arctan2)
lbeta = _make_operator(special.betaln)
