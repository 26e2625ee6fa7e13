"""Validation of the arguments of public functions."""

import functools
import inspect
import numbers
import re
from annotationlib import Format
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from formulastan.errors import ArgumentError, UnsupportedError, suggest_name


def get_signature(function: Callable[..., object]) -> inspect.Signature:
    """Return the signature with annotations as strings, so that lazy imports stay unresolved."""
    return inspect.signature(function, annotation_format=Format.STRING)


def get_keyword_names(function: Callable[..., object]) -> list[str] | None:
    """Return the parameter names, with the keys of `**name: Unpack[SomeTypedDict]`.

    The result is None if `function` accepts any keyword.
    """
    names = []
    for name, parameter in get_signature(function).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            if not (match := re.fullmatch(r"Unpack\[(\w+)\]", str(parameter.annotation))):
                return None
            options = inspect.unwrap(function).__globals__[match[1]]
            names += sorted(options.__optional_keys__ | options.__required_keys__)
        elif parameter.kind is not parameter.VAR_POSITIONAL and name != "self":
            names.append(name)
    return names


def validate_call[**P, T](
    unsupported_names: str = "", renamed: Mapping[str, str] = frozendict()
) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Make a function raise `ArgumentError` for a call that does not match its signature.

    `unsupported_names` lists, separated by spaces, brms's arguments that raise `UnsupportedError`.
    `renamed` maps a keyword that users may expect to the parameter that the error recommends.
    """

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        @functools.cache  # On the first call, since most decorated functions are never called.
        def inspect_function() -> tuple[inspect.Signature, list[str] | None]:
            return get_signature(function), get_keyword_names(function)

        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> T:
            (signature, keyword_names), unsupported = inspect_function(), unsupported_names.split()
            for key in kwargs:
                if key in renamed:
                    message = f"{function.__name__}(): use `{renamed[key]}` instead of `{key}`."
                    raise ArgumentError(message)
                if keyword_names is not None or key in unsupported:
                    validate_choice(
                        key, keyword_names or (), f"argument of {function.__name__}()", unsupported
                    )
            try:
                signature.bind(*args, **kwargs)
            except TypeError as error:
                raise ArgumentError(f"{function.__name__}(): {error}.") from None
            return function(*args, **kwargs)

        return call

    return decorate


def validate_choice(
    name: object,
    choices: Collection[str],
    description: str,
    unsupported_names: Collection[str] = (),
) -> str:
    """Return `name` if it is in `choices`. One in `unsupported_names` raises `UnsupportedError`."""
    if isinstance(name, str) and name in choices:
        return name
    if isinstance(name, str) and name in unsupported_names:
        raise UnsupportedError(f"The {description} {name!r} is not supported.")
    raise ArgumentError(f"{name!r} is not a known {description}.", hint=suggest_name(name, choices))


def is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def validate_integer(name: str, value: Any, minimum: int = 1, maximum: int = 2**31 - 1) -> int:
    """Return `value` as an int within the inclusive bounds. As in R, 2000.0 is accepted."""
    if is_number(value) and minimum <= value <= maximum and value == int(value):
        return int(value)
    raise ArgumentError(
        f"{name} must be a whole number from {minimum} to {maximum:,}, not {value!r}."
    )


def validate_number(name: str, value: Any, lower: float, upper: float) -> float:
    """Return `value` as a float strictly between `lower` and `upper`."""
    if is_number(value) and lower < value < upper:
        return float(value)
    raise ArgumentError(f"{name} must be a number above {lower} and below {upper}, not {value!r}.")


def validate_bool(name: str, value: object) -> bool:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    raise ArgumentError(f"{name} must be True or False, not {value!r}.")


def validate_mapping(name: str, value: object, example: str) -> dict[str, Any]:
    """Return the mapping `value` as a dict, which is empty for None or an empty list."""
    if value is None or (isinstance(value, list) and not value):  # R's list() has no names.
        return {}
    if not isinstance(value, Mapping):
        raise ArgumentError(
            f"{name} must be a dict, such as {example}; got {type(value).__name__}."
        )
    return dict(value)
