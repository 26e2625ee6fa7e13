"""The command with which a user of each formulastan interface would fit a model."""

import sys
from pathlib import Path

from benchmarks.suite.models import BenchmarkCase
from formulastan import port_r

PYTHON, R_SCRIPT, COMMAND_LINE = "formulastan", "through an R script", "through the command line"


def build_command(
    interface: str, case: BenchmarkCase, directory: Path, chains: int, seed: int
) -> list[object]:
    """Return a command that, run in `directory`, reads data.csv and saves model.fit."""
    program: list[object] = [sys.executable, "-m", "formulastan"]
    if interface == COMMAND_LINE:
        prior = ["--prior", case.prior] if case.prior else []
        options = ["--chains", chains, "--seed", seed, "-o", "model.fit"]
        return [
            *program,
            "fit",
            case.formula,
            "data.csv",
            "--family",
            case.family,
            *prior,
            *options,
        ]
    sampler = f"chains = {chains}, seed = {seed}, refresh = 0, file = 'model.fit'"
    script = f"d <- read.csv('data.csv')\nfit <- brm({case.arguments}, data = d, {sampler})\n"
    if interface == R_SCRIPT:
        (directory / "model.R").write_text(script, "utf-8")
        return [*program, "run", "model.R"]
    (directory / "model.py").write_text(port_r(script), "utf-8")
    return [sys.executable, "model.py"]
