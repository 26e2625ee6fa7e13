"""The code in the docs runs: each page's blocks in order, in one namespace, with short chains."""

import shlex
import textwrap
from functools import wraps
from pathlib import Path

import pytest
from click.testing import CliRunner

import formulastan as fs
from formulastan.backends import config
from formulastan.cli import main
from tests.docs_data import simulate_data_sets, write_input_files
from tests.docs_parser import PAGES, extract_code_blocks

# test_port.py compares the R code in the docs with its translation, which is run here.
SKIPPED_LANGUAGES = {"text", "r"}
# Commands that install packages, or start programs that are tested elsewhere.
SKIPPED_COMMANDS = {"conda", "micromamba", "pip", "python", "python3"}

pytestmark = pytest.mark.filterwarnings("ignore::formulastan.FormulastanWarning")


@pytest.fixture(autouse=True)
def shorten_sampling(monkeypatch):
    resolve_lengths, resolve_seed, sbc = config.resolve_iterations, config.resolve_seed, fs.sbc
    monkeypatch.setattr(config, "resolve_iterations", lambda *_: resolve_lengths(80, 50))
    monkeypatch.setattr(
        config, "resolve_seed", lambda seed: resolve_seed(1 if seed is None else seed)
    )
    short_sbc = wraps(sbc)(lambda *model, **options: sbc(*model, **options | {"simulations": 10}))
    monkeypatch.setattr(fs, "sbc", short_sbc)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_input_files()


@pytest.fixture
def scheduler_address(tmp_path):
    from distributed import LocalCluster

    loopback = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path)}
    loopback["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=1, **loopback) as cluster:
        yield cluster.scheduler_address


def run_shell(code):
    lines = (shlex.split(line, comments=True) for line in code.replace("\\\n", " ").splitlines())
    for command, *arguments in filter(None, lines):
        if command != "formulastan":
            assert command in SKIPPED_COMMANDS, f"Unknown command in the docs: {command}."
            continue
        arguments, output = (
            (arguments[:-2], arguments[-1]) if arguments[-2:-1] == [">"] else (arguments, "output")
        )
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == 0 and result.stdout, result.output
        Path(output).write_text(result.stdout, encoding="utf-8")


def run_page(page, namespace):
    for language, line_offset, code in extract_code_blocks(page):
        if language == "python":
            # The padding makes line numbers in a traceback match the page.
            padded = "\n" * line_offset + textwrap.dedent(code)
            exec(compile(padded, page, "exec"), namespace)
        elif language == "sh":
            run_shell(code)
        else:
            assert language in SKIPPED_LANGUAGES, (
                f"Unknown language {language!r} at line {line_offset}."
            )


@pytest.mark.parametrize("page", [*filter(extract_code_blocks, PAGES)], ids=lambda page: page.stem)
def test_docs_page_code_runs(page, request):
    namespace = simulate_data_sets()
    if any("Client(address)" in code for *_, code in extract_code_blocks(page)):
        namespace["address"] = request.getfixturevalue("scheduler_address")
    run_page(page, namespace)


@pytest.mark.parametrize(
    ("language", "code", "error"),
    [
        ("python", "brm('level ~ year', lake)", NameError),
        ("py", "1", AssertionError),
        ("sh", "formulastan stancode 'y ~ z' \\\n data.csv", AssertionError),
        ("sh", "formulastn --help", AssertionError),
    ],
)
def test_faulty_code_block_is_detected(language, code, error, tmp_path):
    (page := tmp_path / "page.md").write_text(f"Text\n\n```{language}\n{code}\n```\n")
    with pytest.raises(error):
        run_page(page, simulate_data_sets())
