"""The tables of conditional effects and smooths, against brms and direct computation."""

import numpy as np
import pandas as pd
import pytest

from formulastan import bf, brm
from formulastan.errors import ArgumentError, FormulastanWarning, UnsupportedError
from tests.conditional_models import BRMS_RESULTS, DATA, load_brms_fit, simulate_fit

CALLS = [(name, call) for name, model in BRMS_RESULTS["models"].items() for call in model["calls"]]


@pytest.mark.filterwarnings("ignore:The categories of")
@pytest.mark.parametrize(("name", "call"), CALLS, ids=[name for name, _ in CALLS])
def test_tables_match_brms(name, call):
    options = call["options"]
    effects = load_brms_fit(name).conditional_effects(**options)
    assert list(effects) == list(call["tables"])
    # brms reports the hurdle category 0 as 1; formulastan keeps the response's original codes.
    shift = name == "hurdle" and not {"categorical", "dpar"} & set(options)
    for effect, columns in call["tables"].items():
        actual, reference = (
            effects[effect],
            pd.DataFrame(columns).drop(columns="_row", errors="ignore"),
        )
        assert [column for column in actual if column.endswith("__")] == list(reference)
        assert list(actual["cond__"].cat.codes + 1) == list(reference.pop("cond__").astype(int))
        for column, values in reference.items():
            if values.dtype.kind in "if":
                values = values - shift * (column in ("estimate__", "lower__", "upper__"))
                np.testing.assert_allclose(actual[column], values, rtol=1e-8, atol=1e-10)
            else:
                assert list(actual[column]) == [str(value) for value in values]


def test_averaging_categories_warns():
    with pytest.warns(FormulastanWarning, match="categorical=True"):
        load_brms_fit("ordinal").conditional_effects("x")


def test_categorical_surface_has_probability_of_each_category():
    fit = load_brms_fit("hurdle")
    effects = fit.conditional_effects("x:z", surface=True, categorical=True, robust=False)
    table = effects["x:z:cats__"]
    assert len(table) == 100 * 100 * 4
    sampled_rows = table.sample(50, random_state=0)
    expected = fit.posterior_epred(sampled_rows).mean(axis=0)[
        np.arange(50), sampled_rows["cats__"].cat.codes
    ]
    np.testing.assert_allclose(sampled_rows["estimate__"], expected)


def test_predictive_intervals_include_residual_variance():
    draws = pd.DataFrame({"b_Intercept": np.ones(4000), "b_x": 2.0, "sigma": 3.0})
    fit = brm("y ~ x", DATA, empty=True).with_draws(draws)
    table = fit.conditional_effects(method="posterior_predict", seed=1)["x"]
    assert (table["upper__"] - 1 - 2 * table["x"]).mean() == pytest.approx(1.96 * 3, rel=0.01)


def test_numeric_column_used_as_factor_is_fixed_at_first_level():
    effects = simulate_fit("y ~ x + factor(h)").conditional_effects()
    assert set(effects["x"]["h"]) == {2}
    assert list(effects["h"]["effect1__"]) == ["2", "10"]


def test_unspecified_group_is_new_level_and_unknown_level_raises():
    draws = {"b_Intercept": np.zeros(300), "b_x": 0.0, "sigma": 1.0}
    draws |= {f"r_g[{level},Intercept]": r for level, r in zip("pqr", (-1, 0, 1), strict=True)}
    fit = brm("y ~ x + (1 | g)", DATA, empty=True).with_draws(draws)
    table = fit.conditional_effects(re_formula=None, seed=1)["x"]
    assert (set(table["lower__"]), set(table["upper__"])) == ({-1}, {1})
    assert set(fit.conditional_effects()["x"]["upper__"]) == {0}
    with pytest.raises(ArgumentError, match="not a known level of 'g'"):
        fit.conditional_effects(conditions={"g": "qq"}, re_formula=None)
    new_level_effects = fit.conditional_effects(
        "x", {"g": "qq"}, None, None, allow_new_levels=True, seed=1
    )
    assert set(new_level_effects["x"]["upper__"]) == {1}


def test_effect_is_independent_of_other_requested_effects():
    fit = simulate_fit("y ~ x + l + factor(h) + (1 | w)", DATA.assign(w=DATA.w + 2**60))
    options = {"re_formula": None, "resolution": 3, "seed": 1}
    for name, table in fit.conditional_effects(["x", "w", "l:h"], **options).items():
        pd.testing.assert_frame_equal(table, fit.conditional_effects(name, **options)[name])


def test_condition_labels():
    fit = load_brms_fit("gaussian")
    conditions = pd.DataFrame({"z": [1, 2.5], "l": [True, False]})
    for argument, titles in (
        (conditions, ["z = 1 & l = TRUE", "z = 2.5 & l = FALSE"]),
        (conditions.set_axis(["b", "a"]), ["b", "a"]),
        (conditions.assign(cond__=["d", "c"]), ["d", "c"]),
    ):
        assert list(fit.conditional_effects("x", argument)["x"]["cond__"].unique()) == titles
    assert list(conditions) == ["z", "l"]
    for argument, labels in (
        ({"high": 3, "low": 1}, ["low", "high"]),
        (lambda z: [z.min()], ["1.17"]),
        ([0.001, 0.002], ["0.001", "0.002"]),
    ):
        table = fit.conditional_effects("x:z", int_conditions={"z": argument})["x:z"]
        assert list(table["effect2__"].unique()) == labels


def test_conditional_smooths_equal_their_linear_predictor_terms():
    fit = simulate_fit(bf("y ~ 0 + s(x, z, w, k = 12)", sigma="~ 1 + s(x, k = 4) + s(z, w, k = 5)"))
    smooths = fit.conditional_smooths(resolution=4)
    assert list(smooths) == ["mu: s(x,z,w,k=12)", "sigma: s(x,k=4)", "sigma: s(z,w,k=5)"]
    assert [len(table) for table in smooths.values()] == [4 * 4 * 3, 4, 4 * 4]
    table = smooths["mu: s(x,z,w,k=12)"]
    assert list(table["cond__"].unique()) == ["w = 1.56", "w = 3", "w = 4.44"]
    expected = np.quantile(fit.posterior_linpred(newdata=table), [0.5, 0.025, 0.975], axis=0)
    np.testing.assert_allclose(table[["estimate__", "lower__", "upper__"]].T, expected)
    assert list(fit.conditional_effects(resolution=2)) == ["x", "z", "w", "x:z", "x:w", "z:w"]


def test_conditional_smooth_excludes_other_terms():
    fit = simulate_fit("y ~ z + s(x, k = 4) + s(w, k = 3)")
    smooths = fit.conditional_smooths("s(x, k = 4)", {"x": DATA.x}, draw_ids=[1])
    (table,) = smooths.values()
    smooth_values = table.set_index("x")["estimate__"][DATA.x]
    assert smooth_values.mean() == pytest.approx(0, abs=1e-10)
    linpred = fit.posterior_linpred(newdata=DATA.assign(z=0, w=1), draw_ids=[1])[0]
    np.testing.assert_allclose(smooth_values, linpred - linpred.mean(), atol=1e-10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"effects": "xx"}, "Did you mean 'x'"),
        ({"effects": "x:z:f"}, "one predictor, or two"),
        ({"effects": "x:x"}, "two that differ"),
        ({"conditions": {"zz": 1}}, "Did you mean 'z'"),
        ({"conditions": {"z": "high"}}, "finite numbers"),
        ({"conditions": {"f": [None]}}, "level of 'f'"),
        ({"conditions": {"z": [1, 1]}}, "title of its own"),
        ({"int_conditions": {"z": []}}, "no values"),
        ({"int_conditions": [1]}, "must be a dict"),
        ({"categorical": True}, "a response with categories"),
        ({"method": "predict", "dpar": "sigma"}, "takes no dpar"),
        ({"effects": "x", "int_conditions": {"z": [1]}}, "no plot here varies"),
        ({"too_far": 0.1}, "needs surface=True"),
        ({"too_far": -1}, "too_far"),
        ({"effects": "x:z", "surface": True, "too_far": 1e-9, "resolution": 2}, "none of the grid"),
        ({"resolution": 1}, "resolution"),
        ({"resolutoin": 5}, "Did you mean 'resolution'"),
    ],
)
def test_invalid_options_raise(options, message):
    with pytest.raises(ArgumentError, match=message):
        load_brms_fit("gaussian").conditional_effects(**options)


def test_unsupported_option_and_absent_smooths_raise():
    with pytest.raises(UnsupportedError, match="spaghetti"):
        load_brms_fit("gaussian").conditional_effects(spaghetti=True)
    with pytest.raises(ArgumentError, match="no smooths"):
        load_brms_fit("gaussian").conditional_smooths()


def test_effect_of_a_grouping_factor_includes_its_terms():
    fit = simulate_fit("y ~ x + l + (x | g) + (1 | l)")
    effects = fit.conditional_effects(["g", "x"], robust=False)
    expected = fit.posterior_epred(effects["g"], "~ (x | g)").mean(axis=0)
    np.testing.assert_allclose(effects["g"].estimate__, expected)
    assert effects["g"].estimate__.nunique() == 3
    expected = fit.posterior_epred(effects["x"], "~0").mean(axis=0)
    np.testing.assert_allclose(effects["x"].estimate__, expected)


YEARS = pd.DataFrame(
    {
        "year": np.repeat(np.arange(2001, 2008), 4),
        "era": np.repeat([1, 2], [12, 16]),
        "site": ["a", "b"] * 14,
        "n": [2, 3, 3, 9] * 7,
        "y": np.arange(28) % 3,
    }
)


@pytest.mark.parametrize(
    ("formula", "family", "column", "expected"),
    [
        ("y ~ site + year + (1 | year)", "gaussian", "year", 2004),
        ("y ~ site + s(year, k = 4) + (1 | year)", "gaussian", "year", 2004),
        ("y ~ site + year + (1 | year:site)", "gaussian", "year", 2004),
        ("y ~ site + offset(log(n)) + (1 | n)", "poisson", "n", 4.25),
        ("y ~ site + era + (1 | gr(year, by = era))", "gaussian", "era", 11 / 7),
        ("y | rate(n) ~ site", "poisson", "n", 4.25),
        ("y | se(n) ~ site", "gaussian", "n", 4.25),
        ("y | trunc(ub = n) ~ site", "gaussian", "n", 4.25),
        ("y ~ site + mo(n) + (1 | n)", "gaussian", "n", 3),
        ("y | trials(n) ~ site + n", "binomial", "n", 1),
    ],
)
def test_default_conditioning_values(formula, family, column, expected):
    table = simulate_fit(formula, YEARS, family).conditional_effects("site")["site"]
    assert table[column].tolist() == pytest.approx([expected] * 2)


def test_numeric_grouping_factor_varies_over_a_grid_or_its_included_levels():
    fit = simulate_fit("y ~ site + year + (1 | year)", YEARS)
    assert fit.conditional_effects("year")["year"].year.tolist() == [*np.linspace(2001, 2007, 100)]
    table = fit.conditional_effects("year", re_formula=None, robust=False)["year"]
    assert table.year.tolist() == [*range(2001, 2008)]
    np.testing.assert_allclose(table.estimate__, fit.posterior_epred(table).mean(axis=0))


def test_mean_of_a_numeric_grouping_factor_is_a_new_level_even_if_it_equals_one():
    effects = {f"r_year[{year},Intercept]": 0.0 for year in range(2001, 2008)}
    draws = {"b_Intercept": 0.0, "b_siteb": 0.0, "b_year": 0.0, "sigma": 1.0} | effects
    draws |= {"sd_year__Intercept": [1e-9] * 20, "r_year[2004,Intercept]": 50.0}
    fit = brm("y ~ site + year + (1 | year)", YEARS, empty=True).with_draws(draws)
    table = fit.conditional_effects("site", re_formula=None, sample_new_levels="gaussian")["site"]
    assert table.year.tolist() == [2004, 2004]
    np.testing.assert_allclose(table.estimate__, 0, atol=1e-6)


def test_numeric_by_variable_and_trials_take_valid_values():
    fit = simulate_fit("y ~ site + era + (1 | gr(year, by = era))", YEARS)
    assert fit.conditional_effects("site", re_formula=None)["site"].era.tolist() == [1, 1]
    fit = simulate_fit("y | trials(n) ~ n", YEARS, "binomial")
    assert fit.conditional_effects("n")["n"].n.tolist() == [*range(2, 10)]
