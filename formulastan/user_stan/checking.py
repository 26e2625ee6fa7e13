"""Check a program with stanc, and locate any error in the user's source code."""

import re

from formulastan.backends.stanli_backend import check_syntax
from formulastan.errors import FormulastanError, Span
from formulastan.user_stan.stanvars import Stanvars

_LOCATION_PATTERN = re.compile(r"line (\d+), column (\d+)(?: to column (\d+))?")


class StanCodeError(FormulastanError):
    """The user's Stan code does not compile."""


def check_program(program: str, stanvars: Stanvars) -> None:
    """Raise `StanCodeError` at the line of the user's code, if stanc rejects `program`."""
    try:
        check_syntax(program)
    except RuntimeError as error:
        raise _build_stan_code_error(str(error), program, stanvars) from None


def _build_stan_code_error(report: str, program: str, stanvars: Stanvars) -> StanCodeError:
    """Convert stanc's `report` to an error whose span is in the stanvar that caused it, if any."""
    reason = " ".join(report.rpartition("-----\n")[2].split())
    if not (location := _LOCATION_PATTERN.search(report)):
        return StanCodeError(f"Stan cannot compile the program: {reason}")
    line_index, start = int(location[1]) - 1, int(location[2])
    lines, width = program.split("\n"), int(location[3] or start) - start
    stripped_lines = [text.strip() for text in lines]
    for member in stanvars.members:
        user_lines = member.code.rstrip().split("\n")
        expected_lines = [text.strip() for text in user_lines]
        # stanc reports a missing semicolon or brace at the line after the user's last.
        for first_index in range(max(line_index - len(user_lines), 0), line_index + 1):
            if stripped_lines[first_index : first_index + len(user_lines)] == expected_lines:
                index = min(line_index - first_index, len(user_lines) - 1)
                column = start - len(lines[line_index].rstrip()) + len(user_lines[index].rstrip())
                column = column if index == line_index - first_index else len(user_lines[index])
                offset = sum(len(text) + 1 for text in user_lines[:index]) + max(column, 0)
                message = f"Line {index + 1} of the stanvar for the {member.block} block: {reason}"
                return StanCodeError(message, Span(member.code, offset, offset + width))
    program_span = Span(lines[min(line_index, len(lines) - 1)], start, start + width)
    return StanCodeError(f"Stan cannot compile this line of the program: {reason}", program_span)
