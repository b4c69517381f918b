"""Train and score one candidate QCNN. This is the work that the worker processes run."""

from collections import deque
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from .._core.storage import compute_fingerprint
from .._core.storage.store import CheckpointStore, ResumePoint
from ..circuits import Encoding
from ..circuits.qcnn import QCNNLayout, build_qcnn_layout
from ..errors import BudgetExceededError
from ..hardware import Execution
from ..hardware.dispatch import is_device_or_disk_error
from ..hardware.journal import cache_job_results
from ..symmetry import Symmetry
from ..training.circuits import BuiltinTrainable
from ..training.config import TrainingConfig
from ..training.fit import Dataset, FitHooks, create_shot_noise, train_circuit
from ..training.loop import TrainingRun
from ..training.models import Inputs, Model
from ..training.objective import TrainState, tile_samples
from .architecture_space import Architecture, ArchitectureSpace
from .scoring import CandidateScorer, Scores
from .trials import Job, TrainStates, Trial

# A new rotation starts close to the identity, so it barely changes the inherited circuit.
_NEW_ANGLE_STD = 0.1
_AVERAGED_FRACTION = 0.25  # Of a model's steps, counted back from the last.


@dataclass(frozen=True, eq=False, kw_only=True)
class QCNNProblem:
    """The `Problem` of a QCNN search: the data and the settings that all candidates share."""

    space: ArchitectureSpace
    wiring: Mapping[str, Any]  # The arguments of `qcnn_qnode` that the candidates do not choose.
    encoding: Encoding
    training_data: Dataset
    validation_inputs: Inputs  # In random order.
    scorer: CandidateScorer
    initial_config: TrainingConfig  # For training from random weights.
    # For training from a parent's weights, which are near a minimum and so need a lower rate.
    inherited_config: TrainingConfig
    refit_config: TrainingConfig  # For the further training of a finalist.
    has_offset: bool  # Whether the head has an offset.
    generators: tuple[Symmetry, ...]  # The S of the penalty.
    execution: Execution
    store: CheckpointStore | None = None  # Stores each job's progress until its round is saved.

    def build_layout(self, architecture: Architecture) -> QCNNLayout:
        """Return the QCNN of `architecture`."""
        arguments = {**self.wiring, **self.space.get_qcnn_arguments(architecture)}
        return build_qcnn_layout(n_wires=self.encoding.n_wires, **arguments)

    def run_job(self, job: Job) -> tuple[Trial, TrainStates]:
        """Train the candidate of `job`, and return its trial and the final states.

        A candidate's failure is returned as a trial. Budget, memory, device and disk errors concern
        the whole search, so they are raised.
        """
        if self.store is None:
            return self._train_candidate(job, store=None)
        store = self.store.get_child(_compute_job_key(job))

        def train_candidate() -> tuple[Trial, TrainStates]:
            with cache_job_results(store.get_child("results")):
                return self._train_candidate(job, store)

        def is_successful(result: tuple[Trial, TrainStates]) -> bool:
            trial, _ = result
            return trial.status != "failed"

        return store.get_or_compute("done", train_candidate, is_final=is_successful)

    def _train_candidate(
        self, job: Job, store: CheckpointStore | None
    ) -> tuple[Trial, TrainStates]:
        model_count = len(self.training_data.targets)
        steps = job.steps * job.n_init * model_count
        try:
            with np.errstate(all="ignore"):  # A diverging candidate is reported by its NaN.
                result = _CandidateTrainer(self, job, store).train_best_initialization()
        except BudgetExceededError, MemoryError:
            raise
        except Exception as error:
            if is_device_or_disk_error(error):
                raise
            reason = f"{type(error).__name__}: {error}"
            return Trial(job.candidate, "failed", steps, reason=reason), ()
        params = tuple(
            (tuple(state.weights.tolist()), tuple(state.head_params.tolist()))
            for state in result.scored_states
        )
        trial = Trial(
            job.candidate,
            job.status,
            steps,
            loss=result.scores.loss,
            accuracy=result.scores.accuracy,
            score=result.scores.score,
            params=params,
            n_parameters=result.n_parameters,
        )
        return trial, result.last_states


def _compute_job_key(job: Job) -> str:
    """Return the name of a job's store. A candidate with a fixed wiring counts as its block."""
    if job.candidate.wiring is None:
        job = job._replace(candidate=job.candidate.blocks[0])
        if job.parent is not None:
            parent = job.parent._replace(candidate=job.parent.candidate.blocks[0])
            job = job._replace(parent=parent)
    return compute_fingerprint(tuple(job))[:16]


class _InitializationResult(NamedTuple):
    """The result of training all of a candidate's models from one set of initial weights."""

    scores: Scores
    n_parameters: int
    scored_states: TrainStates  # With averaged weights, if the job asks for them.
    last_states: TrainStates


class _CandidateTrainer:
    """Runs one `job` of a `problem`, and saves its progress in `store` unless that is None."""

    def __init__(self, problem: QCNNProblem, job: Job, store: CheckpointStore | None) -> None:
        self._problem = problem
        self._job = job
        self._store = store
        self._rng = np.random.default_rng(job.seed)
        self._fit_indices = count()
        self._layout = problem.build_layout(job.candidate)
        self._circuit = BuiltinTrainable(self._layout.build_circuit(problem.encoding))

        self._data = problem.training_data
        if isinstance(self._data.inputs, np.memmap):  # In a worker. Indexing a memmap is slow.
            self._data = self._data._replace(inputs=np.asarray(self._data.inputs))
        self._validation_inputs = problem.validation_inputs
        if problem.scorer.sklearn_scorer is None and job.n_validation_samples is not None:
            # A user's scorer may need every class, so it gets all samples.
            self._validation_inputs = self._validation_inputs[: job.n_validation_samples]

        if job.parent is None:
            self._config = problem.initial_config
        elif job.status == "refitted":
            self._config = problem.refit_config
        else:
            self._config = problem.inherited_config
        description = self._circuit.description
        self._head = self._config.create_head(
            description.outputs,
            problem.scorer.target_encoder.n_decisions,
            has_offset=problem.has_offset,
        )

        attempt_count = 0
        if store is not None:  # A resumed job must not repeat the shot noise of its earlier steps.
            attempt_count = store.get_or_compute("attempts", lambda: 0)
            store.put("attempts", attempt_count + 1)
        shot_seed = job.seed + (attempt_count << 64)
        self._execution = replace(problem.execution, seed=shot_seed)
        shots = self._execution.resolve_for_circuit(description).shots
        self._shot_noise = create_shot_noise(self._circuit, self._config, shots)

    def train_best_initialization(self) -> _InitializationResult:
        """Train each initialisation, and return the one with the lowest validation loss."""
        parents = [self._job.parent] + [None] * (self._job.n_init - 1)
        results = map(self._train_initialization, parents)
        return min(results, key=lambda result: result.scores.loss)

    def _train_initialization(self, parent: Trial | None) -> _InitializationResult:
        model_count = len(self._data.targets)
        initial_states = list(self._job.states)
        if not initial_states:
            for model_index in range(model_count):
                initial_states.append(self._create_initial_state(parent, model_index))
        results = map(self._train_model, initial_states, self._data.targets, strict=True)
        scored_states, last_states, models = zip(*results, strict=True)

        columns = [self._compute_decisions(state, models[0]) for state in scored_states]
        decisions = columns[0]
        if model_count > 1:
            decisions = np.stack(columns, axis=1)
        scores = self._problem.scorer.compute_scores(self._head.loss_function, decisions)
        n_parameters = model_count * (self._circuit.n_weights + self._head.n_parameters)
        return _InitializationResult(scores, n_parameters, scored_states, last_states)

    def _create_initial_state(self, parent: Trial | None, model_index: int) -> TrainState:
        head_params = self._head.create_parameters()
        if parent is None:
            weights = self._config.draw_weights(self._rng, self._circuit.n_weights)
        else:
            parent_layout = self._problem.build_layout(parent.candidate)
            parent_weights, parent_head_params = parent.params[model_index]
            weights = inherit_weights(self._layout, parent_layout, parent_weights, self._rng)
            if parent_layout.readout == self._layout.readout:
                head_params = np.array(parent_head_params)
        return TrainState.create_initial(
            weights, head_params, self._config.optimizer, self._job.batch_seed
        )

    def _train_model(
        self, initial_state: TrainState, targets: np.ndarray
    ) -> tuple[TrainState, TrainState, Model]:
        """Train one model from `initial_state` on `targets`.

        Returns:
            The state to score, the final state, and the model that evaluates the circuit.
        """
        job = self._job
        window_size = 1
        if job.average:
            window_size = ceil((initial_state.step + job.steps) * _AVERAGED_FRACTION)
        window: deque[np.ndarray] = deque(maxlen=window_size)

        def record_parameters(model_index: int, run: TrainingRun) -> None:
            window.append(np.concatenate((run.state.weights, run.state.head_params)))

        hooks = FitHooks(callback=record_parameters)
        if self._store is not None:
            key = str(next(self._fit_indices))
            hooks = replace(hooks, open_checkpoint=partial(_resume_fit, self._store, key, window))
        result = train_circuit(
            self._circuit,
            self._head,
            self._config,
            self._data._replace(targets=targets[None]),
            initial_runs=[[TrainingRun(initial_state)]],
            steps=job.steps,
            generators=self._problem.generators,
            execution=self._execution,
            hooks=hooks,
        )

        last_state = result.runs[0].state
        mean_parameters = np.mean(window, axis=0)
        weights, head_params = np.split(mean_parameters, [self._circuit.n_weights])
        # A head that needs a ridge is too large to refit by L-BFGS without one.
        if job.status == "refitted" and self._head.is_trained and not self._config.head_ridge:
            outputs = result.model(weights, self._data.inputs)
            head_params = self._calibrate_head(head_params, outputs, targets)
        scored_state = last_state._replace(weights=weights, head_params=head_params)
        return scored_state, last_state, result.model

    def _calibrate_head(
        self, head_params: np.ndarray, outputs: np.ndarray, targets: np.ndarray
    ) -> np.ndarray:
        sample_weights = self._data.sample_weights
        if self._shot_noise is not None:  # It returns two noisy copies of the outputs.
            rng = np.random.default_rng(self._job.batch_seed)
            outputs, _ = self._shot_noise.perturb(outputs, rng)
            targets = tile_samples(targets, 2)
            sample_weights = tile_samples(sample_weights, 2)
        return self._head.calibrate(head_params, outputs, targets, sample_weights)

    def _compute_decisions(self, state: TrainState, model: Model) -> np.ndarray:
        outputs = model(state.weights, self._validation_inputs)
        if self._shot_noise is not None:
            outputs = self._shot_noise.add_fixed_noise(outputs)
        return self._head.compute_decisions(state.head_params, outputs)


@contextmanager
def _resume_fit(
    store: CheckpointStore, key: str, window: deque[np.ndarray], describe_backend: object
) -> Iterator[ResumePoint]:
    """Yield the resume point of one model's fit.

    Args:
        store: The store of the job.
        key: The key of this fit's progress in `store`.
        window: The parameters to average. It is restored and saved with the progress.
        describe_backend: Unused, since the search's checkpoint identifies the backend.
    """

    def save_progress(progress: object) -> None:
        store.put(key, (progress, np.array(window)))

    progress = None
    if key in store:
        progress, stored_window = store.get(key)
        window.extend(stored_window)
    yield ResumePoint(progress, save_progress)


def inherit_weights(
    layout: QCNNLayout,
    parent_layout: QCNNLayout,
    parent_weights: tuple[float, ...],
    rng: np.random.Generator,
) -> np.ndarray:
    """Return initial weights that copy the parent's wherever both have the same gate.

    Args:
        layout: The circuit to initialise.
        parent_layout: The parent's circuit. A gate matches if its position, type and wires do.
        parent_weights: The parent's trained weights.
        rng: Draws a small angle for each new convolution weight. New pooling weights are 0.
    """
    parent_weights_by_key = {
        key: parent_weights[index] for key, index in _iterate_weight_keys(parent_layout)
    }
    # The pooling weights follow all convolution weights.
    pooling_offsets = [
        placement.first_weight for placement in layout.placements if placement.kind == "pool"
    ]
    convolution_weight_count = min(pooling_offsets, default=layout.n_weights)
    weights = np.zeros(layout.n_weights)
    weights[:convolution_weight_count] = rng.normal(0, _NEW_ANGLE_STD, convolution_weight_count)
    for key, index in _iterate_weight_keys(layout):
        if key in parent_weights_by_key:
            weights[index] = parent_weights_by_key[key]
    return weights


def _iterate_weight_keys(layout: QCNNLayout) -> Iterator[tuple[Hashable, int]]:
    """Yield, for each angle, a key that is comparable across layouts, and its weight index."""
    for kind, layer, unit, pair, first_weight in layout.placements:
        for gate_position, gate in enumerate(unit.gates):
            for angle_index, weight_offset in enumerate(gate.weights):
                key = (kind, layer, pair, gate_position, gate.name, gate.wires, angle_index)
                yield key, first_weight + weight_offset
