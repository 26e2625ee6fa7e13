"""Functions of predictions: conditional effects, hypotheses and expected utilities."""
