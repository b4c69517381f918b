"""Reject the gates whose gradient PennyLane would silently compute as NaN or a wrong value."""

import sys
from collections.abc import Callable

import numpy as np
import pennylane as qp
from pennylane.ops.op_math import Adjoint, Controlled

from ...errors import UnsupportedGateError
from ..tensors import detach_to_numpy, is_traced
from ..types import Operator, Tensor


def check_gradient(op: Operator) -> None:
    """Raise `UnsupportedGateError` if the gradient of `op` would silently be wrong or NaN."""
    if isinstance(op, Adjoint | Controlled):
        check_gradient(op.base)
    elif isinstance(op, qp.BlockEncode):
        # Its constructor detaches a PyTorch matrix, but not the norm that it divides by.
        norm = op.hyperparameters["norm"]
        if qp.math.get_interface(norm) == "torch" and is_traced(norm):
            raise UnsupportedGateError(
                "PennyLane's BlockEncode gives a wrong PyTorch gradient with respect to its "
                "matrix. Detach the matrix, use JAX, or write the gate as a `qp.QubitUnitary`."
            )
    elif isinstance(op, qp.StatePrep | qp.MottonenStatePreparation):
        check_decomposition_angles(op)


def check_decomposition_angles(op: Operator) -> None:
    """Reject a trainable state or matrix whose decomposition angles may have no derivative.

    Raises:
        UnsupportedGateError: If an entry is 0, or if the matrix acts on several wires. Under
            `jax.jit` only the entries are checked, when the gradient is evaluated.
    """
    if isinstance(op, Adjoint | Controlled):
        check_decomposition_angles(op.base)
    if not isinstance(op, qp.StatePrep | qp.MottonenStatePreparation | qp.QubitUnitary):
        return
    parameter = op.data[0]
    if not is_traced(parameter):
        return
    message = (
        f"{op.name} on wires {op.wires.tolist()} is trained through the angles of its "
        "decomposition, which have no derivative at points such as an entry of 0. Use "
        "rotations, or run on `symreg.qubit` without shots, with any `qp.StatePrep` on wires "
        "that no earlier gate acts on."
    )

    def check_entries(entries: Tensor) -> None:
        if np.abs(detach_to_numpy(entries)).min() < 1e-12:
            raise UnsupportedGateError(message)

    if qp.math.is_abstract(parameter):
        _register_derivative_check(check_entries, parameter)
    elif isinstance(op, qp.QubitUnitary) and len(op.wires) > 1:
        raise UnsupportedGateError(message)
    else:
        check_entries(parameter)


def _register_derivative_check(check: Callable[[Tensor], None], parameter: Tensor) -> None:
    """Make a compiled JAX function call `check` on `parameter`, if it differentiates it."""
    jax = sys.modules["jax"]
    identity = jax.custom_jvp(lambda array: array)

    @identity.defjvp
    def compute_jvp(primals: tuple[Tensor], tangents: tuple[Tensor]) -> tuple[Tensor, Tensor]:
        jax.debug.callback(check, primals[0])
        return primals[0], tangents[0]

    identity(parameter)
