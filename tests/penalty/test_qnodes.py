"""The penalty of varied QNodes, against an oracle that gets the encoding and W separately."""

import numpy as np
import pennylane as qp
import pytest
from pennylane import numpy as pnp
from scipy.stats import unitary_group

import pennylane_symreg as sr
from tests.penalty.oracles import (
    compute_circuit_matrix,
    compute_commutator_norm,
    compute_finite_differences,
    compute_mean_density,
)

RNG = np.random.default_rng(0)
X = RNG.uniform(0.2, 1.4, (7, 2))
BITS = RNG.integers(0, 2, (7, 2))
WEIGHTS = RNG.normal(size=6)


def encode_angles(x):
    qp.RY(x[0], 0)
    qp.RX(x[1], 1)


def encode_with_branch(x):
    qp.RY(x[0], 0)
    if x[1] > 0.8:
        qp.Hadamard(1)
        qp.CRZ(x[0], [0, 1])


def encode_in_place(x):
    x *= 2
    encode_angles(x)


def encode_bits(x):
    for wire in range(2):
        if x[wire]:
            qp.X(wire)


def encode_after_basis_state(x):
    qp.BasisState([1, 0], [0, 1])
    encode_angles(np.arcsin(x / 1.4))


def encode_with_fixed_noise(x):
    encode_angles(x)
    qp.DepolarizingChannel(0.2, 0)
    qp.CNOT([0, 1])


def encode_in_noise_strength(x):
    qp.Hadamard(0)
    qp.AmplitudeDamping(x[0] / 2, 0)
    qp.RY(x[1], 1)


def queue_ansatz(w):
    qp.Rot(w[0], w[1], w[2], 0)
    qp.RX(2 * w[3], 1)
    qp.CNOT([0, 1])
    qp.CRY(w[4] * w[5], [1, 0])


def queue_gate_modifiers(w):
    qp.adjoint(queue_ansatz)(w)
    qp.ctrl(qp.RZ, 0)(w[0], 1)
    qp.GlobalPhase(w[1])


def queue_pauli_rotation_and_matrix(w):
    qp.PauliRot(w[0], "XY", [0, 1])
    qp.QubitUnitary(np.diag([1, 1j]), 0)


def queue_directives_and_branch(w):
    queue_ansatz(w)
    qp.Barrier()
    qp.Snapshot()
    if w[0] > 0:
        qp.Hadamard(0)
    else:
        qp.S(1)


def assert_matches_oracle(
    penalty, encoding=encode_angles, gates=queue_ansatz, samples=X, call=None, wires=(0, 1)
):
    """Check the density, the value and the gradient of `penalty`.

    `call` evaluates it on flat weights, and defaults to `penalty` itself.
    """
    if call is None:
        call = penalty
    S = penalty.symmetry.matrix()

    def compute_expected(w):
        return compute_commutator_norm(S, compute_circuit_matrix(gates, wires, w))

    expected_density = compute_mean_density(encoding, wires, samples)
    np.testing.assert_allclose(penalty.density.matrix(), expected_density, atol=1e-10)
    assert call(WEIGHTS) == pytest.approx(compute_expected(WEIGHTS), abs=1e-10)
    gradient = qp.grad(call)(pnp.array(WEIGHTS))
    np.testing.assert_allclose(
        gradient, compute_finite_differences(compute_expected, WEIGHTS), atol=1e-6
    )


def build_qnode(function, **options):
    return qp.QNode(function, qp.device("default.qubit", **options))


def compose_qnode(encoding, gates):
    def circuit(x, w):
        encoding(x)
        gates(w)
        return qp.expval(qp.Z(0))

    return build_qnode(circuit)


@pytest.mark.parametrize(
    ("encoding", "samples"),
    [
        (encode_angles, X),
        (encode_angles, X[:2]),
        (encode_angles, pnp.array(X)),
        (encode_with_branch, X),
        (encode_bits, BITS),
        (lambda x: qp.BasisState(x, [0, 1]), BITS),
        (lambda x: qp.BasisEmbedding(x, [0, 1]), np.array([0, 3, 3, 1])),
        (lambda x: qp.StatePrep(x, 1), np.exp(1j * X) / np.sqrt(2)),
        (lambda x: qp.AmplitudeEmbedding(x, [0, 1], pad_with=0.5, normalize=True), X),
        (lambda x: qp.AngleEmbedding(x / np.linalg.norm(x), [0, 1]), X),
        (encode_in_place, X),
        (lambda x: qp.IQPEmbedding(x, [0, 1]), X),
        (encode_after_basis_state, X),
        (encode_with_fixed_noise, X),
        (encode_in_noise_strength, X),
    ],
)
def test_encoding_matches_oracle(encoding, samples):
    qnode = compose_qnode(encoding, queue_ansatz)
    penalty = sr.symmetry_penalty(qnode, {"x": samples}, {"w": np.zeros(6)})
    assert_matches_oracle(penalty, encoding, samples=np.array(samples))


@pytest.mark.parametrize(
    "gates",
    [
        lambda w: qp.StronglyEntanglingLayers(w.reshape(1, 2, 3), [0, 1]),
        lambda w: qp.BasicEntanglerLayers(w.reshape(3, 2), [1, 0]),
        lambda w: qp.RandomLayers(w.reshape(1, 6), [0, 1], seed=3),
        lambda w: [qp.U3(*w[:3], wire) for wire in (0, 1, 0)],
        queue_gate_modifiers,
        queue_pauli_rotation_and_matrix,
        lambda w: qp.ApproxTimeEvolution(qp.X(0) @ qp.Y(1) + 0.5 * qp.Z(0), w[0], 2),
        queue_directives_and_branch,
    ],
)
def test_ansatz_matches_oracle(gates):
    def queue_without_snapshots(w):
        for gate in qp.tape.make_qscript(gates)(w).operations:
            if gate.name != "Snapshot":
                qp.apply(gate)

    qnode = compose_qnode(encode_angles, gates)
    penalty = sr.symmetry_penalty(qnode, {"x": X}, {"w": np.zeros(6)})
    assert_matches_oracle(penalty, gates=queue_without_snapshots)


@pytest.mark.parametrize(
    "gate",
    [
        lambda w: qp.ctrl(qp.U3(*w, 1), 0),
        lambda w: qp.ArbitraryUnitary(w, [0]),
        lambda w: qp.TrotterProduct(qp.X(0) + qp.Z(0) @ qp.Y(1), w[0], n=2),
    ],
)
def test_gradients_at_zero_weights(gate):
    def queue_trainable_gates(w):
        qp.CNOT([0, 1])
        gate(w)

    S = unitary_group.rvs(4, random_state=0)
    zeros = np.zeros(3)
    penalty = sr.symmetry_penalty(queue_trainable_gates, weights={"w": zeros}, symmetry=S)
    expected = compute_finite_differences(
        lambda w: compute_commutator_norm(
            S, compute_circuit_matrix(queue_trainable_gates, [0, 1], w)
        ),
        zeros,
    )
    np.testing.assert_allclose(qp.grad(penalty)(pnp.array(zeros)), expected, atol=1e-7)


def test_arguments_in_any_order_with_settings_and_defaults():
    def circuit(a, /, axis, x=None, *, b, repeats=1):
        assert axis == "Y"
        assert repeats == 1
        encode_angles(x)
        queue_ansatz([*a, *b])
        return qp.expval(qp.Z(0)), qp.probs(), qp.sample(wires=1)

    qnode = qp.set_shots(build_qnode(circuit), 10)
    weights = {"b": np.zeros(4), "a": np.zeros(2)}
    penalty = sr.symmetry_penalty(qnode, {"x": X}, weights, settings={"axis": "Y"})
    assert_matches_oracle(penalty, call=lambda w: penalty(w[:2], w[2:]))
    assert_matches_oracle(penalty, call=lambda w: penalty(b=w[2:], a=w[:2]))


def test_nested_weights():
    def circuit(x, params):
        encode_angles(x)
        queue_ansatz([*params["first"][0], *params["first"][1], params["last"]])

    def nest_weights(w):
        return {"first": [w[:2], w[2:5]], "last": w[5]}

    penalty = sr.symmetry_penalty(circuit, {"x": X}, {"params": nest_weights(WEIGHTS)})
    assert_matches_oracle(penalty, call=lambda w: penalty(nest_weights(w)))
    expected = qp.grad(lambda w: penalty(nest_weights(w)))(pnp.array(WEIGHTS))
    autograd_gradient = qp.grad(penalty, argnums=0)(nest_weights(WEIGHTS))
    _, gradients = penalty.value_and_gradient(nest_weights(WEIGHTS))
    for gradient in (autograd_gradient, gradients["params"]):
        np.testing.assert_allclose(np.hstack([*gradient["first"], gradient["last"]]), expected)


def test_multiple_data_arguments_with_label_in_observable():
    def circuit(w, x0, x1, y):
        encode_angles([x0, x1])
        queue_ansatz(w)
        return qp.expval(qp.Hermitian(y, 0))

    labels = np.array([np.diag([bit, 1 - bit]) for bit in BITS[:, 0]])
    data = {"x0": X[:, 0], "x1": X[:, 1], "y": labels}
    assert_matches_oracle(sr.symmetry_penalty(build_qnode(circuit), data, {"w": WEIGHTS}))


def test_batch_only_circuit():
    circuit = compose_qnode(lambda x: encode_angles([x[:, 0], x[:, 1]]), queue_ansatz)
    assert_matches_oracle(sr.symmetry_penalty(circuit, {"x": X}, {"w": WEIGHTS}))


def test_wire_labels_follow_device_and_include_observable():
    def encode_sample(x):
        qp.RY(x[0], "a")
        qp.RX(x[1], "b")

    def queue_trainable_gates(w):
        qp.RX(w[0], "a")
        qp.CRY(w[1], ["a", "b"])

    def circuit(x, w):
        encode_sample(x)
        queue_trainable_gates(w)
        return qp.expval(qp.Z("a") @ qp.Z("c"))

    qnode = build_qnode(circuit, wires=list("cdba"))
    penalty = sr.symmetry_penalty(qnode, {"x": X}, {"w": WEIGHTS})
    assert list(penalty.wires) == list("cba")
    assert_matches_oracle(penalty, encode_sample, queue_trainable_gates, wires=list("cba"))


def test_mid_circuit_measurement_matches_controlled_gates():
    def circuit(x, w):
        encode_angles(x)
        qp.RY(w[0], 0)
        outcome = qp.measure(0)
        qp.cond(outcome, qp.RX, qp.RZ)(w[1], 1)
        return qp.probs(op=outcome)

    def queue_deferred_gates(w):
        qp.RY(w[0], 0)
        qp.CRX(w[1], [0, 1])
        qp.ctrl(qp.RZ(w[1], 1), 0, control_values=[0])

    penalty = sr.symmetry_penalty(build_qnode(circuit), {"x": X}, {"w": WEIGHTS})
    assert_matches_oracle(penalty, gates=queue_deferred_gates)


def test_builtin_qcnn():
    qnode = sr.qcnn_qnode("hkp1", n_wires=2)
    samples = np.random.default_rng(1).random((9, 4))
    weights = WEIGHTS[:4]
    penalty = sr.symmetry_penalty(qnode, {"x": samples}, {"weights": weights})

    def queue_trainable_gates(w):
        qp.RY(w[0], 0)
        qp.RY(w[1], 1)
        qp.CNOT([0, 1])
        qp.CRZ(w[2], [0, 1])
        qp.X(0)
        qp.CRX(w[3], [0, 1])

    W = compute_circuit_matrix(queue_trainable_gates, [0, 1], weights)
    assert penalty(weights) == pytest.approx(compute_commutator_norm(penalty.symmetry.matrix(), W))
