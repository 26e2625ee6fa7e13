"""The integral of the reference program's prior, which normalizes the marginal likelihood."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from formulastan.errors import PriorError
from formulastan.intervals import REAL
from formulastan.model import Model
from formulastan.priors.prior import Prior
from formulastan.terms.variables import StanParameter

_ORDER_DRAW_COUNT = 2**19


def compute_log_prior_mass(model: Model, rng: np.random.Generator) -> float:
    parameters = (parameter for term in model.terms for parameter in term.get_stan_parameters())
    return sum(
        _compute_log_mass(parameter, model.get_priors(parameter), rng) for parameter in parameters
    )


def _is_flat(prior: Prior) -> bool:
    return prior.is_free and not prior.distribution


def _compute_log_mass(
    parameter: StanParameter, priors: Sequence[Prior], rng: np.random.Generator
) -> float:
    if is_ordered := parameter.stan_type == "ordered":  # The order is their only constraint.
        priors = [replace(prior, bounds=REAL) for prior in priors]
    for slot, prior in zip(parameter.slots, priors, strict=True):
        if prior.is_improper:
            message = f"The prior for {slot.key} is flat, so there is no marginal likelihood."
            raise PriorError(message, hint="Give it a proper prior with set_prior().")
    if is_ordered:
        return _compute_log_order_probability(priors, rng)
    return sum(
        math.log(prior.bounds.upper - prior.bounds.lower) for prior in priors if _is_flat(prior)
    )


def _compute_log_order_probability(priors: Sequence[Prior], rng: np.random.Generator) -> float:
    """Return the log probability that independent draws from `priors` are increasing."""
    if len(set(priors)) == 1:
        return -math.lgamma(len(priors) + 1)
    # Each point has the probability of an increasing sequence that ends at it.
    points, probabilities = np.array([-np.inf]), np.ones(1)
    for prior in priors:
        next_points = np.sort(
            prior.sample(rng, _ORDER_DRAW_COUNT) if prior.is_free else [prior.constant]
        )
        mass_below = np.append(0, np.cumsum(probabilities))[np.searchsorted(points, next_points)]
        points, probabilities = next_points, mass_below / len(next_points)
    if not probabilities.any():
        raise PriorError("The thresholds' priors give almost no probability to increasing values.")
    return math.log(probabilities.sum())
