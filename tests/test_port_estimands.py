"""Ported scripts use estimates as objects and as tables. R's numbers are in another module."""

import numpy as np
import pytest

from formulastan import Estimates, UnsupportedError, avg_slopes, port_r, run_r
from tests.marginal_mean_models import load_fit


def run_script(script):
    return run_r(script, {"fit": load_fit("poisson")})


def test_estimates_are_objects_in_variables_and_tables_in_data_functions(capsys):
    result = run_script("""
        library(marginaleffects)
        effect <- fit |> avg_slopes(variables = "x", by = "f")
        effect
        width <- effect$conf.high - effect$conf.low
        row <- effect %>% filter(f == "b") %>% select(estimate, conf.low)
        draws <- get_draws(effect)
        difference <- hypotheses(effect, "b2 - b1 = 0")
        description <- describe_posterior(effect, rope_range = c(-1, 1))
        tidied <- tidy(effect)
        changed <- effect
        changed$estimate <- 0
    """)
    expected = avg_slopes(load_fit("poisson"), variables="x", by="f")
    table = expected.table
    assert isinstance(result["effect"], Estimates)
    assert capsys.readouterr().out == f"{expected}\n"
    np.testing.assert_allclose(result["width"], table.conf_high - table.conf_low)
    np.testing.assert_allclose(result["row"], table.loc[[1], ["estimate", "conf_low"]])
    np.testing.assert_allclose(result["draws"].query("f == 'c'").draw, expected.draws[:, 2])
    np.testing.assert_allclose(result["difference"].draws, np.diff(expected.draws[:, :2]))
    np.testing.assert_allclose(result["description"].Median, table.estimate)
    np.testing.assert_allclose(result["tidied"]["conf.low"], table.conf_low)
    assert result["changed"].estimate.tolist() == [0, 0, 0]


def test_two_sided_specification_gives_means_and_contrasts(capsys):
    result = run_script("""
        library(emmeans)
        both <- emmeans(fit, revpairwise ~ s, adjust = "tukey")
        summary(both, type = "response")
        contrasts <- both[[2]]
        reversed <- pairs(both)
        figure <- plot(both$emmeans)
    """)
    output = capsys.readouterr().out
    assert output.index("$emmeans") < output.index("$contrasts") < output.index("v / u")
    coefficient = load_fit("poisson").as_draws_df()[["b_sv"]]
    np.testing.assert_allclose(result["contrasts"].draws, coefficient)
    np.testing.assert_allclose(result["reversed"].draws, -coefficient)
    assert (
        "link scale"
        in result["figure"].axes[0].get_xlabel() + result["figure"].axes[0].get_ylabel()
    )


def test_datagrid_takes_the_fit_and_functions_of_a_column():
    script = "result <- predictions(fit, newdata = marginaleffects::datagrid(f = unique, x = 1:2))"
    table = run_script(script)["result"].table
    assert sorted(zip(table.f, table.x, strict=True)) == [(f, x) for f in "abc" for x in (1, 2)]


def test_translation_calls_the_public_functions():
    code = port_r("means <- emmeans(fit, ~ a * b | c)\npairs(means)\npairs(fit)")
    assert code.splitlines()[-3:] == [
        'means = emmeans(fit, specs=["a", "b"], by="c")',
        'print(means.contrast("pairwise"))',
        "fit.pairs()",
    ]
    assert "import r" not in code


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("avg_slopes(fit, vcov = 'HC3')", "'vcov' of avg_slopes"),
        ("predictions(fit, datagrid(by = 'f'))", "'by' of datagrid"),
        ("emmeans(fit, ~ f, cov.reduce = FALSE)", "'cov_reduce' of emmeans"),
        ("emmeans(fit, ~ log(x))", "not supported in specs"),
        ("contrast(emmeans(fit, ~ f), interaction = 'pairwise')", "'interaction' of contrast"),
        ("contrast(head(emmeans(fit, ~ f)))", "unmodified result"),
        ("describe_posterior(fit, centrality = 'map')", "'centrality' of describe_posterior"),
    ],
)
def test_unsupported_argument_is_refused_by_name(script, message):
    with pytest.raises(UnsupportedError, match=message):
        run_script(script)
