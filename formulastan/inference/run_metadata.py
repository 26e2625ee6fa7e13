"""The metadata of a run of the sampler, as a fit stores it."""

from dataclasses import dataclass, field

from formulastan.arrays import Array


@dataclass(frozen=True, eq=False)
class RunMetadata:
    """How one program was sampled."""

    name: str
    code: str = field(repr=False)
    warmup: int
    statistics: dict[str, Array] = field(repr=False)
    """Stan's statistics, of shape (chain_count, draw_count). An approximation has only "lp__"."""
    adapt_delta: float | None = None
    pass_report: tuple[str, ...] = ()
    """A line for each optimization that distinguishes it from the reference program."""
    problems: tuple[str, ...] = ()
    """Findings that the draws alone cannot show: missed modes, and discarded runs that disagree."""
