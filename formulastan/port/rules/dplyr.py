"""Translation rules for dplyr verbs and their base R equivalents."""

import ast
from collections.abc import Mapping
from dataclasses import replace

from formulastan.errors import UnsupportedError
from formulastan.formula.syntax import (
    Call,
    Literal,
    Name,
    Node,
    find_names,
    is_call,
    substitute,
    walk,
)
from formulastan.port.argument_binding import BoundArguments, bind_arguments, get_start_offset
from formulastan.port.python_ast import get_string_literal, make_lambda
from formulastan.port.rules.base import make_runtime_rule
from formulastan.port.rules.random import RANDOM_FUNCTIONS
from formulastan.port.rules.selection import translate_exclusion, translate_selection
from formulastan.port.translator import Rule, StaticType, Translator, Value

COPIED_CONTRASTS_ERROR = "A copy of a factor with contrasts is not supported."
_DATA_PARAMETERS = {"subset": "x", "ungroup": "x", "count": "x", "drop_na": "data"}


def translate_masked(translator: Translator, node: Node) -> Value:
    """Translate `node` with data masking. If it reads columns, return a function of the table."""
    mask_name = translator.symbols.get_identifier("the table", stem="df")
    with translator.use_data_mask(mask_name):
        value = translator.translate(node)
    reads_columns = any(getattr(child, "id", None) == mask_name for child in ast.walk(value.code))
    is_random = any(is_call(child, *RANDOM_FUNCTIONS) for child in walk(node))  # Drawn per group.
    if not reads_columns and not is_random:
        return value
    function = make_lambda([mask_name], value.code)
    if node.span:
        translator.source_spans[function] = node.span
    return replace(value, code=function)


def _bind_verb_arguments(translator: Translator, node: Call) -> tuple[Value, BoundArguments]:
    """Bind a verb's arguments. Return its table (`.data` in dplyr, `x` in base R) and the rest."""
    data_parameter = _DATA_PARAMETERS.get(node.function, ".data")
    arguments = bind_arguments(
        node, [data_parameter, *(["subset", "select"] if node.function == "subset" else []), "..."]
    )
    for name in arguments.named:
        if name.startswith(".") and name not in (data_parameter, ".groups"):
            raise UnsupportedError(f"The argument {name!r} of {node.function}() is not supported.")
    return translator.translate(arguments.pop_required(data_parameter)), arguments


def set_columns(
    translator: Translator, table: Value, columns: Mapping[str, Value], verb: str = "mutate"
) -> Value:
    """Build a call that sets `columns` in `table`. A replaced column loses its contrasts."""
    if any(value.contrasts for value in columns.values()):
        raise UnsupportedError(COPIED_CONTRASTS_ERROR)
    retained_contrasts = {
        name: contrasts for name, contrasts in table.contrasts.items() if name not in columns
    }
    code = translator.call_r(
        verb, table.code, **{name: value.code for name, value in columns.items()}
    )
    return Value(
        code,
        StaticType.LIST if table.type is StaticType.LIST else StaticType.TABLE,
        retained_contrasts,
    )


def _expand_across(across: Call) -> list[tuple[str, Node]]:
    """Rewrite `across(c(a, b), factor)` as `a = factor(a), b = factor(b)`."""
    arguments = bind_arguments(across, ".cols .fns")
    selection, function = arguments.pop_required(".cols"), arguments.pop_required(".fns")
    columns = []
    for name in selection.children if is_call(selection, "c") else [selection]:
        is_named = is_call(selection, "c") and selection.keywords
        is_function = isinstance(function, Name) or is_call(function, "~")
        if not isinstance(name, Name) or is_named or not is_function:
            raise UnsupportedError(
                "across(): `.cols` must be column names, and `.fns` one function."
            )
        body = function.arguments[-1] if is_call(function, "~") else Call(str(function), (name,))
        value = substitute(body, {".x": name, ".": name})
        columns.append((name.text, replace(value, span=across.span)))
    return columns


def _split_into_steps(node: Call) -> list[tuple[str, list[tuple[str, Node]]]]:
    """Group the arguments of `mutate` into successive calls, each a verb and its columns."""
    batches = [[column] for column in node.keywords if column[0] != ".data"]
    batches += [_expand_across(child) for child in node.arguments if is_call(child, "across")]
    steps: list[tuple[str, list[tuple[str, Node]]]] = [(node.function, [])]
    for batch in sorted(filter(None, batches), key=lambda batch: get_start_offset(batch[0][1])):
        verb, columns = steps[-1]
        names = [name for name, _ in batch]
        if any(
            variable.text in names[:index]
            for index, (_, expression) in enumerate(batch)
            for variable in find_names(expression)
        ):
            steps.append(("mutate_across", batch))
        elif verb == node.function and dict(columns).keys().isdisjoint(names):
            columns += batch
        else:
            steps.append((node.function, batch))
    return steps


def _translate_mutate(translator: Translator, node: Call) -> Value:
    unnamed = tuple(argument for argument in node.arguments if not is_call(argument, "across"))
    options = tuple(pair for pair in node.keywords if pair[0].startswith("."))
    table, arguments = _bind_verb_arguments(
        translator, replace(node, arguments=unnamed, keywords=options)
    )
    if arguments.unnamed:
        raise UnsupportedError(
            f"{node.function}(): the column `{arguments.unnamed[0]}` must be given a name."
        )
    for verb, columns in _split_into_steps(node):
        for _, value in columns:
            copied = value.children[0] if is_call(value, "as.factor") and value.children else value
            if isinstance(copied, Name) and copied.text in table.contrasts:
                raise UnsupportedError(COPIED_CONTRASTS_ERROR)
        if columns:
            table = set_columns(
                translator,
                table,
                {name: translate_masked(translator, expression) for name, expression in columns},
                verb,
            )
    return table


def _translate_transmute(translator: Translator, node: Call) -> Value:
    arguments = bind_arguments(node, ".data ...")
    data = arguments.pop_required(".data")
    retained_columns = [
        *arguments.unnamed,
        *(Name(key, argument.span) for key, argument in arguments.named.items()),
    ]
    table = _translate_mutate(translator, Call("mutate", (data,), tuple(arguments.named.items())))
    return Value(
        _make_select_call(translator, table.code, sorted(retained_columns, key=get_start_offset)),
        StaticType.TABLE,
        table.contrasts,
    )


def _translate_summarise(translator: Translator, node: Call) -> Value:
    table, arguments = _bind_verb_arguments(translator, node)
    groups = arguments.named.pop(".groups", Literal("drop_last"))
    if arguments.unnamed or groups not in (Literal("drop"), Literal("drop_last")):
        raise UnsupportedError(
            'summarise(): summaries must be named, and `.groups` must be "drop" or "drop_last".'
        )
    columns = {
        name: translate_masked(translator, value).code for name, value in arguments.named.items()
    }
    code = translator.call_r("summarise", table.code, **columns)
    retained_contrasts = {
        name: contrasts for name, contrasts in table.contrasts.items() if name not in columns
    }
    return Value(
        translator.call_r("ungroup", code) if groups == Literal("drop") else code,
        StaticType.TABLE,
        retained_contrasts,
    )


def _translate_filter(translator: Translator, node: Call) -> Value:
    table, arguments = _bind_verb_arguments(translator, node)
    conditions, selection = arguments.unnamed, None
    if node.function == "subset":
        arguments.reject_unnamed()
        conditions = [arguments.named.pop("subset", Literal(True))]
        selection = arguments.named.pop("select", None)
    arguments.reject_named()
    code = translator.call_r(
        node.function,
        table.code,
        *(translate_masked(translator, argument).code for argument in conditions),
    )
    code = _make_select_call(translator, code, [selection]) if selection else code
    return Value(code, StaticType.TABLE, table.contrasts)


def _make_select_call(translator: Translator, table: ast.expr, nodes: list[Node]) -> ast.expr:
    if dropped := translate_exclusion(translator, nodes):
        return translator.call_r("without", table, *dropped)
    return translator.call_r("select", table, *translate_selection(translator, nodes))


def _translate_select(translator: Translator, node: Call) -> Value:
    table, arguments = _bind_verb_arguments(translator, node)
    selected = sorted([*arguments.unnamed, *arguments.named.values()], key=get_start_offset)
    table = Value(
        _make_select_call(translator, table.code, selected), StaticType.TABLE, table.contrasts
    )
    return _make_rename_call(translator, table, arguments.named) if arguments.named else table


def _translate_column_verb(translator: Translator, node: Call) -> Value:
    """Translate a verb whose arguments are a table and column names."""
    table, arguments = _bind_verb_arguments(translator, node)
    arguments.reject_named()
    if node.function == "ungroup":
        arguments.reject_unnamed()
    code = translator.call_r(
        node.function, table.code, *translate_selection(translator, arguments.unnamed)
    )
    return Value(code, StaticType.TABLE, table.contrasts)


def _translate_arrange(translator: Translator, node: Call) -> Value:
    table, arguments = _bind_verb_arguments(translator, node)
    arguments.reject_named()
    descending: dict[Node, Node] = {
        argument: bind_arguments(argument, "x").pop_required("x")
        for argument in arguments.unnamed
        if is_call(argument, "desc")
    }
    keys = translate_selection(
        translator, [descending.get(argument, argument) for argument in arguments.unnamed]
    )
    options = (
        {"descending": ast.List(translate_selection(translator, [*descending.values()]))}
        if descending
        else {}
    )
    return Value(
        translator.call_r("arrange", table.code, *keys, **options),
        StaticType.TABLE,
        table.contrasts,
    )


def _translate_rename(translator: Translator, node: Call) -> Value:
    table, arguments = _bind_verb_arguments(translator, node)
    arguments.reject_unnamed()
    return _make_rename_call(translator, table, arguments.named)


def _make_rename_call(translator: Translator, table: Value, old_names: Mapping[str, Node]) -> Value:
    columns = {
        name: translate_selection(translator, [old_name]) for name, old_name in old_names.items()
    }
    if any(len(selected) != 1 for selected in columns.values()):
        raise UnsupportedError("Renaming is supported only for one column per new name.")
    pairs = {name: old_name for name, (old_name,) in columns.items()}
    new_names = {get_string_literal(old_name): name for name, old_name in pairs.items()}
    contrasts = {new_names.get(name, name): coding for name, coding in table.contrasts.items()}
    return Value(translator.call_r("rename", table.code, **pairs), StaticType.TABLE, contrasts)


def _translate_slice(translator: Translator, node: Call) -> Value:
    table, arguments = _bind_verb_arguments(translator, node)
    arguments.reject_named()
    rows = (
        arguments.unnamed[0] if len(arguments.unnamed) == 1 else Call("c", tuple(arguments.unnamed))
    )
    return Value(
        translator.call_r("slice", table.code, translator.to_python(rows)),
        StaticType.TABLE,
        table.contrasts,
    )


def _translate_pull(translator: Translator, node: Call) -> Value:
    arguments = bind_arguments(node, ".data var")
    return translator.translate(
        Call("$", (arguments.pop_required(".data"), arguments.pop_required("var")))
    )


def _translate_left_join(translator: Translator, node: Call) -> Value:
    arguments = bind_arguments(node, "x y by")
    left, right = (
        translator.translate(arguments.pop_required("x")),
        translator.translate(arguments.pop_required("y")),
    )
    by = {key: translator.to_python(argument) for key, argument in arguments.named.items()}
    code = translator.call_r("left_join", left.code, right.code, **by)
    return Value(code, StaticType.TABLE, {**right.contrasts, **left.contrasts})


def _translate_with(translator: Translator, node: Call) -> Value:
    arguments = bind_arguments(node, "data expr")
    table = translator.translate(arguments.pop_required("data"))
    if not isinstance(table.code, ast.Name) or table.type is StaticType.LIST:
        raise UnsupportedError("with(): `data` must be a variable that holds a table.")
    with translator.use_data_mask(table.code.id):
        return translator.translate(arguments.pop_required("expr"))


def _make_type_preserving_rule(name: str) -> Rule:
    """Make a rule for a function that maps a table to a table, and a vector to a vector."""

    def rule(translator: Translator, node: Call) -> Value:
        operand = translator.translate(bind_arguments(node, "x ...").pop_required("x"))
        result_type = StaticType.TABLE if operand.type is StaticType.TABLE else StaticType.VECTOR
        retained_contrasts = {} if name == "droplevels" else operand.contrasts
        return replace(
            make_runtime_rule(name, result_type)(translator, node), contrasts=retained_contrasts
        )

    return rule


def _translate_row_counter(translator: Translator, node: Call) -> Value:
    if not translator.data_mask or node.children:
        raise UnsupportedError(
            f"{node.function}() is supported only inside a dplyr verb, with no arguments."
        )
    row_count = translator.call_r("nrow", ast.Name(translator.data_mask))
    if node.function == "n":
        return Value(row_count, StaticType.NUMBER)
    return Value(translator.call_r("seq_len", row_count), StaticType.NUMBERS)


RULES: dict[str, Rule] = {
    **dict.fromkeys(("mutate", "transform"), _translate_mutate),
    **dict.fromkeys(("summarise", "summarize"), _translate_summarise),
    **dict.fromkeys(("filter", "subset"), _translate_filter),
    **dict.fromkeys(
        ("drop_na", "group_by", "ungroup", "distinct", "count"), _translate_column_verb
    ),
    **dict.fromkeys(("n", "row_number"), _translate_row_counter),
    **{
        name: _make_type_preserving_rule(name.replace(".", "_"))
        for name in ("na.omit", "droplevels", "unique", "head")
    },
    "select": _translate_select,
    "transmute": _translate_transmute,
    "arrange": _translate_arrange,
    "rename": _translate_rename,
    "slice": _translate_slice,
    "pull": _translate_pull,
    "left_join": _translate_left_join,
    "with": _translate_with,
}
