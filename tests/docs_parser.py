"""Parsing of the Markdown docs into code blocks and prose."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]

_FENCED_BLOCK = re.compile(r"^( *)(```+|~~~+)(.*)\n((?:.*\n)*?)\1\2$", re.MULTILINE)


def extract_code_blocks(page):
    """Return (language, line offset of the code, code) for each fenced block of `page`."""
    text = page.read_text(encoding="utf-8")
    return [
        (match[3], text.count("\n", 0, match.start(4)), match[4])
        for match in _FENCED_BLOCK.finditer(text)
    ]


def extract_prose(page):
    return _FENCED_BLOCK.sub("", page.read_text(encoding="utf-8"))
