"""Default priors, bounds and contrasts match the model specification."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import formulastan as fs
from formulastan import bf, brm, default_prior, lf, mixture, set_prior
from formulastan.compiler.pipeline import compile_reference
from formulastan.design.frames import as_frame
from tests.stan_evaluator import StanEvaluator

pytestmark = pytest.mark.filterwarnings("ignore::formulastan.FormulastanWarning")

FAST_OPTIONS = {"iter": 60, "chains": 1, "refresh": 0, "seed": 1}
# log(y) is 0, 2, ..., 16, with median 8 and normalized MAD 5.9.
WIDE = pd.DataFrame({"y": np.exp(np.arange(0, 17, 2)), "x": np.arange(9.0), "shift": 3.0})
BOUNDED = pd.DataFrame(
    {
        "y": [0.5, 0.5, 1.0, 2.4, 3.1, 4.8],
        "kind": ["left", "interval", "interval", "none", "right", "none"],
        "y2": [np.nan, 2.0, np.inf, np.nan, np.inf, -np.inf],
        "lb": [-np.inf, 0.1, -np.inf, 1.0, 0.2, -np.inf],
        "ub": [np.inf, np.inf, 9.0, 7.0, np.inf, np.inf],
    }
)
LEVELS = ["low", "mid", "high"]
FACTOR = pd.DataFrame({"y": np.sin(np.arange(12)), "f": pd.Categorical(LEVELS * 4, LEVELS)})
CUSTOM_CONTRASTS = {"A": {"low": 1, "mid": 0, "high": -1}, "B": {"low": 1, "mid": -2, "high": 1}}


@pytest.mark.parametrize(
    ("formula", "family", "parameter", "expected"),
    [
        (bf("y ~ a", nl=True) + lf("a ~ x", center=True), "gaussian", "a", "(flat)"),
        (bf("y ~ x", sigma="~ x"), "gaussian", "sigma", "student_t(3, 0, 5.9)"),
        (
            bf("y ~ x", sigma="~ x"),
            fs.gaussian(link_sigma="softplus"),
            "sigma",
            "student_t(3, 0, 2.5)",
        ),
        (
            bf("y ~ x", sigma="~ x"),
            fs.lognormal(link_sigma="softplus"),
            "sigma",
            "student_t(3, 0, 5.9)",
        ),
        (bf("y ~ x", sigma2="~ x"), mixture("gaussian", nmix=2), "sigma2", "student_t(3, 0, 5.9)"),
        (
            bf("y ~ x", mu2="~ offset(shift)"),
            mixture("lognormal", nmix=2),
            "mu2",
            "student_t(3, 5, 5.9)",
        ),
        (
            bf("y ~ x", mu1="~ offset(shift)"),
            mixture("lognormal", nmix=2),
            "mu2",
            "student_t(3, 8, 5.9)",
        ),
    ],
)
def test_default_intercept_prior(formula, family, parameter, expected):
    table = default_prior(formula, WIDE, family)
    rows = table[(table["class"] == "Intercept") & (table.dpar + table.nlpar == parameter)]
    assert rows.prior.item() == expected


def test_unused_and_infinite_bounds_give_the_exact_likelihood():
    priors = set_prior("", class_="Intercept") + set_prior("constant(2)", class_="sigma")
    fit = brm("y | cens(kind, y2) + trunc(lb, ub) ~ 1", BOUNDED, prior=priors, **FAST_OPTIONS)
    mu = fit.as_draws_df().b_Intercept.iloc[0]
    normal = stats.norm(mu, 2)
    lower, upper = [-np.inf, 0.5, 1.0, np.nan, 3.1, np.nan], [0.5, 2.0, 9.0, np.nan, np.inf, np.nan]
    mass = np.where(
        BOUNDED.kind == "none", normal.pdf(BOUNDED.y), normal.cdf(upper) - normal.cdf(lower)
    )
    expected = np.log(mass / (normal.cdf(BOUNDED.ub) - normal.cdf(BOUNDED.lb)))
    np.testing.assert_allclose(fit.log_lik()[0], expected)
    np.testing.assert_allclose(fit.log_lik(BOUNDED)[0], expected)
    stan = StanEvaluator(compile_reference(fit.model, fit.options)).stan
    assert stan.log_prob_grad(np.array([mu]))[0] == pytest.approx(expected.sum())
    predicted = fit.posterior_predict(BOUNDED[["lb", "ub"]])
    assert ((predicted >= BOUNDED.lb.to_numpy()) & (predicted <= BOUNDED.ub.to_numpy())).all()


def test_missing_y2_is_an_error_where_it_is_needed():
    with pytest.raises(
        fs.DataError, match="must not be missing in an interval-censored row: row 1"
    ):
        brm("y | cens(kind, y2) ~ 1", BOUNDED.assign(y2=np.nan), empty=True)


def test_bound_that_is_also_a_predictor_must_be_finite():
    with pytest.raises(fs.DataError, match="'ub' is infinite"):
        brm("y | trunc(ub = ub) ~ ub", BOUNDED, empty=True)


def get_coefficient_names(fit):
    table = fit.prior_summary()
    return table[(table["class"] == "b") & (table.coef != "")].coef.tolist()


def create_enum_frame():
    return pl.DataFrame(
        {"y": FACTOR.y.to_numpy(), "f": pl.Series(LEVELS * 4, dtype=pl.Enum(LEVELS))}
    )


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame,
        lambda frame: frame.to_dict(),
        lambda frame: frame.to_arrow(),
    ],
    ids=["polars", "dict of series", "arrow"],
)
def test_enum_is_an_unordered_factor_in_its_own_order(convert):
    fit = brm("y ~ f", convert(create_enum_frame()), empty=True)
    assert get_coefficient_names(fit) == ["fmid", "fhigh"]


def test_enum_is_accepted_as_ordered_factor():
    data = create_enum_frame()
    assert brm("f ~ y", data, "cumulative", empty=True).categories == tuple(LEVELS)
    fit = brm(bf("y ~ f", sigma="~ mo(f)"), data, empty=True)
    assert get_coefficient_names(fit) == ["fmid", "fhigh", "mof"]


def test_enum_column_can_be_replaced_by_numbers():
    data = as_frame(create_enum_frame()).assign(f=[1, 2, 3] * 4)
    assert brm("f ~ y", data, "cumulative", empty=True).categories == ("1", "2", "3")


def attach_contrasts(data, coding):
    data = data.copy()
    data.attrs["contrasts"] = {"f": coding, "absent": "contr.sum"}
    return data


@pytest.mark.parametrize(
    ("coding", "contrasts", "expected"),
    [
        ("contr.sum", None, ["f1", "f2"]),
        (CUSTOM_CONTRASTS, None, ["fA", "fB"]),
        ({"A": CUSTOM_CONTRASTS["A"]}, None, ["fA"]),
        (CUSTOM_CONTRASTS, {".unordered": "sum"}, ["fA", "fB"]),
        (CUSTOM_CONTRASTS, {"f": "treatment"}, ["fmid", "fhigh"]),
    ],
)
def test_factor_uses_attached_contrasts(coding, contrasts, expected):
    fit = brm("y ~ f", attach_contrasts(FACTOR, coding), contrasts=contrasts, empty=True)
    assert get_coefficient_names(fit) == expected
    assert get_coefficient_names(fit.update(newdata=FACTOR, empty=True)) == expected


@pytest.mark.parametrize(
    ("factor", "expected"),
    [
        (FACTOR.f.cat.reorder_categories(LEVELS[::-1]), ["fmid", "flow"]),
        (FACTOR.f.cat.rename_categories(["a", "b", "c"]), ["fb", "fc"]),
        (FACTOR.f.where(FACTOR.f != "mid", "low"), ["fhigh"]),
    ],
)
def test_stale_contrasts_are_not_applied(factor, expected):
    data = attach_contrasts(FACTOR, CUSTOM_CONTRASTS).assign(f=factor)
    with pytest.warns(fs.FormulastanWarning, match="default contrasts apply"):
        assert get_coefficient_names(brm("y ~ f", data, empty=True)) == expected


def test_attached_contrasts_apply_to_new_data_and_saved_fits(tmp_path):
    brm("y ~ f", attach_contrasts(FACTOR, CUSTOM_CONTRASTS), file=tmp_path / "fit", **FAST_OPTIONS)
    fit = fs.load(tmp_path / "fit")
    draws = fit.as_draws_df()
    new_data = attach_contrasts(FACTOR, "contr.helmert")
    np.testing.assert_allclose(
        fit.posterior_epred(new_data)[:, 1], draws.b_Intercept - 2 * draws.b_fB
    )
    assert get_coefficient_names(fit.update(family="student", empty=True)) == ["fA", "fB"]
    assert get_coefficient_names(fit.update(newdata=new_data, empty=True)) == ["f1", "f2"]
