"""Convergence diagnostics, on simulated draws."""

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from scipy import signal

from formulastan.backends.request import Control
from formulastan.inference.diagnostics import (
    compute_convergence_table,
    find_rhat_outliers,
    find_sampler_problems,
    find_table_problems,
    passes_convergence_screen,
)
from formulastan.inference.run_metadata import RunMetadata
from formulastan.prediction.draws import Draws


def simulate_chains(shape, autocorrelation):
    """Simulate stationary AR(1) series of unit variance along the last axis."""
    noise = np.random.default_rng(0).normal(size=shape)
    noise[..., 1:] *= np.sqrt(1 - autocorrelation**2)
    return signal.lfilter([1], [1, -autocorrelation], noise)


def build_draws(values):
    variable_count, chain_count, draw_count = values.shape
    frame = pd.DataFrame(values.reshape(variable_count, -1).T).add_prefix("r_")
    return Draws(frame, np.arange(1, chain_count + 1).repeat(draw_count))


def test_rhat_equals_that_of_arviz():
    values = np.exp(simulate_chains((3, 4, 200), 0.9))
    actual = compute_convergence_table(build_draws(values), ["r_0", "r_1", "r_2"])[
        "Rhat"
    ].to_numpy()
    assert actual == pytest.approx(array_stats.rhat(values, method="rank"), rel=1e-3)


def test_many_converged_variables_give_no_false_positive():
    values = simulate_chains((5000, 2, 400), 0.6)  # The ESS of each is 100 per chain.
    assert array_stats.rhat(values[:1000], method="split").max() > 1.05
    assert not list(find_rhat_outliers(build_draws(values), []))


@pytest.mark.parametrize(("shift", "scale"), [(3, 1), (0, 6)])
def test_one_unconverged_variable_among_many_is_found(shift, scale):
    values = simulate_chains((2000, 4, 250), 0.3)
    values[0] = 1.0
    values[1234, 2] = shift + scale * values[1234, 2]
    (problem,) = find_rhat_outliers(build_draws(values), [])
    assert "for r_1234," in problem
    assert not list(find_rhat_outliers(build_draws(values), ["r_1234"]))


def test_low_ebfmi_is_reported():
    # E-BFMI is 2 * (1 - autocorrelation) for an AR(1) energy.
    energy = np.vstack([simulate_chains((1, 20000), rho) for rho in (0.5, 0.8, 0.9)])
    zeros = np.zeros_like(energy)
    statistics = {"energy__": energy, "divergent__": zeros, "treedepth__": zeros}
    (problem,) = find_sampler_problems([RunMetadata("mu", "", 0, statistics)], Control())
    assert "E-BFMI is below 0.3 in 1 of 3 chains" in problem
    assert float(problem.split("minimum ")[1][:4]) == pytest.approx(0.2, abs=0.02)


def test_fast_convergence_check_never_passes_unconverged_draws():
    rng, outcomes = np.random.default_rng(0), []
    for _ in range(150):
        chain_count, draw_count = rng.integers(1, 5), rng.integers(200, 700)
        values, autocorrelation = (
            rng.normal(size=(chain_count, draw_count)),
            rng.uniform(-0.95, 0.95),
        )
        for step in range(1, draw_count):
            values[:, step] += autocorrelation * values[:, step - 1]
        values[0] = np.maximum(values[0], rng.choice([-np.inf, -np.inf, -1.3]))
        draws = Draws(
            pd.DataFrame({"x": values.ravel()}), np.arange(chain_count).repeat(draw_count) + 1
        )
        has_no_problems = not list(
            find_table_problems(compute_convergence_table(draws, ["x"]), chain_count)
        )
        outcomes.append((passes_convergence_screen(draws, ["x"]), has_no_problems))
    assert {*outcomes} == {(True, True), (False, True), (False, False)}
