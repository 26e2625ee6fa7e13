"""The docs' table of brms functions matches the package. `--update-golden` rewrites it."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import formulastan as fs
from formulastan.port.brms_exports import BRMS_EXPORTS
from formulastan.port.script import translate_script

PAGE = Path(__file__).parent.parent / "docs" / "from-brms.md"
HEADING = "| Here | brms's functions |\n|---|---|\n"

RNG = np.random.default_rng(1)
DATA = pd.DataFrame({name: RNG.uniform(1, 2, 24) for name in "yxzw"}).assign(
    g=[*"abcd"] * 6,
    h=[*"bcda"] * 6,
    t=np.repeat(range(1, 7), 4),
    k=[1, 2, 3] * 8,
    n=5,
    yes=[True, True, False] * 8,
    id=range(24),
)
RING = np.roll(np.eye(24), 1, axis=0) + np.roll(np.eye(24), -1, axis=0)

# For each function that appears inside a model: `brm` arguments, in R, that use it.
TERM_EXAMPLES = {
    **{name: f"y ~ {name}(x)" for name in ("s", "gp")},
    **{name: f"y ~ {name}(time = t, gr = g)" for name in ("ar", "ma", "arma", "cosy", "unstr")},
    **{name: f"k ~ {name}(x), family = sratio()" for name in ("cs", "cse")},
    "t2": "y ~ t2(x, z, k = 3)",
    "mo": "y ~ mo(k)",
    "me": "y ~ me(x, z)",
    "mi": "bf(y ~ mi(x)) + bf(x | mi() ~ 1) + set_rescor(FALSE)",
    "gr": "y ~ (1 | gr(g))",
    "mm": "y ~ (1 | mm(g, h))",
    "mmc": "y ~ (mmc(x, z) | mm(g, h))",
    "mvbind": "bf(mvbind(y, z) ~ x) + set_rescor(FALSE)",
    "car": "y ~ car(W, gr = g), data2 = list(W = neighbours)",
    "sar": "y ~ sar(W), data2 = list(W = ring)",
    "fcor": "y ~ fcor(V), data2 = list(V = covariance)",
}
ADDITION_EXAMPLES = {
    "bhaz": "y | bhaz(df = 5) ~ x, family = cox()",
    "cat": "k | cat(3) ~ x, family = cumulative()",
    "cens": "y | cens(yes) ~ x",
    "dec": "y | dec(yes) ~ x, family = wiener()",
    "index": "bf(y ~ mi(x, idx = id)) + bf(x | mi() + index(id) ~ 1) + set_rescor(FALSE)",
    "mi": "y | mi() ~ x",
    "rate": "k | rate(n) ~ x, family = poisson()",
    "se": "y | se(z) ~ x",
    "subset": "bf(y | subset(yes) ~ x) + bf(z ~ x) + set_rescor(FALSE)",
    "thres": "k | thres(2) ~ x, family = cumulative()",
    "trials": "k | trials(n) ~ x, family = binomial()",
    "trunc": "y | trunc(lb = 0) ~ x",
    "weights": "y | weights(w) ~ x",
    **{
        name: f"y | {name}(n) ~ x, family = custom_family('own', vars = '{name}1[n]'), stanvars = "
        f"stanvar(scode = 'real own_lpdf(real y, real mu, {kind} n) {{ return -square(y - mu); }}',"
        " block = 'functions')"
        for name, kind in [("vint", "int"), ("vreal", "real")]
    },
}
PRIOR_EXAMPLES = {
    name: f"y ~ x + z, prior = prior({name}({argument}))"
    for name, argument in {"constant": 1, "horseshoe": 1, "lasso": 1, "R2D2": 0.5}.items()
}
# Functions with a different name in Python: {Python equivalent: {R name: example arguments}}.
RENAMED_FUNCTIONS = {
    "`bf`": {"brmsformula": "y ~ x"},
    "`mvbf`": {"mvbrmsformula": "a, b"},
    "`set_prior`": {"prior_": "~ normal(0, 1)", "prior_string": "text"},
    "`stancode`": {"make_stancode": "fit"},
    "`standata`": {"make_standata": "fit"},
    "`Fit.conditional_effects`": {"marginal_effects": "fit"},
    "`Fit.conditional_smooths`": {"marginal_smooths": "fit"},
    "`Fit.mcmc_plot`": {"stanplot": "fit"},
    "`Fit.prior_draws`": {"prior_samples": "fit"},
    "`Fit.variables`": {"parnames": "fit"},
    "`Fit.ndraws`": {"nsamples": "fit"},
    "`Fit.posterior_epred`": {"pp_expect": "fit"},
    "`Fit.loo`": {"LOO": "fit"},
    "`Fit.waic`": {"WAIC": "fit"},
    "`Fit.as_draws_df`": {"posterior_samples": "fit", "as_draws_matrix": "fit"},
    "An empty list": {"empty_prior": ""},
    "`brm`, which checks its priors": {"validate_prior": "p, f, d"},
    "The same name in `formulastan.port.r`": {"inv_logit_scaled": "x", "logit_scaled": "x"},
}
LEGACY_AUTOCOR_EXAMPLES = {
    **{f"cor_{name}": f"cor_{name}(~ t | g)" for name in ("ar", "ma", "cosy")},
    **{f"cor_{name}": f"cor_{name}(neighbours, ~ 1 | g)" for name in ("car", "icar")},
    **{f"cor_{name}": f"cor_{name}(ring)" for name in ("sar", "lagsar", "errorsar")},
    "cor_arma": "cor_arma(~ t | g, 1, 1)",
    "cor_fixed": "cor_fixed(covariance)",
}


def is_accepted_by_brm(arguments):
    adjacency = pd.DataFrame(1 - np.eye(4), index=[*"abcd"], columns=[*"abcd"])
    environment = {"d": DATA, "ring": RING, "covariance": np.eye(24), "neighbours": adjacency}
    try:
        with warnings.catch_warnings(action="ignore"):
            fs.run_r(f"fit <- brm({arguments}, data = d, empty = TRUE)", environment)
    except fs.FormulastanError:
        return False
    return True


def describe_equivalent(name):
    if hasattr(fs.Fit, name):
        return "A method of `Fit`, and a function" if name in dir(fs) else "A method of `Fit`"
    if name in dir(fs):
        return "A function of the same name"
    if name in TERM_EXAMPLES and is_accepted_by_brm(TERM_EXAMPLES[name]):
        return "A term in a formula"
    if name.startswith("resp_") and is_accepted_by_brm(
        ADDITION_EXAMPLES[name.removeprefix("resp_")]
    ):
        return "An addition term, without the `resp_`"
    if name in PRIOR_EXAMPLES and is_accepted_by_brm(PRIOR_EXAMPLES[name]):
        return "Text in a prior"
    if name in LEGACY_AUTOCOR_EXAMPLES and is_accepted_by_brm(
        f"y ~ x, autocor = {LEGACY_AUTOCOR_EXAMPLES[name]}"
    ):
        return "The formula term that replaced it"
    for equivalent, examples in RENAMED_FUNCTIONS.items():
        if name in examples and not translate_script(f"{name}({examples[name]})").not_ported:
            return equivalent
    return "**Missing**"


def test_docs_table_lists_equivalent_of_each_brms_function(request):
    rows = {}
    for name in sorted(BRMS_EXPORTS, key=str.lower):
        rows.setdefault(describe_equivalent(name), []).append(f"`{name}`")
    order = sorted(
        rows,
        key=lambda equivalent: (
            equivalent == "**Missing**",
            equivalent.startswith("`"),
            equivalent,
        ),
    )
    table = "".join(f"| {equivalent} | {', '.join(rows[equivalent])} |\n" for equivalent in order)
    text, _, documented_table = PAGE.read_text(encoding="utf-8").partition(HEADING)
    if request.config.getoption("--update-golden"):
        PAGE.write_text(text + HEADING + table, encoding="utf-8", newline="\n")
    else:
        assert documented_table == table


@pytest.mark.parametrize("name", ["loo_subsample", "posterior_smooths"])
def test_unsupported_method_raises_with_its_name(name):
    fit = fs.brm("y ~ x", DATA, empty=True)
    assert not hasattr(fit, name)
    with pytest.raises(fs.UnsupportedError, match=name):
        getattr(fit, name)
