"""mo(), me() and mi(): densities, latent values in predictions, and input validation."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from formulastan import (
    FormulastanError,
    FormulastanWarning,
    bf,
    brm,
    load,
    pp_average,
    set_mecor,
    set_prior,
    set_rescor,
    threading,
)
from formulastan.compiler.pipeline import compile_optimized, compile_reference
from formulastan.plots.replicates import Replicates
from formulastan.prediction import quantities
from formulastan.prediction.prior_draws import draw_priors
from tests.draws import attach_random_draws, attach_stan_variables
from tests.golden_files import assert_matches_golden
from tests.models import simulate_data
from tests.stan_evaluator import StanEvaluator

DATA = simulate_data(40).assign(
    sx=np.linspace(0.1, 2, 40),
    m=lambda d: d.x.where(d.few > 0),
    level=lambda d: d.few * 1.5,
    id=np.arange(40) + 100,
    to=np.arange(40)[::-1] + 100,
)
IS_MISSING = DATA.m.isna().to_numpy()
ME_FORMULA = "y ~ me(x, sx) + me(z, 0.2) + me(share, sx)"


def build_mi_formula(main, lhs="m | mi()"):
    return bf(main) + bf(f"{lhs} ~ z") + set_rescor(False)


def build_fit_with_draws(formula, draw_count=3, data=DATA):
    return attach_random_draws(brm(formula, data, empty=True), draw_count)


def evaluate_reference_program(fit, seed=0):
    evaluator = StanEvaluator(compile_reference(fit.model, fit.options))
    point = evaluator.draw_point(seed)
    return evaluator, point, evaluator.compute_variables([point])[0]


@pytest.mark.parametrize("mecor", [True, False])
def test_me_density_matches_scipy(mecor):
    fit = brm(bf(ME_FORMULA) + set_mecor(mecor), DATA, empty=True)
    evaluator = StanEvaluator(compile_reference(fit.model, fit.options))
    measured = DATA[["x", "z", "share"]].to_numpy()
    errors = np.column_stack([DATA.sx, np.full(40, 0.2), DATA.sx])

    def compute_expected(variables):
        factor = variables["sdme_1"][:, None] * variables.get("Lme_1", np.eye(3))
        latent = np.column_stack([variables[f"Xme_{k}"] for k in (1, 2, 3)])
        mu = variables["Intercept"] + latent @ [variables[f"bsp_{k}"] for k in (1, 2, 3)]
        conditional_sds = (np.diag(factor) ** -2 + errors**-2) ** -0.5
        jacobians = (
            np.log([variables["sigma"], *variables["sdme_1"]]).sum() + np.log(conditional_sds).sum()
        )
        return (
            stats.multivariate_normal(variables["meanme_1"], factor @ factor.T).logpdf(latent).sum()
            + stats.norm.logpdf(measured, latent, errors).sum()
            + stats.norm.logpdf(DATA.y, mu, variables["sigma"]).sum()
            + jacobians
            + variables["lprior"]
        )

    points = np.array([evaluator.draw_point(seed) for seed in range(4)])
    if mecor:  # One correlation matrix for all, so that its Jacobian is a constant.
        points[:, -3:] = [0.5, -0.8, 0.3]
    actual = np.array([*map(evaluator.compute_log_density, points)])
    assert np.ptp(actual - [*map(compute_expected, evaluator.compute_variables(points))]) < 1e-8


@pytest.mark.parametrize("threads", [None, threading(2)], ids=["serial", "threads"])
@pytest.mark.parametrize(
    ("family", "column", "additions", "log_jacobian"),
    [
        ("gaussian", "y", "weights(z)", lambda y: 0 * y),
        ("student", "y", "index(id)", lambda y: 0 * y),
        ("lognormal", "z", "index(id)", np.log),
        ("gamma", "z", "weights(z)", np.log),
        ("gaussian", "z", "trunc(lb = 0.5)", lambda y: np.log(y - 0.5)),
        ("weibull", "z", "trunc(ub = 3)", lambda y: np.log(y * (3 - y) / 3)),
        ("von_mises", "z", "index(id)", lambda y: np.log((np.pi**2 - y**2) / (2 * np.pi))),
        ("skew_normal", "y", "index(id)", lambda y: 0 * y),
        ("beta", "share", "index(id)", lambda y: np.log(y * (1 - y))),
    ],
)
def test_imputed_values_have_same_likelihood_as_observed_values(
    family, column, additions, log_jacobian, threads
):
    def build_fit(lhs, v):
        return brm(f"{lhs} ~ x", DATA.assign(v=v), family, empty=True, threads=threads)

    evaluator, point, variables = evaluate_reference_program(
        build_fit(f"v | mi() + {additions}", DATA[column].mask(IS_MISSING))
    )
    filled = DATA[column].to_numpy(copy=True)
    filled[IS_MISSING] = variables["Ymi"]
    complete_evaluator, *_ = evaluate_reference_program(build_fit(f"v | {additions}", filled))
    other_parameters = point[IS_MISSING.sum() :]
    expected = (
        complete_evaluator.compute_log_density(other_parameters)
        - complete_evaluator.compute_variables([other_parameters])[0]["lprior"]
    )
    actual = (
        evaluator.compute_log_density(point)
        - variables["lprior"]
        - log_jacobian(variables["Ymi"]).sum()
    )
    assert actual == pytest.approx(expected, rel=1e-9)


def test_mi_sdy_adds_measurement_error_density():
    evaluator, point, variables = evaluate_reference_program(
        brm("m | mi(sx) ~ 1", DATA, empty=True)
    )
    expected = stats.norm.logpdf(variables["Ymi"], variables["Intercept"], variables["sigma"]).sum()
    expected += np.nansum(stats.norm.logpdf(DATA.m, variables["Ymi"], DATA.sx)) + np.log(
        variables["sigma"]
    )
    assert evaluator.compute_log_density(point) == pytest.approx(expected + variables["lprior"])


@pytest.mark.filterwarnings("ignore:.*are skipped")
@pytest.mark.parametrize("threads", [None, threading(2)], ids=["serial", "threads"])
def test_imputed_predictors_are_the_same_in_stan_and_in_predictions(threads):
    formula = build_mi_formula("y ~ mi(m) * mo(few) + I(mi(m, to)^2)", "m | mi() + index(id)")
    fit = brm(formula, DATA, empty=True, threads=threads)
    (optimized,) = map(StanEvaluator, compile_optimized(fit.model, fit.options))
    differences = []
    for seed in range(3):
        (variables,) = optimized.compute_variables([point := optimized.draw_point(seed)])
        fit, m = attach_stan_variables(fit, [variables]), DATA.m.to_numpy(copy=True)
        m[IS_MISSING] = variables["Ymi_y2"]
        log_lik = fit.log_lik(DATA.assign(m=m))
        np.testing.assert_allclose(fit.log_lik()[0], np.where(IS_MISSING, np.nan, log_lik[0]))
        jacobians = (
            np.log(variables["sigma_y1"] * variables["sigma_y2"]) + variables["log_jacobian"]
        )
        differences.append(
            optimized.compute_log_density(point) - log_lik.sum() - variables["lprior"] - jacobians
        )
    assert np.ptp(differences) < 1e-8


def test_unused_missing_responses_are_marginalized_then_predicted():
    formula = build_mi_formula("y ~ x", "m | mi() + subset(flag)")
    fit = brm(formula, DATA, chains=1, iter=4000, warmup=300, seed=1, refresh=0)
    assert not any("Ymi" in program.code for program in fit.programs)
    rows = np.flatnonzero(IS_MISSING[DATA.flag])
    draws = fit.as_draws_df()
    errors = draws[[f"Ymi_m[{row + 1}]" for row in rows]] - fit.posterior_epred(resp="m")[:, rows]
    z_scores = errors.div(draws["sigma_m"], axis="index")
    np.testing.assert_allclose(z_scores.mean(), 0, atol=0.07)
    np.testing.assert_allclose(z_scores.std(), 1, atol=0.05)


def test_newdata_draws_one_latent_value_per_measurement():
    fit = build_fit_with_draws(
        bf("y ~ 0 + me(level, 0.5, few)", "sigma ~ 0 + me(level, 0.5, few)"), 4000
    )
    newdata, draws = pd.DataFrame({"level": [3, 3, 7], "few": [8, 8, 9]}), fit.as_draws_df()
    latent, latent_in_sigma = (
        fit.posterior_linpred(newdata=newdata, dpar=dpar, seed=1) / draws[[name]].to_numpy()
        for dpar, name in (("mu", "bsp_melevel0.5few"), ("sigma", "bsp_sigma_melevel0.5few"))
    )
    np.testing.assert_allclose(latent, latent_in_sigma)
    np.testing.assert_allclose(latent[:, 0], latent[:, 1])
    np.testing.assert_allclose([latent.mean(0), latent.std(0)], [[3, 3, 7], [0.5] * 3], atol=0.03)


def test_pp_average_keeps_latent_values():
    fit = build_fit_with_draws(ME_FORMULA)
    average = pp_average(fit, fit, weights=[1, 0], method="fitted")
    pd.testing.assert_frame_equal(average, fit.fitted())


def test_row_subset_keeps_latent_values():
    fit, rows = build_fit_with_draws(ME_FORMULA), DATA.few.to_numpy() == 2
    subset_fit = replace(fit, model=fit.model.select_rows(rows))
    np.testing.assert_allclose(subset_fit.log_lik(), fit.log_lik()[:, rows])
    assert subset_fit.standata()["Nme_1"] == 40 > subset_fit.standata()["N"]


def test_saved_fit_keeps_missing_rows_and_mecor(tmp_path):
    fit = build_fit_with_draws(
        build_mi_formula("y ~ mi(m) + me(x, sx) + me(z, sx) + mo(few)") + set_mecor(False)
    )
    fit.save(tmp_path / "fit.zip")
    loaded = load(tmp_path / "fit.zip")
    assert len(loaded.data) == 40 and "Lme" not in loaded.stancode()
    np.testing.assert_array_equal(loaded.posterior_epred(), fit.posterior_epred())


def test_criteria_skip_missing_responses_but_not_missing_predictors():
    formula = build_mi_formula("v | mi() ~ mi(m)")
    fit = build_fit_with_draws(formula, 100, DATA.assign(v=DATA.y.mask(DATA.flag)))
    with pytest.warns(FormulastanWarning) as caught:
        assert fit.loo(resp="v").pointwise.index.equals(DATA.index[~DATA.flag])
        assert fit.loo().pointwise.index.equals(DATA.index[~DATA.flag & ~IS_MISSING])
        assert fit.bayes_R2().notna().all(axis=None)
        replicates = Replicates.from_predictions(fit.predictions(resp="v"), None).predictions
    assert any("are skipped" in str(warning.message) for warning in caught)
    mean = replicates.compute(quantities.build_mean(replicates.model))
    np.testing.assert_allclose(mean, fit.posterior_epred(resp="v")[:, ~DATA.flag])


def test_simplex_prior_draws_follow_dirichlet():
    prior = set_prior("dirichlet(1, 3, 6)", class_="simo", coef="mofew1")
    model = brm("y ~ mo(few)", DATA, prior=prior, empty=True).model
    draws = draw_priors(model, np.random.default_rng(0), 4000)
    means = [draws[f"prior_simo_mofew1[{k}]"].mean() for k in (1, 2, 3)]
    np.testing.assert_allclose(means, [0.1, 0.3, 0.6], atol=0.01)


def test_hypothesis_accepts_special_coefficients():
    fit = build_fit_with_draws("y ~ mo(few) * x")
    table = fit.hypothesis("`mofew:x` > x").hypothesis
    assert table["Estimate"][0] == pytest.approx(np.diff(fit.fixef().Estimate[["x", "mofew:x"]])[0])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ mo(x)", "integers or an ordered factor"),
        ("y ~ mo(f)", "integers or an ordered factor"),
        ("y ~ mo(0 * few)", "from 2 to"),
        ("y ~ log(mo(few))", "within a function"),
        ("y ~ mo(few, id = 'a') + mo(some, id = 'a')", "number of levels"),
        ("y ~ (mo(few) | some)", "population-level effect too"),
        ("y ~ me(x)", "standard deviation"),
        ("y ~ me(x, w)", "must be positive"),
        ("y ~ me(x, sx) + me(x, z)", "differ in sdx or gr"),
        ("y ~ me(x, 1, gr = few)", "the same within each level"),
        ("y ~ I(me(x, sx) > 0)", "not supported"),
        (bf("y ~ a * mo(few)", a="~ 1", nl=True), "needs a linear formula"),
        (bf("count | mi() ~ 1", family="poisson"), "continuous response"),
        (bf("z | mi() ~ 1", family="shifted_lognormal"), "with fixed bounds"),
        ("m | mi() + cens(flag) ~ 1", "together with cens"),
        ("m | mi() + weights(few) ~ 1", "weight above 0"),
        ("y ~ mi(x)", "needs another formula"),
        ("count | mi(w) ~ 1", "must be positive"),
        (build_mi_formula("y ~ mi(m, to)"), "needs index"),
        (build_mi_formula("y ~ mi(m, few)", "m | mi() + index(id)"), "among the values"),
        (build_mi_formula("y ~ mi(m, few)", "m | mi() + index(few)"), "differ between rows"),
    ],
)
def test_invalid_special_term_raises(formula, message):
    with pytest.raises(FormulastanError, match=message):
        brm(formula, DATA, empty=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: build_fit_with_draws("y ~ mo(few)").posterior_epred({"few": [4]}), "from 0 to 3"),
        (
            lambda: build_fit_with_draws("y ~ mo(few)").posterior_epred({"few": [0.5]}),
            "from 0 to 3",
        ),
        (lambda: build_fit_with_draws("x | mi(sx) ~ 1").log_lik(), r"mi\(sdy\) is not supported"),
        (lambda: build_fit_with_draws("m | mi() ~ 1").kfold(K=2), r"not supported where mi\(\)"),
        (
            lambda: brm("m | mi() ~ x", DATA, prior=set_prior("normal(0, 1)"), sample_prior="only"),
            "no prior without",
        ),
    ],
)
def test_unsupported_operation_on_special_term_raises(call, message):
    with pytest.raises(FormulastanError, match=message):
        call()


@pytest.mark.parametrize("lhs", ["m | mi() + trunc(lb = -9)", "m | mi(sx)"])
def test_imputation_stan_code_matches_golden_file(lhs, request):
    code = brm(build_mi_formula("y ~ mi(m)", lhs), DATA, empty=True).stancode()
    assert_matches_golden(
        code, f"{'measured' if 'sx' in lhs else 'missing'}.reference.stan", request
    )
