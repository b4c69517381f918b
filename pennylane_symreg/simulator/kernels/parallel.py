"""Run the chunks of a batch on several threads."""

import os
import threading
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numba

from ..._core.tensors import is_in_callback

_MAX_CONCURRENT_AMPLITUDES = 2**24  # The limit on the thread count times the size of a state.

_is_in_parallel_region = ContextVar("is_in_parallel_region", default=False)


def get_thread_count() -> int:
    """Return the number of threads that one call may use.

    The limits are `NUMBA_NUM_THREADS` and `OMP_NUM_THREADS`, which joblib and Dask set in their
    worker processes. A secondary Python thread is already one of several workers, so it gets 1.
    """
    is_main_thread = threading.current_thread() is threading.main_thread() or is_in_callback()
    if _is_in_parallel_region.get() or not is_main_thread:
        return 1
    numba_limit = int(numba.config.NUMBA_NUM_THREADS)
    openmp_limit = os.environ.get("OMP_NUM_THREADS", "").split(",")[0]
    if not openmp_limit:
        return numba_limit
    return min(numba_limit, int(openmp_limit))


def map_chunks[T](function: Callable[[slice], T], chunks: Sequence[slice], dim: int) -> list[T]:
    """Apply a function to each chunk of a batch, in parallel if possible.

    Args:
        function: Processes the rows of one chunk.
        chunks: The rows of each chunk.
        dim: The number of amplitudes in a state. Each thread stores a few states, so a large `dim`
            limits the number of threads.

    Returns:
        The results, in the order of `chunks`. If several chunks raise, the first one's exception
        propagates.
    """
    n_workers = 1
    if len(chunks) > 1:
        n_workers = min(get_thread_count(), len(chunks), _MAX_CONCURRENT_AMPLITUDES // dim)
    if n_workers <= 1:
        return [function(chunk) for chunk in chunks]

    results: list[Any] = [None] * len(chunks)
    errors: dict[int, BaseException] = {}
    pending_chunks = enumerate(chunks)

    def process_chunks() -> None:
        for index, chunk in pending_chunks:
            try:
                results[index] = function(chunk)
            except BaseException as error:  # KeyboardInterrupt must also stop the other threads.
                errors[index] = error
            if errors:
                return

    # There is no persistent pool, so a forked process inherits no threads. The calling thread is
    # one of the workers.
    threads = [threading.Thread(target=process_chunks) for _ in range(n_workers - 1)]
    token = _is_in_parallel_region.set(True)
    try:
        for thread in threads:
            thread.start()
        process_chunks()
        for thread in threads:
            thread.join()
    finally:
        _is_in_parallel_region.reset(token)
    if errors:
        raise errors[min(errors)]
    return results
