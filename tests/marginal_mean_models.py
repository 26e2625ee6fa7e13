"""The models for which tests/fixtures/marginal_means.R recorded the results of R's packages."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from formulastan import run_r
from tests.draws import attach_draws

R_RESULTS = json.loads((Path(__file__).parent / "fixtures" / "marginal_means.json").read_text())
DATA = pd.DataFrame(R_RESULTS["data"])


@cache
def load_fit(name):
    model = R_RESULTS["models"][name]
    script = f"fit <- brm({model['formula']}, data, family = {model['family']}, empty = TRUE)"
    fit, draws = run_r(script, {"data": DATA})["fit"], pd.DataFrame(model["draws"])
    if model["first_basis_row"]:  # The sign of each basis function is arbitrary.
        stan_data = fit.standata()
        basis_row = np.concatenate([stan_data["Xs_1"][0], stan_data["Zs_1"][0]])
        draws[draws.filter(regex="^b?s_").columns] *= np.sign(basis_row * model["first_basis_row"])
    return attach_draws(fit, draws)
