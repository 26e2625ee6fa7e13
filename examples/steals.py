"""Gabry and Goodrich's model of stealing second base: should this runner go?

    python examples/steals.py
    python examples/steals.py steals_2017.csv --matchup "Mookie Betts" "CC Sabathia" "Gary Sanchez"

The first command uses simulated matchups. Both print the advice for one matchup, plot the posterior
of its utility, and compare the managers' attempts with the model's recommendations.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from formulastan import Fit, bf, brm, nlf, param, read_data, selection_beta_binomial
from formulastan.simulators import STEAL_VALUES, simulate_steals

PLAYERS = ["runner", "pitcher", "catcher"]
OUTCOME = "caught | attempts(attempts) + trials(opportunities)"

# The probability of being caught is alpha / (alpha + beta), where alpha is the skill of the pitcher
# and catcher, and beta that of the runner.
PUBLISHED_FORMULA = bf(
    f"{OUTCOME} ~ nlevels(pitcher) * hold * arm",
    nlf("beta ~ legs"),
    hold=param("dirichlet(ifelse(p_throws == 'L', rho2, rho1))", per="pitcher"),
    arm=param("exponential(gamma * time2B)", per="catcher"),
    legs=param("exponential(inv_top_speed)", per="runner"),
    rho1=param("exponential(1)"),
    rho2=param("pareto(rho1, 2)"),
    gamma=param("exponential(1)"),
    nl=True,
    family=selection_beta_binomial(**STEAL_VALUES, link="identity", link_beta="identity"),
)
LINEAR_FORMULA = bf(
    f"{OUTCOME} ~ time2B + p_throws + (1 | pitcher) + (1 | catcher)",
    beta="~ sprint_speed + (1 | runner)",
    family=selection_beta_binomial(**STEAL_VALUES),
)
BREAK_EVEN = (STEAL_VALUES["stay_value"] - STEAL_VALUES["failure_value"]) / (
    STEAL_VALUES["success_value"] - STEAL_VALUES["failure_value"]
)


def compute_advice(fit: Fit, matchups: pd.DataFrame) -> pd.DataFrame:
    """Recommend an attempt where the expected utility exceeds that of staying, which is 0."""
    utility = fit.fitted(matchups, dpar="utility").Estimate
    success = 1 - fit.fitted(matchups, dpar="failure").Estimate
    return matchups.assign(success=success, utility=utility, go=utility > 0)


def plot_utility(fit: Fit, matchup: pd.DataFrame) -> Figure:
    utility = fit.posterior_epred(matchup, dpar="utility")[:, 0]
    figure = Figure(figsize=(7, 3.5), layout="constrained")
    axes, bin_edges = figure.subplots(), list(np.arange(np.floor(utility.min()), 1, 0.04))
    axes.hist(utility[utility <= 0], bin_edges, color="#c0504d", label="staying is better")
    axes.hist(utility[utility > 0], bin_edges, color="#4f81bd", label="going is better")
    axes.axvline(utility.mean(), color="black", label="expectation")
    title = "{} against {} and {}".format(*matchup[PLAYERS].iloc[0])
    axes.set_title(title, parse_math=False)
    axes.set(xlabel="Utility of going, against staying", yticks=[])
    axes.legend(frameon=False)
    return figure


def compare_with_managers(fit: Fit, steals: pd.DataFrame) -> pd.DataFrame:
    """Tabulate attempts by recommendation. The comparison is in-sample, not a forecast."""
    recommendations = compute_advice(fit, steals)
    by_advice = recommendations.groupby(
        recommendations.go.map({True: "go", False: "stay"}).rename("model says")
    )
    totals = by_advice[["opportunities", "attempts", "caught"]].sum()
    return totals.assign(
        attempt_rate=totals.attempts / totals.opportunities,
        success_rate=1 - totals.caught / totals.attempts,
    )


def write_report(
    steals: pd.DataFrame, players: list[str] | None, output_directory: Path, **sampler_options: Any
) -> None:
    """Fit the model, print the advice, and save the fit and a plot in `output_directory`."""
    output_directory.mkdir(parents=True, exist_ok=True)
    fit = brm(PUBLISHED_FORMULA, steals, file=output_directory / "steals.zip", **sampler_options)
    print(fit)

    default_players = steals.loc[steals.attempts.idxmax(), PLAYERS].tolist()
    matchup = pd.DataFrame([players or default_players], columns=PLAYERS)
    (result,) = compute_advice(fit, matchup).itertuples()
    decision = "go" if result.go else "stay"
    print(f"\n{result.runner} against {result.pitcher} and {result.catcher}: {decision}.")
    print(f"The chance of success is {result.success:.1%}, and {BREAK_EVEN:.1%} breaks even.")
    plot_utility(fit, matchup).savefig(output_directory / "utility.png", dpi=110)

    print(f"\nManagers' attempts\n{compare_with_managers(fit, steals).round(3).to_string()}")
    print(f"\nThe fit and utility.png are in {output_directory}.")


def main() -> None:
    parser = argparse.ArgumentParser(description="Fit the model of stealing second base.")
    parser.add_argument("steals", nargs="?", type=Path, help="a CSV file; simulated if omitted")
    parser.add_argument("--matchup", nargs=3, metavar=tuple(name.upper() for name in PLAYERS))
    parser.add_argument("--out", type=Path, default=Path("results"), help="the output directory")
    arguments = parser.parse_args()
    steals = read_data(arguments.steals) if arguments.steals else simulate_steals()
    write_report(steals, arguments.matchup, arguments.out, seed=1234)


if __name__ == "__main__":
    main()
