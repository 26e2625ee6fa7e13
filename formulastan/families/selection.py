"""Selection models: failures are observed only in the trials that were attempted."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from formulastan.arrays import Array
from formulastan.errors import ArgumentError
from formulastan.families.family import Dpar, Family
from formulastan.families.likelihood import EvaluationContext, Likelihood, LikelihoodFactor
from formulastan.families.likelihoods.density import Density
from formulastan.families.links import POSITIVE_LINKS, parse_expression
from formulastan.families.response_spec import ResponseSpec
from formulastan.families.responses import CountResponse
from formulastan.formula.syntax import Node
from formulastan.intervals import POSITIVE, REAL
from formulastan.validation import validate_number

_UTILITY_ARGUMENTS = ("success_value", "failure_value", "stay_value")


@dataclass(frozen=True)
class SelectionLikelihood(Likelihood):
    """Each trial is attempted with a probability that increases with its expected utility."""

    failure_density: Density
    """The distribution of the number of failures among the `attempts`."""
    failure_probability: str
    """The probability that one attempt fails, as an expression of that density's parameters."""
    success_utility: float = math.nan
    """The scaled utility of a certain success, relative to not attempting."""
    failure_loss: float = math.nan
    """The scaled utility of a certain success minus that of a certain failure."""

    @property
    def derived_quantities(self) -> Mapping[str, Node]:
        texts = {
            "failure": self.failure_probability,
            "utility": self._utility,
            "attempt": self._attempt_probability,
        }
        return {name: parse_expression(text) for name, text in texts.items()}

    @property
    def dependencies(self) -> tuple[str, ...]:
        return tuple(
            dict.fromkeys([*self.failure_density.dependencies, *self._attempt_density.dependencies])
        )

    @property
    def mean_dependencies(self) -> tuple[str, ...]:
        return self._attempt_density.dependencies

    @property
    def sample_dependencies(self) -> tuple[str, ...]:
        return tuple(name for name in self.dependencies if name != "attempts")

    def compute_log_density(self, context: EvaluationContext) -> Array:
        attempt_log_density = self._attempt_density.compute_log_density(
            context.with_response(context.arrays["attempts"])
        )
        return attempt_log_density + self.failure_density.compute_log_density(context)

    def compute_mean(self, context: EvaluationContext) -> Array:
        return np.asarray(
            self._attempt_density.compute_mean(context)
            * context.evaluate(parse_expression(self.failure_probability))
        )

    def sample(
        self, context: EvaluationContext, rng: np.random.Generator, shape: tuple[int, int]
    ) -> Array:
        return self.sample_observed(context, rng, shape)["y"]

    def sample_observed(
        self, context: EvaluationContext, rng: np.random.Generator, shape: tuple[int, int]
    ) -> dict[str, Array]:
        attempts = self._attempt_density.sample(context, rng, shape)
        return {
            "y": self.failure_density.sample(_with_attempts(context, attempts), rng, shape),
            "attempts": attempts,
        }

    def enumerate_outcomes(self, context: EvaluationContext) -> Iterator[tuple[Any, Array]]:
        probabilities: dict[Any, Any] = {}
        for attempts, attempt_probability in self._attempt_density.enumerate_outcomes(context):
            for failure_count, failure_probability in self.failure_density.enumerate_outcomes(
                _with_attempts(context, np.full(1, attempts))
            ):
                probabilities[failure_count] = (
                    probabilities.get(failure_count, 0) + attempt_probability * failure_probability
                )
        return iter(probabilities.items())

    def factorize(self, arrays: Mapping[str, Array]) -> list[LikelihoodFactor]:
        """Restrict the failure factors to the rows with an attempt, which are usually few."""
        (attempt_factor,) = self._attempt_density.factorize({**arrays, "y": arrays["attempts"]})
        has_attempts = arrays["attempts"] > 0
        failure_factors = (
            replace(factor, included=factor.included & has_attempts)
            for factor in self.failure_density.factorize(arrays)
        )
        return [*failure_factors, replace(attempt_factor, name="selection")]

    @property
    def _utility(self) -> str:
        return f"{self.success_utility!r} - {self.failure_loss!r} * {self.failure_probability}"

    @property
    def _attempt_probability(self) -> str:
        # The product is expanded, so that scalars are combined before any vector operation.
        intercept, slope = (
            f"omega0 + {self.success_utility!r} * omega1",
            f"{self.failure_loss!r} * omega1",
        )
        return f"inv_logit({intercept} - {slope} * {self.failure_probability})"

    @property
    def _attempt_density(self) -> Density:
        return Density(f"binomial(trials, {self._attempt_probability})")


def _with_attempts(context: EvaluationContext, attempts: Array) -> EvaluationContext:
    return replace(context, arrays={**context.arrays, "attempts": attempts})


class SelectionFamily(Family):
    """A family with a `SelectionLikelihood`, which takes the utilities as arguments."""

    @property
    def option_names(self) -> tuple[str, ...]:
        return *_UTILITY_ARGUMENTS, "scale"

    def with_options(self, **options: Any) -> Family:
        arguments = {
            name: validate_number(name, value, 0 if name == "scale" else -math.inf, math.inf)
            for name, value in self.arguments
        }
        success, failure, stay = (arguments.get(name, math.nan) for name in _UTILITY_ARGUMENTS)
        scale = arguments.get("scale", 1.0)
        assert isinstance(self.likelihood, SelectionLikelihood)
        success_utility, failure_loss = (success - stay) / scale, (success - failure) / scale
        return replace(
            self,
            likelihood=replace(
                self.likelihood, success_utility=success_utility, failure_loss=failure_loss
            ),
        )

    def bind_data(self, response_spec: ResponseSpec, frame: pd.DataFrame) -> Family:
        for name in _UTILITY_ARGUMENTS:
            if name not in dict(self.arguments):
                hint = f"Write {self.name}({'=..., '.join(_UTILITY_ARGUMENTS)}=..., scale=...)."
                raise ArgumentError(f"The {self.name} family needs {name}.", hint=hint)
        return self


def build_selection_family(
    name: str, dpars: tuple[Dpar, ...], failure_density: str, failure_probability: str
) -> Family:
    """Build a selection family from the failure density and the failure probability."""
    omega0 = Dpar("omega0", REAL, ("identity",), initial_value="-1", prior="normal(0, 1)")
    omega1 = Dpar("omega1", POSITIVE, POSITIVE_LINKS, initial_value="1", prior="exponential(1)")
    likelihood = SelectionLikelihood(Density(failure_density), failure_probability)
    return SelectionFamily(
        f"selection_{name}", CountResponse(), (*dpars, omega0, omega1), likelihood
    )


# Few rows have several attempts, so the data hardly inform alpha + beta: the priors must be proper.
_SHAPE = Dpar(
    "beta",
    POSITIVE,
    POSITIVE_LINKS,
    initial_value="1",
    prior="lognormal(0, 1.5)",
    intercept_prior="normal(0, 1.5)",
    standardized_prior_scale=1,
)

selection_beta_binomial = build_selection_family(
    "beta_binomial",
    (replace(_SHAPE, name="mu", alias="alpha"), _SHAPE),
    failure_density="beta_binomial(attempts, mu, beta)",
    failure_probability="inv_logit(log(mu) - log(beta))",
)
