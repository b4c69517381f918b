"""The objective as a list of terms, and one optimiser step on it.

W denotes the trainable unitary of a circuit: its gates after the encoding.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from .._core.storage import storable
from .._core.types import Linearization, ValueAndGradient
from ..simulator import Program
from ..symmetry.orbits import Orbits
from .heads import Head, ScalarHead
from .loop import BatchSampler, StepRecord
from .losses import compute_mean_loss
from .models import Inputs, Model, SimulatorModel
from .optimizers import Optimizer, OptimizerState, linearize_by_spsa
from .shot_noise import ShotNoise

MAX_ELEMENTS_PER_STEP = 8
"""The group elements that a twirl averages for each sample of a step. Prediction uses all."""

# Each use of random numbers has a stream index, which enters the seed of its generator.
_BATCH_STREAM = 1
_ELEMENTS_STREAM = 6
_NOISE_STREAM = 8

# From 7 wires, a product with W costs more than the gates of a shallow circuit.
_MAX_FUSED_WIRES = 6


@storable("TrainState", {"head_params": "head", "optimizer_state": "memory"})
class TrainState(NamedTuple):
    """The values that determine the next training step."""

    weights: np.ndarray  # The circuit's flat weights.
    head_params: np.ndarray
    optimizer_state: OptimizerState  # For the weights, followed by the head's parameters.
    step: int  # The number of completed steps.
    seed: int  # Determines the batch of every step.

    @classmethod
    def create_initial(
        cls, weights: np.ndarray, head_params: np.ndarray, optimizer: Optimizer, seed: int
    ) -> TrainState:
        """Return the state at step 0.

        Args:
            weights: The circuit's flat weights.
            head_params: The head's parameters.
            optimizer: The update rule, which creates its own state.
            seed: Seeds the batches.
        """
        optimizer_state = optimizer.create_state(np.concatenate([weights, head_params]))
        return cls(weights, head_params, optimizer_state, 0, int(seed))


class Accumulator:
    """The gradient and the values to which the terms of one step add.

    Attributes:
        gradient: The gradient for all `n_params` parameters.
        weights_gradient: A view of its first `n_weights` entries, which are for the circuit.
        head_gradient: A view of the other entries, which are for the head.
        values: The value of each term by name, without its strength.
    """

    def __init__(self, n_weights: int, n_params: int) -> None:
        self.gradient = np.zeros(n_params)
        self.weights_gradient = self.gradient[:n_weights]
        self.head_gradient = self.gradient[n_weights:]
        self.values: dict[str, float] = {}


type Term = Callable[[TrainState, Accumulator], None]
"""One summand of the objective. It adds its value and gradient at a state to the accumulator."""


@dataclass(frozen=True)
class Regularizer:
    """The term `strength * f(weights)`.

    Attributes:
        name: The key under which f is recorded.
        strength: The factor on f. At 0, f is only recorded.
        evaluate: Maps the weights, the step and whether a gradient is required to a sequence that
            starts with f and its gradient.
        evaluate_on_basis: A form for `SharedPass`, if f depends only on a small W. It maps W's
            outputs on a basis, a factor and that basis to f and the cotangent of `factor * f`.
        get_basis: Returns the basis that `evaluate_on_basis` requires. None if any basis works.
        program: The W of `evaluate_on_basis`, if it may differ from the model's program.
    """

    name: str
    strength: float
    evaluate: Callable[[np.ndarray, int, bool], Sequence[Any]]
    evaluate_on_basis: Callable[[np.ndarray, float, np.ndarray], ValueAndGradient] | None = None
    get_basis: Callable[[], np.ndarray] | None = None
    program: Program | None = None

    def __call__(self, state: TrainState, accumulator: Accumulator) -> None:
        """Add the value and the gradient at `state` to `accumulator`."""
        with_gradient = bool(self.strength)
        value, gradient, *_ = self.evaluate(state.weights, state.step, with_gradient)
        accumulator.values[self.name] = value
        accumulator.weights_gradient += self.strength * gradient


@dataclass(frozen=True)
class HeadRidge:
    """The ridge penalty of `head` times `strength`, which keeps a large head from overfitting."""

    head: Head
    strength: float

    def __call__(self, state: TrainState, accumulator: Accumulator) -> None:
        """Add the gradient at `state` to `accumulator`."""
        gradient = self.head.compute_ridge_gradient(state.head_params)
        accumulator.head_gradient += self.strength * gradient


class LossTerm:
    """The term that fits the targets: the head's loss on a batch, drawn with replacement.

    Args:
        model: Maps weights and inputs to the circuit's outputs.
        head: Maps the outputs to a loss.
        inputs: The encoded samples.
        targets: The target of each sample.
        batch_size: The samples per step. With None, or with no more samples than this, every step
            uses each sample once.
        use_spsa: Whether to estimate the gradient of `model` by SPSA.
        sample_weights: A factor on the loss of each sample. A random batch is instead drawn with
            probabilities proportional to them, and their mean multiplies its loss.
        shot_noise: The noise to add to the outputs, if any.
        n_noise_pairs: The number of antithetic draws of that noise, for each sample.
    """

    def __init__(
        self,
        model: Model,
        head: Head,
        inputs: Inputs,
        targets: np.ndarray,
        *,
        batch_size: int | None,
        use_spsa: bool,
        sample_weights: np.ndarray | None = None,
        shot_noise: ShotNoise | None = None,
        n_noise_pairs: int = 1,
    ) -> None:
        self.model = model
        self.head = head
        self.inputs = inputs
        self.targets = targets
        self.batch_size = resolve_batch_size(batch_size, len(targets))
        self.is_full_batch = self.batch_size == len(targets)
        self.uses_spsa = use_spsa
        self.batch_weights = sample_weights
        if sample_weights is not None and not self.is_full_batch:
            self.batch_weights = np.full(self.batch_size, sample_weights.mean())
        self._sample_weights = sample_weights
        self._shot_noise = shot_noise
        self._n_noise_pairs = n_noise_pairs
        self._batch_sampler = BatchSampler(_BATCH_STREAM, self._draw_batches)

    def __call__(self, state: TrainState, accumulator: Accumulator) -> None:
        """Add the loss and the gradient at `state` to `accumulator`."""
        batch_indices = self.get_batch_indices(state)
        inputs = self.inputs[batch_indices]
        if isinstance(inputs, Orbits):
            element_count = min(inputs.elements.shape[1], MAX_ELEMENTS_PER_STEP)
            inputs = inputs.draw_elements(element_count, [state.seed, _ELEMENTS_STREAM, state.step])
        outputs, pullback = self.linearize_model(state, inputs)
        cotangent = self.accumulate_loss(state, outputs, batch_indices, accumulator)
        accumulator.weights_gradient += pullback(cotangent)

    def get_batch_indices(self, state: TrainState) -> slice | np.ndarray:
        """Return the indices of the samples for the step that starts at `state`."""
        if self.is_full_batch:
            return slice(None)
        return self._batch_sampler(state.seed, state.step)[0]

    def linearize_model(self, state: TrainState, inputs: Inputs) -> Linearization:
        """Return the outputs for `inputs` at `state` and their pullback, or estimates by SPSA."""
        if self.uses_spsa:
            compute_outputs = partial(self.model, inputs=inputs)
            return linearize_by_spsa(compute_outputs, state.weights, state.seed, state.step)
        return self.model.linearize(state.weights, inputs)

    def accumulate_loss(
        self,
        state: TrainState,
        outputs: np.ndarray,
        batch_indices: slice | np.ndarray,
        accumulator: Accumulator,
    ) -> np.ndarray:
        """Evaluate the loss of a batch, and return its gradient with respect to `outputs`.

        Args:
            state: The state at which `outputs` was computed.
            outputs: The circuit's outputs for the batch.
            batch_indices: The indices of the batch's samples.
            accumulator: Receives the loss and the head's gradient.
        """
        targets = self.targets[batch_indices]
        sample_weights = self.batch_weights
        noise_pullback = None
        if self._shot_noise is not None:
            rng = np.random.default_rng([state.seed, _NOISE_STREAM, state.step])
            n_pairs = self._n_noise_pairs
            outputs, noise_pullback = self._shot_noise.perturb(outputs, rng, n_pairs)
            targets = tile_samples(targets, 2 * n_pairs)
            sample_weights = tile_samples(sample_weights, 2 * n_pairs)
        loss, cotangent = self.head.differentiate_loss(
            state.head_params, outputs, targets, sample_weights, accumulator.head_gradient
        )
        accumulator.values["loss"] = loss
        if noise_pullback is None:
            return cotangent
        return noise_pullback(cotangent)

    def _draw_batches(self, rng: np.random.Generator, n_steps: int) -> list[np.ndarray]:
        probabilities = None
        if self._sample_weights is not None:
            probabilities = self._sample_weights / self._sample_weights.sum()
        return [rng.choice(len(self.targets), (n_steps, self.batch_size), p=probabilities)]


class SharedPass:
    """The loss and some regularisers, from one forward and one backward pass through W.

    W is applied to a basis, which a regulariser may choose, and the samples are expressed in that
    basis. A sample then costs one product with a matrix, whatever the depth of the circuit.

    Args:
        loss_term: The loss.
        model: The model of `loss_term`.
        states: The encoded samples, shape `(n_samples, 2**n_wires)`.
        regularizers: Regularisers that have `evaluate_on_basis`.
    """

    @staticmethod
    def is_supported(model: SimulatorModel, loss_term: LossTerm) -> bool:
        """Return whether `model` is a small unitary circuit, and `loss_term` has cached states."""
        if not model.engine.is_unitary or model.program.n_wires > _MAX_FUSED_WIRES:
            return False
        has_observables = model.diagonals is not None
        has_cached_states = isinstance(loss_term.inputs, np.ndarray)
        return has_observables and has_cached_states and not loss_term.uses_spsa

    def __init__(
        self,
        loss_term: LossTerm,
        model: SimulatorModel,
        states: np.ndarray,
        regularizers: list[Regularizer],
    ) -> None:
        self._loss_term = loss_term
        self._regularizers = regularizers
        dimension = 2**model.program.n_wires
        self._basis = np.eye(dimension)
        self._coordinates = states  # The samples in `_basis`.
        for regularizer in regularizers:
            if regularizer.get_basis is not None:
                self._basis = regularizer.get_basis()
                self._coordinates = states @ self._basis.conj().T
        self._get_basis_batch = cache(
            partial(model.program.create_reusable_batch, states=self._basis)
        )

        assert model.diagonals is not None
        diagonals = np.reshape(model.diagonals, (dimension, -1))
        # Each entry is repeated, for the real and the imaginary part of an amplitude.
        self._diagonals = np.repeat(diagonals, 2, axis=0)
        self._doubled_diagonals = np.ascontiguousarray(2 * self._diagonals.T)

        self._signed_density = None
        if loss_term.is_full_batch and loss_term.head == ScalarHead("linear", is_trained=False):
            self._signed_density = self._compute_signed_density()

    def __call__(self, state: TrainState, accumulator: Accumulator) -> None:
        """Add the loss, the regularisers and their gradient at `state` to `accumulator`."""
        basis_batch = self._get_basis_batch(len(state.weights))
        basis_batch.forward(state.weights)
        basis_outputs = basis_batch.outputs
        cotangent = basis_batch.cotangent

        # A real matrix never mixes real and imaginary parts. Its complex operand is therefore
        # viewed as pairs of floats, which halves the arithmetic. Both branches fill `cotangent`.
        if self._signed_density is not None:
            dtype = self._signed_density.dtype
            self._signed_density.dot(basis_outputs.view(dtype), cotangent.view(dtype))
            real_cotangent = cotangent.view(float)
            real_cotangent *= self._doubled_diagonals
            inner_product = float(np.vdot(real_cotangent, basis_outputs.view(float)))
            accumulator.values["loss"] = 1 + inner_product / 2
        else:
            loss_term = self._loss_term
            batch_indices = loss_term.get_batch_indices(state)
            coordinates = self._coordinates[batch_indices]
            dtype = coordinates.dtype
            final_states = coordinates.dot(basis_outputs.view(dtype)).view(float)
            outputs = np.square(final_states).dot(self._diagonals)
            output_cotangent = loss_term.accumulate_loss(state, outputs, batch_indices, accumulator)
            state_cotangent = final_states * output_cotangent.dot(self._doubled_diagonals)
            coordinates.conj().T.dot(state_cotangent.view(dtype), cotangent.view(dtype))

        for regularizer in self._regularizers:
            assert regularizer.evaluate_on_basis is not None
            value, regularizer_cotangent = regularizer.evaluate_on_basis(
                basis_outputs, regularizer.strength, self._basis
            )
            accumulator.values[regularizer.name] = value
            cotangent += regularizer_cotangent
        accumulator.weights_gradient += basis_batch.backward()

    def _compute_signed_density(self) -> np.ndarray:
        """Return the sum of the samples' density matrices, each times its derivative of the loss.

        The linear loss (Eq. 15) is linear in this matrix, so a step costs the same for any number
        of samples.
        """
        loss_term = self._loss_term
        zero_decisions = 0 * loss_term.targets
        _, loss_gradient = compute_mean_loss(
            loss_term.head.loss_function, zero_decisions, loss_term.targets, loss_term.batch_weights
        )
        return (self._coordinates.conj().T * loss_gradient) @ self._coordinates


def combine_terms(loss_term: LossTerm, regularizers: Sequence[Regularizer]) -> list[Term]:
    """Return `regularizers` and `loss_term` as a list, with a `SharedPass` where that is faster.

    The loss comes last, so that no circuit has been paid for if a regulariser raises.
    """
    model = loss_term.model
    if not isinstance(model, SimulatorModel) or not SharedPass.is_supported(model, loss_term):
        return [*regularizers, loss_term]

    fused_regularizers = []
    separate_regularizers = []
    for regularizer in regularizers:
        has_same_program = regularizer.program in (None, model.program)
        if regularizer.evaluate_on_basis is not None and has_same_program:
            fused_regularizers.append(regularizer)
        else:
            separate_regularizers.append(regularizer)

    is_small_batch = loss_term.batch_size <= 3 * 2**model.program.n_wires
    if is_small_batch and not fused_regularizers:
        return [*regularizers, loss_term]
    fused_term = SharedPass(loss_term, model, loss_term.inputs[:], fused_regularizers)
    return [*separate_regularizers, fused_term]


def apply_optimizer_step(
    terms: Sequence[Term], head: Head, optimizer: Optimizer, state: TrainState
) -> tuple[TrainState, StepRecord]:
    """Take one optimiser step on the sum of `terms`.

    Args:
        terms: The summands of the objective.
        head: Detects whether its parameters diverge.
        optimizer: The update rule.
        state: The state before the step.

    Returns:
        The next state, and a record of the batch's loss and the penalty before the update. The
        penalty excludes its strength.
    """
    n_weights = len(state.weights)
    params = np.concatenate((state.weights, state.head_params))
    lookahead_params = optimizer.compute_lookahead(params, state.optimizer_state)
    lookahead_state = state
    if lookahead_params is not params:
        lookahead_state = state._replace(
            weights=lookahead_params[:n_weights], head_params=lookahead_params[n_weights:]
        )

    accumulator = Accumulator(n_weights, len(params))
    for add_term in terms:
        add_term(lookahead_state, accumulator)

    params, optimizer_state = optimizer.update(
        params, accumulator.gradient, state.optimizer_state, state.step
    )
    next_state = TrainState(
        params[:n_weights], params[n_weights:], optimizer_state, state.step + 1, state.seed
    )
    if head.has_diverged(next_state.head_params) or not math.isfinite(params.dot(params)):
        return next_state, (math.nan, None)  # `run_steps` raises on NaN, and discards this step.
    return next_state, (accumulator.values["loss"], accumulator.values.get("penalty"))


def resolve_batch_size(batch_size: int | None, sample_count: int) -> int:
    """Return `batch_size` capped at `sample_count`. None selects all samples."""
    if batch_size is None:
        return sample_count
    return min(batch_size, sample_count)


def tile_samples(values: np.ndarray | None, count: int) -> Any:
    """Repeat per-sample `values`, unless None, to match `count` stacked copies of the outputs."""
    if values is None:
        return None
    return np.concatenate([values] * count)
