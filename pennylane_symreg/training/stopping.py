"""Early stopping, by the loss on validation samples."""

from dataclasses import dataclass
from math import ceil

import numpy as np

from .heads import Head
from .loop import TrainingRun
from .losses import compute_mean_loss
from .models import Inputs, Model
from .shot_noise import ShotNoise

_MIN_VALIDATION_INTERVAL = 10


@dataclass(frozen=True, kw_only=True)
class EarlyStopping:
    """Records the validation losses and the best state of a run, and detects when to stop it.

    Attributes:
        model: Maps weights and inputs to the circuit's outputs.
        head: Maps the outputs to a loss.
        inputs: The encoded validation samples.
        targets: Their targets, with one row for each model.
        sample_weights: A factor on the loss of each sample, or None.
        batch_size: The number of samples in a training step.
        n_iter_no_change: Stop after this many consecutive validations without improvement.
        tol: The decrease of the loss that an improvement must exceed.
        shot_noise: The noise to add to the outputs, if any.
    """

    model: Model
    head: Head
    inputs: Inputs
    targets: np.ndarray
    sample_weights: np.ndarray | None
    batch_size: int
    n_iter_no_change: float
    tol: float
    shot_noise: ShotNoise | None

    def validate_if_due(self, model_index: int, run: TrainingRun) -> bool:
        """Record the validation loss of `run` if one is due, and return whether to stop.

        Args:
            model_index: The row of `targets` that `run` trains on.
            run: The run, which is updated in place.
        """
        if len(run.records) % self._validation_interval:
            return False
        state = run.state
        outputs = self.model(state.weights, self.inputs)
        if self.shot_noise is not None:
            outputs = self.shot_noise.add_fixed_noise(outputs)
        decisions = self.head.compute_decisions(state.head_params, outputs)
        loss, _ = compute_mean_loss(
            self.head.loss_function, decisions, self.targets[model_index], self.sample_weights
        )
        if loss < min(run.validation_losses, default=np.inf):
            run.best_state = state
        run.validation_losses.append(float(loss))
        return self.has_converged(run)

    def repeat_interrupted_validation(
        self, model_index: int, run: TrainingRun, inherited_steps: int
    ) -> None:
        """Record the last validation loss of a resumed run, if a failure interrupted it.

        Args:
            model_index: The row of `targets` that `run` trains on.
            run: The run, which is updated in place.
            inherited_steps: The number of its steps that came before a warm start.
        """
        interval = self._validation_interval
        expected_count = len(run.records) // interval - inherited_steps // interval
        if len(run.validation_losses) < expected_count:
            self.validate_if_due(model_index, run)

    def has_converged(self, run: TrainingRun) -> bool:
        """Return whether the last `n_iter_no_change` validations of `run` all failed to improve."""
        validation_losses = run.validation_losses
        if len(validation_losses) <= self.n_iter_no_change:
            return False
        previous_minima = np.minimum.accumulate(validation_losses)[:-1]
        is_improvement = np.array(validation_losses[1:]) < previous_minima - self.tol
        return not is_improvement[-int(self.n_iter_no_change) :].any()

    @property
    def _validation_interval(self) -> int:
        """The steps between validations, which process at least as many samples as a validation."""
        return max(_MIN_VALIDATION_INTERVAL, ceil(len(self.inputs) / self.batch_size))
