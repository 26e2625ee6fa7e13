"""Unoptimized CmdStan builds, for evaluating a few gradients of many programs.

The C++ from stanc is compiled at -O0, with many programs in one translation unit. Most of the
compile time is spent on Stan's headers and templates, which those programs then share. This
requires the GNU linker.
"""

import hashlib
import os
import re
import subprocess
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import cmdstanpy
import platformdirs

CACHE_DIRECTORY = platformdirs.user_cache_path("formulastan") / "unoptimized"
BATCH_SIZE = 20
# The mangled name of CmdStan's model factory function.
_ENTRY_SYMBOL = "_Z{length}{name}RN4stan2io11var_contextEjPSo"
# The symbols that each program defines outside its namespace.
_GLOBALS = re.compile(r"\b(new_model|stan_model|get_stan_profile_data)\b")


def get_executable_path(code: str) -> Path:
    content = f"{cmdstanpy.cmdstan_path()}\n{cmdstanpy.cmdstan_version()}\n{code}"
    return CACHE_DIRECTORY / f"program_{hashlib.sha256(content.encode()).hexdigest()[:32]}"


def build_executables(codes: Iterable[str], jobs: int) -> None:
    """Build the programs in `codes` that have no cached executable."""
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    uncached = [code for code in dict.fromkeys(codes) if not get_executable_path(code).exists()]
    batch_size = BATCH_SIZE
    with ThreadPoolExecutor(jobs) as pool:
        list(
            pool.map(
                _build_batch,
                (
                    uncached[start : start + batch_size]
                    for start in range(0, len(uncached), batch_size)
                ),
            )
        )


def _build_batch(codes: list[str]) -> None:
    with TemporaryDirectory(dir=CACHE_DIRECTORY) as name:
        batch_path = Path(name) / "batch"
        # CmdStan links against one profile function, so the first program keeps that symbol.
        parts = (
            _GLOBALS.sub(rf"\1_{index}", _translate_to_cpp(code, batch_path.parent))
            for index, code in enumerate(codes)
        )
        text = "\n".join(parts).replace("get_stan_profile_data_0", "get_stan_profile_data")
        batch_path.with_suffix(".hpp").write_text(text, encoding="utf-8")
        _run_make(batch_path.with_suffix(".o"), "CXXFLAGS_PROGRAM=-O0 -w")
        for index, code in enumerate(codes):
            symbol = f"{_format_entry_symbol('')}={_format_entry_symbol(f'_{index}')}"
            _run_make(batch_path, linker_flags=f"-s -Wl,--defsym={symbol}")
            batch_path.replace(get_executable_path(code))


def _translate_to_cpp(code: str, directory: Path) -> str:
    source = directory / f"{get_executable_path(code).name}.stan"
    source.write_text(code, encoding="utf-8")
    _run_make(source.with_suffix(".hpp"), "STANCFLAGS=--O1")
    return source.with_suffix(".hpp").read_text(encoding="utf-8")


def _format_entry_symbol(suffix: str) -> str:
    name = f"new_model{suffix}"
    return _ENTRY_SYMBOL.format(length=len(name), name=name)


def _run_make(target: Path, *settings: str, linker_flags: str = "") -> None:
    subprocess.run(
        ["make", "STAN_THREADS=true", *settings, target],
        cwd=cmdstanpy.cmdstan_path(),
        env=os.environ | {"LDFLAGS": f"{os.environ.get('LDFLAGS', '')} {linker_flags}"},
        stdout=subprocess.DEVNULL,
        check=True,
    )
