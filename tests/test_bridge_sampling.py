"""Bridge sampling: marginal likelihoods against exact values and against brms."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

from formulastan import bf, brm, set_prior, threading
from formulastan.comparison.bridge import run_bridge_sampler
from formulastan.comparison.ranking import bayes_factor, model_weights, post_prob
from formulastan.errors import ArgumentError, DataError, FormulastanWarning, PriorError
from formulastan.inference.log_density import LogDensity
from tests.comparison_models import BRMS_RESULTS, DATA, SLOPE_PRIOR, load_brms_fit, sample_model

pytestmark = pytest.mark.filterwarnings("ignore::formulastan.errors.FormulastanWarning")

SAMPLER_OPTIONS = {"chains": 2, "seed": 1, "refresh": 0}


def compute_normal_log_evidence(covariance):
    return stats.multivariate_normal(cov=covariance).logpdf(DATA.y)


@pytest.mark.parametrize("method", ["normal", "warp3"])
def test_logml_matches_conjugate_regression(method):
    formula = bf("y ~ 0 + Intercept + x", sigma=1.5)
    fit = brm(
        formula,
        DATA,
        prior=SLOPE_PRIOR,
        normalize=False,
        threads=threading(2, grainsize=10),
        **SAMPLER_OPTIONS,
    )
    result = fit.bridge_sampler(method=method, seed=1)
    exact = compute_normal_log_evidence(1.5**2 * np.eye(len(DATA)) + 1 + np.outer(DATA.x, DATA.x))
    assert abs(result.logml - exact) < 4 * result.error < 0.02


def test_logml_matches_quadrature_over_group_sd():
    prior = SLOPE_PRIOR + set_prior("normal(0, 1)", class_="sd")
    fit = brm(bf("y ~ 0 + Intercept + (1 | g)", sigma=1), DATA, prior=prior, **SAMPLER_OPTIONS)
    same_group = DATA.g.to_numpy()[:, None] == DATA.g.to_numpy()

    def compute_joint_density(sd):
        return stats.halfnorm.pdf(sd) * np.exp(
            compute_normal_log_evidence(np.eye(40) + 1 + sd**2 * same_group)
        )

    exact = np.log(integrate.quad(compute_joint_density, 0, 10, epsabs=0)[0])
    result = fit.bridge_sampler(seed=1)
    assert abs(result.logml - exact) < 4 * result.error < 0.15


def test_reported_error_matches_sd_between_runs():
    fit, rng = (
        brm("count ~ 0 + Intercept", DATA, "poisson", SLOPE_PRIOR, empty=True),
        np.random.default_rng(0),
    )
    grid = np.linspace(0, 2, 4001)
    density = stats.norm.pdf(grid) * stats.poisson.pmf(DATA[["count"]], np.exp(grid)).prod(axis=0)
    exact = np.log(integrate.trapezoid(density, grid))
    runs = [
        fit.with_draws({"b_Intercept": rng.choice(grid, 200, p=density / density.sum())})
        for _ in range(25)
    ]
    results = [run.bridge_sampler(seed=seed) for seed, run in enumerate(runs)]
    assert (
        0.6
        < np.sqrt(np.mean([((result.logml - exact) / result.error) ** 2 for result in results]))
        < 1.6
    )


@pytest.mark.parametrize(
    ("formula", "family", "priors"),
    [
        ("y ~ x + (x + z | g)", "gaussian", [set_prior("lkj(2)", class_="cor")]),
        ("y ~ s(x, k = 4) + (x | g)", "gaussian", []),
        (
            "y ~ x + z",
            "gaussian",
            [set_prior("constant(1)", coef="x"), set_prior("", class_="sigma", lb=1, ub=9)],
        ),
        ("rank ~ x", "cumulative", []),
        ("rank ~ x", "cumulative", [set_prior("normal(2, 1)", class_="Intercept", coef=1)]),
        ("rank ~ x", "cumulative", [set_prior("constant(1)", class_="Intercept", coef=2)]),
    ],
)
def test_every_prior_integrates_to_one(formula, family, priors):
    fit = brm(formula, DATA, family, [SLOPE_PRIOR, *priors], sample_prior="only", **SAMPLER_OPTIONS)
    result = run_bridge_sampler(fit, "normal", np.random.default_rng(1))
    assert abs(result.logml) < 4 * result.error < 0.2


@pytest.mark.parametrize(
    ("name", "threshold_count"), [("gaussian", 0), ("count", 0), ("ordinal", 3), ("hurdle", 3)]
)
def test_logml_matches_brms_after_normalizing_ordered_prior(name, threshold_count):
    result = sample_model(name).bridge_sampler(seed=1)
    expected = BRMS_RESULTS["models"][name]["logml"] + math.log(math.factorial(threshold_count))
    assert abs(result.logml - expected) < 5 * result.error < 0.35


def test_bayes_factors_and_posterior_probabilities():
    fit, alternative = (
        sample_model(name).add_criterion("marglik", seed=1) for name in ("count", "rival")
    )
    log_factor = BRMS_RESULTS["models"]["count"]["logml"] - BRMS_RESULTS["models"]["rival"]["logml"]
    assert bayes_factor(fit, alternative, log=True) == pytest.approx(log_factor, abs=0.02)
    factor = bayes_factor(fit, alternative.bridge_sampler())
    assert_allclose(
        model_weights(fit, alternative, weights="bma"), np.array([factor, 1]) / (factor + 1)
    )
    assert_allclose(
        post_prob(fit, alternative, prior_prob=[0.2, 0.8]), BRMS_RESULTS["post_prob"], rtol=0.02
    )
    with pytest.raises(DataError, match="different responses"):
        bayes_factor(fit.bridge_sampler(), sample_model("ordinal"))


def test_large_monte_carlo_error_warns():
    fit = brm(
        "y ~ x + (x | id)",
        DATA.assign(id=range(40)),
        prior=SLOPE_PRIOR,
        iter=250,
        warmup=150,
        **SAMPLER_OPTIONS,
    )
    with pytest.warns(FormulastanWarning, match="Monte Carlo error"):
        fit.bridge_sampler(seed=1)


def test_bridge_sampler_rejects_unsuitable_fits():
    draws = sample_model("count").as_draws_df()
    with pytest.raises(PriorError, match="flat"):
        brm("count ~ x", DATA, "poisson", empty=True).with_draws(draws).bridge_sampler()
    prior_only_fit = brm("count ~ x", DATA, "poisson", SLOPE_PRIOR, sample_prior="only", empty=True)
    with pytest.raises(ArgumentError, match="from the prior"):
        prior_only_fit.with_draws(draws).bridge_sampler()
    with pytest.raises(ArgumentError, match="too few"):
        sample_model("count").with_draws(draws.head(20)).bridge_sampler()
    with pytest.raises(DataError, match="no 'Intercept'"):
        load_brms_fit("count").bridge_sampler()


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ x + (x | g)", "gaussian"),
        ("y ~ gp(x, k = 4) + s(x, k = 4)", "student"),
        ("mvbind(y, x) ~ 1", "gaussian"),
    ],
)
def test_unconstrain_inverts_constrain(formula, family):
    rng = np.random.default_rng(0)
    data = {"y": rng.normal(size=30), "x": rng.normal(size=30), "g": np.arange(30) % 3}
    fit = brm(formula, data, family, empty=True)
    density = LogDensity(fit.model, fit.options)
    points = rng.uniform(-1, 1, (3, density.dimension))
    assert_allclose(density.unconstrain(density.constrain(points)), points, atol=1e-9)
    step = 1e-6 * np.eye(density.dimension)
    upper, lower = (density.log_prob_grad(points[0] + offset)[0] for offset in (step, -step))
    assert_allclose(density.log_prob_grad(points)[1][0], (upper - lower) / 2e-6, atol=1e-4)
