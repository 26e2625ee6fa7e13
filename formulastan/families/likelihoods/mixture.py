"""The likelihood of a finite mixture, with the component indicator marginalized out."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from formulastan.arrays import Array
from formulastan.families.algebra import ZERO, build_expression, iter_signed_terms
from formulastan.families.likelihood import EvaluationContext, Likelihood, LikelihoodFactor
from formulastan.families.likelihoods.log_density_expression import LogDensityExpression
from formulastan.families.likelihoods.univariate import (
    Arrays,
    Branch,
    Univariate,
    drop_empty_factors,
)
from formulastan.families.links import parse_expression
from formulastan.formula.syntax import Call, Name, Node, find_names, substitute

_LOG_ZERO = parse_expression("log(0)")


@dataclass(frozen=True)
class MixtureComponent:
    """One component of a mixture, with its log mixing proportion."""

    likelihood: Univariate
    name_pairs: tuple[tuple[str, str], ...]
    """Each parameter's name in the component, paired with its name in the mixture."""
    log_proportion: Node

    def to_mixture_names(self, dependencies: tuple[str, ...]) -> list[str]:
        """Return `dependencies` under the mixture's names, plus those of the proportion."""
        proportion_names = (name.text for name in find_names(self.log_proportion))
        return [
            *(dict(self.name_pairs).get(name, name) for name in dependencies),
            *proportion_names,
        ]

    def select_entries(self, mixture_values: Mapping[str, Any]) -> dict[str, Any]:
        """Return this component's entries of `mixture_values`, under its local names."""
        return {
            local_name: mixture_values[name]
            for local_name, name in self.name_pairs
            if name in mixture_values
        }

    def build_context(self, mixture_context: EvaluationContext) -> EvaluationContext:
        return EvaluationContext(
            {**mixture_context.arrays, **self.select_entries(mixture_context.arrays)},
            self.select_entries(mixture_context.links),
        )

    def build_branches(self, arrays: Arrays, number: int) -> list[Branch]:
        """Return the branches of log(proportion * density), then the rows with zero density."""
        branches = []
        for branch in self.likelihood.build_branches(arrays):
            columns = {f"{name}{number}": array for name, array in branch.columns.items()}
            names = (*self.name_pairs, *zip(branch.columns, columns, strict=True))
            log_density = substitute(branch.log_density, {old: Name(new) for old, new in names})
            joint = build_expression(
                "log_theta + base", log_theta=self.log_proportion, base=log_density
            )
            branches.append(
                Branch(joint, branch.row_mask, branch.name and f"{branch.name}{number}", columns)
            )
        is_possible = reduce(np.logical_or, (branch.row_mask for branch in branches))
        return [*branches, Branch(_LOG_ZERO, np.logical_not(is_possible), f"without{number}")]


@dataclass(frozen=True)
class MixtureLikelihood(Likelihood):
    """The weighted sum of the densities of `components`."""

    components: tuple[MixtureComponent, ...]
    has_predicted_proportions: bool
    """Whether the proportions have formulas, in which case their logs are unnormalized."""

    @property
    def dependencies(self) -> tuple[str, ...]:
        return _merge_names(
            component.to_mixture_names(component.likelihood.dependencies)
            for component in self.components
        )

    @property
    def mean_dependencies(self) -> tuple[str, ...]:
        return _merge_names(
            component.to_mixture_names(component.likelihood.mean_dependencies)
            for component in self.components
        )

    @property
    def sample_dependencies(self) -> tuple[str, ...]:
        return _merge_names(
            component.to_mixture_names(component.likelihood.sample_dependencies)
            for component in self.components
        )

    @property
    def derived_quantities(self) -> Mapping[str, Node]:
        weights = [
            f"exp({component.log_proportion})"
            for component in self.components
            if self.has_predicted_proportions
        ]
        total = " + ".join(weights)
        return {
            f"theta{k}": parse_expression(f"{weight} / ({total})")
            for k, weight in enumerate(weights, 1)
        }

    def compute_log_density(self, context: EvaluationContext) -> Array:
        return np.asarray(reduce(np.logaddexp, self._compute_log_joints(context)))

    def compute_log_memberships(self, context: EvaluationContext) -> Array:
        log_joints = np.stack(np.broadcast_arrays(*self._compute_log_joints(context)), axis=-1)
        return np.asarray(log_joints - np.logaddexp.reduce(log_joints, axis=-1, keepdims=True))

    def compute_mean(self, context: EvaluationContext) -> Array:
        means = (
            component.likelihood.compute_mean(component.build_context(context))
            for component in self.components
        )
        proportions = map(np.exp, self._compute_log_proportions(context))
        return np.asarray(
            sum(proportion * mean for proportion, mean in zip(proportions, means, strict=True))
        )

    def sample(
        self, context: EvaluationContext, rng: np.random.Generator, shape: tuple[int, int]
    ) -> Array:
        proportions = [
            np.broadcast_to(np.exp(log_proportion), shape)
            for log_proportion in self._compute_log_proportions(context)
        ]
        component_indices = (rng.random(shape) > np.cumsum(proportions[:-1], axis=0)).sum(axis=0)
        draws = [
            component.likelihood.sample(component.build_context(context), rng, shape)
            for component in self.components
        ]
        return np.asarray(np.take_along_axis(np.array(draws), component_indices[None], axis=0)[0])

    def enumerate_outcomes(self, context: EvaluationContext) -> Iterator[tuple[Any, Array]]:
        for component, log_proportion in zip(
            self.components, self._compute_log_proportions(context), strict=True
        ):
            for value, probabilities in component.likelihood.enumerate_outcomes(
                component.build_context(context)
            ):
                yield value, np.exp(log_proportion) * probabilities

    def factorize(self, arrays: Mapping[str, Array]) -> list[LikelihoodFactor]:
        """Return a factor for each combination of the components' branches that has rows."""
        branches = [Branch(_LOG_ZERO, np.ones(len(arrays["y"]), dtype=bool))]
        for number, component in enumerate(self.components, start=1):
            pairs = product(branches, component.build_branches(arrays, number))
            branches = [
                combined
                for first, second in pairs
                if (combined := _combine_branches(first, second)).row_mask.any()
            ]
        log_normalizer = reduce(
            _build_log_sum_exp, (component.log_proportion for component in self.components)
        )
        factors = []
        for branch in branches:
            normalized = build_expression(
                "base - normalizer", base=branch.log_density, normalizer=log_normalizer
            )
            likelihood = self._build_likelihood(
                normalized if self.has_predicted_proportions else branch.log_density
            )
            columns = {
                name: array * np.ones(len(branch.row_mask))
                for name, array in branch.columns.items()
            }
            factors.append(
                LikelihoodFactor(likelihood, {**arrays, **columns}, branch.row_mask, branch.name)
            )
        return drop_empty_factors(factors)

    def _build_likelihood(self, log_density: Node) -> LogDensityExpression:
        likelihoods = (
            component.likelihood.build_branch_likelihood(log_density)
            for component in self.components
        )
        expressions = (
            likelihood for likelihood in likelihoods if isinstance(likelihood, LogDensityExpression)
        )
        return reduce(
            lambda first, second: first.merge(second),
            expressions,
            LogDensityExpression(log_density),
        )

    def _compute_log_proportions(self, context: EvaluationContext) -> list[Array]:
        log_weights = [context.evaluate(component.log_proportion) for component in self.components]
        total = reduce(np.logaddexp, log_weights)
        return [log_weight - total for log_weight in log_weights]

    def _compute_log_joints(self, context: EvaluationContext) -> list[Array]:
        pairs = zip(self.components, self._compute_log_proportions(context), strict=True)
        return [
            log_proportion
            + component.likelihood.compute_log_density(component.build_context(context))
            for component, log_proportion in pairs
        ]


def _combine_branches(first: Branch, second: Branch) -> Branch:
    """Return the branch of the rows in both, with the sum of the two densities."""
    intersection = first.restrict(second.row_mask, second.name, **second.columns)
    return replace(
        intersection, log_density=_build_log_sum_exp(first.log_density, second.log_density)
    )


def _build_log_sum_exp(first: Node, second: Node) -> Node:
    if _LOG_ZERO in (first, second):
        return second if first == _LOG_ZERO else first
    # Factor out common terms, so that they are computed once, or dropped if constant.
    first_terms, second_terms = (
        Counter(iter_signed_terms(first)),
        Counter(iter_signed_terms(second)),
    )
    common = first_terms & second_terms
    remainder = Call(
        "log_sum_exp",
        (_add_signed_terms(first_terms - common), _add_signed_terms(second_terms - common)),
    )
    return _add_signed_terms(Counter([(1, remainder)]) + common)


def _add_signed_terms(terms: Counter[tuple[int, Node]]) -> Node:
    total: Node = ZERO
    for sign, term in terms.elements():
        total = Call("+" if sign > 0 else "-", (total, term))
    return build_expression("total", total=total)


def _merge_names(lists: Iterator[list[str]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for names in lists for name in names))
