"""Likelihoods with a predictor for each unordered category: `mu1`, `mu2` and so on."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from formulastan.arrays import Array, Indices
from formulastan.families.likelihood import EvaluationContext, Likelihood
from formulastan.families.likelihoods.structure import SoftmaxDerivatives
from formulastan.families.links import parse_expression

_MAX_UNROLLED_CATEGORIES = 10


@dataclass(frozen=True)
class SoftmaxLikelihood(Likelihood):
    """Each category's probability is proportional to the exponential of its logit."""

    category_count: int = 0
    reference: int = 0
    """The 1-based index of the category whose logit is fixed at 0, or 0 if there is none."""

    @property
    def category_numbers(self) -> range:
        return range(1, self.category_count + 1)

    @property
    def predicted_categories(self) -> list[int]:
        return [k for k in self.category_numbers if k != self.reference]

    @property
    def dependencies(self) -> tuple[str, ...]:
        return self.mean_dependencies

    @property
    def mean_dependencies(self) -> tuple[str, ...]:
        return tuple(f"mu{k}" for k in self.predicted_categories)

    def format_logit(self, k: int) -> str:
        """Return the logit of the 1-based category `k`, as an expression."""
        return "0" if k == self.reference else f"mu{k}"

    def compute_mean(self, context: EvaluationContext) -> Array:
        return np.asarray(
            special.softmax(
                stack_expressions(context, map(self.format_logit, self.category_numbers)), axis=-1
            )
        )

    def differentiate_logits(
        self, context: EvaluationContext, names: Sequence[str]
    ) -> SoftmaxDerivatives | None:
        indices = {f"mu{k}": k - 1 for k in self.predicted_categories}
        has_only_logits = all(
            name in indices and context.links[name].name == "identity" for name in names
        )
        if not has_only_logits or (counts := self.get_counts(context.arrays["y"])) is None:
            return None
        selected, trials = [indices[name] for name in names], counts.sum(axis=0)
        probabilities = special.softmax(self._stack_logits(context, trials), axis=0)[selected]
        return SoftmaxDerivatives(counts[selected] - trials * probabilities, probabilities, trials)

    def get_counts(self, y: Array) -> Array | None:
        """Return `y` as counts of shape (category_count, row_count), if they are multinomial."""
        return None

    def _stack_logits(self, context: EvaluationContext, row_values: Array) -> Array:
        """Stack the logits along the first axis, each broadcast against `row_values`."""
        logit_arrays = (
            context.evaluate(parse_expression(self.format_logit(k))) for k in self.category_numbers
        )
        return np.array(np.broadcast_arrays(*logit_arrays, row_values)[:-1], dtype=float)


@dataclass(frozen=True)
class CategoricalLikelihood(SoftmaxLikelihood):
    """The categorical logit likelihood of one category per row."""

    template = "likelihoods/categorical.stan.jinja"

    @property
    def has_many_categories(self) -> bool:
        """Whether Stan code with a term for each pair of categories would be slow to compile."""
        return self.category_count > _MAX_UNROLLED_CATEGORIES

    def compute_log_density(self, context: EvaluationContext) -> Array:
        y = context.arrays["y"]
        logits = self._stack_logits(context, y)
        shifted = logits - logits.max(axis=0)
        return np.asarray(select_category(shifted, y) - np.log(np.exp(shifted).sum(axis=0)))

    def get_counts(self, y: Array) -> Array | None:
        return np.asarray(np.equal.outer(self.category_numbers, y))

    def sample(
        self, context: EvaluationContext, rng: np.random.Generator, shape: tuple[int, int]
    ) -> Array:
        return sample_category(self.compute_mean(context), rng, shape)

    def build_stan_columns(
        self, arrays: Mapping[str, Array], category_count: int
    ) -> dict[str, Any]:
        return sort_rows_by_category(arrays, self.category_count)


def stack_expressions(context: EvaluationContext, texts: Iterable[str]) -> Array:
    """Evaluate the expressions in `texts`, and stack the results along the last axis."""
    arrays = (context.evaluate(parse_expression(text)) for text in texts)
    return np.stack(np.broadcast_arrays(*arrays), axis=-1)


def select_category(table: Array, category: Array | Indices) -> Array:
    """Select each row's 1-based `category` along the first axis of `table`."""
    indices = np.broadcast_to(category.astype(int) - 1, (1, *table.shape[1:]))
    return np.asarray(np.take_along_axis(table, indices, axis=0)[0])


def sample_category(
    probabilities: Array, rng: np.random.Generator, shape: tuple[int, int]
) -> Array:
    """Sample 1-based categories from `probabilities`, of shape (..., category_count)."""
    cdf = np.cumsum(probabilities[..., :-1], axis=-1)
    return np.asarray(1 + (rng.random((*shape, 1)) > cdf).sum(axis=-1))


def sort_rows_by_category(arrays: Mapping[str, Array], category_count: int) -> dict[str, Any]:
    """Replace "y" by sorted row indices and counts, so that Stan can vectorize by category."""
    other_arrays = dict(arrays)
    y = other_arrays.pop("y")
    return {
        "by_category": np.argsort(y, kind="stable") + 1,
        "counts": np.bincount(y.astype(int), minlength=category_count + 1)[1:],
        **other_arrays,
    }
