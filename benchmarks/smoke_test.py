"""A smoke test, which `benchmarks.installs` runs in each new environment."""

import io
import subprocess
import sys
import sysconfig
import warnings
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import formulastan

FORMULA = "y ~ s(x, k = 5) + f + (1 | g)"
TRUE_EFFECT, NOISE_SD = 1.0, 0.3


def simulate_data(row_count: int = 120) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    x, f, g = (
        rng.uniform(0, 4, row_count),
        rng.choice(["a", "b"], row_count),
        rng.integers(8, size=row_count),
    )
    mean = np.sin(x) + TRUE_EFFECT * (f == "b") + rng.normal(0, 0.5, 8)[g]
    return pd.DataFrame({"y": rng.normal(mean, NOISE_SD), "x": x, "f": f, "g": g})


def check_python_interface(data: pd.DataFrame) -> None:
    fit = formulastan.brm(FORMULA, data, chains=2, iter=600, seed=1)
    assert "sd(Intercept)" in str(fit.summary())
    assert abs(fit.fixef().loc["fb", "Estimate"] - TRUE_EFFECT) < NOISE_SD
    expected_elpd = -len(data) * (np.log(2 * np.pi * NOISE_SD**2) + 1) / 2
    assert abs(fit.loo().estimates.loc["elpd_loo", "Estimate"] - expected_elpd) < len(data) / 4
    assert fit.to_arviz()["posterior"].sizes["chain"] == 2
    fit.conditional_effects("x").plot().savefig("effect.png")
    assert Path("effect.png").read_bytes().startswith(b"\x89PNG")
    fit.save("python.fit")
    assert np.array_equal(formulastan.load("python.fit").posterior_epred(), fit.posterior_epred())


def check_command_line(data: pd.DataFrame) -> None:
    data.to_csv("data.csv", index=False)
    data.to_parquet("data.parquet")
    _run_command(
        "fit", "y ~ f + (1 | g)", "data.csv", "--chains=1", "--seed=1", "-o", "command.fit"
    )
    assert formulastan.load("command.fit").nobs() == len(data)
    predicted = pd.read_csv(io.StringIO(_run_command("predict", "python.fit", "data.parquet")))
    assert (predicted["Estimate"] - data["y"]).std() < 1.5 * NOISE_SD


def _run_command(*arguments: str) -> str:
    program = Path(sysconfig.get_path("scripts")) / "formulastan"
    return subprocess.check_output([program, *arguments], encoding="utf-8")


if __name__ == "__main__":
    assert Path(formulastan.__file__).is_relative_to(sys.prefix), formulastan.__file__
    for category in (DeprecationWarning, FutureWarning):
        warnings.filterwarnings("error", category=category, module="formulastan")
    for name in dir(formulastan):
        getattr(formulastan, name)
    with TemporaryDirectory() as directory, chdir(directory):
        check_python_interface(simulate_data())
        check_command_line(simulate_data())
