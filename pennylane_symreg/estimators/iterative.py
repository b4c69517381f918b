"""The base class of iterative estimators: histories, callbacks, warm starts and checkpoints."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from .._core.storage.store import ResumePoint, RunIdentity, StoredRun, open_store
from .._core.validation import MAX_INITIALIZATIONS, validate_integer
from ..cost.planning import isolate_for_plan
from ..hardware import Execution, get_device_name
from ..hardware.execution import BackendIdentity
from ..training.fit import FitHooks
from ..training.loop import TrainingRun
from ..training.resume import open_checkpoint
from .base import Estimator

type Callback = Callable[[Any, int], bool | None]


@dataclass(kw_only=True)
class FitContext:
    """The state of one call of `fit`."""

    seed: int
    steps: int
    n_init: int
    execution: Execution
    is_warm_start: bool  # Whether it continues the fitted model.
    stored_run: StoredRun  # The run in the checkpoint.
    has_set_weights: bool = False


@dataclass(kw_only=True, eq=False, repr=False)
class IterativeEstimator(Estimator):
    """The base of the supervised models and the QGAN."""

    _record_fields: ClassVar[tuple[str, ...]]  # The name of each entry of a step's record.

    normalize: bool | None = None
    track_penalty: bool = False
    callbacks: Callback | Sequence[Callback] | None = None

    @property
    def history_(self) -> dict[str, np.ndarray]:
        """Each step's `"loss"` on its batch and unweighted `"penalty"`, before its update.

        A QGAN also has `"discriminator_loss"`. The penalty is left out if no step computed it, and
        is NaN at any step that did not. Early stopping adds the `"validation_loss"` of each check.
        """
        if not hasattr(self, "run_"):
            raise AttributeError(
                "A model has a `history_` after `fit`. If it is split into `estimators_`, each of "
                "those has its own."
            )
        records = np.array(self.run_.records, dtype=float).reshape(-1, len(self._record_fields))
        history = dict(zip(self._record_fields, records.T, strict=True))
        if np.isnan(history["penalty"]).all():
            del history["penalty"]
        if self.run_.validation_losses:
            history["validation_loss"] = np.array(self.run_.validation_losses)
        return history

    def _get_members(self) -> list[Self]:
        """Return the estimators that hold weights: this one, or one for each class."""
        return getattr(self, "estimators_", [self])

    def _set_weights(self, run: TrainingRun) -> None:
        """Set the fitted weights from the end of `run`."""
        self.run_ = run

    @contextmanager
    def _begin_fit_transaction(self, *, is_partial_fit: bool = False) -> Iterator[FitContext]:
        """Yield the context of a fit, and restore the model if it fails before completing a step.

        A warm start, or with `is_partial_fit` any call after the first, keeps the fitted
        attributes. Otherwise they are deleted.
        """
        isolate_for_plan(self)
        steps = validate_integer(self._get_setting("steps"), "steps", minimum=0)
        n_init = validate_integer(self._get_setting("n_init"), "n_init", limit=MAX_INITIALIZATIONS)
        original_attributes = dict(vars(self))
        fitted_names = list(self._get_fitted_attributes())
        is_warm_start = bool(fitted_names) and bool(self.warm_start or is_partial_fit)
        stored_run = self._read_stored_run()
        seed = self._select_fit_seed(stored_run, is_warm_start=is_warm_start)

        shot_seed = seed
        if is_warm_start:  # It must not repeat the shot noise of the earlier steps.
            completed_steps = sum(len(member.run_.records) for member in self._get_members())
            shot_seed += completed_steps << 64
        else:
            for name in fitted_names:
                delattr(self, name)
        context = FitContext(
            seed=seed,
            steps=steps,
            n_init=n_init,
            execution=replace(self._execution, seed=shot_seed),
            is_warm_start=is_warm_start,
            stored_run=stored_run,
        )
        try:
            yield context
        except BaseException:
            if not context.has_set_weights:
                self.__dict__.clear()
                self.__dict__.update(original_attributes)
            raise

    def _create_hooks(
        self,
        context: FitContext,
        kind: str,
        data: object,
        get_settings: Callable[[], Mapping[str, object]],
    ) -> FitHooks:
        """Connect a fit to this model, its callbacks and its checkpoint.

        Args:
            context: The current fit.
            kind: The kind of run, for the checkpoint.
            data: The inputs that identify the run.
            get_settings: Returns the other settings that identify it. It is called only if there
                is a checkpoint.
        """
        members = self._get_members()
        callbacks = self._validate_callbacks()

        def publish_weights(index: int, run: TrainingRun) -> None:
            context.has_set_weights = True
            members[index]._set_weights(run)

        def run_callbacks(index: int, run: TrainingRun) -> bool:
            publish_weights(index, run)
            stop_requests = [callback(members[index], len(run.records)) for callback in callbacks]
            return any(stop_requests)

        def open_fit_checkpoint(
            describe_backend: Callable[[], BackendIdentity],
        ) -> AbstractContextManager[ResumePoint]:
            store = open_store(self.checkpoint)
            if store is None:
                return nullcontext(ResumePoint())
            settings = {
                "n_init": context.n_init,
                "random_state": self._get_fixed_seed(),
                "shots": self.shots,
                "device": None,  # Without shots, the backend alone tells devices apart.
                **get_settings(),
                "backend": describe_backend(),
            }
            if self.shots is not None:
                settings["device"] = get_device_name(self.device)
            return open_checkpoint(store, RunIdentity(kind, data, settings, context.seed))

        step_callback = None
        if callbacks:
            step_callback = run_callbacks
        return FitHooks(
            open_checkpoint=open_fit_checkpoint,
            is_warm_start=context.is_warm_start,
            callback=step_callback,
            on_best_run=publish_weights,
            progress=self.progress,
            label=type(self).__name__,
        )

    def _validate_callbacks(self) -> list[Callback]:
        """Return `callbacks` as a list of callables."""
        if self.callbacks is None:
            return []
        callbacks: list[Any] = [self.callbacks]
        if isinstance(self.callbacks, list | tuple):
            callbacks = list(self.callbacks)
        if not all(map(callable, callbacks)):
            raise TypeError(
                f"`callbacks` is {self.callbacks!r}. Pass a list of functions `(model, step)`."
            )
        return callbacks
