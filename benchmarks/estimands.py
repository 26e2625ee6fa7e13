"""Time estimands beside R's marginaleffects on the same 4,000 draws, or measure their memory.

python -m benchmarks.estimands                    # Needs `Rscript` with brms and marginaleffects.
python -m benchmarks.estimands --cells 1000000    # Peak memory of a poststratification.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import formulastan as fs

FORMULA = "y ~ treatment + age + education + (1 | state)"
DRAW_COUNT = 4000
ROW_COUNT = 1000


def simulate_cells(row_count: int) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    return pd.DataFrame(
        {
            "y": rng.integers(2, size=row_count),
            "treatment": rng.integers(2, size=row_count),
            "age": rng.normal(size=row_count),
            "education": pd.Categorical.from_codes(rng.integers(4, size=row_count), [*"abcd"]),
            "state": rng.integers(50, size=row_count),
            "N": rng.integers(1, 100, size=row_count),
        }
    )


def build_fit(data: pd.DataFrame) -> fs.Fit:
    """Attach simulated draws: the cost of an estimand does not depend on their values."""
    fit = fs.brm(FORMULA, data, "bernoulli", empty=True)
    labels = [label for output in fit.model.outputs for label in output.labels]
    draws = np.random.default_rng(1).uniform(0.05, 0.5, (DRAW_COUNT, len(labels)))
    return fit.with_draws(pd.DataFrame(draws, columns=labels))


def compare_speed(fit: fs.Fit, data: pd.DataFrame) -> pd.DataFrame:
    """Return the CPU seconds of each call here and in R, and the difference in the estimates."""
    calls: dict[str, Callable[[], fs.Estimates]] = {
        "predictions": lambda: fs.predictions(fit, data),
        "avg_predictions": lambda: fs.avg_predictions(fit, data, by="state", wts="N"),
        "avg_comparisons": lambda: fs.avg_comparisons(fit, data, "treatment"),
        "avg_slopes": lambda: fs.avg_slopes(fit, data, "age"),
    }
    with TemporaryDirectory() as directory:
        data.to_csv(Path(directory, "data.csv"), index=False)
        draws = fit.as_draws_df().filter(regex="^(b|sd|r)_")
        draws.to_csv(Path(directory, "draws.csv"), index=False)
        command = ["Rscript", str(Path(__file__).with_suffix(".R")), directory, FORMULA]
        run = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True)
    r_results, rows = json.loads(run.stdout.strip().splitlines()[-1]), {}
    fs.avg_predictions(fit, data[:2], by="state")  # Imports are not timed, here or in R.
    for name, call in calls.items():
        start_time = time.process_time()
        estimates = call().table["estimate"]
        seconds = time.process_time() - start_time
        rows[name] = {
            "formulastan": seconds,
            "marginaleffects": r_results[name]["seconds"],
            "speedup": r_results[name]["seconds"] / seconds,
            "max_difference": np.abs(estimates - r_results[name]["estimates"]).max(),
        }
    return pd.DataFrame(rows).T


def measure_memory(fit: fs.Fit, cell_count: int) -> str:
    """Poststratify `cell_count` cells, and describe the process's peak resident memory."""
    cells, start_time = simulate_cells(cell_count), time.process_time()
    fs.avg_predictions(fit, cells, by="state", wts="N")
    seconds = time.process_time() - start_time
    unit = 1 if sys.platform == "darwin" else 1024
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6
    return f"{cell_count:,} cells: peak of {megabytes:.0f} MB, {seconds:.1f} CPU seconds"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, help="measure memory for this many cells")
    cell_count = parser.parse_args().cells
    fit = build_fit(data := simulate_cells(ROW_COUNT))
    with threadpool_limits(1):
        if cell_count:
            print(measure_memory(fit, cell_count))
        else:
            print(compare_speed(fit, data).to_string(float_format="{:.3g}".format))


if __name__ == "__main__":
    main()
