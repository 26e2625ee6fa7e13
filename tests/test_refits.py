"""`update` equals the corresponding `brm` call, and only compatible fits can be combined."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import formulastan as fs
from formulastan import bf, brm, brm_multiple, combine_models, lf, set_prior
from formulastan.formula.parser import parse
from formulastan.formula.syntax import unparse
from formulastan.refits.formulas import apply_formula_change
from tests.models import DATA

FAST_OPTIONS = {"iter": 60, "chains": 2, "refresh": 0}
pytestmark = pytest.mark.filterwarnings("ignore::formulastan.FormulastanWarning")


@pytest.mark.parametrize(
    ("old", "change", "new"),
    [
        ("y ~ x", ". ~ . + z", "y ~ x + z"),
        ("y ~ x * z + (1 | g)", "~ . - x:z", "y ~ x + z + (1 | g)"),
        ("y ~ x + (1 | g) + s(z)", "~ . - (1 | g) - s(z) - x", "y ~ 1"),
        ("y ~ x + z", "~ . * w - 1", "y ~ 0 + x + z + w + x:w + z:w"),
        ("y ~ 0 + x", "~ . + z", "y ~ 0 + x + z"),
        ("y | weights(w) ~ x", "log(.) ~ .", "log(y) | weights(w) ~ x"),
        ("a + b ~ x", ". * 2 ~ .", "(a + b) * 2 ~ x"),
        ("k | trials(n) ~ x", ". | weights(w) ~ z", "k | trials(n) + weights(w) ~ z"),
        ("y | weights(w) + se(s) ~ x", ". | weights(v) ~ .", "y | se(s) + weights(v) ~ x"),
        (bf("y ~ x", sigma="~ z"), "v ~ .", "v ~ x\nsigma ~ z"),
        (bf("y ~ x", sigma="~ z"), lf("sigma ~ . + x"), "y ~ x\nsigma ~ z + x"),
        (bf("y ~ x", sigma=1), bf(". ~ .", sigma="~ . + x"), "y ~ x\nsigma ~ x"),
    ],
)
def test_dot_expands_to_previous_formula(old, change, new):
    formula = apply_formula_change(bf(old), change)
    assert repr(formula) == new
    assert all(parse(unparse(node)) == node for node in (formula.lhs, *formula.dpars.values()))


def test_explicit_response_drops_addition_terms_with_warning():
    old = brm("y | weights(w) + se(z) ~ x", DATA, empty=True)
    with pytest.warns(fs.FormulastanWarning, match=r"drops weights\(w\) \+ se\(z\)"):
        assert repr(old.update("y ~ .", empty=True).formula) == "y ~ x"


def test_with_draws_preserves_pooled_and_prior_only_state():
    pooled = brm_multiple("y ~ x", [DATA, DATA.assign(y=DATA.y + 9)], seed=1, **FAST_OPTIONS)
    draws = pooled.as_draws_df()
    assert pooled.with_draws(draws).rhat().equals(pooled.rhat())
    second_data_set_fit = pooled.with_draws(draws[draws[".chain"] > 2])
    assert second_data_set_fit.rhat()["b_x"] <= pooled.rhat()["b_x"]
    with pytest.raises(fs.DataError, match="from 1 to 4"):
        pooled.with_draws(draws.assign(**{".chain": 5}))
    proper_prior = set_prior("normal(0, 1)")
    prior_fit = brm("y ~ x", DATA, prior=proper_prior, sample_prior="only", empty=True).with_draws(
        draws
    )
    assert "from the prior alone" in repr(prior_fit)
    for fit, message in ((second_data_set_fit, "the same data"), (prior_fit, "from the prior")):
        for method in (fit.loo, partial(fit.pp_check, "loo_pit_qq")):
            with pytest.raises(fs.ArgumentError, match=message):
                method()


def test_update_equals_full_brm_call():
    narrow, sd = set_prior("normal(0, 0.1)", coef="x"), set_prior("normal(0, 1)", class_="sd")
    wide, control = set_prior("normal(0, 9)"), {"adapt_delta": 0.9}
    options = {
        **FAST_OPTIONS,
        "thin": 2,
        "contrasts": {"f": "sum"},
        "sample_prior": "yes",
        "init": 0,
    }
    priors = narrow + sd + set_prior("normal(0, 3)")
    old = brm("y ~ x + f + (1 | few)", DATA, prior=priors, control=control, empty=True, **options)
    depth = {"max_treedepth": 3}
    new = old.update("~ . - (1 | few) + z", DATA[:99], prior=wide, control=depth, seed=2)
    options |= {"prior": narrow + wide, "control": control | depth, "seed": 2}
    assert new.as_draws_df().equals(brm("y ~ x + f + z", DATA[:99], **options).as_draws_df())
    reduced_fit = old.update("~ . - x - f", iter=100, empty=True)
    assert reduced_fit.prior_summary().query("source == 'user'")["class"].tolist() == ["sd"]
    assert (reduced_fit.settings.warmup, reduced_fit.settings.samples) == (50, 50)


def test_newdata_recomputes_default_priors_but_not_dot_expansion():
    old = brm("y ~ .", DATA[["y", "x"]], empty=True)
    new = old.update(newdata=DATA.assign(y=DATA.y * 100), empty=True)
    assert new.prior_summary().equals(
        brm("y ~ x", DATA.assign(y=DATA.y * 100), empty=True).prior_summary()
    )


@pytest.mark.parametrize("as_factor", [False, True])
def test_hurdle_category_is_kept_when_absent_from_newdata(as_factor, tmp_path):
    def recode_response(data):
        codes = data.code + 1
        return data.assign(code=pd.Categorical(codes, ordered=True) if as_factor else codes)

    old = brm("code ~ x", recode_response(DATA), "hurdle_cumulative", empty=True)
    without_hurdle_rows = recode_response(DATA[DATA.code > 0])
    for family in (None, fs.hurdle_cumulative("probit")):
        new = old.update(newdata=without_hurdle_rows, family=family, empty=True)
        new.save(tmp_path / "fit")
        assert new.categories == fs.load(tmp_path / "fit").categories == tuple("12345")
    assert old.update(hurdle=5, empty=True).categories[0] == "5"
    assert old.update(family=fs.hurdle_cumulative(hurdle=4), empty=True).categories[0] == "4"
    assert old.update(family="cumulative", empty=True).model.family.name == "cumulative"
    assert old.update("rank ~ .", DATA.assign(rank=DATA.code), empty=True).categories[0] == "0"


def test_invalid_update_raises():
    old = brm("y ~ x", DATA, empty=True)
    with pytest.raises(fs.DataError, match="keeps only the columns"):
        old.update("~ . + z")
    with pytest.raises(fs.ArgumentError, match="newdata"):
        old.update(data=DATA)
    with pytest.raises(fs.ArgumentError, match="Did you mean 'chains'"):
        old.update(chain=1)
    with pytest.raises(fs.FormulaError, match="no term 'xx'"):
        old.update("~ . - xx")


def test_combined_chains_are_renumbered():
    first = brm("y ~ s(z, k = 4)", DATA, seed=1, **FAST_OPTIONS)
    second = first.update(chains=1)
    combined = combine_models(first, second)
    assert combined.as_draws_df()[".chain"].tolist() == [1] * 30 + [2] * 30 + [3] * 30
    assert np.allclose(combined.log_lik(), np.vstack([first.log_lik(), second.log_lik()]))
    assert combined.programs[0].statistics["energy__"].shape == (3, 30) and "3 chains" in repr(
        combined
    )
    with pytest.raises(fs.ArgumentError, match="identical"):
        combine_models(mlist=[first, first.update(seed=1)])


@pytest.mark.parametrize(
    ("formula", "change", "message"),
    [
        ("y ~ x + z", {"formula": "~ x"}, "formula"),
        ("y ~ x", {"prior": set_prior("normal(0, 1)")}, "priors"),
        ("y ~ x", {"iter": 80}, "number of draws"),
        ("y ~ s(z, k = 4)", {"newdata": DATA[:200]}, "another basis"),
        ("y ~ scale(z)", {"newdata": DATA[:200]}, "scale"),
        ("y ~ f", {"newdata": DATA[DATA.f != "c"]}, "b_fc"),
        ("y ~ f", {"newdata": DATA.replace({"f": {"a": "A"}})}, "other levels"),
    ],
)
def test_combining_incompatible_fits_raises(formula, change, message):
    fit = brm(formula, DATA, **FAST_OPTIONS)
    with pytest.raises(fs.ArgumentError, match=message):
        combine_models(fit, fit.update(**change), check_data=False)


def test_differing_imputations_are_pooled_without_rhat_warning(tmp_path, recwarn):
    frames = [DATA, DATA.assign(y=DATA.y + DATA.x)]
    options = {"chains": 2, "seed": 1, "refresh": 0}
    pooled = brm_multiple("y ~ x", frames, file=tmp_path / "fit", **options)
    slopes = pooled.as_draws_df().groupby(".chain").b_x.mean()
    least_squares = np.polyfit(DATA.x, DATA.y, 1)[0]
    assert slopes.tolist() == pytest.approx(least_squares + np.array([0, 0, 1, 1]), abs=0.02)
    assert not recwarn and pooled.summary().fixed.Rhat.max() < 1.02
    assert "2 data sets" in repr(pooled) and repr(fs.load(tmp_path / "fit")) == repr(pooled)

    separate_fits = brm_multiple("y ~ x", frames, combine=False, **options)
    assert (
        combine_models(*separate_fits, check_data=False).as_draws_df().equals(pooled.as_draws_df())
    )
    with pytest.raises(fs.ArgumentError, match="check_data=False"):
        combine_models(*separate_fits)
    with pytest.raises(fs.ArgumentError, match="pools several"):
        pooled.update(chains=1)
    assert pooled.update(newdata=frames, seed=1).as_draws_df().equals(pooled.as_draws_df())

    options |= {"file": tmp_path / "fit", "file_refit": "never"}
    assert brm_multiple("y ~ x", frames, **options).as_draws_df().equals(pooled.as_draws_df())
    for other_frames in ([DATA], [DATA, DATA]):
        with pytest.raises(fs.StorageError, match="their data"):
            brm_multiple("y ~ x", other_frames, **options)


def test_nonconvergence_within_an_imputation_is_reported():
    tiny_step_control = {"adapt_engaged": False, "step_size": 1e-5, "max_treedepth": 2}
    pooled = brm_multiple(
        "y ~ x", [DATA[:140], DATA[140:]], control=tiny_step_control, seed=1, **FAST_OPTIONS
    )
    assert any("not converged" in problem for problem in pooled.problems())


def test_imputations_share_one_basis_and_their_levels():
    frames = [DATA[:140], DATA[140:]]
    first, second = brm_multiple(
        "y ~ s(z, k = 4) + scale(x)", frames, combine=False, **FAST_OPTIONS
    )
    assert np.array_equal(
        first.with_draws(second.as_draws_df()).log_lik(frames[1]), second.log_lik()
    )
    with pytest.raises(fs.DataError, match=r"Data set 2.*b_fc"):
        brm_multiple("y ~ f", [DATA, DATA[DATA.f != "c"]], **FAST_OPTIONS)
    with pytest.raises(fs.DataError, match="list of data sets"):
        brm_multiple("y ~ f", DATA)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ me(x, 0.3) + s(z, k = 4)",
        "y ~ ar(x)",
        "y ~ cosy(gr = few) + gp(z, k = 3)",
        "y ~ (1 | gr(few, pw = size))",
        bf("y ~ a", a=fs.param("normal(size, 1)", per="few"), nl=True),
        bf("y ~ mi(x)") + bf("x | mi() ~ 1") + fs.set_rescor(False),
    ],
    ids=range(6),
)
def test_terms_with_training_state_are_rebuilt_per_data_set(formula):
    first_data = DATA[:40].assign(size=DATA.few + 1)
    second_data = first_data.assign(x=-first_data.x, few=(first_data.few + 1) % 4)
    _, second = brm_multiple(formula, [first_data, second_data], combine=False, empty=True)
    actual, expected = second.standata(), fs.standata(formula, second_data)
    prior_keys = [name for name in expected if name.endswith(("_centre_y2", "_scale_y2"))]
    np.testing.assert_equal(
        actual | dict.fromkeys(prior_keys), expected | dict.fromkeys(prior_keys)
    )


def test_transform_shared_with_rebuilt_term_is_unsupported():
    frames = [DATA, DATA.assign(z=2 * DATA.z)]
    assert brm_multiple("y ~ scale(z) + me(x, 0.3)", frames, empty=True).nobs() == len(DATA)
    with pytest.raises(fs.UnsupportedError, match=r"Data set 2.*scale\(\)"):
        brm_multiple("y ~ scale(z) + me(z, 0.3)", frames, empty=True)
