"""Inputs above the size limits are rejected before allocation; large valid inputs are accepted."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import formulastan as fs
from formulastan import limits
from formulastan.design import gp_spec, matrix, transforms
from formulastan.families import mixture, responses
from formulastan.formula import algebra, parser
from formulastan.limits import DEFAULT_LIMITS, Limits
from formulastan.port import script
from formulastan.port.r import vectors
from formulastan.smooths import b_splines, checks
from formulastan.terms import autocor, monotonic
from tests.limit_cases import build_large_frame
from tests.models import DATA

ROOT = Path(__file__).parent.parent
LIMITS = {
    "Depth of nesting": parser.MAX_NESTING,
    "Operators and calls": DEFAULT_LIMITS.max_operators,
    "Terms, once expanded": algebra.MAX_TERMS,
    "Terms generated while expanding": DEFAULT_LIMITS.max_terms_with_repeats,
    "Numbers from `a:b`": transforms.MAX_SEQUENCE_LENGTH,
    "Values from `a:b`": vectors.MAX_LENGTH,
    "Depth of a ported statement": script.MAX_PYTHON_NESTING,
    "Levels of a factor": DEFAULT_LIMITS.max_levels,
    "Columns of one design matrix": matrix.MAX_COLUMNS,
    "Numbers in one design matrix": limits.MAX_CELLS,
    "Correlated coefficients": DEFAULT_LIMITS.max_correlated,
    "Levels times coefficients": DEFAULT_LIMITS.max_group_effects,
    "Basis functions of `s`": checks.MAX_BASIS_SIZE,
    "Distinct points": gp_spec.MAX_POINTS,
    "Degree of `poly`": transforms.MAX_DEGREE,
    "Degree of `bs`": b_splines._MAX_DEGREE,
    "Steps between": monotonic.MAX_STEPS,
    "Order of `ar`": autocor._MAX_ORDER,
    "Categories": responses.MAX_CATEGORIES,
    "A count": responses.MAX_COUNT,
    "Components of a mixture": mixture._MAX_COMPONENTS,
}


def test_documented_limits_match_constants():
    page = (ROOT / "docs" / "limits.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (.+) \| ([\d,]+) \|$", page, re.MULTILINE)
    for (description, documented), (prefix, limit) in zip(rows, LIMITS.items(), strict=True):
        assert (description[: len(prefix)], documented) == (prefix, f"{limit:,}")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")
def test_oversized_input_raises_under_memory_limit():
    command = [sys.executable, "-m", "tests.limit_cases"]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    errors = json.loads(process.stdout)
    assert errors and [(error, limit) for error, limit in errors if limit not in error] == []


def test_grouping_factor_accepts_100000_levels():
    assert fs.standata("y ~ x + (1 | id)", build_large_frame(100_000))["G_1"] == 100_000


@pytest.mark.parametrize("template", ["({})", "abs({})", "{} * 2"])
def test_formula_at_nesting_limit_can_be_saved(template, tmp_path):
    inner = "a"
    for _ in range(parser.MAX_NESTING - 2):
        inner = template.format(inner)
    formula = fs.bf(f"y ~ {inner}", "a ~ 1", nl=True)
    fit = fs.brm(formula, DATA, prior=fs.set_prior("normal(0, 1)", nlpar="a"), empty=True)
    fit.save(tmp_path / "deep.fit")
    assert fs.load(tmp_path / "deep.fit").stancode() == fit.stancode()


def test_operator_limit_allows_long_vectors_and_many_statements():
    text = f"a <- c({', '.join(['-1'] * 50)})\n" * 50
    assert len(parser.parse_script(text, Limits(max_operators=10))) == 50
