"""The cost of building and approximating a model grows slowly with its size."""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest

import formulastan as fs
from formulastan.backends import stanli_backend
from formulastan.compiler.codegen import summands
from formulastan.compiler.laplace import objective, plan
from formulastan.compiler.laplace.gradient_hessian import GradientHessian
from formulastan.compiler.laplace.mode_finder import ModeFinder
from formulastan.compiler.pipeline import compile_optimized, compile_reference
from formulastan.families.likelihoods import categorical
from formulastan.prediction import predictions
from formulastan.terms.autocor.arma import ARMAStream
from tests.models import ModelCase
from tests.stan_evaluator import StanEvaluator
from tests.test_reformulations import assert_round_trip, compute_density_differences


def build_categorical_fit(category_count, rhs="x", row_count=300):
    rng = np.random.default_rng(1)
    x, indices = rng.normal(size=row_count), np.arange(row_count)
    logits = np.outer(x, rng.normal(0, 0.5, category_count))
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    data = pd.DataFrame({"y": y, "x": x, "g": indices % 7, "w": 1 + indices % 3})
    return fs.brm(f"y | weights(w) ~ {rhs}", data, "categorical", empty=True)


def simulate_responses(response_count, row_count=300):
    rng = np.random.default_rng(1)
    x, shared_error = rng.normal(size=(2, row_count, 1))
    responses = x + shared_error + rng.normal(size=(row_count, response_count))
    return pd.DataFrame(responses).add_prefix("y").assign(x=x)


def build_multivariate_fit(response_count, family="gaussian"):
    data = simulate_responses(response_count)
    formula = fs.bf(f"mvbind({', '.join(data.columns[:-1])}) ~ x") + fs.set_rescor(True)
    return fs.brm(formula, data, family, empty=True)


def build_composition_fit(category_count, family, rhs="x"):
    rng = np.random.default_rng(1)
    proportions = rng.dirichlet(np.full(category_count, 5), 60)
    is_counts = family == "multinomial"
    data = pd.DataFrame(rng.multinomial(30, proportions) if is_counts else proportions)
    data = data.add_prefix("y")
    lhs = f"cbind({', '.join(data)})" + " | trials(n)" * is_counts
    return fs.brm(f"{lhs} ~ {rhs}", data.assign(x=rng.normal(size=60), n=30), family, empty=True)


def find_mode(fit, monkeypatch):
    """Compile `fit`, and return its `ModeFinder` with the approximation that it found."""
    results, original = [], ModeFinder.find_mode

    def record_mode(finder):
        results.append((finder, original(finder)))
        return results[-1][1]

    monkeypatch.setattr(ModeFinder, "find_mode", record_mode)
    compile_optimized(fit.model, fit.options)
    return results[0]


@pytest.mark.parametrize(
    ("build_fit", "max_ratio"), [(build_categorical_fit, 1.5), (build_multivariate_fit, 2.5)]
)
def test_density_evaluation_count_is_at_most_linear_in_predictors(
    build_fit, max_ratio, monkeypatch
):
    evaluation_counts, original = [], objective.LikelihoodObjective._build_context

    def count_evaluation(likelihood_objective, point):
        evaluation_counts[-1] += 1
        return original(likelihood_objective, point)

    monkeypatch.setattr(objective.LikelihoodObjective, "_build_context", count_evaluation)
    for size in (6, 12):
        evaluation_counts.append(0)
        assert find_mode(build_fit(size), monkeypatch)[0].has_converged
    assert evaluation_counts[1] < max_ratio * evaluation_counts[0]


@pytest.mark.parametrize(
    ("build_fit", "arguments"),
    [
        (build_categorical_fit, (6, "x + (1 | g)")),
        (build_composition_fit, (6, "multinomial")),
        (build_composition_fit, (6, "logistic_normal")),
        (build_multivariate_fit, (6,)),
    ],
)
def test_structured_derivatives_match_finite_differences(build_fit, arguments, monkeypatch):
    finder, _ = find_mode(build_fit(*arguments), monkeypatch)
    (likelihood_objective,) = finder.objectives
    for predictor in likelihood_objective.predictors.values():
        predictor.sd = 0.0
    point = finder._build_point(likelihood_objective, 0.9 * finder.coefficients)
    actual, expected = (GradientHessian.create_zero(finder.plan) for _ in range(2))
    likelihood_objective.add_derivatives(actual, point)
    monkeypatch.setattr(objective, "_MAX_SIGMA_POINT_PAIRS", 8)
    monkeypatch.setattr(objective, "make_positive_semidefinite", lambda matrices, _: matrices)
    likelihood_objective.add_derivatives(expected, point)
    np.testing.assert_allclose(actual.gradient, expected.gradient, atol=1e-4)
    np.testing.assert_allclose(actual.dense_block, expected.dense_block, atol=1e-3)


@pytest.mark.parametrize("family", ["gaussian", "student"])
def test_residual_correlation_estimate_matches_least_squares(family, monkeypatch):
    finder, _ = find_mode(build_multivariate_fit(5, family), monkeypatch)
    data = simulate_responses(5)
    responses, design = data.drop(columns="x").to_numpy(), np.vander(data.x, 2)
    residuals = responses - design @ np.linalg.lstsq(design, responses)[0]
    (estimate,) = finder.correlations.values()
    expected = np.corrcoef(residuals.T)[np.tril_indices(5, -1)]
    np.testing.assert_allclose(estimate.value[0], expected, atol=0.03)


def test_categorical_memory_is_below_one_curvature_matrix_per_row():
    category_count, row_count = 40, 4000
    fit = build_categorical_fit(category_count, row_count=row_count)
    tracemalloc.start()
    (program,) = compile_optimized(fit.model, fit.options)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert program.has_laplace_approximation
    assert peak_bytes < 8 * category_count**2 * row_count


def test_multinomial_accepts_more_categories_than_the_nesting_limit():
    assert "y110" in build_composition_fit(110, "multinomial", rhs="1").stancode()


@pytest.mark.parametrize("threads", [None, fs.threading(2, grainsize=37)])
@pytest.mark.parametrize("reference_category", [None, "3"])
def test_linear_categorical_code_matches_unrolled_code(reference_category, threads, monkeypatch):
    data = pd.DataFrame({"y": np.arange(120) % 12, "x": np.sin(np.arange(120))})
    family = fs.categorical(refcat=reference_category)
    fit = fs.brm("y | weights(1 + x) ~ x", data, family, threads=threads, empty=True)
    linear = StanEvaluator(compile_reference(fit.model, fit.options))
    monkeypatch.setattr(categorical, "_MAX_UNROLLED_CATEGORIES", 12)
    unrolled = StanEvaluator(compile_reference(fit.model, fit.options))
    assert linear.program.code.count("exp(") < 2 * 12 < unrolled.program.code.count("exp(")
    point = linear.draw_point(0)
    for actual, expected in zip(
        linear.stan.log_prob_grad(point), unrolled.stan.log_prob_grad(point), strict=True
    ):
        np.testing.assert_allclose(actual, expected)


def test_long_sum_is_grouped_without_changing_the_density(monkeypatch):
    indices = np.arange(40)
    data = pd.DataFrame({"y": np.sin(indices), "f": (indices % 20).astype(str), "g": indices % 3})
    fit = fs.brm("y ~ (0 + f || g)", data, empty=True)
    chained = StanEvaluator(compile_reference(fit.model, fit.options))
    monkeypatch.setattr(summands, "_MAX_CHAIN_LENGTH", 3)
    grouped = StanEvaluator(compile_reference(fit.model, fit.options))
    assert grouped.program.code.count("(") == chained.program.code.count("(") + 7 + 3
    point = chained.draw_point(0)
    assert grouped.compute_log_density(point) == pytest.approx(chained.compute_log_density(point))


@pytest.fixture(scope="module")
def arma_fit():
    indices = np.arange(400)
    data = pd.DataFrame({"t": indices % 100, "g": indices // 100, "y": np.sin(indices)})
    options = {"chains": 1, "iter": 60, "warmup": 50, "seed": 1, "refresh": 0}
    with warnings.catch_warnings(action="ignore"):
        return fs.brm("y ~ arma(t, g, p = 2)", data, control={"max_treedepth": 3}, **options)


@pytest.mark.parametrize(
    ("sort_columns", "ascending", "max_chunk_length"),
    [(["g", "t"], True, 64), (["t", "g"], True, 64), (["g", "t"], False, 100), (["y"], True, 400)],
)
def test_arma_predictions_do_not_depend_on_chunks(
    arma_fit, sort_columns, ascending, max_chunk_length, monkeypatch
):
    newdata = arma_fit.model.frame.sort_values(sort_columns, ascending=ascending)
    expected = arma_fit.log_lik()[:, newdata.index]
    chunk_lengths, original = [], ARMAStream.apply_autocorrelation

    def record_length(stream, values, row_slice):
        chunk_lengths.append(row_slice.stop - row_slice.start)
        return original(stream, values, row_slice)

    monkeypatch.setattr(ARMAStream, "apply_autocorrelation", record_length)
    monkeypatch.setattr(predictions, "_CHUNK_SIZE", 1)
    np.testing.assert_allclose(arma_fit.log_lik(newdata=newdata), expected)
    assert sum(chunk_lengths) == 400 and max(chunk_lengths) <= max_chunk_length


def test_offsets_of_many_parameters_are_short_and_preserve_the_density():
    data = pd.DataFrame({"y": np.arange(84) % 28, "x": np.sin(np.arange(84))})
    fit = fs.brm("y ~ x", data, "categorical", empty=True)
    (program,) = compile_optimized(fit.model, fit.options)
    assert max(line.count(" + ") for line in program.code.splitlines()) < 5
    assert_round_trip(StanEvaluator(program))


def test_self_check_of_a_large_model_needs_no_warm_up(monkeypatch):
    warmups, original = [], stanli_backend._probe_in_process

    def record_warmup(request):
        warmups.append(request.warmup)
        return original(request)

    monkeypatch.setattr(stanli_backend, "_probe_in_process", record_warmup)
    indices = np.arange(120)
    data = pd.DataFrame({"y": np.sin(indices), "f": (indices % 60).astype(str), "g": indices % 3})
    options = {"chains": 1, "cores": 1, "iter": 2, "warmup": 0, "seed": 1, "refresh": 0}
    with warnings.catch_warnings(action="ignore"):
        fs.brm("y ~ (0 + f | g)", data, control={"max_treedepth": 1}, **options)
    assert len(warmups) > 1 and not any(warmups)


def test_too_many_uncorrelated_effects_are_not_whitened_and_preserve_the_density(monkeypatch):
    monkeypatch.setattr(plan, "MAX_BLOCKS_PER_GROUP", 5)
    monkeypatch.setattr(plan, "MAX_MEDIUM_GROUP_LEVELS", 15)
    fit = ModelCase("y ~ x + (f * flag || some)").brm(empty=True)
    (program,) = compile_optimized(fit.model, fit.options)
    assert program.has_laplace_approximation and "z_r_1" in program.code
    assert np.ptp(compute_density_differences(fit, [program])) < 1e-5
