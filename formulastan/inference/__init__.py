"""Sampling, retries and convergence diagnostics."""
