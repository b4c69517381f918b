"""The `symmetry_loss` transform, on QNodes, quantum functions and tapes."""

import numpy as np
import pennylane as qp
import pytest
from pennylane import numpy as pnp
from scipy.linalg import expm

import pennylane_symreg as sr
from pennylane_symreg.errors import CutError
from tests.penalty.oracles import (
    compute_circuit_matrix,
    compute_commutator_norm,
    compute_finite_differences,
    queue_layers,
)

X = np.random.default_rng(0).uniform(0.2, 1.4, (12, 2))
WEIGHTS = np.random.default_rng(1).normal(size=(1, 2, 2))
Z_ON_FIRST_WIRE = np.diag([1, 1, -1, -1])


def execute_loss(*args, **options):
    tapes, combine = sr.symmetry_loss(*args, **options)
    return combine(qp.execute(tapes, qp.device("lightning.qubit")))


def circuit(x, w, rotation="Y"):
    qp.AngleEmbedding(x, [0, 1], rotation)
    queue_layers(w)
    return qp.expval(qp.Z(0))


@pytest.mark.parametrize("device", ["lightning.qubit", "default.qubit", None])
def test_transformed_circuit_matches_penalty(device):
    source = circuit
    if device is not None:
        source = qp.set_shots(qp.QNode(circuit, qp.device(device, wires=2)), 5)
    loss = sr.symmetry_loss(source, data={"x": X}, weights={"w": WEIGHTS}, seed=3)
    S = sr.symmetry_penalty(source, {"x": X}, {"w": WEIGHTS}, seed=3).symmetry.matrix()

    def compute_expected(w):
        return compute_commutator_norm(S, compute_circuit_matrix(queue_layers, [0, 1], w))

    assert isinstance(loss, qp.QNode) == (device is not None)
    value = loss(w=WEIGHTS)
    assert value == pytest.approx(compute_expected(WEIGHTS))
    assert loss(X[0], WEIGHTS) == value
    assert loss(X, WEIGHTS, "Y") == value
    gradient = qp.grad(loss)(X[0], pnp.array(WEIGHTS))
    np.testing.assert_allclose(
        gradient, compute_finite_differences(compute_expected, WEIGHTS), atol=1e-7
    )
    with pytest.raises(ValueError, match="settings"):
        loss(X[0], WEIGHTS, rotation="X")


def test_n_encoding_ops_excludes_leading_gates():
    def compute_loss(w, n_encoding_ops=1):
        tape = qp.tape.QuantumScript([qp.RY(1.0, 0), qp.RX(w, 0)], [qp.expval(qp.Z(0))])
        return execute_loss(tape, symmetry=qp.Z(0), n_encoding_ops=n_encoding_ops)

    angle = pnp.array(np.pi / 3)
    assert compute_loss(angle) == pytest.approx(1.414214, abs=1e-6)
    assert qp.grad(compute_loss)(angle) == pytest.approx(1.224745, abs=1e-6)
    W = qp.matrix(qp.RX(np.pi / 3, 0)) @ qp.matrix(qp.RY(1.0, 0))
    assert compute_loss(angle, n_encoding_ops=0) == pytest.approx(
        compute_commutator_norm(np.diag([1, -1]), W)
    )


def test_wire_order_from_sorting_option_or_device():
    def reversed_circuit():
        qp.RX(np.pi / 3, 1)
        qp.RZ(0.4, 0)
        return qp.expval(qp.Z(0))

    tape = qp.tape.make_qscript(reversed_circuit)()
    assert execute_loss(tape, Z_ON_FIRST_WIRE, n_encoding_ops=0) == 0
    assert execute_loss(tape, Z_ON_FIRST_WIRE, n_encoding_ops=0, wires=[1, 0]) == pytest.approx(2)
    qnode = qp.QNode(reversed_circuit, qp.device("default.qubit", wires=[1, 0]))
    assert sr.symmetry_loss(qnode, symmetry=Z_ON_FIRST_WIRE, n_encoding_ops=0)() == pytest.approx(2)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"symmetry": Z_ON_FIRST_WIRE}, ValueError, "n_encoding_ops"),
        ({"symmetry": "spectral", "n_encoding_ops": 1}, ValueError, "explicit"),
        ({"symmetry": Z_ON_FIRST_WIRE, "n_encoding_ops": 2}, ValueError, "smaller"),
        (
            {"symmetry": Z_ON_FIRST_WIRE, "n_encoding_ops": 1, "wires": [0]},
            ValueError,
            r"lacks \[1\]",
        ),
        ({"symmetry": Z_ON_FIRST_WIRE, "n_encoding_ops": 0}, CutError, "StatePrep"),
    ],
)
def test_invalid_tape_options_raise(options, error, message):
    tape = qp.tape.QuantumScript([qp.StatePrep([0, 1], 0), qp.RX(0.3, 1)])
    with pytest.raises(error, match=message):
        sr.symmetry_loss(tape, **options)


def test_evolution_symmetry_with_autograd_time():
    hamiltonian = qp.X(0) + qp.Y(0) @ qp.Z(1) + 0.5 * qp.Z(0)
    symmetry = qp.evolve(hamiltonian, pnp.array(0.3))
    gate = qp.CRX(0.7, [0, 1])
    actual = execute_loss(qp.tape.QuantumScript([gate]), symmetry, n_encoding_ops=0)
    S = expm(-0.3j * qp.matrix(hamiltonian))
    W = gate.matrix()
    assert actual == pytest.approx(np.linalg.norm(S @ W - W @ S))


def test_tape_batch_returns_one_value_per_tape():
    tapes = [qp.tape.QuantumScript([qp.RX(angle, 0)]) for angle in (0.0, np.pi / 3)]
    values = execute_loss(tapes, symmetry=qp.Z(0), n_encoding_ops=0)
    assert values == pytest.approx((0, np.sqrt(2)))
