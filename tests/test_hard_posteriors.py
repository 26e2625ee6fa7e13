"""Posteriors on which the Laplace approximation could give a poor parameterization."""

import numpy as np
import pytest
from scipy import stats

import formulastan as fs
from formulastan import brm, set_prior
from formulastan.compiler.ir.submodels import IndependentSubmodel, build_factors
from formulastan.compiler.laplace.mode_finder import ModeFinder
from formulastan.compiler.laplace.plan import plan_whitening
from tests.models import DATA

SAMPLER_OPTIONS = {"seed": 1, "refresh": 0, "chains": 2}


@pytest.mark.parametrize(
    ("data_mean", "row_count"), [(37, 50), (6, 200)], ids=["prior dominates", "data dominate"]
)
def test_prior_data_conflict_samples_dominant_mode(data_mean, row_count):
    y = np.random.default_rng(0).normal(data_mean, 0.4, row_count)
    draws = brm(
        "y ~ 1", {"y": y}, prior=set_prior("normal(0, 1)", "Intercept"), **SAMPLER_OPTIONS
    ).as_draws_df()
    mean, sigma = np.linspace(-5, 40, 4000)[:, None], np.geomspace(0.1, 100, 400)
    sum_of_squares = row_count * (y.var() + (y.mean() - mean) ** 2)
    log_density = stats.norm.logpdf(mean) + stats.t.logpdf(sigma, 3, 0, 2.5) + np.log(sigma)
    log_density -= row_count * np.log(sigma) + sum_of_squares / (2 * sigma**2)
    exact = np.average(mean[:, 0], weights=np.exp(log_density - log_density.max()).sum(axis=1))
    assert draws.b_Intercept.mean() == pytest.approx(exact, abs=0.15)


def test_group_effects_absorb_prior_data_conflict():
    prior = set_prior("normal(0, 10)", "Intercept")
    draws = brm(
        "y ~ x + (1 | some)", DATA.assign(y=DATA.y + 160), prior=prior, **SAMPLER_OPTIONS
    ).as_draws_df()
    assert draws.b_Intercept.mean() < 30 and draws.sd_some__Intercept.mean() > 100


def test_levels_with_constant_binary_response_have_high_ess():
    rng, pair = np.random.default_rng(0), np.arange(200) // 2
    data = {"pair": pair, "yes": rng.logistic(size=200) < rng.normal(0, 3, 100)[pair]}
    fit = brm("yes ~ (1 | pair)", data, "bernoulli", **SAMPLER_OPTIONS | {"chains": 4})
    assert fit.summary().random["pair"].Bulk_ESS.min() > 600


def test_mode_finder_converges_on_rare_events_in_many_levels():
    rng, pair = np.random.default_rng(1), np.arange(1000) // 2
    data = {"pair": pair, "yes": rng.logistic(size=1000) < rng.normal(-4.5, 1, 500)[pair]}
    model = brm("yes ~ (1 | pair)", data, "bernoulli", empty=True).model
    block = IndependentSubmodel(model.terms, tuple(build_factors(model)))
    search = ModeFinder(model, block, plan_whitening(model, block))
    (scale,) = search.find_mode().estimates["sd_1"].values
    assert search.has_converged and 0.5 < scale < 2


@pytest.mark.parametrize(
    ("formula", "target"),
    [
        ("y ~ x + (x | few)", {"class_": "sd", "group": "few", "coef": "x"}),
        ("y ~ x + (1 | many)", {"class_": "sd"}),
        ("y ~ s(x)", {"class_": "sds"}),
    ],
)
def test_constant_zero_scale_gives_zero_effects(formula, target):
    fit = brm(formula, DATA, prior=set_prior("constant(0)", **target), **SAMPLER_OPTIONS)
    zeros = fit.as_draws_df().filter(regex=r"^r_few.*,x|^r_many|^s_")
    assert zeros.size and not zeros.to_numpy().any()


@pytest.mark.parametrize(
    ("rhs", "expected_names"),
    [
        ("x + z + I(2 * x)", "'b_x', 'b_I2MUx':"),
        ("x + I(0 * x + 0.1)", "'b_I0MUxP0.1':"),
        ("f:flag", "'b_fa:flagFALSE', "),
    ],
)
def test_collinear_columns_need_proper_priors(rhs, expected_names):
    with pytest.raises(fs.PriorError, match=f"cannot determine {expected_names}"):
        brm(f"y ~ {rhs}", DATA, **SAMPLER_OPTIONS)
    fit = brm(f"y ~ {rhs}", DATA, prior=set_prior("normal(0, 5)"), **SAMPLER_OPTIONS)
    assert fit.posterior_epred().std(axis=0).max() < 0.5


@pytest.mark.parametrize(
    ("formula", "family", "prior", "message"),
    [
        (
            "rank ~ x",
            "cumulative",
            set_prior("normal(0, 1)", "Intercept", ub=1),
            "Bounds on thresholds",
        ),
        ("rank ~ x", "cumulative", set_prior("constant(1)", "Intercept"), "must increase"),
        ("y ~ x", "gaussian", set_prior("constant(0)", "sigma"), "sigma must lie"),
    ],
)
def test_infeasible_prior_raises(formula, family, prior, message):
    with pytest.raises(fs.FormulastanError, match=message):
        brm(formula, DATA, family, prior)


def test_run_r_accepts_unquoted_link():
    fit = fs.run_r("fit <- brm(yes ~ x, d, bernoulli(link = probit), empty = TRUE)", {"d": DATA})[
        "fit"
    ]
    assert "mu = probit" in repr(fit)


def simulate_hard_data():
    rng, row_indices = np.random.default_rng(3), np.arange(90)
    x = rng.normal(size=90)
    rank = 1 + (x + rng.logistic(size=90) > 0) + (row_indices == 0) * 5
    return {
        "x": x,
        "y": x + rng.normal(size=90) + row_indices % 3,
        "three": row_indices % 3,
        "idle": row_indices // 3,
        "split": x > 0,
        "rank": np.minimum(rank, 3),
    }


CAUCHY_PRIORS = [set_prior("cauchy(0, 1)", "b"), set_prior("cauchy(0, 1)", "sd")]
HARD_MODELS = {
    "three levels": ("y ~ x + (1 | three)", {}),
    "a variance near zero": ("y ~ x + factor(three) + (1 | idle)", {}),
    "separation": ("split ~ x", {"family": "bernoulli", "prior": set_prior("normal(0, 10)")}),
    "an almost empty category": ("rank ~ x + (1 | three)", {"family": "cumulative"}),
    "an empty top category": (
        "rank | thres(3) ~ x",
        {"family": "cumulative", "prior": set_prior("cauchy(0, 2.5)", "Intercept")},
    ),
    "heavy-tailed priors": ("y ~ x + (x | three)", {"prior": CAUCHY_PRIORS}),
    "the prior alone": ("y ~ x + (1 | three)", {"prior": CAUCHY_PRIORS, "sample_prior": "only"}),
}


@pytest.mark.parametrize("name", HARD_MODELS)
def test_hard_posterior_matches_default_parameterization_in_quantiles_and_ess(name):
    formula, options = HARD_MODELS[name]
    actual, baseline, reference = (
        brm(formula, simulate_hard_data(), **options, **variant, **SAMPLER_OPTIONS | {"chains": 4})
        for variant in (
            {},
            {"reformulate": False, "control": {"adapt_delta": 0.8}},
            {"reformulate": False, "control": {"adapt_delta": 0.98}},
        )
    )
    names = [label for label in actual.variables() if label.startswith(("b_", "sd_", "sigma"))]
    ess, baseline_ess, reference_ess = (
        4000 * fit.neff_ratio()[names] for fit in (actual, baseline, reference)
    )
    assert ess.min() > 0.8 * baseline_ess.min()
    assert actual.programs[0].statistics["divergent__"].mean() <= 0.001
    for probability in (0.1, 0.5, 0.9):
        proportion_below = (
            actual.as_draws_df()[names] < reference.as_draws_df()[names].quantile(probability)
        ).mean()
        standard_error = np.sqrt(probability * (1 - probability) * (1 / ess + 1 / reference_ess))
        assert (np.abs(proportion_below - probability) < 4 * standard_error).all()


def test_poor_laplace_approximation_falls_back_to_default_parameterization():
    rng, g = np.random.default_rng(0), np.arange(120) % 4
    data = {"g": g, "x": rng.normal(size=120), "yes": g < 2}
    fit = brm("yes ~ x + (1 | g)", data, "bernoulli", **SAMPLER_OPTIONS | {"chains": 4, "seed": 2})
    assert "default parameterization" in fit.programs[0].pass_report
    assert fit.summary().random["g"].Bulk_ESS.min() > 400
