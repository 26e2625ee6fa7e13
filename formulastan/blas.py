"""The BLAS thread limit that makes results independent of the number of cores."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from threading import Lock

from threadpoolctl import threadpool_limits

_LOCK = Lock()
_active_limits: list[threadpool_limits] = []


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, because its rounding depends on the thread count."""
    import_module("scipy.linalg")  # threadpoolctl limits only libraries that are already loaded.
    # The limit is process-wide, so the last thread to exit restores the first thread's snapshot.
    with _LOCK:
        _active_limits.append(threadpool_limits(1, "blas"))
    try:
        yield
    finally:
        with _LOCK:
            _active_limits.pop().restore_original_limits()
