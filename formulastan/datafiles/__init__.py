"""Readers for data files. docs/data-files.md specifies their behavior."""

from formulastan.datafiles.read import read_data

__all__ = ["read_data"]
