"""Translation rules for reading tables and saved fits."""

import ast
import posixpath

from formulastan.errors import UnsupportedError
from formulastan.formula.syntax import Call, Literal, Node, unparse
from formulastan.port import r
from formulastan.port.argument_binding import bind_arguments
from formulastan.port.python_ast import get_string_literal, make_call
from formulastan.port.translator import Rule, StaticType, Translator, Value
from formulastan.validation import get_signature

_BASE_PARAMETERS = "file header sep quote dec stringsAsFactors na.strings ..."
# For each R reader: the function in `r`, R's leading parameters, and the arguments it implies.
_READERS: dict[str, tuple[str, str, dict[str, str | bool]]] = {
    "read.csv": ("read_table", _BASE_PARAMETERS, {}),
    "read.csv2": ("read_table", _BASE_PARAMETERS, {"sep": ";", "dec": ","}),
    "read.delim": ("read_table", _BASE_PARAMETERS, {"sep": "\t"}),
    "read.table": ("read_table", _BASE_PARAMETERS, {"sep": "", "comment_char": "#"}),
    "read_csv": ("read_csv", "file col_names ...", {}),
    "read_csv2": (
        "read_delim",
        "file col_names ...",
        {"delim": ";", "decimal_mark": ",", "trim_ws": True},
    ),
    "read_tsv": ("read_delim", "file col_names ...", {"delim": "\t", "trim_ws": True}),
    "read_delim": ("read_delim", "file delim ...", {}),
    "fread": ("fread", "file ...", {}),
    **dict.fromkeys(("read_excel", "read_xlsx"), ("read_excel", "path sheet ...", {})),
}
_KEYWORDS = {"stringsAsFactors": "strings_as_factors", "fileEncoding": "encoding"}


def _get_path_key(translator: Translator, path: Node) -> str:
    """Identify the file that `path` names: by its text if it is constant, or else by its code."""
    text = get_string_literal(translator.to_python(path))
    return f"`{unparse(path)}" if text is None else posixpath.normpath(text)


def record_saved_fit(translator: Translator, path: Node) -> None:
    """Note that a later `readRDS` of `path` loads a fit."""
    translator.saved_fit_paths.add(_get_path_key(translator, path))


def translate_fit_file(translator: Translator, path: Node) -> ast.expr:
    """Translate the argument `file`, to which brms appends ".rds" unless it has that suffix."""
    key, code = _get_path_key(translator, path), translator.to_python(path)
    translator.saved_fit_paths |= {key, f"{key}.rds"}
    if isinstance(code, ast.Constant):
        return ast.Constant(r.fit_file(code.value))
    return translator.call_r("fit_file", code)


def _translate_read_data(translator: Translator, node: Call) -> Value:
    path = translator.to_python(bind_arguments(node, "file").pop_required("file"))
    return Value(
        make_call(translator.symbols.get_import("formulastan", "read_data"), path), StaticType.TABLE
    )


def _translate_read_rds(translator: Translator, node: Call) -> Value:
    path = bind_arguments(node, "file").pop_required("file")
    key = _get_path_key(translator, path)
    has_computed_path = any(
        path_key.startswith("`") for path_key in (key, *translator.saved_fit_paths)
    )
    if key not in translator.saved_fit_paths and not (
        translator.saved_fit_paths and has_computed_path
    ):
        return _translate_read_data(translator, node)
    translator.side_effects.needs_draws = True
    result_type = StaticType.FIT if key in translator.saved_fit_paths else StaticType.UNKNOWN
    return Value(translator.call_r("read_rds", translator.to_python(path)), result_type)


def _translate_read_table(translator: Translator, node: Call) -> Value:
    function, parameters, implied = _READERS[node.function]
    arguments = bind_arguments(node, parameters)
    path, keywords = arguments.pop_required(parameters.split()[0]), arguments.named
    has_header = keywords.pop(
        "header", keywords.pop("col_names", Literal(node.function != "read.table"))
    )
    if not translator.evaluate_bool(has_header):
        raise UnsupportedError(f"{node.function}(): a file without a header is not supported.")
    for display_option in ("show_col_types", "progress"):
        keywords.pop(display_option, None)
    options: dict[str, ast.expr] = {key: ast.Constant(value) for key, value in implied.items()}
    supported = get_signature(getattr(r, function)).parameters
    for key in list(keywords):
        # R's own `encoding` only marks strings, and converts nothing.
        if key != "encoding" and (name := _KEYWORDS.get(key, key.replace(".", "_"))) in supported:
            options[name] = translator.to_python(keywords.pop(key))
    arguments.reject_remaining()
    return Value(
        translator.call_r(function, translator.to_python(path), **options), StaticType.TABLE
    )


RULES: dict[str, Rule] = {
    **dict.fromkeys(_READERS, _translate_read_table),
    **dict.fromkeys(("readRDS", "read_rds"), _translate_read_rds),
    "read_parquet": _translate_read_data,
}
