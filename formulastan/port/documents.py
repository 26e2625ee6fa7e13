"""Extract the R code from a script, an R Markdown document or a Quarto document."""

import re
from pathlib import Path

from formulastan.errors import ArgumentError
from formulastan.storage import FilePath

_FENCE = re.compile(r"(?P<margin>[\s>]*)(?P<ticks>`{3,})\s*(?P<header>.*?)\s*")
_R_CHUNK = re.compile(r"\{[rR]([\s,].*)?\}")
_EVAL_OPTION = re.compile(r"(?:\A.*[\s,]eval\s*=|^\s*#\|\s*eval\s*[:=])\s*([^,}#\n]*)", re.M)
_FRONT_MATTER = re.compile(r"\A\s*---\n.*?^---", re.M | re.S)
_FALSE_VALUES, _TRUE_VALUES = ("F", "FALSE", "false", "no"), ("T", "TRUE", "true", "yes")
# Translation rejects this statement, so a chunk with a computed `eval` option is reported.
_COMPUTED_EVAL_MARKER = "knitr::opts_chunk$set(eval = NA)"
_EXTERNAL_CODE_OPTION = re.compile(r"(?:\A.*[\s,]|^\s*#\|\s*)(file|child|code)\s*[:=]", re.M)
# Quarto's include directive. It is rewritten as a call to `source`, so that it is reported.
_INCLUDE = re.compile(r"^(?:# )?\{\{< *include +([^\s\"\\]+) *>\}\} *$", re.M)
_ENCODINGS = {b"\xff\xfe": "utf-16", b"\xfe\xff": "utf-16"}


def read_script(path: FilePath) -> str:
    """Return the R code in `path`. Line numbers are preserved, for use in error messages."""
    file = Path(path).expanduser()
    try:
        content = file.read_bytes()
        text = content.decode(_ENCODINGS.get(content[:2], "utf-8-sig"))
    except OSError as error:
        raise ArgumentError(f"Cannot read {str(path)!r}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        message = f"Line {line} of {str(path)!r} is not UTF-8 text."
        raise ArgumentError(message, hint="Save the file in that encoding.") from None
    text = re.sub(r"\r\n?", "\n", text)
    return _extract_chunks(text) if file.suffix.lower() in (".rmd", ".qmd") else text


def _extract_chunks(text: str) -> str:
    """Keep the chunks that knitr would run, and convert prose and other chunks to comments."""
    script: list[str] = []
    front_matter = _FRONT_MATTER.match(text)
    default_eval = (
        "false"
        if front_matter and re.search(r"^ +eval: *false\b", front_matter[0], re.M)
        else "true"
    )
    lines = iter(text.split("\n"))
    for line in lines:
        if not (opening := _FENCE.fullmatch(line)) or "`" in opening["header"]:
            script.append(_comment_out(line))
            continue
        chunk = []
        for chunk_line in lines:
            if re.fullmatch(rf"[\s>]*{opening['ticks']}`*\s*", chunk_line):
                break
            chunk.append(chunk_line.removeprefix(opening["margin"].rstrip()))
        eval_option = _EVAL_OPTION.search(chunk_text := "\n".join([line, *chunk]))
        eval_value = eval_option[1].strip() if eval_option else default_eval
        if _R_CHUNK.fullmatch(opening["header"]) and eval_value not in _FALSE_VALUES:
            script += ["" if eval_value in _TRUE_VALUES else _COMPUTED_EVAL_MARKER, *chunk]
            script.append(
                "source(chunk_option)" if _EXTERNAL_CODE_OPTION.search(chunk_text) else ""
            )
        else:
            script += map(_comment_out, [line, *chunk, opening["ticks"]])
    return _INCLUDE.sub(r'source("\1")', "\n".join(script))


def _comment_out(line: str) -> str:
    return f"# {line}" if line.strip() else ""
