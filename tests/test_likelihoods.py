"""Every family, link and wrapper: Stan's likelihood, `log_lik`, the mean and the draws agree.

Every registered univariate family is tested automatically, with a response chosen from its support.
test_categories.py covers the unordered families and the options of the ordinal families.
"""

from itertools import groupby, zip_longest

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from formulastan import brm, brmsfamily, threading
from formulastan.compiler.pipeline import compile_optimized
from formulastan.families.registry import FAMILIES
from tests.likelihoods import (
    COMPOSED_FAMILIES,
    FAMILIES_WITH_CDF,
    FAMILY_DATA,
    ORDINAL_RESPONSES,
    UNIVARIATE_FAMILIES,
    assert_stan_equals_log_lik,
    build_empty_fit,
    build_family_case,
    evaluate_at_valid_point,
    select_response_column,
)
from tests.models import CASES, DATA
from tests.stan_evaluator import StanEvaluator


@pytest.fixture(autouse=True)
def limited_mode_finder(monkeypatch):
    """Limit the mode finder to 2 iterations: any point with a finite density is sufficient."""
    monkeypatch.setattr("formulastan.compiler.laplace.mode_finder._MAX_ITERATIONS", 2)


def compute_grid_probabilities(fit):
    """Return one row, a grid of responses, and the probability of each under `log_lik`."""
    likelihood, outcome = fit.model.family.likelihood, fit.model.response_spec
    y, row = str(outcome.expressions["y"]), FAMILY_DATA.iloc[[1]].assign(kind="none")
    bounds = outcome.build_arrays(row, ["lb", "ub", "trials"])
    lower = max(bounds.get("lb", [-np.inf])[0], likelihood.support.lower)
    upper = min(
        bounds.get("ub", [np.inf])[0], bounds.get("trials", [np.inf])[0], likelihood.support.upper
    )
    if likelihood.is_discrete:
        values = np.arange(lower, min(upper, 400) + 1)
        widths = np.ones(len(values))
    else:
        lower = max(
            lower,
            fit.posterior_epred(row, dpar="ndt")[0, 0]
            if "ndt" in likelihood.dependencies
            else lower,
        )
        if fit.model.family.name == "cox":  # Its density jumps at the first knot.
            lower = max(lower, getattr(likelihood, "base", likelihood).splines.knots[0])
        unconstrained = np.linspace(
            -3.4, 3.4, 8001
        )  # Midpoint rule, with a finer grid near finite bounds.
        edges = type(likelihood.support)(lower, upper).constrain(
            np.sinh(unconstrained) ** (1 + 2 * (lower == -np.inf))
        )
        values, widths = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
        boundary_values = (
            (0, 1) if fit.model.family.name == "xbeta" else likelihood.point_mass_values
        )
        point_masses = [value for value in boundary_values if lower <= value <= upper]
        values, widths = np.r_[values, point_masses], np.r_[widths, np.ones(len(point_masses))]
    rows = row.iloc[[0] * len(values)].assign(**{y: values})
    variants = (
        [rows.assign(yes=dec) for dec in (0, 1)] if "dec" in likelihood.dependencies else [rows]
    )
    return row, values, widths * sum(np.exp(fit.log_lik(variant)[0]) for variant in variants)


def assert_is_a_distribution(fit):
    row, values, probabilities = compute_grid_probabilities(fit)
    assert probabilities.sum() == pytest.approx(1, abs=5e-4)
    if fit.model.family.name == "von_mises":  # Its mean is a direction.
        mean = np.angle(probabilities @ np.exp(1j * values))
    else:
        mean = probabilities @ values
    assert fit.posterior_epred(row)[0, 0] == pytest.approx(mean, rel=1e-3)
    draws, order = fit.posterior_predict(row.iloc[[0] * 3000], seed=1)[0], np.argsort(values)
    ecdf = np.searchsorted(np.sort(draws), values[order], side="right") / len(draws)
    assert np.abs(ecdf - np.cumsum(probabilities[order])).max() < 0.04
    if not fit.categories:
        utility = fit.expected_utility(lambda y, data: np.cos(y), row)[0, 0]
        assert utility == pytest.approx(probabilities @ np.cos(values), abs=5e-3)


def assert_is_finite_in_the_far_tails(fit):
    name = fit.model.family.name
    likelihood, y = fit.model.family.likelihood, select_response_column(fit.model.family)
    lower, upper = likelihood.support.lower, likelihood.support.upper
    extremes = [max(lower + 1e-9, -300), min(upper - 1e-9, 300)]
    extremes = [lower, min(upper, 300)] if likelihood.is_discrete else extremes
    # The support of these families depends on their parameters or on the training data.
    if name in ("shifted_lognormal", "wiener", "cox", "gen_extreme_value"):
        extremes = [
            FAMILY_DATA[y].min(),
            FAMILY_DATA[y].max() if name == "gen_extreme_value" else 300,
        ]
    assert np.isfinite(fit.log_lik(FAMILY_DATA[:2].assign(**{y: extremes}, n=300))).all()


def assert_is_categorical_distribution(fit, y):
    values = np.unique(FAMILY_DATA[y])
    rows = pd.DataFrame({y: values, "z": 1.3})
    probabilities = np.exp(fit.log_lik(rows)[0])
    assert probabilities.sum() == pytest.approx(1)
    assert fit.posterior_epred(rows[:1])[0, 0] == pytest.approx(probabilities)
    draws = fit.posterior_predict(rows.iloc[[0] * 4000], seed=1)[0]
    assert (draws[:, None] == values).mean(axis=0) == pytest.approx(probabilities, abs=0.035)


ALL_LINKS = [
    (name, dpar.name, link)
    for name in [*UNIVARIATE_FAMILIES, *ORDINAL_RESPONSES]
    for dpar in FAMILIES[name].dpars
    for link in dpar.links
    # Hurdle and inflated variants have the same links as their base family.
    if name in ORDINAL_RESPONSES
    or not FAMILIES[name].likelihood.point_mass_values
    or dpar.links == ("logit", "identity")
]


def build_link_cases(name):
    """Return test cases in which case `k` uses the `k`-th link of every dpar that has one."""
    dpar_links = [(dpar, link) for family, dpar, link in ALL_LINKS if family == name]
    columns = [list(group) for _, group in groupby(dpar_links, key=lambda pair: pair[0])]
    combinations = (dict(filter(None, links)) for links in zip_longest(*columns))
    return [
        pytest.param(name, links, id="-".join([name, *links.values()])) for links in combinations
    ]


@pytest.mark.parametrize(
    ("name", "links"),
    [
        case
        for name in [*UNIVARIATE_FAMILIES, *ORDINAL_RESPONSES]
        for case in build_link_cases(name)
    ],
)
def test_stan_equals_log_lik_for_every_link(name, links):
    fit = assert_stan_equals_log_lik(build_empty_fit(build_family_case(name, **links)))
    if name in ORDINAL_RESPONSES:
        assert_is_categorical_distribution(fit, ORDINAL_RESPONSES[name])


@pytest.mark.parametrize("name", [*UNIVARIATE_FAMILIES, *COMPOSED_FAMILIES])
def test_density_is_normalized_and_matches_mean_and_draws(name):
    fit = build_empty_fit(build_family_case(name))
    assert_is_a_distribution(fit := assert_stan_equals_log_lik(fit, check_optimized=True))
    assert_is_finite_in_the_far_tails(fit)


@pytest.mark.parametrize("name", [*UNIVARIATE_FAMILIES, *ORDINAL_RESPONSES])
def test_every_family_supports_weights_and_threads(name):
    last_dpar = FAMILIES[name].dpars[-1].name
    fit = build_empty_fit(
        build_family_case(name, "weights(w)", **{last_dpar: None}),
        threads=threading(2, static=True),
    )
    assert_stan_equals_log_lik(fit, check_optimized=True)


@pytest.mark.parametrize("name", FAMILIES_WITH_CDF)
def test_stan_equals_log_lik_with_censoring_and_truncation(name):
    """The rows cover every combination of censoring type and truncation bound."""
    bounds = "lb = ifelse(few == 2, -1, {y} / 2 - ({y} == 0)), ub = {y} + 0.2 + 4 * ({y} %% 1 == 0)"
    fit = build_empty_fit(
        build_family_case(name, additions=f"cens(kind, {{y}} + 1) + trunc({bounds})")
    )
    assert_stan_equals_log_lik(fit)


@pytest.mark.parametrize("name", FAMILIES_WITH_CDF)
def test_censored_log_lik_equals_integrated_density(name):
    *_, fit = evaluate_at_valid_point(
        build_empty_fit(build_family_case(name, additions="cens(kind, {y} + z)"))
    )
    row, values, probabilities = compute_grid_probabilities(fit)
    y, threshold = (
        select_response_column(brmsfamily(name)),
        1 if fit.model.family.likelihood.is_discrete else 0.5,
    )
    rows = row.iloc[[0] * 3].assign(**{y: threshold}, kind=["left", "right", "interval"])
    events = (
        values <= threshold,
        values > threshold,
        (values > threshold) & (values <= threshold + row.z.item()),
    )
    expected = [probabilities[event].sum() for event in events]
    assert np.exp(fit.log_lik(rows)[0]) == pytest.approx(expected, abs=4e-3)


@pytest.mark.parametrize("name", FAMILIES_WITH_CDF)
def test_truncated_density_is_normalized(name):
    ub = 4 if brmsfamily(name).likelihood.is_discrete else 0.6
    case = build_family_case(name, additions=f"trunc(lb = 0, ub = {ub})")
    fit = case.brm(FAMILY_DATA[FAMILY_DATA[select_response_column(case.family)] <= ub], empty=True)
    assert_is_a_distribution(assert_stan_equals_log_lik(fit))


@pytest.mark.parametrize(
    ("name", "additions"),
    [
        ("gaussian", "se(z)"),
        ("student", "se(z / 10, sigma = TRUE) + trunc(lb = 0)"),
        ("skew_normal", "se(z / 10)"),
        ("poisson", "rate(z)"),
        ("negbinomial", "rate(z)"),
        ("negbinomial2", "rate(z) + trunc(ub = 4)"),
        ("geometric", "rate(z)"),
        ("hurdle_poisson", "rate(z)"),
        ("cox", "bhaz(gr = f, df = 4)"),
    ],
)
def test_density_with_addition_terms_is_normalized(name, additions):
    fit = build_empty_fit(build_family_case(name, additions))
    assert_is_a_distribution(assert_stan_equals_log_lik(fit, check_optimized=True))


@pytest.mark.parametrize("name", ["poisson", "negbinomial", "binomial", "zero_inflated_poisson"])
def test_lower_truncation_bound_is_inclusive_for_counts(name):
    """The bound is inclusive in Stan, `log_lik`, the mean and the predictive draws."""
    case = build_family_case(name, additions="trunc(lb = 2)")
    fit = case.brm(FAMILY_DATA[FAMILY_DATA.k >= 2], empty=True)
    assert_is_a_distribution(fit := assert_stan_equals_log_lik(fit))
    assert fit.posterior_predict(seed=1).min() == 2


def test_zi_inverse_link_is_applied_once():
    fit = assert_stan_equals_log_lik(
        build_empty_fit(build_family_case("zero_inflated_asym_laplace", zi="logit"))
    )
    zeros = FAMILY_DATA.up_to_1.to_numpy() == 0
    assert np.exp(fit.log_lik()[0, zeros]) == pytest.approx(
        fit.posterior_epred(dpar="zi")[0, zeros]
    )
    assert_is_a_distribution(fit)


@pytest.mark.parametrize(
    ("name", "dpar"),
    [("poisson", "mu"), ("zero_inflated_poisson", "zi"), ("beta", "mu"), ("gamma", "shape")],
)
def test_stan_rejects_dpar_outside_its_support(name, dpar):
    fit = build_empty_fit(build_family_case(name, **{dpar: "identity"}))
    evaluator, point, _ = evaluate_at_valid_point(fit)
    (variables,) = evaluator.compute_variables([point])
    (program,) = compile_optimized(fit.model, fit.options, whitened=False)
    parameters = {
        variable.name: variables[variable.name] for variable in program.unconstrained_variables
    }
    stan = StanEvaluator(program).stan
    inside = stan.unconstrain(parameters)
    parameters["b" if dpar == "mu" else f"b_{dpar}"] = [1000.0]
    outside = stan.unconstrain(parameters)
    assert np.isfinite(stan.log_prob_grad(inside)[0])
    try:
        log_density = stan.log_prob_grad(outside)[0]
    except RuntimeError:  # Stan's own functions reject the point, and arithmetic gives NaN.
        log_density = -np.inf
    assert not log_density > -np.inf


@pytest.mark.parametrize("name", CASES)
def test_stan_equals_log_lik_for_every_term(name):
    assert_stan_equals_log_lik(CASES[name].brm(empty=True))


def test_gaussian_agrees_with_scipy():
    draws = {"b_Intercept": [3.0], "b_x": [0.5], "sigma": [2.0]}
    fit = brm("y ~ x", DATA, empty=True).with_draws(draws)
    mean = 3 + 0.5 * DATA.x.to_numpy()
    assert fit.log_lik()[0] == pytest.approx(stats.norm.logpdf(DATA.y, mean, 2))
    predicted = fit.posterior_predict({"x": [2.0] * 20_000}, seed=1)[0]
    assert stats.kstest(predicted, stats.norm(4, 2).cdf).statistic < 0.02


@pytest.mark.parametrize("link", ["logit", "probit", "probit_approx", "cloglog", "cauchit"])
def test_ordinal_log_lik_stays_finite_in_the_far_tails(link):
    draws = {f"b_Intercept[{k}]": [k - 2.0] for k in (1, 2, 3)} | {"b_x": [1.0]}
    fit = brm("rank ~ x", DATA, brmsfamily("cumulative", link), empty=True).with_draws(draws)
    log_lik = fit.log_lik({"rank": [1, 2, 3, 4] * 2, "x": [-60] * 4 + [60] * 4})[0]
    assert np.isfinite(log_lik).all()
    assert log_lik[0] > log_lik[1] and log_lik[7] > log_lik[6]
