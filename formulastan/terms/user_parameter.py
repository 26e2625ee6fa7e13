"""param(): a parameter with a user-defined prior, as a scalar or for each level of a group."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from formulastan.arrays import Array, StanData
from formulastan.design.expressions import substitute_constants
from formulastan.design.frames import reject_rows
from formulastan.design.grouping import GroupingFactor
from formulastan.design.model_frame import ModelFrame
from formulastan.design.nonlinear_expression import NonlinearExpression
from formulastan.errors import (
    FormulaError,
    PriorError,
    UnsupportedError,
    error_context,
    suggest_name,
)
from formulastan.formula.brms_formula import UserParameterSpec, sort_parameters
from formulastan.formula.syntax import Call, Name, Node, find_names, unparse
from formulastan.intervals import REAL, Interval
from formulastan.priors import distribution_specs
from formulastan.priors.distribution_specs import DISTRIBUTION_SPECS, UNIT_GAMMA, DistributionSpec
from formulastan.priors.scope import Hyperparameter
from formulastan.priors.standardization import build_standardization
from formulastan.priors.table import PriorSlot, PriorTable
from formulastan.terms.effects import ConstantEffect, DrawLookup, Effect, IndexedCoefficient
from formulastan.terms.model_parameter import ModelParameter
from formulastan.terms.new_levels import resample_effects
from formulastan.terms.outputs import OutputVariable, ParameterClass
from formulastan.terms.protocols import (
    HasGroupLevels,
    HyperparameterSource,
)
from formulastan.terms.sizes import Size
from formulastan.terms.term import SingleParameterTerm, Term
from formulastan.terms.unconstrained_variable import UnconstrainedVariable
from formulastan.validation import validate_choice


@dataclass(frozen=True, eq=False)
class UserParameter(HasGroupLevels, HyperparameterSource, SingleParameterTerm):
    """One param(). The arguments of its prior may be columns, or other param()s, its `parents`."""

    template = "terms/user_parameter.stan.jinja"
    has_training_state = True
    model_parameter: ModelParameter
    prior_call: Call
    group: GroupingFactor | None
    arguments: NonlinearExpression
    parents: tuple[UserParameter, ...]
    bounds: Interval
    """The intersection of the user's and the family's bounds. The prior's support may be less."""
    level_frame: pd.DataFrame
    """One data row for each level."""

    @classmethod
    def build_all(
        cls, params: Mapping[ModelParameter, UserParameterSpec], model_frame: ModelFrame
    ) -> list[Self]:
        parameters = {parameter.display_name: parameter for parameter in params}
        dependencies = {
            display_name: [
                name.text
                for name in find_names(params[parameter].distribution)
                if name.text in parameters
            ]
            for display_name, parameter in parameters.items()
        }
        terms: dict[str, Self] = {}
        for display_name in sort_parameters(dependencies):
            parameter, parents = (
                parameters[display_name],
                tuple(terms[name] for name in dependencies[display_name]),
            )
            with error_context(params[parameter].distribution.span, f"param {display_name!r}: "):
                terms[display_name] = cls._build(
                    parameter, params[parameter], parents, list(parameters), model_frame
                )
        return list(terms.values())

    @classmethod
    def _build(
        cls,
        parameter: ModelParameter,
        param: UserParameterSpec,
        parents: tuple[Self, ...],
        parameter_names: list[str],
        model_frame: ModelFrame,
    ) -> Self:
        frame = model_frame.frame
        call = substitute_constants(param.distribution, [*frame, *parameter_names])
        if not isinstance(call, Call) or call.is_operator or call.keywords:
            raise PriorError(f"A prior is a distribution such as normal(0, 1); got `{call}`.")
        validate_choice(call.function, [*DISTRIBUTION_SPECS, "dirichlet"], "distribution")
        for name in find_names(call):
            if name.text not in (*parameter_names, *frame):
                message = f"{name.text!r} is neither a column nor another param()."
                raise FormulaError(
                    message, name.span, suggest_name(name.text, [*parameter_names, *frame])
                )
        group = GroupingFactor.build((Name(param.per),), model_frame) if param.per else None
        variables = {parent.model_parameter.display_name: parent.variable for parent in parents}
        arguments = NonlinearExpression.build(
            call.arguments, variables, model_frame, f"_par{parameter.suffix}"
        )
        bound_defaults = (param.lower, -math.inf), (param.upper, math.inf)
        bounds = Interval(
            *(default if bound is None else bound for bound, default in bound_defaults)
        )
        term = cls(
            parameter, call, group, arguments, parents, bounds & parameter.dpar.support, frame
        )
        term = replace(term, level_frame=term._select_level_rows(frame))
        term._check_prior()
        return term

    @property
    def name(self) -> str:
        return self.model_parameter.suffix.lstrip("_") or "mu"

    @property
    def variable(self) -> str:
        return f"par_{self.name}"

    @property
    def definitions(self) -> list[str]:
        return [self.variable]

    @property
    def dependencies(self) -> list[str]:
        return [parent.variable for parent in self.parents]

    @property
    def is_simplex(self) -> bool:
        return self.prior_call.function == "dirichlet"

    @property
    def distribution(self) -> DistributionSpec:
        return UNIT_GAMMA if self.is_simplex else DISTRIBUTION_SPECS[self.prior_call.function]

    @property
    def truncation(self) -> Interval:
        return REAL if self.is_simplex else self.distribution.get_truncation(self.bounds)

    @property
    def has_variable_truncation(self) -> bool:
        """Whether it is truncated to an interval whose probability depends on its parents."""
        return self.truncation != REAL and bool(self.parents)

    @property
    def standardization(self) -> dict[str, Node]:
        return build_standardization(self.distribution, self.truncation)

    @property
    def vector_names(self) -> set[str]:
        """The names in its arguments and standardization that have a value for each level."""
        vectors = {
            *self.arguments.covariates,
            *(parent.variable for parent in self.parents if parent.group),
        }
        argument_nodes = dict(zip(self.distribution.parameters, self.arguments.nodes, strict=True))
        for name, node in (argument_nodes | self.standardization).items():
            if any(dependency.text in vectors for dependency in find_names(node)):
                vectors.add(name)
        return vectors | ({"u"} if self.group else set())

    def get_data_columns(self) -> list[Name]:
        return list(self.group.columns) if self.group else []

    def get_stan_data(self) -> StanData:
        data = {**self.arguments.constants, **self.arguments.compute_covariates(self.level_frame)}
        if self.group:
            data[f"G_{self.variable}"] = len(self.group)
        for parent in self.parents:
            if parent.group:
                data[f"J_{self.variable}_in_{parent.name}"] = (
                    parent.group.compute_codes(self.level_frame) + 1
                )
        return data

    def get_prior_slots(self) -> list[PriorSlot]:
        slot = self.model_parameter.build_response_slot(
            self.model_parameter.display_name, "", self.bounds
        )
        return [replace(slot, default=unparse(self.prior_call), is_settable=False)]

    def get_prior_dependencies(self, table: PriorTable) -> set[str]:
        return {parent.variable for parent in self.parents}

    def get_unconstrained_variables(self) -> list[UnconstrainedVariable]:
        return [
            UnconstrainedVariable.from_shape(
                f"z_{self.variable}", *([len(self.group)] if self.group else [])
            )
        ]

    def get_hyperparameters(self) -> list[Hyperparameter]:
        return (
            []
            if self.group
            else [Hyperparameter(self._label, self.variable, self._typical_values.item())]
        )

    def draw_prior(
        self, known_draws: Mapping[str, Any], rng: np.random.Generator, draw_count: int
    ) -> dict[str, Array]:
        if self.group:
            return {}
        return {
            self.variable: distribution_specs.sample_truncated(
                self._freeze_distribution(self.level_frame, known_draws),
                self.truncation,
                rng,
                draw_count,
            )
        }

    def build_effects(self, frame: pd.DataFrame) -> list[Effect]:
        if not self.group:
            return [ConstantEffect(self.model_parameter, self.variable, self._labels)]
        levels = {f"J_{self.variable}": self.group.compute_codes(frame) + 1}
        return [
            IndexedCoefficient(
                self.model_parameter,
                self.variable,
                self._labels,
                Size.from_variables(f"G_{self.variable}"),
                levels,
            )
        ]

    def get_outputs(self) -> list[OutputVariable]:
        if self.group:
            return [OutputVariable(self.variable, self._labels, ParameterClass.USER_BY_LEVEL)]
        return [OutputVariable(self.variable, self._labels, ParameterClass.USER, self._labels)]

    def get_grouping_columns(self) -> list[str]:
        return [name.text for name in self.get_data_columns()]

    def drop_group(self, column: str) -> Term:
        if column in self.get_grouping_columns():
            raise UnsupportedError(f"{self._label!r} is a param(), and so has no typical level.")
        return self

    def get_new_level_columns(self) -> list[Name]:
        return [
            *self.arguments.dependencies,
            *(name for parent in self.parents for name in parent.get_data_columns()),
        ]

    def add_new_levels(
        self, frame: pd.DataFrame, method: str, get_draws: DrawLookup, rng: np.random.Generator
    ) -> tuple[Term, dict[str, Array]]:
        """Draw new levels from the prior at their columns' values, or copy existing levels."""
        if not self.group or len(group := self.group.extend_levels(frame)) == len(self.group):
            return self, {}
        extended, existing_draws = replace(self, group=group), get_draws(self._labels)
        labels = extended._labels[len(self.group) :]
        if method == "old_levels":
            new_draws = resample_effects(existing_draws, len(labels), rng, per_draw=False)
            return extended, dict(zip(labels, new_draws.T, strict=True))
        parents = {parent.variable: get_draws(parent._labels) for parent in self.parents}
        level_frame = extended._select_level_rows(
            frame[group.compute_codes(frame) >= len(self.group)], len(self.group)
        )
        new_draws = distribution_specs.sample_truncated(
            self._freeze_distribution(level_frame, parents),
            self.truncation,
            rng,
            (len(existing_draws), len(labels)),
        )
        if self.is_simplex:  # The sum of the old levels' gamma variables is independent of them.
            shapes = np.broadcast_to(
                self._freeze_distribution(self.level_frame, parents).alpha, existing_draws.shape
            )
            new_draws = new_draws / rng.gamma(shapes.sum(axis=1, keepdims=True))
        return extended, dict(zip(labels, new_draws.T, strict=True))

    @property
    def _label(self) -> str:
        return self.model_parameter.format_response_label(self.model_parameter.display_name)

    @property
    def _labels(self) -> tuple[str, ...]:
        if not self.group:
            return (self._label,)
        return tuple(f"{self._label}[{level}]" for level in self.group.levels)

    @cached_property
    def _typical_values(self) -> Array:
        parents = {parent.variable: parent._typical_values for parent in self.parents}
        with np.errstate(all="ignore"):
            medians = distribution_specs.compute_truncated_median(
                self._freeze_distribution(self.level_frame, parents), self.truncation
            )
        medians = np.broadcast_to(medians, len(self.level_frame))
        return medians / medians.sum() if self.is_simplex else medians

    def _freeze_distribution(self, level_frame: pd.DataFrame, parents: Mapping[str, Array]) -> Any:
        """Freeze the prior for the levels in `level_frame`. The last axis of a parent is levels."""
        names = self.arguments.compute_covariates(level_frame)
        for parent in self.parents:
            values = parents[parent.variable]
            names[parent.variable] = (
                values[..., parent.group.compute_codes(level_frame)] if parent.group else values
            )
        return self.distribution.freeze(
            [self.arguments.evaluate(node, names) for node in self.arguments.nodes]
        )

    def _select_level_rows(self, frame: pd.DataFrame, skipped_count: int = 0) -> pd.DataFrame:
        """Select the first row of each level, and check that the level's other rows agree."""
        codes = (
            self.group.compute_codes(frame) - skipped_count
            if self.group
            else np.zeros(len(frame), int)
        )
        unique_codes, first_rows = np.unique(codes, return_index=True)
        if (
            self.group
            and len(unique_codes) < len(self.group) - skipped_count
            and self.get_new_level_columns()
        ):
            unseen = self.group.levels[np.setdiff1d(np.arange(len(self.group)), unique_codes)[0]]
            raise PriorError(f"The level {unseen!r} has no rows, and so no values for its prior.")
        covariates = self.arguments.compute_covariates(frame).items()
        columns = {
            str(self.arguments.covariates[name].expression): column for name, column in covariates
        }
        columns |= {
            parent.group.name: parent.group.compute_codes(frame)
            for parent in self.parents
            if parent.group
        }
        for text, column in columns.items():
            if not self.group:
                raise PriorError(
                    f"{text} has a value for each row.", hint="Name a group with per=."
                )
            if (differs := column != column[first_rows[codes]]).any():
                column_names = dict.fromkeys(
                    name.text for name in self.get_data_columns() + self.get_new_level_columns()
                )
                problem = f"{text} must not vary within a level of {self.group.name!r}"
                reject_rows(frame, differs, frame[list(column_names)].to_dict("records"), problem)
        level_count = len(self.group) - skipped_count if self.group else 1
        return frame.iloc[np.resize(first_rows, level_count)]

    def _check_prior(self) -> None:
        self.distribution.check_argument_count(
            self.prior_call.function, len(self.prior_call.arguments)
        )
        if self.is_simplex and not (self.group and self.bounds.lower <= 0 < 1 <= self.bounds.upper):
            raise PriorError("A dirichlet() is over the levels of per=, and takes no bounds.")
        if self.truncation != REAL and self.distribution.has_variable_support:
            function = self.prior_call.function
            raise PriorError(f"The arguments of {function}() are its bounds, and it takes no more.")
        if not self.bounds.lower < self.bounds.upper:
            raise PriorError(f"The bounds {self.bounds} leave no values.")
        if not self.parents and not np.isfinite(self._typical_values).all():
            raise PriorError("This prior's arguments are out of range.")
