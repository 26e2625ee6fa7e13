"""Random combinations of features are either correct or rejected with a `FormulastanError`."""

from functools import cache

import numpy as np
import pytest

from formulastan import FormulastanError, bf, brm, load, mixture, set_prior
from formulastan.compiler.pipeline import compile_optimized, compile_reference
from tests.draws import attach_stan_variables
from tests.random_models import DATA, RandomModel
from tests.stan_evaluator import StanEvaluator, build_prior_evaluator, evaluate_stan_log_lik
from tests.test_initialization import assert_initial_values_are_finite
from tests.test_reformulations import (
    assert_round_trip,
    compute_log_density_difference,
    to_reference_parameters,
)

pytestmark = pytest.mark.filterwarnings("ignore::formulastan.FormulastanWarning")

SEEDS = range(50)
_INIT_RADIUS = 0.2


@cache
def compile_random_model(seed):
    """Return (random model, fit, reference program, optimized programs), or the error raised."""
    random_model = RandomModel(seed)
    try:
        fit = random_model.brm(empty=True, seed=seed)
        arguments = fit.model, fit.options
        return random_model, fit, compile_reference(*arguments), compile_optimized(*arguments)
    except FormulastanError as error:
        return error


def get_initial_point(reference, optimized):
    """Return the optimized programs' initial values as a point of the reference program."""
    variables = {}
    for evaluator in optimized:
        variables |= evaluator.compute_variables(
            [evaluator.draw_point(seed=0, radius=_INIT_RADIUS)]
        )[0]
    return to_reference_parameters(variables, reference)


def get_resp_arguments(fit):
    """Return the values of `resp` that together cover the model."""
    return fit.model.responses if fit.model.has_subsets else [None]


def fill_imputed_values(fit):
    data, draw = DATA.copy(), fit.as_draws_df().iloc[0]
    for submodel in fit.model.submodels:
        if "mi" in submodel.response_spec.additions:
            y = submodel.formula.name
            is_missing = data[y].isna() & submodel.response_spec.compute_subset_mask(data)
            data.loc[is_missing, y] = draw.filter(
                like=submodel.main_parameter.format_response_label("Ymi") + "["
            ).to_numpy()
    return data


def compute_fitted_values(fit, resp, rows=None):
    has_mean = all(
        submodel.family.name != "logistic_normal"
        for submodel in fit.model.select_responses(resp).submodels
    )
    return (fit.posterior_epred if has_mean else fit.posterior_linpred)(newdata=rows, resp=resp)


def assert_stan_equals_log_lik(random_model, fit, reference, point):
    has_missing = any(label.startswith("Ymi") for label in fit.variables())
    if (
        random_model.has_noisy_response
        or not random_model.is_pointwise
        or (has_missing and random_model.has_latent_rows)
    ):
        return
    priors = build_prior_evaluator(fit, with_support_constraints=True)
    rows = fill_imputed_values(fit) if has_missing else None
    total = sum(fit.log_lik(rows, resp=resp).sum() for resp in get_resp_arguments(fit))
    assert reference.compute_log_density(point) - priors.compute_log_density(
        point
    ) == pytest.approx(total, rel=1e-7)


def assert_newdata_matches_training_rows(random_model, fit):
    if random_model.has_latent_rows:
        return
    row_indices = slice(None) if random_model.has_autocorrelation else [31, 2, 5, 17]
    for resp in get_resp_arguments(fit):
        rows = fill_imputed_values(fit)[fit.model.compute_row_mask(resp)].iloc[row_indices]
        expected = compute_fitted_values(fit, resp)[:, row_indices]
        np.testing.assert_allclose(
            compute_fitted_values(fit, resp, rows), expected, rtol=1e-6, atol=1e-9, equal_nan=False
        )


def assert_save_round_trip(fit, path):
    fit.save(path)
    loaded = load(path)
    assert loaded.stancode() == fit.stancode()
    for resp in get_resp_arguments(fit):
        before, after = (version.posterior_predict(resp=resp, seed=1) for version in (fit, loaded))
        np.testing.assert_allclose(after, before, equal_nan=False)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_model_programs_and_predictions_are_consistent(seed, tmp_path):
    if isinstance(result := compile_random_model(seed), FormulastanError):
        pytest.skip(f"rejected: {result.message}")
    random_model, fit, reference, optimized = result
    print(random_model)
    reference, optimized = StanEvaluator(reference), list(map(StanEvaluator, optimized))
    assert_initial_values_are_finite(fit)
    point = get_initial_point(reference, optimized)
    # A precision of 1e11, as for a level with one row, causes large rounding error in the density.
    rounding_error = np.ptp([reference.compute_log_density(point + k * 1e-14) for k in range(8)])
    differences = [
        compute_log_density_difference(reference, optimized, k, _INIT_RADIUS) for k in (0, 1)
    ]
    assert np.ptp(differences) < 1e-4 + 10 * rounding_error
    for evaluator in optimized:
        assert_round_trip(evaluator, _INIT_RADIUS)
    fit = attach_stan_variables(fit, reference.compute_variables([point]))
    assert_stan_equals_log_lik(random_model, fit, reference, point)
    assert_newdata_matches_training_rows(random_model, fit)
    assert_save_round_trip(fit, tmp_path / "fit")


def test_few_random_models_are_rejected():
    error_messages = [
        result.message
        for result in map(compile_random_model, SEEDS)
        if isinstance(result, FormulastanError)
    ]
    assert len(error_messages) < len(SEEDS) / 5, error_messages


@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        ("inside ~ gp(r, k = 3) + (1 | gr(g, pw = size))", "gaussian", {}),
        ("inside | cens(flag) ~ x", "skew_normal", {}),
        ("k | cens(kind, k + 1) ~ x", "com_poisson", {}),
        ("inside | cens(kind, inside + 1) ~ x", mixture("gaussian", nmix=3), {"threads": 2}),
        ("rank ~ x + (cs(1) | side)", "acat", {"prior": set_prior("R2D2()")}),
    ],
)
def test_stan_equals_log_lik_for_rare_combinations(formula, family, options):
    stan_log_lik, fit = evaluate_stan_log_lik(brm(formula, DATA, family, empty=True, **options))
    assert fit.log_lik().sum(axis=1) == pytest.approx(stan_log_lik)


def test_conditional_effects_with_group_shared_by_me_term():
    fit = brm("inside ~ me(size, 0.1, gr = g) + (1 | g)", DATA, empty=True)
    effects = evaluate_stan_log_lik(fit)[1].conditional_effects(resolution=3)
    assert np.isfinite(effects["size"]["estimate__"]).all()


@pytest.mark.parametrize(
    ("formula", "family", "prior"),
    [
        (bf("inside2 ~ x + (1 | g)", "beta ~ 1"), "exgaussian", None),  # It is not skewed.
        (
            "I(x + u + inside / 1e5) ~ x + u + v + r",
            "gaussian",
            set_prior("horseshoe(autoscale = FALSE)"),
        ),
    ],
)
def test_initial_log_density_is_finite_for_ill_conditioned_models(formula, family, prior):
    fit = brm(formula, DATA, family, prior, empty=True)
    (evaluator,) = map(StanEvaluator, compile_optimized(fit.model, fit.options))
    assert np.isfinite(
        [evaluator.compute_log_density(evaluator.draw_point(seed)) for seed in range(10)]
    ).all()
