"""The models for which tests/fixtures/conditional.R recorded the conditional effects of brms."""

import json
from functools import cache
from pathlib import Path

import pandas as pd

from formulastan import bf, brm
from tests.draws import attach_random_draws

BRMS_RESULTS = json.loads((Path(__file__).parent / "fixtures" / "conditional.json").read_text())
DATA = pd.DataFrame(BRMS_RESULTS["data"])


@cache
def load_brms_fit(name):
    model = BRMS_RESULTS["models"][name]
    formula = bf(model["formula"], **(model["dpars"] or {}))
    return brm(formula, DATA, model["family"], empty=True).with_draws(model["draws"])


def simulate_fit(formula, data=DATA, family="gaussian"):
    return attach_random_draws(brm(formula, data, family, empty=True), 40)
