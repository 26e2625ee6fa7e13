"""Post-processing of ordinal, categorical and compositional fits."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import formulastan
from formulastan import FormulastanError, brm, brm_multiple, loo_compare, pp_average
from tests.category_models import CATEGORY_CASES, CATEGORY_DATA, COUNT_RESPONSE

pytestmark = pytest.mark.filterwarnings("ignore::formulastan.errors.FormulastanWarning")

FAST_OPTIONS = {"chains": 1, "iter": 160, "seed": 1, "refresh": 0}
DATA = CATEGORY_DATA[:120]
CASES_WITH_EPRED = ["specific", "grouped_thresholds", "categorical", "multinomial"]


@cache
def sample_case(name):
    return CATEGORY_CASES[name].brm(DATA, **FAST_OPTIONS)


@pytest.mark.parametrize("name", CASES_WITH_EPRED)
def test_predictions_and_conditional_effects_cover_each_category(name):
    fit, rows = sample_case(name), DATA[:3]
    means = fit.posterior_epred(rows)
    assert_allclose(fit.fitted(rows).filter(like="Estimate"), means.mean(axis=0))
    long_draws = fit.epred_draws(rows)
    assert list(long_draws[".category"][: len(fit.categories)]) == list(fit.categories)
    assert_allclose(long_draws[".epred"], means.swapaxes(0, 1).ravel())
    assert_allclose(
        fit.linpred_draws(rows)[".linpred"],
        fit.posterior_linpred(newdata=rows).swapaxes(0, 1).ravel(),
    )
    table = fit.conditional_effects("x", categorical=True, robust=False, resolution=3)["x:cats__"]
    assert_allclose(table.groupby("x").estimate__.sum(), 1)


@pytest.mark.parametrize("name", [*CASES_WITH_EPRED, "logistic_normal"])
def test_fits_are_saved_refitted_and_compared(name, tmp_path):
    fit = sample_case(name)
    fit.save(tmp_path / "fit.zip")
    for copy in (formulastan.load(tmp_path / "fit.zip"), pickle.loads(pickle.dumps(fit))):
        assert_array_equal(copy.log_lik(), fit.log_lik())
        assert copy.stancode() == fit.stancode()
    refit = fit.update(newdata=DATA, seed=2)
    assert refit.stancode() == fit.stancode()
    assert loo_compare(fit, refit).elpd_diff.abs().max() < 4
    assert len(pp_average(fit, refit)) == len(DATA)


def test_outputs_use_original_category_labels():
    fit = sample_case("categorical")
    assert "mulow = logit" in repr(fit) and "the reference is mid-1" in repr(fit)
    assert list(fit.predict(DATA[:2])) == ["P(Y = <top>)", "P(Y = lo w)", "P(Y = mid-1)"]
    codes = fit.posterior_predict(DATA[:1], seed=1)[:, 0].astype(int)
    labels = fit.predicted_draws(DATA[:1], seed=1)[".prediction"]
    assert list(labels) == [fit.categories[code - 1] for code in codes]
    utilities = fit.expected_utility({"<top>": 2, "lo w": 0, "mid-1": 1}, DATA[:2])
    assert_allclose(utilities, fit.posterior_epred(DATA[:2]) @ [2, 0, 1])
    assert fit.kfold(K=2, seed=1).pointwise.shape[0] == len(DATA)

    numeric_fit = brm("I(10 * few) ~ 1", DATA, "categorical", **FAST_OPTIONS)
    assert set(numeric_fit.posterior_predict().ravel()) == {1, 2, 3, 4}
    assert set(numeric_fit.predicted_draws(DATA[:5])[".prediction"]) == {0, 10, 20, 30}


def test_coef_subtracts_group_effects_from_thresholds():
    fit = sample_case("specific")
    group_effects, threshold = (
        fit.ranef()["few"]["Intercept[2]"].Estimate,
        fit.fixef().Estimate["Intercept[2]"],
    )
    assert_allclose(fit.coef()["few"]["Intercept[2]"].Estimate, threshold - group_effects)
    fit = sample_case("grouped_thresholds")
    group_effects, threshold = (
        fit.ranef()["some"].Intercept.Estimate,
        fit.fixef().Estimate["Intercept[long,3]"],
    )
    assert_allclose(fit.coef()["some"]["Intercept[long,3]"].Estimate, threshold - group_effects)


def test_multinomial_checks_and_export_are_per_column():
    fit, counts = sample_case("multinomial"), DATA[["bus", "car", "bike"]].to_numpy()
    errors = fit.residuals(method="posterior_epred").filter(like="Estimate")
    assert_allclose(errors, counts - fit.posterior_epred().mean(axis=0), atol=1e-12)
    assert_array_equal(fit.posterior_predict().sum(axis=-1)[0], DATA.n)
    for plot_type in ("bars", "intervals", "loo_pit_qq"):
        panels = [axes.get_title() for axes in fit.pp_check(plot_type).axes]
        assert panels[:3] == ["bus", "car", "bike"]
    points = fit.pp_check("intervals", newdata=DATA[:5]).axes[1].lines[-1]
    assert_array_equal(points.get_ydata(), counts[:5, 1])
    exported = fit.to_arviz(posterior_predictive=True).observed_data.to_dataset().to_dataarray()
    assert_array_equal(exported[0], counts)


def test_brm_multiple_without_reference_category_round_trips(tmp_path):
    family = formulastan.multinomial(refcat=np.nan)
    fit = brm_multiple(f"{COUNT_RESPONSE} ~ 1", [DATA, DATA[:50]], family, **FAST_OPTIONS)
    fit.save(tmp_path / "fit.zip")
    names = formulastan.load(tmp_path / "fit.zip").fixef().index
    assert list(names) == ["mubus_Intercept", "mucar_Intercept", "mubike_Intercept"]


def test_predictions_respect_group_threshold_count():
    fit = sample_case("grouped_thresholds")
    newdata = pd.DataFrame({"x": [9.0], "item": "short one", "some": 0, "rank": 4})
    assert fit.posterior_predict(newdata).max() == 3
    with pytest.raises(FormulastanError, match="beyond its last threshold"):
        fit.log_lik(newdata)


@pytest.mark.parametrize(
    ("name", "call", "message"),
    [
        ("categorical", lambda fit: fit.bayes_R2(), "no order"),
        ("categorical", lambda fit: fit.loo_R2(), "no order"),
        ("categorical", lambda fit: fit.residuals(), "cannot be subtracted"),
        ("categorical", lambda fit: fit.conditional_effects(method="predict"), "no order"),
        ("multinomial", lambda fit: fit.expected_utility(lambda y, data: 1), "several columns"),
        ("logistic_normal", lambda fit: fit.fitted(), "no closed form"),
    ],
)
def test_methods_undefined_for_categories_raise(name, call, message):
    with pytest.raises(FormulastanError, match=message):
        call(sample_case(name))
