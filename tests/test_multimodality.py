"""Chains start in the modes that hold the posterior mass, and missed modes are reported."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from formulastan import bf, brm, combine_models, load, mixture, param, set_prior
from formulastan.backends.stanli_backend import build_model
from formulastan.backends.stanli_density import StanliDensity
from formulastan.inference.planning import InferenceRequest, plan_tasks
from formulastan.inference.search_program import build_search_code

pytestmark = pytest.mark.filterwarnings("ignore::formulastan.FormulastanWarning")

OPTIONS = {"cores": 1, "refresh": 0}


def get_mode_problems(fit):
    return [problem for problem in fit.problems() if "modes" in problem]


def get_chain_means(fit, label):
    return fit.as_draws_df().groupby(".chain")[label].mean().to_numpy()


def find_modes(fit):
    (task,) = plan_tasks(InferenceRequest(fit.model, fit.options, fit.settings))
    return task.initialization.modes


def fit_square(prior="normal(0.1, 2)", **options):
    """The posterior of `a` has modes at -1.5 and 1.5, with the ratio of masses of the prior."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=60)
    data = {"x": x, "y": 2.25 * x + rng.normal(0, 0.5, 60)}
    formula = bf("y ~ a^2 * x", "a ~ 1", nl=True)
    return brm(formula, data, prior=set_prior(prior, nlpar="a"), **OPTIONS | options)


@pytest.mark.parametrize("prior", ["normal(0.1, 2)", "normal(0, 2)", "normal(0, 100)"])
def test_chains_cover_both_modes_of_a_sign_symmetry(prior):
    fit = fit_square(prior, seed=1)
    means = np.sort(get_chain_means(fit, "b_a_Intercept"))
    assert means == pytest.approx([-1.5, -1.5, 1.5, 1.5], abs=0.06)
    assert "at least 2 modes" in get_mode_problems(fit)[0]


def test_reported_masses_are_those_of_the_posterior():
    # The prior's density ratio at ±1.53 is exp(-2 * 1.53 * 0.7), so the masses are 89% and 11%.
    (problem,) = get_mode_problems(fit_square("normal(0.7, 1)", seed=1))
    assert "about 89% of the posterior mass, 75% of the draws" in problem
    assert "about 11% of the posterior mass, 25% of the draws" in problem


@pytest.mark.parametrize(
    "options", [{"chains": 1}, {"init": {"b_a": [1.5]}}, {"chains": 1, "reformulate": False}]
)
def test_a_mode_without_a_chain_is_reported(options):
    (problem,) = get_mode_problems(fit_square(seed=2, **options))
    assert "48% of the posterior mass, 0% of the draws" in problem


def test_mode_problems_survive_saving_and_combining(tmp_path):
    fit = fit_square(chains=1, seed=1)
    fit.save(tmp_path / "square")
    assert get_mode_problems(load(tmp_path / "square")) == get_mode_problems(fit) != []
    assert get_mode_problems(combine_models(fit, fit_square(chains=1, seed=2)))


def test_modes_are_found_off_the_main_thread():
    with ThreadPoolExecutor(1) as pool:
        fit = pool.submit(fit_square, chains=2, seed=1).result()
    assert set(np.sign(get_chain_means(fit, "b_a_Intercept"))) == {-1, 1}


def test_narrow_modes_of_a_free_parameter_are_found():
    x = np.linspace(1, 2, 50)
    data = {"x": x, "y": 4 * x + np.random.default_rng(0).normal(0, 0.001, 50)}
    formula = bf("y ~ a^2 * x", a=param("normal(0.1, 2)"), nl=True)
    fit = brm(formula, data, seed=1, chains=2, **OPTIONS)
    assert set(get_chain_means(fit, "a").round(2)) == {-2, 2}


def test_no_chain_starts_in_a_mode_of_negligible_mass():
    fit = fit_square("normal(1.5, 0.5)", seed=1)
    assert (get_chain_means(fit, "b_a_Intercept") > 1.4).all() and not fit.problems()


@pytest.mark.parametrize("seed", [3, 12])
@pytest.mark.parametrize("options", [{}, {"reformulate": False}, {"chains": 1}])
def test_the_frequency_of_a_sine_is_found(seed, options):
    x = np.linspace(0, 10, 60)
    data = {"x": x, "y": np.sin(2 * x) + np.random.default_rng(0).normal(0, 0.3, 60)}
    formula, prior = bf("y ~ sin(w * x)", "w ~ 1", nl=True), set_prior("normal(1, 1)", nlpar="w")
    fit = brm(formula, data, prior=prior, seed=seed, **OPTIONS | options)
    # 1.993 is the posterior mean by quadrature.
    assert get_chain_means(fit, "b_w_Intercept") == pytest.approx(1.993, abs=0.005)
    assert not fit.problems()


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_frequency_amplitude_and_phase_are_found_together(seed):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 30, 100)
    data = {"x": x, "y": 2 * np.sin(3.3 * x + 1) + rng.normal(0, 0.5, 100)}
    priors = [
        set_prior("normal(0, 3)", nlpar="a", lb=0),
        set_prior("uniform(0, 5)", nlpar="w", lb=0, ub=5),
        set_prior("normal(0, 1)", nlpar="p"),
    ]
    formula = bf("y ~ a * sin(w * x + p)", "a + w + p ~ 1", nl=True)
    fit = brm(formula, data, prior=priors, seed=seed, **OPTIONS)
    assert get_chain_means(fit, "b_w_Intercept") == pytest.approx(3.3, abs=0.02)


def test_a_product_with_group_effects_has_two_modes():
    rng, group = np.random.default_rng(0), np.arange(120) % 8
    x = rng.normal(size=120)
    data = {"x": x, "g": group, "y": 4 * x + rng.normal(size=8)[group] + rng.normal(0, 0.5, 120)}
    formula = bf("y ~ c + a^2 * x", "a ~ 1", "c ~ (1 | g)", nl=True)
    priors = [set_prior("normal(1, 3)", nlpar="a"), set_prior("normal(0, 3)", nlpar="c")]
    fit = brm(formula, data, prior=priors, seed=1, **OPTIONS)
    assert set(get_chain_means(fit, "b_a_Intercept").round()) == {-2, 2}
    assert get_mode_problems(fit)


@pytest.mark.parametrize(("counts", "expected"), [((15, 15), {-5, 5}), ((12, 18), {5})])
def test_student_t_locations_follow_the_clusters_that_hold_mass(counts, expected):
    y = np.concatenate(
        [c + np.linspace(-0.1, 0.1, n) for c, n in zip((-5, 5), counts, strict=True)]
    )
    formula = bf("y ~ 1", sigma=0.1, nu=2)
    fit = brm(formula, {"y": y}, "student", seed=1, **OPTIONS)
    assert set(get_chain_means(fit, "b_Intercept").round()) == expected
    assert bool(get_mode_problems(fit)) == (len(expected) > 1)


def test_student_t_slopes_with_a_flat_prior_have_two_modes():
    x = np.tile(np.linspace(1, 2, 15), 2)
    y = np.repeat([-3, 3], 15) * (x + np.tile(np.resize([-0.02, 0, 0.02], 15), 2))
    formula = bf("y ~ 0 + x", sigma=0.1, nu=2)
    fit = brm(formula, {"x": x, "y": y}, "student", seed=1, chains=2, **OPTIONS)
    assert set(get_chain_means(fit, "b_x").round()) == {-3, 3}


def test_a_narrow_student_t_mode_with_free_scale_is_found():
    rng = np.random.default_rng(0)
    y = np.concatenate([rng.normal(0, 0.002, 38), rng.normal(10, 0.002, 22)])
    fit = brm("y ~ 1", {"y": y}, "student", seed=1, **OPTIONS)
    assert get_chain_means(fit, "b_Intercept") == pytest.approx(0, abs=0.01)


def test_a_group_effect_with_two_modes_is_reported_with_one_chain():
    rng, group = np.random.default_rng(5), np.repeat(np.arange(20), 10)
    y = rng.normal(0, 1.5, 20)[group] + rng.normal(0, 0.1, 200)
    y[:10] = np.tile([-1, 1], 5)
    data = {"g": group, "y": y, "s": 0.1}
    fit = brm("y | se(s) ~ 0 + (1 | g)", data, "student", seed=2, chains=1, **OPTIONS)
    assert "r_g[0,Intercept]" in get_mode_problems(fit)[0]


def test_a_prior_in_conflict_with_the_data_has_two_modes():
    y = np.random.default_rng(0).normal(19.7, 0.4, 50)
    prior = set_prior("normal(0, 1)", "Intercept")
    mean, sigma = np.linspace(-5, 40, 4000)[:, None], np.geomspace(0.1, 100, 400)
    log_density = stats.norm.logpdf(mean) + stats.t.logpdf(sigma, 3, 0, 2.5) - 49 * np.log(sigma)
    log_density -= 50 * (y.var() + (y.mean() - mean) ** 2) / (2 * sigma**2)
    assert 0.05 < special.softmax(log_density)[mean[:, 0] > 12].sum() < 0.95
    fit = brm("y ~ 1", {"y": y}, prior=prior, seed=1, **OPTIONS)
    assert set(get_chain_means(fit, "b_Intercept") > 12) == {False, True}
    assert get_mode_problems(fit)


def simulate_clusters(*counts):
    clusters = [10 * k + stats.norm.ppf((np.arange(n) + 0.5) / n) for k, n in enumerate(counts)]
    return pd.DataFrame({"y": np.concatenate(clusters)})


@pytest.mark.parametrize("order", ["mu", "none"])
def test_label_switching_is_not_a_second_mode(order):
    family = mixture("gaussian", nmix=3, order=order)
    fit = brm("y ~ 1", simulate_clusters(30, 40, 50), family, seed=1, **OPTIONS)
    means = np.sort([get_chain_means(fit, f"b_mu{k}_Intercept") for k in (1, 2, 3)], axis=0)
    assert pytest.approx(np.tile([0, 10, 20], (4, 1)), abs=0.1) == means.T
    assert not fit.problems()


def test_two_components_for_three_clusters_have_two_modes():
    family = mixture("gaussian", nmix=2)
    fit = brm("y ~ 1", simulate_clusters(40, 40, 40), family, seed=1, **OPTIONS)
    assert set(get_chain_means(fit, "b_mu1_Intercept") > 2.5) == {False, True}
    assert get_mode_problems(fit)


@pytest.mark.parametrize("term", ["gp(x, k = 40)", "gp(x)"])
def test_a_short_length_scale_is_found_against_the_prior(term):
    """A trend with a fast oscillation has a second mode, in which the oscillation is noise."""
    x = np.linspace(0, 1, 50)
    y = 3 * np.sin(4 * x) + 0.6 * np.sin(35 * x) + np.random.default_rng(0).normal(0, 0.1, 50)
    prior = set_prior("lognormal(-1, 0.7)", "lscale", coef="gpx")
    fit = brm(f"y ~ {term}", {"x": x, "y": y}, prior=prior, seed=1, empty=True)
    (task,) = plan_tasks(InferenceRequest(fit.model, fit.options, fit.settings))
    assert [start["sigma"] for start in task.sampler_request.inits] == pytest.approx(
        [0.1] * 4, abs=0.05
    )


@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("y | cens(c)", "negbinomial"),
        ("y | cens(-c)", "zero_inflated_negbinomial"),
        ("y | trunc(lb = 1)", "negbinomial"),
        ("y | trunc(lb = 1)", "geometric"),
    ],
)
def test_a_censored_or_truncated_negative_binomial_has_two_modes(response, family):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, 30)
    data = {"x": x, "y": 1 + rng.poisson(np.exp(3 * x)), "c": (np.arange(30) == 0) * 1}
    formula = bf(f"{response} ~ a^2 * x", "a ~ 1", nl=True)
    prior = set_prior("normal(0, 2)", nlpar="a")
    modes = find_modes(brm(formula, data, family, prior, seed=4, empty=True))
    assert modes.masses == pytest.approx([0.5, 0.5], abs=0.02)
    index = modes.features.labels.index("b_a_Intercept")
    assert np.sort(modes.means[:, index]) == pytest.approx([-1.75, 1.75], abs=0.15)


@pytest.mark.parametrize("threads", [None, 2])
def test_chains_cover_both_modes_of_a_censored_negative_binomial(threads):
    x = np.linspace(0, 1, 30)
    data = {"x": x, "y": np.round(np.exp(3 * x)), "c": (np.arange(30) == 0) * 1}
    formula = bf("y | cens(c) ~ a^2 * x", "a ~ 1", shape=10, nl=True)
    prior = set_prior("normal(0, 2)", nlpar="a")
    fit = brm(formula, data, "negbinomial", prior, seed=4, chains=2, threads=threads, **OPTIONS)
    means = np.sort(get_chain_means(fit, "b_a_Intercept"))
    assert means == pytest.approx([-np.sqrt(3), np.sqrt(3)], abs=0.05)
    assert get_mode_problems(fit)


def test_a_gp_with_a_negative_binomial_cdf_is_searched():
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=40), "count": rng.poisson(4, 40)}
    fit = brm("count | trunc(ub = 99) ~ gp(x, k = 3)", data, "negbinomial", seed=1, empty=True)
    assert find_modes(fit).significant_count == 1


@pytest.mark.parametrize(("suffix", "method"), [("lcdf", "logcdf"), ("lccdf", "logsf")])
@pytest.mark.parametrize(
    "call",
    [
        "neg_binomial_2_{}(y | rep_vector(exp(a), 2), exp(b))",
        "neg_binomial_{0}(y[1] | exp(b), exp(b - a)) + neg_binomial_2_{0}(y[2] | exp(a), exp(b))",
    ],
)
def test_the_search_program_has_the_negative_binomial_tails(call, suffix, method):
    code = build_search_code(
        "data { array[2] int y; } parameters { real a; real b; } "
        f"model {{ target += {call.format(suffix)}; }}"
    )
    y = np.array([0, 3])

    def compute_expected(point):
        mean, shape = np.exp(point)
        return getattr(stats.nbinom(shape, shape / (shape + mean)), method)(y).sum()

    density = StanliDensity(build_model(code, {"y": y}))
    for point in np.array([(-2, -2), (-2, 3), (1, 0), (1, 3), (1, 14), (4, 2), (3, 9)], float):
        log_density, gradient = density.evaluate(point)
        differences = [
            (compute_expected(point + step) - compute_expected(point - step)) / 2e-3
            for step in 1e-3 * np.eye(2)
        ]
        assert log_density == pytest.approx(compute_expected(point), abs=1e-6)
        assert gradient == pytest.approx(differences, abs=1e-4)


@pytest.mark.parametrize(
    ("prior", "amplitude", "width", "decoy_height"),
    [
        ("normal(40, 20)", "2", 1, 1.7),
        ("normal(40, 10)", "2", 1, 1.2),
        ("normal(40, 20)", "2", 1, 0),
        ("normal(40, 20)", "2", 0.5, 1.2),
        ("student_t(3, 40, 10)", "2", 1, 1.7),
        ("normal(40, 1000)", "2", 1, 1.7),
        ("normal(40, 20)", "a", 1, 1.2),
    ],
)
def test_a_narrow_peak_in_the_tail_of_the_prior_is_found(prior, amplitude, width, decoy_height):
    x = np.linspace(0, 100, 200)
    y = np.exp(-(((x[:, None] - [90, 40]) / width) ** 2)) @ [2, decoy_height]
    data = {"x": x, "y": y + np.random.default_rng(3).normal(0, 0.2, 200), "s": 0.2}
    priors = [set_prior(prior, nlpar="m")]
    if amplitude == "a":
        priors.append(set_prior("normal(2, 1)", nlpar="a"))
    formula = bf(
        f"y | se(s) ~ {amplitude} * exp(-((x - m) / {width})^2)",
        "a + m ~ 1" if amplitude == "a" else "m ~ 1",
        nl=True,
    )
    for seed in range(1, 5):
        fit = brm(formula, data, prior=priors, seed=seed, empty=True)
        (task,) = plan_tasks(InferenceRequest(fit.model, fit.options, fit.settings))
        request = task.sampler_request
        density = StanliDensity(build_model(request.code, request.data))
        points = [density.unconstrain(init) for init in request.inits]
        assert density.constrain(points, ["b_m"])["b_m"] == pytest.approx(90, abs=0.5)
