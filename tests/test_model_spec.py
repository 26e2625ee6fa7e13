"""Refits build and compare models through one `ModelSpec`."""

import warnings
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

import formulastan as fs
from formulastan import brm, brm_multiple, set_prior, stanvar
from formulastan.model.build import build_model
from formulastan.model.response_bounds import set_response_bounds
from formulastan.refits.formulas import apply_formula_change
from tests.random_models import DATA, DATA2, RandomModel

pytestmark = pytest.mark.filterwarnings("ignore::formulastan.FormulastanWarning")

FAST_OPTIONS = {"iter": 60, "chains": 1, "refresh": 0}
NEW_DATA = DATA.assign(
    x=3 * DATA.x + 1, u=DATA.u**3, inside=0.9 * DATA.inside, extra=np.sin(DATA.index)
)
RANDOM_MODEL_CHANGES = {
    "formula": {"formula": ". ~ . + extra", "data": NEW_DATA},
    "newdata": {"data": NEW_DATA},
    "contrasts": {"contrasts": {".unordered": "sum"}},
    "drop_unused_levels": {"drop_unused_levels": False},
    "data2": {"data2": DATA2 | {"A": 2 * DATA2["A"], "V": 3 * DATA2["V"], "W": DATA2["W"] / 2}},
    "stanvars": {"stanvars": stanvar(2.5, "user_value")},
    "options": {"normalize": False, "sample_prior": "yes", "threads": None},
}
SHIFTED = pd.DataFrame({"y": 0.5 + np.random.default_rng(0).lognormal(-1, 0.5, 40)})


def assert_same_model(actual, expected):
    assert actual.stancode() == expected.stancode()
    np.testing.assert_equal(actual.standata(), expected.standata())
    pd.testing.assert_frame_equal(actual.prior_summary(), expected.prior_summary())


@cache
def build_random_fit(seed):
    """Return the `brm` arguments and the fit of the first supported model from `seed` on."""
    model = RandomModel(seed)
    try:
        arguments = {"formula": model.formula, "data": DATA, "prior": model.generate_priors()}
        arguments |= {"data2": DATA2, "threads": model.threads, "empty": True}
        return arguments, brm(**arguments)
    except fs.FormulastanError:
        return build_random_fit(seed + 1000)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("name", RANDOM_MODEL_CHANGES)
def test_update_of_random_model_equals_brm(seed, name):
    arguments, fit = build_random_fit(seed)
    changes = dict(RANDOM_MODEL_CHANGES[name])
    expected_arguments = arguments | changes
    if "formula" in changes:
        members = apply_formula_change(arguments["formula"], changes["formula"]).members
        families = [member.family for member in arguments["formula"].members]
        members = tuple(replace(m, family=f) for m, f in zip(members, families, strict=True))
        formula = replace(arguments["formula"], members=members) if members[1:] else members[0]
        expected_arguments["formula"] = formula
    actual = fit.update(newdata=changes.pop("data", None), empty=True, **changes)
    assert_same_model(actual, brm(**expected_arguments))


@pytest.mark.parametrize("seed", range(12))
def test_update_with_random_priors_equals_brm(seed):
    arguments, expected = build_random_fit(seed)
    fit = brm(**arguments | {"prior": None})
    assert_same_model(fit.update(prior=arguments["prior"], empty=True), expected)


@pytest.mark.parametrize(
    ("formula", "before", "changes"),
    [
        ("inside ~ x", {}, {"family": "lognormal"}),
        ("inside ~ x", {"family": "student"}, {"family": fs.gaussian("log")}),
        ("mvbind(inside, u) ~ x", {}, {"family": ["lognormal", "gaussian"]}),
        ("rank ~ x", {"family": "hurdle_cumulative"}, {"hurdle": 0}),
        ("inside ~ x + time + unit", {}, {"autocor": "~ ar(time, unit)"}),
        ("inside ~ x", {"autocor": "~ ar(time, unit)"}, {"autocor": "~ cosy(time, unit)"}),
        ("inside ~ s(u, bs = 'cc', k = 4)", {}, {"knots": {"u": [-2, 2]}}),
        ("inside ~ s(u, bs = 'cc', k = 4)", {"knots": {"u": [-2, 2]}}, {"knots": None}),
        ("inside ~ f", {"contrasts": {"f": "sum"}}, {"contrasts": {"f": "helmert"}}),
        ("inside ~ x + z", {"prior": set_prior("horseshoe(1)")}, {"prior": set_prior("R2D2()")}),
        ("inside ~ x + z", {"prior": set_prior("R2D2()")}, {"prior": set_prior("normal(0, 1)")}),
        ("inside ~ other", {"data2": {"other": DATA.u}}, {"data2": {"other": DATA.v}}),
        (
            "inside ~ other",
            {"stanvars": stanvar(DATA.u, "other")},
            {"stanvars": stanvar(DATA.v, "other")},
        ),
        (
            "inside ~ x",
            {"prior": set_prior("normal(0, 1)")},
            {"prior": fs.default_prior("inside ~ x", DATA)},
        ),
    ],
)
def test_update_of_one_argument_equals_brm(formula, before, changes):
    actual = brm(formula, DATA, empty=True, **before).update(empty=True, **changes)
    assert_same_model(actual, brm(formula, DATA, empty=True, **before | changes))


def test_update_autocor_replaces_a_term_in_the_formula():
    fit = brm("inside ~ x + ar(time, unit)", DATA, empty=True)
    changes = {"autocor": "~ cosy(time, unit)", "empty": True}
    assert_same_model(fit.update(**changes), brm("inside ~ x", DATA, **changes))


def test_spec_keeps_only_the_data2_entries_in_use():
    data2 = DATA2 | {"x": np.arange(3), "other": DATA.u}
    fit = brm("inside ~ x + other + (1 | gr(g, cov = A))", DATA, data2=data2, empty=True)
    assert fit.model.spec.data2.keys() == {"A", "other"}


def test_build_model_returns_its_warnings():
    spec = brm("gappy ~ x", DATA, empty=True).model.spec
    with warnings.catch_warnings(action="error"):
        (message,) = build_model(spec, DATA).diagnostics
    assert message.startswith(f"{DATA.gappy.isna().sum()} of {len(DATA)} rows were dropped")


def test_combine_models_rejects_different_stanvars_and_data2():
    prior = set_prior("normal(0, s)")
    fits = [brm("u ~ x", DATA, prior=prior, stanvars=stanvar(s, "s"), empty=True) for s in (1, 9)]
    with pytest.raises(fs.ArgumentError, match="differ in their stanvars"):
        fs.combine_models(*fits)
    matrices = (DATA2["V"], 2 * DATA2["V"])
    fits = [brm("u ~ fcor(V)", DATA, data2={"V": matrix}, empty=True) for matrix in matrices]
    with pytest.raises(fs.ArgumentError, match="differ in their data2"):
        fs.combine_models(*fits)


@pytest.mark.parametrize(
    ("formula", "family", "difference"),
    [("y ~ 1", "cox", "baseline hazard"), ("I(y / max(y)) ~ 1", "gaussian", "transformed")],
)
def test_combine_models_rejects_different_response_state(formula, family, difference):
    fits = [brm(formula, data, family, empty=True) for data in (SHIFTED, 2 * SHIFTED)]
    with pytest.raises(fs.ArgumentError, match=difference):
        fs.combine_models(*fits, check_data=False)


@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ me(y_error, 0.1)"])
@pytest.mark.parametrize(
    "family", [fs.shifted_lognormal, fs.mixture("lognormal", "shifted_lognormal")], ids=str
)
@pytest.mark.parametrize("shift", [-0.3, 0.3])
def test_brm_multiple_bounds_ndt_by_each_data_set(formula, family, shift):
    first = SHIFTED.assign(y_error=np.cos(SHIFTED.index))
    fits = brm_multiple(formula, [first, first + shift], family, combine=False, empty=True)
    for fit, expected in zip(fits, (first.y.min(), first.y.min() + shift), strict=True):
        (ndt,) = (dpar for dpar in fit.model.family.dpars if dpar.name.startswith("ndt"))
        assert ndt.support.upper == fit.standata()["min_Y"] == pytest.approx(expected)
    # The default priors are those of the first data set.
    pd.testing.assert_frame_equal(*(fit.prior_summary() for fit in fits))


def test_brm_multiple_sizes_the_com_poisson_series_by_each_data_set():
    data_sets = [{"y": [0, 1, 2, 1]}, {"y": [300, 350, 280, 410]}]
    actual = brm_multiple("y ~ 1", data_sets, "com_poisson", combine=False, empty=True)[1]
    expected = brm("y ~ 1", data_sets[1], "com_poisson", empty=True)
    assert actual.model.family.likelihood == expected.model.family.likelihood


def test_brm_multiple_rejects_times_before_the_baseline_hazard():
    with pytest.raises(fs.DataError, match=r"Data set 2: The time .* precedes"):
        brm_multiple("y ~ 1", [SHIFTED, SHIFTED - 0.4], "cox", empty=True)


def test_update_of_a_later_brm_multiple_fit_uses_its_own_data():
    fit = brm_multiple("y ~ 1", [SHIFTED, 2 * SHIFTED], combine=False, empty=True)[1]
    expected = brm("y ~ 1", 2 * SHIFTED, "student", empty=True)
    assert_same_model(fit.update(family="student", empty=True), expected)


def test_min_y_in_a_user_prior_follows_the_fitted_rows():
    prior = set_prior("uniform(0, min_Y)", class_="sigma")
    model = brm("y ~ 1", SHIFTED, prior=prior, empty=True).model
    bounded = set_response_bounds(model, model.frame[:3])
    assert bounded.prior_table.scope.constants == model.prior_table.scope.constants | {
        "min_Y": SHIFTED.y[:3].min()
    }


def test_kfold_bounds_ndt_by_the_training_fold():
    data = pd.DataFrame({"y": 1 + np.random.default_rng(0).lognormal(-1, 0.8, 60)})
    data.loc[0, "y"], is_held_out = 0.6, data.index % 2 == 0
    options = {"family": "shifted_lognormal", "seed": 1, "chains": 1, "refresh": 0}
    kfold = brm("y ~ 1", data, **options).kfold(folds=2 - is_held_out, seed=1)
    is_scored = is_held_out & (data.y > data.y[~is_held_out].min())
    log_lik = brm("y ~ 1", data[~is_held_out], **options).log_lik(data[is_scored])
    expected = np.log(np.exp(log_lik).mean(axis=0))
    np.testing.assert_allclose(kfold.pointwise.elpd_kfold[is_scored], expected, atol=0.15)


def test_file_keeps_each_fit_that_it_replaces(tmp_path):
    path = tmp_path / "fit.zip"
    brm("u ~ x", DATA, file=path, seed=1, **FAST_OPTIONS)
    for backup_name, arguments in (
        ("fit-2.zip", {"seed": 1}),
        ("fit-3.zip", {"seed": 2, "file_refit": "always"}),
    ):
        replaced = path.read_bytes()
        with pytest.warns(fs.FormulastanWarning, match=f"is now in .*{backup_name}"):
            fit = brm("u ~ z", DATA, file=path, **FAST_OPTIONS, **arguments)
        assert (tmp_path / backup_name).read_bytes() == replaced

    # The same draws, with or without another criterion, need no backup.
    brm("u ~ z", DATA, file=path, seed=2, file_refit="always", **FAST_OPTIONS)
    fit.add_criterion("waic", file=path)
    assert len(list(tmp_path.iterdir())) == 3
    fit.add_criterion("waic", file=tmp_path / "fit-2.zip")
    assert repr(fs.load(tmp_path / "fit-2-2.zip").formula) == "u ~ x"


@pytest.mark.parametrize("file_refit", ["on_change", "always", "never"])
def test_file_never_overwrites_other_content(tmp_path, file_refit):
    (path := tmp_path / "data.csv").write_text("y\n1\n")
    with pytest.raises(fs.StorageError):
        brm("u ~ x", DATA, file=path, file_refit=file_refit, **FAST_OPTIONS)
    assert path.read_text() == "y\n1\n"
