"""Train models from encoded samples.

The supervised estimators and the search call `train_circuit`. The QGAN has another step function,
and calls `train_models`.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from .._core.storage.store import ResumePoint
from .._core.types import ValueAndGradient
from ..hardware import Execution
from ..hardware.execution import BackendIdentity
from ..simulator.tracing import cache_trace_validation, call_user_code
from ..symmetry import Symmetry
from ..symmetry.orbits import Orbits
from .circuits import Trainable
from .config import TrainingConfig
from .heads import Head
from .invariance import Invariance, OutputPenaltyTerm
from .loop import StepFunction, StepRecord, TrainingRun, run_steps
from .models import Inputs, Model, SimulatorModel
from .objective import (
    HeadRidge,
    LossTerm,
    Regularizer,
    Term,
    TrainState,
    apply_optimizer_step,
    combine_terms,
    resolve_batch_size,
)
from .resume import FitProgress, select_progress
from .shot_noise import ShotNoise
from .stopping import EarlyStopping

type OpenCheckpoint = Callable[[Callable[[], BackendIdentity]], AbstractContextManager[ResumePoint]]
"""Opens a fit's checkpoint, given a function that identifies the backend."""

_WEIGHTS_STREAM = 0


class Dataset(NamedTuple):
    """Encoded samples, and one row of targets for each model to train on them."""

    inputs: Inputs
    targets: np.ndarray
    invariance: Invariance | None = None  # The feature group that encoded `inputs`, if any.
    penalty_orbits: Orbits | None = None  # For an output penalty. Includes unlabelled samples.
    sample_weights: np.ndarray | None = None  # A factor on the loss of each sample.


class StoppingRule(NamedTuple):
    """The validation samples and the thresholds of early stopping."""

    data: Dataset
    n_iter_no_change: float
    tol: float


@dataclass(frozen=True, kw_only=True)
class FitHooks:
    """The callbacks, checkpoint and progress bar of a fit. None of them changes a step's result.

    Attributes:
        open_checkpoint: Opens the checkpoint. The default stores nothing.
        is_warm_start: Whether the runs continue an earlier fit.
        callback: Called with a model's index and its run after each step. A true result ends that
            run.
        on_best_run: Called with each model's index and its best run when the fit ends. It is also
            called if the fit is interrupted, provided that a step was completed.
        progress: Whether to show a progress bar. None shows one on long runs.
        label: The label of the progress bar.
    """

    open_checkpoint: OpenCheckpoint = lambda describe_backend: nullcontext(ResumePoint())
    is_warm_start: bool = False
    callback: Callable[[int, TrainingRun], bool | None] | None = None
    on_best_run: Callable[[int, TrainingRun], None] = lambda model_index, run: None
    progress: bool | None = False
    label: str = "fit"


@dataclass(frozen=True)
class FitResult:
    """The best run of each model, and the circuit on the device that trained them."""

    runs: tuple[TrainingRun, ...]
    model: Model


@cache_trace_validation()
def train_circuit(
    circuit: Trainable,
    head: Head,
    config: TrainingConfig,
    data: Dataset,
    *,
    initial_runs: Sequence[Sequence[TrainingRun]],
    steps: int,
    generators: Sequence[Symmetry] = (),
    stopping_rule: StoppingRule | None = None,
    execution: Execution | None = None,
    hooks: FitHooks | None = None,
) -> FitResult:
    """Train a circuit and a head for each row of targets, on their loss plus the regularisers.

    Args:
        circuit: The circuit to train.
        head: Maps its outputs to decisions, and these to a loss.
        config: The optimiser, the batch size and the strengths of the regularisers.
        data: The encoded samples, their targets, and any feature group.
        initial_runs: For each row of targets, one run for each initialisation. All are trained,
            and the best is returned.
        steps: The number of steps to add to each run.
        generators: The symmetries S of the penalty (Eq. 13 of the symmetry paper). At strength 0
            the penalty is only recorded.
        stopping_rule: Enables early stopping. The validation loss then selects the state of each
            run, and the best run.
        execution: The device and the shots. The default is the exact simulator.
        hooks: Callbacks, a checkpoint and a progress bar.
    """
    if execution is None:
        execution = Execution()
    if hooks is None:
        hooks = FitHooks()
    if data.invariance is None:
        model = circuit.create_model(execution)
    else:
        model = data.invariance.create_model(circuit, execution)
    regularizers = _create_regularizers(circuit, config, generators)
    shot_noise = create_shot_noise(circuit, config, model.shots)
    compiled_circuit = circuit.compile_for_inputs(data.inputs, execution)

    step_functions = [
        _build_step_function(
            model,
            head,
            config,
            data,
            targets=model_targets,
            regularizers=regularizers,
            shot_noise=shot_noise,
            compiled_circuit=compiled_circuit,
            has_callback=hooks.callback is not None,
        )
        for model_targets in data.targets
    ]

    early_stopping = None
    if stopping_rule is not None:
        early_stopping = EarlyStopping(
            model=model,
            head=head,
            inputs=stopping_rule.data.inputs,
            targets=stopping_rule.data.targets,
            sample_weights=stopping_rule.data.sample_weights,
            batch_size=resolve_batch_size(config.batch_size, len(data.inputs)),
            n_iter_no_change=stopping_rule.n_iter_no_change,
            tol=stopping_rule.tol,
            shot_noise=shot_noise,
        )

    # The device identity comes from a recorded circuit, for which any non-zero angles serve.
    placeholder_weights = np.full(circuit.n_weights, 0.5)
    with execution.apply_fidelity_limit():
        best_runs = train_models(
            step_functions,
            initial_runs,
            steps=steps,
            score_run=partial(_compute_final_objective, strength=config.strength),
            describe_backend=partial(model.describe_backend, placeholder_weights, data.inputs),
            hooks=hooks,
            early_stopping=early_stopping,
        )
    return FitResult(best_runs, model)


def train_models(
    step_functions: Sequence[StepFunction],
    initial_runs: Sequence[Sequence[TrainingRun]],
    *,
    steps: int,
    score_run: Callable[[TrainingRun], float],
    describe_backend: Callable[[], BackendIdentity],
    hooks: FitHooks,
    early_stopping: EarlyStopping | None = None,
) -> tuple[TrainingRun, ...]:
    """Advance every run of every model, and return the best run of each model.

    Args:
        step_functions: The step function of each model.
        initial_runs: The runs of each model. A checkpoint may replace them by later ones.
        steps: The number of steps to add to each run.
        score_run: Scores a run. The lowest score is the best.
        describe_backend: Identifies the device for the checkpoint.
        hooks: Callbacks, the checkpoint and a progress bar.
        early_stopping: Ends a run whose validation loss has stopped decreasing.
    """
    initial_state = FitProgress(
        runs=[list(model_runs) for model_runs in initial_runs],
        inherited_steps=[len(model_runs[0].records) for model_runs in initial_runs],
    )
    with hooks.open_checkpoint(describe_backend) as resume_point:
        fit_state = select_progress(
            resume_point.state, initial_state, steps, is_warm_start=hooks.is_warm_start
        )
        save_checkpoint = None
        if resume_point.save is not None:
            save_checkpoint = partial(resume_point.save, fit_state)
        try:
            if fit_state.finished_steps != steps:
                fit_state.finished_steps = None
                for model_index, take_step in enumerate(step_functions):
                    _train_model(
                        model_index,
                        take_step,
                        fit_state,
                        steps=steps,
                        hooks=hooks,
                        early_stopping=early_stopping,
                        save_checkpoint=save_checkpoint,
                    )
                fit_state.finished_steps = steps
                if save_checkpoint is not None:
                    save_checkpoint()
        finally:
            # An interrupted fit also reports its best runs, if it has completed a step.
            if fit_state.finished_steps is not None or any(fit_state.count_new_steps()):
                best_runs = tuple(_select_best_run(runs, score_run) for runs in fit_state.runs)
                for model_index, best_run in enumerate(best_runs):
                    hooks.on_best_run(model_index, best_run)
    return best_runs


def create_shot_noise(
    circuit: Trainable, config: TrainingConfig, shots: int | None
) -> ShotNoise | None:
    """Return the noise that raises the outputs' variance to that of `config.target_shots`.

    Args:
        circuit: The circuit.
        config: The training settings.
        shots: The shots with which the outputs are measured, or None if they are exact.

    Returns:
        None if there is no target, or if the outputs already have that much noise.
    """
    target_shots = config.target_shots
    if target_shots is None:
        return None
    if not shots:
        return ShotNoise(circuit.shot_statistics, target_shots)
    if shots <= target_shots:
        return None
    missing_variance = 1 / target_shots - 1 / shots  # In units of the variance of one shot.
    return ShotNoise(circuit.shot_statistics, 1 / missing_variance)


def create_random_runs(
    n_weights: int, head: Head, config: TrainingConfig, seed: int, run_count: int
) -> list[TrainingRun]:
    """Return runs that start from different random weights and draw the same batches.

    Args:
        n_weights: The number of weights of the circuit.
        head: The head, which supplies its initial parameters.
        config: The distribution of the weights, and the optimiser.
        seed: Seeds the weights and the batches.
        run_count: The number of runs.
    """
    runs = []
    for run_index in range(run_count):
        rng = np.random.default_rng([seed, _WEIGHTS_STREAM, run_index])
        weights = config.draw_weights(rng, n_weights)
        head_params = head.create_parameters()
        state = TrainState.create_initial(weights, head_params, config.optimizer, seed)
        runs.append(TrainingRun(state))
    return runs


def _create_regularizers(
    circuit: Trainable, config: TrainingConfig, generators: Sequence[Symmetry]
) -> list[Regularizer]:
    regularizers = []
    if generators:
        regularizers.append(circuit.create_penalty(generators, config))
    if config.identity_pull:
        regularizers.append(circuit.create_identity_pull(config.identity_pull))
    if config.weight_decay:
        regularizers.append(Regularizer("decay", config.weight_decay, _evaluate_weight_decay))
    return regularizers


def _evaluate_weight_decay(weights: np.ndarray, step: int, with_gradient: bool) -> ValueAndGradient:
    return weights @ weights / 2, weights


def _build_step_function(
    model: Model,
    head: Head,
    config: TrainingConfig,
    data: Dataset,
    *,
    targets: np.ndarray,
    regularizers: Sequence[Regularizer],
    shot_noise: ShotNoise | None,
    compiled_circuit: tuple[SimulatorModel, np.ndarray] | None,
    has_callback: bool,
) -> StepFunction:
    """Return the function that takes one optimiser step on the objective for `targets`.

    Args:
        model: The circuit on its device.
        head: Maps its outputs to a loss.
        config: The optimiser, the batch size and the strength of any output penalty.
        data: The training samples.
        targets: One row of `data.targets`.
        regularizers: The terms that depend only on the weights.
        shot_noise: The noise to add to the outputs, if any.
        compiled_circuit: A faster equivalent of `model` and the states that it takes, if any.
        has_callback: Whether user code runs between steps.
    """
    create_loss_term = partial(
        LossTerm,
        head=head,
        targets=targets,
        batch_size=config.batch_size,
        use_spsa=config.optimizer.name == "spsa",
        sample_weights=data.sample_weights,
        shot_noise=shot_noise,
        n_noise_pairs=config.n_noise_pairs,
    )
    loss_term = create_loss_term(model=model, inputs=data.inputs)
    extra_terms: list[Term] = []
    if data.penalty_orbits is not None:
        extra_terms.append(OutputPenaltyTerm(loss_term, data.penalty_orbits, config.strength))
    if config.head_ridge:
        extra_terms.append(HeadRidge(head, config.head_ridge / len(targets)))
    terms = combine_terms(loss_term, regularizers) + extra_terms
    if compiled_circuit is None:
        return partial(apply_optimizer_step, terms, head, config.optimizer)

    compiled_model, states = compiled_circuit
    compiled_loss_term = create_loss_term(model=compiled_model, inputs=states)
    compiled_terms = combine_terms(compiled_loss_term, regularizers) + extra_terms

    def take_step(state: TrainState) -> tuple[TrainState, StepRecord]:
        # During a fit, only a callback can change the variables that a user's circuit reads.
        if not has_callback or compiled_model.is_current():
            return apply_optimizer_step(compiled_terms, head, config.optimizer, state)
        return apply_optimizer_step(terms, head, config.optimizer, state)

    return take_step


def _train_model(
    model_index: int,
    take_step: StepFunction,
    progress: FitProgress,
    *,
    steps: int,
    hooks: FitHooks,
    early_stopping: EarlyStopping | None,
    save_checkpoint: Callable[[], None] | None,
) -> None:
    """Advance each run of one model in place, until this fit has added `steps` steps to it.

    Args:
        model_index: The index of the model in `progress`.
        take_step: The model's step function.
        progress: The runs of all models.
        steps: The number of steps to add, including those that a checkpoint restored.
        hooks: The callback and the progress bar.
        early_stopping: Ends a run whose validation loss has stopped decreasing.
        save_checkpoint: Stores `progress`, if there is a checkpoint.
    """
    step_callback = _build_step_callback(model_index, hooks, early_stopping)
    inherited_steps = progress.inherited_steps[model_index]
    for run in progress.runs[model_index]:
        if early_stopping is not None:
            early_stopping.repeat_interrupted_validation(model_index, run, inherited_steps)
            if early_stopping.has_converged(run):
                continue
        remaining_steps = inherited_steps + steps - len(run.records)
        run_steps(
            take_step,
            run,
            final_step=run.state.step + remaining_steps,
            callback=step_callback,
            save=save_checkpoint,
            progress=hooks.progress,
            label=hooks.label,
        )


def _build_step_callback(
    model_index: int, hooks: FitHooks, early_stopping: EarlyStopping | None
) -> Callable[[TrainingRun], bool | None] | None:
    """Combine `hooks.callback` and `early_stopping` into one callback, which is true to stop."""
    user_callback = None
    if hooks.callback is not None:
        user_callback = partial(call_user_code, hooks.callback, model_index)
    if early_stopping is None:
        return user_callback

    def should_stop(run: TrainingRun) -> bool:
        has_converged = early_stopping.validate_if_due(model_index, run)
        # The user's callback receives the latest state, and not the best one so far.
        if user_callback is not None and user_callback(replace(run, best_state=None)):
            return True
        return has_converged

    return should_stop


def _select_best_run(
    runs: Sequence[TrainingRun], score_run: Callable[[TrainingRun], float]
) -> TrainingRun:
    if len(runs) == 1:  # Scoring a QGAN's run is slow.
        return runs[0]
    return min(runs, key=score_run)


def _compute_final_objective(run: TrainingRun, strength: float) -> float:
    """Return the mean of the loss plus `strength` times the penalty, over the last tenth of `run`.

    All initialisations draw the same batches, so this compares them fairly and runs no circuit.
    For a run with early stopping, the result is its lowest validation loss.
    """
    if run.validation_losses:
        return min(run.validation_losses)
    if not run.records:
        return np.inf
    window_size = len(run.records) // 10 + 1
    final_records = np.array(run.records[-window_size:], dtype=float)  # None becomes NaN.
    losses, penalties = final_records.T
    weighted_terms = np.column_stack([losses, strength * penalties])
    return float(np.nansum(weighted_terms) / len(final_records))
