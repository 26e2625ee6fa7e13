"""Thin plate regression splines: agreement with mgcv, invariances and input validation."""

import json
import tracemalloc
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from formulastan.errors import DataError, FormulastanWarning
from formulastan.smooths import eigen
from formulastan.smooths.basis import MarginSpec, SmoothBasis
from formulastan.smooths.mixed_model import build_single_penalty_form
from formulastan.smooths.spline import SplineOptions

REFERENCE = json.loads((Path(__file__).parent / "fixtures" / "thin_plate.json").read_text())


def assert_close(actual, expected, tolerance=1e-9):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def build_basis(points, k=None):
    margin, weights = (
        MarginSpec("tp", list(range(points.shape[1])), SplineOptions(k)),
        np.ones(len(points)),
    )
    return SmoothBasis.build(
        points,
        [margin],
        lambda splines, unique_points: build_single_penalty_form(
            splines[0], unique_points, True, weights
        ),
    )


def evaluate_basis(basis, points):
    fixed, (penalized,) = basis.evaluate(points)
    return fixed, penalized


def build_and_evaluate(points, k=None):
    return (basis := build_basis(points, k)), *evaluate_basis(basis, points)


def make_points(rows, case):
    """Return the same points as `make_points` in thin_plate.R."""
    i, j = rows[:, np.newaxis] % case["period"] + 1, np.arange(1, case["dims"] + 1)
    integers = (i * i * (37 + 64 * j) + i * 7919 * j) % 100003 % case["levels"]
    return integers * integers * case["unit"]


@cache
def evaluate_reference_case(name):
    """Return the fixed and penalized columns at the fixture rows, and all fixed training rows."""
    case = REFERENCE[name]
    rows = np.arange(1, case["n"] + 6)
    basis, fixed, penalized = build_and_evaluate(make_points(rows[:-5], case), case["k"])
    new_fixed, new_penalized = evaluate_basis(basis, 1.3 * make_points(rows[-5:], case))
    row_indices = case["kept"]
    return (
        np.vstack([fixed[row_indices], new_fixed]),
        np.vstack([penalized[row_indices], new_penalized]),
        fixed,
    )


def simulate_points(row_count, dims):
    return np.random.default_rng(dims).gamma(3.0, size=(row_count, dims))


def make_grid(*sides):
    return np.indices(sides, dtype=float).reshape(len(sides), -1).T


@pytest.mark.parametrize("name", REFERENCE)
def test_penalized_covariance_matches_mgcv(name):
    _, penalized, _ = evaluate_reference_case(name)
    assert penalized.shape[1] == REFERENCE[name]["n_penalised"]
    assert_close(penalized @ penalized.T, REFERENCE[name]["covariance"], 1e-7)


@pytest.mark.parametrize("name", REFERENCE)
def test_fixed_column_scale_matches_mgcv(name):
    _, _, training = evaluate_reference_case(name)
    assert_close((training**2).sum(axis=0), np.mean(REFERENCE[name]["fixed_squares"]), 1e-7)


# With four covariates there are more columns than recorded rows, so any span would do.
@pytest.mark.parametrize("name", [name for name in REFERENCE if REFERENCE[name]["dims"] in (2, 3)])
def test_fixed_column_span_matches_mgcv(name):
    fixed, expected = evaluate_reference_case(name)[0], REFERENCE[name]["fixed"]
    assert_close(fixed @ np.linalg.lstsq(fixed, expected)[0], expected, 1e-7)


@pytest.mark.parametrize("name", [name for name in REFERENCE if REFERENCE[name]["dims"] == 1])
def test_univariate_fixed_column_matches_mgcv(name):
    assert_close(evaluate_reference_case(name)[0], REFERENCE[name]["fixed"], 1e-7)


def test_bivariate_fixed_covariance_at_minimum_k_matches_mgcv():
    fixed, expected = (
        evaluate_reference_case("surface, least k")[0],
        np.array(REFERENCE["surface, least k"]["fixed"]),
    )
    assert_close(fixed @ fixed.T, expected @ expected.T, 1e-7)


@pytest.mark.parametrize("dims", [1, 2, 3])
def test_fixed_columns_start_with_the_covariates(dims):
    points = simulate_points(150, dims)
    _, fixed, _ = build_and_evaluate(points)
    assert_close(np.diag(np.corrcoef(points.T, fixed[:, :dims].T), dims), np.ones(dims))


@pytest.mark.parametrize("dims", [1, 2, 3])
def test_evaluate_reproduces_centered_training_columns(dims):
    points = simulate_points(600, dims).round(1)
    basis, *training = build_and_evaluate(points)
    for reevaluated, columns in zip(
        evaluate_basis(SmoothBasis(basis.margins, basis.mixed_form), points), training, strict=True
    ):
        assert_close(reevaluated, columns)
        assert np.abs(columns.mean(axis=0) / columns.std(axis=0)).max() < 1e-10


def test_batched_evaluation_equals_row_by_row_evaluation():
    basis, new_points = build_basis(simulate_points(500, 2)), simulate_points(1500, 2).round(1)
    batched = np.hstack(evaluate_basis(basis, new_points))
    row_by_row = np.vstack(
        [np.hstack(evaluate_basis(basis, row[np.newaxis])) for row in new_points[::50]]
    )
    assert_close(row_by_row, batched[::50], 1e-12)
    assert np.hstack(evaluate_basis(basis, new_points[:0])).shape == (0, 29)


@pytest.mark.parametrize(
    "points", [simulate_points(200, 1), simulate_points(2100, 2), make_grid(15, 15)], ids=len
)
def test_basis_is_invariant_to_row_order(points):
    shuffled = np.random.default_rng(0).permutation(points)
    first, second = (evaluate_basis(build_basis(rows), points[:50]) for rows in (points, shuffled))
    assert_close(np.hstack(first), np.hstack(second))


@pytest.mark.parametrize(
    "points",
    [
        simulate_points(200, 1),
        simulate_points(300, 2),
        make_grid(101),
        make_grid(12, 25),
        make_grid(20, 20),
        make_grid(9, 9, 9),
    ],
    ids=len,
)
def test_columns_do_not_depend_on_the_eigensolver(points, monkeypatch):
    _, _, by_lanczos = build_and_evaluate(points)
    monkeypatch.setattr(eigen, "_MAX_LANCZOS_PROPORTION", 0)
    _, _, by_lapack = build_and_evaluate(points)
    assert not np.array_equal(by_lanczos, by_lapack)
    assert_close(by_lanczos, by_lapack, 1e-6)


def test_evaluate_does_not_allocate_full_distance_matrix():
    basis, new_points = build_basis(simulate_points(1000, 1)), simulate_points(20_000, 1)
    tracemalloc.start()
    evaluate_basis(basis, new_points)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 0.2 * new_points.nbytes * 1000


@pytest.mark.parametrize(("dims", "min_k"), [(1, 3), (2, 4), (3, 11)])
def test_k_below_minimum_is_increased_with_warning(dims, min_k):
    with pytest.warns(FormulastanWarning, match=f"raised to {min_k}"):
        _, fixed, penalized = build_and_evaluate(simulate_points(50, dims), k=min_k - 1)
    assert (fixed.shape[1], penalized.shape[1]) == (min_k - 2, 1)


X, Y = simulate_points(200, 2).T


@pytest.mark.parametrize(
    ("covariates", "k", "message"),
    [
        ([np.arange(200) % 7], None, "(?s)the data have 7.*Set k to 7 or less"),
        ([X > 3], None, "k cannot go below 3"),
        ([X], 2001, "at most 2,000"),
        ([np.ones(200)], None, "The covariate has the same value"),
        ([X, np.ones(200)], None, "Covariate 2 has the same value"),
        ([X, 3 - 2 * X], None, r"are collinear\."),
        ([X, Y, X + Y], None, r"are collinear\."),
        ([X, Y, X > 3], None, "powers and products"),
        ([np.append(X, 1e12)], None, "too unevenly spread"),
        (simulate_points(50, 12).T, None, "over 2,000"),
    ],
)
def test_degenerate_covariates_raise(covariates, k, message):
    with pytest.raises(DataError, match=message):
        build_basis(np.column_stack(covariates).astype(float), k)
