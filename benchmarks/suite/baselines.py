"""The timed process of a baseline: `python baselines.py NAME DIRECTORY CHAINS SEED [ARGUMENTS]`.

It writes DIRECTORY/draws.npz, with the scalar parameters in the shape (variable, chain, draw).
bambi runs in a separate environment, on a Python without `lazy import`. So each baseline imports
its library in its function, and pays for no other.
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np

BaselineResult = tuple[list[Any], Any, Any]
"""The draws in the shape (chain, draw, element), the divergences, and the gradient counts."""

_BRMS_SCALAR_PATTERN = re.compile(
    r"(bs|bsp|b|sd|sds|sdgp|lscale|cor|simo|sigma|rescor|shape|nu|ar)(_\w+)?"
)
_FIXED_STEP_OPTIONS: dict[str, Any] = {"adapt_engaged": False, "step_size": 1e-9}


def run_stanli(
    directory: Path, chains: int, seed: int, timing_iterations: str = ""
) -> BaselineResult:
    import stanli

    data = json.loads((directory / "brms.json").read_text())
    model = stanli.Model(stan_file=directory / "brms.stan", data=data)
    timing_options = (
        {"warmup": 0, "samples": int(timing_iterations or 0), "max_depth": 7, **_FIXED_STEP_OPTIONS}
        if timing_iterations
        else {}
    )
    fit = model.sample(
        **{"warmup": 1000, "samples": 1000, **timing_options}, chains=chains, seed=seed, refresh=0
    )
    names = filter(_BRMS_SCALAR_PATTERN.fullmatch, fit.variables)
    draws = [fit[name].reshape(chains, fit.n_draws, -1) for name in names]
    return draws, fit["divergent__"], fit["n_leapfrog__"]


def compile_for_cmdstan(directory: Path, chains: int, seed: int) -> BaselineResult:
    from cmdstanpy import CmdStanModel

    CmdStanModel(stan_file=directory / "brms.stan", force_compile=True)
    return [], [], []


def run_cmdstan(
    directory: Path, chains: int, seed: int, timing_iterations: str = ""
) -> BaselineResult:
    from cmdstanpy import CmdStanModel, disable_logging

    disable_logging()
    timing_options: dict[str, Any] = {
        "iter_warmup": 0,
        "iter_sampling": int(timing_iterations or 0),
        "max_treedepth": 7,
    }
    fit = CmdStanModel(stan_file=directory / "brms.stan").sample(
        directory / "brms.json",
        chains=chains,
        seed=seed,
        show_progress=False,
        **(timing_options | _FIXED_STEP_OPTIONS if timing_iterations else {}),
    )
    names = filter(_BRMS_SCALAR_PATTERN.fullmatch, fit.metadata.stan_vars)
    draws = [fit.stan_variable(name).reshape(chains, fit.num_draws_sampling, -1) for name in names]
    statistics = fit.method_variables()
    return draws, statistics["divergent__"], statistics["n_leapfrog__"]


def run_bambi(
    directory: Path, chains: int, seed: int, family: str, *formulas: str
) -> BaselineResult:
    import bambi
    import pandas as pd

    data = pd.read_csv(directory / "data.csv")
    if family == "cumulative":
        response = formulas[0].split()[0]
        data[response] = pd.Categorical(data[response], ordered=True)
    model = bambi.Model(bambi.Formula(*formulas), data, family=family)
    fit = model.fit(chains=chains, random_seed=seed, inference_method="nutpie", progressbar=False)
    draws = [
        values.to_numpy().reshape(chains, values.sizes["draw"], -1)
        for name, values in fit.posterior.items()
        if name.endswith(("_sigma", "_ell")) or not re.search(r"\||hsgp", name)
    ]
    return draws, fit.sample_stats["diverging"], fit.sample_stats["n_steps"]


if __name__ == "__main__":
    name, directory, chains, seed, *arguments = sys.argv[1:]
    run_baseline = globals()[name]
    draws, divergent, gradients = run_baseline(Path(directory), int(chains), int(seed), *arguments)
    scalars = np.moveaxis(np.concatenate(draws, axis=-1), -1, 0) if draws else np.empty(0)
    np.savez(Path(directory) / "draws.npz", draws=scalars, divergent=divergent, gradients=gradients)
