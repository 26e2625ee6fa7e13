"""Simulation-based calibration: `sbc()` passes a correct sampler and fails an incorrect one."""

import pytest

import formulastan as fs
from benchmarks.calibration import DATA, MODELS, build_normal_priors, run_sbc_without_jacobian

FAST_OPTIONS = {"seed": 1, "iter": 300, "control": {"adapt_delta": 0.8, "max_treedepth": 5}}


def test_sbc_passes_correct_sampler_and_detects_missing_jacobian():
    result = fs.sbc(*MODELS["crossed groups"], simulations=20, **FAST_OPTIONS)
    assert result.passed and "No sign" in repr(result)
    assert list(result.ranks) == [
        "b_Intercept",
        "b_x",
        "sd_few__Intercept",
        "sd_g__Intercept",
        "log_lik",
    ]
    assert len(result.plot().axes) == 5
    assert not run_sbc_without_jacobian(
        *MODELS["crossed groups"], simulations=20, **FAST_OPTIONS
    ).passed


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("time | weights(time) ~ 1", "weights"),
        ("time | cens(yes) ~ 1", "censoring"),
        ("log(time) ~ 1", "plain column"),
        ("time ~ x", "flat"),
    ],
)
def test_sbc_rejects_models_it_cannot_simulate(formula, message):
    with pytest.raises(fs.FormulastanError, match=message):
        fs.sbc(
            formula, DATA, prior=build_normal_priors("Intercept"), simulations=10, **FAST_OPTIONS
        )
