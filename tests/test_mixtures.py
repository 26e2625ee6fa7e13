"""Mixture families, compared with SciPy and with the true parameters of simulated data."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from formulastan import FormulastanError, bf, brm, brmsfamily, load, mixture, mvbf, set_prior
from formulastan.compiler.pipeline import compile_optimized
from formulastan.families.likelihoods.univariate import Univariate
from formulastan.families.registry import FAMILIES
from tests.stan_evaluator import evaluate_stan_log_lik

pytestmark = pytest.mark.filterwarnings("ignore::formulastan.FormulastanWarning")


def simulate_data(row_count=120):
    rng = np.random.default_rng(2)
    x, is_high = rng.normal(size=row_count), rng.random(row_count) < 0.3
    return pd.DataFrame(
        {
            "y": np.where(is_high, 9, 3) + 0.5 * x + rng.normal(0, 0.6, row_count),
            "k": rng.poisson(np.where(is_high, 9, 1)),
            "n": 25,
            "x": x,
            "w": rng.uniform(0.5, 2, row_count),
            "g": np.arange(row_count) % 5,
            "is_high": is_high,
        }
    )


DATA = simulate_data()
TWO_GAUSSIANS = mixture("gaussian", nmix=2)
MIXABLE_FAMILIES = [
    name
    for name, family in FAMILIES.items()
    if isinstance(family.likelihood, Univariate) and name != "cox"
]
FAST_OPTIONS = {"chains": 2, "iter": 400, "seed": 1, "refresh": 0}
MODELS = {
    "plain": ("y ~ x", TWO_GAUSSIANS),
    "families": ("y | weights(w) ~ x", mixture("student", "lognormal", ("gamma", "log"))),
    "counts": (bf("k ~ 1", "mu2 ~ x + (1 | g)"), mixture("poisson", "negbinomial")),
    "trials": ("k | trials(n) ~ x", mixture("binomial", "beta_binomial")),
    "exposed": ("k | rate(w) ~ x", mixture("poisson", "negbinomial")),
    "zeros": ("k ~ x", mixture("poisson", "zero_inflated_poisson", "hurdle_poisson")),
    "censored": ("y | cens(is_high) + trunc(lb = 0) ~ x", mixture("student", "weibull")),
    "errors": ("y | se(w, sigma = TRUE) ~ x", TWO_GAUSSIANS),
    "predicted": (bf("y ~ 1", "theta1 + theta3 ~ x", "sigma2 ~ x"), mixture("gaussian", nmix=3)),
    "constant": (bf("y ~ x", theta1=1, theta2=3, sigma1=2), TWO_GAUSSIANS),
    "tied": (bf("y ~ x", sigma2="sigma1"), TWO_GAUSSIANS),
    "responses": (mvbf("y ~ x", bf("w ~ 1", sigma1="sigma2")), TWO_GAUSSIANS),
}


@pytest.fixture(scope="module")
def fit():
    return brm("y ~ x", DATA, TWO_GAUSSIANS, **FAST_OPTIONS)


def build_fit_with_draws(name):
    formula, family = MODELS[name]
    return evaluate_stan_log_lik(brm(formula, DATA, family, empty=True))[1]


@pytest.mark.parametrize("threads", [None, 2])
@pytest.mark.parametrize("name", MODELS)
def test_stan_likelihood_equals_sum_of_log_lik(name, threads):
    formula, family = MODELS[name]
    stan_log_lik, fit = evaluate_stan_log_lik(
        brm(formula, DATA, family, threads=threads, empty=True)
    )
    np.testing.assert_allclose(fit.log_lik().sum(axis=1), stan_log_lik, rtol=1e-9)


@pytest.mark.parametrize("name", ["plain", "predicted", "constant", "tied"])
def test_densities_means_and_memberships_match_scipy(name):
    fit = build_fit_with_draws(name)
    component_numbers = range(1, len(fit.family.components) + 1)
    theta, mu, sigma = (
        np.stack([fit.posterior_epred(dpar=f"{dpar}{k}") for k in component_numbers], axis=-1)
        for dpar in ("theta", "mu", "sigma")
    )
    joint = theta * stats.norm(mu, sigma).pdf(DATA.y.to_numpy()[:, None])
    np.testing.assert_allclose(theta.sum(axis=-1), 1)
    np.testing.assert_allclose(np.exp(fit.log_lik()), joint.sum(axis=-1))
    np.testing.assert_allclose(fit.posterior_epred(), (theta * mu).sum(axis=-1))
    np.testing.assert_allclose(fit.pp_mixture(summary=False), joint / joint.sum(-1, keepdims=True))


def test_constant_equated_and_predicted_dpars_have_expected_values():
    np.testing.assert_allclose(
        build_fit_with_draws("constant").as_draws_df()[["theta1", "theta2"]][:1], [[0.25, 0.75]]
    )
    tied = build_fit_with_draws("tied").as_draws_df()
    assert tied["sigma1"].equals(tied["sigma2"])
    fit = build_fit_with_draws("predicted")
    odds = fit.posterior_epred(dpar="theta3") / fit.posterior_epred(dpar="theta2")
    np.testing.assert_allclose(fit.posterior_linpred(dpar="theta3"), np.log(odds))


def test_se_term_reports_each_sigma_as_zero():
    _, fit = evaluate_stan_log_lik(brm("y | se(w) ~ x", DATA, TWO_GAUSSIANS, empty=True))
    assert fit.summary().spec_pars.Estimate[["sigma1", "sigma2"]].tolist() == [0, 0]


def test_truncation_and_censoring_apply_per_component():
    _, fit = evaluate_stan_log_lik(
        brm("y | cens(is_high) + trunc(lb = 0) ~ 1", DATA, TWO_GAUSSIANS, empty=True)
    )
    draw, y = fit.as_draws_df().iloc[0], DATA.y.to_numpy()
    likelihood = 0
    for k in (1, 2):
        distribution = stats.norm(draw[f"b_mu{k}_Intercept"], draw[f"sigma{k}"])
        likelihood += (
            draw[f"theta{k}"]
            * np.where(DATA.is_high, distribution.sf(y), distribution.pdf(y))
            / distribution.sf(0)
        )
    np.testing.assert_allclose(fit.log_lik()[0], np.log(likelihood))


@pytest.mark.parametrize("name", MIXABLE_FAMILIES)
def test_every_univariate_family_can_be_mixed(name):
    family = FAMILIES[name]
    family = family("log") if family.main_dpar.link.name in ("inverse", "1/mu^2") else family
    data = {"y": np.linspace(0.2, 0.8, 12), "k": np.arange(12) % 2, "n": 3 + np.arange(12) % 2}
    terms = [
        term for term in ("trials(n)", "dec(k)") if term[:-3] in family.likelihood.dependencies
    ]
    lhs = " | ".join(["k" if family.likelihood.is_discrete else "y", *terms])
    stan_log_lik, fit = evaluate_stan_log_lik(
        brm(f"{lhs} ~ 1", data, mixture(family, nmix=2), empty=True)
    )
    np.testing.assert_allclose(fit.log_lik().sum(axis=1), stan_log_lik, rtol=1e-6)


def test_fit_recovers_components(fit):
    draws = fit.as_draws_df()
    assert (draws["Intercept_mu1"] < draws["Intercept_mu2"]).all()
    means = draws[["b_mu1_Intercept", "b_mu2_Intercept", "b_mu1_x", "theta2"]].mean()
    np.testing.assert_allclose(means, [3, 9, 0.5, DATA.is_high.mean()], atol=0.25)
    assert ((fit.pp_mixture()["P(K = 2 | Y)"]["Estimate"] > 0.5) == DATA.is_high).all()
    assert "mixture(gaussian, gaussian)" in repr(fit)


def test_draws_and_utilities_follow_the_mixture(fit):
    row = {"x": [0.0]}
    draws = fit.posterior_predict(pd.DataFrame({"x": np.zeros(50)}), seed=1)
    proportion = fit.as_draws_df()["theta2"].mean()
    assert (draws > 6).mean() == pytest.approx(proportion, abs=0.015)
    assert fit.expected_utility(lambda y, _: y > 6, row).mean() == pytest.approx(
        proportion, abs=0.005
    )


def draw_initial_values(family, prior=None):
    empty_fit = brm("y ~ x", DATA, family, prior, empty=True)
    (program,) = compile_optimized(empty_fit.model, empty_fit.options)
    return pd.DataFrame(
        [program.draw_initial_values(np.random.default_rng(seed), 2) for seed in range(20)]
    )


def test_initial_intercepts_are_separated_and_vary_by_chain():
    intercepts = np.stack(draw_initial_values(TWO_GAUSSIANS)["ordered_Intercept"])
    assert np.diff(intercepts).min() > 2
    assert intercepts[:, 1].std() > 0.2


def test_initial_component_order_is_random_unless_priors_differ():
    family = mixture("gaussian", "student")
    without_priors = draw_initial_values(family)
    assert 0 < (without_priors["Intercept_mu1"] > without_priors["Intercept_mu2"]).mean() < 1
    prior = set_prior("normal(9, 1)", "Intercept", dpar="mu1")
    with_priors = draw_initial_values(
        family, prior + set_prior("normal(3, 1)", "Intercept", dpar="mu2")
    )
    assert (with_priors["Intercept_mu1"] > with_priors["Intercept_mu2"]).all()


@pytest.mark.parametrize("name", ["families", "censored", "predicted", "constant", "responses"])
def test_mixture_round_trips_and_updates(name, tmp_path):
    fit = build_fit_with_draws(name)
    fit.save(tmp_path / "fit.zip")
    for copy in (load(tmp_path / "fit.zip"), pickle.loads(pickle.dumps(fit))):
        np.testing.assert_array_equal(copy.log_lik(), fit.log_lik())
        assert copy.update(newdata=DATA, empty=True).stancode() == fit.stancode()


def test_each_intercept_has_the_default_prior_of_its_link():
    family = mixture("gaussian", brmsfamily("gamma", "log"))
    table = brm(
        "y ~ 1", DATA.assign(y=np.linspace(1, 101, 120)), family, empty=True
    ).prior_summary()
    intercepts = table[table["class"] == "Intercept"]["prior"]
    assert intercepts.tolist() == ["student_t(3, 51, 37.4)", "student_t(3, 3.9, 2.5)"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mixture("gaussian"), "at least two"),
        (lambda: mixture("gaussian", "poisson"), "all counts or all continuous"),
        (lambda: brm("y ~ 1", DATA, mixture("cox", nmix=2)), "cox family is not supported"),
        (lambda: mixture("cumulative", nmix=2), "cumulative family is not supported"),
        (lambda: mixture("gaussian", nmix=[1, 2]), "nmix"),
        (lambda: brm(bf("y ~ 1", theta1=1), DATA, TWO_GAUSSIANS), "every mixing proportion"),
        (lambda: brm(bf("y ~ 1", "theta1 + theta2 ~ x"), DATA, TWO_GAUSSIANS), "all but one"),
        (lambda: brm(bf("y ~ 1", sigma2="mu1"), DATA, TWO_GAUSSIANS), "cannot be tied"),
        (lambda: brm(bf("y ~ 1", "sigma1 ~ x", sigma2="sigma1"), DATA, TWO_GAUSSIANS), "tied only"),
        (lambda: brm(bf("y ~ 1", sigma="x"), DATA), "only a mixture"),
        (lambda: brm("y ~ 0 + x", DATA, TWO_GAUSSIANS), "order='none'"),
        (lambda: brm("x ~ 1", DATA, mixture("gaussian", "lognormal")), "'x'"),
        (
            lambda: brm(bf("y ~ 1", theta2="~ x"), DATA, TWO_GAUSSIANS, set_prior("", "theta1")),
            "baseline",
        ),
        (
            lambda: evaluate_stan_log_lik(brm("y ~ 1", DATA, TWO_GAUSSIANS, empty=True))[
                1
            ].bridge_sampler(),
            "ordered mixtures",
        ),
        (lambda: build_fit_with_draws("plain").posterior_linpred(), "dpar='mu1'"),
        (
            lambda: evaluate_stan_log_lik(brm("y ~ 1", DATA, empty=True))[1].pp_mixture(),
            "not a mixture",
        ),
    ],
)
def test_invalid_mixture_raises(call, message):
    with pytest.raises(FormulastanError, match=message):
        call()
