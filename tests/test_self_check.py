"""The self-check raises for a wrong likelihood or gradient, and for nothing else."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import formulastan as fs
from formulastan import bf, brm, set_prior, stanvar
from formulastan.backends import get_backend, stanli_backend, stanli_defects
from formulastan.backends.stanli_compiler import compile_program
from formulastan.inference import planning, self_check
from formulastan.inference.marginalized_missing import marginalize_missing_responses
from formulastan.inference.self_check import check_backend
from tests import autocor_models
from tests.category_models import CATEGORY_CASES
from tests.models import CASES
from tests.random_models import RandomModel

pytestmark = pytest.mark.filterwarnings("ignore::formulastan.FormulastanWarning")

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {"x": RNG.normal(size=120), "g": np.arange(120) % 6, "w": RNG.uniform(0, 2, 120)}
)
DATA = DATA.assign(
    y=DATA.x + RNG.normal(size=120),
    count=RNG.poisson(np.exp(1 + 0.3 * DATA.x)),
    time=RNG.gamma(3, np.exp(0.2 * DATA.x)),
    status=RNG.choice([-1, 0, 1], 120),
    share=0.5 + 1e-6 * RNG.normal(size=120),
    gappy=lambda data: data.y.where(data.index % 7 > 0),
)
OPTIONS = {"chains": 2, "seed": 1, "refresh": 0}
BACKENDS = ["stanli", pytest.param("cmdstanpy", marks=pytest.mark.cmdstan)]


def plan_tasks(fit):
    model = marginalize_missing_responses(fit.model)
    return planning.plan_tasks(planning.InferenceRequest(model, fit.options, fit.settings))


def check_task(task, **changes):
    backend = get_backend(task.request.settings.backend)
    check_backend(
        task.request.model, task.program, backend, replace(task.sampler_request, **changes)
    )


def assert_passes_and_detects_an_error(fit):
    """Assert that the check passes, and that it fails once NumPy's total is multiplied by 1.5."""
    compute_total = self_check.NumpyLikelihood.compute_total
    for task in plan_tasks(fit):
        check_task(task)
        run = replace(task.sampler_request, chains=2, warmup=0, samples=1, refresh=0)
        control = replace(run.control, adapt_engaged=False, step_size=0.01, max_treedepth=1)
        probe = stanli_backend.probe(replace(run, control=control))
        with pytest.MonkeyPatch.context() as patch, np.errstate(all="ignore"):
            patch.setattr(
                self_check.NumpyLikelihood, "compute_total", lambda *x: 1.5 * compute_total(*x)
            )
            assert not self_check._passes_screen(task.request.model, task.program, probe)


@pytest.mark.parametrize("name", CASES | CATEGORY_CASES)
def test_correct_model_passes(name):
    assert_passes_and_detects_an_error((CASES | CATEGORY_CASES)[name].brm(empty=True, **OPTIONS))


@pytest.mark.parametrize("seed", range(12))
def test_random_model_passes(seed):
    try:
        tasks = plan_tasks(RandomModel(seed).brm(empty=True, **OPTIONS))
    except fs.FormulastanError as error:
        pytest.skip(f"rejected: {error.message}")
    for task in tasks:
        check_task(task)


@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        (bf("y ~ x", quantile=0.3), "asym_laplace", {}),
        ("time | cens(status) ~ x", "gamma", {}),
        ("y | cens(status) ~ x", "student", {}),
        ("count | trunc(ub = 30) + weights(w) ~ x", "negbinomial", {}),
        ("y | weights(w) ~ (1 | g)", "gaussian", {}),
        ("count ~ 1", "zero_inflated_poisson", {}),
        ("gappy | mi() ~ x", "gaussian", {}),
        ("y | mi(0.2 + w) ~ x", "gaussian", {}),
        (bf("time ~ mi(gappy)") + bf("gappy | mi() ~ x") + fs.set_rescor(True), "gaussian", {}),
        (bf("time ~ ar(p = 1)") + bf("y ~ x") + fs.set_rescor(True), "gaussian", {}),
        ("y ~ x", "gen_extreme_value", {}),
        ("y ~ x", "student", {"threads": 2}),
        ("y ~ x", "gaussian", {"stanvars": stanvar(block="model", scode="target += -5 * b .^ 2;")}),
    ],
)
def test_special_likelihood_passes(formula, family, options):
    assert_passes_and_detects_an_error(brm(formula, DATA, family, empty=True, **OPTIONS, **options))


@pytest.mark.parametrize("family", ["gaussian", "student"])
@pytest.mark.parametrize(
    "term", ["arma(t, g)", "ar(t, g, cov = TRUE)", "unstr(t, g)", "sar(W)", "fcor(V)"]
)
def test_autocorrelated_likelihood_passes(term, family):
    assert_passes_and_detects_an_error(
        autocor_models.build_empty_fit(f"y ~ x + {term}", family, **OPTIONS)
    )


@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        ("share ~ x", "beta", {"prior": set_prior("lognormal(26, 1)", class_="phi")}),
        ("count ~ x", "negbinomial", {"prior": set_prior("lognormal(28, 1)", class_="shape")}),
        ("I(1e9 + y) ~ x", "gaussian", {}),
        ("y ~ x", "gaussian", {"prior": set_prior("normal(0, 1)"), "sample_prior": "only"}),
        ("y ~ x", "gaussian", {"stanvars": stanvar(block="likelihood", scode="mu += 3;")}),
        (
            "y ~ x",
            "gaussian",
            {"stanvars": stanvar(block="model", position="end", scode="target += -target() / 2;")},
        ),
    ],
)
def test_rounding_and_terms_unknown_to_numpy_are_not_errors(formula, family, options, monkeypatch):
    monkeypatch.setattr(self_check, "_passes_screen", lambda *_: False)
    for task in plan_tasks(brm(formula, DATA, family, empty=True, **OPTIONS, **options)):
        check_task(task)


@pytest.mark.parametrize("backend", BACKENDS)
def test_wrong_likelihood_is_an_error(backend):
    (task,) = plan_tasks(
        brm("y ~ x", DATA, "student", backend=backend, threads=2, empty=True, **OPTIONS)
    )
    check_task(task)
    wrong_response = task.sampler_request.data["Y"] + 2.0 * (np.arange(len(DATA)) == 5)
    with pytest.raises(fs.EngineError, match=f"{backend}.*log likelihood deviates"):
        check_task(task, data=task.sampler_request.data | {"Y": wrong_response})


def test_wrong_gradient_stops_a_fit_before_sampling(monkeypatch):
    evaluate_points = stanli_backend._evaluate_points

    def halve_first_derivative(model, points):
        values, gradients = evaluate_points(model, points)
        gradients[:, 0] /= 2
        return values, gradients

    monkeypatch.setattr(stanli_backend, "_evaluate_points", halve_first_derivative)
    monkeypatch.setattr(
        stanli_backend, "_sample_in_process", lambda _: pytest.fail("Sampling began.")
    )
    with pytest.raises(fs.EngineError, match="its gradient gives"):
        brm("y ~ x + (1 | g)", DATA, **OPTIONS)


def test_real_miscompilation_is_caught_without_its_workaround(monkeypatch):
    code = """real band_lpdf(real y, real mu) {
      real scale = 1;
      if (mu > -100) scale = 3;
      return scale > 2 ? normal_lpdf(y | mu, 3) : normal_lpdf(y | mu, 1);
    }"""
    family, stanvars = fs.custom_family("band"), stanvar(block="functions", scode=code)
    fit = brm("y ~ 1", DATA[:20], family, stanvars=stanvars, empty=True, **OPTIONS)
    check_task(*plan_tasks(fit))
    monkeypatch.setattr(stanli_defects, "RULES", ())
    monkeypatch.setattr(stanli_backend, "_built_models", {})
    monkeypatch.setattr(stanli_backend, "compile_program", compile_program.__wrapped__)
    with pytest.raises(fs.EngineError, match="log likelihood deviates"):
        check_task(*plan_tasks(fit))


def test_vectorized_custom_density_with_dependent_rows_is_an_error():
    code = "real pooled_lpdf(vector y, vector mu) { return normal_lpdf(mean(y) | mean(mu), 1); }"
    family = fs.custom_family("pooled", loop=False)
    with pytest.raises(fs.EngineError, match="independent rows"):
        brm("y ~ 1", DATA[:20], family, stanvars=stanvar(block="functions", scode=code), **OPTIONS)


@pytest.mark.parametrize("backend", BACKENDS)
def test_zero_warmup_is_checked_and_sampled(backend):
    options = {"backend": backend, "threads": 2, "warmup": 0, "iter": 30}
    assert len(brm("y ~ x", DATA, "student", **options, **OPTIONS).as_draws_df()) == 60
