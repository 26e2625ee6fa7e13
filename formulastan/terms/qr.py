"""decomp="QR": population-level effects that are sampled, and take priors, in the QR basis."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pandas as pd

from formulastan.arrays import Array, StanData
from formulastan.errors import DataError, PriorError
from formulastan.intervals import REAL
from formulastan.priors.table import PriorTable
from formulastan.terms.effects import Effect, LinearEffect, MatrixProduct
from formulastan.terms.outputs import OutputVariable, ParameterClass
from formulastan.terms.population import PopulationLevelTerm
from formulastan.terms.variables import StanParameter

_COLLINEARITY_TOLERANCE = (
    1e-11  # Minimum proportion of a column's norm that is orthogonal to earlier columns.
)


@dataclass(frozen=True, eq=False, kw_only=True)
class QRProduct(MatrixProduct):
    """A product that predicts with X and b, but is sampled with Q and bQ."""

    r_inverse: Array

    def center_columns(self) -> MatrixProduct:  # type: ignore[override]
        ((name, matrix),) = super().center_columns().columns.items()
        variable = f"bQ{self.model_parameter.suffix}"
        return MatrixProduct(
            self.model_parameter, variable, self.labels, self.size, {name: matrix @ self.r_inverse}
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class QRTerm(PopulationLevelTerm):
    """X b = Q bQ, where the columns of Q are orthogonal, and each has a mean square of about 1."""

    template = "terms/qr.stan.jinja"
    r_inverse: Array
    """The inverse of R, where X = Q R."""

    def get_stan_data(self) -> StanData:
        return super().get_stan_data() | {f"R_inverse{self.suffix}": self.r_inverse}

    def get_stan_parameters(self) -> list[StanParameter]:
        *intercepts, coefficients = super().get_stan_parameters()
        return [
            *intercepts,
            replace(
                coefficients, name=f"bQ{self.suffix}", comment=f"rotated {coefficients.comment}"
            ),
        ]

    def check_priors(self, table: PriorTable) -> None:
        super().check_priors(table)
        if any(
            table.resolve_bounds(slot.key, slot) != REAL
            for slot in self.get_stan_parameters()[-1].slots
        ):
            raise PriorError("With decomp='QR', the priors of class b take no bounds.")

    def build_effects(self, frame: pd.DataFrame) -> list[Effect]:
        *intercepts, product = super().build_effects(frame)
        assert isinstance(product, LinearEffect)
        product = replace(
            product, columns={f"X{self.suffix}": product.build_design_matrix(len(frame))}
        )
        return [*intercepts, QRProduct(**vars(product), r_inverse=self.r_inverse)]

    def get_outputs(self) -> list[OutputVariable]:
        rotated_output = OutputVariable(
            f"bQ{self.suffix}",
            self._format_labels("bQ_", self.coefficient_names),
            ParameterClass.LATENT,
        )
        return [*super().get_outputs(), rotated_output]


def apply_decomposition(term: PopulationLevelTerm, frame: pd.DataFrame) -> PopulationLevelTerm:
    """Return `term` as a `QRTerm` if its formula has decomp="QR", and otherwise unchanged."""
    if term.model_parameter.formula_options.decomp != "QR" or not term.coefficient_names:
        return term
    linear_effect = cast(LinearEffect, term.build_effects(frame)[-1])
    matrix = (
        linear_effect.center_columns()
        if isinstance(linear_effect, MatrixProduct)
        else linear_effect
    ).build_design_matrix(len(frame))
    r_factor = np.asarray(np.linalg.qr(matrix, mode="r"))
    diagonal, column_norms = r_factor.diagonal(), np.linalg.norm(matrix, axis=0)
    if len(diagonal) < len(column_norms) or np.any(
        np.abs(diagonal) <= _COLLINEARITY_TOLERANCE * column_norms
    ):
        raise DataError("decomp='QR' needs predictors that are neither constant nor collinear.")
    r_inverse = np.linalg.inv(r_factor * np.sign(diagonal)[:, None]) * np.sqrt(len(frame) - 1)
    return QRTerm(
        **vars(replace(term, column_sds=np.ones_like(term.column_sds))), r_inverse=r_inverse
    )
