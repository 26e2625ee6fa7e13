"""Chunked results, so that the full (draw_count, row_count) array is never in memory."""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from formulastan.arrays import Array, Indices
from formulastan.errors import DataError

Chunks = Iterator[tuple[Indices, Array]]
"""Pairs of row indices and an array of shape (draw_count, len(indices), ...)."""


def align_chunks(streams: list[Chunks]) -> Iterator[tuple[Indices, list[Array]]]:
    """Yield the rows that are in all `streams`, whatever their chunk boundaries."""
    current, is_first = [next(stream) for stream in streams], True
    while all(len(row_indices) for row_indices, _ in current):
        if len(
            common := functools.reduce(np.intersect1d, (row_indices for row_indices, _ in current))
        ):
            is_first = False
            yield (
                common,
                [chunk[:, np.searchsorted(row_indices, common)] for row_indices, chunk in current],
            )
        lagging_index = int(np.argmin([row_indices[-1] for row_indices, _ in current]))
        current[lagging_index] = next(streams[lagging_index], (common[:0], np.empty(0)))
    if is_first:
        raise DataError("No row has the values that every response or model needs.")


def reduce_chunks(chunks: Chunks, row_count: int, reduce: Callable[[Array], Array]) -> Array:
    """Apply `reduce` to each chunk and stack the rows. A row that is in no chunk is NaN."""
    positions, parts = zip(
        *((row_indices, reduce(chunk)) for row_indices, chunk in chunks), strict=True
    )
    result = np.full((row_count, *parts[0].shape[1:]), np.nan)
    result[np.concatenate(positions)] = np.concatenate(parts)
    return result
