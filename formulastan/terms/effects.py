"""The summands of a linear predictor, called effects.

Stan code generation, the Laplace approximation and predictions all derive from them.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np
lazy from scipy import sparse

from formulastan.arrays import Array, Indices
from formulastan.families.likelihood import EvaluationContext
from formulastan.terms.model_parameter import ModelParameter
from formulastan.terms.sizes import SCALAR, Size

DrawLookup = Callable[[Sequence[str]], Array]
"""Maps draw labels to an array of shape (draw_count, label_count)."""


@dataclass(frozen=True, eq=False)
class Effect:
    """One summand of a linear predictor, bound to the rows of one data frame."""

    model_parameter: ModelParameter
    """The parameter whose predictor it adds to."""
    coefficient_variable: str
    """The Stan variable that holds its coefficients, or "" if it has none."""
    labels: tuple[str, ...] = ()
    """The draw labels of that variable."""
    size: Size = SCALAR
    """The length of that variable, as a Stan expression."""
    columns: Mapping[str, Any] = field(default_factory=dict)
    """The per-row arrays, by Stan name. The first axis of each is the rows."""

    @property
    def dpar(self) -> str:
        return self.model_parameter.name

    @property
    def variables(self) -> dict[str, str]:
        """The Stan argument type of each variable that it reads, other than `columns`."""
        return (
            {self.coefficient_variable: "vector" if self.size else "real"}
            if self.coefficient_variable
            else {}
        )

    def is_row_varying(self, vectors: Collection[str]) -> bool:
        """Return whether its value varies by row, given that the parameters in `vectors` do."""
        return bool(self.columns)

    def select_rows(self, rows: Any) -> Self:
        """Return the effect restricted to `rows`, which is any NumPy index."""
        return replace(self, columns={name: column[rows] for name, column in self.columns.items()})

    def rename_columns(self, pattern: str) -> Self:
        """Format each column name with `pattern`, so that the effect can serve other rows too."""
        return replace(
            self, columns={pattern.format(name): column for name, column in self.columns.items()}
        )

    def qualify_names(self, names: Mapping[str, str]) -> Self:
        """Adapt it to a multivariate likelihood, in which its parameters have `names`."""
        return replace(self, model_parameter=replace(self.model_parameter, is_qualified=True))

    def load_draws(self, get_draws: DrawLookup) -> Any:
        """Load the draws that `predict` needs. The result is reused for every chunk of rows."""
        return get_draws(self.labels)

    def predict(self, coefficients: Any, context: EvaluationContext) -> Array:
        """Compute its values, broadcastable to shape (draw_count, row_count).

        `coefficients` is the result of `load_draws`. `context` has the parameters computed so far.
        """
        return np.asarray(coefficients)


class LinearEffect(Effect):
    """An effect that is linear in its coefficients."""

    def build_design_matrix(self, row_count: int) -> Any:
        """Build the dense or sparse design matrix, of shape (row_count, coefficient_count)."""
        raise NotImplementedError


class ConstantEffect(LinearEffect):
    """An intercept: one coefficient, added to every row."""

    def build_design_matrix(self, row_count: int) -> Any:
        return np.ones((row_count, 1))


@dataclass(frozen=True, eq=False)
class MatrixProduct(LinearEffect):
    """A matrix times a vector of coefficients."""

    means: Array | None = None
    """The column means that `center_columns` subtracts, or None for no centering."""

    @property
    def matrix(self) -> Array:
        (matrix,) = self.columns.values()
        return np.asarray(matrix)

    def predict(self, coefficients: Array, context: EvaluationContext) -> Array:
        return np.asarray(coefficients @ self.matrix.T)

    def build_design_matrix(self, row_count: int) -> Any:
        return self.matrix

    def center_columns(self) -> Self:
        if self.means is None:
            return self
        (name,) = self.columns
        return replace(self, columns={name: self.matrix - self.means}, means=None)


@dataclass(frozen=True, eq=False)
class IndexedCoefficient(LinearEffect):
    """The coefficient of each row's level, times the row's value if there is a column of values.

    The first of `columns` holds the 1-based level indices, and the optional second the values.
    """

    @property
    def has_identity_index(self) -> bool:
        """Whether row i reads element i of the vector, so that Stan needs no index."""
        return False

    @property
    def indices_and_values(self) -> tuple[Indices, Array | None]:
        """The 0-based level index of each row, and the values, if any."""
        levels, *values = self.columns.values()
        return levels - 1, values[0] if values else None

    def predict(self, coefficients: Array, context: EvaluationContext) -> Array:
        indices, values = self.indices_and_values
        gathered = coefficients.take(indices, axis=1)
        return gathered if values is None else gathered * values

    def build_design_matrix(self, row_count: int) -> Any:
        indices, values = self.indices_and_values
        entries = np.ones(row_count) if values is None else values
        return sparse.csr_array(
            (entries, (np.arange(row_count), indices)), (row_count, len(self.labels))
        )


@dataclass(frozen=True, eq=False)
class OffsetValues(LinearEffect):
    """A known value for each row, with no coefficient."""

    def predict(self, coefficients: Array, context: EvaluationContext) -> Array:
        return self.estimate_values()[None, :]

    def estimate_values(self) -> Array:
        (values,) = self.columns.values()
        return np.asarray(values)

    def build_design_matrix(self, row_count: int) -> Any:
        return np.empty((row_count, 0))


# The optional protocols of an effect.


@runtime_checkable
class Centerable(Protocol):
    """An effect whose columns Stan receives in centered or rotated form."""

    def center_columns(self) -> Effect:
        """Return the effect as Stan samples it, which may differ from how it predicts."""


@runtime_checkable
class Linearizable(Protocol):
    """An effect that is not linear in its parameters, but has a linear approximation."""

    def linearize(self) -> Effect:
        """Return a linear effect, with each unknown factor fixed at an initial estimate."""


@runtime_checkable
class DerivedFromBlocks(Protocol):
    """An effect whose coefficients are a known linear transform of random-effect blocks."""

    def get_block_effects(self) -> list[Effect]:
        """Return equivalent effects whose coefficients are the vectors of those blocks."""


@runtime_checkable
class MonotonicCurve(Protocol):
    """An effect that may be linear in the simplex of a `mo()` term."""

    def build_simplex_design(self) -> tuple[MatrixProduct, Array] | None:
        """Return the effect as a matrix times the simplex, and an estimate of the simplex."""


@runtime_checkable
class Estimable(Protocol):
    """An effect whose values can be estimated before sampling."""

    def estimate_values(self) -> Array:
        """Estimate the value of each row from the data alone. The shape is (row_count,)."""


@runtime_checkable
class RowBound(Protocol):
    """An effect with latent values that belong to specific training rows."""

    def bind_rows(self, training_rows: Indices | None, seed: int = 0) -> Effect:
        """Bind latent values to the indices `training_rows`, or to new rows if that is None."""


def bind_rows(effect: Effect, training_rows: Indices | None, seed: int = 0) -> Effect:
    """Bind `effect` to its rows if it is `RowBound`, and otherwise return it unchanged."""
    return effect.bind_rows(training_rows, seed) if isinstance(effect, RowBound) else effect
