"""Compare stanli's log density and gradient with CmdStan's, on the reference models.

python -m benchmarks.backends SHARED [PATTERN ...] [--sample COUNT --seed TEXT] [--differences]

CmdStan executables are cached, so a second run compiles only the programs that changed. With
--differences, stanli's gradient is compared with finite differences instead, without CmdStan.
"""

import argparse
import json
import random
import runpy
import sys
import warnings
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import numpy as np
import stanli
from cmdstanpy import CmdStanModel

from benchmarks import unoptimized_builds
from formulastan import run_r
from formulastan.arrays import Array
from formulastan.compiler.codegen.program import Program
from formulastan.compiler.pipeline import compile_optimized

POINT_COUNT = 3


def read_reference_scripts(reference: Path) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Yield each case's name, an R script that builds `fit` without sampling, and its data."""
    read_data = runpy.run_path(str(reference / "check.py"))["read_data"]
    for path in sorted(reference.glob("cases/*.json")):
        case = json.loads(path.read_text())
        script = f"{case.get('setup', '')}\nfit <- brm({case['args']}, empty = TRUE)"
        data = {name: read_data(name, [reference / "data"])[0] for name in case["data"]}
        yield case["id"], script, data


def compute_max_relative_error(program: Program, use_finite_differences: bool) -> float:
    """Return the largest relative error of the density and gradient, near the initial values.

    The densities may differ by a constant, because stanli drops more constant terms.
    """
    model, rng = stanli.Model(stan_code=program.code, data=program.data), np.random.default_rng(1)
    errors, offsets = [], []
    for _ in range(POINT_COUNT):
        values = {
            variable.name: variable.draw_initial_value(rng, 0.2)
            for variable in program.unconstrained_variables
        }
        point = np.asarray(model.unconstrain(values))
        density, gradient = model.log_prob_grad(point)
        if use_finite_differences:
            reference = np.append(density, _compute_finite_differences(model, point))
        else:
            cmdstan = CmdStanModel(exe_file=unoptimized_builds.get_executable_path(program.code))
            reference = cmdstan.log_prob(values, program.data, sig_figs=17).to_numpy()[0]
        offsets.append(reference[0] - density)
        errors.append(abs(offsets[-1] - offsets[0]) / (1 + abs(density)))
        errors.append(np.abs(reference[1:] - gradient).max() / (1 + np.abs(gradient).max()))
    return float(np.max(errors))


def _compute_finite_differences(model: Any, point: Array, step: float = 1e-6) -> Array:
    perturbations = step * np.eye(len(point))
    upper_values, lower_values = (
        [model.log_prob_grad(x)[0] for x in points]
        for points in (point + perturbations, point - perturbations)
    )
    return np.asarray(np.subtract(upper_values, lower_values) / (2 * step))


def check_agreement(name: str, programs: list[Program], use_finite_differences: bool) -> bool:
    try:
        relative_error = float(
            np.max(
                [
                    compute_max_relative_error(program, use_finite_differences)
                    for program in programs
                ]
            )
        )
    except (RuntimeError, ValueError) as error:
        print(f"{name}: REJECTED. {error}", flush=True)
        return False
    is_close = relative_error < (1e-4 if use_finite_differences else 1e-6)
    print(f"{name}: {relative_error:.1e}{'' if is_close else ' DIFFERS'}", flush=True)
    return is_close


def _compile_script(script: str, data: dict[str, Any]) -> list[Program]:
    fit = run_r(script, data)["fit"]
    return compile_optimized(fit.model, fit.options)


def main() -> int:
    parser = argparse.ArgumentParser(description="Compare the backends on the reference models.")
    parser.add_argument("shared", type=Path)
    parser.add_argument("patterns", nargs="*", default=["*"], help="glob patterns of case names")
    parser.add_argument("--sample", type=int, help="size of a random sample of the cases")
    parser.add_argument("--seed", help="seed of the sample: any text, such as a commit hash")
    parser.add_argument("--jobs", type=int, default=1, help="number of parallel compilations")
    parser.add_argument("--differences", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    cases = [
        case
        for case in read_reference_scripts(arguments.shared / "reference")
        if any(fnmatch(case[0], pattern) for pattern in arguments.patterns)
    ]
    if arguments.sample:
        cases = random.Random(arguments.seed).sample(cases, min(arguments.sample, len(cases)))
    models = {name: _compile_script(script, data) for name, script, data in cases}
    if not arguments.differences:
        unoptimized_builds.build_executables(
            (program.code for programs in models.values() for program in programs), arguments.jobs
        )
    results = [
        check_agreement(name, programs, arguments.differences) for name, programs in models.items()
    ]
    print(f"{sum(results)} of {len(results)} models agree.")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
