"""Group-level terms that yield the covariance of the linear predictors, and not their effects."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, product
from typing import Any

import numpy as np
import pandas as pd

from formulastan.arrays import Array
from formulastan.design.matrix import DesignSpec
from formulastan.families.likelihood import EvaluationContext
from formulastan.formula.syntax import Name
from formulastan.terms.effects import DrawLookup, Effect, OffsetValues
from formulastan.terms.group_level import GroupLevelTerm
from formulastan.terms.latent_product import LatentProduct
from formulastan.terms.model_parameter import ModelParameter
from formulastan.terms.term import Term

type LoadedEffects = Sequence[tuple[Effect, Any]]
"""Pairs of an effect and the result of its `load_draws`."""

type Covariance = dict[tuple[str, str], Array]
"""Maps pairs of parameter names to covariances that broadcast to (draw_count, row_count).

A pair that is absent has a covariance of 0.
"""

type MixingKey = tuple[str, int] | None
"""The label of the degrees of freedom and the member index of Student-t effects, or None."""


@dataclass(frozen=True, eq=False)
class IntegratedTerm(Term):
    """A group-level term whose rows belong to an arbitrary level of the population."""

    term: GroupLevelTerm

    @property
    def model_parameters(self) -> tuple[ModelParameter, ...]:
        return self.term.model_parameters

    def get_designs(self) -> list[DesignSpec]:
        return self.term.get_designs()

    def get_data_columns(self) -> list[Name]:
        term = self.term
        # The members of mm() are independent unless they name the same level.
        if len(term.call.members) > 1:
            return [*term.get_data_columns(), *term.get_new_level_columns()]
        dependencies = (source.dependencies for source in term.coefficients)
        return [*super().get_data_columns(), *chain(*dependencies), *term.get_new_level_columns()]

    def build_effects(self, frame: pd.DataFrame) -> list[Effect]:
        term, strata = self.term, self.term.covariance.strata
        matrices = {design: design.build_matrix(frame) for design in self.get_designs()}
        weights = term.compute_membership_weights(frame)
        weights = np.ones((len(frame), 1)) if weights is None else weights
        row_codes = strata.compute_row_codes(frame) if strata else np.zeros(weights.shape)
        stratum_codes = np.asarray(np.broadcast_to(row_codes, weights.shape))
        is_merged = self._find_merged_members(frame)
        effects: list[Effect] = []
        for index, coefficient in enumerate(term.coefficients):
            parameter, values = (
                coefficient.model_parameter,
                coefficient.compute_values(frame, matrices),
            )
            values = np.einsum("nij,nj->ni", is_merged, weights * (1 if values is None else values))
            for member in range(weights.shape[1]):
                covariate: Effect = OffsetValues(parameter, "", columns={"Z": values[:, member]})
                if coefficient.special_covariate:
                    covariate = coefficient.special_covariate.multiply_coefficient(covariate, frame)
                stratum = OffsetValues(parameter, "", columns={"S": stratum_codes[:, member]})
                effects.append(
                    IntegratedEffect(
                        parameter,
                        "",
                        operands={"covariate": covariate, "stratum": stratum},
                        term=term,
                        coefficient_index=index,
                        member_index=member,
                    )
                )
        return effects

    def _find_merged_members(self, frame: pd.DataFrame) -> Array:
        """Mark, with shape (row_count, i, j), that member i is the first with member j's level."""
        if len(self.term.call.members) == 1:
            return np.ones((len(frame), 1, 1))
        codes = self.term.group.extend_levels(frame).compute_member_codes(frame)
        first_members = (codes[:, :, None] == codes[:, None, :]).argmax(axis=1)
        return np.asarray(np.arange(codes.shape[1])[:, None] == first_members[:, None, :], float)


@dataclass(frozen=True, eq=False, kw_only=True)
class IntegratedEffect(LatentProduct):
    """One coefficient of an `IntegratedTerm`. It predicts its mean, which is 0."""

    term: GroupLevelTerm
    coefficient_index: int
    member_index: int

    @property
    def mixing_key(self) -> MixingKey:
        mixture = self.term.scale_mixture
        return (mixture.label, self.member_index) if mixture else None

    def load_draws(self, get_draws: DrawLookup) -> dict[str, Any]:
        """Add its row of the term's covariance matrix, and any degrees of freedom."""
        covariance = self.term.compute_population_covariance(get_draws)
        return super().load_draws(get_draws) | {
            "covariance": covariance[:, :, self.coefficient_index].copy(),
            "df": get_draws([self.mixing_key[0]]) if self.mixing_key else None,
        }

    def predict(self, coefficients: Any, context: EvaluationContext) -> Array:
        return np.zeros((1, 1))

    def compute_operand(self, name: str, coefficients: Any, context: EvaluationContext) -> Array:
        """Compute the operand `name`, as one column if it is the same in every row."""
        values = self.operands[name].predict(coefficients[name], context)
        return values[:, :1] if (values == values[:, :1]).all() else values


def compute_covariances(
    effects: Iterable[tuple[IntegratedEffect, Any]], context: EvaluationContext
) -> dict[MixingKey, Covariance]:
    """Sum the covariances of the linear predictors over the terms that share a mixing scale."""
    blocks: dict[tuple[int, int], list[tuple[IntegratedEffect, Any, Array]]] = defaultdict(list)
    for effect, draws in effects:
        covariate = effect.compute_operand("covariate", draws, context)
        blocks[effect.term.number, effect.member_index].append((effect, draws, covariate))
    covariances: dict[MixingKey, Covariance] = defaultdict(dict)
    for block in blocks.values():
        for (first, draws, first_values), (second, _, second_values) in product(block, repeat=2):
            if first is second or first.term.is_correlated:
                strata = first.compute_operand("stratum", draws, context)[0].astype(int)
                entries = draws["covariance"][:, strata, second.coefficient_index]
                total, pair = covariances[first.mixing_key], (first.dpar, second.dpar)
                total[pair] = total.get(pair, 0) + entries * (first_values * second_values)
    return covariances


def factorize_covariance(covariance: Covariance, names: Sequence[str]) -> list[list[Array]]:
    """Compute the rows of the lower Cholesky factor for each draw and data row.

    The matrices may be singular, as where the covariate of a varying slope is 0.
    """
    factor: list[list[Array]] = []
    for name in names:
        row: list[Array] = []
        for previous_name, previous_row in zip(names, factor, strict=False):
            explained = sum(left * right for left, right in zip(row, previous_row, strict=False))
            residual = covariance.get((name, previous_name), 0) - explained
            row.append(residual / np.where(previous_row[-1] > 0, previous_row[-1], np.inf))
        variance = covariance.get((name, name), np.zeros((1, 1)))
        residual = variance - sum(entry**2 for entry in row)
        factor.append([*row, np.sqrt(np.where(residual > 1e-12 * variance, residual, 0))])
    return factor
