"""Transforms and noise models that a user attaches to a device or a QNode take effect."""

import tracemalloc

import numpy as np
import pennylane as qp
import pytest

import pennylane_symreg as sr
from pennylane_symreg.hardware import route
from tests.guarantees.common import (
    FAST_FIT_PARAMS,
    WIRES,
    X,
    assert_close,
    create_small_search,
    create_user_circuit_model,
    embed_angles,
    y,
)

SIMULATORS = ["symreg.qubit", "lightning.qubit", "default.mixed"]


def rotate_last_wire(operation, **_):
    qp.RX(0.4, operation.wires[-1])


def rotate_measured_wires(measurement, **_):
    for wire in measurement.wires:
        qp.RY(0.7, wire)


GATE_NOISE = qp.NoiseModel({qp.noise.op_in(["CZ", "CRX", "CNOT"]): rotate_last_wire})
READOUT_NOISE = qp.NoiseModel(
    {}, {qp.noise.meas_eq(qp.expval) | qp.noise.meas_eq(qp.probs): rotate_measured_wires}
)


def create_noisy_device(device_name, noise=GATE_NOISE, **options):
    return qp.add_noise(qp.device(device_name, wires=3, **options), noise)


def entangling_circuit(x, w):
    embed_angles(x)
    qp.StronglyEntanglingLayers(w, WIRES)
    return qp.expval(qp.Z(0))


def fit_and_evaluate(model_name, device):
    if model_name == "QGAN":
        model = sr.PatchQGAN(
            n_wires=3, n_ancillas=1, depth=2, batch_size=2, device=device, **FAST_FIT_PARAMS
        )
        return model.fit(X).sample(2)
    model = {
        "QNN": sr.QNNClassifier(**FAST_FIT_PARAMS),
        "QCNN": sr.QCNNClassifier("hkp5", n_wires=3, encoding="angle", **FAST_FIT_PARAMS),
        "search": create_small_search(n_wires=3, encoding="angle"),
        "user circuit": create_user_circuit_model(entangling_circuit, weight_shapes=(1, 3, 3)),
    }[model_name]
    return model.set_params(device=device, batch_size=3).fit(X, y).decision_function(X[:3])


@pytest.mark.parametrize("noise", [GATE_NOISE, READOUT_NOISE], ids=["gates", "read-out"])
@pytest.mark.parametrize("model_name", ["QNN", "QCNN", "search", "user circuit", "QGAN"])
@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
def test_noisy_simulators_match_default_qubit(model_name, noise):
    expected = fit_and_evaluate(model_name, create_noisy_device("default.qubit", noise))
    assert np.abs(expected - fit_and_evaluate(model_name, None)).max() > 1e-4
    for device_name in SIMULATORS:
        assert_close(
            fit_and_evaluate(model_name, create_noisy_device(device_name, noise)), expected, 1e-6
        )


def test_channel_on_simulator_raises():
    device = qp.noise.insert(qp.device("symreg.qubit"), qp.BitFlip, 0.1)
    with pytest.raises(qp.exceptions.DeviceError, match=r"default\.mixed"):
        qp.QNode(entangling_circuit, device)(X[0], np.ones((1, 3, 3)))


def test_simulator_gate_counts_match_default_qubit():
    for device_name in ("symreg.qubit", "default.qubit"):
        qnode = qp.QNode(entangling_circuit, qp.device(device_name))
        specs = qp.specs(qnode, level="device")(X[0], np.ones((2, 3, 3)))
        assert specs["resources"].gate_types == {"RY": 3, "Rot": 6, "CNOT": 6}


def generate_qnode_factories():
    """Yield each function that returns a QNode for a device, with a sample and weights for it."""
    qnn = sr.QNNClassifier(**FAST_FIT_PARAMS).fit(X, y)
    yield qnn.to_qnode, qnn.prepare(X)[0], qnn.weights_

    qgan = sr.PatchQGAN(n_wires=3, **FAST_FIT_PARAMS).fit(X)
    yield qgan.to_qnode, X[0], qgan.weights_[0]

    search = create_small_search(n_wires=3, encoding="tree").fit(X, y)
    best_model = search.best_estimator_
    yield search.to_qnode, best_model.prepare(X)[0], best_model.weights_

    yield lambda device: sr.qcnn_qnode("hkp5", n_wires=3, device=device), np.arange(8), np.ones(16)


def test_returned_qnodes_expose_standard_gates():
    for create_qnode, sample, weights in generate_qnode_factories():
        qnode = create_qnode("default.qubit")
        expected = create_qnode(create_noisy_device("default.qubit"))(sample, weights)
        assert np.abs(expected - qnode(sample, weights)).max() > 1e-4
        for device_name in ("default.qubit", *SIMULATORS):
            noisy_qnode = qp.add_noise(create_qnode(device_name), GATE_NOISE)
            assert_close(noisy_qnode(sample, weights), expected)

        gate_names = qp.specs(qnode)(sample, weights)["resources"].gate_types
        assert all(hasattr(qp, gate_name) for gate_name in gate_names)
        assert "Ansatz" not in qp.draw(qnode)(sample, weights)
        assert "ry(" in qp.to_openqasm(qnode)(sample, weights)


@pytest.mark.parametrize("device_name", ["default.qubit", "symreg.qubit"])
def test_return_std_preserves_readout_noise(device_name):
    model = sr.QNNClassifier(**FAST_FIT_PARAMS).fit(X, y)
    expected = model.set_params(
        device=create_noisy_device(device_name, READOUT_NOISE)
    ).decision_function(X[:4])
    model.set_params(device=create_noisy_device(device_name, READOUT_NOISE, seed=0), shots=20_000)
    decisions, errors = model.decision_function(X[:4], return_std=True)
    assert (np.abs(decisions - expected) < 4 * errors).all()


def test_input_density_includes_device_noise():
    device = qp.noise.insert(qp.device("default.mixed", wires=3), qp.AmplitudeDamping, 0.3)

    @qp.qnode(device)
    def circuit(x):
        embed_angles(x)
        return qp.state()

    assert_close(sr.input_density(circuit, X).matrix(), np.mean([circuit(x) for x in X], axis=0))


def test_default_mixed_backpropagates_at_zero_probability():
    def circuit(x, w):
        qp.RY(x[0], 0)
        qp.RX(w[0], 0)
        qp.RZ(w[1], 1)
        qp.CZ([0, 1])
        return qp.expval(qp.Z(0) + qp.Z(1))

    device = qp.device("default.mixed", wires=3)
    model = create_user_circuit_model(
        qp.QNode(circuit, device), weight_shapes=2, strength=0, batch_size=5
    )
    assert sr.plan(model.fit, X, y).circuits == 10
    backprop_weights = model.fit(X, y).weights_
    shift_weights = model.set_params(diff_method="parameter-shift").fit(X, y).weights_
    assert_close(backprop_weights, shift_weights, 1e-6)


def test_default_mixed_chunking_reduces_peak_memory(monkeypatch):
    samples = np.random.default_rng(0).uniform(size=(24, 5))
    model = sr.QNNClassifier(device="default.mixed", **FAST_FIT_PARAMS).set_params(steps=1)

    def fit_and_measure_memory():
        tracemalloc.start()
        model.fit(samples, y)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return model.weights_, peak_bytes

    unchunked_weights, unchunked_peak_bytes = fit_and_measure_memory()
    monkeypatch.setattr(route, "_MAX_CHUNK_BYTES", 2**22)
    chunked_weights, chunked_peak_bytes = fit_and_measure_memory()
    assert_close(chunked_weights, unchunked_weights)
    assert chunked_peak_bytes < unchunked_peak_bytes / 3
