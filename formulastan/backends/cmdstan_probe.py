"""Probe a CmdStan program by running its executable, which is cheaper than a Python child."""

import json
import os
import subprocess
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np

from formulastan.arrays import Array, StanData
from formulastan.backends.compile_cache import (
    load_compiled_model,
    locate_executable,
    locate_installation,
)
from formulastan.backends.probe import Probe, build_probe
from formulastan.backends.request import SAMPLER_STATISTICS, SamplerRequest, build_backend_error
from formulastan.backends.subprocess_runner import (
    build_termination_error,
    create_temporary_directory,
    run_in_subprocess,
)
from formulastan.errors import EngineError


def probe(request: SamplerRequest) -> Probe:
    executable = locate_executable(request.code)
    if not executable.exists():
        run_in_subprocess(partial(_compile_program, request.code))
    with create_temporary_directory() as directory:
        _write_json(directory / "data.json", request.data)
        chains = [_run_chain(executable, directory, request, k) for k in range(request.chains)]
        values = np.vstack([values for _, values, _ in chains])
        points = np.vstack([points for _, _, points in chains])

        def evaluate(data: StanData, points: Array) -> tuple[Array, Array]:
            if data is not request.data:
                _write_json(directory / "data.json", data)
            return _evaluate_points(executable, directory, points)

        return build_probe(request, _group_columns(chains[0][0], values), points, evaluate)


def _compile_program(code: str) -> None:
    load_compiled_model(code)


def _write_json(path: Path, values: StanData) -> None:
    path.write_text(json.dumps(values, default=lambda array: array.tolist()))


def _run_chain(
    executable: Path, directory: Path, request: SamplerRequest, index: int
) -> tuple[list[str], Array, Array]:
    """Return the column names, the draws, and their unconstrained coordinates."""
    init = f"init={request.init_radius}"
    if request.inits:
        _write_json(directory / "init.json", request.inits[index])
        init = "init=init.json"
    metric = ""
    if request.variances is not None:
        _write_json(directory / "metric.json", {"inv_metric": request.variances})
        metric = "metric_file=metric.json"
    names, values = _run_executable(
        executable,
        directory,
        f"id={index + 1} {init} random seed={request.seed} sample num_warmup={request.warmup} "
        f"num_samples={request.samples} thin={request.thin} "
        f"adapt engaged={int(request.warmup > 0)} "
        f"algorithm=hmc stepsize={request.control.step_size} {metric} engine=nuts "
        f"max_depth={request.control.max_treedepth} output diagnostic_file=diagnostics.csv",
    )
    # After the statistics, that file has the position, the momentum and the gradient.
    _, diagnostics = _read_csv(directory / "diagnostics.csv")
    return names, values, np.hsplit(diagnostics[:, len(SAMPLER_STATISTICS) :], 3)[0]


def _evaluate_points(executable: Path, directory: Path, points: Array) -> tuple[Array, Array]:
    """CmdStan stops at the first point that the program rejects, so resume after each of those."""
    results = np.full((len(points), 1 + points.shape[1]), np.nan)
    start = 0
    while start < len(points):
        _write_json(directory / "points.json", {"params_r": points[start:]})
        arguments = "log_prob unconstrained_params=points.json output"
        _, values = _run_executable(executable, directory, arguments, may_reject=True)
        results[start : start + len(values)] = values
        start += len(values) + 1
    return results[:, 0], results[:, 1:]


def _run_executable(
    executable: Path, directory: Path, arguments: str, may_reject: bool = False
) -> tuple[list[str], Array]:
    command = [str(executable), "data", "file=data.json", *arguments.split(), "sig_figs=17"]
    (output := directory / "output.csv").unlink(missing_ok=True)
    # On Windows, the executable finds the TBB library through PATH.
    tbb_directory = str(locate_installation() / "stan/lib/stan_math/lib/tbb")
    environment = os.environ | {"PATH": os.pathsep.join([*os.get_exec_path(), tbb_directory])}
    try:
        process = subprocess.run(
            command,
            cwd=directory,
            env=environment,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
    except OSError as error:
        hint = "Delete that file, and the program will be compiled again."
        raise EngineError(f"Cannot run {str(executable)!r}: {error}", hint=hint) from error
    if process.returncode < 0:
        raise build_termination_error(process.returncode)
    if process.returncode and not may_reject:
        lines = [*process.stderr.splitlines(), *process.stdout.strip().splitlines()[-1:]]
        raise build_backend_error("CmdStan failed", "\n".join(dict.fromkeys(filter(None, lines))))
    return _read_csv(output)


def _read_csv(path: Path) -> tuple[list[str], Array]:
    lines = [line for line in path.read_text("utf-8").splitlines() if line and line[0] != "#"]
    try:
        names, *rows = (line.split(",") for line in lines)
        return names, np.array(rows, dtype=float).reshape(len(rows), len(names))
    except ValueError as error:  # CmdStan does not notice when a write fails.
        hint = "The disk may be full. TMPDIR can name another directory."
        raise EngineError(f"CmdStan's output is incomplete: {error}", hint=hint) from error


def _group_columns(names: list[str], values: Array) -> dict[str, Array]:
    """Reshape the columns x.1.1, x.2.1 and so on into one array for each variable."""
    variables = {}
    for name, group in groupby(enumerate(names), lambda column: column[1].partition(".")[0]):
        indices, labels = zip(*group, strict=True)
        if all(map(str.isdigit, sizes := labels[-1].split(".")[1:])):  # Not complex, nor a tuple.
            shape = len(values), *map(int, sizes)
            variables[name] = values[:, indices].reshape(shape, order="F")
    return variables
