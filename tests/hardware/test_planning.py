"""The counts of `plan`, against `qp.Tracker` and manual counts."""

import numpy as np
import pennylane as qp
import pytest

from pennylane_symreg.cost import budget, plan
from pennylane_symreg.hardware import Route
from tests.hardware.counting import count_planned_and_tracked
from tests.hardware.test_route import branching_circuit, labelled_wires_circuit, probability_circuit

WEIGHTS = qp.numpy.array([0.3, 0.8])
SAMPLE_ANGLES = np.array([0.1, 0.5, 0.9])


def controlled_rotation_circuit(weights):
    qp.RY(SAMPLE_ANGLES, 0)
    qp.RY(weights[0], 0)
    qp.CRX(weights[1], [0, 1])
    return qp.expval(qp.Z(1))


def noncommuting_terms_circuit(weights):
    qp.RY(weights[0], 0)
    qp.RX(weights[1], 0)
    return qp.expval(qp.Z(0) + 0.5 * qp.X(0) @ qp.Z(1))


def mid_measurement_circuit(weights):
    qp.RY(weights[0], 0)
    qp.cond(qp.measure(0), qp.RY)(weights[1], 1)
    return qp.expval(qp.Z(1))


def product_state_circuit(weights):
    qp.RY(weights[0], 0)
    qp.RY(weights[1], 1)
    return qp.probs(wires=[0, 1])


def test_gradient_counts_match_manual_count():
    node = qp.QNode(controlled_rotation_circuit, qp.device("default.qubit"), shots=100)
    cost = plan(qp.grad(lambda weights: node(weights).sum()), WEIGHTS)

    assert (cost.circuits, cost.shots, cost.submissions) == (21, 2100, 2)
    assert (cost.two_wire_gates, cost.depth, cost.upper_bound) == (1, 3, False)
    assert cost.price(per_circuit=0.3, per_shot=0.01, per_submission=2) == pytest.approx(31.3)


@pytest.mark.parametrize(
    "circuit",
    [
        controlled_rotation_circuit,
        noncommuting_terms_circuit,
        mid_measurement_circuit,
        product_state_circuit,
    ],
)
@pytest.mark.parametrize(
    ("device_name", "shots"),
    [
        ("default.qubit", 20),
        ("default.qubit", None),
        ("default.mixed", 20),
        ("lightning.qubit", 20),
        ("symreg.qubit", 20),
    ],
)
def test_user_cost_plan_matches_tracker(circuit, device_name, shots):
    device = qp.device(device_name, wires=3, seed=0)
    node = qp.QNode(circuit, device, shots=shots)
    compute_gradient = qp.grad(lambda weights: qp.math.sum(node(weights) ** 2))

    planned, tracked = count_planned_and_tracked(device, compute_gradient, WEIGHTS)
    assert planned == tracked


@pytest.mark.parametrize("shots", [None, 30])
def test_torch_backward_plan_matches_tracker(shots):
    torch = pytest.importorskip("torch")
    device = qp.device("default.qubit", seed=0)
    node = qp.QNode(noncommuting_terms_circuit, device, shots=shots)

    def run_training_step():
        # At a placeholder value of 0, this loss would have no gradient, and no shifts would run.
        loss = node(torch.tensor([0.3, 0.8], requires_grad=True)) ** 2
        loss.backward()

    planned, tracked = count_planned_and_tracked(device, run_training_step)
    assert planned == tracked


@pytest.mark.parametrize("shots", [None, 1000])
def test_jitted_function_retains_no_placeholder(shots):
    jax = pytest.importorskip("jax")
    device = qp.device("default.qubit", wires=2, seed=0)
    with jax.enable_x64(True):
        jitted_node = jax.jit(qp.QNode(product_state_circuit, device, shots=shots))
        with qp.Tracker(device) as tracker:
            assert plan(jitted_node, jax.numpy.zeros(2)).circuits == 1
        assert not tracker.totals
        np.testing.assert_allclose(jitted_node(jax.numpy.zeros(2)), [1, 0, 0, 0], atol=1e-6)


@pytest.mark.parametrize(
    "circuit", [labelled_wires_circuit, branching_circuit, probability_circuit]
)
def test_counts_scaled_from_one_sample_match_tracker(circuit):
    device = qp.device("default.qubit", seed=0)
    route = Route(circuit, device, shots=10)
    X = np.random.default_rng(0).normal(size=(5, 2))
    weights = np.ones(3)

    def run_all_calls():
        for samples in (X, X[:2], X[3:]):
            values, pullback = route.linearize(samples, weights)
            pullback(np.ones(values.shape))
        route(X, weights)
        route.estimate(X, weights)

    planned, tracked = count_planned_and_tracked(device, run_all_calls)
    assert planned == tracked


# From 0.46, PennyLane prepares signs with the same rotations as magnitudes.
SIGNED_CNOT_COUNT = 254
if qp.__version__.startswith("0.45"):
    SIGNED_CNOT_COUNT = 508


@pytest.mark.parametrize(("sign", "cnot_count"), [(1, 254), (-1, SIGNED_CNOT_COUNT)])
@pytest.mark.parametrize("through_route", [False, True])
def test_state_preparation_counts_costliest_sample(sign, cnot_count, through_route):
    X = np.random.default_rng(0).random((3, 256))
    X[0, 1:] = 0
    X[2, 77] = sign

    def circuit(x, weights):
        qp.AmplitudeEmbedding(x, range(8), normalize=True)
        return qp.expval(qp.Z(0))

    function = qp.QNode(circuit, qp.device("default.qubit"))
    if through_route:
        function = Route(function, broadcast=True)
    # A cascade of uniformly controlled rotations takes 2**n - 2 CNOTs, and phases take a second.
    assert plan(function, X, np.zeros(1)).two_wire_gates == cnot_count


def test_device_created_inside_function_runs_nothing():
    trackers = []

    def run_on_new_device():
        device = qp.device("lightning.qubit", wires=2)
        with qp.Tracker(device) as tracker:
            qp.QNode(controlled_rotation_circuit, device, shots=10)(np.ones(2))
        trackers.append(tracker)

    assert plan(run_on_new_device).circuits == 3
    assert not trackers[0].totals


def test_devices_run_normally_after_failed_plan():
    node = qp.QNode(product_state_circuit, qp.device("default.qubit"))

    def run_and_raise():
        node(np.zeros(2))
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        plan(run_and_raise)

    np.testing.assert_array_equal(node(np.zeros(2)), [1, 0, 0, 0])


def test_plan_does_not_charge_outer_budget():
    node = qp.QNode(controlled_rotation_circuit, qp.device("default.qubit"), shots=10)
    with budget(circuits=0) as usage:
        assert plan(node, np.ones(2)).circuits == 3
    assert usage.circuits == 0


def test_non_callable_function_raises():
    with pytest.raises(TypeError, match=r"plan\(model.fit, X, y\)"):
        plan(np.ones(3))
