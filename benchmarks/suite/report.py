"""The results of the suite as a table of speedups, and as a plot."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmarks.suite.interfaces import PYTHON
from benchmarks.suite.runner import BAMBI, CMDSTAN, STANLI


def _compute_mean_speeds(runs: pd.DataFrame) -> pd.DataFrame:
    """Return the mean ESS per CPU second over seeds, by model and implementation."""
    speeds = (
        runs["ESS / CPU s"].astype(float).groupby(["model", "implementation"], sort=False).mean()
    )
    return speeds.unstack(sort=False)


def compute_speedups(runs: pd.DataFrame) -> pd.DataFrame:
    speeds = _compute_mean_speeds(runs)
    baselines = speeds.filter([CMDSTAN, STANLI, BAMBI])
    other_interfaces = speeds.drop(columns=[PYTHON, *baselines]).div(
        baselines.max(axis=1), axis="index"
    )
    speedups = baselines.rdiv(speeds[PYTHON], axis="index").add_prefix("times ")
    speedups = speedups.join(other_interfaces.add_suffix(", times the fastest baseline"))
    speedups.loc["Geometric mean"] = np.exp(np.log(speedups).mean())
    maxima = runs.astype(float).groupby(["model", "implementation"]).max().unstack()
    return speedups.assign(
        **{"ESS / CPU s": speeds[PYTHON], "peak GB": maxima["peak GB", PYTHON]},
        **{
            "divergent %": maxima["divergent %", PYTHON],
            "in brms's": maxima["divergent %", STANLI],
        },
    )


def plot_speeds(runs: pd.DataFrame) -> Figure:
    speeds = _compute_mean_speeds(runs)[::-1]
    figure = Figure(figsize=(8, 1.5 + 0.3 * len(speeds)), layout="constrained")
    axes = figure.subplots()
    for (implementation, values), marker in zip(speeds.items(), "os^Dv", strict=False):
        axes.scatter(values, speeds.index, marker=marker, label=implementation, zorder=2)
    axes.set(xscale="log", xlabel="Effective draws per CPU second, from data file to draws")
    axes.grid(axis="y", color="#dddddd")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return figure
