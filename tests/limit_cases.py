"""Inputs that exceed the limits. As a program, prints their errors under a memory limit."""

import json
import os
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import formulastan as fs
from tests.models import DATA

MEMORY_HEADROOM_BYTES = 2**29


def _join_variables(count, operator):
    return operator.join(f"x{k}" for k in range(count))


# (formula, substring of the error message that states the limit, optional family)
SMALL_DATA_CASES = [
    ("y ~ " + "(" * 10**6 + "x" + ")" * 10**6, "100 deep"),
    ("y ~ " + "-" * 10**6 + "x", "100 deep"),
    ("y ~ " + _join_variables(10**5, " + "), "20,000 operators"),
    (f"y ~ ({_join_variables(30, ' + ')})^20", "5,000 terms"),
    (f"y ~ (({_join_variables(12, ' + ')})^12)^12", "1,000,000 including duplicates"),
    ("y ~ " + _join_variables(40, " * "), "5,000 terms"),
    ("y ~ factor(x):factor(z):factor(y)", "limit is 5,000"),
    ("y ~ (factor(x):factor(n) | some)", "limit is 500"),
    ("y ~ s(x, k = 1e9)", "2,000"),
    ("y ~ t2(x, z, w, k = 1000)", "2,000"),
    ("y ~ gp(x, z, k = 1e9)", "5,000"),
    ("y ~ poly(x, 1e9)", "to 30"),
    ("y ~ bs(x, df = 1e9)", "2,000"),
    ("y ~ bs(z, knots = 1.2 + 1:9999 / 2e4)", "2,000"),
    ("y ~ ns(x, 1e9)", "2,000"),
    ("y ~ I(x %in% 1:1e12)", "10,000"),
    ("y ~ mo(I(n * 1e8))", "1,001"),
    ("y ~ ar(p = 1e9)", "to 100"),
    ("k | trials(1e12) ~ x", "2,147,483,647", "binomial"),
    ("rank | thres(1e9) ~ x", "1,000", "cumulative"),
]
LARGE_DATA_CASES = [
    *((f"y ~ {rhs}", "is 5,000") for rhs in ("id", "x:id", "factor(row)", "(id | some)")),
    *((f"y ~ {name}(x, by = id)", "is 5,000") for name in ("s", "gp")),
    ("y ~ (1 | gr(some, by = id))", "is 5,000"),
    ("rank | thres(gr = id) ~ x", "is 5,000", "cumulative"),
    ("y ~ factor(many)", "250,000,000"),
    ("y ~ s(x, by = factor(many))", "250,000,000"),
    ("y ~ s(x, k = 2000, bs = 'cr')", "250,000,000"),
    ("y ~ bs(x, df = 2000)", "250,000,000"),
    ("y ~ (factor(some) || row)", "20,000,000"),
    ("y ~ gp(x)", "5,000 points"),
    ("y ~ mo(id)", "is 1,001"),
    ("y ~ unstr(row, some)", "is 500"),
    ("id ~ x", "is 1,000", "categorical"),
    ("id ~ x", "is 1,000", "cumulative"),
    ("id ~ x", "is 2", "bernoulli"),
]
SCRIPT_CASES = [
    *((script, "100,000,000") for script in ("1:1e12", "rep(1:1e5, 1e7)", "rep(1:2, c(1e12, 1))")),
    ("matrix(0, 1e6, 1e6)", "100,000,000"),
    ("expand.grid(a = 1:1e5, b = 1:1e5)", "100,000,000"),
    ("{" * 10**6, "100 deep"),
    (" + ".join(["1"] * 900), "200 deep"),
    ("set_prior('normal(0, 1)', lb = '" + "(" * 10**5 + "')", "100 deep"),
    ("stancode(y ~ mo(n), d, prior = prior(dirichlet(rep(1, 1e12)), simo, coef = mon1))", "10,000"),
]


def build_large_frame(row_count):
    row_index = np.arange(row_count)
    ids = pd.Categorical.from_codes(row_index, pd.Index(row_index).astype(str), ordered=True)
    columns = {"y": np.sin(row_index), "x": np.cos(row_index), "row": row_index, "id": ids}
    return pd.DataFrame(columns).assign(
        some=row_index % 30, many=row_index % 1000, rank=row_index % 3 + 1
    )


def _generate_calls():
    for data, cases in ((DATA, SMALL_DATA_CASES), (build_large_frame(10**6), LARGE_DATA_CASES)):
        for formula, limit, *family in cases:
            yield partial(fs.standata, formula, data, *family), limit
    for script, limit in SCRIPT_CASES:
        yield partial(fs.run_r, script, {"d": DATA}), limit


def _get_error_message(call):
    try:
        call()
    except fs.FormulastanError as error:
        return error.message
    return "Accepted."


def main():
    import resource

    calls = list(_generate_calls())
    fs.run_r("stancode(y ~ s(x) + gp(z, k = 3) + f, d) -> code", {"d": DATA})  # Loads libraries.
    used_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * os.sysconf("SC_PAGE_SIZE")
    resource.setrlimit(
        resource.RLIMIT_AS, (used_bytes + MEMORY_HEADROOM_BYTES, used_bytes + MEMORY_HEADROOM_BYTES)
    )
    print(json.dumps([(_get_error_message(call), limit) for call, limit in calls]))


if __name__ == "__main__":
    main()
