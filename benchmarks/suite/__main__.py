"""Effective draws per CPU second on real data, beside brms, brms's program on stanli, and bambi.

Run it where `Rscript` has brms, cmdstanr and lme4, and CmdStan is installed, and name a Python
with bambi and nutpie. docs/speed.md has the method, and how to install those.
"""

import argparse
import compileall
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import formulastan
from benchmarks.suite.interfaces import COMMAND_LINE, PYTHON, R_SCRIPT
from benchmarks.suite.models import HELD_OUT, SUITE
from benchmarks.suite.report import compute_speedups, plot_speeds
from benchmarks.suite.runner import STANLI, BenchmarkRun, Metrics


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.suite", description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help="models to run, by default all")
    parser.add_argument("--bambi", metavar="PYTHON", help="an interpreter that has bambi")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--out", type=Path, default=Path("results"))
    parser.add_argument(
        "--others",
        action="store_true",
        help="the models outside the suite, through all three interfaces, and without CmdStan",
    )
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    compileall.compile_dir(formulastan.__path__[0], quiet=1)  # As pip does, unless it is editable.
    name, cases = ("others", HELD_OUT) if arguments.others else ("suite", SUITE)
    interfaces = [PYTHON, R_SCRIPT, COMMAND_LINE] if arguments.others else [PYTHON]
    runs: dict[tuple[str, str, int], Metrics] = {}
    for model in arguments.models or cases:
        case = cases[model]
        reference_geometry = (
            runs[case.reference_model, STANLI, arguments.seeds[0]] if case.reference_model else None
        )
        with TemporaryDirectory() as directory:
            benchmark = BenchmarkRun(case, Path(directory), arguments.seeds)
            results = benchmark.measure_all(
                interfaces, not arguments.others, arguments.bambi, reference_geometry
            )
            for implementation, seed, metrics in results:
                speed = metrics.get("converged", 1) * metrics["min ESS"] / metrics["CPU s"]
                runs[model, implementation, seed] = metrics | {"ESS / CPU s": speed}
                print(f"{model}, {implementation}, seed {seed}: {speed:.2f}", file=sys.stderr)
        table = pd.DataFrame(runs).T.rename_axis(["model", "implementation", "seed"])
        table.to_csv(arguments.out / f"{name}.csv")
    print(compute_speedups(table).round(2).to_string())
    plot_speeds(table).savefig(arguments.out / f"{name}.png", dpi=110)


if __name__ == "__main__":
    main()
