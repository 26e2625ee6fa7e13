"""A prior on the logit of a shape parameter's position in the range that the data allow."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from formulastan.arrays import Array
from formulastan.families.likelihood import EvaluationContext
from formulastan.families.likelihoods.log_density_expression import LogDensityExpression
from formulastan.families.links import Link, substitute_inverse_links
from formulastan.formula.syntax import Node
from formulastan.priors.prior import Prior


@dataclass(frozen=True, kw_only=True)
class SupportConstraint(LogDensityExpression):
    """The prior factor for a support where 1 + shape × `node` > 0, as in `gen_extreme_value`.

    That holds in every row between lo = −1 / max(node) and hi = −1 / min(node), and the prior is
    on t = logit((shape − lo) / (hi − lo)). Stan still samples the shape, which is better behaved,
    so this factor replaces prior(shape) by prior(t) × |dt / dshape|, which includes the Jacobian.
    """

    template = "likelihoods/support_constraint.stan.jinja"
    is_sum_over_rows = False
    shape: str
    prior: Prior | None = None

    @property
    def dependencies(self) -> tuple[str, ...]:
        return *super().dependencies, self.shape

    def compute_log_density(self, context: EvaluationContext) -> Array:
        """Spread the factor evenly over rows, for the Laplace approximation. `log_lik` omits it."""
        assert self.prior is not None
        residuals, shape = context.evaluate(self.node), np.asarray(context.arrays[self.shape])
        lower_distance, upper_distance = shape + 1 / residuals.max(), -1 / residuals.min() - shape
        log_prior_ratio = self.prior.compute_log_density(
            np.log(lower_distance / upper_distance)
        ) - self.prior.compute_log_density(shape)
        total = (
            log_prior_ratio
            + np.log(lower_distance + upper_distance)
            - np.log(lower_distance)
            - np.log(upper_distance)
        )
        return np.full(len(residuals), total / len(residuals))

    def get_vectorized_expression(
        self, links: Mapping[str, Link], columns: Collection[str]
    ) -> None:
        return None

    def build_residuals(self, links: Mapping[str, Link]) -> Node:
        return substitute_inverse_links(self.node, links)
