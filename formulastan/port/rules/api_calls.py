"""Build calls to formulastan's public functions, validating keywords against their signatures."""

import ast
import keyword
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import formulastan
from formulastan.errors import UnsupportedError, suggest_name
from formulastan.port.python_ast import make_call_from
from formulastan.port.translator import Translator
from formulastan.validation import get_signature


def escape_keyword(name: str) -> str:
    return f"{name}_" if keyword.iskeyword(name) else name


def check_keywords(r_name: str, keywords: Iterable[str], *functions: Callable[..., Any]) -> None:
    """Reject any of `keywords` that none of `functions` accepts.

    Each function forwards unknown keywords to the next. If the last takes `**kwargs`, all pass.
    """
    parameters = [list(get_signature(function).parameters.values()) for function in functions]
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters[-1]):
        return
    accepted_names = [
        parameter.name
        for group in parameters
        for parameter in group
        if "VAR" not in parameter.kind.name
    ]
    check_keyword_names(r_name, keywords, accepted_names)


def check_keyword_names(r_name: str, keywords: Iterable[str], accepted_names: list[str]) -> None:
    """Reject any of `keywords` that is not in `accepted_names`."""
    for key in keywords:
        if key not in accepted_names:
            hint = suggest_name(key, accepted_names) or ""
            message = f"The argument {key!r} of {r_name}() is not supported."
            raise UnsupportedError(message, hint=hint if hint.endswith("?") else None)


def make_api_call(
    translator: Translator,
    name: str,
    arguments: Iterable[ast.expr],
    keywords: Mapping[str, ast.expr],
) -> ast.Call:
    if not hasattr(formulastan, name):
        raise UnsupportedError(f"brms's {name}() is not supported.")
    keywords = {escape_keyword(key): value for key, value in keywords.items()}
    check_keywords(name, keywords, getattr(formulastan, name))
    return make_call_from(translator.symbols.get_import("formulastan", name), arguments, keywords)
