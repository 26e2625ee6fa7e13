"""The API of families and addition terms. `--update-golden` rewrites the table in the docs."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import formulastan as fs
from formulastan import bf, brm, brmsfamily
from formulastan.compiler.pipeline import compile_optimized
from formulastan.families.links import POSITIVE_LINKS, PROBABILITY_LINKS
from formulastan.families.registry import FAMILIES
from formulastan.families.responses.bounded import BoundedResponse
from tests.likelihoods import (
    FAMILY_DATA,
    assert_stan_equals_log_lik,
    build_empty_fit,
    build_family_case,
    compute_xi_prior_adjustment,
    evaluate_at_valid_point,
)
from tests.stan_evaluator import build_prior_evaluator

PAGE = Path(__file__).parents[1] / "docs" / "families.md"
HEADING = "| Family | Response | Links of `mu` | Other parameters |\n|---|---|---|---|\n"
RESPONSE_DESCRIPTIONS = {
    "ResponseType": "numbers",
    "BinaryResponse": "any two values",
    "CountResponse": "counts",
    "OrdinalResponse": "ordered categories",
    "CategoricalResponse": "categories",
    "CountMatrix": "`cbind()` of counts",
    "SimplexResponse": "`cbind()` of proportions",
    "SimplexWithoutReference": "`cbind()` of proportions",
}


def format_links(dpar):
    text = ", ".join(dpar.links).replace(", ".join(PROBABILITY_LINKS), "*probability*")
    return text.replace(", ".join(POSITIVE_LINKS), "*positive*")


def format_table_row(family):
    response, dependencies = family.response, family.likelihood.dependencies
    description = (
        str(response)
        if isinstance(response, BoundedResponse)
        else RESPONSE_DESCRIPTIONS[type(response).__name__]
    )
    description += "".join(
        f", with `{name}()`" for name in ("trials", "attempts", "dec") if name in dependencies
    )
    other_dpars = (
        f"`{dpar.display_name}`" + f" ({format_links(dpar)})" * (dpar.links != POSITIVE_LINKS)
        for dpar in family.dpars
        if dpar is not family.main_dpar
    )
    main_links = format_links(family.main_dpar)
    return f"| `{family.name}` | {description} | {main_links} | {', '.join(other_dpars)} |\n"


def test_the_table_of_families_is_current(request):
    before, _, rest = PAGE.read_text(encoding="utf-8").partition(HEADING)
    documented_table, separator, after = rest.partition("\n\n")
    table = "".join(map(format_table_row, FAMILIES.values())).rstrip()
    if request.config.getoption("--update-golden"):
        PAGE.write_text(
            before + HEADING + table + separator + after, encoding="utf-8", newline="\n"
        )
    else:
        assert documented_table == table


@pytest.mark.parametrize(
    ("y", "family", "row", "suggested"),
    [
        ([0.2, 0.0, 0.5], "beta", 1, "zero_inflated_beta"),
        ([0.2, 0.3, 1.0], "beta", 2, "zero_one_inflated_beta"),
        ([2.5, 0.0, 1.5], "lognormal", 1, "hurdle_lognormal"),
        ([2.5, 3.0, 1.5], "poisson", 0, "lognormal or gamma"),
        ([2.5, 3.0, -1.5], "gamma", 2, "gaussian or student"),
        ([2, 0, 1], "beta", 0, "poisson or negbinomial"),
        (["a", "b", "a"], "gaussian", 0, "bernoulli"),
        (["a", "b", "c"], "weibull", 0, "categorical"),
    ],
)
def test_out_of_range_response_error_names_row_and_suggests_family(y, family, row, suggested):
    with pytest.raises(fs.DataError, match=rf"(?s)row {row} has.*The {suggested} .*would fit"):
        brm("y ~ 1", {"y": y}, family, empty=True)


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("inside | cens(f) ~ 1", "gaussian", "must hold 'left'"),
        ("inside | cens(kind) ~ 1", "gaussian", "needs an upper end.*row"),
        ("inside | cens(kind, inside) ~ 1", "gaussian", "needs an upper end.*row"),
        ("inside | trunc(lb = 0.5) ~ 1", "gaussian", "is below its lb.*row"),
        ("inside | trunc(ub = 0.5) ~ 1", "gaussian", "is above its ub.*row"),
        ("inside | trunc(lower = 0) ~ 1", "gaussian", "no argument 'lower'"),
        ("inside | cens(yes) + trunc(ub = inside) ~ 1", "gaussian", "censored at a limit.*row"),
        ("inside | se(w) ~ 1", "gaussian", "must hold numbers above 0"),
        ("inside | se(z) ~ 1", "lognormal", "has no se"),
        (bf("inside | se(z) ~ 1", sigma="~ x"), "gaussian", "sigma = TRUE"),
        ("k | rate(w) ~ 1", "poisson", "must hold numbers above 0"),
        ("k | trials(n) + rate(z) ~ 1", "binomial", "has no rate"),
        ("inside ~ 1", "wiener", "needs the decisions"),
        ("inside | dec(n) ~ 1", "wiener", "must hold 'lower'"),
        ("inside | bhaz(df = 4) ~ 1", "weibull", "has no bhaz"),
        ("inside | cens(yes) ~ 1", "von_mises", r"cens\(\) is not supported"),
        ("rank | trunc(lb = 1) ~ 1", "cumulative", r"trunc\(\) is not supported"),
        ("yes ~ 1", "hurdle_bernoulli", "cannot be applied"),
    ],
)
def test_invalid_addition_term_raises(formula, family, message):
    with pytest.raises(fs.FormulastanError, match=message):
        brm(formula, FAMILY_DATA, family, empty=True)


@pytest.mark.parametrize(
    "censoring",
    [
        ["left", "none", "right", "interval"],
        ["l", "n", "r", "int"],
        [-1, 0, 1, 2],
        pd.Categorical([-1, 0, 1, 2]),
    ],
)
def test_every_censoring_encoding_matches_scipy(censoring):
    data = {"y": [1.0, 2.0, 0.5, -1.0], "kind": censoring, "y2": [0.0, 0.0, 0.0, 0.5]}
    fit = brm("y | cens(kind, y2) ~ 1", data, empty=True)
    distribution = stats.norm(0.3, 2)
    expected = [
        distribution.cdf(1),
        distribution.pdf(2),
        distribution.sf(0.5),
        distribution.cdf(0.5) - distribution.cdf(-1),
    ]
    log_lik = fit.with_draws({"b_Intercept": [0.3], "sigma": [2.0]}).log_lik()[0]
    assert np.exp(log_lik) == pytest.approx(expected)


def test_censoring_with_truncation_matches_truncated_normal():
    data = {"y": [1.0, 1.0, 2.0], "kind": ["left", "right", "none"]}
    fit = brm("y | cens(kind) + trunc(0, 3) ~ 1", data, empty=True)
    distribution = stats.truncnorm(-0.15, 1.35, 0.3, 2)
    log_lik = fit.with_draws({"b_Intercept": [0.3], "sigma": [2.0]}).log_lik()[0]
    assert np.exp(log_lik) == pytest.approx(
        [distribution.cdf(1), distribution.sf(1), distribution.pdf(2)]
    )


def test_truncation_far_in_a_tail_is_exact():
    fit = brm("y | trunc(lb = 50, ub = 51) ~ 1", {"y": [50.01, 50.1]}, empty=True)
    fit, distribution = (
        fit.with_draws({"b_Intercept": [0.0], "sigma": [1.0]}),
        stats.truncnorm(50, 51),
    )
    assert fit.log_lik()[0] == pytest.approx(distribution.logpdf([50.01, 50.1]))
    assert fit.posterior_epred()[0] == pytest.approx(distribution.mean())
    draws = fit.posterior_predict({"row": range(4000)}, seed=1)[0]
    assert stats.kstest(draws, distribution.cdf).statistic < 0.03


@pytest.mark.parametrize(
    ("prior_text", "distribution"),
    [("logistic(1, 2)", stats.logistic(1, 2)), ("", stats.uniform(-50, 100))],
)
def test_unbounded_xi_prior_applies_on_scaled_logit(prior_text, distribution):
    options = {"family": "gen_extreme_value", "empty": True, "threads": fs.threading(2)}
    fit = brm("inside ~ z", FAMILY_DATA, prior=fs.set_prior(prior_text, class_="xi"), **options)
    stan_log_lik, fit_at_point = compute_stan_log_lik(fit)
    assert stan_log_lik == pytest.approx(
        fit_at_point.log_lik().sum() + compute_xi_prior_adjustment(fit_at_point, distribution)
    )


def test_bounded_xi_prior_applies_directly():
    prior = fs.set_prior("normal(0, 1)", class_="xi", lb=-1)
    fit = brm("inside ~ z", FAMILY_DATA, "gen_extreme_value", prior=prior, empty=True)
    stan_log_lik, fit_at_point = compute_stan_log_lik(fit)
    assert stan_log_lik == pytest.approx(fit_at_point.log_lik().sum())


def compute_stan_log_lik(fit):
    reference, point, fit_at_point = evaluate_at_valid_point(fit)
    return reference.compute_log_density(point) - build_prior_evaluator(fit).compute_log_density(
        point
    ), fit_at_point


@pytest.mark.parametrize("lhs", ["y", "y | weights(w)"])
def test_gaussian_regression_is_reduced_to_sufficient_statistics(lhs):
    rng = np.random.default_rng(1)
    rows = pd.DataFrame(rng.normal(size=(300, 3)), columns=["y", "x", "o"])
    rows = rows.assign(w=rng.integers(0, 3, 300), f=rng.choice([*"abc"], 300))
    fit = brm(f"{lhs} ~ x + f + offset(o)", rows, prior=fs.set_prior("normal(0, 1)"), empty=True)
    assert [program.data["N"] for program in compile_optimized(fit.model, fit.options)] == [6]
    assert_stan_equals_log_lik(fit, check_optimized=True)


def test_gamma_function_and_name_have_different_default_links():
    assert (fs.Gamma().main_dpar.link.name, brmsfamily("Gamma").main_dpar.link.name) == (
        "inverse",
        "log",
    )


@pytest.mark.parametrize(
    ("name", "additions"),
    [
        ("zero_inflated_geometric", "rate(z) + cens(yes)"),
        ("hurdle_shifted_lognormal", "trunc(ub = z)"),
        ("student", "se(z)"),
        ("cox", "cens(yes) + bhaz(gr = f)"),
    ],
)
def test_a_composed_family_is_saved_pickled_and_refitted(name, additions, tmp_path):
    *_, fit_at_point = evaluate_at_valid_point(
        empty := build_empty_fit(build_family_case(name, additions))
    )
    fit = empty.with_draws(fit_at_point.as_draws_df())
    fit.save(tmp_path / "fit.zip")
    for restored in (fs.load(tmp_path / "fit.zip"), pickle.loads(pickle.dumps(fit))):
        assert restored.log_lik() == pytest.approx(fit.log_lik())
    with pytest.warns(fs.FormulastanWarning, match="The new formula drops"):
        updated = fit.update(f"{fit.model.response_spec.expressions['y']} ~ z", empty=True)
    assert updated.stancode() == build_empty_fit(build_family_case(name)).stancode()


def test_zero_inflated_wrapper_preserves_links():
    family = fs.zero_inflated(fs.geometric("sqrt"))(link_zi="identity")
    assert family == brmsfamily("zero_inflated_geometric", "sqrt", link_zi="identity")


def test_plots_support_addition_terms():
    case = build_family_case("poisson", "cens(yes) + rate(z * 2) + trunc(ub = n + 4)")
    fit = case.brm(FAMILY_DATA, chains=1, iter=300, seed=1)
    with pytest.warns(
        fs.FormulastanWarning, match=f"leaves out the {FAMILY_DATA.yes.sum()} censored"
    ):
        fit.pp_check()
    effects = fit.conditional_effects("z", conditions={"n": 3})["z"]
    assert effects["estimate__"].between(0, 7).all()
