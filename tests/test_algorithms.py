"""The approximation algorithms, on a posterior that is nearly normal."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import formulastan as fs
from formulastan import brm
from formulastan.backends.request import APPROXIMATIONS
from tests.models import DATA

FORMULA = "y ~ x + z"
# In posterior standard deviations. ADVI stops on a noisy estimate of its objective.
MAX_BIAS = {"pathfinder": 0.15, "laplace": 0.25, "meanfield": 0.8, "fullrank": 0.8}


@pytest.mark.parametrize("algorithm", APPROXIMATIONS)
def test_approximation_on_default_backend_raises_and_suggests_cmdstanpy(algorithm):
    with pytest.raises(fs.UnsupportedError, match=f"(?s){algorithm}.*cmdstanpy"):
        brm(FORMULA, DATA, algorithm=algorithm)


def test_approximation_rejects_nuts_control_options():
    with pytest.raises(fs.ArgumentError, match="got algorithm='laplace'"):
        brm(FORMULA, DATA, algorithm="laplace", backend="cmdstanpy", control={"adapt_delta": 0.9})


@pytest.mark.parametrize("distinct_count", [5, 200])
def test_approximation_warns_only_about_few_distinct_draws(distinct_count, monkeypatch):
    def fake_approximation(call):
        (request,) = call.args
        trend = np.sort(
            np.arange(200.0) % distinct_count
        )  # As a chain, this would not have converged.
        return dict.fromkeys([*request.output_variables, "lp__"], trend[None])

    monkeypatch.setattr(
        "formulastan.backends.cmdstan_backend.run_in_subprocess", fake_approximation
    )
    monkeypatch.setattr("formulastan.inference.run.check_backend", lambda *_: None)
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = brm("y ~ x", DATA, algorithm="pathfinder", backend="cmdstanpy")
    assert [str(warning.message)[:13] for warning in caught] == ["Only 5 of 200"] * (
        distinct_count == 5
    )
    assert "200 from the pathfinder approximation" in repr(fit)


@pytest.mark.cmdstan
@pytest.mark.parametrize("algorithm", APPROXIMATIONS)
def test_approximation_matches_nuts_moments(algorithm, tmp_path, capfd):
    options = {"algorithm": algorithm, "backend": "cmdstanpy", "seed": 1}
    with warnings.catch_warnings(action="error", category=fs.FormulastanWarning):
        fit = brm(FORMULA, DATA, file=tmp_path / "fit", **options)
    assert capfd.readouterr() == ("", "")
    draws, names = fit.as_draws_df(), ["b_Intercept", "b_x", "b_z", "sigma", "lp__"]
    reference = brm(FORMULA, DATA, backend="cmdstanpy", seed=1, refresh=0).as_draws_df()[names[:-1]]
    actual = draws[names[:-1]]
    assert np.abs((actual.mean() - reference.mean()) / reference.std()).max() < MAX_BIAS[algorithm]
    assert np.abs(np.log(actual.std() / reference.std())).max() < 0.2
    assert len(draws) == 4000 and set(draws[".chain"]) == {1} and draws.lp__.std() > 0
    assert f"{algorithm} approximation" in repr(fit) and fit.summary().fixed.Rhat.isna().all()
    assert repr(fs.load(tmp_path / "fit")) == repr(fit)
    with ThreadPoolExecutor(1) as pool:
        assert brm(FORMULA, DATA, executor=pool, **options).as_draws_df().equals(draws)
    assert len(fit.update(chains=1, iter=200, seed=1).as_draws_df()) == 100
