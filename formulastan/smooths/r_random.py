"""Sampling without replacement that reproduces R's `sample`, so that knots match mgcv's.

References
----------
- Matsumoto and Nishimura (1998), "Mersenne Twister", ACM TOMACS 8(1): the generator.
- Marsaglia (1972), "The structure of linear congruential sequences": the multiplier 69069.
- Durstenfeld (1964), "Algorithm 235: Random permutation", CACM 7(7): the shuffle.
- Ottoboni and Stark (2018), "Random problems with R", arXiv:1809.06520, and R's `?Random`
  (`sample.kind = "Rejection"`): unbiased integers from masked random bits.
"""

from collections.abc import Iterator
from itertools import count, islice

import numpy as np

_MULTIPLIER = 69069
_STATE_TERMS = range(52, 52 + 624)
"""The terms of the congruential sequence that are the generator's state after `set.seed`."""


def sample_indices(population_size: int, sample_size: int, seed: int) -> list[int]:
    """Return `set.seed(seed); sample(population_size, sample_size)` as zero-based indices."""
    byte_stream = _generate_bytes(seed)
    swapped: dict[int, int] = {}  # The entries of the permutation that differ from the identity.
    sample = []
    for last in range(population_size - 1, population_size - sample_size - 1, -1):
        bit_count = last.bit_length()
        byte_count = 2 * (bit_count // 16 + 1)
        proposals = (
            int.from_bytes(islice(byte_stream, byte_count)) % 2**bit_count for _ in count()
        )
        index = next(proposal for proposal in proposals if proposal <= last)
        sample.append(swapped.get(index, index))
        swapped[index] = swapped.get(last, last)
    return sample


def _generate_bytes(seed: int) -> Iterator[int]:
    """Yield the two high bytes of each 32-bit output of the seeded Mersenne Twister."""
    # Term k of x -> a x + 1 is a^k seed + (1 + a + ... + a^(k-1)), modulo 2^32.
    powers = np.array([pow(_MULTIPLIER, k, 2**32) for k in range(_STATE_TERMS.stop)], np.uint64)
    terms = powers * np.uint64(seed % 2**32) + np.cumsum(powers) - powers
    generator = np.random.MT19937()
    generator.state = {
        "bit_generator": "MT19937",
        "state": {"key": terms[_STATE_TERMS].astype(np.uint32), "pos": len(_STATE_TERMS)},
    }
    while True:
        yield from int(generator.random_raw()).to_bytes(4)[:2]
