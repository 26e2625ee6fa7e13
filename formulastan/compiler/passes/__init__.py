"""Compiler passes: functions from a `ProgramIR` to a `ProgramIR` with the same posterior."""
