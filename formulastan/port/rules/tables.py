"""Translation rules for constructing tables."""

import ast

from formulastan.errors import UnsupportedError
from formulastan.formula.syntax import Call, Literal, Name, Node, find_names
from formulastan.port.argument_binding import BoundArguments, bind_arguments, get_start_offset
from formulastan.port.r.text import make_syntactic
from formulastan.port.rules.base import translate_matrix_cbind
from formulastan.port.rules.dplyr import COPIED_CONTRASTS_ERROR, translate_masked
from formulastan.port.translator import Rule, StaticType, Translator, Value

_RUNTIME_CONSTRUCTORS = {"expand.grid": "base_expand_grid", "data.frame": "tibble"}
# These arguments are not columns.
_OPTIONS = {
    *"row.names check.names stringsAsFactors KEEP.OUT.ATTRS .rows .name_repair .model".split()
}


def _get_named_columns(arguments: BoundArguments) -> list[tuple[str, Node]]:
    """Return the names and values of columns in source order. A variable names its own column."""
    unnamed = [
        (argument.text, argument) for argument in arguments.unnamed if isinstance(argument, Name)
    ]
    if len(unnamed) < len(arguments.unnamed) or _OPTIONS & {*arguments.named}:
        raise UnsupportedError(f"{arguments.function_name}() is supported only for named columns.")
    return sorted([*unnamed, *arguments.named.items()], key=lambda pair: get_start_offset(pair[1]))


def _translate_table(translator: Translator, node: Call) -> Value:
    arguments = bind_arguments(node, "...")
    is_data_frame = node.function == "data.frame"
    as_factors = is_data_frame and translator.evaluate_bool(
        arguments.named.pop("stringsAsFactors", Literal(False))
    )
    columns: dict[str, ast.expr] = {}
    for name, argument in _get_named_columns(arguments):
        reads_earlier = node.function == "tibble" and any(
            variable.text in columns for variable in find_names(argument)
        )
        value = (
            translate_masked(translator, argument)
            if reads_earlier
            else translator.translate(argument)
        )
        if value.contrasts:
            raise UnsupportedError(COPIED_CONTRASTS_ERROR)
        columns[name] = value.code
    if is_data_frame:
        columns = dict(zip(make_syntactic(columns), columns.values(), strict=True))
    code = translator.call_r(_RUNTIME_CONSTRUCTORS.get(node.function, node.function), **columns)
    return Value(
        translator.call_r("strings_as_factors", code) if as_factors else code, StaticType.TABLE
    )


def _translate_bind_cols(translator: Translator, node: Call) -> Value:
    """Translate a column-wise concatenation. An unnamed argument must be a table."""
    arguments = bind_arguments(node, "...")
    options = {key: argument for key, argument in arguments.named.items() if key in _OPTIONS}
    BoundArguments(options, [], node.function).reject_named()
    named_arguments = [
        *(("", argument) for argument in arguments.unnamed),
        *arguments.named.items(),
    ]
    tables: list[ast.expr] = []
    contrasts: dict[str, ast.expr] = {}
    for name, argument in sorted(named_arguments, key=lambda pair: get_start_offset(pair[1])):
        value = translator.translate(argument)
        if "" in value.contrasts:
            raise UnsupportedError(COPIED_CONTRASTS_ERROR)
        if name and value.type is StaticType.TABLE:
            raise UnsupportedError(f"{node.function}(): a table cannot be named; got {name!r}.")
        if isinstance(argument, Name) and value.type not in (StaticType.TABLE, StaticType.UNKNOWN):
            name = name or argument.text
        tables.append(translator.call_r("tibble", **{name: value.code}) if name else value.code)
        contrasts |= value.contrasts
    code = translator.call_r("bind_cols", *tables)
    if node.function == "data.frame":
        code = translator.call_r("make_names", translator.call_r("ungroup", code))
    return Value(code, StaticType.TABLE, contrasts)


def _translate_cbind(translator: Translator, node: Call) -> Value:
    has_table = any(
        translator.translate(argument).type in (StaticType.TABLE, StaticType.UNKNOWN)
        for argument in node.arguments
    )
    return (_translate_bind_cols if has_table else translate_matrix_cbind)(translator, node)


def _translate_data_frame(translator: Translator, node: Call) -> Value:
    has_call = any(isinstance(argument, Call) for argument in node.arguments)
    return (_translate_bind_cols if has_call else _translate_table)(translator, node)


def _translate_expand(translator: Translator, node: Call) -> Value:
    arguments = bind_arguments(node, "data ...")
    table = translator.to_python(arguments.pop_required("data"))
    columns = {
        name: translate_masked(translator, argument).code
        for name, argument in _get_named_columns(arguments)
    }
    return Value(translator.call_r("expand", table, **columns), StaticType.TABLE)


RULES: dict[str, Rule] = {
    **dict.fromkeys(("tibble", "expand.grid", "expand_grid"), _translate_table),
    **dict.fromkeys(("expand", "data_grid"), _translate_expand),
    "data.frame": _translate_data_frame,
    "bind_cols": _translate_bind_cols,
    "cbind": _translate_cbind,
}
