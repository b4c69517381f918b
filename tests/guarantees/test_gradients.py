"""A gradient is correct, or its computation raises an error."""

import numpy as np
import pennylane as qp
import pytest
from scipy.linalg import expm

import pennylane_symreg as sr
from pennylane_symreg.errors import UnsupportedGateError
from pennylane_symreg.hardware import Route
from tests.guarantees.common import (
    WIRES,
    assert_close,
    compute_autodiff_gradient,
    compute_finite_differences,
)

pytestmark = pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")

FRAMEWORKS = ["autograd", "torch", "jit"]
GENERIC_POINT = np.array([0.3, -0.8])
ORIGIN = np.zeros(2)
POINTS = [GENERIC_POINT, ORIGIN]
HERMITIAN_MATRIX = np.array([[1, 2 - 1j], [2 + 1j, -0.5]])


def build_noncommuting_hamiltonian():
    return qp.X(0) @ qp.X(1) + 0.5 * qp.Z(1) + 0.3 * qp.Y(2)


def build_trainable_hamiltonian(w):
    return qp.dot([w[0], w[1]], [qp.X(0), qp.Z(0) @ qp.Z(1)])


def compute_matrix(operator):
    return qp.matrix(operator, WIRES)


def compute_exponential(generator, angle):
    """Return the matrix of exp(i * `angle` * `generator`), by SciPy."""
    return expm(1j * angle * compute_matrix(generator))


def build_controlled_matrix(matrix):
    """Return the three-wire matrix that applies `matrix` to wire 1, controlled by wire 0."""
    identity_block = np.kron(np.diag([1, 0]), np.eye(4))
    target_block = np.kron(np.diag([0, 1]), np.kron(matrix, np.eye(2)))
    return identity_block + target_block


# For each case, functions of the weights that queue the gate and that return its reference matrix.
EXPONENTIALS = {
    "word": (
        lambda w: qp.exp(qp.X(0) @ qp.Y(1), 1j * w[0]),
        lambda w: compute_exponential(qp.X(0) @ qp.Y(1), w[0]),
    ),
    "commuting": (
        lambda w: qp.evolve(qp.X(0) + qp.X(1) + qp.I(2), w[0]),
        lambda w: compute_exponential(qp.X(0) + qp.X(1) + qp.I(2), -w[0]),
    ),
    "sum": (
        lambda w: qp.evolve(build_noncommuting_hamiltonian(), w[0]),
        lambda w: compute_exponential(build_noncommuting_hamiltonian(), -w[0]),
    ),
    "controlled": (
        lambda w: qp.ctrl(qp.exp(qp.Hermitian(HERMITIAN_MATRIX, 1), 1j * w[0]), 0),
        lambda w: build_controlled_matrix(expm(1j * w[0] * HERMITIAN_MATRIX)),
    ),
    "trotter": (
        lambda w: qp.TrotterProduct(qp.X(0) + qp.Z(0), w[0], order=2),
        lambda w: np.linalg.multi_dot(
            [compute_exponential(term, w[0]) for term in (qp.X(0) / 2, qp.Z(0), qp.X(0) / 2)]
        ),
    ),
    "coefficients": (
        lambda w: qp.evolve(build_trainable_hamiltonian(w), 0.7),
        lambda w: compute_exponential(build_trainable_hamiltonian(w), -0.7),
    ),
}


def build_circuit(apply_gate):
    """Return a quantum function of the weights that calls `apply_gate` between fixed layers."""

    def circuit(w):
        for wire in WIRES:
            qp.RY(0.4 + wire, wire)
            qp.RZ(0.2 + wire, wire)
        apply_gate(w)
        qp.CNOT([0, 1])
        qp.CNOT([2, 0])
        return qp.expval(qp.Z(0) + 0.5 * qp.X(1) + 0.3 * qp.Y(2))

    return circuit


def create_qnode(device_name, circuit, **options):
    return qp.QNode(circuit, qp.device(device_name), **options)


def build_reference_circuit(compute_gate_matrix):
    """Return the circuit of `build_circuit` whose gate is the unitary `compute_gate_matrix(w)`."""

    def apply_gate(w):
        with qp.QueuingManager.stop_recording():
            matrix = compute_gate_matrix(w)
        qp.QubitUnitary(matrix, WIRES)

    return build_circuit(apply_gate)


def compute_route_gradient(circuit, device_name, point):
    route = Route(lambda _, w: circuit(w), device_name)
    _, pullback = route.linearize(np.zeros((1, 1)), point)
    return pullback(np.ones(1))


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("name", EXPONENTIALS)
def test_exponential_gradients_on_simulator_and_in_penalty(name, framework):
    apply_gate, compute_gate_matrix = EXPONENTIALS[name]
    circuit = build_circuit(apply_gate)
    reference_circuit = build_reference_circuit(compute_gate_matrix)
    S = compute_matrix(qp.RY(0.8, 0) @ qp.RX(0.5, 1) @ qp.S(2))
    penalty = sr.symmetry_penalty(circuit, weights={"w": GENERIC_POINT}, symmetry=S)
    qnode = create_qnode("symreg.qubit", circuit)
    reference_qnode = create_qnode("default.qubit", reference_circuit)

    def compute_reference_penalty(w):
        W = qp.matrix(reference_circuit, WIRES)(w)
        return np.linalg.norm(S @ W - W @ S)

    assert_close(penalty(GENERIC_POINT), compute_reference_penalty(GENERIC_POINT))
    for point in POINTS:
        expected = compute_finite_differences(reference_qnode, point)
        assert_close(compute_autodiff_gradient(framework, qnode, point), expected, 1e-7)
        expected = compute_finite_differences(compute_reference_penalty, point)
        assert_close(compute_autodiff_gradient(framework, penalty, point), expected, 1e-7)


@pytest.mark.parametrize("name", [name for name in EXPONENTIALS if name != "coefficients"])
@pytest.mark.parametrize("point", POINTS)
def test_exponential_gradients_on_other_devices_and_by_parameter_shift(name, point):
    apply_gate, compute_gate_matrix = EXPONENTIALS[name]
    circuit = build_circuit(apply_gate)
    reference_qnode = create_qnode("default.qubit", build_reference_circuit(compute_gate_matrix))
    expected = compute_finite_differences(reference_qnode, point)
    for device_name in ("lightning.qubit", "default.qubit", "default.mixed"):
        assert_close(compute_route_gradient(circuit, device_name, point), expected, 1e-7)
    shift_qnode = create_qnode("symreg.qubit", circuit, diff_method="parameter-shift")
    assert_close(compute_autodiff_gradient("autograd", shift_qnode, point), expected, 1e-7)


def prepare_two_registers(w):
    qp.AmplitudeEmbedding(qp.math.stack([1 + w[0], w[1]]), [3], normalize=True)
    qp.StatePrep(qp.math.stack([1j * w[0] + w[1], 1 + 0j * w[1]]), [4], normalize=True)
    qp.SX(4)
    qp.CNOT([3, 0])
    qp.CH([4, 1])


def initial_state_circuit(w):
    qp.StatePrep(qp.math.stack([0.6 + w[0] + 0j, 0.8 + 1j * w[1]]), [0], normalize=True)
    return qp.expval(qp.Z(0) + qp.Y(0))


def apply_fable(w):
    entries = qp.math.stack([w[0], w[1], w[1], w[0]])
    qp.FABLE(qp.math.reshape(entries, (2, 2)), WIRES)


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize(
    "circuit",
    [build_circuit(prepare_two_registers), initial_state_circuit, build_circuit(apply_fable)],
)
@pytest.mark.parametrize("point", POINTS)
def test_amplitude_gradients_at_zero_entries_and_unit_norm(circuit, point, framework):
    step_size = 1e-4  # PennyLane does not normalise a state whose norm is within 1e-5 of 1.
    expected = compute_finite_differences(create_qnode("default.qubit", circuit), point, step_size)
    assert_close(
        compute_autodiff_gradient(framework, create_qnode("symreg.qubit", circuit), point),
        expected,
        1e-5,
    )
    assert_close(
        compute_finite_differences(create_qnode("symreg.qubit", circuit), point), expected, 1e-5
    )


@pytest.mark.parametrize("device_name", ["lightning.qubit", "default.mixed"])
@pytest.mark.parametrize("wrap_gate", [lambda gate: gate, qp.adjoint])
def test_multi_controlled_gradient_at_identity(device_name, wrap_gate):
    circuit = build_circuit(lambda w: wrap_gate(qp.ctrl(qp.PhaseShift(w[0], 0), [1, 2], [0, 1])))
    expected = compute_finite_differences(create_qnode("default.qubit", circuit), ORIGIN)
    assert_close(compute_route_gradient(circuit, device_name, ORIGIN), expected, 1e-7)


@pytest.mark.filterwarnings("ignore:To copy construct from a tensor")
def test_unsupported_gradients_raise():
    mid_circuit_state = build_circuit(lambda w: qp.StatePrep(qp.math.stack([1 + w[0], w[1]]), [1]))
    with pytest.raises(UnsupportedGateError, match="entry of 0"):
        compute_autodiff_gradient(
            "autograd", create_qnode("symreg.qubit", mid_circuit_state), ORIGIN
        )

    trainable_unitary = build_circuit(lambda w: qp.QubitUnitary(qp.RY.compute_matrix(w[0]), 1))
    with pytest.raises(UnsupportedGateError, match="entry of 0"):
        compute_route_gradient(trainable_unitary, "lightning.qubit", ORIGIN)

    block_encoding = build_circuit(lambda w: qp.BlockEncode(w / 4, [0, 1]))
    with pytest.raises(UnsupportedGateError, match="BlockEncode"):
        compute_autodiff_gradient(
            "torch", create_qnode("symreg.qubit", block_encoding), GENERIC_POINT
        )


def apply_fan_in(w):
    for wire in range(1, 4):
        qp.CRX(w, [wire, 0])


def test_measured_penalty_resamples_states_per_call():
    options = {"symmetry": qp.Z(0), "squared": True, "normalize": True}
    exact_value = sr.symmetry_penalty(apply_fan_in, weights={"w": 0.7}, **options)(0.7)
    options |= {"method": "measured", "device": "symreg.qubit", "n_states": 2}
    estimates = []
    for index in range(100):
        tape = qp.tape.make_qscript(apply_fan_in)(0.7 + 1e-9 * index)
        _, postprocess = sr.symmetry_loss(tape, n_encoding_ops=0, **options)
        estimates.append(postprocess(()))
    standard_error = np.std(estimates) / np.sqrt(len(estimates))
    assert abs(np.mean(estimates) - exact_value) < 4 * standard_error

    jax = pytest.importorskip("jax")
    penalty = sr.symmetry_penalty(apply_fan_in, weights={"w": 0.7}, **options)
    with pytest.raises(ValueError, match="Call the penalty outside"):
        jax.jit(penalty)(0.7)
    assert jax.vmap(penalty)(np.array([0.7, 0.8])).shape == (2,)
