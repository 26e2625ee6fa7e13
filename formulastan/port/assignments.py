"""Translate assignments. As in R, assigning to an element copies, so aliases are unchanged."""

import ast
from dataclasses import dataclass, replace
from typing import TypeGuard

from formulastan.errors import UnsupportedError
from formulastan.formula.syntax import EMPTY, Call, Literal, Name, Node, is_call
from formulastan.port.argument_binding import bind_arguments
from formulastan.port.python_ast import make_call
from formulastan.port.rules.dplyr import set_columns
from formulastan.port.rules.integer_types import is_integer
from formulastan.port.rules.model_components import find_formula_names
from formulastan.port.rules.table_classes import infer_table_class
from formulastan.port.translator import (
    StaticType,
    Translator,
    Value,
    make_function_key,
    unwrap_estimates,
)

ASSIGNMENT_OPERATORS = ("<-", "=", "<<-")
_SETTERS = {"levels": "with_levels", "names": "with_names", "colnames": "with_names"}
_CONTRAST_FUNCTIONS = [f"contr.{name}" for name in "treatment SAS sum helmert poly sdif".split()]
_PIPELINE_FUNCTIONS = """
    mutate transform filter subset select without rename arrange group_by ungroup summarise drop_na
    mutate_across na_omit droplevels slice distinct left_join
""".split()


@dataclass(frozen=True)
class PythonStatement:
    """A Python statement: `target = code`, or only `code` if `target` is None."""

    target: str | None
    code: ast.expr


def expand_assignment_pipe(node: Node) -> Node:
    """Rewrite `d %<>% f() %>% g()` as `d <- d %>% f() %>% g()`. Return other nodes unchanged."""
    if is_call(node, "%<>%"):
        return Call("<-", (node.arguments[0], replace(node, function="%>%")), span=node.span)
    if is_call(node, "%>%") and is_call(
        pipe_head := expand_assignment_pipe(node.arguments[0]), "<-"
    ):
        target, steps = pipe_head.arguments
        pipe = replace(node, arguments=(steps, node.arguments[1]))
        return Call("<-", (target, pipe), span=node.span)
    return node


def translate_assignment(translator: Translator, node: Call) -> list[PythonStatement]:
    """Translate an assignment, which may be chained, to one or more Python statements."""
    target, rhs = node.arguments
    if is_call(rhs, *ASSIGNMENT_OPERATORS):
        outer = replace(node, arguments=(target, rhs.arguments[0]))
        return [*translate_assignment(translator, rhs), *translate_assignment(translator, outer)]
    if is_call(target, "contrasts"):
        return [_assign_contrasts(translator, target, rhs)]
    value = replace(
        translator.translate(rhs),
        formula_names=find_formula_names(translator, rhs),
        is_integer=is_integer(translator, rhs),
    )
    name, value = _resolve_assignment(translator, target, value)
    source_node = Name(name) if isinstance(target, Call) else rhs
    value = replace(value, table_class=infer_table_class(translator, source_node))
    if is_call(rhs, "function") and node.span:
        translator.unported_lines[make_function_key(name)] = node.span.line
    return _split_pipeline(set_variable(translator, name, value))


def set_variable(
    translator: Translator, name: str, value: Value, stem: str | None = None
) -> PythonStatement:
    """Record that `name` holds `value`, and return the statement that assigns it.

    `stem` is the preferred Python name of a variable that the translation generates.
    """
    translator.variables[name] = value
    translator.unported_lines.pop(name, None)
    translator.side_effects.writes.append(name)
    code = unwrap_estimates(value.code) or value.code
    return PythonStatement(translator.symbols.get_identifier(name, stem), code)


def get_target_name(target: Node) -> str | None:
    """Return the variable that an assignment to `target` changes: `d` for `levels(d$f)[2]`."""
    while isinstance(target, Call) and target.arguments:
        target = target.arguments[0]
    if isinstance(target, Literal):
        return target.value if isinstance(target.value, str) else None
    return target.text if isinstance(target, Name) else None


def _resolve_assignment(translator: Translator, target: Node, value: Value) -> tuple[str, Value]:
    """Return the variable that `target <- value` changes, and its complete new value."""
    if not isinstance(target, Call):
        if not (name := get_target_name(target)):
            raise UnsupportedError(f"Cannot assign to `{target}`: it is not a name or an element.")
        return name, value
    subject, *indices = target.arguments or (EMPTY,)
    container, column = translator.translate(subject), _get_column_name(target)
    if container.type in (
        StaticType.PRIOR_TABLE,
        StaticType.FIT,
        StaticType.RESULT,
        StaticType.COMPONENT,
        StaticType.COMPONENT_LIST,
    ):
        raise UnsupportedError(f"Assignment to `{target}`, in a brms object, is not supported.")
    if column is not None and target.function != "[":
        if column in container.contrasts and value.contrasts.get("") is container.contrasts[column]:
            updated = set_columns(translator, container, {column: Value(value.code)})
            return _resolve_assignment(
                translator, subject, replace(updated, contrasts=container.contrasts)
            )
        return _resolve_assignment(
            translator, subject, set_columns(translator, container, {column: value})
        )
    if column is not None and len(indices) == 2:
        member = Call("$", (subject, Name(column)))
        return _resolve_assignment(
            translator, member if indices[0] is EMPTY else Call("[", (member, indices[0])), value
        )
    code = _build_replacement(translator, target, container, value)
    result_type = (
        container.type
        if container.type in (StaticType.TABLE, StaticType.UNKNOWN, StaticType.LIST)
        else StaticType.VECTOR
    )
    return _resolve_assignment(translator, subject, Value(code, result_type, container.contrasts))


def _build_replacement(
    translator: Translator, target: Call, container: Value, value: Value
) -> ast.expr:
    """Return the code for a copy of `container` in which `target` is set to `value`."""
    match target:
        case Call("[", (_, index), ()) if container.type is not StaticType.TABLE:
            current = container.code
            if isinstance(current, ast.Subscript):  # The column may not exist yet.
                current = make_call(ast.Attribute(current.value, "get"), current.slice)
            return translator.call_r("replace", current, translator.to_python(index), value.code)
        case Call(name, (_,), ()) if name == "levels" or (
            name in _SETTERS and not container.contrasts
        ):
            return translator.call_r(_SETTERS[name], container.code, value.code)
    raise UnsupportedError(f"Assignment to `{target}` is not supported.")


def _get_column_name(target: Node) -> str | None:
    """Return the column name in `d$x`, `d[["x"]]` or `d[, "x"]`, or None."""
    if not is_call(target, "$", "[[", "[") or target.keywords:
        return None
    last = target.arguments[-1]
    return get_target_name(last) if isinstance(last, Literal) or target.function == "$" else None


def _assign_contrasts(translator: Translator, target: Call, rhs: Node) -> PythonStatement:
    """Store contrasts in a generated variable, which later `brm` calls on that table receive."""
    factor = bind_arguments(target, "x").pop_required("x")
    table = factor.arguments[0] if is_call(factor, "$", "[[") else None
    if not isinstance(table, Name) or (column := _get_column_name(factor)) is None:
        raise UnsupportedError(f"contrasts(): `x` must be a column such as `d$f`; got `{factor}`.")
    coding = str(rhs.arguments[1] if is_call(rhs, "::") else rhs)
    value = (
        translator.make_constant(coding)
        if coding in _CONTRAST_FUNCTIONS
        else translator.translate(rhs)
    )
    table_value = translator.read_variable(table.text, table.span)
    line = set_variable(
        translator,
        f"contrasts {len(translator.symbols.generated)}",
        value,
        stem=f"{column}_contrasts",
    )
    assert line.target
    contrasts = {**table_value.contrasts, column: ast.Name(line.target)}
    translator.variables[table.text] = replace(table_value, contrasts=contrasts)
    return line


def _split_pipeline(line: PythonStatement) -> list[PythonStatement]:
    """Split a pipeline, `d = f(g(x), ...)`, into one assignment for each step."""
    outer = line.code
    if not line.target or not _is_pipeline_step(outer) or not _is_pipeline_step(outer.args[0]):
        return [line]
    inner, *other_arguments = outer.args
    later_nodes = (
        child for argument in (*other_arguments, *outer.keywords) for child in ast.walk(argument)
    )
    if any(isinstance(child, ast.Name) and child.id == line.target for child in later_nodes):
        return [line]
    step = ast.Call(outer.func, [ast.Name(line.target), *other_arguments], outer.keywords)
    return [
        *_split_pipeline(PythonStatement(line.target, inner)),
        PythonStatement(line.target, step),
    ]


def _is_pipeline_step(code: ast.expr) -> TypeGuard[ast.Call]:
    return isinstance(code, ast.Call) and getattr(code.func, "attr", None) in _PIPELINE_FUNCTIONS
