"""The methods of `Fit`, on sampled draws and on supplied draws."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import formulastan as fs
from formulastan import bf, brm, hurdle_cumulative
from tests.models import CASES, DATA

THRESHOLDS = {f"b_Intercept[{k}]": [k - 2.0] for k in (1, 2, 3)}


@pytest.fixture(scope="module")
def fit():
    formula = bf("y ~ x + s(z, k = 5) + (x | some) + (1 | few)", "sigma ~ flag")
    return brm(formula, DATA, seed=1, refresh=0)


def test_draws_have_brms_names(fit):
    draws = fit.as_draws_df()
    assert (
        [name for name in draws if not name.startswith(("r_", "s_"))]
        == """
        b_Intercept b_sigma_Intercept b_x b_sigma_flagTRUE bs_sz_1 sd_some__Intercept sd_some__x
        sd_few__Intercept cor_some__Intercept__x sds_sz_1 Intercept Intercept_sigma lprior lp__
        .chain .iteration .draw
    """.split()
    )
    assert draws.iloc[1001, -3:].tolist() == [2, 2, 1002]


def test_summary(fit):
    summary, draws = fit.summary(prob=0.9), fit.as_draws_df()
    row = summary.random["some"].loc["cor(Intercept,x)"]
    assert row["Estimate"] == pytest.approx(draws.cor_some__Intercept__x.mean())
    assert row["u-90% CI"] == pytest.approx(draws.cor_some__Intercept__x.quantile(0.95))
    assert fit.summary(robust=True).fixed.Estimate["x"] == draws.b_x.median()
    assert "~some (Number of levels: 18)" in repr(fit)
    assert summary.fixed.Rhat.max() < 1.01 and summary.fixed.Bulk_ESS.min() > 1000


def test_re_formula_selects_group_level_effects(fit):
    draws, row = fit.as_draws_df(), DATA[:1]
    population_epred = fit.posterior_epred(row[["x", "z"]], "~0")[:, 0]
    slope = draws[f"r_some[{row.some[0]},x]"] * row.x[0]
    few_effect = draws[f"r_few[{row.few[0]},Intercept]"]
    assert fit.posterior_epred(row, "~ (0 + x | some)")[:, 0] == pytest.approx(
        population_epred + slope
    )
    assert fit.posterior_epred(row, "~ (1 | few)")[:, 0] == pytest.approx(
        population_epred + few_effect
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"re_formula": "~ (1 | fwe)"}, "Did you mean 'few'"),
        ({"re_formula": "~ (x | few)"}, "'x' is not a known effect that varies over 'few'"),
        ({"re_formula": "~ x"}, "only group terms"),
        ({"newdata": DATA[5:].assign(few=9)}, "'few' has a level .* row 5 has '9'"),
        ({"newdata": DATA.drop(columns="x")}, "no column 'x'"),
        ({"new_data": DATA}, "Did you mean 'newdata'"),
        ({"draw_ids": [0]}, "from 1 to 4,000"),
    ],
)
def test_invalid_prediction_options_raise(fit, options, message):
    with pytest.raises(fs.FormulastanError, match=message):
        fit.posterior_epred(**options)


def test_newdata_matches_training_rows_and_incomplete_rows_are_nan(fit):
    rows = DATA.iloc[[9, 4, 100]].astype({"some": float, "few": str})
    with pytest.warns(fs.FormulastanWarning, match="1 of 3 rows are predicted as NaN"):
        actual = fit.log_lik(rows.assign(x=rows.x.mask(rows.index == 4)))
    assert np.isnan(actual[:, 1]).all()
    assert np.allclose(actual[:, [0, 2]], fit.log_lik()[:, [9, 100]])


def test_predictions_accept_dpar_draw_ids_and_ndraws(fit):
    draws = fit.as_draws_df().iloc[[0, 6]]
    log_sigma = (draws.b_sigma_Intercept + draws.b_sigma_flagTRUE).to_numpy()[:, None]
    options = {"newdata": {"flag": [True]}, "dpar": "sigma", "draw_ids": [1, 7]}
    assert fit.posterior_linpred(**options) == pytest.approx(log_sigma)
    assert fit.posterior_epred(**options) == pytest.approx(np.exp(log_sigma))
    assert fit.posterior_predict(ndraws=5).shape == (5, len(DATA))


def test_with_draws_rejects_coefficients_of_different_basis(fit):
    original_draws = fit.as_draws_df()[:10]
    assert np.allclose(fit.with_draws(original_draws).posterior_epred(), fit.posterior_epred()[:10])
    other_basis = brm(fit.model.formula, DATA.assign(z=DATA.z**2), empty=True)
    for target, draws in ((fit, original_draws.to_dict("list")), (other_basis, original_draws)):
        with pytest.raises(fs.DataError, match="own basis"):
            target.with_draws(draws)


def test_missing_draws_raise():
    with pytest.raises(fs.DataError, match="no 'b_x'"):
        brm("y ~ x", DATA, empty=True).with_draws({"b_Intercept": [1], "sigma": [1]})
    with pytest.raises(fs.ArgumentError, match="no draws"):
        brm("y ~ x", DATA, empty=True).posterior_epred()


def test_unsupported_brms_method_suggests_replacement(fit):
    with pytest.raises(fs.UnsupportedError, match="Use as_draws_df"):
        fit.posterior_samples()
    assert not hasattr(fit, "posterior_samples") and not hasattr(fit, "nonsense")


def test_add_criterion_saves_to_file(fit, tmp_path):
    added = fit.add_criterion("bayes_R2", ndraws=10, file=tmp_path / "fit")
    assert fs.load(tmp_path / "fit").bayes_R2(summary=False).equals(added.bayes_R2(summary=False))
    assert len(added.bayes_R2(summary=False)) == 10


def test_update_computes_scale_from_same_rows():
    with pytest.warns(fs.FormulastanWarning, match="were dropped"):
        original = brm("y ~ scale(x)", DATA.assign(y=DATA.y.where(DATA.x < 0.5)), empty=True)
        updated = original.update(prior=fs.set_prior("normal(0, 9)"), empty=True)
    assert np.array_equal(updated.standata()["X"], original.standata()["X"])


def test_fit_round_trips_through_pickle(fit):
    assert np.array_equal(pickle.loads(pickle.dumps(fit)).log_lik(DATA[:5]), fit.log_lik(DATA[:5]))


def test_new_data_of_the_same_structure_has_the_same_program():
    assert (
        CASES["hurdle"].brm(empty=True).stancode()
        == CASES["hurdle"].brm(DATA[:200], empty=True).stancode()
    )
    assert fs.stancode("y ~ x", DATA) == fs.stancode("y ~ x", DATA.assign(y=DATA.y * 100))


@pytest.mark.parametrize("lowest", [0, 1, 5])
def test_the_lowest_code_is_the_hurdle_and_predictions_keep_the_codes(lowest):
    data = DATA.assign(code=DATA.code + lowest)
    fit = brm("code ~ 1", data, "hurdle_cumulative", empty=True).with_draws(
        THRESHOLDS | {"hu": [0.3]}
    )
    assert f"the hurdle is {lowest}, then {lowest + 1} <" in repr(fit)
    assert fit.log_lik({"code": [lowest]})[0, 0] == pytest.approx(np.log(0.3))
    assert fit.log_lik({"code": [lowest + 1]})[0, 0] == pytest.approx(np.log(0.7 * expit(-1)))
    assert set(fit.posterior_predict(seed=1).ravel()) == set(data.code)


def test_hurdle_argument_selects_hurdle_category():
    fit = brm("code ~ 1", DATA, hurdle_cumulative(hurdle=4), empty=True)
    assert fit.categories == ("4", "0", "1", "2", "3")
    with pytest.warns(fs.FormulastanWarning, match="never takes '0'"):
        zero_hurdle_fit = brm("rank ~ 1", DATA, "hurdle_cumulative", hurdle=0, empty=True)
    assert zero_hurdle_fit.standata()["Y_hurdle"].sum() == 0


def test_unobserved_category_warns_unless_unused_levels_are_kept():
    grades = pd.Categorical.from_codes(DATA["rank"].replace(2, 1), list("zabcd"), ordered=True)
    data = DATA.assign(grade=grades)
    with pytest.warns(fs.FormulastanWarning, match="never takes 'z', 'b', which is dropped"):
        assert brm("grade ~ x", data, "cumulative", empty=True).categories == ("a", "c", "d")
    fit = brm("grade ~ x", data, "cumulative", drop_unused_levels=False, seed=1, refresh=0)
    assert fit.posterior_epred().mean(axis=(0, 1))[[0, 2]].max() < 0.02


@pytest.mark.parametrize("values", [[False, True], ["no", "yes"], [1, 2]])
def test_any_two_values_are_a_binary_response(values):
    data = DATA.assign(yes=np.array(values)[DATA.yes])
    assert fs.standata("yes ~ x", data, "bernoulli")["Y"].tolist() == DATA.yes.tolist()


def test_edited_default_prior_table_is_accepted_as_prior():
    table = fs.default_prior("y ~ x + z", DATA)
    table.loc[(table["class"] == "b") & (table.coef == ""), "prior"] = "normal(0, 3)"
    table.loc[table.coef == "z", "prior"] = "cauchy(0, 1)"
    summary = brm("y ~ x + z", DATA, prior=table, empty=True).prior_summary().set_index("coef")
    assert summary.prior[["x", "z"]].tolist() == ["normal(0, 3)", "cauchy(0, 1)"]


def test_an_r_script_builds_the_same_model():
    script = """
        library(brms)
        priors <- c(prior(normal(0, 2), class = b),  # between arguments
                    set_prior("normal(0, 2)", dpar = 'hu'))
        fit = brms::brm(bf(code ~ x + (1 | p | some),
                           hu ~ x +
                             (1 | p | some)),
          d, hurdle_cumulative, priors, empty = T, control = list(adapt_delta = .95),
          threads = threading(2, static = TRUE, grainsize = round(nrow(d) / 128)),
          backend = 'cmdstanr')
    """
    namespace = fs.run_r(script, {"d": DATA})
    expected = CASES["hurdle_shared_id"].brm(empty=True, threads=fs.threading(2, 2, static=True))
    assert list(namespace) == ["priors", "fit"]
    assert namespace["fit"].stancode() == expected.stancode()


def test_invalid_r_script_is_rejected_before_execution():
    with pytest.raises(fs.FormulastanError, match=r"(?s)'system' is not a known function.*line 2"):
        fs.run_r("fit <- brm(y ~ nothing, d)\nsystem('ls')", {"d": DATA})
