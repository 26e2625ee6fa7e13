"""Format Python syntax trees, wrapping long calls and keeping comments next to their arguments."""

import ast
import io
import re
import tokenize
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from formulastan.errors import Span

LINE_WIDTH = 88
_INDENT = "    "
_SINGLE_QUOTED = re.compile(r"""(f?)'([^'"]*)(?<!\\)'(?!')""")


def sanitize_comment(text: str) -> str:
    """Remove line breaks from a comment. Python recognizes more line terminators than R does."""
    text = text.encode(errors="backslashreplace").decode()  # UTF-8 cannot encode lone surrogates.
    return " ".join(text.replace("\0", "").splitlines()).rstrip()


def format_inline(code: ast.AST) -> str:
    """Format `code` on one line, with double quotes where they need no escaping."""
    text = ast.unparse(code)
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        is_string = token.type in (tokenize.STRING, tokenize.FSTRING_START)
        if is_string and (string_match := _SINGLE_QUOTED.match(text, token.start[1])):
            start, end = string_match.span()
            text = f'{text[:start]}{string_match[1]}"{string_match[2]}"{text[end:]}'
    return text


def _split_brackets(code: ast.expr) -> tuple[str, list[tuple[str, ast.expr]], str] | None:
    """Split a call, list or dict into its opening text, labeled elements and closing bracket."""
    match code:
        case ast.Call(function, arguments, keywords):
            keyword_items = [
                (f"{keyword.arg}=" if keyword.arg else "**", keyword.value) for keyword in keywords
            ]
            opening = format_inline(ast.Call(function, [], []))[:-1]
            return opening, [*(("", element) for element in arguments), *keyword_items], ")"
        case ast.List(elements):
            return "[", [("", element) for element in elements], "]"
        case ast.Dict(keys, values):
            return (
                "{",
                [
                    (f"{format_inline(key)}: ", value)
                    for key, value in zip(keys, values, strict=True)
                    if key
                ],
                "}",
            )
    return None


def _split_sum(code: ast.expr) -> list[ast.expr]:
    """Split a sum into operands that can each be written on a line without parentheses."""
    if isinstance(code, ast.BinOp) and isinstance(code.op, ast.Add):
        left = _split_sum(code.left)
        if all(isinstance(term, ast.Call | ast.Name) for term in (*left, code.right)):
            return [*left, code.right]
    return [code]


@dataclass
class Formatter:
    """The formatter for one statement."""

    source_spans: Mapping[ast.AST, Span]
    """The R source span of each expression."""
    leading_comments: dict[ast.expr, list[str]] = field(default_factory=dict)
    trailing_comments: dict[ast.expr, str] = field(default_factory=dict)

    def format_statement(self, prefix: str, code: ast.expr, comments: Sequence[Span]) -> list[str]:
        """Format `prefix` followed by `code`, with each R comment next to its argument."""
        members = [
            member for member in self._list_subexpressions(code) if member in self.source_spans
        ]
        unattached = [
            sanitize_comment(member.text)
            for member in comments
            if not self._attach_comment(member, members)
        ]
        return [*unattached, *self._format_expression(prefix, code, "", "")]

    def _list_subexpressions(self, code: ast.expr) -> list[ast.expr]:
        """List the subexpressions that can be written on separate lines, outermost first."""
        if isinstance(code, ast.Lambda):
            return self._list_subexpressions(code.body)
        items, terms = _split_brackets(code), _split_sum(code)
        children = [member for _, member in items[1]] if items else terms if terms[1:] else []
        return [
            *children,
            *(
                descendant
                for member in children
                for descendant in self._list_subexpressions(member)
            ),
        ]

    def _attach_comment(self, source_comment: Span, members: list[ast.expr]) -> bool:
        """Attach `source_comment` to the nearest of `members`. Return False if none is suitable."""
        ends = {
            member: end
            for member in members
            if (end := self.source_spans[member].end) <= source_comment.start
        }
        starts = {
            member: start
            for member in members
            if (start := self.source_spans[member].start) > source_comment.start
        }
        enclosing = [member for member in members if member not in ends and member not in starts]
        preceding = max(ends, key=ends.__getitem__, default=None)
        if enclosing and not self._list_subexpressions(
            enclosing[-1]
        ):  # The comment is inside a formula.
            self.leading_comments.setdefault(enclosing[-1], []).append(
                sanitize_comment(source_comment.text)
            )
        elif (
            preceding and "\n" not in source_comment.source[ends[preceding] : source_comment.start]
        ):
            self.trailing_comments[preceding] = f"  {sanitize_comment(source_comment.text)}"
        elif starts:
            self.leading_comments.setdefault(min(starts, key=starts.__getitem__), []).append(
                sanitize_comment(source_comment.text)
            )
        else:
            return False
        return True

    def _format_expression(
        self, prefix: str, code: ast.expr, suffix: str, indent: str
    ) -> list[str]:
        line = indent + prefix + format_inline(code) + suffix
        has_comments = any(
            member in self.leading_comments or member in self.trailing_comments
            for member in self._list_subexpressions(code)
        )
        if len(line) <= LINE_WIDTH and not has_comments:
            return [line]
        inner_indent = indent + _INDENT
        if isinstance(code, ast.Lambda):
            lambda_prefix = format_inline(ast.Lambda(code.args, ast.Name("_")))[:-1]
            return self._format_expression(prefix + lambda_prefix, code.body, suffix, indent)
        if items := _split_brackets(code):
            opening, members, closing = items
            rows = [(label, member, ",") for label, member in members]
        else:
            opening, closing, terms = "(", ")", _split_sum(code)
            rows = [("+ " * bool(index), member, "") for index, member in enumerate(terms)]
            if isinstance(code, ast.Constant) and isinstance(code.value, str):
                segments = _split_string(code.value, LINE_WIDTH - len(inner_indent) - 2)
                rows = [("", ast.Constant(segment), "") for segment in segments]
            if len(rows) < 2:
                return [line]
        body = []
        for label, member, comma in rows:
            body += [
                inner_indent + source_comment
                for source_comment in self.leading_comments.get(member, ())
            ]
            body += self._format_expression(label, member, comma, inner_indent)
            body[-1] += self.trailing_comments.get(member, "")
        return [indent + prefix + opening, *body, indent + closing + suffix]


def _split_string(text: str, width: int) -> list[str]:
    """Split a string after each newline and, to fit `width`, before a `+` outside parentheses."""
    segments = [""]
    for part in re.split(r"(?<=\n)|(?= \+ [^()]*(?:\(|$))", text):
        if segments[-1].endswith("\n") or (segments[-1] and len(segments[-1] + part) > width):
            segments.append("")
        segments[-1] += part
    return [segment for segment in segments if segment]
