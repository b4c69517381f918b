"""Kernel helpers that copy states into and out of a tile, and measure a diagonal observable on it.

The `tables` module describes the memory layout. Throughout, a tile stores the rows `first_row` to
`first_row + row_count` of the batch.
"""

import numpy as np

from .jit import hot_helper
from .simd import Pointer, get_pointer
from .steps import fill_zeros, get_float_offset
from .tables import LANES

MAX_INTERLEAVED_BITS = 16
"""The most wires for which rows are interleaved. Four larger states would not stay in the cache."""


@hot_helper
def count_tile_rows(n_bits: int, n_remaining_rows: int) -> int:
    """Return how many of `n_remaining_rows` go into the next tile, for states of `n_bits`."""
    if n_remaining_rows > 2 and n_bits <= MAX_INTERLEAVED_BITS:
        return min(n_remaining_rows, LANES)
    return 1


@hot_helper
def load_tile(
    tile: Pointer,
    lane_bits: int,
    n_elements: int,
    states: np.ndarray,
    dim: int,
    first_row: int,
    row_count: int,
) -> None:
    """Copy states into a tile, and set its unused elements to zero.

    Args:
        tile: The destination.
        lane_bits: The layout of `tile`.
        n_elements: The number of complex elements in `tile`.
        states: Real states with `dim` columns, or complex states viewed as `2 * dim` columns. A
            single row is broadcast. An array with no rows stands for the all-zero basis state.
        dim: The number of amplitudes in a state.
        first_row: The row of `states` for the first lane.
        row_count: The number of rows to copy.
    """
    fill_zeros(tile, 2 * n_elements)
    for lane in range(row_count):
        if len(states) == 0:
            tile[lane] = 1.0
            continue
        row_offset = 0
        if len(states) > 1:
            row_offset = (first_row + lane) * states.shape[1]
        source = get_pointer(states, row_offset)
        is_real = states.shape[1] == dim
        if is_real:
            for i in range(dim):
                tile[get_float_offset((i << lane_bits) + lane)] = source[i]
        else:
            for i in range(dim):
                offset = get_float_offset((i << lane_bits) + lane)
                real = source[2 * i]
                imag = source[2 * i + 1]
                tile[offset] = real
                tile[offset + LANES] = imag


@hot_helper
def store_tile(
    tile: Pointer, lane_bits: int, states: np.ndarray, first_row: int, row_count: int
) -> None:
    """Copy `tile` into `row_count` rows of `states`, a complex array viewed as floats."""
    for lane in range(row_count):
        target = get_pointer(states, (first_row + lane) * states.shape[1])
        for i in range(states.shape[1] // 2):
            offset = get_float_offset((i << lane_bits) + lane)
            real = tile[offset]
            imag = tile[offset + LANES]
            target[2 * i] = real
            target[2 * i + 1] = imag


@hot_helper
def measure_tile(
    tile: Pointer,
    lane_bits: int,
    diagonal: np.ndarray,
    expectations: np.ndarray,
    first_row: int,
    row_count: int,
) -> None:
    """Write the expectation value of `diagonal` for each state of `tile` to `expectations`."""
    eigenvalues = get_pointer(diagonal, 0)
    sum_0 = 0.0
    sum_1 = 0.0
    sum_2 = 0.0
    sum_3 = 0.0
    for i in range(0, len(diagonal) << lane_bits, LANES):
        v = get_pointer(tile, 2 * i)  # Four real parts, then four imaginary parts.
        sum_0 += eigenvalues[i >> lane_bits] * (v[0] * v[0] + v[4] * v[4])
        sum_1 += eigenvalues[(i + 1) >> lane_bits] * (v[1] * v[1] + v[5] * v[5])
        sum_2 += eigenvalues[(i + 2) >> lane_bits] * (v[2] * v[2] + v[6] * v[6])
        sum_3 += eigenvalues[(i + 3) >> lane_bits] * (v[3] * v[3] + v[7] * v[7])
    row_sums = (sum_0, sum_1, sum_2, sum_3)
    if lane_bits == 0:  # All four lanes belong to one state.
        row_sums = (sum_0 + sum_1 + sum_2 + sum_3, 0.0, 0.0, 0.0)
    for lane in range(row_count):
        expectations[first_row + lane] = row_sums[lane]


@hot_helper
def compute_tile_cotangent(
    tile: Pointer, lane_bits: int, diagonal: np.ndarray, lane_weights: Pointer, cotangent: Pointer
) -> None:
    """Write the vector-Jacobian product of `measure_tile` to `cotangent`.

    It is `2 * diagonal * tile`, with each lane scaled by its entry of `lane_weights`.
    """
    eigenvalues = get_pointer(diagonal, 0)
    for i in range(0, len(diagonal) << lane_bits, LANES):
        for lane in range(LANES):
            factor = 2 * lane_weights[lane] * eigenvalues[(i + lane) >> lane_bits]
            offset = 2 * i + lane
            cotangent[offset] = factor * tile[offset]
            cotangent[offset + LANES] = factor * tile[offset + LANES]
