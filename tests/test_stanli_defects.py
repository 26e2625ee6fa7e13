"""Constructs that stanli 0.24 miscompiles: fixed or rejected in user code, and never generated."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import stanli
from scipy import stats

import formulastan as fs
from formulastan.backends import stanli_defects
from formulastan.backends.mir import decode_mir, encode_mir
from formulastan.backends.stan_source import (
    USER_CODE_MARKER,
    guard_copies,
    has_user_code,
    normalize_densities,
    wrap_while_loops,
)
from formulastan.backends.stanli_backend import create_function, create_model
from formulastan.backends.stanli_density import StanliDensity
from formulastan.compiler.pipeline import compile_optimized, compile_reference
from tests.random_models import RandomModel

pytestmark = pytest.mark.filterwarnings("ignore")

Z = np.linspace(-1, 1, 40)
DATA = {"N": len(Z), "z": Z}
POINTS = (0.3, -0.4, 0.7)
BAND = """real find_band(real age) {
  int band = 1;
  while (band <= 2) { if (age < 15 * band) return band; band += 1; }
  return 10;
}"""


def write_program(model, functions="", tdata="", tparameters=""):
    return f"""functions {{ {functions} }} data {{ int N; vector[N] z; }}
    transformed data {{ {tdata} }} parameters {{ real m; }}
    transformed parameters {{ {tparameters} }} model {{ {model} }}"""


def sum_normal(values, mean):
    return stats.norm.logpdf(values, mean).sum()


def find_band(age):
    return np.select([age < 15, age < 30], [1, 2], 10)


# Each program, with its log density as a function of m.
MISCOMPILED = {
    "return in while": (
        write_program("for (n in 1:N) target += m * find_band(40 * abs(z[n]) + m / 1e6);", BAND),
        lambda m: m * find_band(40 * np.abs(Z)).sum(),
    ),
    "repeated increment": (
        write_program(
            "for (n in 1:N) { real lp = normal_lpdf(z[n] | m, 1); target += lp; target += lp; }"
        ),
        lambda m: 2 * sum_normal(Z, m),
    ),
    "copy of a modified vector": (
        write_program(
            """vector[3] a = rep_vector(0, 3); a[2] = m; a[1] = 2 * m; vector[3] b = a; b[3] = 1;
            a[1] = 3 * m; target += -dot_self(b) - dot_self(a);"""
        ),
        lambda m: -15 * m**2 - 1,
    ),
    "copy of a reassigned variable": (
        write_program(
            "target += m * (b + 3 * a);",
            tdata="real first = z[1]; real last = z[N];",
            tparameters="real a = first; real b; { real old = a; a = last; b = old; }",
        ),
        lambda m: 2 * m,
    ),
    "overlapping slices": (
        write_program(
            "vector[3] x = m * [1, 2, 4]'; if (m > -9) x[2:] = x[:2]; target += sum(x);",
        ),
        lambda m: 4 * m,
    ),
    "overlapping matrix rows": (
        write_program(
            """matrix[2, 2] x = m * [[1, 2], [4, 8]]; if (m > -9) x[{2, 1}, :] = x;
            target += sum(x[1]) + 2 * sum(x[2]);"""
        ),
        lambda m: 18 * m,
    ),
    "carried size": (
        write_program(
            """real total = 0;
            for (n in 1:N) {
              int first = 1; int second = 1; int third = 1;
              for (k in 1:5) {
                if (m > -9) { vector[first] v = rep_vector(m, first); total += sum(v); }
                first = second; second = third; third += 1;
              }
            }
            target += total;"""
        ),
        lambda m: 320 * m,
    ),
    "store after a read": (
        write_program(
            """vector[2] v = zeros_vector(2);
            for (n in 1:N) {
              if (m > 9) target += -5;
              v[1] = z[n]; target += normal_lpdf(v | m, 1); v[2] = 3 * z[n];
            }"""
        ),
        lambda m: sum_normal([*Z, 0, *3 * Z[:-1]], m),
    ),
    "invariant store": (
        write_program(
            """vector[N] v = zeros_vector(N);
            for (n in 1:N) {
              v[n] = exp(m);
              if (n % 3 == 0) target += sin(m * z[n]);
              if (n % 7 == 0) target += cos(m * z[n]);
            }
            target += -dot_self(v);"""
        ),
        lambda m: np.sin(m * Z[2::3]).sum() + np.cos(m * Z[6::7]).sum() - 40 * np.exp(2 * m),
    ),
    "increment that never runs": (
        write_program(
            """target += m;
            for (n in 1:N) {
              real t = m * z[n];
              if (t > 0) t *= 2;
              if (N < 0) target += normal_lpdf(t | m, 1);
            }"""
        ),
        lambda m: m,
    ),
    "integer rows": (
        write_program(
            "for (i in 1:2) for (k in ends[i, 1]:ends[i, 2]) target += k * m;",
            tdata="array[2, 2] int ends; for (i in 1:2) ends[i] = {i, i + 2};",
        ),
        lambda m: 15 * m,
    ),
    "dims of an empty array": (
        write_program("array[0, 4] real empty; target += m * size(dims(empty));"),
        lambda m: m,
    ),
    "vectorized student_t_lccdf": (
        write_program("target += m * tail;", tdata="real tail = student_t_lccdf(z | 3, 0.2, 2);"),
        lambda m: m * stats.t.logsf(Z, 3, 0.2, 2).sum(),
    ),
    "local named like data": (
        write_program(
            "target += m * total;",
            "real add_two(real a) { vector[2] z; z[1] = a; z[2] = 2; return sum(z); }",
            "real total = add_two(1);",
        ),
        lambda m: 3 * m,
    ),
    "nested foreach": (
        write_program(
            "target += m * total;",
            tdata="""real total = 0;
            for (a in {1, 2}) for (b in {3, 4}) for (c in {5, 6}) total += a * b * c;""",
        ),
        lambda m: 231 * m,
    ),
    "break after continue": (
        write_program(
            """real count = 0; for (i in 1:4) { count += 2; if (m > -9) continue; break; }
            target += count * m;"""
        ),
        lambda m: 8 * m,
    ),
    "stale scalar": (
        write_program("real x = 0; if (m > 0) x = 3 + m; target += x > 2 ? m : 2 * m;"),
        lambda m: m if m > 0 else 2 * m,
    ),
    "stale array": (
        write_program("array[2] real x = {0, 0}; if (m > 0) x[2] = 3; if (x[2] > 2) target += m;"),
        lambda m: m * (m > 0),
    ),
    "stale through an integer": (
        write_program(
            "int k = 0; if (m > 0) k = 1; real x = 0; if (k == 1) x = 3; if (x > 2) target += m;"
        ),
        lambda m: m * (m > 0),
    ),
    "unnormalized density of data": (
        write_program(
            "real value = inner_lpdf(0.5 |); if (value < -1) target += m;",
            """real inner_lpdf(real y) { if (y < 0) return 0; return cauchy_lupdf(0.5 | 2, 1); }
            real inner_lpdf(vector y) { return 0; }""",
        ),
        lambda m: m,
    ),
}

REJECTED = {
    "array of length scales": write_program(
        "target += m * sum(gp_exp_quad_cov({[0, 0]', [1, 1]'}, 1.0, {1.0, 2.0}));"
    ),
    "local of size 0": write_program("vector[0] v; if (m > 9) v = [1, 2]'; target += m + sum(v);"),
    "lower bound": write_program(
        """array[3] int k = {1, 1, 1}; array[3] int j = {2, 2, 2}; vector[3] v = zeros_vector(3);
        for (n in k[1]:3) { k[n] = j[n]; v[n] = z[n]; }
        target += m * sum(v);"""
    ),
    r"target\(\) in a transformed": write_program(
        "target += m;", "real read_lp() { return target(); }", tparameters="real lp = read_lp();"
    ),
}


def is_correct(model, compute_expected):
    for m in POINTS:
        value, gradient = model.log_prob_grad([m])
        slope = (compute_expected(m + 1e-6) - compute_expected(m - 1e-6)) / 2e-6
        if not np.allclose([value, *gradient], [compute_expected(m), slope], atol=1e-5):
            return False
    return True


@pytest.mark.parametrize("name", MISCOMPILED)
def test_workaround_gives_the_correct_density_and_gradient(name):
    code, compute_expected = MISCOMPILED[name]
    environment = dict(os.environ)
    assert is_correct(create_model(code + USER_CODE_MARKER, DATA), compute_expected)
    assert os.environ == environment


# That defect reads uninitialized memory, which may happen to hold zeros.
@pytest.mark.parametrize("name", [name for name in MISCOMPILED if "never runs" not in name])
def test_workaround_is_still_needed(name):
    code, compute_expected = MISCOMPILED[name]
    assert not is_correct(stanli.Model(stan_code=code, data=DATA), compute_expected)


@pytest.mark.parametrize("construct", REJECTED)
def test_construct_without_a_workaround_is_rejected_by_name(construct):
    with pytest.raises(fs.UnsupportedError, match=f"(?s){construct}.*cmdstanpy"):
        create_model(REJECTED[construct] + USER_CODE_MARKER, DATA)


FLAGS = "array[2] int k = rep_array(0, 2); if (a > 0) k[1] = 1;"
# Each sets `s`, which starts as `a`, to 2 * a if a > 0.
STALE_READS = {
    "comparison": f"{FLAGS} if (k[1] == 1) s *= 2;",
    "truth value": f"{FLAGS} for (i in 1:2) if (k[i]) s *= 2;",
    "sum": f"{FLAGS} s = sum(k) > 0 ? 2 * a : a;",
    "copy to an integer": f"{FLAGS} int j = k[1]; if (j == 1) s *= 2;",
    "index": f"{FLAGS} vector[2] v = [a, 2 * a]'; s = v[k[1] + 1];",
    "loop bound": f"{FLAGS} for (i in 1:k[1]) s += a;",
    "whole array": "array[2] int k = {0, 0}; if (a > 0) k = {1, 1}; if (k[2]) s *= 2;",
    "nested array": "array[1, 2] int k = {{0, 0}}; if (a > 0) k[1, 2] = 1; if (k[1, 2]) s *= 2;",
    "while": "array[1] int k = {0}; while (a > 0 && k[1] < 1) k[1] += 1; if (k[1]) s *= 2;",
    "real": "real x = 0; if (a > 0) x = 1; if (x > 0.5) s *= 2;",
    "real in an integer": "real x = 0; if (a > 0) x = 1; int j = x > 0.5; if (j) s *= 2;",
    "real in a function": "real x = 0; if (a > 0) x = log(2); s *= exp(x);",
    "previous iteration": """array[1] int k;
        for (i in 1:2) { if (i == 1 || a > 0) k[1] = i; if (k[1] == 2) s *= 2; }""",
    "modified loop bound": """real x = 0; array[1] int n = {3};
        for (i in 1:n[1]) { x += 1; n[1] = 2; }
        if (x > 1) s = fmax(a, 2 * a);""",
    "exit flag": """array[1] int k = {0}; s = 0;
        for (i in 1:2) { s += a; if (a < 0) k[1] = 1; if (k[1]) break; }""",
}
# Each is a function body that returns 2 * a if a > 0, and otherwise a.
RETURNS_IN_LOOPS = {
    "for": "for (j in 1:3) if (a < j - 1) return j * a; return 9;",
    "while": "int j = 1; while (j <= 3) { if (a < j - 1) return j * a; j += 1; } return 9;",
    "nested": "while (1) for (j in 1:3) if (a < j - 1) return j * a; return 9;",
    "after continue": "for (j in 1:3) { if (a > j - 1) continue; return j * a; } return 9;",
}
OVERLOAD = "real f(vector a) { return 0; }"  # stanc inlines no overloaded function.


def assert_doubles_positive_values(statements, functions=""):
    """Check the `s` that `statements` compute in the density and as a generated quantity."""
    block = f"real a = m; real s = a; {statements}"
    code = write_program(f"{block} target += s;", functions)
    code += f"generated quantities {{ real saved; {{ {block} saved = s; }} }} {USER_CODE_MARKER}"
    model = create_model(code, DATA)
    assert is_correct(model, lambda m: max(m, 2 * m))
    variables = StanliDensity(model).constrain(np.array(POINTS)[:, None], ["saved"])
    np.testing.assert_allclose(variables["saved"].ravel(), [0.6, -0.4, 1.4])


@pytest.mark.parametrize("name", STALE_READS)
def test_overwritten_constant_is_not_folded(name):
    assert_doubles_positive_values(STALE_READS[name])


@pytest.mark.parametrize("overload", ["", OVERLOAD], ids=["inlined", "overloaded"])
@pytest.mark.parametrize("name", STALE_READS)
def test_overwritten_constant_is_not_folded_in_a_function(name, overload):
    function = f"real f(real a) {{ real s = a; {STALE_READS[name]} return s; }}"
    assert_doubles_positive_values("s = f(a);", function + overload)


@pytest.mark.parametrize("name", RETURNS_IN_LOOPS)
def test_return_in_a_loop_may_depend_on_a_parameter(name):
    function = f"real f(real a) {{ {RETURNS_IN_LOOPS[name]} }}"
    assert_doubles_positive_values("s = f(a);", function)
    code = f"functions {{ {function} real g(real a) {{ return f(a); }} }} {USER_CODE_MARKER}"
    values = [create_function(code, "g")({"a": point}) for point in POINTS]
    assert values == pytest.approx([0.6, -0.4, 1.4])


@pytest.mark.parametrize("name", RETURNS_IN_LOOPS)
def test_return_in_a_loop_of_an_overloaded_function_is_rejected_by_name(name):
    functions = f"real f(real a) {{ {RETURNS_IN_LOOPS[name]} }} {OVERLOAD}"
    with pytest.raises(fs.UnsupportedError, match=r"(?s)`return`.*overloaded.*cmdstanpy"):
        create_model(write_program("target += f(m);", functions) + USER_CODE_MARKER, DATA)


@pytest.mark.parametrize(
    ("statements", "cause"),
    [
        ("tuple(int, real) t = (0, m); if (m > 0) t.1 = 1; target += t.1 * t.2;", "Tuple"),
        ("real a = m; " + FLAGS + "target += sum(rep_vector(m, k[1] + 1));", "compile time: k"),
    ],
)
def test_other_compile_failure_suggests_cmdstan(statements, cause):
    with pytest.raises(fs.UnsupportedError, match=f"(?s){cause}.*cmdstanpy"):
        create_model(write_program(statements) + USER_CODE_MARKER, DATA)


def test_load_failure_keeps_its_message_and_suggests_cmdstan():
    code = write_program("target += m;", tdata='if (N > 0) reject("too many rows");')
    with pytest.raises(fs.EngineError, match=r"(?s)too many rows.*cmdstanpy"):
        create_model(code + USER_CODE_MARKER, DATA)


@pytest.mark.parametrize(
    ("values", "columns", "weights"),
    [("[[m, 1, 2], [0, m, 1]]", 3, "[1, 2]'"), ("[[m, 1], [0, m], [2, 1]]", 2, "[1, 2, 3]'")],
)
def test_non_square_multi_gp_fails_and_gives_no_value(values, columns, weights):
    model = f"target += multi_gp_lpdf({values} | identity_matrix({columns}), {weights});"
    with pytest.raises(RuntimeError, match="evaluation failed"):
        create_model(write_program(model) + USER_CODE_MARKER, DATA).log_prob_grad([0.3])


def test_source_rewrites_preserve_comments_and_strings():
    code = '// while a = b; f_lupdf\nprint("while a = b; f_lupmf"); /* while a = b; */ return'
    assert normalize_densities(guard_copies(wrap_while_loops(code))) == code


def assert_has_no_defect(code):
    mir = stanli.stan_to_mir(code)
    program = decode_mir(mir)
    assert encode_mir(program) == mir
    assert not [rule.construct for rule in stanli_defects.RULES if any(rule.find(program))]
    assert not any(any(loop.walk("Return")) for loop in program.walk("For", "While"))
    assert wrap_while_loops(code) == code


GOLDEN_FILES = sorted((Path(__file__).parent / "golden").rglob("*.stan"))


@pytest.mark.parametrize("path", GOLDEN_FILES, ids=lambda path: path.stem)
def test_golden_program_has_no_defect(path):
    _, *programs = path.read_text("utf-8").split("// Generated by")
    assert programs
    for code in programs:
        if not has_user_code(code):
            assert_has_no_defect(f"//{code}")


def test_random_programs_have_no_defect():
    codes = []
    for model_seed in range(10):
        try:
            fit = RandomModel(model_seed).brm(empty=True)
            arguments = fit.model, fit.options
            programs = [compile_reference(*arguments), *compile_optimized(*arguments)]
        except fs.FormulastanError:
            continue
        codes += [program.code for program in programs if not has_user_code(program.code)]
    assert codes
    for code in codes:
        assert_has_no_defect(code)


def fit_banded_family(**options):
    density = """real banded_lpdf(real y, real mu, real age) {
      return normal_lpdf(y | mu, find_band(age));
    }"""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"y": rng.normal(3, 1, 100), "age": rng.uniform(0, 15, 100)})
    family = fs.custom_family("banded", type="real", vars="vreal1[n]")
    stanvars = fs.stanvar(block="functions", scode=BAND + density)
    options |= {"stanvars": stanvars, "chains": 2, "seed": 1, "refresh": 0}
    return fs.brm("y | vreal(age) ~ 1", data, family, **options)


@pytest.mark.parametrize(
    "backend", ["stanli", pytest.param("cmdstanpy", marks=pytest.mark.cmdstan)]
)
def test_return_in_while_gives_the_correct_posterior_and_log_lik(backend):
    fit = fit_banded_family(backend=backend)
    intercept = fit.as_draws_df()["b_Intercept"].to_numpy()
    assert intercept.std() == pytest.approx(0.1, rel=0.15)
    expected = stats.norm.logpdf(fit.data["y"].to_numpy(), intercept[:2, None])
    np.testing.assert_allclose(fit.log_lik(draw_ids=[1, 2]), expected)


@pytest.mark.parametrize(
    ("kind", "body", "compute_expected"),
    [
        ("real", "normal_lupdf(y | mu, 2)", lambda y, mu: stats.norm.logpdf(y, mu, 2)),
        ("real", "inner_lupdf(y | mu)", lambda y, mu: stats.cauchy.logpdf(y, mu, 2)),
        ("int", "poisson_log_lupmf(y | mu)", lambda y, mu: stats.poisson.logpmf(y, np.exp(mu))),
    ],
)
def test_log_lik_of_a_custom_family_keeps_its_constants(kind, body, compute_expected):
    code = f"""real inner_lpdf(real y, real mu) {{ return cauchy_lupdf(y | mu, 2); }}
    real outer_{"lpmf" if kind == "int" else "lpdf"}({kind} y, real mu) {{ return {body}; }}"""
    y, stanvars = np.array([0, 3, 4]), fs.stanvar(block="functions", scode=code)
    family = fs.custom_family("outer", type=kind)
    fit = fs.brm("y ~ 1", pd.DataFrame({"y": y}), family, stanvars=stanvars, empty=True)
    log_lik = fit.with_draws(pd.DataFrame({"b_Intercept": [0.7]})).log_lik()
    np.testing.assert_allclose(log_lik[0], compute_expected(y, 0.7))


def test_censored_custom_family_keeps_the_constants_of_its_observed_rows():
    code = """real shifted_lpdf(real y, real mu) { return normal_lupdf(y | mu, 2); }
    real shifted_lcdf(real y, real mu) { return normal_lcdf(y | mu, 2); }
    real shifted_lccdf(real y, real mu) { return normal_lccdf(y | mu, 2); }"""
    data = pd.DataFrame({"y": [0.5, 1.0, 2.0], "status": [0, 1, -1]})
    family, stanvars = fs.custom_family("shifted"), fs.stanvar(block="functions", scode=code)
    fit = fs.brm("y | cens(status) ~ 1", data, family, stanvars=stanvars, empty=True)
    log_lik = fit.with_draws(pd.DataFrame({"b_Intercept": [0.7]})).log_lik()
    normal = stats.norm(0.7, 2)
    np.testing.assert_allclose(log_lik[0], [normal.logpdf(0.5), normal.logsf(1), normal.logcdf(2)])
