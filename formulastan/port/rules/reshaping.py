"""Translation rules for reshaping tables from wide to long format."""

import ast

from formulastan.formula.syntax import Call, Name, Node, is_call
from formulastan.port.argument_binding import bind_arguments
from formulastan.port.rules.selection import translate_exclusion, translate_selection
from formulastan.port.translator import Rule, StaticType, Translator, Value


def _make_reshape_call(
    translator: Translator, node: Call, data: Node, columns: list[Node], names: dict[str, ast.expr]
) -> Value:
    table = translator.translate(data)
    if len(columns) == 1 and is_call(columns[0], "c") and not columns[0].keywords:
        columns = list(columns[0].arguments)
    excluded = translate_exclusion(translator, columns)
    selected = (
        [translator.call_r("all_but", *excluded)]
        if excluded or not columns
        else translate_selection(translator, columns)
    )
    return Value(
        translator.call_r(node.function, table.code, *selected, **names),
        StaticType.TABLE,
        table.contrasts,
    )


def _translate_pivot_longer(translator: Translator, node: Call) -> Value:
    arguments = bind_arguments(node, "data cols ... names_to values_to")
    data, columns = arguments.pop_required("data"), arguments.pop_required("cols")
    name_parameters = [key for key in ("names_to", "values_to") if key in arguments.named]
    names: dict[str, ast.expr] = {
        key: translator.to_python(arguments.pop_required(key)) for key in name_parameters
    }
    arguments.reject_remaining()
    return _make_reshape_call(translator, node, data, [columns], names)


def _translate_gather(translator: Translator, node: Call) -> Value:
    """Translate `gather`, whose new names may be unquoted and whose default is all columns."""
    arguments = bind_arguments(node, "data key value ...")
    data = arguments.pop_required("data")
    name_arguments = {
        key: arguments.pop_required(key) for key in ("key", "value") if key in arguments.named
    }
    names: dict[str, ast.expr] = {
        key: ast.Constant(argument.text)
        if isinstance(argument, Name)
        else translator.to_python(argument)
        for key, argument in name_arguments.items()
    }
    arguments.reject_named()
    return _make_reshape_call(translator, node, data, arguments.unnamed, names)


RULES: dict[str, Rule] = {"pivot_longer": _translate_pivot_longer, "gather": _translate_gather}
