"""Adjoint gradients of `qp.probs` on Lightning, against backpropagation on `default.qubit`."""

import numpy as np
import pennylane as qp
import pytest

from pennylane_symreg.hardware import Route
from tests.hardware.counting import count_planned_and_tracked

# The signs of the first feature differ, so the circuits that branch on it take both branches.
X = np.array([[0.4, -1.0], [-0.8, 0.3], [2.0, 0.1]])
WEIGHTS = np.array([0.7, -1.2, 0.5])


def apply_layers(x, weights, wires):
    """Entangle three `wires` with complex gates, and reuse each weight."""
    qp.RY(x[..., 0], wires[0])
    qp.RX(x[..., 1], wires[1])
    qp.Rot(weights[0], weights[1], weights[0] * weights[2], wires[2])
    qp.CRX(weights[2], [wires[0], wires[1]])
    qp.CRY(weights[1], [wires[2], wires[0]])
    qp.IsingXY(weights[0], [wires[1], wires[2]])


def measure_all_wires(x, weights):
    apply_layers(x, weights, [0, 1, 2])
    return qp.probs(wires=[0, 1, 2])


def measure_reordered_subset(x, weights):
    apply_layers(x, weights, [0, 1, 2])
    return qp.probs(wires=[2, 0])


def measure_cycled_wires(x, weights):
    # Unlike a swap, this permutation differs from its inverse.
    apply_layers(x, weights, [0, 1, 2])
    return qp.probs(wires=[1, 2, 0])


def measure_labelled_wires(x, weights):
    apply_layers(x, weights, ["c", "a", "b"])
    return qp.probs(wires=["b", "c"])


def measure_unordered_integer_wires(x, weights):
    apply_layers(x, weights, [7, 0, 2])
    return qp.probs(wires=[2, 7])


def measure_idle_wire(x, weights):
    apply_layers(x, weights, [3, 0, 2])
    return qp.probs(wires=[3, 1, 0])


def scale_features(x, weights):
    qp.RY(x[..., 0] * weights[0], 0)
    qp.RX(x[..., 1] * weights[1] + weights[2], 1)
    qp.CRY(weights[2], [0, 1])
    return qp.probs(wires=[1, 0])


def train_single_gate(x, weights):
    qp.RY(x[..., 0], 0)
    qp.RY(weights[1], 0)
    return qp.probs(wires=[0])


def embed_amplitudes(x, weights):
    qp.AmplitudeEmbedding(x, [1], normalize=True)
    apply_layers(x, weights, [0, 1, 2])
    return qp.probs(wires=[2, 1])


def apply_constant_matrix(x, weights):
    apply_layers(x, weights, [0, 1, 2])
    qp.QubitUnitary(qp.CRot.compute_matrix(0.3, 1.1, -0.7), [2, 0])
    qp.DiagonalQubitUnitary(np.exp(1j * np.arange(4)), [0, 1])
    qp.RX(weights[1], 0)
    return qp.probs(wires=[0, 1])


def condition_on_measurement(x, weights):
    qp.RY(x[..., 0], 0)
    qp.RY(weights[0], 0)
    qp.cond(qp.measure(0, reset=True), qp.RX)(weights[1], 1)
    qp.CRY(weights[2], [1, 0])
    return qp.probs(wires=[1, 0])


def branch_on_gates(x, weights):
    qp.RY(x[1] + weights[0], 0)
    if x[0] > 0:
        qp.CRX(weights[1], [0, 1])
        qp.CRY(weights[2], [1, 2])
    return qp.probs(wires=[1, 0])


def branch_on_measured_wires(x, weights):
    apply_layers(x, weights, [0, 1, 2])
    if x[0] > 0:
        return qp.probs(wires=[0, 1])
    return qp.probs(wires=[2, 0])


def branch_on_trained_gates(x, weights):
    qp.RY(x[1], 0)
    if x[0] > 0:
        qp.CRX(weights[1], [0, 1])
        qp.RY(weights[2], 0)
    return qp.probs(wires=[0, 1])


def branch_on_empty_circuit(x, weights):
    if x[0] > 0:
        qp.RY(weights[0], 1)
    return qp.probs(wires=[0, 1])


def ignore_weights(x, weights):
    qp.RY(x[..., 0], 0)
    qp.CNOT([0, 1])
    return qp.probs(wires=[1, 0])


def check_against_backpropagation(circuit, device, samples, *, broadcast):
    node = qp.QNode(circuit, qp.device("default.qubit"), diff_method="backprop")
    expected_values = np.array([node(x, WEIGHTS) for x in samples])
    cotangent = np.random.default_rng(0).normal(size=expected_values.shape)

    def compute_loss(weights):
        return qp.math.sum(cotangent * qp.math.stack([node(x, weights) for x in samples]))

    expected_gradient = qp.grad(compute_loss)(qp.numpy.array(WEIGHTS))
    assert np.abs(expected_gradient).max() > 1e-3

    with qp.Tracker(device) as tracker:
        values, pullback = Route(circuit, device, broadcast=broadcast).linearize(samples, WEIGHTS)
        gradient = pullback(cotangent)

    np.testing.assert_allclose(values, expected_values, atol=1e-12, strict=True)
    np.testing.assert_allclose(gradient, expected_gradient, atol=1e-10, strict=True)
    # Parameter-shift would run further circuits.
    assert tracker.totals["executions"] == len(samples)
    assert tracker.totals["derivatives"] >= len(samples)


@pytest.mark.parametrize("broadcast", [False, True])
@pytest.mark.parametrize("device_wires", [None, 4, ["p", "q", "r", "s"], [2, 0, 3, 1]], ids=str)
@pytest.mark.parametrize(
    "circuit",
    [
        measure_all_wires,
        measure_reordered_subset,
        measure_cycled_wires,
        measure_labelled_wires,
        measure_unordered_integer_wires,
        measure_idle_wire,
        scale_features,
        train_single_gate,
        embed_amplitudes,
        apply_constant_matrix,
        condition_on_measurement,
    ],
)
def test_gradient_matches_backpropagation(circuit, device_wires, broadcast):
    device = qp.device("lightning.qubit", wires=device_wires)
    check_against_backpropagation(circuit, device, X, broadcast=broadcast)


@pytest.mark.parametrize("broadcast", [False, True])
@pytest.mark.parametrize("circuit", [measure_reordered_subset, scale_features, train_single_gate])
def test_single_sample_matches_backpropagation(circuit, broadcast):
    check_against_backpropagation(circuit, qp.device("lightning.qubit"), X[:1], broadcast=broadcast)


@pytest.mark.parametrize("device_wires", [None, 3])
@pytest.mark.parametrize("samples", [X, X[1:]], ids=["positive_first", "negative_first"])
@pytest.mark.parametrize(
    "circuit",
    [branch_on_gates, branch_on_measured_wires, branch_on_trained_gates, branch_on_empty_circuit],
)
def test_differing_circuits_match_backpropagation(circuit, samples, device_wires):
    device = qp.device("lightning.qubit", wires=device_wires)
    check_against_backpropagation(circuit, device, samples, broadcast=False)


@pytest.mark.filterwarnings("ignore:Output seems independent of input")
@pytest.mark.parametrize("broadcast", [False, True])
def test_gradient_without_trained_gates_vanishes(broadcast):
    route = Route(ignore_weights, "lightning.qubit", broadcast=broadcast)
    values, pullback = route.linearize(X, WEIGHTS)

    node = qp.QNode(ignore_weights, qp.device("default.qubit"))
    np.testing.assert_allclose(values, node(X, WEIGHTS), atol=1e-12, strict=True)
    np.testing.assert_array_equal(pullback(np.ones(values.shape)), np.zeros(3), strict=True)


@pytest.mark.parametrize(
    ("circuit", "broadcast"),
    [
        (measure_reordered_subset, True),
        (train_single_gate, False),
        (branch_on_trained_gates, False),
    ],
)
def test_plan_counts_adjoint_circuits(circuit, broadcast):
    device = qp.device("lightning.qubit", wires=3)

    def compute_gradient():
        values, pullback = Route(circuit, device, broadcast=broadcast).linearize(X, WEIGHTS)
        assert pullback(np.ones(values.shape)).shape == WEIGHTS.shape

    planned, tracked = count_planned_and_tracked(device, compute_gradient)
    assert planned[:2] == tracked[:2] == (len(X), 0)
    assert planned[2] == 2  # The values and the derivatives, which `qp.Tracker` counts separately.


def test_pullback_accepts_several_cotangents():
    route = Route(measure_reordered_subset, "lightning.qubit", broadcast=True)
    _, pullback = route.linearize(X, WEIGHTS)
    jacobian = [pullback(cotangent) for cotangent in np.eye(12).reshape(12, 3, 4)]

    node = qp.QNode(measure_reordered_subset, qp.device("default.qubit"))
    expected = qp.jacobian(lambda weights: node(X, weights))(qp.numpy.array(WEIGHTS))
    np.testing.assert_allclose(jacobian, expected.reshape(12, 3), atol=1e-10)
