"""Non-linear formulas: Stan and NumPy agree on every expression type, and errors are specific."""

import numpy as np
import pytest
from scipy import special

import formulastan as fs
from formulastan import bf, brm, lf, nlf, set_prior, stanvar, threading
from formulastan.formula.evaluate import ARITHMETIC_FUNCTIONS, STAN_MATH_FUNCTIONS
from tests.likelihoods import assert_stan_equals_log_lik
from tests.models import DATA

ROWS = DATA[:40]
PRIORS = set_prior("normal(0.5, 0.001)", nlpar=["a", "b"], coef="Intercept") + set_prior(
    "normal(0, 0.001)", nlpar="a"
)
DRAWS = {"b_a_Intercept": [0.4], "b_a_x": [0.02], "b_b_Intercept": [0.7], "sigma": [1.0]}
A, B, X, Z = 0.4 + 0.02 * ROWS.x.to_numpy(), 0.7, ROWS.x.to_numpy(), ROWS.z.to_numpy()
USER_FUNCTIONS = stanvar(
    scode="""real power(real x, int k) { return x^k; }
             vector running(vector x, real by) { return by * cumulative_sum(x); }""",
    block="functions",
)


def build_empty_fit(rhs, **options):
    loop = options.pop("loop", None)
    formula = bf(f"y ~ {rhs}", "a ~ x", "b ~ 1", nl=True, loop=loop)
    return brm(formula, ROWS, prior=PRIORS, empty=True, **options)


EXPRESSIONS = {
    "a * exp(-z / b)": A * np.exp(-Z / B),
    "a + z^b - 1/2 * -b^2": A + Z**B + B**2 / 2,
    "2^a * b + pi": 2**A * B + np.pi,
    "a * nlevels(f) + b * (x - mean(x))": A * ROWS.f.nunique() + B * (X - X.mean()),
    "ifelse(f == 'a', a, b)": np.where(ROWS.f == "a", A, B),
    "ifelse(x > 0, a * log(x * b), log(-x))": np.log(np.abs(X)) * np.where(X > 0, A, 1)
    + (X > 0) * A * np.log(B),
    "ifelse(x > a & !(b > 1), 1, 2) / 4 + b": np.where(X > A, 1, 2) / 4 + B,
    "a + b * step(x - a) + max(x, 0)": A + B * (X >= A) + np.maximum(X, 0),
    "log(a, 2) + plogis(b * x) + pmin(a, z)": np.log2(A) + special.expit(B * X) + np.minimum(A, Z),
    "a * gamma_p(b, z)": A * special.gammainc(B, Z),
    "normal_cdf(x, a, b)": special.ndtr((X - A) / B),
    "power(a, n) + b": A ** ROWS.n.to_numpy() + B,
    "b + 0 * a * flag": np.full(len(ROWS), B),
}


@pytest.mark.parametrize("threads", [None, threading(2, static=True)], ids=["serial", "threads"])
@pytest.mark.parametrize("rhs", EXPRESSIONS)
def test_stan_and_numpy_compute_the_expression(rhs, threads):
    fit = build_empty_fit(rhs, stanvars=USER_FUNCTIONS, threads=threads)
    assert fit.with_draws(DRAWS).posterior_epred()[0] == pytest.approx(EXPRESSIONS[rhs])
    assert_stan_equals_log_lik(fit)


@pytest.mark.parametrize(
    "name", sorted(filter(str.isidentifier, ARITHMETIC_FUNCTIONS | STAN_MATH_FUNCTIONS))
)
def test_numpy_function_matches_stan(name):
    arguments = {"pi": "", "e": "", "acosh": "1 + a", "log1m_exp": "-a", "lchoose": "a + 2, b"}
    binary = dict.fromkeys("pow fmin fmax hypot atan2 lbeta log_sum_exp".split(), "a, b")
    assert_stan_equals_log_lik(
        build_empty_fit(f"a + b * {name}({(binary | arguments).get(name, 'a')})")
    )


def test_expression_is_vectorized_where_possible():
    assert "for (" not in build_empty_fit("a * z^b + ifelse(f == 'a', a, b)").stancode()
    assert "for (" in build_empty_fit("ifelse(x > 0, a * log(x), b)").stancode()


def test_loop_false_passes_vectors_to_user_function():
    fit = build_empty_fit("running(a, 2) + running(b, 1)", stanvars=USER_FUNCTIONS, loop=False)
    expected = 2 * A.cumsum() + B * np.arange(1, len(ROWS) + 1)
    assert fit.with_draws(DRAWS).posterior_epred()[0] == pytest.approx(expected)
    assert_stan_equals_log_lik(fit)
    with pytest.raises(fs.UnsupportedError, match="Threads"):
        build_empty_fit(
            "running(a, 2) + b", stanvars=USER_FUNCTIONS, loop=False, threads=2
        ).stancode()


def test_training_statistics_are_frozen_and_passed_as_data():
    rhs = "a * nlevels(f) + b * (x - mean(x))"
    fit = build_empty_fit(rhs).with_draws(DRAWS)
    assert fit.posterior_epred(ROWS[["x"]][:1])[0] == pytest.approx(EXPRESSIONS[rhs][:1])
    formula = fit.formula
    assert fit.stancode() == fs.stancode(formula, DATA[DATA.f != "a"], prior=PRIORS)


def test_nested_nlf_parameters_can_depend_on_each_other():
    formula = (
        bf("y ~ a * z", "a ~ x", nl=True) + nlf("sigma ~ b + c") + nlf("c ~ log(mu)") + lf("b ~ 1")
    )
    fit = brm(formula, ROWS, prior=PRIORS, empty=True)
    assert_stan_equals_log_lik(fit)
    fit = fit.with_draws(DRAWS)
    assert fit.posterior_epred(dpar="sigma")[0] == pytest.approx(np.exp(B) * A * Z)
    assert fit.fitted(ROWS[["x"]], nlpar="a").Estimate.to_numpy() == pytest.approx(A)


def test_nonlinear_fit_recovers_parameters_saves_and_updates(tmp_path):
    noise = np.random.default_rng(1).normal(0, 0.02, len(DATA))
    data = DATA.assign(y=0.8 * np.exp(-DATA.z / 0.6) + noise)
    formula = bf("y ~ a * exp(-z / b)", "a + b ~ 1", nl=True)
    fit = brm(
        formula,
        data,
        prior=set_prior("normal(1, 1)", nlpar=["a", "b"]),
        seed=1,
        refresh=0,
        chains=2,
    )
    table = fit.fixef()
    assert np.all(np.abs(table.Estimate - [0.8, 0.6]) < 4 * table["Est.Error"])
    assert list(fit.conditional_effects()) == ["z"]
    fit.save(tmp_path / "fit")
    assert np.array_equal(fs.load(tmp_path / "fit").log_lik(), fit.log_lik())
    updated = fit.update(bf(". ~ 2 * .", "a ~ . + x"), data, empty=True)
    assert repr(updated.formula) == "y ~ 2 * (a * exp(-z/b))\na ~ x\nb ~ 1"


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (bf("y ~ a * xx", "a ~ 1", nl=True), "no column 'xx'"),
        (bf("y ~ a * x", "a + b ~ 1", nl=True), "No non-linear formula uses it"),
        (bf("y ~ x", "a ~ 1"), "nl=True"),
        (bf("y ~ a", nl=True) + nlf("a ~ b") + nlf("b ~ a"), "circular dependency"),
        (bf("y ~ expp(a)", "a ~ 1", nl=True), "Did you mean 'exp'"),
        (bf("y ~ exp(a, x)", "a ~ 1", nl=True), "1 argument"),
        (bf("y ~ a * f", "a ~ 1", nl=True), "two levels"),
        (bf("y ~ a * x + (1 | few)", "a ~ 1", nl=True), "cannot hold this term"),
        (bf("y ~ a + (x || few)", "a ~ 1", nl=True), "cannot hold this term"),
        (bf("y ~ a * s(x)", "a ~ 1", nl=True), "cannot hold this term"),
        (bf("y ~ x", sigam=fs.param("exponential(1)", per="f")), "Did you mean .sigma"),
        (bf("y ~ `a;b` * x", "`a;b` ~ 1", nl=True), "cannot name a parameter"),
        (bf("y ~ `print(1); exp`(a)", "a ~ 1", nl=True), "cannot be applied"),
    ],
)
def test_invalid_nonlinear_formula_raises(formula, message):
    with pytest.raises(fs.FormulastanError, match=message):
        brm(formula, DATA, empty=True)
