"""Fault injection: a failure while saving loses neither the new draws nor an existing file."""

import errno
import os
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

import formulastan as fs
from formulastan.cli.output_path import OutputPath
from tests.test_cli import DATA, FAST_OPTIONS, run_command

pytestmark = pytest.mark.filterwarnings("ignore::formulastan.FormulastanWarning")
DISK_FULL = OSError(errno.ENOSPC, "No space left on device")


def fit_model(**options):
    return fs.brm("y ~ x", DATA, **{"chains": 1, "iter": 100, "seed": 1, "refresh": 0} | options)


def list_fit_files(directory):
    return sorted(file.name for file in directory.iterdir() if file.suffix not in ("", ".csv"))


def inject_fsync_errors(monkeypatch, *errors):
    errors = list(errors)

    def fsync(_):
        if errors:
            raise errors.pop()

    monkeypatch.setattr(os, "fsync", fsync)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    DATA.to_csv("data.csv")
    return tmp_path


@pytest.mark.parametrize(("interrupt_count", "expected_seed"), [(1, 2), (2, 1)])
def test_only_second_keyboard_interrupt_aborts_write(
    interrupt_count, expected_seed, working_directory, monkeypatch
):
    fit_model(file="a.fit")
    inject_fsync_errors(monkeypatch, *[KeyboardInterrupt] * interrupt_count)
    with pytest.raises(KeyboardInterrupt):
        fit_model(file="a.fit", seed=2)
    assert fs.load("a.fit").settings.seed == expected_seed
    assert list_fit_files(working_directory) == (
        ["a-2.fit", "a.fit"] if interrupt_count == 1 else ["a.fit"]
    )


def test_cli_finishes_saving_before_exiting_on_interrupt(working_directory, monkeypatch):
    inject_fsync_errors(monkeypatch, KeyboardInterrupt)
    assert run_command("fit", "y ~ x", "data.csv", *FAST_OPTIONS).exit_code == 130
    assert list_fit_files(working_directory) == ["data.fit"] and fs.load("data.fit").draws


def test_cli_saves_to_temp_directory_if_disk_is_full(working_directory, monkeypatch):
    inject_fsync_errors(monkeypatch, DISK_FULL)
    result = run_command("fit", "y ~ x", "data.csv", *FAST_OPTIONS)
    assert (
        result.exit_code == 1
        and "No space" in result.stderr
        and not list_fit_files(working_directory)
    )
    fallback_fit = fs.load(re.search("Saved the fit as (.*) instead", result.stderr)[1])
    assert fallback_fit.as_draws_df().equals(fit_model().as_draws_df())


def test_cli_prints_summary_if_every_save_fails(working_directory, monkeypatch):
    inject_fsync_errors(monkeypatch, DISK_FULL, DISK_FULL)
    result = run_command("fit", "y ~ x", "data.csv", *FAST_OPTIONS)
    assert result.exit_code == 1 and "Intercept" in result.stdout
    assert not list_fit_files(working_directory) and not list_fit_files(
        working_directory / "temporary"
    )


@pytest.mark.parametrize("overwrite", [False, True])
def test_concurrent_saves_leave_valid_files(overwrite, working_directory, monkeypatch):
    barrier = Barrier(2)
    monkeypatch.setattr(os, "fsync", lambda _: barrier.wait(60))
    target = OutputPath.from_options(
        working_directory / "data.fit", working_directory / "data.csv", overwrite
    )
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(target.save, [fit_model(seed=1), fit_model(seed=2)]))
    seeds = sorted(fs.load(name).settings.seed for name in list_fit_files(working_directory))
    assert seeds in (([1], [2]) if overwrite else ([1, 2],))
