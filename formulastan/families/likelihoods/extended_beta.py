"""The extended-support beta likelihood, which has point masses at 0 and 1."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from formulastan.arrays import Array
from formulastan.families.algebra import build_expression
from formulastan.families.likelihood import EvaluationContext
from formulastan.families.likelihoods.density import Density
from formulastan.families.likelihoods.univariate import Arrays, Branch, LikelihoodWrapper
from formulastan.families.links import parse_expression
from formulastan.formula.syntax import Literal, Name, Node, substitute


@dataclass(frozen=True)
class ExtendedBeta(LikelihoodWrapper):
    """A beta distribution scaled to (-kappa, 1 + kappa) and censored to [0, 1]."""

    mirrored: Density
    """The distribution of 1 - Y, since Stan's beta CDF is much faster than its CCDF."""

    @property
    def dependencies(self) -> tuple[str, ...]:
        return *self.base.dependencies, "kappa"

    def build_branches(self, arrays: Arrays) -> list[Branch]:
        y, (interior,) = arrays["y"], self.base.build_branches(arrays)
        log_density = substitute(interior.log_density, {"y": _to_beta_scale(Name("y"))})
        boundary = _to_beta_scale(Literal(0.0))
        branches = [
            Branch(
                build_expression("base - log1p(2 * kappa)", base=log_density), (y > 0) & (y < 1)
            ),
            Branch(self.base.build_log_tails(boundary)[0], y == 0, "zeros"),
            Branch(self.mirrored.build_log_tails(boundary)[0], y == 1, "ones"),
        ]
        guarded = "base + not_negative(kappa)"
        return [
            replace(branch, log_density=build_expression(guarded, base=branch.log_density))
            for branch in branches
        ]

    def compute_quantile(self, context: EvaluationContext, z_score: Any) -> Array:
        return _to_response_scale(context, self.base.compute_quantile(context, z_score))

    def sample(
        self, context: EvaluationContext, rng: np.random.Generator, shape: tuple[int, int]
    ) -> Array:
        return _to_response_scale(context, self.base.sample(context, rng, shape))

    def compute_mean(self, context: EvaluationContext) -> Array:
        mu, phi, kappa = (
            context.evaluate(parse_expression(name)) for name in ("mu", "phi", "kappa")
        )
        alpha, beta = mu * phi, (1 - mu) * phi

        def compute_mean_excess(threshold: Any) -> Any:
            return mu * special.betaincc(alpha + 1, beta, threshold) - threshold * special.betaincc(
                alpha, beta, threshold
            )

        boundary = kappa / (1 + 2 * kappa)
        return np.asarray(
            (1 + 2 * kappa) * (compute_mean_excess(boundary) - compute_mean_excess(1 - boundary))
        )


def _to_beta_scale(y: Node) -> Node:
    return build_expression("(y + kappa) / (1 + 2 * kappa)", y=y)


def _to_response_scale(context: EvaluationContext, beta_value: Array) -> Array:
    kappa = context.evaluate(Name("kappa"))
    return np.asarray(np.clip((1 + 2 * kappa) * beta_value - kappa, 0, 1))
