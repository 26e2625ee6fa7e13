"""Translation rules for marginaleffects, bayestestR, broom.mixed and performance."""

import ast
from dataclasses import replace

import formulastan
from formulastan.errors import UnsupportedError
from formulastan.formula.syntax import Call, Name, Node, is_call
from formulastan.port.argument_binding import BoundArguments, bind_arguments
from formulastan.port.python_ast import make_call, make_call_from, make_lambda
from formulastan.port.rules.api_calls import check_keyword_names, make_api_call
from formulastan.port.rules.fit_methods import translate_keywords
from formulastan.port.rules.models import add_seed
from formulastan.port.translator import Rule, StaticType, Translator, Value, unwrap_estimates
from formulastan.validation import get_keyword_names

# For each function: its leading parameters in R's order. The first is the fit.
_PARAMETERS = {
    **dict.fromkeys(("predictions", "avg_predictions"), "model newdata variables"),
    **dict.fromkeys(("comparisons", "avg_comparisons"), "model newdata variables comparison type"),
    **dict.fromkeys(("slopes", "avg_slopes"), "model newdata variables type by"),
    "variance_decomposition": "model re_formula robust ci",
}
_TRANSFORMS = {"exp": "exp", "log": "ln"}
_COLUMN_FUNCTIONS = ("unique", "mean", "median", "min", "max", "quantile", "levels")
_RANDOM_OPTIONS = ("ndraws", "allow_new_levels", "type")


def make_estimand_call(
    translator: Translator, name: str, first: ast.expr, keywords: dict[str, ast.expr]
) -> ast.Call:
    """Call the public function `name`, with `keywords` spelled with underscores for dots."""
    keywords = {key.replace(".", "_"): value for key, value in keywords.items()}
    check_keyword_names(name, keywords, get_keyword_names(getattr(formulastan, name)) or [])
    translator.side_effects.needs_draws = True
    return make_api_call(translator, name, [first], keywords)


def _translate_estimand(translator: Translator, node: Call) -> Value:
    arguments = bind_arguments(node, f"{_PARAMETERS[node.function]} ...")
    model = arguments.pop_required("model")
    arguments.reject_unnamed()
    fit = translator.to_python(model)
    keywords: dict[str, ast.expr] = {}
    if isinstance(model, Name) and model.text in translator.variables:
        variable = translator.variables[model.text]
        if variable.type is StaticType.UNKNOWN:  # `fit$data` is translated only for a known fit.
            translator.variables[model.text] = replace(variable, type=StaticType.FIT)
    if "newdata" in arguments.named:
        arguments.named["newdata"] = _supply_model(arguments.named["newdata"], model)
    if (name := _get_function_name(translator, arguments.named.get("transform"))) in _TRANSFORMS:
        del arguments.named["transform"]
        keywords["transform"] = ast.Constant(_TRANSFORMS[name])
    elif name == "plogis":
        del arguments.named["transform"]
        keywords["transform"] = translator.symbols.get_import("scipy.special", "expit")
    keywords = translate_keywords(translator, arguments) | keywords
    if node.function == "variance_decomposition" or not keywords.keys().isdisjoint(_RANDOM_OPTIONS):
        keywords = add_seed(translator, keywords)
    return translator.wrap_estimates(make_estimand_call(translator, node.function, fit, keywords))


def _supply_model(newdata: Node, model: Node) -> Node:
    """Complete `datagrid(x = 1)` and `subset(x > 1)`, which in `newdata` refer to `model`."""
    if is_call(newdata, "::"):
        return _supply_model(newdata.arguments[1], model)
    if is_call(newdata, "datagrid") and "model" not in dict(newdata.keywords):
        completed = replace(newdata, keywords=(*newdata.keywords, ("model", model)))
    elif is_call(newdata, "subset", "filter") and len(newdata.children) == 1:
        data = Call("$", (model, Name("data")))
        completed = replace(newdata, arguments=(data, *newdata.arguments))
    else:
        return newdata
    if not isinstance(model, Name) and not is_call(model, "$", "[["):
        raise UnsupportedError(f"`{newdata}` needs a fit that is assigned to a variable.")
    return completed


def _get_function_name(translator: Translator, node: Node | None) -> str:
    """Return the text of `node` if it is a name that the script does not assign, or else ""."""
    if not isinstance(node, Name):
        return ""
    is_variable = node.text in translator.variables or node.text in translator.unported_lines
    return "" if is_variable else node.text


def _translate_datagrid(translator: Translator, node: Call) -> Value:
    arguments = bind_arguments(node, "... model")
    unsupported = {
        key: value
        for key, value in arguments.named.items()
        if key in ("newdata", "by", "response", "FUN") or key.startswith("FUN_")
    }
    BoundArguments(unsupported, arguments.unnamed, node.function).reject_remaining()
    fit = translator.to_python(arguments.pop_required("model"))
    keywords: dict[str, ast.expr] = {}
    for key, value in arguments.named.items():
        if (name := _get_function_name(translator, value)) in _COLUMN_FUNCTIONS:
            keywords[key] = ast.Attribute(
                translator.symbols.get_import("formulastan.port", "r"), name
            )
        elif name == "range":
            bounds = [translator.call_r(bound, ast.Name("x")) for bound in ("min", "max")]
            keywords[key] = make_lambda(["x"], ast.List(bounds))
        else:
            keywords[key] = translator.to_python(value)
    function = translator.symbols.get_import("formulastan", "datagrid")
    return Value(make_call_from(function, [fit], keywords), StaticType.TABLE)


def _translate_description(translator: Translator, node: Call) -> Value:
    arguments = bind_arguments(node, "posterior centrality dispersion ci ci_method ...")
    draws = translator.to_python(arguments.pop_required("posterior"))
    arguments.reject_unnamed()
    keywords = translate_keywords(translator, arguments)
    code = make_estimand_call(translator, node.function, unwrap_estimates(draws) or draws, keywords)
    ci = {"ci": keywords["ci"]} if "ci" in keywords else {}
    return Value(translator.call_r("description_table", code, **ci), StaticType.TABLE)


def _translate_tidy(translator: Translator, node: Call) -> Value:
    arguments = bind_arguments(node, "x ...")
    value = translator.translate(arguments.pop_required("x"))
    if estimates := unwrap_estimates(value.code):
        arguments.reject_remaining()
        code: ast.expr = ast.Attribute(estimates, "table")
    else:
        arguments.reject_unnamed()
        code = make_estimand_call(
            translator, "tidy", value.code, translate_keywords(translator, arguments)
        )
    return Value(translator.call_r("tidy_table", code), StaticType.TABLE)


def pop_estimates(translator: Translator, arguments: BoundArguments, name: str) -> ast.expr:
    """Remove the argument `name`, and return the code of the `Estimates` that it denotes."""
    value = translator.translate(arguments.pop_required(name))
    if value.type is StaticType.ESTIMATES_LIST:
        return translator.call_r("element", value.code, ast.Constant(1))
    if not (estimates := unwrap_estimates(value.code)):
        raise UnsupportedError(
            f"{arguments.function_name}() is supported only for an unmodified result of "
            "marginaleffects or emmeans."
        )
    return estimates


def _translate_draws(translator: Translator, node: Call) -> Value:
    estimates = pop_estimates(translator, bind_arguments(node, "x"), "x")
    return Value(translator.call_r("draws_table", estimates), StaticType.TABLE)


def _translate_hypotheses(translator: Translator, node: Call) -> Value:
    arguments = bind_arguments(node, "model hypothesis")
    method = ast.Attribute(pop_estimates(translator, arguments, "model"), "with_hypothesis")
    hypothesis = translator.to_python(arguments.pop_required("hypothesis"))
    return translator.wrap_estimates(make_call(method, hypothesis))


RULES: dict[str, Rule] = {
    **dict.fromkeys(_PARAMETERS, _translate_estimand),
    **dict.fromkeys(("get_draws", "posterior_draws"), _translate_draws),
    "datagrid": _translate_datagrid,
    "describe_posterior": _translate_description,
    "hypotheses": _translate_hypotheses,
    "tidy": _translate_tidy,
}
