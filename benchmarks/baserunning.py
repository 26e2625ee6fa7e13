"""Time the baserunning model on real plays, beside brms. docs/speed.md has the method.

python -m benchmarks.baserunning baserunning.csv.gz

brms needs `Rscript` on the path, with conda-forge's r-brms, r-cmdstanr and cmdstan.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from benchmarks.processes import has_converged, measure_command
from examples.baserunning import FORMULA, select_opportunities

# brms takes hours here. Four chains at its authors' settings took 3,586,682 gradients,
# and their smallest effective sample sizes summed to 617.
BRMS_GRADIENTS_PER_EFFECTIVE_DRAW = 5_800
BENCHMARK_NAMES = ("sample", "season", "threads")


def measure_fit(plays: Path, **sampler: Any) -> dict[str, float]:
    usage = measure_command(
        [sys.executable, "-m", "benchmarks.fit_baserunning", plays, json.dumps(sampler)]
    )
    metrics: dict[str, float] = json.loads(usage.output)
    is_converged = has_converged(metrics["R-hat"], metrics["divergent %"])
    return metrics | {
        "CPU s": usage.cpu_seconds,
        "wall s": usage.wall_seconds,
        "peak GB": usage.peak_gb,
        "ESS / CPU s": is_converged * metrics["min ESS"] / usage.cpu_seconds,
    }


def time_brms_gradient(plays: Path) -> float:
    script = Path(__file__).with_name("brms_gradient.R")
    command = ["Rscript", str(script), str(plays), *repr(FORMULA).splitlines(), str(plays.parent)]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return float(output.split()[-1])


def print_runs(title: str, runs: dict[Any, dict[str, float]]) -> pd.DataFrame:
    table = pd.DataFrame.from_dict(runs, orient="index")
    print(f"\n{title}\n{table.round(3).to_string()}", flush=True)
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description="Time the baserunning model beside brms.")
    parser.add_argument("plays", type=Path)
    parser.add_argument("--parts", nargs="+", choices=BENCHMARK_NAMES, default=BENCHMARK_NAMES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--backend", default="stanli")
    arguments = parser.parse_args()
    seeds, backend = arguments.seeds, arguments.backend

    with TemporaryDirectory() as directory:
        season, sample = arguments.plays, Path(directory, "sample.csv")
        select_opportunities(pd.read_csv(season)).sample(4000, random_state=1).to_csv(
            sample, index=False
        )
        if {"sample", "season"} & set(arguments.parts):
            sample_runs = print_runs(
                "Sample, by seed",
                {seed: measure_fit(sample, seed=seed, backend=backend) for seed in seeds},
            )
        if "sample" in arguments.parts:
            gradient_time = statistics.median(time_brms_gradient(sample) for _ in seeds)
            brms_rate = 1 / (gradient_time * BRMS_GRADIENTS_PER_EFFECTIVE_DRAW)
            print(
                f"brms: {1000 * gradient_time:.2f} ms/gradient, {brms_rate:.4f} ESS/CPU s (derived)"
            )
            print(
                "Times brms:",
                ", ".join(f"{rate / brms_rate:.0f}" for rate in sample_runs["ESS / CPU s"]),
            )
        if "season" in arguments.parts:
            season_runs = print_runs(
                "Season, by seed",
                {seed: measure_fit(season, seed=seed, backend=backend) for seed in seeds},
            )
            print(
                "Times the sample's CPU:",
                (season_runs["CPU s"] / sample_runs["CPU s"]).round(1).tolist(),
            )
        if "threads" in arguments.parts:
            single_chain_options = {"chains": 1, "seed": seeds[0], "backend": backend}
            runs = {
                threads or 1: measure_fit(season, threads=threads, **single_chain_options)
                for threads in (None, 2)
            }
            wall_seconds = print_runs("One chain of the season, by threads", runs)["wall s"]
            print(f"Two threads are {wall_seconds[1] / wall_seconds[2]:.2f} times as fast.")


if __name__ == "__main__":
    main()
