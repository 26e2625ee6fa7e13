"""mo(x): a monotonic function that increases from 0 in steps whose proportions are a simplex.

From Bürkner and Charpentier (2020). The coefficient is the mean step, and sets the direction.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from formulastan.arrays import Array, Indices, StanData
from formulastan.design.expressions import Expression
from formulastan.design.frames import reject_rows
from formulastan.design.levels import as_factor, check_level_count, compute_level_codes
from formulastan.design.model_frame import ModelFrame
from formulastan.errors import DataError, FormulaError
from formulastan.formula.syntax import Call, Literal, Name, drop_null_argument, find_names
from formulastan.intervals import REAL
from formulastan.terms.effects import DrawLookup, Effect, MatrixProduct
from formulastan.terms.latent_product import LatentVector
from formulastan.terms.model_parameter import ModelParameter
from formulastan.terms.outputs import OutputVariable, ParameterClass
from formulastan.terms.sizes import Size
from formulastan.terms.term import SingleParameterTerm, Term
from formulastan.terms.variables import StanParameter

MAX_STEPS = 1_000
_MAX_ADJUSTED_STEPS = 50


@dataclass(frozen=True, eq=False)
class OrdinalCoding:
    """Codes the levels of an ordered factor, or every integer from the minimum to the maximum."""

    expression: Expression
    step_count: int
    levels: tuple[str, ...] = ()
    minimum: float = 0

    @classmethod
    def build(cls, expression: Expression, model_frame: ModelFrame) -> Self:
        values, span = expression.evaluate(model_frame.frame), expression.source_node.span
        if isinstance(values, pd.Categorical) and values.ordered:
            drop_unused = model_frame.drop_unused_levels
            check_level_count(values, expression.source_node, drop_unused, MAX_STEPS + 1)
            levels = tuple(as_factor(values, drop_unused).categories)
            coding = cls(expression, len(levels) - 1, levels)
        elif values.dtype.kind in "iuf" and not np.any(values % 1):
            values = expression.evaluate_vector(model_frame.frame)
            coding = cls(expression, int(np.ptp(values)), minimum=values.min())
        else:
            message = (
                f"mo() needs integers or an ordered factor, and {str(expression)!r} is neither."
            )
            raise DataError(message, span, "Use pandas.Categorical(x, levels, ordered=True).")
        if not 1 <= coding.step_count <= MAX_STEPS:
            message = f"mo() needs from 2 to {MAX_STEPS + 1:,} levels, and {str(expression)!r} has"
            raise DataError(f"{message} {coding.step_count + 1:,}.", span)
        return coding

    def compute_codes(self, frame: pd.DataFrame) -> Indices:
        """Compute the 0-based level code of each row of `frame`."""
        source_node = self.expression.source_node
        if self.levels:
            return compute_level_codes(
                self.expression.evaluate(frame), self.levels, frame, source_node
            )
        values, maximum = self.expression.evaluate_vector(frame), self.minimum + self.step_count
        is_invalid = (values % 1 != 0) | (values < self.minimum) | (values > maximum)
        problem = f"mo({self.expression}) takes the integers from {self.minimum:g} to {maximum:g}"
        reject_rows(frame, is_invalid, values, problem, source_node.span)
        return (values - self.minimum).astype(np.intp)


@dataclass(frozen=True, eq=False)
class MonotonicTransform(LatentVector):
    """The cumulative sum of a simplex, at each row's level. `labels` are those of the simplex."""

    number: int = 0

    def load_draws(self, get_draws: DrawLookup) -> Array:
        return _accumulate_steps(get_draws(self.labels))

    def build_simplex_design(self) -> tuple[MatrixProduct, Array] | None:
        if not 1 < (step_count := len(self.labels)) <= _MAX_ADJUSTED_STEPS:
            return None
        columns = {"X": _accumulate_steps(np.eye(step_count)).T[self.indices_and_values[0]]}
        product = MatrixProduct(
            self.model_parameter,
            f"simo_{self.number}",
            size=Size.from_variables(f"Jmo_{self.number}"),
            columns=columns,
        )
        return product, np.diff(self.initial_values) / step_count


def _accumulate_steps(proportions: Array) -> Array:
    """Return 0 and the cumulative sums along the last axis, scaled to a mean step of 1."""
    return np.asarray(
        proportions.shape[-1] * np.cumsum(np.insert(proportions, 0, 0, axis=-1), axis=-1)
    )


@dataclass(frozen=True, eq=False)
class MonotonicSimplex(SingleParameterTerm):
    """The simplex of step proportions of one or more mo() calls."""

    template = "terms/monotonic.stan.jinja"
    model_parameter: ModelParameter
    number: int
    step_count: int
    coef: str
    """Its `coef` in the prior table."""
    names: tuple[str, ...] = ()
    """The name of each call that shares it through an id. Its draws are output under each name."""

    def get_stan_data(self) -> StanData:
        return {f"Jmo_{self.number}": self.step_count}

    def get_stan_parameters(self) -> list[StanParameter]:
        number, slot = (
            self.number,
            self.model_parameter.build_slot("simo", "dirichlet(1)", REAL, self.coef),
        )
        comment = f"step proportions of monotonic effect {number}"
        return [
            StanParameter(
                f"simo_{number}",
                "simplex",
                (slot,),
                comment,
                Size.from_variables(f"Jmo_{number}"),
                self.step_count,
            )
        ]

    def get_outputs(self) -> list[OutputVariable]:
        outputs = []
        for name in self.names:
            summary_labels = tuple(
                f"{self.model_parameter.prefix}{name}[{k + 1}]" for k in range(self.step_count)
            )
            labels = tuple(f"simo_{summary_label}" for summary_label in summary_labels)
            outputs.append(
                OutputVariable(
                    f"simo_{self.number}", labels, ParameterClass.SIMPLEX, summary_labels
                )
            )
        return outputs


@dataclass(frozen=True, eq=False)
class MonotonicPredictor:
    """The latent predictor of one mo() call."""

    is_integer = True
    number: int
    coding: OrdinalCoding
    simplex: MonotonicSimplex

    @property
    def plot_columns(self) -> list[Name]:
        return self.get_data_columns()

    def get_data_columns(self) -> list[Name]:
        return find_names(self.coding.expression.frozen_node)

    def build_effect(self, parameter: ModelParameter, frame: pd.DataFrame) -> Effect:
        number, labels = self.simplex.number, self.simplex.get_outputs()[0].labels
        # Slightly curved, since a straight line would be collinear with the predictor itself.
        proportions = np.sqrt(np.linspace(1, 1.2, self.coding.step_count))
        columns = {f"Xmo_{self.number}": self.coding.compute_codes(frame) + 1}
        return MonotonicTransform(
            parameter,
            f"mo_{number}",
            labels,
            Size.from_variables(f"Jmo_{number}") + 1,
            columns,
            _accumulate_steps(proportions / sum(proportions)),
            number,
        )


@dataclass
class MonotonicBuilder:
    """Assigns a simplex to each mo() call. Calls with the same id share one."""

    model_frame: ModelFrame
    simplexes: dict[tuple[ModelParameter, str | int], MonotonicSimplex] = field(
        default_factory=dict
    )
    use_counts: Counter[tuple[ModelParameter, str]] = field(default_factory=Counter)

    def build_predictor(
        self, parameter: ModelParameter, call: Call, coefficient: str
    ) -> MonotonicPredictor:
        arguments, simplex_id = call.bind("x", "id"), _parse_id(call)
        model_frame = self.model_frame.get_subset(parameter.resp)
        coding = OrdinalCoding.build(
            Expression.build(arguments["x"], model_frame.frame), model_frame
        )
        self.use_counts[parameter, coefficient] += 1
        name, key = (
            f"{coefficient}{self.use_counts[parameter, coefficient]}",
            simplex_id or self.use_counts.total(),
        )
        new_simplex = MonotonicSimplex(
            parameter, len(self.simplexes) + 1, coding.step_count, simplex_id or name
        )
        simplex = self.simplexes.get((parameter, key), new_simplex)
        if simplex.step_count != coding.step_count:
            message = f"The predictors with the id {simplex_id!r} differ in their number of levels."
            raise DataError(message, call.span)
        self.simplexes[parameter, key] = simplex = replace(simplex, names=(*simplex.names, name))
        return MonotonicPredictor(self.use_counts.total(), coding, simplex)

    def get_terms(self) -> list[Term]:
        return list(self.simplexes.values())


def _parse_id(call: Call) -> str:
    match drop_null_argument(call.bind("x", "id").get("id")):
        case None:
            return ""
        case Literal(str(text)):
            return text
        case Literal(float()) as literal:
            return str(literal)
    raise FormulaError(f"mo(): `id` must be a quoted string; got `{call}`.", call.span)
