"""The backend that runs CmdStan through cmdstanpy."""

import math
import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
lazy import cmdstanpy

from formulastan.arrays import Array
from formulastan.backends.compile_cache import load_compiled_model
from formulastan.backends.request import (
    APPROXIMATIONS,
    SAMPLER_STATISTICS,
    Chains,
    SamplerRequest,
    build_backend_error,
)
from formulastan.backends.subprocess_runner import (
    build_termination_error,
    create_temporary_directory,
    run_in_subprocess,
)
from formulastan.errors import EngineError

_SIGNIFICANT_DIGITS = 17
# With Stan's default of one draw per gradient, Monte Carlo noise dominates ADVI's final iterate.
_GRADIENT_DRAWS = 20
_CONSOLE_NOT_SAVED = -1  # cmdstanpy's return code when it has no exit status for a process.
_FULL_DISK_HINT = "The disk may be full. Set TMPDIR to write the output to another directory."


def sample(request: SamplerRequest) -> Chains:
    # cmdstanpy changes the working directory and the environment, and never stops what it starts.
    return run_in_subprocess(partial(_sample_in_process, request))


def _sample_in_process(request: SamplerRequest) -> Chains:
    is_nuts = request.algorithm not in APPROXIMATIONS
    method = _run_nuts if is_nuts else _run_approximation
    with cmdstanpy.disable_logging(), create_temporary_directory() as directory:
        model = load_compiled_model(request.code)
        try:
            fit, draws = method(
                model,
                request,
                seed=request.seed,
                sig_figs=_SIGNIFICANT_DIGITS,
                output_dir=directory,
            )
        except RuntimeError as error:
            raise _translate_error(error, directory) from error
        except ValueError as error:  # CmdStan does not notice when a write fails.
            raise EngineError(f"CmdStan failed: {error}", hint=_FULL_DISK_HINT) from error
    variables = fit.metadata.stan_vars | fit.metadata.method_vars
    variables["lp__"] = variables.get(
        "log_p__", variables.get("lp__")
    )  # Laplace and ADVI output log_p__.
    empty = np.empty((*draws.shape[:2], 0))  # A variable with no elements has no column.
    names = (*request.output_variables, *(SAMPLER_STATISTICS if is_nuts else ["lp__"]))
    return {
        name: variables[name].extract_reshape(draws) if name in variables else empty
        for name in names
    }


def _translate_error(error: RuntimeError, directory: Path) -> EngineError:
    """Convert cmdstanpy's error: drop the temporary paths, and add Stan's last line of output."""
    if match := re.search(r"retcodes=\[(-?\d+)", str(error)):
        if int(match[1]) == _CONSOLE_NOT_SAVED:
            return EngineError("CmdStan's output could not be written.", hint=_FULL_DISK_HINT)
        if int(match[1]) < 0:
            return build_termination_error(int(match[1]))
    report = re.sub(r"(?s)Command and output files.*| Command '.*' failed:", "", str(error))
    consoles = (file.read_text("utf-8", "replace") for file in directory.rglob("*stdout.txt"))
    last_lines = [line for console in consoles for line in console.strip().splitlines()[-1:]]
    lines = (line.strip() for line in [*report.splitlines(), *last_lines])
    return build_backend_error("CmdStan failed", "\n".join(dict.fromkeys(filter(None, lines))))


def _run_nuts(model: Any, request: SamplerRequest, **shared_arguments: Any) -> tuple[Any, Array]:
    """Run NUTS. Return the fit, and draws of shape (chain_count, draw_count, column_count)."""
    is_adaptive = request.control.adapt_engaged and request.warmup > 0
    if is_adaptive:  # cmdstanpy rejects adapt_delta without adaptation.
        shared_arguments["adapt_delta"] = request.control.adapt_delta
    fit = model.sample(
        request.data,
        chains=request.chains,
        chain_ids=request.first_chain_id,
        parallel_chains=request.parallel_chains,
        threads_per_chain=request.threads,
        iter_warmup=request.warmup,
        iter_sampling=request.samples,
        thin=request.thin,
        max_treedepth=request.control.max_treedepth,
        step_size=request.control.step_size,
        metric=request.control.metric,
        adapt_engaged=is_adaptive,
        inv_metric=request.inverse_metric,
        inits=request.inits or request.init_radius,
        refresh=request.refresh or None,
        show_console=bool(request.refresh),
        show_progress=False,
        **shared_arguments,
    )
    return fit, fit.draws().swapaxes(0, 1)


def _run_approximation(
    model: Any, request: SamplerRequest, **shared_arguments: Any
) -> tuple[Any, Array]:
    """Run Pathfinder, Laplace or ADVI. Return the fit, and one chain with all requested draws."""
    shared_arguments["draws"] = request.chains * math.ceil(request.samples / request.thin)
    init = request.inits[0] if request.inits else request.init_radius
    if request.algorithm == "pathfinder":
        fit = model.pathfinder(
            request.data,
            num_paths=request.chains,
            num_single_draws=shared_arguments["draws"],
            inits=request.inits if len(request.inits) > 1 else init,
            num_threads=1,  # With more threads, the order of the paths is not reproducible.
            **shared_arguments,
        )
    elif request.algorithm == "laplace":
        # By default cmdstanpy finds the mode with another seed and fewer significant digits.
        optimizer_arguments = {"seed": request.seed, "sig_figs": _SIGNIFICANT_DIGITS}
        directory = (
            shared_arguments["output_dir"] / "mode"
        )  # File names have 1 s timestamps, so may collide.
        mode = model.optimize(
            request.data, jacobian=True, inits=init, output_dir=directory, **optimizer_arguments
        )
        fit = model.laplace_sample(request.data, mode, **shared_arguments)
    else:
        fit = model.variational(
            request.data,
            algorithm=request.algorithm,
            inits=init,
            grad_samples=_GRADIENT_DRAWS,
            **shared_arguments,
        )
        return fit, fit.variational_sample[None]
    return fit, fit.draws()[None]
