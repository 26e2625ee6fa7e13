"""Render results that consist of text and tables, for a terminal or a notebook."""

import html
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd


@dataclass(frozen=True, eq=False)
class Section:
    """A paragraph of text, or a heading with a table."""

    text: str
    table: pd.DataFrame | None = None
    show_index: bool = True
    number_format: str = "{:.2f}"

    def to_text(self) -> str:
        if self.table is None:
            return self.text
        return f"{self.text}\n{self.table.to_string(**self._get_format_options(self.table))}"

    def to_html(self) -> str:
        text = html.escape(self.text)
        if self.table is None:
            return f"<pre>{text}</pre>"
        table = self.table.to_html(escape=True, border=0, **self._get_format_options(self.table))
        return f'<p style="white-space: pre-line"><b>{text}</b></p>\n{table}'

    def _get_format_options(self, table: pd.DataFrame) -> dict[str, Any]:
        float_columns = table.select_dtypes("float")
        formats = {
            name: ("{:.0f}" if "ESS" in name else self.number_format).format
            for name in float_columns
        }
        return {"index": self.show_index, "formatters": formats, "na_rep": "NA"}


class Report:
    """Base class of results that render as a sequence of sections, in plain text or HTML."""

    def __repr__(self) -> str:
        return "\n\n".join(section.to_text() for section in self._get_visible_sections())

    def _repr_html_(self) -> str:
        body = "\n".join(section.to_html() for section in self._get_visible_sections())
        # These CSS classes stop Jupyter from reading a user's dollar signs as MathJax.
        return f'<div class="tex2jax_ignore mathjax_ignore">\n{body}\n</div>'

    def _iter_sections(self) -> Iterator[Section]:
        raise NotImplementedError

    def _get_visible_sections(self) -> list[Section]:
        return [
            section
            for section in self._iter_sections()
            if section.table is None or len(section.table)
        ]


def format_warning(problem: str) -> str:
    """Format `problem` as a warning, wrapped at 100 columns."""
    return textwrap.fill(f"Warning: {problem}", 100)
