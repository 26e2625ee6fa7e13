"""Fault injection: each failure gives a clear error and leaks no process or temporary file."""

import errno
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import psutil
import pytest

import formulastan as fs
from formulastan.backends import get_backend
from formulastan.backends.compile_cache import load_compiled_model
from formulastan.backends.subprocess_runner import CancellationToken, is_alive, run_in_subprocess
from formulastan.errors import InitializationError
from formulastan.inference.planning import InferenceRequest, plan_tasks
from tests.test_executors import SPAWN
from tests.test_sampling import SHORT_RUN_OPTIONS, fit_conjugate_model

pytestmark = pytest.mark.filterwarnings("ignore::formulastan.FormulastanWarning")
requires_posix = pytest.mark.skipif(
    sys.platform == "win32", reason="needs POSIX signals or a shell"
)
LONG_RUN_OPTIONS = {"iter": 10**8, "thin": 10**5}


def fit_with_cmdstan(**options):
    return fit_conjugate_model(backend="cmdstanpy", threads=2, **SHORT_RUN_OPTIONS | options)


def wait_for_exit(processes):
    """Wait up to 2 seconds for `processes` to exit, and return those that are still alive.

    A process closes its pipes shortly before it exits.
    """
    for _ in range(100):
        if not (alive := list(filter(is_alive, processes))):
            break
        time.sleep(0.02)
    return alive


def wait_for_descendant(substring, parent_pid=None):
    """Wait for a descendant of `parent_pid` whose command line contains `substring`."""
    for _ in range(20_000):
        for child in psutil.Process(parent_pid).children(recursive=True):
            try:
                if substring in " ".join(child.cmdline()):
                    return child
            except psutil.Error:
                continue
        time.sleep(0.02)
    pytest.fail(f"No descendant process has {substring!r} in its command line.")


@pytest.fixture(autouse=True)
def assert_no_leaks(tmp_path, monkeypatch):
    (temp_directory := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(temp_directory))
    monkeypatch.setattr(tempfile, "tempdir", None)
    existing_processes = set(psutil.Process().children(recursive=True))
    yield
    assert not list(temp_directory.iterdir())
    new_processes = filter(
        is_alive, set(psutil.Process().children(recursive=True)) - existing_processes
    )
    assert not [
        process
        for process in new_processes
        if "resource_tracker" not in " ".join(process.cmdline())
    ]


def test_killed_chain_raises_and_stops_other_chains():
    with ThreadPoolExecutor(3) as pool, pytest.raises(fs.EngineError, match="was stopped"):
        pool.submit(lambda: wait_for_descendant("serve()").kill())
        fit_conjugate_model(executor=pool, **LONG_RUN_OPTIONS)


@pytest.mark.parametrize("pool", [ThreadPoolExecutor, lambda n: ProcessPoolExecutor(n, SPAWN)])
def test_keyboard_interrupt_stops_executor_chains(pool, monkeypatch):
    def interrupt(*_):
        wait_for_descendant("serve()")
        raise KeyboardInterrupt

    monkeypatch.setattr("formulastan.backends.executors.wait", interrupt)
    with pool(1) as executor, pytest.raises(KeyboardInterrupt):
        fit_conjugate_model(executor=executor, **LONG_RUN_OPTIONS)


def test_worker_subprocess_stops_when_owner_has_exited(tmp_path):
    with subprocess.Popen([sys.executable, "-c", ""]) as owner:
        (directory := tmp_path / "lease").mkdir()
    with pytest.raises(fs.EngineError, match="was stopped"):
        run_in_subprocess(partial(time.sleep, 600), CancellationToken(directory, owner.pid))
    assert not directory.exists()


def test_killed_worker_of_a_thread_raises():
    with ThreadPoolExecutor(1) as pool, pytest.raises(fs.EngineError, match="was stopped"):
        fit = pool.submit(fit_conjugate_model, **LONG_RUN_OPTIONS)
        wait_for_descendant("serve()").kill()
        fit.result()


def test_executor_error_is_wrapped_in_engine_error():
    (pool := ThreadPoolExecutor()).shutdown()
    with pytest.raises(fs.EngineError, match="after shutdown"):
        fit_conjugate_model(executor=pool)


def test_full_disk_when_creating_temp_directory_raises(monkeypatch):
    def raise_disk_full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "mkdtemp", raise_disk_full)
    with pytest.raises(fs.EngineError, match=r"(?s)No space.*TMPDIR"):
        fit_with_cmdstan()


@pytest.fixture(scope="module")
def program():
    """Return the Stan code and the path of its executable in the default cache."""
    code = fit_with_cmdstan().programs[0].code
    return code, load_compiled_model(code).exe_file


def list_compile_cache(cache):
    return [path.name for path in cache.iterdir() if path.name != "startup"]


@pytest.fixture
def cache(program, tmp_path, monkeypatch):
    monkeypatch.setenv("FORMULASTAN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.cmdstan
@requires_posix
@pytest.mark.parametrize("victim", ["CmdStan", "its Python"])
def test_killed_cmdstan_process_raises(victim, program):
    with ThreadPoolExecutor(1) as pool:
        fit = pool.submit(fit_with_cmdstan, **LONG_RUN_OPTIONS)
        chain = wait_for_descendant("method=sample")
        (chain if victim == "CmdStan" else chain.parent()).kill()
        with pytest.raises(fs.EngineError, match=r"stopped by a signal \(Killed"):
            fit.result()
    assert not wait_for_exit([chain])


@pytest.mark.cmdstan
@requires_posix
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGKILL"])
def test_compiler_exits_when_parent_receives_signal(signal_name, cache):
    script = "from tests.test_fault_injection import fit_with_cmdstan; fit_with_cmdstan()"
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE) as process:
        wait_for_descendant("-include-pch" if sys.platform == "darwin" else "cc1plus", process.pid)
        descendants = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.Signals[signal_name])
        stderr = process.communicate(timeout=60)[1]
    assert (b"KeyboardInterrupt" in stderr) == (signal_name == "SIGINT")
    assert not wait_for_exit(descendants) and list_compile_cache(cache) == ["lock"]


@pytest.fixture
def build_log(program, tmp_path, monkeypatch):
    """Install a fake `make` that copies the executable. Return its log, with a line per call."""
    log, make = tmp_path / "builds", tmp_path / "make"
    make.write_text(
        f"#!/bin/sh\nfor last; do :; done\necho >> '{log}'; sleep 1; cp '{program[1]}' \"$last\""
    )
    make.chmod(0o700)
    monkeypatch.setenv("MAKE", str(make))
    return log


@pytest.mark.cmdstan
@requires_posix
def test_concurrent_processes_compile_program_once(cache, build_log):
    original_directory = Path.cwd()
    with ThreadPoolExecutor(3) as pool:
        pooled = fit_with_cmdstan(executor=pool, chains=3)
    assert pooled.as_draws_df().equals(fit_with_cmdstan(chains=3).as_draws_df())
    assert (
        build_log.read_text() == "\n"
        and len(list_compile_cache(cache)) == 2
        and Path.cwd() == original_directory
    )


@pytest.mark.cmdstan
@requires_posix
def test_full_disk_leaves_no_partial_executable_in_cache(program, cache, build_log, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(fs.EngineError, match=r"(?s)Cannot keep.*No space.*FORMULASTAN_CACHE"):
        load_compiled_model(program[0])
    assert list_compile_cache(cache) == ["lock"]


@pytest.mark.cmdstan
def test_unwritable_or_corrupt_cache_raises(program, cache):
    (cache / "lock").mkdir(parents=True)  # Even root cannot open a directory for writing.
    with pytest.raises(fs.EngineError, match=r"(?s)Cannot keep.*FORMULASTAN_CACHE"):
        fit_with_cmdstan()
    (executable := cache / Path(program[1]).name).touch()
    with pytest.raises(fs.EngineError, match="Delete that file"):
        fit_with_cmdstan()
    executable.write_bytes(Path(program[1]).read_bytes())
    executable.chmod(0o500)
    assert fit_with_cmdstan().draws


@pytest.mark.cmdstan
@requires_posix
@pytest.mark.parametrize("trap", ["", "trap '' XFSZ"], ids=["killed", "unnoticed"])
def test_full_disk_during_cmdstan_output_raises(trap, program, cache):
    cache.mkdir()
    wrapper_script = cache / Path(program[1]).name
    wrapper_script.write_text(f"#!/bin/sh\n{trap}\nulimit -f 40\nexec '{program[1]}' \"$@\"")
    wrapper_script.chmod(0o700)
    with pytest.raises(fs.EngineError, match="disk"):
        fit_with_cmdstan()


@pytest.mark.cmdstan
def test_cmdstan_reports_invalid_initial_values(program):
    fit = fit_with_cmdstan(empty=True)
    (task,) = plan_tasks(InferenceRequest(fit.model, fit.options, fit.settings))
    for initial_values in task.sampler_request.inits:
        initial_values.update({name: value * 1e300 for name, value in initial_values.items()})
    with pytest.raises(InitializationError, match="Initialization failed") as caught:
        get_backend("cmdstanpy").sample(task.sampler_request)
    assert "RunSet" not in str(caught.value)
