"""The hurdle of an ordinal likelihood: the response is 0 with probability `hu`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from formulastan.arrays import Array
from formulastan.families.likelihood import EvaluationContext, Likelihood, LikelihoodFactor
from formulastan.families.likelihoods.density import Density
from formulastan.families.likelihoods.inflation import build_inflation_factor

_HURDLE_DENSITY = Density("bernoulli(hu)")


@dataclass(frozen=True)
class OrdinalHurdle(Likelihood):
    """A Bernoulli hurdle, followed by `base` for the nonzero categories."""

    base: Likelihood

    @property
    def dependencies(self) -> tuple[str, ...]:
        return *self.base.dependencies, *_HURDLE_DENSITY.dependencies

    def compute_log_density(self, context: EvaluationContext) -> Array:
        is_zero = context.arrays["y"] == 0
        hurdle_log_density = _HURDLE_DENSITY.compute_log_density(
            context.with_response(is_zero.astype(float))
        )
        return np.asarray(
            hurdle_log_density + np.where(is_zero, 0.0, self.base.compute_log_density(context))
        )

    def compute_mean(self, context: EvaluationContext) -> Array:
        zero_probability = _HURDLE_DENSITY.compute_mean(context)[..., None]
        other_probabilities = (1 - zero_probability) * self.base.compute_mean(context)
        return np.concatenate(
            [
                np.broadcast_to(zero_probability, (*other_probabilities.shape[:-1], 1)),
                other_probabilities,
            ],
            axis=-1,
        )

    def sample(
        self, context: EvaluationContext, rng: np.random.Generator, shape: tuple[int, int]
    ) -> Array:
        return np.where(
            _HURDLE_DENSITY.sample(context, rng, shape), 0, self.base.sample(context, rng, shape)
        )

    def factorize(self, arrays: Mapping[str, Array]) -> list[LikelihoodFactor]:
        """Return the base's factors on the nonzero rows, and a Bernoulli factor on all rows."""
        is_zero = arrays["y"] == 0
        base_factors = self.base.factorize(arrays)
        nonzero_factors = [
            replace(factor, included=factor.included & ~is_zero) for factor in base_factors
        ]
        return [*nonzero_factors, build_inflation_factor("hu", arrays, is_zero, "hurdle")]
