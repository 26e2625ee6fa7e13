"""Parse R expressions and scripts into syntax trees."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from importlib.resources import files
from itertools import groupby
from operator import itemgetter
from typing import Any

import lark
from lark import Token

from formulastan.cache import create_startup_cache
from formulastan.errors import FormulaError, Span
from formulastan.formula.syntax import EMPTY, Call, Literal, Name, Node, is_call
from formulastan.limits import DEFAULT_LIMITS, Limits

MAX_NESTING = 100

_Arguments = tuple[tuple[str, Node], ...]

_RESERVED_LITERALS = {"TRUE": True, "FALSE": False, "NULL": None, "NA": math.nan, "Inf": math.inf}
_KEYWORDS = {
    **{word: word.upper() for word in ("function", "if", "for", "while", "repeat")},
    "else": "_ELSE",
    "in": "_IN",
}
_SCRIPT_ONLY_TOKENS = {"HELP", "FUNCTION", "PLACEHOLDER", "OPEN_BLOCK", "ASSIGN_RIGHT"}
_EXPRESSION_END_TOKENS = {
    *("NAME", "BACKQUOTED", "PLACEHOLDER", "NUMBER", "STRING", "RAW_STRING"),
    *("CLOSE", "CLOSE_INDEX", "CLOSE_BLOCK"),
}
_MAX_STATES_PER_LEVEL = 8  # The maximum of parser states per nesting level, reached by `for`.
_BRACKET_NAMES = {"(": "parenthesis", "[": "bracket", "[[": "bracket", "{": "brace"}
_ESCAPE_PATTERN = re.compile(
    r"""\\(?: (?P<hex> x[0-9a-fA-F]{1,2} | u[0-9a-fA-F]{1,4} | U0{0,3}[0-9a-fA-F]{1,5} )
            | [uU]\{(?P<braced> [0-9a-fA-F]{1,5} )\}
            | (?P<octal> [0-7]{1,3} )
            | (?P<letter> . ))""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPED_CHARACTERS = dict(zip("ntrabfv", "\n\t\r\a\b\f\v", strict=True))


def parse(source: str, limits: Limits = DEFAULT_LIMITS) -> Node:
    """Parse a single expression, ignoring line breaks."""
    (node,) = _parse_source(source, "single", limits)
    return node


def parse_script(source: str, limits: Limits = DEFAULT_LIMITS) -> list[Node]:
    """Parse a script into one node per statement."""
    return _parse_source(source, "script", limits)


def find_comments(source: str) -> list[Span]:
    """Return the spans of the comments in `source`, which must be syntactically valid."""
    tokens = _load_grammar().lex(source, dont_ignore=True)
    return [_get_span(source, token) for token in tokens if token.type == "COMMENT"]


@cache
def _load_grammar() -> lark.Lark:
    text = (files("formulastan.grammar") / "r.lark").read_text(encoding="utf-8")
    cache_path = str(create_startup_cache() / "grammar")  # lark validates it by a checksum.
    return lark.Lark(
        text, parser="lalr", lexer="basic", start=["single", "script"], cache=cache_path
    )


def _parse_source(source: str, start: str, limits: Limits) -> list[Node]:
    parser = _load_grammar().parse_interactive(start=start)
    try:
        tokens = _tokenize_source(source, is_script=start == "script")
        for token in _limit_operators(source, tokens, limits.max_operators):
            parser.feed_token(token)
            if len(parser.parser_state.state_stack) > _MAX_STATES_PER_LEVEL * MAX_NESTING:
                raise _make_nesting_error(
                    _get_span(source, token)
                )  # Fail before reading the remaining tokens.
        tree = parser.feed_eof()
    except lark.UnexpectedCharacters as error:
        span = Span(source, error.pos_in_stream or 0, (error.pos_in_stream or 0) + 1)
        problem = (
            "This quote is never closed" if span.text in "\"'`" else f"Unexpected {span.text!r}"
        )
        raise FormulaError(f"{problem}.", span) from None
    except lark.UnexpectedToken as error:
        if error.token.type == "$END":
            end = len(source.rstrip())
            raise FormulaError("The text ends too early.", Span(source, end, end)) from None
        raise _make_token_error(source, error.token) from None
    nodes: list[Node] = _TreeBuilder(source, is_script=start == "script").build(tree)
    _limit_nesting(nodes)
    return nodes


def _make_token_error(source: str, token: Token) -> FormulaError:
    return FormulaError(f"Unexpected {str(token)!r}.", _get_span(source, token))


def _tokenize_source(source: str, is_script: bool) -> Iterator[Token]:
    """Yield tokens, keeping only the line breaks after an operand and outside parentheses."""
    open_brackets: list[
        tuple[Token, bool]
    ] = []  # The flag is true if a body must follow, as for `if`.
    is_complete = after_keyword = False
    line_break = None
    for token in _load_grammar().lex(source):
        if token.type == "_NEWLINE":
            if is_script and is_complete and (not open_brackets or open_brackets[-1][0] == "{"):
                line_break = token
            continue
        if not is_script and token.type in _SCRIPT_ONLY_TOKENS:
            raise _make_token_error(source, token)
        if is_script and token in _KEYWORDS:
            token = token.update(type=_KEYWORDS[token])
        if line_break and token != "else":
            yield line_break
        line_break, is_complete = None, token.type in _EXPRESSION_END_TOKENS
        if token in _BRACKET_NAMES:
            open_brackets += [(token, after_keyword)] * len(token)
        elif token.type.startswith("CLOSE") and open_brackets:
            is_complete = not open_brackets.pop()[1]
        after_keyword = token.type in ("FUNCTION", "IF", "FOR", "WHILE")
        yield token
    if open_brackets:
        token = open_brackets[-1][0]
        raise FormulaError(
            f"This {_BRACKET_NAMES[token]} is never closed.", _get_span(source, token)
        )


def _limit_operators(source: str, tokens: Iterator[Token], max_count: int) -> Iterator[Token]:
    """Yield `tokens`, raising if a statement has more than `max_count` operators and calls.

    Commas and unary signs are not counted, so a script may contain a long numeric vector.
    """
    operator_count, after_operand = 0, False
    for token in tokens:
        is_operand = token.type in _EXPRESSION_END_TOKENS
        operator_count += after_operand and not is_operand and token != ","
        if operator_count > max_count:
            message = f"The expression has more than {max_count:,} operators and calls."
            raise FormulaError(message, _get_span(source, token))
        operator_count, after_operand = 0 if token in ("\n", ";") else operator_count, is_operand
        yield token


def _limit_nesting(nodes: list[Node]) -> None:
    """Raise if the depth exceeds `MAX_NESTING`, so that recursive tree walks need no check."""
    for _ in range(MAX_NESTING):
        nodes = [child for node in nodes if isinstance(node, Call) for child in node.children]
    if nodes:
        raise _make_nesting_error(nodes[0].span)


def _make_nesting_error(span: Span | None) -> FormulaError:
    return FormulaError(f"The expression is nested more than {MAX_NESTING} deep.", span)


def _get_span(source: str, *parts: Token | Node) -> Span:
    first, last = (
        Span(source, part.start_pos or 0, part.end_pos or 0)
        if isinstance(part, Token)
        else part.span
        for part in (parts[0], parts[-1])
    )
    assert first and last
    return Span(source, first.start, last.end)


def _unquote_text(token: Token) -> str:
    def unescape(match: re.Match[str]) -> str:
        if match["letter"]:
            return _ESCAPED_CHARACTERS.get(match["letter"], match["letter"])
        if match["octal"]:
            return chr(int(match["octal"], 8))
        return chr(int(match["braced"] or match["hex"][1:], 16))

    if token.type == "RAW_STRING":
        return token[2:-1].strip("-")[1:-1]
    return _ESCAPE_PATTERN.sub(unescape, token[1:-1])


@lark.v_args(inline=True)
class _TreeBuilder(lark.visitors.Transformer_NonRecursive[Token, Any]):
    """Converts Lark's parse tree to nodes. Lark calls the method named after each rule."""

    def __init__(self, source: str, is_script: bool) -> None:
        super().__init__(visit_tokens=False)
        self.source, self.is_script = source, is_script

    def build(self, tree: lark.Tree[Token]) -> Any:
        try:
            return self.transform(tree)
        except lark.exceptions.VisitError as error:
            raise error.orig_exc from None

    def script(self, *statements: Node) -> list[Node]:
        return list(statements)

    single = script

    def name(self, token: Token) -> Node:
        span = _get_span(self.source, token)
        if token in _RESERVED_LITERALS:
            return Literal(_RESERVED_LITERALS[token], span)
        return Name(_unquote_text(token) if token.type == "BACKQUOTED" else str(token), span)

    def number(self, token: Token) -> Node:
        span, digits = _get_span(self.source, token), token.rstrip("Li")
        value = Literal(float.fromhex(digits) if "x" in digits.lower() else float(digits), span)
        return Call("complex", (), (("imaginary", value),), span) if token.endswith("i") else value

    def string(self, token: Token) -> Node:
        return Literal(_unquote_text(token), _get_span(self.source, token))

    def unary(self, operator: Token, operand: Node) -> Node:
        return Call(str(operator), (operand,), span=_get_span(self.source, operator, operand))

    def binary(self, lhs: Node, operator: Token, rhs: Node) -> Node:
        operands = (rhs, lhs) if operator.type == "ASSIGN_RIGHT" else (lhs, rhs)
        function = {"**": "^", "->": "<-", "->>": "<<-"}.get(operator, str(operator))
        return Call(function, operands, span=_get_span(self.source, lhs, rhs))

    def sum(self, first: Node, *rest: Any) -> Node:
        """Build one n-ary call for consecutive `+`, so that a long formula stays shallow."""
        for sign, run in groupby(zip(rest[::2], rest[1::2], strict=True), itemgetter(0)):
            terms = [term for _, term in run]
            for operands in [terms] if sign == "+" else zip(terms):
                first = Call(
                    str(sign), (first, *operands), span=_get_span(self.source, first, operands[-1])
                )
        return first

    def parenthesised(self, opening: Token, inner: Node, closing: Token) -> Node:
        return Call("(", (inner,), span=_get_span(self.source, opening, closing))

    def block(self, opening: Token, *parts: Any) -> Node:
        return Call("{", parts[:-1], span=_get_span(self.source, opening, parts[-1]))

    def control(self, keyword: Token, *parts: Node | Token) -> Node:
        nodes = tuple(part for part in parts if not isinstance(part, Token))
        return Call(str(keyword), nodes, span=_get_span(self.source, keyword, parts[-1]))

    def function(
        self, keyword: Token, _: Token, arguments: _Arguments, __: Token, body: Node
    ) -> Node:
        """Store the body as the only argument, and the parameters and defaults as keywords."""
        parameters = [(key, value) if key else (str(value), EMPTY) for key, value in arguments]
        return Call("function", (body,), tuple(parameters), _get_span(self.source, keyword, body))

    def argument(self, key: Node | None, _: Token | None, value: Node | None) -> tuple[str, Node]:
        if isinstance(key, Literal) and isinstance(key.value, str):
            return key.value, value or EMPTY
        return key.text if isinstance(key, Name) else str(key or ""), value or EMPTY

    def arguments(self, *parts: Any) -> _Arguments:
        arguments = () if parts == (("", EMPTY),) else parts[::2]
        seen_keys = set()
        for key, value in () if self.is_script else arguments:
            if key and key in seen_keys:
                raise FormulaError(f"The argument {key!r} is given twice.", value.span)
            seen_keys.add(key)
        return arguments

    def call(self, callee: Node, opening: Token, arguments: _Arguments, closing: Token) -> Node:
        span = _get_span(self.source, callee, closing)
        if not self.is_script and any(value is EMPTY for _, value in arguments):
            raise FormulaError("An argument is empty.", span)
        # A function name has the same meaning whichever R package qualifies it.
        name = callee.arguments[1] if is_call(callee, "::", ":::") else callee
        if isinstance(name, Name):
            package = str(callee).removesuffix(str(name))
            return replace(_make_call(str(name), arguments, span), package=package)
        if not self.is_script:
            raise _make_token_error(self.source, opening)
        return _make_call("()", (("", callee), *arguments), span)

    def index(self, subject: Node, opening: Token, arguments: _Arguments, *closing: Token) -> Node:
        span = _get_span(self.source, subject, closing[-1])
        return _make_call(str(opening), (("", subject), *arguments), span)


def _make_call(function: str, arguments: _Arguments, span: Span) -> Call:
    positional = tuple(value for key, value in arguments if not key)
    return Call(function, positional, tuple(pair for pair in arguments if pair[0]), span)
