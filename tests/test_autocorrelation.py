"""Autocorrelation: Stan's densities and the predictions, against dense reference matrices."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import linalg, stats

from formulastan import bf, set_prior
from formulastan.compiler.pipeline import compile_optimized, compile_reference
from tests.autocor_models import (
    ADJACENCY,
    DATA,
    WEIGHTS,
    N,
    build_empty_fit,
    build_lag_matrix,
    compute_dense_covariance,
    evaluate_at_random_points,
)
from tests.stan_evaluator import StanEvaluator

TEMPORAL_TERMS = [
    "ar(t, g, cov = TRUE)",
    "ma(t, g, cov = TRUE)",
    "arma(t, g, cov = TRUE)",
    "cosy(gr = g)",
    "unstr(t, g)",
]
COVARIANCE_TERMS = [*TEMPORAL_TERMS, "sar(W)", 'sar(W, type = "error")', "fcor(V)"]
Y, X = DATA.y.to_numpy(), DATA.x.to_numpy()


def compute_stan_log_lik(fit, points, evaluator):
    """Return Stan's target at each of `points`, minus that of the prior-only program."""
    options = replace(fit.options, prior_only=True)
    priors = StanEvaluator(compile_reference(fit.model, options))
    return [
        evaluator.compute_log_density(point) - priors.compute_log_density(point) for point in points
    ]


def build_fit_with_proper_priors(formula, family="gaussian"):
    """Return an empty fit with no flat prior, so that the prior-only program can be built."""
    table = build_empty_fit(formula, family).prior_summary()
    is_flat = (table.prior == "(flat)") & (table.coef == "")
    return build_empty_fit(
        formula, family, prior=table.assign(prior=table.prior.mask(is_flat, "normal(0, 1)"))
    )


def get_draw_records(fit):
    return fit.as_draws_df().to_dict("records")


def compute_moments(draw, structure, has_se=False):
    mean = draw["b_Intercept"] + draw["b_x"] * X
    if "lagsar" in draw:
        mean = np.linalg.solve(np.eye(N) - draw["lagsar"] * WEIGHTS, mean)
    sigma = draw.get("sigma") or np.exp(draw["b_sigma_Intercept"] + draw["b_sigma_x"] * X)
    scale_matrix = compute_dense_covariance(draw, structure) * np.outer(sigma, sigma)
    return mean, scale_matrix + has_se * np.diag(DATA.error**2)


def compute_joint_log_density(draw, mean, scale_matrix, rows):
    if not len(rows):
        return 0.0
    parameters = mean[rows], scale_matrix[np.ix_(rows, rows)]
    if "nu" in draw:
        return stats.multivariate_t.logpdf(Y[rows], *parameters, draw["nu"])
    return stats.multivariate_normal.logpdf(Y[rows], *parameters)


@pytest.mark.parametrize(
    ("structure", "family", "lhs", "sigma"),
    [
        *(
            (term, family, "y", None)
            for term in COVARIANCE_TERMS
            for family in ("gaussian", "student")
        ),
        *((term, "gaussian", "y", "~ x") for term in ("arma(t, g, cov = TRUE)", "fcor(V)")),
        *((term, "gaussian", "y | se(error, sigma = TRUE)", None) for term in TEMPORAL_TERMS[2:]),
        (TEMPORAL_TERMS[0], "student", "y | se(error, sigma = TRUE)", "~ x"),
    ],
)
def test_joint_likelihood_matches_dense_reference(structure, family, lhs, sigma):
    formula = bf(f"{lhs} ~ x + {structure}", **({"sigma": sigma} if sigma else {}))
    fit, _, points, evaluator = evaluate_at_random_points(
        build_fit_with_proper_priors(formula, family)
    )
    series = (
        list(DATA.groupby("g").indices.values()) if structure in TEMPORAL_TERMS else [np.arange(N)]
    )
    actual = compute_stan_log_lik(fit, points, evaluator), fit.log_lik(), fit.posterior_epred()
    for draw, stan_log_lik, log_lik, epred in zip(get_draw_records(fit), *actual, strict=True):
        mean, scale_matrix = compute_moments(draw, structure, has_se=lhs != "y")
        totals = [compute_joint_log_density(draw, mean, scale_matrix, rows) for rows in series]
        assert stan_log_lik == pytest.approx(sum(totals))
        assert epred == pytest.approx(mean)
        for rows, total in zip(series, totals, strict=True):
            leave_one_out_totals = [
                compute_joint_log_density(draw, mean, scale_matrix, rows[rows != row])
                for row in rows
            ]
            assert log_lik[rows] == pytest.approx(total - np.array(leave_one_out_totals))


def repeat_first_draw(fit, count=20_000):
    return fit.with_draws(fit.as_draws_df().iloc[[0] * count, :-3].reset_index(drop=True))


def assert_covariance(samples, expected, tolerance=0.05):
    sds = np.sqrt(expected.diagonal())
    assert np.abs((np.cov(samples.T) - expected) / np.outer(sds, sds)).max() < tolerance


@pytest.mark.parametrize("structure", COVARIANCE_TERMS[2:])
def test_posterior_predict_has_joint_covariance(structure):
    fit, *_ = evaluate_at_random_points(build_empty_fit(f"y ~ x + {structure}"), 1)
    mean, scale_matrix = compute_moments(get_draw_records(fit)[0], structure)
    replicates = repeat_first_draw(fit, 4000).posterior_predict(seed=1)
    assert_covariance(replicates, scale_matrix, tolerance=0.1)
    assert np.abs((replicates.mean(axis=0) - mean) / np.sqrt(scale_matrix.diagonal())).max() < 0.1


def build_lag_polynomial(draw, name, sign):
    lags = [lag for lag in range(1, 4) if f"{name}[{lag}]" in draw]
    return np.eye(N) + sum(sign * draw[f"{name}[{lag}]"] * build_lag_matrix(lag) for lag in lags)


@pytest.mark.parametrize(("p", "q"), [(2, 0), (0, 1), (1, 2), (2, 3)])
def test_arma_likelihood_assumes_zero_presample_residuals(p, q):
    fit, _, points, evaluator = evaluate_at_random_points(
        build_fit_with_proper_priors(f"y ~ x + arma(t, g, p = {p}, q = {q})")
    )
    actual = compute_stan_log_lik(fit, points, evaluator), fit.log_lik(), fit.posterior_epred()
    for draw, stan_log_lik, log_lik, epred in zip(get_draw_records(fit), *actual, strict=True):
        mean = draw["b_Intercept"] + draw["b_x"] * X
        impulse_matrix = np.linalg.solve(
            build_lag_polynomial(draw, "ar", -1), build_lag_polynomial(draw, "ma", 1)
        )
        scale_matrix = draw["sigma"] ** 2 * impulse_matrix @ impulse_matrix.T
        assert stan_log_lik == pytest.approx(
            stats.multivariate_normal.logpdf(Y, mean, scale_matrix)
        )
        assert log_lik.sum() == pytest.approx(stan_log_lik)
        assert Y - epred == pytest.approx(np.linalg.solve(impulse_matrix, Y - mean))


def test_arma_with_rescor_matches_log_lik():
    fit, _, points, evaluator = evaluate_at_random_points(
        build_fit_with_proper_priors("mvbind(y, x) ~ arma(t, g)")
    )
    assert compute_stan_log_lik(fit, points, evaluator) == pytest.approx(fit.log_lik().sum(axis=1))
    assert not np.allclose(fit.log_lik(), fit.log_lik(incl_autocor=False))


def test_out_of_sample_forecasts_have_joint_arma_covariance():
    fit, *_ = evaluate_at_random_points(build_empty_fit("y ~ x + arma(t, g)"), 1)
    (draw,) = get_draw_records(fit)
    impulse_matrix = np.linalg.solve(
        build_lag_polynomial(draw, "ar", -1), build_lag_polynomial(draw, "ma", 1)
    )
    paths = repeat_first_draw(fit).posterior_predict(oos=True, seed=1)
    assert_covariance(paths, draw["sigma"] ** 2 * impulse_matrix @ impulse_matrix.T)


@pytest.mark.parametrize("structure", [*TEMPORAL_TERMS, "ar(t, g, p = 2)"])
def test_latent_residual_covariance_matches_dense_reference(structure):
    fit, _, points, evaluator = evaluate_at_random_points(
        build_fit_with_proper_priors(f"k ~ x + {structure}", "poisson"), 1
    )
    (draw,) = get_draw_records(fit)
    if structure in TEMPORAL_TERMS:
        expected = draw["sderr"] ** 2 * compute_dense_covariance(draw, structure)
    else:
        expected = (
            draw["sderr"] ** 2
            * build_lag_polynomial(draw, "ar", 1)
            @ build_lag_polynomial(draw, "ar", 1).T
        )
    unit_vectors = np.tile(points[0], (N, 1))
    unit_vectors[:, :N] = np.eye(N)  # The standardized residuals are the first N coordinates.
    impulse_matrix = np.array(
        [variables["err"] for variables in evaluator.compute_variables(list(unit_vectors))]
    ).reshape(N, N)
    assert impulse_matrix.T @ impulse_matrix == pytest.approx(expected, abs=1e-8)
    assert compute_stan_log_lik(fit, points, evaluator) == pytest.approx(fit.log_lik().sum(axis=1))
    assert_covariance(
        repeat_first_draw(fit).posterior_linpred(newdata=DATA.copy(), seed=1), expected
    )


def compute_car_covariance(draw, kind, adjacency):
    adjacent = adjacency.sort_index().sort_index(axis=1).to_numpy()
    precision = np.diag(adjacent.sum(axis=1)) - draw.get("car", 1) * adjacent
    field = linalg.pinv(precision)
    if kind == "bym2":
        is_connected = np.linalg.matrix_power(adjacent + np.eye(len(ADJACENCY)), len(ADJACENCY)) > 0
        field += np.diag(~adjacent.any(axis=1))
        scales = np.array([stats.gmean(field.diagonal()[row]) for row in is_connected])
        spatial = (field + 1e-6 * is_connected * adjacent.any(axis=1)) / scales
        return draw["rhocar"] * spatial + (1 - draw["rhocar"]) * np.eye(len(ADJACENCY))
    return field + 1e-6 * (kind == "icar")


DISCONNECTED_ADJACENCY = 0 * ADJACENCY + linalg.block_diag(
    0, 1 - np.eye(2), np.eye(len(ADJACENCY) - 3, k=1) + np.eye(len(ADJACENCY) - 3, k=-1)
)


@pytest.mark.parametrize(
    ("kind", "adjacency"),
    [
        *((kind, ADJACENCY) for kind in ("escar", "esicar", "icar", "bym2")),
        ("bym2", DISCONNECTED_ADJACENCY),
    ],
)
def test_car_covariance_matches_dense_reference(kind, adjacency):
    """The effects are linear in normal variables whose precision is the prior's curvature."""
    fit = build_fit_with_proper_priors(f'k ~ 1 + car(A, g, "{kind}")', "poisson").update(
        data2={"A": adjacency}, empty=True
    )
    fit, _, (point,), evaluator = evaluate_at_random_points(fit, 1)
    assert compute_stan_log_lik(fit, [point], evaluator) == pytest.approx(fit.log_lik().sum(axis=1))
    prior = StanEvaluator(compile_reference(fit.model, replace(fit.options, prior_only=True)))
    sizes = [
        (variable.name, len(variable.center)) for variable in prior.program.unconstrained_variables
    ]
    is_field = np.repeat(["z" in name for name, _ in sizes], [size for _, size in sizes])
    origin, unit_vectors = point * ~is_field, np.eye(len(point))[is_field]
    precision = -np.array(
        [prior.stan.log_prob_grad(origin + unit)[1][is_field] for unit in unit_vectors]
    )
    effects = np.array(
        [
            np.ravel(variables["rcar"])
            for variables in prior.compute_variables(list(origin + unit_vectors))
        ]
    )
    (draw,) = get_draw_records(fit)
    expected = draw["sdcar"] ** 2 * compute_car_covariance(draw, kind, adjacency)
    assert effects.T @ np.linalg.solve(precision, effects) == pytest.approx(expected, abs=3e-7)


@pytest.mark.parametrize("term", ["arma(t, g)", "cosy(t, g)"])
def test_optimized_autocor_program_matches_reference_up_to_constant(term):
    """Without group-level terms, the programs differ by a constant at equal parameters."""
    fit = build_fit_with_proper_priors(f"y ~ x + {term}")
    (optimized,) = map(StanEvaluator, compile_optimized(fit.model, fit.options))
    reference, points = (
        StanEvaluator(compile_reference(fit.model, fit.options)),
        [*map(optimized.draw_point, range(3))],
    )
    differences = []
    for point, variables in zip(points, optimized.compute_variables(points), strict=True):
        sampled_values = {
            variable.name: variables[variable.name].reshape(-1)
            for variable in reference.program.unconstrained_variables
        }
        sampled_values |= {
            name: sampled_values[name][0] for name in sampled_values.keys() - {"b", "ar", "ma"}
        }
        differences.append(
            optimized.compute_log_density(point)
            - reference.compute_log_density(reference.stan.unconstrain(sampled_values))
        )
    assert optimized.program.has_laplace_approximation
    assert differences == pytest.approx([differences[0]] * 3)


def test_car_hyperparameter_marginals_equal_their_priors():
    prior = [set_prior("beta(2, 6)", class_="car"), set_prior("gamma(8, 4)", class_="sdcar")]
    draws = (
        build_empty_fit("k ~ car(A, g)", "poisson", prior=prior)
        .update(sample_prior="only", empty=False, chains=1, iter=3000, seed=1, refresh=0)
        .as_draws_df()
    )
    assert draws["car"].mean() == pytest.approx(0.25, abs=0.015)
    assert draws["sdcar"].mean() == pytest.approx(2, abs=0.08)
