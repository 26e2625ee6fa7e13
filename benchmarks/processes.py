"""The resource usage of a subprocess, and the convergence criterion of the benchmarks."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ResourceUsage:
    cpu_seconds: float
    wall_seconds: float
    peak_gb: float
    output: str


def measure_command(command: Sequence[object], **options: Any) -> ResourceUsage:
    """Run `command` and measure it, including imports, compilation and child processes."""
    start_time, arguments = time.perf_counter(), [str(argument) for argument in command]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True, **options) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), arguments, output)
    peak_gb = usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
    return ResourceUsage(
        usage.ru_utime + usage.ru_stime, time.perf_counter() - start_time, peak_gb, output
    )


def has_converged(r_hat: float, divergent_percent: float) -> bool:
    """Return whether a fit is valid. An invalid formulastan fit counts as zero ESS per second."""
    return r_hat <= 1.02 and divergent_percent <= 0.1
