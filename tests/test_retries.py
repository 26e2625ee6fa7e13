"""Adaptation settings, retries, and the imports of a small fit."""

import subprocess
import sys
from concurrent.futures import Executor, Future
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import stanli
from scipy import stats

from formulastan import brm
from formulastan.inference import planning, run
from formulastan.inference.planning import InferenceRequest
from formulastan.inference.retry import find_disagreements
from formulastan.priors.fast_distributions import Gamma, Student

SAMPLER_OPTIONS = {"seed": 1, "refresh": 0, "chains": 2}


def simulate_grouped_data(rows_per_level):
    rng, g = np.random.default_rng(0), np.repeat(np.arange(600), rows_per_level)
    x = rng.normal(size=len(g))
    return pd.DataFrame(
        {"g": g, "x": x, "y": x + rng.normal(size=600)[g] + rng.normal(size=len(g))}
    )


def test_a_large_submodel_keeps_the_metric_of_the_laplace_approximation(monkeypatch):
    sample, metrics = stanli.Model.sample, []

    def record_metrics(model, **arguments):
        result = sample(model, **arguments)
        if arguments["warmup"]:
            metrics.append((arguments["inv_metric"], result.inv_metric))
        return result

    monkeypatch.setattr(stanli.Model, "sample", record_metrics)
    fit = brm("y ~ x + (1 | g)", simulate_grouped_data(4), **SAMPLER_OPTIONS)
    ((initial_metric, final_metrics),) = metrics
    assert initial_metric.min() < 0.01  # sigma's variance is an estimate, not the default of 1.
    np.testing.assert_array_equal(final_metrics, [initial_metric] * 2)
    assert [program.warmup for program in fit.programs] == [120]
    assert fit.summary().random["g"].Bulk_ESS.min() > 1000


def test_low_ess_triggers_retry_with_metric_adaptation():
    # With one row per level, only the sum of the two variances is identified.
    with pytest.warns(match="independent ones|not converged"):
        fit = brm("y ~ x + (1 | g)", simulate_grouped_data(1), **SAMPLER_OPTIONS | {"chains": 1})
    assert [program.warmup for program in fit.programs] == [400]


def test_explicit_warmup_is_not_overridden():
    fit = brm("y ~ x + (1 | g)", simulate_grouped_data(4), iter=700, warmup=160, **SAMPLER_OPTIONS)
    assert [program.warmup for program in fit.programs] == [160]


@pytest.mark.parametrize(
    ("shifts", "disagrees"),
    [([0, 0, 0, 0], False), ([0, 0, 0, 9], True), ([1, 1, 1, 1], True), ([0.1] * 4, False)],
)
def test_a_discarded_run_is_compared_with_the_retained_one(shifts, disagrees):
    model = brm("y ~ x", simulate_grouped_data(1), empty=True).model
    retained, discarded = np.random.default_rng(0).normal(size=(2, 4, 500))
    discarded += np.array(shifts)[:, None]
    runs = [{"lp__": values, "sigma": values} for values in (retained, discarded)]
    problems = list(find_disagreements(model, runs[0], runs[1:]))
    assert ["median of sigma" in problem for problem in problems] == [True] * disagrees


def test_a_fallback_that_disagrees_is_reported(monkeypatch):
    sample, calls = run._sample, []

    def displace_first_chain_once(tasks, executor):
        (chains,) = sample(tasks, executor)
        if not calls:
            chains["b"][0] += 50
        calls.append(tasks[0].program.has_laplace_approximation)
        return [chains]

    monkeypatch.setattr(run, "_sample", displace_first_chain_once)
    with pytest.warns(match="Two runs of the sampler disagree: the median of b_x"):
        fit = brm("y ~ x", simulate_grouped_data(1)[:50], **SAMPLER_OPTIONS)
    assert calls == [True, False] and len(fit.problems()) == 1


class InlineExecutor(Executor):
    def submit(self, function):
        future = Future()
        future.set_result(function())
        return future


def test_only_the_request_without_valid_initial_values_is_planned_again(monkeypatch):
    fits = [
        brm("y ~ x", simulate_grouped_data(1)[:row_count], empty=True, **SAMPLER_OPTIONS)
        for row_count in (40, 50)
    ]
    compile_optimized = planning.compile_optimized

    def corrupt_first_approximation(model, options, use_laplace):
        (program,) = compile_optimized(model, options, use_laplace)
        if use_laplace and model is fits[0].model:
            sampled = [replace(x, center=x.center + 1e300) for x in program.unconstrained_variables]
            program = replace(program, unconstrained_variables=sampled)
        return [program]

    monkeypatch.setattr(planning, "compile_optimized", corrupt_first_approximation)
    monkeypatch.setattr(run, "_marginalize", lambda request: request.model)
    requests = [InferenceRequest(fit.model, fit.options, fit.settings) for fit in fits]
    with np.errstate(over="ignore"):
        results = run.run_inference(requests, InlineExecutor())
    assert [result.programs[0].warmup for result in results] == [1000, 400]


def test_small_fit_does_not_import_slow_modules():
    script = """
import sys, formulastan
y = [k * 7 % 11 + 0.5 for k in range(40)]
formulastan.brm("y ~ (1 | g)", {"y": y, "g": [1, 2, 3, 4, 5] * 8}, seed=1, refresh=0)
print(*sys.modules)
"""
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "stanli" in loaded.split()
    assert not {"scipy.stats", "scipy.optimize", "arviz_stats", "matplotlib"} & {*loaded.split()}


@pytest.mark.parametrize(
    ("actual", "reference"),
    [
        (Student(3, 1, 2), stats.t(3, 1, 2)),
        (Student(1, 0, 5), stats.cauchy(0, 5)),
        (Student(np.inf, -1, 0.5), stats.norm(-1, 0.5)),
        (Gamma(0.3, 2), stats.gamma(0.3, scale=0.5)),
        (Gamma(4, 3, -1), stats.invgamma(4, scale=3)),
    ],
)
def test_fast_distributions_match_scipy(actual, reference):
    values, probabilities = (
        np.array([-np.inf, -2, 0.01, 1, 30, 1e6]),
        np.array([1e-9, 0.2, 0.5, 0.99]),
    )
    for method_names, arguments in {"logpdf cdf sf": values, "ppf isf": probabilities}.items():
        for name in method_names.split():
            assert getattr(actual, name)(arguments) == pytest.approx(
                getattr(reference, name)(arguments), rel=1e-6
            )
