"""cs(x): population-level effects that differ between an ordinal response's thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import pandas as pd

from formulastan.arrays import StanData
from formulastan.design.matrix import DesignSpec
from formulastan.design.model_frame import ModelFrame
from formulastan.design.names import make_unique
from formulastan.errors import FormulaError, UnsupportedError
from formulastan.formula.algebra import TermList, expand_terms
from formulastan.formula.syntax import Call, Name, is_call, walk
from formulastan.intervals import REAL
from formulastan.priors.table import PriorSlot
from formulastan.terms.effects import Effect, MatrixProduct
from formulastan.terms.model_parameter import ModelParameter
from formulastan.terms.outputs import OutputVariable, ParameterClass
from formulastan.terms.protocols import Plottable
from formulastan.terms.sizes import Size
from formulastan.terms.variables import StanParameter

CATEGORY_SPECIFIC_FUNCTIONS = ("cs", "cse")


@dataclass(frozen=True, eq=False)
class CategorySpecific(Plottable):
    """The category-specific coefficients of one formula, with a vector for each threshold."""

    template = "terms/category_specific.stan.jinja"
    model_parameter: ModelParameter
    design: DesignSpec

    @classmethod
    def build_all(
        cls, calls: list[tuple[ModelParameter, Call]], model_frame: ModelFrame
    ) -> list[Self]:
        """Build one term for each formula, from all its cs() calls."""
        terms = []
        for parameter in dict.fromkeys(parameter for parameter, _ in calls):
            parameter_calls = [
                call for call_parameter, call in calls if call_parameter == parameter
            ]
            term_list = TermList(True, _expand_arguments(parameter_calls).terms)
            design = DesignSpec.build(term_list, model_frame.get_subset(parameter.resp))
            if not design.names:
                hint = "The thresholds already do that. cs(1) is for group terms: (cs(1) | g)."
                message = "cs(): an intercept cannot be category-specific at the population level."
                raise FormulaError(message, parameter_calls[0].span, hint)
            terms.append(cls(parameter, design))
        return terms

    @property
    def model_parameters(self) -> tuple[ModelParameter, ...]:
        return self.model_parameter.threshold_parameters

    @property
    def count_variable(self) -> str:
        return f"Kcs{self.model_parameter.suffix}"

    @property
    def coefficient_names(self) -> tuple[str, ...]:
        return make_unique(self.design.names)

    def get_designs(self) -> list[DesignSpec]:
        return [self.design]

    def get_effect_variables(self) -> dict[str, list[Name]]:
        return self.design.interactions

    def get_stan_data(self) -> StanData:
        return {self.count_variable: len(self.coefficient_names)}

    def get_prior_slots(self) -> list[PriorSlot]:
        """Return one slot for each coefficient, which all thresholds share."""
        return [
            self.model_parameter.build_slot("b", "", REAL, name) for name in self.coefficient_names
        ]

    def get_stan_parameters(self) -> list[StanParameter]:
        slots = tuple(self.get_prior_slots())
        return [
            StanParameter(
                f"b{parameter.suffix}",
                "vector",
                slots,
                f"category-specific effects at threshold {parameter.threshold_number}",
                Size.from_variables(self.count_variable),
            )
            for parameter in self.model_parameters
        ]

    def build_effects(self, frame: pd.DataFrame) -> list[Effect]:
        matrix = self.design.build_matrix(frame)
        return [
            MatrixProduct(
                parameter,
                f"b{parameter.suffix}",
                self._format_labels(parameter),
                Size.from_variables(self.count_variable),
                {f"X{parameter.suffix}": matrix},
            )
            for parameter in self.model_parameters
        ]

    def get_outputs(self) -> list[OutputVariable]:
        labels = {
            f"b{parameter.suffix}": self._format_labels(parameter)
            for parameter in self.model_parameters
        }
        return [
            OutputVariable(
                name,
                vector_labels,
                ParameterClass.COEFFICIENT,
                tuple(label.removeprefix("bcs_") for label in vector_labels),
            )
            for name, vector_labels in labels.items()
        ]

    def _format_labels(self, parameter: ModelParameter) -> tuple[str, ...]:
        return tuple(
            f"bcs_{parameter.prefix}{name}[{parameter.threshold_number}]"
            for name in self.coefficient_names
        )


def find_threshold_parameters(parameter: ModelParameter, rhs: object) -> tuple[ModelParameter, ...]:
    """Return the per-threshold parameters that the cs() terms in `rhs` need, if it has any."""
    nodes = [node for term in rhs.terms for node in term] if isinstance(rhs, TermList) else []
    calls = [
        descendant
        for node in nodes
        for descendant in walk(node)
        if is_call(descendant, *CATEGORY_SPECIFIC_FUNCTIONS)
    ]
    return _get_threshold_parameters(parameter, calls[0]) if calls else ()


def _get_threshold_parameters(parameter: ModelParameter, call: Call) -> tuple[ModelParameter, ...]:
    if not parameter.thresholds:
        raise FormulaError("cs() is for the main formula of an ordinal family.", call.span)
    if parameter.thresholds[0].group_number:
        raise UnsupportedError("cs() is not supported with thres(gr = ...).", call.span)
    return parameter.threshold_parameters


def _expand_arguments(calls: Sequence[Call]) -> TermList:
    """Expand the arguments of `calls` together, so that `cs(a) + cs(b)` equals `cs(a + b)`."""
    arguments = tuple(call.bind("expr")["expr"] for call in calls)
    return expand_terms(arguments[0] if len(arguments) == 1 else Call("+", arguments))


def split_by_threshold(
    parameter: ModelParameter, term_list: TermList
) -> tuple[TermList, Sequence[ModelParameter]]:
    """Return the terms that a group-level term varies, and the parameters that each adds to."""
    calls = [
        node
        for term in term_list.terms
        for node in term
        if is_call(node, *CATEGORY_SPECIFIC_FUNCTIONS)
    ]
    if not calls:
        return term_list, [parameter]
    if len(calls) < sum(map(len, term_list.terms)) or len(calls) > len(term_list.terms):
        hint = "Write (x | g) + (cs(z) | g)."
        raise FormulaError("A group term with cs() can hold nothing else.", calls[0].span, hint)
    return _expand_arguments(calls), _get_threshold_parameters(parameter, calls[0])
