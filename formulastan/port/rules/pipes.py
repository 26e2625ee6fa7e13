"""Rewrite pipes as ordinary calls."""

from dataclasses import replace

from formulastan.errors import UnsupportedError
from formulastan.formula.syntax import Call, Name, Node, is_call


def expand_pipe(node: Call) -> Call:
    """Rewrite `x |> f(y)` as `f(x, y)`. If an argument is the placeholder, `x` replaces it."""
    piped_value, step = node.arguments
    placeholder = Name("_" if node.function == "|>" else ".")
    if is_call(step, "::"):
        step = step.arguments[1]
    if isinstance(step, Name):
        step = Call(str(step))
    if not isinstance(step, Call) or step.is_operator or step.function == "function":
        raise UnsupportedError(f"The right side of a pipe must be a named function; got `{step}`.")

    def substitute_placeholder(expression: Node) -> Node:
        if not isinstance(expression, Call) or expression.function == "~":
            return piped_value if expression == placeholder else expression
        if expression.function == node.function:
            return replace(
                expression,
                arguments=(
                    substitute_placeholder(expression.arguments[0]),
                    expression.arguments[1],
                ),
            )
        return expression.with_children(
            [substitute_placeholder(child) for child in expression.children]
        )

    substituted = step.with_children([substitute_placeholder(child) for child in step.children])
    leading_arguments = () if placeholder in step.children else (piped_value,)
    return replace(
        substituted, arguments=(*leading_arguments, *substituted.arguments), span=node.span
    )
