"""Sampled posteriors compared with exact posteriors, and the sampler arguments."""

import subprocess
import sys
from signal import SIGINT

import numpy as np
import psutil
import pytest
from scipy import stats

import formulastan as fs
from formulastan import bf, brm, set_prior, threading
from formulastan.backends.compile_cache import load_compiled_model
from formulastan.backends.subprocess_runner import is_alive
from formulastan.compiler.pipeline import compile_optimized, compile_reference
from formulastan.intervals import Interval
from formulastan.priors.prior import Prior
from formulastan.priors.scope import PriorScope
from tests.models import CASES, DATA
from tests.stan_evaluator import StanEvaluator

BACKENDS = ["stanli", pytest.param("cmdstanpy", marks=pytest.mark.cmdstan)]
SHORT_RUN_OPTIONS = {"iter": 100, "refresh": 0}
pytestmark = pytest.mark.filterwarnings("ignore::formulastan.FormulastanWarning")


def fit_conjugate_model(**options):
    """Fit a linear mixed model with fixed scales, whose posterior is exactly normal."""
    priors = set_prior("normal(0, 2)") + set_prior("constant(0.5)", class_="sd")
    formula = bf("y ~ 0 + Intercept + x + (1 | few) + (1 | many)", sigma=1.2)
    return brm(formula, DATA, prior=priors, **{"seed": 1, "refresh": 0, **options})


@pytest.mark.parametrize("backend", BACKENDS)
def test_sampled_posterior_matches_conjugate_posterior(backend):
    draws = fit_conjugate_model(backend=backend, threads=2).as_draws_df().filter(regex="^[br]_")
    design = np.column_stack([np.ones(280), DATA.x, np.eye(4)[DATA.few], np.eye(64)[DATA.many]])
    covariance = np.linalg.inv(design.T @ design / 1.2**2 + np.diag([1 / 4] * 2 + [4] * 68))
    mean, sd = covariance @ design.T @ DATA.y / 1.2**2, np.sqrt(covariance.diagonal())
    assert np.abs((draws.mean() - mean) / sd).max() < 0.07
    assert np.abs(draws.std() / sd - 1).max() < 0.07


@pytest.mark.parametrize("backend", BACKENDS)
def test_draws_depend_on_the_seed_and_not_on_the_cores(backend):
    one_core, two_cores, other_seed = (
        fit_conjugate_model(
            backend=backend, threads=threading(2, static=True), cores=c, seed=s, **SHORT_RUN_OPTIONS
        )
        for c, s in ((1, 1), (2, 1), (2, 2))
    )
    assert one_core.as_draws_df().equals(two_cores.as_draws_df())
    assert not one_core.as_draws_df().equals(other_seed.as_draws_df())


@pytest.mark.parametrize("backend", BACKENDS)
def test_sampler_arguments_are_passed_to_backend(backend, capfd):
    control = {"max_treedepth": 2, "adapt_engaged": False, "step_size": 0.01, "metric": "dense_e"}
    options = {"chains": 3, "iter": 60, "warmup": 20, "thin": 4, "control": control, "refresh": 5}
    fit = fit_conjugate_model(backend=backend, threads=2, **options)
    (program,) = fit.programs
    assert fit.as_draws_df().groupby(".chain").size().tolist() == [10] * 3
    assert program.statistics["treedepth__"].max() == 2
    assert program.statistics["stepsize__"] == pytest.approx(0.01)
    captured = capfd.readouterr()
    assert "180/180" in captured.err and not captured.out


def test_silent_2_prints_nothing(capfd):
    fit_conjugate_model(silent=2, refresh=None, iter=100)
    assert capfd.readouterr() == ("", "")


def test_initial_values_are_used():
    control = {"adapt_engaged": False, "step_size": 1e-12, "max_treedepth": 1}
    initial_values = [{"b": [7.0]}, {"b": [-3.0], "sigma": 2}]
    fit = brm(
        "y ~ x", DATA, init=initial_values, chains=2, iter=1, warmup=0, control=control, refresh=0
    )
    assert fit.as_draws_df().b_x.tolist() == pytest.approx([7, -3])


def test_independent_submodels_have_uncorrelated_draws():
    data = DATA.assign(code=DATA.code.clip(upper=2))
    draws = brm(
        bf("code ~ 1", hu="~ 1"), data, "hurdle_cumulative", seed=1, refresh=0
    ).as_draws_df()
    assert abs(draws["b_Intercept[1]"].corr(draws.b_hu_Intercept)) < 0.08


def test_constant_hurdle_probability_is_used_in_predictions():
    fit = brm(bf("code ~ x", hu=0.2), DATA, "hurdle_cumulative", seed=1, **SHORT_RUN_OPTIONS)
    assert fit.posterior_epred()[..., 0] == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("yes ~ z", fs.bernoulli("identity")),
        ("k | trials(n) ~ x", fs.binomial("log")),
        ("count ~ x + (1 | few)", fs.poisson("identity")),
        ("y ~ z", fs.gaussian("inverse")),
        (bf("y ~ x", sigma="~ z"), fs.gaussian(link_sigma="identity")),
    ],
)
def test_unconstrained_links_are_initialized_inside_support(formula, family):
    summary = brm(formula, DATA, family, seed=1, refresh=0).summary()
    assert summary.fixed.Rhat.max() < 1.02


def test_sample_prior_only_and_yes_match_exact_priors():
    priors = [
        set_prior("normal(1, 2)", lb=0),
        set_prior("gamma(3, 2)", class_="sd"),
        set_prior("lkj(2)", class_="cor"),
    ]
    prior_only, with_prior_draws = (
        brm(
            "y ~ x + (x + z | few)", DATA, prior=priors, sample_prior=mode, seed=1, refresh=0
        ).as_draws_df()
        for mode in ("only", "yes")
    )
    for exact, sampled, drawn in (
        (stats.truncnorm(-0.5, np.inf, 1, 2), prior_only.b_x, with_prior_draws.prior_b),
        (stats.gamma(3, scale=0.5), prior_only.sd_few__z, with_prior_draws.prior_sd_few),
        (stats.beta(2.5, 2.5, -1, 2), prior_only.cor_few__x__z, with_prior_draws.prior_cor_few),
    ):
        assert max(stats.kstest(sample, exact.cdf).statistic for sample in (sampled, drawn)) < 0.04


@pytest.mark.parametrize(
    "text",
    """
        normal(1,2) std_normal() student_t(4,1,2) cauchy(1,2) logistic(1,2)
        double_exponential(1,2) gumbel(1,2) skew_normal(1,2,3) exp_mod_normal(1,2,3)
        uniform(1,3) exponential(2) gamma(2,3) inv_gamma(2,3) lognormal(1,2) chi_square(3)
        inv_chi_square(3) scaled_inv_chi_square(3,2) weibull(2,3) frechet(2,3) rayleigh(2)
        pareto(2,3) pareto_type_2(1,2,3) beta(2,3) beta_proportion(0.3,5)
    """.split(),
)
def test_prior_density_matches_between_stan_and_scipy(text):
    fit = brm(
        bf("y ~ 0 + x", sigma=1),
        DATA,
        prior=set_prior(text, lb=0.1),
        sample_prior="only",
        empty=True,
    )
    evaluator = StanEvaluator(compile_reference(fit.model, fit.options))
    (values,), prior = (
        evaluator.compute_variables([[0.3]]),
        Prior.from_text(text, PriorScope(), Interval(0.1)),
    )
    log_jacobian = prior.bounds.compute_log_jacobian(values["b"])
    assert values["lprior"] == pytest.approx(
        prior.compute_log_density(values["b"]) - log_jacobian - prior.log_mass
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"control": {"adapt_engaged": False, "step_size": 30}}, "ended in a divergence"),
        ({"control": {"max_treedepth": 1}}, "cut short at the max_treedepth of 1"),
        (
            {"control": {"adapt_engaged": False, "step_size": 1e-5, "max_treedepth": 2}},
            "not converged",
        ),
        ({}, "worth only"),
    ],
)
def test_sampler_problems_appear_in_warnings_and_summary(options, message):
    with pytest.warns(fs.FormulastanWarning) as warnings:
        fit = brm("y ~ x", DATA, seed=1, **SHORT_RUN_OPTIONS, **options)
    assert any(
        message in str(warning.message) and warning.filename == __file__ for warning in warnings
    )
    assert message in " ".join(repr(fit).split())


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
@pytest.mark.parametrize("backend", BACKENDS)
def test_sigint_terminates_child_processes(backend):
    script = (
        "from tests.test_sampling import fit_conjugate_model\n"
        f"fit_conjugate_model(backend={backend!r}, threads=2, iter=10**7, thin=10**4, refresh=100)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE) as process:
        try:
            stderr = b""
            while b"warmup" not in stderr and process.poll() is None:
                stderr += process.stderr.read1()
            children = psutil.Process(process.pid).children(recursive=True)
            process.send_signal(SIGINT)
            assert b"KeyboardInterrupt" in process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert bool(children) == (backend == "cmdstanpy")
    assert not any(map(is_alive, children))


def test_missing_cmdstan_error_has_install_instructions(monkeypatch, tmp_path):
    monkeypatch.setenv("CMDSTAN", str(tmp_path))
    with pytest.raises(fs.EngineError, match="install_cmdstan"):
        brm("y ~ x", DATA, backend="cmdstanpy")


@pytest.mark.cmdstan
@pytest.mark.parametrize(
    ("name", "form", "threads"),
    [
        ("hurdle_shared_id", "reference", None),
        ("distributional", "reference", threading(2)),
        ("hurdle", "optimized", threading(3, static=True)),
        ("correlated", "optimized", None),
        ("cumulative_disc", "optimized", None),
    ],
)
def test_backends_agree_on_density_and_gradient(name, form, threads):
    fit = CASES[name].brm(empty=True, threads=threads)
    reference_programs = [compile_reference(fit.model, fit.options)]
    for program in (
        reference_programs if form == "reference" else compile_optimized(fit.model, fit.options)
    ):
        evaluator, cmdstan = StanEvaluator(program, threads=2), load_compiled_model(program.code)
        for seed in range(3):
            point = evaluator.draw_point(seed)
            (variables,) = evaluator.compute_variables([point])
            values = {
                variable.name: variables[variable.name]
                for variable in program.unconstrained_variables
            }
            reference = cmdstan.log_prob(values, program.data, sig_figs=17).to_numpy()[0]
            density, gradient = evaluator.stan.log_prob_grad(point)
            assert reference == pytest.approx([density, *gradient], rel=1e-8, abs=1e-8)


FUNNEL_DATA = {"y": [0.1, -0.3, 0.2, 0.4, -0.2, 0.0], "g": [1, 2, 3, 1, 2, 3]}


@pytest.mark.filterwarnings("ignore::formulastan.FormulastanWarning")
def test_divergences_increase_adapt_delta_unless_set_explicitly():
    options = {"seed": 1, "refresh": 0, "reformulate": False}
    explicit = brm("y ~ (1 | g)", FUNNEL_DATA, control={"adapt_delta": 0.8}, **options).programs[0]
    automatic = brm("y ~ (1 | g)", FUNNEL_DATA, **options).programs[0]
    assert explicit.adapt_delta == 0.8 < automatic.adapt_delta
    assert automatic.statistics["divergent__"].sum() < explicit.statistics["divergent__"].sum() / 2


def test_tuning_reports_passes_and_reformulate_false_disables_them():
    optimized, reference = (
        CASES["hurdle"].brm(chains=1, iter=600, seed=1, reformulate=enabled)
        for enabled in (True, False)
    )
    assert "2 independent blocks" in optimized.tuning()
    assert "block-diagonal whitening: 'r_many'" in optimized.tuning()
    assert [program.code for program in reference.programs] == [reference.stancode()]
    assert "whitening" not in reference.tuning()


def test_invalid_initial_values_fall_back_to_default_parameterization(monkeypatch):
    initial_values = {"z_1": np.full(2, 1e300), "sigma": 1.0}
    monkeypatch.setattr(
        "formulastan.compiler.codegen.program.Program.draw_initial_values",
        lambda *_: initial_values,
    )
    fit = brm("y ~ x", DATA, seed=1, refresh=0)
    assert "default parameterization" in fit.tuning()
    assert fit.fixef().Estimate["x"] == pytest.approx(np.polyfit(DATA.x, DATA.y, 1)[0], abs=0.02)
