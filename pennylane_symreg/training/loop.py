"""The training loop, which every model and device shares."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, Self

import numpy as np

from .._core.progress import create_progress_bar
from .._core.storage import storable

type StepRecord = tuple[float | None, ...]
"""The metrics of one step, such as its loss. A metric that was not computed is None."""

type StepFunction = Callable[[Any], tuple[Any, StepRecord]]
"""Maps a training state to the next state and the record of that step."""

_SAVE_SECONDS = 1.0
_BAR_SECONDS = 0.1
_STEPS_PER_BLOCK = 64


@storable("Run", {"validation_losses": "checks", "best_state": "best"})
@dataclass(eq=False)
class TrainingRun:
    """The state and the history of one training from one initialisation.

    Attributes:
        state: The state after the last completed step: any immutable value with a `step` attribute.
        records: The metrics of each step so far.
        validation_losses: The losses that early stopping has evaluated, if any.
        best_state: The state with the lowest validation loss, or None.
    """

    state: Any
    records: list[StepRecord] = field(default_factory=list, repr=False)
    validation_losses: list[float] = field(default_factory=list, repr=False)
    best_state: Any = None

    @property
    def selected_state(self) -> Any:
        """The state that the fitted model uses: `best_state` if there is one, or else `state`."""
        if self.best_state is None:
            return self.state
        return self.best_state

    def _to_state(self) -> dict[str, Any]:
        return {**vars(self), "records": np.array(self.records, dtype=float)}

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        state["records"] = [tuple(record) for record in state["records"].tolist()]
        return cls(**state)


class BatchSampler:
    """Draws the random arrays of a step, which depend only on the seed, `stream` and the step.

    Seeding a generator costs as much as a small step, so one draw serves a block of 64 steps.

    Args:
        stream: Separates these random numbers from others with the same seed.
        draw: Given a generator and a number of steps, returns arrays with one row for each step.
    """

    def __init__(
        self, stream: int, draw: Callable[[np.random.Generator, int], Sequence[np.ndarray]]
    ) -> None:
        self._stream = stream
        self._draw_block = draw
        self._block_key: tuple[int, int] | None = None
        self._block_arrays: Sequence[np.ndarray] = ()

    def __call__(self, seed: int, step: int) -> list[np.ndarray]:
        """Return the row of each array for `step` of the run with `seed`."""
        block_index, row_index = divmod(step, _STEPS_PER_BLOCK)
        if self._block_key != (seed, block_index):
            rng = np.random.default_rng([seed, self._stream, block_index])
            self._block_arrays = self._draw_block(rng, _STEPS_PER_BLOCK)
            self._block_key = (seed, block_index)
        return [array[row_index] for array in self._block_arrays]


def run_steps(
    take_step: StepFunction,
    run: TrainingRun,
    final_step: int,
    *,
    callback: Callable[[TrainingRun], bool | None] | None = None,
    save: Callable[[], None] | None = None,
    progress: bool | None = False,
    label: str = "fit",
) -> None:
    """Advance `run` in place until its state is at `final_step`.

    Whatever stops the loop, Ctrl-C included, `run` holds the last completed step.

    Args:
        take_step: Computes one step.
        run: The run to advance.
        final_step: The value of `run.state.step` at which to stop.
        callback: Called with `run` after each step. A true result stops the loop.
        save: Called about once a second, and at the end.
        progress: Whether to show a progress bar. None shows one on long runs.
        label: The label of the progress bar.

    Raises:
        FloatingPointError: If the record of a step holds NaN or infinity. That step is discarded.
    """
    step_offset = run.state.step - len(run.records)
    progress_bar = create_progress_bar(
        progress, total=final_step, label=label, initial=run.state.step
    )
    last_refresh_time = monotonic()
    last_save_time = last_refresh_time
    try:
        while run.state.step < final_step:
            state, record = take_step(run.state)
            _check_record_is_finite(record, run.state.step)
            run.records.append(record)
            run.state = state
            if callback is not None and callback(run):
                break
            now = monotonic()
            if now - last_refresh_time > _BAR_SECONDS:
                last_refresh_time = now
                progress_bar.update(state.step - progress_bar.n)
                if save is not None and now - last_save_time > _SAVE_SECONDS:
                    save()
                    last_save_time = monotonic()
    finally:
        # Ctrl-C can arrive after a record is appended and before its state is assigned.
        del run.records[run.state.step - step_offset :]
        if save is not None:
            save()
        progress_bar.update(run.state.step - progress_bar.n)
        progress_bar.close()


def _check_record_is_finite(record: StepRecord, step: int) -> None:
    for metric in record:
        if metric is not None and not math.isfinite(metric):
            raise FloatingPointError(
                f"The loss or its gradient is NaN or infinite at step {step}, so training stopped "
                "before it. Lower `learning_rate`, and check what the circuit returns."
            )
