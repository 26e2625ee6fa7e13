"""Summary tables: layout, consistency between methods, and argument validation."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import formulastan as fs
from formulastan import bf, brm, posterior_summary, set_prior
from formulastan.errors import ArgumentError, FormulaError
from formulastan.prediction import predictions
from formulastan.prediction.prior_draws import draw_priors, find_prior_columns
from formulastan.prediction.statistics import SummaryStatistics
from formulastan.summaries import long
from tests.draws import attach_draws
from tests.models import CASES, DATA, ModelCase

pytestmark = pytest.mark.filterwarnings("ignore::formulastan.errors.FormulastanWarning")

GRADES = ["none", "low", "fair", "good", "top"]
LABELED_DATA = DATA.set_axis([f"row {k}" for k in DATA.index]).assign(
    grade=pd.Categorical.from_codes(DATA.code, GRADES, ordered=True),
    team=DATA.few.map({0: "a, b", 1: "<i>c</i>", 2: "d [e]", 3: "f"}).to_numpy(),
)


@pytest.fixture(scope="module")
def hurdle_fit():
    """Return a hurdle fit, which is sampled as two independent programs."""
    formula = bf("grade ~ x + (x | team) + (1 | some)", hu="~ x + (1 | team)")
    prior = set_prior("normal(0, 2)") + set_prior("normal(0, 0.5)", dpar="hu")
    options = {"chains": 2, "iter": 400, "seed": 1, "refresh": 0, "sample_prior": "yes"}
    return brm(formula, LABELED_DATA, "hurdle_cumulative", prior, **options)


def build_fit_with_draws(case, draw_count=40, data=DATA):
    """Return a fit with positive random draws, sorted within each output variable."""
    fit, rng = case.brm(data, empty=True), np.random.default_rng(0)
    columns = {}
    for output in fit.model.outputs:
        values = np.sort(rng.uniform(0.05, 0.5, (draw_count, len(output.labels))))
        columns |= dict(zip(output.labels, values.T, strict=True))
    return attach_draws(fit, columns)


@pytest.fixture(scope="module")
def gaussian_fit():
    return build_fit_with_draws(CASES["correlated"])


@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize("draw_count", [2, 7, 100])
def test_statistics_match_numpy(draw_count, robust):
    draws = np.random.default_rng(draw_count).normal(1e6, 1, (draw_count, 3, 2))
    before, probs = draws.copy(), (0, 0.025, 0.5, 0.9, 1)
    actual = np.moveaxis(SummaryStatistics(probs, robust).compute(draws), -1, 0)
    mad = 1.4826 * stats.median_abs_deviation(draws)
    assert_allclose(actual[0], np.median(draws, 0) if robust else draws.mean(0), 1e-14)
    assert_allclose(actual[1], mad if robust else draws.std(0, ddof=1), 1e-8)
    assert_allclose(actual[2:], np.quantile(draws, probs, 0), 1e-14)
    assert_array_equal(draws, before)


def test_nan_draw_propagates_to_summary():
    table = posterior_summary({"a": [1, np.nan, 3, 4], "b": [1, 2, 3, 4]}, 0.1, robust=True)
    assert table.loc["a"].isna().all()
    assert table.loc["b"].tolist() == pytest.approx([2.5, 1.4826, 1.3])


@pytest.mark.parametrize("name", CASES)
def test_tables_are_consistent_for_every_model(name, monkeypatch):
    monkeypatch.setattr(predictions, "_CHUNK_SIZE", 1)
    fit = build_fit_with_draws(CASES[name])
    means = fit.posterior_epred()
    assert_allclose(fit.fitted().filter(like="Estimate"), means.mean(axis=0).reshape(len(DATA), -1))
    assert_allclose(fit.fixef().Estimate, fit.summary().fixed.Estimate)
    assert_array_equal(fit.predict(summary=False, seed=1), fit.posterior_predict(seed=1))
    assert_allclose(fit.epred_draws()[".epred"], means.swapaxes(0, 1).ravel())
    assert_allclose(fit.to_arviz().log_likelihood.to_dataset().to_dataarray()[0, 0], fit.log_lik())
    for group, size in fit.ngrps().items():
        assert len(fit.coef()[group]) == size
        # With gr(by = some < 2), each coefficient has a scale for each stratum.
        scaled = fit.VarCorr()[group]["sd"].index.str.replace(":some < .*", "", regex=True)
        assert list(scaled.unique()) == list(fit.ranef()[group].columns.unique(0))

    means = fit.posterior_epred(resp=(first := fit.model.responses[0]))
    means = means @ np.arange(means.shape[2]) if means.ndim == 3 else means
    y = fit.model.select_responses(first).response_spec.build_arrays(fit.data, ["y"])["y"]
    expected = means.var(axis=1) / (means.var(axis=1) + (y - means).var(axis=1))
    assert_allclose(fit.bayes_R2(summary=False).iloc[:, 0], expected)


def test_summaries_keep_the_users_index_and_labels(hurdle_fit):
    probability_columns = [f"P(Y = {grade})" for grade in GRADES]
    fitted, predicted = hurdle_fit.fitted(), hurdle_fit.predict(seed=1)
    assert fitted.index.equals(LABELED_DATA.index) and predicted.index.equals(LABELED_DATA.index)
    assert list(predicted) == list(fitted.columns.unique(0)) == probability_columns
    assert_allclose(predicted, fitted.xs("Estimate", axis="columns", level=1), atol=0.12)
    effects = hurdle_fit.ranef()
    assert set(effects["team"].index) == set(LABELED_DATA.team)
    assert effects["some"].index.tolist() == list(range(18))
    assert list(hurdle_fit.ranef(pars="hu_Intercept")) == ["team"]
    assert (hurdle_fit.nobs(), hurdle_fit.ndraws(), hurdle_fit.ngrps()) == (
        280,
        400,
        {"some": 18, "team": 4},
    )


def test_row_with_missing_value_is_kept_as_nan(gaussian_fit):
    rows = DATA[:3].assign(x=[0.1, np.nan, 0.3]).set_axis([7, 7, 2])
    table = gaussian_fit.residuals(rows, method="posterior_epred")
    assert table.index.tolist() == [7, 7, 2] and table.iloc[1].isna().all()
    assert_allclose(
        table.iloc[2], gaussian_fit.residuals(rows[2:], method="posterior_epred").iloc[0]
    )


def test_mutating_a_table_does_not_change_fit(hurdle_fit):
    before = hurdle_fit.as_draws_df().copy()
    tables = [
        hurdle_fit.fixef(False),
        hurdle_fit.prior_draws(),
        hurdle_fit.VarCorr(summary=False)["some"]["sd"],
    ]
    for table in tables:
        table.iloc[:] = 0.0
    hurdle_fit.to_arviz().posterior["b_x"].values[:] = 0
    pd.testing.assert_frame_equal(hurdle_fit.as_draws_df(), before)


def test_long_predictions_join_to_draws_and_data(hurdle_fit):
    rows, draws = (
        LABELED_DATA[["x", "team", "some"]][:3],
        hurdle_fit.as_draws_df().set_index(".draw"),
    )
    table = hurdle_fit.linpred_draws(rows, "~0", ndraws=5, seed=2)
    assert list(table) == [*rows, ".row", ".chain", ".iteration", ".draw", ".linpred"]
    assert_allclose(table[".linpred"], table.x * draws.b_x[table[".draw"]].to_numpy())
    assert_array_equal(table[".chain"], draws[".chain"][table[".draw"]])

    table = hurdle_fit.epred_draws(rows, draw_ids=[300, 2], dpar="hu")
    assert table[".category"][:5].tolist() == GRADES and table[".draw"][[0, 5]].tolist() == [300, 2]
    hurdle_rows = table[table[".category"] == "none"]
    assert_allclose(hurdle_rows[".epred"], hurdle_rows.hu)

    codes = hurdle_fit.posterior_predict(rows, seed=3).T.ravel()
    assert hurdle_fit.predicted_draws(rows, seed=3)[".prediction"].tolist() == [
        GRADES[k] for k in codes
    ]


def test_spread_draws_and_gather_draws_match_draws(hurdle_fit):
    draws = hurdle_fit.as_draws_df()
    table = hurdle_fit.spread_draws("b_x", "r_team[team, term]", "r_team__hu[team, of_hu]")
    assert len(table) == 400 * 4 * 2
    selected = table[(table.team == "a, b") & (table.term == "x")].sort_values(".draw")
    assert_array_equal(selected.r_team, draws["r_team[a,.b,x]"])
    assert_array_equal(selected.r_team__hu, draws["r_team__hu[a,.b,Intercept]"])
    assert_array_equal(selected.b_x, draws.b_x)

    stacked = hurdle_fit.gather_draws("b_Intercept[k]", "sigma|b_hu_.*", regex=True, draw_ids=7)
    assert stacked[".variable"].tolist() == ["b_Intercept"] * 3 + ["b_hu_Intercept", "b_hu_x"]
    assert stacked[".value"][stacked.k == 2].item() == draws["b_Intercept[2]"][6]


def test_an_index_with_one_value_may_be_blank(hurdle_fit):
    named = hurdle_fit.spread_draws("r_some[some, term]", "b_x")
    blank = hurdle_fit.spread_draws("r_some[some,]", "b_x")
    pd.testing.assert_frame_equal(blank, named.drop(columns="term"))
    with pytest.raises(ArgumentError, match="blank, but has the values 'Intercept', 'x'"):
        hurdle_fit.spread_draws("r_team[team,]")


def test_epred_draws_adds_all_dpars_and_renames_category(hurdle_fit):
    rows = LABELED_DATA[["x", "team", "some"]][:2]
    table = hurdle_fit.epred_draws(rows, dpar=True, category="grade")
    named = hurdle_fit.epred_draws(rows, dpar=["mu", "disc", "hu"])
    pd.testing.assert_frame_equal(table, named.rename(columns={".category": "grade"}))


def test_multivariate_epred_draws_adds_common_dpars():
    assert list(build_fit_with_draws(CASES["rescor"]).epred_draws(dpar=True))[-2:] == [
        "mu",
        "sigma",
    ]


def test_as_draws_df_selects_variables(hurdle_fit):
    all_draws, index_columns = hurdle_fit.as_draws_df(), [".chain", ".iteration", ".draw"]
    assert hurdle_fit.as_draws_df("b_x").equals(all_draws[["b_x", *index_columns]])
    assert list(hurdle_fit.as_draws_df("^b_hu", regex=True)) == [
        "b_hu_Intercept",
        "b_hu_x",
        *index_columns,
    ]


def test_missing_group_column_error_suggests_re_formula(hurdle_fit):
    with pytest.raises(fs.DataError, match=r"(?s)no column 'team'.*re_formula='~0'"):
        hurdle_fit.fitted({"x": [0], "some": [1]})
    with pytest.raises(fs.DataError, match="no column 'x'") as caught:
        hurdle_fit.fitted({"some": [1]})
    assert "re_formula" not in str(caught.value)


def test_long_table_above_cell_limit_raises(gaussian_fit, monkeypatch):
    monkeypatch.setattr(long, "MAX_CELLS", 10_000)
    with pytest.raises(ArgumentError, match="ndraws"):
        gaussian_fit.epred_draws()
    with pytest.raises(ArgumentError, match="17,280 rows"):
        gaussian_fit.spread_draws("r_some[a, b]", "r_few[c, d]")


def test_to_arviz_groups_match_fit(hurdle_fit):
    tree, draws = hurdle_fit.to_arviz(posterior_predictive=True), hurdle_fit.as_draws_df()
    effects = tree.posterior["r_team"].sel(team_level="d [e]", r_team_coefficient="x")
    assert_array_equal(effects.values.ravel(), draws["r_team[d.[e],x]"])
    second = tree.posterior["b_Intercept"].sel(b_Intercept_dim_0=2, chain=1)
    assert_array_equal(second, draws["b_Intercept[2]"][200:])
    assert tree.observed_data["grade"].to_series().equals(DATA.code.set_axis(LABELED_DATA.index))
    assert tree.posterior_predictive["grade"].shape == (2, 200, 280)
    assert_array_equal(np.sort(tree.prior["b_x"].values.ravel()), np.sort(draws.prior_b))

    first_statistics, second_statistics = (program.statistics for program in hurdle_fit.programs)
    assert_array_equal(
        tree.sample_stats["n_steps"],
        first_statistics["n_leapfrog__"] + second_statistics["n_leapfrog__"],
    )
    assert_allclose(tree.sample_stats["lp"].values.ravel(), draws.lp__)
    assert_array_equal(tree.log_likelihood["grade"].sel(chain=1), hurdle_fit.log_lik()[200:])
    assert "log_likelihood" not in hurdle_fit.to_arviz(log_likelihood=False)


def test_nuts_params_cover_every_program(hurdle_fit):
    table = hurdle_fit.nuts_params().set_index(["Program", "Parameter", "Chain", "Iteration"])
    assert len(table) == 2 * 6 * 400
    for program in hurdle_fit.programs:
        assert table.Value[program.name, "energy__", 2, 5] == program.statistics["energy__"][1, 4]


def test_rhat_and_ess_are_computed_per_data_set():
    fit = brm("y ~ 1", DATA, empty=True)
    noise = np.random.default_rng(0).normal(size=400)
    chain = np.repeat([1, 2, 3, 4], 100)
    fit = fit.with_draws({"b_Intercept": noise + 9 * (chain > 2), "sigma": 1, ".chain": chain})
    pooled = replace(fit, draws=replace(fit.draws, data_sets=(1, 1, 2, 2)))
    assert pooled.rhat()["b_Intercept"] < 1.05 < fit.rhat()["b_Intercept"]
    assert pooled.neff_ratio()["b_Intercept"] > 0.5


def test_prior_draws_map_each_variable_to_its_prior(hurdle_fit):
    priors = hurdle_fit.prior_draws(["b_x", "b_hu_x", "cor_team__Intercept__x"], seed=1)
    assert priors.std().tolist() == pytest.approx([2, 0.5, 3**-0.5], rel=0.15)
    assert_array_equal(np.sort(priors.b_x), np.sort(hurdle_fit.prior_draws().b))
    with pytest.raises(ArgumentError, match=r"no prior draws of 'b_Intercept\[1\]'"):
        hurdle_fit.prior_draws("b_Intercept")


def test_correlation_matrices_of_one_group_have_separate_priors():
    model = brm("y ~ (x | some) + (0 + f | some)", DATA, empty=True).model
    draws = draw_priors(model, np.random.default_rng(0), 20_000)
    columns = find_prior_columns(model, draws)
    assert draws[columns["cor_some__Intercept__x"]].var() == pytest.approx(1 / 3, rel=0.03)
    assert draws[columns["cor_some__fa__fc"]].var() == pytest.approx(1 / 4, rel=0.03)


def test_savage_dickey_finds_the_true_ratio_for_parameters_that_share_a_prior():
    normal = np.random.default_rng(0).normal(size=(3, 100_000))
    draws = {"b_x": 0.5 + normal[0] / 2, "b_z": normal[1] / 2, "prior_b": normal[2]}
    fit = brm("y ~ x + z", DATA, empty=True).with_draws(draws | {"b_Intercept": 0, "sigma": 1})
    result = fit.hypothesis({"the same": "x = z"}, seed=1)
    truth = stats.norm(0.5, 0.5**0.5).pdf(0) / stats.norm(0, 2**0.5).pdf(0)
    assert result.hypothesis["Evid.Ratio"].item() == pytest.approx(truth, rel=0.04)
    assert_allclose(result.samples.H1, draws["b_x"] - draws["b_z"])
    assert "the same" in repr(result)


def test_hypothesis_parses_names_with_brackets_and_colons():
    fit = build_fit_with_draws(CASES["hurdle"])
    draws = fit.as_draws_df()
    hypotheses = [
        "r_f:few[a_0, flagTRUE]<-1e-1",
        "`r_many[3,Intercept]` > sd_f:few__Intercept / pi",
    ]
    samples = fit.hypothesis(hypotheses, class_=None).samples
    assert_allclose(samples.H1, draws["r_f:few[a_0,flagTRUE]"] + 0.1)
    assert_allclose(samples.H2, draws["r_many[3,Intercept]"] - draws["sd_f:few__Intercept"] / np.pi)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda f: f.hypothesis("Intercep > 0"), ArgumentError, "Did you mean 'Intercept'"),
        (lambda f: f.hypothesis("x"), FormulaError, "two sides"),
        (lambda f: f.hypothesis("1 > 0"), FormulaError, "names no parameter"),
        (lambda f: f.hypothesis("open(x) > 0"), FormulaError, "'open' is not available"),
        (lambda f: f.hypothesis("log(-x) > 0"), FormulaError, "in 40 of the draws"),
        (lambda f: f.hypothesis("x > 0", "sd", "sum"), ArgumentError, "'sd_sum__'"),
        (lambda f: f.hypothesis("x > 0", scope="coef"), ArgumentError, "known group"),
        (lambda f: f.hypothesis([]), ArgumentError, "with a string"),
        (lambda f: f.fixef(probs=[2.5, 97.5]), ArgumentError, "from 0 to 1"),
        (lambda f: f.ranef(groups="som"), ArgumentError, "Did you mean 'some'"),
        (lambda f: f.fitted(robus=True), ArgumentError, "Did you mean 'robust'"),
        (lambda f: f.predict(resp="z"), ArgumentError, "known response"),
        (lambda f: f.posterior_summary("(", regex=True), ArgumentError, "regular expression"),
        (lambda f: f.spread_draws("r_few"), ArgumentError, r"r_few\[i, j\]"),
        (lambda f: f.spread_draws("r_few[b_x, j]", "b_x"), ArgumentError, "two columns 'b_x'"),
        (lambda f: f.epred_draws(value="x"), ArgumentError, "two columns 'x'"),
        (lambda f: f.nuts_params(), ArgumentError, "NUTS"),
        (lambda f: f.prior_draws(), ArgumentError, "sample_prior"),
        (lambda f: f.bayes_R2(newdata=DATA[:1]), fs.DataError, "two rows"),
        (lambda _: build_fit_with_draws(CASES["gaussian"]).coef(), ArgumentError, "no group-level"),
        (lambda _: build_fit_with_draws(CASES["hurdle"]).residuals(), ArgumentError, "Categories"),
    ],
)
def test_invalid_table_arguments_raise(gaussian_fit, call, error, message):
    with pytest.raises(error, match=message):
        call(gaussian_fit)


def test_repr_html_escapes_user_text():
    data = DATA.assign(**{"<u>": DATA.few, "f": DATA.f.replace("c", "c<i>")})
    case = ModelCase("y ~ f + (1 | `<u>`)")
    fit = build_fit_with_draws(case, data=data)
    results = [fit, fit.summary(priors=True), fit.hypothesis({"c<i>": "fb > 0", "<u>": "fb = 0"})]
    for html in (result._repr_html_() for result in results):
        assert "<table" in html and "c&lt;i&gt;" in html and "&lt;u&gt;" in html
        assert "<i>" not in html and "<u>" not in html
    assert "~<u> (Number of levels: 4)" in repr(fit)
