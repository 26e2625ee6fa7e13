"""The interface of a likelihood, for evaluation in NumPy and for generating Stan."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from formulastan.arrays import Array, Mask
from formulastan.families.links import Link, substitute_inverse_links
from formulastan.formula.evaluate import STAN_FUNCTIONS, FunctionTable, evaluate
from formulastan.formula.syntax import Name, Node

ROW_STANVAR_PREFIX = "each_"
"""The prefix of the name under which a likelihood reads a stanvar with one value per row."""


@dataclass(frozen=True)
class EvaluationContext:
    """The inputs of a likelihood, as arrays that broadcast to (draw_count, row_count)."""

    arrays: Mapping[str, Any]
    links: Mapping[str, Link]
    """The links of the parameters that have a formula, whose arrays hold linear predictors."""
    joint_likelihood: Likelihood | None = None
    """Replaces the family's likelihood if the rows are not independent."""

    def evaluate(self, node: Node, functions: FunctionTable = STAN_FUNCTIONS) -> Any:
        return evaluate(substitute_inverse_links(node, self.links), self.arrays, functions)

    def with_response(self, y: Array) -> EvaluationContext:
        return EvaluationContext({**self.arrays, "y": y}, self.links)


@dataclass(frozen=True, eq=False)
class LikelihoodFactor:
    """A factor of the likelihood: one `Likelihood` on a subset of the rows."""

    likelihood: Likelihood
    arrays: Mapping[str, Array]
    """The response, as "y", and the addition terms. Only the `included` rows contribute."""
    included: Mask
    name: str = ""
    """The suffix that distinguishes its Stan variables from those of other factors."""
    group_index: int = 0
    """The index of the row group whose inputs it reads, such as a threshold set, or 0."""


class Likelihood(ABC):
    """The distribution of a response given its distributional parameters."""

    template: ClassVar[str]
    """The template that renders a `LikelihoodFactor` of this type as Stan."""
    skip_if_zero: ClassVar[tuple[str, ...]] = ("trials",)
    """The columns for which a value of 0 makes the row's log density 0."""
    is_sum_over_rows: ClassVar[bool] = True
    """Whether the log density is a sum over rows. If not, it cannot be split into shards."""

    @property
    def is_normal(self) -> bool:
        """Whether it is normal(mu, sigma), with no censoring, truncation or other modifier."""
        return False

    @property
    def point_mass_values(self) -> tuple[float, ...]:
        """The values of the response that have a point mass of their own."""
        return ()

    @property
    def supports_weights(self) -> bool:
        return self.is_sum_over_rows

    @property
    @abstractmethod
    def dependencies(self) -> tuple[str, ...]:
        """The distributional parameters and addition terms that it depends on."""

    @property
    def mean_dependencies(self) -> tuple[str, ...]:
        """The subset of `dependencies` that `compute_mean` needs."""
        return self.dependencies

    @property
    def sample_dependencies(self) -> tuple[str, ...]:
        """The subset of `dependencies` that `sample` needs."""
        return self.dependencies

    @property
    def implied_columns(self) -> dict[str, Name]:
        """The per-row stanvars that it reads, which the formula does not mention."""
        names = (name for name in self.dependencies if name.startswith(ROW_STANVAR_PREFIX))
        return {name: Name(name.removeprefix(ROW_STANVAR_PREFIX)) for name in names}

    @abstractmethod
    def compute_log_density(self, context: EvaluationContext) -> Array:
        """Compute the pointwise log density, broadcastable to (draw_count, row_count)."""

    def compute_weighted_log_density(self, context: EvaluationContext) -> Array:
        log_density = self.compute_log_density(context)
        if "weights" not in context.arrays:
            return log_density
        return np.asarray(STAN_FUNCTIONS["times"](context.arrays["weights"], log_density))

    @abstractmethod
    def compute_mean(self, context: EvaluationContext) -> Array:
        """Compute the expected response, or each category's probability along the last axis."""

    @abstractmethod
    def sample(
        self, context: EvaluationContext, rng: np.random.Generator, shape: tuple[int, int]
    ) -> Array:
        """Sample the response. `shape` is (draw_count, row_count)."""

    def sample_observed(
        self, context: EvaluationContext, rng: np.random.Generator, shape: tuple[int, int]
    ) -> dict[str, Array]:
        """Sample all observed variables: the response, as "y", and any random addition term."""
        return {"y": self.sample(context, rng, shape)}

    def enumerate_outcomes(self, context: EvaluationContext) -> Iterator[tuple[Any, Array]]:
        """Yield (value, probability) pairs of the response, for computing expectations.

        A category is represented by its 0-based index.
        """
        return enumerate(np.moveaxis(self.compute_mean(context), -1, 0))

    def compute_log_memberships(self, context: EvaluationContext) -> Array:
        """Compute the log posterior probability of each mixture component, on the last axis."""
        return np.zeros_like(self.compute_log_density(context))[..., None]

    @property
    def derived_quantities(self) -> Mapping[str, Node]:
        """Derived quantities that users may request by name, like a distributional parameter."""
        return {}

    @property
    def stan_variables(self) -> dict[str, str]:
        """The Stan types of the variables that its template reads, except dpars and columns."""
        return {}

    def allows_random_init(self, links: Mapping[str, Link]) -> bool:
        """Return whether the density is positive for all allowed values of the parameters."""
        return True

    def get_vectorized_expression(
        self, links: Mapping[str, Link], columns: Collection[str]
    ) -> Node | None:
        """Return the pointwise log density if vector arithmetic is faster than `template`."""
        return None

    def supports_glm(self, links: Mapping[str, Link], columns: Collection[str]) -> bool:
        """Return whether `template` can pass `mu` to a Stan GLM function, as X and b."""
        return False

    def factorize(self, arrays: Mapping[str, Array]) -> list[LikelihoodFactor]:
        """Split the likelihood of the rows in `arrays` into factors, for Stan to sum."""
        return [LikelihoodFactor(self, arrays, np.ones(len(arrays["y"]), dtype=bool))]

    def build_stan_columns(
        self, arrays: Mapping[str, Array], category_count: int
    ) -> dict[str, Any]:
        """Return the data columns in the form that `template` reads, for all rows or one shard."""
        return dict(arrays)
