"""Infer whether R stores a value as integer or double. Only `stanvar` depends on it, for Stan."""

import ast

from formulastan.formula.syntax import Call, Literal, Name, Node, is_call
from formulastan.port.python_ast import make_call
from formulastan.port.translator import Translator

_INTEGER_FUNCTIONS = (
    ": as.integer length nrow ncol nlevels n_distinct seq_len seq_along which".split()
)
_TYPE_FROM_ALL_OPERANDS = "( c + - * %% %/% abs sum min max".split()
_TYPE_FROM_FIRST_OPERAND = "rep rev matrix [".split()


def is_integer(translator: Translator, node: Node) -> bool | None:
    """Return whether `node` has R's integer type, or None if that depends on the data."""
    if isinstance(node, Literal):
        return node.span.text.endswith("L") if node.span and type(node.value) is float else None
    if isinstance(node, Name):
        return (
            translator.variables[node.text].is_integer
            if node.text in translator.variables
            else None
        )
    if is_call(node, *_INTEGER_FUNCTIONS):
        return True
    if is_call(node, "seq"):
        return len(node.children) < 3 or is_integer(translator, Call("c", tuple(node.children)))
    if is_call(node, *_TYPE_FROM_FIRST_OPERAND) and node.arguments:
        return is_integer(translator, node.arguments[0])
    if is_call(node, *_TYPE_FROM_ALL_OPERANDS):
        operands = {is_integer(translator, operand) for operand in node.arguments}
        return False if False in operands else operands == {True} or None
    return None


def cast_to_r_type(translator: Translator, node: Node, code: ast.expr) -> ast.expr:
    """Cast `code` to the R type of `node`. Whole numbers may otherwise be either int or float."""
    if (has_integer_type := is_integer(translator, node)) is None:
        return code
    if isinstance(code, ast.Constant) and isinstance(code.value, int):
        return code if has_integer_type else ast.Constant(float(code.value))
    return make_call(translator.get_numpy_member("int64" if has_integer_type else "float64"), code)
