"""Simplify blocks, and detect those that are the same circuit.

Every rotation has an independent weight, so a block is a family of unitaries. Two blocks are the
same circuit when their families are equal up to a global phase. The rules here never identify two
different families, but may miss equal ones: a Pauli gate is not pushed through a CNOT, for example.
A gate outside the paper's table commutes only with gates on the other wire, and merges only with a
gate of the same type.
"""

from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import combinations, groupby, product

import pennylane as qp

from ..circuits.blocks import GATE_NAMES, GATE_TABLE, is_two_wire

type Slot = tuple[int, int]
"""One gate: an index into `GATE_NAMES`, and its wire, which is the control if it has one."""

type Block = tuple[Slot, ...]
"""The gates of a two-wire block, in time order."""

IDENTITY_INDEX = 4
IDENTITY: Slot = (IDENTITY_INDEX, 0)

# Each gate type has three consecutive indices, for the axes X, Y and Z.
_PAULIS = range(1, 4)
_ROTATIONS = range(5, 8)
_CONTROLLED_PAULIS = range(8, 11)
_CONTROLLED_ROTATIONS = range(11, 14)
_GATE_TYPES = (_PAULIS, _ROTATIONS, _CONTROLLED_PAULIS, _CONTROLLED_ROTATIONS)

_Z_AXIS = 2
_CZ_INDEX = 10
_EULER_ROTATIONS = (7, 6, 7)  # RZ, RY and RZ.


@lru_cache(maxsize=1024)
def simplify_block(block: Block) -> Block:
    """Replace the redundant gates of `block` by identities. The others keep their positions.

    Examples:
        The CNOTs cancel across the RZ on their control, and then the two RZ merge.

        >>> simplify_block(((7, 0), (8, 0), (7, 0), (8, 0), (6, 1)))
        ((7, 0), (4, 0), (4, 0), (4, 0), (6, 1))
    """
    slots = []
    for gate_index, wire in block:
        if gate_index in (IDENTITY_INDEX, _CZ_INDEX):  # These are the same on either wire.
            wire = 0
        slots.append((gate_index, wire))
    while _merge_first_pair(slots) or _trim_first_universal_run(slots):
        pass
    return tuple(slots)


@lru_cache(maxsize=16384)
def compute_circuit_key(block: Block) -> Block:
    """Return a canonical form that is equal for two blocks only if they are the same circuit.

    Examples:
        >>> key = compute_circuit_key(((6, 0), (4, 1), (5, 1)))
        >>> key == compute_circuit_key(((5, 1), (6, 0), (6, 0)))
        True
    """
    slots = list(simplify_block(block))
    for run in list(_iterate_universal_runs(slots)):
        for position, gate_index in zip(run, _EULER_ROTATIONS, strict=True):
            _, wire = slots[position]
            slots[position] = (gate_index, wire)

    # Of all the orders that commutation allows, select the lexicographically first.
    remaining_slots = [slot for slot in simplify_block(tuple(slots)) if slot != IDENTITY]
    ordered_slots = []
    while remaining_slots:
        next_slot = remaining_slots[0]
        commuting_with_prefix = _find_commuting_slots(next_slot)
        for slot in remaining_slots[1:]:
            if slot in commuting_with_prefix:
                next_slot = min(next_slot, slot)
            commuting_with_prefix &= _find_commuting_slots(slot)
        remaining_slots.remove(next_slot)
        ordered_slots.append(next_slot)
    return tuple(ordered_slots)


@cache
def is_one_wire(slot: Slot) -> bool:
    """Return whether the gate in `slot` acts on one wire."""
    gate_index, _ = slot
    return not is_two_wire(GATE_NAMES[gate_index])


@cache
def count_angles(gate_index: int) -> int:
    """Return the number of weights of a gate."""
    gate_class = getattr(qp, GATE_NAMES[gate_index])
    return int(gate_class.num_params)


def _merge_first_pair(slots: list[Slot]) -> bool:
    """Merge the first two gates that commutation can make adjacent. Return whether any could."""
    for first, second in combinations(range(len(slots)), 2):
        merged_slot = _multiply_gates(slots[first], slots[second])
        if merged_slot is None:
            continue
        for destination, source in ((first, second), (second, first)):
            # A rotation that absorbs a Pauli gate keeps its position, so only the Pauli may move.
            if slots[source][0] in _ROTATIONS and slots[destination][0] in _PAULIS:
                continue
            if _find_commuting_slots(slots[source]).issuperset(slots[first + 1 : second]):
                slots[destination] = merged_slot
                slots[source] = IDENTITY
                return True
    return False


def _trim_first_universal_run(slots: list[Slot]) -> bool:
    """Reduce the first universal run of over three gates to three rotations, if there is one."""
    for run in _iterate_universal_runs(slots):
        if len(run) <= 3:
            continue
        rotation_positions = [position for position in run if slots[position][0] in _ROTATIONS]
        for position in set(run) - set(rotation_positions[:3]):
            slots[position] = IDENTITY
        return True
    return False


def _iterate_universal_runs(slots: list[Slot]) -> Iterator[list[int]]:
    """Yield the positions of each run of one-wire gates that reaches every unitary on its wire.

    Such a run has three or more rotations, given that equal neighbours are already merged.
    """
    segments = groupby(range(len(slots)), key=lambda position: is_one_wire(slots[position]))
    for is_one_wire_segment, segment in segments:
        positions = [position for position in segment if slots[position] != IDENTITY]
        if not is_one_wire_segment or len(positions) < 3:
            continue
        for wire in (0, 1):
            run = [position for position in positions if slots[position][1] == wire]
            gate_indices = [slots[position][0] for position in run]
            rotation_count = sum(gate_index in _ROTATIONS for gate_index in gate_indices)
            if rotation_count >= 3 and max(gate_indices) in GATE_TABLE:
                yield run


@cache
def _multiply_gates(first: Slot, second: Slot) -> Slot | None:
    """Return the gate that equals the product of `first` and `second`, or None if none does."""
    (low_index, wire), (high_index, other_wire) = sorted((first, second))
    if IDENTITY in (first, second) or wire != other_wire:
        return None
    if low_index == high_index:
        if count_angles(low_index):
            return first
        if low_index in GATE_TABLE:  # The table's fixed gates are self-inverse.
            return IDENTITY
        return None
    if high_index in _PAULIS:
        third_pauli_index = sum(_PAULIS) - low_index - high_index
        return (third_pauli_index, wire)
    if low_index in _PAULIS and high_index == _ROTATIONS[_PAULIS.index(low_index)]:
        return (high_index, wire)  # A rotation absorbs the Pauli gate of its axis.
    return None


@cache
def _find_commuting_slots(slot: Slot) -> frozenset[Slot]:
    all_slots = product(GATE_NAMES, (0, 1))
    return frozenset(other for other in all_slots if _can_commute(slot, other))


def _can_commute(first: Slot, second: Slot) -> bool:
    """Return whether `first` and `second` commute, up to a phase or the sign of a weight."""
    low_slot, high_slot = sorted((first, second))
    low_index, low_wire = low_slot
    high_index, high_wire = high_slot
    if IDENTITY_INDEX in (low_index, high_index):
        return True
    if high_index not in GATE_TABLE:
        return is_one_wire(low_slot) and is_one_wire(high_slot) and low_wire != high_wire

    low_axes = _get_commuting_axes(low_slot)
    high_axes = _get_commuting_axes(high_slot)
    shared_wires = low_axes.keys() & high_axes.keys()
    if all(low_axes[wire] == high_axes[wire] for wire in shared_wires):
        return True
    # A Pauli gate on another gate's target changes only a phase or the sign of its angle.
    acts_on_target = is_one_wire(high_slot) or low_wire != high_wire
    return low_index in _PAULIS and acts_on_target and high_index not in _CONTROLLED_PAULIS


def _get_commuting_axes(slot: Slot) -> dict[int, int]:
    """Return, for each wire of a gate, the axis whose Pauli operator commutes with the gate."""
    gate_index, wire = slot
    gate_type = next(indices for indices in _GATE_TYPES if gate_index in indices)
    axis = gate_type.index(gate_index)
    if is_one_wire(slot):
        return {wire: axis}
    target_wire = 1 - wire
    return {wire: _Z_AXIS, target_wire: axis}
