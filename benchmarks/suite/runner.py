"""Run one model with every implementation, each in a separate process."""

import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from arviz_stats.base import array_stats

from benchmarks.processes import ResourceUsage, has_converged, measure_command
from benchmarks.suite.interfaces import build_command
from benchmarks.suite.models import BenchmarkCase
from formulastan import load
from formulastan.prediction.names import get_summary_outputs

SCRIPT_DIRECTORY = Path(__file__).parent
CMDSTAN, STANLI, BAMBI = "brms", "brms's program on stanli", "bambi"
Metrics = dict[str, float]


@dataclass(frozen=True)
class BenchmarkRun:
    case: BenchmarkCase
    directory: Path
    seeds: Sequence[int]

    @property
    def chain_count(self) -> int:
        return 1 if self.case.is_large else 4

    def measure_all(
        self,
        interfaces: Sequence[str],
        cmdstan: bool,
        bambi: str | None,
        reference_geometry: Metrics | None,
    ) -> Iterator[tuple[str, int, Metrics]]:
        prepare = ["Rscript", SCRIPT_DIRECTORY / "prepare.R", self.directory]
        measure_command([*prepare, self.case.data])
        r_seconds = measure_command([*prepare, "-", self.case.arguments]).cpu_seconds
        compile_seconds = (
            self._run_baseline("compile_for_cmdstan", 0, 0)["CPU s"] if cmdstan else 0.0
        )
        for seed in self.seeds:
            yield from (
                (interface, seed, self._measure_formulastan(interface, seed))
                for interface in interfaces
            )
            stanli_metrics = self._measure_brms("run_stanli", seed, reference_geometry)
            yield STANLI, seed, _add_cpu_seconds(r_seconds, stanli_metrics)
            if cmdstan:
                reference_run = reference_geometry or (
                    stanli_metrics if self.case.is_large else None
                )
                yield (
                    CMDSTAN,
                    seed,
                    _add_cpu_seconds(
                        r_seconds + compile_seconds,
                        self._measure_brms("run_cmdstan", seed, reference_run),
                    ),
                )
            if bambi and self.case.bambi:
                yield BAMBI, seed, self._measure_bambi(bambi, seed)

    def _measure_formulastan(self, interface: str, seed: int) -> Metrics:
        command = build_command(interface, self.case, self.directory, self.chain_count, seed)
        usage = measure_command(command, cwd=self.directory)
        fit = load(self.directory / "model.fit")
        (self.directory / "model.fit").unlink()
        assert fit.draws
        statistics_by_program = [program.statistics for program in fit.programs]
        metrics = _compute_metrics(
            usage,
            draws=fit.draws.get_by_chain(list(get_summary_outputs(fit.model))),
            divergent=np.any(
                [statistics["divergent__"] for statistics in statistics_by_program], axis=0
            ),
            gradients=np.array(
                [statistics["n_leapfrog__"] for statistics in statistics_by_program]
            ),
        )
        return metrics | {"converged": has_converged(metrics["R-hat"], metrics["divergent %"])}

    def _measure_brms(self, backend: str, seed: int, reference_run: Metrics | None) -> Metrics:
        """Measure brms, or derive its time from twice the gradient count of `reference_run`."""
        if not reference_run:
            return self._run_baseline(backend, self.chain_count, seed)
        short_run, long_run = (
            self._run_baseline(backend, 1, seed, iterations) for iterations in (4, 12)
        )
        seconds_per_gradient = (long_run["CPU s"] - short_run["CPU s"]) / (
            long_run["gradients"] - short_run["gradients"]
        )
        seconds = seconds_per_gradient * 2 * reference_run["gradients"]
        return {"CPU s": seconds, "min ESS": reference_run["least ESS"], "is derived": True}

    def _measure_bambi(self, python: str, seed: int) -> Metrics:
        # Use an empty compilation cache, as in a user's first fit.
        with TemporaryDirectory() as cache:
            env = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={cache}"}
            return self._run_baseline(
                "run_bambi", self.chain_count, seed, *self.case.bambi, python=python, env=env
            )

    def _run_baseline(
        self, name: str, *arguments: object, python: str = sys.executable, **options: Any
    ) -> Metrics:
        usage = measure_command(
            [python, SCRIPT_DIRECTORY / "baselines.py", name, self.directory, *arguments], **options
        )
        with np.load(self.directory / "draws.npz") as result:
            return _compute_metrics(usage, **result)


def _add_cpu_seconds(seconds: float, metrics: Metrics) -> Metrics:
    return metrics | {"CPU s": metrics["CPU s"] + seconds}


def _compute_metrics(usage: ResourceUsage, draws: Any, divergent: Any, gradients: Any) -> Metrics:
    metrics = {"CPU s": usage.cpu_seconds, "peak GB": usage.peak_gb, "gradients": gradients.sum()}
    if draws.ndim < 3 or draws.shape[-1] < 100:  # A compilation or timing run has no diagnostics.
        return metrics
    draws = draws[np.ptp(draws, axis=(1, 2)) > 0]
    split_chains = draws.reshape(len(draws), 2, -1) if draws.shape[1] == 1 else draws
    return metrics | {
        "min ESS": array_stats.ess(draws).min(),
        "R-hat": array_stats.rhat(split_chains).max(),
        "divergent %": 100 * divergent.mean(),
    }
