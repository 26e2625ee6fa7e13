"""Measure how each step's CPU time and memory scale with the row count and the level count.

python -m benchmarks.scaling
"""

import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.baseline import build_gradient_call, time_gradients
from formulastan import brm
from formulastan.compiler.pipeline import compile_optimized

FORMULA = "y ~ x + s(z) + (x | g) + (1 | h)"
SIZES = ((30_000, 1_000), (300_000, 1_000), (300_000, 10_000), (300_000, 100_000))
DRAW_COUNT = 100


def simulate_data(row_count: int, level_count: int) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    x, z = rng.normal(size=(2, row_count))
    g, h = rng.permutation(row_count) % level_count, rng.integers(500, size=row_count)
    effects = rng.normal(0, 0.5, (3, level_count))
    signal = x + np.sin(2 * z) + effects[0, g] + effects[1, g] * x + effects[2, h]
    return pd.DataFrame(
        {"y": rng.logistic(size=row_count) < signal, "x": x, "z": z, "g": g, "h": h}
    )


def measure_steps(
    row_count: int, level_count: int, directory: Path
) -> dict[tuple[str, str], float]:
    metrics = {}

    def measure_step(step: str, run_step: Callable[[], Any]) -> Any:
        start_time = time.process_time()
        result = run_step()
        metrics[step, "s"] = time.process_time() - start_time
        tracemalloc.start()  # Tracing distorts the timing, so memory is measured in a second run.
        run_step()
        metrics[step, "MB"] = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        return result

    data = simulate_data(row_count, level_count)
    fit = measure_step("model", lambda: brm(FORMULA, data, "bernoulli", empty=True))
    measure_step("compilation", lambda: compile_optimized(fit.model, fit.options))
    metrics["gradient", "ms"] = 1000 * time_gradients(build_gradient_call(fit))[0]
    fit = fit.update(chains=1, iter=DRAW_COUNT, warmup=0, control={"max_treedepth": 1}, refresh=0)
    measure_step("prediction", fit.posterior_epred)
    measure_step("saving", lambda: fit.save(directory / "fit"))
    return metrics


def main() -> None:
    brm(
        FORMULA, simulate_data(2000, 500), "bernoulli", empty=True
    )  # Excludes imports from the timing.
    with tempfile.TemporaryDirectory() as directory:
        table = pd.DataFrame({size: measure_steps(*size, Path(directory)) for size in SIZES})
    print(table.rename_axis(columns=["rows", "levels"]).round(2).to_string())


if __name__ == "__main__":
    main()
