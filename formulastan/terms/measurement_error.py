"""me(x, sdx, gr): a predictor measured with a known error, whose true values are normal."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import pandas as pd

from formulastan.arrays import Array, Indices, StanData
from formulastan.design.expressions import Expression
from formulastan.design.frames import reject_rows
from formulastan.design.grouping import GroupingFactor
from formulastan.design.model_frame import ModelFrame
from formulastan.design.names import format_coefficient_name, make_unique
from formulastan.errors import FormulaError, UnsupportedError
from formulastan.families.correlations import list_pairs
from formulastan.formula.syntax import Call, Name, Node, drop_null_argument, find_names
from formulastan.intervals import POSITIVE, REAL
from formulastan.priors import defaults
from formulastan.priors.specification import PriorKey
from formulastan.priors.table import PriorSlot
from formulastan.terms.effects import Effect
from formulastan.terms.latent import LatentRowValues, Measurements, reject_invalid_errors
from formulastan.terms.model_parameter import ModelParameter
from formulastan.terms.outputs import OutputVariable, ParameterClass
from formulastan.terms.protocols import SelfInitializing
from formulastan.terms.sizes import Size
from formulastan.terms.term import Term
from formulastan.terms.unconstrained_variable import UnconstrainedVariable
from formulastan.terms.variables import StanParameter


@dataclass(frozen=True, eq=False)
class MeasurementError:
    """The latent predictor of one me() variable."""

    is_integer = False
    number: int
    name: str
    x: Expression
    sdx: Expression
    group: GroupingFactor | None
    measurements: Measurements
    """The training value and error sd of each unit, and the unit of each row."""
    unit_labels: tuple[str, ...]

    @classmethod
    def build(cls, existing_names: list[str], call: Call, model_frame: ModelFrame) -> Self:
        """Build it from `call`. `existing_names` are those of the model's other me() variables."""
        arguments, frame = _bind_arguments(call), model_frame.frame
        if not isinstance(gr := arguments.get("gr"), Name | None):
            raise FormulaError(f"me(): `gr` must be one column; got `{gr}`.", gr.span)
        x, sdx = (Expression.build(arguments[key], frame) for key in ("x", "sdx"))
        group = GroupingFactor.build((gr,), model_frame) if gr else None
        values, error_sds = x.evaluate_vector(frame), sdx.evaluate_vector(frame)
        reject_invalid_errors(sdx, error_sds <= 0, error_sds, frame)
        codes = group.compute_codes(frame) if group else np.arange(len(frame))
        unique_codes, first_rows, unit_indices = np.unique(
            codes, return_index=True, return_inverse=True
        )
        for expression, row_values in ((x, values), (sdx, error_sds)):
            problem = f"{str(expression)!r} must be the same within each level of gr"
            reject_rows(
                frame,
                row_values != row_values[first_rows][unit_indices],
                row_values,
                problem,
                expression.source_node.span,
            )
        unit_labels = np.array(group.draw_labels)[unique_codes] if group else unique_codes + 1
        measurements = Measurements(values[first_rows], error_sds[first_rows], unit_indices)
        name = make_unique([*existing_names, format_coefficient_name(f"me{x}")])[-1]
        return cls(
            len(existing_names) + 1, name, x, sdx, group, measurements, tuple(map(str, unit_labels))
        )

    @cached_property
    def labels(self) -> tuple[str, ...]:
        stem = f"Xme_{self.name}"
        return tuple(f"{stem}[{unit}]" for unit in self.unit_labels)

    @property
    def plot_columns(self) -> list[Name]:
        return find_names(self.x.frozen_node)

    def get_data_columns(self) -> list[Name]:
        return find_names(
            self.x.frozen_node, self.sdx.frozen_node, *(self.group.columns if self.group else ())
        )

    def build_effect(self, parameter: ModelParameter, frame: pd.DataFrame) -> Effect:
        number, (values, _, unit_indices) = self.number, self.measurements
        columns, get_measurements = (
            {f"Jme{parameter.suffix}_{number}": unit_indices + 1},
            partial(self._get_measurements, frame),
        )
        return LatentRowValues(
            parameter,
            f"Xme_{number}",
            self.labels,
            Size.from_variables(f"size(Xn_{number})"),
            columns,
            values,
            get_measurements,
        )

    def _get_measurements(self, frame: pd.DataFrame) -> Measurements:
        error_sds = self.sdx.evaluate_vector(frame)
        reject_invalid_errors(self.sdx, error_sds < 0, error_sds, frame)
        unit_indices: Indices = np.arange(len(frame))
        if self.group:
            unit_indices, _ = pd.factorize(frame[self.group.columns[0].text])
        return Measurements(self.x.evaluate_vector(frame), error_sds, unit_indices)


def _bind_arguments(call: Call) -> dict[str, Node]:
    arguments = call.bind("x", "sdx", "gr")
    if "sdx" not in arguments:
        raise FormulaError("me() needs the error's standard deviation: me(x, sdx).", call.span)
    return {key: node for key, node in arguments.items() if key != "gr" or drop_null_argument(node)}


@dataclass(frozen=True, eq=False)
class LatentCovariates(SelfInitializing):
    """The true values of the me() variables with the same units: rows, or levels of one group.

    Each is parameterized as standard normal conditional on its measurement, which avoids a funnel
    for both small and large errors.
    """

    template = "terms/measurement_error.stan.jinja"
    has_training_state = True
    number: int
    members: tuple[MeasurementError, ...]
    dependent_parameters: tuple[ModelParameter, ...]
    may_correlate: bool

    @property
    def model_parameters(self) -> tuple[ModelParameter, ...]:
        return self.dependent_parameters

    @property
    def is_correlated(self) -> bool:
        return self.may_correlate and len(self.members) > 1

    @staticmethod
    def get_error_sds(member: MeasurementError) -> Array:
        """Return the error sds of `member`, as a scalar if all are equal, which is faster."""
        error_sds = member.measurements.error_sds
        return np.asarray(error_sds if np.ptp(error_sds) else error_sds[0])

    def get_stan_data(self) -> StanData:
        number = self.number
        data: StanData = {
            f"Nme_{number}": len(self.members[0].labels),
            f"Mme_{number}": len(self.members),
        }
        for member in self.members:
            data[f"Xn_{member.number}"] = member.measurements.values
            data[f"noise_{member.number}"] = self.get_error_sds(member)[()]
        return data

    def get_stan_parameters(self) -> list[StanParameter]:
        number, parameters = self.number, []
        for class_, support, comment in (("meanme", REAL, "means"), ("sdme", POSITIVE, "scales")):
            slots = tuple(
                PriorSlot(PriorKey(class_, member.name), "", support) for member in self.members
            )
            comment += " of the true values"
            parameters.append(
                StanParameter(
                    f"{class_}_{number}",
                    "vector",
                    slots,
                    comment,
                    Size.from_variables(f"Mme_{number}"),
                )
            )
        if self.is_correlated:
            slots = (
                PriorSlot(PriorKey("Lme", group=self._group_name), defaults.CORRELATION, REAL),
            )
            sizes = Size.from_variables(f"Mme_{number}"), len(self.members)
            parameters.append(
                StanParameter(
                    f"Lme_{number}",
                    "cholesky_factor_corr",
                    slots,
                    "correlation Cholesky factor of the true values",
                    *sizes,
                    f"corme_{number}",
                )
            )
        return parameters

    def get_unconstrained_variables(self) -> list[UnconstrainedVariable]:
        return [
            UnconstrainedVariable.from_shape(f"zme_{member.number}", len(member.labels))
            for member in self.members
        ]

    def get_initial_estimates(self) -> dict[str, tuple[Array, Array]]:
        values, error_sds = np.array(
            [member.measurements[:2] for member in self.members]
        ).transpose(1, 0, 2)
        error_variance, unit_count = np.square(error_sds).mean(axis=1), values.shape[1]
        total_variance = np.maximum(values.var(axis=1), 1.25 * error_variance)
        log_scale_sds = np.minimum(
            total_variance / (total_variance - error_variance) / np.sqrt(2 * unit_count), 1
        )
        return {
            f"meanme_{self.number}": (values.mean(axis=1), np.sqrt(total_variance / unit_count)),
            f"sdme_{self.number}": (np.sqrt(total_variance - error_variance), log_scale_sds),
        }

    def get_outputs(self) -> list[OutputVariable]:
        names = [member.name for member in self.members]
        labels = {class_: [f"{class_}_{name}" for name in names] for class_ in ("meanme", "sdme")}
        if self.is_correlated:
            stem = "_".join(filter(None, ["corme", self._group_name]))
            labels["corme"] = [f"{stem}__{first}__{second}" for first, second in list_pairs(names)]
        return [
            *(
                OutputVariable(
                    f"{class_}_{self.number}",
                    tuple(class_labels),
                    ParameterClass.MEASUREMENT_ERROR,
                    tuple(class_labels),
                )
                for class_, class_labels in labels.items()
            ),
            *(
                OutputVariable(f"Xme_{member.number}", member.labels, ParameterClass.LATENT)
                for member in self.members
            ),
        ]

    @property
    def _group_name(self) -> str:
        return group.name if (group := self.members[0].group) else ""


@dataclass
class MeasurementErrorBuilder:
    """Assigns a latent variable to each me() call. All formulas share the variables."""

    model_frame: ModelFrame
    may_correlate: bool
    predictors: dict[Node, tuple[dict[str, Node], MeasurementError]] = field(default_factory=dict)
    terms_by_group: dict[Node | None, LatentCovariates] = field(default_factory=dict)

    def build_predictor(
        self, parameter: ModelParameter, call: Call, coefficient: str
    ) -> MeasurementError:
        if len(self.model_frame.get_subset(parameter.resp).frame) < len(self.model_frame.frame):
            hint = "Give the predictor a formula with mi(sdy), and refer to it with mi()."
            raise UnsupportedError("me() is not supported with subset().", call.span, hint)
        arguments = _bind_arguments(call)
        x, gr = arguments["x"], arguments.get("gr")
        if x not in self.predictors:
            existing_names = [predictor.name for _, predictor in self.predictors.values()]
            self.predictors[x] = (
                arguments,
                MeasurementError.build(existing_names, call, self.model_frame),
            )
        first_arguments, predictor = self.predictors[x]
        if arguments != first_arguments:
            raise FormulaError(f"The calls of me() on {x} differ in sdx or gr.", call.span)
        new_term = LatentCovariates(len(self.terms_by_group) + 1, (), (), self.may_correlate)
        term = self.terms_by_group.get(gr, new_term)
        members, dependent_parameters = (
            dict.fromkeys([*term.members, predictor]),
            dict.fromkeys([*term.model_parameters, parameter]),
        )
        self.terms_by_group[gr] = replace(
            term, members=tuple(members), dependent_parameters=tuple(dependent_parameters)
        )
        return predictor

    def get_terms(self) -> list[Term]:
        return list(self.terms_by_group.values())
