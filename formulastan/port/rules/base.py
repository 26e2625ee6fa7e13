"""Translation rules for vectors, lists and numeric functions."""

import ast
from dataclasses import replace

from formulastan.errors import UnsupportedError
from formulastan.formula.syntax import Call, Literal, Name, Node, is_call
from formulastan.port import r
from formulastan.port.argument_binding import bind_arguments
from formulastan.port.python_ast import get_string_literal, is_bool, make_call, make_dict
from formulastan.port.rules.operators import cast_to_numeric
from formulastan.port.rules.table_classes import infer_table_class
from formulastan.port.translator import Rule, StaticType, TableClass, Translator, Value
from formulastan.validation import get_signature

_NUMPY_FUNCTIONS = {
    **{name: name for name in "abs exp expm1 log1p log2 log10 sqrt floor trunc sign".split()},
    **{name: name for name in "sin cos tan sinh cosh tanh".split()},
    **{name: f"arc{name[1:]}" for name in "asin acos atan asinh acosh atanh".split()},
    "ceiling": "ceil",
}
_SCIPY_FUNCTIONS = {
    "plogis": "expit",
    "qlogis": "logit",
    "pnorm": "ndtr",
    "qnorm": "ndtri",
    "lgamma": "gammaln",
}
SUPPRESS_FUNCTIONS = ("suppressMessages", "suppressWarnings", "suppressPackageStartupMessages")
_RUNTIME_FUNCTIONS_BY_TYPE = {
    StaticType.NUMBER: "n_distinct nrow ncol nlevels mean median sd var sum",
    StaticType.NUMBERS: """
        seq seq_len seq_along which scale round as.numeric as.integer matrix logit_scaled quantile
        seq_range
    """,
    StaticType.LOGICAL: "is.na between complete.cases grepl str_detect",
    StaticType.TEXT: "here",
    StaticType.INVISIBLE: "cat",
    StaticType.FORMULA: "reformulate",
    StaticType.TABLE: "contr.treatment contr.sum contr.helmert contr.poly contr.sdif",
    StaticType.VECTOR: """
        rep rev ifelse if_else paste0 paste sprintf as.character tolower toupper names levels factor
        ordered as.ordered relevel fct_relevel fct_rev fct_inorder reorder cut sub gsub
        str_replace str_replace_all str_remove str_remove_all coalesce replace_na inv_logit_scaled
    """,
}


def make_runtime_rule(name: str, result_type: StaticType) -> Rule:
    """Make a rule that calls `r.<name>`, whose parameters have R's names in R's order."""
    parameters = get_signature(getattr(r, name)).parameters.values()
    r_parameters = {
        "..."
        if parameter.kind is parameter.VAR_POSITIONAL
        else parameter.name.rstrip("_").replace("_", "."): parameter
        for parameter in parameters
    }
    # Keyword-only parameters are not bound by position: R has unsupported ones before them.
    leading = [
        key
        for key, parameter in r_parameters.items()
        if parameter.kind is not parameter.KEYWORD_ONLY
    ]
    required = [
        key
        for key, parameter in r_parameters.items()
        if parameter.default is parameter.empty and key != "..."
    ]

    def rule(translator: Translator, node: Call) -> Value:
        arguments = bind_arguments(
            node, [*r_parameters] if "..." in r_parameters else [*leading, "..."]
        )
        values = [translator.to_python(arguments.pop_required(key)) for key in required]
        while "..." in r_parameters and arguments.unnamed:
            values.append(translator.to_python(arguments.unnamed.pop(0)))
        options = {}
        for key in [key for key in arguments.named if key in r_parameters]:
            with translator.use_data_mask(
                None if isinstance(r_parameters[key].default, bool) else translator.data_mask
            ):
                options[r_parameters[key].name] = translator.to_python(arguments.pop_required(key))
        arguments.reject_remaining()
        return Value(translator.call_r(name, *values, **options), result_type)

    return rule


def _translate_math_function(translator: Translator, node: Call) -> Value:
    name, value = node.function, _translate_operand(translator, node)
    function = (
        translator.symbols.get_import("scipy.special", _SCIPY_FUNCTIONS[name])
        if name in _SCIPY_FUNCTIONS
        else translator.get_numpy_member(_NUMPY_FUNCTIONS.get(name, name))
    )
    result_type = StaticType.NUMBER if value.type is StaticType.NUMBER else StaticType.NUMBERS
    return Value(make_call(function, cast_to_numeric(translator, value)), result_type)


def _make_binary_rule(parameters: str) -> Rule:
    def rule(translator: Translator, node: Call) -> Value:
        arguments = bind_arguments(node, parameters)
        values = [translator.translate(arguments.pop_required(name)) for name in parameters.split()]
        result_type = (
            StaticType.NUMBER
            if all(value.type is StaticType.NUMBER for value in values)
            else StaticType.VECTOR
        )
        return Value(
            translator.call_r(node.function, *(value.code for value in values)), result_type
        )

    return rule


def _translate_min_max(translator: Translator, node: Call) -> Value:
    """Translate `min` or `max`, which also take dates, text and ordered factors."""
    types = {translator.translate(argument).type for argument in node.arguments}
    is_numeric = types <= {StaticType.NUMBER, StaticType.NUMBERS}
    return make_runtime_rule(node.function, StaticType.NUMBER if is_numeric else StaticType.VECTOR)(
        translator, node
    )


def _translate_length(translator: Translator, node: Call) -> Value:
    operand = bind_arguments(node, "x").pop_required("x")
    code = translator.to_python(operand)
    is_matrix = infer_table_class(translator, operand) is TableClass.MATRIX
    return Value(
        translator.call_r("length", translator.call_r("as_vector", code) if is_matrix else code),
        StaticType.NUMBER,
    )


def _translate_log(translator: Translator, node: Call) -> Value:
    arguments = bind_arguments(node, "x base")
    natural_log = Call("log", (arguments.pop_required("x"),))
    if "base" not in arguments.named:
        return _translate_math_function(translator, natural_log)
    match base := arguments.pop_required("base"):
        case Literal(2.0 | 10.0 as number):  # log2 and log10 are exact for powers of the base.
            return _translate_math_function(
                translator, replace(natural_log, function=f"log{number:.0f}")
            )
    return translator.translate(Call("/", (natural_log, Call("log", (base,)))))


def _translate_collection(translator: Translator, node: Call) -> Value:
    arguments = bind_arguments(node, "...")
    if arguments.named and arguments.unnamed:
        raise UnsupportedError(f"{node.function}(): either all elements or none must be named.")
    values = [
        translator.translate(argument) for argument in arguments.unnamed or arguments.named.values()
    ]
    if any(value.contrasts for value in values):
        raise UnsupportedError(f"{node.function}(): an element with contrasts is not supported.")
    expressions, types = [value.code for value in values], {value.type for value in values}
    if arguments.named:
        entries = make_dict(dict(zip(arguments.named, expressions, strict=True)))
        return Value(entries, StaticType.LIST)
    if node.function == "list":
        return Value(ast.List(expressions), StaticType.LIST)
    is_flat = len(types) == 1 and types <= {
        StaticType.NUMBER,
        StaticType.TEXT,
        StaticType.COMPONENT,
    }
    if types == {StaticType.NUMBER}:  # A Python list does not coerce TRUE to 1.
        is_flat = len(set(map(is_bool, expressions))) == 1
    result_type = (
        StaticType.COMPONENT_LIST
        if types & {StaticType.COMPONENT, StaticType.COMPONENT_LIST}
        else StaticType.VECTOR
    )
    return Value(
        ast.List(expressions) if is_flat else translator.call_r("c", *expressions), result_type
    )


def _translate_rbind(translator: Translator, node: Call) -> Value:
    """Translate `rbind` or `bind_rows`, which combine either priors or tables."""
    value = _translate_collection(translator, node)
    if value.type is StaticType.COMPONENT_LIST:
        return value
    types = {
        translator.translate(table).type
        for table in node.arguments
        if not is_call(table, "[", "[[", "$")
    }
    if node.keywords or not types <= {StaticType.TABLE, StaticType.UNKNOWN}:
        raise UnsupportedError(f"{node.function}() is supported only for priors and for tables.")
    return Value(
        translator.call_r(node.function, *map(translator.to_python, node.arguments)),
        StaticType.TABLE,
    )


def translate_matrix_cbind(translator: Translator, node: Call) -> Value:
    """Translate `cbind` of numeric vectors."""
    if any(
        translator.translate(argument).type
        in (StaticType.TABLE, StaticType.UNKNOWN, StaticType.COLUMN)
        for argument in node.children
    ):
        raise UnsupportedError("cbind() requires a table, or only numbers defined in the script.")
    _translate_collection(translator, node)
    keywords = {key: translator.to_python(argument) for key, argument in node.keywords}
    return Value(
        translator.call_r("cbind", *map(translator.to_python, node.arguments), **keywords),
        StaticType.NUMBERS,
    )


def _translate_replicate(translator: Translator, node: Call) -> Value:
    arguments = bind_arguments(node, "n expr simplify")
    if arguments.named.get("simplify") not in (Literal(False), Name("F")):
        raise UnsupportedError("replicate() is supported only with simplify = FALSE.")
    iterations = translator.call_builtin(
        "range", translator.call_builtin("int", translator.to_python(arguments.pop_required("n")))
    )
    loop = ast.comprehension(
        ast.Name(translator.symbols.get_identifier("a repeat", stem="_")), iterations, [], 0
    )
    return Value(
        ast.ListComp(translator.to_python(arguments.pop_required("expr")), [loop]), StaticType.LIST
    )


def _translate_as_factor(translator: Translator, node: Call) -> Value:
    """Translate `as.factor`. A factor with contrasts is returned unchanged, so it keeps them."""
    value = _translate_operand(translator, node)
    return (
        value
        if value.contrasts
        else Value(translator.call_r("as_factor", value.code), StaticType.VECTOR)
    )


def _translate_is_null(translator: Translator, node: Call) -> Value:
    code = _translate_operand(translator, node).code
    if isinstance(code, ast.Subscript):  # An absent member is NULL.
        is_dollar = is_call(node.children[0], "$")
        get_member = make_call(ast.Attribute(code.value, "get"), code.slice)
        code = translator.call_r("member", code.value, code.slice) if is_dollar else get_member
    test = ast.Compare(code, [ast.Is()], [ast.Constant(None)])
    return Value(test, StaticType.NUMBER)


def _translate_case_when(translator: Translator, node: Call) -> Value:
    arguments = bind_arguments(node, "...")
    pairs: list[Node] = []
    while arguments.unnamed:
        case = arguments.unnamed.pop(0)
        if not is_call(case, "~") or len(case.arguments) != 2:
            raise UnsupportedError("Each case of case_when() must be `condition ~ value`.")
        pairs += case.arguments
    if ".default" in arguments.named:
        pairs += [Literal(True), arguments.pop_required(".default")]
    arguments.reject_remaining()
    return Value(
        translator.call_r("case_when", *map(translator.to_python, pairs)), StaticType.VECTOR
    )


def _translate_detect_cores(translator: Translator, node: Call) -> Value:
    if bind_arguments(node, "all.tests logical").named:
        translator.side_effects.comments.append(
            "This counts all the cores that the process may use."
        )
    return Value(translator.call_r("detect_cores"), StaticType.NUMBER)


def _translate_get_option(translator: Translator, node: Call) -> Value:
    arguments = bind_arguments(node, "x default")
    if (name := get_string_literal(translator.to_python(arguments.pop_required("x")))) is None:
        raise UnsupportedError("getOption(): `x` must be a string literal.")
    return Value(
        translator.read_setting(name)
        or translator.to_python(arguments.named.get("default", Literal(None)))
    )


def _translate_operand(translator: Translator, node: Call) -> Value:
    return translator.translate(bind_arguments(node, "x").pop_required("x"))


def _translate_invisible(translator: Translator, node: Call) -> Value:
    value = _translate_operand(translator, node)
    return replace(value, type=StaticType.INVISIBLE) if value.type is not StaticType.FIT else value


RULES: dict[str, Rule] = {
    **{
        name: make_runtime_rule(name.replace(".", "_"), result_type)
        for result_type, names in _RUNTIME_FUNCTIONS_BY_TYPE.items()
        for name in names.split()
    },
    **dict.fromkeys([*_NUMPY_FUNCTIONS, *_SCIPY_FUNCTIONS], _translate_math_function),
    **dict.fromkeys(("c", "list"), _translate_collection),
    **dict.fromkeys(("detectCores", "availableCores"), _translate_detect_cores),
    **dict.fromkeys((*SUPPRESS_FUNCTIONS, "I"), _translate_operand),
    "as.double": make_runtime_rule("as_numeric", StaticType.NUMBERS),
    "colnames": make_runtime_rule("names", StaticType.VECTOR),
    "log": _translate_log,
    "length": _translate_length,
    **dict.fromkeys(("min", "max"), _translate_min_max),
    **dict.fromkeys(("pmin", "pmax", "lbeta"), _make_binary_rule("a b")),
    "atan2": _make_binary_rule("y x"),
    **dict.fromkeys(("rbind", "bind_rows"), _translate_rbind),
    "as.factor": _translate_as_factor,
    "replicate": _translate_replicate,
    "is.null": _translate_is_null,
    "case_when": _translate_case_when,
    "getOption": _translate_get_option,
    "invisible": _translate_invisible,
}
