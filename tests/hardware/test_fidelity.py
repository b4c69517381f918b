"""`Plan.estimated_fidelity` and `min_fidelity`, against the circuits that IBM receives."""

import math
from unittest.mock import patch

import numpy as np
import pennylane as qp
import pytest

import pennylane_symreg as sr

pytest.importorskip("pennylane_qiskit")
runtime = pytest.importorskip("qiskit_ibm_runtime")
fake_provider = pytest.importorskip("qiskit_ibm_runtime.fake_provider")
qiskit_aer = pytest.importorskip("qiskit_aer")

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*IBMFractionalTranslationPlugin is deprecated:DeprecationWarning"
)

X = np.random.default_rng(0).random((30, 31))
Y = np.arange(30) % 3
SETTINGS = {"steps": 2, "random_state": 0, "progress": False}


def create_device(wires=5, backend=None, **options):
    if backend is None:
        backend = fake_provider.FakeManilaV2()
    return qp.device("qiskit.remote", wires=wires, backend=backend, seed_transpiler=0, **options)


@pytest.fixture
def submitted_circuits():
    """Collect the circuit of each PUB that either primitive receives."""
    circuits = []

    def spy_on(primitive_class):
        original_run = primitive_class.run

        def run(primitive, pubs):
            circuits.extend(pub[0] for pub in pubs)
            return original_run(primitive, pubs)

        return patch.object(primitive_class, "run", run)

    with spy_on(runtime.SamplerV2), spy_on(runtime.EstimatorV2):
        yield circuits


def multiply_success_probabilities(circuit, backend):
    """Use the backend's raw calibration record, and not the `Target` that the package reads."""
    properties = backend.properties()
    factors = []
    for instruction in circuit.data:
        qubits = [circuit.find_bit(qubit).index for qubit in instruction.qubits]
        if instruction.name == "measure":
            factors.append(1 - properties.readout_error(qubits[0]))
        elif instruction.name != "barrier":
            factors.append(1 - properties.gate_error(instruction.name, qubits))
    return math.prod(factors)


@pytest.mark.parametrize("topology", ["line", "all"])
def test_estimate_matches_submitted_circuit(topology, submitted_circuits):
    device = create_device(4)
    model = sr.QNNClassifier(preset="hardware", n_wires=4, topology=topology, **SETTINGS).fit(X, Y)
    model.set_params(device=device, shots=10, min_fidelity=0)

    cost = sr.plan(model.predict, X[:2])
    model.predict(X[:2])

    (circuit,) = submitted_circuits
    expected = multiply_success_probabilities(circuit, device.backend)
    assert cost.estimated_fidelity == pytest.approx(expected)
    assert f"Estimated fidelity: {expected:.2g}" in repr(cost)


@pytest.mark.parametrize("measure", [lambda: qp.expval(qp.Z(1)), lambda: qp.probs(wires=[1])])
def test_estimate_counts_only_measured_qubit_after_layout(measure):
    device = create_device(3, initial_layout=[0, 3, 4])
    properties = device.backend.properties()

    @qp.qnode(device, shots=10)
    def circuit():
        qp.X(1)
        return measure()

    expected = (1 - properties.gate_error("x", 3)) * (1 - properties.readout_error(3))
    assert sr.plan(circuit).estimated_fidelity == pytest.approx(expected)


def test_estimate_is_lowest_among_backends():
    model = sr.QNNClassifier(preset="hardware", n_wires=3, **SETTINGS).fit(X, Y)
    devices = [create_device(3, initial_layout=layout) for layout in ([2, 3, 4], [0, 1, 2])]

    def predict_on(*selected_devices):
        for device in selected_devices:
            model.set_params(device=device, shots=10).predict(X[:1])

    estimates = [sr.plan(predict_on, device).estimated_fidelity for device in devices]
    assert estimates[0] != estimates[1]
    for order in (devices, devices[::-1]):
        assert sr.plan(predict_on, *order).estimated_fidelity == min(estimates)


def test_device_without_calibration_has_no_estimate_and_no_limit():
    model = sr.QCNNClassifier(**SETTINGS).fit(X, Y)
    for device in ("default.qubit", create_device(backend=qiskit_aer.AerSimulator())):
        model.set_params(device=device, shots=10, min_fidelity=1)

        assert sr.plan(model.predict, X[:1]).estimated_fidelity is None
        assert len(model.predict(X[:1])) == 1


@pytest.mark.parametrize(
    ("estimator_class", "gate_count"), [(sr.QNNClassifier, 18), (sr.QCNNClassifier, 24)]
)
def test_routing_adds_no_gate_to_hardware_preset(estimator_class, gate_count):
    model = estimator_class(preset="hardware", **SETTINGS).fit(X, Y)
    model.set_params(device=create_device(10, fake_provider.FakeGuadalupeV2()), shots=10)

    assert sr.plan(model.predict, X[:1]).two_wire_gates == gate_count


@pytest.mark.parametrize("labels", [Y, Y > 0], ids=["sampler", "estimator"])
@pytest.mark.parametrize(
    "call",
    [
        lambda model, labels: model.predict(X),
        lambda model, labels: model.decision_function(X, return_std=True),
        lambda model, labels: model.calibrate_head(X),
        lambda model, labels: model.fit(X, labels),
    ],
    ids=["predict", "return_std", "calibrate_head", "fit"],
)
def test_default_limit_refuses_deep_circuit_before_any_job(call, labels, submitted_circuits):
    model = sr.QCNNClassifier([qp.RY, qp.CNOT] * 40, **SETTINGS).fit(X, labels)
    weights = model.weights_
    model.set_params(device=create_device(), shots=10)
    cost = sr.plan(model.predict, X)

    with sr.budget(circuits=0), pytest.raises(sr.errors.LowFidelityError) as error:
        call(model, labels)

    assert not submitted_circuits
    assert "would be refused" in repr(cost)
    assert model.weights_ is weights
    assert f"{cost.two_wire_gates} two-qubit gates" in str(error.value)
    assert f"fidelity of {cost.estimated_fidelity:.2g}" in str(error.value)
    assert 'preset="hardware"' in str(error.value)


def test_limit_is_compared_with_estimate():
    model = sr.QNNClassifier(n_wires=2, multi_class="ovr", symmetry="reversal", **SETTINGS)
    model.fit(X, Y).set_params(device=create_device(2), shots=10)
    estimate = sr.plan(model.predict, X[:1]).estimated_fidelity

    assert len(model.set_params(min_fidelity=estimate - 1e-6).predict(X[:1])) == 1
    model.set_params(min_fidelity=estimate + 1e-6)
    for estimator in (model, model.estimators_[0]):
        with pytest.raises(ValueError, match="min_fidelity"):
            estimator.predict(X[:1])


def test_qgan_and_user_qnode_obey_limit(submitted_circuits):
    device = create_device(2)

    @qp.qnode(device, shots=10)
    def circuit(x, w):
        qp.RY(x[0] + w, 0)
        return qp.expval(qp.Z(0))

    model = sr.QNNClassifier(circuit=circuit, weight_shapes={"w": ()}, strength=0, min_fidelity=1)
    qgan = sr.PatchQGAN(n_wires=2, n_ancillas=1, device=device, shots=10, min_fidelity=1)

    with pytest.raises(sr.errors.LowFidelityError):
        model.fit(X, Y > 0)
    with pytest.raises(sr.errors.LowFidelityError):
        qgan.fit(X[:, :4])
    assert not submitted_circuits


def test_measured_penalty_obeys_limit(submitted_circuits):
    @qp.qnode(qp.device("default.qubit"))
    def circuit(x, w):
        qp.RY(x[0], 0)
        qp.RY(w, 0)
        return qp.expval(qp.Z(0))

    options = {"method": "measured", "device": create_device(2), "shots": 10}
    model = sr.QNNClassifier(circuit=circuit, weight_shapes={"w": ()}, penalty_options=options)

    with pytest.raises(sr.errors.LowFidelityError):
        model.set_params(symmetry="X", strength=0.1, min_fidelity=1).fit(X, Y > 0)
    assert not submitted_circuits


def test_plan_of_search_bounds_gates_of_candidates():
    search = sr.QCNNSearch(preset="hardware", n_wires=3, n_particles=8, n_iterations=0, **SETTINGS)
    search.set_params(refit_steps=0, batch_size=1, optimizer="spsa", max_two_wire_gates=8)
    gate_counts = [row["two_wire_gates"] for row in search.fit(X, Y).history_]

    cost = sr.plan(search.set_params(device=create_device(3), shots=10).fit, X, Y)

    assert 4 < max(gate_counts) <= cost.two_wire_gates <= 12


def test_search_on_device_reports_limit(submitted_circuits):
    search = sr.QCNNSearch(preset="hardware", n_wires=2, n_particles=2, n_iterations=0, **SETTINGS)
    search.set_params(device=create_device(2), shots=10, min_fidelity=1)

    with pytest.raises(ValueError, match="min_fidelity=1"):
        search.fit(X, Y)
    assert not submitted_circuits


def test_rerank_omits_finalists_below_limit():
    search = sr.QCNNSearch(preset="hardware", n_wires=4, n_particles=4, n_iterations=0, **SETTINGS)
    search.set_params(early_dropping=False, refit_steps=0).fit(X, Y)
    options = {"device": create_device(4), "shots": 10}
    lowest_estimate = sr.plan(search.rerank, X[:3], Y[:3], **options).estimated_fidelity

    with pytest.raises(sr.errors.LowFidelityError):
        search.set_params(min_fidelity=1).rerank(X[:3], Y[:3], **options)
    with pytest.warns(UserWarning, match="1 of 4 finalists were left out"):
        table = search.set_params(min_fidelity=lowest_estimate + 1e-9).rerank(
            X[:3], Y[:3], **options
        )

    assert len(table) == 3


@pytest.mark.parametrize("value", [-0.1, 50, np.nan, None, "0.5"])
def test_invalid_limit_is_refused(value):
    with pytest.raises((TypeError, ValueError), match="min_fidelity"):
        sr.QNNClassifier(min_fidelity=value).fit(X, Y)
