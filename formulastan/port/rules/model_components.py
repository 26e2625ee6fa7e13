"""Translation rules for formulas, families and other model components."""

import ast
import re
from dataclasses import replace

from formulastan.errors import UnsupportedError
from formulastan.families.links import LINKS
from formulastan.formula.syntax import Call, Literal, Name, Node, is_call, walk
from formulastan.port.argument_binding import bind_arguments
from formulastan.port.brms_exports import FAMILY_FUNCTIONS
from formulastan.port.rules.api_calls import make_api_call
from formulastan.port.rules.integer_types import cast_to_r_type, is_integer
from formulastan.port.rules.quoted import quote_source
from formulastan.port.translator import Rule, StaticType, Translator, Value

_ORDINAL_FAMILIES = ("acat", "cratio", "cumulative", "sratio")
# For each R function: its name in formulastan, and its parameters in brms's order.
_COMPONENT_FUNCTIONS = {
    "bf": ("bf", "formula ..."),
    "brmsformula": ("bf", "formula ..."),
    "lf": ("lf", "..."),
    "nlf": ("nlf", "formula ..."),
    "mvbf": ("mvbf", "..."),
    "mvbrmsformula": ("mvbf", "..."),
    "acformula": ("acformula", "autocor resp"),
    "set_nl": ("set_nl", "nl dpar resp"),
    "set_rescor": ("set_rescor", "rescor"),
    "set_mecor": ("set_mecor", "mecor"),
    "mixture": ("mixture", "..."),
    "custom_family": ("custom_family", "name dpars links type lb ub vars loop ..."),
    "stanvar": ("stanvar", "x name scode block position pll_args"),
    "save_pars": ("save_pars", "group latent all manual"),
    "threading": ("threading", "threads grainsize static force"),
    "param": ("param", "distribution per"),
    "selection_beta_binomial": ("selection_beta_binomial", "..."),
    "brmsfamily": ("brmsfamily", "family link ..."),
    **{name: (name.replace(".", "_"), "link ...") for name in FAMILY_FUNCTIONS},
    **{name: (name, "link link_disc threshold ...") for name in _ORDINAL_FAMILIES},
    **{name: (name, "link refcat ...") for name in ("categorical", "multinomial")},
}
_NO_OP_ARGUMENTS = {"save_pars": ("group", "manual")}  # A fit keeps all its parameters.
_CORRELATION_STRUCTURES = {
    "cor_ar": "formula p cov",
    "cor_ma": "formula q cov",
    "cor_arma": "formula p q r cov",
    "cor_cosy": "formula",
}


def _translate_formula(translator: Translator, node: Call) -> Value:
    return replace(quote_source(translator, node), type=StaticType.FORMULA)


def _translate_as_formula(translator: Translator, node: Call) -> Value:
    value = translator.translate(bind_arguments(node, "object").pop_required("object"))
    if value.type is StaticType.FIT:
        return Value(ast.Attribute(value.code, "formula"), StaticType.COMPONENT)
    return replace(value, type=StaticType.FORMULA)


def _translate_family(translator: Translator, node: Call) -> Value:
    return Value(
        ast.Attribute(
            translator.to_python(bind_arguments(node, "object").pop_required("object")), "family"
        ),
        StaticType.COMPONENT,
    )


def _translate_correlation(translator: Translator, node: Call) -> Value:
    """Convert the deprecated `cor_ar(~ time | g, p = 2)` to the equivalent formula term."""
    arguments = bind_arguments(node, _CORRELATION_STRUCTURES[node.function])
    formula = arguments.named.pop("formula", Call("~", (Literal(1.0),)))
    if not is_call(formula, "~"):
        raise UnsupportedError(
            f"{node.function}(): `formula` must be a formula literal; got `{formula}`."
        )
    rhs = formula.arguments[-1]
    sides = zip(("time", "gr"), rhs.arguments if is_call(rhs, "|") else [rhs], strict=False)
    keywords = {key: side for key, side in sides if side != Literal(1.0)}
    if node.function == "cor_arma":
        keywords |= dict.fromkeys("pq", Literal(0.0))
    term = Call(node.function.removeprefix("cor_"), (), tuple((keywords | arguments.named).items()))
    return _translate_formula(translator, Call("~", (term,)))


def _translate_component(translator: Translator, node: Call) -> Value:
    name, parameters = _COMPONENT_FUNCTIONS[node.function]
    arguments = bind_arguments(node, parameters)
    named = arguments.named
    if name == "stanvar" and isinstance(named.get("x"), Name) and "name" not in named:
        named["name"] = Literal(str(named["x"]))
    for key, value in named.items():  # R accepts an unquoted link: `bernoulli(probit)`.
        is_link = (
            isinstance(value, Name)
            and value.text in LINKS
            and value.text not in translator.variables
        )
        if key.startswith("link") and is_link:
            named[key] = Literal(str(value), value.span)
    for key in [key for key in _NO_OP_ARGUMENTS.get(name, ()) if key in named]:
        translator.omit_argument(key, named.pop(key))
    positional = [named.pop(key) for key in parameters.split()[:1] if key in named]
    if arguments.unnamed and (
        node.function in FAMILY_FUNCTIONS or name in ("brmsfamily", "custom_family")
    ):
        raise UnsupportedError(
            f"{node.function}(): the argument `{arguments.unnamed[0]}` must be passed by name."
        )
    values = [translator.to_python(argument) for argument in (*positional, *arguments.unnamed)]
    if (
        name == "stanvar"
        and positional
        and ("scode" not in named or is_integer(translator, positional[0]))
    ):
        values[0] = cast_to_r_type(translator, positional[0], values[0])
    keywords = {key: translator.to_python(argument) for key, argument in named.items()}
    return Value(make_api_call(translator, name, values, keywords), StaticType.COMPONENT)


def find_formula_names(translator: Translator, node: Node) -> frozenset[str] | None:
    """Return every name in `node` that may be a column, or None if only run time can tell."""
    names: set[str] = set()
    if is_call(node, "~") or isinstance(node, Literal):
        for descendant in walk(node):
            text = (
                descendant.text
                if isinstance(descendant, Name)
                else str(getattr(descendant, "value", ""))
            )
            names |= {text, *re.findall(r"[\w.]+", text)}
        return None if "." in names else frozenset(names)
    if isinstance(node, Name):
        if node.text in translator.variables:
            return translator.variables[node.text].formula_names
        return frozenset() if node.text in (*FAMILY_FUNCTIONS, *LINKS, "T", "F") else None
    if not is_call(node, "+", "(", "as.formula", "c", *_COMPONENT_FUNCTIONS):
        return None
    child_names = [find_formula_names(translator, child) for child in node.children]
    return None if None in child_names else frozenset().union(*filter(None, child_names))


RULES: dict[str, Rule] = {
    **dict.fromkeys(_COMPONENT_FUNCTIONS, _translate_component),
    **dict.fromkeys(("as.formula", "formula"), _translate_as_formula),
    **dict.fromkeys(_CORRELATION_STRUCTURES, _translate_correlation),
    "family": _translate_family,
    "~": _translate_formula,
}
