"""The location of everything that is cached on disk."""

import os
from contextlib import suppress
from pathlib import Path

import platformdirs


def get_cache_directory() -> Path:
    """Return the directory named by FORMULASTAN_CACHE, or else the user's cache directory."""
    return Path(os.environ.get("FORMULASTAN_CACHE") or platformdirs.user_cache_dir("formulastan"))


def create_startup_cache() -> Path:
    """Return the directory for the parser tables and the compiled templates.

    They only shorten the first fit of a process, so failing to create the directory is no error.
    """
    directory = get_cache_directory().absolute() / "startup"
    with suppress(OSError):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return directory
