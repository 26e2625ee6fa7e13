"""Baseball Prospectus's model of baserunning on balls in play.

    python examples/baserunning.py
    python examples/baserunning.py baserunning.csv.gz run_values.csv --out results

The first command fits simulated plays and prints the summary. The second fits a real season with
shared thresholds and with thresholds for each start base, compares the two, rates the runners and
fielders with the better one, and tests whether sprint speed improves prediction.
"""

import argparse
from pathlib import Path
from typing import Any

import pandas as pd

from formulastan import Fit, bf, brm, loo_compare, set_prior
from formulastan.simulators import simulate_baserunning

# Being thrown out is a hurdle with separate predictors. The bases taken are ordinal.
PREDICTORS = """1 + s(ls_blend, la_blend, eb_blend)
    + (potential_tag_up || start_base : credited_pos_num) + (1 | fielder_id_at_pos_num)
    + (credited_pos_num || outs_start) + runner_speed + (1 | runner_id) + throwing_error"""
HURDLE = """~ 1 + (1 | fielder_id_at_pos_num) + s(ls_blend, la_blend)
    + (start_base || credited_pos_num) + (credited_pos_num || outs_start)"""
FORMULA = bf(f"bases_taken_code ~ {PREDICTORS}", hu=HURDLE)
# A start base has thresholds up to its highest observed code. Higher codes have probability 0.
FORMULA_BY_BASE = bf(f"bases_taken_code | thres(gr = start_base) ~ {PREDICTORS}", hu=HURDLE)
FORMULAS = {"published": FORMULA, "by_base": FORMULA_BY_BASE}
PRIORS = [set_prior("normal(0, 5)", class_="b"), set_prior("normal(0, 5)", class_="b", dpar="hu")]


def select_opportunities(plays: pd.DataFrame) -> pd.DataFrame:
    """Select the plays in which the runner had a choice, and convert coded columns to factors."""
    factors = dict.fromkeys(["start_base", "credited_pos_num", "outs_start"], "category")
    return plays[(plays.force_out == 0) & (plays.no_chance == 0)].astype(factors)


def fit_baserunning(
    plays: pd.DataFrame, formula_name: str = "published", **sampler_options: Any
) -> Fit:
    formula = FORMULAS[formula_name]
    return brm(formula, plays, family="hurdle_cumulative", prior=PRIORS, **sampler_options)


def rate_runners(fit: Fit, run_values: pd.DataFrame) -> pd.DataFrame:
    """Compute DRBa: runs above a runner of mean speed, on the same plays and throwing errors."""
    typical = {"runner_speed": fit.data.runner_speed.mean()}
    return fit.contributions("runner_id", run_values, typical)


def rate_fielders(fit: Fit, run_values: pd.DataFrame) -> pd.DataFrame:
    """Compute THR: runs saved relative to a fielder with the league's throwing error rate."""
    typical = {"throwing_error": fit.data.throwing_error.value_counts(normalize=True)}
    runs_saved = run_values.assign(run_value=-run_values.run_value)
    return fit.contributions("fielder_id_at_pos_num", runs_saved, typical)


def tabulate_impossible_mass(fits: dict[str, Fit], run_values: pd.DataFrame) -> pd.DataFrame:
    """Summarize each fit's probability of the outcomes with no run value, by start base."""
    tables = {
        name: fit.impossible_mass(run_values).groupby(fit.data.start_base).agg(["mean", "max"])
        for name, fit in fits.items()
    }
    return pd.concat(tables, axis=1)


def write_leaderboards(
    fit: Fit, plays: pd.DataFrame, run_values: pd.DataFrame, output_directory: Path
) -> None:
    """Print the ratings of runners and fielders, and save them as CSV files."""
    leaderboards = {
        "DRBa": (rate_runners(fit, run_values), "runner_name"),
        "THR": (rate_fielders(fit, run_values), "fielder_name"),
    }
    for metric, (leaderboard, name_column) in leaderboards.items():
        if name_column in plays:
            leaderboard.insert(
                0, "name", plays.groupby(leaderboard.index.name)[name_column].first()
            )
        leaderboard.to_csv(output_directory / f"{metric}.csv")
        print(f"\n{metric}: runs per play (rate) and in total (total)")
        print(leaderboard.to_string(max_rows=20, float_format="{:.3f}".format))


def write_report(
    plays: pd.DataFrame, run_values: pd.DataFrame, output_directory: Path, **sampler_options: Any
) -> None:
    """Fit both formulas, compare them, and save the better one's results in `output_directory`."""
    output_directory.mkdir(parents=True, exist_ok=True)
    run_values = run_values[["start_base", "outs_start", "bases_taken_code", "run_value"]]
    fits = {
        name: fit_baserunning(plays, name, file=output_directory / f"{name}.zip", **sampler_options)
        for name in FORMULAS
    }
    impossible_mass = tabulate_impossible_mass(fits, run_values)
    print(f"Probability of impossible outcomes\n{impossible_mass.round(4)}")

    criteria = {name: fit.loo() for name, fit in fits.items()}
    comparison = loo_compare(*criteria.values(), model_names=list(criteria))
    print(f"\nLeave-one-out comparison of the formulas\n{comparison.round(1).to_string()}")
    best_name = comparison.index[0]
    fit = fits[best_name]
    print(f"\nThe results below are from {best_name}.\n{fit}")
    write_leaderboards(fit, plays, run_values, output_directory)

    surface = fit.conditional_effects(
        "ls_blend:la_blend", surface=True, categorical=True, robust=False, too_far=0.05
    )
    surface.plot().savefig(output_directory / "batted_balls.png", dpi=110)

    reduced_fit = fits["published"].update(
        ". ~ . - runner_speed", file=output_directory / "without_speed.zip", **sampler_options
    )
    comparison = loo_compare(with_speed=criteria["published"], without_speed=reduced_fit.loo())
    print(f"\nLeave-one-out comparison of the published formula\n{comparison.round(1).to_string()}")
    print(f"\nThe fits, the full leaderboards and batted_balls.png are in {output_directory}.")


def main() -> None:
    parser = argparse.ArgumentParser(description="Fit the baserunning model.")
    parser.add_argument("plays", nargs="?", type=Path, help="a CSV file; simulated if omitted")
    parser.add_argument("run_values", nargs="?", type=Path, help="a CSV file, for the ratings")
    parser.add_argument("--out", type=Path, default=Path("results"), help="the output directory")
    arguments = parser.parse_args()
    plays = select_opportunities(
        pd.read_csv(arguments.plays) if arguments.plays else simulate_baserunning()
    )
    if arguments.run_values:
        write_report(plays, pd.read_csv(arguments.run_values), arguments.out, seed=1234)
    else:
        print(fit_baserunning(plays, seed=1234))


if __name__ == "__main__":
    main()
