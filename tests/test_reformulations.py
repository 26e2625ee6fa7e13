"""Splitting, predictor fusion, sharding and whitening preserve the reference posterior."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from formulastan import threading
from formulastan.compiler.pipeline import compile_optimized, compile_reference
from tests.category_models import CATEGORY_CASES
from tests.models import CASES, DATA, ModelCase, simulate_data
from tests.stan_evaluator import StanEvaluator


def to_reference_parameters(variables, reference):
    return reference.stan.unconstrain(reference.program.invert(variables))


def assert_round_trip(evaluator, radius=1.0):
    """Stan's forward map, followed by the inverse in NumPy, returns to the same point."""
    (variables,) = evaluator.compute_variables([point := evaluator.draw_point(0, radius)])
    # Remove the parameters block, so that no inverse can pass by copying its result.
    nodes = evaluator.program.reparameterizations
    computed = {variable.name for node in nodes for variable in node.get_unconstrained_variables()}
    computed -= {name for node in nodes for name in node.definitions}
    inputs = {k: v for k, v in variables.items() if k not in computed or k.startswith("z_gp")}
    recovered = evaluator.stan.unconstrain(evaluator.program.invert(inputs))
    np.testing.assert_allclose(recovered, point, atol=1e-5)


def compute_log_density_difference(reference, optimized, seed, radius=1.0):
    """Return the optimized log density minus the reference log density and the log Jacobian.

    `optimized` has one evaluator per independent submodel. The Jacobian of the map from the
    optimized to the reference parameters is computed by central differences.
    """
    points = [evaluator.draw_point(seed, radius) for evaluator in optimized]
    center = {}
    for evaluator, point in zip(optimized, points, strict=True):
        center |= evaluator.compute_variables([point])[0]
    columns, step = [], 1e-5
    for evaluator, point in zip(optimized, points, strict=True):
        offsets = step * np.eye(len(point))
        for forward, backward in zip(
            evaluator.compute_variables(point + offsets),
            evaluator.compute_variables(point - offsets),
            strict=True,
        ):
            endpoints = [
                to_reference_parameters(center | endpoint, reference)
                for endpoint in (forward, backward)
            ]
            columns.append((endpoints[0] - endpoints[1]) / (2 * step))
    return (
        sum(
            evaluator.compute_log_density(point)
            for evaluator, point in zip(optimized, points, strict=True)
        )
        - reference.compute_log_density(to_reference_parameters(center, reference))
        - np.linalg.slogdet(columns).logabsdet
    )


def compute_density_differences(fit, programs):
    reference = StanEvaluator(compile_reference(fit.model, replace(fit.options, threading=None)))
    return [
        compute_log_density_difference(
            reference, [StanEvaluator(program) for program in programs], seed
        )
        for seed in range(3)
    ]


@pytest.mark.parametrize("threads", [None, threading(2, grainsize=37)], ids=["serial", "threads"])
@pytest.mark.parametrize("name", CASES | CATEGORY_CASES)
def test_optimized_and_reference_log_densities_differ_by_a_constant(name, threads):
    fit = (CASES | CATEGORY_CASES)[name].brm(empty=True, threads=threads)
    programs = compile_optimized(fit.model, fit.options)
    assert all(
        program.has_laplace_approximation or program.mixture_initializer for program in programs
    )
    assert np.ptp(compute_density_differences(fit, programs)) < 1e-5
    for program in programs:
        assert_round_trip(StanEvaluator(program))


@pytest.mark.parametrize(
    ("effects", "is_whitened"), [("f * flag + x * z + w", True), ("f * flag * x", False)]
)
def test_up_to_ten_correlated_effects_are_whitened_by_level(effects, is_whitened):
    fit = ModelCase(f"y ~ x + ({effects} | some)").brm(empty=True)
    (program,) = compile_optimized(fit.model, fit.options)
    assert program.data["M_1"] == (10 if is_whitened else 12)
    assert any("block-diagonal" in line for line in program.pass_report) == is_whitened
    assert np.ptp(compute_density_differences(fit, [program])) < 1e-5
    assert_round_trip(StanEvaluator(program))


def test_density_comparison_detects_missing_jacobian():
    fit = CASES["crossed"].brm(empty=True)
    (program,) = compile_optimized(fit.model, fit.options)
    broken = replace(program, code=program.code.replace("target += log_jacobian;", ""))
    assert np.ptp(compute_density_differences(fit, [broken])) > 0.1


def test_posterior_is_invariant_to_whitening_constants():
    fit = CASES["crossed"].brm(empty=True)
    flipped_fit = CASES["crossed"].brm(DATA.assign(yes=1 - DATA.yes), empty=True)
    (program,), (flipped_program,) = (
        compile_optimized(case_fit.model, case_fit.options) for case_fit in (fit, flipped_fit)
    )
    flipped_constants = {
        name: value
        for name, value in flipped_program.data.items()
        if name[:2] in ("g_", "h_", "H_")
    }
    assert (
        np.ptp(
            compute_density_differences(
                fit, [replace(program, data=program.data | flipped_constants)]
            )
        )
        < 1e-5
    )


@pytest.mark.parametrize("name", ["hurdle", "correlated"])
def test_splitting_and_fusion_preserve_density_without_whitening(name):
    fit = CASES[name].brm(empty=True)
    assert (
        np.ptp(
            compute_density_differences(
                fit, compile_optimized(fit.model, fit.options, whitened=False)
            )
        )
        < 1e-5
    )


@pytest.mark.parametrize(("name", "submodel_count"), [("hurdle", 2), ("hurdle_shared_id", 1)])
def test_submodels_are_split_unless_they_share_a_parameter(name, submodel_count):
    fit = CASES[name].brm(empty=True)
    assert len(compile_optimized(fit.model, fit.options)) == submodel_count


def test_rows_with_zero_weight_or_trials_are_dropped():
    fit = ModelCase("k | trials(n) + weights(w) ~ x", "binomial").brm(empty=True)
    (program,) = compile_optimized(fit.model, fit.options)
    assert program.data["N"] == ((DATA.n > 0) & (DATA.w > 0)).sum() < len(DATA)
    assert np.ptp(compute_density_differences(fit, [program])) < 1e-5


@pytest.mark.parametrize("scale", [1e-4, 1, 1e6])
def test_whitened_coordinates_are_near_standard_normal_at_any_scale(scale):
    data = simulate_data(2000)
    data = data.assign(y=data.y * scale, x=100 + data.x * 1e3)
    fit = ModelCase("y ~ x + f + s(z) + (1 | many) + (1 | few)", prior=None).brm(data, empty=True)
    (program,) = compile_optimized(fit.model, fit.options)
    evaluator = StanEvaluator(program)
    center = evaluator.stan.unconstrain(
        program.draw_initial_values(np.random.default_rng(0), radius=0)
    )
    whitened = [
        k for k, name in enumerate(evaluator.stan.constrained_names) if re.match(r"z_\d", name)
    ]
    gradient = evaluator.stan.log_prob_grad(center)[1]
    shifted_gradients = [
        evaluator.stan.log_prob_grad(center + offset)[1] for offset in np.eye(len(center))[whitened]
    ]
    curvatures = np.linalg.eigvalsh((gradient - shifted_gradients)[:, whitened])
    assert np.abs(gradient[whitened]).max() < 0.5
    assert curvatures.min() > 0.4 and curvatures.max() < 2


@pytest.mark.parametrize(
    ("formula", "family", "max_rows"),
    [
        ("y ~ x + z", "gaussian", 4),
        (
            "y | weights(w) ~ x + offset(z) + (x | few)",
            "gaussian",
            6 * DATA.few.nunique(),
        ),
        (
            "y ~ (1 | few) + (1 | f)",
            "gaussian",
            2 * DATA.few.nunique() * DATA.f.nunique(),
        ),
        ("yes | weights(w) ~ f * flag", "bernoulli", 4 * DATA.f.nunique()),
        ("rank ~ flag", "cumulative", 2 * DATA["rank"].nunique()),
        ("rank ~ flag", "categorical", 2 * DATA["rank"].nunique()),
        ("k | trials(n) ~ 1", "zero_inflated_binomial", 100),
    ],
)
def test_sufficient_statistics_reduce_row_count(formula, family, max_rows):
    fit = ModelCase(formula, family, prior=None).brm(simulate_data(1000), empty=True)
    (program,) = compile_optimized(fit.model, fit.options)
    row_counts = [value for name, value in program.data.items() if name.partition("_")[0] == "N"]
    assert max(row_counts) <= max_rows
    assert np.ptp(compute_density_differences(fit, [program])) < 1e-5


# Each row of "noisy" has a separate latent value, so no rows can be merged.
@pytest.mark.parametrize("name", [name for name in CASES | CATEGORY_CASES if name != "noisy"])
def test_merging_duplicate_rows_preserves_density(name):
    case = (CASES | CATEGORY_CASES)[name]
    data = case.brm(empty=True).data
    fit = case.brm(pd.concat([data] * 4, ignore_index=True), empty=True)
    assert (
        np.ptp(compute_density_differences(fit, compile_optimized(fit.model, fit.options))) < 1e-4
    )
