"""The numerics of Gaussian processes."""

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import pdist

from formulastan import brm
from formulastan.compiler.pipeline import compile_reference
from formulastan.smooths.distances import compute_diameter, compute_length_scale_prior
from formulastan.smooths.kernels import JITTER, KERNELS, HilbertBasis
from tests.models import DATA
from tests.stan_evaluator import StanEvaluator


@pytest.mark.parametrize("lscale", [[0.4], [0.3, 0.5]], ids=len)
@pytest.mark.parametrize("name", KERNELS)
def test_hilbert_basis_converges_to_kernel(name, lscale):
    kernel, lscale = KERNELS[name], np.array(lscale)
    points = np.random.default_rng(0).random((8, len(lscale)))
    basis = HilbertBasis.from_points(points, 300, np.array(2.0))
    columns = basis.evaluate(points) * kernel.compute_spectral_sds(basis.frequencies, lscale)
    tolerance = 0.02 if kernel.smoothness < 1 else 1e-4
    np.testing.assert_allclose(
        columns @ columns.T, kernel.compute_correlations(points / lscale), atol=tolerance
    )


@pytest.mark.parametrize("options", ["", ", k = 3", ", iso = FALSE", ", k = 3, iso = FALSE"])
@pytest.mark.parametrize("name", ["exp_quad", "matern52", "matern32", "exponential"])
def test_stan_kernel_matches_numpy(name, options):
    fit = brm(f'y ~ gp(x, z, cov = "{name}"{options})', DATA[:8], empty=True)
    evaluator, process = (
        StanEvaluator(compile_reference(fit.model, fit.options)),
        fit.model.terms[-1].spec,
    )
    (variables,) = evaluator.compute_variables([evaluator.draw_point(1)])
    if process.hilbert_basis:
        factor = np.diag(
            process.kernel.compute_spectral_sds(
                process.hilbert_basis.frequencies, variables["lscale_1"]
            )
        )
    else:
        correlations = process.kernel.compute_correlations(process.points / variables["lscale_1"])
        factor = np.linalg.cholesky(correlations + JITTER * np.eye(8))
    np.testing.assert_allclose(
        variables["gp_1"], variables["sdgp_1"] * (factor @ variables["z_gp_1"][0]), atol=1e-8
    )


def test_new_points_follow_conditional_normal():
    kernel, rng = KERNELS["matern32"], np.random.default_rng(0)
    points, known_values = np.array([[0], [1], [3], [1.5], [2]]), np.array([1.0, -2, 0.5])
    draws = np.array([kernel.sample_conditional(points, known_values, rng) for _ in range(3000)])
    correlations = kernel.compute_correlations(points)
    weights = np.linalg.solve(correlations[:3, :3], correlations[:3, 3:]).T
    np.testing.assert_allclose(draws.mean(axis=0), weights @ known_values, atol=0.05)
    np.testing.assert_allclose(
        np.cov(draws.T), correlations[3:, 3:] - weights @ correlations[:3, 3:], atol=0.05
    )


@pytest.mark.parametrize("dims", [1, 2, 3, 6])
def test_diameter_and_length_scale_prior_match_pairwise_distances(dims):
    points = np.random.default_rng(dims).gamma(2, size=(40, dims))
    distances = pdist(points)
    assert compute_diameter(points) == pytest.approx(distances.max())
    shape, rate = compute_length_scale_prior(points)
    bounds = max(distances.min(), distances.max() / 100), distances.max()
    np.testing.assert_allclose(stats.invgamma.cdf(bounds, shape, scale=rate), [0.01, 0.99])
