"""The horseshoe and R2D2 priors, and the `bf` options that change the parameters under a prior."""

import numpy as np
import pytest
from scipy import special, stats

import formulastan as fs
from formulastan import R2D2, bf, brm, horseshoe, set_prior
from formulastan.compiler.pipeline import compile_optimized, compile_reference
from formulastan.prediction.prior_draws import draw_priors
from tests.models import DATA
from tests.stan_evaluator import StanEvaluator

CONSTANT_PRIORS = set_prior("constant(0)", "Intercept") + set_prior("constant(1.7)", "sigma")


def evaluate_reference_program(formula, prior, **options):
    fit = brm(formula, DATA, prior=prior, empty=True, **options)
    evaluator = StanEvaluator(compile_reference(fit.model, fit.options))
    (variables,) = evaluator.compute_variables([point := evaluator.draw_point(0)])
    return variables, evaluator.compute_log_density(point)


def compute_half_t_log_density(x, df, scale=1.0):
    """Return the log density of log(x), summed over `x`, for half-Student-t `x`."""
    return np.sum(stats.t(df, 0, scale).logpdf(x) + np.log(2 * x))


@pytest.mark.parametrize(
    ("options", "scale"),
    [
        ({"scale_global": 0.5}, 0.5 * 1.7),
        ({"scale_global": 0.5, "autoscale": False}, 0.5),
        ({"par_ratio": 0.2}, 0.2 / np.sqrt(len(DATA)) * 1.7),
    ],
)
def test_horseshoe_density_matches_scipy(options, scale):
    text = horseshoe(3, df_global=2, scale_slab=3, df_slab=5, **options)
    variables, density = evaluate_reference_program(
        "y ~ x + z", CONSTANT_PRIORS + set_prior(text), sample_prior="only"
    )
    slab, unregularized = (
        9 * variables["hs_slab"],
        (variables["hs_global"] * variables["hs_local"]) ** 2,
    )
    np.testing.assert_allclose(
        variables["b"], np.sqrt(slab * unregularized / (slab + unregularized)) * variables["zb"]
    )
    assert density == pytest.approx(
        compute_half_t_log_density(variables["hs_global"], 2, scale)
        + compute_half_t_log_density(variables["hs_local"], 3)
        + stats.invgamma(2.5, scale=2.5).logpdf(variables["hs_slab"])
        + np.log(variables["hs_slab"])
        + stats.norm.logpdf(variables["zb"]).sum()
    )


def test_r2d2_allocates_variance_in_brms_order():
    prior = CONSTANT_PRIORS + set_prior(R2D2(0.3, 4, [1, 2, 3, 4], main=True))
    prior += set_prior("R2D2()", ["sd", "sds"])
    variables, density = evaluate_reference_program(
        "y ~ (1 | few) + s(z, k = 4) + x", prior, sample_prior="only"
    )
    r2, log_weights = variables["R2D2_R2"], variables["R2D2_logs"]
    scales = np.concatenate([variables[name] for name in ("sdb", "sdbs_1", "sds_1", "sd_1")])
    np.testing.assert_allclose(scales**2, 1.7**2 * r2 / (1 - r2) * special.softmax(log_weights))
    standardized = np.concatenate(
        [np.ravel(variables[name]) for name in variables if name.startswith("z")]
    )
    assert density == pytest.approx(
        stats.beta(1.2, 2.8).logpdf(r2)
        + np.log(r2 * (1 - r2))
        + stats.loggamma([1, 2, 3, 4]).logpdf(log_weights).sum()
        + stats.norm.logpdf(standardized).sum()
    )


@pytest.mark.parametrize(
    ("formula", "prior_key", "suffix", "is_scaled"),
    [
        (bf("y ~ a", "a ~ x + z", nl=True), {"nlpar": "a"}, "_a", True),
        (bf("y ~ x + z", "sigma ~ 1"), {}, "", False),
        (bf("y ~ 1", "nu ~ x + z", family="student"), {"dpar": "nu"}, "_nu", False),
        (bf("yes ~ x + z", family="bernoulli"), {}, "", False),
    ],
)
def test_only_the_mean_is_scaled_and_only_by_a_single_sigma(formula, prior_key, suffix, is_scaled):
    variables, _ = evaluate_reference_program(formula, set_prior("R2D2()", **prior_key))
    odds = variables[f"R2D2_R2{suffix}"] / (1 - variables[f"R2D2_R2{suffix}"])
    assert variables[f"R2D2_tau2{suffix}"] == pytest.approx(
        odds * (variables["sigma"] ** 2 if is_scaled else 1)
    )


@pytest.mark.filterwarnings("ignore::formulastan.FormulastanWarning")
def test_draws_have_the_names_of_brms_and_are_saved(tmp_path):
    prior = set_prior(horseshoe()) + set_prior(R2D2(), dpar="sigma")
    formula = bf("y ~ x + s(z, k = 4)", "sigma ~ x")
    fit = brm(formula, DATA, prior=prior, chains=1, iter=60, refresh=0, sample_prior="yes")
    names = "hs_global hs_slab sdb_x sdbs_sz_1 R2D2_R2_sigma R2D2_tau2_sigma sdb_sigma_x"
    assert {*names.split(), "prior_hs_slab", "prior_R2D2_R2_sigma"} <= {*fit.as_draws_df()}
    assert "prior_b" not in fit.as_draws_df()
    fit.save(tmp_path / "fit")
    assert fs.load(tmp_path / "fit").stancode() == fit.stancode()


@pytest.mark.parametrize("sigma_prior", ["exponential(0.1)", "constant(7)"])
def test_draws_from_priors_are_relative_to_sigma(sigma_prior):
    prior = set_prior(horseshoe(df_global=5, scale_global=0.2)) + set_prior(sigma_prior, "sigma")
    prior += set_prior("normal(0, 3 * sigma)", "Intercept")
    model = brm("y ~ x + z", DATA, prior=prior, empty=True).model
    draws = draw_priors(model, np.random.default_rng(1), 4000)
    sigma = draws.get("prior_sigma", 7)
    quantiles = 2 * stats.t(5, scale=0.2).cdf(draws["prior_hs_global"] / sigma) - 1
    assert stats.kstest(quantiles, "uniform").pvalue > 0.01
    assert np.std(draws["prior_Intercept"] / sigma) == pytest.approx(3, rel=0.05)


def test_prior_constructors_render_only_nondefault_arguments():
    assert horseshoe(3, par_ratio=0.1) == "horseshoe(df = 3, par_ratio = 0.1)"
    assert R2D2() == "R2D2()"
    assert R2D2(cons_D2=[1, 2], main=True) == "R2D2(cons_D2 = c(1, 2), main = TRUE)"


HORSESHOE_PRIOR = set_prior("horseshoe()")


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (set_prior("lasso(1)"), "lasso"),
        (set_prior("horseshoe(df = 0)"), "df must be"),
        (set_prior("horseshoe(slab = 1)"), "not a known argument"),
        (set_prior("R2D2(1)"), "mean_R2 must be"),
        (set_prior("R2D2(cons_D2 = c(1, 2, 3))"), "one concentration, or 2"),
        (set_prior("horseshoe()", coef="x"), "whole class"),
        (set_prior("horseshoe()", "Intercept"), "whole class"),
        (set_prior("horseshoe()", lb=0), "no bounds"),
        (HORSESHOE_PRIOR + set_prior("normal(0, 1)", coef="x"), "cannot have its own"),
        (HORSESHOE_PRIOR + set_prior("horseshoe()", "sd"), "main = TRUE"),
        (HORSESHOE_PRIOR + set_prior("R2D2(main = TRUE)", "sd"), "cannot have both"),
        (set_prior("horseshoe()", "sd"), "with `by`"),
        (set_prior("horseshoe()", "sd", dpar="sigma"), "another formula"),
    ],
)
def test_invalid_shrinkage_prior_raises(prior, message):
    shared = "+ (1 | a | many)" * ("formula" in message)
    formula = bf(f"y ~ x + z + (1 | gr(few, by = few > 1)) {shared}", f"sigma ~ 1 {shared}")
    with pytest.raises(fs.FormulastanError, match=message):
        brm(formula, DATA, prior=prior, empty=True)


@pytest.mark.parametrize("intercept", [0, 1])
def test_qr_priors_apply_to_orthogonalized_coefficients(intercept):
    variables, _ = evaluate_reference_program(
        bf(f"y ~ {intercept} + x + z + n", decomp="QR"), set_prior("normal(0, 1)")
    )
    columns = DATA[["x", "z", "n"]]
    r_factor = np.linalg.cholesky(
        columns.cov() if intercept else columns.T @ columns / (len(DATA) - 1), upper=True
    )
    np.testing.assert_allclose(r_factor @ variables["b"], variables["bQ"])


def test_qr_preserves_likelihood():
    variables, density = evaluate_reference_program(bf("y ~ x + z", decomp="QR"), None)
    mean = variables["b_Intercept"] + DATA[["x", "z"]] @ variables["b"]
    likelihood = stats.norm(mean, variables["sigma"]).logpdf(DATA.y).sum()
    assert density == pytest.approx(likelihood + variables["lprior"] + np.log(variables["sigma"]))


def test_qr_rejects_bounds_and_collinear_columns():
    with pytest.raises(fs.PriorError, match="no bounds"):
        brm(bf("y ~ x", decomp="QR"), DATA, prior=set_prior("", lb=0), empty=True)
    with pytest.raises(fs.DataError, match="collinear"):
        brm(bf("y ~ x + I(2 * x)", decomp="QR"), DATA, empty=True)


@pytest.mark.parametrize("option", [{"center": False}, {"sparse": True}])
def test_uncentered_intercept_has_class_b(option):
    rows = fs.default_prior(bf("y ~ z + (z | few)", "sigma ~ z", **option), DATA)
    assert rows[(rows["class"] == "b") & (rows.dpar == "")].coef.tolist() == ["", "Intercept", "z"]
    assert rows[rows["class"] == "Intercept"].dpar.tolist() == ["sigma"]
    variables, _ = evaluate_reference_program(bf("rank ~ z", family="cumulative", **option), None)
    np.testing.assert_array_equal(variables["b_Intercept"], variables["Intercept"])


def test_large_shrinkage_block_stays_noncentered():
    fit = brm("y ~ factor(many) * x + (1 | some)", DATA, prior=HORSESHOE_PRIOR, empty=True)
    (program,) = compile_optimized(fit.model, fit.options)
    assert "zb" in [variable.name for variable in program.unconstrained_variables]
