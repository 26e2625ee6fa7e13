"""Expected utilities and contributions, against explicit sums."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import formulastan as fs
from formulastan import bf, brm
from tests.draws import attach_random_draws
from tests.models import DATA

UTILITIES = {0: -1.0, 1: 0.0, 2: 0.3, 3: 0.5, 4: 1.2}
UTILITY_VECTOR = np.array(list(UTILITIES.values()))


@pytest.fixture(scope="module")
def fit():
    formula = bf("code ~ x + flag + (1 | some) + (1 | few)", hu="~ (1 | some)")
    return brm(formula, DATA, "hurdle_cumulative", chains=2, seed=1, refresh=0)


def test_each_form_of_utility_gives_the_same_expectation(fit):
    table = pd.DataFrame({"code": list(UTILITIES), "runs": UTILITY_VECTOR})
    for utility in (UTILITIES, table, lambda code, data: UTILITIES[code]):
        assert np.allclose(fit.expected_utility(utility), fit.posterior_epred() @ UTILITY_VECTOR)


def test_utility_table_joins_on_rows_and_excludes_absent_outcomes(fit):
    rows = [(f, k, v * (1 + (f == "a"))) for f in "abc" for k, v in UTILITIES.items()]
    table = pd.DataFrame(
        [row for row in rows if row[:2] != ("b", 0)], columns=["f", "code", "runs"]
    )
    newdata = DATA.iloc[[5, 5, 5]].assign(f=list("abc"))
    probabilities = fit.posterior_epred(newdata)[:, 0]
    conditional = probabilities[:, 1:] @ UTILITY_VECTOR[1:] / (1 - probabilities[:, 0])
    expected = np.column_stack(
        [2 * probabilities @ UTILITY_VECTOR, conditional, probabilities @ UTILITY_VECTOR]
    )
    with pytest.warns(fs.FormulastanWarning, match="no utility"):
        assert np.allclose(fit.expected_utility(table, newdata), expected)
    assert fit.impossible_mass(table, newdata).tolist() == pytest.approx(
        [0, probabilities[:, 0].mean(), 0]
    )


def test_contributions_compare_each_row_with_a_typical_level(fit):
    typical = {"x": 0.25, "flag": {True: 0.1, False: 0.9}}
    table = fit.contributions("some", UTILITIES, typical, prob=0.9)

    def compute_utility(data, re_formula=None):
        return fit.posterior_epred(data, re_formula) @ UTILITY_VECTOR

    rows = DATA[DATA.some == 7]
    baseline = sum(
        probability * compute_utility(rows.assign(x=0.25, flag=flag), "~ (1 | few)")
        for flag, probability in typical["flag"].items()
    )
    total = (compute_utility(rows) - baseline).sum(axis=1)
    totals = [total.mean(), *np.quantile(total, [0.05, 0.95])]
    assert table.loc[7].tolist() == pytest.approx(
        [len(rows), *np.divide(totals, len(rows)), *totals]
    )
    assert table.total.is_monotonic_decreasing and table.rows.sum() == len(DATA)


@pytest.mark.filterwarnings("ignore:The model gives")
def test_expectation_is_conditional_on_the_outcomes_that_have_a_utility(fit):
    assert fit.expected_utility({1: 100, 3: 100}) == pytest.approx(100)
    table = fit.contributions("some", {1: 100, 3: 100}, {"x": 0})
    assert table.drop(columns="rows").to_numpy() == pytest.approx(0, abs=1e-9)
    poisson_fit = brm("count ~ 1", DATA, "poisson", empty=True).with_draws(
        {"b_Intercept": [0.0, 1.0]}
    )
    rates = np.exp([0.0, 1.0])
    positive_mean = poisson_fit.expected_utility(lambda y, data: y or np.nan)[:, 0]
    assert positive_mean == pytest.approx(rates / -np.expm1(-rates))


def test_infinite_utility_of_an_outcome_without_probability_is_ignored():
    fit = brm("k | trials(n) ~ 1", DATA, "binomial", empty=True).with_draws({"b_Intercept": [0.0]})
    expected = fit.expected_utility(
        lambda y, data: np.where(y > data["n"], -np.inf, y), {"n": [2, 6]}
    )
    assert expected[0] == pytest.approx([1, 3])


LATENT_DATA = DATA[:40].assign(t=range(40), error=0.5, gaps=lambda rows: rows.z.mask(rows.t < 3))
LATENT_MODELS = {
    "ar": (bf("count ~ z + ar(time = t, cov = TRUE) + (1 | few)", family="poisson"), None),
    "me": (bf("y ~ me(x, error):z + (1 | few)"), None),
    "mi": (bf("y ~ mi(gaps):z + (1 | few)") + bf("gaps | mi() ~ 1") + fs.set_rescor(False), "y"),
}


@pytest.mark.parametrize("name", LATENT_MODELS)
def test_contributions_keep_the_fitted_latent_values(name):
    formula, resp = LATENT_MODELS[name]
    fit = attach_random_draws(brm(formula, LATENT_DATA, empty=True), 4, high=0.4)
    difference = fit.posterior_epred(resp=resp) - fit.posterior_epred(re_formula="~0", resp=resp)
    expected = pd.Series(difference.mean(axis=0)).groupby(LATENT_DATA.few).sum()
    table = fit.contributions("few", lambda y, data: y, resp=resp)
    assert table.total.to_dict() == pytest.approx(expected.to_dict(), rel=1e-6)
    first, second = (
        fit.contributions("few", lambda y, data: y, {"z": 1}, resp=resp, seed=seed)
        for seed in (1, 2)
    )
    pd.testing.assert_frame_equal(first, second)


@pytest.mark.parametrize(("name", "column"), [("me", "x"), ("mi", "gaps")])
def test_typical_value_replaces_a_latent_predictor(name, column):
    formula, resp = LATENT_MODELS[name]
    fit = attach_random_draws(brm(formula, LATENT_DATA, empty=True), 4)
    intercept, slope = fit.fixef().Estimate.filter(regex="^(?!gaps)")
    difference = fit.posterior_epred(resp=resp).mean(axis=0) - intercept - slope * 2 * LATENT_DATA.z
    table = fit.contributions("few", lambda y, data: y, {column: 2}, resp=resp)
    assert table.total.to_dict() == pytest.approx(
        difference.groupby(LATENT_DATA.few).sum().to_dict()
    )


def test_new_levels_of_other_groups_are_the_same_for_the_typical_level(fit):
    options = {"allow_new_levels": True, "re_formula": "~ (1 | some)"}
    table = fit.contributions("few", UTILITIES, newdata=DATA.assign(some=99), **options)
    assert table.drop(columns="rows").to_numpy() == pytest.approx(0, abs=1e-12)


def test_utility_function_receives_typical_values(fit):
    table = fit.contributions("few", lambda code, data: data["x"], typical={"x": 0})
    assert table.total.to_dict() == pytest.approx(DATA.groupby("few").x.sum().to_dict())


@pytest.mark.parametrize(
    ("formula", "family", "draws", "exact"),
    [
        ("y ~ 1", "gaussian", {"sigma": [2.0]}, stats.norm(1, 2)),
        ("count ~ 1", "poisson", {}, stats.poisson(np.e)),
        ("k | trials(n) ~ 1", "binomial", {}, stats.binom(6, 1 / (1 + 1 / np.e))),
        ("yes ~ 1", "bernoulli", {}, stats.bernoulli(1 / (1 + 1 / np.e))),
    ],
)
def test_expected_utility_matches_analytic_second_moment(formula, family, draws, exact):
    fit = brm(formula, DATA, family, empty=True).with_draws({"b_Intercept": [1.0], **draws})
    newdata = {"n": [6, 2], "cost": [3.0, 1.0]}
    actual = fit.expected_utility(lambda y, data: -data["cost"] * y**2, newdata)
    assert actual[0, 0] == pytest.approx(-3 * exact.moment(2))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("smoe", UTILITIES), "Did you mean 'some'"),
        (("some", UTILITIES, {"some": 1}), "not a known predictor"),
        (("some", lambda code, data: data["cost"]), "KeyError"),
        (("some", lambda code, data: np.where(data["flag"], code, np.nan)), "No outcome has"),
        (("some", {9: 1}), "'9', which is not an outcome"),
        (("some", UTILITIES, {"xx": 1}), "Did you mean 'x'"),
        (("some", UTILITIES, {"flag": {True: 0.5}}), "must sum to 1"),
        (("some", pd.DataFrame({"code": [1], "a": [1], "b": [2]})), "this one has 'a', 'b'"),
        (
            ("some", pd.DataFrame({"code": [1], "few": [0], "a": [1]})),
            "No outcome has a utility: row",
        ),
    ],
)
def test_invalid_contributions_arguments_raise(fit, arguments, message):
    with pytest.raises(fs.FormulastanError, match=message):
        fit.contributions(*arguments)
