"""Population averages equal closed forms, adaptive integrals and brute-force simulation."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

from formulastan import (
    ArgumentError,
    FormulastanWarning,
    UnsupportedError,
    avg_predictions,
    bernoulli,
    bf,
    brm,
    gaussian,
    mvbf,
    param,
    set_prior,
    slopes,
)
from formulastan.estimands import population_average
from formulastan.estimands.evaluation import Evaluator
from formulastan.estimands.quadrature import integrate_normal
from tests.draws import attach_draws, attach_random_draws

ROW_COUNT = 60
INDICES = np.arange(ROW_COUNT)
DATA = pd.DataFrame(
    {
        "x": (INDICES % 7 - 2) / 2,
        "g": INDICES % 6,
        "h": INDICES % 4,
        "stratum": np.where(INDICES % 2, "odd", "even"),
        "dose": INDICES % 3,
        "y": 1 + INDICES / 10,
        "success": INDICES % 2,
        "count": INDICES % 5,
        "rating": 1 + INDICES % 3,
    }
)
ROWS = DATA[:6]


def build_fit(formula, family, prior=None, **values):
    """Attach 3 draws, whose correlations form a positive definite matrix."""
    fit = attach_random_draws(brm(formula, DATA, family, prior, empty=True), 3, 0.3, 0.9)
    draws = fit.as_draws_df().iloc[:, :-3]
    draws[draws.filter(regex="^cor_").columns] *= 0.5
    for label in draws.filter(regex=r"^b_Intercept\[2\]|^df_"):
        draws[label] += 3
    simplex = draws.filter(regex="^simo_")
    draws[simplex.columns] = simplex.div(simplex.sum(axis=1), axis=0)
    return attach_draws(fit, draws.assign(**values))


def compute_average(fit, rows=ROWS, groups=True, **options):
    evaluator = Evaluator.from_arguments(fit, rows, integrate_groups=groups, **options)
    return evaluator.predictions.compute(evaluator.quantity)


def get_draws(fit, label):
    return fit.as_draws_df()[[label]].to_numpy()


def compute_slope_variance(fit, prefix=""):
    intercept_sd = get_draws(fit, f"sd_g__{prefix}Intercept")
    slope_sd = get_draws(fit, f"sd_g__{prefix}x") * ROWS.x.to_numpy()
    correlation = get_draws(fit, f"cor_g__{prefix}Intercept__{prefix}x")
    return intercept_sd**2 + slope_sd**2 + 2 * correlation * intercept_sd * slope_sd


@pytest.mark.parametrize(
    ("response", "family", "compute_expected"),
    [
        ("y", "gaussian", lambda mean, variance: mean),
        ("count", "poisson", lambda mean, variance: np.exp(mean + variance / 2)),
        (
            "success",
            bernoulli("probit"),
            lambda mean, variance: special.ndtr(mean / np.sqrt(1 + variance)),
        ),
        ("y", "lognormal", lambda mean, variance: np.exp(mean + (variance + 0.5**2) / 2)),
    ],
)
def test_closed_forms_need_no_quadrature(response, family, compute_expected, monkeypatch):
    monkeypatch.delattr(population_average, "integrate_normal")
    fit = build_fit(f"{response} ~ x + (x | g) + (1 | h)", family, sigma=0.5)
    variance = compute_slope_variance(fit) + get_draws(fit, "sd_h__Intercept") ** 2
    expected = compute_expected(fit.posterior_linpred(newdata=ROWS, re_formula="~0"), variance)
    np.testing.assert_allclose(compute_average(fit, ROWS[["x"]]), expected, rtol=1e-12)


@pytest.mark.parametrize("sd", [0, 0.5, 3, 10])
def test_logit_average_equals_adaptive_integral(sd):
    fit = build_fit("success ~ x + (1 | g)", "bernoulli", sd_g__Intercept=sd)
    mean = fit.posterior_linpred(newdata=ROWS, re_formula="~0")
    expected, _ = integrate.quad_vec(
        lambda z: special.expit(mean + sd * z) * stats.norm.pdf(z), -9, 9
    )
    np.testing.assert_allclose(compute_average(fit), expected, rtol=2e-6)


def test_student_average_equals_adaptive_integral():
    fit = build_fit("success ~ x + (1 | gr(g, dist = 'student'))", "bernoulli")
    mean = fit.posterior_linpred(newdata=ROWS, re_formula="~0")
    sd, df = get_draws(fit, "sd_g__Intercept"), get_draws(fit, "df_g")
    expected, _ = integrate.quad_vec(
        lambda t: special.expit(mean + sd * t) * stats.t.pdf(t, df), -np.inf, np.inf, epsrel=1e-5
    )
    np.testing.assert_allclose(compute_average(fit), expected, atol=1e-3)


def test_other_factors_stay_conditional():
    fit = build_fit("count ~ x + (x | g) + (1 | h)", "poisson")
    factor = np.exp(compute_slope_variance(fit) / 2)
    expected = fit.posterior_epred(ROWS, re_formula="~(1 | h)") * factor
    np.testing.assert_allclose(compute_average(fit, groups=["g"]), expected)
    expected = fit.posterior_epred(ROWS, re_formula="~0") * factor
    np.testing.assert_allclose(compute_average(fit, groups="g", re_formula="~0"), expected)
    np.testing.assert_array_equal(compute_average(fit, groups=False), fit.posterior_epred(ROWS))


def test_training_rows_are_evaluated_in_chunks(monkeypatch):
    fit = build_fit("success ~ x + (x | g)", "bernoulli")
    expected = compute_average(fit, None)
    monkeypatch.setattr("formulastan.prediction.predictions._CHUNK_SIZE", 1)
    actual = compute_average(fit, pd.concat([DATA] * 3))
    np.testing.assert_allclose(actual, np.tile(expected, 3), rtol=1e-5)


NONLINEAR = bf("y ~ a * inv_logit(b * x)", a="~ 1 + (1 | p | g)", b="~ 1 + (1 | p | g)", nl=True)
SIMULATED_MODELS = {
    "hurdle": (bf("count ~ x + (x | p | g)", hu="~ (1 | p | g)"), "hurdle_poisson"),
    "singular": (bf("count ~ (0 + x | p | g)", zi="~ (1 | p | g)"), "zero_inflated_poisson"),
    "categorical": ("rating ~ x + (1 | p | g)", "categorical"),
    "three_dimensions": ("h ~ x + (1 | p | g)", "categorical"),
    "four_dimensions": ("count ~ x + (1 | g)", "categorical"),
    "ordinal": ("rating ~ x + (x || g) + (1 | h)", "cumulative"),
    "category_specific": ("rating ~ x + (cs(1) | g)", "acat"),
    "monotonic": ("success ~ mo(dose) + (mo(dose) | g)", "bernoulli"),
    "strata": ("count ~ x + (1 | gr(g, by = stratum))", "poisson"),
    "membership": ("count ~ x + (1 | mm(g, h))", "poisson"),
    "student": ("success ~ x + (x | gr(g, dist = 'student')) + (1 | h)", "bernoulli"),
    "nonlinear": (NONLINEAR, "gaussian"),
    "multivariate": (
        mvbf(
            bf("count ~ x + (1 | p | g)", family="poisson"),
            bf("success ~ x + (1 | p | g)", family="bernoulli"),
        ),
        None,
    ),
}


@pytest.mark.parametrize("name", SIMULATED_MODELS)
def test_average_equals_simulation_of_new_levels(name):
    formula, family = SIMULATED_MODELS[name]
    prior = (
        [set_prior("normal(0, 1)", nlpar=nlpar) for nlpar in "ab"] if name == "nonlinear" else None
    )
    fit, simulation_count = build_fit(formula, family, prior), 40_000
    rows = ROWS.assign(g=ROWS.g + 100, h=ROWS.h + 100)
    simulated = fit.posterior_epred(
        rows,
        draw_ids=[1] * simulation_count,
        allow_new_levels=True,
        sample_new_levels="gaussian",
        seed=1,
    )
    expected, error = simulated.mean(axis=0), simulated.std(axis=0) / np.sqrt(simulation_count)
    assert (np.abs(compute_average(fit, rows)[0] - expected) < 4.5 * error + 1e-12).all()
    median_group = fit.posterior_epred(rows, re_formula="~0")[0]
    assert (np.abs(median_group - expected) > 9 * error).any()


def test_distributional_parameter_is_averaged():
    fit = build_fit(bf("y ~ x", sigma="~ x + (x | g)"), "gaussian")
    expected = fit.posterior_epred(ROWS, re_formula="~0", dpar="sigma")
    expected *= np.exp(compute_slope_variance(fit, "sigma_") / 2)
    np.testing.assert_allclose(compute_average(fit, dpar="sigma"), expected)
    np.testing.assert_allclose(compute_average(fit), fit.posterior_epred(ROWS))


@pytest.mark.parametrize(
    ("formula", "family", "groups", "error", "message"),
    [
        ("y ~ (1 | g)", "gaussian", ["x"], ArgumentError, "'x' is not a known grouping factor"),
        ("y ~ (1 | g)", "gaussian", 1, ArgumentError, "must be True, False or names"),
        ("y ~ (1 | g) + ar()", "gaussian", True, UnsupportedError, "residuals of other rows"),
        ("count ~ (1 | gr(g, dist = 'student'))", "poisson", True, ArgumentError, "Student-t"),
        ("y ~ (1 | g)", "inverse_gaussian", True, ArgumentError, "link is unbounded"),
        (bf("y ~ 1", sigma="~ (1 | g)"), "lognormal", True, ArgumentError, "infinite mean"),
        (
            bf("y ~ exp(a)", a="~ 0 + (1 | gr(g, dist = 'student'))", nl=True),
            "gaussian",
            True,
            UnsupportedError,
            "Student-t effects on the non-linear parameter 'a'",
        ),
        (
            bf("y ~ a * x", a=param("exponential(1)", per="g"), nl=True),
            "gaussian",
            True,
            UnsupportedError,
            r"param\(per='g'\)",
        ),
    ],
)
def test_undefined_average_is_rejected(formula, family, groups, error, message):
    with pytest.raises(error, match=message):
        compute_average(build_fit(formula, family), groups=groups)


def test_divergent_quadrature_warns():
    with pytest.warns(FormulastanWarning, match="did not converge"):
        integrate_normal(lambda node: np.array([[1 / abs(node[0])]]), 1)


def test_link_scale_is_unchanged_and_response_draws_are_rejected():
    fit = build_fit("success ~ x + (x | g)", "bernoulli")
    expected = fit.posterior_linpred(newdata=ROWS, re_formula="~0")
    np.testing.assert_array_equal(compute_average(fit, type="link"), expected)
    with pytest.raises(ArgumentError, match="integrate_groups averages its mean"):
        compute_average(fit, type="prediction")


def test_estimand_functions_average_over_groups():
    fit = build_fit("count ~ x + (x | g)", "poisson")
    slope_sd = get_draws(fit, "sd_g__x")
    covariance = (
        get_draws(fit, "cor_g__Intercept__x") * get_draws(fit, "sd_g__Intercept") * slope_sd
    )
    means = fit.posterior_epred(ROWS, re_formula="~0") * np.exp(compute_slope_variance(fit) / 2)
    derivatives = means * (get_draws(fit, "b_x") + covariance + slope_sd**2 * ROWS.x.to_numpy())
    average = avg_predictions(fit, ROWS[["x"]], integrate_groups=True)
    np.testing.assert_allclose(average.draws[:, 0], means.mean(axis=1))
    actual = slopes(fit, ROWS[["x"]], "x", integrate_groups=True)
    np.testing.assert_allclose(actual.draws, derivatives, rtol=1e-5)


def test_correlated_residuals_do_not_change_the_average():
    fit = build_fit("y ~ x + (1 | g) + cosy(gr = h)", gaussian("log"))
    expected = fit.posterior_epred(ROWS, re_formula="~0")
    expected *= np.exp(get_draws(fit, "sd_g__Intercept") ** 2 / 2)
    np.testing.assert_allclose(compute_average(fit), expected)
