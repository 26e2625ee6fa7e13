"""Cross-validation by refitting, against analytic results and against brms."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from formulastan import bf, brm, set_prior
from formulastan.comparison.folds import assign_folds
from formulastan.comparison.ranking import loo_compare
from formulastan.errors import ArgumentError, DataError, FormulastanWarning, UnsupportedError
from tests.comparison_models import BRMS_RESULTS, DATA, load_brms_fit

pytestmark = pytest.mark.filterwarnings("ignore::formulastan.errors.FormulastanWarning")

FAST_OPTIONS = {"chains": 1, "iter": 200, "refresh": 0}
OUTLIER_DATA = DATA.assign(
    x=DATA.x.mask(DATA.index == "row3", 80), y=DATA.y.mask(DATA.index == "row3", 55)
)


@pytest.fixture(scope="module")
def conjugate_fit():
    formula, prior = bf("y ~ 0 + Intercept + x", sigma=1), set_prior("normal(0, 1)")
    return brm(formula, OUTLIER_DATA, prior=prior, chains=2, seed=1, refresh=0)


def compute_exact_elpd(is_held_out):
    design = np.column_stack([np.ones(len(OUTLIER_DATA)), OUTLIER_DATA.x])
    train_design, test_design = design[~is_held_out], design[is_held_out]
    covariance = np.linalg.inv(np.eye(2) + train_design.T @ train_design)
    mean = test_design @ covariance @ train_design.T @ OUTLIER_DATA.y[~is_held_out]
    variance = 1 + np.einsum("ij,jk,ik->i", test_design, covariance, test_design)
    return stats.norm(mean, np.sqrt(variance)).logpdf(OUTLIER_DATA.y[is_held_out])


def test_kfold_matches_analytic_elpd(conjugate_fit):
    folds = np.arange(len(OUTLIER_DATA)) % 2
    kfold = conjugate_fit.kfold(folds=folds, seed=1)
    exact = np.empty(len(OUTLIER_DATA))
    for fold in (0, 1):
        exact[folds == fold] = compute_exact_elpd(folds == fold)
    assert_allclose(kfold.pointwise.elpd_kfold.drop("row3"), np.delete(exact, 3), atol=0.08)
    assert kfold.estimates.Estimate["kfoldic"] == pytest.approx(-2 * kfold.elpd.sum())


def test_reloo_refits_only_rows_with_high_pareto_k(conjugate_fit):
    loo, corrected = (
        conjugate_fit.loo(),
        conjugate_fit.loo(reloo=True, seed=1, reloo_args={"iter": 8000}),
    )
    assert list(loo.pareto_k.index[loo.pareto_k > 0.7]) == ["row3"]
    (exact,) = compute_exact_elpd(OUTLIER_DATA.index == "row3")
    assert abs(corrected.elpd[3] - exact) < 4 * corrected.pointwise.mcse_elpd_loo["row3"] < 0.6
    assert abs(loo.elpd[3] - exact) > 1
    assert corrected.pareto_k["row3"] == 0 and not corrected.problems()
    pd.testing.assert_frame_equal(corrected.pointwise.drop("row3"), loo.pointwise.drop("row3"))
    with pytest.raises(DataError, match="own draws"):
        conjugate_fit.reloo(load_brms_fit("gaussian").loo())


def test_kfold_is_within_monte_carlo_error_of_brms():
    kfold = load_brms_fit("count").kfold(
        folds=np.repeat([1, 2, 3, 4], 10), seed=1, chains=2, refresh=0
    )
    assert_allclose(kfold.elpd, BRMS_RESULTS["kfold"]["elpd_kfold"], atol=0.08)


def test_grouped_kfold_matches_brms():
    kfold = load_brms_fit("gaussian").kfold(group="g", seed=1, chains=2, refresh=0)
    assert kfold.details["K"] == 4
    assert_allclose(kfold.elpd, BRMS_RESULTS["kfold_by_group"]["elpd_kfold"], atol=0.2)


def test_kfold_allows_category_absent_from_training_fold():
    folds = (DATA.code == 0) | (DATA.code == 2)
    kfold = load_brms_fit("hurdle").kfold(folds=folds, seed=1, **FAST_OPTIONS)
    assert np.isfinite(kfold.elpd).all()
    assert kfold.elpd.sum() < load_brms_fit("hurdle").loo().elpd.sum() - 20


def test_kfold_warns_once_and_is_identical_with_executor():
    fit, options = load_brms_fit("count"), FAST_OPTIONS | {"iter": 60}
    with warnings.catch_warnings(
        record=True, action="always", category=FormulastanWarning
    ) as caught:
        serial = fit.kfold(3, seed=1, **options)
    assert [str(warning.message)[:26] for warning in caught] == ["3 of 3 refits had problems"]
    with ThreadPoolExecutor(2) as executor:
        assert fit.kfold(3, seed=1, executor=executor, **options).pointwise.equals(serial.pointwise)


def test_compared_fits_share_their_folds(conjugate_fit):
    assert (
        loo_compare(
            conjugate_fit, conjugate_fit, criterion="kfold", K=2, **FAST_OPTIONS
        ).se_diff.max()
        == 0
    )
    with_kfold = conjugate_fit.add_criterion("kfold", K=2, **FAST_OPTIONS)
    assert with_kfold.kfold() is with_kfold.criteria["kfold"]
    with warnings.catch_warnings(record=True, action="always") as caught:
        loo_compare(with_kfold, conjugate_fit, criterion="kfold")
    assert not any("numbers of folds" in str(warning.message) for warning in caught)
    with pytest.warns(FormulastanWarning, match="numbers of folds"):
        loo_compare(with_kfold.kfold(), conjugate_fit.kfold(3, **FAST_OPTIONS))


def test_kfold_rejects_flat_prior_without_training_rows():
    fit = brm("y ~ g", DATA, **FAST_OPTIONS)
    with pytest.raises(DataError, match="flat prior"):
        fit.kfold(group="g")


def test_kfold_identifiability_check_ignores_hurdle_zeros():
    is_first_nonzero = DATA.index == DATA.index[DATA.code > 0][0]
    data = DATA.assign(x=1.0 * (is_first_nonzero | (DATA.code == 0)))
    fit = brm("code ~ x", data, "hurdle_cumulative", **FAST_OPTIONS)
    with pytest.raises(DataError, match="flat prior"):
        fit.kfold(folds="loo")


@pytest.mark.parametrize("seed", range(5))
def test_folds_are_balanced(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"g": rng.choice(list("abcdefg"), 103), "h": rng.integers(2, size=103)})
    assert np.ptp(np.bincount(assign_folds(frame, None, None, None, rng), minlength=10)) == 1
    counts = pd.crosstab(assign_folds(frame, 4, "stratified", "g", rng), frame.g).to_numpy()
    assert len(counts) == 4 and np.ptp(counts, axis=0).max() <= 1
    present = pd.crosstab(assign_folds(frame, 3, "grouped", "g", rng), frame.g) > 0
    assert (present.sum() == 1).all() and sorted(present.sum(axis=1)) == [2, 2, 3]
    assert len(set(assign_folds(frame, None, None, "g:h", rng))) == len(frame.drop_duplicates())
    assert len(set(assign_folds(frame, None, "loo", None, rng))) == 103
    assert (assign_folds(frame, None, frame.h[::-1], None, rng) == frame.h).all()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"K": 41}, ArgumentError, "from 2 to 40"),
        ({"K": 3, "group": "g"}, ArgumentError, "make 4 folds"),
        ({"folds": "grouped"}, ArgumentError, "needs a group"),
        ({"folds": [1, 2]}, ArgumentError, "40 rows"),
        ({"folds": [1] * 40}, ArgumentError, "same fold"),
        ({"group": "gg"}, ArgumentError, "Did you mean 'g'"),
        ({"fold": "loo"}, ArgumentError, "Did you mean 'folds'"),
        ({"joint": "fold"}, UnsupportedError, "joint"),
    ],
)
def test_invalid_kfold_arguments_raise(arguments, error, message):
    with pytest.raises(error, match=message):
        load_brms_fit("gaussian").kfold(**arguments)
