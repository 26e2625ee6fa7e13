"""With any executor, the draws equal those of a local run with the same seed."""

import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import formulastan as fs
from formulastan import bf, brm, brm_multiple
from tests.models import DATA

pytestmark = pytest.mark.filterwarnings("ignore::formulastan.FormulastanWarning")
SPAWN = multiprocessing.get_context("spawn")
FAST_OPTIONS = {"iter": 60, "chains": 3, "seed": 5, "refresh": 0}


def fit_hurdle_model(**options):
    """Fit a model that compiles to two independent Stan programs."""
    formula = bf("code ~ x + (1 | few)", hu="~ x")
    return brm(formula, DATA[:80], "hurdle_cumulative", **FAST_OPTIONS | options)


@pytest.fixture(scope="module")
def local_fit():
    return fit_hurdle_model()


def assert_fits_equal(actual, expected):
    assert actual.as_draws_df().equals(expected.as_draws_df())
    np.testing.assert_equal([*map(vars, actual.programs)], [*map(vars, expected.programs)])


def block_first_task(marker, task, *arguments):
    """Run `task`, except in the first call, which records its PID and blocks until killed."""
    try:
        marker.mkdir()
    except FileExistsError:
        return task(*arguments)
    (marker / str(os.getpid())).touch()
    return time.sleep(600)


class WorkerKillingExecutor(Executor):
    """An executor that kills the worker process that is running the first task."""

    def __init__(self, executor, marker):
        self.executor, self.marker, self.killed = executor, marker, None

    def submit(self, task, *arguments):
        future = self.executor.submit(block_first_task, self.marker, task, *arguments)
        while self.killed is None and not future.done():
            for pid_file in self.marker.glob("*"):
                self.killed = psutil.Process(int(pid_file.name))
                self.killed.kill()
            time.sleep(0.02)
        return future


@pytest.mark.parametrize(
    "backend", ["stanli", pytest.param("cmdstanpy", marks=pytest.mark.cmdstan)]
)
def test_thread_pool_matches_local_run(backend):
    options = {**FAST_OPTIONS, "backend": backend, "threads": fs.threading(2, static=True)}
    expected = brm("y ~ x", DATA, **options)
    with ThreadPoolExecutor(3) as pool:
        assert_fits_equal(brm("y ~ x", DATA, executor=pool, **options), expected)
    assert expected.as_draws_df().groupby(".chain").b_x.mean().nunique() == 3


def test_brm_may_be_called_from_any_thread(local_fit, capfd):
    with ThreadPoolExecutor(1) as pool:
        assert_fits_equal(pool.submit(fit_hurdle_model, cores=1, refresh=20).result(), local_fit)
    assert "180/180" in capfd.readouterr().err


def test_several_fits_share_an_executor_and_a_progress_bar(capfd):
    frames, options = [DATA[:100], DATA[100:200]], FAST_OPTIONS | {"sample_prior": "only"}
    # Without a Laplace approximation, Stan chooses the initial values.
    options["prior"] = fs.set_prior("normal(0, 1)")
    with ProcessPoolExecutor(1, SPAWN) as pool:
        pooled = brm_multiple("y ~ x", frames, executor=pool, **options | {"refresh": 1})
    assert "6/6" in capfd.readouterr().err
    assert_fits_equal(pooled, brm_multiple("y ~ x", frames, **options))


def test_process_pool_matches_local_run_after_worker_is_killed(local_fit, tmp_path):
    with ProcessPoolExecutor(2, SPAWN) as pool:
        assert_fits_equal(fit_hurdle_model(executor=pool), local_fit)
        with pytest.warns(fs.FormulastanWarning, match="lost a worker"):
            assert_fits_equal(
                fit_hurdle_model(executor=WorkerKillingExecutor(pool, tmp_path / "first")),
                local_fit,
            )


def test_dask_cluster_matches_local_run_after_worker_is_killed(local_fit, tmp_path, recwarn):
    from distributed import Client, LocalCluster

    loopback = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path)}
    loopback["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster,
        Client(cluster) as client,
    ):
        executor = WorkerKillingExecutor(client.get_executor(), tmp_path / "first")
        assert_fits_equal(fit_hurdle_model(executor=executor), local_fit)
        with pytest.raises(fs.ArgumentError, match="get_executor"):
            fit_hurdle_model(executor=client)
    assert executor.killed and not any(
        "lost a worker" in str(warning.message) for warning in recwarn
    )


def test_worker_error_propagates_to_caller():
    with ThreadPoolExecutor(1) as pool, pytest.raises(fs.EngineError, match="could not sample"):
        brm("y ~ x", DATA, init={"sigma": -1}, executor=pool, chains=1, refresh=0)


def test_chain_subprocess_exits_when_parent_is_killed(tmp_path):
    script = (
        "from tests.test_executors import ThreadPoolExecutor, fit_hurdle_model\n"
        "ThreadPoolExecutor().submit(fit_hurdle_model, iter=10**8, thin=10**5, refresh=100)"
        ".result()"
    )
    env = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(
        [sys.executable, "-c", script], stderr=subprocess.PIPE, env=env
    ) as process:
        try:
            stderr = b""
            while b"warmup" not in stderr and process.poll() is None:
                stderr += process.stderr.read1()
            assert psutil.Process(process.pid).children()
        finally:
            process.kill()
        # The child inherits this pipe, which closes only when the child exits.
        process.communicate(timeout=60)
    assert not list(tmp_path.iterdir())
