"""Bind the arguments of an R call to parameters, with R's argument matching rules."""

from collections.abc import Sequence
from dataclasses import dataclass

from formulastan.errors import UnsupportedError
from formulastan.formula.syntax import EMPTY, Call, Node


@dataclass
class BoundArguments:
    """The arguments of one call. A translation rule pops each argument that it handles."""

    named: dict[str, Node]
    """Arguments by full parameter name, in source order, including those that `...` matched."""
    unnamed: list[Node]
    """Unnamed arguments that `...` matched."""
    function_name: str

    def pop_required(self, name: str) -> Node:
        """Remove and return the required argument `name`."""
        if name not in self.named:
            raise UnsupportedError(f"{self.function_name}() requires the argument {name!r}.")
        return self.named.pop(name)

    def reject_remaining(self) -> None:
        """Raise an error if any argument has not been popped."""
        self.reject_named()
        self.reject_unnamed()

    def reject_named(self) -> None:
        for name in self.named:
            raise UnsupportedError(
                f"The argument {name!r} of {self.function_name}() is not supported."
            )

    def reject_unnamed(self) -> None:
        if self.unnamed:
            raise UnsupportedError(f"{self.function_name}() has too many unnamed arguments.")


def get_start_offset(node: Node) -> int:
    """Return the source offset of `node`, as a key for sorting arguments in source order."""
    return node.span.start if node.span else 0


def bind_arguments(call: Call, parameters: Sequence[str] | str) -> BoundArguments:
    """Bind the arguments of `call` by exact name, then by prefix, then by position.

    `parameters` is a sequence or a space-separated string. Parameters after `...` match only by
    exact name.
    """
    parameter_names = parameters.split() if isinstance(parameters, str) else list(parameters)
    keyword_names = [key for key, _ in call.keywords]
    leading = (
        parameter_names[: parameter_names.index("...")]
        if "..." in parameter_names
        else parameter_names
    )
    unbound = [name for name in leading if name not in keyword_names]
    named: dict[str, Node] = {}
    for key, value in call.keywords:
        candidates = (
            [] if key in parameter_names else [name for name in unbound if name.startswith(key)]
        )
        if candidates[1:]:
            raise UnsupportedError(
                f"{call.function}(): the argument name {key!r} is ambiguous; "
                f"it matches {' and '.join(map(repr, candidates))}."
            )
        if (name := candidates[0] if candidates else key) in named:
            raise UnsupportedError(f"The argument {name!r} of {call.function}() is given twice.")
        named[name] = value
    unbound = [name for name in unbound if name not in named]
    named.update(zip(unbound, call.arguments, strict=False))
    in_source_order = sorted(named.items(), key=lambda pair: get_start_offset(pair[1]))
    arguments = BoundArguments(
        {name: value for name, value in in_source_order if value is not EMPTY},
        [value for value in call.arguments[len(unbound) :] if value is not EMPTY],
        call.function,
    )
    if "..." not in parameter_names:
        unknown = {
            name: value for name, value in arguments.named.items() if name not in parameter_names
        }
        BoundArguments(unknown, arguments.unnamed, call.function).reject_remaining()
    return arguments
