"""Translation rules for arithmetic, logical operators, indexing and pipes."""

import ast
import re
from dataclasses import replace
from functools import reduce

from formulastan.errors import UnsupportedError
from formulastan.formula.syntax import EMPTY, Call, Literal, Name, Node, is_call
from formulastan.port.argument_binding import bind_arguments
from formulastan.port.python_ast import get_string_literal, is_bool, make_lambda
from formulastan.port.rules.pipes import expand_pipe
from formulastan.port.rules.table_classes import infer_table_class
from formulastan.port.translator import Rule, StaticType, TableClass, Translator, Value

# Python's operator, and the function in `r` that pairs two vectors or tables by position.
_ARITHMETIC = {
    "+": (ast.Add, "add"),
    "-": (ast.Sub, "subtract"),
    "*": (ast.Mult, "multiply"),
    "/": (ast.Div, "divide"),
    "^": (ast.Pow, "power"),
    "%%": (ast.Mod, "mod"),
    "%/%": (ast.FloorDiv, "floor_divide"),
}
_COMPARISONS = {
    "==": "eq",
    "!=": "ne",
    "<": "lt",
    "<=": "le",
    ">": "gt",
    ">=": "ge",
    "%in%": "is_in",
}
_ATTRIBUTES = {
    StaticType.FIT: ("data", "formula", "family"),
    StaticType.RESULT: ("fixed", "random", "spec_pars", "estimates", "pointwise", "hypothesis"),
}
_PRIOR_TABLE_ERROR = (
    "Indexing a prior table is unsupported: rows are not in brms's order. Use set_prior()."
)
_PRIOR_TYPES = (StaticType.COMPONENT, StaticType.COMPONENT_LIST)
_CHOLESKY_CLASS = re.compile(r"""class\s*=\s*["']?L""")
_NUMERIC_TYPES = (StaticType.NUMBER, StaticType.NUMBERS)
# Types that have no element names for `r.numbers` to drop.
_UNNAMED_TYPES = {*_NUMERIC_TYPES, StaticType.COLUMN, StaticType.LOGICAL, StaticType.TABLE}


def cast_to_numeric(translator: Translator, value: Value) -> ast.expr:
    """Convert to floats unless the value is numeric: pandas repeats text and wraps integers."""
    return value.code if value.type in _NUMERIC_TYPES else translator.call_r("numbers", value.code)


def _translate_arithmetic(translator: Translator, node: Call) -> Value:
    first = translator.translate(node.arguments[0])
    if (
        first.type is StaticType.INVISIBLE
        and node.function == "+"
        and _are_themes(node.arguments[1:])
    ):
        translator.side_effects.comments += [
            f"Not needed in Python: {theme}" for theme in node.arguments[1:]
        ]
        return first
    other_operands = [*map(translator.translate, node.arguments[1:])]
    if other_operands:
        return reduce(
            lambda left, right: _translate_binary_operator(translator, node.function, left, right),
            other_operands,
            first,
        )
    code = cast_to_numeric(translator, first)
    signed = ast.UnaryOp(ast.USub(), code) if node.function == "-" else code
    return Value(signed, _infer_arithmetic_type(first))


def _are_themes(nodes: tuple[Node, ...]) -> bool:
    return all(isinstance(node, Call) and re.match(r"theme(_|$)", node.function) for node in nodes)


def _infer_arithmetic_type(*operands: Value) -> StaticType:
    types = {operand.type for operand in operands}
    return (
        StaticType.NUMBER
        if types == {StaticType.NUMBER}
        else StaticType.TABLE
        if StaticType.TABLE in types
        else StaticType.NUMBERS
    )


def _translate_binary_operator(
    translator: Translator, operator: str, left: Value, right: Value
) -> Value:
    types = {left.type, right.type}
    if operator == "+" and (
        StaticType.COMPONENT_LIST in types or types == {StaticType.COMPONENT, StaticType.VECTOR}
    ):
        return Value(translator.call_r("c", left.code, right.code), StaticType.COMPONENT_LIST)
    if operator == "+" and StaticType.COMPONENT in types:
        return Value(ast.BinOp(left.code, ast.Add(), right.code), StaticType.COMPONENT)
    if types & {
        StaticType.FORMULA,
        StaticType.PRIOR_TABLE,
        StaticType.FIT,
        StaticType.INVISIBLE,
        StaticType.CONDITIONAL_EFFECTS,
    }:
        raise UnsupportedError(
            f"The operator {operator} is not supported for a formula, prior table, fit or plot."
        )
    python_operator, function = _ARITHMETIC[operator]
    constant = right.code.value if isinstance(right.code, ast.Constant) else None
    # Unlike R, Python raises for a zero divisor and gives complex roots. `Inf // 2` also differs.
    is_exact = {"/": constant != 0, "%%": constant != 0, "^": constant in (2, 3), "%/%": False}
    if StaticType.NUMBER in types and types <= _UNNAMED_TYPES and is_exact.get(operator, True):
        code = ast.BinOp(
            cast_to_numeric(translator, left), python_operator(), cast_to_numeric(translator, right)
        )
        return Value(code, _infer_arithmetic_type(left, right))
    may_be_components = operator == "+" and types == {StaticType.UNKNOWN}
    result_type = StaticType.UNKNOWN if may_be_components else _infer_arithmetic_type(left, right)
    return Value(translator.call_r(function, left.code, right.code), result_type)


def _translate_comparison(translator: Translator, node: Call) -> Value:
    return Value(
        translator.call_r(_COMPARISONS[node.function], *map(translator.to_python, node.arguments)),
        StaticType.LOGICAL,
    )


def _translate_condition(translator: Translator, node: Node) -> ast.expr:
    code = translator.to_python(node)
    return code if is_bool(code) else translator.call_r("as_bool", code)


def _translate_short_circuit(translator: Translator, node: Call) -> Value:
    operator = ast.And() if node.function == "&&" else ast.Or()
    operands = [_translate_condition(translator, operand) for operand in node.arguments]
    return Value(ast.BoolOp(operator, operands), StaticType.NUMBER)


def _translate_logical_operator(translator: Translator, node: Call) -> Value:
    first, *other_operands = (
        value.code if value.type is StaticType.LOGICAL else translator.call_r("logical", value.code)
        for value in map(translator.translate, node.arguments)
    )
    if not other_operands:
        return Value(ast.UnaryOp(ast.Invert(), first), StaticType.LOGICAL)
    operator = ast.BitAnd() if node.function == "&" else ast.BitOr()
    return Value(ast.BinOp(first, operator, other_operands[0]), StaticType.LOGICAL)


def _translate_if(translator: Translator, node: Call) -> Value:
    if len(node.arguments) < 3:
        raise UnsupportedError("`if` is supported only as an expression with an `else` branch.")
    test = _translate_condition(translator, node.arguments[0])
    if_true, if_false = map(translator.translate, node.arguments[1:])
    if if_true.contrasts or if_false.contrasts:
        raise UnsupportedError("`if` is not supported when a branch has contrasts.")
    types = {if_true.type, if_false.type}
    result_type = (
        if_true.type
        if len(types) == 1
        else StaticType.VECTOR
        if StaticType.VECTOR in types
        else StaticType.UNKNOWN
    )
    return Value(ast.IfExp(test, if_true.code, if_false.code), result_type)


def _translate_function_definition(translator: Translator, node: Call) -> Value:
    """Translate a function that returns a chain's initial values. `brm` looks for `chain_id`."""
    (body,) = node.arguments
    if is_call(body, "{") and len(body.arguments) == 1:
        (body,) = body.arguments
    parameters = [name for name, _ in node.keywords]
    if not is_call(body, "list") or parameters not in ([], ["chain_id"]):
        raise UnsupportedError("A function definition is not supported.")
    code = make_lambda(
        map(translator.symbols.get_identifier, parameters), translator.to_python(body)
    )
    for parameter in parameters:
        translator.side_effects.reads.pop(parameter, None)
    return Value(code, StaticType.INVISIBLE)


def _translate_member(translator: Translator, node: Call, *, is_exact: bool = False) -> Value:
    """Translate `x$name`, or `x[["name"]]` if `is_exact`."""
    container_node, member = node.arguments
    name = (
        member.text
        if isinstance(member, Name)
        else get_string_literal(translator.to_python(member))
    )
    if name is None:
        raise UnsupportedError(f"A column must be selected by a literal name; got `{member}`.")
    if translator.data_mask and container_node == Name(".data"):
        return Value(
            ast.Subscript(ast.Name(translator.data_mask), ast.Constant(name)), StaticType.COLUMN
        )
    with translator.use_data_mask(None):
        if container_node == Name(".env"):
            return translator.read_variable(name, member.span)
        container = translator.translate(container_node)
    if container.type is StaticType.ESTIMATES_LIST:
        return translator.wrap_estimates(
            translator.call_r("member", container.code, ast.Constant(name))
        )
    if name in _ATTRIBUTES.get(container.type, ()):
        is_component = name in ("formula", "family")
        return Value(
            ast.Attribute(container.code, name),
            StaticType.COMPONENT if is_component else StaticType.TABLE,
        )
    if container.type in _PRIOR_TYPES and name in ("class", "coef", "group", "resp", "nlpar"):
        if name == "class" and node.span and _CHOLESKY_CLASS.search(node.span.source):
            raise UnsupportedError("Use class = cor for class = L: `$class` reports both as cor.")
        return Value(
            translator.call_r("prior_column", container.code, ast.Constant(name)), StaticType.VECTOR
        )
    if container.type in (StaticType.FIT, StaticType.RESULT, *_PRIOR_TYPES):
        raise UnsupportedError(f"The member {name!r} of a brms object is not supported.")
    if container.type is StaticType.PRIOR_TABLE:
        raise UnsupportedError(_PRIOR_TABLE_ERROR)
    result_type = (
        StaticType.VECTOR
        if container.type in (StaticType.LIST, StaticType.VECTOR)
        else StaticType.COLUMN
    )
    contrasts = {"": container.contrasts[name]} if name in container.contrasts else {}
    if not is_exact and _may_be_prefix(translator, container_node, container, member, name):
        return Value(
            translator.call_r("member", container.code, ast.Constant(name)), result_type, contrasts
        )
    return Value(ast.Subscript(container.code, ast.Constant(name)), result_type, contrasts)


def _may_be_prefix(
    translator: Translator, container_node: Node, container: Value, member: Node, name: str
) -> bool:
    """Decide whether `subject$name` needs R's partial matching.

    A table's column is looked up exactly, so that a wrong name raises an error, unless the script
    has a longer word that starts with `name` and uses `name` itself only after `$`.
    """
    table_class = infer_table_class(translator, container_node)
    if table_class is TableClass.TIBBLE:
        return False
    if table_class is TableClass.MATRIX or container.type in (StaticType.LIST, StaticType.VECTOR):
        return True
    words = set(re.findall(r"(?<![$\w.])[\w.]+", member.span.source if member.span else ""))
    words |= {word for word in translator.symbols.script_names if word != name}
    return name not in words and any(word.startswith(name) for word in words)


def _translate_element(translator: Translator, node: Call) -> Value:
    arguments = bind_arguments(node, "x i")
    container_node, selector = arguments.pop_required("x"), arguments.pop_required("i")
    if isinstance(selector, Literal) and isinstance(selector.value, str):
        return _translate_member(translator, Call("$", (container_node, selector)), is_exact=True)
    container = translator.translate(container_node)
    if container.type is StaticType.CONDITIONAL_EFFECTS:
        raise UnsupportedError(f"Conditional effects must be selected by name; got `{selector}`.")
    code = translator.call_r("element", container.code, translator.to_python(selector))
    if container.type is StaticType.ESTIMATES_LIST:
        return translator.wrap_estimates(code)
    return Value(code, StaticType.VECTOR)


def _is_string_literal(node: Node) -> bool:
    elements = node.arguments if is_call(node, "c") else [node]
    return all(
        isinstance(element, Literal) and isinstance(element.value, str) for element in elements
    )


def _translate_index(translator: Translator, node: Call) -> Value:
    container_node, *indices = node.arguments
    container = translator.translate(container_node)
    if container.type is StaticType.PRIOR_TABLE:
        raise UnsupportedError(_PRIOR_TABLE_ERROR)
    if container.type in _PRIOR_TYPES and indices[1:] == [EMPTY] and not node.keywords:
        return Value(
            translator.call_r("prior_rows", container.code, translator.to_python(indices[0])),
            StaticType.COMPONENT,
        )
    if not 1 <= len(indices) <= 3:
        raise UnsupportedError(f"`[` supports 1 to 3 indices; got {len(indices)}.")
    selectors = [
        ast.Constant(...) if index is EMPTY else translator.to_python(index) for index in indices
    ]
    options = bind_arguments(replace(node, arguments=()), "drop").named
    indexed = container.code
    match infer_table_class(translator, container_node):
        case TableClass.DATA_TABLE:
            raise UnsupportedError("A data.table's [ is not supported. Use as.data.frame() first.")
        case TableClass.MATRIX if len(indices) == 1 and not _is_string_literal(indices[0]):
            indexed = translator.call_r("as_vector", indexed)
        case TableClass.TIBBLE if len(indices) == 2 and indices[1] is not EMPTY:
            options.setdefault("drop", Literal(False))
    code = translator.call_r(
        "index",
        indexed,
        *selectors,
        **{key: translator.to_python(value) for key, value in options.items()},
    )
    is_table = container.type is StaticType.TABLE and indices[1:] == [EMPTY]
    return Value(code, StaticType.TABLE if is_table else StaticType.VECTOR, container.contrasts)


RULES: dict[str, Rule] = {
    **dict.fromkeys(_ARITHMETIC, _translate_arithmetic),
    **dict.fromkeys(_COMPARISONS, _translate_comparison),
    **dict.fromkeys(("!", "&", "|"), _translate_logical_operator),
    **dict.fromkeys(("&&", "||"), _translate_short_circuit),
    **dict.fromkeys(
        ("|>", "%>%"), lambda translator, node: translator.translate(expand_pipe(node))
    ),
    "(": lambda translator, node: translator.translate(node.arguments[0]),
    "::": lambda translator, node: translator.translate(node.arguments[1]),
    ":": lambda translator, node: Value(
        translator.call_r("seq", *map(translator.to_python, node.arguments)), StaticType.NUMBERS
    ),
    "if": _translate_if,
    "function": _translate_function_definition,
    "$": _translate_member,
    "[[": _translate_element,
    "[": _translate_index,
}
