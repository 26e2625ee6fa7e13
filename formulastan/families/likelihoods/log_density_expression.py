"""A log density given as an expression, which NumPy evaluates and Stan sums."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from formulastan.arrays import Array
from formulastan.families.algebra import build_expression, is_cdf_call, lower_to_stan
from formulastan.families.distributions import DISTRIBUTIONS
from formulastan.families.likelihood import EvaluationContext, Likelihood
from formulastan.families.likelihoods.evaluation import evaluate_with_cse
from formulastan.families.likelihoods.summation import Summation
from formulastan.families.links import Link, substitute_inverse_links
from formulastan.formula.syntax import Call, Name, Node, find_names, walk


@dataclass(frozen=True)
class LogDensityExpression(Likelihood):
    """A factor of a likelihood, which need not be a normalized distribution."""

    template = "likelihoods/log_density_expression.stan.jinja"
    node: Node
    has_variable_support: bool = False

    @property
    def dependencies(self) -> tuple[str, ...]:
        return tuple(name.text for name in find_names(self.node) if name.text != "y")

    @property
    def integer_columns(self) -> set[str]:
        """The columns that it passes as integers to the CDFs of discrete distributions."""
        names = set()
        for call in walk(self.node):
            if isinstance(call, Call) and is_cdf_call(call):
                distribution = DISTRIBUTIONS.get(call.function.rpartition("_")[0])
                if distribution and distribution.is_discrete:
                    integer_arguments = call.arguments[: 1 + (distribution.parameters[0] == "n")]
                    names |= {name.text for name in find_names(*integer_arguments)}
        return names

    def compute_log_density(self, context: EvaluationContext) -> Array:
        return np.asarray(evaluate_with_cse(self.node, context) + 0 * context.arrays["y"])

    def compute_mean(self, context: EvaluationContext) -> Array:
        raise NotImplementedError

    def sample(
        self, context: EvaluationContext, rng: np.random.Generator, shape: tuple[int, int]
    ) -> Array:
        raise NotImplementedError

    def allows_random_init(self, links: Mapping[str, Link]) -> bool:
        return not self.has_variable_support

    def merge(self, other: LogDensityExpression) -> LogDensityExpression:
        """Merge with `other`, which has the same expression, keeping the functions of both."""
        return other

    def get_vectorized_expression(
        self, links: Mapping[str, Link], columns: Collection[str]
    ) -> Node | None:
        return self.node

    def build_stan_columns(
        self, arrays: Mapping[str, Array], category_count: int
    ) -> dict[str, Any]:
        integer_names = self.integer_columns
        return {
            name: array.astype(int if name in integer_names else float)
            for name, array in arrays.items()
        }

    def build_summation(
        self,
        links: Mapping[str, Link],
        columns: Collection[str],
        vectors: Collection[str],
        row_count: str,
        normalize: bool,
    ) -> Summation:
        """Build the Stan statements that sum the expression over `row_count` rows."""
        summation = Summation({*columns}, {*vectors}, self.integer_columns, Name(row_count))
        summation.add(
            _reuse_log_inv_logit(substitute_inverse_links(lower_to_stan(self.node), links)),
            normalize,
        )
        return summation


def _reuse_log_inv_logit(node: Node) -> Node:
    """Rewrite log(p) as logit(p) + log(1 − p) where log(1 − p) is computed anyway."""
    subexpressions = set(walk(node))

    def rewrite(subexpression: Node) -> Node:
        match subexpression:
            case Call("log_inv_logit", (x,)) if (
                build_expression("log_inv_logit(-x)", x=x) in subexpressions
            ):
                return build_expression("x + log_inv_logit(-x)", x=x)
            case Call():
                return subexpression.with_children(
                    [rewrite(child) for child in subexpression.children]
                )
        return subexpression

    return rewrite(node)
