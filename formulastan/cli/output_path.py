"""Choose the output path of the `fit` command, and save to it without losing any file."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryFile
from typing import Self

import click

from formulastan.fit import Fit
from formulastan.refits.execution import retry_on_interrupt
from formulastan.storage import (
    StorageError,
    check_destination,
    reserve_path,
    resolve_path,
    save_fit,
)
from formulastan.storage.paths import translate_write_errors


@dataclass(frozen=True)
class OutputPath:
    """Where a fit is saved, and what happens to a file that is already there."""

    path: Path
    overwrite: bool
    is_explicit: bool
    """Whether the user named `path`. If not, a fit that is replaced is kept under another name."""

    @classmethod
    def from_options(cls, output: Path | None, data_path: Path, overwrite: bool) -> Self:
        """Validate the options before sampling, so that no run ends in a predictable failure."""
        if output and not overwrite and resolve_path(output).exists():
            raise click.ClickException(
                f"{str(output)!r} already exists.\nChoose another name, or replace a saved fit "
                "with --overwrite."
            )
        path = output or Path(f"{data_path.stem}.fit")
        if output or overwrite:
            check_destination(path)
        else:  # Any unused name in the working directory will do.
            with translate_write_errors(f"{path}.partial"), TemporaryFile(dir="."):
                pass
        return cls(path, overwrite, output is not None)

    def save(self, fit: Fit) -> None:
        """Save `fit`, or else put the only copy of its draws in the temporary directory."""
        try:
            retry_on_interrupt(lambda: self._write_fit(fit))
        except StorageError:
            with suppress(OSError, StorageError):
                _save_to_temporary_file(fit)
            raise

    def _write_fit(self, fit: Fit) -> None:
        if not self.overwrite:
            _save_to_placeholder(fit, path := reserve_path(self.path))
        elif backup_path := save_fit(fit, path := self.path, keep_existing=not self.is_explicit):
            click.echo(f"Kept the previous fit as {backup_path.name}", err=True)
        click.echo(f"Saved the fit as {path}", err=True)


def _save_to_temporary_file(fit: Fit) -> None:
    with NamedTemporaryFile(prefix="formulastan_", suffix=".fit", delete=False) as file:
        path = Path(file.name)
    _save_to_placeholder(fit, path)
    click.echo(f"Saved the fit as {path} instead. Move it to a permanent location.", err=True)


def _save_to_placeholder(fit: Fit, placeholder: Path) -> None:
    """Save over an empty file that reserves the name, and delete that file on failure."""
    try:
        save_fit(fit, placeholder)
    except BaseException:
        resolve_path(placeholder).unlink(missing_ok=True)
        raise
