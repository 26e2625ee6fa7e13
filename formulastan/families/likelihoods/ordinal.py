"""The ordinal likelihoods (Bürkner and Vuorre 2019), for any link with inverse F.

Each is a function of the distances x(k) = disc · (threshold k − mu − the effects specific to k).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count, takewhile
from typing import Any

import numpy as np
from scipy import special

from formulastan.arrays import Array, Indices, Mask
from formulastan.errors import warn
from formulastan.families.likelihood import EvaluationContext, Likelihood, LikelihoodFactor
from formulastan.families.likelihoods.categorical import (
    sample_category,
    select_category,
    sort_rows_by_category,
)
from formulastan.families.links import Link
from formulastan.formula.evaluate import evaluate
from formulastan.formula.syntax import Call, Name, Node

_SYMMETRIC_LINKS = ("logit", "probit", "probit_approx", "cauchit")
_X = Name("x")


@dataclass(frozen=True)
class OrdinalLikelihood(Likelihood):
    """The base class of likelihoods with a latent predictor and thresholds."""

    @property
    def dependencies(self) -> tuple[str, ...]:
        return "mu", "disc", "thres"

    def sample(
        self, context: EvaluationContext, rng: np.random.Generator, shape: tuple[int, int]
    ) -> Array:
        return sample_category(self.compute_mean(context), rng, shape)

    def factorize(self, arrays: Mapping[str, Array]) -> list[LikelihoodFactor]:
        """Return one factor for each threshold set."""
        other_arrays = dict(arrays)
        set_indices = other_arrays.pop("thres", np.zeros(1))
        if not set_indices.any():
            return super().factorize(other_arrays)
        return [
            LikelihoodFactor(self, other_arrays, set_indices == k, f"set{k}", k)
            for k in map(int, np.unique(set_indices))
        ]

    def build_stan_columns(
        self, arrays: Mapping[str, Array], category_count: int
    ) -> dict[str, Any]:
        return sort_rows_by_category(arrays, category_count)

    @staticmethod
    def list_cs_predictors(links: Mapping[str, Link]) -> list[str]:
        """Return the category-specific predictors' names: one per threshold, or none."""
        return list(takewhile(links.__contains__, (f"cs{k}" for k in count(1))))

    def _compute_distances(
        self, context: EvaluationContext, threshold_indices: Indices | None = None
    ) -> Array:
        """Compute x(k) for all thresholds, on the first axis, or for one threshold per row."""
        table, arrays = _stack_thresholds(context), context.arrays
        set_indices = arrays.get("thres", np.zeros(1)).astype(int)
        if threshold_indices is None:
            thresholds = np.moveaxis(table[..., set_indices, :], -1, 0)
        else:
            thresholds = table[..., set_indices, threshold_indices]
        distances = thresholds - arrays["mu"]
        if names := self.list_cs_predictors(context.links):
            effects = np.array([arrays[name] for name in names])
            distances = distances - (
                effects
                if threshold_indices is None
                else select_category(effects, threshold_indices + 1)
            )
        return np.asarray(context.evaluate(Name("disc")) * distances)


@dataclass(frozen=True)
class Cumulative(OrdinalLikelihood):
    """P(y ≤ k) = F(x(k))."""

    template = "likelihoods/cumulative.stan.jinja"

    def compute_log_density(self, context: EvaluationContext) -> Array:
        link, threshold_count = context.links["mu"], _stack_thresholds(context).shape[-1]
        category = np.maximum(context.arrays["y"].astype(int), 1)
        is_lowest, is_highest = category == 1, category > threshold_count
        lower = self._compute_distances(context, np.maximum(category - 2, 0))
        upper = self._compute_distances(context, np.minimum(category, threshold_count) - 1)
        log_density = np.empty_like(upper)
        log_density[..., is_lowest] = _evaluate_at(
            link.build_inverse(_X, "log"), upper[..., is_lowest], 0
        )
        log_density[..., is_highest] = _evaluate_at(
            link.build_inverse(_X, "log1m"), lower[..., is_highest], -np.inf
        )
        is_middle = ~is_lowest & ~is_highest
        log_density[..., is_middle] = _compute_log_interval(
            link, lower[..., is_middle], upper[..., is_middle]
        )
        return log_density

    def compute_mean(self, context: EvaluationContext) -> Array:
        cdf = _evaluate_at(
            context.links["mu"].build_inverse(_X), self._compute_distances(context), 1
        )
        probabilities = np.diff(np.moveaxis(cdf, 0, -1), prepend=0.0, append=1.0, axis=-1)
        if self.list_cs_predictors(context.links) and (probabilities < 0).any():
            warn(
                "With cs(), the thresholds cross in some draws and rows, which makes probabilities "
                "negative. The sratio, cratio and acat families do not have this problem."
            )
        return np.asarray(probabilities)

    def allows_random_init(self, links: Mapping[str, Link]) -> bool:
        return not self.list_cs_predictors(links)

    @staticmethod
    def is_symmetric(link: Link) -> bool:
        return link.name in _SYMMETRIC_LINKS


@dataclass(frozen=True)
class Sequential(OrdinalLikelihood):
    """A row that reaches threshold k stops there with probability F(x(k))."""

    template = "likelihoods/sequential.stan.jinja"
    is_mirrored: bool = False
    """Whether F(-x(k)) is the probability of continuing. Only asymmetric links are affected."""

    def build_log_step_probability(self, link: Link, stops: bool) -> Node:
        """Return the log probability of stopping or continuing, as an expression of `x`."""
        outer_function = "log" if stops != self.is_mirrored else "log1m"
        return link.build_inverse(Call("-", (_X,)) if self.is_mirrored else _X, outer_function)

    def compute_log_density(self, context: EvaluationContext) -> Array:
        return select_category(
            self._compute_log_probabilities(context), np.maximum(context.arrays["y"], 1)
        )

    def compute_mean(self, context: EvaluationContext) -> Array:
        return np.asarray(np.moveaxis(np.exp(self._compute_log_probabilities(context)), 0, -1))

    def _compute_log_probabilities(self, context: EvaluationContext) -> Array:
        """Compute the log probability of each category, on the first axis."""
        log_stop, log_continue = self._compute_log_steps(context)
        log_probabilities = _accumulate_from_zero(log_continue)
        log_probabilities[:-1] += log_stop
        return log_probabilities

    def _compute_log_steps(self, context: EvaluationContext) -> tuple[Array, Array]:
        link, x = context.links["mu"], self._compute_distances(context)
        return _evaluate_at(self.build_log_step_probability(link, True), x, 0), _evaluate_at(
            self.build_log_step_probability(link, False), x, -np.inf
        )


@dataclass(frozen=True)
class AdjacentCategory(Sequential):
    """Of the two categories around threshold k, the upper has probability F(−x(k))."""

    template = "likelihoods/adjacent.stan.jinja"
    is_mirrored: bool = True

    def build_log_odds(self, link: Link) -> Node:
        if link.name == "logit":
            return Call("-", (_X,))
        return Call(
            "-",
            (
                self.build_log_step_probability(link, False),
                self.build_log_step_probability(link, True),
            ),
        )

    def _compute_log_probabilities(self, context: EvaluationContext) -> Array:
        log_odds = _evaluate_at(
            self.build_log_odds(context.links["mu"]), self._compute_distances(context), -np.inf
        )
        return np.asarray(special.log_softmax(_accumulate_from_zero(log_odds), axis=0))


def _stack_thresholds(context: EvaluationContext) -> Array:
    """Return the thresholds, of shape (draw_count, set_count, max_count), padded with infinity."""
    names = takewhile(context.arrays.__contains__, (f"thresholds_{k}" for k in count(1)))
    sets = [context.arrays.get("thresholds"), *(context.arrays[name] for name in names)]
    present = {k: thresholds for k, thresholds in enumerate(sets) if thresholds is not None}
    *draw_shape, max_count = np.max([thresholds.shape for thresholds in present.values()], axis=0)
    table = np.full((*draw_shape, len(sets), max_count), np.inf)
    for k, thresholds in present.items():
        table[..., k, : thresholds.shape[-1]] = thresholds
    return table


def _evaluate_at(node: Node, x: Array, limit: float) -> Array:
    """Evaluate `node` at `x`, substituting `limit` where the threshold is infinite."""
    result = np.asarray(evaluate(node, {"x": x}))
    is_infinite: Mask = x == np.inf
    return np.where(is_infinite, limit, result) if is_infinite.any() else result


def _accumulate_from_zero(steps: Array) -> Array:
    return np.concatenate([np.zeros_like(steps[:1]), np.cumsum(steps, axis=0)])


def _compute_log_interval(link: Link, lower: Array, upper: Array) -> Array:
    """Compute log(F(upper) − F(lower)) from the nearer tail, to avoid cancellation."""
    larger, smaller = np.empty_like(lower), np.empty_like(lower)
    is_left, log_cdf, log_ccdf = (
        lower < 0,
        link.build_inverse(_X, "log"),
        link.build_inverse(_X, "log1m"),
    )
    larger[is_left], smaller[is_left] = (
        _evaluate_at(log_cdf, bound[is_left], 0) for bound in (upper, lower)
    )
    larger[~is_left], smaller[~is_left] = (
        _evaluate_at(log_ccdf, bound[~is_left], -np.inf) for bound in (lower, upper)
    )
    with np.errstate(all="ignore"):
        return np.asarray(larger + np.log(-np.expm1(smaller - larger)))
