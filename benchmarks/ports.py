"""Check that R scripts and their ports to Python are the same models.

python -m benchmarks.ports SHARED [--baserunning]

Each case in SHARED/reference must give the same Stan program and data when run and when ported.
With --baserunning, baserunning.R is sampled both ways instead, on the plays in data/baseball/.
"""

import argparse
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.backends import read_reference_scripts
from formulastan import Fit, port_r, run_r


def run_and_port_script(script: str, data: dict[str, Any]) -> tuple[Fit, Fit]:
    namespace = dict(data)
    direct_fit = run_r(script, data)["fit"]
    exec(port_r(script), namespace)
    return direct_fit, namespace["fit"]


def is_same_model(first: Fit, second: Fit) -> bool:
    first_data, second_data = first.standata(), second.standata()
    is_same_data = list(first_data) == list(second_data) and all(
        np.array_equal(first_data[name], second_data[name]) for name in first_data
    )
    return is_same_data and first.stancode() == second.stancode()


def check_cases(reference: Path) -> bool:
    results = []
    for name, script, data in read_reference_scripts(reference):
        with warnings.catch_warnings(action="ignore"):
            results.append(is_same_model(*run_and_port_script(script, data)))
        if not results[-1]:
            print(f"{name} DIFFERS.")
    print(f"{sum(results)} of {len(results)} cases give the same Stan and data both ways.")
    return bool(results) and all(results)


def check_baserunning(directory: Path) -> bool:
    season = pd.read_csv(directory / "baserunning.csv.gz").query(
        "force_out == 0 and no_chance == 0"
    )
    script = (Path(__file__).parent / "baserunning.R").read_text()
    fits = run_and_port_script(script, {"plays": season.sample(4000, random_state=1)})
    direct_draws, ported_draws = (fit.as_draws_df() for fit in fits)
    is_same: bool = direct_draws.equals(ported_draws)
    print(f"Draws of shape {direct_draws.shape}: {'the same' if is_same else 'DIFFERENT'}.")
    return is_same


def main() -> int:
    parser = argparse.ArgumentParser(description="Check R scripts against their ports.")
    parser.add_argument("shared", type=Path)
    parser.add_argument("--baserunning", action="store_true", help="sample that model both ways")
    arguments = parser.parse_args()
    if arguments.baserunning:
        return int(not check_baserunning(arguments.shared / "data" / "baseball"))
    return int(not check_cases(arguments.shared / "reference"))


if __name__ == "__main__":
    sys.exit(main())
