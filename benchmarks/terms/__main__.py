"""Time each type of term beside brms's program for it, both on stanli. It needs R and brms.

python -m benchmarks.terms [SUBSTRING ...]

With arguments, it runs only the models whose formula contains one of them.
"""

import statistics
import sys
import warnings
from functools import partial

from benchmarks.baseline import RModel, generate_baselines, time_sampling
from benchmarks.terms.cases import generate_cases
from formulastan import Fit, run_r

CHAIN_COUNTS = (4, 1)  # On the large data, brms's program takes minutes for some.


def fit_model(model: RModel, chains: int) -> Fit:
    sampler = f"chains = {chains}, cores = 1, seed = 1, refresh = 0"
    script = f"fit <- brm({model.arguments}, data = data, {sampler})"
    fit: Fit = run_r(script, {"data": model.data, **model.matrices})["fit"]
    return fit


def main(*substrings: str) -> None:
    warnings.simplefilter("ignore")
    selected = [
        pair
        for pair in generate_cases()
        if any(substring in pair[0].arguments for substring in substrings or [""])
    ]
    baselines, ratios = iter(generate_baselines([model for pair in selected for model in pair])), []
    print("| Model | Rows | Times as fast | Rows | Times as fast |\n|---|--:|--:|--:|--:|")
    for pair in selected:
        fit_model(pair[0], chains=1)  # Excludes imports from the timing.
        text = pair[0].arguments.removesuffix(", data2 = list(W = W)").replace("|", r"\|")
        cells = [f"`{text}`"]
        for model, chains in zip(pair, CHAIN_COUNTS, strict=True):
            # From default initial values, a moving average overflows and brms's chains stall.
            radius = 0.5 if "ma(" in text else 2
            baseline_rate = (
                next(baselines).time_sampling(1, chains, init_radius=radius).ess_per_second
            )
            ratios.append(
                time_sampling(partial(fit_model, model, chains)).ess_per_second / baseline_rate
            )
            cells += [f"{len(model.data):,}", f"{ratios[-1]:.1f}"]
        print(f"| {' | '.join(cells)} |", flush=True)
    print(f"Geometric mean {statistics.geometric_mean(ratios):.1f}, least {min(ratios):.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
