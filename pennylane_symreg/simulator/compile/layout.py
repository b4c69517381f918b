"""Write fused blocks into the tables that the kernels read. `kernels.tables` names the columns."""

from collections.abc import Hashable, Sequence
from functools import cache, lru_cache, reduce

import numpy as np

from ..kernels.tables import (
    DENSE,
    N_BLOCK_COLUMNS,
    N_STEP_COLUMNS,
    SPLIT,
    TERM_FLOATS,
    WIDE,
    Tables,
)
from .fusion import FusedBlock
from .templates import GateTemplate, NativeGate

type Support = tuple[int, ...]
"""For each column of a 4x4 matrix, a bit mask of the rows that can be non-zero."""

type TableRow = tuple[int, ...]

# In the tile of a matrix, these bits of the amplitude index select the matrix row.
_MATRIX_BIT_A = 3
_MATRIX_BIT_B = 2


def build_tables(blocks: Sequence[FusedBlock], n_wires: int) -> Tables:
    """Build the tables of `blocks`. Blocks with equal gates and angles share one matrix."""
    builder = _TableBuilder(n_wires)
    for block in blocks:
        if len(block.wires) > 2:
            builder.add_wide_step(block)
        else:
            builder.add_two_wire_step(block)
    return builder.build()


class _TableBuilder:
    """Collects the rows of `Tables`, one step at a time."""

    def __init__(self, n_wires: int) -> None:
        self._n_wires = n_wires
        self._n_bits = max(n_wires, 2)  # A one-wire circuit gets an unused second bit.
        self._steps: list[TableRow] = []
        self._blocks: list[TableRow] = []
        self._gates: list[TableRow] = []
        self._frequencies: list[float] = []
        # The keys are a template and the positions of its wires in a block.
        self._terms_indices: dict[tuple[GateTemplate, tuple[int, ...]], int] = {}
        self._block_cache: dict[Hashable, tuple[int, Support]] = {}
        self._wide_offsets = [np.empty(0, np.int64)]
        self._wide_entries = [np.empty((0, 2), np.int64)]
        self._wide_terms = [np.empty((0, 3), complex)]
        self._n_wide_offsets = 0
        self._n_wide_entries = 0

    def add_two_wire_step(self, block: FusedBlock) -> None:
        block_index, support = self._get_or_add_two_wire_block(block)
        bits = self._get_bits(block)
        if len(bits) == 1:
            # Pair the wire with the highest other bit, which keeps the step vectorised.
            partner_bit = self._n_bits - 1
            if partner_bit == bits[0]:
                partner_bit -= 1
            bits.append(partner_bit)
        self._steps.append((*_build_step_columns(support, bits[0], bits[1]), block_index, 0))

    def add_wide_step(self, block: FusedBlock) -> None:
        (gate,) = block.gates
        bits = self._get_bits(block)
        offsets, entries, terms = _convert_to_sparse(gate, bits)
        block_index = self._add_block(block, [(0,) * (N_STEP_COLUMNS - 1)])
        wire_mask = sum(1 << bit for bit in bits)
        offsets_range = (self._n_wide_offsets, len(offsets))
        entries_range = (self._n_wide_entries, self._n_wide_entries + len(entries))
        # The zeros fill the columns that a wide step does not use.
        self._steps.append(
            (WIDE, wire_mask, 0, *offsets_range, *entries_range, 0, 0, 0, 0, block_index, 0)
        )
        self._wide_offsets.append(offsets)
        self._wide_entries.append(entries)
        self._wide_terms.append(terms)
        self._n_wide_offsets += len(offsets)
        self._n_wide_entries += len(entries)

    def build(self) -> Tables:
        terms = [
            _embed_template(template, positions)[0] for template, positions in self._terms_indices
        ]
        return Tables(
            n_bits=self._n_bits,
            steps=_stack_rows(self._steps, N_STEP_COLUMNS),
            blocks=_stack_rows(self._blocks, N_BLOCK_COLUMNS),
            gates=_stack_rows(self._gates, N_STEP_COLUMNS),
            terms=np.array(terms).reshape(-1, 3, TERM_FLOATS),
            frequencies=np.array(self._frequencies, float),
            wide_offsets=np.concatenate(self._wide_offsets),
            wide_entries=np.concatenate(self._wide_entries),
            wide_terms=np.concatenate(self._wide_terms),
        )

    def _get_bits(self, block: FusedBlock) -> list[int]:
        return [self._n_wires - 1 - wire for wire in block.wires]

    def _get_or_add_two_wire_block(self, block: FusedBlock) -> tuple[int, Support]:
        """Return the index of the block's matrix, and its support."""
        local_gates = tuple(
            (gate.template, tuple(map(block.wires.index, gate.wires))) for gate in block.gates
        )
        key = (local_gates, tuple(gate.angle_index for gate in block.gates), block.is_per_row)
        if key not in self._block_cache:
            supports = []
            gate_rows = []
            for template, positions in local_gates:
                _, support = _embed_template(template, positions)
                columns = _build_step_columns(support, _MATRIX_BIT_A, _MATRIX_BIT_B)
                next_index = len(self._terms_indices)
                terms_index = self._terms_indices.setdefault((template, positions), next_index)
                supports.append(support)
                gate_rows.append((*columns, terms_index))
            block_index = self._add_block(block, gate_rows)
            self._block_cache[key] = (block_index, reduce(_compose_supports, supports))
        return self._block_cache[key]

    def _add_block(self, block: FusedBlock, gate_rows: list[TableRow]) -> int:
        """Append `block` and return its index. `gate_rows` lack only the ANGLE_INDEX column."""
        start = len(self._gates)
        for gate, row in zip(block.gates, gate_rows, strict=True):
            angle_index = -1
            if gate.angle_index is not None:
                angle_index = gate.angle_index
            self._gates.append((*row, angle_index))
            self._frequencies.append(gate.template.frequency)
        is_wide = len(block.wires) > 2
        is_trainable = any(gate.angle_index is not None for gate in block.gates)
        self._blocks.append((start, len(self._gates), is_wide, block.is_per_row, is_trainable))
        return len(self._blocks) - 1


def _stack_rows(rows: list[TableRow], n_columns: int) -> np.ndarray:
    return np.array(rows, np.int64).reshape(-1, n_columns)


def _pad_terms(terms: np.ndarray) -> np.ndarray:
    """Append zeros for B and C to the terms of a fixed gate."""
    return np.concatenate([terms, np.zeros((3 - len(terms), *terms.shape[1:]))])


@lru_cache(maxsize=1024)
def _embed_template(
    template: GateTemplate, positions: tuple[int, ...]
) -> tuple[np.ndarray, Support]:
    """Return the 4x4 terms of `template` on the wire `positions` of a block, and their support."""
    terms = _pad_terms(template.terms)
    if len(positions) == 1:
        terms = np.kron(terms, np.eye(2))
    if positions[0] == 1:
        swap_wires = [0, 2, 1, 3]
        terms = terms[:, swap_wires][:, :, swap_wires]
    row_masks = (1 << np.arange(4)) @ terms.any(axis=0)
    term_floats = np.ascontiguousarray(terms).view(float).reshape(3, TERM_FLOATS)
    return term_floats, tuple(map(int, row_masks))


@cache
def _compose_supports(first: Support, second: Support) -> Support:
    """Return the support of the matrix product `second @ first`."""
    product = []
    for row_mask in first:
        product_mask = 0
        for row in range(4):
            if (row_mask >> row) & 1:
                product_mask |= second[row]
        product.append(product_mask)
    return tuple(product)


@cache
def _build_step_columns(support: Support, bit_a: int, bit_b: int) -> TableRow:
    """Return the columns KIND, BIT_A, BIT_B, ROW_ORDER and COLUMN_ORDER for a `support`."""
    # The matrix is split if its columns form two pairs whose non-zero rows are disjoint.
    for column_order in ((0, 1, 2, 3), (0, 2, 1, 3), (0, 3, 1, 2)):
        upper_rows = support[column_order[0]] | support[column_order[1]]
        lower_rows = support[column_order[2]] | support[column_order[3]]
        if not upper_rows & lower_rows:
            row_order = sorted(range(4), key=lambda row: (lower_rows >> row) & 1)
            return SPLIT, bit_a, bit_b, *row_order, *column_order
    return DENSE, bit_a, bit_b, *range(4), *range(4)


def _convert_to_sparse(
    gate: NativeGate, bits: list[int]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the `wide_offsets`, `wide_entries` and `wide_terms` of a `gate` on `bits`."""
    terms = gate.template.terms
    support = gate.template.support
    controls = gate.template.controls

    # Skip the basis states on which the gate is the identity at every angle.
    diagonals = terms.diagonal(axis1=1, axis2=2)
    has_unit_diagonal = (diagonals[0] == 1) & ~diagonals[1:].any(axis=0)
    is_uncoupled = (support.sum(axis=0) == 1) & (support.sum(axis=1) == 1)
    changed_states = np.flatnonzero(~(has_unit_diagonal & is_uncoupled))

    control_offset = sum(value << bits[i] for i, value in enumerate(controls))
    offsets = np.full(len(changed_states), control_offset)
    target_bits = bits[len(controls) :]
    for local_bit, bit in enumerate(reversed(target_bits)):
        offsets += ((changed_states >> local_bit) & 1) << bit

    entries = np.argwhere(support[np.ix_(changed_states, changed_states)])
    rows, columns = changed_states[entries.T]
    entry_terms = _pad_terms(terms[:, rows, columns]).T
    return offsets, np.ascontiguousarray(entries), np.ascontiguousarray(entry_terms)
