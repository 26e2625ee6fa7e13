"""Likelihoods of counts or proportions that have one column per category.

Each log density is a sum of products, written once for Stan and for NumPy.
"""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from formulastan.arrays import Array
from formulastan.errors import UnsupportedError
from formulastan.families.correlations import (
    build_correlation_matrices,
    compute_precision_correlations,
)
from formulastan.families.likelihood import EvaluationContext, LikelihoodFactor
from formulastan.families.likelihoods.categorical import SoftmaxLikelihood, stack_expressions
from formulastan.families.links import parse_expression

Products = list[tuple[str, str]]
"""Pairs of expressions to multiply: the first is data, and the second depends on parameters."""


def _format_log_sum(terms: Sequence[str]) -> str:
    """Nest `log_sum_exp` as a balanced tree, whose depth is logarithmic in `len(terms)`."""
    if len(terms) == 1:
        return terms[0]
    middle = (len(terms) + 1) // 2
    return f"log_sum_exp({_format_log_sum(terms[:middle])}, {_format_log_sum(terms[middle:])})"


@dataclass(frozen=True)
class CompositionLikelihood(SoftmaxLikelihood):
    """The base class of likelihoods of a matrix response."""

    template = "likelihoods/composition.stan.jinja"

    @property
    def dependencies(self) -> tuple[str, ...]:
        return *self.mean_dependencies, *self._build_columns(np.ones((0, self.category_count)))

    def build_intermediates(self) -> dict[str, str]:
        """Return the expressions of intermediate values by name, in evaluation order."""
        return {"log_total": _format_log_sum([*map(self.format_logit, self.category_numbers)])}

    @abstractmethod
    def build_products(self) -> Products:
        """Return the terms of the log density that depend on parameters."""

    @abstractmethod
    def build_constants(self) -> list[str]:
        """Return the terms of the log density that depend only on data."""

    def get_cholesky_entries(self) -> dict[str, tuple[int, int]]:
        """Return the 1-based (row, column) of each named entry of the Cholesky factor."""
        return {}

    def compute_log_density(self, context: EvaluationContext) -> Array:
        context = self._with_intermediates(context, self._build_columns(context.arrays["y"]))
        terms = [f"times({factor}, {value})" for factor, value in self.build_products()]
        return np.asarray(
            sum(context.evaluate(parse_expression(term)) for term in terms + self.build_constants())
        )

    def enumerate_outcomes(self, context: EvaluationContext) -> Iterator[tuple[Any, Array]]:
        raise UnsupportedError("A response of several columns has no single value to take.")

    def factorize(self, arrays: Mapping[str, Array]) -> list[LikelihoodFactor]:
        return super().factorize({**arrays, **self._build_columns(arrays["y"])})

    def build_stan_columns(
        self, arrays: Mapping[str, Array], category_count: int
    ) -> dict[str, Any]:
        return {name: array for name, array in arrays.items() if name != "y"}

    def _build_columns(self, y: Array) -> dict[str, Array]:
        """Return the columns that the density reads, derived from the response matrix `y`."""
        return {f"y{k}": y[..., k - 1] for k in self.category_numbers}

    def _with_intermediates(
        self, context: EvaluationContext, columns: Mapping[str, Array]
    ) -> EvaluationContext:
        arrays = {**context.arrays, **columns}
        context = EvaluationContext(arrays, context.links)
        for name, text in self.build_intermediates().items():
            arrays[name] = context.evaluate(parse_expression(text))
        return context


@dataclass(frozen=True)
class Multinomial(CompositionLikelihood):
    """Multinomial counts with softmax probabilities."""

    @property
    def mean_dependencies(self) -> tuple[str, ...]:
        return *super().mean_dependencies, "trials"

    def build_products(self) -> Products:
        return [*((f"y{k}", f"mu{k}") for k in self.predicted_categories), ("-trials", "log_total")]

    def get_counts(self, y: Array) -> Array | None:
        return y.T

    def build_constants(self) -> list[str]:
        return ["lgamma(trials + 1)", *(f"-lgamma(y{k} + 1)" for k in self.category_numbers)]

    def compute_mean(self, context: EvaluationContext) -> Array:
        return np.asarray(context.arrays["trials"][:, None] * super().compute_mean(context))

    def sample(
        self, context: EvaluationContext, rng: np.random.Generator, shape: tuple[int, int]
    ) -> Array:
        trials = np.broadcast_to(context.arrays["trials"].astype(int), shape)
        return np.asarray(rng.multinomial(trials, self._sample_probabilities(context, rng, shape)))

    def _sample_probabilities(
        self, context: EvaluationContext, rng: np.random.Generator, shape: tuple[int, int]
    ) -> Array:
        return super().compute_mean(context)


@dataclass(frozen=True)
class _DirichletBase(CompositionLikelihood):
    """A likelihood with Dirichlet concentrations `alpha`, which sum to `phi`."""

    @property
    def dependencies(self) -> tuple[str, ...]:
        return *super().dependencies, "phi"

    def build_intermediates(self) -> dict[str, str]:
        alphas = {
            f"alpha{k}": f"exp({self.format_logit(k)} + shift)" for k in self.category_numbers
        }
        return super().build_intermediates() | {"shift": "log(phi) - log_total"} | alphas

    def _sample_probabilities(
        self, context: EvaluationContext, rng: np.random.Generator, shape: tuple[int, int]
    ) -> Array:
        alphas = stack_expressions(
            self._with_intermediates(context, {}), (f"alpha{k}" for k in self.category_numbers)
        )
        alphas = np.broadcast_to(alphas, (*shape, self.category_count))
        # Gamma(a) is Gamma(a + 1) · U^(1/a), whose log does not underflow when a is small.
        log_gammas = np.log(rng.gamma(alphas + 1)) - rng.exponential(size=alphas.shape) / alphas
        return np.asarray(special.softmax(log_gammas, axis=-1))


@dataclass(frozen=True)
class DirichletMultinomial(_DirichletBase, Multinomial):
    """Multinomial counts with Dirichlet-distributed probabilities."""

    def get_counts(self, y: Array) -> Array | None:
        return None

    def build_products(self) -> Products:
        category_terms = [
            ("1", f"lgamma(y{k} + alpha{k}) - lgamma(alpha{k})") for k in self.category_numbers
        ]
        return [*category_terms, ("1", "lgamma(phi)"), ("-1", "lgamma(trials + phi)")]


@dataclass(frozen=True)
class Dirichlet(_DirichletBase):
    """Dirichlet-distributed proportions with a softmax mean and the precision `phi`."""

    def build_products(self) -> Products:
        category_terms = [(f"log_y{k}", f"alpha{k}") for k in self.category_numbers]
        category_terms += [("-1", f"lgamma(alpha{k})") for k in self.category_numbers]
        return [*category_terms, ("1", f"lgamma({self._precision})")]

    def build_constants(self) -> list[str]:
        return [f"-log_y{k}" for k in self.category_numbers]

    def sample(
        self, context: EvaluationContext, rng: np.random.Generator, shape: tuple[int, int]
    ) -> Array:
        return self._sample_probabilities(context, rng, shape)

    @property
    def _precision(self) -> str:
        return "phi"

    def _build_columns(self, y: Array) -> dict[str, Array]:
        return {f"log_y{k}": np.log(y[..., k - 1]) for k in self.category_numbers}


@dataclass(frozen=True)
class ConcentrationDirichlet(Dirichlet):
    """A Dirichlet likelihood in which each `mu` is a concentration."""

    @property
    def dependencies(self) -> tuple[str, ...]:
        return tuple(name for name in super().dependencies if name != "phi")

    def build_intermediates(self) -> dict[str, str]:
        """Take exp(log(mu)), so that a negative `mu` from the identity link gives NaN."""
        return {f"alpha{k}": f"exp(log(mu{k}))" for k in self.category_numbers}

    @property
    def _precision(self) -> str:
        return " + ".join(self.build_intermediates())

    def format_logit(self, k: int) -> str:
        return f"log(mu{k})"


@dataclass(frozen=True)
class LogisticNormal(CompositionLikelihood):
    """Proportions whose log ratios to the reference category are multivariate normal."""

    @property
    def dependencies(self) -> tuple[str, ...]:
        return *super().dependencies, *(f"sigma{k}" for k in self.predicted_categories)

    def get_cholesky_entries(self) -> dict[str, tuple[int, int]]:
        positions = list(enumerate(self.predicted_categories, start=1))
        return {f"L{k}_{j}": (row, column) for row, k in positions for column, j in positions[:row]}

    def build_intermediates(self) -> dict[str, str]:
        """Return independent standard normal errors, computed by forward substitution."""
        steps: dict[str, str] = {}
        for row, k in enumerate(self.predicted_categories):
            correction = "".join(f" - L{k}_{j} * error{j}" for j in self.predicted_categories[:row])
            steps[f"error{k}"] = f"((ratio{k} - mu{k}) / sigma{k}{correction}) / L{k}_{k}"
        return steps

    def build_products(self) -> Products:
        scales = [
            ("-1", f"log({x})")
            for k in self.predicted_categories
            for x in (f"sigma{k}", f"L{k}_{k}")
        ]
        return [*(("-0.5", f"square(error{k})") for k in self.predicted_categories), *scales]

    def build_constants(self) -> list[str]:
        return [f"-log_product - {self.category_count - 1} * 0.5 * log(2 * pi())"]

    def compute_log_density(self, context: EvaluationContext) -> Array:
        cholesky = self._compute_cholesky(context)
        # A single draw may have no draw axis.
        cholesky = cholesky[0] if len(cholesky) == 1 else cholesky[:, None]
        entries = {
            name: cholesky[..., i - 1, j - 1]
            for name, (i, j) in self.get_cholesky_entries().items()
        }
        return super().compute_log_density(
            EvaluationContext({**context.arrays, **entries}, context.links)
        )

    def compute_curvature_correlations(
        self, context: EvaluationContext, names: Sequence[str]
    ) -> Array:
        cholesky = self._compute_cholesky(context)[0]
        return compute_precision_correlations(cholesky, self.mean_dependencies, names)

    def compute_residual_scatter(self, context: EvaluationContext) -> Array:
        arrays = {**context.arrays, **self._build_columns(context.arrays["y"])}
        residuals = stack_expressions(
            EvaluationContext(arrays, context.links),
            (f"(ratio{k} - mu{k}) / sigma{k}" for k in self.predicted_categories),
        )
        return np.asarray(arrays.get("weights", 1) * residuals.T @ residuals)

    def compute_mean(self, context: EvaluationContext) -> Array:
        hint = "Average draws of the response, as predict() does."
        raise UnsupportedError("The mean of a logistic_normal has no closed form.", hint=hint)

    def sample(
        self, context: EvaluationContext, rng: np.random.Generator, shape: tuple[int, int]
    ) -> Array:
        errors = (
            rng.standard_normal((*shape, self.category_count - 1))
            @ self._compute_cholesky(context).mT
        )
        means, scales = (
            stack_expressions(context, (f"{name}{k}" for k in self.predicted_categories))
            for name in ("mu", "sigma")
        )
        ratios = np.insert(means + scales * errors, self.reference - 1, 0, axis=-1)
        return np.asarray(special.softmax(ratios, axis=-1))

    def _build_columns(self, y: Array) -> dict[str, Array]:
        log_y = np.log(y).T
        ratios = {
            f"ratio{k}": log_y[k - 1] - log_y[self.reference - 1] for k in self.predicted_categories
        }
        return ratios | {"log_product": log_y.sum(axis=0)}

    def _compute_cholesky(self, context: EvaluationContext) -> Array:
        """Return the Cholesky factor of the correlation matrix, for each draw."""
        matrix = build_correlation_matrices(context.arrays["Llncor"], self.category_count - 1)
        return np.asarray(np.linalg.cholesky(matrix))
