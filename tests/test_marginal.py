"""Predictions, comparisons and slopes against direct computations, and their errors."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import special
from threadpoolctl import threadpool_info, threadpool_limits

import formulastan as fs
from formulastan.estimands.evaluation import Evaluator
from tests.draws import attach_random_draws

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "y": RNG.normal(size=40),
        "b": RNG.integers(2, size=40),
        "o": np.arange(40) % 3 + 1,
        "x": RNG.normal(size=40),
        "z": RNG.uniform(1, 2, 40),
        "f": ["a", "b", "c", "<i>$d$"] * 10,
        "g": np.repeat(np.arange(10), 4),
        "time": np.tile(np.arange(4), 10),
        "error": 0.3,
        "N": RNG.integers(1, 9, 40),
    }
)


def build_fit(formula, family="gaussian", data=DATA, draw_count=20):
    return attach_random_draws(fs.brm(formula, data, family, empty=True), draw_count)


@pytest.fixture(scope="module")
def fit():
    return build_fit("b ~ x + f + (1 | g)", "bernoulli")


def test_smooth_comparison_equals_a_difference_of_predictions():
    fit = build_fit("y ~ s(x, k = 5) + f")
    expected = fit.posterior_epred(DATA.assign(x=DATA.x + 1)) - fit.posterior_epred()
    np.testing.assert_allclose(fs.comparisons(fit, variables="x").draws, expected)


def test_slope_equals_the_derivative(fit):
    probability, coefficient = fit.posterior_epred(), fit.as_draws_df()[["b_x"]].to_numpy()
    expected = coefficient * probability * (1 - probability)
    np.testing.assert_allclose(fs.slopes(fit, variables="x").draws, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("formula", "label"),
    [
        ("y ~ me(x, error)", "bsp_mexerror"),
        ("y ~ x + ar(time, g)", "b_x"),
        ("y ~ I(x - mean(x))", "b_IxMmeanx"),
    ],
)
@pytest.mark.parametrize("estimand", [fs.avg_comparisons, fs.avg_slopes])
def test_linear_effect_equals_its_coefficient(formula, label, estimand):
    fit = build_fit(formula)
    np.testing.assert_allclose(estimand(fit).draws, fit.as_draws_df()[[label]])


def test_imputed_predictor_is_changed_where_it_is_observed():
    formula = fs.mvbf(fs.bf("y ~ mi(x)"), fs.bf("x | mi() ~ z"), rescor=False)
    fit = build_fit(formula, data=DATA.assign(x=DATA.x.where(DATA.index > 3)))
    with pytest.warns(fs.FormulastanWarning, match="4 of 40 rows"):
        effect = fs.avg_comparisons(fit, variables="x", resp="y")
    np.testing.assert_allclose(effect.draws, fit.as_draws_df()[["bsp_y_mix"]])


def test_gaussian_process_is_one_function_in_both_scenarios():
    fit = build_fit("y ~ gp(x)", data=DATA[:6])
    values = fit.posterior_epred({"x": [20, 30]})
    effect = fs.comparisons(fit, {"x": [0]}, {"x": (20, 30)})
    np.testing.assert_allclose(effect.draws, np.diff(values))
    assert effect.draws.std() > 0.1


def test_default_variables_include_group_level_slopes_and_no_offset():
    table = fs.avg_slopes(build_fit("y ~ f + offset(z) + (x | g)")).table
    assert table.term.unique().tolist() == ["f", "x"]


def test_poststratification_weights_each_draw(fit):
    census = DATA.assign(g=DATA.g + 5, N=DATA.N.where(DATA.index > 5, 0))
    options = {"allow_new_levels": True, "seed": 1}
    result = fs.avg_predictions(fit, census, by="f", wts="N", **options)
    values = fit.posterior_epred(census, **options)
    expected = [np.average(values, 1, census.N * (census.f == level)) for level in result.table.f]
    np.testing.assert_allclose(result.draws, np.transpose(expected))
    assert list(result.table) == ["f", "estimate", "conf_low", "conf_high"]


def test_memory_does_not_grow_with_draws_times_rows():
    fit = build_fit("b ~ x + f + (1 | g)", "bernoulli", draw_count=500)
    census = DATA.sample(20_000, replace=True, random_state=1)
    fs.avg_comparisons(fit, DATA, "x", by="g", wts="N")  # Exclude the lazy imports.
    tracemalloc.start()
    try:
        fs.avg_comparisons(fit, census, "x", by="g", wts="N")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 0.25 * 8 * 500 * len(census)


@pytest.mark.parametrize("formula", ["y ~ s(x, k = 5) + (1 | g)", "y ~ me(x, error) + (1 | g)"])
def test_batches_of_rows_share_their_random_values(formula, monkeypatch):
    fit = build_fit(formula)
    options = {"newdata": DATA.assign(g=DATA.time + 8), "allow_new_levels": True, "seed": 1}
    expected = fs.predictions(fit, **options).draws
    monkeypatch.setattr("formulastan.prediction.predictions._BATCH_ROW_COUNT", 7)
    np.testing.assert_allclose(fs.predictions(fit, **options).draws, expected)


def test_grid_mixes_known_and_new_levels(fit):
    grid = fs.datagrid(fit, x=0, f="a", g=[3, "new"])
    result = fs.predictions(fit, grid, allow_new_levels=True, by=None)
    expected = fit.posterior_epred({"x": [0], "f": ["a"], "g": [3]})
    np.testing.assert_allclose(result.draws[:, :1], expected)
    assert result.table.g.tolist() == ["3", "new"]


def test_function_is_applied_to_each_draw_of_each_group(fit):
    arguments = {"variables": "x", "by": "f"}
    ratio = fs.avg_comparisons(fit, comparison=lambda hi, lo: hi.mean() / lo.mean(), **arguments)
    expected = fs.avg_comparisons(fit, comparison="ratio", **arguments)
    np.testing.assert_allclose(ratio.draws, expected.draws)
    mean_ratio = fs.avg_comparisons(fit, variables="x", comparison=np.divide, wts=DATA.N)
    ratios = fs.comparisons(fit, variables="x", comparison="ratio").draws
    np.testing.assert_allclose(mean_ratio.draws[:, 0], np.average(ratios, 1, DATA.N))


def test_transform_precedes_the_summary(fit):
    result = fs.predictions(fit, type="link", transform=special.expit)
    np.testing.assert_allclose(result.table.estimate, np.median(fit.posterior_epred(), axis=0))


def test_predicted_categories_become_proportions():
    fit = build_fit("o ~ x", "categorical")
    result = fs.avg_predictions(fit, type="prediction", seed=1)
    draws = fit.posterior_predict(seed=1)
    np.testing.assert_allclose(result.draws, (draws[..., None] == [1, 2, 3]).mean(axis=1))


def test_data_column_does_not_replace_a_label():
    fit = build_fit("o ~ x + group", "categorical", DATA.assign(group=DATA.f))
    table = fs.avg_predictions(fit, by="group").table
    assert set(table.group) == {"1", "2", "3"}
    assert set(table.group_) == set(DATA.f)


def test_default_rope_follows_the_scale(fit):
    def get_bound(**options):
        return fs.avg_comparisons(fit, variables="x", **options).describe().rope_high[0]

    assert get_bound() == pytest.approx(0.1 * DATA.b.std())
    assert get_bound(type="link") == get_bound(comparison="lnor") == pytest.approx(0.18, abs=0.01)


def test_text_is_escaped_in_html_and_plots(fit):
    result = fs.avg_predictions(fit, by="f")
    assert "&lt;i&gt;$d$" in result._repr_html_()
    assert "<i>$d$" in repr(result)
    axes = Figure().add_subplot()
    assert result.plot(ax=axes) is axes.figure
    ticks = axes.get_yticklabels()
    assert [tick.get_text() for tick in ticks] == result.table.f.tolist()
    assert not any(tick.get_parse_math() for tick in ticks)
    np.testing.assert_allclose(axes.lines[0].get_xdata(), result.table.estimate)


def test_plot_draws_curves_along_numbers_and_points_for_numbered_groups(fit):
    grid = fs.datagrid(fit, x=np.linspace(-1, 1, 9), f=["a", "b"])
    result = fs.predictions(fit, grid)
    (axes,) = result.plot().axes
    assert axes.get_xlabel() == "x"
    np.testing.assert_allclose(axes.lines[1].get_ydata(), result.table.estimate[1::2])
    assert fs.avg_predictions(fit, by="g").plot().axes[0].get_ylabel() == "g"


@pytest.mark.parametrize(
    ("estimand", "arguments", "message"),
    [
        (fs.avg_slopes, {"variables": "xx"}, "'xx' is not a known predictor"),
        (fs.avg_slopes, {"type": "prediction"}, "has no slope"),
        (fs.avg_slopes, {"eps": 0}, "eps must be"),
        (fs.avg_slopes, {"vcov": False}, "'vcov' is not supported"),
        (fs.avg_predictions, {"by": "h"}, "by: the data has no column 'h'"),
        (fs.avg_predictions, {"wts": "x"}, "wts must be finite and not negative"),
        (fs.avg_predictions, {"wts": [1, 2]}, "each of the 40 rows"),
        (fs.avg_predictions, {"wts": np.zeros(40)}, "every weight is 0"),
        (fs.avg_predictions, {"conf_level": 95}, "conf_level must be"),
        (fs.avg_predictions, {"hypothesis": "pairwise"}, "needs two estimates"),
        (fs.avg_predictions, {"hypothesis": "b1 - b2 = 0"}, "'b2' is not a known estimate"),
        (fs.avg_predictions, {"newdata": DATA.assign(g=99)}, "level that the model does not know"),
        (fs.avg_predictions, {"newdata": DATA[:0]}, "no rows"),
        (fs.avg_comparisons, {"variables": {"f": ["a", "e"]}}, "'e' is not a known level of 'f'"),
        (fs.avg_comparisons, {"variables": {"x": [1, 2, 3]}}, "takes a pair"),
        (fs.avg_comparisons, {"comparison": "lnor", "type": "link"}, "needs probabilities"),
        (fs.avg_comparisons, {"cross": True}, "needs `variables`"),
        (fs.datagrid, {"xx": 1}, "'xx' is not a known predictor"),
        (fs.datagrid, {"f": "e"}, "'e' is not a known level of 'f'"),
    ],
)
def test_bad_input_is_rejected(fit, estimand, arguments, message):
    with pytest.raises(fs.FormulastanError, match=message):
        estimand(fit, **arguments)


def test_weights_with_a_reordered_index_are_rejected(fit):
    with pytest.raises(fs.ArgumentError, match="different order"):
        fs.avg_predictions(fit, DATA.sort_values("x"), wts=DATA.N)


def test_weights_with_the_index_of_sorted_training_data_are_accepted():
    data = DATA.sort_values("x")
    fit = build_fit("y ~ x", data=data)
    expected = np.average(fit.posterior_epred(), axis=1, weights=data.N)
    np.testing.assert_allclose(fs.avg_predictions(fit, wts=data.N).draws[:, 0], expected)


@pytest.mark.parametrize("estimand", [fs.predictions, fs.comparisons, fs.slopes, fs.emmeans])
def test_evaluation_uses_one_blas_thread(fit, estimand, monkeypatch):
    thread_counts, iter_chunks = set(), Evaluator.iter_chunks

    def record_thread_counts(evaluator):
        pools = (pool for pool in threadpool_info() if pool["user_api"] == "blas")
        thread_counts.add(max((pool["num_threads"] for pool in pools), default=1))
        yield from iter_chunks(evaluator)

    monkeypatch.setattr(Evaluator, "iter_chunks", record_thread_counts)
    with threadpool_limits(2, "blas"):
        estimand(fit)
    assert thread_counts == {1}
