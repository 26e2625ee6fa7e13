"""fcor(M): residuals whose covariance is a known matrix, times the square of sigma."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import linalg

from formulastan.arrays import Array, Indices, StanData
from formulastan.design.model_frame import ModelFrame
from formulastan.errors import DataError
from formulastan.formula.syntax import Call, Node
from formulastan.terms.autocor.matrices import (
    build_single_series,
    check_symmetric,
    read_square_matrix,
)
from formulastan.terms.autocor.series import SeriesIndex
from formulastan.terms.autocor.structure import CovarianceStructure, add_suffix
from formulastan.terms.model_parameter import ModelParameter


@dataclass(frozen=True, eq=False)
class FixedCovariance(CovarianceStructure):
    """A known covariance matrix from `data2`."""

    template = "terms/autocor/fcor.stan.jinja"
    matrix_name: Node
    cholesky_factor: Array
    cholesky_inverse: Array
    """The inverse of `cholesky_factor`."""

    @classmethod
    def build(cls, parameter: ModelParameter, call: Call, model_frame: ModelFrame) -> Self:
        name = call.bind("M")["M"]
        matrix = read_square_matrix(call, name, model_frame, allow_diagonal=True).to_numpy()
        check_symmetric(matrix, name)
        try:
            cholesky_factor = linalg.cholesky(matrix, lower=True)
        except linalg.LinAlgError:
            message = f"The matrix {str(name)!r} must be positive definite."
            raise DataError(message, name.span) from None
        inverse = linalg.solve_triangular(cholesky_factor, np.eye(len(cholesky_factor)), lower=True)
        return cls(parameter, model_frame.frame, name, cholesky_factor, inverse)

    def build_series_index(self, frame: pd.DataFrame) -> SeriesIndex:
        return build_single_series(self.cholesky_factor, self.matrix_name, frame)

    def get_stan_data(self) -> StanData:
        return add_suffix(
            self.suffix, n_fcor=len(self.cholesky_factor), fcor_inverse=self.cholesky_inverse
        )

    def solve_covariance(self, draws: Array, x: Array, times: Indices) -> tuple[Array, Array]:
        precision = self.cholesky_inverse.T @ self.cholesky_inverse
        return (x[:, 0] @ precision)[:, None], precision.diagonal()

    def multiply_cholesky(self, draws: Array, noise: Array, times: Indices) -> Array:
        return np.asarray(noise[:, 0] @ self.cholesky_factor.T)[:, None]
