"""Small shuffled time-series and spatial data, and dense reference covariance matrices."""

import numpy as np
import pandas as pd

from formulastan import brm
from formulastan.compiler.pipeline import compile_reference
from tests.draws import attach_stan_variables
from tests.stan_evaluator import StanEvaluator

rng = np.random.default_rng(3)
TIMES = {"a": [1, 2, 3, 4, 6, 7], "b": [1, 2, 3, 4, 6, 7], "c": [2, 4, 7], "d": [3], "e": [1, 2, 6]}
DATA = pd.DataFrame([(g, t) for g, times in TIMES.items() for t in times], columns=["g", "t"])
N = len(DATA)
DATA = DATA.assign(
    x=rng.normal(size=N),
    y=rng.normal(2, 1, N),
    k=rng.poisson(3, N),
    error=rng.uniform(0.2, 1, N),
).iloc[rng.permutation(N)]

REGIONS = list("cadeb")
ADJACENCY = pd.DataFrame(np.eye(5, k=1) + np.eye(5, k=-1), REGIONS, REGIONS)
ADJACENCY.loc["c", "d"] = ADJACENCY.loc["d", "c"] = 1
WEIGHTS = np.eye(N, k=1) + np.eye(N, k=3 - N) + 0.5 * np.eye(N, k=-2)
WEIGHTS /= WEIGHTS.sum(axis=1, keepdims=True)
KNOWN_COVARIANCE = 0.6 ** np.abs(np.subtract.outer(DATA.x.to_numpy(), DATA.x.to_numpy())) + np.eye(
    N
)
DATA2 = {"A": ADJACENCY, "W": pd.DataFrame(WEIGHTS), "V": KNOWN_COVARIANCE}

SAME_SERIES = np.equal.outer(DATA.g.to_numpy(), DATA.g.to_numpy())
TIME_INDICES = DATA.groupby("g").t.rank().to_numpy(int)
LAGS = np.subtract.outer(TIME_INDICES, TIME_INDICES)


def build_empty_fit(formula, family="gaussian", data=DATA, **options):
    return brm(formula, data, family, data2=DATA2, empty=True, **options)


def build_lag_matrix(lag):
    """Return the (N, N) matrix that selects, for each row, the row `lag` steps earlier."""
    return 1.0 * (SAME_SERIES & np.equal(LAGS, lag))


def compute_dense_covariance(draw, structure):
    """Return the (N, N) residual covariance at scale 1, for a `draw` keyed by brms labels."""
    if structure.startswith("fcor"):
        return KNOWN_COVARIANCE
    if structure.startswith("sar"):
        sar_operator = np.eye(N) - draw.get("lagsar", draw.get("errorsar")) * WEIGHTS
        return np.linalg.inv(sar_operator.T @ sar_operator)
    if structure.startswith("cosy"):
        return np.where(np.eye(N), 1, draw["cosy"] * SAME_SERIES)
    if structure.startswith("unstr"):
        pairs = [[f"cortime__{min(s, t)}__{max(s, t)}" for s in DATA.t] for t in DATA.t]
        return SAME_SERIES * np.array([[draw.get(name, 1) for name in row] for row in pairs])
    ar, ma = draw.get("ar[1]", 0), draw.get("ma[1]", 0)
    impulse = np.append(1, (ar + ma) * ar ** np.arange(2000))
    autocovariances = np.array([impulse[lag:] @ impulse[: len(impulse) - lag] for lag in range(N)])
    return SAME_SERIES * autocovariances[np.abs(LAGS)]


def evaluate_at_random_points(fit, count=3):
    """Evaluate the reference program at `count` random unconstrained points.

    Return the fit with those points as draws, the Stan variables at each point, the points, and
    the evaluator.
    """
    evaluator = StanEvaluator(compile_reference(fit.model, fit.options))
    rng = np.random.default_rng(0)
    points = rng.uniform(-0.8, 0.8, (count, len(evaluator.program.variances)))
    variables = evaluator.compute_variables(list(points))
    return attach_stan_variables(fit, variables), variables, points, evaluator
