"""`param()`: the generated Stan matches SciPy's density under every parameterization."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import formulastan as fs
from formulastan import bf, brm, param, set_prior
from formulastan.compiler.pipeline import compile_optimized, compile_reference
from formulastan.priors.distribution_specs import DISTRIBUTION_SPECS
from tests.likelihoods import assert_stan_equals_log_lik
from tests.models import DATA
from tests.stan_evaluator import StanEvaluator

TEAM_DATA = DATA[:60].assign(
    team=lambda frame: frame.some % 4, age=lambda frame: 1 + frame.some / 10
)
SAMPLER_OPTIONS = {"seed": 1, "refresh": 0, "chains": 2}


def build_prior_only_fit(**params):
    return brm(bf("y ~ a", nl=True, sigma=1, **params), TEAM_DATA, empty=True, sample_prior="only")


def compute_constrained_log_density(fit, names):
    """Return Stan's log density minus the numerical log Jacobian, and the values of `names`."""
    evaluator = StanEvaluator(compile_reference(fit.model, fit.options))
    point = evaluator.draw_point(seed=1, radius=0.5)
    steps = 1e-6 * np.eye(len(point))
    variables, *perturbed = evaluator.compute_variables([point, *(point + steps), *(point - steps)])
    values = np.array(
        [
            np.hstack([perturbed_variables[f"par_{name}"] for name in names])
            for perturbed_variables in perturbed
        ]
    )
    jacobian = np.subtract(*np.split(values, 2)) / 2e-6
    log_density = evaluator.compute_log_density(point) - np.linalg.slogdet(jacobian).logabsdet
    return log_density, [variables[f"par_{name}"] for name in names]


@pytest.mark.parametrize("per", [None, "few"])
@pytest.mark.parametrize("name", DISTRIBUTION_SPECS)
def test_every_distribution_with_hyperparameter_matches_scipy(name, per):
    parameter_count = len(DISTRIBUTION_SPECS[name].parameters)
    arguments = ", ".join(["h", "2", "3"][:parameter_count])
    fit = build_prior_only_fit(a=param(f"{name}({arguments})", per), h=param("beta(2, 2)"))
    log_density, (h, a) = compute_constrained_log_density(fit, ["h", "a"])
    conditional_log_density = (
        DISTRIBUTION_SPECS[name].freeze([h, 2, 3][:parameter_count]).logpdf(a).sum()
    )
    assert log_density == pytest.approx(
        stats.beta(2, 2).logpdf(h) + conditional_log_density, abs=1e-6
    )


@pytest.mark.parametrize("bounds", [{"lb": 0}, {"ub": 1}, {"lb": -1, "ub": 2}])
def test_bounds_columns_and_nested_levels(bounds):
    fit = build_prior_only_fit(
        a=param("normal(ifelse(age > 2, m, m / 2), h * age)", per="some", **bounds),
        m=param("normal(0, 1)", per="team"),
        h=param("exponential(2)"),
    )
    log_density, (h, m, a) = compute_constrained_log_density(fit, ["h", "m", "a"])
    levels = TEAM_DATA.groupby("some").first()
    distribution = stats.norm(m[levels.team] / np.where(levels.age > 2, 1, 2), h * levels.age)
    mass = distribution.cdf(bounds.get("ub", np.inf)) - distribution.cdf(bounds.get("lb", -np.inf))
    expected = stats.expon(scale=0.5).logpdf(h) + stats.norm.logpdf(m).sum()
    assert log_density == pytest.approx(
        expected + np.sum(distribution.logpdf(a) - np.log(mass)), abs=1e-6
    )


def test_dirichlet_has_expected_mean_and_preserves_hyperprior():
    fit = build_prior_only_fit(
        a=param("dirichlet(h * (1 + team))", per="team"), h=param("gamma(4, 4)")
    )
    draws = fit.update(**SAMPLER_OPTIONS, iter=3000).as_draws_df()
    proportions = draws.filter(like="a[")
    assert proportions.sum(axis=1).to_numpy() == pytest.approx(1)
    assert proportions.mean().to_numpy() == pytest.approx([0.1, 0.2, 0.3, 0.4], abs=0.015)
    assert (draws.h.mean(), draws.h.std()) == pytest.approx((1, 0.5), abs=0.05)


def test_new_dirichlet_level_has_beta_prime_distribution():
    fit = build_prior_only_fit(a=param("dirichlet(1 + team)", per="team")).update(**SAMPLER_OPTIONS)
    proportions = fit.posterior_epred({"team": [8]}, allow_new_levels=True, seed=1)[:, 0]
    assert stats.kstest(proportions, stats.betaprime(9, 1 + 2 + 3 + 4).cdf).statistic < 0.04


def test_set_prior_can_reference_param():
    priors = set_prior("normal(0, tau)") + set_prior("normal(0, 2 * tau)", class_="sd")
    formula = bf("y ~ x + z + (1 | few)", tau=param("gamma(4, 4)"))
    draws = brm(
        formula, TEAM_DATA, prior=priors, sample_prior="only", **SAMPLER_OPTIONS, iter=3000
    ).as_draws_df()
    assert (draws.tau.mean(), draws.tau.std()) == pytest.approx((1, 0.5), abs=0.05)
    assert (draws.b_x / draws.tau).std() == pytest.approx(1, abs=0.07)
    fit = brm(formula, TEAM_DATA, prior=priors, sample_prior="yes", **SAMPLER_OPTIONS)
    draws = fit.as_draws_df()
    assert (draws.prior_b / draws.prior_tau).std() == pytest.approx(1, abs=0.07)
    assert "tau" in fit.summary().params.index and "tau" in set(fit.prior_summary()["class"])


def test_shared_hyperparameter_prevents_program_split():
    formula = bf("code ~ x", hu="~ x", tau=param("exponential(1)"))
    for dpars, program_count in ((["mu"], 2), (["mu", "hu"], 1)):
        prior = set_prior("normal(0, tau)", dpar=dpars)
        fit = brm(formula, TEAM_DATA, "hurdle_cumulative", prior, empty=True)
        assert len(compile_optimized(fit.model, fit.options)) == program_count


def test_distributional_parameter_can_be_param():
    formula = bf("y ~ x", sigma=param("normal(1, 1)", per="few"))
    assert_stan_equals_log_lik(brm(formula, TEAM_DATA, prior=set_prior("normal(0, 1)"), empty=True))


def test_predictions_new_levels_and_saving(tmp_path):
    data = TEAM_DATA.assign(who="Player " + TEAM_DATA.some.astype(str))
    formula = bf("y ~ a * z", nl=True, a=param("normal(age, h)", per="who"), h=param("gamma(2, 2)"))
    brm(formula, data, **SAMPLER_OPTIONS).save(tmp_path / "fit")
    fit = fs.load(tmp_path / "fit")
    draws, known_level = fit.as_draws_df(), data.who.iloc[0]
    assert fit.posterior_epred({"who": [known_level], "z": [2]})[:, 0] == pytest.approx(
        2 * draws[f"a[{known_level}]"]
    )
    assert fit.summary().params_by_level.Levels["a"] == data.who.nunique()
    newdata = pd.DataFrame({"who": ["Rookie"], "z": [1], "age": [50]})
    with pytest.raises(fs.DataError, match="level that the model does not know"):
        fit.posterior_epred(newdata)
    z_scores = (fit.posterior_epred(newdata, allow_new_levels=True, seed=1)[:, 0] - 50) / draws.h
    assert stats.kstest(z_scores, "norm").statistic < 0.04
    assert len(fit.conditional_effects()["z"]) == 100


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"a": param("normal(b, 1)"), "b": param("normal(a, 1)")}, "circular dependency"),
        ({"a": param("normal(a, 1)")}, "circular dependency"),
        ({"a": param("normal(agee, 1)", per="some")}, "(?s)no column 'agee'.*'age'"),
        ({"a": param("normal(0, sigma)")}, "neither a column nor another param"),
        (
            {"a": param("normal(x, 1)", per="some")},
            r"x must not vary within a level of 'some': row \d",
        ),
        ({"a": param("normal(b, 1)", "team"), "b": param("normal(0, 1)", "some")}, "must not vary"),
        ({"a": param("normal(x, 1)")}, "per="),
        ({"a": param("normal(0, 1)", per="sume")}, "no column 'sume'"),
        ({"a": param("dirichlet(1)")}, "per="),
        ({"a": param("normal(0)")}, r"normal\(mu, sigma\)"),
        ({"a": param("exponential(x - x - 1)", per="some")}, "out of range"),
        ({"a": param("poisson(1)")}, "not a known distribution"),
    ],
)
def test_invalid_param_definitions_raise(params, message):
    with pytest.raises(fs.FormulastanError, match=message):
        build_prior_only_fit(**params)
