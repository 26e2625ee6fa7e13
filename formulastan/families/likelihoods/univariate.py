"""Likelihoods of a scalar response, whose log density is one expression per branch of rows."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from formulastan.arrays import Array, Mask
from formulastan.errors import DataError
from formulastan.families.algebra import ZERO
from formulastan.families.distributions import FUNCTIONS
from formulastan.families.likelihood import EvaluationContext, Likelihood, LikelihoodFactor
from formulastan.families.likelihoods.evaluation import evaluate_with_cse
from formulastan.families.likelihoods.log_density_expression import LogDensityExpression
from formulastan.families.links import Link
from formulastan.formula.evaluate import FunctionTable
from formulastan.formula.syntax import Name, Node
from formulastan.intervals import Interval

Arrays = Mapping[str, Any]
LikelihoodTransform = Callable[["Univariate"], "Univariate"]

# Trapezoid rule grids of normal scores: nearly exact for smooth integrands, approximate for steps.
FINE_SCORES = np.linspace(-7, 7, 281)
SMOOTH_SCORES = np.linspace(-9, 9, 55)
_MAX_ENUMERATED_COUNT = 100_000
_TAIL_TOLERANCE = 1e-9
_QUANTILE_BATCH_SIZE = 20_000


@dataclass(frozen=True, eq=False)
class Branch:
    """A subset of the rows, and the expression of their log density."""

    log_density: Node
    row_mask: Any = True
    name: str = ""
    columns: Arrays = field(default_factory=dict)
    """The arrays that the expression reads, besides parameters and addition terms."""

    def restrict(self, row_mask: Any, name: str = "", **columns: Any) -> Branch:
        """Return the branch restricted to `row_mask`, with `name` and `columns` appended."""
        name = "_".join(filter(None, (self.name, name)))
        return replace(
            self, row_mask=self.row_mask & row_mask, name=name, columns={**self.columns, **columns}
        )


class Univariate(Likelihood):
    """A scalar likelihood. NumPy and Stan evaluate the same branches, so they cannot disagree."""

    @property
    @abstractmethod
    def is_discrete(self) -> bool: ...

    @property
    @abstractmethod
    def support(self) -> Interval: ...

    @abstractmethod
    def build_branches(self, arrays: Arrays) -> list[Branch]:
        """Return disjoint branches. A row that is in none of them has zero density."""

    @abstractmethod
    def compute_quantile(self, context: EvaluationContext, z_score: Any) -> Array:
        """Compute the quantile at a standard normal `z_score`, skipping entries that are NaN."""

    def build_log_tails(self, point: Node) -> tuple[Node, Node]:
        """Return expressions for log P(Y ≤ point) and log P(Y > point), within the support."""
        raise NotImplementedError

    @property
    def domain_guard(self) -> Node:
        """An expression that is 0, or NaN if a link has taken a parameter out of its range."""
        return ZERO

    @property
    def functions(self) -> FunctionTable:
        """The NumPy implementations of the functions that its expressions call."""
        return FUNCTIONS

    def finalize_branch(self, branch: Branch, arrays: Arrays) -> list[Branch]:
        """Finalize `branch` after all wrappers, adding arrays that derive from its columns."""
        return [branch]

    def map_density(self, transform: LikelihoodTransform) -> Univariate:
        """Return a copy with `transform` applied to the innermost likelihood."""
        return transform(self)

    def split_point_masses(self, context: EvaluationContext) -> tuple[dict[float, Any], Univariate]:
        """Return the probability of each point mass, and the likelihood of the remainder."""
        return {}, self

    def compute_log_density(self, context: EvaluationContext) -> Array:
        log_density = self._evaluate_branches(self.build_branches(context.arrays), context)
        if (bounds := self.compute_bounds(context)) is None:
            return log_density
        lower, upper = self.get_event(context.arrays)
        is_outside = (upper <= bounds[0]) | (lower >= bounds[1])
        for value in self.point_mass_values:
            is_outside = is_outside & ((value < lower) | (value > upper))
        return np.where(is_outside, -np.inf, log_density)

    def compute_bounds(self, context: EvaluationContext) -> tuple[Array, Array] | None:
        """Return the open support, excluding point masses, if the parameters determine it."""
        return None

    def get_event(self, arrays: Arrays) -> tuple[Array, Array]:
        """Return the ends of the interval that each response is known to lie in."""
        return arrays["y"], arrays["y"]

    def compute_log_tails(self, context: EvaluationContext, point: Any) -> tuple[Array, Array]:
        """Compute the log CDF and log CCDF at `point`, which may be outside the support."""
        is_below, is_above = (
            (point < self.support.lower) | np.isneginf(point),
            point >= self.support.upper,
        )
        log_cdf, log_ccdf = (
            self._evaluate_branches(
                [Branch(node, ~is_below & ~is_above, columns={"upper_end": point})], context
            )
            for node in self.build_log_tails(Name("upper_end"))
        )
        return np.where(is_above, 0.0, log_cdf), np.where(is_below, 0.0, log_ccdf)

    def compute_mean(self, context: EvaluationContext) -> Array:
        return np.asarray(
            sum(
                y * probability
                for y, probability in self.enumerate_outcomes(context, SMOOTH_SCORES)
            )
        )

    def sample(
        self, context: EvaluationContext, rng: np.random.Generator, shape: tuple[int, int]
    ) -> Array:
        return self.compute_quantile(context, rng.normal(size=shape))

    def enumerate_outcomes(
        self, context: EvaluationContext, z_scores: Array = FINE_SCORES
    ) -> Iterator[tuple[Any, Array]]:
        if not self.is_discrete:
            weights = np.exp(-(z_scores**2) / 2)
            yield from zip(
                self._iter_quantiles(context, z_scores), weights / weights.sum(), strict=True
            )
            return
        remaining: Any = 1.0
        limits = [
            context.arrays[name].max() for name in ("trials", "ub") if name in self.dependencies
        ]
        for count in range(_MAX_ENUMERATED_COUNT):
            # The density is undefined for a count above a row's trials.
            count_context = context.with_response(np.full(1, float(count)))
            probabilities = np.nan_to_num(np.exp(self.compute_log_density(count_context)))
            yield count, probabilities
            if (remaining := remaining - probabilities).max() < _TAIL_TOLERANCE or count >= min(
                limits, default=np.inf
            ):
                return
        raise DataError(f"Counts beyond {_MAX_ENUMERATED_COUNT:,} are too many to sum over.")

    def factorize(self, arrays: Mapping[str, Array]) -> list[LikelihoodFactor]:
        factors, all_rows = [], np.ones(len(arrays["y"]), dtype=bool)
        for branch in self._finalize_branches(self.build_branches(arrays), arrays):
            columns = {
                name: (np.transpose(array) * all_rows).T for name, array in branch.columns.items()
            }
            likelihood = self.build_branch_likelihood(branch.log_density)
            factors.append(
                LikelihoodFactor(
                    likelihood, {**arrays, **columns}, branch.row_mask & all_rows, branch.name
                )
            )
        return drop_empty_factors(factors)

    def build_branch_likelihood(self, log_density: Node) -> Likelihood:
        """Return the likelihood that renders a branch's `log_density` as Stan."""
        return LogDensityExpression(log_density)

    def _iter_quantiles(self, context: EvaluationContext, z_scores: Array) -> Iterator[Array]:
        """Yield the quantile at each score, in batches to amortize the overhead of a call."""
        yield (first := self.compute_quantile(context, z_scores[0]))
        batch_size = max(_QUANTILE_BATCH_SIZE // max(np.size(first), 1), 1)
        for start in range(1, len(z_scores), batch_size):
            batch = z_scores[start : start + batch_size].reshape(-1, *[1] * np.ndim(first))
            yield from self.compute_quantile(context, batch)

    def _finalize_branches(self, branches: list[Branch], arrays: Arrays) -> list[Branch]:
        """Finalize `branches`, and drop those with no rows."""
        resolved = (
            finalized for branch in branches for finalized in self.finalize_branch(branch, arrays)
        )
        return [branch for branch in resolved if np.any(branch.row_mask)]

    def _evaluate_branches(self, branches: list[Branch], context: EvaluationContext) -> Array:
        result: Any = np.full(1, -np.inf)
        for branch in self._finalize_branches(branches, context.arrays):
            branch_context = EvaluationContext({**context.arrays, **branch.columns}, context.links)
            log_density = evaluate_with_cse(branch.log_density, branch_context, self.functions)
            result = (
                log_density
                if branch.row_mask is True
                else np.where(branch.row_mask, log_density, result)
            )
        return np.asarray(result)


def drop_empty_factors(factors: list[LikelihoodFactor]) -> list[LikelihoodFactor]:
    """Drop the factors that have no row with a positive weight, unless that drops them all."""

    def get_weighted_rows(factor: LikelihoodFactor) -> Mask:
        return factor.included & (np.asarray(factor.arrays.get("weights", 1)) > 0)

    return [factor for factor in factors if get_weighted_rows(factor).any()] or factors


@dataclass(frozen=True)
class LikelihoodWrapper(Univariate):
    """A likelihood that delegates to `base`, except where a subclass overrides it."""

    base: Univariate

    @property
    def dependencies(self) -> tuple[str, ...]:
        return self.base.dependencies

    @property
    def sample_dependencies(self) -> tuple[str, ...]:
        only_observed = {*self.base.dependencies} - {*self.base.sample_dependencies}
        return tuple(name for name in self.dependencies if name not in only_observed)

    @property
    def mean_dependencies(self) -> tuple[str, ...]:
        return self.sample_dependencies

    @property
    def is_discrete(self) -> bool:
        return self.base.is_discrete

    @property
    def support(self) -> Interval:
        return self.base.support

    @property
    def domain_guard(self) -> Node:
        return self.base.domain_guard

    @property
    def functions(self) -> FunctionTable:
        return self.base.functions

    @property
    def point_mass_values(self) -> tuple[float, ...]:
        return self.base.point_mass_values

    def compute_bounds(self, context: EvaluationContext) -> tuple[Array, Array] | None:
        return self.base.compute_bounds(context)

    def finalize_branch(self, branch: Branch, arrays: Arrays) -> list[Branch]:
        return self.base.finalize_branch(branch, arrays)

    def allows_random_init(self, links: Mapping[str, Link]) -> bool:
        return self.base.allows_random_init(links)

    def map_density(self, transform: LikelihoodTransform) -> Univariate:
        return replace(self, base=self.base.map_density(transform))

    def build_branch_likelihood(self, log_density: Node) -> Likelihood:
        return self.base.build_branch_likelihood(log_density)

    def compute_quantile(self, context: EvaluationContext, z_score: Any) -> Array:
        return self.base.compute_quantile(context, z_score)

    def compute_mean(self, context: EvaluationContext) -> Array:
        point_masses, remainder = self.split_point_masses(context)
        if remainder is self:
            return super().compute_mean(context)
        point_mass_mean = sum(value * probability for value, probability in point_masses.items())
        return np.asarray(
            point_mass_mean + (1 - sum(point_masses.values())) * remainder.compute_mean(context)
        )

    def sample(
        self, context: EvaluationContext, rng: np.random.Generator, shape: tuple[int, int]
    ) -> Array:
        point_masses, remainder = self.split_point_masses(context)
        y, remaining = remainder.sample(context, rng, shape), rng.random(shape)
        for value, probability in point_masses.items():
            y, remaining = (
                np.where((remaining >= 0) & (remaining < probability), int(value), y),
                remaining - probability,
            )
        return y

    def enumerate_outcomes(
        self, context: EvaluationContext, z_scores: Array = FINE_SCORES
    ) -> Iterator[tuple[Any, Array]]:
        point_masses, remainder = self.split_point_masses(context)
        yield from point_masses.items()
        remaining_mass = 1 - sum(point_masses.values())
        other_outcomes = (
            super().enumerate_outcomes(context, z_scores)
            if remainder is self
            else remainder.enumerate_outcomes(context, z_scores)
        )
        yield from ((value, remaining_mass * probability) for value, probability in other_outcomes)
