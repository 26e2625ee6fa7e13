"""Custom families with cens(), trunc() and mixture(), compared with built-in equivalents."""

import numpy as np
import pytest

import formulastan as fs
from formulastan import brm, custom_family, mixture, stanvar, threading
from tests.likelihoods import assert_stan_equals_log_lik
from tests.models import DATA, SLOPE_PRIOR
from tests.stan_evaluator import evaluate_stan_log_lik

ROWS = DATA[:40].assign(kind=np.tile([0, 1, 0, -1, 2], 8))


def wrap_stan_distribution(name, dpars, links, type, **options):
    arguments = ", ".join(f"real {dpar}" for dpar in dpars)
    code = "\n".join(
        f"real own_{suffix}({type} y, {arguments}) "
        f"{{ return {name}_{suffix}(y | {', '.join(dpars)}); }}"
        for suffix in ("lpmf" if type == "int" else "lpdf", "lcdf", "lccdf")
    )
    family = custom_family("own", dpars, links, type, **options)
    return {"family": family, "stanvars": stanvar(scode=code, block="functions")}


CUSTOM_FAMILIES = {
    "poisson": wrap_stan_distribution("poisson", ["mu"], "log", "int", mean="mu"),
    "lognormal": wrap_stan_distribution(
        "lognormal", ["mu", "sigma"], "identity", "real", lb=[None, 0]
    ),
}
DRAWS = {"b_Intercept": [0.9, 1.3], "b_x": [0.2, 0.1]}


@pytest.mark.parametrize(
    ("lhs", "name", "threads"),
    [
        ("z | cens(kind, z + 1) + weights(w)", "lognormal", None),
        ("z | cens(kind, z + 1) + trunc(lb = 0, ub = 4)", "lognormal", threading(2)),
        ("I(count + 1) | cens(kind, count + 3) + trunc(lb = 1, ub = 90)", "poisson", None),
    ],
)
def test_censored_and_truncated_custom_family_matches_builtin(lhs, name, threads):
    custom = brm(
        f"{lhs} ~ x", ROWS, prior=SLOPE_PRIOR, **CUSTOM_FAMILIES[name], threads=threads, empty=True
    )
    built_in = brm(f"{lhs} ~ x", ROWS, name, empty=True)
    draws = DRAWS | ({"sigma": [0.5, 1.0]} if name == "lognormal" else {})
    assert custom.with_draws(draws).log_lik() == pytest.approx(built_in.with_draws(draws).log_lik())
    assert_stan_equals_log_lik(custom)


@pytest.mark.parametrize(
    ("lhs", "name", "second_family", "threads"),
    [
        ("z | weights(w)", "lognormal", None, None),
        ("z | cens(kind, z + 1)", "lognormal", "gamma", threading(2)),
        ("k", "poisson", "zero_inflated_negbinomial", None),
        ("count | cens(kind, count + 3) + trunc(ub = 90)", "poisson", "geometric", None),
    ],
)
def test_custom_family_mixture_matches_builtin(lhs, name, second_family, threads):
    formula, (family, stanvars) = f"{lhs} ~ x", CUSTOM_FAMILIES[name].values()
    mixed = mixture(family, second_family or family, order="none")
    custom = brm(formula, ROWS, mixed, stanvars=stanvars, threads=threads, empty=True)
    stan_log_lik, custom = evaluate_stan_log_lik(custom)
    built_in = brm(formula, ROWS, mixture(name, second_family or name, order="none"), empty=True)
    assert custom.log_lik() == pytest.approx(built_in.with_draws(custom.as_draws_df()).log_lik())
    assert custom.log_lik().sum(axis=1) == pytest.approx(stan_log_lik)


@pytest.mark.filterwarnings("ignore::formulastan.FormulastanWarning")
def test_custom_family_mixture_samples_and_round_trips(tmp_path):
    family, stanvars = CUSTOM_FAMILIES["poisson"].values()
    options = {"seed": 1, "refresh": 0, "chains": 1, "iter": 100, "stanvars": stanvars}
    fit = brm("count ~ 1", ROWS, mixture(family, nmix=2), **options)
    fit.save(tmp_path / "fit")
    assert fs.load(tmp_path / "fit").fitted()["Estimate"].iloc[0] == pytest.approx(
        ROWS["count"].mean(), rel=0.2
    )


def test_censored_custom_family_samples_saves_and_updates(tmp_path):
    formula, options = "count | cens(flag) ~ x", {"seed": 1, "refresh": 0, "chains": 1}
    custom, built_in = (
        brm(formula, ROWS, **CUSTOM_FAMILIES["poisson"], **options),
        brm(formula, ROWS, "poisson", **options),
    )
    assert custom.fixef().to_numpy() == pytest.approx(built_in.fixef().to_numpy(), abs=0.05)
    custom.save(tmp_path / "fit")
    loaded = fs.load(tmp_path / "fit")
    assert np.array_equal(loaded.posterior_epred(), custom.posterior_epred())
    assert (
        loaded.update(empty=True).stancode()
        == custom.stancode()
        == custom.update(empty=True).stancode()
    )


def test_truncated_prediction_and_missing_lccdf_raise():
    truncated = brm("z | trunc(lb = 0.5) ~ x", ROWS, **CUSTOM_FAMILIES["lognormal"], empty=True)
    with pytest.raises(fs.UnsupportedError, match="no predictions"):
        truncated.with_draws(DRAWS | {"sigma": [1.0, 1.0]}).posterior_epred()
    density = stanvar(scode="real own_lpdf(real y, real mu) { return -mu^2; }", block="functions")
    with pytest.raises(fs.FormulastanError, match="own_lccdf"):
        brm("z | cens(flag) ~ x", ROWS, custom_family("own"), stanvars=density)
