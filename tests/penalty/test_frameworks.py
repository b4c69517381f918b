"""The unitary penalty under PyTorch, JAX and autograd."""

import numpy as np
import pennylane as qp
import pytest
from pennylane import numpy as pnp

import pennylane_symreg as sr
from pennylane_symreg.errors import CutError
from tests.penalty.oracles import (
    compute_circuit_matrix,
    compute_commutator_norm,
    compute_finite_differences,
)

X = np.random.default_rng(0).uniform(0.2, 1.4, (12, 2))
WEIGHTS = np.random.default_rng(1).normal(size=4)


def queue_ansatz(w):
    qp.RX(w[0], 0)
    qp.Rot(w[1], 0.3, w[2], 1)
    qp.CNOT([0, 1])
    qp.RZ(0.1, 1)
    qp.RY(2 * w[3], 0)


def circuit(inputs, w):
    qp.AngleEmbedding(inputs, [0, 1], "Y")
    queue_ansatz(w)
    return qp.expval(qp.Z(0))


def build_penalty(weights=WEIGHTS, **options):
    return sr.symmetry_penalty(circuit, {"inputs": X}, {"w": weights}, **options)


def compute_expected(penalty, weights=WEIGHTS):
    """Return the value of `penalty` at `weights`, followed by its gradient, in one array."""

    def compute_value(w):
        return compute_commutator_norm(
            penalty.symmetry.matrix(), compute_circuit_matrix(queue_ansatz, [0, 1], w)
        )

    return np.hstack([compute_value(weights), compute_finite_differences(compute_value, weights)])


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    with jax.enable_x64(True):
        yield jax


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-9)])
def test_torch_value_and_gradient(torch, dtype, tolerance):
    weights = torch.tensor(WEIGHTS, dtype=getattr(torch, dtype), requires_grad=True)
    penalty = build_penalty(weights)
    value = penalty(weights)
    value.backward()
    assert value.dtype == weights.dtype
    assert value.shape == ()
    actual = [value.item(), *weights.grad]
    np.testing.assert_allclose(actual, compute_expected(penalty), rtol=0, atol=tolerance)


def test_torch_layer_penalty_follows_training_and_refresh(torch):
    def tanh_circuit(inputs, w):
        return circuit(torch.tanh(inputs), w)

    torch.manual_seed(0)
    linear = torch.nn.Linear(2, 2)
    layer = qp.qnn.TorchLayer(qp.QNode(tanh_circuit, qp.device("default.qubit")), {"w": 4})
    samples = torch.tensor(X, dtype=torch.float32)
    penalty = sr.symmetry_penalty(layer, linear(samples))
    cost = sr.regularize(lambda batch: layer(linear(batch)).mean(), penalty, 0.5)
    optimizer = torch.optim.SGD([*linear.parameters(), *layer.parameters()], lr=0.5)
    cost(samples).backward()
    optimizer.step()
    optimizer.zero_grad()

    penalty.refresh(linear(samples))
    value = penalty()
    value.backward()

    features = linear(samples).tanh().detach().numpy()
    reference = sr.symmetry_penalty(circuit, {"inputs": features}, {"w": WEIGHTS})
    expected = compute_expected(reference, layer.w.detach().double().numpy())
    assert value.dtype == torch.float32
    np.testing.assert_allclose([value.item(), *layer.w.grad], expected, atol=1e-4)


def test_jax_grad_jit_and_vmap(jax):
    weights = jax.numpy.array(WEIGHTS)
    penalty = build_penalty(weights)
    value_and_grad = jax.value_and_grad(penalty)
    expected = compute_expected(penalty)
    for function in (value_and_grad, jax.jit(value_and_grad)):
        np.testing.assert_allclose(np.hstack(function(weights)), expected, rtol=0, atol=1e-9)

    weight_batch = jax.numpy.array([WEIGHTS, -WEIGHTS])
    values, gradients = jax.jit(jax.vmap(value_and_grad))(weight_batch)
    expected = compute_expected(penalty, -WEIGHTS)
    np.testing.assert_allclose([values[1], *gradients[1]], expected, atol=1e-9)


def test_jitted_qnode_matches_plain_circuit(jax):
    qnode = qp.QNode(circuit, qp.device("default.qubit"))
    penalty = sr.symmetry_penalty(jax.jit(qnode), {"inputs": X}, {"w": WEIGHTS})
    assert penalty(WEIGHTS) == build_penalty()(WEIGHTS)
    with pytest.raises(CutError, match="queues no gate"):
        sr.symmetry_penalty(lambda inputs, w: 2 * qnode(inputs, w), {"inputs": X}, {"w": WEIGHTS})


def test_jit_with_abstract_encoding(jax):
    def jax_circuit(inputs, w):
        return circuit(jax.numpy.sin(inputs), w)

    penalty = sr.symmetry_penalty(jax_circuit, {"inputs": X}, {"w": WEIGHTS})
    assert jax.jit(penalty)(WEIGHTS) == pytest.approx(compute_expected(penalty)[0], abs=1e-10)


def test_jitted_sampling_shares_states_with_gradient_and_redraws(jax):
    def queue_rotation(w):
        qp.CRX(w, [0, 1])

    # Every state gives the square c sin(w / 2)^2, where c depends on the state.
    penalty = sr.symmetry_penalty(
        queue_rotation, weights={"w": 0.0}, symmetry=qp.Z(1), squared=True, method="sampled"
    )
    value_and_grad = jax.jit(jax.value_and_grad(penalty))
    coefficients = []
    for angle in (0.5, 0.6):
        value, gradient = value_and_grad(angle)
        assert gradient == pytest.approx(value / np.tan(angle / 2))
        coefficients.append(value / np.sin(angle / 2) ** 2)
    assert coefficients[0] != pytest.approx(coefficients[1])


def test_measured_gradient_in_torch_and_jax(torch, jax):
    penalty = build_penalty(method="measured", device="default.qubit")
    torch_weights = torch.tensor(WEIGHTS, requires_grad=True)
    penalty(torch_weights).backward()
    jax_gradient = jax.grad(penalty)(jax.numpy.array(WEIGHTS))
    expected = compute_expected(penalty)[1:]
    np.testing.assert_allclose(torch_weights.grad, expected, atol=1e-8)
    np.testing.assert_allclose(jax_gradient, expected, atol=1e-8)


def test_second_derivative_raises():
    compute_hessian = qp.jacobian(qp.grad(build_penalty()))
    with pytest.raises(qp.exceptions.QuantumFunctionError, match="derivatives"):
        compute_hessian(pnp.array(WEIGHTS))
