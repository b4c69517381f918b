"""`train_circuit` with a head whose outputs are complex states."""

from dataclasses import dataclass

import numpy as np
import pennylane as qp
import pytest

from pennylane_symreg.circuits import Circuit, Encoding, build_layered_ansatz
from pennylane_symreg.hardware import Execution
from pennylane_symreg.training.circuits import BuiltinTrainable
from pennylane_symreg.training.config import TrainingConfig
from pennylane_symreg.training.fit import Dataset, create_random_runs, train_circuit
from pennylane_symreg.training.heads import Head

CIRCUIT = Circuit(Encoding("amplitude", 2), build_layered_ansatz(2, 1), (0,))


@dataclass(frozen=True)
class InfidelityHead(Head):
    def create_parameters(self, affine=None):
        return np.empty(0)

    def differentiate_loss(self, params, outputs, targets, sample_weights, params_gradient):
        overlaps = np.vecdot(targets, outputs)
        cotangent = -2 * overlaps[:, None] * targets / len(targets)
        return 1 - np.mean(np.abs(overlaps) ** 2), cotangent


def compute_unitary(weights):
    return qp.matrix(CIRCUIT.ansatz.queue(weights), wire_order=range(2))


def test_infidelity_head_learns_unitary():
    rng = np.random.default_rng(0)
    expected = compute_unitary(rng.normal(size=CIRCUIT.ansatz.n_weights))
    states = rng.normal(size=(6, 8)).view(complex)
    states /= np.linalg.norm(states, axis=1, keepdims=True)
    trainable = BuiltinTrainable(CIRCUIT, returns_states=True)
    head = InfidelityHead("infidelity")
    config = TrainingConfig()
    data = Dataset(trainable.encode_inputs(states, Execution()), (states @ expected.T)[None])
    runs = create_random_runs(trainable.n_weights, head, config, 0, 3)

    result = train_circuit(trainable, head, config, data, initial_runs=[runs], steps=300)

    actual = compute_unitary(result.runs[0].state.weights)
    assert abs(np.vdot(expected, actual)) / 4 == pytest.approx(1, abs=1e-6)


def test_state_outputs_on_device_raise():
    trainable = BuiltinTrainable(CIRCUIT, returns_states=True)
    with pytest.raises(ValueError, match="exact simulator"):
        trainable.create_model(Execution("default.qubit", shots=10))
