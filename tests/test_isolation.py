"""Fits are independent of the calling process and thread, and restore their global state."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from threading import Thread

import numpy as np
import psutil
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from formulastan import bf, brm, load, stancode, threading
from formulastan.backends.progress import redirect_thread_stdout, show_progress
from formulastan.backends.subprocess_runner import Worker
from formulastan.blas import limit_blas_threads
from formulastan.errors import collect_warnings, warn
from formulastan.inference.planning import InferenceRequest, plan_tasks
from tests.models import DATA
from tests.test_sampling import FUNNEL_DATA

pytestmark = pytest.mark.filterwarnings("ignore::formulastan.FormulastanWarning")


def fit_many_terms(**options):
    formula = bf("code ~ s(x) + f + (1 + x | few) + (1 | many)", hu="~ x + (1 | few)")
    options |= {"iter": 20, "chains": 2, "seed": 1, "control": {"max_treedepth": 3}}
    return brm(formula, DATA, "hurdle_cumulative", refresh=0, **options)


def fit_with_retry(**options):
    return brm(
        "y ~ (1 | g)", FUNNEL_DATA, seed=1, chains=2, refresh=0, reformulate=False, **options
    )


def run_script(script, directory, **env):
    (path := directory / "script.py").write_text(script)
    env = os.environ | env | {"PYTHONPATH": str(Path(__file__).parents[1])}
    process = subprocess.run([sys.executable, path], cwd=directory, env=env, capture_output=True)
    assert process.returncode == 0, process.stderr.decode()
    return process


def test_subprocess_gives_same_draws(tmp_path):
    script = (
        "from tests.test_isolation import fit_many_terms; fit_many_terms(cores=1).save('a.fit')"
    )
    run_script(script, tmp_path, PYTHONHASHSEED="1", OPENBLAS_NUM_THREADS="2", OMP_NUM_THREADS="2")
    with threadpool_limits(1):
        assert load(tmp_path / "a.fit").as_draws_df().equals(fit_many_terms(cores=2).as_draws_df())


def test_retry_on_executor_gives_same_draws():
    with ThreadPoolExecutor(2) as pool:
        in_process, on_executor = fit_with_retry(cores=1), fit_with_retry(executor=pool)
    assert in_process.programs[0].adapt_delta > 0.8
    assert on_executor.as_draws_df().equals(in_process.as_draws_df())


def test_stanli_works_off_its_loading_thread(tmp_path):
    script = """
from concurrent.futures import ThreadPoolExecutor
import formulastan as fs
from formulastan.backends.stanli_backend import import_stanli

data = {"y": [0.1, -0.3, 0.2, 0.4, -0.2, 0.0, 1.0]}
with ThreadPoolExecutor(1) as pool:
    pool.submit(import_stanli).result()
    fit = fs.brm("y ~ 1", data, "von_mises", chains=1, iter=400, seed=1)
    here, there = fit.bridge_sampler(seed=1), pool.submit(fit.bridge_sampler, seed=1).result()
assert here == there
"""
    run_script(script, tmp_path)


def test_fit_off_the_main_thread_starts_one_light_worker(monkeypatch):
    workers = []
    close_worker = Worker.close

    def inspect_and_close(worker):
        modules = worker.run_call(partial(eval, "set(__import__('sys').modules)"))
        workers.append((worker.run_call(os.getpid), modules))
        close_worker(worker)

    fit = partial(brm, "y ~ x", DATA, "student", seed=1, chains=2, iter=200, refresh=0)
    expected = fit().as_draws_df()
    monkeypatch.setattr(Worker, "close", inspect_and_close)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(fit).result().as_draws_df().equals(expected)
    ((pid, modules),) = workers
    assert "stanli" in modules and not modules & {"pandas", "scipy"}
    assert not psutil.pid_exists(pid)


def test_missing_main_guard_falls_back_to_in_process_sampling(tmp_path):
    script = """
import concurrent.futures, multiprocessing
import formulastan as fs

with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
    print(fs.brm("y ~ 1", {"y": [1, 3, 2]}, chains=1, iter=20, executor=pool).ndraws())
"""
    process = run_script(script, tmp_path)
    assert process.stdout.split() == [b"10"] and b"chains are run here instead" in process.stderr


def test_overlapping_blas_limits_restore_thread_count():
    def get_blas_thread_counts():
        return {
            library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"
        }

    first, second = limit_blas_threads(), limit_blas_threads()
    with threadpool_limits(2, "blas"):
        before = get_blas_thread_counts()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert get_blas_thread_counts() <= {1}
        second.__exit__(None, None, None)
        assert get_blas_thread_counts() == before


def test_progress_bar_captures_only_current_thread_output(capsys):
    fit = brm("y ~ 1", FUNNEL_DATA, empty=True)
    (task,) = plan_tasks(InferenceRequest(fit.model, fit.options, fit.settings))
    with show_progress(task.sampler_request, "Sampling"), redirect_thread_stdout():
        print("Stan's")
        (thread := Thread(target=print, args=["the user's"])).start()
        thread.join()
    assert capsys.readouterr().out == "the user's\n"


@pytest.mark.parametrize("static", [False, True])
def test_threaded_draws_are_independent_of_core_count(static, monkeypatch):
    rng = np.random.default_rng(1)  # stanli uses threads only for data of about this size.
    data = {"x": rng.normal(size=60_000), "y": rng.standard_t(4, size=60_000)}
    options = {"chains": 1, "iter": 30, "seed": 1, "refresh": 0, "control": {"max_treedepth": 3}}
    options |= {"threads": threading(4, static=static), "reformulate": False}
    draws = []
    for cores in (2, 8):
        monkeypatch.setattr(
            "formulastan.inference.planning.count_available_cores", lambda cores=cores: cores
        )
        draws.append(brm("y ~ x", data, "student", **options).as_draws_df())
    assert draws[0].equals(draws[1])


def test_cmdstan_threading_uses_reduce_sum_static():
    fit = brm("y ~ x", DATA, "student", backend="cmdstanpy", threads=4, empty=True)
    (task,) = plan_tasks(InferenceRequest(fit.model, fit.options, fit.settings))
    assert "reduce_sum_static(" in task.sampler_request.code


def test_collect_warnings_captures_only_the_current_thread(recwarn):
    with collect_warnings() as messages:
        warn("Hidden.")
        (thread := Thread(target=warn, args=["Shown."])).start()
        thread.join()
    assert [str(warning.message) for warning in recwarn] == ["Shown."]
    assert messages == ["Hidden."]


@pytest.mark.parametrize("state", ["unwritable", "truncated"])
def test_startup_cache_never_changes_the_program(state, tmp_path, monkeypatch):
    script = "import formulastan as fs; print(fs.stancode('y ~ 1', {'y': [1, 3, 2]}), end='')"
    monkeypatch.setenv("FORMULASTAN_CACHE", str(cache_path := tmp_path / "cache"))
    if state == "unwritable":
        cache_path.write_text("A file, so that no directory can be created.")
    else:
        run_script(script, tmp_path)
        paths = list((cache_path / "startup").iterdir())
        assert paths
        for path in paths:
            path.write_bytes(path.read_bytes()[:30])
    result = run_script(script, tmp_path)
    assert result.stdout.decode() == stancode("y ~ 1", {"y": [1, 3, 2]}) and not result.stderr
