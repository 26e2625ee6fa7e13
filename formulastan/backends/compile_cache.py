"""The on-disk cache of CmdStan executables, keyed by a hash of the Stan code."""

import hashlib
import os
import re
import shutil
import sysconfig
from contextlib import suppress
from pathlib import Path
from typing import Any

lazy import cmdstanpy
lazy import locket

from formulastan.backends.stan_source import has_user_code
from formulastan.backends.subprocess_runner import create_temporary_directory
from formulastan.cache import get_cache_directory
from formulastan.errors import EngineError


def locate_installation() -> Path:
    """Find CmdStan without cmdstanpy, whose import is slow and creates a temporary directory."""
    if directory := os.environ.get("CMDSTAN"):
        return Path(directory)
    default = Path.home() / ".cmdstan"
    return max(default.glob("cmdstan-*"), key=_read_version, default=default)


def _read_version(installation: Path) -> tuple[int, ...]:
    with suppress(OSError):
        makefile = (installation / "makefile").read_text("utf-8", "replace")
        if match := re.search(r"CMDSTAN_VERSION := (\d+)\.(\d+)", makefile):
            return tuple(map(int, match.groups()))
    return ()


def locate_executable(code: str) -> Path:
    """Return the path of the program in the cache, whether or not it has been compiled."""
    installation = locate_installation()
    content = f"{installation}\n{_read_version(installation)}\n{code}"
    cache_directory = get_cache_directory()
    name = f"program_{hashlib.sha256(content.encode()).hexdigest()[:32]}"
    return (cache_directory / f"{name}{sysconfig.get_config_var('EXE')}").absolute()


def load_compiled_model(code: str) -> Any:
    """Return a `CmdStanModel` for `code`, compiling it unless its executable is cached."""
    executable = locate_executable(code)
    try:
        cmdstanpy.cmdstan_path()
    except ValueError as error:
        raise EngineError(
            "backend='cmdstanpy' needs CmdStan, which was not found.",
            hint="Install it with `python -m cmdstanpy.install_cmdstan`, or with "
            "`conda install -c conda-forge cmdstan`. The default backend needs neither.",
        ) from error
    cache_directory = executable.parent
    try:
        if not executable.exists():
            cache_directory.mkdir(parents=True, exist_ok=True)
            # One lock covers all programs, since they share CmdStan's object files.
            with locket.lock_file(cache_directory / "lock"):
                if not executable.exists():
                    _build_executable(code, executable)
    except OSError as error:
        raise _build_unwritable_error(cache_directory, error) from error
    try:
        model = cmdstanpy.CmdStanModel(exe_file=executable)
        model.exe_info()  # The constructor only logs a failure to run the executable.
    except RuntimeError as error:
        hint = "Delete that file, and the program will be compiled again."
        raise EngineError(f"Cannot run {str(executable)!r}: {error}".strip(), hint=hint) from error
    return model


def _build_executable(code: str, executable: Path) -> None:
    partial_path = executable.with_name("partial")  # Renamed atomically once it is complete.
    with create_temporary_directory() as directory:
        source = directory / f"{executable.stem}.stan"
        # cmdstanpy reads it in the locale's encoding. Only comments and messages can differ.
        source.write_text(code, encoding="ascii", errors="replace")
        # stanc's --O1 miscompiles some constructs of user code, such as `return` in `while`.
        optimize = not has_user_code(code)
        try:
            model = cmdstanpy.CmdStanModel(
                source, multithreading=True, stanc_optimizations=optimize
            )
        except (RuntimeError, ValueError) as error:
            # The rest of the message misreads make's exit code as an errno, so drop it.
            console = str(error).partition("\nCommand [")[0].strip()
            hint = "CmdStan needs a working C++ compiler and free space in the temporary directory."
            raise EngineError(console, hint=hint) from error
        try:
            shutil.copy(model.exe_file, partial_path)
            with partial_path.open("rb+") as file:
                os.fsync(file.fileno())
            partial_path.replace(executable)
        except OSError as error:
            raise _build_unwritable_error(executable.parent, error) from error
        finally:
            partial_path.unlink(missing_ok=True)


def _build_unwritable_error(cache_directory: Path, error: OSError) -> EngineError:
    return EngineError(
        f"Cannot keep the compiled program in {str(cache_directory)!r}: {error.strerror or error}.",
        hint="Set the environment variable FORMULASTAN_CACHE to another directory.",
    )
