"""Simulation-based calibration of twelve models, with the default optimizations.

python -m benchmarks.calibration [MODEL ...] [--simulations 100]

The last run is a negative control: it omits the Jacobian of the whitening transform, and must fail.
"""

import argparse
import sys
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

from examples.baserunning import select_opportunities
from examples.steals import LINEAR_FORMULA, PUBLISHED_FORMULA
from formulastan import bf, sbc, set_prior
from formulastan.calibration import Calibration
from formulastan.compiler.codegen.render import render_program
from formulastan.simulators import simulate_baserunning, simulate_steals

_rng = np.random.default_rng(1)
DATA = pd.DataFrame(
    {
        **{name: _rng.normal(size=80) for name in ("x", "z", "y", "v")},
        **{name: np.arange(80) % count for name, count in (("few", 4), ("g", 20), ("yes", 2))},
        "rank": 1 + _rng.permutation(80) % 4,
        "dose": _rng.permutation(80) % 4,
        "time": _rng.uniform(0.1, 3, 80),
    }
)


def build_normal_priors(*classes: str, **prior_key: Any) -> list[Any]:
    """Return standard normal priors, which keep the simulated data in a realistic range."""
    return [set_prior("normal(0, 1)", class_=name, **prior_key) for name in classes]


BASERUNNING = bf(
    """bases_taken_code ~ s(ls_blend, la_blend, k = 10) + (potential_tag_up || start_base)
        + runner_speed + (1 | runner_id)""",
    hu="~ s(ls_blend, k = 4) + (1 | fielder_id_at_pos_num)",
    family="hurdle_cumulative",
)
COMMON_PRIORS = build_normal_priors("b", "Intercept", "sd")
MODELS: dict[str, tuple[Any, ...]] = {
    "correlated effects": (
        "y ~ x + (x | g)",
        DATA,
        "gaussian",
        COMMON_PRIORS + build_normal_priors("sigma"),
    ),
    "crossed groups": ("yes ~ x + (1 | few) + (1 | g)", DATA, "bernoulli", COMMON_PRIORS),
    "smooth, with sigma": (
        bf("y ~ s(x, k = 5)", sigma="~ z"),
        DATA,
        "gaussian",
        build_normal_priors("b", "Intercept", "sds")
        + build_normal_priors("b", "Intercept", dpar="sigma"),
    ),
    "ordinal": ("rank ~ x + (1 | g)", DATA, "cumulative", COMMON_PRIORS),
    "categorical": (
        "few ~ x",
        DATA.assign(few=DATA.few.map("abca".__getitem__)),
        "categorical",
        build_normal_priors("b", "Intercept", dpar="mub")
        + build_normal_priors("b", "Intercept", dpar="muc"),
    ),
    "zero-inflated": ("dose ~ x + (1 | few)", DATA, "zero_inflated_poisson", COMMON_PRIORS),
    "monotonic": (
        "y ~ mo(dose) + x",
        DATA,
        "student",
        build_normal_priors("b", "Intercept", "sigma"),
    ),
    "Gaussian process": (
        "y ~ gp(x, k = 8)",
        DATA,
        "gaussian",
        build_normal_priors("Intercept", "sdgp", "sigma"),
    ),
    "non-linear": (
        bf("y ~ a * exp(-time * exp(b))", "a ~ 1 + (1 | few)", "b ~ 1", nl=True),
        DATA,
        "gaussian",
        [
            set_prior("normal(3, 0.5)", nlpar="a"),
            *build_normal_priors("sd", nlpar="a"),
            *build_normal_priors("b", nlpar="b"),
            *build_normal_priors("sigma"),
        ],
    ),
    "baserunning": (
        BASERUNNING,
        select_opportunities(simulate_baserunning(200)),
        None,
        COMMON_PRIORS
        + build_normal_priors("sds")
        + build_normal_priors("b", "sd", "sds", dpar="hu"),
    ),
    "stealing, published": (PUBLISHED_FORMULA, simulate_steals(150)),
    "stealing, ordinary": (
        LINEAR_FORMULA,
        simulate_steals(150),
        None,
        build_normal_priors("sd") + build_normal_priors("sd", dpar="beta"),
    ),
}


def run_sbc_without_jacobian(*arguments: Any, **options: Any) -> Calibration:
    def render_without_jacobian(*fragments: Any) -> str:
        return render_program(*fragments).replace("target += log_jacobian;", "")

    with patch("formulastan.compiler.codegen.generate.render_program", render_without_jacobian):
        return sbc(*arguments, **options)


def main() -> int:
    parser = argparse.ArgumentParser(description="Run simulation-based calibration.")
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"any of {', '.join(MODELS)}")
    parser.add_argument("--simulations", type=int, default=100)
    arguments = parser.parse_args()
    options, passed = {"simulations": arguments.simulations, "seed": 1}, []

    def report_result(name: str, result: Calibration) -> bool:
        p_values, description = result.p_values, f"{result.ranks.shape[1]} quantities"
        print(
            f"{name}: {description}, min p {p_values.min():.2g}, {result.warning_count} warnings",
            flush=True,
        )
        return result.passed

    for name in arguments.models or MODELS:
        passed.append(report_result(name, sbc(*MODELS[name], **options)))
    # An explicit warmup disables the fallback, which would replace the faulty program.
    control = run_sbc_without_jacobian(*MODELS["crossed groups"], iter=1400, warmup=400, **options)
    control_passed = report_result("no Jacobian", control)
    return 0 if all(passed) and not control_passed else 1


if __name__ == "__main__":
    sys.exit(main())
