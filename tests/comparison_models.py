"""The models for which tests/fixtures/comparison.R recorded the criteria of brms."""

import json
from functools import cache
from pathlib import Path

import pandas as pd

from formulastan import bf, brm, set_prior

BRMS_RESULTS = json.loads((Path(__file__).parent / "fixtures" / "comparison.json").read_text())
DATA = pd.DataFrame(BRMS_RESULTS["data"]).rename(index=lambda row: f"row{row}")
SLOPE_PRIOR = set_prior("normal(0, 1)")
MODELS = {
    "gaussian": ("y ~ x + (x | g)", "gaussian", SLOPE_PRIOR),
    "count": ("count ~ x", "poisson", SLOPE_PRIOR),
    "rival": ("count ~ z", "poisson", SLOPE_PRIOR),
    "ordinal": ("rank ~ x", "cumulative", SLOPE_PRIOR),
    "hurdle": (
        bf("code ~ x", hu="~ z"),
        "hurdle_cumulative",
        SLOPE_PRIOR + set_prior("normal(0, 1)", dpar="hu"),
    ),
}


def load_brms_fit(name, data=DATA, formula=None):
    """Return the model `name` with the draws that brms sampled."""
    default_formula, family, prior = MODELS[name]
    empty_fit = brm(formula or default_formula, data, family, prior, empty=True)
    return empty_fit.with_draws(pd.DataFrame(BRMS_RESULTS["models"][name]["draws"]))


@cache
def sample_model(name):
    formula, family, prior = MODELS[name]
    return brm(formula, DATA, family, prior, chains=2, seed=1, refresh=0)
