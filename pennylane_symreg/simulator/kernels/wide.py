"""Kernel helpers that apply and differentiate a wide gate: one on three or more wires.

A wide gate is a sparse matrix. It acts in the same way on every *group*: the elements whose indices
differ only in the gate's bits. Four groups at a time are gathered into scratch space, one per lane,
so that each matrix entry is read once for all four.
"""

import numpy as np

from .jit import hot_helper
from .simd import Pointer, add_entry_product, get_pointer
from .steps import get_float_offset
from .tables import (
    ENTRIES_START,
    ENTRIES_STOP,
    LANES,
    OFFSETS_COUNT,
    OFFSETS_START,
    WIRE_MASK,
    Tables,
)


@hot_helper
def _find_four_groups(
    first: int, mask: int, n_elements: int
) -> tuple[tuple[int, int, int, int], int]:
    """Return the float offsets of four consecutive groups, and the first element of the next.

    Args:
        first: The first element of the first group.
        mask: The gate's bits.
        n_elements: The size of the tile, a power of two. Groups past its end wrap around.
    """
    # With the gate's bits set, the carry of the addition skips them.
    second = ((first | mask) + 1) & ~mask
    third = ((second | mask) + 1) & ~mask
    fourth = ((third | mask) + 1) & ~mask
    wrap_mask = n_elements - 1
    group_offsets = (
        get_float_offset(first),
        get_float_offset(second & wrap_mask),
        get_float_offset(third & wrap_mask),
        get_float_offset(fourth & wrap_mask),
    )
    return group_offsets, ((fourth | mask) + 1) & ~mask


@hot_helper
def apply_wide_gate(
    tables: Tables,
    step: Pointer,
    lane_bits: int,
    cos_sin: Pointer,
    tile: Pointer,
    n_elements: int,
    adjoint: bool,
    scratch: Pointer,
) -> None:
    """Apply a wide gate to a tile, in place.

    Args:
        tables: The circuit.
        step: The gate's row of `tables.steps`.
        lane_bits: The layout of `tile`.
        cos_sin: The gate's cosine for each lane, then its sine for each lane.
        tile: The states.
        n_elements: The number of complex elements in `tile`.
        adjoint: Whether to apply the adjoint of the gate.
        scratch: `4 * LANES` floats for each amplitude that the gate changes.
    """
    offsets = get_pointer(tables.wide_offsets, step[OFFSETS_START])
    n_offsets = step[OFFSETS_COUNT]
    entries = get_pointer(tables.wide_entries, 0)
    terms = get_pointer(tables.wide_terms, 0)
    inputs = scratch
    outputs = get_pointer(scratch, 2 * LANES * n_offsets)
    imag_sign = 1.0
    if adjoint:
        imag_sign = -1.0
    element = np.int64(0)  # A literal 0 would make numba compile the callee twice.
    while element < n_elements:
        mask = step[WIRE_MASK] << lane_bits
        group_offsets, element = _find_four_groups(element, mask, n_elements)

        # Gather.
        for i in range(n_offsets):
            source = get_pointer(tile, get_float_offset(offsets[i] << lane_bits))
            start = 2 * LANES * i
            for lane in range(LANES):
                inputs[start + lane] = source[group_offsets[lane]]
                inputs[start + LANES + lane] = source[group_offsets[lane] + LANES]
                outputs[start + lane] = 0.0
                outputs[start + LANES + lane] = 0.0

        # Multiply. The adjoint swaps each entry's row and column.
        for k in range(step[ENTRIES_START], step[ENTRIES_STOP]):
            accumulator = get_pointer(outputs, 2 * LANES * entries[2 * k + adjoint])
            amplitude = get_pointer(inputs, 2 * LANES * entries[2 * k + 1 - adjoint])
            add_entry_product(accumulator, get_pointer(terms, 3 * k), cos_sin, imag_sign, amplitude)

        # Scatter.
        for i in range(n_offsets):
            target = get_pointer(tile, get_float_offset(offsets[i] << lane_bits))
            start = 2 * LANES * i
            for lane in range(LANES):
                target[group_offsets[lane]] = outputs[start + lane]
                target[group_offsets[lane] + LANES] = outputs[start + LANES + lane]


@hot_helper
def accumulate_wide_gate_derivative(
    tables: Tables,
    step: Pointer,
    lane_bits: int,
    cos_sin: Pointer,
    derivatives: Pointer,
    output_cotangent: Pointer,
    input_tile: Pointer,
    n_elements: int,
) -> None:
    """Accumulate the derivative of the loss with respect to a wide gate's `f * angle`.

    Args:
        tables: The circuit.
        step: The gate's row of `tables.steps`.
        lane_bits: The layout of both tiles.
        cos_sin: The gate's cosine for each lane, then its sine for each lane.
        derivatives: The accumulator, one float per lane.
        output_cotangent: The cotangent of the states after the gate.
        input_tile: The states before the gate.
        n_elements: The number of complex elements in each tile.
    """
    offsets = get_pointer(tables.wide_offsets, step[OFFSETS_START])
    entries = get_pointer(tables.wide_entries, 0)
    terms = get_pointer(tables.wide_terms, 0)
    mask = step[WIRE_MASK] << lane_bits
    group = 0
    while group < n_elements:
        lane = group & (LANES - 1)
        for k in range(step[ENTRIES_START], step[ENTRIES_STOP]):
            # The derivative of A + B cos + C sin is C cos - B sin.
            entry_derivative = (
                terms[3 * k + 2] * cos_sin[lane] - terms[3 * k + 1] * cos_sin[LANES + lane]
            )
            output_element = group + (offsets[entries[2 * k]] << lane_bits)
            cotangent = _load_element(output_cotangent, output_element)
            input_element = group + (offsets[entries[2 * k + 1]] << lane_bits)
            amplitude = _load_element(input_tile, input_element)
            derivatives[lane] += (cotangent.conjugate() * entry_derivative * amplitude).real
        group = ((group | mask) + 1) & ~mask


@hot_helper
def _load_element(tile: Pointer, element: int) -> complex:
    offset = get_float_offset(element)
    return complex(tile[offset], tile[offset + LANES])
