"""s() and t2(): a spline as unpenalized columns, and penalized blocks with one scale each."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np
import pandas as pd

from formulastan.arrays import StanData
from formulastan.design.covariates import build_dependency_design, build_term_names
from formulastan.design.matrix import DesignSpec
from formulastan.design.model_frame import ModelFrame
from formulastan.design.names import format_coefficient_name
from formulastan.design.smooth_spec import SmoothSpec
from formulastan.formula.syntax import Call, Name
from formulastan.intervals import POSITIVE, REAL
from formulastan.priors import defaults
from formulastan.priors.table import PriorSlot
from formulastan.smooths.mixed_model import compute_row_kronecker
from formulastan.terms.effects import Effect, IndexedCoefficient, MatrixProduct
from formulastan.terms.model_parameter import ModelParameter
from formulastan.terms.outputs import OutputVariable, ParameterClass
from formulastan.terms.protocols import Plottable
from formulastan.terms.sizes import Size
from formulastan.terms.term import SingleParameterTerm
from formulastan.terms.variables import RandomEffectBlock, StanParameter


@dataclass(frozen=True)
class PenalizedBlock:
    """The coefficients of one penalty, for one level of the smooth's `by` variable."""

    stan_suffix: str
    """The suffix of its Stan names."""
    name: str
    length: int


@dataclass(frozen=True, eq=False)
class SmoothTerm(Plottable, SingleParameterTerm):
    """One s() or t2() call, in mixed-model form."""

    template = "terms/smooth.stan.jinja"
    has_joint_effect = True
    is_smooth = True
    number: int
    model_parameter: ModelParameter
    text: str
    name: str
    spec: SmoothSpec

    @classmethod
    def build_all(
        cls, calls: list[tuple[ModelParameter, Call]], model_frame: ModelFrame
    ) -> list[Self]:
        named_calls = zip(
            calls,
            build_term_names([(parameter.stem, call) for parameter, call in calls]),
            strict=True,
        )
        return [
            cls(
                number,
                parameter,
                str(call),
                name,
                SmoothSpec.build(call, model_frame.get_subset(parameter.resp)),
            )
            for number, ((parameter, call), name) in enumerate(named_calls, start=1)
        ]

    @cached_property
    def penalized_blocks(self) -> list[PenalizedBlock]:
        number, spec = self.number, self.spec
        blocks = list(product(spec.by.names, enumerate(spec.block_widths, start=1)))
        return [
            PenalizedBlock(
                f"{number}_{block_number}" if len(blocks) > 1 else str(number),
                f"{self.model_parameter.prefix}{self.name}{format_coefficient_name(copy)}_{penalty_number}",
                width * spec.level_count,
            )
            for block_number, (copy, (penalty_number, width)) in enumerate(blocks, start=1)
        ]

    @cached_property
    def fixed_names(self) -> list[str]:
        copies = (f"{self.name}:{copy}" if copy else self.name for copy in self.spec.by.names)
        columns = range(1, self.spec.fixed_column_count + 1)
        return [f"{format_coefficient_name(copy)}_{k}" for copy in copies for k in columns]

    def get_designs(self) -> list[DesignSpec]:
        spec = self.spec
        return [build_dependency_design(spec.covariates + spec.groups + spec.by.variables)]

    def get_effect_variables(self) -> dict[str, list[Name]]:
        return {self.text: self.get_data_columns()}

    def get_stan_data(self) -> StanData:
        data: StanData = {f"Ks_{self.number}": len(self.fixed_names)} if self.fixed_names else {}
        return data | {f"Kz_{block.stan_suffix}": block.length for block in self.penalized_blocks}

    def get_stan_parameters(self) -> list[StanParameter]:
        number, slots = (
            self.number,
            tuple(
                self.model_parameter.build_slot("b", "", REAL, name) for name in self.fixed_names
            ),
        )
        fixed = StanParameter(
            f"bs_{number}",
            "vector",
            slots,
            f"unpenalized part of smooth {number}",
            Size.from_variables(f"Ks_{number}"),
        )
        return [fixed] * bool(slots) + [block.scales for block in self.get_random_effect_blocks()]

    def get_prior_slots(self) -> list[PriorSlot]:
        """Return each slot once. As in brms, all the scales share one row of the prior table."""
        return list(dict.fromkeys(super().get_prior_slots()))

    def get_random_effect_blocks(self) -> list[RandomEffectBlock]:
        slot = self.model_parameter.build_slot("sds", defaults.SCALE, POSITIVE, self.text)
        comment = f"scale of the penalized part of smooth {self.number}"
        return [
            RandomEffectBlock(
                f"s_{block.stan_suffix}",
                (f"s_{block.stan_suffix}",),
                block.length,
                Size.from_variables(f"Kz_{block.stan_suffix}"),
                StanParameter(
                    f"sds_{block.stan_suffix}", "vector", (slot,), comment, Size(constant=1)
                ),
            )
            for block in self.penalized_blocks
        ]

    def build_effects(self, frame: pd.DataFrame) -> list[Effect]:
        number, parameter, level_count = self.number, self.model_parameter, self.spec.level_count
        labels = {output.variable: output.labels for output in self._outputs}
        fixed, blocks = self.spec.build_columns(frame)
        level_indices = self.spec.compute_level_indices(frame)
        effects: list[Effect] = []
        if self.fixed_names:
            effects.append(
                MatrixProduct(
                    parameter,
                    f"bs_{number}",
                    labels[f"bs_{number}"],
                    Size.from_variables(f"Ks_{number}"),
                    {f"Xs_{number}": fixed},
                )
            )
        for suffix, block_matrix in zip(
            (block.stan_suffix for block in self.penalized_blocks), blocks, strict=True
        ):
            common_fields = (
                parameter,
                f"s_{suffix}",
                labels[f"s_{suffix}"],
                Size.from_variables(f"Kz_{suffix}"),
            )
            if level_count > 1 and block_matrix.shape[1] == 1:
                effects.append(
                    IndexedCoefficient(
                        *common_fields,
                        {f"Js_{suffix}": level_indices + 1, f"Zs_{suffix}": block_matrix[:, 0]},
                    )
                )
            else:
                matrix = compute_row_kronecker(
                    np.equal.outer(level_indices, range(level_count)).astype(float), block_matrix
                )
                effects.append(MatrixProduct(*common_fields, {f"Zs_{suffix}": matrix}))
        return effects

    def get_outputs(self) -> list[OutputVariable]:
        return self._outputs

    @cached_property
    def _outputs(self) -> list[OutputVariable]:
        basis = self.spec.basis.fingerprint
        summary_labels = tuple(self.model_parameter.prefix + name for name in self.fixed_names)
        fixed = tuple(f"bs_{summary_label}" for summary_label in summary_labels)
        outputs = [
            OutputVariable(
                f"bs_{self.number}",
                fixed,
                ParameterClass.COEFFICIENT,
                summary_labels,
                basis_fingerprint=basis,
            )
        ]
        for block in self.penalized_blocks:
            name, labels = (
                block.name,
                tuple(f"s_{block.name}[{k + 1}]" for k in range(block.length)),
            )
            outputs += [
                OutputVariable(
                    f"sds_{block.stan_suffix}",
                    (f"sds_{name}",),
                    ParameterClass.SMOOTH_SCALE,
                    (f"sds({name})",),
                ),
                OutputVariable(
                    f"s_{block.stan_suffix}", labels, ParameterClass.LATENT, basis_fingerprint=basis
                ),
            ]
        return [output for output in outputs if output.labels]
