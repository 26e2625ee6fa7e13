"""Code generation: from a `ProgramIR` to Stan source and its data."""
