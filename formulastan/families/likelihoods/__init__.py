"""Likelihood types. Each is evaluated in NumPy, and rendered as Stan by templates/likelihoods/."""
