"""Gate fusion: group gates into blocks on two wires, to minimise the passes over a state.

A *unit* is the input of fusion: one gate, or a sequence linked by `fuse_with_previous`.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, groupby

from .templates import NativeGate

type GatePredicate = Callable[[NativeGate], bool]


@dataclass(eq=False)
class FusedBlock:
    """Gates that run as one step."""

    gates: list[NativeGate]
    wires: tuple[int, ...]
    is_per_row: bool  # Whether each row of a batch has a different matrix.


def fuse_gates(
    gates: Iterable[NativeGate], is_per_row: GatePredicate, *, allow_mixed_blocks: bool
) -> list[FusedBlock]:
    """Fuse gates into an equivalent sequence of blocks.

    Args:
        gates: The circuit, in time order.
        is_per_row: Returns whether a gate's angle differs between the rows of a batch.
        allow_mixed_blocks: Whether per-row gates and shared gates may be in the same block. The
            whole block is then rebuilt for every row, which is faster only for large states.
    """
    blocks: list[FusedBlock] = []
    last_block_by_wire: dict[int, FusedBlock] = {}

    def can_merge(block: FusedBlock, unit: FusedBlock) -> bool:
        is_compatible = allow_mixed_blocks or block.is_per_row == unit.is_per_row
        return is_compatible and len(block.wires) <= 2

    def find_merge_target(unit: FusedBlock) -> FusedBlock | None:
        """Return the last block on all of the unit's wires, if the unit can be appended to it."""
        block, *other_blocks = (last_block_by_wire.get(wire) for wire in unit.wires)
        if block is None or not can_merge(block, unit):
            return None
        if any(other is not block for other in other_blocks):
            return None
        return block

    def absorb_one_wire_blocks(unit: FusedBlock) -> None:
        """Move the preceding one-wire blocks into a two-wire unit, which leaves them empty."""
        for wire in unit.wires:
            block = last_block_by_wire.get(wire)
            if block is not None and len(block.wires) == 1 and can_merge(block, unit):
                unit.gates = block.gates + unit.gates
                unit.is_per_row |= block.is_per_row
                block.gates = []

    for is_commuting, group in groupby(_iterate_units(gates, is_per_row), _is_two_wire_diagonal):
        units = list(group)
        if is_commuting:
            units = _reorder_commuting_units(units, find_merge_target)
        for unit in units:
            target = find_merge_target(unit)
            if target is not None:
                target.gates += unit.gates
                target.is_per_row |= unit.is_per_row
                continue
            if len(unit.wires) == 2:
                absorb_one_wire_blocks(unit)
            blocks.append(unit)
            last_block_by_wire.update(dict.fromkeys(unit.wires, unit))
    return [block for block in blocks if block.gates]


def _iterate_units(gates: Iterable[NativeGate], is_per_row: GatePredicate) -> Iterator[FusedBlock]:
    unit: FusedBlock | None = None
    for gate in gates:
        if unit is not None and gate.fuse_with_previous:
            merged_wires = tuple(dict.fromkeys(unit.wires + gate.wires))
            if len(merged_wires) <= 2:
                unit.gates.append(gate)
                unit.wires = merged_wires
                unit.is_per_row |= is_per_row(gate)
                continue
        if unit is not None:
            yield unit
        unit = FusedBlock([gate], gate.wires, is_per_row(gate))
    if unit is not None:
        yield unit


def _is_two_wire_diagonal(unit: FusedBlock) -> bool:
    return len(unit.wires) == 2 and all(gate.template.is_diagonal for gate in unit.gates)


def _reorder_commuting_units(
    units: list[FusedBlock], find_merge_target: Callable[[FusedBlock], FusedBlock | None]
) -> list[FusedBlock]:
    """Sort `units` into layers of disjoint wire pairs, after those that have a merge target.

    A circuit layer with a CZ chain then needs half as many blocks as in its original order.
    """
    used_layers_by_wire: dict[int, set[int]] = defaultdict(set)

    def assign_layer(unit: FusedBlock) -> int:
        if find_merge_target(unit) is not None:
            return -1
        used_a, used_b = (used_layers_by_wire[wire] for wire in unit.wires)
        layer = next(i for i in count() if i not in used_a and i not in used_b)
        used_a.add(layer)
        used_b.add(layer)
        return layer

    return sorted(units, key=assign_layer)


def mark_repeated_units(gates: Sequence[NativeGate]) -> tuple[NativeGate, ...]:
    """Set `fuse_with_previous` within each two-wire unit that repeats with the same angles.

    A QCNN has such units. All repetitions then become the same block, whose matrix is built once.
    """
    units = _split_into_units(gates)
    signatures = [tuple((gate.template, gate.angle_index) for gate in unit) for unit in units]
    signature_counts = Counter(signatures)
    marked_gates = []
    for unit, signature in zip(units, signatures, strict=True):
        first_gate, *other_gates = unit
        should_fuse = (
            signature_counts[signature] > 1
            and any(len(gate.wires) == 2 for gate in unit)
            and any(gate.angle_index is not None for gate in other_gates)
        )
        if should_fuse:
            other_gates = [gate._replace(fuse_with_previous=True) for gate in other_gates]
        marked_gates.append(first_gate)
        marked_gates += other_gates
    return tuple(marked_gates)


def _split_into_units(gates: Sequence[NativeGate]) -> list[list[NativeGate]]:
    """Start a new unit at a third wire, or at an angle with which an earlier unit started."""
    units: list[list[NativeGate]] = []
    starting_angles: set[int | None] = set()
    unit_wires: set[int] = set()
    for gate in gates:
        unit_wires |= set(gate.wires)
        is_repetition = gate.angle_index is not None and gate.angle_index in starting_angles
        if not units or len(unit_wires) > 2 or is_repetition:
            units.append([])
            starting_angles.add(gate.angle_index)
            unit_wires = set(gate.wires)
        units[-1].append(gate)
    return units
