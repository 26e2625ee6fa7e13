"""The syntax tree. As in R, an operator is a call, and so is a pair of parentheses."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any, TypeGuard

from formulastan.errors import FormulaError, Span, suggest_name

_SYNTACTIC_NAME = re.compile(r"([^\W\d_]|\.(?!\d))[\w.]*")
_RESERVED_NAMES = {"TRUE", "FALSE", "NULL", "NA", "Inf"}
_UNSPACED_OPERATORS = {"^", ":", "::", "/", "$", "%%", "%/%"}
_BRACKETS = {"(": ")", "{": "}", "[": "]", "[[": "]]", "()": ")"}


@dataclass(frozen=True)
class Name:
    """A variable name."""

    text: str
    span: Span | None = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        return self.text if _SYNTACTIC_NAME.fullmatch(self.text or ".") else f"`{self.text}`"


@dataclass(frozen=True)
class Literal:
    """A number, string, boolean or NULL, or a value computed from the training data."""

    value: Any
    span: Span | None = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        match self.value:
            case None:
                return "NULL"
            case bool():
                return str(self.value).upper()
            case str():
                return f'"{self.value}"'
        return format_r_number(self.value)


@dataclass(frozen=True)
class Call:
    """A call of a function, operator or bracket."""

    function: str
    arguments: tuple[Node, ...] = ()
    keywords: tuple[tuple[str, Node], ...] = ()
    span: Span | None = field(default=None, compare=False, repr=False)
    package: str = field(default="", repr=False)
    """A namespace prefix such as "splines::". It affects only the names of coefficients."""

    @property
    def is_operator(self) -> bool:
        """Whether `function` is an operator or a bracket. A name in backticks is a function."""
        return not _SYNTACTIC_NAME.match(self.function) and not self.function.startswith("`")

    @property
    def children(self) -> tuple[Node, ...]:
        return (*self.arguments, *(value for _, value in self.keywords))

    def with_children(self, children: list[Node]) -> Call:
        """Return a copy with `children` as its positional arguments, then its keyword values."""
        positional_count = len(self.arguments)
        keywords = zip((key for key, _ in self.keywords), children[positional_count:], strict=True)
        return replace(self, arguments=tuple(children[:positional_count]), keywords=tuple(keywords))

    def bind(self, *parameters: str) -> dict[str, Node]:
        """Match arguments as `bind_optional` does, but require the first parameter."""
        bound = self.bind_optional(*parameters)
        if parameters[0] not in bound:
            raise FormulaError(f"{self.function}() needs an argument.", self.span)
        return bound

    def bind_optional(self, *parameters: str) -> dict[str, Node]:
        """Match arguments to parameters as R does: by name first, then by position."""
        bound = dict(self.keywords)
        for key, value in self.keywords:
            if key not in parameters:
                message = f"{self.function}() has no argument {key!r}."
                raise FormulaError(message, value.span, suggest_name(key, parameters))
        unbound = [parameter for parameter in parameters if parameter not in bound]
        if len(self.arguments) > len(unbound):
            raise FormulaError(f"{self.function}() has too many arguments.", self.span)
        return bound | dict(zip(unbound, self.arguments, strict=False))

    def __str__(self) -> str:
        """Format the call as R does, which determines the names of coefficients."""
        arguments = [str(argument) for argument in self.arguments]
        if self.function in _BRACKETS:
            return _format_brackets(self.function, arguments)
        if not self.is_operator:
            arguments += [f"{key} = {value}" for key, value in self.keywords]
            return f"{self.package}{self.function}({', '.join(arguments)})"
        if len(arguments) == 1:
            return self.function + arguments[0]
        space = "" if self.function in _UNSPACED_OPERATORS else " "
        return f"{space}{self.function}{space}".join(arguments)


Node = Name | Literal | Call

EMPTY = Name("")
"""An omitted argument, as in `d[1, ]`."""


def is_call(node: Node, *functions: str) -> TypeGuard[Call]:
    return isinstance(node, Call) and node.function in functions


def drop_null_argument(node: Node | None) -> Node | None:
    """Return `node`, or None if it is NA or NULL, which mark an omitted argument in R."""
    is_absent = isinstance(node, Literal) and (node.value is None or node.value != node.value)
    return None if is_absent else node


def walk(node: Node) -> Iterator[Node]:
    """Yield `node` and its descendants in pre-order."""
    yield node
    if isinstance(node, Call):
        for child in node.children:
            yield from walk(child)


def find_names(*nodes: Node) -> list[Name]:
    """Return the unique variable names in `nodes`, in order of appearance."""
    names = (part for node in nodes for part in walk(node) if isinstance(part, Name))
    return list(dict.fromkeys(names))


def substitute(node: Node, replacements: Mapping[str, Node]) -> Node:
    """Replace each variable whose name is a key of `replacements`."""
    if isinstance(node, Call):
        return node.with_children([substitute(child, replacements) for child in node.children])
    return replacements.get(node.text, node) if isinstance(node, Name) else node


def unparse(node: Node) -> str:
    """Return source text that parses to an identical tree. `str` rounds numbers, as R does."""
    match node:
        case Name(text):
            is_syntactic = _SYNTACTIC_NAME.fullmatch(text or ".") and text not in _RESERVED_NAMES
            return text if is_syntactic else _quote_text(text, "`")
        case Literal(str(text)):
            return _quote_text(text, '"')
        case Literal(float(number)) if math.isnan(number):
            return "NA"
        case Literal(float(number)):
            return repr(number).removesuffix(".0").replace("inf", "Inf")
        case Literal():
            return str(node)
    assert isinstance(node, Call)
    parts = [unparse(argument) for argument in node.arguments]
    parts += [f"{unparse(Name(key))} = {unparse(value)}" for key, value in node.keywords]
    if node.function in _BRACKETS:
        return _format_brackets(node.function, parts)
    if not node.is_operator:
        return f"{node.package}{node.function}({', '.join(parts)})"
    space = "" if node.function in ("^", ":", "$") else " "
    return f"{space}{node.function}{space}".join(parts) if parts[1:] else node.function + parts[0]


def _format_brackets(opening: str, parts: list[str]) -> str:
    if opening == "(":
        return f"({parts[0]})"
    if opening == "{":
        return f"{{{'; '.join(parts)}}}"
    return parts[0] + opening.rstrip(")") + ", ".join(parts[1:]) + _BRACKETS[opening]


def _quote_text(text: str, quote: str) -> str:
    return quote + text.replace("\\", "\\\\").replace(quote, "\\" + quote) + quote


def format_r_number(number: float) -> str:
    """Format `number` as R does: up to 15 digits, with an exponent only if that is shorter."""
    if 1e-3 <= abs(number) <= 1e4:  # Fast path: an exponent is never shorter in this range.
        return f"{number:.15g}"
    decimal = Decimal(f"{number + 0.0:.15g}").normalize()
    if not decimal.is_finite():
        return str(decimal).removesuffix("inity")
    scientific = f"{number:.{len(decimal.as_tuple().digits) - 1}e}"
    return min(f"{decimal:f}", scientific, key=len)
