"""Evaluate a program at a few points, for `inference.self_check` to examine."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from formulastan.arrays import Array, StanData
from formulastan.backends.request import SamplerRequest

SKIP_LIKELIHOOD = "skip_likelihood"
"""The data flag that removes the likelihood from a generated program's log density."""

SHORT_STEP, LONG_STEP = 1e-5, 7e-5
_NOISE_STEP = 1e-9
_NEIGHBOR_STEP = 0.01
_STEPS = np.concatenate(
    [
        [0, -SHORT_STEP, SHORT_STEP, -LONG_STEP, LONG_STEP, -_NOISE_STEP, _NOISE_STEP],
        _NEIGHBOR_STEP + np.array([0, -SHORT_STEP, SHORT_STEP]),
    ]
)

type Evaluator = Callable[[StanData, Array], tuple[Array, Array]]
"""Maps data and unconstrained points to log densities and gradients, NaN where rejected."""


@dataclass(frozen=True, eq=False)
class Probe:
    """Evaluations of a program. The first axis of each array indexes the points."""

    variables: dict[str, Array]
    """The parameters, the transformed parameters and the generated quantities."""
    log_density: Array
    log_likelihood: Array
    """The log likelihood, up to a constant."""
    noise: Array
    """A sample of the rounding error of `log_density`."""
    slope_terms: Array
    """The gradient times a random direction, elementwise: shape (point_count, dimension)."""
    slope_noise: Array
    """How far that sum's error changes between the point and a close neighbor.

    Cancellation within a derivative gives an erratic error, and a wrong formula a smooth one.
    """
    short_changes: Array
    """The change in `log_density` a `SHORT_STEP` backward and forward: shape (point_count, 2)."""
    long_changes: Array


def build_probe(
    request: SamplerRequest, variables: dict[str, Array], points: Array, evaluate: Evaluator
) -> Probe:
    """Probe the unconstrained `points`, at which the program's variables are `variables`.

    Without a warm-up, only the first point gets finite differences, and the others get NaN.
    """
    directions = np.random.default_rng(request.seed).standard_normal(points.shape)
    directions *= 1 if request.variances is None else np.sqrt(request.variances)
    lines = points[:, None] + _STEPS[:, None] * directions[:, None]
    is_needed = np.ones(lines.shape[:2], dtype=bool)
    is_needed[1:, 1:] = request.warmup > 0
    values, gradients = np.full(is_needed.shape, np.nan), np.full(lines.shape, np.nan)
    values[is_needed], gradients[is_needed] = evaluate(request.data, lines[is_needed])
    log_prior = values[:, 0]
    if SKIP_LIKELIHOOD in request.data:
        log_prior, _ = evaluate({**request.data, SKIP_LIKELIHOOD: 1}, points)
    with np.errstate(invalid="ignore"):
        changes = values - values[:, :1]
        terms = gradients * directions[:, None]
        central_slopes = (values[:, [2, 9]] - values[:, [1, 8]]) / (2 * SHORT_STEP)
        return Probe(
            variables,
            log_density=values[:, 0],
            log_likelihood=values[:, 0] - log_prior,
            noise=np.abs(changes[:, 5] + changes[:, 6]),
            slope_terms=terms[:, 0],
            slope_noise=np.ptp(terms[:, [0, 7]].sum(axis=2) - central_slopes, axis=1),
            short_changes=changes[:, 1:3],
            long_changes=changes[:, 3:5],
        )
