"""Token-level rewrites of Stan source, for what must change before stanc optimizes it."""

import re
from itertools import count

USER_CODE_MARKER = "// This program includes code from stanvars."
"""A program that contains this comment is compiled with the safeguards for unreviewed code."""

# Comments and strings are tokens of their own, so that no rewrite applies within them.
COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?\*/|"[^"\n]*"', re.DOTALL)
_TOKEN = re.compile(rf"{COMMENT_OR_STRING.pattern}|\w+", re.DOTALL)
_COPY = re.compile(rf"({COMMENT_OR_STRING.pattern})|=\s*([A-Za-z]\w*)\s*;", re.DOTALL)
_UNNORMALIZED_SUFFIX = re.compile(r"(?<=\w_l)u(?=p[dm]f$)")


def has_user_code(code: str) -> bool:
    return USER_CODE_MARKER in code


def normalize_densities(code: str) -> str:
    """Replace each call of a `_lupdf` or `_lupmf` function by the one that keeps its constants."""
    return _TOKEN.sub(lambda token: _normalize_name(token[0]), code)


def _normalize_name(token: str) -> str:
    return _UNNORMALIZED_SUFFIX.sub("", token) if token.isidentifier() else token


def guard_copies(code: str) -> str:
    """Write each `a = b;` as `a = (1 ? b : b);`, which stanc's copy propagation skips.

    That pass goes on replacing `a` by `b` after `b` is reassigned, if `b` is a block's variable.
    """
    return _COPY.sub(lambda match: match[1] or f"= (1 ? {match[2]} : {match[2]});", code)


def wrap_while_loops(code: str) -> str:
    """Put each `while` loop of the functions block in a `for` loop of one iteration.

    stanc's inliner turns `return` into `break`, and then leaves each enclosing `for` loop in turn.
    It omits that step after a `while` loop, so that execution would go on to the next `return`.
    """
    loop_numbers = count(1)
    tokens = _TOKEN.finditer(code)
    end = max((token.start() for token in tokens if token[0] == "return"), default=0)

    def wrap_loop(token: re.Match[str]) -> str:
        if token[0] != "while" or token.start() > end:
            return token[0]
        return f"for (single_iteration_{next(loop_numbers)} in 1:1) while"

    return _TOKEN.sub(wrap_loop, code)
