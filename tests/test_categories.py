"""Ordinal, categorical and compositional likelihoods: in Stan, in NumPy and in brms."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import softmax

import formulastan
from formulastan import FormulastanError, bf, brm, brmsfamily, set_prior, threading
from formulastan.compiler.pipeline import compile_optimized, compile_reference
from formulastan.errors import FormulastanWarning
from formulastan.families.registry import FAMILIES
from tests.category_models import CATEGORY_CASES, CATEGORY_DATA, COUNT_RESPONSE, SIMPLEX_RESPONSE
from tests.stan_evaluator import StanEvaluator, evaluate_stan_log_lik

pytestmark = pytest.mark.filterwarnings("ignore:The response .* never takes")

BRMS_RESULTS = json.loads((Path(__file__).parent / "fixtures" / "categories.json").read_text())
SMALL_DATA = CATEGORY_DATA[:60]
ORDINAL = ["cumulative", "sratio", "cratio", "acat"]
LINKS = FAMILIES["cumulative"].main_dpar.links
WEIGHT_AND_THREAD_OPTIONS = [
    (False, None),
    (True, None),
    (False, threading(2)),
    (True, threading(2)),
]
LHS_BY_FAMILY = {
    name: (COUNT_RESPONSE if "trials" in family.likelihood.dependencies else SIMPLEX_RESPONSE)
    if family.response.has_columns
    else "kind"
    for name, family in FAMILIES.items()
    if family.response.has_category_axis and not family.response.thresholds
}


def add_weights(lhs, is_weighted):
    return lhs + (" + weights(w)" if "|" in lhs else " | weights(w)") * is_weighted


def check_against_stan(fit):
    """Assert that Stan's likelihood equals `log_lik` at a point. Return the fit with that draw."""
    stan_log_lik, fit_at_point = evaluate_stan_log_lik(fit, point_count=1)
    assert np.isfinite(stan_log_lik).all()
    assert fit_at_point.log_lik().sum(axis=1) == pytest.approx(stan_log_lik, rel=1e-9)
    return fit_at_point


def assert_valid_distribution(fit, rows):
    """Check `log_lik`, the mean and predictions. `rows` has each category once, in order."""
    probabilities = np.exp(fit.log_lik(rows)[0])
    assert probabilities.sum() == pytest.approx(1)
    assert fit.posterior_epred(rows[:1])[0, 0] == pytest.approx(probabilities)
    predictions = fit.posterior_predict(rows.iloc[[0] * 4000], seed=1)[0]
    frequencies = (predictions[:, None] == fit.model.response_spec.response.codes).mean(axis=0)
    assert frequencies == pytest.approx(probabilities, abs=0.03)


@pytest.mark.parametrize("model", BRMS_RESULTS["models"], ids=lambda model: model["family"])
def test_predictions_match_brms(model):
    arguments = {k: np.nan if v is None else v for k, v in dict(model["arguments"]).items()}
    formula, family = bf(model["formula"], **dict(model["dpars"])), model["family"]
    fit = brm(formula, BRMS_RESULTS["data"], brmsfamily(family, **arguments), empty=True)
    for method, expected in model["results"].items():
        assert_allclose(getattr(fit.with_draws(model["draws"]), method)(), expected, 1e-6, 1e-9)


@pytest.mark.parametrize(("case_index", "pair"), list(enumerate(product(ORDINAL, LINKS))))
def test_hurdle_ordinal_with_disc_and_cs_is_normalized(case_index, pair):
    """brms's own logit hurdle_cumulative does not sum to one with disc or cs()."""
    name, link = pair
    is_weighted, threads = WEIGHT_AND_THREAD_OPTIONS[
        (case_index + case_index // len(LINKS)) % len(WEIGHT_AND_THREAD_OPTIONS)
    ]
    formula = bf(f"{add_weights('code', is_weighted)} ~ x + cs(I(z / 4))", disc="~ 0 + I(z / 4)")
    family = brmsfamily(f"hurdle_{name}", link)
    fit = check_against_stan(brm(formula, SMALL_DATA, family, empty=True, threads=threads))
    assert_valid_distribution(fit, pd.DataFrame({"code": range(5), "x": 0.4, "z": 1.3, "w": 1}))


@pytest.mark.parametrize("spacing", ["flexible", "equidistant", "sum_to_zero"])
@pytest.mark.parametrize("name", [*ORDINAL, "hurdle_cumulative"])
def test_grouped_thresholds_with_nonlinear_mu(name, spacing):
    y = "code" if "hurdle" in name else "rank"
    formula = bf(f"{y} | thres(gr = item) ~ exp(a) * x", a="~ 1", nl=True)
    family = brmsfamily(name, "softit", threshold=spacing)
    fit = check_against_stan(brm(formula, SMALL_DATA, family, empty=True))
    assert_valid_distribution(
        fit, pd.DataFrame({y: np.unique(SMALL_DATA[y]), "x": 1.0, "item": "long"})
    )
    short = fit.posterior_epred({"x": [1.0], "item": ["short one"]})[0, 0]
    assert short[-1] == 0 and short.sum() == pytest.approx(1)
    draws = fit.as_draws_df().filter(like="b_Intercept[long,").to_numpy()[0]
    assert (np.ptp(np.diff(draws)) < 1e-12) == (spacing == "equidistant")
    assert (abs(draws.sum()) < 1e-12) == (spacing == "sum_to_zero")


@pytest.mark.parametrize(("is_weighted", "threads"), WEIGHT_AND_THREAD_OPTIONS)
@pytest.mark.parametrize("name", LHS_BY_FAMILY)
def test_stan_equals_log_lik_for_unordered_categories(name, is_weighted, threads):
    formula = f"{add_weights(LHS_BY_FAMILY[name], is_weighted)} ~ x"
    check_against_stan(brm(formula, SMALL_DATA, name, empty=True, threads=threads))


@pytest.mark.parametrize(
    ("family", "dpars"),
    [
        *((brmsfamily("dirichlet2", link), {}) for link in ("softplus", "squareplus", "logm1")),
        (brmsfamily("dirichlet", link_phi="softplus", refcat=np.nan), {"phi": "~ z"}),
        (brmsfamily("dirichlet_multinomial", refcat="car"), {"phi": "~ z", "mubus": 0.3}),
        (brmsfamily("logistic_normal", link_sigma="squareplus"), {"sigmasilt": "~ z"}),
        (brmsfamily("categorical", refcat=np.nan), {"mulow": 0.0, "mutop": "~ z"}),
    ],
    ids=str,
)
def test_stan_equals_log_lik_with_other_links_and_references(family, dpars):
    check_against_stan(
        brm(bf(f"{LHS_BY_FAMILY[family.name]} ~ x", **dpars), SMALL_DATA, family, empty=True)
    )


@pytest.mark.parametrize("name", CATEGORY_CASES)
def test_optimized_program_is_whitened_and_starts_near_mode(name):
    fit = CATEGORY_CASES[name].brm(empty=True)
    check_against_stan(fit)
    (program,) = compile_optimized(fit.model, fit.options)
    evaluator = StanEvaluator(program)
    _, gradient = evaluator.stan.log_prob_grad(evaluator.draw_point(seed=1, radius=0.01))
    assert program.has_laplace_approximation
    # The initial point is within a few posterior sds of the mode.
    assert np.abs(gradient * np.sqrt(program.variances)).max() < 4


def test_categorical_sums_to_one():
    fit = check_against_stan(brm("kind ~ x", SMALL_DATA, "categorical", empty=True))
    assert_valid_distribution(fit, pd.DataFrame({"kind": fit.categories, "x": 1.5}))


def _build_fit_with_one_draw(name, **extra_draws):
    columns = ("car", "bike") if LHS_BY_FAMILY[name] == COUNT_RESPONSE else ("silt", "clay")
    draws = {f"b_mu{column}_Intercept": [b] for column, b in zip(columns, (0.5, -0.7), strict=True)}
    return brm(f"{LHS_BY_FAMILY[name]} ~ 1", SMALL_DATA, name, empty=True).with_draws(
        draws | extra_draws
    )


PROBABILITIES = softmax([0, 0.5, -0.7])


@pytest.mark.parametrize(
    ("name", "extra_draws", "distribution"),
    [
        ("multinomial", {}, stats.multinomial(5, PROBABILITIES)),
        (
            "dirichlet_multinomial",
            {"phi": [3.0]},
            stats.dirichlet_multinomial(3 * PROBABILITIES, 5),
        ),
    ],
)
def test_multinomial_pmf_is_normalized_and_matches_predictions(name, extra_draws, distribution):
    fit = _build_fit_with_one_draw(name, **extra_draws)
    counts = np.array([outcome for outcome in product(range(6), repeat=3) if sum(outcome) == 5])
    rows = pd.DataFrame(counts, columns=["bus", "car", "bike"]).assign(n=5)
    probabilities = np.exp(fit.log_lik(rows)[0])
    assert probabilities == pytest.approx(
        distribution.pmf(counts)
    ) and probabilities.sum() == pytest.approx(1)
    assert fit.posterior_epred({"n": [5]})[0, 0] == pytest.approx(probabilities @ counts)
    predictions = fit.posterior_predict({"n": [5] * 8000}, seed=1)[0]
    assert (predictions[:, None] == counts).all(axis=-1).mean(axis=0) == pytest.approx(
        probabilities, abs=0.015
    )


@pytest.mark.parametrize(
    ("name", "extra_draws"),
    [
        ("dirichlet", {"phi": [12.0]}),
        ("dirichlet2", {"b_musand_Intercept": [1.0], "b_muclay_Intercept": [1.2]}),
        ("logistic_normal", {"sigmasilt": [0.5], "sigmaclay": [0.8], "lncor__silt__clay": [0.6]}),
    ],
)
def test_simplex_density_is_normalized_and_matches_predictions(name, extra_draws):
    fit, grid = _build_fit_with_one_draw(name, **extra_draws), (np.arange(200) + 0.5) / 200
    first, rest = (axis.ravel() for axis in np.meshgrid(grid, grid))
    proportions = np.column_stack([first, (1 - first) * rest, (1 - first) * (1 - rest)])
    rows = pd.DataFrame(proportions, columns=["sand", "silt", "clay"])
    masses = np.exp(fit.log_lik(rows)[0]) * (1 - first) / len(rows)
    assert masses.sum() == pytest.approx(1, abs=1e-3)
    predictions = fit.posterior_predict(rows[:20_000], seed=1)[0]
    assert predictions.mean(axis=0) == pytest.approx(masses @ proportions, abs=0.005)
    assert predictions.T @ predictions / len(predictions) == pytest.approx(
        proportions.T * masses @ proportions, abs=0.004
    )
    if name != "logistic_normal":
        assert fit.posterior_epred(rows[:1])[0, 0] == pytest.approx(masses @ proportions, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "link"), [*product(ORDINAL, LINKS), *((name, None) for name in LHS_BY_FAMILY)]
)
def test_log_lik_is_finite_at_extreme_linear_predictors(name, link):
    """Stan rejects a row whose probability underflows. Until then it agrees with `log_lik`."""
    extreme_offset = {"probit_approx": 17, "probit": 33, "cloglog": 12}.get(link, 200)
    rows = SMALL_DATA.assign(far=np.resize([-extreme_offset, extreme_offset, 0], len(SMALL_DATA)))
    dpars = {"mulow": "~ offset(-far)"} if name == "categorical" else {}
    formula = bf(f"{LHS_BY_FAMILY.get(name, 'rank')} ~ offset(far)", **dpars)
    prior = set_prior("normal(0, 1)", class_="Intercept") if link else None
    check_against_stan(brm(formula, rows, brmsfamily(name, link), prior, empty=True))


def test_categorical_logits_do_not_overflow():
    rows = pd.DataFrame({"kind": ["a", "b", "c"], "far": [-900, 900, 900]})
    check_against_stan(brm("kind ~ offset(far)", rows, "categorical", empty=True))


def test_crossing_thresholds_restrict_initial_values_and_warn():
    fit = brm("rank ~ cs(x)", SMALL_DATA, "cumulative", empty=True)
    assert not compile_reference(fit.model, fit.options).has_full_support
    draws = {f"b_Intercept[{k}]": [k] for k in (1, 2, 3)} | {f"bcs_x[{k}]": [k] for k in (1, 2, 3)}
    with pytest.warns(FormulastanWarning, match="thresholds cross"):
        fit.with_draws(draws).posterior_epred({"x": [2.0]})


def test_multivariate_responses_have_separate_categories():
    formula = (
        bf("rank | thres(gr = item) ~ x", family=formulastan.cumulative(threshold="equidistant"))
        + bf("code ~ cs(x)", family="hurdle_acat")
        + bf("kind ~ x", family="categorical")
        + bf(f"{SIMPLEX_RESPONSE} ~ x", family="logistic_normal")
    )
    fit = check_against_stan(brm(formula, SMALL_DATA, empty=True, threads=threading(2)))
    names = {"b_rank_Intercept[long,3]", "delta_rank_1", "bcs_code_x[3]", "b_mulow_kind_x"}
    assert names < set(fit.as_draws_df())
    assert "P(kind = lo w)" in fit.fitted(resp=["rank", "kind"])


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("kind ~ x", "cumulative", "no order: row 0 .* categorical family"),
        ("rank | thres(2) ~ x", "sratio", r"beyond its last threshold.*row \d"),
        ("rank | thres(few + 3) ~ x", "sratio", "must be the same within a group"),
        ("rank | thres(gr = rank) ~ x", "acat", "in the group '1', but needs from 2"),
        ("y | thres(3) ~ x", "gaussian", "has no thres"),
        ("y ~ cs(x)", "gaussian", "main formula of an ordinal family"),
        (bf("rank ~ x", disc="~ cs(z)"), "acat", "main formula of an ordinal family"),
        ("rank | thres(gr = item) ~ cs(x)", "acat", "not supported with thres"),
        ("rank ~ (x + cs(z) | few)", "acat", "can hold nothing else"),
        ("rank ~ cs(1)", "acat", "for group terms"),
        ("rank ~ cs(x):z", "acat", "interaction"),
        ("kind ~ x", brmsfamily("categorical", refcat="low"), "Did you mean 'lo w'"),
        (bf("kind ~ x", mumid="~ z"), "categorical", "Did you mean 'mumid1'"),
        (f"{SIMPLEX_RESPONSE} ~ x", "categorical", "multinomial or dirichlet"),
        ("x ~ z", "sratio", "whole numbers.*row 0.*gaussian or student family"),
        ("rank | cens(yes) ~ x", "acat", "cens"),
        ("cbind(sand) ~ x", "dirichlet", "needs from 2"),
        ("sand ~ x", "dirichlet", "Write cbind"),
        ("cbind(sand, 1 - sand) ~ x", "dirichlet", "needs a name"),
        ("cbind(sand, sand) ~ x", "dirichlet", "same name"),
        ("cbind(sand, silt) ~ x", "dirichlet", "add up to 1.*row 0"),
        ("cbind(bus, car, bike) ~ x", "dirichlet", r"above 0.*row \d.*use multinomial"),
        ("cbind(bus, car) | trials(n) ~ x", "multinomial", r"add up to the trials.*row \d"),
        (
            f"{SIMPLEX_RESPONSE} | trials(n) ~ x",
            "multinomial",
            "whole numbers.*row 0.*use dirichlet",
        ),
        ("cbind(bus, car, bike) ~ x", "multinomial", "needs the number of trials"),
        (
            f"{SIMPLEX_RESPONSE} ~ x",
            brmsfamily("logistic_normal", refcat=np.nan),
            "needs a reference",
        ),
    ],
)
def test_invalid_category_models_raise(formula, family, message):
    with pytest.raises(FormulastanError, match=f"(?s){message}"):
        brm(formula, SMALL_DATA, family, empty=True)
