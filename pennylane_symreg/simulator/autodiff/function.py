"""Make a NumPy function with a hand-written backward pass differentiable in any framework."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, Protocol

import numpy as np
import pennylane as qp
from autograd.extend import defvjp_argnums, primitive
from autograd.tracer import isbox

from ..._core.tensors import Symbolic
from ..._core.types import Tensor

FIRST_ORDER_ONLY_MESSAGE = (
    "symreg.qubit and the penalty compute first derivatives, in reverse mode. For second "
    "derivatives or forward mode, create the QNode with `max_diff=2`, and omit the penalty."
)

type Arrays = Sequence[np.ndarray]

type Residuals = Any
"""Intermediate values that a forward pass saves to make the backward pass faster."""

_N_NON_ARRAY_ARGUMENTS = 2  # `_call_with_autograd` takes these before the inputs.


class RowFunction(Protocol):
    """A function that treats the rows of a batch independently.

    Every input has two axes, and either `n_rows` rows or a single row that is broadcast. Every
    output has `n_rows` rows. Complex cotangents and gradients follow the convention
    `dL = Re(vdot(cotangent, d value))`.
    """

    outputs: Sequence[tuple[int, type]]
    """The number of columns of each output, and its dtype: `float` or `complex`."""

    def forward(
        self, inputs: Arrays, save_residuals: bool, /
    ) -> tuple[list[np.ndarray], Residuals]:
        """Return the outputs for `inputs` and, if `save_residuals`, residuals for `backward`."""

    def backward(
        self,
        inputs: Arrays,
        cotangents: Arrays,
        argnums: Sequence[int],
        residuals: Residuals = None,
        /,
    ) -> list[np.ndarray]:
        """Return the gradients with respect to some inputs, each in the shape of its input.

        Args:
            inputs: The inputs of the forward pass.
            cotangents: The cotangent of each output.
            argnums: The indices of the inputs to differentiate.
            residuals: The residuals from `forward`, or None to recompute them.
        """


def stack_tensors(values: Sequence[Tensor]) -> Tensor:
    """Stack values of equal type and shape. `qp.math.stack` would take 20 us per value."""
    if any(map(isbox, values)):
        return _stack_with_autograd(*values)
    if isinstance(values[0], Symbolic):
        return np.stack(values)
    framework = qp.math.get_interface(values[0])
    if framework == "jax":
        return import_module("jax.numpy").stack(values)
    if framework == "torch":
        return import_module("torch").stack(values)
    return np.array(values)


def call_row_function(
    function: RowFunction, inputs: Sequence[Tensor], framework: str
) -> Sequence[Tensor]:
    """Apply a function as a single differentiable operation of a framework.

    Args:
        function: The forward and backward passes.
        inputs: Its inputs, as arrays of `framework` or of NumPy.
        framework: The name of a PennyLane interface, such as "autograd", "jax" or "torch".
    """
    if framework in ("jax", "torch"):
        return import_module(f".in_{framework}", __package__).apply_row_function(function, inputs)
    if any(map(isbox, inputs)):
        outputs = _call_with_autograd(function, [], *inputs)
        if len(function.outputs) == 1:
            return [outputs]
        return list(outputs)
    outputs, _ = function.forward([np.asarray(array) for array in inputs], False)
    if framework == "autograd":
        return [qp.numpy.array(array) for array in outputs]
    return outputs


@primitive
def _call_with_autograd(
    function: RowFunction, saved_residuals: list[Residuals], *inputs: Tensor
) -> np.ndarray | tuple[np.ndarray, ...]:
    """Run the forward pass of `function`, and append its residuals to `saved_residuals`."""
    outputs, residuals = function.forward([np.asarray(array) for array in inputs], True)
    saved_residuals.append(residuals)
    if len(outputs) == 1:  # Indexing a tuple is slow in autograd.
        return outputs[0]
    return tuple(outputs)


def _create_call_vjp(
    argnums: Sequence[int], _outputs: object, args: Sequence[Any], _kwargs: object
) -> Callable[[Tensor], list[np.ndarray]]:
    function, saved_residuals, *inputs = args

    def vjp(cotangents: Tensor) -> list[np.ndarray]:
        if len(function.outputs) == 1:
            cotangents = [cotangents]
        # A box here belongs to an outer derivative, which would silently evaluate to zero.
        if isbox(cotangents) or any(map(isbox, (*cotangents, *inputs))):
            raise qp.exceptions.QuantumFunctionError(FIRST_ORDER_ONLY_MESSAGE)
        arrays = [np.asarray(array) for array in inputs]
        input_argnums = [argnum - _N_NON_ARRAY_ARGUMENTS for argnum in argnums]
        # autograd's complex gradients are the conjugates of those of a `RowFunction`.
        conjugates = [np.asarray(cotangent).conj() for cotangent in cotangents]
        gradients = function.backward(arrays, conjugates, input_argnums, saved_residuals[0])
        return [gradient.conj() for gradient in gradients]

    return vjp


@primitive
def _stack_with_autograd(*values: Tensor) -> np.ndarray:
    return np.array(values)


def _create_stack_vjp(argnums: Sequence[int], *_: object) -> Callable[[Tensor], list[Tensor]]:
    return lambda cotangent: [cotangent[argnum] for argnum in argnums]


defvjp_argnums(_call_with_autograd, _create_call_vjp)
defvjp_argnums(_stack_with_autograd, _create_stack_vjp)
