"""Imports follow the layer order, including function-level and `TYPE_CHECKING` imports."""

import ast
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

# A layer may import only earlier layers. `__init__` loads the public names lazily, and the layers
# after it use the public API.
LAYERS = """
    errors cache arrays type_aliases blas validation intervals limits
    backends formula user_stan smooths design priors families terms model
    compiler prediction inference display criterion posterior fitting
    summaries comparison plots estimands storage refits
    fit api calibration
    simulators datafiles __init__ port cli __main__
""".split()


def get_module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def get_layer(module):
    return [*module.split("."), "__init__"][1]


def iter_imports(source, package, modules):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), package)
            names = (f"{origin}.{alias.name}" for alias in node.names)
            yield from (name if name in modules else origin for name in names)


@pytest.fixture(scope="module")
def imports():
    """Map each formulastan module to the set of formulastan modules that it imports."""
    paths = {get_module_name(path): path for path in (ROOT / "formulastan").rglob("*.py")}
    graph = {}
    for module, path in paths.items():
        imported_names = iter_imports(
            path.read_text("utf-8"), get_module_name(path.with_name("__init__")), paths
        )
        graph[module] = {name for name in imported_names if name.partition(".")[0] == "formulastan"}
    return graph | {"formulastan": set()}  # Its imports are lazy re-exports of the public names.


def test_iter_imports_finds_every_import_form():
    source = """
import p.a
from p import b, name
if TYPE_CHECKING:
    from p.c import name
def later():
    from .d import name
"""
    assert {*iter_imports(source, "p", {"p.b"})} == {"p", "p.a", "p.b", "p.c", "p.d"}


def test_every_module_has_a_layer(imports):
    assert {*map(get_layer, imports)} == {*LAYERS}


def test_no_module_imports_a_later_layer(imports):
    violations = [
        f"{module} imports {dependency}"
        for module, dependencies in imports.items()
        for dependency in dependencies
        if LAYERS.index(get_layer(dependency)) > LAYERS.index(get_layer(module))
    ]
    assert not violations


def test_import_graph_is_acyclic(imports):
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))
