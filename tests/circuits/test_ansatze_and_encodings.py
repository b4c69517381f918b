from functools import reduce

import numpy as np
import pennylane as qp
import pytest
from scipy.linalg import expm

from pennylane_symreg.circuits import Circuit, Encoding, build_layered_ansatz
from pennylane_symreg.simulator import encode_samples

PAULI_Y = np.array([[0, -1j], [1j, 0]])
PAULI_Z = np.diag([1, -1])


def compute_ry_state(angle):
    return np.array([np.cos(angle / 2), np.sin(angle / 2)])


def compute_rotation(pauli, angle):
    return expm(-0.5j * angle * pauli)


@pytest.mark.parametrize("entangler", ["CZ", "CNOT"])
@pytest.mark.parametrize(
    ("topology", "pairs"),
    [
        ("chain", [(0, 1), (1, 2)]),
        ("ring", [(0, 1), (1, 2), (2, 0)]),
        ("all", [(0, 1), (0, 2), (1, 2)]),
    ],
)
def test_layered_ansatz_matches_equations_1_and_2(entangler, topology, pairs):
    weights = np.random.default_rng(0).normal(size=(2, 2, 3))
    expected = np.eye(8)
    for ry_angles, rz_angles in weights:
        rotations = [
            compute_rotation(PAULI_Y, ry_angle) @ compute_rotation(PAULI_Z, rz_angle)
            for ry_angle, rz_angle in zip(ry_angles, rz_angles, strict=True)
        ]
        expected = reduce(np.kron, rotations) @ expected
        for pair in pairs:
            expected = getattr(qp, entangler)(pair).matrix(range(3)) @ expected

    ansatz = build_layered_ansatz(3, 2, entangler=entangler, topology=topology)
    actual = qp.matrix(ansatz.queue(weights.ravel()))
    np.testing.assert_allclose(actual, expected, atol=1e-12)


def compute_amplitude_state(x):
    return x / np.linalg.norm(x)


def compute_angle_state(x):
    return reduce(np.kron, map(compute_ry_state, x))


def compute_dense_angle_state(x):
    wire_states = [
        compute_rotation(PAULI_Z, x[3 + wire]) @ compute_ry_state(x[wire]) for wire in range(3)
    ]
    return reduce(np.kron, wire_states)


def compute_tree_state(x):
    control_state = compute_ry_state(x[0])
    branch_if_zero = control_state[0] * compute_ry_state(x[1])
    branch_if_one = control_state[1] * compute_ry_state(x[2])
    pair_state = np.concatenate([branch_if_zero, branch_if_one])
    return np.kron(pair_state, compute_ry_state(x[3]))


@pytest.mark.parametrize(
    ("name", "n_features", "compute_state"),
    [
        ("amplitude", 8, compute_amplitude_state),
        ("angle", 3, compute_angle_state),
        ("dense_angle", 6, compute_dense_angle_state),
        ("tree", 4, compute_tree_state),
    ],
)
def test_encoding_matches_closed_form_state(name, n_features, compute_state):
    X = np.random.default_rng(0).normal(size=(5, n_features))
    encoding = Encoding(name, 3)
    expected = [compute_state(x) for x in X]

    @qp.qnode(qp.device("default.qubit", wires=3))
    def circuit(x):
        encoding(x)
        return qp.state()

    np.testing.assert_allclose(encode_samples(encoding, X), expected, atol=1e-12)
    np.testing.assert_allclose(circuit(X), expected, atol=1e-12)


def test_readout_equals_mean_z():
    circuit = Circuit(Encoding("angle", 3), build_layered_ansatz(3, 1), readout=(0, 2))
    x = np.array([0.3, 1.0, 2.0])
    expected = (np.cos(0.3) + np.cos(2.0)) / 2
    qnode = circuit.create_qnode()
    assert qnode(x, np.zeros(6)) == pytest.approx(expected)
    probabilities = encode_samples(circuit.encoding, x)[0] ** 2
    assert probabilities @ circuit.compute_diagonal() == pytest.approx(expected)
