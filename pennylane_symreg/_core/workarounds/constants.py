"""Convert constant parameters to NumPy, where PennyLane mishandles `pennylane.numpy` arrays."""

import numpy as np
import pennylane as qp

from ..tensors import detach_to_numpy
from ..types import Operator, Tape


def detach_parameters(op: Operator) -> Operator:
    """Return `op` with its parameters detached and converted to NumPy, for computing its matrix.

    With a `pennylane.numpy` array, PennyLane's exponential of a sum of operators is wrong.
    """
    if has_only_numpy_parameters(op):
        return op
    parameters, structure = qp.pytrees.flatten(op)
    return qp.pytrees.unflatten([detach_to_numpy(value) for value in parameters], structure)


def has_only_numpy_parameters(op: Operator) -> bool:
    """Return whether every parameter of `op` has the NumPy or SciPy interface."""
    parameters, _ = qp.pytrees.flatten(op)
    return all(qp.math.get_interface(value) in ("numpy", "scipy") for value in parameters)


def freeze_constants(tape: Tape) -> Tape:
    """Convert the `pennylane.numpy` constants of `tape` to NumPy, while autograd traces weights.

    PennyLane would treat them as trainable. The parameter-shift rule would then run extra circuits
    for them, and such a matrix makes Lightning's adjoint method return zeros.
    """
    parameters = tape.get_parameters(trainable_only=False)
    indices = [i for i, value in enumerate(parameters) if isinstance(value, qp.numpy.tensor)]
    if not indices:
        return tape
    return tape.bind_new_parameters([np.asarray(parameters[i]) for i in indices], indices)
