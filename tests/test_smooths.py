"""Smooths, splines and Gaussian processes within a model."""

import pickle

import numpy as np
import pandas as pd
import pytest

from formulastan import FormulastanError, bf, brm, load, set_prior, stancode
from formulastan.compiler.pipeline import compile_reference
from formulastan.errors import FormulastanWarning
from tests.models import DATA
from tests.stan_evaluator import StanEvaluator

SMALL_DATA = DATA.iloc[:60].assign(step=lambda frame: frame.z.round(1))
NEIGHBORS = {"a": ["b"], "b": ["a", "c"], "c": ["b"]}
DESIGN_OPTIONS = {"knots": {"z": [0.5, 2.5]}, "data2": {"nb": NEIGHBORS}}
TERMS = [
    's(z, bs = "cc", k = 5, by = f)',
    's(x, bs = "cr", k = 4, fx = TRUE) + s(z, bs = "ps", k = 5, by = x)',
    's(x, f, bs = "fs", k = 4) + s(factor(few), bs = "re")',
    's(f, bs = "mrf", xt = list(nb = nb))',
    't2(x, f, bs = c("tp", "re"), k = 4)',
    "splines::bs(x, df = 4) + ns(z, 2):f",
    "gp(x, z, k = 3, iso = FALSE) + gp(step, k = 4, by = f, cmc = FALSE)",
    'gp(step, by = f, cov = "matern32") + gp(few, by = x)',
]


def build_fit_at_random_points(formula, point_count=3, **options):
    """Return a fit whose draws are random points of its reference program, and their densities."""
    fit = brm(formula, SMALL_DATA, empty=True, **options)
    evaluator = StanEvaluator(compile_reference(fit.model, fit.options))
    points = [evaluator.draw_point(seed) for seed in range(point_count)]
    outputs = fit.model.outputs
    draws = pd.DataFrame(
        {
            label: value
            for output in outputs
            for label, value in zip(
                output.labels, np.ravel(variables[output.variable]), strict=True
            )
        }
        for variables in evaluator.compute_variables(points)
    )
    draws.attrs["formulastan.bases"] = {
        output.labels[0]: output.basis_fingerprint for output in outputs
    }
    return fit.with_draws(draws), np.array(
        [evaluator.compute_log_density(point) for point in points]
    )


@pytest.mark.parametrize("term", TERMS)
def test_predictions_match_stan_and_round_trip(term, tmp_path):
    formula, prior = bf(f"y ~ {term}", sigma=f"~ {term}"), []
    if "b" in set(brm(formula, SMALL_DATA, empty=True, **DESIGN_OPTIONS).prior_summary()["class"]):
        prior = [set_prior("normal(0, 1)"), set_prior("normal(0, 1)", dpar="sigma")]
    fit, joint = build_fit_at_random_points(formula, prior=prior, **DESIGN_OPTIONS)
    _, prior_only = build_fit_at_random_points(
        formula, prior=prior, sample_prior="only", **DESIGN_OPTIONS
    )
    np.testing.assert_allclose(fit.log_lik().sum(axis=1), joint - prior_only, rtol=1e-8)

    np.testing.assert_allclose(
        fit.posterior_epred(SMALL_DATA[::-7]), fit.posterior_epred()[:, ::-7]
    )
    newdata = SMALL_DATA[:9].assign(x=SMALL_DATA.x[:9] + 0.01, step=1.234)
    fit.save(tmp_path / "fit.zip")
    for restored in (load(tmp_path / "fit.zip"), pickle.loads(pickle.dumps(fit))):
        np.testing.assert_array_equal(
            restored.posterior_epred(newdata), fit.posterior_epred(newdata)
        )
    assert all(
        np.isfinite(table.estimate__).all()
        for table in fit.conditional_effects(resolution=5).values()
    )


def test_by_factor_gives_one_smooth_per_level():
    fit, _ = build_fit_at_random_points("y ~ s(x, by = f, k = 4) + gp(z, k = 3)")
    ((label, table),) = fit.conditional_smooths(resolution=7).items()
    assert label == "mu: s(x,by=f,k=4)"
    assert table.groupby("f", observed=True).size().tolist() == [7, 7, 7]
    assert list(fit.summary().splines.index) == [f"sds(sxf{level}_1)" for level in "abc"]
    assert list(fit.summary().gp.index) == ["sdgp(gpz)", "lscale(gpz)"]


def test_mrf_neighbors_polygons_and_penalty_are_equivalent():
    squares = {area: [[k, 0], [k + 1, 0], [k + 1, 1], [k, 1]] for k, area in enumerate("abc")}
    penalty = pd.DataFrame([[2, -1, -1], [-1, 1, 0], [-1, 0, 1]], list("bac"), list("bac"))
    specifications = [("nb", NEIGHBORS), ("nb", {"c": 3, "a": 3, "b": [1, 2]})]
    specifications += [("polys", squares), ("penalty", penalty)]
    fits = (
        brm(
            f'y ~ s(f, bs = "mrf", xt = list({key} = given))',
            SMALL_DATA,
            data2={"given": value},
            empty=True,
        )
        for key, value in specifications
    )
    first, *others = (fit.standata()["Zs_1"] for fit in fits)
    for other in others:
        np.testing.assert_allclose(other, first, atol=1e-12)


def test_mrf_area_without_data_must_be_listed_in_knots():
    term, rows = 'y ~ s(f, bs = "mrf", xt = list(nb = nb))', SMALL_DATA[SMALL_DATA.f != "b"]
    with pytest.raises(FormulastanError, match="'b' is not in both"):
        brm(term, rows, data2={"nb": NEIGHBORS}, empty=True)
    fit = brm(term, rows, data2={"nb": NEIGHBORS}, knots={"f": list("abc")}, empty=True)
    assert fit.standata()["Kz_1"] == 2


def test_repr_preserves_package_prefix():
    assert repr(bf("y ~ splines::ns(x, 2)")) == "y ~ splines::ns(x, 2)"


def test_new_data_give_the_same_program():
    term = "y ~ gp(x) + gp(z, k = 5) + t2(x, z)"
    assert stancode(term, SMALL_DATA) == stancode(term, DATA.iloc[100:190])


def test_user_prior_replaces_the_default_length_scale_prior():
    prior = set_prior("gamma(2, 3)", class_="lscale")
    fit = brm("y ~ gp(x)", SMALL_DATA, prior=prior, empty=True)
    assert "inv_gamma" not in fit.stancode()
    assert fit.prior_summary().query("`class` == 'lscale'").prior.tolist() == ["gamma(2, 3)"] * 2
    assert "inv_gamma" in stancode("y ~ gp(x)", SMALL_DATA, prior=set_prior("", "lscale", ub=5))
    coefficient_prior = set_prior("normal(0, 1)", class_="lscale", coef="gpx")
    assert "inv_gamma" not in stancode("y ~ gp(x)", SMALL_DATA, prior=coefficient_prior)


def test_prediction_outside_gp_boundary_warns():
    fit, _ = build_fit_at_random_points("y ~ gp(z, k = 3)")
    with pytest.warns(FormulastanWarning, match="Raise its c"):
        fit.posterior_epred({"z": [4.0]})


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("s(f)", "must hold numbers"),
        ('s(w, z, bs = "cr")', "for one covariate"),
        ('s(z, bs = "cr", k = 61)', "the data have 60"),
        ('s(x, bs = "cc")', "The knots reach from 0 to 1"),
        ('s(x, bs = "cr")', "needs 10 distinct knots"),
        ('s(z, bs = "fs")', "exactly one factor"),
        ('s(f, bs = "mrf")', "requires the neighbours"),
        ('s(f, bs = "mrf", xt = list(nb = absent))', "'absent' is not defined"),
        ('s(z, bs = "ds")', "'ds' is not supported"),
        ("s(z, id = 1)", "'id' is not supported"),
        ("s(z, m = c(2, 0))", "not supported"),
        ("s(z, xt = list(maxknots = 9))", "max.knots"),
        ("t2(z, w, d = 3)", "must add up"),
        ("t2(z, w, k = c(3, 3, 3))", "one for each of the 2 margins"),
        ("te(x, z)", "not supported"),
        ("bs(x, knots = 99)", "strictly between"),
        ("gp(f)", "must hold numbers"),
        ('gp(x, cov = "matern")', "not a known kernel"),
        ("gp(x, k = 0)", "k must be"),
        ("gp(x, z, k = 100)", "over 5,000 basis functions"),
        ("gp(few, by = factor(few))", "does not vary within"),
    ],
)
def test_invalid_smooth_term_raises(term, message):
    with pytest.raises(FormulastanError, match=message):
        brm(
            f"y ~ {term}",
            SMALL_DATA,
            knots={"x": [0, 1]} if term.startswith("s(x") else None,
            empty=True,
        )
