"""The predictor of one parameter within a likelihood sum."""

from dataclasses import dataclass

from formulastan.terms.effects import ConstantEffect, Effect, MatrixProduct
from formulastan.terms.model_parameter import ModelParameter
from formulastan.terms.nonlinear import NonlinearEffect
from formulastan.terms.sizes import Size


@dataclass(frozen=True, eq=False)
class UniqueRows:
    """Effects whose columns have few unique rows. They are evaluated once per unique row."""

    name: str
    count: int
    effects: list[Effect]


@dataclass(frozen=True)
class StackedCoefficients:
    """Coefficient vectors concatenated, to multiply one matrix of all their columns."""

    name: str
    size: Size
    members: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Predictor:
    """The effects that sum to one parameter's value on the link scale."""

    model_parameter: ModelParameter
    suffix: str
    """The suffix of its data variables, unique among the predictors."""
    effects: list[Effect]
    unique_rows: UniqueRows | None = None
    stack: StackedCoefficients | None = None

    @property
    def nonlinear_effects(self) -> list[NonlinearEffect]:
        return [effect for effect in self.effects if isinstance(effect, NonlinearEffect)]

    @property
    def summands(self) -> list[Effect]:
        return [effect for effect in self.effects if effect not in self.nonlinear_effects]

    @property
    def regression_product(self) -> MatrixProduct | None:
        """The matrix product, if it is the only effect that is not a constant."""
        match [effect for effect in self.effects if not isinstance(effect, ConstantEffect)]:
            case [MatrixProduct() as product]:
                return product
        return None
