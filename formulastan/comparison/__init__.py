"""Model criteria, cross-validation, marginal likelihoods and model averaging."""
