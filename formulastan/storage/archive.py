"""The container: a zip archive of one JSON document, NumPy arrays and Parquet tables."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pyarrow as pa
from numpy.lib.format import read_array, write_array
lazy from pyarrow import parquet

from formulastan.storage.paths import (
    FilePath,
    StorageError,
    open_atomic,
    resolve_path,
    translate_write_errors,
)

type Json = Any
type Members = dict[str, np.ndarray | pa.Table]

_FORMAT_NAME = "formulastan fit"
_DOCUMENT_NAME = "fit.json"


class UnknownSchemaError(Exception):
    """The document has a version, a type or a field that this release lacks."""


def write_archive(document: dict[str, Json], members: Members, path: FilePath) -> None:
    text = json.dumps({"format": _FORMAT_NAME, **document}, allow_nan=False)
    with open_atomic(path) as file, ZipFile(file, "w") as archive:
        archive.writestr(_DOCUMENT_NAME, text, ZIP_DEFLATED, compresslevel=1)
        for name, value in members.items():
            with archive.open(name, "w", force_zip64=True) as member:
                if isinstance(value, np.ndarray):
                    write_array(member, value, allow_pickle=False)
                else:
                    member.write(_to_parquet(value))


def _to_parquet(table: pa.Table) -> pa.Buffer:
    buffer = pa.BufferOutputStream()
    # Dictionary encoding is slow for floats, and seldom makes them smaller.
    repetitive = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
    parquet.write_table(
        table, buffer, compression="none", use_dictionary=repetitive, write_statistics=False
    )
    return buffer.getvalue()


@contextmanager
def open_archive(path: FilePath) -> Iterator[tuple[dict[str, Json], Members]]:
    """Yield the document and the members. Any error in the block becomes a `StorageError`."""
    try:
        file = resolve_path(path).open("rb")
    except OSError as error:
        raise StorageError(f"Cannot read {str(path)!r}: {error.strerror}.") from error
    try:
        with file, ZipFile(file) as archive:
            document = _read_document(archive)
            names = (name for name in archive.namelist() if name != _DOCUMENT_NAME)
            members = {name: _read_member(archive, name) for name in names}
        yield document, members
    except UnknownSchemaError as error:
        message = f"{str(path)!r} has {error}, which this release cannot read."
        raise StorageError(message, hint="Upgrade formulastan.") from error
    except Exception as error:
        message = f"{str(path)!r} is not a saved fit, or is truncated or damaged."
        raise StorageError(message, hint=f"({type(error).__name__}: {error})") from error


def _read_document(archive: ZipFile) -> dict[str, Json]:
    document: dict[str, Json] = json.loads(archive.read(_DOCUMENT_NAME))
    if document["format"] != _FORMAT_NAME:
        raise ValueError(f"the format is {document['format']!r}")
    return document


def _read_member(archive: ZipFile, name: str) -> np.ndarray | pa.Table:
    if name.endswith(".parquet"):
        return parquet.ParquetFile(pa.BufferReader(archive.read(name))).read(use_threads=False)
    return read_array(archive.open(name), allow_pickle=False)


def check_destination(path: FilePath) -> None:
    """Raise `StorageError` unless `path` is writable and is absent, empty or a saved fit."""
    with translate_write_errors(path) as target, TemporaryFile(dir=target.parent):
        if target.exists() and target.stat().st_size and not is_saved_fit(target):
            raise StorageError(
                f"Cannot write {str(path)!r}: the existing file is not a saved fit.",
                hint="Choose another path, or delete that file.",
            )


def is_saved_fit(path: Path) -> bool:
    """Return whether `path` is a saved fit of any version."""
    with suppress(Exception), ZipFile(path) as archive:
        return bool(_read_document(archive))
    return False
