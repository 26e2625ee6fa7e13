"""User-defined Stan code: `custom_family` and `stanvar`."""

import pickle
import re

import numpy as np
import pytest
from scipy import stats

import formulastan as fs
from formulastan import bf, brm, custom_family, set_prior, stanvar, threading
from tests.likelihoods import assert_stan_equals_log_lik
from tests.models import DATA

SAMPLER_OPTIONS = {"seed": 1, "refresh": 0, "chains": 2}
COEFFICIENT_PRIOR = set_prior("normal(0, 1)")
DRAWS = {"b_Intercept": [0.1, -0.3], "b_x": [0.5, 0.2], "phi": [4.0, 9.0]}
BODY = "{ return beta_binomial_lpmf(y | n, mu * phi, (1 - mu) * phi); }"
SCALAR_DENSITY = stanvar(
    scode=f"real bb_lpmf(int y, real mu, real phi, int n) {BODY}", block="functions"
)
VECTORIZED_DENSITY = stanvar(
    scode=f"real bb_lpmf(array[] int y, vector mu, real phi, array[] int n) {BODY}",
    block="functions",
)


def create_family(vars="vint1[n]", **options):
    return custom_family(
        "bb", ["mu", "phi"], ["logit", "log"], "int", [0, 0], [1, None], vars, **options
    )


VARIANTS = {
    "vint": ("k | vint(n)", create_family(), SCALAR_DENSITY),
    "trials": ("k | trials(n)", create_family("trials[n]"), SCALAR_DENSITY),
    "stanvar": ("k", create_family("size[n]"), SCALAR_DENSITY + stanvar(DATA.n, "size")),
    "vectors": ("k | vint(n)", create_family("vint1", loop=False), VECTORIZED_DENSITY),
}


@pytest.mark.parametrize("threads", [None, threading(2)], ids=["serial", "threads"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_custom_family_matches_builtin_equivalent(variant, threads):
    lhs, custom, stanvars = VARIANTS[variant]
    fit = brm(
        f"{lhs} ~ x",
        DATA,
        custom,
        COEFFICIENT_PRIOR,
        stanvars=stanvars,
        threads=threads,
        empty=True,
    )
    built_in = brm("k | trials(n) ~ x", DATA, "beta_binomial", COEFFICIENT_PRIOR, empty=True)
    assert fit.prior_summary().equals(built_in.prior_summary())
    assert fit.with_draws(DRAWS).log_lik() == pytest.approx(built_in.with_draws(DRAWS).log_lik())
    assert_stan_equals_log_lik(fit)


@pytest.mark.parametrize("threads", [None, threading(2)], ids=["serial", "threads"])
def test_real_custom_family_supports_weights_dpar_formulas_and_vars(threads):
    code = """real wide_lpdf(real y, real mu, real s, real extra, vector by) {
      return normal_lpdf(y | mu + by[1], s * by[2] + extra);
    }"""
    stanvars = stanvar(scode=code, block="functions") + stanvar([0.5, 2.0], "by")
    custom = custom_family("wide", ["mu", "s"], ["identity", "log"], vars=["vreal1[n]", "by"])
    formula = bf("y | vreal(z) + weights(w) ~ x", s="~ 0 + x")
    priors = set_prior("normal(0, 1)", dpar=["mu", "s"])
    fit = brm(formula, DATA, custom, priors, stanvars=stanvars, threads=threads, empty=True)
    assert_stan_equals_log_lik(fit)


@pytest.mark.parametrize(
    "functions",
    [
        {
            "mean": "vint1 * mu",
            "generator": "binomial_rng(vint1, beta_rng(mu * phi, (1 - mu) * phi))",
        },
        {
            "mean": lambda mu, vint1: vint1 * mu,
            "generator": lambda rng, mu, phi, vint1: rng.binomial(
                vint1, rng.beta(mu * phi, phi - mu * phi)
            ),
        },
    ],
)
def test_custom_mean_and_generator_give_predictions(functions):
    fit = brm(
        "k | vint(n) ~ x", DATA, create_family(**functions), stanvars=SCALAR_DENSITY, empty=True
    )
    fit, rows = fit.with_draws(DRAWS), {"x": [1.0] * 4000, "n": [10] * 4000}
    means = fit.posterior_epred(rows)[:, 0]
    assert means == pytest.approx(10 / (1 + np.exp([-0.6, 0.1])))
    assert fit.posterior_predict(rows, seed=1).mean(axis=1) == pytest.approx(means, abs=0.15)


def test_custom_family_supports_sampling_loo_and_saving(tmp_path):
    custom = create_family(mean="vint1 * mu", generator=np.minimum)
    fit = brm(
        "k | vint(n) ~ x",
        DATA,
        custom,
        COEFFICIENT_PRIOR,
        stanvars=SCALAR_DENSITY,
        **SAMPLER_OPTIONS,
    )
    built_in = brm("k | trials(n) ~ x", DATA, "beta_binomial", COEFFICIENT_PRIOR, **SAMPLER_OPTIONS)
    assert fit.loo().pointwise.elpd_loo.sum() == pytest.approx(
        built_in.loo().pointwise.elpd_loo.sum(), abs=0.5
    )
    with pytest.warns(fs.FormulastanWarning, match="generator of bb is a Python function"):
        fit.save(tmp_path / "fit")
    for copy in (fs.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit))):
        assert np.array_equal(copy.log_lik(ndraws=5, seed=1), fit.log_lik(ndraws=5, seed=1))
        assert np.array_equal(copy.posterior_epred(), fit.posterior_epred())
    with pytest.raises(fs.UnsupportedError, match="has no generator"):
        fs.load(tmp_path / "fit").posterior_predict()


def test_stanvars_take_effect_in_every_block():
    stanvars = [
        stanvar(2, "twice"),
        stanvar(scode="real y_mean = mean(Y);", block="tdata"),
        stanvar(scode="real<lower=0> tau; // of real b\nreal shift;", block="parameters"),
        stanvar(scode="real tau2 = twice * tau;", block="tparameters"),
        stanvar(scode="shift ~ normal(0, 0.001);", block="model"),
        stanvar(scode="mu += 5 + shift;", block="likelihood"),
        stanvar(
            scode="matrix[2, 3] m = [[b[1], 2, 3], [sigma, y_mean, b_Intercept]];", block="genquant"
        ),
    ]
    priors = set_prior("normal(0, tau2)") + set_prior("tau ~ gamma(9, 9)", check=False)
    draws = brm("y ~ x", DATA, prior=priors, stanvars=stanvars, **SAMPLER_OPTIONS).as_draws_df()
    assert draws.tau2.to_numpy() == pytest.approx(2 * draws.tau)
    assert draws.tau.mean() == pytest.approx(1, abs=0.2)
    assert draws.Intercept.mean() == pytest.approx(DATA.y.mean() - 5, abs=0.05)
    assert draws["m[2,1]"].equals(draws.sigma) and draws["m[1,1]"].equals(draws.b_x)
    assert draws["m[2,2]"].to_numpy() == pytest.approx(DATA.y.mean())


def test_priors_can_use_stanvar_data_and_functions():
    stanvars = stanvar([3.0, -3.0], "M") + stanvar(np.eye(2) / 1e6, "V") + stanvar(4, "k")
    code = "real tight_lpdf(real x, real at) { return normal_lpdf(x | at, 0.001); }"
    stanvars += stanvar(scode=code, block="functions")
    priors = set_prior("multi_normal(M, V)") + set_prior("tight(1 / k)", class_="Intercept")
    draws = brm("y ~ x + z", DATA, prior=priors, stanvars=stanvars, **SAMPLER_OPTIONS).as_draws_df()
    assert draws[["b_x", "b_z", "Intercept"]].mean().tolist() == pytest.approx(
        [3, -3, 0.25], abs=0.01
    )
    with pytest.raises(fs.PriorError, match="whole vector"):
        brm(
            "y ~ x + z", DATA, prior=priors + set_prior("normal(0, 1)", coef="x"), stanvars=stanvars
        )


@pytest.mark.parametrize(
    ("block", "code", "line", "expected_text"),
    [
        ("functions", "real f(real x) {\n    real y = x;\n    return foo(y);\n}", 3, "foo(y)"),
        ("genquant", "real u = 1;\nreal v = sigmaa * 2;", 2, "sigmaa"),
        ("likelihood", "mu += 1;\n  mu += nothing;", 2, "nothing"),
    ],
)
def test_compile_error_reports_stanvar_line(block, code, line, expected_text):
    with pytest.raises(
        fs.StanCodeError, match=f"Line {line} of the stanvar for the {block}"
    ) as raised:
        brm("y ~ x", DATA, stanvars=stanvar(scode=code, block=block))
    assert raised.value.at.text == expected_text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"family": create_family()}, "needs the Stan function bb_lpmf"),
        ({"family": create_family("vint2[n]"), "stanvars": SCALAR_DENSITY}, "vint"),
        (
            {"family": create_family(["vint1[n]", "vint1[n]"]), "stanvars": SCALAR_DENSITY},
            "bb_lpmf",
        ),
        (
            {
                "family": create_family(),
                "stanvars": [SCALAR_DENSITY, stanvar(scode="real u = X[1, 1];", block="genquant")],
            },
            "X is centred",
        ),
    ],
)
def test_invalid_custom_family_raises(arguments, message):
    with pytest.raises(fs.FormulastanError, match=message):
        brm("k | vint(n) ~ x", DATA, **arguments)


def test_default_prior_of_custom_family_needs_no_stanvars():
    custom = custom_family("lagged", ["mu", "ndt", "theta"], lb=[None, 0, 0], ub=[None, "min_Y", 1])
    table = fs.default_prior("z ~ x", DATA, custom).set_index("class")
    assert float(table.ub["ndt"]) == pytest.approx(DATA.z.min(), rel=1e-4)
    assert table.prior["theta"] == "logistic(0, 1)"


def create_shifted_density(type, shift):
    code = f"real up_lpdf(real y, real mu, {type} k) {{ return normal_lpdf(y | mu + {shift}, 1); }}"
    return stanvar(scode=code, block="functions")


@pytest.mark.parametrize("threads", [None, threading(2)], ids=["serial", "threads"])
@pytest.mark.parametrize(
    ("x", "scode", "type", "shift"),
    [
        ([1, 2], "vector<lower=0>[2] k;", "vector", "k[1] / 2"),
        ([0.5, 2], "array[2] real k;", "array[] real", "k[1]"),
        (2.0, "int k;", "int", "1.0 / k"),
        (1, "real k;", "real", "k / 2"),
    ],
)
def test_data_has_the_type_that_its_scode_declares(x, scode, type, shift, threads):
    stanvars = create_shifted_density(type, shift) + stanvar(x, "k", scode)
    custom = custom_family("up", vars="k")
    fit = brm("y ~ 1", DATA, custom, stanvars=stanvars, threads=threads, empty=True)
    actual = fit.with_draws({"b_Intercept": [2.0]}).log_lik()[0]
    assert actual == pytest.approx(stats.norm.logpdf(DATA.y, 2.5))
    assert_stan_equals_log_lik(fit)


@pytest.mark.parametrize(
    ("vars", "create_stanvar", "message"),
    [
        ("k", lambda: stanvar(0.5, "k", "int k;"), "has a fraction"),
        ("k", lambda: stanvar(0.5, "k", "real j;"), "does not declare"),
        ("k", lambda: stanvar(scode="vector[2] k;", block="parameters"), "not supported in vars"),
        ("k", lambda: stanvar(scode="real k = 2;", block="tdata"), "not supported in vars"),
        ("z[n]", lambda: stanvar(np.log(DATA.z), "z"), "differs from the column"),
    ],
)
def test_invalid_stanvar_in_vars_raises(vars, create_stanvar, message):
    custom = custom_family("up", vars=vars)
    with pytest.raises(fs.FormulastanError, match=message):
        brm(
            "y ~ 1",
            DATA,
            custom,
            stanvars=create_shifted_density("real", "k") + create_stanvar(),
            empty=True,
        )


def test_conditional_effects_condition_on_vint_columns():
    custom = create_family(mean="vint1 * mu")
    fit = brm("k | vint(n) ~ x", DATA, custom, stanvars=SCALAR_DENSITY, empty=True).with_draws(
        DRAWS
    )
    at_median, at_one = (
        fit.conditional_effects(conditions=conditions)["x"] for conditions in (None, {"n": [1]})
    )
    assert at_median.estimate__.to_numpy() == pytest.approx(DATA.n.median() * at_one.estimate__)


def test_prior_only_fit_keeps_data_for_user_code():
    stanvars = stanvar(DATA.z, "z2", "vector[N] z2;")
    stanvars += stanvar(scode="real both = mean(Y) + z2[N];", block="genquant")
    fit = brm(
        "y ~ x",
        DATA,
        prior=COEFFICIENT_PRIOR,
        stanvars=stanvars,
        sample_prior="only",
        **SAMPLER_OPTIONS,
    )
    draws = fit.as_draws_df()
    assert draws.both.to_numpy() == pytest.approx(DATA.y.mean() + DATA.z.iloc[-1])
    assert draws.b_x.std() == pytest.approx(1, abs=0.1)


def test_update_neither_loses_nor_repeats_an_unchecked_prior(tmp_path):
    tau = stanvar(scode="real<lower=0> tau;", block="parameters")
    old, new = (set_prior(f"tau ~ exponential({rate})", check=False) for rate in (1, 2))
    brm("y ~ x", DATA, prior=old, stanvars=tau, empty=True).save(tmp_path / "fit")
    fit = fs.load(tmp_path / "fit")
    changes = [{"stanvars": tau}, {"prior": COEFFICIENT_PRIOR}, {"prior": old}, {"prior": new}]
    codes = [fit.update(empty=True, **change).stancode() for change in changes]
    assert [re.findall(r"tau ~ exponential\((.)", code) for code in codes] == [*[["1"]] * 3, ["2"]]


@pytest.mark.filterwarnings("ignore::formulastan.FormulastanWarning")
@pytest.mark.parametrize("block", ["model", "functions"])
def test_length_scale_array_is_unsupported_on_stanli(block):
    def fit_with_scale(scale):
        total = f"sum(gp_matern32_cov({{[0, 0]', [1, 2]'}}, 1, {scale}))"
        code = f"target += {total};" if block == "model" else f"real f() {{ return {total}; }}"
        return brm(
            "y ~ 1", DATA, stanvars=stanvar(scode=code, block=block), iter=20, **SAMPLER_OPTIONS
        )

    assert fit_with_scale("2").draws
    with pytest.raises(fs.UnsupportedError, match="array of length scales"):
        fit_with_scale("{1.0, 5.0}")
