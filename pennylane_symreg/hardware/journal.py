"""Store the result of each job, so that a call that is repeated after a failure is billed once."""

import hashlib
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pennylane as qp

from .._core.storage import PathLike
from .._core.storage.store import CheckpointStore, open_store
from .._core.types import Tape
from ..errors import StorageError
from .claims import JobClaims
from .validation import InvalidResultError


@dataclass
class JobToken:
    """Identifies a submission at its provider, so that it can be found after a lost connection.

    Attributes:
        tag: A unique string, which is sent with the submission.
        may_exist: Whether an earlier call may have sent it.
        job_ids: The provider's IDs of the jobs that it has accepted.
        save: Stores a record of the token.
        is_recovered: Whether this call has found an accepted job, instead of submitting it.
        deferred_charge: Charges the open budgets. It is called only if a job must be submitted.
    """

    tag: str = field(default_factory=lambda: uuid.uuid4().hex)
    may_exist: bool = False
    job_ids: dict[str, str | None] = field(default_factory=dict)
    save: Callable[[object], None] | None = None
    is_recovered: bool = False
    deferred_charge: Callable[[], None] | None = None

    def charge_submission(self) -> None:
        """Make any deferred charge, once. It raises if a budget refuses the submission."""
        if self.deferred_charge is not None:
            self.deferred_charge()
            self.deferred_charge = None

    def set_job_id(self, key: str, job_id: str | None) -> None:
        """Record the provider's ID of the job `key`."""
        self.job_ids[key] = job_id
        if self.save is not None:
            self.save({"tag": self.tag, "job_ids": self.job_ids})


class Journal:
    """The jobs of one call, keyed by their circuits and by the number of identical earlier jobs.

    Args:
        store: Stores one record for each job.
        claim: Receives each key before `store` is read, if other calls share the checkpoint.
    """

    def __init__(self, store: CheckpointStore, claim: Callable[[str], None] | None = None) -> None:
        self._store = store
        self._claim = claim
        self._job_counts: Counter[str] = Counter()

    def get_results(
        self,
        backend: object,
        tapes: Sequence[Tape],
        run: Callable[[JobToken], Any],
        validate: Callable[[Any], None],
    ) -> Any:
        """Return the stored results of a job, or else run it and store them.

        Args:
            backend: Identifies the device and its settings.
            tapes: The circuits of the job.
            run: Runs the job, and returns validated results.
            validate: Raises `InvalidResultError` for stored results that must be replaced.
        """
        digest = _compute_job_digest(backend, tapes)
        key = f"{digest}-{self._job_counts[digest]}"
        record = self._read_record(key, validate)
        if "results" in record:
            results = _restore_numpy_floats(record["results"])
        else:
            results = self._complete_job(key, record, run)
            self._store.put(key, {"results": results})
        self._job_counts[digest] += 1
        return results

    def _read_record(self, key: str, validate: Callable[[Any], None]) -> dict[str, Any]:
        """Return the record under `key`, or an empty one if it is missing or invalid."""
        if self._claim is not None:
            self._claim(key)
        try:
            record = self._store.get(key)
            if record is None:
                return {}
            if "results" in record:
                validate(record["results"])
        except InvalidResultError, StorageError:
            return {}
        return record

    def _complete_job(
        self, key: str, record: dict[str, Any], run: Callable[[JobToken], Any]
    ) -> Any:
        """Collect the job that `record` describes, or else submit a new one under `key`."""
        save = partial(self._store.put, key)
        if record:
            job_ids = record.get("job_ids", {})
            job_token = JobToken(record["tag"], may_exist=True, job_ids=job_ids, save=save)
            try:
                return run(job_token)
            except InvalidResultError:
                # A new job keeps its token, since only the download may have been corrupt.
                if not job_token.is_recovered:
                    raise
        job_token = JobToken(save=save)
        save({"tag": job_token.tag})
        return run(job_token)


current_journal: ContextVar[Journal | None] = ContextVar("current_journal", default=None)


@contextmanager
def cache_job_results(store: CheckpointStore | None) -> Iterator[Journal | None]:
    """Store the jobs of a `with` block in `store`, and reuse those that it has."""
    if store is None:
        yield None
        return
    with current_journal.set(Journal(store)):
        yield current_journal.get()


@contextmanager
def cache_prediction_jobs(checkpoint: PathLike | None) -> Iterator[None]:
    """Store a prediction's jobs in `checkpoint` until it succeeds, unless an outer call does so.

    Results are deleted when their call succeeds, so a repeated call gets new shots. Concurrent
    predictions never share a job.
    """
    store = open_store(checkpoint)
    if store is None or current_journal.get() is not None:
        yield
        return
    claims = JobClaims(store.get_unfinished("outputs"))
    has_succeeded = False
    try:
        with current_journal.set(Journal(claims.store, claims.claim_job)):
            yield
        has_succeeded = True
    finally:
        claims.release(delete_jobs=has_succeeded)


def _compute_job_digest(backend: object, tapes: Sequence[Tape]) -> str:
    digest = hashlib.sha256(repr(backend).encode())
    for tape in tapes:
        leaves, structure = qp.pytrees.flatten([tape.operations, tape.measurements])
        digest.update(f"{structure!r}{tape.shots}".encode())
        for leaf in leaves:
            if leaf is not None:
                digest.update(np.asarray(leaf).tobytes())
    return digest.hexdigest()[:32]


def _restore_numpy_floats(value: Any) -> Any:
    """Convert the floats in `value` back to `np.float64`, which files store as Python floats."""
    if isinstance(value, tuple | list):
        return type(value)(map(_restore_numpy_floats, value))
    if isinstance(value, float):
        return np.float64(value)
    return value
