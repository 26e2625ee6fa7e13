"""Marginal means and parameter tables against their definitions, and their errors."""

import numpy as np
import pandas as pd
import pytest

from formulastan import (
    ArgumentError,
    UnsupportedError,
    bf,
    brm,
    describe_posterior,
    emmeans,
    emtrends,
    mixture,
    tidy,
    variance_decomposition,
)
from formulastan.estimands.mean_contrasts import build_contrasts
from tests.draws import attach_random_draws
from tests.marginal_mean_models import DATA, load_fit

pytestmark = pytest.mark.filterwarnings("ignore::formulastan.FormulastanWarning")


def simulate_fit(formula, family="gaussian", data=DATA, **values):
    return attach_random_draws(brm(formula, data, family, empty=True), 40, **values)


def get_draws(fit, name):
    return fit.as_draws_df()[name].to_numpy()


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ s + gp(x)",
        "y ~ s + gp(x, k = 5, c = 1.5)",
        "y ~ s + me(x, z)",
        "y ~ s + ar(gr = g)",
        "y ~ s + t2(x, z, k = 3)",
        "y | cens(b) + weights(z) ~ s + scale(x)",
        "y | se(z) ~ s + (x | g)",
    ],
)
def test_contrast_of_an_additive_factor_is_its_coefficient(formula):
    fit = simulate_fit(formula)
    contrast = emmeans(fit, "s", seed=1).contrast("revpairwise")
    np.testing.assert_allclose(contrast.draws[:, 0], get_draws(fit, "b_sv"), atol=1e-3)


def test_trend_of_a_noisy_predictor_is_its_coefficient():
    fit = simulate_fit("y ~ s + me(x, z)")
    np.testing.assert_allclose(emtrends(fit, var="x").draws[:, 0], get_draws(fit, "bsp_mexz"))


def test_trend_of_a_gaussian_process_is_near_a_wider_difference():
    fit = simulate_fit("y ~ gp(x)", data=DATA.head(6), lscale_gpx=0.1)
    means = emmeans(fit, "x", at={"x": [0, 0.02]}, seed=1).draws
    trend = emtrends(fit, var="x", at={"x": 0.01}, seed=1).draws
    assert trend.std() == pytest.approx(np.diff(means).std() / 0.02, rel=0.5)


def test_trend_on_the_response_scale_follows_the_chain_rule():
    fit = load_fit("gamma")
    means = emmeans(fit, "f", type="response").draws
    trends = emtrends(fit, "f", var="x", type="response").draws
    np.testing.assert_allclose(trends, means * get_draws(fit, "b_x")[:, None], rtol=5e-3)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("o ~ cs(s)", "acat"),
        ("o ~ s", "categorical"),
        ("y ~ s", mixture("gaussian", "gaussian")),
    ],
)
def test_response_scale_of_categories_and_mixtures_is_the_expected_value(formula, family):
    fit = simulate_fit(formula, family)
    expected = np.atleast_3d(fit.posterior_epred(pd.DataFrame({"s": ["u", "v"]})))
    means = emmeans(fit, "s", type="response")
    np.testing.assert_allclose(means.draws, expected.swapaxes(1, 2).reshape(40, -1))
    np.testing.assert_allclose(means.contrast("consec").draws, np.diff(expected, axis=1)[:, 0])


def test_threshold_groups_are_a_factor_of_the_grid():
    fit = simulate_fit("o | thres(gr = s) ~ x", "sratio")
    expected = fit.posterior_epred(pd.DataFrame({"s": ["u", "v"], "x": DATA.x.mean()}))
    np.testing.assert_allclose(emmeans(fit, epred=True).draws, expected.mean(axis=1))


def test_each_response_has_its_own_link_and_the_same_draws():
    fit = simulate_fit(bf("y ~ s") + bf("k ~ s", family="poisson"))
    contrast = emmeans(fit, "s", type="response", ndraws=5).contrast("revpairwise")
    assert contrast.labels.values.tolist() == [["v - u", "y"], ["v / u", "k"]]
    expected = np.column_stack([get_draws(fit, "b_y_sv"), np.exp(get_draws(fit, "b_k_sv"))])
    assert np.isclose(contrast.draws[:, None], expected).all(axis=2).any(axis=1).all()


def test_parameter_without_a_formula_is_not_back_transformed():
    fit = load_fit("lognormal")
    for scale in ("link", "response"):
        means = emmeans(fit, dpar="sigma", type=scale)
        np.testing.assert_allclose(means.draws[:, 0], get_draws(fit, "sigma"))


def test_empty_cell_is_nan_only_in_its_own_mean_and_contrasts():
    fit = simulate_fit("y ~ f + s + l", data=DATA[(DATA.f != "c") | (DATA.s != "v")])
    means = emmeans(fit, "f", by="s", weights="cells")
    assert means.table.estimate.isna().tolist() == [False] * 5 + [True]
    assert means.contrast("pairwise").table.estimate.isna().tolist() == [False] * 4 + [True] * 2


def test_contrast_after_a_transform_is_a_difference():
    means = emmeans(load_fit("gamma"), "s", type="response")
    squared = means.with_transform(np.square).contrast("consec")
    np.testing.assert_allclose(squared.draws, np.diff(means.draws**2))


def test_polynomial_contrasts_have_the_tabulated_integers():
    coefficients = build_contrasts("poly", list("abcdefgh"), None).coefficients
    assert coefficients[:, 2].tolist() == [-7, 5, 7, 3, -3, -7, -5, 7]
    assert coefficients[:, 5].tolist() == [1, -5, 9, -5, -5, 9, -5, 1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"specs": "ff"}, "'ff' is not a known predictor"),
        ({"by": "y"}, "'y' is not a known predictor"),
        ({"specs": "g"}, "'g' is a grouping factor"),
        ({"at": {"f": "d"}}, "'d' is not a known level of 'f'"),
        ({"at": {"w": 1}}, "'w' is not a known predictor"),
        ({"at": {"x": []}}, "no values for 'x'"),
        ({"at": {"x": np.nan}}, "finite numbers"),
        ({"weights": "cell"}, "'cell' is not a known value of weights"),
        ({"type": "prediction"}, "'prediction' is not a known type"),
        ({"conf_level": 95}, "conf_level must be"),
        ({"level": 0.9}, "use `conf_level`"),
    ],
)
def test_invalid_argument_of_emmeans_is_named(arguments, message):
    with pytest.raises(ArgumentError, match=message):
        emmeans(load_fit("multilevel"), **arguments)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: emtrends(fit, var="f"), "var='f' has no slope"),
        (lambda fit: emmeans(fit, "x").contrast("pairwise"), "needs two estimates"),
        (lambda fit: emmeans(fit, "f").contrast({"a": [1, -1]}), "needs 3 finite coefficients"),
        (lambda fit: emmeans(fit, "f").contrast("consec", ref=2), "ref=2 is only for"),
        (
            lambda fit: emmeans(fit, "f").contrast("trt.vs.ctrl", ref="d"),
            "'d' is not a known level",
        ),
        (lambda fit: emmeans(fit, "f").describe(rope=(1, 0)), "rope must be"),
        (lambda fit: describe_posterior(fit, ci_method="bci"), "'bci' is not a known ci_method"),
        (lambda fit: tidy(fit, effects="ran_vals"), "no parameters for effects"),
        (variance_decomposition, "needs a model with group-level effects"),
    ],
)
def test_invalid_call_is_named(call, message):
    with pytest.raises(ArgumentError, match=message):
        call(load_fit("gamma"))


def test_missing_features_are_refused_by_name():
    with pytest.raises(UnsupportedError, match="'nuisance'"):
        emmeans(load_fit("gamma"), "f", nuisance="s")
    with pytest.raises(UnsupportedError, match="'mean_chg'"):
        emmeans(load_fit("gamma"), "f").contrast("mean_chg")


def test_description_of_draws_follows_the_definitions():
    draws = np.arange(-10.0, 91)  # The equal-tailed 95% interval has the 95 draws from -7 to 87.
    (row,) = describe_posterior(draws, rope_range=(-20, 2)).itertuples()
    assert (row.estimate, row.conf_low, row.conf_high) == pytest.approx((40, -7.5, 87.5))
    assert (row.p_direction, row.rope_proportion) == pytest.approx((90 / 101, 10 / 95))


def test_default_rope_follows_the_scale_of_each_parameter():
    fit = simulate_fit(bf("y ~ 1", sigma="~ 1") + bf("b ~ 1", family="bernoulli"))
    bounds = describe_posterior(fit).set_index("parameter").rope_high.to_dict()
    expected = {
        "b_y_Intercept": 0.1 * DATA.y.std(),
        "b_sigma_y_Intercept": 0.1,
        "b_b_Intercept": 0.1814,
    }
    assert bounds == pytest.approx(expected, abs=1e-4)
    description = describe_posterior(emmeans(fit, resp="b"))
    assert description.rope_high[0] == pytest.approx(0.1814, abs=1e-4)


def test_tidy_names_the_terms_of_other_parameters_and_responses():
    formula = bf("y ~ 1 + (1 | i | g)", sigma="~ x") + bf("z ~ 1 + (1 | i | g)")
    table = tidy(simulate_fit(formula))
    assert {*zip(table.response, table.term, strict=True)} >= {
        ("y", "(Intercept)"),
        ("y", "sigma_x"),
        ("y", "sigma_(Intercept)"),
        ("z", "sd__(Intercept)"),
        ("z", "sd__Observation"),
        ("", "cor__y_(Intercept).z_(Intercept)"),
    }
