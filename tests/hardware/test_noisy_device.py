"""The benchmarks' noisy device against Aer, on the same routed and scheduled circuit."""

import numpy as np
import pennylane as qp
import pytest

import pennylane_symreg as sr
from tests.test_benchmarks import load_script

pytest.importorskip("pennylane_qiskit")
fake_provider = pytest.importorskip("qiskit_ibm_runtime.fake_provider")
qiskit_aer = pytest.importorskip("qiskit_aer")

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*IBMFractionalTranslationPlugin is deprecated:DeprecationWarning"
)


@pytest.fixture
def device_class(monkeypatch):
    return load_script("accuracy/noisy_device.py", monkeypatch)["NoisyDevice"]


def simulate_with_aer(circuit, backend):
    """Return the distribution of the measured bits, from Aer's density matrix and noise model."""
    qubits_by_bit = {
        circuit.find_bit(item.clbits[0]).index: circuit.find_bit(item.qubits[0]).index
        for item in circuit.data
        if item.name == "measure"
    }
    qubits = [qubits_by_bit[bit] for bit in sorted(qubits_by_bit)]
    circuit = circuit.remove_final_measurements(inplace=False)
    circuit.save_probabilities(qubits[::-1])
    simulator = qiskit_aer.AerSimulator.from_backend(backend, method="density_matrix")
    probabilities = simulator.run(circuit, shots=1).result().data()["probabilities"]
    confusion = np.ones((1, 1))
    for qubit in qubits:
        error = backend.target["measure"][qubit,].error
        confusion = np.kron(confusion, [[1 - error, error], [error, 1 - error]])
    return confusion @ probabilities


def test_probabilities_match_aer_density_matrix(device_class):
    backend = fake_provider.FakeManilaV2()
    device = device_class(backend, 4)
    angles = np.random.default_rng(0).uniform(0, 6, (2, 9))

    def build_tape(row):
        operations = [qp.RY(row[wire], wire) for wire in range(4)]
        # These pairs form a triangle, so that routing adds a SWAP.
        for index, pair in enumerate([(0, 1), (2, 1), (2, 0), (3, 0)]):
            operations += [qp.CRX(row[4 + index], pair), qp.Hadamard(pair[0])]
        return qp.tape.QuantumScript([*operations, qp.RX(row[8], 3)], [qp.sample()], shots=10)

    tapes = [build_tape(row) for row in angles]
    probabilities = device.compute_probabilities(tapes)

    circuit = device.schedule_circuit(tapes[0])
    assert circuit.num_nonlocal_gates() > 8
    for row, actual in zip(angles, probabilities, strict=True):
        expected = simulate_with_aer(circuit.assign_parameters(row), backend)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("readout", ["mean", "probs"])
def test_zero_noise_scale_matches_simulator_up_to_shot_noise(device_class, readout):
    X = np.random.default_rng(0).normal(size=(20, 6))
    model = sr.QNNClassifier(n_wires=3, encoding="dense_angle", readout=readout, random_state=0)
    expected = model.fit(X, X[:, 0] > 0).decision_function(X)

    device = device_class(fake_provider.FakeManilaV2(), 3, noise_scale=0)
    model.set_params(device=device, shots=20_000)
    decisions, standard_errors = model.decision_function(X, return_std=True)

    assert np.all(np.abs(decisions - expected) < 4 * standard_errors)
    assert standard_errors.max() < 0.05 * expected.std()
