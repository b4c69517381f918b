"""Lowering: convert PennyLane operators, templates and ansatze into programs."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import NoReturn

import numpy as np
import pennylane as qp
from numpy.typing import ArrayLike
from pennylane.operation import StatePrepBase

from .._core.tensors import detach_to_numpy
from .._core.types import Operator, Tensor
from .._core.workarounds import decompose_once, merge_preparations
from ..circuits import Ansatz, Encoding
from ..circuits.ansatz import AnsatzOperator
from ..errors import UnsupportedGateError
from .autodiff.function import stack_tensors
from .compile.packing import pack_operator
from .compile.templates import (
    IDENTITY,
    GateTemplate,
    NativeGate,
    expand_global_phase,
    find_template,
    get_named_template,
    scale_frequency,
)
from .program import Program, compile_gates

type Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class LoweredCircuit:
    """A program, and the operators that supply its angles and its input states.

    Attributes:
        program: The gates.
        operations: The natively supported operators that have angles, in time order.
        preparation: The operator that prepares the initial state, or None.
        wires: The wire labels, in the program's order.
    """

    program: Program
    operations: list[Operator]
    preparation: StatePrepBase | None
    wires: tuple[Hashable, ...]

    @property
    def states(self) -> Tensor | None:
        """The prepared states, one per row and in their framework, or None without preparation."""
        op = self.preparation
        if op is None:
            return None
        if isinstance(op, qp.StatePrep) and op.is_sparse:
            return op.state_vector(self.wires).toarray().reshape(1, -1)
        if isinstance(op, qp.StatePrep) and op.wires.labels == self.wires:
            states = op.data[0]
        else:
            states = op.state_vector(qp.wires.Wires(self.wires))
        return qp.math.reshape(states, (-1, 2 ** len(self.wires)))

    def compute_angles(self) -> np.ndarray:
        """Return the program's angles in NumPy, with a batch axis if any parameter has one."""
        blocks, angle_indices, batch_shapes = self.gather_parameters()
        angles = join_angles([detach_to_numpy(block) for block in blocks], angle_indices)
        if batch_shapes:
            return angles
        return angles[0]

    def gather_parameters(self) -> tuple[list[Tensor], list[np.ndarray], set[Shape]]:
        """Stack the parameters into the fewest blocks that separate batched from shared ones.

        Returns:
            The blocks, each in its framework, with one row or one per row of the batch; for each
            block, the program's angle index of each column; and the distinct batch shapes.
        """
        # The parameters of each type and shape, and the index of each one's first angle.
        groups: dict[tuple[type, Shape, Shape], tuple[list[Tensor], list[int]]]
        groups = defaultdict(lambda: ([], []))
        n_angles = 0
        for op in self.operations:
            parameter = op.data[0]
            shape = tuple(getattr(parameter, "shape", ()))
            n_batch_axes = len(shape)
            if isinstance(op, AnsatzOperator):
                n_batch_axes -= 1
            batch_shape = shape[:n_batch_axes]
            angle_shape = shape[n_batch_axes:]
            parameters, first_indices = groups[type(parameter), batch_shape, angle_shape]
            parameters.append(parameter)
            first_indices.append(n_angles)
            n_angles += prod(angle_shape)
        if not groups:  # The frameworks need an input even for a constant circuit.
            return [np.empty((1, 0))], [np.empty(0, int)], set()

        blocks = []
        angle_indices = []
        batch_shapes = set()
        for (_, batch_shape, angle_shape), (parameters, first_indices) in groups.items():
            block = stack_tensors(parameters)
            if batch_shape:
                block = block.swapaxes(0, 1)
                batch_shapes.add(batch_shape)
            indices = np.add.outer(first_indices, np.arange(prod(angle_shape))).ravel()
            blocks.append(block.reshape(prod(batch_shape), len(indices)))
            angle_indices.append(indices)
        return blocks, angle_indices, batch_shapes


def join_angles(
    blocks: Sequence[np.ndarray], angle_indices: Sequence[np.ndarray], first_row: int = 0
) -> np.ndarray:
    """Assemble the blocks of `LoweredCircuit.gather_parameters` into a program's angles.

    Args:
        blocks: Two-dimensional arrays. A block with a single row is broadcast.
        angle_indices: For each block, the angle index of each column.
        first_row: The number of the first row in error messages.

    Returns:
        The angles, shape `(n_rows, n_angles)`.

    Raises:
        ValueError: If an angle is complex, NaN or infinite.
    """
    angles = np.empty((max(map(len, blocks)), sum(map(len, angle_indices))))
    has_complex_angle = False
    for columns, block in zip(angle_indices, blocks, strict=True):
        if block.dtype.kind == "c":
            has_complex_angle |= bool(block.imag.any())
            block = block.real
        if len(angles) == 1:
            angles.put(columns, block)  # Several times faster than an indexed assignment.
        else:
            angles[:, columns] = block
    if has_complex_angle or np.count_nonzero(np.isfinite(angles)) < angles.size:
        _raise_invalid_angle(blocks, first_row)
    return angles


def _raise_invalid_angle(blocks: Sequence[np.ndarray], first_row: int) -> NoReturn:
    block = next(block for block in blocks if not np.isfinite(block).all() or block.imag.any())
    row, column = np.argwhere(~np.isfinite(block) | (block.imag != 0))[0]
    location = ""
    if len(block) > 1:
        location = f" in row {first_row + row}"
    raise ValueError(
        f"A gate's angle is {block[row, column]}{location}. Angles must not be complex, NaN or "
        "infinity: check the data and the weights, and that training has not diverged."
    )


def lower_operations(
    operations: Iterable[Operator], wires: Iterable[Hashable], *, may_prepare: bool = True
) -> LoweredCircuit:
    """Convert PennyLane operators into a program.

    Args:
        operations: The operators, in time order.
        wires: The wire labels. The first is the most significant bit.
        may_prepare: Whether a leading state preparation sets the input states, instead of being
            decomposed into gates.

    Raises:
        UnsupportedGateError: If an operator is not unitary, or has no usable decomposition.
    """
    operations = list(operations)
    wire_order = tuple(wires)
    preparation = None
    with qp.QueuingManager.stop_recording():
        if may_prepare:
            operations = list(merge_preparations(operations))
            if operations and isinstance(operations[0], StatePrepBase):
                preparation = operations.pop(0)
        gates, parametrized_operations = _convert_to_native_gates(operations, wire_order)
    program = compile_gates(gates, len(wire_order))
    return LoweredCircuit(program, parametrized_operations, preparation, wire_order)


def is_supported_gate(op: Operator) -> bool:
    """Return whether the simulator runs an operator without decomposing it."""
    return isinstance(op, AnsatzOperator) or find_template(op) is not None


@lru_cache(maxsize=256)
def compile_ansatz(ansatz: Ansatz) -> Program:
    """Return the program of an ansatz. Its angles are the flat weights."""
    unit_starts = set(ansatz.unit_starts)
    native_gates = []
    for index, gate in enumerate(ansatz.gates):
        for position, factor in enumerate(gate.decompose()):
            starts_unit = index in unit_starts and position == 0
            fuse_with_previous = bool(unit_starts) and not starts_unit
            template = get_named_template(factor.name, len(factor.wires), factor.pauli_word)
            if factor.coefficient != 1:
                template = scale_frequency(template, factor.coefficient)
            native_gates.append(
                NativeGate(
                    template, factor.wires, factor.weight, fuse_with_previous=fuse_with_previous
                )
            )
    return Program(tuple(native_gates), ansatz.n_wires)


def encode_samples(encoding: Encoding, X: ArrayLike) -> np.ndarray:
    """Return the states that `encoding` prepares for the samples `X`.

    The shape is `(n_samples, 2**n_wires)`. If all amplitudes are real, so is the dtype.
    """
    features = np.atleast_2d(encoding.validate_features(X))
    if encoding.takes_amplitudes:
        return features
    states = compile_ansatz(encoding.ansatz).forward(features, states=None)
    return convert_to_real_if_possible(states)


def convert_to_real_if_possible(array: np.ndarray) -> np.ndarray:
    """Drop an imaginary part that is only rounding error, because real arithmetic is faster."""
    if np.iscomplexobj(array) and max(array.imag.max(), -array.imag.min()) < 1e-16:
        return np.ascontiguousarray(array.real)
    return array


def _convert_to_native_gates(
    operations: Iterable[Operator], wires: tuple[Hashable, ...]
) -> tuple[tuple[NativeGate, ...], list[Operator]]:
    """Return the gates of `operations`, and the decomposed operators that supply their angles."""
    wire_map = {wire: index for index, wire in enumerate(wires)}
    gates: list[NativeGate] = []
    parametrized_operations = []
    n_angles = 0
    for op, template in _decompose_recursively(operations):
        if template is None:
            ansatz = op.hyperparameters["ansatz"]
            wire_indices = _get_wire_indices(op, wire_map)
            gates += _remap_ansatz(ansatz, wire_indices, n_angles, _is_unbatched(op))
            n_angles += ansatz.n_weights
            parametrized_operations.append(op)
            continue
        if template.n_wires:  # A controlled global phase may list more wires than it acts on.
            wire_indices = _get_wire_indices(op, wire_map)[: template.n_wires]
        else:
            template = expand_global_phase(template)
            wire_indices = (0,)
        if template.frequency:
            gates.append(NativeGate(template, wire_indices, n_angles, _is_unbatched(op)))
            n_angles += 1
            parametrized_operations.append(op)
        else:
            gates.append(NativeGate(template, wire_indices))
    return tuple(gates), parametrized_operations


def _get_wire_indices(op: Operator, wire_map: dict[Hashable, int]) -> tuple[int, ...]:
    try:
        return tuple(map(wire_map.__getitem__, op.wires.labels))
    except KeyError as error:
        raise UnsupportedGateError(
            f"{op.name} acts on wire {error}, which is not among {list(wire_map)}. If it is a "
            "template's work wire, apply an `Identity` to it, so that the circuit includes it."
        ) from None


def _decompose_recursively(
    operations: Iterable[Operator],
) -> Iterator[tuple[Operator, GateTemplate | None]]:
    """Yield the supported operators with their templates, or with None for an `AnsatzOperator`."""
    for op in map(pack_operator, operations):
        if isinstance(op, AnsatzOperator):
            yield op, None
            continue
        template = find_template(op)
        if template is None:
            yield from _decompose_recursively(_decompose_or_raise(op))
        elif template is not IDENTITY:
            yield op, template


def _decompose_or_raise(op: Operator) -> list[Operator]:
    decomposition = decompose_once(op)
    if decomposition is None:
        raise UnsupportedGateError(
            f"{op.name} on wires {op.wires.tolist()} is neither a fixed unitary nor a circuit "
            "of rotations. Write it with unitary gates whose parameters are angles."
        )
    return decomposition


@lru_cache(maxsize=64)
def _remap_ansatz(
    ansatz: Ansatz, wire_indices: tuple[int, ...], first_angle: int, is_shared: bool
) -> tuple[NativeGate, ...]:
    """Return the gates of `ansatz` on `wire_indices`, with angles numbered from `first_angle`."""
    gates = []
    for gate in compile_ansatz(ansatz).gates:
        angle_index = gate.angle_index
        if angle_index is not None:
            angle_index += first_angle
        wires = tuple(wire_indices[wire] for wire in gate.wires)
        gates.append(
            NativeGate(gate.template, wires, angle_index, is_shared, gate.fuse_with_previous)
        )
    return tuple(gates)


def _is_unbatched(op: Operator) -> bool:
    ndim = getattr(op.data[0], "ndim", 0)
    if isinstance(op, AnsatzOperator):
        return ndim == 1
    return ndim == 0
