"""The Wiener diffusion likelihood of a response time and a decision."""

from dataclasses import dataclass
from typing import Any

from formulastan.families.likelihood import EvaluationContext
from formulastan.families.likelihoods.density import Density
from formulastan.families.likelihoods.univariate import Arrays, Branch, LikelihoodWrapper


@dataclass(frozen=True)
class Wiener(LikelihoodWrapper):
    """The joint density of the time and the decision "dec". Predictions are of the time alone."""

    upper_density: Density
    """The density at the upper boundary. `base` is the density at the lower boundary."""

    @property
    def dependencies(self) -> tuple[str, ...]:
        return *self.base.dependencies, "dec"

    @property
    def sample_dependencies(self) -> tuple[str, ...]:
        return self.base.sample_dependencies

    def build_branches(self, arrays: Arrays) -> list[Branch]:
        (lower,), (upper,) = (
            self.base.build_branches(arrays),
            self.upper_density.build_branches(arrays),
        )
        return [lower.restrict(arrays["dec"] == 0), upper.restrict(arrays["dec"] == 1, "upper")]

    def split_point_masses(self, context: EvaluationContext) -> Any:
        return {}, self.base
