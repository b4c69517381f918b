import numpy as np
import pennylane as qp

import pennylane_symreg as sr

TRACED_MESSAGE = "The last call ran from a trace."


def create_qnode_pair(circuit, n_wires=3, device="symreg.qubit", **jit_options):
    """Return `circuit` under `jit`, and as the oracle: a plain QNode on default.qubit."""
    jitted = sr.jit(qp.QNode(circuit, qp.device(device, wires=n_wires)), **jit_options)
    plain = qp.QNode(circuit, qp.device("default.qubit", wires=n_wires))
    return jitted, plain


def measure_rotation(angle):
    """Queue a circuit whose result is `cos(angle)`."""
    qp.RY(angle, 0)
    return qp.expval(qp.Z(0))


def reduce_to_scalar(results):
    """Return a weighted sum of all entries of `results`, with a different weight for each."""
    if not isinstance(results, list | tuple):
        results = [results]
    phase = np.exp(0.3j).item()  # Makes the imaginary parts count too.
    total = 0.0
    for index, result in enumerate(results):
        entries = qp.math.reshape(qp.math.real(result * phase), (-1,))
        weights = np.cos(index + np.arange(entries.shape[0]))
        total = total + qp.math.sum(entries * qp.math.convert_like(weights, entries))
    return total


def compute_finite_differences(function, arrays, step=1e-6):
    """Return the central differences of the reduced `function` for each of `arrays`."""

    def evaluate_shifted(argnum, shift):
        shifted_arrays = list(arrays)
        shifted_arrays[argnum] = arrays[argnum] + shift
        return reduce_to_scalar(function(*shifted_arrays))

    gradients = []
    for argnum, array in enumerate(arrays):
        gradient = np.zeros(array.shape)
        for index in np.ndindex(array.shape):
            shift = np.zeros(array.shape)
            shift[index] = step
            difference = evaluate_shifted(argnum, shift) - evaluate_shifted(argnum, -shift)
            gradient[index] = difference / (2 * step)
        gradients.append(gradient)
    return gradients


def compute_gradients(function, arrays, framework="autograd"):
    """Return the gradient of the reduced `function` for each of `arrays`, using `framework`."""

    def compute_loss(*inputs):
        return reduce_to_scalar(function(*inputs))

    if framework == "autograd":
        inputs = [qp.numpy.array(array) for array in arrays]
        return qp.grad(compute_loss, argnums=list(range(len(inputs))))(*inputs)
    import torch

    inputs = [torch.tensor(array, requires_grad=True) for array in arrays]
    gradients = torch.autograd.grad(compute_loss(*inputs), inputs, materialize_grads=True)
    return [gradient.numpy() for gradient in gradients]


def assert_close(actual, expected, atol=1e-10):
    """Assert that `actual` matches the nested arrays in `expected`, in shape and in value."""
    if isinstance(expected, list | tuple):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_close(actual_item, expected_item, atol)
        return
    np.testing.assert_allclose(qp.math.toarray(actual), expected, rtol=0, atol=atol, strict=False)
    assert np.shape(actual) == np.shape(expected)
