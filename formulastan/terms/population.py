"""Population-level effects and the intercept, with centered predictors."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from formulastan.arrays import Array, StanData
from formulastan.design.matrix import DesignSpec
from formulastan.design.model_frame import ModelFrame
from formulastan.design.names import make_unique
from formulastan.errors import FormulaError
from formulastan.formula.algebra import TermList
from formulastan.formula.syntax import Name
from formulastan.intervals import REAL
from formulastan.priors import defaults
from formulastan.terms.effects import ConstantEffect, Effect, MatrixProduct
from formulastan.terms.model_parameter import ModelParameter
from formulastan.terms.outputs import OutputVariable, ParameterClass
from formulastan.terms.protocols import Plottable
from formulastan.terms.sizes import Size
from formulastan.terms.term import SingleParameterTerm
from formulastan.terms.variables import StanParameter

INTERCEPT = Name("Intercept")


@dataclass(frozen=True, eq=False)
class PopulationLevelTerm(Plottable, SingleParameterTerm):
    """The ordinary terms of a formula. As in brms, the intercept's prior applies at their means.

    `0 + Intercept` disables centering: the intercept is then the coefficient of a column of ones.
    """

    template = "terms/population.stan.jinja"
    model_parameter: ModelParameter
    design: DesignSpec
    means: Array | None
    """The column means, or None if the columns are not centered."""
    column_sds: Array
    has_ones_column: bool
    intercept_name: str = "Intercept"

    @classmethod
    def build(cls, parameter: ModelParameter, term_list: TermList, model_frame: ModelFrame) -> Self:
        if parameter.thresholds and not term_list.has_intercept:
            raise FormulaError("An ordinal model cannot omit its intercept: it has the thresholds.")
        options = parameter.formula_options
        may_center = not parameter.is_nlpar if options.center is None else options.center
        may_center &= not options.sparse  # As in brms, where centering would destroy sparsity.
        may_center &= all(thresholds.allows_centering for thresholds in parameter.thresholds)
        has_named_intercept = not term_list.has_intercept and (INTERCEPT,) in term_list.terms
        terms = tuple(
            term for term in term_list.terms if not has_named_intercept or term != (INTERCEPT,)
        )
        has_ones_column = has_named_intercept or (
            term_list.has_intercept and not may_center and not parameter.thresholds
        )
        has_baseline = term_list.has_intercept or has_named_intercept or not options.cmc
        design = DesignSpec.build(TermList(has_baseline, terms), model_frame)
        matrix = design.build_matrix(model_frame.frame)
        # Subtract the first row, so that a constant column centers to exactly zero.
        shifted = matrix - matrix[0]
        means = matrix[0] + shifted.mean(axis=0) if term_list.has_intercept and may_center else None
        return cls(
            parameter, design, means, shifted.std(axis=0), has_ones_column, term_list.intercept_name
        )

    @property
    def suffix(self) -> str:
        return self.model_parameter.suffix

    @property
    def has_intercept(self) -> bool:
        return self.means is not None and not self.model_parameter.thresholds

    @property
    def is_centered(self) -> bool:
        return self.means is not None and bool(self.coefficient_names)

    @property
    def coefficient_names(self) -> tuple[str, ...]:
        return make_unique([self.intercept_name, *self.design.names])[
            0 if self.has_ones_column else 1 :
        ]

    def get_designs(self) -> list[DesignSpec]:
        return [self.design]

    def get_effect_variables(self) -> dict[str, list[Name]]:
        return self.design.interactions

    def get_stan_data(self) -> StanData:
        data: StanData = {}
        if self.coefficient_names:
            data[f"K{self.suffix}"] = len(self.coefficient_names)
        if self.is_centered:
            data[f"means_X{self.suffix}"] = self.means
        return data

    def get_stan_parameters(self) -> list[StanParameter]:
        parameters = []
        name = f"Intercept{self.suffix}"
        if self.has_intercept:
            slot = self.model_parameter.build_slot("Intercept", self._intercept_prior, REAL)
            parameters.append(
                StanParameter(name, "real", (slot,), "at the means of the predictors")
            )
        if self.coefficient_names:
            priors = self._get_coefficient_priors()
            slots = tuple(
                self.model_parameter.build_slot("b", priors[name], REAL, name)
                for name in self.coefficient_names
            )
            comment = "population-level effects"
            parameters.append(
                StanParameter(
                    f"b{self.suffix}",
                    "vector",
                    slots,
                    comment,
                    Size.from_variables(f"K{self.suffix}"),
                )
            )
        return parameters

    def get_default_prior_parameters(self) -> dict[str, float]:
        if (scale := self.model_parameter.dpar.standardized_prior_scale) is None:
            return {}
        scales = scale / np.where(self.column_sds > 0, self.column_sds, 1)
        return {
            f"b{self.suffix}_scale_{k}": float(f"{value:.3g}") for k, value in enumerate(scales, 1)
        }

    def build_effects(self, frame: pd.DataFrame) -> list[Effect]:
        parameter, suffix = self.model_parameter, self.suffix
        effects: list[Effect] = []
        if self.has_intercept:
            effects.append(
                ConstantEffect(
                    parameter,
                    f"Intercept{suffix}",
                    self._format_labels("b_", self._intercept_names),
                )
            )
        if (
            self.model_parameter.is_nlpar and self.has_ones_column and not self.design.names
        ):  # It stays a scalar.
            effects.append(
                ConstantEffect(
                    parameter,
                    f"b{suffix}",
                    self._format_labels("b_", self.coefficient_names),
                    Size.from_variables(f"K{suffix}"),
                )
            )
        elif self.coefficient_names:
            matrix = self.design.build_matrix(frame)
            if self.has_ones_column:
                matrix = np.column_stack([np.ones(len(frame)), matrix])
            labels, columns = (
                self._format_labels("b_", self.coefficient_names),
                {f"X{suffix}": matrix},
            )
            effects.append(
                MatrixProduct(
                    parameter,
                    f"b{suffix}",
                    labels,
                    Size.from_variables(f"K{suffix}"),
                    columns,
                    self.means,
                )
            )
        return effects

    def get_outputs(self) -> list[OutputVariable]:
        outputs = [
            OutputVariable(
                variable,
                self._format_labels("b_", names),
                parameter_class,
                self._format_labels("", names),
            )
            for variable, names, parameter_class in (
                (f"b_Intercept{self.suffix}", self._intercept_names, ParameterClass.INTERCEPT),
                (f"b{self.suffix}", self.coefficient_names, ParameterClass.COEFFICIENT),
            )
            if names
        ]
        if self.has_intercept:
            outputs.append(
                OutputVariable(
                    f"Intercept{self.suffix}",
                    (self.model_parameter.format_label("Intercept"),),
                    ParameterClass.LATENT,
                )
            )
        return outputs

    @property
    def _intercept_names(self) -> tuple[str, ...]:
        return ("Intercept",) * self.has_intercept

    @property
    def _intercept_prior(self) -> str:
        dpar = self.model_parameter.dpar
        if self.model_parameter.is_nlpar:  # Its scale is unknown.
            return ""
        if dpar.takes_main_formula:
            return dpar.intercept_prior or dpar.link.intercept_prior or defaults.INTERCEPT
        if dpar.link.name == "identity" and dpar.prior:
            return dpar.prior
        return (
            "" if dpar.intercept_prior is None else dpar.intercept_prior or defaults.DPAR_INTERCEPT
        )

    def _get_coefficient_priors(self) -> dict[str, str]:
        if self.model_parameter.dpar.standardized_prior_scale is None:
            return dict.fromkeys(self.coefficient_names, "")
        prior_texts = [f"normal(0, {scale})" for scale in self.get_default_prior_parameters()]
        return dict(
            zip(
                self.coefficient_names,
                [self._intercept_prior] * self.has_ones_column + prior_texts,
                strict=True,
            )
        )

    def _format_labels(self, prefix: str, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(prefix + self.model_parameter.prefix + name for name in names)
