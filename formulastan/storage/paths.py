"""Path validation and atomic file replacement."""

import itertools
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from formulastan.errors import ArgumentError, FormulastanError

type FilePath = str | os.PathLike[str]


class StorageError(FormulastanError):
    """A fit cannot be read from a file, or written to one."""


def resolve_path(path: FilePath) -> Path:
    """Return the absolute path, with `~` and symbolic links resolved."""
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise ArgumentError(f"A file path must be a string or a Path; got {path!r}.")
    return Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111  Path's may raise.


@contextmanager
def translate_write_errors(path: FilePath) -> Iterator[Path]:
    """Yield the resolved path, and convert any `OSError` in the block to a `StorageError`."""
    target = resolve_path(path)
    try:
        if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
            raise StorageError(f"Cannot write {str(path)!r}: it is read-only, or not a file.")
        yield target
    except OSError as error:
        raise StorageError(f"Cannot write {str(path)!r}: {error.strerror or error}.") from error


@contextmanager
def open_atomic(path: FilePath) -> Iterator[IO[bytes]]:
    """Yield a temporary file that replaces `path` once it is completely on disk."""
    with translate_write_errors(path) as target:
        temporary_path = target.with_name(f".{secrets.token_hex(8)}.partial")
        try:
            with temporary_path.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, temporary_path)
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)


def reserve_path(path: FilePath) -> Path:
    """Create an empty file at the first unused path of `name`, `name-2`, `name-3`, and so on."""
    requested = Path(path)
    for number in itertools.count(1):
        candidate = requested.with_stem(f"{requested.stem}-{number}") if number > 1 else requested
        if not os.path.lexists(resolve_path(candidate)):
            with translate_write_errors(candidate) as target, suppress(FileExistsError):
                target.touch(exist_ok=False)  # Fails if another process has just taken it.
                break
    return candidate


def copy_to_backup(path: FilePath) -> Path:
    """Copy `name.ext` to the first unused `name-2.ext`, `name-3.ext`, ..., and return it."""
    with translate_write_errors(path) as source:
        backup = reserve_path(source)
        try:
            shutil.copymode(source, backup)
            with source.open("rb") as original, open_atomic(backup) as file:
                shutil.copyfileobj(original, file)
        except BaseException:
            backup.unlink()
            raise
    return backup
