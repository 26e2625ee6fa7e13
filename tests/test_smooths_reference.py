"""Smooths, splines and Gaussian processes match brms. smooths.R generates the fixture."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from formulastan import brm
from formulastan.terms.effects import IndexedCoefficient

REFERENCE = json.loads((Path(__file__).parent / "fixtures" / "smooths.json").read_text())
DATA, NEW_DATA = (
    pd.DataFrame(REFERENCE[name]).astype({"o": pd.CategoricalDtype(list("123"), ordered=True)})
    for name in ("data", "new")
)
ROWS = pd.concat([DATA.iloc[REFERENCE["kept"]], NEW_DATA])

# Rounding error rotates mgcv's basis of these null spaces, so only rotation invariants can match.
ROTATED_FIXED = re.compile(r"m = c\(1, 3\)|x, z, m = 3|x, z, w")
ROTATED_PENALTIES = 's(x, g, bs = "fs", k = 5)'

pytestmark = pytest.mark.filterwarnings("ignore:Knots of a spline fell")


def parametrize_cases(kind):
    return pytest.mark.parametrize("case", REFERENCE[kind], ids=lambda case: case["term"])


def build_model(case):
    options = {"knots": case.get("knots"), "data2": {"nb": REFERENCE["nb"]}}
    return brm(f"y ~ {case['term']}", DATA, empty=True, **options).model


def get_design_matrices(model, prefix, rows=ROWS):
    effects = (effect for term in model.terms for effect in term.build_effects(rows))
    return [
        effect.build_design_matrix(len(rows)).toarray()
        if isinstance(effect, IndexedCoefficient)
        else effect.matrix
        for effect in effects
        if re.fullmatch(rf"{prefix}(_\d+)*", effect.coefficient_variable)
    ]


def assert_close(actual, expected, tolerance=1e-7):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


@parametrize_cases("smooths")
def test_prior_covariance_of_each_penalty_matches_brms(case):
    actual = [
        (block @ block.T)[np.tril_indices(len(ROWS))]
        for block in get_design_matrices(build_model(case), "s")
    ]
    reference, tolerance = np.array(case["penalised"]), 1e-7
    if case["term"] == ROTATED_PENALTIES:
        actual, reference, tolerance = (
            [actual[0], sum(actual[1:])],
            [reference[0], sum(reference[1:])],
            0.03,
        )
    for actual_covariance, reference_covariance in zip(actual, reference, strict=True):
        assert_close(actual_covariance, reference_covariance, tolerance)


@parametrize_cases("smooths")
def test_fixed_columns_match_brms(case):
    model = build_model(case)
    names = [
        label for output in model.outputs for label in output.labels if label.startswith("bs_")
    ]
    assert names == [f"bs_{name}" for name in case["names"]]
    if names:
        (actual,), reference = get_design_matrices(model, "bs"), np.array(case["fixed"])
        assert_close(np.square(get_design_matrices(model, "bs", DATA)).sum(), case["fixed_squares"])
        assert_close(actual @ np.linalg.lstsq(actual, reference)[0], reference)
        if not (case["term"].startswith("s(") and ROTATED_FIXED.search(case["term"])):
            assert_close(actual @ actual.T, reference @ reference.T)


@parametrize_cases("splines")
def test_b_splines_match_r(case):
    model = build_model(case)
    assert_close(*get_design_matrices(model, "b"), case["columns"])
    assert list(model.terms[0].coefficient_names) == case["names"]


@parametrize_cases("processes")
def test_approximate_gp_basis_and_priors_match_brms(case):
    model = build_model(case)
    priors = model.prior_table.to_frame().query("`class` == 'lscale' and coef != ''")
    assert dict(zip(priors.coef, priors.prior, strict=True)) == case["priors"]
    processes = [term.spec for term in model.terms if hasattr(term, "spec")]
    for process, frequencies, row in zip(
        processes, case["frequencies"], case["first_rows"], strict=True
    ):
        assert_close(process.hilbert_basis.frequencies, frequencies)
        assert_close(process.hilbert_basis.evaluate(process.locate_rows(DATA)[2][:1])[0], row)
