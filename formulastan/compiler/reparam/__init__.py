"""Reparameterizations: the coordinates in which each parameter is sampled."""
