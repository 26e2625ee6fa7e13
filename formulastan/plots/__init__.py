"""Plots of a fit. matplotlib is imported when the first one is drawn."""
