"""Open the checkpoint of a fit or a search, and choose where it resumes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from .._core.samples import FloatView
from .._core.storage import compute_fingerprint, storable
from .._core.storage.store import CheckpointStore, ResumePoint, RunIdentity
from ..errors import CheckpointError
from ..hardware.journal import cache_job_results
from .loop import TrainingRun


@contextmanager
def open_checkpoint(
    store: CheckpointStore, identity: RunIdentity, *, records_seed: bool = True
) -> Iterator[ResumePoint]:
    """Lock a checkpoint, and cache the results of device jobs in it until the run ends.

    Args:
        store: The checkpoint.
        identity: The kind, data, settings and seed of the run.
        records_seed: Whether a new run stores its seed at once, since its jobs depend on it.
    """
    job_store = store.get_unfinished(identity.kind)
    with store.lock_run(identity) as resume_point, cache_job_results(job_store):
        assert resume_point.save is not None
        if resume_point.state is None and records_seed:
            resume_point.save(None)
        yield resume_point
        job_store.clear()


def match_stored_dtype(data: tuple[Any, ...], is_stored: Callable[[str], bool]) -> tuple[Any, ...]:
    """Return `data`, with its complex samples cast to real if the stored run has those real ones.

    Args:
        data: The samples as `FloatView`, followed by the other inputs of the run.
        is_stored: Returns whether a fingerprint is that of the stored run's data.
    """
    samples, *other_inputs = data
    if samples.dtype.kind != "c" or samples.array.imag.any():
        return data
    real_data = (FloatView(samples.array.real), *other_inputs)
    if is_stored(compute_fingerprint(real_data)):
        return real_data
    return data


@storable("FitProgress", {"inherited_steps": "inherited", "finished_steps": "finished"})
@dataclass(eq=False)
class FitProgress:
    """The runs of a fit, as its checkpoint stores them.

    Attributes:
        runs: For each model, one run for each initialisation.
        inherited_steps: For each model, the number of steps that came before a warm start.
        finished_steps: The value of `steps` with which the fit finished, or None until it has.
    """

    runs: list[list[TrainingRun]]
    inherited_steps: list[int]
    finished_steps: int | None = None

    def count_new_steps(self) -> list[int]:
        """Return the number of steps that each run has taken in this fit."""
        return [
            len(run.records) - inherited_steps
            for model_runs, inherited_steps in zip(self.runs, self.inherited_steps, strict=True)
            for run in model_runs
        ]


def select_progress(
    stored_progress: FitProgress | None,
    new_progress: FitProgress,
    steps: int,
    *,
    is_warm_start: bool,
) -> FitProgress:
    """Return the progress from which a fit continues.

    Args:
        stored_progress: The progress in the checkpoint, if any.
        new_progress: The runs from which the fit would start without a checkpoint.
        steps: The number of steps that the fit adds to each run.
        is_warm_start: Whether `new_progress` continues a fitted model.

    Raises:
        CheckpointError: If `stored_progress` started from other weights, or is past `steps`.
    """
    if stored_progress is None:
        return new_progress
    if is_warm_start:
        has_same_history = _continues_warm_runs(stored_progress, new_progress)
        if has_same_history and _has_finished_at_warm_runs(stored_progress, new_progress):
            return new_progress  # The stored fit produced this model, so a new fit starts from it.
    else:
        has_same_history = not any(stored_progress.inherited_steps)
    if not has_same_history:
        raise CheckpointError(
            "The checkpoint belongs to a fit that started from other weights, and was not changed. "
            "Resume it with `warm_start=True` on the model that it started from, or pass another "
            "directory as `checkpoint`."
        )
    stored_steps = max(stored_progress.count_new_steps())
    if stored_steps > steps:
        raise CheckpointError(
            f"The checkpoint is already at step {stored_steps}, past `steps={steps}`. Set `steps` "
            f"to at least {stored_steps}, or pass another directory as `checkpoint`."
        )
    return stored_progress


def _continues_warm_runs(stored_progress: FitProgress, warm_progress: FitProgress) -> bool:
    """Return whether every run of `warm_progress` is a prefix of a run of `stored_progress`."""
    for (warm_run,), stored_runs in zip(warm_progress.runs, stored_progress.runs, strict=True):
        if not any(_is_prefix(warm_run, stored_run) for stored_run in stored_runs):
            return False
    return True


def _has_finished_at_warm_runs(stored_progress: FitProgress, warm_progress: FitProgress) -> bool:
    """Return whether `stored_progress` has finished, at the step counts of `warm_progress`."""
    for (warm_run,), stored_runs in zip(warm_progress.runs, stored_progress.runs, strict=True):
        stored_step_counts = [len(stored_run.records) for stored_run in stored_runs]
        if len(warm_run.records) not in stored_step_counts:
            return False
    return stored_progress.finished_steps is not None


def _is_prefix(prefix_run: TrainingRun, run: TrainingRun) -> bool:
    """Return whether the recorded losses of `run` start with those of `prefix_run`."""
    prefix_losses = [record[0] for record in prefix_run.records]
    leading_losses = [record[0] for record in run.records[: len(prefix_losses)]]
    return leading_losses == prefix_losses
