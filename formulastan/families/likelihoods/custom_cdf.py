"""A custom family as a log density expression, for mixtures, censoring and truncation."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from formulastan.arrays import Array
from formulastan.errors import UnsupportedError
from formulastan.families.algebra import lower_to_stan
from formulastan.families.likelihood import EvaluationContext, Likelihood
from formulastan.families.likelihoods.custom_density import CustomDensity
from formulastan.families.likelihoods.log_density_expression import LogDensityExpression
from formulastan.families.likelihoods.univariate import Arrays, Branch, Univariate
from formulastan.families.links import Link, substitute_inverse_links
from formulastan.formula.evaluate import FunctionTable
from formulastan.formula.syntax import Call, Name, Node
from formulastan.intervals import REAL, Interval

_BOUND_PATTERN = re.compile(
    r"(lower|upper)_(end|limit)\d*"
)  # A mixture appends the component's number.


@dataclass(frozen=True)
class CustomCDF(Univariate):
    """A custom density with the user's `_lcdf` and `_lccdf` functions."""

    density: CustomDensity

    def __post_init__(self) -> None:
        if not self.density.loop or not all(
            extra.is_per_row for extra in self.density.extra_arguments
        ):
            message = "With cens(), trunc() or mixture(), loop must be True and all vars have [n]."
            raise UnsupportedError(message)

    @property
    def is_discrete(self) -> bool:
        return self.density.is_discrete

    @property
    def support(self) -> Interval:
        return REAL

    @property
    def dependencies(self) -> tuple[str, ...]:
        return self.density.dependencies

    @property
    def functions(self) -> FunctionTable:
        user_functions = {
            name: partial(self._call_stan_function, name) for name in self._function_names
        }
        return {**super().functions, **user_functions}

    def build_branches(self, arrays: Arrays) -> list[Branch]:
        return [Branch(self._build_call(self._function_names[0], Name("y")))]

    def build_log_tails(self, point: Node) -> tuple[Node, Node]:
        return self._build_call(self._function_names[1], point), self._build_call(
            self._function_names[2], point
        )

    def build_branch_likelihood(self, log_density: Node) -> Likelihood:
        return LoopedDensity(log_density, custom_likelihoods=(self,))

    def compute_quantile(self, context: EvaluationContext, z_score: Any) -> Array:
        raise UnsupportedError(f"The truncated {self.density.name} family has no predictions.")

    def compute_mean(self, context: EvaluationContext) -> Array:
        return self.density.compute_mean(context)

    def sample(
        self, context: EvaluationContext, rng: np.random.Generator, shape: tuple[int, int]
    ) -> Array:
        return self.density.sample(context, rng, shape)

    def _build_call(self, name: str, point: Node) -> Node:
        return Call(name, (point, *map(Name, self.dependencies)))

    @property
    def _function_names(self) -> list[str]:
        return [
            self.density.function_name,
            *(f"{self.density.name}_{suffix}" for suffix in ("lcdf", "lccdf")),
        ]

    def _call_stan_function(self, name: str, point: Any, *arguments: Any) -> Array:
        return self.density.build_stan_function(name)(_sanitize_bound(point), *arguments)


@dataclass(frozen=True, kw_only=True)
class LoopedDensity(LogDensityExpression):
    """A log density expression that calls custom functions, and so loops over rows in Stan."""

    template = "likelihoods/looped_density.stan.jinja"
    custom_likelihoods: tuple[CustomCDF, ...]

    @property
    def integer_columns(self) -> set[str]:
        integer_extras = (
            extra.name
            for likelihood in self.custom_likelihoods
            for extra in likelihood.density.extra_arguments
            if extra.is_integer
        )
        integer_responses = [
            "y",
            *filter(_BOUND_PATTERN.fullmatch, self.dependencies),
        ] * self.custom_likelihoods[0].is_discrete
        return {*super().integer_columns, *integer_extras, *integer_responses}

    def compute_log_density(self, context: EvaluationContext) -> Array:
        functions = {
            name: function
            for likelihood in self.custom_likelihoods
            for name, function in likelihood.functions.items()
        }
        return np.asarray(context.evaluate(self.node, functions) + 0 * context.arrays["y"])

    def merge(self, other: LogDensityExpression) -> LogDensityExpression:
        other_likelihoods = other.custom_likelihoods if isinstance(other, LoopedDensity) else ()
        return replace(self, custom_likelihoods=self.custom_likelihoods + other_likelihoods)

    def get_vectorized_expression(
        self, links: Mapping[str, Link], columns: Collection[str]
    ) -> None:
        return None

    def build_stan_columns(
        self, arrays: Mapping[str, Array], category_count: int
    ) -> dict[str, Any]:
        bounds = {
            name: _sanitize_bound(arrays[name]) for name in filter(_BOUND_PATTERN.fullmatch, arrays)
        }
        return super().build_stan_columns({**arrays, **bounds}, category_count)

    def build_row_expression(self, links: Mapping[str, Link]) -> Node:
        return substitute_inverse_links(lower_to_stan(self.node), links)


def _sanitize_bound(point: Any) -> Array:
    """Replace unused infinite bounds by 1, and tiny negative ones by 0, which Stan accepts."""
    return np.asarray(
        np.where(np.abs(point) < 1e-299, 0.0, np.where(np.isfinite(point), point, 1.0))
    )
