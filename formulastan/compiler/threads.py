"""Within-chain parallelization: sum the likelihood in shards with `reduce_sum`."""

from dataclasses import dataclass

import numpy as np

from formulastan.arrays import Indices
from formulastan.validation import validate_bool, validate_call, validate_integer

MAX_SHARDS = 32


@dataclass(frozen=True)
class Threading:
    """The settings of within-chain parallelization, as returned by `threading`."""

    threads: int
    grainsize: int
    static: bool

    def compute_shard_bounds(self, row_count: int) -> Indices:
        """Compute the row offsets of the shards: one per thread, of at least `grainsize` rows."""
        shard_count = max(min(self.threads, row_count // self.grainsize, MAX_SHARDS), 1)
        return np.arange(shard_count + 1) * row_count // shard_count


@validate_call("force")
def threading(
    threads: int | None = None, grainsize: int | None = None, static: bool = False
) -> Threading | None:
    """Configure within-chain parallelization, for the `threads` argument of `brm`.

    Parameters
    ----------
    threads : int, optional
        The number of threads that sum each chain's log likelihood. None disables threading.
    grainsize : int, optional
        The minimum number of rows in a shard. Defaults to 1.
    static : bool, default False
        Whether to fix the order of the sum, so that the same seed gives the same draws.

    Returns
    -------
    Threading or None
        The settings, or None if `threads` is None.

    Examples
    --------
    >>> threading(2, grainsize=100)
    Threading(threads=2, grainsize=100, static=False)
    """
    if threads is None:
        return None
    grainsize = 1 if grainsize is None else validate_integer("grainsize", grainsize)
    return Threading(
        validate_integer("threads", threads), grainsize, validate_bool("static", static)
    )
