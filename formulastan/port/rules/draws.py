"""Translation rules for tidybayes. Its long tables are grouped, which `summarise` depends on."""

import ast
from dataclasses import replace

from formulastan.errors import UnsupportedError
from formulastan.formula.syntax import Call, Name, is_call, unparse
from formulastan.port.argument_binding import bind_arguments, get_start_offset
from formulastan.port.python_ast import get_string_literal
from formulastan.port.rules.fit_methods import translate_method_call
from formulastan.port.translator import Rule, StaticType, Translator, Value
from formulastan.prediction.names import split_label

_PREDICTION_FUNCTIONS = [f"{name}_draws" for name in ("epred", "linpred", "predicted")]


def _translate_prediction_draws(translator: Translator, node: Call) -> Value:
    code = translate_method_call(translator, node).code
    assert isinstance(code, ast.Call)
    category = [keyword.value for keyword in code.keywords if keyword.arg == "category"]
    return Value(translator.call_r("group_by_row", code, *category), StaticType.TABLE)


def _translate_variable_draws(translator: Translator, node: Call) -> Value:
    if any(is_call(argument, "|") for argument in node.arguments):
        raise UnsupportedError(f"{node.function}(): `|`, for wide format, is not supported.")
    code = translate_method_call(translator, node).code
    assert isinstance(code, ast.Call)
    indices = [
        index
        for argument in code.args
        for index in split_label(get_string_literal(argument) or "")[1]
        if index
    ]
    keys = dict.fromkeys(indices + [".variable"] * (node.function == "gather_draws"))
    return Value(
        translator.call_r("group_by", code, *map(ast.Constant, keys)) if keys else code,
        StaticType.TABLE,
    )


def _translate_point_interval(translator: Translator, node: Call) -> Value:
    """Translate `mean_qi` or `median_qi`. Computed columns are first added by `mutate`."""
    arguments = bind_arguments(node, ".data ... .width")
    table, keywords = arguments.pop_required(".data"), arguments.named
    width = {"width": translator.to_python(keywords.pop(".width"))} if ".width" in keywords else {}
    options = {
        key: argument for key, argument in keywords.items() if key.startswith(".") or key == "na.rm"
    }
    replace(arguments, named=options).reject_named()
    unnamed = [
        (argument.text if isinstance(argument, Name) else unparse(argument), argument)
        for argument in arguments.unnamed
    ]
    columns = sorted([*unnamed, *keywords.items()], key=lambda pair: get_start_offset(pair[1]))
    if computed := tuple(pair for pair in columns if pair[1] != Name(pair[0])):
        table = Call("mutate", (table,), computed)
    names = [ast.Constant(name) for name, _ in columns]
    return Value(
        translator.call_r(node.function, translator.to_python(table), *names, **width),
        StaticType.TABLE,
    )


RULES: dict[str, Rule] = {
    **{
        f"{prefix}{name}": _translate_prediction_draws
        for prefix in ("", "add_")
        for name in _PREDICTION_FUNCTIONS
    },
    **dict.fromkeys(("spread_draws", "gather_draws"), _translate_variable_draws),
    **dict.fromkeys(("mean_qi", "median_qi"), _translate_point_interval),
}
