"""Column names and levels may contain any text, without code injection or label collisions."""

import io
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib import pyplot

import formulastan as fs
from formulastan.cli import main
from formulastan.formula.syntax import Name, unparse
from tests.models import DATA

pytestmark = pytest.mark.filterwarnings("ignore::formulastan.FormulastanWarning")

SPECIAL_CHARACTERS = "\"'`\n*/ // {{ 7 * 7 }}<i>$\\q$ Жé,[%s]{0}"
KEYWORDS = """
    real int for data target N Y mu b in if T TRUE NA 1 आयु 球 self lp__ index weights pi C_1
""".split()
BASE_DATA = DATA["y x z w k few".split()][:72].assign(
    n=DATA.n + 1,
    w=DATA.w + 0.5,
    xm=DATA.x.mask(DATA.index < 3),
    f=np.resize([*"abbcc"], 72),
    two=np.resize([*"aab"], 72),
    g=np.resize([*"abcdefgh"], 72),
    half=np.resize([*"aaaabbbb"], 72),
    o=np.resize([*"abcdbcd"], 72),
)
FACTORS = "f two g half o".split()
MODELS = {
    "linear": (["y | weights(w) ~ x * f + log(z) + (x + two | g) + (1 | f:two)", "sigma ~ z"],),
    "curves": (["y ~ s(x, by = f, k = 3) + gp(z, by = two, k = 3)"],),
    "anisotropic": (["y ~ gp(w, n, k = 2, iso = FALSE)"],),
    "categorical": (["f ~ x + z"], "categorical"),
    "ordinal": (["o | thres(gr = two) ~ x + z"], "cumulative"),
    "groups": (["k | trials(n) ~ x + (1 | gr(g, by = half)) + (1 | mm(f, two))"], "binomial"),
    "special": (["y ~ mo(o) + me(x, w) + me(z, w)"],),
    "nonlinear": (["y ~ a * exp(x / 9) + z + two", "a ~ f"],),
    "imputed": (["y ~ mi(xm)", "xm | mi() ~ z"],),
}


# Functions that rename a column and a level. Levels keep their order. The names of "alike" collide
# under brms's name sanitization.
NAMING_SCHEMES = {
    "plain": (lambda index, name: name, str),
    "hostile": (
        lambda index, name: name + SPECIAL_CHARACTERS,
        lambda level: level + SPECIAL_CHARACTERS,
    ),
    "keywords": (lambda index, name: KEYWORDS[index], lambda level: f"{ord(level) - 97}real"),
    "alike": (lambda index, name: "v" + " " * index, lambda level: "v" + "?" * (ord(level) - 97)),
}


def build_renamed_arguments(model, naming):
    """Return the formula, data and (if any) family of `model` under the given naming scheme."""
    rename_column, rename_level = NAMING_SCHEMES[naming]
    names = {name: rename_column(index, name) for index, name in enumerate(BASE_DATA)}
    data = BASE_DATA.assign(**{name: BASE_DATA[name].map(rename_level) for name in FACTORS})
    data["o"] = pd.Categorical(data.o, ordered=True)
    texts, *family = MODELS[model]
    column_pattern = rf"\b({'|'.join(names)})\b(?!\(| =)"
    texts = [
        re.sub(column_pattern, lambda name: unparse(Name(names[name[0]])), text) for text in texts
    ]
    formula = fs.mvbf(*texts) if model == "imputed" else fs.bf(*texts, nl=model == "nonlinear")
    return formula, data.rename(columns=names), *family


def sample_fit(*arguments):
    fast_options = {"chains": 1, "iter": 12, "control": {"max_treedepth": 2}, "reformulate": False}
    return fs.brm(*arguments, seed=1, refresh=0, **fast_options)


@pytest.mark.parametrize("naming", ["hostile", "keywords", "alike"])
@pytest.mark.parametrize("model", MODELS)
def test_renaming_changes_only_labels(model, naming):
    if (model, naming) == ("imputed", "alike"):
        with pytest.raises(fs.FormulaError, match="unique, non-empty name"):
            build_renamed_arguments(model, naming)
        return
    baseline, renamed_fit = (
        fs.brm(*build_renamed_arguments(model, scheme), empty=True) for scheme in ("plain", naming)
    )
    assert renamed_fit.stancode() == baseline.stancode()
    expected, actual = baseline.standata(), renamed_fit.standata()
    assert all(np.array_equal(actual[name], expected[name]) for name in expected)
    labels = [label for output in renamed_fit.model.outputs for label in output.labels]
    assert len(set(labels)) == sum(len(output.labels) for output in baseline.model.outputs)
    rows = renamed_fit.prior_summary()[["class", "coef", "group", "resp", "dpar", "nlpar"]]
    assert len(rows.drop_duplicates()) == len(baseline.prior_summary())


@pytest.mark.parametrize("model", MODELS)
def test_post_processing_accepts_special_characters(model, tmp_path):
    formula, data, *family = build_renamed_arguments(model, "hostile")
    fit = sample_fit(formula, data, *family)
    names = fit.variables()[:12]
    hypotheses = fit.hypothesis([f"{unparse(Name(name))} > 0" for name in names], class_=None)
    assert np.array_equal(hypotheses.samples, fit.as_draws_df()[names])
    for result in (fit.summary(), hypotheses):
        assert "<i>" not in result._repr_html_() and "&lt;i&gt;" in result._repr_html_()
    fit.save(tmp_path / "fit")
    loaded = fs.load(tmp_path / "fit")
    assert loaded.variables() == fit.variables()
    baseline = sample_fit(*build_renamed_arguments(model, "plain"))
    expected = baseline.posterior_epred(build_renamed_arguments(model, "plain")[1][8:16], seed=1)
    assert np.allclose(loaded.posterior_epred(data[8:16], seed=1), expected)


def test_plots_show_names_as_text():
    fit = sample_fit(*build_renamed_arguments("categorical", "hostile"))
    curves = fit.conditional_effects(resolution=3, categorical=True)
    for figure in (curves.plot(), fit.mcmc_plot(), fit.pp_check(type="bars")):
        with pyplot.rc_context({"svg.fonttype": "none"}):
            figure.savefig(svg := io.StringIO(), format="svg")
        assert "<i>" in "".join(ElementTree.fromstring(svg.getvalue()).itertext())
    pyplot.close("all")


def test_cli_accepts_special_characters(tmp_path):
    formula, data, family = build_renamed_arguments("categorical", "hostile")
    data.to_csv(file := str(tmp_path / "data.csv"), index=False)
    text, saved = f"{unparse(formula.lhs)} ~ {unparse(formula.dpars['mu'])}", str(tmp_path / "fit")
    arguments = ["fit", text, file, "--family", family, "--chains=1", "--iter=20", "-o", saved]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    table = pd.read_csv(io.StringIO(CliRunner().invoke(main, ["predict", saved, file]).stdout))
    assert len(table) == len(data) and any(f"b{SPECIAL_CHARACTERS}" in name for name in table)


def test_colliding_category_names_get_index_suffix():
    data = BASE_DATA.assign(
        type=pd.Categorical.from_codes(np.arange(72) % 4, ["0", "A-", "A+", "$"])
    )
    prior = fs.set_prior("normal(0, 1)", dpar="muA.3")
    fit = fs.brm(fs.bf("type ~ 1", "muA.3 ~ x"), data, "categorical", prior, empty=True)
    assert set(fit.prior_summary().dpar) == {"muA.2", "muA.3", "mu.4"}
    assert fit.prior_summary().query("coef == 'x'").dpar.tolist() == ["muA.3"]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ (1 | `f:g`) + (0 + x | f:g)", "Two groups would be named 'f:g'"),
        ("y ~ (1 | mm(a_b:c, a:b_c))", "would have one name"),
        ("y ~ mo(few) + mofew", "Two parameters would be named"),
        (fs.bf("y ~ sigma_x", "sigma ~ x"), "Two parameters would be named b_sigma_x"),
    ],
)
def test_unresolvable_name_collision_raises(formula, message):
    extra_columns = {
        "f:g": BASE_DATA.two,
        "mofew": BASE_DATA.z,
        "sigma_x": BASE_DATA.z,
        "a": "a",
        "c": BASE_DATA.two,
    }
    data = BASE_DATA.assign(**extra_columns, a_b="a_b", b_c="b_" + BASE_DATA.two)
    with pytest.raises(fs.FormulastanError, match=message):
        fs.stancode(formula, data)


def test_colliding_level_names_get_distinct_labels():
    fit = sample_fit("y ~ (1 | two)", BASE_DATA.replace({"two": {"a": "a b", "b": "a.b"}}))
    assert {"r_two[a.b,Intercept]", "r_two[a.b.1,Intercept]"} <= set(fit.variables())


def test_missing_level_differs_from_level_named_unknown():
    fit = sample_fit("y ~ (1 | g)", BASE_DATA.replace({"g": {"a": "(unknown)"}}))
    rows = {"g": ["(unknown)", None]}
    known, missing = fit.posterior_epred(rows, allow_new_levels=True, seed=1).T
    assert not np.allclose(known, missing)


def test_a_name_with_combining_marks_needs_no_backticks():
    fit = sample_fit("y ~ आयु * x", BASE_DATA.rename(columns={"z": "आयु"}))
    assert np.array_equal(fit.hypothesis("आयु:x > 0").samples.H1, fit.as_draws_df()["b_आयु:x"])


def test_predictor_with_reserved_column_name_raises():
    fit = sample_fit("y ~ se__", BASE_DATA.rename(columns={"x": "se__"}))
    with pytest.raises(fs.ArgumentError, match="'se__' is reserved"):
        fit.conditional_effects()
