"""Spline and Gaussian process bases, computed on arrays."""
