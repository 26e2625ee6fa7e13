"""Stan code that users supply: stanvars, syntax checks, and calls of its functions from NumPy."""
