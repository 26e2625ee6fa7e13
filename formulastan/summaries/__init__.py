"""A fit's results as tables."""
