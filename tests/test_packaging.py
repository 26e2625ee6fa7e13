"""pyproject.toml matches the source tree. `benchmarks.installs` tests actual installation."""

import ast
import re
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
SOURCES = list((ROOT / "formulastan").rglob("*.py"))


def iter_imported_packages():
    for source in SOURCES:
        for node in ast.walk(ast.parse(source.read_bytes())):
            match node:
                case ast.Import(names):
                    yield from (alias.name.partition(".")[0] for alias in names)
                case ast.ImportFrom(name, level=0) | ast.Call(
                    ast.Name("import_module"), [ast.Constant(name)]
                ):
                    yield name.partition(".")[0]


def test_declared_dependencies_match_imports():
    requirements = PYPROJECT["project"]["dependencies"]
    declared = {
        re.match(r"[\w-]+", requirement)[0].replace("-", "_") for requirement in requirements
    }
    imported = set(iter_imported_packages()) - sys.stdlib_module_names - {"formulastan"}
    assert imported == declared


def test_every_package_is_listed():
    packages = {".".join(source.parent.relative_to(ROOT).parts) for source in SOURCES}
    setuptools = PYPROJECT["tool"]["setuptools"]
    assert set(setuptools["packages"]) == packages | set(setuptools["package-dir"])
