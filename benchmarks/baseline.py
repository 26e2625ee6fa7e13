"""Run brms's program for a model beside ours, both on stanli, and time them by CPU time.

brms needs `Rscript` on the path. Its programs are passed to stanli, and are never stored.
"""

import json
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import stanli
from arviz_stats.base import array_stats

from formulastan import Fit
from formulastan.compiler.pipeline import compile_optimized

GradientCall = Callable[[], Any]


@dataclass(frozen=True)
class RModel:
    arguments: str
    """The arguments of `brm()` except `data`, such as `y ~ x, family = student()`."""
    data: pd.DataFrame
    matrices: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    """Matrices that the arguments refer to, with equal row and column names."""


@dataclass(frozen=True)
class SamplingResult:
    ess_per_second: float
    """The minimum bulk ESS divided by the CPU time from formula to draws."""
    divergence_count: int


@dataclass(frozen=True)
class BaselineProgram:
    code: str = field(repr=False)
    data: dict[str, Any] = field(repr=False)
    r_seconds: float
    """The time that R took to generate `code` and `data`, excluding its startup."""

    def build_model(self) -> Any:
        return stanli.Model(stan_code=self.code, data=self.data)

    def build_gradient_call(self, at: Mapping[str, Any] | None = None) -> GradientCall:
        """Return a gradient call at the parameters `at`, or by default at a random point."""
        model, rng = self.build_model(), np.random.default_rng(1)
        if at:
            return partial(model.log_prob_grad, model.unconstrain(dict(at)))
        for radius in np.geomspace(0.1, 4, 2000):
            point = rng.uniform(-radius, radius, model.n_unconstrained)
            try:
                value, gradient = model.log_prob_grad(point)
            except RuntimeError, ValueError:
                continue
            if np.isfinite(value + np.sum(gradient)):
                return partial(model.log_prob_grad, point)
        raise RuntimeError("No point was found at which brms's program has a finite log density.")

    def time_sampling(self, seed: int, chains: int = 4, **settings: Any) -> SamplingResult:
        start = time.process_time()
        fit = self.build_model().sample(
            chains=chains, parallel_chains=1, seed=seed, refresh=0, **settings
        )
        seconds = time.process_time() - start + self.r_seconds
        by_chain = (fit[name].reshape(fit.n_chains, fit.n_draws, -1) for name in fit.variables)
        ess = _compute_min_ess(np.concatenate(list(by_chain), axis=-1))
        return SamplingResult(ess / seconds, int(fit.divergence_count.sum()))


def generate_baselines(models: Sequence[RModel]) -> list[BaselineProgram]:
    """Generate brms's program for each of `models`, in one R process to save startup time."""
    with tempfile.TemporaryDirectory() as name:
        directory, files, manifest = Path(name), dict[int, str](), []
        for model in models:
            tables = {"data": model.data, **model.matrices}
            for table in tables.values():
                if id(table) not in files:
                    files[id(table)] = f"table{len(files)}.csv"
                    table.to_csv(directory / files[id(table)], index=False, na_rep="NA")
            file_names = {key: files[id(table)] for key, table in tables.items()}
            manifest.append({"arguments": model.arguments, "tables": file_names})
        (directory / "models.json").write_text(json.dumps(manifest))
        subprocess.run(["Rscript", str(Path(__file__).with_suffix(".R")), name], check=True)
        paths = (directory / str(k) for k in range(1, len(models) + 1))
        return [
            BaselineProgram(
                path.with_suffix(".stan").read_text(),
                _read_stan_data(path.with_suffix(".json")),
                float(path.with_suffix(".seconds").read_text()),
            )
            for path in paths
        ]


def build_gradient_call(fit: Fit) -> GradientCall:
    """Return a call of the gradients of all of `fit`'s programs, at their initial values."""
    calls, rng = [], np.random.default_rng(1)
    for program in compile_optimized(fit.model, fit.options):
        model = stanli.Model(stan_code=program.code, data=program.data)
        calls.append(
            partial(model.log_prob_grad, model.unconstrain(program.draw_initial_values(rng, 0.1)))
        )
    return lambda: [call() for call in calls]


def time_gradients(*gradients: GradientCall, round_count: int = 15) -> list[float]:
    """Return each gradient's minimum time. Calls are interleaved, so load affects them equally."""
    min_seconds = [np.inf] * len(gradients)
    for _ in range(round_count):
        for index, gradient in enumerate(gradients):
            gradient()  # Warm the CPU caches.
            start = time.thread_time()
            gradient()
            min_seconds[index] = min(min_seconds[index], time.thread_time() - start)
    return min_seconds


def time_sampling(sample: Callable[[], Fit]) -> SamplingResult:
    """Time `sample`, which must use `cores=1`, including all preprocessing in Python."""
    start = time.process_time()
    fit = sample()
    seconds = time.process_time() - start
    draws = fit.as_draws_df()
    chains = draws[".chain"].nunique()
    # The baseline's variables exclude lp__ too.
    values = draws.drop(columns=[".chain", ".iteration", ".draw", "lp__"]).to_numpy(float)
    ess = _compute_min_ess(values.reshape(chains, len(values) // chains, -1))
    return SamplingResult(ess / seconds, int(fit.nuts_params("divergent__").Value.sum()))


def _compute_min_ess(draws: Any) -> float:
    varying = draws[..., np.ptp(draws, axis=(0, 1)) > 0]
    return float(np.nanmin(array_stats.ess(varying, chain_axis=0, draw_axis=1)))


def _read_stan_data(path: Path) -> dict[str, Any]:
    """Read Stan data from JSON, in which R writes infinite values as strings."""
    data = {key: np.asarray(value) for key, value in json.loads(path.read_text()).items()}
    return {
        key: values.astype(float) if values.dtype.kind == "U" else values
        for key, values in data.items()
    }
