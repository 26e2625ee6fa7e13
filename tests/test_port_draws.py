"""Long-format tables of draws in ported scripts, compared with direct NumPy computations."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from formulastan import brm, run_r
from tests.draws import attach_random_draws

DATA = pd.DataFrame({"y": [1, 2, 3, 2, 1, 3], "x": [0.0, 4, 1, 2, 2, 6], "g": [*"bbaacc"]})
FIT = attach_random_draws(brm("y ~ x + (1 | g)", DATA, empty=True), 50)
DRAWS = FIT.as_draws_df()
GROUP_EFFECTS = DRAWS[[f"r_g[{level},Intercept]" for level in "abc"]].to_numpy()


def evaluate_r(code, fit=FIT):
    return run_r(f"t <- {code}", {"fit": fit, "d": DATA})["t"]


def test_spread_draws_is_grouped_by_indices():
    means = evaluate_r("fit %>% spread_draws(b_x, r_g[g,]) %>% summarise(m = mean(r_g + b_x))")
    assert means.g.tolist() == [*"abc"]
    assert_allclose(means.m, GROUP_EFFECTS.mean(axis=0) + DRAWS.b_x.mean())


def test_gather_draws_is_grouped_by_variable():
    result = evaluate_r("gather_draws(fit, sigma, r_g[g,]) %>% median_qi()")
    assert result[".variable"].tolist() == ["r_g"] * 3 + ["sigma"]
    assert_allclose(result[".value"], [*np.median(GROUP_EFFECTS, axis=0), DRAWS.sigma.median()])


@pytest.mark.parametrize("name", ["epred", "linpred"])
def test_prediction_draws_are_grouped_by_row(name):
    result = evaluate_r(
        f"d %>% add_{name}_draws(fit) %>% summarise(m = mean(.{name})) %>% arrange(.row)"
    )
    assert list(result) == ["y", "x", "g", ".row", "m"]
    assert_allclose(result.m, FIT.posterior_epred().mean(axis=0))


@pytest.mark.parametrize("category", [".category", "k"])
def test_prediction_draws_are_grouped_by_category(category):
    fit = brm("y ~ x", DATA, "cumulative", empty=True)
    fit = attach_random_draws(fit, 50, **{"b_Intercept[1]": -1.0})
    result = evaluate_r(
        f"tibble(x = 1) |> add_epred_draws(fit, category = '{category}') |> mean_qi()", fit
    )
    assert result[category].tolist() == ["1", "2", "3"]
    assert_allclose(result[".epred"], fit.posterior_epred({"x": [1]}).mean(axis=0)[0])


def test_mean_qi_returns_a_row_per_width_and_group():
    result = evaluate_r(
        "spread_draws(fit, r_g[g,]) %>% mean_qi(odds = exp(r_g), .width = c(.9, .5))"
    )
    assert list(result) == ["g", "odds", ".lower", ".upper", ".width", ".point", ".interval"]
    assert result[".width"].tolist() == [0.9] * 3 + [0.5] * 3
    assert_allclose(result.odds, np.tile(np.exp(GROUP_EFFECTS).mean(axis=0), 2))
    for bound, probabilities in {".lower": [0.05, 0.25], ".upper": [0.95, 0.75]}.items():
        assert_allclose(
            result[bound], np.quantile(np.exp(GROUP_EFFECTS), probabilities, axis=0).ravel()
        )


def test_interval_column_names_for_multiple_columns_and_vectors():
    result = evaluate_r("median_qi(spread_draws(fit, b_x, sigma), sigma, 2 * b_x)")
    assert list(result)[:4] == ["sigma", "sigma.lower", "sigma.upper", "2 * b_x"]
    assert_allclose(result["2 * b_x.upper"], 2 * DRAWS.b_x.quantile(0.975))
    interval = evaluate_r("median_qi(1:101, .width = 0.5)")
    assert interval[["y", "ymin", "ymax", ".point"]].to_numpy().tolist() == [[51, 26, 76, "median"]]


def test_data_grid_uses_the_range_of_each_group():
    grid = evaluate_r("d %>% group_by(g) %>% data_grid(x = seq_range(x, n = 3))")
    assert grid.to_dict("list") == {"g": [*"aaabbbccc"], "x": [1, 1.5, 2, 0, 2, 4, 2, 4, 6]}


@pytest.mark.parametrize("join", ["cbind", "bind_cols", "data.frame"])
def test_predictions_bind_to_newdata_by_position(join):
    result = evaluate_r(f"{join}(d[c(6, 1), ], fitted(fit, d[c(6, 1), ]))")
    assert list(result) == [*DATA, "Estimate", "Est.Error", "Q2.5", "Q97.5"]
    assert result.x.tolist() == [6, 0]
    assert_allclose(result.Estimate, FIT.posterior_epred().mean(axis=0)[[5, 0]])


def test_ranef_is_indexed_by_level_statistic_and_coefficient():
    data = DATA.assign(g=[308, 308, 2, 2, 1, 1])
    fit = attach_random_draws(brm("y ~ x + (x || g)", data, empty=True), 50)
    means = fit.as_draws_df().mean()
    slopes = evaluate_r("ranef(fit)$g[, , 'x']", fit)
    assert slopes.Estimate.to_dict() == pytest.approx(
        {level: means[f"r_g[{level},x]"] for level in ("1", "2", "308")}
    )
    assert list(evaluate_r("ranef(fit)$g[, 'Estimate', ]", fit)) == ["Intercept", "x"]
    assert evaluate_r("ranef(fit)$g['308', 1, 2]", fit) == pytest.approx(means["r_g[308,x]"])
    assert evaluate_r("ranef(fit)$g[3, 1, 1]", fit) == pytest.approx(means["r_g[308,Intercept]"])


def test_save_model_keeps_a_differing_file(tmp_path):
    (path := tmp_path / "model.stan").write_text("// edited")
    script = f"fit <- brm(y ~ 1, d, empty = TRUE, save_model = '{path.as_posix()}')"
    with pytest.warns(UserWarning, match="model-2.stan"):
        fit = run_r(script, {"d": {"y": [1.0, 3.0, 2.0]}})["fit"]
    assert path.read_text("utf-8") == fit.stancode()
    assert (tmp_path / "model-2.stan").read_text() == "// edited"
