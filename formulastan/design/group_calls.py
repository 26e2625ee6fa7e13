"""The grouping side of a group-level term: `g`, `a/b`, `gr(g, ...)` or `mm(g1, g2, ...)`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

from formulastan.errors import FormulaError, error_context
from formulastan.formula.algebra import expand_terms
from formulastan.formula.syntax import (
    Call,
    Literal,
    Name,
    Node,
    drop_null_argument,
    format_r_number,
    is_call,
)
from formulastan.validation import validate_bool, validate_choice

_OPTIONS = {"gr": "by cor id pw cov dist", "mm": "weights scale by cor id pw cov dist"}


@dataclass(frozen=True)
class GroupCall:
    """A parsed grouping factor. The options are named after the arguments of `gr` and `mm`."""

    members: tuple[tuple[Name, ...], ...]
    """The grouping columns of each membership. Only `mm` has more than one."""
    weights: Node | None = None
    scale: bool = True
    by: Node | None = None
    cor: bool = True
    id: str | None = None
    pw: Node | None = None
    cov: Name | None = None
    dist: str = "gaussian"

    @classmethod
    def parse_all(cls, rhs: Node) -> Iterator[Self]:
        """Yield each grouping factor in `rhs`: `a:b` is one, and `a/b` is `a` and `a:b`."""
        if not (terms := expand_terms(rhs).terms):
            raise FormulaError(f"A grouping column must follow the bar; got {rhs}.", rhs.span)
        for first, *remaining in terms:
            if is_call(first, *_OPTIONS) and not remaining:
                yield cls._parse_call(first)
            else:
                yield cls((_parse_columns(first, *remaining),))

    @classmethod
    def _parse_call(cls, call: Call) -> Self:
        is_single = call.function == "gr"
        if len(call.arguments) != 1 if is_single else len(call.arguments) < 2:
            expected = "one group" if is_single else "two or more groups"
            raise FormulaError(
                f"{call.function}() takes {expected}, then options by name.", call.span
            )
        options = {}
        for key, node in call.keywords:
            with error_context(node.span):
                validate_choice(
                    key, _OPTIONS[call.function].split(), f"argument of {call.function}()"
                )
                if drop_null_argument(node):
                    options[key] = _parse_option(key, node)
        return cls(tuple(map(_parse_columns, call.arguments)), **options)

    def split_by_member(self, option: Node) -> tuple[Node, ...]:
        """Split `option`, such as `cbind(w1, w2)`, into one expression per membership."""
        if len(self.members) == 1:
            return (option,)
        if not is_call(option, "cbind", "mmc") or len(option.children) != len(self.members):
            raise FormulaError(
                f"{option} needs a column for each of the {len(self.members)} groups of mm().",
                option.span,
                "Join them with cbind(), or with mmc() before the bar.",
            )
        return option.children


def strip_non_columns(node: Node) -> Node:
    """Remove the names that are not columns, such as IDs and matrices, from a group-level term."""
    if not is_call(node, "|", "||"):
        return node
    lhs, rhs = node.arguments
    lhs = lhs.arguments[0] if is_call(lhs, "|") else lhs
    return node.with_children([lhs, _drop_non_column_options(rhs)])


def format_id(node: Node) -> str:
    """Normalize an ID, so that `| 1 |`, `id = 1` and `id = "1"` are equal."""
    value = node.value if isinstance(node, Literal) else str(node)
    return format_r_number(value) if isinstance(value, float) else str(value)


def _drop_non_column_options(node: Node) -> Node:
    if is_call(node, *_OPTIONS):
        column_options = (pair for pair in node.keywords if pair[0] in ("weights", "by", "pw"))
        return replace(node, keywords=tuple(column_options))
    if isinstance(node, Call):
        return node.with_children([_drop_non_column_options(child) for child in node.children])
    return node


def _parse_columns(*nodes: Node) -> tuple[Name, ...]:
    columns: list[Name] = []
    for node in nodes:
        if is_call(node, ":"):
            columns += _parse_columns(*node.arguments)
        elif isinstance(node, Name):
            columns.append(node)
        else:
            hint = "Grouping columns are always treated as factors. gr() and mm() cannot be nested."
            message = f"A grouping factor must be columns joined by ':' or '/'; got {node}."
            raise FormulaError(message, node.span, hint)
    return tuple(columns)


def _parse_option(key: str, node: Node) -> Any:
    value = node.value if isinstance(node, Literal) else str(node)
    match key:
        case "cor" | "scale":
            return validate_bool(key, value)
        case "dist":
            return validate_choice(
                value, ["gaussian", "student"], "distribution of group-level effects"
            )
        case "id":
            return format_id(node)
        case "cov" if not isinstance(node, Name):
            raise FormulaError(f"gr(): cov must be the name of a matrix in data2; got {node}.")
    return node
