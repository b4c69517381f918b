"""`symreg.qubit` is a drop-in replacement for the built-in devices: in dtypes and in seeds."""

import numpy as np
import pennylane as qp
import pytest

import pennylane_symreg as sr
from tests.guarantees.common import X, assert_close, y

MEASUREMENTS = [
    lambda: qp.expval(qp.Z(0)),
    lambda: qp.var(qp.X(1)),
    lambda: qp.probs([0]),
    qp.state,
]


@pytest.mark.parametrize("measure", MEASUREMENTS)
@pytest.mark.parametrize(
    ("dtype_name", "reference_device"),
    [("float32", "lightning.qubit"), ("float64", "default.qubit")],
)
def test_result_dtype_matches_builtin_device(measure, dtype_name, reference_device):
    torch = pytest.importorskip("torch")
    angles = torch.ones(2, dtype=getattr(torch, dtype_name))

    def circuit(w):
        qp.RX(w[0], 0)
        qp.RY(0.1, 1)
        qp.CRY(w[1], [0, 1])
        return measure()

    actual = qp.QNode(circuit, qp.device("symreg.qubit"))(angles)
    expected = qp.QNode(circuit, qp.device(reference_device))(angles)
    assert actual.dtype == expected.dtype
    assert_close(actual.numpy(), expected.numpy(), 1e-6)


def test_float32_amplitudes_backpropagate_through_linear_layer():
    torch = pytest.importorskip("torch")

    @qp.qnode(qp.device("symreg.qubit"))
    def circuit(amplitudes):
        qp.StatePrep(amplitudes, 0, normalize=True)
        return qp.probs(0)

    amplitudes = torch.tensor([3.0, 4.0], requires_grad=True)
    torch.nn.functional.linear(circuit(amplitudes), torch.tensor([1.0, 0])).backward()
    assert_close(amplitudes.grad.numpy(), [96 / 625, -72 / 625], 1e-6)


def sample_bits(device_name, **device_options):
    """Return the random bits of two consecutive executions on a new device."""

    @qp.qnode(qp.device(device_name, wires=1, **device_options), shots=30)
    def circuit():
        qp.Hadamard(0)
        return qp.sample(wires=0)

    return np.ravel([circuit(), circuit()]).tolist()


def create_jax_key(seed):
    return pytest.importorskip("jax").random.PRNGKey(seed)


@pytest.mark.parametrize(
    "create_seed",
    [
        int,
        lambda seed: [seed, 2],
        np.random.default_rng,
        np.random.SeedSequence,
        np.random.PCG64,
        create_jax_key,
    ],
)
def test_seeded_samples_match_default_qubit(create_seed):
    actual = sample_bits("symreg.qubit", seed=create_seed(5))
    assert actual == sample_bits("default.qubit", seed=create_seed(5))


def call_with_global_seed(function, *args, **kwargs):
    np.random.seed(3)  # noqa: NPY002
    return function(*args, **kwargs)


def test_global_seed_applies_except_for_none_seed():
    actual = call_with_global_seed(sample_bits, "symreg.qubit")
    assert actual == call_with_global_seed(sample_bits, "default.qubit")

    first_bits = call_with_global_seed(sample_bits, "symreg.qubit", seed=None)
    second_bits = call_with_global_seed(sample_bits, "symreg.qubit", seed=None)
    assert first_bits != second_bits

    model = sr.QNNClassifier(steps=1, shots=10, batch_size=2)

    def fit_and_predict():
        return model.fit(X, y).decision_function(X)

    assert_close(call_with_global_seed(fit_and_predict), call_with_global_seed(fit_and_predict), 0)


@pytest.mark.filterwarnings("ignore:Explicitly requested dtype")
def test_traced_jax_key_seeds_shots():
    jax = pytest.importorskip("jax")

    def estimate_expectation(device_name, key):
        @qp.qnode(qp.device(device_name, wires=1, seed=key), shots=50)
        def circuit(angle):
            qp.RX(angle, 0)
            return qp.expval(qp.Z(0))

        return circuit(jax.numpy.ones(()))

    compiled_estimate = jax.jit(estimate_expectation, static_argnums=0)
    actual = compiled_estimate("symreg.qubit", create_jax_key(1))
    assert actual == compiled_estimate("default.qubit", create_jax_key(1))
