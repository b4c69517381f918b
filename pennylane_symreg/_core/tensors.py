"""Distinguish concrete numbers from values that autograd, PyTorch or JAX is tracing."""

import sys
import threading
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import pennylane as qp
from autograd.tracer import getval, isbox

from .arrays import convert_to_numpy
from .types import Operator, Tensor
from .upstream import enable_jax_support


class Symbolic:
    """The base class of the values that this package's tracer records."""

    imag: Any

    def get_constant(self) -> np.ndarray:
        """Return the concrete value, or raise if it depends on the traced arguments."""
        raise NotImplementedError

    def convert_to_tensor(self, dtype: np.dtype) -> Symbolic:
        """Return the same symbolic value with the interface of a PyTorch tensor of `dtype`."""
        raise NotImplementedError


def is_traced(value: Tensor) -> bool:
    """Return whether `value` is being differentiated, or is abstract.

    A `pennylane.numpy` array outside `qp.grad` is not traced, whatever its `requires_grad`.
    """
    if isinstance(value, np.ndarray | np.generic | float | int | complex):
        return False
    enable_jax_support()
    if isbox(value) or isinstance(value, Symbolic) or qp.math.is_abstract(value):
        return True
    if qp.math.get_interface(value) not in ("jax", "torch"):
        return False
    return bool(qp.math.requires_grad(value))


def has_traced_parameters(op: Operator) -> bool:
    """Return whether any parameter of `op` is traced."""
    parameters, _ = qp.pytrees.flatten(op)  # `op.data` omits the coefficients of a Hamiltonian.
    return any(map(is_traced, parameters))


def detach_to_numpy(value: Tensor) -> np.ndarray:
    """Return `value` as a NumPy array in host memory, detached from any autodiff graph."""
    if isinstance(value, Symbolic):
        return value.get_constant()
    value = convert_to_numpy(getval(value))
    if is_traced(value):
        value = qp.math.toarray(qp.math.detach(value))
    return np.asarray(value)


def is_compiling() -> bool:
    """Return whether `jax.jit` is tracing the caller."""
    if "jax" not in sys.modules:
        return False
    # Unlike `jax.vmap`, `jax.jit` traces even a sum of constants.
    constant_sum = sys.modules["jax"].numpy.add(1, 1)
    return bool(qp.math.is_abstract(constant_sum))


def evaluate_eagerly() -> AbstractContextManager[None]:
    """Return a context in which JAX evaluates concrete values eagerly, even inside `jax.jit`."""
    if "jax" not in sys.modules:
        return nullcontext()
    return sys.modules["jax"].ensure_compile_time_eval()


def is_in_callback() -> bool:
    """Return whether this is a JAX or PyTorch callback, on a thread that Python did not start."""
    return threading.current_thread().name.startswith("Dummy-")
