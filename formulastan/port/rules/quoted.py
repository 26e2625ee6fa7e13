"""Quote R code that is not evaluated: formulas and priors, which are strings in Python."""

import re
from collections.abc import Iterator
from contextlib import suppress

from formulastan.errors import FormulaError
from formulastan.formula.parser import find_comments, parse
from formulastan.formula.syntax import Call, Name, Node, find_names, is_call, unparse
from formulastan.port.argument_binding import get_start_offset
from formulastan.port.rules.text import concatenate_strings
from formulastan.port.translator import StaticType, Translator, Value

# The arguments that R evaluates in the script's environment. All others refer to columns.
_EVALUATED_OPTIONS = {
    **dict.fromkeys(("s", "t2"), "k bs m fx"),
    **dict.fromkeys(("ar", "ma", "arma"), "p q cov"),
    **dict.fromkeys(("bs", "ns"), "df degree knots Boundary.knots"),
    "gp": "k c cov iso gr scale",
    "gr": "cor dist",
    "poly": "degree raw",
}
_SHRINKAGE_PRIORS = ("horseshoe", "R2D2", "lasso")
_QUOTED_TEXT = re.compile(r"""("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`[^`]*`)""", re.DOTALL)


def quote_source(translator: Translator, node: Node) -> Value:
    """Quote the source of `node` on one line, interpolating the variables in its term options."""
    node = _ensure_span(node)
    assert node.span
    script, start = node.span.source, node.span.start
    parts = []
    for option in sorted(_find_evaluated_options(node), key=get_start_offset):
        assert option.span
        parts += [
            translator.make_constant(_normalize_whitespace(script[start : option.span.start]))
        ]
        parts += [
            Value(translator.call_r("deparse", translator.to_python(option)), StaticType.TEXT)
        ]
        start = option.span.end
    return concatenate_strings(
        translator,
        [*parts, translator.make_constant(_normalize_whitespace(script[start : node.span.end]))],
    )


def _ensure_span(node: Node) -> Node:
    """Return `node` with a span that matches it. Nodes made by pipes or `glue` lack one."""
    with suppress(FormulaError):
        if node.span and parse(node.span.text) == node:
            return node
    return parse(unparse(node))


def _find_evaluated_options(node: Node) -> Iterator[Node]:
    """Yield the arguments in `node` that are evaluated in the script's environment."""
    if not isinstance(node, Call):
        return
    options = [
        value
        for key, value in node.keywords
        if key in _EVALUATED_OPTIONS.get(node.function, "").split()
    ]
    for child in node.children:
        is_option = is_call(node, *_SHRINKAGE_PRIORS) or any(child is option for option in options)
        if is_option and {*find_names(child)} - {Name("T"), Name("F")}:
            yield child
        else:
            yield from _find_evaluated_options(child)


def _normalize_whitespace(text: str) -> str:
    """Remove comments and line breaks from `text`, leaving quoted strings unchanged."""
    for comment in reversed(find_comments(text)):
        text = text[: comment.start] + text[comment.end :]
    segments = _QUOTED_TEXT.split(text)
    segments[::2] = [
        re.sub(r"\s+", " ", re.sub(r"(?<=\()\s*\n\s*|\s*\n\s*(?=\))", "", segment))
        for segment in segments[::2]
    ]
    return "".join(segments)
