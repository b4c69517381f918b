"""Values, gradients and standard errors of `Route`, against QNodes and closed forms."""

import numpy as np
import pennylane as qp
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import expm

from pennylane_symreg.circuits import build_qcnn_circuit
from pennylane_symreg.hardware import Route

UNITARY = qp.matrix(qp.CRot(0.3, 1.1, -0.7, [0, 1]))


def labelled_wires_circuit(x, weights):
    qp.RY(x[0], "b")
    qp.RX(x[1], "a")
    qp.Rot(weights[0], weights[1], weights[0] * weights[2], "a")
    qp.CRX(weights[2], ["a", "b"])
    return qp.expval(qp.Z("b") + 0.5 * qp.Y("a")), qp.expval(qp.X("b"))


def mid_measurement_circuit(x, weights):
    qp.RY(x[0] + weights[2], "a")
    qp.cond(qp.measure("a", reset=True), qp.RX)(weights[0], "b")
    qp.RY(weights[1], "a")
    return qp.expval(qp.X("a") @ qp.Z("b"))


def probability_circuit(x, weights):
    qp.RY(x[0] * weights[1], 0)
    qp.CRY(weights[0], [0, 1])
    return qp.probs(wires=[0, 1])


def branching_circuit(x, weights):
    if x[0] > 0:
        qp.CRX(weights[0], [1, 0])
    qp.RY(weights[1] + x[1], 0)
    return qp.expval(qp.Z(0))


def constant_matrix_circuit(x, weights):
    qp.RY(x[0], 0)
    qp.RY(weights[0], 1)
    qp.QubitUnitary(qp.numpy.array(UNITARY), [0, 1])
    qp.RX(weights[1], 0)
    return qp.expval(qp.Z(1))


def evaluate_sample_loop(circuit, X, weights):
    """Return the reference outputs of `circuit`, from one QNode call per sample of `X`."""
    if circuit is mid_measurement_circuit:  # A reset needs integer wire labels.
        circuit = qp.map_wires(circuit, {"a": 0, "b": 1})
    node = qp.QNode(circuit, qp.device("default.qubit"))
    return np.array([node(x, weights) for x in X])


def compute_central_differences(function, weights, step_size=1e-5):
    steps = step_size * np.eye(len(weights))
    differences = [function(weights + step) - function(weights - step) for step in steps]
    return np.array(differences) / (2 * step_size)


@pytest.mark.parametrize("device", ["lightning.qubit", "default.qubit", "default.mixed"])
@pytest.mark.parametrize(
    "circuit",
    [labelled_wires_circuit, probability_circuit, branching_circuit, constant_matrix_circuit],
)
@pytest.mark.parametrize("diff_method", [None, "parameter-shift"])
def test_values_and_gradients_match_qnodes(circuit, device, diff_method):
    X = np.array([[0.4, -1.0], [-0.8, 0.3], [2.0, 0.1]])
    weights = np.array([0.7, -1.2, 0.5])
    values, pullback = Route(circuit, device, diff_method=diff_method).linearize(X, weights)
    cotangent = np.random.default_rng(0).normal(size=values.shape)

    np.testing.assert_allclose(values, evaluate_sample_loop(circuit, X, weights), atol=1e-12)
    expected = compute_central_differences(
        lambda weights: np.sum(cotangent * evaluate_sample_loop(circuit, X, weights)), weights
    )
    np.testing.assert_allclose(pullback(cotangent), expected, atol=1e-7)


@pytest.mark.parametrize("device", ["lightning.qubit", "default.qubit"])
def test_mid_circuit_measurement_matches_closed_form(device):
    X = np.array([[0.4], [1.9]])
    weights = np.array([0.7, -1.2, 0.5])

    def compute_closed_form(weights):
        flip_probability = np.sin((X[:, 0] + weights[2]) / 2) ** 2
        return np.sin(weights[1]) * (1 - flip_probability + flip_probability * np.cos(weights[0]))

    values, pullback = Route(mid_measurement_circuit, device).linearize(X, weights)
    np.testing.assert_allclose(values, compute_closed_form(weights), atol=1e-12)
    expected = compute_central_differences(
        lambda weights: compute_closed_form(weights).sum(), weights
    )
    np.testing.assert_allclose(pullback(np.ones(2)), expected, atol=1e-8)


@settings(max_examples=12, derandomize=True, deadline=None)
@given(
    block=st.lists(st.integers(1, 13), min_size=1, max_size=4),
    encoding=st.sampled_from(["amplitude", "angle", "tree"]),
    n_samples=st.integers(1, 3),
)
def test_lightning_adjoint_matches_backpropagation(block, encoding, n_samples):
    circuit = build_qcnn_circuit(block, n_wires=3, encoding=encoding)
    rng = np.random.default_rng(n_samples)
    X = rng.normal(size=(n_samples, circuit.encoding.n_features))
    weights = rng.normal(size=circuit.ansatz.n_weights)
    cotangent = rng.normal(size=n_samples)
    device = qp.device("lightning.qubit", wires=3)
    with qp.Tracker(device) as tracker:
        values, pullback = Route(circuit, device, broadcast=True).linearize(X, weights)
        gradient = pullback(cotangent)

    node = circuit.create_qnode("default.qubit")
    np.testing.assert_allclose(values, evaluate_sample_loop(node.func, X, weights), atol=1e-12)

    def compute_loss(weights):
        return sum(factor * node(x, weights) for factor, x in zip(cotangent, X, strict=True))

    np.testing.assert_allclose(gradient, qp.grad(compute_loss)(qp.numpy.array(weights)), atol=1e-10)
    assert tracker.totals["executions"] == n_samples


@pytest.mark.parametrize(
    "gate",
    [
        lambda angle: qp.DiagonalQubitUnitary(np.exp(1j * np.arange(4)), [0, 1]),
        lambda angle: qp.ControlledQubitUnitary(UNITARY, [0, 1, 2]),
        lambda angle: qp.BlockEncode(np.array([[0.1, 0.2], [0.3, 0.4]]), [0, 1]),
        lambda angle: qp.OrbitalRotation(angle, range(4)),
        lambda angle: qp.CRot(1, 2, 3, [0, 1]),
        lambda angle: qp.PCPhase(0.3, 2, [0, 1]),
        lambda angle: qp.DoubleExcitation(angle, range(4)),
        lambda angle: qp.SingleExcitation(angle, [0, 1]),
        lambda angle: qp.IsingXY(angle, [0, 1]),
        lambda angle: qp.MultiRZ(angle, [0, 1, 2]),
        lambda angle: qp.ControlledPhaseShift(angle, [1, 0]),
    ],
)
def test_lightning_gradients_match_finite_differences(gate):
    # Lightning's adjoint method miscounts the parameters of some of these gates.
    def circuit(x, weights):
        qp.RY(weights[0], 0)
        qp.Hadamard(1)
        qp.RY(x[0], 2)
        gate(weights[1])
        qp.RX(weights[1], 0)
        qp.RY(weights[2], 1)
        gate(0.7)
        qp.RX(weights[0], 1)
        return qp.expval(qp.Z(0) @ qp.Z(1) + qp.X(1))

    X = np.ones((1, 1))
    weights = np.array([0.4, 0.9, 1.3])
    expected = compute_central_differences(
        lambda weights: evaluate_sample_loop(circuit, X, weights)[0], weights
    )
    route = Route(circuit, "lightning.qubit")

    _, pullback = route.linearize(X, weights)
    np.testing.assert_allclose(pullback(np.ones(1)), expected, atol=1e-7)
    pennylane_gradient = qp.grad(lambda weights: route(X, weights)[0])(qp.numpy.array(weights))
    np.testing.assert_allclose(pennylane_gradient, expected, atol=1e-7)


def test_default_qubit_batch_of_two_on_twelve_wires():
    def circuit(x, weights):
        qp.RY(weights[0], 0)
        qp.AngleEmbedding(x, range(12), "Y")
        return qp.expval(qp.Z(0))

    X = np.random.default_rng(0).normal(size=(2, 12))
    values, pullback = Route(circuit, "default.qubit", broadcast=True).linearize(X, np.ones(1))

    np.testing.assert_allclose(values, np.cos(X[:, 0] + 1), atol=1e-12)
    np.testing.assert_allclose(pullback(np.ones(2)), -np.sin(X[:, 0] + 1).sum(), atol=1e-12)


def test_default_qubit_evolution_of_sum_matches_scipy():
    def circuit(x, weights):
        qp.evolve(qp.X(0) + qp.Z(0), weights[0])
        return qp.expval(qp.Z(0))

    def evolve_with_scipy(weights):
        hamiltonian = np.array([[1, 1], [1, -1]])
        state = expm(-1j * weights[0] * hamiltonian)[:, 0]
        return abs(state) ** 2 @ [1, -1]

    weights = np.array([0.7])
    values, pullback = Route(circuit, "default.qubit").linearize(np.zeros((1, 1)), weights)

    np.testing.assert_allclose(values, evolve_with_scipy(weights), atol=1e-12)
    np.testing.assert_allclose(
        pullback(np.ones(1)), compute_central_differences(evolve_with_scipy, weights), atol=1e-8
    )


@pytest.mark.parametrize("wires", [["q", "r", "s"], [5, 3, 9], [1, 0, 2], None])
def test_wires_map_to_any_device_labels(wires):
    X = np.array([[0.4], [1.9]])
    weights = np.array([0.7, -1.2])

    def measure_all_wires(x, weights):
        qp.RY(x[0] * weights[1], 0)
        qp.CRY(weights[0], [0, 1])
        return qp.probs()

    values = Route(measure_all_wires, qp.device("default.qubit", wires=wires))(X, weights)
    np.testing.assert_allclose(
        values, evaluate_sample_loop(probability_circuit, X, weights), atol=1e-12
    )


def test_samples_and_shifts_take_one_submission_each():
    def circuit(x, weights):
        qp.RY(x[0], 0)
        qp.RY(weights[0], 0)
        qp.CRX(weights[1], [0, 1])
        return qp.expval(qp.Z(1))

    device = qp.device("default.qubit", seed=0)
    with qp.Tracker(device) as tracker:
        _, pullback = Route(circuit, device, shots=100).linearize(np.ones((3, 1)), np.ones(2))
        pullback(np.ones(3))

    # Per sample: the value, two shifts of RY and four of CRX.
    assert [tracker.totals[key] for key in ("executions", "shots", "batches")] == [21, 2100, 2]


def test_chunked_call_matches_single_submission(monkeypatch):
    X = np.random.default_rng(0).normal(size=(5, 2))
    weights = np.array([0.7, -1.2])
    unchunked_values, unchunked_pullback = Route(branching_circuit, "default.qubit").linearize(
        X, weights
    )
    expected_gradient = unchunked_pullback(np.arange(5))
    monkeypatch.setattr("pennylane_symreg.hardware.route.MAX_SAMPLES_PER_SUBMISSION", 2)
    values, pullback = Route(branching_circuit, "default.qubit").linearize(X, weights)

    np.testing.assert_allclose(values, unchunked_values, atol=1e-12)
    np.testing.assert_allclose(pullback(np.arange(5)), expected_gradient, atol=1e-12)
    # Backpropagation recomputes each chunk, on every call of the pullback.
    np.testing.assert_allclose(pullback(-np.arange(5)), -expected_gradient, atol=1e-12)


def test_qnode_transforms_shots_and_argument_names_apply():
    @qp.transform
    def subtract_empty_circuit(tape):
        return [tape, tape.copy(operations=[])], lambda results: 3 * results[0] - results[1]

    @subtract_empty_circuit
    @qp.qnode(qp.device("default.qubit", seed=0), shots=4000)
    def circuit(angle, inputs):
        qp.RY(inputs[0] + angle, 0)
        return qp.expval(qp.Z(0))

    X = np.array([[0.2], [1.0]])
    route = Route(circuit, bind=lambda x, weights: {"inputs": x, "angle": weights[0]})
    estimate = route.estimate(X, np.ones(1))

    angles = X[:, 0] + 1
    expected_values = 3 * np.cos(angles) - 1
    expected_errors = 3 * np.sin(angles) / 4000**0.5
    np.testing.assert_allclose(estimate.standard_error, expected_errors, rtol=0.05)
    assert (abs(estimate.value - expected_values) < 4 * estimate.standard_error).all()


def correlated_terms_circuit(x, weights):
    qp.RY(x[..., 0], 0)
    qp.CNOT([0, 1])
    return qp.expval((qp.Z(0) + qp.Z(1)) / 2 + 0.25 * qp.I(0))


def hermitian_circuit(x, weights):
    qp.RX(x[..., 0], 0)
    return qp.expval(qp.Hermitian(np.array([[1, 2j], [-2j, 0]]), 0))


@pytest.mark.parametrize(
    ("circuit", "device", "broadcast"),
    [
        (labelled_wires_circuit, "default.qubit", False),
        (probability_circuit, "default.qubit", False),
        (hermitian_circuit, "default.qubit", True),
        (correlated_terms_circuit, "default.qubit", True),
        (correlated_terms_circuit, "lightning.qubit", True),
        (correlated_terms_circuit, "symreg.qubit", True),
    ],
)
def test_standard_errors_match_std_over_repeats(circuit, device, broadcast):
    X = np.tile([1.1, -0.6], (300, 1))
    weights = np.array([0.9, 1.2, 0.5])
    route = Route(circuit, device, shots=200, broadcast=broadcast, seed=0)
    values, errors = route.estimate(X, weights)

    rms_errors = np.sqrt((errors**2).mean(axis=0))
    np.testing.assert_allclose(rms_errors, values.std(axis=0), rtol=0.15, atol=1e-12)
    deviations = values.mean(axis=0) - evaluate_sample_loop(circuit, X[:1], weights)
    assert (abs(deviations) <= 4 * rms_errors / 300**0.5).all()


def test_seed_reproduces_run_with_fresh_noise_per_call():
    X = np.ones((4, 2))
    weights = np.ones(3)
    first_route = Route(labelled_wires_circuit, "lightning.qubit", shots=50, seed=3)
    second_route = Route(labelled_wires_circuit, "lightning.qubit", shots=50, seed=3)
    values = first_route(X, weights)

    np.testing.assert_array_equal(second_route(X, weights), values)
    assert not np.array_equal(first_route(X, weights), values)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"device": qp.device("default.qubit", wires=1)}, ValueError, "needs 2 wires.*has 1"),
        ({"device": object()}, TypeError, "Pass a name"),
        ({"shots": 0}, ValueError, "`shots` is 0"),
        ({"shots": 10.5}, ValueError, "`shots` is 10.5"),
        ({"shots": 1}, ValueError, "at least 2"),
    ],
)
def test_invalid_settings_raise(options, error, message):
    with pytest.raises(error, match=message):
        Route(labelled_wires_circuit, **options).estimate(np.ones((1, 2)), np.ones(3))
