"""Effects for unseen levels of a group, of shape (draw_count, level_count, coefficient_count)."""

import numpy as np

from formulastan.arrays import Array
from formulastan.families.correlations import build_correlation_matrices


def draw_normal_effects(
    scales: Array, correlations: Array | None, level_count: int, rng: np.random.Generator
) -> Array:
    """Draw effects from the multivariate normal distribution of each posterior draw."""
    draw_count, coefficient_count = scales.shape
    effects = rng.standard_normal((draw_count, level_count, coefficient_count))
    if correlations is not None:
        effects = (
            effects
            @ np.linalg.cholesky(build_correlation_matrices(correlations, coefficient_count)).mT
        )
    return effects * scales[:, None, :]


def resample_effects(
    existing_effects: Array, level_count: int, rng: np.random.Generator, per_draw: bool
) -> Array:
    """Copy the effects of random existing levels, chosen `per_draw` or once for all draws."""
    level_indices = rng.integers(
        existing_effects.shape[1], size=(len(existing_effects) if per_draw else 1, level_count)
    )
    return np.asarray(existing_effects[np.arange(len(existing_effects))[:, None], level_indices])
