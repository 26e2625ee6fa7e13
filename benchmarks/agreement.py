"""Compare the posterior of the baserunning sample with one sampled in brms's parameterization.

python -m benchmarks.agreement DIRECTORY [--backend cmdstanpy] [--threads 2] [--authors]

DIRECTORY contains baserunning.csv.gz and baserunning_sample_posterior.json.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

from examples.baserunning import fit_baserunning, select_opportunities
from formulastan import threading

MAX_ABS_Z = 4.0  # With about 100 comparisons, the false alarm rate is below 1%.
AUTHORS_SETTINGS = {
    "chains": 1,
    "cores": 1,
    "seed": 1234,
    "warmup": 1000,
    "iter": 2000,
    "normalize": False,
    "control": {"max_treedepth": 12, "adapt_delta": 0.95},
    "threads": threading(8, static=True, grainsize=round(4000 / 128)),
}


def compare_with_reference(draws: Any, reference: dict[str, float]) -> dict[str, float]:
    """Return the z-score of the mean and the sd ratio, for `draws` of shape (chain, draw)."""
    combined_mcse = np.hypot(reference["mcse"], array_stats.mcse(draws, method="mean"))
    return {
        "z": (draws.mean() - reference["mean"]) / combined_mcse,
        "sd": draws.std() / reference["sd"],
    }


def report_agreement(table: pd.DataFrame) -> int:
    """Print a table of z-scores and sd ratios, and return the exit code."""
    worst_variable = table.z.abs().idxmax()
    print(f"{len(table)} means: max |z| {abs(table.z[worst_variable]):.1f}, for {worst_variable}.")
    print(
        f"Standard deviations: {table.sd.min():.2f} to {table.sd.max():.2f} times the reference's."
    )
    return 0 if (table.z.abs() <= MAX_ABS_Z).all() else 1


def main() -> int:
    parser = argparse.ArgumentParser(description="Check the baserunning posterior against brms's.")
    parser.add_argument("directory", type=Path)
    parser.add_argument("--backend", default="stanli")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--authors", action="store_true", help="use the authors' sampler settings")
    arguments = parser.parse_args()
    reference = json.loads((arguments.directory / "baserunning_sample_posterior.json").read_text())
    sample = select_opportunities(pd.read_csv(arguments.directory / "baserunning.csv.gz"))
    sample = sample.sample(4000, random_state=1)

    sampler = AUTHORS_SETTINGS if arguments.authors else {"seed": 1, "threads": arguments.threads}
    fit = fit_baserunning(sample, backend=arguments.backend, refresh=0, **sampler)
    draws, shape = fit.as_draws_df(), (fit.settings.chains, -1)
    rows = {
        name: compare_with_reference(draws[name].to_numpy().reshape(shape), expected)
        for name, expected in reference["variables"].items()
    }
    probabilities = fit.posterior_epred(sample[: len(reference["probabilities"])])
    for row, by_code in enumerate(reference["probabilities"]):
        for code, expected in enumerate(by_code):
            rows[f"P[{row}, {code}]"] = compare_with_reference(
                probabilities[:, row, code].reshape(shape), expected
            )

    return report_agreement(pd.DataFrame(rows).T)


if __name__ == "__main__":
    sys.exit(main())
