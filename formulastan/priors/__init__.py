"""Priors: user specifications, defaults, and their assignment to parameters."""
