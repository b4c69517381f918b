"""Replace PennyLane's common templates by `AnsatzOperator`s, which are compiled only once."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np
import pennylane as qp

from ..._core.types import Operator
from ...circuits import Ansatz, Gate
from ...circuits.ansatz import AnsatzOperator

# The templates in which every angle is one entry of the parameter array, with the number of
# dimensions of that array when it is not batched.
_PARAMETER_NDIM = {
    qp.AngleEmbedding: 1,
    qp.BasicEntanglerLayers: 2,
    qp.StronglyEntanglingLayers: 3,
}
_ELEMENTARY_GATES = (qp.RX, qp.RY, qp.RZ, qp.CNOT, qp.CY, qp.CZ)


def pack_operator(op: Operator) -> Operator:
    """Return a supported template as an `AnsatzOperator`, and any other operator unchanged."""
    op_class: Any = type(op)
    ndim = _PARAMETER_NDIM.get(op_class)
    if ndim is None:
        return op
    parameters = op.data[0]
    hyperparameters = op.hyperparameters
    gate_class = hyperparameters.get("rotation")
    if gate_class is None:
        gate_class = hyperparameters["imprimitive"]
    # A list of autograd values arrives as an object array, which autograd cannot differentiate.
    if gate_class not in _ELEMENTARY_GATES or parameters.dtype == object or 0 in parameters.shape:
        return op
    batch_shape = parameters.shape[:-ndim]
    shape = tuple(parameters.shape[-ndim:])
    ansatz = _build_ansatz(op_class, shape, len(op.wires), tuple(hyperparameters.items()))
    return AnsatzOperator(parameters.reshape((*batch_shape, prod(shape))), op.wires, ansatz)


@lru_cache(maxsize=64)
def _build_ansatz(
    op_class: type[Operator],
    shape: tuple[int, ...],
    n_wires: int,
    hyperparameters: tuple[tuple[str, Any], ...],
) -> Ansatz:
    # With each parameter equal to its flat index, a gate's angle tells which parameter it reads.
    indices = np.arange(prod(shape), dtype=float).reshape(shape)
    wires = qp.wires.Wires(range(n_wires))
    operations = op_class.compute_decomposition(indices, wires=wires, **dict(hyperparameters))
    return Ansatz(tuple(_decompose_to_gates(operations)), n_wires)


def _decompose_to_gates(operations: Iterable[Operator]) -> Iterator[Gate]:
    for op in operations:
        if type(op) not in _ELEMENTARY_GATES:
            yield from _decompose_to_gates(op.decomposition())
            continue
        weight_index = None
        if op.data:
            weight_index = int(op.data[0])
        yield Gate(op.name, op.wires.labels, weight_index)
