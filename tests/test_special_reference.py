"""mo() and me() match brms's names, priors and predictions. special.R generates the fixture."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from formulastan import brm

REFERENCE = json.loads((Path(__file__).parent / "fixtures" / "special.json").read_text())
DATA = pd.DataFrame(REFERENCE["data"]).astype({"o": pd.CategoricalDtype([*"abc"], ordered=True)})


@pytest.mark.parametrize("reference", REFERENCE["models"], ids=lambda case: case["formula"])
def test_names_priors_and_predictions_match_brms(reference):
    fit = brm(reference["formula"], DATA, empty=True).with_draws(pd.DataFrame(reference["draws"]))
    labels = {label for output in fit.model.outputs for label in output.labels}
    assert labels - {"Intercept"} == {*reference["draws"]}
    priors = pd.DataFrame(reference["priors"])
    assert {*map(tuple, fit.prior_summary()[priors.columns].values)} == {*map(tuple, priors.values)}
    np.testing.assert_allclose(fit.posterior_linpred(), reference["linear"], atol=1e-8)
    for effect, columns in (reference["grids"] or {}).items():
        grid = pd.DataFrame(columns)
        actual = fit.conditional_effects(effect, resolution=2)[effect][grid.columns]
        np.testing.assert_allclose(actual, grid, atol=1e-8)
