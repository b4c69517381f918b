from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pennylane as qp
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import unitary_group

from pennylane_symreg.circuits import Encoding, build_layered_ansatz, build_qcnn_circuit
from pennylane_symreg.errors import TooLargeError, UnsupportedGateError
from pennylane_symreg.simulator import compile_ansatz, encode_samples, lower_operations
from pennylane_symreg.simulator.kernels import parallel


class GateSpec(NamedTuple):
    constructor: Callable
    n_angles: int
    n_wires: int


def create_controlled_constructor(constructor, control_values):
    n_controls = len(control_values)

    def create_gate(*angles, wires):
        base = constructor(*angles, wires=wires[n_controls:])
        return qp.ctrl(base, wires[:n_controls], control_values=control_values)

    return create_gate


def create_unitary_constructor(n_wires):
    matrix = unitary_group.rvs(2**n_wires, random_state=n_wires)
    return lambda wires: qp.QubitUnitary(matrix, wires)


STANDARD_GATE_NAMES = """
    X Y Z H S T SX CNOT CY CZ CH SWAP ISWAP SISWAP ECR Toffoli CCZ CSWAP RX RY RZ U1
    PhaseShift CRX CRY CRZ CPhase CPhaseShift00 CPhaseShift01 CPhaseShift10 PSWAP
    IsingXX IsingYY IsingZZ IsingXY FermionicSWAP SingleExcitation SingleExcitationPlus
    SingleExcitationMinus DoubleExcitation DoubleExcitationPlus DoubleExcitationMinus
"""
STANDARD_GATES = [getattr(qp, name) for name in STANDARD_GATE_NAMES.split()]

GATE_SPECS = [
    *(GateSpec(gate, gate.num_params, gate.num_wires) for gate in STANDARD_GATES),
    # Fusion reorders consecutive diagonal gates, so these are drawn more often.
    *[GateSpec(qp.CZ, 0, 2), GateSpec(qp.IsingZZ, 1, 2)] * 4,
    *(GateSpec(create_unitary_constructor(n_wires), 0, n_wires) for n_wires in (1, 2, 3)),
    GateSpec(qp.Rot, 3, 1),
    GateSpec(qp.MultiRZ, 1, 3),
    GateSpec(qp.QFT, 0, 3),
    GateSpec(lambda angle, wires: qp.GlobalPhase(angle), 1, 1),
    GateSpec(lambda angle, wires: qp.PauliRot(angle, "YIX", wires), 1, 3),
    GateSpec(lambda angle, wires: qp.adjoint(qp.CRY(angle, wires)), 1, 2),
    GateSpec(lambda wires: qp.adjoint(qp.T(wires)), 0, 1),
    GateSpec(create_controlled_constructor(qp.RX, [0]), 1, 2),
    GateSpec(create_controlled_constructor(qp.RY, [1, 0]), 1, 3),
    GateSpec(create_controlled_constructor(qp.X, [0, 1, 1]), 0, 4),
    GateSpec(create_controlled_constructor(qp.IsingXY, [0]), 1, 3),
    GateSpec(create_controlled_constructor(create_unitary_constructor(2), [1]), 0, 3),
    GateSpec(create_controlled_constructor(qp.U3, [0]), 3, 2),
    GateSpec(qp.CRot, 3, 2),
    GateSpec(lambda angle, wires: qp.adjoint(qp.GlobalPhase(angle)), 1, 1),
    GateSpec(create_controlled_constructor(qp.GlobalPhase, [0]), 1, 2),
    GateSpec(create_controlled_constructor(qp.GlobalPhase, [0, 1]), 1, 3),
    GateSpec(create_controlled_constructor(qp.GlobalPhase, [0, 1, 1]), 1, 4),
]


class RandomCircuit:
    """Random gates and input states. With `per_row`, every second parameter is batched."""

    def __init__(self, seed, n_wires, n_rows, per_row):
        self.rng = np.random.default_rng(seed)
        self.wires = range(n_wires)
        self.n_rows = n_rows

        candidates = [spec for spec in GATE_SPECS if spec.n_wires <= n_wires]
        n_gates = self.rng.integers(1, 14)
        self.specs = [candidates[i] for i in self.rng.integers(len(candidates), size=n_gates)]
        self.gate_wires = [
            self.rng.permutation(n_wires)[: spec.n_wires].tolist() for spec in self.specs
        ]

        self.parameters = []
        for index in range(sum(spec.n_angles for spec in self.specs)):
            shape = ()
            if per_row and index % 2:
                shape = (n_rows,)
            self.parameters.append(self.rng.normal(size=shape))
        self.states = self.draw_states()

    def draw_states(self):
        shape = (self.n_rows, 2 ** len(self.wires))
        states = self.rng.normal(size=shape) + 1j * self.rng.normal(size=shape)
        return states / np.linalg.norm(states, axis=1, keepdims=True)

    def build_operations(self, parameters):
        parameter_iterator = iter(parameters)
        operations = []
        for spec, wires in zip(self.specs, self.gate_wires, strict=True):
            angles = [next(parameter_iterator) for _ in range(spec.n_angles)]
            operations.append(spec.constructor(*angles, wires=wires))
        return operations

    def lower(self, parameters):
        return lower_operations(self.build_operations(parameters), self.wires)

    def simulate_with_default_qubit(self, parameters):
        outputs = []
        for row, state in enumerate(self.states):
            row_parameters = [value[row] if value.ndim else value for value in parameters]
            operations = [qp.StatePrep(state, self.wires), *self.build_operations(row_parameters)]
            tape = qp.tape.QuantumScript(operations, [qp.state()])
            outputs.append(qp.devices.qubit.simulate(tape))
        return np.array(outputs)

    def compute_random_tangents(self, step=1e-5):
        """Differentiate the outputs and the lowered angles along a random direction."""
        upper_parameters = []
        lower_parameters = []
        for parameter in self.parameters:
            direction = self.rng.normal(size=parameter.shape)
            upper_parameters.append(parameter + step * direction)
            lower_parameters.append(parameter - step * direction)

        upper_outputs = self.simulate_with_default_qubit(upper_parameters)
        lower_outputs = self.simulate_with_default_qubit(lower_parameters)
        output_tangent = (upper_outputs - lower_outputs) / (2 * step)

        upper_ops = self.lower(upper_parameters).operations
        lower_ops = self.lower(lower_parameters).operations
        angle_tangents = [
            (upper.data[0] - lower.data[0]) / (2 * step)
            for upper, lower in zip(upper_ops, lower_ops, strict=True)
        ]
        return output_tangent, angle_tangents


def compute_directional_derivative(gradient, angle_tangents):
    return sum(
        np.sum(column * tangent) for column, tangent in zip(gradient.T, angle_tangents, strict=True)
    )


random_circuits = st.builds(
    RandomCircuit,
    seed=st.integers(0, 2**32),
    n_wires=st.sampled_from([1, 2, 3, 4, 5, 9]),
    n_rows=st.integers(1, 7),
    per_row=st.booleans(),
)


@settings(max_examples=120, deadline=None, derandomize=True)
@given(random_circuits)
def test_outputs_and_gradients_match_default_qubit(circuit):
    lowered = circuit.lower(circuit.parameters)
    program = lowered.program
    angles = lowered.compute_angles()
    expected_outputs = circuit.simulate_with_default_qubit(circuit.parameters)
    outputs = program.forward(angles, circuit.states)
    np.testing.assert_allclose(outputs, expected_outputs, atol=1e-12)

    output_tangent, angle_tangents = circuit.compute_random_tangents()
    cotangent = circuit.draw_states()
    gradient, input_cotangent = program.vjp_states(angles, outputs, cotangent)
    derivative = compute_directional_derivative(gradient, angle_tangents)
    assert derivative == pytest.approx(np.vdot(cotangent, output_tangent).real, abs=1e-7)
    np.testing.assert_allclose(program.vjp(angles, outputs, cotangent), gradient, atol=1e-12)
    np.testing.assert_allclose(program.forward(angles, input_cotangent), cotangent, atol=1e-12)

    diagonal = circuit.rng.normal(size=outputs.shape[1])
    row_weights = circuit.rng.normal(size=circuit.n_rows)
    expectations, pullback = program.linearize(angles, circuit.states, diagonal)
    np.testing.assert_allclose(expectations, abs(expected_outputs) ** 2 @ diagonal, atol=1e-12)
    probability_tangent = 2 * (expected_outputs.conj() * output_tangent).real
    expected_derivative = row_weights @ (probability_tangent @ diagonal)
    derivative = compute_directional_derivative(pullback(row_weights), angle_tangents)
    assert derivative == pytest.approx(expected_derivative, abs=1e-7)


@pytest.mark.parametrize(
    "ansatz",
    [
        pytest.param(build_qcnn_circuit("hkp9", n_wires=5).ansatz, id="shared weights"),
        pytest.param(build_layered_ansatz(6, 3, topology="all"), id="reordered CZs"),
        pytest.param(build_layered_ansatz(17, 1, topology="ring"), id="single-row tiles"),
    ],
)
def test_ansatz_matches_lightning(ansatz):
    rng = np.random.default_rng(0)
    n_wires = ansatz.n_wires
    weights = qp.numpy.array(rng.normal(size=ansatz.n_weights))
    X = rng.normal(size=(3, n_wires))
    cotangent = rng.normal(size=3)

    @qp.qnode(qp.device("lightning.qubit", wires=n_wires))
    def circuit(weights):
        qp.AngleEmbedding(X, range(n_wires), "Y")
        ansatz.queue(weights)
        return qp.expval(qp.Z(n_wires - 1))

    states = encode_samples(Encoding("angle", n_wires), X)
    diagonal = np.tile([1, -1], 2 ** (n_wires - 1))
    expectations, pullback = compile_ansatz(ansatz).linearize(weights, states, diagonal)

    np.testing.assert_allclose(expectations, circuit(weights), atol=1e-12)
    expected_gradient = qp.grad(lambda weights: qp.math.dot(cotangent, circuit(weights)))(weights)
    np.testing.assert_allclose(pullback(cotangent), expected_gradient, atol=1e-11)


@pytest.mark.parametrize("wrap", [lambda op: op, qp.adjoint])
def test_controlled_gate_gradient_at_identity(wrap):
    def create_gate(weights):
        return wrap(qp.ctrl(qp.U3(weights[0], weights[1], weights[2], 1), 0))

    rng = np.random.default_rng(0)
    zeros = qp.numpy.zeros(3)
    cotangent = rng.normal(size=(4, 4)) + 1j * rng.normal(size=(4, 4))
    lowered = lower_operations([create_gate(zeros)], [0, 1])
    angle_gradient = lowered.program.vjp(lowered.compute_angles(), np.eye(4), cotangent)

    def compute_linearized_loss(weights):
        blocks, angle_indices, _ = lower_operations(
            [create_gate(weights)], [0, 1]
        ).gather_parameters()
        return sum(
            block[0] @ angle_gradient[indices]
            for block, indices in zip(blocks, angle_indices, strict=True)
        )

    gradient = qp.grad(compute_linearized_loss)(zeros)

    expected = []
    for shift in 1e-6 * np.eye(3):
        difference = create_gate(shift).matrix() - create_gate(-shift).matrix()
        expected.append(np.vdot(cotangent, difference.T).real / 2e-6)
    np.testing.assert_allclose(gradient, expected, atol=1e-8)


@pytest.mark.parametrize("angles_shape", [(28,), (3001, 28)], ids=["shared", "per row"])
def test_gradient_independent_of_threads_and_chunks(monkeypatch, angles_shape):
    rng = np.random.default_rng(1)
    program = compile_ansatz(build_layered_ansatz(7, 2))
    n_rows = 3001
    angles = rng.normal(size=angles_shape)
    states = rng.normal(size=(n_rows, 128))
    diagonal = rng.normal(size=128)
    cotangent = rng.normal(size=n_rows)
    is_per_row = angles.ndim == 2

    def compute_gradient(rows):
        row_angles = angles
        if is_per_row:
            row_angles = angles[rows]
        _, pullback = program.linearize(row_angles, states[rows], diagonal)
        return pullback(cotangent[rows])

    monkeypatch.setattr(parallel, "get_thread_count", lambda: 1)
    serial_gradient = compute_gradient(slice(None))
    monkeypatch.setattr(parallel, "get_thread_count", lambda: 3)
    np.testing.assert_array_equal(compute_gradient(slice(None)), serial_gradient)

    gradients = [compute_gradient(slice(start, start + 77)) for start in range(0, n_rows, 77)]
    expected = np.concatenate(gradients) if is_per_row else np.sum(gradients, axis=0)
    np.testing.assert_allclose(serial_gradient, expected, atol=1e-9)


@pytest.mark.parametrize(
    ("angles", "states", "message"),
    [
        (np.zeros(3), None, "Pass 4 angles for each row"),
        (np.zeros(4), np.ones((2, 5)), "rows of 4"),
        (np.zeros((3, 4)), np.ones((2, 4)), "`angles` has 3 rows, but `states` has 2"),
    ],
)
def test_invalid_shapes_raise(angles, states, message):
    with pytest.raises(ValueError, match=message):
        compile_ansatz(build_layered_ansatz(2, 1)).forward(angles, states)


@pytest.mark.parametrize(
    "op", [qp.BitFlip(0.1, 0), qp.QubitUnitary(np.diag([1, 2]), 0), qp.Projector([0], 0)]
)
def test_non_unitary_operator_raises(op):
    with pytest.raises(UnsupportedGateError, match=op.name):
        lower_operations([qp.X(0), op], [0])


def test_oversized_state_raises():
    with pytest.raises(TooLargeError, match="40 wires"):
        compile_ansatz(build_layered_ansatz(40, 1)).forward(np.zeros(80), states=None)
