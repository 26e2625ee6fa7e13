"""Time predictions, log_lik, loo, summary and conditional_effects beside brms, on 4,000 draws.

python -m benchmarks.results

brms needs `Rscript` on the path, as docs/speed.md describes.
"""

import json
import subprocess
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from examples.baserunning import FORMULA, PRIORS, select_opportunities
from formulastan import Fit, brm
from formulastan.simulators import simulate_baserunning

CALLS = ("posterior_epred", "posterior_predict", "log_lik", "loo", "summary", "conditional_effects")


def time_formulastan(fit: Fit) -> dict[str, float]:
    calls: dict[str, Callable[[], object]] = {name: getattr(fit, name) for name in CALLS}
    if fit.categories:
        calls["conditional_effects"] = partial(fit.conditional_effects, categorical=True)
    seconds = {}
    for name, call in calls.items():
        start_time = time.process_time()
        call()
        seconds[name] = time.process_time() - start_time
    return seconds


def time_brms(fit: Fit) -> dict[str, float]:
    factors = fit.data.select_dtypes("category").columns
    with TemporaryDirectory() as directory:
        fit.data.to_csv(data := Path(directory, "data.csv"), index=False)
        script, formula = Path(__file__).with_name("brms_results.R"), repr(fit.model.formula)
        command = [
            "Rscript",
            str(script),
            str(data),
            formula.replace("\n", ";"),
            fit.model.family.name,
        ]
        run = subprocess.run([*command, *factors], stdout=subprocess.PIPE, text=True, check=True)
    seconds: dict[str, float] = json.loads(run.stdout.strip().splitlines()[-1])
    return seconds


def main() -> None:
    warnings.simplefilter("ignore")
    plays = select_opportunities(simulate_baserunning(2000))
    plays["bases_taken_code"] -= 1  # brms codes the hurdle as 0.
    rng = np.random.default_rng(1)
    trial = pd.DataFrame({"day": np.tile(range(10), 30), "subject": np.repeat(range(30), 10)})
    trial["y"] = trial.day * rng.normal(1, 0.5, 30)[trial.subject] + rng.normal(size=300)
    fits = {
        "gaussian, 300 rows": brm("y ~ day + (day | subject)", trial, seed=1, refresh=0),
        "baserunning, 2,000 rows": brm(
            FORMULA, plays, "hurdle_cumulative", PRIORS, seed=1, refresh=0
        ),
    }
    for title, fit in fits.items():
        with threadpool_limits(1):
            table = pd.DataFrame({"formulastan": time_formulastan(fit), "brms": time_brms(fit)})
        table["speedup"] = table.brms / table.formulastan
        print(f"\nCPU seconds: {title}\n{table.round(3)}", flush=True)


if __name__ == "__main__":
    main()
