"""Small data sets, models and oracles that many tests share."""

from contextlib import contextmanager

import numpy as np
import pennylane as qp
import pytest

import pennylane_symreg as sr

FAST_FIT_PARAMS = {"steps": 2, "random_state": 0, "progress": False}
X = np.random.default_rng(7).uniform(-1, 1, (24, 3))
y = (X[:, 1] > 0).astype(int)
WIRES = range(3)


def assert_close(actual, expected, tolerance=1e-9):
    """Assert that `actual` has the shape of `expected`, and is within an absolute `tolerance`."""
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=False)


def embed_angles(x):
    qp.AngleEmbedding(x, WIRES, "Y")


def build_classifier_circuit(encoding=embed_angles):
    """Return a quantum function `(x, w)`: `encoding(x)`, then entangling layers, then `<Z>`."""

    def circuit(x, w):
        encoding(x)
        qp.BasicEntanglerLayers(w, WIRES)
        return qp.expval(qp.Z(0))

    return circuit


def create_user_circuit_model(circuit, device="symreg.qubit", **params):
    """Return a classifier of `circuit`, which runs on `device` unless it is a QNode already."""
    if not isinstance(circuit, qp.QNode):
        circuit = qp.QNode(circuit, qp.device(device, wires=3))
    params = {"weight_shapes": (2, 3)} | FAST_FIT_PARAMS | params
    return sr.QNNClassifier(circuit=circuit, **params)


def create_small_search(**params):
    params = {"n_particles": 2, "n_iterations": 0, "refit_steps": 0} | FAST_FIT_PARAMS | params
    return sr.QCNNSearch(2, **params)


def compute_finite_differences(function, point, step_size=1e-6):
    """Return the gradient of `function` at `point`, by central finite differences."""
    shifts = step_size * np.eye(len(point))
    changes = [function(point + shift) - function(point - shift) for shift in shifts]
    return np.array([change / (2 * step_size) for change in changes])


@contextmanager
def enable_jax_float64():
    """Yield `jax` in 64-bit mode. JAX's context manager does not affect a callback's thread."""
    jax = pytest.importorskip("jax")
    was_enabled = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    try:
        yield jax
    finally:
        jax.config.update("jax_enable_x64", was_enabled)


def compute_autodiff_gradient(framework, function, point):
    """Return the gradient of a scalar function, by automatic differentiation.

    Args:
        framework: `"autograd"`, `"torch"`, `"jax"`, or `"jit"` for compiled JAX.
        function: The function to differentiate.
        point: Its argument, as a NumPy array.
    """
    if framework == "autograd":
        return qp.grad(function)(qp.numpy.array(point))
    if framework == "torch":
        torch = pytest.importorskip("torch")
        tensor = torch.tensor(point, requires_grad=True)
        function(tensor).backward()
        return tensor.grad.numpy()
    with enable_jax_float64() as jax:
        gradient_function = jax.grad(function)
        if framework == "jit":
            gradient_function = jax.jit(gradient_function)
        return np.asarray(gradient_function(point))
