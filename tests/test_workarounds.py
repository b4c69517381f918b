"""Each bug that `_core/workarounds` avoids, reproduced without this package.

Every test asserts the correct behaviour, and is expected to fail. An unexpected pass fails the run:
the bug is then fixed upstream, and the workaround that the test names can be removed.
"""

import numpy as np
import pennylane as qp
import pytest
from scipy.linalg import expm

pytestmark = pytest.mark.filterwarnings("ignore")


def mark_upstream_bug(workaround, raises=AssertionError):
    return pytest.mark.xfail(reason=f"see `{workaround}`", raises=raises, strict=True)


def build_qnode(queue_gates, device_name="default.qubit", n_wires=2, **options):
    def circuit(w):
        queue_gates(w)
        return qp.expval(qp.Z(0) + qp.X(n_wires - 1))

    return qp.QNode(circuit, qp.device(device_name, wires=n_wires), **options)


def compute_finite_differences(queue_gates, w, n_wires=2):
    qnode = build_qnode(queue_gates, n_wires=n_wires)
    w = np.asarray(w)
    steps = 1e-6 * np.eye(w.size).reshape(-1, *w.shape)
    derivatives = [np.sum(qnode(w + step) - qnode(w - step)) / 2e-6 for step in steps]
    return np.reshape(derivatives, w.shape)


def assert_autograd_gradient(queue_gates, w, device_name="default.qubit", n_wires=2, **options):
    qnode = build_qnode(queue_gates, device_name, n_wires, **options)
    actual = qp.grad(lambda w: qp.math.sum(qnode(w)))(qp.numpy.array(w))
    expected = compute_finite_differences(queue_gates, w, n_wires)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def assert_torch_gradient(queue_gates, w, n_wires=2, **options):
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(w, dtype=torch.double, requires_grad=True)
    qnode = build_qnode(queue_gates, n_wires=n_wires, **options)
    qnode(tensor).backward()
    expected = compute_finite_differences(queue_gates, w, n_wires)
    np.testing.assert_allclose(tensor.grad, expected, atol=1e-5)


def test_gradient_assertions_pass_for_rotations():
    def queue_gates(w):
        qp.RY(w[0], 0)
        qp.RX(w[1], 1)
        qp.CNOT([0, 1])

    for device_name in ("default.qubit", "lightning.qubit", "default.mixed"):
        assert_autograd_gradient(queue_gates, [0.3, 0.8], device_name)
    assert_autograd_gradient(queue_gates, [0.3, 0.8], diff_method="parameter-shift")
    assert_torch_gradient(queue_gates, [0.3, 0.8])


@mark_upstream_bug("split_batch")
def test_broadcast_expand_resets_batch_size():
    tape = qp.tape.QuantumScript([qp.MultiRZ(np.ones(3), [0, 1])], [qp.expval(qp.Z(0))])
    sample_tapes, _ = qp.transforms.broadcast_expand(tape)
    assert sample_tapes[0].operations[0].batch_size is None


@mark_upstream_bug("decompose_for_adjoint")
def test_lightning_gradient_after_diagonal_unitary():
    def queue_gates(w):
        qp.RY(w[0], 0)
        qp.Hadamard(1)
        qp.DiagonalQubitUnitary(np.exp(1j * np.arange(4) ** 2), [0, 1])
        qp.RY(w[1], 1)

    assert_autograd_gradient(queue_gates, [0.3, 0.8], "lightning.qubit")


@mark_upstream_bug("freeze_constants")
def test_parameter_shift_skips_pennylane_numpy_constant():
    def queue_gates(w):
        qp.RX(qp.numpy.array(0.2), 0)
        qp.RY(w, 0)

    qnode = build_qnode(queue_gates, diff_method="parameter-shift")
    with qp.Tracker(qnode.device) as tracker:
        qp.grad(qnode)(qp.numpy.array(0.3))
    assert tracker.totals["executions"] == 3


@mark_upstream_bug("needs_batch_split")
def test_default_qubit_gradient_of_wide_batch():
    def queue_gates(w):
        for wire in range(12):
            qp.RY(w * (wire + 1) / 5, wire)

    assert_autograd_gradient(queue_gates, [0.3, 0.8], n_wires=12)


@mark_upstream_bug("detach_parameters")
def test_evolution_matrix_with_pennylane_numpy_time():
    hamiltonian = qp.X(0) + qp.Z(0) @ qp.Y(1)
    actual = qp.matrix(qp.evolve(hamiltonian, qp.numpy.array(0.4)))
    np.testing.assert_allclose(actual, expm(-0.4j * qp.matrix(hamiltonian)), atol=1e-10)


@mark_upstream_bug("param_shift")
def test_parameter_shift_gradient_of_exponential():
    assert_autograd_gradient(lambda w: qp.exp(qp.X(0), 1j * w), 0.4, diff_method="parameter-shift")


@mark_upstream_bug("_expand_exponentials")
def test_autograd_gradient_of_evolved_sum():
    assert_autograd_gradient(lambda w: qp.evolve(qp.X(0) + qp.Z(0), w), 0.4)


@mark_upstream_bug("param_shift", raises=IndexError)
def test_parameter_shift_gradient_of_evolved_sum():
    hamiltonian = qp.X(0) + qp.Y(0) @ qp.Z(1) + 0.5 * qp.Z(0)
    assert_autograd_gradient(
        lambda w: qp.evolve(hamiltonian, w), 0.4, diff_method="parameter-shift"
    )


@mark_upstream_bug("check_gradient")
def test_torch_gradient_of_block_encoding():
    assert_torch_gradient(lambda w: qp.BlockEncode(w, [0, 1]), [[0.9, 0.8], [0.3, 0.7]])


@mark_upstream_bug("merge_preparations")
def test_gradient_of_late_preparation_at_zero_amplitude():
    def queue_gates(w):
        qp.Hadamard(0)
        qp.StatePrep(w / qp.math.sqrt(qp.math.sum(w**2)), [1, 2])

    assert_autograd_gradient(queue_gates, [0.6, 0.0, 0.0, 0.8], n_wires=3)


@mark_upstream_bug("renormalize_state")
def test_gradient_of_normalization_at_unit_norm():
    qnode = build_qnode(lambda w: qp.StatePrep(w, [0, 1], normalize=True))
    w = qp.numpy.array([0.1, 0.5, 0.5, 0.7])
    # The output does not depend on the norm of `w`, so the radial derivative is 0.
    assert qp.grad(qnode)(w) @ w == pytest.approx(0, abs=1e-9)


@mark_upstream_bug("expand_controlled_gate")
def test_gradient_of_controlled_gate_at_identity():
    def queue_gates(w):
        qp.Hadamard(0)
        qp.Hadamard(1)
        qp.ctrl(qp.U3(w[0], w[1], w[2], 2), 0)

    assert_autograd_gradient(queue_gates, [0.0, 0.0, 0.0], "lightning.qubit", n_wires=3)


@mark_upstream_bug("decompose_once")
def test_fable_gradient_at_uniform_matrix():
    matrix = np.full((2, 2), 0.3)
    assert_autograd_gradient(lambda w: qp.FABLE(w, range(3), tol=0), matrix, n_wires=3)


@mark_upstream_bug("measure_density_matrices")
def test_default_mixed_gradient_at_zero_probability():
    @qp.qnode(qp.device("default.mixed", wires=2))
    def circuit(w):
        qp.RY(w, 0)
        qp.CNOT([0, 1])
        return qp.probs([0, 1])

    gradient = qp.grad(lambda w: circuit(w)[0])(qp.numpy.array(0.4))
    assert gradient == pytest.approx(-np.sin(0.4) / 2)


@mark_upstream_bug("check_remote_wires")
def test_qiskit_remote_supports_permuted_wires():
    aer = pytest.importorskip("qiskit_aer")

    @qp.qnode(qp.device("qiskit.remote", wires=[1, 0], backend=aer.AerSimulator()), shots=10)
    def circuit():
        qp.X(1)
        return qp.probs([0, 1])

    assert circuit().tolist() == [0, 1, 0, 0]
