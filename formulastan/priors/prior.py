"""Parsing and evaluation of a single prior."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Self

import numpy as np

from formulastan.arrays import Array
from formulastan.design.transforms import MAX_SEQUENCE_LENGTH
from formulastan.errors import PriorError, UnsupportedError, error_context, suggest_name
from formulastan.formula.evaluate import STAN_FUNCTIONS, evaluate
from formulastan.formula.parser import parse
from formulastan.formula.syntax import Call, Literal, Name, Node, find_names
from formulastan.intervals import REAL, Interval
from formulastan.priors import distribution_specs
from formulastan.priors.distribution_specs import DISTRIBUTION_SPECS
from formulastan.priors.scope import PriorScope
from formulastan.priors.shrinkage import SHRINKAGE_PRIORS, Shrinkage, parse_shrinkage
from formulastan.validation import validate_choice

MULTIVARIATE_PRIORS = {"lkj_corr_cholesky": "correlations", "dirichlet": "a simplex"}
_STAN_ONLY_DISTRIBUTIONS = (
    "multi_normal multi_normal_cholesky multi_normal_prec multi_student_t von_mises"
)


def _repeat(x: Any, times: Any) -> Any:
    if np.size(x) * times > MAX_SEQUENCE_LENGTH:
        raise ValueError(f"it makes up to {MAX_SEQUENCE_LENGTH:,} numbers here")
    return np.tile(x, int(times))


_PRIOR_FUNCTIONS = {**STAN_FUNCTIONS, "c": lambda *values: np.hstack(values), "rep": _repeat}


@dataclass(frozen=True)
class Prior:
    """The prior of one parameter: flat, constant, or a distribution truncated to `bounds`."""

    distribution: str = ""
    argument_nodes: tuple[Node, ...] = ()
    """The arguments as expressions of Stan variables."""
    arguments: tuple[float, ...] | None = ()
    """Their values, with hyperparameters at typical values. None if only Stan can evaluate it."""
    hyperparameters: frozenset[str] = frozenset()
    """The names of the parameters that the arguments depend on."""
    constant: float | None = None
    bounds: Interval = REAL
    truncation: Interval = REAL
    """The bounds that are tighter than the distribution's support."""
    is_joint: bool = False
    """Whether the prior applies only to a whole vector, not elementwise."""
    shrinkage: Shrinkage | None = None
    """If set, Stan uses it, and `distribution` is only a proxy for the Laplace approximation."""

    @classmethod
    def from_text(cls, text: str, scope: PriorScope, bounds: Interval) -> Self:
        if not bounds.lower < bounds.upper:
            raise PriorError(f"lb must be below ub; the bounds {bounds} leave no values.")
        if not text:
            return cls(bounds=bounds)
        call = parse(text)
        if not isinstance(call, Call) or call.is_operator:
            raise PriorError("A prior is a distribution such as normal(0, 1).", call.span)
        user_densities = [
            name[:-5]
            for name in scope.stanvars.list_declared_names("functions")
            if name.endswith("_lpdf")
        ]
        known_names = [
            *DISTRIBUTION_SPECS,
            "constant",
            *MULTIVARIATE_PRIORS,
            *_STAN_ONLY_DISTRIBUTIONS.split(),
            *user_densities,
        ]
        with error_context(call.span):
            if call.function == "lasso":
                hint = "Use horseshoe() or R2D2()."
                raise UnsupportedError("lasso() is not supported, here or in brms.", hint=hint)
            if (
                validate_choice(
                    call.function, [*known_names, *SHRINKAGE_PRIORS], "prior distribution"
                )
                in SHRINKAGE_PRIORS
            ):
                return cls._from_shrinkage_call(call, scope, bounds)
            if call.keywords:
                raise PriorError(f"{call.function}() takes its arguments without names.")
            if call.function == "constant" or call.function in MULTIVARIATE_PRIORS:
                return cls._from_numeric_call(call, scope, bounds)
            return cls._from_distribution_call(call, scope, bounds)

    @classmethod
    def _from_shrinkage_call(cls, call: Call, scope: PriorScope, bounds: Interval) -> Self:
        names = {"T": True, "F": False, **scope.data}
        arguments = [evaluate(node, names, _PRIOR_FUNCTIONS) for node in call.arguments]
        keywords = {key: evaluate(node, names, _PRIOR_FUNCTIONS) for key, node in call.keywords}
        shrinkage = parse_shrinkage(call.function, arguments, keywords)
        scale = max(
            value for name, value in scope.constants.items() if name.startswith("linear_scale")
        )
        hyperparameters = frozenset({"shrunk_scales"})
        return cls(
            "student_t", (), (3, 0, scale), hyperparameters, bounds=bounds, shrinkage=shrinkage
        )

    @classmethod
    def _from_numeric_call(cls, call: Call, scope: PriorScope, bounds: Interval) -> Self:
        values = (_evaluate_finite(node, scope.data) for node in call.arguments)
        numbers = tuple(np.hstack([[], *values]).tolist())
        if call.function == "constant":
            if len(numbers) != 1 or not bounds.contains(numbers[0]):
                raise PriorError(f"constant() takes one number, within {bounds}.")
            return cls(constant=numbers[0], bounds=bounds)
        if min(numbers, default=0) <= 0 or (call.function != "dirichlet" and len(numbers) > 1):
            raise PriorError(f"The arguments of {call} are out of range.")
        return cls(call.function, tuple(map(Literal, numbers)), numbers)

    @classmethod
    def _from_distribution_call(cls, call: Call, scope: PriorScope, bounds: Interval) -> Self:
        argument_nodes = tuple(_translate_argument(node, scope) for node in call.arguments)
        used_names = {name.text for name in find_names(call)}
        typical_values = {
            name: parameter.typical_value for name, parameter in scope.parameters.items()
        }
        hyperparameters = frozenset(name.text for name in find_names(*argument_nodes)) - {
            *scope.data
        }
        is_joint = call.function not in DISTRIBUTION_SPECS or any(
            np.ndim(scope.data.get(name, 0)) for name in used_names
        )
        prior = cls(
            call.function, argument_nodes, None, hyperparameters, None, bounds, bounds, is_joint
        )
        if (spec := DISTRIBUTION_SPECS.get(call.function)) is None:
            return prior
        spec.check_argument_count(call.function, len(argument_nodes))
        arguments_by_name = dict(zip(spec.parameters, call.arguments, strict=True))
        lower, upper = (
            _evaluate_support_bound(arguments_by_name.get(bound, parse(bound)), scope)
            if bound
            else default
            for bound, default in ((spec.lower, -math.inf), (spec.upper, math.inf))
        )
        # Stan samples badly where the density drops to zero inside the declared bounds.
        support = Interval(lower, upper)
        prior = replace(
            prior, bounds=bounds & support, truncation=bounds.drop_implied_bounds(support)
        )
        if is_joint or used_names & {*scope.user_variables}:
            return prior
        arguments = tuple(
            float(_evaluate_finite(node, typical_values | scope.data)) for node in call.arguments
        )
        prior = replace(prior, arguments=arguments)
        if not np.less(*prior._frozen_distribution.support()) and not hyperparameters:
            raise PriorError(f"The arguments of {call} are out of range.")
        if not prior.bounds.lower < prior.bounds.upper or not np.isfinite(prior.log_mass):
            raise PriorError(f"This prior gives no probability to the bounds, {bounds}.")
        return prior if np.isfinite(prior.compute_median()) else replace(prior, arguments=None)

    @property
    def is_free(self) -> bool:
        return self.constant is None

    @property
    def is_truncated(self) -> bool:
        return self.truncation != REAL

    @property
    def is_improper(self) -> bool:
        is_bounded = math.isfinite(self.bounds.upper - self.bounds.lower)
        return self.is_free and not self.distribution and not is_bounded

    @property
    def has_numpy_density(self) -> bool:
        """Whether the density can be evaluated in NumPy, and not only in Stan."""
        return self.distribution in DISTRIBUTION_SPECS and self.arguments is not None

    @property
    def _frozen_distribution(self) -> Any:
        return _freeze_distribution(self.distribution, self.arguments)

    @cached_property
    def log_mass(self) -> float:
        """The log probability within the bounds, or 0 if it is not a known constant."""
        if not self.has_numpy_density or not self.is_truncated or self.hyperparameters:
            return 0.0
        lower_area, upper_area, _ = distribution_specs.compute_tail_areas(
            self._frozen_distribution, self.bounds
        )
        with np.errstate(all="ignore"):
            return float(np.log(upper_area - lower_area))

    def compute_log_density(self, values: Array) -> Array:
        """Return the unnormalized log density, with Stan's Jacobian, at constrained `values`."""
        log_density = self._frozen_distribution.logpdf(values) if self.has_numpy_density else 0.0
        return np.asarray(log_density + self.bounds.compute_log_jacobian(values))

    def compute_median(self) -> float:
        return float(
            distribution_specs.compute_truncated_median(self._frozen_distribution, self.bounds)
        )

    def compute_quantiles(self, probabilities: Array) -> Array:
        frozen = self._frozen_distribution
        lower_area, upper_area, quantile = distribution_specs.compute_tail_areas(
            frozen, self.bounds
        )
        fractions = 1 - probabilities if quantile == frozen.isf else probabilities
        return np.asarray(quantile(lower_area + fractions * (upper_area - lower_area)))

    def sample(self, rng: np.random.Generator, count: int, names: Mapping[str, Any] = {}) -> Array:
        """Return `count` draws. `names` holds the draws of any hyperparameters, and the data."""
        frozen = self._frozen_distribution
        if self.hyperparameters:
            frozen = DISTRIBUTION_SPECS[self.distribution].freeze(
                [evaluate(node, names) for node in self.argument_nodes]
            )
        return distribution_specs.sample_truncated(frozen, self.bounds, rng, count)


@cache
def _freeze_distribution(distribution: str, arguments: tuple[float, ...]) -> Any:
    return DISTRIBUTION_SPECS[distribution].freeze(arguments)


def _translate_argument(node: Node, scope: PriorScope) -> Node:
    """Replace parameter names by their Stan variables, and fold constant subexpressions."""
    names = [name.text for name in find_names(node)]
    if not isinstance(node, Name):
        if all(name in scope.data and not np.ndim(scope.data[name]) for name in names):
            if np.ndim(value := _evaluate_finite(node, scope.data)):
                raise UnsupportedError("Pass a vector to a prior as a stanvar.", node.span)
            return Literal(float(value))
        assert isinstance(node, Call)
        validate_choice(node.function, STAN_FUNCTIONS, "function in a prior")
        return node.with_children([_translate_argument(child, scope) for child in node.children])
    if node.text in (*scope.data, *scope.user_variables):
        return node
    if node.text in scope.parameters:
        return Name(scope.parameters[node.text].variable)
    known_names = [*scope.parameters, *scope.stanvars.data, *scope.user_variables]
    hint = "A prior may name a stanvar, or a param() or distributional parameter with one value."
    hint += f" {suggest_name(node.text, known_names) or ''}"
    raise PriorError(f"{node.text!r} is not defined.", node.span, hint.strip())


def _evaluate_support_bound(node: Node, scope: PriorScope) -> float:
    if any(name.text not in scope.data for name in find_names(node)) or np.ndim(
        value := _evaluate_finite(node, scope.data)
    ):
        hint = "A parameter from param() may have such a prior."
        raise UnsupportedError(
            f"The prior's support must be fixed, but it depends on {node}.", node.span, hint
        )
    return float(value)


def _evaluate_finite(node: Node, names: Mapping[str, Any]) -> Any:
    value = evaluate(node, names, _PRIOR_FUNCTIONS)
    if np.asarray(value).dtype.kind not in "if" or not np.isfinite(value).all():
        raise PriorError(f"A prior's arguments must be finite numbers; got {node}.")
    return value
