"""Link functions. Each inverse is one expression, both printed as Stan and evaluated in NumPy."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy import special

from formulastan.formula.evaluate import evaluate
from formulastan.formula.parser import parse
from formulastan.formula.syntax import Call, Literal, Name, Node, find_names, substitute
from formulastan.intervals import POSITIVE, REAL, UNIT, Interval

parse_expression = cache(parse)


@dataclass(frozen=True)
class Link:
    """A link `function`, and its `inverse` as an expression of the linear predictor `x`."""

    name: str
    inverse: str
    range: Interval
    """The range of the inverse link."""
    function: Callable[[Any], Any]
    log: str = ""
    log1m: str = ""
    """log(inverse) and log(1 - inverse), where a form exists that is stable in the tails."""
    cos: str = ""
    sin: str = ""
    intercept_prior: str = ""
    """The default prior of the intercept of `mu`, if it differs from the generic default."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _get_link, (self.name,)

    def invert(self, linear_predictor: Any) -> Any:
        return evaluate(parse_expression(self.inverse), {"x": linear_predictor})

    def build_inverse(self, linear_predictor: Node, outer_function: str = "") -> Node:
        """Return the inverse link as an expression, optionally inside `outer_function`.

        `outer_function` is "log", "log1m", "cos" or "sin", and names the field with that form.
        """
        form = getattr(self, outer_function or "inverse") or f"{outer_function}({self.inverse})"
        return substitute(parse_expression(form), {"x": linear_predictor})


def substitute_inverse_links(node: Node, links: Mapping[str, Link]) -> Node:
    """Rewrite `node` so that each name in `links` denotes that parameter's linear predictor."""
    match node:
        case Name(dpar) if dpar in links:
            return links[dpar].build_inverse(node)
        case Call("not_negative", (x,)):  # 0 if x >= 0, and otherwise NaN.
            if _is_never_negative(x, links):
                return Literal(0.0)
            return substitute(
                parse_expression("0 * sqrt(x)"), {"x": substitute_inverse_links(x, links)}
            )
        case Call("log" | "log1m" | "cos" | "sin" as outer_function, (Name(dpar) as name,)) if (
            dpar in links
        ):
            return links[dpar].build_inverse(name, outer_function)
        case Call("log" | "log1m" as outer_function, (Call("inv_logit", (linear_predictor,)),)):
            return LINKS["logit"].build_inverse(
                substitute_inverse_links(linear_predictor, links), outer_function
            )
        case Call():
            return node.with_children(
                [substitute_inverse_links(child, links) for child in node.children]
            )
    return node


def _is_never_negative(node: Node, links: Mapping[str, Link]) -> bool:
    """Return whether `node` is provably >= 0. Data and dpars without a formula are assumed so."""
    match node:
        case Name(dpar) if dpar in links:
            return links[dpar].range.lower >= 0
        case Call("-", (Literal(1), Name(dpar))) if dpar in links:
            return links[dpar].range.upper <= 1
        case Call("inv_logit" | "exp" | "sqrt") | Call("-", (Literal(1), Call("inv_logit"))):
            return True
        case Call("*" | "/" | "+" | "(", operands):
            return all(_is_never_negative(operand, links) for operand in operands)
    return not any(name.text in links for name in find_names(node))


def _get_link(name: str) -> Link:
    return LINKS[name]


def _invert_softplus(value: Any) -> Any:
    return value + np.log(-np.expm1(-value))


LINKS = {
    link.name: link
    for link in (
        Link("identity", "x", REAL, lambda value: value),
        Link("log", "exp(x)", POSITIVE, np.log, log="x", log1m="log1m_exp(x)"),
        Link("logm1", "exp(x) + 1", Interval(1), lambda v: np.log(v - 1), log="log1p_exp(x)"),
        Link("log1p", "expm1(x)", Interval(-1), np.log1p),
        Link("inverse", "inv(x)", REAL, lambda value: 1 / value),
        # The inverse is undefined below 0, so REAL marks it as able to leave any support.
        Link("1/mu^2", "inv_sqrt(x)", REAL, lambda value: 1 / value**2),
        Link(
            "tan_half",
            "2 * atan(x)",
            Interval(-np.pi, np.pi),
            lambda angle: np.tan(angle / 2),
            cos="2 / (1 + square(x)) - 1",
            sin="2 * x / (1 + square(x))",
            intercept_prior="student_t(1, 0, 1)",
        ),
        Link("sqrt", "square(x)", POSITIVE, np.sqrt),
        Link("softplus", "log1p_exp(x)", POSITIVE, _invert_softplus),
        Link("squareplus", "(x + sqrt(square(x) + 4)) / 2", POSITIVE, lambda v: v - 1 / v),
        Link("logit", "inv_logit(x)", UNIT, special.logit, "log_inv_logit(x)", "log_inv_logit(-x)"),
        Link("probit", "Phi(x)", UNIT, special.ndtri, "log_Phi(x)", "log_Phi(-x)"),
        Link(
            "probit_approx",
            "Phi_approx(x)",
            UNIT,
            special.ndtri,
            log="log_inv_logit(x * (1.5976 + 0.07056 * square(x)))",
            log1m="log_inv_logit(-x * (1.5976 + 0.07056 * square(x)))",
        ),
        Link(
            "cloglog",
            "inv_cloglog(x)",
            UNIT,
            lambda p: np.log(-np.log1p(-p)),
            log="log1m_exp(-exp(x))",
            log1m="-exp(x)",
        ),
        Link("cauchit", "0.5 + atan(x) / pi()", UNIT, lambda p: np.tan(np.pi * (p - 0.5))),
        Link(
            "softit",
            "log1p_exp(x) / (1 + log1p_exp(x))",
            UNIT,
            lambda p: _invert_softplus(p / (1 - p)),
            log1m="-log1p(log1p_exp(x))",
        ),
    )
}

PROBABILITY_LINKS = ("logit", "probit", "probit_approx", "cloglog", "cauchit", "softit")
POSITIVE_LINKS = ("log", "identity", "softplus", "squareplus")
