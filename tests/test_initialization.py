"""Every model gets initial values with a finite density and gradient."""

import numpy as np
import pandas as pd
import pytest

import formulastan as fs
from formulastan import bf, brm, set_prior
from formulastan.backends.stanli_backend import build_model
from formulastan.inference.planning import InferenceRequest, plan_tasks
from tests.random_models import RandomModel

pytestmark = pytest.mark.filterwarnings("ignore::formulastan.FormulastanWarning")

RNG = np.random.default_rng(0)
X = RNG.normal(size=600)
DATA = pd.DataFrame(
    {
        "x": X,
        "g": np.arange(600) % 30,
        "rank": pd.qcut(X + RNG.normal(size=600), 60, labels=False) + 1,
        "count": RNG.poisson(20 + 3 * X),
        "yes": RNG.random(600) < 0.5 + 0.1 * X,
        "size": RNG.gamma(5, 4 + X / 2),
    }
)


def assert_initial_values_are_finite(fit):
    for task in plan_tasks(InferenceRequest(fit.model, fit.options, fit.settings)):
        stan_model = build_model(task.sampler_request.code, task.sampler_request.data)
        if not task.sampler_request.inits:  # Stan draws them, and raises an error if it finds none.
            stan_model.sample(warmup=0, samples=1, max_depth=1, refresh=0, parallel_chains=1)
        for initial_values in task.sampler_request.inits:
            log_density, gradient = stan_model.log_prob_grad(stan_model.unconstrain(initial_values))
            assert np.isfinite([log_density, *gradient]).all()


@pytest.mark.parametrize("link", ["logit", "probit", "probit_approx", "cloglog"])
@pytest.mark.parametrize("family", [fs.cumulative, fs.sratio, fs.cratio, fs.acat])
def test_initial_values_are_finite_with_many_thresholds(family, link):
    assert_initial_values_are_finite(brm("rank ~ x", DATA[:300], family(link), seed=1, empty=True))


@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        ("rank ~ x + (1 | g)", fs.cumulative("probit", threshold="equidistant"), {}),
        ("rank ~ x", fs.cumulative("cloglog", threshold="sum_to_zero"), {}),
        ("rank ~ x", fs.hurdle_cumulative("probit"), {}),
        ("rank ~ cs(x)", fs.cumulative("probit"), {}),
        (bf("rank ~ x", "disc ~ 0 + x"), fs.cumulative("probit"), {}),
        ("rank ~ x", fs.cumulative("probit"), {"init": {"b": [0.5]}}),
        ("rank ~ x", fs.cumulative("probit"), {"init": 0}),
        (
            "rank ~ x",
            fs.cumulative("probit"),
            {"prior": set_prior("constant(0)", "Intercept", coef="30")},
        ),
        ("count ~ x + (x | g)", fs.poisson("identity"), {}),
        ("yes ~ x + (1 | g)", fs.bernoulli("identity"), {}),
        ("yes ~ x + (1 | g)", fs.bernoulli("log"), {}),
        ("yes ~ 0 + factor(g)", fs.bernoulli("identity"), {}),
        ("size ~ x + (1 | g)", fs.Gamma("inverse"), {}),
        ("size ~ s(x)", fs.Gamma("identity"), {}),
        ("count ~ x", fs.poisson("identity"), {"prior": set_prior("normal(0, 1)", lb=0, ub=5)}),
        ("count ~ I(1000 * x)", "poisson", {}),
        (
            bf("size ~ log(x + a)", "a ~ 1", nl=True),
            "gaussian",
            {"prior": set_prior("normal(0, 10)", nlpar="a")},
        ),
    ],
)
@pytest.mark.parametrize("reformulate", [True, False])
def test_initial_values_are_finite_with_restricted_support(formula, family, options, reformulate):
    fit = brm(formula, DATA, family, seed=1, empty=True, reformulate=reformulate, **options)
    assert_initial_values_are_finite(fit)


def test_proposals_of_zero_density_are_replaced():
    # With this model's wide scales, a fifth of the proposals overflow in the beta density.
    assert_initial_values_are_finite(RandomModel(47).brm(empty=True, seed=0, chains=20))


def test_sixty_probit_categories_recover_slope():
    fit = brm("rank ~ x", DATA, fs.cumulative("probit"), chains=1, iter=300, seed=1, refresh=0)
    assert fit.fixef().loc["x", "Estimate"] == pytest.approx(1, abs=0.15)
