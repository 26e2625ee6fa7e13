"""A coefficient times values that depend on other parameters, as in `mo(x):z` or `me(x, sdx)`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

import numpy as np

from formulastan.arrays import Array, Indices
from formulastan.families.likelihood import EvaluationContext
from formulastan.formula.evaluate import evaluate
from formulastan.formula.stan_printer import to_stan
from formulastan.formula.syntax import Call, Name, Node
from formulastan.terms.effects import (
    DrawLookup,
    Effect,
    Estimable,
    IndexedCoefficient,
    MatrixProduct,
    MonotonicCurve,
    bind_rows,
)
from formulastan.terms.sizes import Size

_COEFFICIENT = "coefficient"


@dataclass(frozen=True, eq=False)
class LatentProduct(Effect):
    """An expression of other effects that is linear in the operand that holds its coefficient."""

    node: Node = Name(_COEFFICIENT)  # noqa: RUF009  It is frozen.
    operands: Mapping[str, Effect] = field(default_factory=dict)
    """The effects, by their names in `node`."""

    @classmethod
    def from_factors(
        cls, coefficient: Effect, factors: list[Node], operands: Mapping[str, Effect]
    ) -> Self:
        node: Node = Name(_COEFFICIENT)
        for factor in factors:
            node = Call("*", (node, factor))
        operands = {_COEFFICIENT: coefficient, **operands}
        product = cls(
            coefficient.model_parameter,
            coefficient.coefficient_variable,
            node=node,
            operands=operands,
        )
        return product._map_operands(lambda operand: operand)

    @property
    def variables(self) -> dict[str, str]:
        return {
            name: stan_type
            for operand in self.operands.values()
            for name, stan_type in operand.variables.items()
        }

    def render_stan(self, operand_code: list[str]) -> str:
        """Render it as a Stan expression, given the Stan code of each operand."""
        vectors = [name for name, operand in self.operands.items() if operand.columns]
        return to_stan(self.node, dict(zip(self.operands, operand_code, strict=True)), vectors)

    def select_rows(self, rows: Any) -> Self:
        return self._map_operands(lambda operand: operand.select_rows(rows))

    def rename_columns(self, pattern: str) -> Self:
        return self._map_operands(lambda operand: operand.rename_columns(pattern))

    def bind_rows(self, training_rows: Indices | None, seed: int = 0) -> Self:
        return self._map_operands(lambda operand: bind_rows(operand, training_rows, seed))

    def load_draws(self, get_draws: DrawLookup) -> dict[str, Any]:
        return {name: operand.load_draws(get_draws) for name, operand in self.operands.items()}

    def predict(self, coefficients: Any, context: EvaluationContext) -> Array:
        values = {
            name: operand.predict(coefficients[name], context)
            for name, operand in self.operands.items()
        }
        return np.asarray(evaluate(self.node, values))

    def linearize(self) -> Effect:
        estimates = {name: operand.estimate_values() for name, operand in self._factors.items()}
        values = evaluate(self.node, {**estimates, _COEFFICIENT: 1.0})
        values = np.where(np.isfinite(values), values, 0)
        linear_effect = self.operands[_COEFFICIENT]
        if not isinstance(linear_effect, IndexedCoefficient):
            return MatrixProduct(
                self.model_parameter,
                self.coefficient_variable,
                linear_effect.labels,
                Size(constant=1),
                {"X": values[:, None]},
            )
        levels, *weights = linear_effect.columns.values()
        columns = {"J": levels, "Z": np.prod([values, *weights], axis=0)}
        return replace(linear_effect, model_parameter=self.model_parameter, columns=columns)

    def build_simplex_design(self) -> tuple[MatrixProduct, Array] | None:
        latent_operands = [
            operand for operand in self.operands.values() if operand.coefficient_variable
        ][1:]
        match latent_operands:
            case [MonotonicCurve() as factor] if simplex_design := factor.build_simplex_design():
                step_design, simplex_estimate = simplex_design
            case _:
                return None
        if self.operands[_COEFFICIENT].columns:
            return None
        known_values = (
            operand.estimate_values()
            for name, operand in self._factors.items()
            if not self.operands[name].coefficient_variable
        )
        weights = np.prod([np.ones(len(step_design.matrix)), *known_values], axis=0)
        return replace(
            step_design, columns={"X": weights[:, None] * step_design.matrix}
        ), simplex_estimate

    @property
    def _factors(self) -> dict[str, Estimable]:
        """The operands that multiply the coefficient."""
        return {
            name: cast(Estimable, operand)
            for name, operand in self.operands.items()
            if name != _COEFFICIENT
        }

    def _map_operands(self, transform: Callable[[Effect], Effect]) -> Self:
        """Apply `transform` to each operand, and collect the resulting columns and labels."""
        operands = {name: transform(operand) for name, operand in self.operands.items()}
        columns = {
            name: column
            for operand in operands.values()
            for name, column in operand.columns.items()
        }
        labels = tuple(label for operand in operands.values() for label in operand.labels)
        return replace(self, labels=labels, columns=columns, operands=operands)


@dataclass(frozen=True, eq=False)
class LatentVector(IndexedCoefficient):
    """The element of a parameter-dependent vector that belongs to each row."""

    initial_values: Array = field(default_factory=lambda: np.empty(0))
    """An estimate of that vector from the data alone."""

    def estimate_values(self) -> Array:
        return self.initial_values[self.indices_and_values[0]]
