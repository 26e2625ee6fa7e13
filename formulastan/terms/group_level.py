"""(x | g), (x || g) and (x | ID | g): coefficients that vary over the levels of a group."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Self

import numpy as np
import pandas as pd

from formulastan.arrays import Array, StanData
from formulastan.design.group_calls import GroupCall
from formulastan.design.group_options import MembershipColumns, compute_membership_weights
from formulastan.design.grouping import GroupingFactor, MultiMembershipFactor
from formulastan.design.matrix import DesignSpec
from formulastan.design.model_frame import ModelFrame
from formulastan.families.correlations import build_correlation_matrices, list_pairs
from formulastan.formula.syntax import Name
from formulastan.intervals import POSITIVE, REAL
from formulastan.priors import defaults
from formulastan.priors.specification import PriorKey
from formulastan.priors.table import PriorSlot
from formulastan.terms.effects import DrawLookup, Effect, IndexedCoefficient
from formulastan.terms.group_coefficients import GroupCoefficient
from formulastan.terms.group_covariance import GroupCovariance, Stratum, TransformedEffect
from formulastan.terms.model_parameter import ModelParameter
from formulastan.terms.new_levels import draw_normal_effects, resample_effects
from formulastan.terms.outputs import OutputVariable, ParameterClass
from formulastan.terms.protocols import (
    GroupEffects,
    HasGroupLevels,
)
from formulastan.terms.sizes import Size
from formulastan.terms.special import SpecialCovariate
from formulastan.terms.student_scale_mixture import StudentScaleMixture, draw_mixing_scales
from formulastan.terms.term import Term
from formulastan.terms.variables import MixingScales, RandomEffectBlock, StanParameter


@dataclass(frozen=True, eq=False)
class GroupLevelTerm(HasGroupLevels):
    """The coefficients of one grouping factor that share a covariance matrix."""

    template = "terms/group_level.stan.jinja"
    has_training_state = True
    number: int
    call: GroupCall
    group: GroupingFactor
    weights: MembershipColumns | None
    covariance: GroupCovariance
    may_correlate: bool
    coefficients: tuple[GroupCoefficient, ...] = ()
    scale_mixture: StudentScaleMixture | None = None

    @classmethod
    def build(
        cls, number: int, call: GroupCall, may_correlate: bool, model_frame: ModelFrame
    ) -> Self:
        """Build the term without coefficients, since several calls may add coefficients to it."""
        first_member, *other_members = call.members
        group = (
            MultiMembershipFactor.from_members(call.members, model_frame)
            if other_members
            else GroupingFactor.build(first_member, model_frame)
        )
        weights = MembershipColumns.build(call.weights, call, model_frame) if call.weights else None
        term = cls(
            number,
            call,
            group,
            weights,
            GroupCovariance.build(call, group, model_frame),
            may_correlate,
        )
        term.compute_membership_weights(model_frame.frame)  # Validates the weights.
        return term

    def link_special_covariates(
        self, covariates: Mapping[tuple[ModelParameter, str], SpecialCovariate]
    ) -> Self:
        """Attach `covariates` to the coefficients of special predictors."""
        return replace(
            self,
            coefficients=tuple(
                coefficient.link_special_covariate(covariates) for coefficient in self.coefficients
            ),
        )

    @property
    def model_parameters(self) -> tuple[ModelParameter, ...]:
        return tuple(
            dict.fromkeys(coefficient.model_parameter for coefficient in self.coefficients)
        )

    @property
    def dependencies(self) -> list[str]:
        return [
            *super().dependencies,
            *(self.scale_mixture.definitions if self.scale_mixture else ()),
        ]

    @property
    def is_correlated(self) -> bool:
        return self.may_correlate and len(self.coefficients) > 1

    @property
    def strata(self) -> list[Stratum]:
        return self.covariance.split_strata(self.number)

    @property
    def is_correlated_before_scaling(self) -> bool:
        """Whether `cov` applies before the scales of `by`. In brms it does, unless correlated."""
        return (
            self.covariance.has_known_covariance
            and bool(self.covariance.strata)
            and not self.is_correlated
        )

    def get_designs(self) -> list[DesignSpec]:
        return list(
            dict.fromkeys(
                coefficient.design for coefficient in self.coefficients if coefficient.design
            )
        )

    def get_data_columns(self) -> list[Name]:
        if not self.coefficients:
            return []
        dependencies = (
            source.dependencies for source in (*self.coefficients, self.weights) if source
        )
        return [*self.group.columns, *super().get_data_columns(), *chain(*dependencies)]

    def get_stan_data(self) -> StanData:
        number = self.number
        return {
            f"G_{number}": len(self.group),
            f"M_{number}": len(self.coefficients),
        } | self.covariance.get_stan_data(number)

    def get_stan_parameters(self) -> list[StanParameter]:
        return [
            parameter
            for stratum in self.strata
            for parameter in self._iter_stratum_parameters(stratum)
        ]

    def get_prior_slots(self) -> list[PriorSlot]:
        """Return each slot once, since the strata share their priors."""
        return list(dict.fromkeys(super().get_prior_slots()))

    def get_random_effect_blocks(self) -> list[RandomEffectBlock]:
        return [self._build_block(stratum) for stratum in self.strata]

    def build_effects(self, frame: pd.DataFrame) -> list[Effect]:
        if not self.coefficients:
            return []
        number, levels, weights = (
            self.number,
            self.group.compute_member_codes(self._split_unknown_levels(frame)) + 1,
            self.compute_membership_weights(frame),
        )
        member_suffixes = (
            [""]
            if weights is None
            else [f"_mm{member_index + 1}" for member_index in range(levels.shape[1])]
        )
        matrices = {design: design.build_matrix(frame) for design in self.get_designs()}
        effects: list[Effect] = []
        for coefficient_index, (coefficient, output) in enumerate(
            zip(self.coefficients, self._get_level_outputs(), strict=True)
        ):
            values = coefficient.compute_values(frame, matrices)
            if weights is not None:
                values = weights if values is None else weights * values
            for member_index, member_suffix in enumerate(member_suffixes):
                columns: StanData = {
                    f"J_{number}{member_suffix}{coefficient.model_parameter.suffix}": levels[
                        :, member_index
                    ]
                }
                if values is not None:
                    columns[f"Z_{number}_{coefficient_index + 1}{member_suffix}"] = values[
                        :, member_index
                    ]
                indexed_effect = IndexedCoefficient(
                    coefficient.model_parameter,
                    output.variable,
                    output.labels,
                    Size.from_variables(f"G_{number}"),
                    columns,
                )
                effect = self._attach_blocks(indexed_effect, coefficient_index)
                effects.append(
                    coefficient.special_covariate.multiply_coefficient(effect, frame)
                    if coefficient.special_covariate
                    else effect
                )
        return effects

    def get_outputs(self) -> list[OutputVariable]:
        return [
            output for stratum in self.strata for output in self._iter_stratum_outputs(stratum)
        ] + self._get_level_outputs()

    def get_group_effects(self) -> GroupEffects:
        return {self.group.name: {coefficient.name for coefficient in self.coefficients}}

    def get_grouping_columns(self) -> list[str]:
        return [column.text for column in self.group.columns if self.coefficients]

    def get_new_level_columns(self) -> list[Name]:
        strata = self.covariance.strata
        return strata.source.dependencies if strata and self.coefficients else []

    def add_new_levels(
        self, frame: pd.DataFrame, method: str, get_draws: DrawLookup, rng: np.random.Generator
    ) -> tuple[Term, dict[str, Array]]:
        if not self.coefficients:
            return self, {}
        frame = self._split_unknown_levels(frame)
        group, strata, known_count = (
            self.group.extend_levels(frame),
            self.covariance.strata,
            len(self.group),
        )
        covariance = replace(self.covariance, level_count=len(group))
        if strata:
            covariance = replace(covariance, strata=strata.extend_levels(group, frame))
        extended = replace(self, group=group, covariance=covariance)
        labels = np.array([output.labels for output in extended._get_level_outputs()])
        new_draws: dict[str, Array] = {}
        for stratum, extended_stratum in zip(self.strata, extended.strata, strict=True):
            new_levels = extended_stratum.levels[extended_stratum.levels >= known_count]
            if method == "gaussian":
                effects = self._draw_from_population(stratum, len(new_levels), get_draws, rng)
            else:
                existing_effects = np.stack(
                    [get_draws(names) for names in labels[:, stratum.levels]], axis=-1
                )
                effects = resample_effects(
                    existing_effects, len(new_levels), rng, per_draw=method == "uncertainty"
                )
            by_label = effects.transpose(2, 1, 0).reshape(-1, len(effects))
            new_draws |= zip(labels[:, new_levels].ravel().tolist(), by_label, strict=True)
        return extended, new_draws

    def select_group_effects(self, requested: GroupEffects) -> Term:
        names = requested.get(self.group.name, set())
        return replace(
            self,
            coefficients=tuple(
                coefficient for coefficient in self.coefficients if coefficient.name in names
            ),
        )

    def compute_block_draws(self, output_draws: Mapping[str, Array]) -> dict[str, Array]:
        level_scales = np.ones((1, len(self.coefficients), len(self.group)))
        if self.is_correlated_before_scaling:
            assert self.covariance.strata
            scales = np.stack(
                [output_draws[f"sd_{stratum.stan_suffix}"] for stratum in self.strata], axis=-1
            )
            level_scales = scales[..., self.covariance.strata.stratum_indices]
        effects = np.stack(
            [output_draws[output.variable] for output in self._get_level_outputs()], axis=1
        )
        vectors = self.covariance.invert_transform(effects / level_scales) * level_scales
        return {
            name: vectors[:, coefficient_index, stratum.levels]
            for stratum in self.strata
            for coefficient_index, name in enumerate(self._build_block(stratum).vectors)
        }

    def compute_population_covariance(self, get_draws: DrawLookup) -> Array:
        """Compute a new level's covariance matrix, or its scale matrix for Student-t effects.

        The shape is (draw_count, stratum_count, coefficient_count, coefficient_count).
        """
        size, matrices = len(self.coefficients), []
        for stratum in self.strata:
            scales, correlations = self._load_population_draws(stratum, get_draws)
            matrix = (
                np.eye(size)
                if correlations is None
                else build_correlation_matrices(correlations, size)
            )
            matrices.append(scales[:, :, None] * matrix * scales[:, None, :])
        return np.stack(matrices, axis=1)

    def _load_population_draws(
        self, stratum: Stratum, get_draws: DrawLookup
    ) -> tuple[Array, Array | None]:
        """Load the scales of a new level's effects, and their correlations if they have any."""
        scales, *correlations = (
            get_draws(output.labels) for output in self._iter_stratum_outputs(stratum)
        )
        return scales * self.covariance.new_level_sd, next(iter(correlations), None)

    def _split_unknown_levels(self, frame: pd.DataFrame) -> pd.DataFrame:
        strata = self.covariance.strata
        return strata.split_unknown_levels(self.call, frame) if strata else frame

    def compute_membership_weights(self, frame: pd.DataFrame) -> Array | None:
        """Compute weights of shape (row_count, member_count), or None for single membership."""
        if self.weights:
            return compute_membership_weights(self.weights, self.call.scale, frame)
        member_count = len(self.call.members)
        return np.full((len(frame), member_count), 1 / member_count) if member_count > 1 else None

    def _attach_blocks(
        self, indexed_effect: IndexedCoefficient, coefficient_index: int
    ) -> IndexedCoefficient:
        """Record which block vectors the coefficient at `coefficient_index` derives from."""
        if self.covariance.is_identity:
            return indexed_effect
        vectors = tuple(
            (stratum, self._build_block(stratum).vectors[coefficient_index])
            for stratum in self.strata
        )
        return TransformedEffect(
            **vars(indexed_effect), covariance=self.covariance, vectors=vectors
        )

    def _draw_from_population(
        self, stratum: Stratum, level_count: int, get_draws: DrawLookup, rng: np.random.Generator
    ) -> Array:
        """Draw effects of shape (draw_count, level_count, coefficient_count) for new levels."""
        scales, correlations = self._load_population_draws(stratum, get_draws)
        effects = draw_normal_effects(scales, correlations, level_count, rng)
        if self.scale_mixture:
            effects *= draw_mixing_scales(get_draws([self.scale_mixture.label]), level_count, rng)[
                ..., None
            ]
        return effects

    def _iter_stratum_parameters(self, stratum: Stratum) -> Iterator[StanParameter]:
        number, group = self.number, self.group.name
        slots = tuple(
            coefficient.model_parameter.build_slot(
                "sd", defaults.SCALE, POSITIVE, coefficient.name, group
            )
            for coefficient in self.coefficients
        )
        yield StanParameter(
            f"sd_{stratum.stan_suffix}",
            "vector",
            slots,
            f"scales of group term {number}",
            Size.from_variables(f"M_{number}"),
        )
        if self.is_correlated:
            slots = (PriorSlot(PriorKey("L", group=group), defaults.CORRELATION, REAL),)
            comment, size = (
                f"correlation Cholesky factor of group term {number}",
                len(self.coefficients),
            )
            yield StanParameter(
                f"L_{stratum.stan_suffix}",
                "cholesky_factor_corr",
                slots,
                comment,
                Size.from_variables(f"M_{number}"),
                size,
                f"cor_{stratum.stan_suffix}",
            )

    def _build_block(self, stratum: Stratum) -> RandomEffectBlock:
        covariance = self.covariance
        name = f"{'r' if covariance.is_identity else 'rblock'}_{stratum.stan_suffix}"
        vectors = tuple(
            f"{name}_{coefficient_number}"
            for coefficient_number in range(1, len(self.coefficients) + 1)
        )
        scales, *factor = self._iter_stratum_parameters(stratum)
        block = RandomEffectBlock(
            name,
            vectors,
            len(stratum.levels),
            Size.from_variables(f"G_{stratum.stan_suffix}"),
            scales,
            next(iter(factor), None),
        )
        block = replace(block, is_stratum=bool(covariance.strata))
        # Effects that are scaled after `cov` is applied are not a known transform of the block.
        if self.is_correlated_before_scaling or (
            self.scale_mixture and covariance.has_known_covariance
        ):
            return replace(block, requires_non_centered=True)
        if self.scale_mixture:
            index_name = f"levels_{stratum.stan_suffix}" if covariance.strata else ""
            return replace(
                block,
                mixing_scales=MixingScales(
                    self.scale_mixture.mixing_scales, stratum.levels, index_name
                ),
            )
        return block

    def _iter_stratum_outputs(self, stratum: Stratum) -> Iterator[OutputVariable]:
        group, display_names = (
            self.group.name,
            tuple(
                coefficient.display_name + stratum.draw_suffix for coefficient in self.coefficients
            ),
        )
        build_output = partial(OutputVariable, group=self.group, coefficients=display_names)
        labels = tuple(f"sd_{group}__{display_name}" for display_name in display_names)
        summary_labels = tuple(f"sd({display_name})" for display_name in display_names)
        yield build_output(
            f"sd_{stratum.stan_suffix}", labels, ParameterClass.GROUP_SCALE, summary_labels
        )
        if self.is_correlated:
            pairs = list_pairs(display_names)
            labels = tuple(f"cor_{group}__{first}__{second}" for first, second in pairs)
            summary_labels = tuple(f"cor({first},{second})" for first, second in pairs)
            yield build_output(
                f"cor_{stratum.stan_suffix}", labels, ParameterClass.CORRELATION, summary_labels
            )

    def _get_level_outputs(self) -> list[OutputVariable]:
        """Return one output for each coefficient, with its effect at every level."""
        outputs, levels = [], self.group.draw_labels
        for coefficient_number, coefficient in enumerate(self.coefficients, start=1):
            stem = f"r_{self.group.name}" + (
                coefficient.model_parameter.stem and f"__{coefficient.model_parameter.stem}"
            )
            labels = tuple(f"{stem}[{level},{coefficient.name}]" for level in levels)
            output = OutputVariable(
                f"r_{self.number}_{coefficient_number}", labels, ParameterClass.LATENT
            )
            outputs.append(
                replace(output, coefficients=(coefficient.display_name,), level_group=self.group)
            )
        return outputs
