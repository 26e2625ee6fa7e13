"""Posterior draws, and the predictions that are computed from them."""
