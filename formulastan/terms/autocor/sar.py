"""sar(M, type): each response or residual depends on its neighbors' through the weights W.

With A = I − ρW, the type "lag" is A y = mu + noise, and "error" is A (y − mu) = noise.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import linalg, sparse
from scipy.sparse.linalg import spsolve

from formulastan.arrays import Array, Indices, StanData
from formulastan.design.expressions import evaluate_option
from formulastan.design.model_frame import ModelFrame
from formulastan.errors import DataError
from formulastan.formula.syntax import Call, Node
from formulastan.intervals import Interval
from formulastan.terms.autocor.matrices import build_single_series, read_square_matrix
from formulastan.terms.autocor.series import SeriesIndex
from formulastan.terms.autocor.structure import CovarianceStructure, add_suffix
from formulastan.terms.model_parameter import ModelParameter
from formulastan.terms.variables import StanParameter
from formulastan.validation import validate_choice

_EIGENVALUE_TOLERANCE = 1e-8


@dataclass(frozen=True, eq=False)
class SAR(CovarianceStructure):
    """A simultaneous autoregressive structure, of type "lag" or "error"."""

    template = "terms/autocor/sar.stan.jinja"
    matrix_name: Node
    type: str
    weights: Any
    """The sparse matrix W."""
    eigenvalues: Any

    @classmethod
    def build(cls, parameter: ModelParameter, call: Call, model_frame: ModelFrame) -> Self:
        arguments = call.bind("M", "type")
        sar_type = validate_choice(
            evaluate_option(arguments, "type", "lag"), ["lag", "error"], "type of sar()"
        )
        weights = read_square_matrix(call, name := arguments["M"], model_frame).to_numpy()
        eigenvalues = (linalg.eigvalsh if linalg.issymmetric(weights) else linalg.eigvals)(weights)
        if np.ptp(eigenvalues.real) < _EIGENVALUE_TOLERANCE:
            raise DataError(f"The eigenvalues of {str(name)!r} leave sar() no range.", name.span)
        return cls(
            parameter, model_frame.frame, name, sar_type, sparse.csr_array(weights), eigenvalues
        )

    @property
    def is_complex(self) -> bool:
        return bool(np.abs(self.eigenvalues.imag).max() > _EIGENVALUE_TOLERANCE)

    def build_series_index(self, frame: pd.DataFrame) -> SeriesIndex:
        return build_single_series(self.weights, self.matrix_name, frame)

    def get_stan_parameters(self) -> list[StanParameter]:
        """Bound ρ by the extreme eigenvalues, as in brms, and to where A is non-singular."""
        low, high = (float(f"{x:.12g}") for x in np.sort(self.eigenvalues.real)[[0, -1]])
        nonsingular = Interval(1 / low if low < 0 else -np.inf, 1 / high if high > 0 else np.inf)
        rho = self.build_scalar_parameter(
            f"{self.type}sar", "spatial autocorrelation", Interval(low, high) & nonsingular
        )
        names = (
            self.model_parameter.format_response_label(f"{extreme}_eigenMsar")
            for extreme in ("min", "max")
        )
        return [replace(rho, slots=(replace(rho.slots[0], bound_labels=tuple(names)),))]

    def get_stan_data(self) -> StanData:
        return add_suffix(
            self.suffix,
            n_sar=self.weights.shape[0],
            n_sar_weights=self.weights.nnz,
            sar_weights=self.weights.data,
            sar_columns=self.weights.indices + 1,
            sar_row_starts=self.weights.indptr + 1,
            eigen_real=self.eigenvalues.real,
            **({"eigen_imaginary": self.eigenvalues.imag} if self.is_complex else {}),
        )

    def solve_covariance(self, draws: Array, x: Array, times: Indices) -> tuple[Array, Array]:
        noise = x[:, 0] - draws * (x[:, 0] @ self.weights.T)
        self_weights, squares = self.weights.diagonal(), (self.weights**2).sum(axis=0)
        diagonal = 1 - 2 * draws * self_weights + draws**2 * squares
        return (noise - draws * (noise @ self.weights))[:, None], diagonal[:, None]

    def multiply_cholesky(self, draws: Array, noise: Array, times: Indices) -> Array:
        return self._solve_spatial_filter(draws, noise[:, 0])[:, None]

    def compute_mean(self, draws: Array, mu: Array) -> Array:
        return self._solve_spatial_filter(draws, mu) if self.type == "lag" else mu

    def _solve_spatial_filter(self, draws: Array, x: Array) -> Array:
        """Compute A⁻¹ x for each draw."""
        identity = sparse.identity(self.weights.shape[0], format="csr")
        pairs = zip(draws[:, 0], x, strict=True)
        return np.array([spsolve(identity - rho * self.weights, vector) for rho, vector in pairs])
