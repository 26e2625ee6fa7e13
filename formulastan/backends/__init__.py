"""The backends that run Stan programs. No other package imports stanli or cmdstanpy."""

from collections.abc import Callable
from dataclasses import dataclass

from formulastan.backends import cmdstan_backend, cmdstan_probe, stanli_backend
from formulastan.backends.probe import Probe
from formulastan.backends.request import APPROXIMATIONS, Chains, SamplerRequest
from formulastan.errors import UnsupportedError
from formulastan.validation import validate_choice

type Sampler = Callable[[SamplerRequest], Chains]


@dataclass(frozen=True)
class Backend:
    """An implementation of Stan, and the facts about it that inference depends on."""

    name: str
    sample: Sampler
    probe: Callable[[SamplerRequest], Probe]
    """Samples briefly, and evaluates the log density and its gradient around each draw."""
    algorithms: tuple[str, ...]
    needs_static_reduce_sum: bool
    """Whether thread timing changes the order of `reduce_sum`, and so the draws of a seed."""


STANLI = Backend(
    "stanli",
    stanli_backend.sample,
    stanli_backend.probe,
    ("sampling",),
    needs_static_reduce_sum=False,
)
CMDSTAN = Backend(
    "cmdstanpy",
    cmdstan_backend.sample,
    cmdstan_probe.probe,
    ("sampling", *APPROXIMATIONS),
    needs_static_reduce_sum=True,
)

# "cmdstanr" and "rstan" are R packages. In a ported script they select the default backend.
BACKENDS = frozendict(stanli=STANLI, cmdstanpy=CMDSTAN, cmdstanr=STANLI, rstan=STANLI)


def get_backend(name: str) -> Backend:
    return BACKENDS[validate_choice(name, BACKENDS, "backend")]


def validate_algorithm(algorithm: str, backend: str) -> str:
    """Validate `algorithm` for the backend named `backend`."""
    validate_choice(algorithm, CMDSTAN.algorithms, "algorithm", ["fixed_param"])
    if algorithm not in get_backend(backend).algorithms:
        raise UnsupportedError(
            f"The algorithm {algorithm!r} is not supported by the backend {backend!r}.",
            hint="backend='cmdstanpy' has it.",
        )
    return algorithm
