"""The results and the errors of `symreg.qubit`."""

import pickle
import tracemalloc

import numpy as np
import pennylane as qp
import pytest
from scipy.sparse import csr_matrix
from scipy.stats import unitary_group

from pennylane_symreg.errors import TooLargeError
from pennylane_symreg.simulator.device import simulation

RNG = np.random.default_rng(0)
X = RNG.normal(size=(5, 3))
WEIGHTS = RNG.normal(size=(2, 3, 3))
UNITARY = unitary_group.rvs(4, random_state=0)
HERMITIAN = UNITARY + UNITARY.conj().T


def assert_results_equal(actual, expected):
    assert type(actual) is type(expected) or np.isscalar(expected) or expected.ndim == 0
    if isinstance(expected, tuple | list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_results_equal(actual_item, expected_item)
    elif isinstance(expected, dict):
        assert actual == expected
    else:
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-10, strict=True)


def assert_matches_default_qubit(circuit, wires=None, **options):
    qnode = qp.QNode(circuit, qp.device("symreg.qubit", wires=wires, seed=3), **options)
    reference = qp.QNode(circuit, qp.device("default.qubit", wires=wires, seed=3), **options)
    assert_results_equal(qnode(), reference())


def queue_model(x, wires=(0, 1, 2)):
    qp.AngleEmbedding(x, wires)
    qp.StronglyEntanglingLayers(WEIGHTS, wires)


EXACT_MEASUREMENTS = {
    "word": lambda: qp.expval(qp.Y(0) @ qp.X(2)),
    "idle wire": lambda: qp.expval(qp.Z(1) @ qp.Z(3)),
    "identity": lambda: qp.expval(qp.Identity(1)),
    "hamiltonian": lambda: qp.expval(qp.Hamiltonian([0.3, -2], [qp.Y(0) @ qp.Y(1), qp.Z(2)])),
    "hermitian": lambda: qp.expval(qp.Hermitian(HERMITIAN, [2, 0])),
    "mixed sum": lambda: qp.expval(
        0.5 * qp.Hermitian(HERMITIAN, [2, 0]) @ qp.Y(1) + qp.Hadamard(1)
    ),
    "projector": lambda: qp.expval(qp.Projector([1, 0], [2, 1])),
    "vector projector": lambda: qp.expval(qp.Projector(UNITARY[0], [2, 1])),
    "sparse": lambda: qp.expval(qp.SparseHamiltonian(csr_matrix(HERMITIAN), [1, 0])),
    "variance": lambda: qp.var(qp.X(0) @ qp.Y(1) + 0.4 * qp.Z(0)),
    "hermitian variance": lambda: qp.var(qp.Hermitian(HERMITIAN, [1, 2])),
    "probs": lambda: qp.probs(),
    "marginal": lambda: qp.probs([2, 0]),
    "rotated probs": lambda: qp.probs(op=qp.X(1) @ qp.Y(0)),
    "state": lambda: qp.state(),
    "density matrix": lambda: qp.density_matrix([2, 0]),
    "entropies": lambda: (qp.vn_entropy([1]), qp.purity([0, 2]), qp.mutual_info([0], [2])),
    "several": lambda: [qp.expval(qp.Z(0)), qp.probs(1), qp.var(qp.Y(1)), qp.expval(qp.X(0))],
}


@pytest.mark.parametrize("x", [X[0], X], ids=["sample", "batch"])
@pytest.mark.parametrize("wires", [None, [3, 2, 0, 1]])
@pytest.mark.parametrize("name", EXACT_MEASUREMENTS)
def test_exact_measurements_match_default_qubit(name, wires, x):
    def circuit():
        queue_model(x)
        return EXACT_MEASUREMENTS[name]()

    assert_matches_default_qubit(circuit, wires=wires)


def test_single_sample_batch_keeps_batch_axis():
    def circuit():
        queue_model(X[:1])
        return qp.expval(qp.Z(0)), qp.probs(), qp.state()

    assert_matches_default_qubit(circuit)


@pytest.mark.parametrize("labels", [("b", "a", 7), (2, 0, 1), (5, 1, 3)])
def test_wire_order_without_device_wires(labels):
    def circuit():
        queue_model(X, labels)
        return qp.state(), qp.probs(), qp.expval(qp.X("idle"))

    assert_matches_default_qubit(circuit)


SAMPLED_MEASUREMENTS = {
    "sample": lambda: qp.sample(),
    "eigenvalues": lambda: qp.sample(qp.X(0) @ qp.Z(2)),
    "counts": lambda: qp.counts(wires=[2, 0]),
    "several": lambda: (qp.expval(qp.X(0) + qp.Z(0)), qp.probs([1]), qp.var(qp.Y(2))),
    "one basis": lambda: (qp.expval(qp.Y(2) @ qp.X(0)), qp.var(qp.X(0)), qp.counts(qp.Z(1))),
    "two bases": lambda: (qp.expval(qp.Y(2) @ qp.X(0)), qp.expval(qp.Z(0))),
    "rotated probs": lambda: qp.probs(op=qp.Y(2) @ qp.X(0)),
    "shadow": lambda: qp.classical_shadow([0, 1], seed=1),
}


@pytest.mark.parametrize("x", [X[0], X], ids=["sample", "batch"])
@pytest.mark.parametrize("shots", [20, (5, 7)])
@pytest.mark.parametrize("name", SAMPLED_MEASUREMENTS)
def test_seeded_shots_match_default_qubit(name, shots, x):
    def circuit():
        queue_model(x)
        return SAMPLED_MEASUREMENTS[name]()

    assert_matches_default_qubit(circuit, wires=3, shots=shots)


def test_calls_advance_generator_and_pickling_preserves_state():
    device = qp.device("symreg.qubit", seed=1)
    unpickled_device = pickle.loads(pickle.dumps(device))
    tape = qp.tape.QuantumScript([qp.Hadamard(0)], [qp.sample(wires=0)], shots=64)

    first_samples = device.execute(tape)
    second_samples = device.execute(tape)

    assert (first_samples != second_samples).any()
    np.testing.assert_array_equal(unpickled_device.execute(tape), first_samples)


def measure_and_reuse_wire():
    queue_model(X)
    outcome = qp.measure(0, reset=True)
    qp.cond(outcome, qp.RY)(0.7, 1)
    qp.CNOT([1, 0])
    return qp.expval(qp.Z(0)), qp.probs(op=outcome), qp.expval(2 * outcome)


def postselect_wire():
    queue_model(X)
    qp.measure(0, postselect=1)
    return qp.expval(qp.Z(1))


def allocate_work_wire():
    queue_model(X[0])
    with qp.allocation.allocate(1, restored=True) as (work_wire,):
        for _ in range(2):
            qp.CNOT([0, work_wire])
            qp.CZ([work_wire, 1])
    return qp.probs([0, 1, 2])


@pytest.mark.parametrize("circuit", [measure_and_reuse_wire, postselect_wire, allocate_work_wire])
def test_dynamic_circuits_match_default_qubit(circuit):
    assert_matches_default_qubit(circuit)


def test_explicit_mcm_method_matches_default_qubit():
    assert_matches_default_qubit(measure_and_reuse_wire, shots=10, mcm_method="one-shot")


OPERATORS = {
    "partial preparation": lambda: qp.StatePrep(UNITARY[0], [2, 0]),
    "batched preparation": lambda: qp.StatePrep(UNITARY[:3], [1, 2]),
    "sparse preparation": lambda: qp.StatePrep(csr_matrix(UNITARY[:1]), [1, 2]),
    "late preparation": lambda: (qp.Hadamard(0), qp.StatePrep(UNITARY[0], [1, 2])),
    "basis state": lambda: qp.BasisState([1, 0], [2, 0]),
    "padding": lambda: qp.AmplitudeEmbedding(X[:, :3], [0, 1, 2], pad_with=0.1),
    "batched weights": lambda: qp.BasicEntanglerLayers(WEIGHTS.reshape(3, 2, 3), [0, 1, 2]),
    "short embedding": lambda: qp.AngleEmbedding([0.3, 2], [2, 0, 1], "Y"),
    "ranges": lambda: qp.StronglyEntanglingLayers(WEIGHTS, [3, 0, 2], [2, 2], qp.CY),
    "other entangler": lambda: qp.StronglyEntanglingLayers(
        WEIGHTS, [3, 0, 2], imprimitive=qp.ISWAP
    ),
    "one-wire layers": lambda: qp.StronglyEntanglingLayers(WEIGHTS[:, :1], [1]),
    "batched unitary": lambda: qp.QubitUnitary(np.stack([UNITARY, UNITARY.T]), [1, 0]),
    "batched small unitary": lambda: qp.QubitUnitary(unitary_group.rvs(2, 3, 0), 1),
    "not unitary": lambda: (qp.Hadamard(0), qp.QubitUnitary(HERMITIAN, [1, 0])),
    "qft": lambda: (qp.RY(0.3, 1), qp.adjoint(qp.QFT([2, 0, 1]))),
    "power": lambda: (qp.Hadamard(0), qp.pow(qp.CRX(0.3, [0, 1]), 2.5)),
    "evolution": lambda: qp.evolve(qp.X(0) + qp.Z(0) @ qp.Y(1), 0.7),
    "work wires": lambda: (queue_model(X[0]), qp.ctrl(qp.Rot(1, 2, 3, 2), [0, 1], work_wires=[3])),
    "markers": lambda: (qp.Barrier(), qp.Snapshot(), qp.GlobalPhase(0.4), qp.RX(1, 0)),
    "no gates": lambda: None,
}


@pytest.mark.parametrize("name", OPERATORS)
def test_operators_match_default_qubit(name):
    def circuit():
        OPERATORS[name]()
        return qp.state()

    assert_matches_default_qubit(circuit, wires=4)


def test_circuit_without_wires():
    def circuit():
        qp.GlobalPhase(0.3)
        return qp.expval(2 * qp.Identity())

    assert_matches_default_qubit(circuit)


def test_snapshots():
    def circuit():
        qp.RX(0.4, 0)
        qp.Snapshot("middle", qp.expval(qp.Z(0)))
        qp.RX(0.4, 0)
        return qp.expval(qp.Z(0))

    with pytest.warns(UserWarning, match="Snapshots are not supported for the given device"):
        results = qp.snapshots(qp.QNode(circuit, qp.device("symreg.qubit")))()

    assert results == pytest.approx({"middle": np.cos(0.4), "execution_results": np.cos(0.8)})


@pytest.mark.parametrize("shots", [None, 10, (3, 4)])
def test_chunked_batch_matches_default_qubit(monkeypatch, shots):
    monkeypatch.setattr(simulation, "CHUNK_BYTES", 300)

    def circuit():
        queue_model(X)
        if shots is None:
            return qp.probs([1]), qp.state()
        return qp.probs([1]), qp.counts()

    assert_matches_default_qubit(circuit, wires=3, shots=shots)


def test_peak_memory_stays_below_batch_state_size(monkeypatch):
    monkeypatch.setattr(simulation, "CHUNK_BYTES", 2**19)
    monkeypatch.setattr(simulation, "MAX_RESIDUAL_BYTES", 2**19)

    @qp.qnode(qp.device("symreg.qubit"))
    def circuit(x, w):
        qp.RX(x, 0)
        qp.BasicEntanglerLayers(w, range(10))
        return qp.expval(qp.Z(0))

    compute_gradient = qp.grad(lambda x, w: circuit(x, w).sum())
    weights = qp.numpy.ones((1, 10))
    compute_gradient(np.ones(2), weights)  # Load the kernels before measuring.
    tracemalloc.start()
    compute_gradient(np.ones(2048), weights)  # All the states together would take 32 MiB.
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert peak_bytes < 8 * 2**20


def test_tracker_counts_samples_and_backward_passes():
    device = qp.device("symreg.qubit")

    @qp.qnode(device)
    def circuit(w):
        queue_model(X)
        qp.RY(w, 0)
        return qp.expval(qp.Z(0))

    with qp.Tracker(device) as tracker:
        qp.grad(lambda w: circuit(w).sum())(qp.numpy.array(0.2))

    expected = {"batches": 1, "simulations": 1, "executions": 5, "vjp_batches": 1, "vjps": 1}
    assert {name: tracker.totals[name] for name in expected} == expected


def run_circuit(queue_gates, measure=lambda: qp.expval(qp.Z(0)), wires=None, **options):
    @qp.qnode(qp.device("symreg.qubit", wires=wires), **options)
    def circuit():
        queue_gates()
        return measure()

    return circuit()


@pytest.mark.filterwarnings("ignore:invalid value encountered in divide")  # From the template.
@pytest.mark.parametrize("normalize", [True, False])
def test_zero_state_error_reports_row(normalize):
    states = np.array([[0.6, 0.8], [0, 0]])

    with pytest.raises(ValueError, match="row 1"):
        run_circuit(lambda: qp.StatePrep(states, 0, normalize=normalize))


@pytest.mark.parametrize("angle", [np.nan, np.array([0, np.inf])])
def test_non_finite_angle_raises(angle):
    with pytest.raises(ValueError, match="NaN or infinit"):
        run_circuit(lambda: qp.RX(angle, 0))


def test_sampling_unnormalized_state_raises():
    with pytest.raises(ValueError, match=r"norm 1, got 5\..*normalize=True"):
        run_circuit(lambda: qp.StatePrep([3.0, 4.0], 0), shots=10)


def test_mismatched_batch_sizes_raise():
    with pytest.raises(ValueError, match="batch"):
        run_circuit(lambda: (qp.RX(np.ones(2), 0), qp.RX(np.ones(3), 0)))


def test_noise_channel_error_suggests_default_mixed():
    with pytest.raises(qp.exceptions.DeviceError, match=r"BitFlip.*default\.mixed"):
        run_circuit(lambda: qp.BitFlip(0.1, 0))


def test_unknown_wire_and_unsupported_measurement_raise():
    with pytest.raises(qp.exceptions.WireError, match="not found on the device"):
        run_circuit(lambda: qp.X("a"), wires=2)
    with pytest.raises(qp.exceptions.DeviceError, match="analytic"):
        run_circuit(lambda: qp.X(0), qp.sample)


@pytest.mark.parametrize(
    "queue_gates",
    [
        lambda: qp.BasisState(np.ones(40, int), range(40)),
        lambda: [qp.Projector([0], wire) for wire in range(2000)],
    ],
)
def test_oversized_circuit_raises(queue_gates):
    with pytest.raises(TooLargeError, match=r"wires needs .* GiB.*default\.tensor"):
        run_circuit(queue_gates)


def test_oversized_results_raise():
    with pytest.raises(TooLargeError, match="100000 rows"):
        run_circuit(lambda: qp.RX(np.zeros(100_000), 0), qp.probs, wires=20)


def test_simulation_omits_idle_device_wires():
    assert run_circuit(lambda: qp.RX(0.3, 0), wires=100) == pytest.approx(np.cos(0.3))
