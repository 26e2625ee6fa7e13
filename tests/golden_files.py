"""Comparison of text with the files in tests/golden. `pytest --update-golden` rewrites them."""

from pathlib import Path

GOLDEN_DIRECTORY = Path(__file__).parent / "golden"


def assert_matches_golden(text, name, request):
    if request.config.getoption("--update-golden"):
        (GOLDEN_DIRECTORY / name).write_text(text, encoding="utf-8", newline="\n")
    assert text == (GOLDEN_DIRECTORY / name).read_text(encoding="utf-8")
