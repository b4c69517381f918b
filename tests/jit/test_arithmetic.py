"""A trace matches the plain QNode's values and finite differences on new arguments."""

import numpy as np
import pennylane as qp
import pytest
from pennylane import numpy as pnp
from scipy.special import expit

from tests.jit.common import (
    TRACED_MESSAGE,
    assert_close,
    compute_finite_differences,
    compute_gradients,
    create_qnode_pair,
)

MATRIX = np.cos(np.arange(9.0)).reshape(3, 3)

ANGLE_FUNCTIONS = {
    "product": lambda x, w: w * qp.math.sin(x),
    "numpy": lambda x, w: np.tanh(w) * np.arccos(x / 2) + np.exp(-(x**2)) - expit(w),
    "pennylane.numpy": lambda x, w: pnp.stack([pnp.cos(x[0] * w[1]), pnp.sum(w), pnp.sqrt(x[2])]),
    "tensor on the left": lambda x, w: pnp.array([1.0, 2.0, 3.0]) * w + pnp.array(MATRIX) @ x,
    "list": lambda x, w: [w[0] * x[1] + 1, 2 ** w[1], x[2] ** w[2]],
    "array of a list": lambda x, w: np.array([w[0], 0.5, x[1]]) * w,
    "matmul": lambda x, w: MATRIX @ w + x @ MATRIX + qp.math.dot(x, w),
    "outer": lambda x, w: np.outer(x, w).sum(axis=0) + np.cumsum(w) + np.diff(x, prepend=0.0),
    "einsum": lambda x, w: qp.math.einsum("ij,j,i->i", MATRIX, w, x),
    "reductions": lambda x, w: qp.math.stack(
        [qp.math.mean(x * w), qp.math.max(w) - qp.math.min(x), qp.math.prod(w)]
    ),
    "norm": lambda x, w: x / np.linalg.norm(x) + w / qp.math.norm(w) + np.std(w),
    "rearrangements": lambda x, w: (
        np.roll(qp.math.concatenate([x, w])[::-2], 1) + np.pad(w[:2], (1, 0))
    ),
    "where": lambda x, w: np.where((x > 0.5) & ~(w > 0.9), w**2, -x) + np.clip(w, 0.3, 0.7),
    "step functions": lambda x, w: np.floor(4 * x) * w + (w % 0.3) + abs(x - 0.5) + np.sign(x - w),
    "complex": lambda x, w: (
        qp.math.real(qp.math.exp(1j * x) * (w + 2j) / (1 + 1j * w)) + abs(x + 1j * w)
    ),
    "python sum": lambda x, w: [sum(a * b for a, b in zip(x, w, strict=True))] * 3,
    "constant index": lambda x, w: w[np.array([2, 0, 0])] * x[[1, 1, 2]],
}


def assert_matches_plain_qnode(circuit, shapes, framework="autograd", n_wires=3):
    jitted, plain = create_qnode_pair(circuit, n_wires)
    rng = np.random.default_rng(0)
    for _ in range(2):
        arrays = [rng.uniform(0.1, 0.9, shape) for shape in shapes]
        assert_close(jitted(*arrays), plain(*arrays))
        assert jitted.explain() == TRACED_MESSAGE
        expected = compute_finite_differences(plain, arrays)
        assert_close(compute_gradients(jitted, arrays, framework), expected, atol=1e-7)
        assert jitted.explain() == TRACED_MESSAGE


@pytest.mark.parametrize("name", ANGLE_FUNCTIONS)
def test_angle_arithmetic_matches_plain_qnode(name):
    compute_angles = ANGLE_FUNCTIONS[name]

    def circuit(x, w):
        for wire, angle in enumerate(compute_angles(x, w)):
            qp.RY(angle, wire)
            qp.CRX(angle * w[0], [wire, (wire + 1) % 3])
        return qp.expval(qp.Z(0) @ qp.Y(1)), qp.probs(wires=[2, 0])

    assert_matches_plain_qnode(circuit, [3, 3])


def queue_entangling_layer(w):
    qp.StronglyEntanglingLayers(qp.math.reshape(w, (1, 3, 3)), range(3))


def queue_general_rotations(x, w):
    qp.Rot(*x, 0)
    qp.U3(*w[:3], 1)
    qp.CRot(*x, [0, 2])


def queue_controlled_rotation(x, w):
    qp.H(0)
    qp.ctrl(qp.Rot, 0)(*x, 1)
    qp.GlobalPhase(w[0])


def queue_conditional_rotation(x, w):
    qp.RY(x[0], 0)
    qp.cond(qp.measure(0), qp.RX)(w[0] * x[1], 1)


# Each entry has the shape of `x`, and a function that queues the gates.
GATE_CASES = {
    "angle batch": ((4, 3), lambda x, w: qp.AngleEmbedding(x * w[:3], range(3))),
    "amplitude": (8, lambda x, w: qp.AmplitudeEmbedding(x, range(3), normalize=True)),
    "padded batch": ((2, 5), lambda x, w: qp.AmplitudeEmbedding(x, range(3), pad_with=0.2)),
    "partial state": (2, lambda x, w: qp.StatePrep(x * qp.math.exp(1j * w[:2]), 1, normalize=True)),
    "iqp": (3, lambda x, w: qp.IQPEmbedding(x, range(3), n_repeats=2)),
    "qaoa": (3, lambda x, w: qp.QAOAEmbedding(x, qp.math.reshape(w[:6], (1, 6)), range(3))),
    "rot": (3, queue_general_rotations),
    "adjoint": (3, lambda x, w: qp.adjoint(qp.AngleEmbedding)(x, range(3), "Y")),
    "control": (3, queue_controlled_rotation),
    "evolve": (1, lambda x, w: qp.evolve(qp.X(0) @ qp.X(1) + 0.5 * qp.Z(0), x[0])),
    "trotter": (1, lambda x, w: qp.ApproxTimeEvolution(qp.X(0) + qp.Y(0) @ qp.Z(1), x[0], 2)),
    "two design": (
        3,
        lambda x, w: qp.SimplifiedTwoDesign(x, qp.math.reshape(w[:4], (1, 2, 2)), range(3)),
    ),
    "mid-circuit measurement": (2, queue_conditional_rotation),
}


@pytest.mark.parametrize("framework", ["autograd", "torch"])
@pytest.mark.parametrize("name", GATE_CASES)
def test_template_matches_plain_qnode(name, framework):
    pytest.importorskip(framework)
    data_shape, queue_gates = GATE_CASES[name]

    def circuit(x, w):
        queue_gates(x, w)
        queue_entangling_layer(w)
        return qp.expval(qp.Z(0) + 0.5 * qp.X(1)), qp.var(qp.Y(2))

    assert_matches_plain_qnode(circuit, [data_shape, 9], framework, n_wires=4)


def test_state_measurements_match_plain_qnode():
    def circuit(x, w):
        qp.AngleEmbedding(x, range(3))
        queue_entangling_layer(w)
        return qp.state(), qp.purity([0]), qp.expval(qp.Hermitian(np.diag([1.0, 3.0]), 1))

    assert_matches_plain_qnode(circuit, [3, 9])


def test_torch_functions_and_methods_match_finite_differences():
    torch = pytest.importorskip("torch")
    matrix = torch.tensor(MATRIX)

    def circuit(x, w):
        square = w.view(3, 3).transpose(0, 1)
        angles = torch.cat([x.unsqueeze(0), square]).mean(dim=0) + matrix @ torch.asin(x)
        angles = angles * torch.sigmoid(square[0]) + x.clamp(0.3, 0.7) / x.norm() + x.size(0)
        qp.AngleEmbedding(matrix[0] * angles - matrix[1] / x + x.repeat(2)[1:4], range(3))
        return qp.probs(wires=[0, 1, 2])

    jitted, plain = create_qnode_pair(circuit)
    for seed in range(2):
        rng = np.random.default_rng(seed)
        arrays = [rng.uniform(0.1, 0.9, 3), rng.uniform(0.1, 0.9, 9)]
        expected = compute_finite_differences(
            lambda x, w: plain(torch.tensor(x), torch.tensor(w)), arrays
        )
        assert_close(compute_gradients(jitted, arrays, "torch"), expected, atol=1e-6)
        assert jitted.explain() == TRACED_MESSAGE


def test_complex_amplitude_gradient_matches_plain_qnode():
    torch = pytest.importorskip("torch")

    def circuit(state):
        qp.StatePrep(state, [0, 1])
        qp.RX(0.4, 0)
        return qp.expval(qp.Y(0) @ qp.X(1))

    jitted, plain = create_qnode_pair(circuit, n_wires=2)
    state = torch.tensor([0.5, 0.5j, -0.1 + 0.7j, 0.0], dtype=torch.cdouble, requires_grad=True)
    (actual,) = torch.autograd.grad(jitted(state), state)
    (expected,) = torch.autograd.grad(plain(state), state)
    assert_close(actual, expected.numpy())
    assert jitted.explain() == TRACED_MESSAGE


UNARY_FUNCTIONS = [
    qp.math.sin,
    qp.math.cos,
    qp.math.tanh,
    qp.math.arctan,
    lambda a: a[::-1],
    lambda a: a - qp.math.mean(a),
]
BINARY_FUNCTIONS = [
    lambda a, b: a + b,
    lambda a, b: a * b,
    lambda a, b: a / (2 + b**2),
    qp.math.maximum,
]


@pytest.mark.parametrize("seed", range(12))
def test_random_smooth_expression_matches_plain_qnode(seed):
    rng = np.random.default_rng(seed)
    steps = []
    for index in range(6):
        unary = UNARY_FUNCTIONS[rng.integers(len(UNARY_FUNCTIONS))]
        binary = BINARY_FUNCTIONS[rng.integers(len(BINARY_FUNCTIONS))]
        left_index, right_index = rng.integers(2 + index, size=2).tolist()
        steps.append((unary, binary, left_index, right_index))

    def circuit(x, w):
        values = [x, w]
        for unary, binary, left_index, right_index in steps:
            values.append(binary(unary(values[left_index]), 0.9 * values[right_index]))
        qp.AngleEmbedding(values[-1], range(3))
        qp.BasicEntanglerLayers(qp.math.stack(values[-3:]), range(3), qp.RY)
        return qp.expval(qp.Z(1))

    assert_matches_plain_qnode(circuit, [3, 3])
