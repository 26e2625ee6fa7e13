"""Check the stealing model against a recorded posterior, and time it beside a direct transcription.

python -m benchmarks.steals DIRECTORY [--backend cmdstanpy] [--threads 2] [--benchmark SEED ...]

DIRECTORY contains steals_2017.csv and steals_2017_posterior.json. docs/speed.md has the method.
"""

import argparse
import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import stanli
from arviz_stats.base import array_stats

from benchmarks.agreement import compare_with_reference, report_agreement
from examples.steals import PLAYERS, PUBLISHED_FORMULA
from formulastan import brm
from formulastan.simulators import STEAL_VALUES

SCALARS = ("rho1", "rho2", "gamma", "omega0", "omega1")


def compare_posterior(
    steals: pd.DataFrame, reference: dict[str, Any], **sampler: Any
) -> pd.DataFrame:
    fit = brm(PUBLISHED_FORMULA, steals, refresh=0, seed=1, **sampler)
    draws, shape = fit.as_draws_df(), (fit.settings.chains, -1)
    rows = {
        name: compare_with_reference(draws[name].to_numpy().reshape(shape), expected)
        for name, expected in reference["variables"].items()
    }
    matchups = pd.DataFrame(reference["matchups"])
    for dpar in ("failure", "utility"):
        values = fit.posterior_epred(matchups[PLAYERS], dpar=dpar)
        for row, expected in enumerate(matchups[dpar]):
            rows[f"{dpar}[{row}]"] = compare_with_reference(values[:, row].reshape(shape), expected)
    return pd.DataFrame(rows).T


def sample_formulastan(steals: pd.DataFrame, chains: int, seed: int) -> dict[str, Any]:
    fit = brm(PUBLISHED_FORMULA, steals, chains=chains, seed=seed, refresh=0)
    return {**fit.as_draws_df()[list(SCALARS)], **fit.programs[0].statistics}


def sample_direct_transcription(steals: pd.DataFrame, chains: int, seed: int) -> dict[str, Any]:
    rows_by_player = {player: steals.drop_duplicates(player) for player in PLAYERS}
    data = {
        "N": len(steals),
        **{f"{player}s": len(rows) for player, rows in rows_by_player.items()},
        **{player: pd.factorize(steals[player])[0] + 1 for player in PLAYERS},
        **{name: steals[name].to_numpy() for name in ("opportunities", "attempts", "caught")},
        "hand": 1 + (rows_by_player["pitcher"].p_throws == "L").to_numpy(int),
        "time2B": rows_by_player["catcher"].time2B.to_numpy(),
        "inv_top_speed": rows_by_player["runner"].inv_top_speed.to_numpy(),
        **STEAL_VALUES,
    }
    model = stanli.Model(stan_file=Path(__file__).with_name("steals_direct.stan"), data=data)
    fit = model.sample(chains=chains, warmup=1000, samples=1000, seed=seed, refresh=0)
    return {name: fit[name] for name in (*SCALARS, "divergent__")}


def run_benchmark(steals: pd.DataFrame, chains: int, seeds: list[int]) -> None:
    rows = {}
    for seed in seeds:
        for label, sample in (
            ("formulastan", sample_formulastan),
            ("direct", sample_direct_transcription),
        ):
            start_time = time.process_time()
            draws = sample(steals, chains, seed)
            seconds = time.process_time() - start_time
            scalars = np.array([np.reshape(draws[name], (chains, -1)) for name in SCALARS])
            min_ess = array_stats.ess(scalars).min()
            rows[seed, label] = {
                "min ESS": min_ess,
                "CPU s": seconds,
                "R-hat": array_stats.rhat(scalars.reshape(len(SCALARS), 2 * chains, -1)).max(),
                "divergences": np.sum(draws["divergent__"]),
                "ESS / CPU s": min_ess / seconds,
            }
    table = pd.DataFrame(rows).T
    speeds = table["ESS / CPU s"].unstack()
    print(f"{table.round(3).to_string()}\nSpeedup\n{(speeds.formulastan / speeds.direct).round(1)}")


def main() -> int:
    parser = argparse.ArgumentParser(description="Check or time the stealing model.")
    parser.add_argument("directory", type=Path)
    parser.add_argument("--backend", default="stanli")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--chains", type=int, default=4)
    parser.add_argument("--benchmark", type=int, nargs="+", metavar="SEED", help="time it instead")
    arguments = parser.parse_args()
    steals = pd.read_csv(arguments.directory / "steals_2017.csv")
    if arguments.benchmark:
        run_benchmark(steals, arguments.chains, arguments.benchmark)
        return 0
    reference = json.loads((arguments.directory / "steals_2017_posterior.json").read_text())
    sampler = {name: getattr(arguments, name) for name in ("backend", "threads", "chains")}
    return report_agreement(compare_posterior(steals, reference, **sampler))


if __name__ == "__main__":
    sys.exit(main())
