"""Model comparison criteria match those that brms computes from the same draws."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from formulastan import load
from formulastan.comparison.averaging import pp_average
from formulastan.comparison.psis import compute_psis_weights
from formulastan.comparison.ranking import loo_compare, model_weights
from formulastan.criterion import Criterion
from formulastan.errors import ArgumentError, DataError, FormulastanWarning, UnsupportedError
from formulastan.prediction import predictions
from formulastan.prediction.draws import Draws
from tests.comparison_models import BRMS_RESULTS, DATA, MODELS, load_brms_fit

pytestmark = pytest.mark.filterwarnings("ignore::formulastan.errors.FormulastanWarning")


@pytest.fixture(scope="module")
def fit_pair():
    return {name: load_brms_fit(name) for name in ("count", "rival")}


@pytest.mark.parametrize("name", MODELS)
def test_loo_equals_brms(name):
    loo, reference = load_brms_fit(name).loo(), BRMS_RESULTS["models"][name]
    expected = pd.DataFrame(reference["loo"], index=DATA.index)
    pd.testing.assert_frame_equal(loo.pointwise, expected, check_like=True, rtol=1e-5, atol=1e-6)
    assert_allclose(loo.estimates, reference["loo_estimates"], rtol=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_waic_equals_brms(name):
    expected = pd.DataFrame(BRMS_RESULTS["models"][name]["waic"], index=DATA.index)
    pd.testing.assert_frame_equal(load_brms_fit(name).waic().pointwise, expected, rtol=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_loo_r2_is_within_the_bootstrap_error_of_brms(name):
    estimate, error, *_ = BRMS_RESULTS["models"][name]["loo_R2"]
    fit = load_brms_fit(name)
    actual = pd.concat(fit.loo_R2(seed=seed) for seed in range(4)).mean()
    assert actual["Estimate"] == pytest.approx(estimate, abs=4 * error * np.sqrt(2 / 300))
    assert actual["Est.Error"] == pytest.approx(error, rel=0.25)


@pytest.mark.parametrize("criterion", ["loo", "waic"])
def test_loo_compare_equals_brms(fit_pair, criterion):
    expected = pd.DataFrame(BRMS_RESULTS["compare"][criterion]).set_index("model").rename_axis(None)
    pd.testing.assert_frame_equal(loo_compare(fit_pair, criterion=criterion), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("method", "tolerance"),
    [("stacking", 1e-3), ("loo", 1e-5), ("waic", 1e-5), ("pseudobma", 0.05)],
)
def test_weights_equal_brms(fit_pair, method, tolerance):
    assert_allclose(
        model_weights(fit_pair, weights=method, seed=1),
        BRMS_RESULTS["weights"][method],
        atol=tolerance,
    )


def test_stacking_recovers_mixture_weights():
    component = np.repeat([0, 1], [30, 70])
    elpd = np.where(component[:, None] == np.arange(3), -1000.0, -1050.0)
    details = {"response": ""}
    criteria = [Criterion("loo", pd.DataFrame({"elpd_loo": column}), details) for column in elpd.T]
    assert_allclose(model_weights(criteria), [0.3, 0.7, 0], atol=1e-6)


def test_pp_average_is_within_monte_carlo_error_of_brms(fit_pair, monkeypatch):
    def compute_average(**options):
        return pp_average(fit_pair, weights=[3, 7], method="fitted", seed=1, **options)

    table, expected = compute_average(), np.array(BRMS_RESULTS["pp_average"])
    assert table.attrs["ndraws"] == {"count": 90, "rival": 210}
    assert table.index.equals(DATA.index)
    assert (np.abs(table["Estimate"] - expected[:, 0]) < 0.25 * expected[:, 1]).all()
    assert_allclose(table["Est.Error"], expected[:, 1], rtol=0.2)
    # The two fits then have different chunk boundaries.
    monkeypatch.setattr(predictions, "_CHUNK_SIZE", 90 * 70)
    rows = pd.concat([DATA] * 4)
    unsummarized = compute_average(newdata=rows, summary=False)
    assert_allclose(compute_average(newdata=rows)["Estimate"], unsummarized.mean(axis=0))


def test_pp_average_of_categories_and_new_data(fit_pair):
    fit, newdata = load_brms_fit("hurdle"), DATA[["x", "z"]].tail(3)
    table = pp_average(fit, fit, weights=[1, 0], method="posterior_epred", newdata=newdata)
    pd.testing.assert_frame_equal(table, fit.fitted(newdata))
    assert pp_average(fit_pair, newdata=newdata, ndraws=11, summary=False).shape == (11, 3)
    errors = pp_average(fit_pair, weights={"rival": 1, "count": 0}, method="residuals", seed=1)
    assert_allclose(
        errors["Estimate"], DATA["count"] - fit_pair["rival"].fitted().Estimate, atol=0.5
    )
    with pytest.raises(DataError, match="categories"):
        pp_average(fit, load_brms_fit("ordinal"), weights=[1, 1], newdata=newdata)


def test_chunks_do_not_change_loo(monkeypatch):
    fit = load_brms_fit("hurdle", pd.concat([DATA] * 4))
    unchunked = fit.loo()
    monkeypatch.setattr(predictions, "_CHUNK_SIZE", 1)
    pd.testing.assert_frame_equal(fit.loo().pointwise, unchunked.pointwise)


def test_psis_recovers_analytic_leave_one_out_mean():
    # Leaving y = 2 out of five rows moves the posterior from N(0, 1/5) to N(-1/2, 1/4).
    theta = np.random.default_rng(0).normal(0, np.sqrt(1 / 5), 20_000)
    draws = Draws(pd.DataFrame({"theta": theta}), np.ones(len(theta), dtype=int))
    log_weights, pareto_k = compute_psis_weights(-0.5 * (2 - theta[:, None]) ** 2, draws)
    assert np.exp(log_weights).sum() == pytest.approx(1)
    assert np.exp(log_weights[:, 0]) @ theta == pytest.approx(-0.5, abs=0.04)
    assert 0.1 < pareto_k[0] < 0.7


def test_zero_weight_rows_have_zero_elpd_and_pareto_k():
    weights = np.arange(len(DATA)) % 2
    loo = load_brms_fit("count", DATA.assign(w=weights), "count | weights(w) ~ x").loo()
    assert_allclose(loo.elpd, load_brms_fit("count").loo().elpd * weights, atol=1e-12)
    assert (loo.pareto_k[weights == 0] == 0).all()


def test_too_few_draws_give_infinite_pareto_k():
    assert np.isinf(load_brms_fit("count").loo(ndraws=10).pareto_k).all()


def test_warnings_name_the_outlying_row():
    fit = load_brms_fit("count", DATA.assign(count=DATA["count"].mask(DATA.index == "row7", 90)))
    with pytest.warns(FormulastanWarning, match="Pareto k is above 0.7 for .*'row7'.*reloo"):
        loo = fit.loo()
    assert "(very bad)" in repr(loo)
    assert loo.pareto_k_table()["Count"].iloc[2] == (loo.pareto_k > 1).sum() > 0
    with pytest.warns(FormulastanWarning, match="^a: p_waic is above 0.4 for .*'row7'"):
        loo_compare(a=fit, b=fit, criterion="waic")


def test_add_criterion_returns_new_fit_with_cached_criteria(fit_pair):
    fit = fit_pair["count"]
    with_criteria = fit.add_criterion(["waic", "loo_R2", "bayes_R2"]).add_criterion(
        "loo", ndraws=100
    )
    assert not fit.criteria and list(with_criteria.criteria) == [
        "waic",
        "loo_R2",
        "bayes_R2",
        "loo",
    ]
    assert with_criteria.waic() is with_criteria.criteria["waic"]
    assert with_criteria.loo_R2().equals(with_criteria.loo_R2())
    assert with_criteria.add_criterion("loo").loo().details["draws"] == 100
    assert with_criteria.add_criterion("loo", overwrite=True).loo().details["draws"] == 300
    assert with_criteria.loo(ndraws=50).details["draws"] == 50
    compared = loo_compare(cached=with_criteria, fit=fit)
    assert compared.elpd_loo["cached"] == pytest.approx(with_criteria.criteria["loo"].elpd.sum())


def test_criteria_round_trip_through_save(fit_pair, tmp_path):
    with_criteria = fit_pair["count"].add_criterion(["loo", "loo_R2"])
    with_criteria.save(tmp_path / "fit")
    loaded = load(tmp_path / "fit")
    assert repr(loaded.criteria["loo"]) == repr(with_criteria.loo())
    assert loaded.loo_R2().equals(with_criteria.loo_R2())
    assert loo_compare(loaded, with_criteria.loo()).elpd_diff.tolist() == [0, 0]


def test_loo_compare_accepts_each_form_of_model_names(fit_pair):
    fit, alternative = fit_pair.values()
    expected = loo_compare(fit_pair)
    assert loo_compare(count=fit.loo(), rival=alternative).equals(expected)
    assert loo_compare(fit, alternative, model_names=list(fit_pair)).equals(expected)
    assert set(loo_compare([fit.waic(), alternative]).index) == {"model1", "model2"}


def test_comparison_requires_identical_data(fit_pair):
    fit = fit_pair["count"]
    with pytest.raises(DataError, match=r"different rows: 40 and 39.*'row0'"):
        loo_compare(fit, load_brms_fit("count", DATA.iloc[1:]))
    with pytest.raises(DataError, match="order"):
        model_weights(fit, load_brms_fit("count", DATA.iloc[::-1]))
    with pytest.raises(DataError, match="different responses"):
        loo_compare(fit.loo(), load_brms_fit("ordinal").loo())
    with pytest.raises(DataError, match="weights"):
        loo_compare(fit, load_brms_fit("count", DATA.assign(w=2), "count | weights(w) ~ x"))
    assert (
        len(loo_compare(load_brms_fit("ordinal"), load_brms_fit("count", formula="rank ~ x"))) == 2
    )


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a, b: a.loo(moment_match=True), UnsupportedError, "moment_match"),
        (lambda a, b: a.loo(save_psis=True), UnsupportedError, "save_psis"),
        (lambda a, b: a.loo(reloo=True, ndraws=30), ArgumentError, "ndraws"),
        (lambda a, b: a.loo(relo=True), ArgumentError, "Did you mean 'reloo'"),
        (lambda a, b: a.waic().pareto_k, ArgumentError, "Only loo"),
        (lambda a, b: a.add_criterion("lo"), ArgumentError, "Did you mean 'loo'"),
        (lambda a, b: a.add_criterion("loo_subsample"), UnsupportedError, "loo_subsample"),
        (lambda a, b: loo_compare(a), ArgumentError, "two models"),
        (lambda a, b: loo_compare(a, "b"), ArgumentError, "must be a fit"),
        (lambda a, b: loo_compare(a.loo(), b.waic()), ArgumentError, "One kind"),
        (lambda a, b: loo_compare(a.loo(), b, ndraws=30), ArgumentError, "ndraws"),
        (lambda a, b: loo_compare(a, b, model_names=["x", "x"]), ArgumentError, "different name"),
        (lambda a, b: model_weights(a, b, weights=[1, -1]), ArgumentError, "negative"),
        (lambda a, b: pp_average(a, b, weights=[1, 0], ndraws=301), ArgumentError, "301"),
    ],
)
def test_invalid_comparison_arguments_raise(fit_pair, call, error, message):
    with pytest.raises(error, match=message):
        call(*fit_pair.values())
