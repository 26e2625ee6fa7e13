"""The `formulastan` command."""

import csv
import io
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import formulastan as fs
from formulastan.cli import main
from formulastan.cli.csv_output import format_csv

FAST_OPTIONS = ["--chains", "1", "--iter", "100", "--seed", "1"]
FORMULA = "y ~ x + (1 | g)"
rng = np.random.default_rng(1)
DATA = pd.DataFrame({"y": rng.normal(size=24), "x": rng.normal(size=24)})
DATA["g"] = ["01", "a", "b", "c"] * 5 + ["01", "a", "b", "1,234"]


def run_command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DATA.to_csv("data.csv", sep=";", decimal=",")
    return tmp_path


@pytest.fixture(scope="module")
def fit_path(tmp_path_factory):
    with pytest.warns(fs.FormulastanWarning):
        fit = fs.brm(FORMULA, DATA, chains=1, iter=100, seed=1, refresh=0)
    fit.save(path := tmp_path_factory.mktemp("fits") / "saved.fit")
    return path


@pytest.fixture
def forbid_sampling(monkeypatch):
    def fail_on_sampling(*_):
        pytest.fail("The sampler was called.")

    monkeypatch.setattr("formulastan.refits.execution.sample_fits", fail_on_sampling)


def test_fit_matches_brm_and_keeps_an_existing_file(directory, fit_path):
    (directory / "data.fit").write_text("mine")
    result = run_command("fit", FORMULA, "data.csv", *FAST_OPTIONS)
    assert result.exit_code == 0
    assert (
        result.stdout
        == f"{fs.load(fit_path).summary()}\n"
        == run_command("summary", "data-2.fit").stdout
    )
    assert (directory / "data.fit").read_text() == "mine"
    *warnings, last_line = result.stderr.splitlines()
    assert warnings
    assert all(line.startswith("Warning: ") for line in warnings)
    assert last_line == "Saved the fit as data-2.fit"


def test_overwrite_replaces_a_fit(directory, fit_path):
    (directory / "old.fit").write_bytes(fit_path.read_bytes())
    run_command(
        "fit",
        "y ~ 1",
        "data.csv",
        "-o",
        "old.fit",
        "--overwrite",
        "--adapt-delta",
        0.9,
        *FAST_OPTIONS,
    )
    assert "b_x" not in fs.load("old.fit").variables()
    assert fs.load("old.fit").settings.control.adapt_delta == 0.9


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["y ~ x", "data.csv", "-o", "data.csv"], "already exists"),
        (["y ~ x", "data.csv", "-o", "data.csv", "--overwrite"], "not a saved fit"),
        (["y ~ x", "data.csv", "-o", "nowhere/a.fit"], "Cannot write"),
        (["y ~ x", "absent.csv"], "No such file"),
        (["y ~ X", "data.csv"], "Did you mean 'x'?"),
        (["y ~ (x", "data.csv"], "^"),
        (["y ~ x", "data.csv", "--family", "gausian"], "Did you mean 'gaussian'?"),
        (["y ~ x", "data.csv", "--prior", "normal(0, 1), coef = z"], "'z'"),
        (["y ~ x", "data.csv", "--chains", "0"], "chains must be"),
        (["y ~ x", "data.csv", "--decimal", "."], "set --decimal"),
    ],
)
def test_invalid_input_is_reported_before_sampling(directory, forbid_sampling, arguments, message):
    original_content = (directory / "data.csv").read_bytes()
    result = run_command("fit", *arguments)
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr
    assert [file.read_bytes() for file in directory.iterdir()] == [original_content]


def test_keyboard_interrupt_exits_with_130(monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("formulastan.refits.execution.sample_fits", raise_interrupt)
    assert run_command("fit", "y ~ x", "data.csv").exit_code == 130


def test_stancode_matches_the_library(fit_path):
    priors = [fs.prior("normal(0, 3)"), fs.prior("cauchy(0, 2)", "Intercept", dpar="sigma")]
    expected = fs.stancode(fs.bf("y ~ x", "sigma ~ x"), DATA, fs.gaussian("log"), priors)
    options = ["--family", "gaussian(log)", "--prior", "normal(0, 3)"]
    options += ["--prior", "prior(cauchy(0, 2), class = Intercept, dpar = sigma)"]
    for formulas in (["y ~ x", "--formula", "sigma ~ x"], ["bf(y ~ x, sigma ~ x)"]):
        assert run_command("stancode", *formulas, "data.csv", *options).stdout == expected
    assert run_command("stancode", fit_path).stdout == fs.load(fit_path).stancode()
    assert run_command("stancode", "y ~ x").exit_code == 2


@pytest.mark.parametrize(("flags", "method"), [([], "predict"), (["--mean"], "fitted")])
def test_predict_keeps_text_columns_as_text(directory, fit_path, flags, method):
    (directory / "new.csv").write_text("x,g\n0.5,01\n")
    result = run_command("predict", fit_path, "new.csv", "--seed", 2, "--prob", 0.8, *flags)
    table = pd.read_csv(io.StringIO(result.stdout), index_col="row")
    expected = getattr(fs.load(fit_path), method)(
        {"x": [0.5], "g": ["01"]}, probs=[0.1, 0.9], seed=2
    )
    pd.testing.assert_frame_equal(table, expected.set_axis(pd.Index([1], name="row")))


def test_predict_accepts_a_known_level_that_looks_like_an_ambiguous_number(directory, fit_path):
    (directory / "new.csv").write_text('x,g\n0.5,"1,234"\n')
    result = run_command("predict", fit_path, "new.csv")
    assert (result.exit_code, len(result.stdout.splitlines())) == (0, 2)


def test_overwrite_keeps_a_fit_that_was_not_named(directory, fit_path):
    (directory / "data.fit").write_bytes(fit_path.read_bytes())
    result = run_command("fit", "y ~ 1", "data.csv", "--overwrite", *FAST_OPTIONS)
    assert "Kept the previous fit as data-2.fit" in result.stderr
    assert (directory / "data-2.fit").read_bytes() == fit_path.read_bytes()
    assert "b_x" not in fs.load("data.fit").variables()


def test_predict_escapes_row_names_that_are_formulas(directory, fit_path):
    names = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\uff1d1", "-1.5", "a-b"]
    pd.DataFrame({"x": -9.0, "g": "a"}, names).to_csv("new.csv")
    rows = list(csv.reader(run_command("predict", fit_path, "new.csv").stdout.splitlines()))[1:]
    assert [row[0] for row in rows] == [f"'{name}" for name in names[:5]] + names[5:]
    assert min(float(row[3]) for row in rows) < 0


def test_csv_output_escapes_headers_and_labels_but_not_numbers():
    index = pd.MultiIndex.from_arrays([pd.Categorical([" =a"]), [-1]], names=["=g", None])
    table = pd.DataFrame({"@x": [-0.5], "label": ["-b"]}, index)
    assert format_csv(table) == "'=g,row,'@x,label\n' =a,-1,-0.5,'-b\n"
    assert format_csv(pd.DataFrame({"x": [-1]}, ["a;=1"])) == '"row","x"\n"a;=1",-1\n'


def test_port_reports_unported_statements(directory):
    (directory / "model.R").write_text("fit <- brm(y ~ x, d)\nmystery(fit)\n")
    result = run_command("port", "model.R")
    assert result.exit_code == 0
    assert "# NOT PORTED" in result.stdout
    compile(result.stdout, "model.py", "exec")
    assert result.stderr.startswith("Line 2: ")
    assert result.stderr.endswith("1 statement was not ported.\n")


def test_run_passes_data_to_the_script(directory, fit_path):
    script = f"fit <- brm({FORMULA}, d, chains = 1, iter = 100, seed = 1)\nsummary(fit)\n"
    (directory / "model.R").write_text(script)
    result = run_command("run", "model.R", "--data", "d=data.csv")
    assert (result.exit_code, result.stdout) == (0, f"{fs.load(fit_path).summary()}\n")


@pytest.mark.parametrize(
    ("arguments", "exit_code", "message"),
    [
        (["run", "model.R"], 1, "'d'"),
        (["run", "model.R", "--data", "data.csv"], 2, "NAME=FILE"),
        (["run", "absent.R"], 1, "absent.R"),
        (["port", "absent.R"], 1, "absent.R"),
    ],
)
def test_invalid_script_is_rejected_before_sampling(
    directory, forbid_sampling, arguments, exit_code, message
):
    (directory / "model.R").write_text("fit <- brm(y ~ x, d)\n")
    result = run_command(*arguments)
    assert result.exit_code == exit_code
    assert message in result.stderr


def test_closed_pipe_prints_no_error(fit_path):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as closed_pipe:
        result = run_python("-m", "formulastan", "summary", fit_path, stdout=closed_pipe)
    assert (result.returncode, result.stderr) == (1, "")


def test_help_does_not_import_numpy():
    result = run_python(
        "-X", "importtime", "-m", "formulastan", "fit", "-h", stdout=subprocess.PIPE
    )
    assert "--family" in result.stdout
    assert "click" in result.stderr
    assert "numpy" not in result.stderr


def test_run_r_and_fit_import_no_more_packages_than_brm(directory):
    script = f"""
import sys, formulastan as fs

def list_packages():
    names = (name.split(".") for name in sys.modules)
    return {{".".join(name[: 1 + (name[0] == "scipy")]) for name in names}}

data = {{"y": [1.0, 3.0, 2.5, 4.0], "x": [1, 2, 3, 4]}}
repr(fs.brm("y ~ x", data, chains=1, iter=100))
expected = list_packages() | sys.stdlib_module_names | {{"click"}}
fs.run_r("brm(y ~ x, d, chains = 1, iter = 100)", {{"d": data}})
from formulastan.cli import main
arguments = ["fit", "y ~ x", "data.csv", "--prior", "normal(0, 1)", *{FAST_OPTIONS}]
main(arguments, standalone_mode=False)
print("More:", sorted(list_packages() - expected))
"""
    assert run_python("-c", script, stdout=subprocess.PIPE).stdout.splitlines()[-1] == "More: []"


def run_python(*arguments, stdout):
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=env, stdout=stdout, stderr=subprocess.PIPE, text=True)


def test_nonlinear_stancode_matches_the_library(directory):
    data = pd.DataFrame({"y": [1.0, 2.0, 4.0], "x": [0.0, 1.0, 2.0]})
    data.to_csv("curve.csv", index=False)
    options = ["--formula", "a ~ 1", "--family", "gamma(log)", "--prior", "normal(0, 2), nlpar=a"]
    result = run_command("stancode", "y ~ a * x", "curve.csv", "--nl", *options)
    formula, prior = fs.bf("y ~ a * x", "a ~ 1", nl=True), fs.set_prior("normal(0, 2)", nlpar="a")
    assert result.stdout == fs.stancode(formula, data, fs.Gamma("log"), prior)


def test_multivariate_families_and_header(directory):
    pd.DataFrame({"y": [1.5, 2.0, 4.0, 3.0], "k": [0, 1, 2, 2]}).to_csv("two.csv", index=False)
    families = ["--family", "gaussian", "--family", "poisson"]
    run_command("fit", "mvbind(y, k) ~ 1", "two.csv", *families, "--chains", "1", "--iter", "100")
    assert "poisson" in run_command("stancode", "two.fit").stdout
    header, first_row = run_command("predict", "two.fit").stdout.splitlines()[:2]
    assert (header.split(",")[1::4], first_row[:2]) == (["Estimate.y", "Estimate.k"], "1,")
    assert run_command("predict", "two.fit", "--resp", "k").stdout.startswith("row,Estimate,")


def test_document_respects_knitr_eval_options(directory):
    chunks = "```{r}\n1\n```\n> ```{r, eval = TRUE}\n> 2\n> ```\n```{r}\n#| eval: true\n3\n```\n"
    (directory / "a.qmd").write_text(f"---\nexecute:\n  eval: false\n---\n{chunks}")
    assert run_command("run", "a.qmd").stdout.split() == ["2", "3"]
    (directory / "b.Rmd").write_text(f"{chunks}```{{r, eval = !file.exists('a')}}\n4\n```")
    assert "Line 11: An `eval` option decides" in run_command("port", "b.Rmd").stderr
