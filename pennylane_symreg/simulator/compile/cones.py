"""Light cones: the gates of a circuit that do not commute with an operator on a few wires.

Each wire has a bit mask of the Paulis X, Y and Z on it that an operator commutes with. Two
operators commute if their masks overlap on every shared wire, because both are then block diagonal
in the same basis. A chain of CZ or IsingXX gates thus widens a cone by only one wire on each side.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np

from .templates import GateTemplate, NativeGate

_PAULIS = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
_X_MASK = 1
_Y_MASK = 2
_Z_MASK = 4
_ALL_PAULIS_MASK = _X_MASK | _Y_MASK | _Z_MASK

_MAX_ANALYZED_DIM = 2**6


class Cone(NamedTuple):
    """A subset of a circuit's gates, renumbered so that equal cones share one program.

    Attributes:
        gates: The gates in time order, with wires and angles numbered from 0.
        wires: The circuit's wire for each wire of the cone, ascending.
        angle_indices: The circuit's angle index for each angle of the cone.
    """

    gates: tuple[NativeGate, ...]
    wires: tuple[int, ...]
    angle_indices: np.ndarray


class ConeFinder:
    """Finds the light cones of one circuit, in a time that depends only on the size of the cone."""

    def __init__(self, gates: Sequence[NativeGate]) -> None:
        self._gates = gates
        # The ascending times of the gates on each wire. A gate's time is its index in a forward
        # search, and minus its index in a backward search, so time increases in both.
        self._forward_times: dict[int, list[int]] = defaultdict(list)
        for index, gate in enumerate(gates):
            for wire in gate.wires:
                self._forward_times[wire].append(index)
        self._backward_times: dict[int, list[int]] = defaultdict(list)
        for wire, times in self._forward_times.items():
            self._backward_times[wire] = [-time for time in reversed(times)]

    def find_cone(self, operator_masks: Mapping[int, int], *, backward: bool) -> Cone:
        """Return the light cone of an operator O under the circuit W.

        Args:
            operator_masks: For each wire of O, its mask from `compute_pauli_masks`, or 0 for an
                arbitrary operator.
            backward: Whether to find the gates that affect W† O W, instead of W O W†.
        """
        times_by_wire = self._forward_times
        if backward:
            times_by_wire = self._backward_times
        masks = dict(operator_masks)
        cone_indices = []
        heap: list[int] = []
        current_time = -len(self._gates)
        for wire in masks:
            _push_next_time(heap, times_by_wire[wire], current_time)
        while heap:
            time = heappop(heap)
            if time == current_time:  # Several of a gate's wires may have pushed it.
                continue
            current_time = time
            gate = self._gates[abs(time)]
            gate_masks = list(zip(gate.wires, _compute_template_masks(gate.template), strict=True))
            commutes = all(masks[wire] & mask for wire, mask in gate_masks if wire in masks)
            if not commutes:
                cone_indices.append(abs(time))
                for wire, mask in gate_masks:
                    masks[wire] = masks.get(wire, _ALL_PAULIS_MASK) & mask
            for wire in masks.keys() & gate.wires:
                _push_next_time(heap, times_by_wire[wire], current_time)
        cone_gates = [self._gates[index] for index in sorted(cone_indices)]
        return _build_cone(cone_gates, tuple(sorted(masks)))


def _push_next_time(heap: list[int], times: list[int], current_time: int) -> None:
    index = bisect_right(times, current_time)
    if index < len(times):
        heappush(heap, times[index])


def compute_pauli_masks(matrices: np.ndarray) -> tuple[int, ...]:
    """Return, for each wire, the mask of the Paulis that commute with all the `matrices`."""
    dim = matrices.shape[-1]
    n_wires = dim.bit_length() - 1
    if dim > _MAX_ANALYZED_DIM:  # A mask of 0 is always correct, and only enlarges a cone.
        return (0,) * n_wires
    masks = []
    for wire in range(n_wires):
        # Split the matrices into 2x2 blocks on this wire.
        index_shape = (2**wire, 2, dim >> (wire + 1))
        blocks = matrices.reshape(-1, *index_shape, *index_shape)
        blocks = np.moveaxis(blocks, (2, 5), (-2, -1)).reshape(-1, 1, 2, 2)
        commutators = blocks @ _PAULIS - _PAULIS @ blocks
        commutes = np.abs(commutators).max(axis=(0, 2, 3)) < 1e-15
        masks.append(int(commutes @ [_X_MASK, _Y_MASK, _Z_MASK]))
    return tuple(masks)


@lru_cache(maxsize=256)
def _compute_template_masks(template: GateTemplate) -> tuple[int, ...]:
    return (_Z_MASK,) * len(template.controls) + compute_pauli_masks(template.terms)


def _build_cone(gates: Sequence[NativeGate], wires: tuple[int, ...]) -> Cone:
    wire_map = {wire: index for index, wire in enumerate(wires)}
    angle_indices = sorted({gate.angle_index for gate in gates if gate.angle_index is not None})
    angle_map: dict[int | None, int] = {old: new for new, old in enumerate(angle_indices)}
    cone_gates = []
    for gate in gates:
        gate_wires = tuple(wire_map[wire] for wire in gate.wires)
        cone_gates.append(
            gate._replace(wires=gate_wires, angle_index=angle_map.get(gate.angle_index))
        )
    return Cone(tuple(cone_gates), wires, np.array(angle_indices, int))
