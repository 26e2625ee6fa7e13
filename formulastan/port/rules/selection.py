"""Translate tidyselect column selections."""

import ast

from formulastan.errors import UnsupportedError
from formulastan.formula.syntax import Call, Literal, Name, Node, is_call
from formulastan.port.argument_binding import bind_arguments
from formulastan.port.rules.base import make_runtime_rule
from formulastan.port.translator import StaticType, Translator

_SELECTION_HELPERS = ("starts_with", "ends_with", "contains", "matches", "everything")


def translate_selection(translator: Translator, nodes: list[Node]) -> list[ast.expr]:
    names: list[ast.expr] = []
    for node in nodes:
        if is_call(node, "c", "(") and not node.keywords:
            names += translate_selection(translator, list(node.arguments))
        elif is_call(node, "all_of") or (isinstance(node, Literal) and isinstance(node.value, str)):
            names.append(
                translator.to_python(
                    bind_arguments(node, "x").pop_required("x") if isinstance(node, Call) else node
                )
            )
        elif is_call(node, *_SELECTION_HELPERS):
            names.append(
                make_runtime_rule(node.function, StaticType.UNKNOWN)(translator, node).code
            )
        elif isinstance(node, Name):
            names.append(ast.Constant(node.text))
        else:
            raise UnsupportedError(f"Columns must be selected by name; got `{node}`.")
    return names


def translate_exclusion(translator: Translator, nodes: list[Node]) -> list[ast.expr]:
    """Return the columns in `-a, -b`, or an empty list unless all `nodes` are negated."""
    dropped = [
        node.arguments[0] for node in nodes if is_call(node, "-", "!") and not node.arguments[1:]
    ]
    return translate_selection(translator, dropped) if len(dropped) == len(nodes) else []
