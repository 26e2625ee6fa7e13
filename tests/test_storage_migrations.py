"""A saved fit gives the predictions that it gave when sampled, or raises an error with the reason.

Never regenerate the fixtures: they represent users' existing files. Release 0.2.0 saved `fit_v2_*`
and computed the expected values. `fit_v3.zip` is `fit_v2_meanings.zip` saved again by 0.3.0, which
also saved `fit_v3_defaults.zip`: a fit with every basis, and every default that changed later.
"""

import json
import pickle
import shutil
import warnings

import numpy as np
import pytest

import formulastan as fs
from formulastan import brm, load
from formulastan.design import transforms
from formulastan.limits import DEFAULT_LIMITS
from formulastan.refits.differences import find_spec_differences
from formulastan.storage.fingerprint import compute_fingerprint
from formulastan.storage.migrations.legacy_formula import annotate_format_2
from formulastan.user_stan.functions import StanFunction
from tests.models import CASES, DATA
from tests.saved_fit_fixture import FIXTURES

pytestmark = pytest.mark.filterwarnings("ignore::formulastan.FormulastanWarning")

FAST_OPTIONS = {"chains": 1, "iter": 12, "control": {"max_treedepth": 2}, "reformulate": False}


def sample_fit(formula, **options):
    return brm(formula, DATA[:40], refresh=0, **FAST_OPTIONS, **options)


def save_to_directory(fit, directory):
    fit.save(directory / "fit")
    return directory / "fit"


@pytest.fixture(params=[False, True], ids=["original", "saved_again"])
def load_fixture(request, tmp_path):
    """Load a fixture, either directly or through a copy in the current format."""

    def load_file(name):
        with warnings.catch_warnings(action="ignore"):
            path = (
                save_to_directory(load(FIXTURES / name), tmp_path)
                if request.param
                else FIXTURES / name
            )
        return load(path)

    return load_file


def test_format_1_gives_expected_results(load_fixture):
    fit = load_fixture("fit_v1.zip")
    expected = json.loads((FIXTURES / "fit_v1.json").read_text())
    epred = fit.posterior_epred(expected["newdata"])
    assert epred.mean(axis=0) == pytest.approx(np.array(expected["epred"]), rel=1e-9)
    assert fit.log_lik().sum() == pytest.approx(expected["log_lik"], rel=1e-9)
    assert fit.prior_summary().query("source == 'user'").prior.tolist() == expected["priors"]
    assert fit.criteria["loo"].pointwise.index.equals(fit.data.index)
    assert fit.programs[0].statistics["divergent__"].shape == (2, 10)


def test_format_2_gives_expected_log_lik(load_fixture):
    """The fixture has five responses, and covers most of the features of format 2."""
    fit = load_fixture("fit_v2.zip")
    expected = json.loads((FIXTURES / "fit_v2.json").read_text())
    log_liks = {resp: fit.log_lik(resp=resp).sum() for resp in fit.model.responses}
    assert log_liks == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("name", ["fit_v2_meanings.zip", "fit_v3.zip"])
def test_calls_keep_legacy_semantics(name, load_fixture):
    with pytest.warns(fs.FormulastanWarning, match=r"max\(z, n\) meant max\(z\)\."):
        fit = load_fixture(name)
    for resp, expected in json.loads((FIXTURES / "fit_v2_meanings.json").read_text()).items():
        assert fit.log_lik(resp=resp).sum() == pytest.approx(expected["log_lik"], rel=1e-9)
        if expected["epred"]:
            epred = fit.posterior_epred(fit.data[:6].assign(z=1.25), resp=resp).mean(axis=0)
            assert epred == pytest.approx(np.array(expected["epred"]), rel=1e-9)


def test_update_uses_current_semantics():
    old = load(FIXTURES / "fit_v3.zip")
    with pytest.raises(fs.FormulaError, match="Cannot compute 'mean'"):  # `mean(w, 0.1)`
        old.update(newdata=old.data, empty=True)
    assert "fitted_as" not in repr(old.formula) and "max(z, n)" in repr(old.formula)


def test_format_3_keeps_its_rows_priors_and_bases(load_fixture):
    with pytest.warns(fs.FormulastanWarning) as caught:
        fit = load_fixture("fit_v3_defaults.zip")
    expected = json.loads((FIXTURES / "fit_v3_defaults.json").read_text())
    assert len(caught) == 5 and len(fit.data) == expected["row_count"]
    priors = fit.prior_summary()
    is_unused = (priors["class"] == "lscale") & (priors.coef == "")
    assert priors.prior[~is_unused].tolist() == np.array(expected["priors"])[~is_unused].tolist()
    log_liks = {resp: fit.log_lik(resp=resp).sum() for resp in fit.model.responses}
    assert log_liks == pytest.approx(expected["log_lik"], rel=1e-9)
    assert compute_fingerprint(fit.data) == expected["fingerprint"]
    current = fit.update(newdata=fit.model.model_frame.unfiltered_frame, empty=True)
    assert len(current.data) == 60 and not current.model.legacy_semantics
    assert any(
        "earlier release" in difference
        for difference in find_spec_differences(fit.model, current.model)
    )


def test_unchanged_calls_are_not_annotated():
    text = "y | subset(flag) ~ scale(x) + I(z / max(z, na.rm = TRUE)) + offset(w - mean(w))"
    assert annotate_format_2(fs.bf(text), DATA, DATA) == fs.bf(text)


def test_newer_limit_does_not_stop_an_old_fit(monkeypatch):
    monkeypatch.setitem(vars(DEFAULT_LIMITS), "max_levels", 1)
    fit = load(FIXTURES / "fit_v1.zip")
    assert np.isfinite(fit.log_lik()).all()
    with pytest.raises(fs.DataError, match="The limit here is 1"):
        fit.update(newdata=fit.data, empty=True)


def test_stale_fit_keeps_draws_summary_and_data(load_fixture, tmp_path):
    with pytest.warns(fs.FormulastanWarning, match="differ in the variables 'b_Ipolyz1MUw"):
        fit = pickle.loads(pickle.dumps(load_fixture("fit_v2_stale.zip")))
    draws, summary = fit.as_draws_df(), fit.summary()
    assert summary.fixed.Estimate["Ipolyz1MUw8"] == pytest.approx(draws.b_Ipolyz1MUw8.mean())
    assert "sd_few__Intercept" in repr(summary) and fit.data.y.equals(DATA.y[:8])
    for method in (fit.posterior_epred, fit.loo, fit.ranef, fit.stancode, fit.update):
        with pytest.raises(fs.StorageError, match="cannot rebuild the model"):
            method()
    path = shutil.copy(FIXTURES / "fit_v2_stale.zip", tmp_path)
    with pytest.warns(fs.FormulastanWarning, match="differs in its model"):
        assert np.isfinite(sample_fit("y ~ x", file=path).log_lik()).all()


@pytest.mark.parametrize(
    "formula",
    ["y ~ sqrt(z) + (1 | few)", "y ~ ar() + offset(sqrt(z))", "y | mi(sqrt(z)) ~ sqrt(z)"],
)
def test_changed_function_semantics_block_prediction(formula, tmp_path, monkeypatch):
    path = save_to_directory(fit := sample_fit(formula), tmp_path)
    assert np.array_equal(load(path).posterior_epred(), fit.posterior_epred())
    monkeypatch.setitem(transforms.R_FUNCTIONS, "sqrt", np.cbrt)
    loaded = load(path)
    assert repr(loaded) == repr(fit) and loaded.as_draws_df().equals(fit.as_draws_df())
    with pytest.raises(fs.StorageError, match="of y is not what it was"):
        loaded.posterior_epred()


def test_fit_loads_after_function_is_removed(tmp_path, monkeypatch):
    path = save_to_directory(fit := sample_fit("y ~ sqrt(z)"), tmp_path)
    monkeypatch.delitem(transforms.R_FUNCTIONS, "sqrt")
    with pytest.warns(fs.FormulastanWarning, match="'sqrt' is not available"):
        assert load(path).summary().fixed.equals(fit.summary().fixed)


def test_prediction_check_runs_no_user_code(tmp_path, monkeypatch):
    case = next(case for case in CASES.values() if "clumped" in repr(case.family))
    path = save_to_directory(fit := case.brm(DATA[:40], **FAST_OPTIONS), tmp_path)
    monkeypatch.setattr(StanFunction, "__call__", lambda *_: pytest.fail("It ran."))
    assert load(path).stancode() == fit.stancode()
