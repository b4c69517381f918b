"""A checkpoint: a directory with one file for each key, one of which holds the state of a run."""

import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from ...errors import CheckpointError
from .codec import compute_fingerprint
from .files import FORMAT_VERSION, PARTIAL_SUFFIX, PathLike, read_file, write_file, writes_discarded
from .migrations import Conventions, get_assumed_settings, get_conventions, migrate_run

_RUN_KEY = "state"
_UNFINISHED_PREFIX = "unfinished-"


class RunIdentity(NamedTuple):
    """The values that must match those of the stored run for a run to resume it."""

    kind: str  # What is running, such as `"fit"` or `"search"`.
    data: object  # The run's inputs. Only their fingerprint is stored.
    settings: Mapping[str, object]  # All else that decides the result, except the run's length.
    seed: int = 0


@dataclass(frozen=True)
class StoredRun:
    """The run in a checkpoint. The defaults describe a checkpoint that holds none."""

    kind: str | None = None
    data_fingerprint: str | None = None
    setting_fingerprints: Mapping[str, str] = field(default_factory=dict)
    seed: int | None = None
    initial_format: int = FORMAT_VERSION  # The format version in which the run began.
    state: Any = None
    is_seed_recorded: bool = True  # If not, `seed` is the one that its release implied.

    @property
    def exists(self) -> bool:
        """Whether there is a run to resume."""
        return self.data_fingerprint is not None

    @property
    def conventions(self) -> Conventions:
        """The defaults under which the run began, and which it keeps."""
        return get_conventions(self.initial_format)


class ResumePoint(NamedTuple):
    """The state to resume from, and the function that replaces it. Either may be None."""

    state: Any = None
    save: Callable[[Any], None] | None = None


@dataclass(frozen=True)
class CheckpointStore:
    """Values by key, each written atomically to its own file in `directory`."""

    directory: Path

    def __contains__(self, key: str) -> bool:
        return self.get_path(key).is_file()

    def get_path(self, key: str) -> Path:
        """Return the file that holds `key`."""
        return self.directory / f"{key}.npz"

    def get(self, key: str) -> Any:
        """Return the value under `key`, or None if there is none."""
        if key not in self:
            return None
        return read_file(self.get_path(key))

    def put(self, key: str, value: object) -> None:
        """Store `value` under `key`, in one atomic step."""
        write_file(self.get_path(key), value)

    def get_or_compute[T](
        self, key: str, compute: Callable[[], T], *, is_final: Callable[[T], bool] | None = None
    ) -> T:
        """Return the value under a key, after computing and storing it if there is none.

        Args:
            key: The key.
            compute: Returns the value.
            is_final: If given, a value for which it is false is returned but not stored.
        """
        if key in self:
            return self.get(key)
        value = compute()
        if is_final is None or is_final(value):
            self.put(key, value)
        return value

    def clear(self) -> None:
        """Delete the directory, once the result that its values led to is stored elsewhere."""
        shutil.rmtree(self.directory, ignore_errors=True)

    def get_child(self, name: str) -> CheckpointStore:
        """Return the store in the subdirectory `name`."""
        return CheckpointStore(self.directory / name)

    def get_unfinished(self, name: str) -> CheckpointStore:
        """Return the child for the partial results of the work called `name`."""
        return self.get_child(f"{_UNFINISHED_PREFIX}{name}")

    def has_partial_results(self) -> bool:
        """Return whether an interrupted call left partial results."""
        return any(self.directory.glob(f"{_UNFINISHED_PREFIX}*"))

    @contextmanager
    def keep_until_success[T](self, key: str, value: T) -> Iterator[T]:
        """Yield the value that a failed call left under `key`, or else store and yield `value`.

        The entry is locked, so concurrent calls each get their own. It is deleted on success.
        """
        for index in count():
            # The lock files are outside the directory, so that it can be deleted while one is held.
            lock = FileLock(self.directory.with_name(f"lock-{index}"), blocking=False)
            with suppress(Timeout):
                lock.acquire()
                break
        entry_key = f"{key}-{index}"
        try:
            yield self.get_or_compute(entry_key, lambda: value)
            self.get_path(entry_key).unlink(missing_ok=True)
            with suppress(OSError):  # Other calls have entries in it.
                self.directory.rmdir()
        finally:
            lock.release()

    def read_run(self) -> StoredRun:
        """Return the stored run, migrated to the current format."""
        record = self.get(_RUN_KEY)
        if record is None:
            return StoredRun()
        if not isinstance(record, dict) or "settings" not in record:  # Such as a saved model.
            return StoredRun(kind="file")
        is_seed_recorded = "seed" in record
        record = migrate_run(record)
        return StoredRun(
            kind=record["kind"],
            data_fingerprint=record["data"],
            setting_fingerprints=record["settings"],
            seed=record["seed"],
            initial_format=record["began_in"],
            state=record["state"],
            is_seed_recorded=is_seed_recorded,
        )

    @contextmanager
    def lock_run(self, identity: RunIdentity) -> Iterator[ResumePoint]:
        """Lock the checkpoint for the run with this `identity`, and yield where it resumes.

        The operating system holds the lock, so it ends with the process however that ends.

        Raises:
            CheckpointError: If another run holds the checkpoint, or if its state comes from other
                data or settings. The state is left as it was.
        """
        directory = self.directory
        if writes_discarded.get():
            raise RuntimeError(
                f"`plan` writes no file, so it cannot hold the checkpoint {directory}. "
                "Plan the fits or predictions of this run one by one."
            )
        if directory.is_file():
            raise CheckpointError(f"The checkpoint {directory} is a file. Pass a directory.")
        header: dict[str, Any] = {
            "kind": identity.kind,
            "data": compute_fingerprint(identity.data),
            "settings": _compute_fingerprints(identity.settings),
            "seed": identity.seed,
        }
        directory.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            try:
                stack.enter_context(FileLock(directory / "lock", blocking=False))
            except Timeout:
                raise CheckpointError(
                    f"Another run holds the checkpoint {directory}. "
                    "Wait for it to end, or pass another directory."
                ) from None
            stored_run = self.read_run()
            mismatch = _describe_mismatch(stored_run, header, identity.settings)
            if mismatch is not None:
                raise CheckpointError(
                    f"The checkpoint {directory} belongs to {mismatch}, and was left as it is. "
                    "Resume it with the same data and settings, or pass another directory."
                )
            for path in directory.glob(f".{'[0-9a-f]' * 32}{PARTIAL_SUFFIX}"):
                path.unlink()  # From a process that was killed while it wrote.
            header["began_in"] = stored_run.initial_format

            def save_state(state: object) -> None:
                self.put(_RUN_KEY, {**header, "state": state})

            yield ResumePoint(stored_run.state, save_state)


def open_store(checkpoint: PathLike | None) -> CheckpointStore | None:
    """Return the store of a `checkpoint=` option, or None if that is None or this is a dry run."""
    if checkpoint is None or writes_discarded.get():
        return None
    return CheckpointStore(Path(checkpoint))


def _compute_fingerprints(settings: Mapping[str, object]) -> dict[str, str]:
    return {name: compute_fingerprint(value) for name, value in settings.items()}


def _describe_mismatch(
    stored_run: StoredRun, header: dict[str, Any], settings: Mapping[str, object]
) -> str | None:
    """Describe the stored run if a new run cannot resume it, and otherwise return None.

    Args:
        stored_run: The run in the checkpoint.
        header: The kind, the fingerprints and the seed of the new run.
        settings: The values of its settings.
    """
    if stored_run.kind is None:
        return None
    if stored_run.kind != header["kind"]:
        return f"something other than a {header['kind']}"
    assumed_settings = get_assumed_settings(stored_run.setting_fingerprints, settings)
    assumed_fingerprints = _compute_fingerprints(assumed_settings)
    stored_fingerprints = {**stored_run.setting_fingerprints, **assumed_fingerprints}
    new_fingerprints = header["settings"]
    changed_names = [
        name
        for name in stored_fingerprints | new_fingerprints
        if stored_fingerprints.get(name) != new_fingerprints.get(name)
    ]
    if changed_names:
        quoted_names = ", ".join(f"`{name}`" for name in changed_names)
        return f"a run with other settings ({quoted_names})"
    if stored_run.is_seed_recorded and stored_run.seed != header["seed"]:
        return "a run with another seed, which started from other weights"
    if stored_run.data_fingerprint != header["data"]:
        return "a run on other data"
    return None
