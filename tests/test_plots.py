"""Plot contents: the data of lines, bars and bands, and the text labels."""

import io
import subprocess
import sys
from dataclasses import replace

import matplotlib
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from formulastan import brm
from formulastan.errors import ArgumentError, FormulastanWarning, UnsupportedError
from formulastan.inference.run_metadata import RunMetadata
from tests.conditional_models import DATA, load_brms_fit, simulate_fit

RNG = np.random.default_rng(0)
X = RNG.normal(size=200)
ROWS = pd.DataFrame({"x": X, "y": X + RNG.normal(size=200), "k": RNG.poisson(np.exp(X / 2 - 0.5))})
ROWS["g"] = np.where(X > 0.5, "high", "low")
NOISE = RNG.normal(0, 0.05, (3, 400))
DRAWS = pd.DataFrame({"b_Intercept": NOISE[0], "b_x": 1 + NOISE[1], "sigma": 1 + NOISE[2]})
DRAWS[".chain"] = np.repeat([1, 2], 200)
VARIABLES = ["b_Intercept", "b_x", "sigma"]


@pytest.fixture(scope="module")
def gaussian_fit():
    return brm("y ~ x + g", ROWS, empty=True).with_draws(DRAWS.assign(b_glow=0.0))


@pytest.fixture(scope="module")
def poisson_fit():
    draws = {"b_Intercept": NOISE[0] - 0.5, "b_x": NOISE[1] + 0.5, "b_glow": 0.0}
    return brm("k ~ x + g", ROWS, "poisson", empty=True).with_draws(draws)


@pytest.fixture(scope="module")
def divergent_fit(gaussian_fit):
    divergent = np.zeros((2, 200))
    divergent[0, 9] = divergent[1, 4] = 1
    return replace(
        gaussian_fit, programs=(RunMetadata("model", "", 0, {"divergent__": divergent}),)
    )


def get_texts(labels):
    return [label.get_text() for label in labels]


def get_segment_ends(collection, axis):
    return np.array(collection.get_segments())[..., axis]


def get_band_edges(collection):
    """Return the lower and upper edge of a filled band, shape (points, 2), sorted by x."""
    vertices = pd.DataFrame(collection.get_paths()[0].vertices)
    return vertices.groupby(0)[1].agg(["min", "max"]).to_numpy()


def test_lines_and_bands_match_effect_table():
    effects = load_brms_fit("gaussian").conditional_effects("x:f", {"z": [1, 2]}, resolution=5)
    figure = effects.plot()
    assert [axes.get_title() for axes in figure.axes] == ["z = 1", "z = 2"]
    assert get_texts(figure.subfigs[0].legends[0].get_texts()) == ["a", "b", "c"]
    artists = [pair for ax in figure.axes for pair in zip(ax.lines, ax.collections, strict=True)]
    for (line, fill), (_, subset) in zip(artists, effects["x:f"].groupby(["z", "f"]), strict=True):
        np.testing.assert_allclose(line.get_xydata(), subset[["x", "estimate__"]])
        np.testing.assert_allclose(get_band_edges(fill), subset[["lower__", "upper__"]])


def test_a_factor_has_points_and_intervals():
    effects = load_brms_fit("gaussian").conditional_effects()
    (axes,), table = effects.plot("f").axes, effects["f"]
    assert get_texts(axes.get_xticklabels()) == ["a", "b", "c"]
    np.testing.assert_allclose(axes.lines[0].get_ydata(), table["estimate__"])
    np.testing.assert_allclose(
        get_segment_ends(axes.collections[0], 1), table[["lower__", "upper__"]]
    )
    assert [ax.get_xlabel() for ax in effects.plot().axes] == list("xzflxxw")


def test_points_are_filtered_by_conditions_and_scaled_by_trials():
    effects = load_brms_fit("binomial").conditional_effects("x", {"l": True, "size": 10})
    (axes,), rows = effects.plot(points=True).axes, DATA[DATA.l]
    assert axes.get_ylabel() == "k out of 10"
    expected = np.column_stack([rows.x, 10 * rows.k / rows["size"]])
    np.testing.assert_allclose(axes.collections[-1].get_offsets(), expected)
    with pytest.raises(ArgumentError, match="scale of the response"):
        load_brms_fit("hurdle").conditional_effects("z", dpar="hu").plot(points=True)


def test_surface_has_panel_per_category_and_masks_too_far_cells():
    effects = load_brms_fit("hurdle").conditional_effects(
        "x:z", surface=True, categorical=True, resolution=8, too_far=0.1
    )
    panels, table = effects.plot(stype="raster").axes[:4], effects["x:z:cats__"]
    assert [axes.get_title() for axes in panels] == [f"o0 = {code}" for code in range(4)]
    for axes, (_, subset) in zip(panels, table.groupby("cats__", observed=True), strict=True):
        heights = axes.collections[0].get_array()
        assert heights.shape == (8, 8)
        assert heights.mask.any()
        np.testing.assert_allclose(heights.T.compressed(), subset["estimate__"])


def test_smooth_slices_share_symmetric_color_scale():
    smooths = simulate_fit("y ~ s(x, z, w, k = 12)").conditional_smooths(resolution=6)
    *panels, colorbar = smooths.plot().axes
    assert [axes.get_title() for axes in panels] == ["w = 1.56", "w = 3", "w = 4.44"]
    assert colorbar.get_ylabel() == "mu: s(x,z,w,k=12)"
    ((low, high),) = {axes.collections[0].get_clim() for axes in panels}
    assert -low == pytest.approx(high)
    assert high >= smooths[colorbar.get_ylabel()]["estimate__"].abs().max()


def test_default_pp_check_type_depends_on_response_type(gaussian_fit, poisson_fit):
    assert gaussian_fit.pp_check().axes[0].get_ylabel() == "Density"
    assert poisson_fit.pp_check().axes[0].get_ylabel() == "Count"
    (axes,) = load_brms_fit("hurdle").pp_check().axes
    assert get_texts(axes.get_xticklabels()) == ["0", "1", "2", "3"]
    heights = {round(bar.get_center()[0]): bar.get_height() for bar in axes.patches}
    assert heights == dict(DATA.o0.value_counts())
    assert list(axes.get_xticks()) == list(heights)


def test_densities_are_kernel_estimates(gaussian_fit):
    (axes,) = gaussian_fit.pp_check().axes
    assert len(axes.lines) == 11
    x, heights = axes.lines[-1].get_data()
    bandwidth = 0.9 * min(np.std(ROWS.y), stats.iqr(ROWS.y) / 1.34) * 200**-0.2
    exact = stats.norm.pdf(x[:, None], ROWS.y, bandwidth).mean(axis=1)
    np.testing.assert_allclose(heights, exact, atol=1e-3)


def test_overlays_and_histograms_show_each_group_and_replicate(gaussian_fit):
    panels = gaussian_fit.pp_check("ecdf_overlay_grouped", 3, group="g").axes
    for axes, (level, subset) in zip(panels, ROWS.groupby("g"), strict=True):
        assert (axes.get_title(), len(axes.lines)) == (f"g = {level}", 4)
        np.testing.assert_allclose(axes.lines[-1].get_xdata()[1:], np.sort(subset.y))
    panels = gaussian_fit.pp_check("hist", 2).axes
    assert [sum(bar.get_height() for bar in axes.patches) for axes in panels] == [200] * 3


def test_bars_count_the_replicates_across_chunks(poisson_fit):
    rows = pd.concat([ROWS] * 3)
    panels = poisson_fit.pp_check("bars_grouped", group="g", newdata=rows, prob=0.8, seed=1).axes
    replicates = poisson_fit.posterior_predict(rows, seed=1)
    for axes, level in zip(panels, ["high", "low"], strict=True):
        values, medians = axes.lines[0].get_data()
        frequencies = (replicates[:, rows.g == level, None] == values).sum(axis=1)
        np.testing.assert_allclose(medians, np.median(frequencies, axis=0))
        np.testing.assert_allclose(
            get_segment_ends(axes.collections[0], 1).T, np.quantile(frequencies, [0.1, 0.9], axis=0)
        )
        observed = [(rows.k[rows.g == level] == value).sum() for value in values]
        assert [bar.get_height() for bar in axes.patches] == observed


def test_hanging_rootogram_bars_end_at_expected_counts(poisson_fit):
    (axes,) = poisson_fit.pp_check("rootogram", style="hanging", seed=1).axes
    zero, expected = axes.patches[0], np.exp(-poisson_fit.posterior_epred()).mean(axis=0).sum()
    assert zero.get_height() ** 2 == pytest.approx((ROWS.k == 0).sum())
    assert (zero.get_y() + zero.get_height()) ** 2 == pytest.approx(expected, rel=0.01)


def test_stat_checks_plot_replicate_statistics(gaussian_fit):
    replicates = gaussian_fit.posterior_predict(seed=1)
    (axes,) = gaussian_fit.pp_check("stat", stat="sd", seed=1).axes
    assert axes.lines[0].get_xdata()[0] == pytest.approx(ROWS.y.std())
    heights, _ = np.histogram(replicates.std(axis=1, ddof=1), 30)
    assert [bar.get_height() for bar in axes.patches] == list(heights)
    (axes,) = gaussian_fit.pp_check("stat_2d", stat=("min", np.ptp), seed=1).axes
    expected = np.column_stack([replicates.min(axis=1), np.ptp(replicates, axis=1)])
    np.testing.assert_allclose(axes.collections[0].get_offsets(), expected)


def test_intervals_match_predictive_quantiles(gaussian_fit):
    quantiles = np.quantile(gaussian_fit.posterior_predict(seed=1), [0.05, 0.95], axis=0).T
    (axes,) = gaussian_fit.pp_check("intervals", seed=1).axes
    np.testing.assert_allclose(get_segment_ends(axes.collections[0], 1), quantiles)
    (axes,) = gaussian_fit.pp_check("ribbon", x="x", seed=1).axes
    np.testing.assert_allclose(get_band_edges(axes.collections[0]), quantiles[np.argsort(X)])


def test_incomplete_newdata_rows_are_dropped_with_warning(gaussian_fit):
    rows = ROWS.head(5).assign(x=[0, np.nan, 0, 0, 0], y=[1, 2, 3, np.nan, 5])
    with pytest.warns(FormulastanWarning, match="2 of 5 rows"):
        (axes,) = gaussian_fit.pp_check("intervals", newdata=rows).axes
    assert list(axes.lines[0].get_ydata()) == [1, 3, 5]


def test_loo_pit_equals_the_exact_leave_one_out_quantiles():
    y = np.array([-1.5, -0.5, 0.1, 0.4, 1.2, 2.0])
    means = np.random.default_rng(1).normal(y.mean(), len(y) ** -0.5, 20_000)
    fit = brm("y ~ 1", {"y": y}, empty=True).with_draws({"b_Intercept": means, "sigma": 1.0})
    exact = stats.norm.cdf(y, (y.sum() - y) / 5, np.sqrt(1 + 1 / 5))
    pit = fit.pp_check("loo_pit_qq", seed=1).axes[0].lines[0].get_ydata()
    np.testing.assert_allclose(pit, exact, atol=0.015)
    in_sample = stats.norm.cdf(y, y.mean(), np.sqrt(1 + 1 / 6))
    assert np.abs(in_sample - exact).max() > 0.03


@pytest.mark.filterwarnings("ignore:.*Pareto k")
def test_discrete_pit_is_uniform_only_for_well_specified_model(poisson_fit):
    misspecified = poisson_fit.with_draws(
        poisson_fit.as_draws_df().assign(b_Intercept=NOISE[0] + 0.3)
    )
    for fit, is_well_specified in ((poisson_fit, True), (misspecified, False)):
        (axes,) = fit.pp_check("loo_pit_ecdf", plot_diff=True, seed=1).axes
        (lower, upper), line = get_band_edges(axes.collections[0]).T, axes.lines[0].get_ydata()
        assert ((lower <= line) & (line <= upper)).all() == is_well_specified
    heights = (
        poisson_fit.pp_check("loo_pit_overlay", samples=2, seed=1).axes[0].lines[-1].get_ydata()
    )
    assert heights.mean() == pytest.approx(1)
    assert np.abs(heights - 1).max() < 0.4


def test_plot_has_a_density_and_a_trace_for_each_variable(divergent_fit):
    panels = divergent_fit.plot().axes
    assert [axes.get_title() for axes in panels] == list(np.repeat(VARIABLES, 2))
    x, heights = panels[2].lines[0].get_data()
    assert np.average(x, weights=heights) == pytest.approx(DRAWS.b_x.mean(), abs=1e-3)
    first, second, marks = panels[3].lines
    np.testing.assert_array_equal([*first.get_ydata(), *second.get_ydata()], DRAWS.b_x)
    assert list(marks.get_xdata()) == [10, 5]


def test_pairs_marks_the_divergences(divergent_fit):
    panels = divergent_fit.pairs(["b_x", "sigma"]).axes
    nondivergent, marks = panels[2].lines
    assert (panels[2].get_xlabel(), panels[2].get_ylabel()) == ("b_x", "sigma")
    assert len(nondivergent.get_xdata()) == 398
    np.testing.assert_array_equal(marks.get_xydata(), DRAWS.loc[[9, 204], ["b_x", "sigma"]])


def test_mcmc_intervals_areas_and_histogram_match_draws(gaussian_fit):
    (axes,) = gaussian_fit.mcmc_plot(prob_outer=0.8).axes
    assert get_texts(axes.get_yticklabels()) == VARIABLES
    expected = DRAWS[VARIABLES].quantile([0.1, 0.9]).T
    np.testing.assert_allclose(get_segment_ends(axes.collections[0], 0), expected)
    (axes,) = gaussian_fit.mcmc_plot("areas", "^sig", regex=True).axes
    x = axes.collections[0].get_paths()[0].vertices[:, 0]
    np.testing.assert_allclose([x.min(), x.max()], DRAWS.sigma.quantile([0.25, 0.75]), atol=1e-3)
    (axes,) = gaussian_fit.mcmc_plot("hist", "b_x", bins=5).axes
    assert [bar.get_height() for bar in axes.patches] == list(np.histogram(DRAWS.b_x, 5)[0])


def test_rhat_neff_and_acf_plots_match_diagnostics(gaussian_fit):
    fit = gaussian_fit.with_draws(gaussian_fit.as_draws_df().assign(b_x=np.cumsum(NOISE[1])))
    table = fit.summary().fixed.loc[["Intercept", "x"]]
    points = fit.mcmc_plot("rhat", VARIABLES[:2]).axes[0].collections[1]
    np.testing.assert_allclose(points.get_offsets()[:, 0], table.Rhat)
    assert len(np.unique(points.get_facecolors(), axis=0)) == 2
    points = fit.mcmc_plot("neff", VARIABLES[:2]).axes[0].collections[1]
    ess = np.minimum(table.Bulk_ESS, table.Tail_ESS)
    np.testing.assert_allclose(points.get_offsets()[:, 0], ess / 400)
    alternating = gaussian_fit.with_draws(gaussian_fit.as_draws_df().assign(b_x=[1, -1] * 200))
    line = alternating.mcmc_plot("acf", "b_x", lags=2).axes[0].lines[0]
    np.testing.assert_allclose(line.get_ydata(), [1, -0.995, 0.99])


def test_labels_are_not_parsed_as_mathtext_and_rc_params_are_unchanged():
    mathtext, original_rc_params = (
        r"$\nope$",
        matplotlib.rcParams.copy(),
    )  # Invalid if parsed as mathtext.
    data = DATA.assign(
        **{f"{mathtext}y": DATA.o, f"{mathtext}x": DATA.x, f"{mathtext}f": "_" + mathtext + DATA.f}
    )
    fit = simulate_fit(
        f"`{mathtext}y` ~ `{mathtext}x` * `{mathtext}f` + z".replace("\\", "\\\\"),
        data,
        "cumulative",
    )
    fit = fit.with_draws(fit.as_draws_df().assign(**{"b_Intercept[2]": 2, mathtext: np.arange(40)}))
    options = {"resolution": 3, "categorical": True}
    effects = fit.conditional_effects(
        [f"{mathtext}f", f"{mathtext}x:{mathtext}f"], {"cond__": mathtext}, **options
    )
    figures = [
        effects.plot(),
        fit.conditional_effects(f"z:{mathtext}x", surface=True, **options).plot(),
        fit.pp_check("intervals", group=f"{mathtext}f", x=f"{mathtext}f"),
        fit.mcmc_plot(variable=mathtext),
        fit.plot(mathtext),
        fit.pairs([mathtext, "b_z"]),
    ]
    for figure in figures:
        figure.set_layout_engine("none")
        figure.savefig(file := io.StringIO(), format="svg")
        assert mathtext in file.getvalue()
    assert get_texts(figures[0].subfigs[1].legends[0].get_texts())[0] == f"_{mathtext}a"
    assert matplotlib.rcParams.copy() == original_rc_params


def test_repr_png_does_not_import_pyplot():
    script = """
import sys, formulastan
fit = formulastan.brm("y ~ x", {"y": [1, 3, 2], "x": [1, 2, 3]}, empty=True)
effects = fit.with_draws({"b_Intercept": [0, 1], "b_x": 1, "sigma": 1}).conditional_effects()
assert "matplotlib" not in sys.modules
assert effects._repr_png_().startswith(b"\\x89PNG")
assert "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda fit: fit.pp_check("dens_overlai"), ArgumentError, "Did you mean 'dens_overlay'"),
        (lambda fit: fit.pp_check("km_overlay"), UnsupportedError, "km_overlay"),
        (lambda fit: fit.pp_check("bars"), ArgumentError, "continuous"),
        (lambda fit: fit.pp_check("stat_grouped"), ArgumentError, "needs a group"),
        (lambda fit: fit.pp_check("stat", stats="sd"), ArgumentError, "Did you mean 'stat'"),
        (lambda fit: fit.pp_check("stat", stat=np.sort), ArgumentError, "one finite number"),
        (lambda fit: fit.pp_check("loo_pit_qq", newdata=ROWS), ArgumentError, "fitted rows"),
        (lambda fit: fit.mcmc_plot("violin"), UnsupportedError, "violin"),
        (lambda fit: fit.mcmc_plot("trace", prob=0.5), ArgumentError, "prob"),
        (lambda fit: fit.plot("b_xx"), ArgumentError, "Did you mean 'b_x'"),
        (lambda fit: fit.plot("(", regex=True), ArgumentError, "regular expression"),
        (lambda fit: fit.pairs("b_x"), ArgumentError, "from 2 to"),
    ],
)
def test_invalid_plot_arguments_raise(gaussian_fit, call, error, message):
    with pytest.raises(error, match=message):
        call(gaussian_fit)
