"""Fits that a script saves. They are zip archives, so R's own .rds files are never replaced."""

import re
from typing import Any

from formulastan.datafiles.read import read_data
from formulastan.errors import warn
from formulastan.fit import Fit
from formulastan.storage import is_saved_fit, load_fit, resolve_path, save_fit


def fit_file(file: Any) -> Any:
    """Replace the extension .rds in `brm`'s argument `file` by .zip."""
    return re.sub(r"(?i)\.rds$", ".zip", file) if isinstance(file, str) else file


def _get_archive_path(file: str) -> str:
    """Return "a.zip" for "a.rds", or "a.rds.zip" if another kind of file has that name."""
    path = resolve_path(fit_file(file))
    is_free = fit_file(file) != file and (not path.exists() or is_saved_fit(path))
    return fit_file(file) if is_free else f"{file}.zip"


def save_rds(fit: Fit, file: str) -> None:
    """Save `fit` beside `file`. The script did not name the archive, so an older one is kept."""
    path = _get_archive_path(file)
    if backup_path := save_fit(fit, path, keep_existing=True):
        warn(f"The fit that was in {path!r} is now in {str(backup_path)!r}.")


def read_rds(file: str) -> Any:
    """Load the fit that `save_rds` or `brm` last saved for `file`, or else the table in it."""
    candidates = map(resolve_path, (f"{file}.zip", fit_file(file), file.removesuffix(".rds")))
    if paths := [path for path in candidates if is_saved_fit(path)]:
        return load_fit(max(paths, key=lambda path: path.stat().st_mtime_ns), Fit)
    return read_data(file)
