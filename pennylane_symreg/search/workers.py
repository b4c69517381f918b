"""Run jobs that share one large object under joblib, and retry them if a worker dies."""

from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import ExitStack
from math import ceil
from typing import Any, Self

from joblib import Parallel, delayed, effective_n_jobs
from joblib.parallel import get_active_backend

from .._core.arrays import split_range
from ..hardware.dispatch import is_device_error

MAX_ATTEMPTS = 3
"""The number of times that a list of jobs is submitted before a worker failure is raised."""

type JobFunction[J, R] = Callable[[Any, J], R]
"""Takes the shared data and one job, and returns the job's result."""


class WorkerPool:
    """A joblib pool that sends the data that all jobs share to each worker only once.

    Args:
        shared_data: The first argument of every job. Local processes memory-map its large arrays
            from one file. Under Dask it is scattered.
        n_jobs: The number of workers, as in joblib.
    """

    def __init__(self, shared_data: object, n_jobs: int | None) -> None:
        self._shared_data = shared_data
        self._n_jobs = n_jobs
        self._exit_stack = ExitStack()
        self._connection: tuple[Parallel, object] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._disconnect()

    def count_workers(self) -> int:
        """Return the current number of workers. With one, jobs run in this process."""
        if self._n_jobs == 1:
            return 1
        return effective_n_jobs(self._n_jobs)

    def map[J, R](self, function: JobFunction[J, R], jobs: Sequence[J]) -> list[R]:
        """Return `function(shared_data, job)` for each of `jobs`, in order."""
        for _ in range(MAX_ATTEMPTS - 1):
            try:
                return self._map_once(function, jobs)
            except (BrokenExecutor, CancelledError, OSError) as error:
                if is_device_error(error):  # The device call has already been retried.
                    raise
                # A worker died, possibly with the only copy of the data, which must be sent again.
                self._disconnect()
        return self._map_once(function, jobs)

    def _map_once[J, R](self, function: JobFunction[J, R], jobs: Sequence[J]) -> list[R]:
        worker_count = self.count_workers()
        if worker_count == 1 or not jobs:
            return _run_chunk(function, self._shared_data, jobs)
        if self._connection is None:
            self._connection = self._connect()
        parallel, data_handle = self._connection

        # The jobs of one call cost about the same, so one chunk per worker balances the load.
        chunk_size = ceil(len(jobs) / worker_count)
        chunks = (jobs[chunk_slice] for chunk_slice in split_range(len(jobs), chunk_size))
        tasks = (delayed(_run_chunk)(function, data_handle, chunk) for chunk in chunks)
        return [result for chunk_results in parallel(tasks) for result in chunk_results]

    def _connect(self) -> tuple[Parallel, object]:
        """Open a pool. Return it, and the shared data or, under Dask, its future."""
        backend, _ = get_active_backend()
        dask_client = getattr(backend, "client", None)
        data_handle = self._shared_data
        if dask_client is not None:
            (data_handle,) = dask_client.scatter([self._shared_data], broadcast=True, hash=False)
        # Copy-on-write maps are writable, so the kernels need no second, read-only signature.
        parallel = Parallel(self._n_jobs, batch_size=1, pre_dispatch="all", mmap_mode="c")
        return self._exit_stack.enter_context(parallel), data_handle

    def _disconnect(self) -> None:
        self._connection = None
        self._exit_stack.close()


def _run_chunk[J, R](
    function: JobFunction[J, R], shared_data: object, jobs: Sequence[J]
) -> list[R]:
    # If a Dask cluster has just shrunk to one worker, joblib runs this locally with the future.
    if hasattr(shared_data, "result"):
        shared_data = shared_data.result()
    return [function(shared_data, job) for job in jobs]
