"""Links and paths in the docs resolve, and the README links to every page."""

import re
from importlib.util import find_spec

import pytest

from tests.docs_parser import PAGES, ROOT, extract_prose

# The directories that paths in the docs are relative to.
BASE_DIRECTORIES = [ROOT, ROOT / "formulastan", ROOT / "formulastan" / "families"]


def extract_anchors(page):
    """Return the anchors that GitHub generates from the headings of `page`."""
    headings = re.findall(r"^#+ (.*)", extract_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def extract_links(page):
    """Return (file, anchor) for each relative link in `page`."""
    targets = re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`]*`", "", extract_prose(page))
    )
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in targets]


def find_broken_links(page):
    return [
        (file.name, anchor)
        for file, anchor in extract_links(page)
        if not file.exists() or (anchor and anchor not in extract_anchors(file))
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_paths_and_benchmark_modules_exist(page):
    assert find_broken_links(page) == []
    text = page.read_text(encoding="utf-8")
    files = re.findall(r"`(\w+/[\w/]+(?:\.pyi?|\.R|/))`", text)
    assert [
        name
        for name in files
        if not any((directory / name).exists() for directory in BASE_DIRECTORIES)
    ] == []
    assert [name for name in re.findall(r"-m (benchmarks\.\w+)", text) if not find_spec(name)] == []


def test_broken_link_is_detected(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# The `top`\n[a](#the-top) [b](page.md#end) ![c](lost.png) `[d](code)`\n")
    assert find_broken_links(page) == [("page.md", "end"), ("lost.png", "")]


def test_the_readme_links_to_every_page():
    readme, *other_pages = (page.resolve() for page in PAGES)
    assert set(other_pages) - {file for file, _ in extract_links(readme)} == set()
