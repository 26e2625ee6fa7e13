"""The coefficients of mo(), me() and mi(), alone and in interactions."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
import pandas as pd

from formulastan.design.expressions import Constant
from formulastan.design.matrix import DesignSpec
from formulastan.design.model_frame import ModelFrame
from formulastan.design.nonlinear_expression import NonlinearExpression
from formulastan.errors import FormulaError, UnsupportedError
from formulastan.formula.algebra import Interaction, TermList
from formulastan.formula.syntax import Call, Name, Node, is_call, walk
from formulastan.intervals import REAL
from formulastan.terms.effects import ConstantEffect, Effect, OffsetValues
from formulastan.terms.latent_product import LatentProduct
from formulastan.terms.model_parameter import ModelParameter
from formulastan.terms.outputs import OutputVariable, ParameterClass
from formulastan.terms.protocols import Plottable
from formulastan.terms.term import SingleParameterTerm
from formulastan.terms.variables import StanParameter

SPECIAL_PREDICTORS = ("mo", "me", "mi")


class LatentPredictor(Protocol):
    """The value of one mo(), me() or mi() call: a per-row value that depends on parameters."""

    @property
    def plot_columns(self) -> list[Name]:
        """The columns that `conditional_effects` plots it against."""

    @property
    def is_integer(self) -> bool:
        """Whether it is defined only at integer values of `plot_columns`."""

    def get_data_columns(self) -> list[Name]:
        """Return the data columns that `build_effect` reads."""

    def build_effect(self, parameter: ModelParameter, frame: pd.DataFrame) -> Effect:
        """Build its values on the rows of `frame`, for the predictor of `parameter`."""


class LatentPredictorBuilder(Protocol):
    """Builds the latent predictors for all calls of one function, which may share parameters."""

    def build_predictor(
        self, parameter: ModelParameter, call: Call, coefficient: str
    ) -> LatentPredictor:
        """Build the predictor for `call`, which the coefficient named `coefficient` multiplies."""


@dataclass(frozen=True)
class _Placeholder(Constant):
    """A column of ones that replaces a special predictor, so that the design codes the rest."""

    original: Node | None = None


def find_special_calls(nodes: Iterable[Node]) -> list[Call]:
    """Find the mo(), me() and mi() calls anywhere within `nodes`."""
    descendants = (descendant for node in nodes for descendant in walk(node))
    return [node for node in descendants if is_call(node, *SPECIAL_PREDICTORS)]


def build_special_design(terms: Sequence[Interaction], model_frame: ModelFrame) -> DesignSpec:
    """Build the design of `terms`. As in brms, factors are coded as if there were no others."""

    def replace_special(node: Node) -> Node:
        return (
            _Placeholder(1.0, name=str(node), original=node) if find_special_calls([node]) else node
        )

    return DesignSpec.build(
        TermList(True, tuple(tuple(map(replace_special, term)) for term in terms)), model_frame
    )


@dataclass(frozen=True, eq=False)
class SpecialCovariate:
    """The covariate of one coefficient: a known column times functions of special predictors."""

    name: str
    suffix: str
    """The suffix of its Stan data names."""
    design: DesignSpec
    """The design of its own interaction only."""
    column_index: int | None
    """The index of its known column in `design`, or None if that is all ones."""
    expression: NonlinearExpression
    latent_predictors: Mapping[str, LatentPredictor]
    """The latent predictors, by their names in `expression`."""
    plot_columns: list[Name]

    def get_data_columns(self) -> list[Name]:
        predictor_columns = (
            name
            for predictor in self.latent_predictors.values()
            for name in predictor.get_data_columns()
        )
        return [*self.design.dependencies, *self.expression.dependencies, *predictor_columns]

    def multiply_coefficient(self, coefficient: Effect, frame: pd.DataFrame) -> Effect:
        """Build the product of `coefficient` and this covariate on the rows of `frame`."""
        parameter, factors = coefficient.model_parameter, [*self.expression.nodes]
        known_columns = self.expression.compute_covariates(frame)
        known_columns |= {
            name: np.full(len(frame), constant)
            for name, constant in self.expression.constants.items()
        }
        if self.column_index is not None:
            known_columns[f"C{self.suffix}"] = self.design.build_matrix(frame)[:, self.column_index]
            factors.append(Name(f"C{self.suffix}"))
        operands = {
            name: predictor.build_effect(parameter, frame)
            for name, predictor in self.latent_predictors.items()
        }
        operands |= {
            name: OffsetValues(parameter, "", columns={name: values})
            for name, values in known_columns.items()
        }
        return LatentProduct.from_factors(coefficient, factors, operands)


@dataclass(frozen=True, eq=False)
class SpecialPredictorTerm(Plottable, SingleParameterTerm):
    """The population-level coefficients of one formula's special predictors."""

    model_parameter: ModelParameter
    design: DesignSpec
    covariates: tuple[SpecialCovariate, ...]

    @classmethod
    def build(
        cls,
        parameter: ModelParameter,
        terms: Sequence[Interaction],
        builders: Mapping[str, LatentPredictorBuilder],
        model_frame: ModelFrame,
    ) -> Self:
        design = build_special_design(terms, model_frame)
        covariates: list[SpecialCovariate] = []
        for term, design_columns in zip(design.terms, design.interactions.values(), strict=True):
            source_nodes = [variable.expression.source_node for variable, _ in term]
            nodes = [
                node.original
                for node in source_nodes
                if isinstance(node, _Placeholder) and node.original
            ]
            for column_index in range(
                math.prod(
                    len(variable.get_column_names(is_full_rank)) for variable, is_full_rank in term
                )
            ):
                name = design.names[len(covariates)]
                suffix = f"_sp{parameter.suffix}_{len(covariates) + 1}"
                calls = {call: f"sp {k}" for k, call in enumerate(find_special_calls(nodes))}
                predictors = {
                    key: builders[call.function].build_predictor(parameter, call, name)
                    for call, key in calls.items()
                }
                expression = _build_expression(nodes, calls, suffix, model_frame)
                plot_columns = [
                    name for predictor in predictors.values() for name in predictor.plot_columns
                ]
                covariates.append(
                    SpecialCovariate(
                        name,
                        suffix,
                        DesignSpec((term,), ()),
                        column_index if len(nodes) < len(term) else None,
                        expression,
                        predictors,
                        list(
                            dict.fromkeys(plot_columns + expression.dependencies + design_columns)
                        ),
                    )
                )
        return cls(parameter, design, tuple(covariates))

    @property
    def has_shared_noise(self) -> bool:
        return any(
            not predictor.is_integer
            for covariate in self.covariates
            for predictor in covariate.latent_predictors.values()
        )

    def get_designs(self) -> list[DesignSpec]:
        return [self.design]

    def get_data_columns(self) -> list[Name]:
        return [name for covariate in self.covariates for name in covariate.get_data_columns()]

    def get_effect_variables(self) -> dict[str, list[Name]]:
        return {covariate.name: covariate.plot_columns for covariate in self.covariates}

    def get_integer_columns(self) -> list[Name]:
        predictors = (
            predictor
            for covariate in self.covariates
            for predictor in covariate.latent_predictors.values()
        )
        return [
            name
            for predictor in predictors
            if predictor.is_integer
            for name in predictor.plot_columns
        ]

    def get_stan_parameters(self) -> list[StanParameter]:
        slots = (
            self.model_parameter.build_slot("b", "", REAL, covariate.name)
            for covariate in self.covariates
        )
        return [
            StanParameter(output.variable, "real", (slot,), "coefficient of a special predictor")
            for output, slot in zip(self.get_outputs(), slots, strict=True)
        ]

    def build_effects(self, frame: pd.DataFrame) -> list[Effect]:
        return [
            covariate.multiply_coefficient(
                ConstantEffect(self.model_parameter, output.variable, output.labels), frame
            )
            for covariate, output in zip(self.covariates, self.get_outputs(), strict=True)
        ]

    def get_outputs(self) -> list[OutputVariable]:
        display_names = (
            self.model_parameter.prefix + covariate.name for covariate in self.covariates
        )
        return [
            OutputVariable(
                f"bsp{self.model_parameter.suffix}_{k}",
                (f"bsp_{display_name}",),
                ParameterClass.COEFFICIENT,
                (display_name,),
            )
            for k, display_name in enumerate(display_names, start=1)
        ]


def _build_expression(
    nodes: list[Node], calls: Mapping[Call, str], suffix: str, model_frame: ModelFrame
) -> NonlinearExpression:
    """Build an expression such as `I(me(x, sdx)^2)`, with each of `calls` replaced by its name."""

    def replace_calls(node: Node) -> Node:
        if not isinstance(node, Call):
            return node
        if node not in calls:
            return node.with_children([*map(replace_calls, node.children)])
        if nested_calls := find_special_calls(node.children):
            raise FormulaError(
                f"{node.function}() takes columns of the data.", nested_calls[0].span
            )
        if node.function == "mo" and node not in nodes:
            raise FormulaError("mo() cannot be used within a function call.", node.span)
        return Name(calls[node])

    names = {name: name for name in calls.values()}
    expression = NonlinearExpression.build([*map(replace_calls, nodes)], names, model_frame, suffix)
    if expression.requires_loop:
        message = "Conditions and Stan's other functions of me() or mi() are not supported."
        raise UnsupportedError(message, nodes[0].span, "Use arithmetic, or a non-linear formula.")
    return expression
