"""Random number generators with R's parameterizations. Seeds do not reproduce R's streams."""

from collections.abc import Callable
from typing import Any

import numpy as np

from formulastan.port.r.vectors import MAX_LENGTH, length, numbers
from formulastan.validation import validate_integer


def _draw_values(sampler: Callable[..., Any], n: Any, seed: Any, *parameters: Any) -> Any:
    """Draw `n` values, or `length(n)` for a vector, truncating or recycling `parameters`."""
    size = validate_integer("n", n, 0, MAX_LENGTH) if length(n) == 1 else length(n)
    generator = np.random.default_rng(None if seed is None else int(seed))
    values = sampler(generator, *(np.resize(numbers(parameter), size) for parameter in parameters))
    return values.item() if size == 1 else values


def rnorm(n: Any, mean: Any = 0, sd: Any = 1, *, seed: Any = None) -> Any:
    return _draw_values(np.random.Generator.normal, n, seed, mean, sd)


def runif(n: Any, min: Any = 0, max: Any = 1, *, seed: Any = None) -> Any:
    return _draw_values(np.random.Generator.uniform, n, seed, min, max)


def rpois(n: Any, lambda_: Any, *, seed: Any = None) -> Any:
    return _draw_values(np.random.Generator.poisson, n, seed, lambda_)


def rbinom(n: Any, size: Any, prob: Any, *, seed: Any = None) -> Any:
    return _draw_values(
        lambda rng, size, prob: rng.binomial(size.astype(int), prob), n, seed, size, prob
    )
