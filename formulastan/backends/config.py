"""Validate the sampler's arguments before any work is done."""

import inspect
import math
import os
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from formulastan.backends.request import APPROXIMATIONS, Control
from formulastan.errors import ArgumentError
from formulastan.validation import (
    is_number,
    validate_bool,
    validate_choice,
    validate_integer,
    validate_number,
)

_UNSUPPORTED_CONTROLS = """
    adapt_gamma adapt_kappa adapt_t0 adapt_init_buffer adapt_term_buffer adapt_window
    stepsize_jitter
""".split()


@dataclass(frozen=True)
class SamplerConfig:
    """The validated sampler arguments of a fit."""

    backend: str
    chains: int
    warmup: int | None
    """None selects the adaptation schedule of each program."""
    samples: int
    thin: int
    cores: int | None
    seed: int
    control: Control
    init_radius: float
    inits: tuple[Mapping[str, Any], ...]
    """The user's initial values for each chain, if any."""
    refresh: int | None
    algorithm: str = "sampling"

    def __post_init__(self) -> None:
        if self.is_approximate and self.control != Control():
            raise ArgumentError(
                f"`control` applies only to algorithm='sampling'; got algorithm={self.algorithm!r}."
            )

    @property
    def is_approximate(self) -> bool:
        return self.algorithm in APPROXIMATIONS

    @property
    def output_chain_count(self) -> int:
        """The number of chains in the output. An approximation returns all its draws as one."""
        return 1 if self.is_approximate else self.chains


def resolve_iterations(iterations: Any, warmup: Any) -> tuple[int | None, int]:
    """Return the numbers of warm-up and post-warm-up iterations, given `iter` and `warmup`."""
    if iterations is None and warmup is None:
        return None, 1000
    total = validate_integer("iter", 2000 if iterations is None else iterations)
    warmup = total // 2 if warmup is None else validate_integer("warmup", warmup, minimum=0)
    if warmup >= total:
        raise ArgumentError(f"iter ({total}) includes warmup ({warmup}), and so must be larger.")
    return warmup, total - warmup


def parse_control(overrides: Any, defaults: Control | None = None) -> Control:
    """Validate the user's `control` mapping, taking missing entries from `defaults`."""
    if not isinstance(overrides := overrides or {}, Mapping):
        raise ArgumentError("control must be a dict, such as {'adapt_delta': 0.95}.")
    overrides = {
        "step_size" if name == "stepsize" else name: value for name, value in overrides.items()
    }
    for name in overrides:
        validate_choice(
            name, [field.name for field in fields(Control)], "control", _UNSUPPORTED_CONTROLS
        )
    control = replace(defaults or Control(), **overrides)
    delta = control.adapt_delta
    return Control(
        None if delta is None else validate_number("adapt_delta", delta, 0, 1),
        validate_integer("max_treedepth", control.max_treedepth, maximum=30),
        validate_number("step_size", control.step_size, 0, math.inf),
        validate_choice(control.metric, ["diag_e", "dense_e", "unit_e"], "metric"),
        validate_bool("adapt_engaged", control.adapt_engaged),
    )


def parse_init(init: Any, radius: Any, chains: int) -> tuple[float, tuple[Mapping[str, Any], ...]]:
    """Return the radius of random initial values, and the user's initial values per chain."""
    radius = validate_number("init_r", radius, 0, math.inf)
    if init is None or isinstance(init, str):
        is_zero = init is not None and validate_choice(init, ["random", "0"], "kind of init") == "0"
        return 0.0 if is_zero else radius, ()
    if is_number(init):
        return validate_number("init", init, 0, math.inf) if init else 0.0, ()
    if callable(init):
        accepts_chain_id = "chain_id" in inspect.signature(init).parameters
        init = [init(chain_id=index + 1) if accepts_chain_id else init() for index in range(chains)]
    inits = [init] * chains if isinstance(init, Mapping) else init
    if (
        not isinstance(inits, list | tuple)
        or [isinstance(values, Mapping) for values in inits] != [True] * chains
    ):
        raise ArgumentError(
            f"init must be a number, a dict, or a dict for each of {chains} chains."
        )
    return radius, tuple(inits)


def is_missing_seed(seed: Any) -> bool:
    return seed is None or (is_number(seed) and math.isnan(seed))  # R's NA


def resolve_seed(seed: Any) -> int:
    """Validate `seed`, or generate a random seed if it is None or NaN."""
    if is_missing_seed(seed):
        return secrets.randbits(31)
    return validate_integer("seed", seed, minimum=0, maximum=2**63 - 1)


def create_generator(seed: Any) -> np.random.Generator:
    return np.random.default_rng(resolve_seed(seed))


def count_available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
