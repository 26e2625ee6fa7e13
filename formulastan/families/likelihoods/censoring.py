"""Truncation and censoring, which both need the probability of an interval (lower, upper]."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
from scipy import special

from formulastan.arrays import Array
from formulastan.families.algebra import ZERO, build_expression
from formulastan.families.distributions.distribution import compute_normal_score
from formulastan.families.distributions.log_arithmetic import log_between
from formulastan.families.likelihood import EvaluationContext
from formulastan.families.likelihoods.univariate import (
    Arrays,
    Branch,
    LikelihoodWrapper,
    Univariate,
)
from formulastan.formula.syntax import Call, Literal, Name, Node, substitute
from formulastan.intervals import Interval

LEFT, NONE, RIGHT, INTERVAL = -1, 0, 1, 2
"""The codes of `cens()`."""


def _iter_interval_branches(
    base: Univariate, lower: Any, upper: Any, bound_kind: str
) -> Iterator[Branch]:
    """Yield log P(lower < Y ≤ upper), with a branch for each combination of active bounds.

    A bound is active in a row if it restricts the support. `bound_kind` is "end" for censoring and
    "limit" for truncation, and becomes part of the column names.
    """
    has_lower = (lower >= base.support.lower) & np.isfinite(lower)
    has_upper = np.asarray(upper < base.support.upper)
    lower_bounds = list(_iter_bound_branches(base, lower, has_lower, f"lower_{bound_kind}"))
    upper_bounds = list(_iter_bound_branches(base, upper, has_upper, f"upper_{bound_kind}"))
    yield Branch(ZERO, ~has_lower & ~has_upper, "unbounded" * (bound_kind == "end"))
    for (_, log_ccdf), lower_branch in lower_bounds:
        yield replace(lower_branch, log_density=log_ccdf).restrict(~has_upper)
    for (log_cdf, _), upper_branch in upper_bounds:
        yield replace(upper_branch, log_density=log_cdf).restrict(~has_lower)
    for (lower_tails, lower_branch), (upper_tails, upper_branch) in product(
        lower_bounds, upper_bounds
    ):
        between = replace(
            lower_branch, log_density=Call("log_between", (*lower_tails, *upper_tails))
        )
        yield between.restrict(upper_branch.row_mask, upper_branch.name, **upper_branch.columns)


def _iter_bound_branches(
    base: Univariate, bound: Any, is_active: Any, name: str
) -> Iterator[tuple[tuple[Node, Node], Branch]]:
    """Yield (log CDF, log CCDF) at `bound`, each with the branch of rows to which it applies.

    A point mass at 0 gets its own branch, because a continuous CDF may be undefined there.
    """
    if not base.is_discrete and base.support.lower == 0 and 0 in base.point_mass_values:
        yield base.build_log_tails(ZERO), Branch(ZERO, is_active & (bound == 0), f"{name}_at_0")
        is_active = is_active & (bound != 0)
    yield base.build_log_tails(Name(name)), Branch(ZERO, is_active, f"with_{name}", {name: bound})


@dataclass(frozen=True)
class Truncated(LikelihoodWrapper):
    """A likelihood truncated to the closed interval between the columns "lb" and "ub"."""

    limits: tuple[str, ...]

    @property
    def dependencies(self) -> tuple[str, ...]:
        return *self.base.dependencies, *self.limits

    def get_interval(self, arrays: Arrays) -> tuple[Any, Any]:
        """Return the truncation limits as a half-open interval (lower, upper]."""
        lb = arrays["lb"] if "lb" in self.limits else np.full(1, -np.inf)
        ub = arrays["ub"] if "ub" in self.limits else np.full(1, np.inf)
        if self.is_discrete:
            return np.ceil(lb) - 1, np.floor(ub)
        # Including lb matters only at the edge of the support or at a point mass.
        return np.where(lb == 0, -1e-300, lb), ub

    def build_branches(self, arrays: Arrays) -> list[Branch]:
        lower, upper = self.get_interval(arrays)
        # A missing response is imputed within the limits.
        is_inside = ~((arrays["y"] < lower + self.is_discrete) | (arrays["y"] > upper))
        return self.normalize_branches(
            [branch.restrict(is_inside) for branch in self.base.build_branches(arrays)], arrays
        )

    def normalize_branches(self, branches: list[Branch], arrays: Arrays) -> list[Branch]:
        """Subtract the log probability of the truncation interval from each branch."""
        return [
            replace(
                branch.restrict(interval.row_mask, interval.name, **interval.columns),
                log_density=build_expression(
                    "base - log_mass", base=branch.log_density, log_mass=interval.log_density
                ),
            )
            for branch, interval in product(
                branches, _iter_interval_branches(self.base, *self.get_interval(arrays), "limit")
            )
        ]

    def split_point_masses(self, context: EvaluationContext) -> tuple[dict[float, Any], Univariate]:
        point_masses, remainder = self.base.split_point_masses(context)
        if not point_masses:
            return {}, self
        (lower, upper), mass = (
            self.get_interval(context.arrays),
            np.exp(self._compute_log_masses(context)[2]),
        )
        rescaled = {
            y: probability * ((lower < y) & (y <= upper)) / mass
            for y, probability in point_masses.items()
        }
        return rescaled, replace(self, base=remainder)

    def compute_quantile(self, context: EvaluationContext, z_score: Any) -> Array:
        log_cdf, log_ccdf, log_mass = self._compute_log_masses(context)
        with np.errstate(all="ignore"):
            log_cdf = np.logaddexp(log_cdf, log_mass + special.log_ndtr(z_score))
            log_ccdf = np.logaddexp(log_ccdf, log_mass + special.log_ndtr(-z_score))
            y = self.base.compute_quantile(context, compute_normal_score(log_cdf, log_ccdf))
        lower, upper = self.get_interval(context.arrays)
        return np.asarray(np.clip(y, lower + self.is_discrete, upper))

    def sample(
        self, context: EvaluationContext, rng: np.random.Generator, shape: tuple[int, int]
    ) -> Array:
        """Sample from the base, then resample out-of-range draws by the slower inverse CDF."""
        if self.split_point_masses(context)[0]:
            return super().sample(context, rng, shape)
        y, (lower, upper) = self.base.sample(context, rng, shape), self.get_interval(context.arrays)
        is_outside = (y <= lower) | (y > upper)
        resampled = self.compute_quantile(
            context, np.where(is_outside, rng.normal(size=shape), np.nan)
        )
        return np.where(is_outside, resampled, y).astype(y.dtype)

    def _compute_log_masses(self, context: EvaluationContext) -> tuple[Array, Array, Array]:
        """Return the log probabilities below, above and within the limits."""
        lower_tails, upper_tails = (
            self.base.compute_log_tails(context, bound)
            for bound in self.get_interval(context.arrays)
        )
        return lower_tails[0], upper_tails[1], log_between(*lower_tails, *upper_tails)


@dataclass(frozen=True)
class ZeroTruncated(Truncated):
    """Zero-truncated counts, for a hurdle model. They need only P(Y = 0), and no CDF."""

    limits: tuple[str, ...] = ()

    @property
    def support(self) -> Interval:
        return self.base.support & Interval(1)

    @property
    def _log_mass(self) -> Node:
        return build_expression("log1m_exp(log_p0)", log_p0=build_log_zero_probability(self.base))

    def get_interval(self, arrays: Arrays) -> tuple[Any, Any]:
        return np.zeros(1), np.full(1, np.inf)

    def normalize_branches(self, branches: list[Branch], arrays: Arrays) -> list[Branch]:
        return [
            replace(branch, log_density=self._normalize(branch.log_density)) for branch in branches
        ]

    def build_log_tails(self, point: Node) -> tuple[Node, Node]:
        log_ccdf = self._normalize(self.base.build_log_tails(point)[1])
        return build_expression("log1m_exp(log_ccdf)", log_ccdf=log_ccdf), log_ccdf

    def compute_mean(self, context: EvaluationContext) -> Array:
        return np.asarray(
            self.base.compute_mean(context) / np.exp(self._compute_log_masses(context)[2])
        )

    def _compute_log_masses(self, context: EvaluationContext) -> tuple[Array, Array, Array]:
        log_p0 = self.base.compute_log_density(context.with_response(np.zeros(1)))
        return (
            log_p0,
            np.full(1, -np.inf),
            log_between(log_p0, np.log(-np.expm1(log_p0)), 0, -np.inf),
        )

    def _normalize(self, log_probability: Node) -> Node:
        return build_expression("base - log_mass", base=log_probability, log_mass=self._log_mass)


def build_log_zero_probability(likelihood: Univariate) -> Node:
    """Return the expression for log P(Y = 0) of a count likelihood."""
    branches = (
        branch
        for branch in likelihood.build_branches({"y": np.zeros(1)})
        if np.all(branch.row_mask)
    )
    return build_expression("x", x=substitute(next(branches).log_density, {"y": Literal(0.0)}))


@dataclass(frozen=True)
class Censored(LikelihoodWrapper):
    """A likelihood with rows censored as the column "cens" codes. Predictions are uncensored."""

    has_intervals: bool

    @property
    def dependencies(self) -> tuple[str, ...]:
        return *self.base.dependencies, "cens", *(["rcens"] if self.has_intervals else [])

    @property
    def sample_dependencies(self) -> tuple[str, ...]:
        return self.base.sample_dependencies

    def get_event(self, arrays: Arrays) -> tuple[Array, Array]:
        y, codes = arrays["y"], arrays["cens"]
        upper = np.select([codes == INTERVAL, codes == RIGHT], [arrays.get("rcens", y), np.inf], y)
        return np.where(codes == LEFT, -np.inf, y), upper

    def build_branches(self, arrays: Arrays) -> list[Branch]:
        (lower, upper), codes, untruncated = self.get_event(arrays), arrays["cens"], self.base
        upper = np.floor(upper) if self.is_discrete else upper
        if isinstance(self.base, Truncated):  # The true value is within the limits too.
            lower_limit, upper_limit = self.base.get_interval(arrays)
            lower, upper, untruncated = (
                np.maximum(lower, lower_limit),
                np.minimum(upper, upper_limit),
                self.base.base,
            )
        censored = [
            replace(
                branch,
                log_density=build_expression(
                    "x + guard", x=branch.log_density, guard=self.domain_guard
                ),
            )
            for branch in _iter_interval_branches(untruncated, lower, upper, "end")
        ]
        if isinstance(self.base, Truncated):
            censored = self.base.normalize_branches(censored, arrays)
        uncensored = [branch.restrict(codes == NONE) for branch in self.base.build_branches(arrays)]
        return uncensored + [branch.restrict(codes != NONE) for branch in censored]

    def split_point_masses(self, context: EvaluationContext) -> tuple[dict[float, Any], Univariate]:
        return {}, self.base
