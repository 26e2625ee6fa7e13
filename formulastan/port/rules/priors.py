"""Translation rules for priors, with standard or non-standard evaluation."""

import ast

from formulastan.errors import UnsupportedError
from formulastan.formula.syntax import Call, Literal, Name, Node, is_call
from formulastan.port.argument_binding import bind_arguments
from formulastan.port.rules.api_calls import make_api_call
from formulastan.port.rules.quoted import quote_source
from formulastan.port.translator import Rule, StaticType, Translator, Value

_PARAMETERS = "prior class coef group resp dpar nlpar lb ub tag check"


def _quote_argument(translator: Translator, node: Node) -> ast.expr:
    """Quote an argument of `prior`: `normal(0, 1)` and `b` become "normal(0, 1)" and "b"."""
    if isinstance(node, Literal) or (
        is_call(node, "-") and isinstance(node.arguments[0], Literal) and not node.arguments[1:]
    ):
        return translator.to_python(node)
    return (
        ast.Constant(node.text) if isinstance(node, Name) else quote_source(translator, node).code
    )


def _quote_formula_argument(translator: Translator, node: Node) -> ast.expr:
    """Translate an argument of `prior_`, which quotes one-sided formulas and `quote()` calls."""
    if is_call(node, "~", "quote") and len(node.arguments) == 1:
        return _quote_argument(translator, node.arguments[0])
    return translator.to_python(node)


def _translate_prior(translator: Translator, node: Call) -> Value:
    translate_argument = {"prior": _quote_argument, "prior_": _quote_formula_argument}.get(
        node.function, Translator.to_python
    )
    arguments = bind_arguments(node, _PARAMETERS)
    text = translate_argument(translator, arguments.pop_required("prior"))
    if "tag" in arguments.named:  # It only labels the prior for the priorsense package.
        translator.omit_argument("tag", arguments.pop_required("tag"))
    options = {key: translate_argument(translator, value) for key, value in arguments.named.items()}
    return Value(make_api_call(translator, "set_prior", [text], options), StaticType.COMPONENT)


def _translate_special_prior(translator: Translator, node: Call) -> Value:
    """Translate a special prior such as `horseshoe(df = 3)`, which returns its call as a string."""
    if node.function != "constant":
        return quote_source(translator, node)
    value = translator.call_r(
        "deparse", translator.to_python(bind_arguments(node, "const").pop_required("const"))
    )
    return Value(
        translator.call_r("paste0", ast.Constant("constant("), value, ast.Constant(")")),
        StaticType.TEXT,
    )


def _translate_validate_prior(translator: Translator, node: Call) -> Value:
    translator.side_effects.comments.append(
        "Not needed in Python: validate_prior(), since brm checks its priors."
    )
    return translator.translate(bind_arguments(node, "prior ...").pop_required("prior"))


def _translate_empty_prior(translator: Translator, node: Call) -> Value:
    if node.children:
        raise UnsupportedError("empty_prior() takes no arguments.")
    return Value(ast.List([]), StaticType.COMPONENT_LIST)


RULES: dict[str, Rule] = {
    **dict.fromkeys(("prior", "prior_", "prior_string", "set_prior"), _translate_prior),
    **dict.fromkeys(("horseshoe", "R2D2", "constant"), _translate_special_prior),
    "validate_prior": _translate_validate_prior,
    "empty_prior": _translate_empty_prior,
}
