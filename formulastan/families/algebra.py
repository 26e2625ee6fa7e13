"""Build and simplify log density expressions, and lower them to forms that suit Stan."""

from collections.abc import Iterator
from functools import reduce

from formulastan.families.links import parse_expression
from formulastan.formula.syntax import Call, Literal, Node, find_names, is_call, substitute, walk

ZERO = Literal(0.0)
CDF_SUFFIXES = ("_lcdf", "_lccdf")
"""Suffixes of the Stan functions that return only a sum when their arguments are vectors."""


def build_expression(text: str, **substitutions: Node) -> Node:
    """Parse `text`, apply `substitutions` and simplify. Arguments of `log` must be positive."""
    return _simplify_expression(substitute(parse_expression(text), substitutions))


def add_terms(terms: list[Node]) -> Node:
    return reduce(lambda left, right: Call("+", (left, right)), terms) if terms else ZERO


def iter_signed_terms(node: Node, sign: int = 1) -> Iterator[tuple[int, Node]]:
    """Yield the summands of `node` as (sign, term) pairs, omitting zeros."""
    match node:
        case Call("+", terms):
            for term in terms:
                yield from iter_signed_terms(term, sign)
        case Call("-", (*first, last)):
            for term in first:
                yield from iter_signed_terms(term, sign)
            yield from iter_signed_terms(last, -sign)
        case Call("*" | "/" as operator, (Call("-", (first,)), second)):
            yield from iter_signed_terms(Call(operator, (first, second)), -sign)
        case _ if node != ZERO:
            yield sign, node


def is_cdf_call(node: Node) -> bool:
    """Return whether `node` is a CDF call, which Stan can evaluate pointwise only in a loop."""
    return isinstance(node, Call) and node.function.endswith(CDF_SUFFIXES)


def _simplify_expression(node: Node) -> Node:
    """Move logs inward, where an inverse link may cancel them, and drop identity operations."""
    if not isinstance(node, Call):
        return node
    node = node.with_children([_simplify_expression(child) for child in node.children])
    match node:
        case (
            Call("(", (x,)) | Call("log", (Call("exp", (x,)),)) | Call("exp", (Call("log", (x,)),))
        ):
            return x
        case Call("log", (Call("*" | "/" as operator, (a, b)),)) if find_names(node):
            return build_expression(
                "log(a) + log(b)" if operator == "*" else "log(a) - log(b)", a=a, b=b
            )
        case Call("log", (Literal(1),)) | Call("times" | "*", (Literal(0), _)):
            return ZERO
        case Call("lchoose", (_, Literal(0))):
            return ZERO
        case Call("+", (Literal(0), x)) | Call("+" | "-", (x, Literal(0))):
            return x
        case Call("*", (Literal(1), x)) | Call("*" | "/", (x, Literal(1))):
            return x
        case Call("+", (Call("*", (p, x)), second_term)) if second_term == build_expression(
            "(1 - p) * x", p=p, x=x
        ):
            return x
    return node


def lower_to_stan(node: Node) -> Node:
    """Expand the functions that Stan lacks, or implements slowly or unstably."""
    if not isinstance(node, Call):
        return node
    node = node.with_children([lower_to_stan(child) for child in node.children])
    match node:
        case Call("exp", (x,)):
            return _exponentiate_expression(x)
        case Call("log_between", (log_cdf_lower, _, log_cdf_upper, _)) if any(
            map(is_cdf_call, walk(node))
        ):
            return Call("log_diff_exp", (log_cdf_upper, log_cdf_lower))  # Halves the CDF calls.
        case Call(function, arguments) if function in _STAN_EXPANSIONS:
            names, text = _STAN_EXPANSIONS[function]
            return lower_to_stan(
                build_expression(text, **dict(zip(names.split(), arguments, strict=True)))
            )
    return node


def _exponentiate_expression(node: Node) -> Node:
    """Return exp(`node`) with logs canceled: the log of an underflowed 0 has no gradient."""
    match node:
        case Call("log", (x,)):
            return x
        case Call("log1m", (x,)):
            return build_expression("1 - x", x=x)
        case Call("log1m_exp", (x,)):
            return build_expression("-expm1(x)", x=x)
        case Call("+", terms) if any(is_call(term, "log", "log1m_exp") for term in terms):
            return reduce(lambda a, b: Call("*", (a, b)), map(_exponentiate_expression, terms))
    return Call("exp", (node,))


_STAN_EXPANSIONS = {
    "log_normal_cdf": ("x", "log(Phi(x))"),
    "log_tilted_cdf": ("x k", "0.5 * square(k) - k * x + log(Phi(x - k))"),
    "log_sum": ("a b", "log(exp(a) + exp(b))"),
    "log_beta": ("a b", "lgamma(a) + lgamma(b) - lgamma(a + b)"),
    "log_between": ("Fa Sa Fb Sb", "log(exp(Fb) * exp(Sa) - exp(Fa) * exp(Sb))"),
    "log_com_sum": (
        "y log_rate decay first last terms",
        "log(series(fmin(fmax(j - first + 1, 0), 1) * fmin(fmax(last - j + 1, 0), 1)"
        " * exp((j - y) * log_rate - decay * (lgamma(j + 1) - lgamma(y + 1))), terms))",
    ),
}
