"""Translation rules for string concatenation and interpolation."""

import ast
import inspect
import re
from dataclasses import replace

from formulastan.errors import Span, UnsupportedError
from formulastan.formula.parser import parse
from formulastan.formula.syntax import EMPTY, Call, Node
from formulastan.port.argument_binding import bind_arguments
from formulastan.port.python_ast import get_string_literal
from formulastan.port.rules.base import make_runtime_rule
from formulastan.port.translator import Rule, StaticType, Translator, Value


def concatenate_strings(translator: Translator, parts: list[Value]) -> Value:
    """Concatenate `parts`. Use an f-string only for strings: Python formats numbers unlike R."""
    texts = [get_string_literal(part.code) for part in parts]
    if None not in texts:
        return translator.make_constant("".join(filter(None, texts)))
    if any(part.type is not StaticType.TEXT for part in parts):
        is_scalar = all(part.type in (StaticType.TEXT, StaticType.NUMBER) for part in parts)
        return Value(
            translator.call_r("paste0", *(part.code for part in parts)),
            StaticType.TEXT if is_scalar else StaticType.VECTOR,
        )
    segments: list[ast.expr] = [
        part.code if isinstance(part.code, ast.Constant) else ast.FormattedValue(part.code, -1)
        for part in parts
    ]
    return Value(ast.JoinedStr(segments), StaticType.TEXT)


def _translate_paste0(translator: Translator, node: Call) -> Value:
    if node.keywords or not node.arguments:
        return make_runtime_rule("paste0", StaticType.VECTOR)(translator, node)
    return concatenate_strings(
        translator, [translator.translate(argument) for argument in node.arguments]
    )


def _translate_file_path(translator: Translator, node: Call) -> Value:
    arguments = bind_arguments(node, "...")
    parts = [
        part
        for argument in arguments.unnamed
        for part in (translator.make_constant("/"), translator.translate(argument))
    ]
    arguments.reject_named()
    return concatenate_strings(translator, parts[1:])


def _translate_glue(translator: Translator, node: Call) -> Value:
    templates = [get_string_literal(translator.to_python(argument)) for argument in node.arguments]
    if node.keywords or None in templates:
        raise UnsupportedError(f"{node.function}() is supported only for unnamed string literals.")
    first_line, _, other_lines = "".join(filter(None, templates)).partition("\n")
    template = inspect.cleandoc(f"{first_line}\n{other_lines}") if other_lines else first_line
    parts = []
    for segment in filter(None, re.split(r"(\{\{|\}\}|\{[^{}]*\})", template)):
        if segment in ("{{", "}}") or segment[0] != "{":
            parts.append(
                translator.make_constant(segment[0] if segment in ("{{", "}}") else segment)
            )
        else:
            parts.append(translator.translate(_set_span(parse(segment[1:-1]), node.span)))
    return concatenate_strings(translator, parts)


def _set_span(node: Node, span: Span | None) -> Node:
    """Set the span of an expression parsed from a string, and of its descendants, to `span`."""
    if isinstance(node, Call):
        node = node.with_children([_set_span(child, span) for child in node.children])
    return node if node is EMPTY else replace(node, span=span)


def _translate_message(translator: Translator, node: Call) -> Value:
    arguments = bind_arguments(node, "...")
    arguments.reject_named()
    parts = [
        value.code
        if value.type is StaticType.TEXT
        else translator.call_r("paste0", value.code, collapse=ast.Constant(""))
        for value in map(translator.translate, arguments.unnamed)
    ]
    return Value(
        translator.call_builtin("print", *parts, sep=ast.Constant("")), StaticType.INVISIBLE
    )


RULES: dict[str, Rule] = {
    **dict.fromkeys(("glue", "str_glue"), _translate_glue),
    "message": _translate_message,
    "paste0": _translate_paste0,
    "file.path": _translate_file_path,
}
