"""Translation rules for emmeans, and for the generics that also take estimates."""

import ast

from formulastan.errors import UnsupportedError
from formulastan.formula.syntax import Call, Literal, Name, Node, is_call
from formulastan.port.argument_binding import BoundArguments, bind_arguments
from formulastan.port.python_ast import make_call, make_call_from
from formulastan.port.rules import fit_methods
from formulastan.port.rules.estimands import make_estimand_call, pop_estimates
from formulastan.port.rules.models import add_seed
from formulastan.port.translator import Rule, StaticType, Translator, Value, unwrap_estimates

# Our results always have a row for each category or response, which R names by this pseudo-factor.
_CATEGORY_FACTOR = "rep.meas"
_SUMMARY_OPTIONS = ("level", "type")


def _translate_means(translator: Translator, node: Call) -> Value:
    """Translate `emmeans` or `emtrends`."""
    is_trend = node.function == "emtrends"
    arguments = bind_arguments(node, f"object specs {'var' if is_trend else 'by'} ...")
    fit = translator.translate(arguments.pop_required("object"))
    if fit.type in (StaticType.TABLE, StaticType.ESTIMATES_LIST):
        raise UnsupportedError(f"{node.function}() is supported only for a fit.")
    arguments.reject_unnamed()
    _omit_adjustment(translator, arguments)
    if is_trend and "type" in arguments.named:  # R's trends stay on the link scale.
        translator.omit_argument("type", arguments.pop_required("type"))
    keywords, method = _translate_specs(translator, arguments.pop_required("specs"))
    if "contr" in arguments.named:
        method = translator.to_python(arguments.pop_required("contr"))
    if "by" in keywords and "by" in arguments.named:
        raise UnsupportedError(f"{node.function}() takes either `by` or a formula with `|`.")
    keywords |= {
        "conf_level" if key == "level" else key: value
        for key, value in fit_methods.translate_keywords(translator, arguments).items()
    }
    if "ndraws" in keywords:
        keywords = add_seed(translator, keywords)
    code = make_estimand_call(translator, node.function, fit.code, keywords)
    if method is None:
        return translator.wrap_estimates(code)
    return Value(translator.call_r("with_contrasts", code, method), StaticType.ESTIMATES_LIST)


def _translate_specs(
    translator: Translator, specs: Node
) -> tuple[dict[str, ast.expr], ast.expr | None]:
    """Return the keywords `specs` and `by` of `method ~ a * b | c`, and its contrast method."""
    if not is_call(specs, "~"):
        value = translator.translate(specs)
        if value.type in (StaticType.FORMULA, StaticType.LIST):
            raise UnsupportedError(f"specs must be names or a literal formula; got `{specs}`.")
        return {"specs": value.code}, None
    *left, right = specs.arguments
    parts = zip(("specs", "by"), right.arguments if is_call(right, "|") else [right], strict=False)
    keywords: dict[str, ast.expr] = {}
    for key, part in parts:
        names = _list_predictors(part)
        if key == "by":
            names = [name for name in names if name != _CATEGORY_FACTOR]
        if names:
            constants: list[ast.expr] = [*map(ast.Constant, names)]
            keywords[key] = ast.List(constants) if names[1:] else constants[0]
    if left and not isinstance(left[0], Name):
        raise UnsupportedError(f"The left side of `{specs}` must be one contrast method.")
    return keywords, ast.Constant(_list_predictors(left[0])[0]) if left else None


def _list_predictors(node: Node) -> list[str]:
    match node:
        case Name(text):
            return [text]
        case Literal(1.0):
            return []
        case Call("+" | "*" | ":" | "(", operands):
            return [name for operand in operands for name in _list_predictors(operand)]
    raise UnsupportedError(f"`{node}` is not supported in specs, which names predictors.")


def _omit_adjustment(translator: Translator, arguments: BoundArguments) -> None:
    """Omit `adjust` and `infer`, which emmeans does not apply to posterior draws."""
    for key in ("adjust", "infer"):
        if key in arguments.named:
            translator.omit_argument(key, arguments.pop_required(key))


def _apply_summary_options(
    translator: Translator, means: ast.expr, arguments: BoundArguments
) -> ast.expr:
    """Apply `level` and `type` to `means`, and reject all other `arguments`."""
    _omit_adjustment(translator, arguments)
    options = {
        key: translator.to_python(arguments.pop_required(key))
        for key in _SUMMARY_OPTIONS
        if key in arguments.named
    }
    arguments.reject_remaining()
    return translator.call_r("update_means", means, **options) if options else means


def _translate_contrast(translator: Translator, node: Call) -> Value:
    """Translate `contrast` or `pairs`."""
    is_pairs = node.function == "pairs"
    arguments = bind_arguments(node, "x reverse ..." if is_pairs else "object method ...")
    means = pop_estimates(translator, arguments, "x" if is_pairs else "object")
    methods: list[ast.expr] = []
    if is_pairs:
        reverse = arguments.named.pop("reverse", Literal(False))
        methods.append(
            ast.Constant("revpairwise" if translator.evaluate_bool(reverse) else "pairwise")
        )
    elif "method" in arguments.named:
        methods.append(translator.to_python(arguments.pop_required("method")))
    keywords: dict[str, ast.expr] = {
        key: translator.to_python(arguments.pop_required(key))
        for key in ("by", "ref")
        if key in arguments.named
    }
    if isinstance(by := keywords.get("by"), ast.Constant) and by.value is None:
        keywords["by"] = ast.List([])
    code = make_call_from(ast.Attribute(means, "contrast"), methods, keywords)
    return translator.wrap_estimates(_apply_summary_options(translator, code, arguments))


def _translate_summary(translator: Translator, node: Call) -> Value:
    """Translate `summary`, `confint` or `hpd.summary`, which all give the table of estimates."""
    arguments = bind_arguments(node, "object ...")
    if "prob" in arguments.named and node.function == "hpd.summary":
        arguments.named["level"] = arguments.pop_required("prob")
    receiver = arguments.pop_required("object")
    if (value := translator.translate(receiver)).type is StaticType.ESTIMATES_LIST:
        return Value(_apply_summary_options(translator, value.code, arguments), value.type)
    means = pop_estimates(translator, BoundArguments({"x": receiver}, [], node.function), "x")
    return translator.wrap_estimates(_apply_summary_options(translator, means, arguments))


def _translate_regrid(translator: Translator, node: Call) -> Value:
    means = pop_estimates(translator, bind_arguments(node, "object"), "object")
    return translator.wrap_estimates(translator.call_r("regrid", means))


def _translate_plot(translator: Translator, node: Call) -> Value:
    estimates = pop_estimates(translator, bind_arguments(node, "x"), "x")
    return Value(make_call(ast.Attribute(estimates, "plot")), StaticType.INVISIBLE)


def _dispatch_generic(estimates_rule: Rule) -> Rule:
    """Make a rule that applies `estimates_rule` to estimates, and else the rule for a fit."""

    def rule(translator: Translator, node: Call) -> Value:
        named = [value for key, value in node.keywords if key in ("object", "x")]
        for receiver in [*node.arguments, *named][:1]:
            value = translator.translate(receiver)
            if value.type is StaticType.ESTIMATES_LIST or unwrap_estimates(value.code):
                return estimates_rule(translator, node)
        return fit_methods.RULES[node.function](translator, node)

    return rule


RULES: dict[str, Rule] = {
    **dict.fromkeys(("emmeans", "emtrends"), _translate_means),
    **dict.fromkeys(("confint", "hpd.summary"), _translate_summary),
    "contrast": _translate_contrast,
    "regrid": _translate_regrid,
    "pairs": _dispatch_generic(_translate_contrast),
    "plot": _dispatch_generic(_translate_plot),
    "summary": _dispatch_generic(_translate_summary),
}
