"""Translate R expressions to Python. Unsupported code raises `UnsupportedError`."""

import ast
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

from formulastan.errors import Span, UnsupportedError, error_context
from formulastan.formula.syntax import Call, Literal, Name, Node, unparse
from formulastan.port.brms_exports import BRMS_EXPORTS, FAMILY_FUNCTIONS
from formulastan.port.python_ast import SymbolTable, make_call, make_call_from
from formulastan.port.r.vectors import format_number

DOTS = "..."
_ESTIMATES_TABLE = "estimates_table"
_CONSTANTS = {"T": True, "F": False, "pi": math.pi}
_MISSING_VALUE_NAMES = ("NaN", "NA_real_", "NA_integer_", "NA_character_")
_UNSUPPORTED_CONSTRUCTS = {
    "for": "A loop",
    "while": "A loop",
    "repeat": "A loop",
    "{": "A block in braces",
    "()": "A call of a computed function",
    **dict.fromkeys(("<-", "=", "<<-", ":="), "An assignment inside an expression"),
}


class StaticType(Enum):
    """The type of an R value, as far as it is known at translation time."""

    UNKNOWN = auto()
    NUMBER = auto()
    NUMBERS = auto()
    """A number or an array of numbers."""
    LOGICAL = auto()
    """Booleans that may be missing."""
    TEXT = auto()
    COLUMN = auto()
    VECTOR = auto()
    """Any other vector, such as a Python list, for which `+` is not arithmetic."""
    LIST = auto()
    TABLE = auto()
    FORMULA = auto()
    COMPONENT = auto()
    """A prior or another model component, which `+` combines."""
    COMPONENT_LIST = auto()
    PRIOR_TABLE = auto()
    FIT = auto()
    RESULT = auto()
    """A summary, a criterion or a hypothesis, whose members are attributes."""
    CONDITIONAL_EFFECTS = auto()
    """Conditional effects, which R prints as a plot."""
    ESTIMATES_LIST = auto()
    """Marginal means and their contrasts, from a specification such as `pairwise ~ a`."""
    INVISIBLE = auto()
    """A figure, or any other value that R does not print as text."""


class TableClass(Enum):
    """The R classes whose `[` differs from that of a data.frame."""

    TIBBLE = auto()
    MATRIX = auto()
    DATA_TABLE = auto()


@dataclass(frozen=True)
class Value:
    """A translated expression, with what is statically known about its value."""

    code: ast.expr
    type: StaticType = StaticType.UNKNOWN
    contrasts: Mapping[str, ast.expr] = field(default_factory=dict)
    """The contrasts of a table's factors, by column name. A single factor uses the key "".

    R stores contrasts on the factors, whereas our `brm` takes them as an argument.
    """
    formula_names: frozenset[str] | None = None
    """The names in the R formula code that produced it, or None unless all are in the script."""
    is_integer: bool | None = None
    """Whether R stores it as integers rather than doubles, or None if that is unknown."""
    table_class: TableClass | None = None


@dataclass
class SideEffects:
    """The variables that one statement reads and writes, and whether it samples or needs draws."""

    reads: dict[str, Span | None] = field(default_factory=dict)
    writes: list[str] = field(default_factory=list)
    comments: list[str] = field(default_factory=list)
    runs_sampler: bool = False
    needs_draws: bool = False


Rule = Callable[["Translator", Call], Value]


@dataclass
class Translator:
    """The translation state of a script, and the operations that translation rules share."""

    rules: Mapping[str, Rule]
    symbols: SymbolTable
    variables: dict[str, Value]
    """The variables that are defined at the current statement."""
    unported_lines: dict[str, int] = field(default_factory=dict)
    """For each variable, function or setting that an unported statement changed, its line."""
    saved_fit_paths: set[str] = field(default_factory=set)
    source_spans: dict[ast.AST, Span] = field(default_factory=dict)
    side_effects: SideEffects = field(default_factory=SideEffects)
    data_mask: str | None = None
    """The Python name of the table whose columns shadow variables, as inside `mutate`."""

    def translate(self, node: Node) -> Value:
        with error_context(node.span):
            match node:
                case Literal(float(number)) if _is_scientific_double(node, number):
                    value = Value(ast.Constant(number), StaticType.NUMBER)
                case Literal(constant):
                    value = self.make_constant(constant)
                case Name():
                    value = self._translate_name(node)
                case Call():
                    value = self._get_rule(node)(self, node)
        if node.span:
            self.source_spans[value.code] = node.span
        return value

    def to_python(self, node: Node) -> ast.expr:
        return self.translate(node).code

    def evaluate_bool(self, node: Node) -> bool:
        """Evaluate a Boolean option whose value must be known at translation time."""
        with self.use_data_mask(None):
            code = self.to_python(node)
        if not isinstance(code, ast.Constant) or not isinstance(code.value, bool):
            raise UnsupportedError(f"Expected a literal TRUE or FALSE; got `{node}`.")
        return code.value

    def make_constant(self, value: Any) -> Value:
        if not isinstance(value, float):
            static_type = {str: StaticType.TEXT, bool: StaticType.NUMBER}.get(
                type(value), StaticType.UNKNOWN
            )
            return Value(ast.Constant(value), static_type)
        if not math.isfinite(value) or value == math.pi:
            name = "nan" if math.isnan(value) else "pi" if value == math.pi else "inf"
            return Value(self.get_numpy_member(name), StaticType.NUMBER)
        is_integer = value.is_integer() and value < 1e15
        return Value(ast.Constant(int(value) if is_integer else value), StaticType.NUMBER)

    def read_variable(self, name: str, span: Span | None = None) -> Value:
        """Record a read of `name`. If the script never assigns it, the user must supply it."""
        if name not in self.side_effects.writes:
            self.side_effects.reads.setdefault(name, span)
        value = self.variables.get(name, Value(ast.Constant(None)))
        code = ast.Name(self.symbols.get_identifier(name))
        return (
            self.wrap_estimates(code) if unwrap_estimates(value.code) else replace(value, code=code)
        )

    def wrap_estimates(self, estimates: ast.expr) -> Value:
        """Return `Estimates` as a table, as R has them. `unwrap_estimates` recovers the object."""
        return Value(self.call_r(_ESTIMATES_TABLE, estimates), StaticType.TABLE)

    def read_setting(self, name: str) -> ast.expr | None:
        """Return the variable that holds an R option or the seed, or None if it is not set."""
        if (key := make_setting_key(name)) in self.unported_lines:
            raise UnsupportedError(
                f"The statement depends on line {self.unported_lines[key]}, "
                f"which sets {name} and is not ported."
            )
        return self.read_variable(key).code if key in self.variables else None

    def omit_argument(self, name: str, value: Node) -> None:
        """Add a comment that the argument `name` is omitted because it affects no result."""
        self.side_effects.comments.append(f"Not needed in Python: {name} = {unparse(value)}")

    def get_numpy_member(self, name: str) -> ast.expr:
        return ast.Attribute(self.symbols.get_import("numpy"), name)

    def call_r(self, name: str, /, *arguments: ast.expr, **keywords: ast.expr) -> ast.expr:
        """Build a call to the function `name` in `formulastan.port.r`."""
        function = ast.Attribute(self.symbols.get_import("formulastan.port", "r"), name)
        return make_call_from(function, arguments, keywords)

    def call_builtin(self, name: str, *arguments: ast.expr, **keywords: ast.expr) -> ast.expr:
        return make_call(self.symbols.get_import("builtins", name), *arguments, **keywords)

    @contextmanager
    def use_data_mask(self, mask_name: str | None) -> Iterator[None]:
        """Resolve names as columns of the table `mask_name`, or only as variables if it is None."""
        previous_mask, self.data_mask = self.data_mask, mask_name
        try:
            yield
        finally:
            self.data_mask = previous_mask

    def _translate_name(self, node: Name) -> Value:
        name = node.text
        if name in ("", DOTS, "_"):
            raise UnsupportedError(f"{name or 'An empty argument'} is not supported here.")
        if name in _MISSING_VALUE_NAMES:
            return self.make_constant(math.nan)
        is_defined = name in self.variables or name in self.unported_lines
        if self.data_mask:
            table, key = ast.Name(self.data_mask), ast.Constant(name)
            if name not in self.variables and name not in _CONSTANTS:
                return Value(ast.Subscript(table, key), StaticType.COLUMN)
            with self.use_data_mask(None):
                return Value(
                    make_call(ast.Attribute(table, "get"), key, self.to_python(node)),
                    StaticType.VECTOR,
                )
        if name in _CONSTANTS and not is_defined:
            return self.make_constant(_CONSTANTS[name])
        if name in FAMILY_FUNCTIONS and not is_defined:
            return self.translate(Call(name, span=node.span))
        return self.read_variable(name, node.span)

    def _get_rule(self, node: Call) -> Rule:
        name = node.function
        if (key := make_function_key(name)) in self.unported_lines:
            raise UnsupportedError(
                f"{name}() is a user-defined function, from line {self.unported_lines[key]}, "
                "which is not supported."
            )
        if name in self.rules:
            return self.rules[name]
        if name in _UNSUPPORTED_CONSTRUCTS or node.is_operator or name in BRMS_EXPORTS:
            description = f"The operator {name}" if node.is_operator else f"brms's {name}()"
            raise UnsupportedError(
                f"{_UNSUPPORTED_CONSTRUCTS.get(name, description)} is not supported."
            )
        raise UnsupportedError(f"{name!r} is not a known function.")


def unwrap_estimates(code: ast.expr) -> ast.expr | None:
    """Return the code of the `Estimates` of which `code` is the table, or None if it is not one."""
    match code:
        case ast.Call(ast.Attribute(attr=name), [estimates]) if name == _ESTIMATES_TABLE:
            return estimates
    return None


def _is_scientific_double(node: Node, number: float) -> bool:
    """R formats the double 100000 as "1e+05", but the integer in full, so it must stay a float."""
    has_suffix = node.span is not None and node.span.text.endswith("L")
    return math.isfinite(number) and not has_suffix and "e" in format_number(number)


def make_setting_key(name: str) -> str:
    """Return the key of an R option, which cannot collide with a variable name."""
    return f"options({name})"


def make_function_key(name: str) -> str:
    """Return the key of a user-defined function, which cannot collide with a variable name."""
    return f"{name}()"
