"""The matrices that terms take from `data2`."""

from typing import Any

import numpy as np
import pandas as pd

from formulastan.arrays import Array, Indices
from formulastan.design.levels import format_level
from formulastan.design.model_frame import ModelFrame
from formulastan.errors import DataError, FormulaError
from formulastan.formula.syntax import Call, Name, Node
from formulastan.terms.autocor.series import SeriesIndex


def read_square_matrix(
    call: Call, name: Node, model_frame: ModelFrame, allow_diagonal: bool = False
) -> pd.DataFrame:
    """Read the `data2` matrix `name`, the argument `M` of `call`, with its labels as strings.

    Columns with the same labels as the rows are sorted into the row order. With `allow_diagonal`,
    a vector is read as a diagonal matrix.
    """
    if not isinstance(name, Name):
        message = f"{call.function}(): `M` must be the name of a matrix in data2; got `{name}`."
        raise FormulaError(message, name.span)
    entry = model_frame.get_matrix(name)
    try:
        values = np.array(entry, dtype=float)
    except TypeError, ValueError:
        values = np.full(1, np.nan)
    if allow_diagonal and values.ndim == 1:
        values = np.diag(values)
    if values.ndim != 2 or len({*values.shape}) > 1 or not np.isfinite(values).all():
        message = f"{name.text!r} must be a square DataFrame or array of finite numbers."
        raise DataError(message, name.span)
    if not isinstance(entry, pd.DataFrame):
        return pd.DataFrame(values)
    matrix = pd.DataFrame(values, entry.index.map(format_level), entry.columns.map(format_level))
    has_matching_labels = matrix.index.is_unique and {*matrix.index} == {*matrix.columns}
    return matrix[matrix.index] if has_matching_labels else matrix


def check_symmetric(matrix: Array, name: Node) -> None:
    if np.abs(matrix - matrix.T).max() > 1e-8 * np.abs(matrix).max():
        raise DataError(f"The matrix {str(name)!r} must be symmetric.", name.span)


def check_row_count(matrix: Any, name: Node, frame: pd.DataFrame) -> None:
    if matrix.shape[0] != len(frame):
        sizes = f"{matrix.shape[0]:,} rows, but the data has {len(frame):,} complete ones"
        hint = "It needs one for each row of the data, in the same order."
        raise DataError(f"The matrix {str(name)!r} has {sizes}.", name.span, hint)


def build_single_series(matrix: Any, name: Node, frame: pd.DataFrame) -> SeriesIndex:
    """Index all rows of `frame` as one series, in the order of the rows of `matrix`."""
    check_row_count(matrix, name, frame)
    rows: Indices = np.arange(len(frame))
    return SeriesIndex([(rows[None, :], rows)])
