"""The selection family, compared with a SciPy implementation of its equations."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import formulastan as fs
from examples.steals import BREAK_EVEN, LINEAR_FORMULA, OUTCOME, PUBLISHED_FORMULA, write_report
from formulastan import bf, brm, set_prior, threading
from formulastan.simulators import STEAL_VALUES, simulate_steals
from tests.likelihoods import assert_stan_equals_log_lik

STEALS = simulate_steals(300)
FAMILY = fs.selection_beta_binomial(
    success_value=0.4, failure_value=-0.1, stay_value=0.2, scale=0.5
)
DRAWS = {"b_Intercept": [np.log(2)], "beta": [6.0], "omega0": [0.3], "omega1": [1.5]}


def test_density_mean_and_draws_follow_the_equations():
    fit = brm(f"{OUTCOME} ~ 1", STEALS, FAMILY, empty=True).with_draws(DRAWS)
    utility = (0.4 * 0.75 - 0.1 * 0.25 - 0.2) / 0.5
    attempt = special.expit(0.3 + 1.5 * utility)
    rows = pd.DataFrame(
        [(a, k) for a in range(5) for k in range(a + 1)], columns=["attempts", "caught"]
    )
    probabilities = stats.binom.pmf(rows.attempts, 4, attempt) * stats.betabinom.pmf(
        rows.caught, rows.attempts, 2, 6
    )
    assert np.exp(fit.log_lik(rows.assign(opportunities=4))[0]) == pytest.approx(probabilities)
    single_row = {"opportunities": [4]}
    expected = {
        None: 4 * attempt * 0.25,
        "failure": 0.25,
        "utility": utility,
        "attempt": attempt,
        "alpha": 2,
    }
    for dpar, value in expected.items():
        assert fit.posterior_epred(single_row, dpar=dpar).item() == pytest.approx(value)
    draws = fit.posterior_predict({"opportunities": [4] * 8000}, seed=1)[0]
    marginal_probabilities = np.bincount(rows.caught, probabilities)
    assert np.bincount(draws.astype(int), minlength=5) / 8000 == pytest.approx(
        marginal_probabilities, abs=0.02
    )
    assert fit.expected_utility(lambda k, _: k == 0, single_row).item() == pytest.approx(
        marginal_probabilities[0]
    )


@pytest.mark.parametrize("threads", [None, threading(2)], ids=["serial", "threads"])
@pytest.mark.parametrize(
    "formula",
    [
        PUBLISHED_FORMULA,
        LINEAR_FORMULA,
        bf(f"{OUTCOME} + weights(time2B) ~ 1", "omega0 + omega1 ~ 1", family=FAMILY),
    ],
    ids=["published", "ordinary", "omegas"],
)
def test_stan_equals_log_lik(formula, threads):
    assert_stan_equals_log_lik(brm(formula, STEALS, threads=threads, empty=True))


def test_default_priors_are_proper_and_follow_the_predictors_scale():
    priors = (
        fs.default_prior(LINEAR_FORMULA, STEALS)
        .set_index(["class", "coef", "dpar"])
        .prior.sort_index()
    )
    assert priors["b", "time2B", ""] == f"normal(0, {1 / STEALS.time2B.std(ddof=0):.3g})"
    fit = brm(LINEAR_FORMULA, STEALS, prior=set_prior("normal(0, 3)", dpar="alpha"), empty=True)
    assert "normal_lpdf(b | 0, 3)" in fit.stancode()


def test_simulated_parameters_are_recovered():
    steals = simulate_steals(2000, seed=1)
    fit = brm(LINEAR_FORMULA, steals, chains=2, iter=600, seed=1, refresh=0)
    draws, truth = fit.as_draws_df(), pd.Series(steals.attrs["truth"])
    z_scores = (draws[truth.index].mean() - truth) / draws[truth.index].std()
    assert z_scores.abs().max() < 3
    assert draws.b_beta_sprint_speed.std() < 0.1


@pytest.mark.parametrize(
    ("change", "message"),
    [({"caught": 9}, "above its attempts.*row 7"), ({"attempts": 9}, "above its trials.*row 7")],
)
def test_inconsistent_counts_error_names_row(change, message):
    steals = STEALS.copy()
    steals.loc[7, list(change)] = 9
    with pytest.raises(fs.DataError, match=message):
        brm(LINEAR_FORMULA, steals)


@pytest.mark.filterwarnings("ignore::formulastan.FormulastanWarning")
@pytest.mark.parametrize("threads", [None, 2])
def test_zero_attempts_give_low_attempt_probability(threads):
    steals = STEALS.assign(attempts=0, caught=0)
    fit = brm(LINEAR_FORMULA, steals, threads=threads, chains=1, iter=200, seed=1, refresh=0)
    assert fit.posterior_epred(dpar="attempt").mean() < 0.02


def test_outcome_values_and_attempts_are_required():
    with pytest.raises(fs.ArgumentError, match="needs success_value"):
        brm(f"{OUTCOME} ~ 1", STEALS, "selection_beta_binomial")
    with pytest.raises(fs.FormulaError, match="number of attempts"):
        brm("caught | trials(opportunities) ~ 1", STEALS, FAMILY)


@pytest.mark.filterwarnings("ignore::formulastan.FormulastanWarning")
def test_steals_example_writes_report_plot_and_fit(tmp_path, capsys):
    write_report(STEALS, None, tmp_path, chains=1, iter=400, seed=1, refresh=0)
    assert "71.2% breaks even" in capsys.readouterr().out
    assert (tmp_path / "utility.png").read_bytes().startswith(b"\x89PNG")
    fit = fs.load(tmp_path / "steals.zip")
    success, utility = 1 - fit.posterior_epred(dpar="failure"), fit.posterior_epred(dpar="utility")
    assert np.array_equal(success > BREAK_EVEN, utility > 0)
    assert dict(fit.family.arguments) == STEAL_VALUES
