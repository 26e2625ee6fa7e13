"""The command line. Heavy modules are imported lazily, so that --help is fast."""

from formulastan.cli.commands import main

__all__ = ["main"]
