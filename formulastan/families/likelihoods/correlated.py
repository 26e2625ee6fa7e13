"""Multivariate normal and Student-t likelihoods, for responses with residual correlations."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from formulastan.arrays import Array
from formulastan.families.correlations import (
    build_correlation_matrices,
    compute_precision_correlations,
)
from formulastan.families.likelihood import EvaluationContext, Likelihood
from formulastan.families.likelihoods.density import Density
from formulastan.families.links import Link, substitute_inverse_links
from formulastan.formula.syntax import Call, Name, Node, find_names, substitute

RESCOR_CHOLESKY = "Lrescor"


@dataclass(frozen=True)
class Margin:
    """One response of a multivariate likelihood."""

    y: Name
    location: Node
    scale: Node
    index: int
    """The 0-based index in the correlation matrix."""

    @classmethod
    def from_likelihood(
        cls, likelihood: Likelihood, qualify_name: Callable[[str], str], position: int
    ) -> Self:
        """Build the margin of an additive family. `qualify_name` makes its names unique."""
        assert isinstance(likelihood, Density)
        names = {name: Name(qualify_name(name)) for name in likelihood.dependencies}
        *_, location, scale = (substitute(node, names) for node in likelihood.call.arguments)
        return cls(Name(qualify_name("y")), location, scale, position)

    @property
    def standardized_residual(self) -> Node:
        return Call("/", (Call("-", (self.y, self.location)), self.scale))

    def build_stan_terms(self, links: Mapping[str, Link]) -> tuple[Node, Node]:
        """Return the standardized residual and the log scale, in terms of linear predictors."""
        log_scale = Call("log", (self.scale,))
        return substitute_inverse_links(
            self.standardized_residual, links
        ), substitute_inverse_links(log_scale, links)

    def has_vector_scale(self, vectors: Collection[str]) -> bool:
        return any(name.text in vectors for name in find_names(self.scale))


@dataclass(frozen=True)
class CorrelatedLikelihood(Likelihood):
    """A multivariate normal or Student-t likelihood. Responses are on the last axis of results."""

    template = "likelihoods/correlated.stan.jinja"
    margins: tuple[Margin, ...]
    size: int
    """The size of the correlation matrix, which may exceed the number of margins."""
    is_student: bool

    @property
    def dependencies(self) -> tuple[str, ...]:
        nodes = (node for margin in self.margins for node in (margin.location, margin.scale))
        return (
            *(name.text for name in find_names(*nodes)),
            RESCOR_CHOLESKY,
            *["nu"] * self.is_student,
        )

    def compute_log_density(self, context: EvaluationContext) -> Array:
        cholesky, margin_count = self._compute_cholesky(context), len(self.margins)
        squares = _compute_squared_distances(cholesky, self._standardize_residuals(context))
        log_scales = sum(
            context.evaluate(Call("log", (margin.scale,))) + np.log(cholesky[k, k])
            for k, margin in enumerate(self.margins)
        )
        if not self.is_student:
            return np.asarray(-(squares + margin_count * np.log(2 * np.pi)) / 2 - log_scales)
        nu = context.arrays["nu"]
        constant = special.gammaln((nu + margin_count) / 2) - special.gammaln(nu / 2)
        constant -= margin_count / 2 * np.log(nu * np.pi)
        return np.asarray(constant - (nu + margin_count) / 2 * np.log1p(squares / nu) - log_scales)

    def compute_curvature_correlations(
        self, context: EvaluationContext, names: Sequence[str]
    ) -> Array:
        # The inverse link is the only decreasing one, so its correlations would change sign.
        locations = [
            str(substitute_inverse_links(margin.location, _select_inverse_links(context.links)))
            for margin in self.margins
        ]
        cholesky = self._compute_cholesky(context)[..., 0]
        return compute_precision_correlations(cholesky, locations, names)

    def compute_residual_scatter(self, context: EvaluationContext) -> Array:
        residuals, weights = self._standardize_residuals(context), context.arrays.get("weights", 1)
        if self.is_student:  # The E-step of the EM algorithm for a scale mixture of normals.
            squares = _compute_squared_distances(self._compute_cholesky(context), residuals)
            nu = context.arrays["nu"]
            weights = weights * (nu + len(self.margins)) / (nu + squares)
        return np.asarray(weights * residuals @ residuals.T)

    def compute_mean(self, context: EvaluationContext) -> Array:
        return np.dstack(
            np.broadcast_arrays(*(context.evaluate(margin.location) for margin in self.margins))
        )

    def sample(
        self, context: EvaluationContext, rng: np.random.Generator, shape: tuple[int, int]
    ) -> Array:
        scores = rng.standard_normal((len(self.margins), *shape))
        if self.is_student:
            scores /= np.sqrt(rng.chisquare(context.arrays["nu"], shape) / context.arrays["nu"])
        residuals = np.einsum("kjs,jsn->ksn", self._compute_cholesky(context)[..., 0], scores)
        pairs = zip(self.margins, residuals, strict=True)
        return np.dstack(
            [
                context.evaluate(margin.location) + context.evaluate(margin.scale) * residual
                for margin, residual in pairs
            ]
        )

    def _standardize_residuals(self, context: EvaluationContext) -> Array:
        """Stack the margins' standardized residuals along the first axis."""
        residuals = (context.evaluate(margin.standardized_residual) for margin in self.margins)
        return np.array(np.broadcast_arrays(*residuals), dtype=float)

    def _compute_cholesky(self, context: EvaluationContext) -> Array:
        """Return the Cholesky factor of the margins' correlations, with the matrix axes first.

        Each entry broadcasts like a scalar parameter.
        """
        matrices = build_correlation_matrices(context.arrays[RESCOR_CHOLESKY], self.size)
        indices = [margin.index for margin in self.margins]
        cholesky = np.moveaxis(np.linalg.cholesky(matrices[:, indices][:, :, indices]), 0, -1)
        has_draws = np.ndim(context.evaluate(self.margins[0].location)) > 1
        return np.asarray(cholesky[..., None] if has_draws else cholesky, dtype=float)


def _select_inverse_links(links: Mapping[str, Link]) -> dict[str, Link]:
    return {name: link for name, link in links.items() if link.name == "inverse"}


def _compute_squared_distances(cholesky: Array, residuals: Array) -> Array:
    """Compute the squared Mahalanobis distances of `residuals`, by forward substitution."""
    scores = np.empty((len(residuals), *np.broadcast(cholesky[0, 0], residuals[0]).shape))
    for k, residual in enumerate(residuals):
        correction = np.einsum("j...,j...->...", cholesky[k, :k], scores[:k])
        scores[k] = (residual - correction) / cholesky[k, k]
    return np.asarray(np.einsum("k...,k...->...", scores, scores))
