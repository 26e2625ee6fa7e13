"""ArviZ's own functions accept the result of `to_arviz`, and compute the right values from it."""

import arviz_stats
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from formulastan import bf, brm, set_prior, set_rescor
from tests.draws import attach_random_draws

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

_rng = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        **{name: _rng.normal(size=30) for name in ("x", "y", "v")},
        "count": _rng.poisson(3, 30),
        "rank": np.arange(30) % 3 + 1,
        "g": np.arange(30) % 5,
    }
)
# The formula, the family, the dtype kind of each response, and a coefficient.
MODELS = {
    "group_level": ("count ~ x + (x | g)", "poisson", {"count": "i"}, "b_x"),
    "ordinal": ("rank ~ x", "cumulative", {"rank": "i"}, "b_x"),
    "multivariate": (
        bf("y ~ x") + bf("count ~ x", family="poisson") + set_rescor(False),
        None,
        {"y": "f", "count": "i"},
        "b_count_x",
    ),
    "rescor": (bf("mvbind(y, v) ~ x") + set_rescor(True), None, {"y": "f", "v": "f"}, "b_v_x"),
}


@pytest.fixture(scope="module", params=MODELS)
def exported(request):
    formula, family, kinds, coefficient = MODELS[request.param]
    prior = [set_prior("normal(0, 2)", resp=name * (len(kinds) > 1)) for name in kinds]
    options = {"sample_prior": "yes", "chains": 2, "cores": 1, "iter": 600, "seed": 1, "refresh": 0}
    fit = brm(formula, DATA, family, prior, **options)
    return fit, fit.to_arviz(posterior_predictive=True, seed=1), kinds, coefficient


def test_responses_have_matching_names_dimensions_and_dtypes(exported):
    _, tree, kinds, _ = exported
    for group in ("observed_data", "posterior_predictive"):
        assert {name: array.dtype.kind for name, array in tree[group].data_vars.items()} == kinds
    for name in kinds:
        assert tree.posterior_predictive[name].sizes == tree.log_likelihood[name].sizes
        assert tree.observed_data[name].dims == ("row",)


def test_log_prior_has_each_density_and_sums_to_lprior(exported):
    _, tree, _, coefficient = exported
    assert_allclose(
        tree.log_prior[coefficient], stats.norm(0, 2).logpdf(tree.posterior[coefficient])
    )
    stacked = tree.log_prior.to_dataset().to_stacked_array("element", ("chain", "draw"))
    assert_allclose(stacked.sum("element"), tree.posterior["lprior"], atol=1e-8)
    has_correlations = any("cor" in name for name in tree.posterior.data_vars)
    assert ("other_priors" in tree.log_prior) == has_correlations


def test_bayes_factor_is_the_savage_dickey_ratio(exported):
    fit, tree, _, coefficient = exported
    assert set(tree.prior.data_vars) <= set(tree.posterior.data_vars)
    actual = arviz_stats.bayes_factor(tree, coefficient)[coefficient].sel(bf_type="BF01")
    expected = fit.hypothesis(f"{coefficient} = 0", class_=None).hypothesis["Evid.Ratio"].item()
    assert actual.item() == pytest.approx(expected, rel=0.25)


def test_power_scaling_counts_the_likelihood_once(exported):
    fit, tree, _, coefficient = exported
    total = sum(array.sum("row") for array in tree.log_likelihood.data_vars.values())
    assert_allclose(total.values.ravel(), fit.log_lik().sum(axis=1))
    sensitivity = arviz_stats.psense_summary(tree, var_names=[coefficient]).loc[coefficient]
    assert 0 < 2 * sensitivity["prior"] < sensitivity["likelihood"]


def test_loo_pit_has_a_value_for_each_response_and_row(exported):
    _, tree, kinds, _ = exported
    pit = arviz_stats.loo_pit(tree, random_state=1)
    for name in kinds:
        assert pit[name].shape == (len(DATA),)
        assert stats.spearmanr(pit[name], DATA[name]).statistic > 0.7


def test_rows_with_a_missing_response_are_omitted():
    data = DATA.assign(y=DATA.y.where(DATA.index > 2))
    tree = attach_random_draws(brm("y | mi() ~ x", data, empty=True), 5).to_arviz()
    assert tree.observed_data["y"].to_series().to_dict() == data.y.dropna().to_dict()
    assert np.isfinite(tree.log_likelihood["y"]).all()


def test_duplicate_index_labels_become_positions():
    fit = attach_random_draws(brm("y ~ x", DATA.set_axis([0, 1] * 15), empty=True), 5)
    assert fit.to_arviz().observed_data["row"].values.tolist() == [*range(30)]


def test_external_draws_have_a_log_prior_only_if_it_is_complete():
    prior = set_prior("normal(0, 1)", class_="sigma")
    tree = attach_random_draws(brm("y ~ x", DATA, prior=prior, empty=True), 5).to_arviz()
    assert_allclose(tree.log_prior["sigma"], stats.halfnorm.logpdf(tree.posterior["sigma"]))
    correlated = attach_random_draws(brm("y ~ x + (x | g)", DATA, empty=True), 5)
    assert "log_prior" not in correlated.to_arviz()


def test_prior_draws_of_a_simplex_sum_to_one():
    fit = brm("y ~ mo(g)", DATA, sample_prior="yes", chains=1, iter=300, seed=1, refresh=0)
    assert_allclose(fit.prior_draws("simo_mog1").sum(axis=1), 1)
    assert_allclose(fit.to_arviz().prior["simo_mog1"].sum("simo_mog1_dim_0"), 1)
