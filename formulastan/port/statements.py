"""Translate top-level R statements: assignments, settings and auto-printed values."""

from formulastan.errors import UnsupportedError
from formulastan.formula.syntax import Call, Literal, Name, Node, find_names, is_call, unparse, walk
from formulastan.port.argument_binding import bind_arguments
from formulastan.port.assignments import (
    ASSIGNMENT_OPERATORS,
    PythonStatement,
    expand_assignment_pipe,
    get_target_name,
    set_variable,
    translate_assignment,
)
from formulastan.port.python_ast import make_call
from formulastan.port.rules.base import SUPPRESS_FUNCTIONS
from formulastan.port.rules.fit_methods import auto_print
from formulastan.port.rules.models import BRM_OPTIONS, SEED_SETTING
from formulastan.port.translator import Translator, Value, make_function_key, make_setting_key

_WRAPPERS = (*SUPPRESS_FUNCTIONS, "invisible")
_ASSIGNMENT_WRAPPERS = (*_WRAPPERS, "system.time")
# These calls affect no model and no result.
_NO_OP_FUNCTIONS = """
    library require p_load rm gc rstan_options theme_set color_scheme_set bayesplot_theme_set
    set_cmdstan_path install.packages install_github sessionInfo str glimpse View
""".split()
# All other R options affect only display or other packages.
_UNSUPPORTED_OPTIONS = ("na.action", "stringsAsFactors", "OutDec")


def translate_statement(translator: Translator, node: Node) -> list[PythonStatement]:
    """Translate one statement. Return an empty list if it needs no Python code."""
    if _is_no_op(translator, node):
        return []
    match node := expand_assignment_pipe(node):
        case Call(operator) if operator in ASSIGNMENT_OPERATORS:
            return translate_assignment(translator, node)
        case Call("(", (inner,)) if is_call(inner, *ASSIGNMENT_OPERATORS):
            return [
                *translate_assignment(translator, inner),
                *translate_statement(translator, inner.arguments[0]),
            ]
        case Call(name, (inner,), ()) if name in _ASSIGNMENT_WRAPPERS and is_call(
            inner, *ASSIGNMENT_OPERATORS
        ):
            translator.side_effects.comments.append(f"Not needed in Python: {name}()")
            return translate_assignment(translator, inner)
        case Call("options"):
            return _translate_options(translator, node)
        case Call("set.seed"):
            seed = translator.to_python(bind_arguments(node, "seed").pop_required("seed"))
            seeds = Value(make_call(translator.symbols.get_import("itertools", "count"), seed))
            return [set_variable(translator, make_setting_key(SEED_SETTING), seeds, stem="seeds")]
        case Call("data"):
            raise UnsupportedError(f"`{node}`: R's data sets are not bundled. Supply it by name.")
    return [PythonStatement(None, auto_print(translator, translator.translate(node)).code)]


def find_changed_names(node: Node) -> list[str]:
    """List the variables, functions and settings that `node` may change."""
    if not isinstance(node, Call) or node.function == "~":
        return []
    if node.function == "function":  # Assignments in a function body are local, except `<<-`.
        return [
            name
            for descendant in walk(node)
            if is_call(descendant, "<<-")
            for name in find_changed_names(descendant)
        ]
    changed_names = [name for child in node.children for name in find_changed_names(child)]
    if is_call(node, "options"):
        changed_names += [make_setting_key(key) for key, _ in node.keywords]
    is_data_table = is_call(node, "[") and any(
        is_call(argument, ":=") for argument in node.arguments
    )
    is_assignment = is_data_table or is_call(node, *ASSIGNMENT_OPERATORS, "%<>%", "for", "assign")
    if is_assignment and (root := get_target_name(node)):
        changed_names.append(root)
        if is_call(node.arguments[-1], "function"):
            changed_names.append(make_function_key(root))
    return list(dict.fromkeys(changed_names))


def reads_target(node: Node, name: str) -> bool:
    """Return whether `node` reads the variable `name` that it assigns, as `d <- f(d)` does."""
    match expand_assignment_pipe(node):
        case Call("<-" | "=", (target, value)) if get_target_name(target) == name:
            is_read = Name(name) in find_names(value) and not is_call(value, "function")
            return is_read or isinstance(target, Call)
    return False


def _is_no_op(translator: Translator, node: Node) -> bool:
    """Return whether `node` can be omitted because it affects no result."""
    match node:
        case Call(name) if make_function_key(
            name
        ) in translator.unported_lines or find_changed_names(node):
            return False
        case Call(name, (inner,), ()) if name in _WRAPPERS:
            return _is_no_op(translator, inner)
        case Call("data", names) if names:
            return all(get_target_name(name) in translator.variables for name in names)
        case Call("()", (function, *_), keywords) if unparse(function).endswith("opts_chunk$set"):
            if dict(keywords).get("eval", Literal(True)) not in (Literal(True), Name("T")):
                raise UnsupportedError("An `eval` option decides whether the code below is run.")
            return True
    return is_call(node, *_NO_OP_FUNCTIONS)


def _translate_options(translator: Translator, node: Call) -> list[PythonStatement]:
    arguments = bind_arguments(node, "...")
    values = {
        key: translator.translate(arguments.pop_required(key))
        for key in list(arguments.named)
        if key in BRM_OPTIONS
    }
    if "contrasts" in arguments.named:
        values["contrasts"] = Value(
            translator.call_r(
                "default_contrasts", translator.to_python(arguments.pop_required("contrasts"))
            )
        )
    lines = []
    if "scipen" in arguments.named:  # It changes how `paste` and `factor` format numbers.
        lines.append(
            PythonStatement(
                None,
                translator.call_r(
                    "set_scipen", translator.to_python(arguments.pop_required("scipen"))
                ),
            )
        )
    for key in [key for key in arguments.named if key not in _UNSUPPORTED_OPTIONS]:
        translator.omit_argument(key, arguments.pop_required(key))
    arguments.reject_remaining()
    return lines + [
        set_variable(translator, make_setting_key(key), value, stem=key)
        for key, value in values.items()
    ]
