"""The three `sample_new_levels` methods for levels that are not in the training data."""

import numpy as np
import pandas as pd
import pytest

from formulastan import brm
from tests.models import DATA

NEW_DATA = pd.DataFrame({"few": [9, 9, 8, 0], "x": [0.0, 1.0, 0.0, 0.0]})


@pytest.fixture(scope="module")
def fit():
    draw = {"b_Intercept": 0, "sigma": 1, "sd_few__Intercept": 2, "sd_few__x": 3}
    draw |= {"cor_few__Intercept__x": -0.6}
    for level in range(4):
        draw |= {f"r_few[{level},Intercept]": level + 1, f"r_few[{level},x]": 10 * (level + 1)}
    return brm("y ~ (x | few)", DATA, empty=True).with_draws(pd.DataFrame([draw] * 20_000))


def predict_new_effects(fit, method, newdata=NEW_DATA, **options):
    epred = fit.posterior_epred(
        newdata, allow_new_levels=True, sample_new_levels=method, seed=1, **options
    )
    assert (epred[:, 3] == 1).all()
    return epred[:, 0], epred[:, 1] - epred[:, 0], epred[:, 2]


def test_gaussian_draws_from_the_population(fit):
    covariance = np.cov(predict_new_effects(fit, "gaussian"))
    assert covariance == pytest.approx(np.array([[4, -3.6, 0], [-3.6, 9, 0], [0, 0, 4]]), abs=0.25)


def test_uncertainty_samples_a_training_level_per_draw(fit):
    intercept, slope, second_intercept = predict_new_effects(fit, "uncertainty")
    assert np.array_equal(slope, 10 * intercept)
    assert np.bincount(intercept.astype(int))[1:] / len(slope) == pytest.approx(0.25, abs=0.02)
    assert abs(np.corrcoef(intercept, second_intercept)[0, 1]) < 0.03


def test_old_levels_uses_one_training_level_for_all_draws(fit):
    intercept, slope, _ = predict_new_effects(fit, "old_levels")
    assert set(intercept) in ({1}, {2}, {3}, {4}) and set(slope) == {10 * intercept[0]}


def test_missing_group_values_share_one_new_level(fit):
    _, slope, _ = predict_new_effects(fit, "gaussian", NEW_DATA.assign(few=[None, None, 8, 0]))
    assert slope.std() == pytest.approx(3, rel=0.03)
    without_group = fit.posterior_epred({"x": [0, 0]}, allow_new_levels=True)
    assert np.array_equal(*without_group.T) and without_group.mean() == pytest.approx(2.5, abs=0.05)


def test_partial_re_formula_keeps_marginal_sd(fit):
    intercept, slope, _ = predict_new_effects(fit, "gaussian", re_formula="~ (1 | few)")
    assert not slope.any() and intercept.std() == pytest.approx(2, rel=0.03)


def test_unseen_interaction_of_training_levels_is_new_level():
    data = DATA[(DATA.f != "a") | (DATA.few != 0)]
    fit = brm("y ~ (1 | f:few)", data, seed=1, refresh=0)
    epred = fit.posterior_epred({"f": ["a", "b"], "few": [0, 0]}, allow_new_levels=True)
    assert np.allclose(epred[:, 1], fit.posterior_epred({"f": ["b"], "few": [0]})[:, 0])
    assert epred[:, 0].std() > 1.3 * epred[:, 1].std()
