"""Rewrite state preparations so that their amplitudes have correct, finite gradients."""

from collections.abc import Hashable, Sequence
from functools import reduce

import numpy as np
import pennylane as qp
from pennylane.operation import StatePrepBase

from ..tensors import detach_to_numpy, is_traced
from ..types import Operator, Tensor


def merge_preparations(operations: Sequence[Operator]) -> Sequence[Operator]:
    """Merge the preparations on unused wires into one initial state, if a later one is trainable.

    PennyLane decomposes a preparation that is not the first of `operations` into angles, which
    have no derivative where an amplitude is 0.
    """
    operations = [renormalize_state(op) for op in _replace_mottonen(operations)]
    if not any(isinstance(op, qp.StatePrep) and is_traced(op.data[0]) for op in operations[1:]):
        return operations

    used_wires: set[Hashable] = set()
    preparations = []
    gates = []
    for op in operations:
        if isinstance(op, StatePrepBase) and used_wires.isdisjoint(op.wires):
            preparations.append(op)
        else:
            gates.append(op)
        used_wires.update(op.wires)
    if not preparations:
        return operations

    states = [_compute_amplitudes(op) for op in preparations]
    joint_state = reduce(_compute_tensor_product, states)
    joint_wires = [wire for op in preparations for wire in op.wires]
    return [qp.StatePrep(joint_state, joint_wires, validate_norm=False), *gates]


def renormalize_state(op: Operator) -> Operator:
    """Normalise a `StatePrep` again, which cancels errors in PennyLane's own normalisation.

    PennyLane skips its normalisation for a state whose norm is near 1, and under autograd its
    derivative is conjugated. Any other operator is returned unchanged.
    """
    if not isinstance(op, qp.StatePrep):
        return op
    state = op.data[0]
    options = op.hyperparameters
    is_normalizing = options["normalize"] or options["pad_with"] is not None
    if not is_normalizing or op.is_sparse or qp.math.is_abstract(state):
        return op
    if not is_traced(state):
        amplitudes = detach_to_numpy(state)
        norm_errors = np.abs(np.vecdot(amplitudes, amplitudes) - 1)
        if not (norm_errors > 1e-13).any():
            return op
    squared_norms = qp.math.sum(qp.math.real(state * qp.math.conj(state)), axis=-1)
    norms = qp.math.sqrt(squared_norms)
    return qp.StatePrep(state / norms[..., None], op.wires, validate_norm=False)


def _replace_mottonen(operations: Sequence[Operator]) -> Sequence[Operator]:
    """Replace each trainable Möttönen preparation on unused wires by the equal `StatePrep`."""
    if not any(isinstance(op, qp.MottonenStatePreparation) for op in operations):
        return operations
    used_wires: set[Hashable] = set()
    new_operations = []
    for op in operations:
        is_trainable = isinstance(op, qp.MottonenStatePreparation) and is_traced(op.data[0])
        if is_trainable and used_wires.isdisjoint(op.wires):
            new_operations.append(qp.StatePrep(op.data[0], op.wires, normalize=True))
        else:
            new_operations.append(op)
        used_wires.update(op.wires)
    return new_operations


def _compute_amplitudes(op: StatePrepBase) -> Tensor:
    """Return the dense state of `op`, with shape `(2**n,)` or `(batch_size, 2**n)`."""
    state = op.state_vector()
    if isinstance(op, qp.StatePrep) and op.is_sparse:
        return state.toarray().ravel()
    if op.batch_size:
        return qp.math.reshape(state, (op.batch_size, -1))
    return qp.math.reshape(state, (-1,))


def _compute_tensor_product(left: Tensor, right: Tensor) -> Tensor:
    """Return the Kronecker product of `left` and `right` along their last axis."""
    left, right = qp.math.coerce([left, right], like=qp.math.get_interface(left, right))
    outer_product = left[..., :, None] * right[..., None, :]
    return qp.math.reshape(outer_product, (*outer_product.shape[:-2], -1))
