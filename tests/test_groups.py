"""gr() and mm(): the distribution of their effects, their names in brms, and their predictions."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import formulastan as fs
from formulastan import bf, brm, default_prior, set_prior
from formulastan.compiler.pipeline import compile_optimized, compile_reference
from formulastan.inference.log_density import LogDensity
from tests.draws import attach_random_draws, attach_stan_variables, get_draw_labels
from tests.stan_evaluator import StanEvaluator

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {"g": list("badc") * 6, "h": list("eca") * 8}
    | {name: RNG.normal(size=24) for name in ("y", "x", "z")}
    | {name: RNG.uniform(0.2, 1, 24) for name in ("w1", "w2")}
)
for end, members in (("", DATA.g), ("2", DATA.h)):
    DATA["f" + end] = np.where(members.isin(["a", "c"]), "u v", "t")
    DATA["p" + end] = members.map("_abcde".index) / 2
# Ordered differently from the levels of `g` and `h`, and with one extra level.
A = pd.DataFrame(0.9 + np.diag([1.0, 2, 3, 4, 5, 6]), list("fedcba"), list("fedcba"))
KINSHIP = A.loc[list("abcd"), list("abcd")].to_numpy()
STRATUM, WEIGHT = np.array([1, 0, 1, 0]), np.array([0.5, 1, 1.5, 2])
MULTI_MEMBERSHIP_TEMPLATE = (
    "y ~ (x + mmc(x, z) | mm(g, h, weights = cbind(w1, w2), by = cbind(f, f2), {}))"
)


def build_empty_fit(formula, data=DATA, data2=None, **options):
    return brm(formula, data, data2={"A": A} if data2 is None else data2, empty=True, **options)


def add_random_draws(fit, draw_count=5, **values):
    return attach_random_draws(fit, draw_count, high=0.4, **values)


def compute_effect_covariance(formula):
    """Return the covariance of the group-level effects and the variables at which it holds.

    Given the other parameters, the effects are linear in the standard normal parameters.
    """
    fit = build_empty_fit(formula)
    evaluator = StanEvaluator(compile_reference(fit.model, fit.options))
    initial_values = evaluator.program.draw_initial_values(np.random.default_rng(0), 1.0)
    standard_normal_names = [name for name in initial_values if name.startswith(("z_pool", "z_r"))]
    origin = initial_values | {name: 0 * initial_values[name] for name in standard_normal_names}
    points = [
        evaluator.stan.unconstrain(origin | {name: unit.reshape(initial_values[name].shape)})
        for name in standard_normal_names
        for unit in np.eye(initial_values[name].size)
    ]
    variables = evaluator.compute_variables(points)
    cholesky_factor = np.array([np.append(draw["r_1_1"], draw["r_1_2"]) for draw in variables])
    return cholesky_factor.T @ cholesky_factor, variables[0]


@pytest.mark.parametrize("dist", ["gaussian", "student"])
@pytest.mark.parametrize("cor", [True, False])
@pytest.mark.parametrize("options", ["", "by", "pw", "cov", "by pw", "by cov", "by pw cov"])
def test_effect_covariance_matches_brms(options, cor, dist):
    option_code = {"by": "by = f", "pw": "pw = p", "cov": "cov = A"}
    arguments = [
        f"cor = {str(cor).upper()}",
        f"dist = '{dist}'",
        *map(option_code.get, options.split()),
    ]
    actual, variables = compute_effect_covariance(f"y ~ (x | gr(g, {', '.join(arguments)}))")
    tags = [f"1_by{k + 1}" if "by" in options else "1" for k in STRATUM]
    scaling = np.zeros((8, 8))
    for level, tag in enumerate(tags):
        factor = variables[f"sd_{tag}"][:, None] * variables.get(f"L_{tag}", np.eye(2))
        scaling[level::4, level::4] = factor
    mixing = np.kron(np.eye(2), np.linalg.cholesky(KINSHIP) if "cov" in options else np.eye(4))
    cholesky_factor = mixing @ scaling if cor else scaling @ mixing
    cholesky_factor = (
        cholesky_factor / np.sqrt(np.tile(WEIGHT, 2)) if "pw" in options else cholesky_factor
    )
    cholesky_factor = (
        np.tile(variables.get("mixing_scales_1", np.ones(4)), 2)[:, None] * cholesky_factor
    )
    np.testing.assert_allclose(actual, cholesky_factor @ cholesky_factor.T, atol=1e-9)


@pytest.mark.parametrize("bar", ["|", "||"])
def test_unconstrain_recovers_point_from_draw(bar):
    fit = build_empty_fit(f"y ~ (x {bar} gr(g, by = f, pw = p, cov = A))")
    evaluator = StanEvaluator(compile_reference(fit.model, fit.options))
    (variables,) = evaluator.compute_variables([point := evaluator.draw_point(0)])
    fit = attach_stan_variables(fit, [variables])
    np.testing.assert_allclose(LogDensity(fit.model, fit.options).unconstrain(fit.draws), [point])


def test_mixing_scales_give_student_t_effects():
    proper_priors = set_prior("constant(0)", "Intercept") + set_prior("constant(1)", "sigma")
    formula = "y ~ (1 | gr(g, dist = 'student'))"
    fit = build_empty_fit(
        formula, prior=proper_priors + set_prior("constant(1)", "sd"), sample_prior="only"
    )
    evaluator = StanEvaluator(compile_reference(fit.model, fit.options))
    for point in map(evaluator.draw_point, range(3)):
        (variables,) = evaluator.compute_variables([point])
        df, precisions = variables["df_1"], variables["mixing_scales_1"] ** -2.0
        expected = (
            stats.gamma(df / 2, scale=2 / df).logpdf(precisions).sum()
            + np.log(precisions / np.sqrt(df / 2)).sum()
            + stats.norm.logpdf(variables["z_r_1"]).sum()
        )
        assert evaluator.compute_log_density(point) == pytest.approx(
            expected + variables["lprior"] + np.log(df - 1)
        )


def test_labels_and_prior_rows_match_brms():
    group = "gr(g, by = f, dist = 'student', id = 'a')"
    fit = add_random_draws(build_empty_fit(bf(f"y ~ (1 | {group})", f"sigma ~ (1 | {group})")))
    assert get_draw_labels(fit)[2:9] == [
        *(f"sd_g__{name}:f{k}" for k in ("t", "uv") for name in ("Intercept", "sigma_Intercept")),
        *(f"cor_g__Intercept:f{k}__sigma_Intercept:f{k}" for k in ("t", "uv")),
        "df_g",
    ]
    assert fit.summary().random["g"].index[[0, -1]].tolist() == ["sd(Intercept:ft)", "df"]
    correlations = fit.VarCorr(summary=False)["g"]["cor"]
    assert (correlations["Intercept:ft"]["Intercept:fuv"] == 0).all()
    assert (correlations["Intercept:fuv"]["sigma_Intercept:fuv"] > 0).all()
    rows = fit.prior_summary().set_index("class")
    assert rows.loc["df", ["prior", "group", "lb"]].tolist() == ["gamma(2, 0.1)", "g", "1"]
    multi_membership_labels = get_draw_labels(build_empty_fit("y ~ (mmc(x, z) + w1 || mm(h, g))"))
    assert multi_membership_labels[1:4] == [
        f"sd_mmhg__{name}" for name in ("Intercept", "w1", "mmcxz")
    ]
    assert [name[7] for name in multi_membership_labels if name.endswith(",w1]")] == list("acebd")


def test_gr_without_options_equals_bare_grouping_factor():
    assert build_empty_fit("y ~ (x | gr(g, by = NULL)) + (x | gr(h, cor = FALSE))").stancode() == (
        build_empty_fit("y ~ (x | g) + (x || h)").stancode()
    )


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ("", np.full((24, 2), 0.5)),
        (", weights = cbind(w1, w2)", DATA[["w1", "w2"]].div(DATA.w1 + DATA.w2, axis=0)),
        (", weights = cbind(w1, -w2), scale = FALSE", DATA[["w1", "w2"]] * [1, -1]),
    ],
)
def test_memberships_are_weighted(options, weights):
    fit = add_random_draws(build_empty_fit(f"y ~ 0 + (mmc(x, z) | mm(g, h{options}))"))
    effects = fit.ranef(summary=False)["mmgh"]
    expected = sum(
        weight * (effects["Intercept"][levels].to_numpy() + effects["mmcxz"][levels].to_numpy() * x)
        for weight, levels, x in zip(
            np.asarray(weights).T,
            (DATA.g, DATA.h),
            (DATA.x.to_numpy(), DATA.z.to_numpy()),
            strict=True,
        )
    )
    np.testing.assert_allclose(fit.posterior_epred(), expected)
    np.testing.assert_allclose(fit.posterior_epred(DATA[5:9]), expected[:, 5:9])
    assert not fit.posterior_epred(re_formula="~0").any()


def test_mm_prediction_is_invariant_to_member_order():
    fit = add_random_draws(build_empty_fit("y ~ (1 | mm(g, h))"))
    swapped = DATA.rename(columns={"g": "h", "h": "g"})
    np.testing.assert_allclose(fit.posterior_epred(swapped), fit.posterior_epred())
    newdata = pd.DataFrame({"g": ["new", "a", "a"], "h": ["a", "new", "a"]})
    with pytest.raises(fs.DataError, match="does not know"):
        fit.posterior_epred(newdata)
    first, second, old = fit.posterior_epred(newdata, allow_new_levels=True, seed=1).T
    assert np.allclose(first, second) and not np.allclose(first, old)


@pytest.mark.parametrize("method", ["uncertainty", "old_levels", "gaussian"])
def test_new_level_is_drawn_from_its_by_stratum(method):
    values = {f"r_g[{level},Intercept]": 0.0 for level in "bd"} | {"sd_g__Intercept:ft": 0.0}
    fit = add_random_draws(build_empty_fit("y ~ 0 + (1 | gr(g, by = f))"), **values)
    newdata = pd.DataFrame({"g": ["one", "two", "a"], "f": ["u v", "t", "u v"]})
    epred = fit.posterior_epred(newdata, allow_new_levels=True, sample_new_levels=method)
    assert epred[:, 0].all() and not epred[:, 1].any()
    epred = fit.posterior_epred(newdata[["f"]], allow_new_levels=True, sample_new_levels=method)
    assert epred[:, 0].all() and not epred[:, 1].any() and (epred[:, 0] == epred[:, 2]).all()


def test_new_level_uses_population_df_and_sd():
    fit = build_empty_fit("y ~ 0 + (1 | gr(g, cov = A, dist = 'student'))")
    fit = add_random_draws(fit, 4000, df_g=2.0, sd_g__Intercept=3.0)
    options = {"allow_new_levels": True, "sample_new_levels": "gaussian", "seed": 1}
    epred = fit.posterior_epred({"g": ["new"]}, **options)[:, 0]
    assert (
        stats.kstest(epred, stats.t(2, 0, 3 * KINSHIP.diagonal().mean() ** 0.5).cdf).pvalue > 0.01
    )


def test_fit_with_all_mm_options_saves_and_predicts(tmp_path):
    formula = MULTI_MEMBERSHIP_TEMPLATE.format("pw = cbind(p, p2), cov = A, dist = 'student'")
    with pytest.warns(fs.FormulastanWarning):
        fit = brm(formula, DATA, data2={"A": A}, chains=1, iter=60, refresh=0, sample_prior="yes")
    fit.save(tmp_path / "fit")
    for copy in (fs.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit))):
        np.testing.assert_array_equal(copy.log_lik(), fit.log_lik())
    assert "prior_df_mmgh" in fit.as_draws_df()
    assert list(fit.coef()["mmgh"].index) == list("abcde")
    intercepts = fit.posterior_epred(re_formula="~ (1 | mm(g, h))")
    assert not np.allclose(intercepts, fit.posterior_epred())
    assert len(fit.conditional_effects("x", re_formula=None)) == 1


@pytest.mark.parametrize("options", ["cov = A", "pw = cbind(p, p2)"])
def test_laplace_effect_sources_sum_to_stan_effects(options):
    fit = build_empty_fit(MULTI_MEMBERSHIP_TEMPLATE.format(options))
    (program,) = compile_optimized(fit.model, fit.options)
    evaluator = StanEvaluator(program)
    (variables,) = evaluator.compute_variables([evaluator.draw_point(0)])
    for effect in fit.model.terms[-1].build_effects(DATA):
        contributions = [
            source.build_design_matrix(24) @ variables[source.coefficient_variable]
            for source in effect.get_block_effects()
        ]
        np.testing.assert_allclose(
            sum(contributions),
            effect.build_design_matrix(24) @ variables[effect.coefficient_variable],
        )


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("1 | factor(g)", "must be columns joined by"),
        ("1 | gr(g / h)", "must be columns joined by"),
        ("1 | gr(g, h)", "takes one group"),
        ("1 | mm(g)", "two or more"),
        ("1 | gr(g, weights = w1)", "not a known argument"),
        ("1 | gr(g, dist = 'cauchy')", "not a known distribution"),
        ("1 | gr(g, by = h)", "must not vary within a level"),
        ("1 | gr(g, pw = w1)", "must not vary within a level"),
        ("1 | gr(g, pw = p - 0.5)", "must be positive"),
        ("1 | gr(g, cov = B)", "data2 has no matrix 'B'"),
        ("1 | mm(g, h, weights = w1)", "a column for each"),
        ("1 | mm(g, h, weights = cbind(x, z))", "must not be negative"),
        ("mmc(x, z) | g", "must be a separate term"),
        ("mmc(x, z):w1 | mm(g, h)", "must be a separate term"),
        ("1 | b | gr(g, id = 'a')", "two IDs"),
        ("1 | a | g) + (0 + x | a | gr(g, cov = A)", "differ in the options"),
    ],
)
def test_invalid_group_term_raises(term, message):
    with pytest.raises(fs.FormulastanError, match=message):
        build_empty_fit(f"y ~ ({term})")


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (A.to_numpy(), "square data frame"),
        (A.iloc[:4, :4], "lacks the levels 'a', 'b'"),
        (A.set_axis(list("uvwxyz"), axis=1), "each level once"),
        (A - 5, "positive definite"),
        (A + np.tri(6), "symmetric"),
        (A * np.nan, "finite"),
    ],
)
def test_invalid_covariance_matrix_raises(matrix, message):
    with pytest.raises(fs.DataError, match=message):
        build_empty_fit("y ~ (1 | gr(g, cov = A))", data2={"A": matrix})


def test_covariance_matrix_is_aligned_by_label():
    shuffled = A.iloc[[2, 0, 5, 1, 4, 3], ::-1]
    factor = build_empty_fit("y ~ (1 | gr(g, cov = A))", data2={"A": shuffled}).standata()["Lcov_1"]
    np.testing.assert_allclose(factor @ factor.T, KINSHIP)


@pytest.mark.parametrize(
    ("rhs", "cmc", "expected"),
    [
        ("f + x", True, "ft fuv x"),
        ("f + x", False, "fuv x"),
        ("x:f", False, "x:ft x:fuv"),
        ("f * h", False, "fuv hc he fuv:hc fuv:he"),
    ],
)
def test_cell_mean_coding_matches_brms(rhs, cmc, expected):
    rows = default_prior(bf(f"y ~ 0 + {rhs} + (0 + {rhs} | g)", cmc=cmc), DATA)
    names = rows[rows.coef != ""].groupby("class").coef.agg(" ".join)
    assert names.to_dict() == {"b": expected, "sd": expected}
