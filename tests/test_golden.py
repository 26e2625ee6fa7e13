"""Golden tests of the generated Stan code. `--update-golden` rewrites the golden files."""

import pytest

from examples.steals import PUBLISHED_FORMULA
from formulastan import brm, set_prior, stanvar, threading
from formulastan.compiler.pipeline import compile_optimized
from formulastan.simulators import simulate_steals
from tests.autocor_models import build_empty_fit
from tests.category_models import CATEGORY_CASES
from tests.golden_files import assert_matches_golden
from tests.models import CASES, DATA

MODELS = CASES | CATEGORY_CASES
THREADED = {
    "rescor": threading(2),
    "mixture": threading(2),
    "nonlinear": threading(2),
    "steals_ordinary": threading(2),
    "custom_family": threading(2),
    "specific": threading(2),
    "categorical": threading(2),
    "hurdle": threading(2, static=True),
    "distributional": threading(3),
    "cumulative_disc": threading(2),
    "beta_binomial": threading(2),
}


@pytest.mark.parametrize("form", ["reference", "optimized"])
@pytest.mark.parametrize(
    ("name", "threads"), [*((name, None) for name in MODELS), *THREADED.items()]
)
def test_stan_code_matches_golden_file(name, threads, form, request):
    assert_fit_matches_golden(MODELS[name].brm(empty=True, threads=threads), name, form, request)


@pytest.mark.parametrize("form", ["reference", "optimized"])
@pytest.mark.parametrize("threads", [None, threading(2)])
def test_published_steals_model_matches_golden_file(threads, form, request):
    fit = brm(PUBLISHED_FORMULA, simulate_steals(300), empty=True, threads=threads)
    assert_fit_matches_golden(fit, "steals_published", form, request)


@pytest.mark.parametrize("threads", [None, threading(2)])
def test_stanvars_match_golden_file(threads, request):
    stanvars = [
        stanvar([1.0, 2.0], "widths"),
        stanvar(scode="real twice(real x) { return 2 * x; }", block="functions"),
        stanvar(scode="real y_mean = mean(Y);", block="tdata"),
        stanvar(scode="real<lower=0> tau;", block="parameters"),
        stanvar(scode="real tau2 = twice(tau);", block="tparameters"),
        stanvar(scode="b[1] ~ normal(0, widths[2]);", block="model", position="end"),
        None if threads else stanvar(scode="mu += y_mean;", block="likelihood"),
        stanvar(scode="real ratio = b[1] / sigma;", block="genquant"),
    ]
    priors = set_prior("normal(0, tau2)") + set_prior("tau ~ exponential(1)", check=False)
    fit = brm("y ~ x", DATA, prior=priors, stanvars=stanvars, empty=True, threads=threads)
    assert_fit_matches_golden(fit, "stanvars", "reference", request)


@pytest.mark.parametrize(
    ("name", "formula", "family"),
    [
        ("arma", "y ~ arma(t, g, p = 2, q = 2)", "gaussian"),
        ("stationary", "y ~ arma(t, g, cov = TRUE) + car(A, g)", "student"),
        ("cosy", "y ~ cosy(t, g)", "gaussian"),
        ("unstr", "y ~ unstr(t, g)", "gaussian"),
        ("latent", "k ~ ar(t, g, cov = TRUE) + car(A, g, 'bym2')", "poisson"),
        ("sar", "y ~ sar(W)", "gaussian"),
        ("fcor", "y ~ fcor(V)", "student"),
    ],
)
def test_autocorrelation_matches_golden_file(name, formula, family, request):
    assert_matches_golden(
        build_empty_fit(formula, family).stancode(), f"autocor_{name}.reference.stan", request
    )


def assert_fit_matches_golden(fit, name, form, request):
    if form == "reference":
        code = fit.stancode()
    else:
        code = "\n".join(program.code for program in compile_optimized(fit.model, fit.options))
    assert_matches_golden(
        code, f"{name}.{form}{'.threads' if fit.options.threading else ''}.stan", request
    )
