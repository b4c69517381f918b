"""Exclusive ownership of stored jobs, for concurrent predictions on one checkpoint.

Each running prediction writes to its own subdirectory, and holds a file lock in it. The operating
system releases that lock if the process is killed. Only unlocked jobs can be claimed.
"""

import os
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from .._core.storage.store import CheckpointStore

_OWNER_LOCK = "owner.lock"


class JobClaims:
    """The subdirectory of `shared_store` that one prediction owns. It is created on first use."""

    def __init__(self, shared_store: CheckpointStore) -> None:
        self.store = shared_store.get_child(uuid.uuid4().hex)
        self._root = shared_store.directory
        self._owner_lock: FileLock | None = None

    def claim_job(self, key: str) -> None:
        """Move the job that an interrupted prediction stored under `key`, if any, to `store`."""
        target_path = self.store.get_path(key)
        with self._lock_root():
            if self._owner_lock is None:
                self._owner_lock = _create_owner_lock(self.store.directory)
                self._owner_lock.acquire()
            if target_path.exists():
                return
            # Release 0.2.0 stored its jobs in the root.
            for directory in [self._root, *self._list_abandoned_directories()]:
                source_path = directory / target_path.name
                if source_path.exists():
                    source_path.replace(target_path)
                    return

    def release(self, *, delete_jobs: bool) -> None:
        """End the ownership. Unless `delete_jobs`, a later prediction can claim the jobs."""
        if self._owner_lock is None:
            return
        with self._lock_root():
            self._owner_lock.release()
            if delete_jobs:
                self.store.clear()
            for directory in self._list_abandoned_directories():
                if not any(directory.glob("*.npz")):
                    CheckpointStore(directory).clear()
            with suppress(OSError):  # Other predictions have jobs in it.
                self._root.rmdir()

    def _list_abandoned_directories(self) -> list[Path]:
        directories = []
        for directory in sorted(self._root.glob("*/")):
            with suppress(Timeout), _create_owner_lock(directory):
                directories.append(directory)
        return directories

    @contextmanager
    def _lock_root(self) -> Iterator[None]:
        """Serialise claims, so that a test of an owner lock is never mistaken for its owner."""
        path = self._root.with_name(f".{self._root.name}.lock")
        with _lock_current_file(path):
            try:
                yield
            finally:
                with suppress(PermissionError):  # Windows deletes it on release instead.
                    path.unlink()


def _lock_current_file(path: Path) -> ExitStack:
    """Lock `path`, and repeat if its previous holder deleted the file that was locked."""
    descriptors: list[int] = []
    while True:
        with ExitStack() as stack:
            stack.enter_context(FileLock(path, on_acquired=descriptors.append))
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(descriptors[-1]), path.stat()):
                    return stack.pop_all()


def _create_owner_lock(directory: Path) -> FileLock:
    return FileLock(directory / _OWNER_LOCK, blocking=False, thread_local=False)
