"""Multivariate models, compared with SciPy and with the univariate model of each response."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from formulastan import (
    ArgumentError,
    FormulaError,
    FormulastanWarning,
    bf,
    brm,
    brm_multiple,
    default_prior,
    lf,
    load,
    mvbf,
    nlf,
    poisson,
    set_nl,
    set_prior,
    set_rescor,
)
from formulastan.compiler.pipeline import compile_optimized
from tests.stan_evaluator import StanEvaluator, evaluate_stan_log_lik

pytestmark = pytest.mark.filterwarnings("ignore::formulastan.FormulastanWarning")


def simulate_data(row_count=60):
    rng = np.random.default_rng(1)
    x, z, first, second, third = rng.normal(size=(5, row_count))
    return pd.DataFrame(
        {
            "a": 1 + x + first,
            "b_2": 5 - x + 2 * (0.8 * first + 0.6 * second),
            "c": third,
            "k": rng.poisson(3, row_count),
            "o": rng.integers(1, 5, row_count),
            "x": x,
            "z": z,
            "w": rng.uniform(0.5, 2, row_count),
            "g": np.arange(row_count) % 6,
            "odd": np.arange(row_count) % 2 == 1,
        }
    )


DATA = simulate_data()
DATA_WITH_MISSING = DATA.assign(a=DATA.a.where(DATA.odd), z=DATA.z.where(DATA.odd))
FAST_OPTIONS = {"chains": 1, "iter": 400, "seed": 1, "refresh": 0}
MODELS = {
    "three": (bf("mvbind(a, b_2, c) ~ x"), "gaussian"),
    "student": (bf("mvbind(a, b_2) | weights(w) ~ x + (1 | p | g)", "sigma ~ z"), "student"),
    "weighted": (bf("a | weights(w) ~ x") + bf("c ~ 1", sigma=2), "gaussian"),
    "errors": (bf("a | se(w) ~ x") + bf("c | se(w, sigma = TRUE) ~ 1"), "gaussian"),
    "nonlinear": (
        bf("a ~ u * exp(x)", "u ~ 1", nl=True)
        + bf("c ~ u + z", "u ~ x")
        + set_nl(resp="c")
        + nlf("sigma ~ u / 4", resp="c"),
        "gaussian",
    ),
    "families": (bf("a ~ x + (x | p | g)") + bf("k ~ (1 | p | g)"), ["student", "poisson"]),
}


@pytest.fixture(scope="module")
def fit():
    return brm("mvbind(a, b_2) ~ x + (1 | p | g)", DATA, **FAST_OPTIONS)


@pytest.fixture(scope="module")
def subset_fit():
    formula = bf("a | subset(odd) ~ s(z, k = 4) + (z | p | g)") + bf("k ~ x + (1 | p | g)")
    return brm(formula, DATA_WITH_MISSING, ["gaussian", poisson], **FAST_OPTIONS)


@pytest.mark.parametrize("threads", [None, 2])
@pytest.mark.parametrize("name", MODELS)
def test_stan_likelihood_equals_sum_of_joint_log_lik(name, threads):
    formula, family = MODELS[name]
    stan_log_lik, fit_with_draws = evaluate_stan_log_lik(
        brm(formula, DATA, family, threads=threads, empty=True)
    )
    np.testing.assert_allclose(fit_with_draws.log_lik().sum(axis=1), stan_log_lik, rtol=1e-9)


@pytest.mark.parametrize("family", ["gaussian", "student"])
def test_correlated_densities_match_scipy(family):
    _, fit_with_draws = evaluate_stan_log_lik(
        brm("mvbind(a, b_2, c) ~ x", DATA, family, empty=True)
    )
    draw, means = fit_with_draws.as_draws_df().iloc[0], fit_with_draws.posterior_epred()[0]
    scales = draw[["sigma_a", "sigma_b2", "sigma_c"]].to_numpy(float)
    ab, ac, bc = draw[["rescor__a__b2", "rescor__a__c", "rescor__b2__c"]]
    shape = np.array([[1, ab, ac], [ab, 1, bc], [ac, bc, 1]]) * np.outer(scales, scales)
    errors = DATA[["a", "b_2", "c"]].to_numpy() - means
    for resp, indices in ((None, [0, 1, 2]), (["c", "a"], [2, 0]), ("b2", [1])):
        distribution = stats.multivariate_t(
            shape=shape[np.ix_(indices, indices)], df=draw.get("nu", np.inf)
        )
        np.testing.assert_allclose(
            fit_with_draws.log_lik(resp=resp)[0], distribution.logpdf(errors[:, indices])
        )


def test_predictions_have_the_residual_correlation(fit):
    estimate = fit.summary().rescor_pars.loc["rescor(a,b2)", "Estimate"]
    assert estimate == pytest.approx(0.8, abs=0.12)
    noise = (fit.posterior_predict(seed=1) - fit.posterior_epred()).reshape(-1, 2)
    assert np.corrcoef(noise.T)[0, 1] == pytest.approx(estimate, abs=0.03)
    residual = fit.VarCorr()["residual__"]
    assert residual["cor"]["a"].loc["b2", "Estimate"] == pytest.approx(estimate)


def test_new_levels_share_their_draws_between_calls(fit):
    newdata = {"x": [0.0], "g": [99]}
    options = {"allow_new_levels": True, "sample_new_levels": "gaussian", "seed": 3}
    both = fit.posterior_epred(newdata, **options)
    np.testing.assert_array_equal(both[..., 1], fit.posterior_epred(newdata, resp="b2", **options))


def test_tables_are_indexed_by_response(fit):
    pd.testing.assert_frame_equal(fit.fitted()["b2"], fit.fitted(resp="b2"))
    errors = fit.residuals(method="posterior_epred")["a"]["Estimate"]
    np.testing.assert_allclose(errors, DATA.a - fit.fitted(resp="a")["Estimate"])
    assert fit.predict().columns.levels[0].tolist() == ["a", "b2"]
    assert fit.bayes_R2().loc["R2b2"].equals(fit.bayes_R2(resp="b2").iloc[0])
    assert fit.loo_R2().index.tolist() == ["R2a", "R2b2"]
    long = fit.epred_draws(dpar="sigma")
    b2_rows = long[long[".category"] == "b2"]
    np.testing.assert_array_equal(b2_rows[".epred"], fit.posterior_epred(resp="b2").T.ravel())
    assert b2_rows["sigma"].mean() == pytest.approx(fit.as_draws_df()["sigma_b2"].mean())
    assert fit.hypothesis("a_x > b2_x").hypothesis["Post.Prob"].item() == 1
    assert "MV(gaussian, gaussian)" in repr(fit)
    assert set(fit.to_arviz(posterior_predictive=True).posterior_predictive) == {"a", "b_2"}


def test_conditional_effects_are_named_as_in_brms(fit):
    effects = fit.conditional_effects()
    assert list(effects) == ["a.a_x", "b2.b2_x"]
    slopes = [np.polyfit(table["x"], table["estimate__"], 1)[0] for table in effects.values()]
    np.testing.assert_allclose(slopes, fit.fixef().loc[["a_x", "b2_x"], "Estimate"], atol=0.05)


def test_cross_validation_is_joint_unless_a_response_is_chosen(fit):
    univariate_sum = sum(fit.loo(resp=resp).pointwise["elpd_loo"].sum() for resp in ("a", "b2"))
    joint = fit.loo().pointwise["elpd_loo"].sum()
    assert joint > univariate_sum + 10
    assert fit.kfold(2, seed=1).pointwise["elpd_kfold"].sum() == pytest.approx(joint, abs=15)


@pytest.mark.parametrize(
    "call", [lambda f: f.pp_check(), lambda f: f.expected_utility(lambda y, _: y)]
)
def test_missing_resp_error_lists_responses(fit, call):
    with pytest.raises(ArgumentError, match="one of 'a', 'b2'"):
        call(fit)


def test_expected_utility_and_pp_check_accept_resp(fit):
    expected = fit.expected_utility(lambda y, _: y, resp="b2", draw_ids=[1, 2])
    np.testing.assert_allclose(expected, fit.posterior_epred(resp="b2")[:2])
    assert fit.pp_check(resp="b2").axes[0].get_xlabel() == "b_2"


def test_independent_responses_are_separate_programs():
    formula = bf("a ~ x") + bf("o ~ z", family="cumulative") + bf("k ~ x", family="poisson")
    empty_fit = brm(formula, DATA, empty=True)
    programs = compile_optimized(empty_fit.model, empty_fit.options)
    assert [StanEvaluator(program).stan.n_unconstrained for program in programs] == [3, 4, 2]


def test_ordinal_responses_have_separate_thresholds():
    data = DATA.assign(p=np.minimum(DATA.o.to_numpy()[::-1], 3))
    stan_log_lik, fit_with_draws = evaluate_stan_log_lik(
        brm("mvbind(o, p) ~ x", data, "cumulative", empty=True)
    )
    np.testing.assert_allclose(fit_with_draws.log_lik().sum(axis=1), stan_log_lik)
    assert fit_with_draws.fitted().columns[-1][0] == "P(p = 3)"


def test_subset_equals_model_of_filtered_data():
    rhs = "~ s(z, k = 4) + scale(x)"
    formula = bf(f"a | subset(odd) {rhs}") + bf("c ~ s(x, k = 4)")
    with warnings.catch_warnings(action="error"):
        stan_log_lik, fit_with_draws = evaluate_stan_log_lik(
            brm(formula, DATA_WITH_MISSING, empty=True)
        )
    log_liks = [fit_with_draws.log_lik(resp=resp) for resp in ("a", "c")]
    assert [log_lik.shape[1] for log_lik in log_liks] == [30, 60]
    np.testing.assert_allclose(sum(log_lik.sum(axis=1) for log_lik in log_liks), stan_log_lik)
    multivariate_data, univariate_data = (
        fit_with_draws.standata(),
        brm(f"a {rhs}", DATA[DATA.odd], empty=True).standata(),
    )
    np.testing.assert_allclose(multivariate_data["X_y1"], univariate_data["X"])
    np.testing.assert_allclose(multivariate_data["Zs_1"], univariate_data["Zs_1"])
    subset_data = brm(f"a | subset(odd) {rhs}", DATA_WITH_MISSING, empty=True).standata()
    np.testing.assert_allclose(subset_data["X"], univariate_data["X"])


def test_offset_and_cs_are_built_from_subset_rows_as_in_brms():
    data = pd.DataFrame({"y": [1, 2, 3] * 8, "x": range(1, 25), "f": np.repeat([*"abc"], 8)})
    formula = bf("y | subset(x <= 16) ~ cs(f) + offset(x - mean(x))", family="sratio")
    standata = brm(formula + bf("x ~ 1"), data, empty=True).standata()
    assert standata["Kcs_y1"] == 1
    assert standata["offset_1"][:2].tolist() == [-7.5, -6.5]


def test_results_with_subsets_require_resp(subset_fit):
    with pytest.raises(ArgumentError, match="different rows"):
        subset_fit.loo()
    assert subset_fit.fitted(resp="a").index.equals(DATA.index[DATA.odd])
    pd.testing.assert_frame_equal(subset_fit.fitted(DATA, resp="a"), subset_fit.fitted(resp="a"))
    assert len(subset_fit.fitted(resp="k", re_formula="~ (1 | g)")) == 60
    assert subset_fit.kfold(2, resp="a", seed=1).pointwise.index.equals(DATA.index[DATA.odd])
    assert list(subset_fit.conditional_smooths()) == ["mu_a: s(z,k=4)"]
    assert len(subset_fit.conditional_effects("x", resp="k")) == 1
    assert subset_fit.to_arviz().log_likelihood["a"].shape[-1] == 30


def test_imputed_responses_may_be_correlated():
    fit = brm(
        bf("a | mi() ~ x") + bf("b_2 ~ x") + set_rescor(True), DATA_WITH_MISSING, **FAST_OPTIONS
    )
    imputed = fit.as_draws_df().filter(like="Ymi_a").mean().to_numpy()
    missing_rows = DATA[~DATA.odd]
    assert (
        np.corrcoef(imputed - 1 - missing_rows.x, missing_rows.a - 1 - missing_rows.x)[0, 1] > 0.6
    )


@pytest.mark.parametrize("fixture_name", ["fit", "subset_fit"])
def test_saved_fits_predict_the_same(fixture_name, request, tmp_path):
    fit = request.getfixturevalue(fixture_name)
    fit.save(tmp_path / "fit.zip")
    for copy in (load(tmp_path / "fit.zip"), pickle.loads(pickle.dumps(fit))):
        assert copy.stancode() == fit.stancode()
        np.testing.assert_array_equal(copy.log_lik(resp="a"), fit.log_lik(resp="a"))


def test_update_changes_only_named_responses(fit):
    assert fit.update(empty=True).stancode() == fit.stancode()
    one_updated = fit.update("a ~ . + z", newdata=DATA, empty=True)
    assert repr(one_updated.formula) == "a ~ x + (1 | p | g) + z\nb_2 ~ x + (1 | p | g)"
    all_updated = fit.update(". ~ . - x", empty=True)
    assert repr(all_updated.formula) == "a ~ (1 | p | g)\nb_2 ~ (1 | p | g)"
    assert "Lrescor" in all_updated.stancode()
    assert "Lrescor" not in fit.update(set_rescor(False), empty=True).stancode()
    assert "sigma ~ x" in repr(fit.update(lf("sigma ~ x", resp="a"), empty=True).formula)


def test_several_data_sets_are_pooled():
    pooled = brm_multiple("mvbind(a, c) ~ x", [DATA, DATA.assign(c=DATA.c + 10)], **FAST_OPTIONS)
    intercepts = pooled.as_draws_df().groupby(".chain")["b_c_Intercept"].mean()
    assert intercepts.diff().iloc[1] == pytest.approx(10, abs=0.2)


def test_prior_summary_records_resp():
    prior = set_prior("normal(0, 3)", resp="a") + set_prior("lkj(4)", "rescor")
    table = brm("mvbind(a, c) ~ x", DATA, prior=prior, empty=True).prior_summary()
    user_priors = table[table.source == "user"]
    assert user_priors[["class", "resp"]].to_numpy().tolist() == [["b", "a"], ["Lrescor", ""]]
    assert "Lrescor" not in set(default_prior("mvbind(o, k) ~ x", DATA, poisson)["class"])


def test_family_added_last_applies_to_every_response():
    with pytest.warns(FormulastanWarning, match="replaces that of 'a'"):
        formula = bf("a ~ x", family="student") + bf("c ~ x") + "gaussian"
    assert [member.family for member in formula.members] == ["gaussian"] * 2


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        (lambda: mvbf("a ~ x", "k ~ x", rescor=True), ["gaussian", "poisson"], "all families"),
        (lambda: mvbf("a | subset(odd) ~ x", "c ~ x", rescor=True), None, r"with subset\(\)"),
        (lambda: bf("mvbind(a, c) ~ x", "nu ~ x"), "student", "share nu"),
        (lambda: mvbf("a | weights(w) ~ x", "c | weights(k) ~ x"), None, "same weights"),
        (lambda: mvbf("a ~ x", "a ~ z"), None, "unique, non-empty name"),
        (lambda: mvbf("a ~ x", "c ~ z") + lf("sigma ~ x"), None, "`resp` is required"),
        (lambda: bf("a ~ x") + set_rescor(True), None, "several responses"),
        (lambda: mvbf("a ~ x", "c ~ z"), ["gaussian"] * 3, "lists 3 families"),
    ],
)
def test_invalid_multivariate_formula_raises(formula, family, message):
    with pytest.raises((FormulaError, ArgumentError), match=message):
        brm(formula(), DATA, family, empty=True)
