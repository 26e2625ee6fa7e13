"""Translate brms scripts from R to Python, and either print or run the translation."""

from formulastan.port.run import run_file, run_r
from formulastan.port.script import Port, port_file, port_r

__all__ = ["Port", "port_file", "port_r", "run_file", "run_r"]
