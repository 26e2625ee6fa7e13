"""offset(x): a known part of a linear predictor."""

from dataclasses import dataclass
from typing import Self

import pandas as pd

from formulastan.design.expressions import Expression
from formulastan.design.model_frame import ModelFrame
from formulastan.formula.syntax import Call, Name, find_names
from formulastan.terms.effects import Effect, OffsetValues
from formulastan.terms.model_parameter import ModelParameter
from formulastan.terms.protocols import KnownOffset
from formulastan.terms.term import SingleParameterTerm


@dataclass(frozen=True, eq=False)
class OffsetTerm(KnownOffset, SingleParameterTerm):
    """One offset() call."""

    number: int
    model_parameter: ModelParameter
    expression: Expression

    @classmethod
    def build_all(
        cls, calls: list[tuple[ModelParameter, Call]], model_frame: ModelFrame
    ) -> list[Self]:
        terms = []
        for number, (parameter, call) in enumerate(calls, start=1):
            frame = model_frame.get_subset(parameter.resp).frame
            terms.append(
                cls(number, parameter, Expression.build(call.bind("object")["object"], frame))
            )
        return terms

    def get_data_columns(self) -> list[Name]:
        return find_names(self.expression.frozen_node)

    def compute_mean_offset(self, frame: pd.DataFrame) -> float:
        return float(self.expression.evaluate_vector(frame).mean())

    def build_effects(self, frame: pd.DataFrame) -> list[Effect]:
        values = self.expression.evaluate_vector(frame)
        return [OffsetValues(self.model_parameter, "", columns={f"offset_{self.number}": values})]
