"""The autocorrelation API: syntax, forecasts, errors, and interaction with other features."""

import pickle

import numpy as np
import pandas as pd
import pytest

import formulastan as fs
from formulastan import FormulastanError, FormulastanWarning, acformula, bf
from formulastan.prediction.prior_draws import draw_priors
from tests.autocor_models import (
    ADJACENCY,
    DATA,
    DATA2,
    N,
    build_empty_fit,
    evaluate_at_random_points,
)


def build_fit_with_draws(formula, family="gaussian", **options):
    return evaluate_at_random_points(build_empty_fit(formula, family, **options))[0]


def test_equivalent_autocor_syntaxes_generate_same_code():
    term = "ar(t, g, p = 2)"
    fits = [
        build_empty_fit(f"y ~ x + {term}"),
        build_empty_fit(bf("y ~ x", autocor=f"~ {term}")),
        build_empty_fit(bf("y ~ x") + acformula(f"~ {term}")),
        build_empty_fit("y ~ x", autocor=f"~ {term}"),
    ]
    assert len({fit.stancode() for fit in fits}) == 1


def test_nonlinear_mean_supports_autocorrelation():
    linear = build_fit_with_draws("y ~ 0 + x + arma(t, g)")
    formula = bf("y ~ a * x", a="~ 1", nl=True, autocor="~ arma(t, g)")
    draws = linear.as_draws_df().rename(columns={"b_x": "b_a_Intercept"})
    assert build_empty_fit(formula).with_draws(draws).log_lik() == pytest.approx(linear.log_lik())


@pytest.mark.parametrize("term", ["arma(t, g)", "arma(t, g, cov = TRUE)", "unstr(t, g)"])
def test_log_lik_follows_newdata_row_order(term):
    fit = build_fit_with_draws(f"y ~ x + {term}")
    assert fit.log_lik(DATA[::-1]) == pytest.approx(fit.log_lik()[:, ::-1])


@pytest.mark.parametrize("term", ["arma(t, g)", "ar(t, g, cov = TRUE)", "sar(W)"])
def test_autocorrelation_conditions_on_imputed_responses(term):
    is_missing = (DATA.t == 3).to_numpy()
    fit = build_fit_with_draws(
        f"y | mi() ~ x + {term}", data=DATA.assign(y=DATA.y.mask(is_missing))
    )
    imputed_data = DATA.copy()
    imputed_data.loc[is_missing, "y"] = fit.as_draws_df().filter(like="Ymi").iloc[0].to_numpy()
    with pytest.warns(FormulastanWarning, match="are skipped"):
        log_lik, _ = fit.log_lik(), fit.pp_check(ndraws=2)
    assert np.isnan(log_lik[:, is_missing]).all()
    assert log_lik[0, ~is_missing] == pytest.approx(fit.log_lik(imputed_data)[0, ~is_missing])


@pytest.mark.parametrize(("y", "family"), [("y", "gaussian"), ("k", "poisson")])
@pytest.mark.parametrize("term", ["ar(t, g)", "cosy(t, g)"])
def test_subset_builds_series_from_included_rows(y, family, term):
    univariate = build_fit_with_draws(f"{y} ~ {term}", family, data=DATA[DATA.t != 2])
    formula = bf(f"{y} | subset(t != 2) ~ {term}", family=family) + bf("x ~ 1")
    multivariate = build_fit_with_draws(formula + fs.set_rescor(False), None)
    draws = multivariate.as_draws_df().rename(columns=lambda name: name.replace(f"_{y}", ""))
    assert multivariate.log_lik(resp=y) == pytest.approx(
        univariate.with_draws(draws.filter(univariate.variables())).log_lik()
    )


def test_forecast_ignores_out_of_sample_responses():
    fit, is_forecast = build_fit_with_draws("y ~ x + ar(t, g)"), (DATA.t > 3).to_numpy()
    forecast = fit.posterior_predict(oos=is_forecast, seed=1)
    assert (fit.posterior_predict(oos=np.flatnonzero(is_forecast) + 1, seed=1) == forecast).all()
    assert (
        fit.posterior_predict(DATA.assign(y=DATA.y + is_forecast), oos=is_forecast, seed=1)
        == forecast
    ).all()
    with pytest.warns(FormulastanWarning, match="are forecast"):
        assert (
            fit.posterior_predict(DATA.assign(y=DATA.y.mask(is_forecast)), seed=1) == forecast
        ).all()
    with pytest.warns(FormulastanWarning, match=f"{N} of {N} rows"):
        fit.posterior_epred(DATA.drop(columns="y"))
    assert not np.allclose(fit.posterior_epred(oos=is_forecast), fit.posterior_epred())


@pytest.mark.parametrize("term", ["ar(t, g)", "sar(W)", "car(A, g)"])
def test_incl_autocor_false_matches_independent_model(term):
    fit = build_fit_with_draws(f"y ~ x + {term}")
    independent = build_empty_fit("y ~ x").with_draws(
        fit.as_draws_df()[["b_Intercept", "b_x", "sigma"]]
    )
    assert fit.log_lik(DATA[["x", "y"]], incl_autocor=False) == pytest.approx(independent.log_lik())
    pd.testing.assert_frame_equal(
        fit.conditional_effects()["x"], independent.conditional_effects()["x"]
    )


@pytest.mark.parametrize("term", ["ma(t, g)", "unstr(t, g)", "sar(W)", "fcor(V)", "car(A, g)"])
def test_autocor_fit_round_trips_through_save_pickle_and_update(term, tmp_path):
    fit = build_fit_with_draws(bf("y ~ x", autocor=f"~ {term}"))
    fit.save(tmp_path / "fit")
    updated = fit.update(empty=True).with_draws(fit.as_draws_df())
    for copy in (fs.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit)), updated):
        assert copy.log_lik() == pytest.approx(fit.log_lik())


def test_each_response_has_separate_autocor_parameters():
    first, second = bf("y ~ arma(t, g)"), bf("k ~ cosy(t, g)", sigma="~ car(A, g)")
    fit = build_fit_with_draws(first + second + bf("x ~ ar(t, g)") + fs.set_rescor(False))
    names = ["ar_y[1]", "ma_y[1]", "cosy_k", "car_sigma_k", "sdcar_sigma_k", "ar_x[1]"]
    assert {*fit.summary().cor_pars.index} == {*names}
    y_draws = fit.as_draws_df()[["b_y_Intercept", "ar_y[1]", "ma_y[1]", "sigma_y"]]
    univariate = build_empty_fit(first).with_draws(
        y_draws.rename(columns=lambda name: name.replace("_y", ""))
    )
    assert fit.log_lik(resp="y") == pytest.approx(univariate.log_lik())


def test_prior_table_with_symbolic_bounds_is_editable():
    table = fs.default_prior("y ~ sar(W)", DATA, data2=DATA2).set_index("class", drop=False)
    assert [*table.loc["lagsar", ["lb", "ub"]]] == ["min_eigenMsar", "max_eigenMsar"]
    table.loc["lagsar", "prior"] = "normal(0, 0.5)"
    assert "normal_lpdf(lagsar | 0" in build_empty_fit("y ~ sar(W)", prior=table).stancode()


def test_cortime_prior_draws_have_lkj_variance():
    model = build_empty_fit("y ~ unstr(t, g)", prior=fs.set_prior("lkj(2)", class_="cortime")).model
    draws = draw_priors(model, np.random.default_rng(0), 4000)["prior_cortime"]
    assert draws.var() == pytest.approx(1 / (2 * 2 + DATA.t.nunique() - 1), rel=0.1)


def test_latent_autocor_supports_threading_and_kfold():
    options = {"chains": 1, "iter": 300, "seed": 1, "refresh": 0, "threads": 2}
    formula = "k ~ ar(t, g, cov = TRUE) + car(A, g)"
    prior = fs.set_prior("constant(0.5)", class_="ar")
    with pytest.warns(FormulastanWarning):  # Too few draws for the diagnostics.
        fit = fs.brm(formula, DATA, "poisson", prior, data2=DATA2, **options)
        folds = fit.kfold(K=2, seed=1)
    assert np.isfinite(folds.pointwise.to_numpy()).all()


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("y ~ ar(t)", "gaussian", "same 't' more than once"),
        ("k ~ cosy(t)", "poisson", "same 't' more than once"),
        ("y ~ ar(t, g, p = 2, cov = TRUE)", "gaussian", "order above 1"),
        ("y ~ ar(t, g, q = 1)", "gaussian", "no argument 'q'"),
        ("y ~ arma(t, g, p = 0, q = 0)", "gaussian", "at least 1"),
        ("y ~ ar(t, g) + cosy(t, g)", "gaussian", "More than one"),
        ("y ~ x:ar(t, g)", "gaussian", "interaction"),
        ("y ~ unstr(t)", "gaussian", "time and gr"),
        ("y | weights(error) ~ cosy(t, g)", "gaussian", "weights"),
        ("mvbind(y, x) ~ cosy(t, g)", "gaussian", "set_rescor"),
        ("k ~ ma(t, g)", "poisson", "cov = TRUE"),
        ("k ~ sar(W)", "poisson", "gaussian and student"),
        (bf("y ~ 1", sigma="~ ar(t, g)"), "gaussian", "formula of mu"),
        (bf("y ~ sar(W)", sigma="~ x"), "gaussian", "sigma"),
        (bf("y ~ cosy(t, g)", nu="~ x"), "student", "nu"),
        (bf("y ~ 1", autocor="~ cor_ar(~ t | g)"), "gaussian", r"ar\(time = t"),
        ("y ~ fcor(U)", "gaussian", "no matrix 'U'"),
        ("y ~ fcor(W)", "gaussian", "symmetric"),
        ("y ~ sar(A)", "gaussian", "has 5 rows"),
        ("y ~ car(A, t)", "gaussian", "no row for '1'"),
        ('y ~ car(A, g, "bym")', "gaussian", "bym2"),
    ],
)
def test_invalid_autocor_terms_raise(formula, family, message):
    with pytest.raises(FormulastanError, match=message):
        build_empty_fit(formula, family)


def test_car_location_without_observed_neighbor_raises():
    with pytest.raises(FormulastanError, match="none: 'b'"):
        build_empty_fit("y ~ car(A, g)", data=DATA[DATA.g != "e"])


def test_adjacency_matrix_is_aligned_by_labels():
    data2_variants = [
        {"A": matrix} for matrix in (ADJACENCY, ADJACENCY.iloc[::-1], ADJACENCY.iloc[:, ::-1])
    ]
    edges = [
        fs.standata("y ~ car(A, g)", DATA, data2=data2)["edges_to"].tolist()
        for data2 in data2_variants
    ]
    assert edges[0] == edges[1] == edges[2]


def test_methods_requiring_independent_rows_raise():
    fit = build_fit_with_draws("y ~ x + cosy(t, g)")
    with pytest.raises(FormulastanError, match="Leaving rows out"):
        fit.kfold(K=2)
    with pytest.raises(FormulastanError, match="Threads"):
        build_empty_fit("y ~ ar(t, g)", threads=2).stancode()
    with pytest.raises(FormulastanError, match="Utilities"):
        fit.expected_utility(lambda y: y)
