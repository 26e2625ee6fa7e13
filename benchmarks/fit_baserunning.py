"""Fit the baserunning model once, from data file to draws, and print the diagnostics as JSON."""

import json
import sys

import pandas as pd

from examples.baserunning import fit_baserunning, select_opportunities


def main(path: str, sampler: str) -> None:
    fit = fit_baserunning(select_opportunities(pd.read_csv(path)), refresh=0, **json.loads(sampler))
    summary = fit.summary()
    table = pd.concat([summary.fixed, summary.splines, *summary.random.values()])
    divergent = sum(program.statistics["divergent__"] for program in fit.programs)
    metrics = {
        "min ESS": table["Bulk_ESS"].min(),
        "R-hat": table["Rhat"].max(),
        "divergent %": 100 * (pd.DataFrame(divergent) > 0).to_numpy().mean(),
    }
    print(json.dumps(metrics))


if __name__ == "__main__":
    main(*sys.argv[1:])
