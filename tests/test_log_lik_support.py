"""`log_lik` is -inf outside the support, and never NaN."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from formulastan import DataError, FormulastanWarning, brm, loo_compare, mixture, model_weights
from formulastan.comparison.pointwise import build_estimate_columns, compute_weighted_elpd
from formulastan.criterion import Criterion
from tests.draws import attach_random_draws
from tests.likelihoods import (
    COMPOSED_FAMILIES,
    FAMILIES_WITH_CDF,
    FAMILY_DATA,
    ORDINAL_RESPONSES,
    UNIVARIATE_FAMILIES,
    build_empty_fit,
    build_family_case,
    select_response_column,
)

NUMERIC = [name for name in [*UNIVARIATE_FAMILIES, *COMPOSED_FAMILIES] if name != "bernoulli"]
TIMES = pd.DataFrame({"y": [1.5, 2.0, 3.0, 2.5], "w": 1.0, "kind": ["none", "right"] * 2, "dec": 1})


def build_fit(name, additions=""):
    valid_values = {"nu": 2.5} if name == "frechet" else {}
    return attach_random_draws(
        build_empty_fit(build_family_case(name, additions)), 5, high=0.3, **valid_values
    )


@pytest.mark.parametrize("name", NUMERIC)
def test_every_family_is_minus_infinity_outside_its_support(name):
    fit = build_fit(name, "weights(w)")
    likelihood = fit.family.likelihood
    y = np.array([-50, -1, -0.5, 0, 1e-3, 0.5, 1, 2, 11, 50])
    rows = FAMILY_DATA.iloc[[0] * len(y)].assign(
        **{select_response_column(fit.family): y}, n=10, w=2.0
    )
    is_outside = (y < likelihood.support.lower) | (y > likelihood.support.upper)
    if likelihood.is_discrete:
        is_outside |= (y % 1 != 0) | ((y > 10) & ("trials" in likelihood.dependencies))
    if name == "xbeta":
        is_outside = (y < 0) | (y > 1)
    log_lik = fit.log_lik(rows)
    assert np.isneginf(log_lik[:, is_outside]).all()
    assert (log_lik < np.inf).all()
    assert np.isfinite(log_lik).any()
    assert (fit.log_lik(rows.assign(w=0.0)) == 0).all()


@pytest.mark.parametrize("name", FAMILIES_WITH_CDF)
def test_every_family_is_minus_infinity_beyond_its_truncation(name):
    fit = build_fit(name, "cens(kind, {y} + 1) + trunc(lb = -1, ub = n)")
    lower, upper = (1, 2) if fit.family.likelihood.is_discrete else (0.5, 0.9)
    rows = FAMILY_DATA.iloc[[0] * 5].assign(
        kind=["none", "none", "left", "right", "interval"], n=upper
    )
    rows[select_response_column(fit.family)] = [upper + 1, *[lower] * 4]
    log_lik = fit.log_lik(rows)
    assert np.isneginf(log_lik[:, 0]).all()
    assert np.isfinite(log_lik[:, 1:]).all()


# com_poisson raises an error where its series is too long to sum.
@pytest.mark.parametrize(
    "name", sorted({*UNIVARIATE_FAMILIES, *ORDINAL_RESPONSES} - {"com_poisson"})
)
def test_no_family_is_nan_at_extreme_predictors_or_invalid_parameters(name):
    fit = attach_random_draws(build_empty_fit(build_family_case(name)), 5, low=-0.5, high=0.5)
    assert not np.isnan(fit.log_lik(FAMILY_DATA[:3].assign(z=[-1e4, 0, 1e4]))).any()


def test_shifted_lognormal_has_no_mass_below_ndt():
    draws = {"b_Intercept": [0.0], "sigma": [1.0], "ndt": [1.0]}
    fit = brm("y | cens(kind) + weights(w) ~ 1", TIMES, "shifted_lognormal", empty=True)
    rows = {"y": [0.5, 1, 0.5, 0.5, 0.5, 2], "kind": [0, 0, -1, 1, 0, 0], "w": [1, 1, 1, 1, 0, 2]}
    expected = [-np.inf, -np.inf, -np.inf, 0, 0, 2 * stats.lognorm(1).logpdf(1)]
    assert fit.with_draws(draws).log_lik(rows)[0] == pytest.approx(expected)


def test_wiener_has_no_density_below_ndt():
    draws = {"b_Intercept": [0.0], "bs": [1.0], "ndt": [1.0], "bias": [0.5]}
    fit = brm("y | dec(dec) ~ 1", TIMES, "wiener", empty=True).with_draws(draws)
    log_lik = fit.log_lik({"y": [0.5, 1.0, 1.5], "dec": [0, 1, 1]})[0]
    assert np.isneginf(log_lik).tolist() == [True, True, False]


@pytest.mark.parametrize("xi", [-0.5, 0.5])
def test_extreme_value_support_depends_on_xi(xi):
    fit = brm("y | cens(kind) ~ 1", TIMES, "gen_extreme_value", empty=True)
    fit = fit.with_draws({"b_Intercept": [0.0], "sigma": [1.0], "xi": [xi]})
    y, reference = np.array([-3.0, 0.5, 3.0]), stats.genextreme(-xi)
    for kind, function in enumerate([reference.logcdf, reference.logpdf, reference.logsf], -1):
        assert fit.log_lik({"y": y, "kind": [kind] * 3})[0] == pytest.approx(function(y), abs=1e-9)


def test_mixture_keeps_the_components_that_support_the_response():
    family = mixture("shifted_lognormal", "lognormal")
    draws = {"b_mu1_Intercept": [0.0], "b_mu2_Intercept": 0.0, "sigma1": 1.0, "sigma2": 1.0}
    draws |= {"ndt1": 1.0, "theta1": 0.25, "theta2": 0.75}
    fit = brm("y ~ 1", TIMES, family, empty=True).with_draws(draws)
    y = np.array([-1, 0.5, 2])
    expected = 0.25 * stats.lognorm(1, loc=1).pdf(y) + 0.75 * stats.lognorm(1).pdf(y)
    assert np.exp(fit.log_lik({"y": y})[0]) == pytest.approx(expected)
    assert fit.pp_mixture({"y": [0.5]}, summary=False)[0, 0] == pytest.approx([0, 1])


def test_hurdle_keeps_its_mass_at_zero_below_ndt():
    draws = {"b_Intercept": [0.0], "sigma": [1.0], "ndt": [1.0], "hu": [0.25]}
    fit = brm("y | cens(kind) ~ 1", TIMES, "hurdle_shifted_lognormal", empty=True)
    log_lik = fit.with_draws(draws).log_lik({"y": [0, 0.5, 0.5], "kind": [0, 0, -1]})
    assert np.exp(log_lik[0]) == pytest.approx([0.25, 0, 0.25])


@pytest.mark.parametrize("method", ["loo", "waic", "loo_R2"])
def test_importance_sampling_and_waic_name_the_row_outside_the_support(method):
    fit = attach_random_draws(brm("y ~ 1", TIMES, "shifted_lognormal", empty=True), 30, low=0.5)
    with pytest.raises(DataError, match="must be finite in every draw: row 1 has -inf"):
        getattr(fit, method)(newdata={"y": [2.0, 0.6, 3.0]})


def test_refit_that_excludes_a_response_has_an_elpd_of_minus_infinity():
    log_lik = np.array([[-np.inf, -np.inf], [-np.inf, 0.0]])
    columns = compute_weighted_elpd(log_lik, np.full((2, 2), np.log(0.5)), np.ones(2))
    assert columns["elpd_loo"] == pytest.approx([-np.inf, np.log(0.5)])


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_model_with_an_elpd_of_minus_infinity_ranks_last():
    def build_kfold(*elpd):
        columns = build_estimate_columns("kfold", np.array(elpd), np.zeros(len(elpd)))
        details = {"response": "y", "K": 2, "folds": [1, 2], "draws": 10}
        return Criterion("kfold", pd.DataFrame(columns), details)

    finite, infinite = build_kfold(-9.0, -8.0), build_kfold(-1.0, -np.inf)
    with pytest.warns(FormulastanWarning, match=r"elpd is -inf for 1 of 2 rows \('1'\)"):
        assert loo_compare(a=infinite, b=finite).elpd_diff.to_dict() == {"b": 0, "a": -np.inf}
        assert model_weights(a=infinite, b=finite, weights="kfold").tolist() == [0, 1]
        with pytest.raises(DataError, match="Every model has an elpd of -inf"):
            loo_compare(infinite, build_kfold(-np.inf, -1.0))
