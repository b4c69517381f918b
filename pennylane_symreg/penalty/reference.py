"""Eq. 13 of the symmetry paper, implemented literally, as a reference for the fast algorithms."""

from collections.abc import Sequence
from functools import reduce
from operator import matmul

import numpy as np
import pennylane as qp

from .._core.tensors import is_traced
from .._core.types import Operator, Tensor, WireOrder
from .._core.validation import check_memory_limit
from .._core.workarounds import convert_to_differentiable_gates
from .algorithm import MIN_SQUARE


def compute_exact_penalty(unitary: Tensor, symmetry: np.ndarray) -> Tensor:
    r"""Compute Eq. 13, $\lVert S W S^\dagger - W \rVert_F$, from the two matrices.

    It is differentiable with respect to W under autograd, PyTorch and JAX, has the gradient 0
    where it is 0, and takes $O(8^n)$ time.

    Args:
        unitary: W, the circuit without its encoding, of shape `(2**n, 2**n)`.
        symmetry: S, a unitary of the same shape and wire order.

    Examples:
        >>> round(float(compute_exact_penalty(qp.matrix(qp.X(0)), qp.matrix(qp.Z(0)))), 3)
        2.828
    """
    unitary = qp.math.cast(unitary, complex)
    adjoint = qp.math.convert_like(np.array(symmetry.conj().T, complex), unitary)
    symmetry = qp.math.convert_like(np.array(symmetry, complex), unitary)
    residual = symmetry @ unitary @ adjoint - unitary
    square = qp.math.sum(qp.math.real(residual) ** 2 + qp.math.imag(residual) ** 2)
    is_zero = square < MIN_SQUARE * len(unitary)
    # The derivative of sqrt at 0 would make the gradient NaN, even in the unselected branch.
    norm = qp.math.sqrt(qp.math.where(is_zero, 1.0, square))
    return qp.math.where(is_zero, 0 * square, norm)


def compute_block_matrix(gates: Sequence[Operator], wires: WireOrder) -> Tensor:
    """Multiply `gates` into the matrix W on `wires`, in the framework of their parameters."""
    gates = convert_to_differentiable_gates(gates, as_matrices=True)
    check_memory_limit(
        64 * (len(gates) + 4) * 4 ** len(wires),
        f"The penalty of a Hamiltonian with trained coefficients, on {len(wires)} wires,",
        "Train only the time of each `qp.evolve`, or use `qp.TrotterProduct`.",
    )
    matrices = [qp.math.cast(qp.matrix(gate, wire_order=wires), complex) for gate in gates]
    example = next(filter(is_traced, matrices), matrices[0])
    return reduce(matmul, (qp.math.convert_like(matrix, example) for matrix in reversed(matrices)))
