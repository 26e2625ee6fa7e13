"""The execution of `brm`, and fits that are derived from other fits."""
