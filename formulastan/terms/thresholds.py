"""The thresholds of an ordinal response, which replace the intercept of `mu`."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from formulastan.arrays import Array, StanData
from formulastan.errors import PriorError, UnsupportedError
from formulastan.families.responses import ThresholdSet
from formulastan.intervals import POSITIVE, REAL
from formulastan.priors import defaults
from formulastan.priors.table import PriorSlot, PriorTable
from formulastan.terms.model_parameter import ModelParameter
from formulastan.terms.outputs import OutputVariable, ParameterClass
from formulastan.terms.sizes import Size
from formulastan.terms.term import SingleParameterTerm
from formulastan.terms.variables import LikelihoodInput, StanParameter, ThresholdInput


@dataclass(frozen=True, eq=False)
class ThresholdTerm(SingleParameterTerm):
    """One set of thresholds: flexible, equidistant or summing to zero."""

    template = "terms/thresholds.stan.jinja"
    model_parameter: ModelParameter
    threshold_set: ThresholdSet
    is_shifted: bool
    """Whether the thresholds are sampled relative to centered predictors."""

    @property
    def suffix(self) -> str:
        return self.model_parameter.suffix + self._group_suffix

    @property
    def count_variable(self) -> str:
        return f"n_thresholds{self.suffix}"

    @property
    def variable(self) -> str:
        """The Stan variable that the likelihood reads."""
        return (
            "Intercept" if self.threshold_set.spacing == "flexible" else "thresholds"
        ) + self.suffix

    def get_stan_data(self) -> StanData:
        return {self.count_variable: self.threshold_set.count}

    def get_stan_parameters(self) -> list[StanParameter]:
        suffix, is_increasing = self.suffix, self.threshold_set.is_increasing
        if self.threshold_set.spacing == "equidistant":
            delta_slot = self.model_parameter.build_slot(
                "delta", "", POSITIVE if is_increasing else REAL, "", self.threshold_set.group
            )
            return [
                StanParameter(
                    f"first_Intercept{suffix}", "real", (self._build_slot(""),), "first threshold"
                ),
                StanParameter(
                    f"delta{suffix}", "real", (delta_slot,), "distance between adjacent thresholds"
                ),
            ]
        slots = tuple(self._build_slot(str(k)) for k in self._threshold_numbers)
        stan_type: Literal["ordered", "vector"] = "ordered" if is_increasing else "vector"
        return [
            StanParameter(
                f"Intercept{suffix}",
                stan_type,
                slots,
                "thresholds",
                Size.from_variables(self.count_variable),
            )
        ]

    def check_priors(self, table: PriorTable) -> None:
        parameter = self.get_stan_parameters()[0]
        if parameter.stan_type != "ordered":
            return
        if any(table.resolve_bounds(slot.key, slot) != REAL for slot in parameter.slots):
            raise UnsupportedError("Bounds on thresholds that are ordered are not supported.")
        constants = [
            prior.constant
            for prior in map(table.resolve_prior, parameter.slots)
            if not prior.is_free
        ]
        if np.any(np.diff(np.array(constants, dtype=float)) <= 0):
            raise PriorError("Constant thresholds must increase. Set each with its own coef.")

    def get_likelihood_inputs(self) -> list[LikelihoodInput]:
        return [
            ThresholdInput(
                f"thresholds{self._group_suffix}",
                self.model_parameter,
                self.variable,
                self._format_labels("b_"),
                "vector",
                size=Size.from_variables(self.count_variable),
                group_number=self.threshold_set.group_number,
                parameter_names=tuple(parameter.name for parameter in self.get_stan_parameters()),
                transform_matrix=self._build_transform_matrix(),
            )
        ]

    def get_outputs(self) -> list[OutputVariable]:
        suffix, label_suffix = (
            self.suffix,
            self.model_parameter.format_response_label("") + self._group_suffix,
        )
        outputs = [
            OutputVariable(
                f"b_Intercept{suffix}",
                self._format_labels("b_"),
                ParameterClass.INTERCEPT,
                self._format_labels(""),
            )
        ]
        if self.threshold_set.spacing == "equidistant":
            return [
                *outputs,
                OutputVariable(
                    f"delta{suffix}",
                    (f"delta{label_suffix}",),
                    ParameterClass.DISTRIBUTIONAL,
                    (f"delta{label_suffix}",),
                ),
                OutputVariable(
                    f"first_Intercept{suffix}",
                    (f"first_Intercept{label_suffix}",),
                    ParameterClass.LATENT,
                ),
            ]
        sampled_labels = tuple(f"Intercept{label_suffix}[{k}]" for k in self._threshold_numbers)
        return [
            *outputs,
            OutputVariable(f"Intercept{suffix}", sampled_labels, ParameterClass.LATENT),
        ]

    @property
    def _group_suffix(self) -> str:
        return f"_{self.threshold_set.group_number}" if self.threshold_set.group_number else ""

    @property
    def _threshold_numbers(self) -> range:
        return range(1, self.threshold_set.count + 1)

    def _build_transform_matrix(self) -> Array:
        """Build the matrix that maps the Stan parameters to the thresholds."""
        threshold_count = self.threshold_set.count
        if self.threshold_set.spacing == "equidistant":
            return np.column_stack([np.ones(threshold_count), np.arange(threshold_count)])
        return (
            np.eye(threshold_count)
            - (self.threshold_set.spacing == "sum_to_zero") / threshold_count
        )

    def _format_labels(self, prefix: str) -> tuple[str, ...]:
        group = self.threshold_set.group and f"{self.threshold_set.group},"
        return tuple(
            f"{prefix}{self.model_parameter.prefix}Intercept[{group}{k}]"
            for k in self._threshold_numbers
        )

    def _build_slot(self, coef: str) -> PriorSlot:
        return self.model_parameter.build_slot(
            "Intercept", defaults.INTERCEPT, REAL, coef, self.threshold_set.group
        )
