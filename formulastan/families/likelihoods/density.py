"""The likelihood of a response that follows one distribution."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from formulastan.arrays import Array
from formulastan.errors import DataError
from formulastan.families.algebra import add_terms, build_expression
from formulastan.families.distributions import DISTRIBUTIONS, FUNCTIONS, Distribution
from formulastan.families.distributions.distribution import (
    compute_normal_score,
    invert_continuous_cdf,
    invert_discrete_cdf,
)
from formulastan.families.likelihood import EvaluationContext, Likelihood
from formulastan.families.likelihoods.log_density_expression import LogDensityExpression
from formulastan.families.likelihoods.univariate import Arrays, Branch, Univariate
from formulastan.families.links import Link, parse_expression, substitute_inverse_links
from formulastan.formula.evaluate import evaluate
from formulastan.formula.syntax import Call, Name, Node, find_names, substitute, unparse
from formulastan.intervals import Interval

_GLM_FUNCTIONS = {"normal": "normal_id_glm", "bernoulli_logit": "bernoulli_logit_glm"}


@dataclass(frozen=True)
class Density(Univariate):
    """A distribution from `DISTRIBUTIONS`, with arguments that are expressions of the dpars."""

    template = "likelihoods/density.stan.jinja"
    text: str
    """The parameterization, such as `beta_binomial(trials, mu * phi, (1 - mu) * phi)`."""

    @property
    def call(self) -> Call:
        call = parse_expression(self.text)
        assert isinstance(call, Call)
        return call

    @property
    def distribution(self) -> Distribution:
        return DISTRIBUTIONS[self.call.function]

    @property
    def arguments(self) -> dict[str, Node]:
        return dict(zip(self.distribution.parameters, self.call.arguments, strict=True))

    @property
    def is_normal(self) -> bool:
        return self.text == "normal(mu, sigma)"

    @property
    def is_discrete(self) -> bool:
        return self.distribution.is_discrete

    @property
    def support(self) -> Interval:
        return self.distribution.support

    @property
    def dependencies(self) -> tuple[str, ...]:
        return tuple(name.text for name in find_names(self.call))

    @property
    def mean_dependencies(self) -> tuple[str, ...]:
        if callable(mean := self.distribution.mean):
            return self.dependencies
        return tuple(name.text for name in find_names(self._substitute_arguments(mean)))

    @property
    def mean_expression(self) -> Node | None:
        """The result of `compute_mean` as an expression, or None if a function computes it."""
        mean = self.distribution.mean
        return None if callable(mean) else self._substitute_arguments(mean)

    @cached_property
    def domain_guard(self) -> Node:
        texts = (f"not_negative({text})" for text in self.distribution.nonnegative_expressions)
        return add_terms([self._substitute_arguments(text) for text in texts])

    @cached_property
    def log_density_expression(self) -> LogDensityExpression:
        log_density = self._substitute_arguments(self.distribution.log_density)
        return LogDensityExpression(
            build_expression("base + guard", base=log_density, guard=self.domain_guard)
        )

    def with_names(self, **texts: str) -> Self:
        """Return a copy with each name in `texts` replaced by its expression."""
        nodes = {name: parse_expression(f"({text})") for name, text in texts.items()}
        return replace(self, text=unparse(substitute(self.call, nodes)))

    def build_branches(self, arrays: Arrays) -> list[Branch]:
        return [Branch(self.log_density_expression.node)]

    def compute_bounds(self, context: EvaluationContext) -> tuple[Array, Array] | None:
        if self.distribution.bounds is None:
            return None
        with np.errstate(all="ignore"):
            lower, upper = self.distribution.bounds(*self._evaluate_arguments(context))
        return lower, upper

    def build_branch_likelihood(self, log_density: Node) -> Likelihood:
        if log_density == self.log_density_expression.node:
            return self
        return LogDensityExpression(log_density, self.distribution.has_variable_support)

    def build_log_tails(self, point: Node) -> tuple[Node, Node]:
        if self.distribution.tail_functions:
            name, arguments = self.call.function, (point, *self.call.arguments)
            return Call(f"{name}_lcdf", arguments), Call(f"{name}_lccdf", arguments)
        if not self.distribution.log_tails:
            raise NotImplementedError
        log_cdf, log_ccdf = (
            build_expression(text, y=point, **self.arguments)
            for text in self.distribution.log_tails
        )
        return log_cdf, log_ccdf

    def compute_mean(self, context: EvaluationContext) -> Array:
        if not callable(mean := self.distribution.mean):
            return np.asarray(context.evaluate(self._substitute_arguments(mean)))
        with np.errstate(all="ignore"):
            return np.asarray(mean(*np.broadcast_arrays(*self._evaluate_arguments(context))))

    def sample(
        self, context: EvaluationContext, rng: np.random.Generator, shape: tuple[int, int]
    ) -> Array:
        arguments = [
            np.broadcast_to(argument, shape) for argument in self._evaluate_arguments(context)
        ]
        try:
            if np.isnan(context.evaluate(self.domain_guard)).any():
                raise ValueError("a parameter is negative, or a probability is above 1")
            if self.distribution.sample is None:
                draws = super().sample(context, rng, shape)
                return draws.astype(int) if self.is_discrete else draws
            return np.asarray(self.distribution.sample(rng, *arguments))
        except ValueError as error:
            raise DataError(f"Some draws take {self.text} out of its range: {error}.") from None

    def compute_quantile(self, context: EvaluationContext, z_score: Any) -> Array:
        arguments = np.broadcast_arrays(z_score, *self._evaluate_arguments(context))
        result, is_requested = np.full(arguments[0].shape, np.nan), ~np.isnan(arguments[0])
        arguments = tuple(argument[is_requested] for argument in arguments)
        with np.errstate(all="ignore"):
            if self.distribution.quantile:
                result[is_requested] = self.distribution.quantile(*arguments)
            elif self.is_discrete:
                result[is_requested] = invert_discrete_cdf(self._compute_score, *arguments)
            else:
                result[is_requested] = invert_continuous_cdf(
                    self._compute_score, self.support, *arguments
                )
        return result

    def allows_random_init(self, links: Mapping[str, Link]) -> bool:
        return not self.distribution.has_variable_support

    def get_vectorized_expression(
        self, links: Mapping[str, Link], columns: Collection[str]
    ) -> Node | None:
        """Prefer vector arithmetic if there is no predictor, since it needs only sums of data."""
        costly_names = find_names(
            *(self.arguments[name] for name in self.distribution.costly_vector_parameters)
        )
        if any(name.text in {*links, *columns} for name in costly_names):
            return None
        return (
            None
            if self.distribution.has_fast_builtin and links
            else self.log_density_expression.node
        )

    def supports_glm(self, links: Mapping[str, Link], columns: Collection[str]) -> bool:
        call = self.build_stan_call(links)
        is_linear = call.arguments[0] == Name("mu") and call.function in _GLM_FUNCTIONS
        return is_linear and [*links] == ["mu"] and self.uses_stan_builtin(columns)

    def build_glm_call(self, links: Mapping[str, Link]) -> Call:
        """Return the GLM call, with the arguments after the matrix, intercept and coefficients."""
        call = self.build_stan_call(links)
        return Call(_GLM_FUNCTIONS[call.function], call.arguments[1:])

    def uses_stan_builtin(self, columns: Collection[str]) -> bool:
        """Return whether Stan's built-in density is used. It returns a sum, so takes no weights."""
        return self.distribution.is_stan_builtin and "weights" not in columns

    def build_stan_columns(
        self, arrays: Mapping[str, Array], category_count: int
    ) -> dict[str, Any]:
        if not self.is_discrete or not self.uses_stan_builtin(arrays):
            return dict(arrays)
        integer_names = {
            "y",
            *(name.text for name in find_names(self.arguments.get("n", Name("y")))),
        }
        return {
            name: array.astype(int) if name in integer_names else array
            for name, array in arrays.items()
        }

    def build_stan_call(self, links: Mapping[str, Link]) -> Call:
        """Return the Stan call in terms of linear predictors, such as `bernoulli_logit(mu)`."""
        arguments = [substitute_inverse_links(argument, links) for argument in self.call.arguments]
        index, variants = self.distribution.fused_parameter_index, self.distribution.fused_variants
        match arguments[index]:
            case Call("*", (Call("(", (Call("exp", (linear,)),)), exposure)) if "exp" in variants:
                arguments[index] = Call(
                    "exp", (build_expression("x + log(d)", x=linear, d=exposure),)
                )
        if isinstance(inverse := arguments[index], Call) and inverse.function in variants:
            (arguments[index],) = inverse.arguments
            return Call(variants[inverse.function], tuple(arguments))
        return Call(self.call.function, tuple(arguments))

    def _evaluate_arguments(self, context: EvaluationContext) -> list[Any]:
        return [context.evaluate(node) for node in self.call.arguments]

    def _compute_score(self, y: Array, *arguments: Array) -> Array:
        """Compute the normal score of `y`, given the distribution's own parameters."""
        parameters = self.distribution.parameters
        density = Density(f"{self.call.function}({', '.join(parameters)})")
        variables = dict(zip(parameters, arguments, strict=True), y=y)
        tails = (
            evaluate(node, variables, FUNCTIONS) for node in density.build_log_tails(Name("y"))
        )
        return np.asarray(compute_normal_score(*tails))

    def _substitute_arguments(self, text: str) -> Node:
        return build_expression(text, **self.arguments)
