"""R scripts of emmeans, bayestestR and broom.mixed give the results that R recorded."""

import numpy as np
import pandas as pd
import pytest

from formulastan import run_r, variance_decomposition
from formulastan.design.levels import format_level
from tests.marginal_mean_models import R_RESULTS, load_fit

CASES = [(name, code) for name, model in R_RESULTS["models"].items() for code in model["calls"]]
# bayestestR has further rules for the default ROPE of these families.
OTHER_ROPE_MODELS = ("lognormal", "gamma")


@pytest.mark.parametrize(("name", "code"), CASES)
def test_table_matches_r(name, code):
    columns = R_RESULTS["models"][name]["calls"][code]
    expected = pd.DataFrame({key: np.atleast_1d(values) for key, values in columns.items()})
    expected = expected.rename(columns={"rep.meas": "group"}).drop(columns="X1", errors="ignore")
    if name in OTHER_ROPE_MODELS:
        expected = expected.drop(
            columns=["ROPE_low", "ROPE_high", "ROPE_Percentage"], errors="ignore"
        )
    script = f"table <- as.data.frame({code.replace(', diagnostic = NULL', '')})"
    actual = run_r(script, {"fit": load_fit(name)})["table"]
    assert {*actual} - {*expected} <= {"Rhat", "ESS_bulk", *actual.filter(regex="^ROPE")}
    assert len(actual) == len(expected)
    # marginaleffects transforms the interpolated quantiles, and we transform the draws.
    tolerance = 1e-3 if "transform" in code else 1e-6
    for column, values in expected.items():
        if values.dtype.kind == "f":
            np.testing.assert_allclose(actual[column], values, tolerance, 1e-8, err_msg=column)
        else:
            assert format_labels(actual[column]) == format_labels(values), column


def format_labels(column):
    return [None if pd.isna(value) else format_level(value) for value in column]


def test_variance_decomposition_matches_r_within_simulation_error():
    fit = load_fit("multilevel")
    repeated = fit.with_draws(
        pd.concat([pd.DataFrame(R_RESULTS["models"]["multilevel"]["draws"])] * 200)
    )
    table = variance_decomposition(repeated, seed=1).table
    actual = table.loc[0, ["estimate", "conf_low", "conf_high"]].to_numpy(float)
    assert np.all(np.abs(actual - R_RESULTS["variance"]) < [0.03, 0.1, 0.03])
