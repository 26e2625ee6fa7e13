"""A likelihood that calls the user's Stan function, both in the program and from NumPy."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from formulastan.arrays import Array
from formulastan.errors import ArgumentError, DataError, UnsupportedError, suggest_name
from formulastan.families.distributions import DISTRIBUTIONS
from formulastan.families.likelihood import EvaluationContext, Likelihood
from formulastan.families.links import parse_expression
from formulastan.formula.evaluate import STAN_FUNCTIONS, evaluate
from formulastan.formula.syntax import Name, find_names
from formulastan.intervals import REAL
from formulastan.priors import distribution_specs
from formulastan.priors.distribution_specs import DISTRIBUTION_SPECS
from formulastan.user_stan.functions import StanArgument, StanFunction
from formulastan.user_stan.stanvars import Stanvars

UserFunction = str | Callable[..., Any] | None
"""An expression or a Python function of the parameters and the extra arguments."""


@dataclass(frozen=True)
class ExtraArgument:
    """An argument of the density that follows its parameters."""

    user_name: str
    """The name by which the user's `mean` and `generator` refer to it."""
    name: str
    is_per_row: bool
    is_integer: bool = False


@dataclass(frozen=True)
class CustomDensity(Likelihood):
    """The likelihood of a `custom_family`."""

    template = "likelihoods/custom_density.stan.jinja"
    skip_if_zero = ()
    name: str
    dpars: tuple[str, ...]
    extra_arguments: tuple[ExtraArgument, ...]
    is_discrete: bool
    loop: bool
    mean_function: UserFunction = None
    generator_function: UserFunction = None
    stanvars: Stanvars = field(default_factory=Stanvars)

    @property
    def supports_weights(self) -> bool:
        return self.loop

    @property
    def function_name(self) -> str:
        """The Stan function's name. It is validated on use, since `get_prior` does not need it."""
        name = f"{self.name}_{'lpmf' if self.is_discrete else 'lpdf'}"
        if name not in (functions := self.stanvars.list_declared_names("functions")):
            message = f"The {self.name} family needs the Stan function {name}."
            default_hint = "Pass it in stanvars=stanvar(scode=..., block='functions')."
            raise ArgumentError(message, hint=suggest_name(name, functions) or default_hint)
        return name

    @property
    def dependencies(self) -> tuple[str, ...]:
        return *self.dpars, *(extra.name for extra in self.extra_arguments)

    @property
    def mean_dependencies(self) -> tuple[str, ...]:
        return tuple(self._map_arguments(self.mean_function, "mean").values())

    @property
    def sample_dependencies(self) -> tuple[str, ...]:
        return tuple(self._map_arguments(self.generator_function, "generator").values())

    @property
    def stan_variables(self) -> dict[str, str]:
        data = self.stanvars.data
        names = (extra.name for extra in self.extra_arguments if not extra.is_per_row)
        return {
            name: "data " * (name in data) + self.stanvars.get_argument_type(name) for name in names
        }

    def build_stan_columns(
        self, arrays: Mapping[str, Array], category_count: int
    ) -> dict[str, Any]:
        integer_names = ["y"] * self.is_discrete + [
            extra.name for extra in self.extra_arguments if extra.is_integer
        ]
        return {
            name: array.astype(int) if name in integer_names else array
            for name, array in arrays.items()
        }

    def compute_log_density(self, context: EvaluationContext) -> Array:
        arguments = (self._get_value(name, context) for name in ("y", *self.dependencies))
        return self.build_stan_function(self.function_name, tuple(context.links))(*arguments)

    def compute_mean(self, context: EvaluationContext) -> Array:
        result = self._call_user_function(self.mean_function, "mean", context, STAN_FUNCTIONS)
        return np.atleast_2d(np.asarray(result, dtype=float))

    def sample(
        self, context: EvaluationContext, rng: np.random.Generator, shape: tuple[int, int]
    ) -> Array:
        names = (
            *DISTRIBUTION_SPECS,
            *(name for name, distribution in DISTRIBUTIONS.items() if distribution.sample),
        )
        generators = {
            f"{name}_rng": partial(_sample_distribution, name, rng, shape) for name in names
        }
        functions = {**STAN_FUNCTIONS, **generators}
        draws = np.asarray(
            self._call_user_function(
                self.generator_function, "generator", context, functions, shape, rng
            )
        )
        if draws.shape != shape:
            raise DataError(
                f"custom_family(): the generator gave the shape {draws.shape}, and not {shape}."
            )
        return draws

    def enumerate_outcomes(self, context: EvaluationContext) -> Iterator[tuple[Any, Array]]:
        raise UnsupportedError("Expected utilities are not supported for a custom family.")

    def build_stan_function(self, function: str, predicted: tuple[str, ...] = ()) -> StanFunction:
        """Wrap the Stan `function` for NumPy. Without `loop`, each row is a vector of length 1."""
        stan_types = (
            ("int", "real", "real") if self.loop else ("array[] int", "vector", "array[] real")
        )
        integers, reals, vreals = map(StanArgument, stan_types)
        arguments = [integers if self.is_discrete else reals]
        arguments += [reals if name in predicted else StanArgument("real") for name in self.dpars]
        for extra in self.extra_arguments:
            if extra.is_per_row:
                is_vreal = extra.name.startswith("vreal")
                arguments.append(integers if extra.is_integer else vreals if is_vreal else reals)
            else:
                is_parameter = extra.name not in self.stanvars.data
                arguments.append(
                    StanArgument(self.stanvars.get_argument_type(extra.name), varies=is_parameter)
                )
        return StanFunction(function, tuple(arguments), self.stanvars)

    def _get_value(self, name: str, context: EvaluationContext) -> Any:
        data = self.stanvars.data
        return data[name] if name in data else context.evaluate(Name(name))

    def _map_arguments(self, user_function: UserFunction, argument_name: str) -> dict[str, str]:
        """Map each name that `user_function` uses to its name in the likelihood."""
        if user_function is None:
            hint = (
                f"Give custom_family() a {argument_name}. "
                "A Python function is not saved with a fit."
            )
            raise UnsupportedError(f"The {self.name} family has no {argument_name}.", hint=hint)
        internal_names = {name: name for name in self.dpars} | {
            extra.user_name: extra.name for extra in self.extra_arguments
        }
        if isinstance(user_function, str):
            return {
                node.text: internal_names[node.text]
                for node in find_names(parse_expression(user_function))
                if node.text in internal_names
            }
        parameters = inspect.signature(user_function).parameters
        has_var_keyword = any(
            parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()
        )
        return {
            name: internal_name
            for name, internal_name in internal_names.items()
            if has_var_keyword or name in parameters
        }

    def _call_user_function(
        self,
        user_function: UserFunction,
        argument_name: str,
        context: EvaluationContext,
        functions: Any,
        shape: Any = None,
        *rng: Any,
    ) -> Any:
        name_map = self._map_arguments(user_function, argument_name)
        arguments = {
            name: self._get_value(internal_name, context)
            for name, internal_name in name_map.items()
        }
        if isinstance(user_function, str):
            return evaluate(parse_expression(user_function), arguments, functions)
        assert callable(user_function)
        for extra in (
            extra
            for extra in self.extra_arguments
            if extra.is_integer and extra.user_name in arguments
        ):
            arguments[extra.user_name] = arguments[extra.user_name].astype(int)
        if shape:  # Broadcast, so that NumPy's generators return one value per draw and row.
            varying = (
                name
                for name, internal_name in name_map.items()
                if internal_name not in self.stanvars.data
            )
            arguments |= {name: np.broadcast_to(arguments[name], shape) for name in varying}
        return user_function(*rng, **arguments)


def _sample_distribution(
    name: str, rng: np.random.Generator, shape: tuple[int, int], *arguments: Any
) -> Any:
    if name in DISTRIBUTION_SPECS:
        return distribution_specs.sample_truncated(
            DISTRIBUTION_SPECS[name].freeze(arguments), REAL, rng, shape
        )
    draw = DISTRIBUTIONS[name].sample
    assert draw is not None
    return draw(rng, *(np.broadcast_to(extra, shape) for extra in arguments))
