"""Ported scripts against R's results on seeded random inputs, from recorded/port.R."""

import ast
import gzip
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from formulastan import FormulastanError, port_r, run_r
from formulastan.formula.parser import parse_script
from formulastan.formula.syntax import Call, walk
from formulastan.port import r
from formulastan.port.brms_exports import BRMS_EXPORTS, FAMILY_FUNCTIONS
from formulastan.port.rules import RULES, base, dplyr, operators, random, reshaping, tables, text

DIRECTORY = Path(__file__).parent / "fixtures"
RECORDINGS = json.loads(gzip.decompress((DIRECTORY / "port.json.gz").read_bytes()))
SCRIPTS = [
    line
    for line in (DIRECTORY / "port_cases.txt").read_text(encoding="utf-8").splitlines()
    if line and not line.startswith("#")
]
# These have no counterpart in R or need a fit. The other test_port files test them.
UNRECORDED_FUNCTIONS = {
    *("deparse", "detect_cores", "fit_file", "group_by_row", "posterior_samples"),
    *("read_rds", "save_model", "save_rds"),
    *("description_table", "draws_table", "estimates_table", "regrid", "tidy_table"),
    *("update_means", "with_contrasts"),
}
UNRECORDED_RULES = {"detectCores", "availableCores", "function"}
RECORDED_RULE_MODULES = {
    base.__name__,
    operators.__name__,
    text.__name__,
    dplyr.__name__,
    tables.__name__,
    reshaping.__name__,
    random.__name__,
}

pytestmark = pytest.mark.filterwarnings("ignore::formulastan.FormulastanWarning")


def decode_r_value(value):
    """Build the Python input for a recorded R value. Tables get labels that are out of order."""
    values = value["values"]
    match value["type"]:
        case "table":
            columns = dict(zip(value["names"], values, strict=True))
            frame = pd.DataFrame({name: decode_r_value(column) for name, column in columns.items()})
            contrasts = {
                name: pd.DataFrame(column["contrasts"], column["levels"]).to_dict()
                for name, column in columns.items()
                if "contrasts" in column
            }
            frame.attrs = {"contrasts": contrasts} if contrasts else {}
            return frame.set_axis(frame.index[::-1])
        case "factor" | "ordered":
            return pd.Categorical(values, value["levels"], value["type"] == "ordered")
        case "date":
            return pd.to_datetime(np.array(values, dtype=float), unit="D")
        case "time":
            return pd.to_datetime(np.array(values, dtype=float), unit="s", utc=True)
        case "double" if "names" in value:
            return dict(zip(value["names"], map(float, values), strict=True))
        case "double":
            return np.array(values, dtype=float)
    dtype = {"integer": "Int64", "logical": "boolean", "character": "str"}[value["type"]]
    array = pd.array(values, dtype=dtype)
    return array if None in values or dtype == "str" else np.array(values)


def assert_table_matches(actual, expected):
    assert isinstance(actual, pd.DataFrame)
    assert list(actual) == expected["names"]
    assert [key for key in actual.attrs.get("dplyr_groups", []) if key in actual] == expected[
        "groups"
    ]
    for name, column in zip(expected["names"], expected["values"], strict=True):
        assert_matches(actual[name].array, column | {"names": None, "dim": None})
        contrasts = actual.attrs.get("contrasts", {}).get(name)
        assert (contrasts and pd.DataFrame(contrasts).to_numpy().tolist()) == column.get(
            "contrasts"
        )
        assert contrasts is None or list(pd.DataFrame(contrasts).index) == column["levels"]


def assert_vector_matches(actual, expected):
    if expected.get("dim"):
        assert list(np.shape(actual)) == expected["dim"]
        actual = np.ravel(actual, order="F")
    assert getattr(actual, "ndim", 1) <= 1
    if isinstance(actual, pd.Series) and actual.index.inferred_type == "string":
        assert list(actual.index) == [name or "<NA>" for name in expected["names"]]
    if isinstance(actual, dict):
        assert list(actual) == expected.get("names")
        actual = list(actual.values())
    column = pd.Series([actual] if pd.api.types.is_scalar(actual) else actual)
    values = [None if pd.isna(value) else value for value in column.tolist()]
    expected_values = expected["values"]
    assert (column.dtype == "category") == (expected["type"] in ("factor", "ordered"))
    is_logical = expected["type"] == "logical"
    assert all(
        isinstance(value, bool | np.bool_) == is_logical for value in values if value is not None
    )
    match expected["type"]:
        case "factor" | "ordered":
            assert list(column.cat.categories) == expected["levels"]
            assert column.cat.ordered == (expected["type"] == "ordered")
        case "date" | "time":
            expected_values = [
                None if pd.isna(value) else value for value in decode_r_value(expected)
            ]
        case "double" | "integer":
            assert not any(isinstance(value, str) for value in values)
            values = np.array(values, dtype=float)
            expected_values = np.array(expected_values, dtype=float)
            np.testing.assert_allclose(values, expected_values, rtol=1e-12, atol=1e-14, strict=True)
            return
    assert values == expected_values


def assert_matches(actual, expected):
    match expected["type"]:
        case "null":
            assert actual is None
        case "table":
            assert_table_matches(actual, expected)
        case "list":
            assert (list(actual) if isinstance(actual, dict) else None) == expected["names"]
            members = actual.values() if isinstance(actual, dict) else actual
            for member, expected_member in zip(members, expected["values"], strict=True):
                assert_matches(member, expected_member)
        case _:
            assert_vector_matches(actual, expected)


def assign_result(script):
    """Assign the last expression of a case to `out`."""
    script = script.removeprefix("! ")
    start = parse_script(script)[-1].span.start
    return f"{script[:start]}out <- {script[start:]}"


@pytest.fixture(scope="module")
def input_directories(tmp_path_factory):
    directories = [tmp_path_factory.mktemp("port") for _ in RECORDINGS]
    for directory, recording in zip(directories, RECORDINGS, strict=True):
        shutil.copy(DIRECTORY / "port.xlsx", directory)
        for name, content in recording["files"].items():
            (directory / name).write_bytes(content.encode("latin-1"))
    return directories


@pytest.fixture(scope="module")
def environments():
    return [
        {name: decode_r_value(value) for name, value in recording["inputs"].items()}
        for recording in RECORDINGS
    ]


@pytest.mark.parametrize("script", SCRIPTS)
def test_result_matches_r(script, input_directories, environments, monkeypatch, capsys):
    results = [recording["results"][script] for recording in RECORDINGS]
    assert any(result["type"] != "error" for result in results), "R rejects this case."
    rejection_count = 0
    for expected, directory, inputs in zip(results, input_directories, environments, strict=True):
        if expected["type"] == "error":
            continue
        monkeypatch.chdir(directory)
        try:
            actual = run_r(assign_result(script), inputs)["out"]
        except FormulastanError:
            if not script.startswith("! "):
                raise
            rejection_count += 1
            continue
        if expected["type"] == "output":
            assert capsys.readouterr().out.removesuffix("\n") == expected["text"]
        else:
            assert_matches(actual, expected)
    assert bool(rejection_count) == script.startswith("! ")


def test_every_function_has_a_recorded_case():
    trees = [ast.parse(port_r(script)) for script in SCRIPTS if not script.startswith("! ")]
    called = {
        node.attr
        for tree in trees
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "r"
    }
    public = {name for name, value in vars(r).items() if callable(value)}
    assert public == set(r.__all__)
    assert public - called == UNRECORDED_FUNCTIONS


def test_every_operator_and_base_function_has_a_recorded_case():
    nodes = [node for script in SCRIPTS for node in parse_script(script.removeprefix("! "))]
    called = {part.function for node in nodes for part in walk(node) if isinstance(part, Call)}
    translated = {name for name, rule in RULES.items() if rule.__module__ in RECORDED_RULE_MODULES}
    assert translated - called - {*BRMS_EXPORTS, *FAMILY_FUNCTIONS} == UNRECORDED_RULES
