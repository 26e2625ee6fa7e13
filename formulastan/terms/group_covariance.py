"""The covariance between a group term's levels, as a linear transform of independent blocks.

Each stratum of `by` is one block. `pw` then scales the levels and `cov` correlates them.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from formulastan.arrays import Array, Indices, StanData
from formulastan.design.group_calls import GroupCall
from formulastan.design.group_options import (
    Strata,
    compute_covariance_cholesky,
    compute_prior_weights,
)
from formulastan.design.grouping import GroupingFactor
from formulastan.design.model_frame import ModelFrame
from formulastan.terms.effects import Effect, IndexedCoefficient, MatrixProduct


@dataclass(frozen=True, eq=False)
class Stratum:
    """The levels that share one value of `by`, or all levels if there is no `by`."""

    stan_suffix: str
    """The suffix of its Stan names."""
    draw_suffix: str
    """The suffix of its draw labels."""
    levels: Indices


@dataclass(frozen=True, eq=False)
class GroupCovariance:
    """The `by`, `pw` and `cov` options of a group-level term."""

    level_count: int
    strata: Strata | None
    weight_sds: Array | None
    """The sd 1 / √w of a standard normal whose log density has the prior weight w, by level."""
    cholesky_factor: Array | None
    """The Cholesky factor of `cov`."""

    @classmethod
    def build(cls, call: GroupCall, group: GroupingFactor, model_frame: ModelFrame) -> Self:
        return cls(
            len(group),
            Strata.build(call.by, call, group, model_frame) if call.by else None,
            compute_prior_weights(call.pw, call, group, model_frame) ** -0.5 if call.pw else None,
            compute_covariance_cholesky(call.cov, group, model_frame) if call.cov else None,
        )

    @property
    def is_weighted(self) -> bool:
        return self.weight_sds is not None

    @property
    def has_known_covariance(self) -> bool:
        return self.cholesky_factor is not None

    @property
    def is_identity(self) -> bool:
        """Whether the effects equal the block's vectors."""
        return not (self.strata or self.is_weighted or self.has_known_covariance)

    def split_strata(self, number: int) -> list[Stratum]:
        """Split the levels of the term with this `number` into strata."""
        if not self.strata:
            return [Stratum(str(number), "", np.arange(self.level_count))]
        return [
            Stratum(
                f"{number}_by{stratum_index + 1}",
                draw_suffix,
                np.flatnonzero(self.strata.stratum_indices == stratum_index),
            )
            for stratum_index, draw_suffix in enumerate(self.strata.draw_suffixes)
        ]

    def get_stan_data(self, number: int) -> StanData:
        data: StanData = {}
        if self.strata:
            for stratum in self.split_strata(number):
                data |= {
                    f"G_{stratum.stan_suffix}": len(stratum.levels),
                    f"levels_{stratum.stan_suffix}": stratum.levels + 1,
                }
            order = np.argsort(self.strata.stratum_indices, kind="stable")
            data |= {f"level_order_{number}": np.argsort(order) + 1}
        if self.is_weighted:
            data[f"weight_sds_{number}"] = self.weight_sds
        if self.has_known_covariance:
            data[f"Lcov_{number}"] = self.cholesky_factor
        return data

    def build_block_effect(
        self, effect: IndexedCoefficient, stratum: Stratum, vector: str
    ) -> Effect:
        """Build the part of `effect` that comes from `vector` in the block of `stratum`."""
        indices, values = effect.indices_and_values
        values = np.ones(len(indices)) if values is None else values
        labels = tuple(effect.labels[level] for level in stratum.levels)
        if self.cholesky_factor is not None:
            matrix = (self.cholesky_factor * self._level_sds)[np.ix_(indices, stratum.levels)]
            return MatrixProduct(
                effect.model_parameter, vector, labels, columns={"X": values[:, None] * matrix}
            )
        stratum_indices = pd.Index(stratum.levels).get_indexer(indices)
        columns = {
            "J": np.maximum(stratum_indices, 0) + 1,
            "Z": (stratum_indices >= 0) * values * self._level_sds[indices],
        }
        return IndexedCoefficient(effect.model_parameter, vector, labels, columns=columns)

    def invert_transform(self, effects: Array) -> Array:
        """Recover the blocks' values from `effects`, whose last axis is the levels."""
        if self.cholesky_factor is not None:
            effects = effects @ np.linalg.inv(self.cholesky_factor).T
        return effects / self._level_sds

    @property
    def new_level_sd(self) -> float:
        """The sd of a new level, which has no weight and no row in `cov`, at a scale of 1."""
        return (
            1.0
            if self.cholesky_factor is None
            else np.sqrt(np.square(self.cholesky_factor).sum() / self.level_count)
        )

    @cached_property
    def _level_sds(self) -> Array:
        return np.ones(self.level_count) if self.weight_sds is None else self.weight_sds


@dataclass(frozen=True, eq=False, kw_only=True)
class TransformedEffect(IndexedCoefficient):
    """An effect whose coefficients `covariance` computes from the vectors of blocks."""

    covariance: GroupCovariance
    vectors: tuple[tuple[Stratum, str], ...]

    def get_block_effects(self) -> list[Effect]:
        return [
            self.covariance.build_block_effect(self, stratum, vector)
            for stratum, vector in self.vectors
        ]
