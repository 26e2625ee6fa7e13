"""Call a Stan function on NumPy arrays, so that it needs no implementation in Python."""

import atexit
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from formulastan.arrays import Array
from formulastan.backends.stan_source import USER_CODE_MARKER, normalize_densities
from formulastan.backends.stanli_backend import create_function
from formulastan.errors import DataError
from formulastan.formula.jinja_environment import get_jinja_environment
from formulastan.formula.stan_printer import format_stan_call
from formulastan.user_stan.checking import check_program
from formulastan.user_stan.stanvars import Stanvars

# stanli recompiles a function for each argument size, which is slow for large sizes.
_BATCH_SIZE = 1024


@dataclass(frozen=True)
class StanArgument:
    """A parameter of a Stan function."""

    type: str
    """The Stan type in the function's signature."""
    varies: bool = True
    """Whether its value differs between elements of the result. If not, it is passed whole."""


@dataclass(frozen=True, eq=False)
class StanFunction:
    """A built-in or user-defined Stan function that returns a scalar."""

    name: str
    arguments: tuple[StanArgument, ...]
    stanvars: Stanvars

    def check_compilation(self) -> None:
        """Compile the function, and raise `StanCodeError` if that fails."""
        self._compile_wrapper("each_element")

    def __call__(self, *values: Any) -> Array:
        """Evaluate elementwise. The result has the broadcast shape of the arguments that vary."""
        pairs = list(zip(self.arguments, values, strict=True))
        shape = np.broadcast_shapes(
            *(np.shape(value) for argument, value in pairs if argument.varies)
        )
        flat_values = [
            np.broadcast_to(_cast_argument(argument, value), shape).ravel()
            if argument.varies
            else value
            for argument, value in pairs
        ]
        size = int(np.prod(shape))
        result = np.empty(size)
        for start in range(0, size, _BATCH_SIZE):
            indices = np.arange(start, start + _BATCH_SIZE).clip(max=size - 1)
            batch = (
                value[indices] if argument.varies else value
                for argument, value in zip(self.arguments, flat_values, strict=True)
            )
            result[indices] = self._call_wrapper("each_element", _BATCH_SIZE, *batch)
        return result.reshape(shape)

    def _call_wrapper(self, wrapper: str, *values: Any) -> Any:
        try:
            return self._compile_wrapper(wrapper)(
                {f"x{index}": value for index, value in enumerate(values)}
            )
        except RuntimeError as error:
            raise DataError(f"{self.name}() rejected its arguments: {error}") from None

    def _compile_wrapper(self, wrapper: str) -> Any:
        template = get_jinja_environment().get_template(f"user/{wrapper}.stan.jinja")
        return _compile_function(
            template.render(function=self, call_text=format_stan_call), wrapper, self.stanvars
        )


class VectorizedStanFunction(StanFunction):
    """A Stan function whose arguments and result are vectors over all the rows."""

    def check_compilation(self) -> None:
        self._compile_wrapper("all_rows")

    def __call__(self, *values: Any) -> Array:
        pairs = list(zip(self.arguments, values, strict=True))
        shape = np.broadcast_shapes(
            *(np.shape(value) for argument, value in pairs if argument.varies)
        )
        result = np.empty(shape)
        for draw in np.ndindex(shape[:-1]):
            draw_values = (
                np.broadcast_to(_cast_argument(argument, value), shape)[draw]
                if argument.varies
                else value
                for argument, value in pairs
            )
            result[draw] = self._call_wrapper("all_rows", shape[-1], *draw_values)
        return result


def _cast_argument(argument: StanArgument, value: Any) -> Any:
    if not argument.type.endswith("int"):
        return np.asarray(value, dtype=float)
    if np.any(np.round(value) != value):
        raise DataError("A Stan function that takes whole numbers was given a fraction.")
    return np.asarray(value).astype(int)


@lru_cache
def _compile_function(program: str, name: str, stanvars: Stanvars) -> Any:
    check_program(program, stanvars)
    # Outside a model block, stanli drops every term of an unnormalized density.
    return create_function(f"{normalize_densities(program)}\n{USER_CODE_MARKER}", name)


# Free the functions before stanli is unloaded; otherwise each prints an error at exit.
atexit.register(_compile_function.cache_clear)
