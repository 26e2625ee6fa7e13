"""Fits whose draws are supplied instead of sampled."""

import numpy as np
import pandas as pd


def get_draw_labels(fit):
    return [label for output in fit.model.outputs for label in output.labels]


def attach_draws(fit, draws):
    """Attach `draws`, marked as being in the fit's own bases."""
    frame = pd.DataFrame(draws)
    frame.attrs["formulastan.bases"] = {
        output.labels[0]: output.basis_fingerprint for output in fit.model.outputs
    }
    return fit.with_draws(frame)


def attach_random_draws(fit, count, low=0.1, high=1.0, **values):
    """Attach `count` uniform draws. `values` overrides the draws of the labels that it names."""
    names = get_draw_labels(fit)
    draws = np.random.default_rng(0).uniform(low, high, (count, len(names)))
    return attach_draws(fit, pd.DataFrame(draws, columns=names).assign(**values))


def attach_stan_variables(fit, variables_by_point):
    """Attach one draw per point, given a dict of the Stan variables at each point."""
    rows = (
        np.hstack([np.ravel(variables[output.variable]) for output in fit.model.outputs])
        for variables in variables_by_point
    )
    return attach_draws(fit, pd.DataFrame(rows, columns=get_draw_labels(fit)))
