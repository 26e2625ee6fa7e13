"""Render an expression as Stan code."""

from collections.abc import Collection, Mapping, Sequence

from formulastan.formula.syntax import Call, Literal, Name, Node, find_names

_SUM, _PRODUCT, _SIGN, _OPERAND = range(4)
_PHI_UNDERFLOW_BOUND = -37.0
_LOGICAL_OPERATORS = {
    **{name: name for name in ("==", "!=", "<", "<=", ">", ">=")},
    "&": "&&",
    "|": "||",
}
_DISTRIBUTION_SUFFIXES = ("_lpdf", "_lpmf", "_lupdf", "_lupmf", "_lcdf", "_lccdf", "_cdf")


def to_stan(node: Node, stan_names: Mapping[str, str] = {}, vectors: Collection[str] = ()) -> str:
    """Render `node`, renaming variables by `stan_names`. Arithmetic on `vectors` is elementwise."""

    def is_vector(node: Node) -> bool:
        return any(name.text in vectors for name in find_names(node))

    def render_condition(node: Node) -> str:
        return render(node) if _is_condition(node) else f"({render(node)} != 0)"

    def render(node: Node, min_precedence: int = _SUM) -> str:
        match node:
            case Name(text):
                return stan_names.get(text, text)
            case Literal(value):
                text, precedence = format_stan_number(value), _OPERAND if value >= 0 else _SIGN
            case Call("(" | "+", (inner,)):
                return render(inner, min_precedence)
            case Call("[", (vector, index)):
                return f"{render(vector, _OPERAND)}[{render(index)}]"
            case Call("times", factors):
                return render(Call("*", factors), min_precedence)
            case Call("log_Phi", (x,)):
                return f"log(Phi(fmax({render(x)}, {_PHI_UNDERFLOW_BOUND})))"
            case Call("^", (base, Literal(2))):
                return f"square({render(base)})"
            case Call("^", operands):
                return render(Call("pow", operands))
            case Call("ifelse", (condition, if_true, if_false)):
                return f"({render_condition(condition)} ? {render(if_true)} : {render(if_false)})"
            case Call("!", (operand,)):
                return f"(!{render_condition(operand)})"
            case Call(operator, operands) if operator in _LOGICAL_OPERATORS:
                texts = map(render_condition if operator in "&|" else render, operands)
                return f"({f' {_LOGICAL_OPERATORS[operator]} '.join(texts)})"
            case Call("-", (operand,)):
                text, precedence = "-" + render(operand, _OPERAND), _SIGN
            case Call("+" | "-" as sign, (first, *remaining)):
                terms = [render(first), *(render(term, _PRODUCT) for term in remaining)]
                text, precedence = f" {sign} ".join(terms), _SUM
            case Call("*" | "/" as operator, (lhs, rhs)):
                dot = "." * (is_vector(rhs) and (operator == "/" or is_vector(lhs)))
                real_cast = "1.0 * " * (operator == "/" and _is_integer(lhs) and _is_integer(rhs))
                text = f"{real_cast}{render(lhs, _PRODUCT)} {dot}{operator} {render(rhs, _SIGN)}"
                precedence = _PRODUCT
            case Call(function, arguments):
                return format_stan_call(function, [render(argument) for argument in arguments])
        return text if precedence >= min_precedence else f"({text})"

    return render(node)


def format_stan_call(function: str, arguments: Sequence[str]) -> str:
    """Format a call, with `|` after the first argument of a density or distribution function."""
    if function.endswith(_DISTRIBUTION_SUFFIXES) and len(arguments) > 1:
        return f"{function}({arguments[0]} | {', '.join(arguments[1:])})"
    return f"{function}({', '.join(arguments)})"


def format_stan_number(value: float) -> str:
    """Format `value` at full precision, as an integer literal only if it fits Stan's `int`."""
    value = float(value)
    return str(int(value)) if value.is_integer() and abs(value) < 1e9 else repr(value)


def _is_condition(node: Node) -> bool:
    if isinstance(node, Call) and node.function == "(":
        return _is_condition(node.arguments[0])
    return isinstance(node, Call) and node.function in (*_LOGICAL_OPERATORS, "!")


def _is_integer(node: Node) -> bool:
    """Return whether `node` has type `int` in Stan, where division would truncate."""
    match node:
        case Literal(value):
            return float(value).is_integer()
        case Call("ifelse", (_, *operands)) | Call("(" | "+" | "-" | "*" | "abs", (*operands,)):
            return all(map(_is_integer, operands))
    return _is_condition(node)
