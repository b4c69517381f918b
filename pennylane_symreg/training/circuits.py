"""The interface between a fit and a circuit, and its implementation for built-in circuits.

W denotes the trainable unitary of a circuit: its gates after the encoding.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

import numpy as np
import pennylane as qp

from .._core.arrays import convert_to_numpy
from .._core.types import DeviceLike, ShotStatistics, Tape, ValueAndGradient, WireOrder
from .._core.validation import check_memory_limit, normalize_rows
from ..circuits import Circuit
from ..circuits.capture.arguments import Weights
from ..circuits.capture.record import record_tape
from ..density import Density, input_density
from ..density.build import encode_states
from ..density.states import States
from ..hardware import Execution, Route
from ..penalty.algorithm import UnitaryPenaltyOptions
from ..penalty.gates import GatePenalty
from ..penalty.matrix import MatrixPenalty
from ..simulator import Program, check_width, compile_ansatz, encode_samples
from ..symmetry import Symmetry
from ..symmetry.symmetry import Readout
from . import models
from .config import TrainingConfig
from .models import DeviceModel, Inputs, LazyStates, Model, SimulatorModel
from .objective import Regularizer


class Trainable(Protocol):
    """A circuit that `fit` can train, together with its preprocessed samples."""

    n_weights: int

    @property
    def wires(self) -> WireOrder:
        """The wires of the circuit."""

    @property
    def readout(self) -> Readout | None:
        """The measured observable, if the symmetry may need it."""

    @property
    def shot_statistics(self) -> tuple[ShotStatistics, ...] | None:
        """The single-shot statistics of each output, or None if the outputs are probabilities."""

    def encode_inputs(self, features: np.ndarray, execution: Execution) -> Inputs:
        """Return preprocessed `features` as inputs of the model for `execution`."""

    def create_model(self, execution: Execution) -> Model:
        """Return the circuit on the engine or the device of `execution`."""

    def compile_for_inputs(
        self, inputs: Inputs, execution: Execution
    ) -> tuple[SimulatorModel, np.ndarray] | None:
        """Return a faster model for `inputs` alone and their states, if `execution` allows one."""
        return None

    def compute_density(self) -> Density:
        """Return rho_in, the mean density matrix of the encoded samples."""

    def encode_states(self, features: np.ndarray) -> States:
        """Return the quantum states that encode preprocessed `features`."""

    def create_penalty(self, generators: Sequence[Symmetry], config: TrainingConfig) -> Regularizer:
        """Return the symmetry penalty (Eq. 13) for `generators`, with the settings of `config`."""

    def create_identity_pull(self, strength: float) -> Regularizer:
        """Return the control term `strength * ||W - I||_F / sqrt(2**n)`."""

    def create_qnode(self, device: DeviceLike, execution: Execution) -> qp.QNode:
        """Return a QNode `(x, weights)` on `device`. `execution` is where the model itself runs."""

    def record_sample(self, features: np.ndarray, weights: Weights) -> Tape:
        """Return the gates and measurements for the `features` of one sample, at `weights`."""

    def get_exact_simulation(self) -> tuple[Trainable, Execution]:
        """Return the circuit without shots, and a simulator that can run it."""

    def flatten_weights(self, weights: Weights) -> np.ndarray:
        """Return weights, in the shapes that users pass, as one vector."""

    def unflatten_weights(self, weights: np.ndarray) -> Weights:
        """Undo `flatten_weights`, on a copy."""

    def get_checkpoint_settings(self) -> dict[str, object]:
        """Return the settings that identify the circuit in a checkpoint."""


class BuiltinTrainable(Trainable):
    """A built-in circuit. Its regularisers are computed without PennyLane or any device.

    Args:
        circuit: The circuit.
        features: The preprocessed samples, if rho_in may be needed.
        returns_states: Whether the outputs are the final states, instead of the read-out.
    """

    def __init__(
        self, circuit: Circuit, features: np.ndarray | None = None, *, returns_states: bool = False
    ) -> None:
        self.description = circuit
        self.n_weights = circuit.ansatz.n_weights
        self._features = features
        self._returns_states = returns_states

    @property
    def wires(self) -> WireOrder:
        return range(self.description.ansatz.n_wires)

    @property
    def readout(self) -> Readout:
        return self.description.readout_observable

    @property
    def shot_statistics(self) -> tuple[ShotStatistics, ...] | None:
        return self.description.shot_statistics

    def encode_inputs(self, features: np.ndarray, execution: Execution) -> Inputs:
        encoding = self.description.encoding
        if execution.select_engine() is None:
            if encoding.takes_amplitudes:  # An invalid sample raises before any job is sent.
                return normalize_rows(features)
            return features
        check_width(encoding.n_wires)
        dimension = 2**encoding.n_wires
        is_too_large = len(features) * dimension > models.MAX_CACHED_AMPLITUDES
        if is_too_large and features.shape[-1] < dimension:
            return LazyStates(encoding, features)
        return encode_samples(encoding, features)

    def create_model(self, execution: Execution) -> Model:
        engine = execution.select_engine()
        if engine is None:
            if self._returns_states:
                raise ValueError(
                    f"Output states need the exact simulator, but `device` is {execution.name!r} "
                    f"and `shots` is {execution.shots}. Omit both."
                )
            route = Route(self.description, execution, wires=self.wires, broadcast=True)
            return DeviceModel(route)
        check_width(len(self.wires))
        program = compile_ansatz(self.description.ansatz)
        if self._returns_states:
            return SimulatorModel(program, None, engine)
        return SimulatorModel(program, self.description.compute_diagonal(), engine)

    def compute_density(self) -> Density:
        return input_density(self.description.encoding, self._features)

    def encode_states(self, features: np.ndarray) -> States:
        return encode_states(self.description.encoding, features)

    def create_penalty(self, generators: Sequence[Symmetry], config: TrainingConfig) -> Regularizer:
        options = UnitaryPenaltyOptions(normalize=config.normalize, method=config.penalty_method)
        algorithm = GatePenalty(generators, self.wires, options)
        evaluate = partial(algorithm.evaluate, compile_ansatz(self.description.ansatz))
        regularizer = Regularizer("penalty", config.strength, evaluate)
        return add_matrix_form(regularizer, algorithm)

    def create_identity_pull(self, strength: float) -> Regularizer:
        program = compile_ansatz(self.description.ansatz)

        def evaluate(weights: np.ndarray, step: int, with_gradient: bool) -> ValueAndGradient:
            return compute_identity_distance(program, weights)

        return Regularizer("pull", strength, evaluate, _evaluate_identity_pull_on_basis)

    def create_qnode(self, device: DeviceLike, execution: Execution) -> qp.QNode:
        return self.description.create_qnode(device)

    def record_sample(self, features: np.ndarray, weights: Weights) -> Tape:
        return record_tape(partial(self.description, features, weights))

    def get_exact_simulation(self) -> tuple[Trainable, Execution]:
        return self, Execution()

    def flatten_weights(self, weights: Weights) -> np.ndarray:
        return np.ravel(convert_to_numpy(weights))

    def unflatten_weights(self, weights: np.ndarray) -> Weights:
        return weights.copy()

    def get_checkpoint_settings(self) -> dict[str, object]:
        return {"circuit": self.description}


def add_matrix_form(regularizer: Regularizer, algorithm: GatePenalty) -> Regularizer:
    """Return `regularizer` with a form that `SharedPass` can evaluate, if `algorithm` is exact."""
    if algorithm.options.method != "exact":
        return regularizer
    matrix_penalty = MatrixPenalty(algorithm.generators, algorithm.wires, algorithm.options)
    return replace(
        regularizer,
        evaluate_on_basis=matrix_penalty.evaluate_on_basis,
        get_basis=lambda: matrix_penalty.basis,
    )


def compute_identity_distance(program: Program, angles: np.ndarray) -> ValueAndGradient:
    """Return `||W - I||_F / sqrt(2**n)` for the W of `program`, and its gradient at `angles`."""
    required_bytes = 64 * 4**program.n_wires
    description = f"`identity_pull` on {program.n_wires} wires"
    check_memory_limit(required_bytes, description, "Use `weight_decay` as the control.")
    basis = np.eye(2**program.n_wires)
    outputs = program.forward(angles, basis)
    distance, cotangent = _evaluate_identity_pull_on_basis(outputs, 1.0, basis)
    return distance, program.vjp(angles, outputs, cotangent)


def _evaluate_identity_pull_on_basis(
    outputs: np.ndarray, factor: float, basis: np.ndarray
) -> ValueAndGradient:
    """Return the distance from W's `outputs` to `basis`, and the cotangent of `factor` times it."""
    dimension = len(basis)
    difference = outputs - basis
    distance = math.sqrt(np.vdot(difference, difference).real / dimension)
    if distance < 1e-12:  # The direction of the difference is then rounding error.
        return distance, 0 * difference
    return distance, difference * (factor / (distance * dimension))
