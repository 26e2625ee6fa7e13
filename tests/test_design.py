"""Design matrices, column names and default priors against brms, and their state for new data."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from formulastan import FormulastanError, brm, brmsfamily, default_prior
from formulastan.design.levels import get_collation_key
from formulastan.model.default_prior_parameters import _round_to_tenth
from tests.models import DATA

BRMS_RESULTS = json.loads((Path(__file__).parent / "fixtures/design.json").read_text("utf-8"))
FRAME = pd.DataFrame(BRMS_RESULTS["data"])


def extract_design_matrix(formula, data, **options):
    """Return a fit and its design matrix, recovered from predictions at unit coefficients."""
    fit = brm(formula, data, empty=True, **options)
    labels = [
        label for output in fit.model.outputs for label in output.labels if label.startswith("b_")
    ]
    fit = fit.with_draws(pd.DataFrame(np.eye(len(labels)), columns=labels).assign(sigma=1))
    return fit, pd.DataFrame(fit.posterior_linpred().T, columns=[label[2:] for label in labels])


@pytest.mark.parametrize("case", BRMS_RESULTS["matrices"], ids=lambda case: case["right"])
def test_columns_equal_brms(case):
    _, columns = extract_design_matrix(f"y ~ {case['right']}", FRAME)
    assert list(columns) == case["names"]
    assert np.sin(np.arange(1, 25)) @ columns.to_numpy() == pytest.approx(case["sums"], abs=1e-9)


@pytest.mark.filterwarnings("ignore:.*never takes")
@pytest.mark.parametrize(
    "case", BRMS_RESULTS["priors"], ids=lambda case: f"{case['formula']} {case['link']}"
)
def test_default_priors_equal_brms(case):
    table = default_prior(case["formula"], FRAME, brmsfamily(case["family"], case["link"]))
    table = table[table.source == "default"]
    assert dict(zip(table["class"], table.prior, strict=True)) == case["priors"]


def test_medians_round_as_in_r():
    assert [_round_to_tenth(half) for half in BRMS_RESULTS["halves"]] == BRMS_RESULTS["rounded"]


def test_levels_sort_as_in_english_locale_r():
    assert sorted(set(BRMS_RESULTS["sorted"]), key=get_collation_key) == BRMS_RESULTS["sorted"]


def test_categorical_keeps_order_and_drops_unused_levels():
    data = DATA.assign(f=pd.Categorical(DATA.f, ["unused", "c", "b", "a"]))
    assert list(extract_design_matrix("y ~ f", data)[1]) == ["Intercept", "fb", "fa"]
    columns = extract_design_matrix("y ~ f", data, drop_unused_levels=False)[1]
    assert list(columns) == ["Intercept", "fc", "fb", "fa"]


@pytest.mark.parametrize(
    ("contrast", "names", "expected_level_c"),
    [
        ("sum", ["f1", "f2"], [-1, -1]),
        ("contr.helmert", ["f1", "f2"], [0, 2]),
        ("SAS", ["fa", "fb"], [0, 0]),
        ([[1, 0], [2, 5], [3, 7]], ["f1", "f2"], [3, 7]),
        (pd.DataFrame({"u": [3, 2, 1], "v": [7, 5, 0]}, list("cba")), ["fu", "fv"], [3, 7]),
    ],
)
def test_contrasts(contrast, names, expected_level_c):
    _, columns = extract_design_matrix("y ~ f", DATA, contrasts={"f": contrast})
    assert list(columns)[1:] == names
    assert columns[names][(DATA.f == "c").to_numpy()].iloc[0].tolist() == expected_level_c


def test_dot_expands_to_all_other_columns():
    _, columns = extract_design_matrix("log(z) ~ . - y", DATA[["y", "x", "z", "flag"]])
    assert list(columns) == ["Intercept", "x", "flagTRUE"]


@pytest.mark.parametrize(
    "rhs",
    [
        "I(scale(x)^2)",
        "I(x - mean(x)) + I(z / max(z))",
        "poly(scale(x), 2) * f",
        "factor(few) + ordered(n)",
        "as.numeric(factor(f)) + relevel(factor(f), 'b')",
        "relevel(f, 'b')",
        "as.numeric(relevel(f, 'c'))",
        "scale(poly(x, 2, raw = TRUE))",
        "I(n %in% few)",
    ],
)
def test_prediction_is_independent_of_other_newdata_rows(rhs):
    fit, columns = extract_design_matrix(f"y ~ {rhs}", DATA)
    for rows in ([7], [5, 3, 200]):
        assert pytest.approx(columns.iloc[rows]) == fit.posterior_linpred(newdata=DATA.iloc[rows]).T


def test_min_max_and_sum_reduce_over_all_arguments():
    _, columns = extract_design_matrix(
        "y ~ I(x / max(x, z, 100)) + I(x - min(z, x)) + I(x * sum(x, z))", DATA
    )
    values = DATA[["x", "z"]].to_numpy()
    expected = np.column_stack([DATA.x / 100, DATA.x - values.min(), DATA.x * values.sum()])
    assert columns.iloc[:, 1:].to_numpy() == pytest.approx(expected)


@pytest.mark.parametrize("summary", ["mean(x, 0.1)", "var(x, z)"])
def test_mean_and_var_reject_second_argument(summary):
    with pytest.raises(FormulastanError, match="it takes one column"):
        brm(f"y ~ I(x - {summary})", DATA, empty=True)


def test_scale_standardizes_each_column_separately():
    _, columns = extract_design_matrix("y ~ scale(poly(x, 2, raw = TRUE))", DATA)
    assert columns.mean().tolist()[1:] == pytest.approx([0, 0])
    assert columns.std().tolist()[1:] == pytest.approx([1, 1])


@pytest.mark.parametrize(
    ("term", "equivalent"),
    [
        ("ar(time = NA, gr = NA)", "ar()"),
        ("me(x, exp(z), gr = NA)", "me(x, exp(z))"),
        ("s(x, by = NA)", "s(x)"),
        ("gp(x, by = NA, k = 5)", "gp(x, k = 5)"),
    ],
)
def test_na_argument_equals_omitted_argument(term, equivalent):
    first, second = (brm(f"y ~ {rhs}", DATA, empty=True) for rhs in (term, equivalent))
    assert first.stancode() == second.stancode()


def test_scale_is_computed_before_incomplete_rows_are_dropped():
    data = DATA.assign(y=DATA.y.mask(DATA.x > 1))
    with pytest.warns(UserWarning, match="were dropped"):
        _, columns = extract_design_matrix("y ~ scale(x)", data)
    assert columns.scalex.to_numpy() == pytest.approx(
        ((DATA.x - DATA.x.mean()) / DATA.x.std())[DATA.x <= 1]
    )


def test_colliding_mangled_names_keep_separate_coefficients():
    data = DATA.assign(f=DATA.f.map({"a": "a", "b": "x y", "c": "xy"}))
    _, columns = extract_design_matrix("y ~ f", data)
    assert columns.sum().tolist() == [len(data), (DATA.f == "b").sum(), (DATA.f == "c").sum()]
