"""Summary tables match those of brms on the same draws. tables.R generates the fixture."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulastan as fs
from formulastan import bf, brm

REFERENCE = json.loads((Path(__file__).parent / "fixtures" / "tables.json").read_text())
DATA = pd.DataFrame(REFERENCE["data"])
ROWS = DATA[:4]
REPEATS = np.tile(np.arange(1, 201), 100)
MODELS = {
    "gaussian": ("y ~ x * z + (x + z | g) + (1 | h)", "gaussian"),
    "distributional": (
        bf("y ~ x + (1 | p | g) + (0 + x | g)", "sigma ~ z + (1 | p | g)"),
        "gaussian",
    ),
    "count": ("count ~ x + (z || g)", "poisson"),
    "ordinal": ("rank ~ x + (x | g)", fs.cumulative("probit")),
    "hurdle": (bf("code ~ x + (1 | g)", "hu ~ z + (1 | g)"), "hurdle_cumulative"),
}
NUMERIC = ["gaussian", "distributional", "count"]
parametrize_models = pytest.mark.parametrize("name", MODELS)


@cache
def build_fit(name):
    formula, family = MODELS[name]
    draws = pd.DataFrame(REFERENCE["models"][name]["draws"])
    draws[".chain"] = np.repeat([1, 2], len(draws) // REFERENCE["chains"])
    return brm(formula, DATA, family, empty=True).with_draws(draws)


def get_reference_tables(name):
    return REFERENCE["models"][name]["tables"]


def convert_to_frame(array):
    """Convert an R array to a frame. A third dimension becomes the outer column level."""
    values, (index, columns, *outer) = np.array(array["values"], dtype=object), array["names"]
    values = np.where(values == "NA", np.nan, values).astype(float)
    if outer:
        values = values.swapaxes(1, 2).reshape(len(values), -1)
        columns = pd.MultiIndex.from_product([*outer, columns])
    return pd.DataFrame(values, index or None, columns)


def assert_table_matches(actual, array, rtol=1e-6, atol=1e-8):
    reference = convert_to_frame(array)
    assert [str(row) for row in actual.index] == [str(row) for row in reference.index]
    assert sorted(actual.columns) == sorted(reference.columns)
    assert_allclose(actual[reference.columns], reference, rtol, atol)


@parametrize_models
def test_summary_matches_brms(name):
    summary, reference = build_fit(name).summary(), get_reference_tables(name)
    assert_table_matches(summary.fixed, reference["fixed"])
    assert list(summary.random) == list(reference["random"])
    for group, table in summary.random.items():
        assert_table_matches(table, reference["random"][group])


@parametrize_models
def test_rhat_and_neff_ratio_match_brms(name):
    fit = build_fit(name)
    actual = pd.DataFrame({"rhat": fit.rhat(), "neff_ratio": fit.neff_ratio()})
    assert_table_matches(actual, get_reference_tables(name)["diagnostics"])


@parametrize_models
def test_rhat_of_single_odd_length_chain_matches_brms(name):
    fit = build_fit(name).with_draws(build_fit(name).as_draws_df()[1:].drop(columns=".chain"))
    assert_table_matches(fit.rhat().to_frame("rhat"), get_reference_tables(name)["one_chain"])


@parametrize_models
def test_coefficient_tables_match_brms(name):
    fit, reference = build_fit(name), get_reference_tables(name)
    assert_table_matches(fit.fixef(), reference["fixef"])
    assert_table_matches(
        fit.posterior_summary(probs=[0.1, 0.5], robust=True), reference["posterior_summary"]
    )
    for method in ("ranef", "coef"):
        actual = getattr(fit, method)()
        assert list(actual) == list(reference[method])
        for group, table in actual.items():
            assert_table_matches(table, reference[method][group])


@parametrize_models
def test_varcorr_matches_brms(name):
    actual, reference = build_fit(name).VarCorr(), get_reference_tables(name)["VarCorr"]
    assert {g: list(parts) for g, parts in actual.items()} == {
        g: list(p) for g, p in reference.items()
    }
    for group, parts in actual.items():
        for part, table in parts.items():
            assert_table_matches(table.rename({"sigma": ""}), reference[group][part])


@parametrize_models
def test_fitted_matches_brms(name):
    fit, reference = build_fit(name), get_reference_tables(name)
    assert_table_matches(fit.fitted(ROWS), reference["fitted"])
    assert_table_matches(fit.fitted(ROWS, "~0", scale="linear"), reference["fitted_linear"])


def test_fitted_dpar_matches_brms():
    actual = build_fit("distributional").fitted(ROWS, dpar="sigma")
    assert_table_matches(actual, get_reference_tables("distributional")["fitted_sigma"])


@pytest.mark.filterwarnings("ignore:R2 takes the categories")
@parametrize_models
def test_bayes_r2_matches_brms(name):
    assert_table_matches(build_fit(name).bayes_R2(), get_reference_tables(name)["bayes_R2"])


@pytest.mark.parametrize("name", NUMERIC)
def test_predictions_and_residuals_within_monte_carlo_error(name):
    fit, reference = build_fit(name), get_reference_tables(name)
    assert_table_matches(
        fit.residuals(ROWS, method="posterior_epred"), reference["residuals_epred"]
    )
    pearson = fit.residuals(ROWS, None, "posterior_epred", "pearson", draw_ids=REPEATS, seed=1)
    assert_table_matches(pearson, reference["residuals_pearson"], rtol=0.05)
    for method in ("predict", "residuals"):
        actual = getattr(fit, method)(ROWS, draw_ids=REPEATS, seed=1)
        errors = (
            (actual - convert_to_frame(reference[method]))
            .abs()
            .div(actual["Est.Error"], axis="index")
        )
        # In standard deviations, two means of 20,000 draws differ by about 0.01.
        assert errors[["Estimate", "Est.Error"]].max(axis=None) < 0.05
        if name != "count":  # A quantile of counts jumps by whole numbers.
            assert errors.max(axis=None) < 0.2


def test_predicted_categories_match_brms():
    actual = build_fit("ordinal").predict(ROWS, draw_ids=REPEATS, seed=1)
    assert_table_matches(actual, get_reference_tables("ordinal")["predict"], atol=0.02)


def test_predicted_categories_include_the_hurdle():
    actual = build_fit("hurdle").predict(ROWS, draw_ids=REPEATS, seed=1)
    expected = convert_to_frame(get_reference_tables("hurdle")["fitted"]).xs(
        "Estimate", axis="columns", level=1
    )
    assert_allclose(actual[expected.columns], expected, atol=0.015)
    # brms's table lacks the hurdle's column.
    above_hurdle = actual.drop(columns="P(Y = 0)")
    assert_table_matches(
        above_hurdle.div(above_hurdle.sum(axis=1), axis=0),
        get_reference_tables("hurdle")["predict"],
        atol=0.03,
    )


@pytest.mark.parametrize(
    ("name", "test"),
    [(name, test) for name in MODELS for test in REFERENCE["models"][name]["hypotheses"]],
)
def test_hypothesis_matches_brms(name, test):
    arguments = {key.replace("class", "class_"): value for key, value in test["arguments"].items()}
    actual, reference = (
        build_fit(name).hypothesis(**arguments).hypothesis,
        pd.DataFrame(test["table"]),
    )
    assert list(actual) == list(reference)
    for column in actual:
        if column in ("Group", "Hypothesis", "Star"):
            assert actual[column].astype(str).tolist() == reference[column].tolist()
        else:
            # brms evaluates densities on a grid; formulastan evaluates them exactly.
            rtol = 2e-3 if column in ("Evid.Ratio", "Post.Prob") else 1e-6
            expected = [np.nan if value == "NA" else float(value) for value in reference[column]]
            assert_allclose(actual[column], expected, rtol, err_msg=column)
