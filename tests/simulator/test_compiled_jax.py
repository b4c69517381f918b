"""Under `jax.jit`, small jobs run in the XLA handler and large ones in a Python callback."""

from functools import cache

import numpy as np
import pennylane as qp
import pytest

from tests.guarantees.common import assert_close, enable_jax_float64

RNG = np.random.default_rng(0)
X = RNG.uniform(0.1, 1, (5, 8))
WEIGHTS = RNG.normal(size=(2, 3, 3))

MEASUREMENTS = {
    "pauli word": lambda: qp.expval(qp.Z(1)),
    "sum and probs": lambda: (qp.expval(qp.Y(0) @ qp.X(2) - 0.5 * qp.Z(1)), qp.probs([2, 0])),
    "state": qp.state,
    "purity and expval": lambda: (qp.purity(0), qp.expval(qp.X(1))),
}
ENCODINGS = {
    "angles": lambda x, w: qp.AngleEmbedding(x[:3] * w[0, 0], range(3)),
    "amplitudes": lambda x, w: qp.StatePrep(qp.math.exp(1j * x) / 8**0.5, range(3)),
}


def build_qnode(encode, measure, device_name="symreg.qubit"):
    def circuit(x, w):
        encode(x, w)
        qp.StronglyEntanglingLayers(w, range(3))
        qp.ctrl(qp.RY, [0, 1])(w[1, 1, 1], 2)
        return measure()

    return qp.QNode(circuit, qp.device(device_name, wires=3))


def build_value_and_grad(jax, qnode):
    def compute_loss(x, w):
        leaves = jax.tree.leaves(jax.vmap(qnode, in_axes=(0, None))(x, w))
        outputs = jax.numpy.concatenate([leaf.ravel() for leaf in leaves])
        phases = np.exp(1j * np.arange(len(outputs)))
        return (outputs * phases).real.sum()

    return jax.value_and_grad(compute_loss, argnums=(0, 1))


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("measurement", MEASUREMENTS)
def test_handler_gradients_match_default_qubit(encoding, measurement):
    qnode = build_qnode(ENCODINGS[encoding], MEASUREMENTS[measurement])
    reference = build_qnode(ENCODINGS[encoding], MEASUREMENTS[measurement], "default.qubit")
    with enable_jax_float64() as jax:
        compiled = jax.jit(build_value_and_grad(jax, qnode)).lower(X, WEIGHTS).compile()
        actual_leaves = jax.tree.leaves(compiled(X, WEIGHTS))
        expected_leaves = jax.tree.leaves(build_value_and_grad(jax, reference)(X, WEIGHTS))
        for actual, expected in zip(actual_leaves, expected_leaves, strict=True):
            assert_close(actual, expected)
    assert "symreg_simulate" in compiled.as_text()
    assert "callback" not in compiled.as_text()


def test_single_precision_jacobian():
    jax = pytest.importorskip("jax")
    qnode = build_qnode(ENCODINGS["angles"], lambda: qp.probs([0, 1]))
    reference = build_qnode(ENCODINGS["angles"], lambda: qp.probs([0, 1]), "default.qubit")
    actual = jax.jit(jax.jacobian(qnode, argnums=1))(X[0], WEIGHTS)
    expected = qp.jacobian(lambda w: reference(X[0], w))(qp.numpy.array(WEIGHTS))
    assert actual.dtype == np.float32
    assert_close(actual, expected, 1e-5)


def test_large_batch_callback_matches_handler():
    qnode = build_qnode(ENCODINGS["angles"], MEASUREMENTS["sum and probs"])
    large_batch = np.tile(X, (2000, 1))
    with enable_jax_float64() as jax:

        def compute_loss(w, x):
            expectations, _ = jax.vmap(qnode, in_axes=(0, None))(x, w)
            return expectations.mean()

        compiled_gradient = jax.jit(jax.grad(compute_loss))
        assert "callback" in compiled_gradient.lower(WEIGHTS, large_batch).as_text()
        assert_close(compiled_gradient(WEIGHTS, large_batch), compiled_gradient(WEIGHTS, X))


def test_handler_error_reports_invalid_row():
    qnode = build_qnode(ENCODINGS["angles"], MEASUREMENTS["pauli word"])
    X_invalid = X.copy()
    X_invalid[3, 1] = np.nan
    with enable_jax_float64() as jax, pytest.raises(Exception, match="angle is nan in row 3"):
        jax.jit(jax.vmap(qnode, in_axes=(0, None)))(X_invalid, WEIGHTS).block_until_ready()


@pytest.fixture
def in_xla(monkeypatch):
    """The XLA module, with an unregistered target name and an empty registration cache."""
    pytest.importorskip("jax")
    from pennylane_symreg.simulator.device import in_xla

    monkeypatch.setattr(in_xla, "_FFI_TARGET", "symreg_version_test")
    monkeypatch.setattr(in_xla, "register_handler", cache(in_xla.register_handler.__wrapped__))
    return in_xla


def assert_callback_matches_default_qubit():
    qnode = build_qnode(ENCODINGS["angles"], MEASUREMENTS["pauli word"])
    reference = build_qnode(ENCODINGS["angles"], MEASUREMENTS["pauli word"], "default.qubit")
    with enable_jax_float64() as jax:
        compiled = jax.jit(jax.grad(qnode, argnums=1)).lower(X[0], WEIGHTS).compile()
        assert_close(compiled(X[0], WEIGHTS), jax.grad(reference, argnums=1)(X[0], WEIGHTS))
    assert "callback" in compiled.as_text()


@pytest.mark.parametrize("installed_version", [(1, 6), (0, 5)])
def test_incompatible_xla_version_uses_callback(in_xla, monkeypatch, installed_version):
    monkeypatch.setattr(in_xla, "read_xla_api_version", lambda: installed_version)
    assert_callback_matches_default_qubit()


def test_handler_version_rejected_by_xla_uses_callback(in_xla, monkeypatch):
    # Only the handler declares this version, so the installed XLA raises its own error.
    monkeypatch.setattr("pennylane_symreg.simulator.kernels.handler.API_VERSION", (0, 0))
    assert_callback_matches_default_qubit()
