"""The request that a backend receives, and the draws that it returns."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from formulastan.arrays import Array, StanData
from formulastan.errors import EngineError, InitializationError

SAMPLER_STATISTICS = (
    "lp__",
    "accept_stat__",
    "stepsize__",
    "treedepth__",
    "n_leapfrog__",
    "divergent__",
    "energy__",
)

APPROXIMATIONS = ("pathfinder", "laplace", "meanfield", "fullrank")


@dataclass(frozen=True)
class Control:
    """The settings of NUTS, under brms's names."""

    adapt_delta: float | None = None
    """None selects the default of each program."""
    max_treedepth: int = 10
    step_size: float = 1.0
    metric: str = "diag_e"
    adapt_engaged: bool = True


@dataclass(frozen=True, eq=False)
class SamplerRequest:
    """A Stan program, its data, and every setting that determines its draws."""

    code: str
    data: StanData
    output_variables: list[str]
    chains: int
    parallel_chains: int
    threads: int
    warmup: int
    samples: int
    thin: int
    seed: int
    control: Control
    inits: list[dict[str, Any]]
    """Initial values of all parameters, per chain. If empty, Stan draws them in `init_radius`."""
    init_radius: float
    variances: Array | None
    """The initial estimate of each unconstrained parameter's posterior variance."""
    refresh: int
    """The number of iterations between Stan's progress lines. 0 disables them."""
    algorithm: str = "sampling"
    first_chain_id: int = 1
    """A chain's id and the seed together determine its random number stream."""

    def split_by_chain(self) -> list[SamplerRequest]:
        """Split into silent, independent requests whose draws concatenate to those of this one."""
        silent = replace(self, refresh=0, parallel_chains=1)
        if self.algorithm in APPROXIMATIONS:
            return [silent]
        return [
            replace(silent, chains=1, first_chain_id=index + 1, inits=self.inits[index : index + 1])
            for index in range(self.chains)
        ]

    @property
    def inverse_metric(self) -> Array | None:
        if self.control.metric == "unit_e" or self.variances is None:
            return None
        return np.diag(self.variances) if self.control.metric == "dense_e" else self.variances


Chains = dict[str, Array]
"""The output variables and `SAMPLER_STATISTICS`, each of shape (chain_count, draw_count, ...).

An approximation has one chain, and "lp__" is its only statistic.
"""


def build_backend_error(summary: str, error: Exception | str) -> EngineError:
    """Wrap Stan's `error`, with a distinct exception type for a failed initialization."""
    error_class = InitializationError if "initialization" in str(error).lower() else EngineError
    return error_class(f"{summary}: {error}")
