"""Translation of R scripts to Python: the generated code and its behavior."""

import ast
import random
from pathlib import Path
from textwrap import dedent

import numpy as np
import pandas as pd
import pytest

import formulastan as fs
from formulastan import port_r, run_r
from formulastan.formula.parser import parse, parse_script
from formulastan.formula.syntax import unparse
from formulastan.port import port_file, run_file
from formulastan.port.brms_exports import BRMS_EXPORTS, FAMILY_FUNCTIONS
from formulastan.port.rules import RULES
from formulastan.port.script import translate_script
from formulastan.refits import execution
from tests.golden_files import GOLDEN_DIRECTORY, assert_matches_golden

RNG = np.random.default_rng(1)
DATA = pd.DataFrame({"y": RNG.normal(size=40), "x": RNG.normal(size=40), "g": [*"abcd"] * 10})
SHORT_RUN = "chains = 1, iter = 200, refresh = 0"

pytestmark = pytest.mark.filterwarnings("ignore::formulastan.FormulastanWarning")


def translate_statements(script):
    """Translate `script` to one line per statement, without imports or comments."""
    port = translate_script(script)
    assert port.not_ported == []
    body = ast.parse(port.code).body[1:]
    return "\n".join(
        ast.unparse(statement)
        for statement in body
        if not isinstance(statement, ast.Import | ast.ImportFrom)
    )


def test_translation_matches_golden_file(request):
    assert_matches_golden(port_file(GOLDEN_DIRECTORY / "script.R").code, "script.py.txt", request)


@pytest.mark.parametrize(
    ("r_code", "expected"),
    [
        ("brm(data = d, y ~ x, poisson, p)", "brm('y ~ x', data=d, family=poisson(), prior=p)"),
        ("brm(y ~ x, d, chain = 2L, it = 1e3,)", "brm('y ~ x', data=d, chains=2, iter=1000)"),
        ("d %>% brm(y ~ ., data = .)", "brm('y ~ .', data=d)"),
        ("d |> brms::brm(y ~ x, data = _)", "brm('y ~ x', data=d)"),
        ("brm(f, pkg::d, inits = 0)", "brm(f, data=d, init=0)"),
        ("brm(f, d, adapt_delta = .9)", "brm(f, data=d, control={'adapt_delta': 0.9})"),
        ("brm(f, d, save_model = 'm.stan')", "r.save_model(brm(f, data=d), 'm.stan')"),
        ("brm(f, ..., opencl = opencl(0), verbose = T)", "brm(f, **dots)"),
        ("categorical('logit', 'a')", "categorical('logit', refcat='a')"),
        ("binomial(link = probit)", "binomial('probit')"),
        (
            "prior(normal(0, tau), b, x:z, lb = -1)",
            "set_prior('normal(0, tau)', class_='b', coef='x:z', lb=-1)",
        ),
        ("prior(normal(0.12345678901234567, 1))", "set_prior('normal(0.12345678901234567, 1)')"),
        ("prior_(~normal(0, 1), class = ~sd)", "set_prior('normal(0, 1)', class_='sd')"),
        ("set_prior(horseshoe(df = k))", "set_prior(f'horseshoe(df = {r.deparse(k)})')"),
        ("y ~ s(x, k = k, by = k)", "f'y ~ s(x, k = {r.deparse(k)}, by = k)'"),
        ("as.formula(paste0('y ~ ', 'x'))", "'y ~ x'"),
        ("cor_arma(~ t | g, 1)", "'~arma(time = t, gr = g, p = 1, q = 0)'"),
        ("update(fit, y ~ x)", "fit.update('y ~ x')"),
        ("update(brm(y ~ 1, d), y ~ x)", "brm('y ~ 1', data=d).update('y ~ x')"),
        ("fixef(fit)[2]", "r.index(r.as_vector(fit.fixef()), 2)"),
        ("VarCorr(fit)$res", "r.member(fit.VarCorr(), 'res')"),
        ("spread_draws(fit, `b_x:z`)", "fit.spread_draws('b_x:z')"),
        (
            "spread_draws(fit, `r_a:b`[level, ])",
            "r.group_by(fit.spread_draws('r_a:b[level, ]'), 'level')",
        ),
        ("make_stancode(fit)", "stancode(fit)"),
        ("fitted(fit, d, NA, nsamples = 5)", "fit.fitted(newdata=d, re_formula='~0', ndraws=5)"),
        ("marginal_effects(fit, 'x')", "fit.conditional_effects('x')"),
        ("stanplot(fit, '^b_')", "fit.mcmc_plot(variable='^b_', regex=True)"),
        ("d %>% add_epred_draws(fit)", "r.group_by_row(fit.epred_draws(newdata=d))"),
        ("brm(f, d, file = 'fits/a.RDS')", "brm(f, data=d, file='fits/a.zip')"),
        ("pp_check(fit) + theme_bw() + theme(text = element_text(size = 9))", "fit.pp_check()"),
        ("brm(f, d, file = 'a')", "brm(f, data=d, file='a')"),
        ("as.tibble(brm(f, d))", "r.posterior_samples(brm(f, data=d))"),
        (
            "LOO(a, b, compare = TRUE)",
            "loo_compare(a, b, criterion='loo', model_names=['a', 'b'])",
        ),
        ("-2^2 - (a - b) / 2", "-2 ** 2 - r.subtract(a, b) / 2"),
        ("list(lambda, a.b, a_b, `2 x`)", "[lambda_, a_b_, a_b, _2_x]"),
    ],
)
def test_expression_translation(r_code, expected):
    assert translate_statements(f"v <- {r_code}") == f"v = {expected}"


def test_deprecated_arguments_are_converted():
    code = translate_statements("v <- brm(f, d, autocor = cor_icar(W, ~ 1 | g), save_all_pars = T)")
    assert code == (
        "v = brm(f, data=d, autocor='~car(M, type = \"icar\", gr = g)', "
        "save_pars=save_pars(all=True), data2={'M': W})"
    )


def test_omitted_statements_get_a_comment():
    script = "knitr::opts_chunk$set(echo = F)\nsuppressMessages(library(a))\noptions(digits = 2)"
    assert port_r(script).count("# Not needed in Python: ") == 3


def test_formula_update_keeps_family():
    formula = run_r("f <- update(bf(y ~ x, family = poisson), . ~ . + z)")["f"]
    assert (repr(formula), formula.family.name) == ("y ~ x + z", "poisson")


@pytest.mark.parametrize(
    ("value", "declaration"),
    [
        ("5", "real a;"),
        ("5L", "int a;"),
        ("k * 2L", "real a;"),
        ("as.integer(k) + 1L", "int a;"),
        ("c(1, 2)", "vector[2] a;"),
        ("1:2", "array[2] int a;"),
    ],
)
def test_stanvar_declaration_follows_r_type(value, declaration):
    assert repr(run_r(f"k <- 2; a <- {value}; v <- stanvar(a)")["v"]) == f"data: {declaration}"


def test_priors_support_row_indexing():
    priors = "p <- c(prior(normal(0, 1)), prior(lkj(2), class = cor), prior(normal(0, 2), sd))"
    variables = run_r(f"{priors}; a <- p[p$class != 'cor', ]; b <- p[-2, ]")
    assert variables["a"] == variables["b"] == variables["p"][0] + variables["p"][2]


def test_random_numbers_are_reproducible_and_use_r_parameterization():
    script = """set.seed(1); n <- 4000; s <- replicate(2, runif(1), simplify = FALSE)
    d <- tibble(a = rnorm(n, 3, 2), b = runif(n, 1, 3), k = rpois(n, 4), m = rbinom(n, 10, 0.2))"""
    first, second = run_r(script), run_r(script)
    assert first["d"].equals(second["d"])
    assert first["s"][0] != first["s"][1]
    assert first["d"].mean().tolist() == pytest.approx([3, 2, 4, 2], rel=0.05)
    assert first["d"].var().tolist() == pytest.approx([4, 1 / 3, 4, 1.6], rel=0.1)


def test_legacy_syntax_generates_the_same_stan_code():
    def build_fit(intercept, space):
        priors = f"prior(normal(0, 1), coef = {intercept}) + set_prior('lkj{space}(2)', 'cor')"
        fit = f"brm(y ~ 0 + {intercept} + x + (x | g), d, prior = {priors}, empty = TRUE)"
        return run_r(f"fits <- list(); fits$a <- {fit}", {"d": DATA})["fits"]["a"]

    legacy, current = build_fit("intercept", " "), build_fit("Intercept", "")
    assert legacy.stancode().lower() == current.stancode().lower()
    assert "intercept" in set(fs.default_prior(legacy).coef)


def test_zero_chains_defers_sampling_to_update():
    script = f"model <- brm(y ~ x, d, chains = 0); fit <- update(model, {SHORT_RUN})"
    assert run_r(script, {"d": DATA})["fit"].ndraws() == 100


def test_chunk_that_includes_a_file_is_reported(tmp_path):
    (file := tmp_path / "a.qmd").write_text("```{r, child='b.Rmd'}\n```\n```{r}\n#| file: c.R\n```")
    assert [line for line, _ in port_file(file).not_ported] == [2, 5]


def test_replicate_builds_list_of_initial_values():
    assert run_r("s <- replicate(2, list(b = 1), simplify = FALSE)")["s"] == [{"b": 1}] * 2


def test_contrasts_option_sets_default_that_update_keeps():
    script = """options(contrasts = c("contr.sum", "contr.helmert"))
    d <- mutate(d, h = x > 0, o = ordered(rep(1:2, each = 20)), k = factor(y > 0))
    contrasts(d$k) <- contr.treatment
    fit <- brm(y ~ g + h + o + k, d, empty = TRUE)"""
    fit = run_r(script, {"d": DATA})["fit"]
    for model in (fit, fit.update(". ~ . + 1", empty=True)):
        assert set(fs.default_prior(model).coef) == {"", "g1", "g2", "g3", "h1", "o1", "kTRUE"}


def test_numeric_lists_are_converted_to_vectors():
    result = run_r("a <- k * 2; b <- d$x + 1", {"k": [1, 2], "d": {"x": [3, 4]}})
    assert (list(result["a"]), list(result["b"])) == ([2, 4], [4, 5])


def test_variable_may_shadow_an_import():
    script = "bf <- bf(y ~ x); r <- c(1, 2) * 2; np <- exp(0); print <- 1; print(r); r[2] -> a.b"
    result = run_r(script)
    assert (result["a.b"], result["np"], repr(result["bf"])) == (4, 1, "y ~ x")


@pytest.mark.parametrize(
    ("r_code", "reason"),
    [
        ("system('ls')", "'system' is not a known function"),
        ("for (i in 1:2) x <- i", "A loop"),
        ("brm(y ~ x, d, priors = p)", "'priors' of brm() is not supported. Did you mean 'prior'?"),
        ("brm(y ~ x, d, s = 1)", "'s' is ambiguous"),
        ("fitted(fit, ndarws = 2)", "'ndarws' of fitted()"),
        ("theme_black()", "brms's theme_black() is not supported"),
        ("set.seed(1); rnorm(1, seed = 2)", "takes no seed"),
        ("loo(a, b, compare = FALSE)", "compare = FALSE"),
        ("spread_draws(fit, r_g[g, term] | term)", "wide format"),
        ("median_qi(d, x, na.rm = TRUE)", "'na.rm' of median_qi()"),
        ("data_grid(d, x, .model = fit)", "only for named columns"),
        ("pp_check(fit) + xlim(0, 1)", "'xlim' is not a known"),
        ("pivot_longer(d, x, names_sep = '_')", "'names_sep' of pivot_longer()"),
        ("fit@sim", "The operator @"),
        ("summary(read.csv('a'))", "only for a fit"),
        ("read.csv('a', header = FALSE)", "without a header"),
        ("p <- get_prior(y ~ x, d); p$prior[1] <- 'normal(0, 1)'", "not in brms's order"),
        ("scale <- function(x) 1; scale(2)", "user-defined function"),
        ("options(contrasts = mine()); brm(y ~ g, d)", "sets contrasts"),
        ("contrasts(d$g) <- contr.sum; d <- mutate(d, g = as.factor(g))", "A copy of a factor"),
        ("p <- prior(lkj(2), class = L); p$class", "reports both as cor"),
    ],
)
def test_unported_statement_is_commented_out_with_reason(r_code, reason):
    port = translate_script(f"# first\n{r_code}")
    line, actual_reason = port.not_ported[-1]
    assert (line, reason in actual_reason) == (2, True), actual_reason
    assert port.code.count("# NOT PORTED: ") == len(port.not_ported)
    assert f"# {r_code.split('; ')[-1]}\n" in port.code


@pytest.mark.parametrize(
    "change", ["d <- clean(d)", "d$x <- clean(1)", "if (a) d <- e", "for (d in all) 1", "d %<>% f"]
)
def test_unported_assignment_deletes_stale_variable(change):
    with pytest.raises(NameError, match="'d'"):
        exec(port_r(f"d <- e\n{change}\nn <- nrow(d)"), {"e": DATA})


@pytest.mark.parametrize(
    ("later_code", "message"),
    [
        ("ggplot(d)\nlm(y ~ x)", r"'ggplot' is not a known.*line 2.*Line 3: 'lm'"),
        ("brm(y ~ x, other)", r"'other' is not a known name.*line 2"),
        ("summary(fit)\nbrm(y ~ z, d)", r"Line 3: The data has no column 'z'"),
        ("e <- read.csv('no such file')", r"Cannot read.*line 2"),
    ],
)
def test_error_in_later_statement_is_raised_before_sampling(later_code, message, monkeypatch):
    monkeypatch.setattr(execution, "sample_fits", lambda *_: pytest.fail("Sampling started."))
    with pytest.raises(fs.FormulastanError, match=f"(?s){message}"):
        run_r(f"fit <- brm(y ~ x, d)\n{later_code}", {"d": DATA})


def test_run_r_and_port_r_produce_identical_draws(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("fit.rds").write_text("written by R")
    script = f"""
        set.seed(3); options(mc.cores = 1)
        s <- 2
        a <- brm(y ~ x, d, prior = set_prior(glue("normal(0, {{s / 4}})")), {SHORT_RUN})
        b <- update(a, . ~ . - x)
        saveRDS(a, "fit.rds")
        slopes <- posterior_samples(readRDS("fit.rds"), "^b_x")
        loo(a, b)
    """
    run_variables, ported_variables = run_r(script, {"d": DATA}), {"d": DATA}
    assert capsys.readouterr().out.count("elpd_diff") == 1
    exec(port_r(script), ported_variables)
    assert list(run_variables) == ["s", "a", "b", "slopes"]
    assert "normal(0, 0.5)" in run_variables["a"].prior_summary().prior.tolist()
    assert (
        run_variables["a"].settings.seed,
        run_variables["b"].settings.seed,
        run_variables["a"].settings.cores,
    ) == (3, 4, 1)
    assert list(run_variables["slopes"]) == ["b_x"]
    assert run_variables["slopes"].equals(ported_variables["slopes"])
    assert Path("fit.rds").read_text() == "written by R"


def test_file_argument_does_not_overwrite_rds_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.rds").write_text("written by R")
    script = f"""a <- brm(y ~ x, d, file = "a.rds", {SHORT_RUN}); b <- readRDS("a.rds")
    kept <- paste0("a", ".rds"); c <- brm(y ~ x, d, file = kept, {SHORT_RUN})"""
    variables = run_r(script, {"d": DATA})
    assert all(variables[name].as_draws_df().equals(variables["a"].as_draws_df()) for name in "bc")
    assert Path("a.rds").read_text() == "written by R"


def test_save_rds_never_replaces_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("study.zip").write_text("data")
    script = """fit <- brm({formula}, d, empty = TRUE)
    saveRDS(fit, "study.rds"); loaded <- readRDS("./study.rds")"""
    for formula in ("y ~ x", "y ~ g"):
        loaded = run_r(script.format(formula=formula), {"d": DATA})["loaded"]
        assert repr(loaded.formula) == formula
    assert Path("study.zip").read_text() == "data"
    assert repr(fs.load("study.rds-2.zip").formula) == "y ~ x"


def test_read_rds_loads_the_file_that_brm_wrote(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = f"""fit <- brm(y ~ x, d, file = "cached", {SHORT_RUN}); name <- "cached"
    a <- fixef(readRDS("cached.rds")); b <- fixef(readRDS(paste0(name, ".rds")))"""
    result = run_r(script, {"d": DATA})
    assert result["a"].equals(result["fit"].fixef())
    assert result["b"].equals(result["a"])


def test_update_that_names_the_response_drops_addition_terms():
    script = """a <- brm(y | weights(abs(x)) ~ x, d, empty = TRUE)
    b <- update(a, y ~ 1, empty = TRUE); c <- update(a, bf(y ~ 1), empty = TRUE)
    e <- update(a, . ~ 1, empty = TRUE)"""
    fits = run_r(script, {"d": DATA})
    assert ["weights" in repr(fits[name].formula) for name in "bce"] == [False, False, True]


def test_random_numbers_are_drawn_for_each_group():
    frame = run_r("set.seed(1); d <- mutate(group_by(d, g), u = rnorm(1))", {"d": DATA})["d"]
    assert frame["u"].nunique() == 4


def test_long_formula_is_wrapped_between_terms():
    term = "(1 + first_predictor + second_predictor | subject)"
    code = port_r(f"fit <- brm(response ~ first_predictor * second_predictor + {term}, d)")
    assert f'" + {term}"' in code


def test_contrasts_are_passed_only_to_models_that_use_the_factor():
    script = """
        contrasts(d$g) <- contr.sum
        a <- brm(y ~ x, d); b <- brm(y ~ g, d[1:20, ]); d$g <- factor(d$g); c <- brm(y ~ g, d)
    """
    assert ["contrasts=" in line for line in translate_statements(script).split("\n")[1:]] == [
        0,
        1,
        0,
        0,
    ]


def test_document_keeps_line_numbers_and_runs_only_r_chunks(tmp_path):
    text = """\
        # A title, with `r inline`
        ```{r setup, include=FALSE}
        a <- 1
        ```
        ```{r, eval = FALSE}
        a <- not R
        ```
        ```{python}
        a = [3]
        ```
        ```{r}
        #| eval: false
        a <- 4
        ```
        ```{r}
        b <- a + 1
        ```
    """
    file = tmp_path / "paper.Rmd"
    file.write_bytes(dedent(text).replace("\n", "\r\n").encode("utf-8-sig"))
    assert run_file(file) == {"a": 1, "b": 2}
    assert "# # A title" in port_file(file).code
    file.write_text(dedent(text).replace("b <- a + 1", "{{< include setup.R >}}"))
    assert [line for line, _ in port_file(file).not_ported] == [16]


@pytest.mark.parametrize(
    ("r_code", "expected"),
    [
        ("1 -> a", "a <- 1"),
        ("x[[y[1]]][, 2]@z", "x[[y[1]]][, 2] @ z"),
        ("{if (a)\n b\n else c; d}", "{if(a, b, c); d}"),
        (r"\(x, n = 0x10) x + n", "function(x + n, x = , n = 16)"),
        ("r'-(a)')-'", '"a)\'"'),
        (r"'\x41\u{e9}\101'", '"AéA"'),
        ("a$f(1)(2)", "a$f(1)(2)"),
    ],
)
def test_parser_accepts_script_syntax(r_code, expected):
    assert [unparse(node) for node in parse_script(r_code)] == [expected]


def test_reserved_words_are_names_in_formulas():
    assert unparse(parse("repeat ~ in + function")) == "repeat ~ in + function"


def test_strings_names_and_comments_cannot_inject_code():
    rng = random.Random(1)
    fragments = [
        *"'\"\\{}\n\r\t\f\0#`;é\u2028 ",
        "'''",
        '"""',
        "import os",
        "__import__",
        " + ",
        "x" * 50,
    ]
    for _ in range(150):
        text = "".join(rng.choices(fragments, k=rng.randint(1, 6))).replace("\r", "")
        string = '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
        name = "`v" + text.replace("\\", "\\\\").replace("`", "\\`") + "`"
        comment = text.replace("\n", "")
        script = f"""# {comment}
            t <- {string}; {name} <- paste0(t, {string}) # {comment}
            l <- list({name} = t, # {comment}
              b = mutate(d, {name} = 1))"""
        result = run_r(script, {"d": DATA})
        assert (result[f"v{text}"], result["l"][f"v{text}"]) == (text * 2, text)
        assert list(result["l"]["b"])[-1] == f"v{text}"
        body = ast.parse(port_r(f"{script}\nunknown({string}) # {comment}")).body
        assert [type(statement) for statement in body[2:]] == [ast.Assign] * 3


def test_docs_list_all_supported_functions_and_example_matches_translation():
    page = (Path(__file__).parent.parent / "docs" / "porting.md").read_text(encoding="utf-8")
    script, python = (
        page.split(f"```{language}\n")[1].split("```")[0] for language in ("r", "python")
    )
    assert port_r(script) == python
    exempt_names = {
        "if",
        "function",
        "param",
        "selection_beta_binomial",
        *BRMS_EXPORTS,
        *FAMILY_FUNCTIONS,
    }
    function_names = [name for name in RULES if name[0].isalpha() and name not in exempt_names]
    assert [name for name in function_names if f"`{name}`" not in page] == []
