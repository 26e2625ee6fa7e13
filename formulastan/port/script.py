"""Translate a whole R script to a Python program."""

import ast
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from formulastan.errors import FormulaError, FormulastanError, Span
from formulastan.formula.parser import find_comments, parse_script
from formulastan.formula.syntax import Node, find_names
from formulastan.port.assignments import PythonStatement
from formulastan.port.documents import read_script
from formulastan.port.formatter import LINE_WIDTH, Formatter, sanitize_comment
from formulastan.port.python_ast import SymbolTable
from formulastan.port.rules import RULES
from formulastan.port.statements import find_changed_names, reads_target, translate_statement
from formulastan.port.translator import SideEffects, Translator, Value
from formulastan.storage import FilePath
from formulastan.validation import validate_call

MAX_PYTHON_NESTING = 200
# It also prevents Python from reading the script's first comments as an encoding declaration.
_DOCSTRING = '"""Ported from R by formulastan."""'


@dataclass
class TranslatedStatement:
    """One R statement, with its translation or the error that prevented it."""

    span: Span
    side_effects: SideEffects
    lines: list[PythonStatement] = field(default_factory=list)
    error: FormulastanError | None = None
    stale_variables: list[str] = field(default_factory=list)
    """The variables that the statement would have changed, if it is not ported."""


@dataclass
class Port:
    """The translation of a script."""

    script: str
    statements: list[TranslatedStatement]
    symbols: SymbolTable
    source_spans: dict[ast.AST, Span]

    @property
    def not_ported(self) -> list[tuple[int, str]]:
        """The line number and the reason for each statement that is not ported."""
        return [
            (statement.span.line, _format_reason(statement.error))
            for statement in self.statements
            if statement.error
        ]

    @cached_property
    def code(self) -> str:
        """The source code of the Python program."""
        body: list[str] = []
        comments, end = find_comments(self.script), 0
        for statement in self.statements:
            span = statement.span
            body += self._format_interstitial_lines(end, span.start, body)
            inner_comments = [
                comment_span
                for comment_span in comments
                if span.start < comment_span.start < span.end
            ]
            body += self.format_statement(statement, inner_comments)
            end = span.end
        body += self._format_interstitial_lines(end, len(self.script), body)
        header = [_DOCSTRING, "", *self.symbols.format_imports(LINE_WIDTH)]
        return "\n".join([*header, "\n".join(body).strip("\n")]).rstrip("\n") + "\n"

    def format_statement(
        self, statement: TranslatedStatement, comments: Iterable[Span] = ()
    ) -> list[str]:
        """Format `statement` as lines of Python, with the R `comments` that it contains."""
        r_lines = [sanitize_comment(line) for line in statement.span.text.split("\n")]
        if statement.error:
            reason = textwrap.wrap(
                sanitize_comment(f"NOT PORTED: {_format_reason(statement.error)}"), LINE_WIDTH - 2
            )
            lines = [f"# {line}".rstrip() for line in (*reason, *r_lines)]
            return lines + [
                f"del {name}  # Its value is out of date." for name in statement.stale_variables
            ]
        if not statement.lines:
            first_line, *other_lines = r_lines
            return [
                f"# Not needed in Python: {first_line}",
                *(f"# {line}".rstrip() for line in other_lines),
            ]
        lines = [
            sanitize_comment(f"# {note}") for note in dict.fromkeys(statement.side_effects.comments)
        ]
        pending = list(comments)
        for line in statement.lines:
            ends = (
                self.source_spans[node].end
                for node in ast.walk(line.code)
                if node in self.source_spans
            )
            end = self.script.find("\n", max(ends, default=0))
            line_comments = [
                comment_span
                for comment_span in pending
                if line is statement.lines[-1] or comment_span.start < end
            ]
            pending = pending[len(line_comments) :]
            prefix = f"{line.target} = " if line.target else ""
            lines += Formatter(self.source_spans).format_statement(prefix, line.code, line_comments)
        return lines

    def _format_interstitial_lines(self, start: int, end: int, body: list[str]) -> list[str]:
        """Return the comments and blank lines between two statements.

        A trailing comment is appended to the last line of `body` instead.
        """
        lines = [
            sanitize_comment(line.lstrip().lstrip("; \t"))
            for line in self.script[start:end].split("\n")
        ]
        if body and (trailing_comment := lines.pop(0)):
            body[-1] += f"  {trailing_comment}"
        if lines and not lines[-1]:
            lines.pop()
        return [line for index, line in enumerate(lines) if line or not index or lines[index - 1]]


def _format_reason(error: FormulastanError) -> str:
    return " ".join(filter(None, [error.message, error.hint]))


def translate_script(script: str, predefined: Iterable[str] = ()) -> Port:
    """Translate `script`. `predefined` names the variables that are defined before it starts."""
    if not isinstance(script, str):
        raise FormulaError(f"An R script is a string, not {type(script).__name__}.")
    script = script.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return translate_nodes(script, parse_script(script), predefined)


def translate_nodes(script: str, nodes: Sequence[Node], predefined: Iterable[str] = ()) -> Port:
    """Translate the statements `nodes` of `script`. `predefined` names need no assignment."""
    names = SymbolTable({name.text for name in find_names(*nodes)})
    translator = Translator(RULES, names, {name: Value(ast.Name(name)) for name in predefined})
    statements = [_try_translate_statement(translator, node) for node in nodes]
    names.finalize_imports(line.code for statement in statements for line in statement.lines)
    return Port(script, statements, names, translator.source_spans)


def _try_translate_statement(translator: Translator, node: Node) -> TranslatedStatement:
    """Translate `node`. On failure, record the error and invalidate the variables that it sets."""
    assert node.span
    translator.side_effects, previous_variables = SideEffects(), dict(translator.variables)
    try:
        statement = TranslatedStatement(
            node.span,
            translator.side_effects,
            _check_nesting(translate_statement(translator, node)),
        )
    except FormulastanError as error:
        if not error.at or error.at.source is not node.span.source:
            error.at = node.span
        statement = TranslatedStatement(node.span, SideEffects(), error=error)
        translator.variables = previous_variables
        for name in find_changed_names(node):
            is_predefined = name not in translator.unported_lines and reads_target(node, name)
            if translator.variables.pop(name, None) or is_predefined:
                statement.stale_variables.append(translator.symbols.get_identifier(name))
            translator.unported_lines[name] = node.span.line
        return statement
    for name in translator.side_effects.reads.keys() - translator.unported_lines.keys():
        translator.variables.setdefault(name, Value(ast.Name(name)))
    return statement


def _check_nesting(lines: list[PythonStatement]) -> list[PythonStatement]:
    """Reject deep trees, such as long sums, which Python unparses and compiles recursively."""
    level: list[ast.AST] = [line.code for line in lines]
    for _ in range(MAX_PYTHON_NESTING):
        level = [child for code in level for child in ast.iter_child_nodes(code)]
    if level:
        raise FormulaError(f"The Python code would be nested more than {MAX_PYTHON_NESTING} deep.")
    return lines


@validate_call()
def port_r(script: str) -> str:
    """Translate a brms script from R to Python.

    Parameters
    ----------
    script : str
        The R source code.

    Returns
    -------
    str
        The Python source code. A statement that cannot be translated is kept as a comment, below
        `# NOT PORTED:` and the reason.

    Examples
    --------
    >>> print(port_r("fit <- brm(y ~ x, d, chains = 2)").splitlines()[-1])
    fit = brm("y ~ x", data=d, chains=2)
    """
    return translate_script(script).code


def port_file(path: FilePath) -> Port:
    """Translate the R code in an .R, .Rmd or .qmd file."""
    return translate_script(read_script(path))
