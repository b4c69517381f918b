"""An ansatz of Pauli rotations with coefficients, against SciPy's matrix exponential."""

import numpy as np
import pennylane as qp
import pytest
from scipy.linalg import expm

from pennylane_symreg._core.storage import read_file, write_file
from pennylane_symreg.circuits import Ansatz, Gate
from pennylane_symreg.errors import StorageError
from pennylane_symreg.simulator import compile_ansatz

GATES = (
    Gate("PauliRot", (0, 1), 0, "XX", 0.5),
    Gate("PauliRot", (0, 1), 0, "YY", -1.5),
    Gate("PauliRot", (2,), 1, "Y", 2.0),
    Gate("PauliRot", (2, 0, 1), 2, "YZX", 0.7),
    Gate("PauliRot", (1, 2), 1, "ZY"),
)
ANSATZ = Ansatz(GATES, 3)
WEIGHTS = np.array([0.3, -1.1, 0.8])


def compute_expected_unitary(weights):
    unitary = np.eye(8)
    for gate in GATES:
        word = qp.pauli.PauliWord(dict(zip(gate.wires, gate.pauli_word, strict=True)))
        angle = gate.coefficient * weights[gate.weight]
        unitary = expm(-0.5j * angle * word.to_mat(range(3))) @ unitary
    return unitary


def test_pennylane_decomposition_matches_exponentials():
    actual = qp.matrix(ANSATZ.queue(WEIGHTS), wire_order=range(3))
    np.testing.assert_allclose(actual, compute_expected_unitary(WEIGHTS), atol=1e-12)


def test_simulator_value_and_gradient_match_exponentials():
    program = compile_ansatz(ANSATZ)
    outputs = program.forward(WEIGHTS, np.eye(8))
    np.testing.assert_allclose(outputs.T, compute_expected_unitary(WEIGHTS), atol=1e-12)

    cotangent = np.random.default_rng(0).normal(size=(8, 16)).view(complex)
    expected = []
    for shift in 1e-6 * np.eye(3):
        upper_unitary = compute_expected_unitary(WEIGHTS + shift)
        lower_unitary = compute_expected_unitary(WEIGHTS - shift)
        difference = upper_unitary - lower_unitary
        expected.append(np.vdot(cotangent, difference.T).real / 2e-6)
    np.testing.assert_allclose(program.vjp(WEIGHTS, outputs, cotangent), expected, atol=1e-7)


def test_pauli_ansatz_round_trips(tmp_path):
    write_file(tmp_path / "ansatz", ANSATZ)
    assert read_file(tmp_path / "ansatz") == ANSATZ


@pytest.mark.parametrize(
    "gate",
    [
        Gate("PauliRot", (0,), 0),
        Gate("PauliRot", (0, 1), 0, "X"),
        Gate("PauliRot", (0,), 0, "Q"),
        Gate("RX", (0,), 0, "X"),
        Gate("RX", (0,), 0, coefficient=np.inf),
    ],
)
def test_loading_inconsistent_gate_raises(gate, tmp_path):
    write_file(tmp_path / "ansatz", Ansatz((gate,), 2))
    with pytest.raises(StorageError, match="gate"):
        read_file(tmp_path / "ansatz")
