"""Regular expressions in R's three dialects: POSIX (base R), Perl, and ICU (stringr)."""

from typing import Any, Literal

import numpy as np
import pandas as pd
lazy import regex

from formulastan.errors import DataError
from formulastan.port.r.vectors import elementwise, to_scalar, to_strings, to_vector

type Dialect = Literal["fixed", "posix", "perl", "icu"]

# A bracket expression, an escape sequence, or an anchor.
_POSIX_TOKEN = r"\[\^?\]?(?:\[:\w+:\]|[^\]])*\]|\\.|\$"
_POSIX_TRANSLATIONS = {r"\<": r"\m", r"\>": r"\M", "$": r"\Z"}
# R's result for \0 depends on the encoding of the input.
_UNSUPPORTED_ESCAPES = {"posix": {r"\0"}, "perl": {r"\0", r"\U", r"\L", r"\E"}}


def _select_dialect(fixed: bool, perl: bool) -> Dialect:
    return "fixed" if fixed else "perl" if perl else "posix"


def _translate_posix_token(token: regex.Match[str]) -> str:
    if token[0].startswith("["):  # A backslash is an ordinary character in brackets.
        return token[0].replace("\\", "\\\\")
    return _POSIX_TRANSLATIONS.get(token[0], token[0])


def _compile_pattern(
    pattern: Any, dialect: Dialect, ignore_case: bool = False
) -> regex.Pattern[str]:
    source, flags = str(to_scalar(pattern, "pattern")), regex.IGNORECASE * ignore_case
    match dialect:
        case "fixed":
            source, flags = regex.escape(source), 0
        case "posix":
            source = regex.sub(_POSIX_TOKEN, _translate_posix_token, source)
            is_lazy = regex.search(r"[*+?}]\?", source)  # POSIX matching would make it greedy.
            flags |= regex.DOTALL | (0 if is_lazy else regex.POSIX)
        case "perl":
            flags |= regex.ASCII
        case "icu":  # Classes need no outer brackets, and symbols such as + are not punctuation.
            source = regex.sub(r"\[:(\w+):\]", r"\\p{\1}", source).replace("{punct}", "{P}")
            flags |= regex.VERSION1
    try:
        return regex.compile(source, flags)
    except regex.error as error:
        raise DataError(f"The pattern {pattern!r} is not supported: {error}.") from None


def _detect_matches(x: Any, pattern: regex.Pattern[str]) -> Any:
    strings = to_strings(to_vector(x))
    matches = [None if string is None else bool(pattern.search(string)) for string in strings]
    return pd.array(matches, dtype="boolean")


def _replace_matches(
    x: Any, pattern: regex.Pattern[str], replacement: Any, dialect: Dialect, *, count: int
) -> Any:
    """Replace the first `count` matches in each string, or all of them if `count` is 0."""
    template = to_strings([to_scalar(replacement, "replacement")])[0]
    escapes = set(regex.findall(r"\\.", template or ""))
    if unsupported := sorted(escapes & _UNSUPPORTED_ESCAPES.get(dialect, set())):
        raise DataError(f"{unsupported[0]} in the replacement {template!r} is not supported.")

    def replace_in(string: str | None) -> str | None:
        if string is None or not pattern.search(string):
            return string
        if template is None:
            return None
        previous_end = -1

        def expand(match: regex.Match[str]) -> str:
            nonlocal previous_end
            if dialect == "posix" and not match[0] and regex.search(r"\\[bBmM]", pattern.pattern):
                raise DataError("An empty match at a word boundary needs perl = TRUE.")
            is_adjacent, previous_end = match.end() == previous_end, match.end()
            if is_adjacent and dialect != "icu":  # Base R skips an empty match after another.
                return ""
            return template if dialect == "fixed" else _expand_template(template, match)

        return pattern.sub(expand, string, count)

    @elementwise
    def replace_all(values: Any) -> Any:
        return np.array([*map(replace_in, to_strings(values))], dtype=object)

    return replace_all(x)


def _expand_template(template: str, match: regex.Match[str]) -> str:
    """Substitute the groups of `match` into the R replacement string `template`.

    A backslash refers to a group if a digit follows it, and otherwise escapes a character.
    """
    return regex.sub(
        r"\\(?:(\d)|(.?))",
        lambda escape: match[int(escape[1])] or "" if escape[1] else escape[2],
        template,
    )


def grepl(
    pattern: str, x: Any, *, ignore_case: bool = False, perl: bool = False, fixed: bool = False
) -> Any:
    return _detect_matches(
        x, _compile_pattern(pattern, _select_dialect(fixed, perl), ignore_case)
    ).fillna(False)


def sub(
    pattern: str,
    replacement: str,
    x: Any,
    *,
    ignore_case: bool = False,
    perl: bool = False,
    fixed: bool = False,
) -> Any:
    dialect = _select_dialect(fixed, perl)
    return _replace_matches(
        x, _compile_pattern(pattern, dialect, ignore_case), replacement, dialect, count=1
    )


def gsub(
    pattern: str,
    replacement: str,
    x: Any,
    *,
    ignore_case: bool = False,
    perl: bool = False,
    fixed: bool = False,
) -> Any:
    dialect = _select_dialect(fixed, perl)
    return _replace_matches(
        x, _compile_pattern(pattern, dialect, ignore_case), replacement, dialect, count=0
    )


def str_detect(string: Any, pattern: str) -> Any:
    return _detect_matches(string, _compile_pattern(pattern, "icu"))


def str_replace(string: Any, pattern: str, replacement: str) -> Any:
    return _replace_matches(string, _compile_pattern(pattern, "icu"), replacement, "icu", count=1)


def str_replace_all(string: Any, pattern: str, replacement: str) -> Any:
    return _replace_matches(string, _compile_pattern(pattern, "icu"), replacement, "icu", count=0)


def str_remove(string: Any, pattern: str) -> Any:
    return str_replace(string, pattern, "")


def str_remove_all(string: Any, pattern: str) -> Any:
    return str_replace_all(string, pattern, "")
