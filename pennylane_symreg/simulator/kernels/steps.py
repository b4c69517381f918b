"""Kernel helpers that build, apply and differentiate one block.

The `tables` module describes the memory layout. Throughout, a tile stores the rows `first_row` to
`first_row + row_count` of the batch.
"""

import math

import numpy as np

from .jit import hot_helper
from .simd import Pointer, add_outer_product, apply_matrix, get_pointer
from .tables import (
    ANGLE_INDEX,
    GATES_START,
    GATES_STOP,
    INTERLEAVED_LANE_BITS,
    IS_WIDE,
    LANES,
    MATRIX_ELEMENTS,
    MATRIX_FLOATS,
    N_STEP_COLUMNS,
    TERM_FLOATS,
    TERMS_INDEX,
    Tables,
)

COS_SIN_OFFSET = 2 * MATRIX_FLOATS
"""Where the gates' cosines and sines start in the scratch space, after two matrices."""


@hot_helper
def get_float_offset(element: int) -> int:
    """Return the offset of the real part of `element`. The imaginary part is `LANES` further."""
    return 2 * element - (element & (LANES - 1))


@hot_helper
def fill_zeros(buffer: Pointer, n_floats: int) -> None:
    """Set the first `n_floats` of `buffer` to zero."""
    for i in range(n_floats):
        buffer[i] = 0.0


@hot_helper
def apply_block(
    step: Pointer,
    lane_bits: int,
    matrix: Pointer,
    source: Pointer,
    target: Pointer,
    n_elements: int,
    adjoint: bool,
) -> None:
    """Write `matrix @ source` to `target`. See `apply_matrix`, which this function wraps."""
    apply_matrix(step, lane_bits, matrix, source, target, n_elements, adjoint)


@hot_helper
def accumulate_block_cotangent(
    step: Pointer,
    lane_bits: int,
    block_cotangent: Pointer,
    output_cotangent: Pointer,
    input_tile: Pointer,
    n_elements: int,
) -> None:
    """Add the outer product of `output_cotangent` and `input_tile` to `block_cotangent`."""
    add_outer_product(step, lane_bits, block_cotangent, output_cotangent, input_tile, n_elements)


@hot_helper
def _compute_cos_sin(
    tables: Tables, gate: int, angles: np.ndarray, first_row: int, row_count: int, cos_sin: Pointer
) -> None:
    """Write the cosine of `gate` for each lane to `cos_sin`, then the sine for each lane.

    Unused lanes repeat the last row.
    """
    angle_index = tables.gates[gate, ANGLE_INDEX]
    cosine = 0.0
    sine = 0.0
    for lane in range(LANES):
        if lane < row_count and angle_index >= 0:
            angle = tables.frequencies[gate] * angles[first_row + lane, angle_index]
            cosine = math.cos(angle)
            sine = math.sin(angle)
        cos_sin[lane] = cosine
        cos_sin[LANES + lane] = sine


@hot_helper
def _build_gate_matrix(terms: Pointer, cos_sin: Pointer, matrix: Pointer) -> None:
    """Write A + B cos + C sin to `matrix` in each lane. `terms` points to A, B and C."""
    cos_0 = cos_sin[0]
    cos_1 = cos_sin[1]
    cos_2 = cos_sin[2]
    cos_3 = cos_sin[3]
    sin_0 = cos_sin[4]
    sin_1 = cos_sin[5]
    sin_2 = cos_sin[6]
    sin_3 = cos_sin[7]
    for i in range(TERM_FLOATS):
        a = terms[i]
        b = terms[TERM_FLOATS + i]
        c = terms[2 * TERM_FLOATS + i]
        matrix[4 * i] = a + b * cos_0 + c * sin_0
        matrix[4 * i + 1] = a + b * cos_1 + c * sin_1
        matrix[4 * i + 2] = a + b * cos_2 + c * sin_2
        matrix[4 * i + 3] = a + b * cos_3 + c * sin_3


@hot_helper
def _compute_lane_dot_products(matrix: Pointer, term: Pointer) -> tuple[float, float, float, float]:
    """Return the real inner product of `term` with each lane of `matrix`."""
    sum_0 = 0.0
    sum_1 = 0.0
    sum_2 = 0.0
    sum_3 = 0.0
    for i in range(TERM_FLOATS):
        sum_0 += matrix[4 * i] * term[i]
        sum_1 += matrix[4 * i + 1] * term[i]
        sum_2 += matrix[4 * i + 2] * term[i]
        sum_3 += matrix[4 * i + 3] * term[i]
    return sum_0, sum_1, sum_2, sum_3


@hot_helper
def build_block_matrix(
    tables: Tables,
    block: int,
    angles: np.ndarray,
    first_row: int,
    row_count: int,
    matrix: Pointer,
    scratch: Pointer,
) -> None:
    """Multiply the gates of a block into its matrix, for the rows of one tile.

    Args:
        tables: The circuit.
        block: An index into `tables.blocks`.
        angles: Shape `(n_angle_rows, n_angles)`.
        first_row: The row of `angles` for the first lane.
        row_count: The number of lanes in use.
        matrix: Receives the matrix. For a wide gate it receives only the cosines and sines.
        scratch: Receives each gate's cosines and sines, for `accumulate_angle_gradients`.
    """
    start = tables.blocks[block, GATES_START]
    stop = tables.blocks[block, GATES_STOP]
    if tables.blocks[block, IS_WIDE]:
        _compute_cos_sin(tables, start, angles, first_row, row_count, matrix)
        return
    for gate in range(start, stop):
        step = get_pointer(tables.gates, gate * N_STEP_COLUMNS)
        cos_sin = get_pointer(scratch, COS_SIN_OFFSET + 2 * LANES * gate)
        _compute_cos_sin(tables, gate, angles, first_row, row_count, cos_sin)
        terms = get_pointer(tables.terms, 3 * TERM_FLOATS * step[TERMS_INDEX])
        gate_matrix = scratch
        if gate == start:
            gate_matrix = matrix
        _build_gate_matrix(terms, cos_sin, gate_matrix)
        if gate > start:
            apply_block(
                step, INTERLEAVED_LANE_BITS, scratch, matrix, matrix, MATRIX_ELEMENTS, adjoint=False
            )


@hot_helper
def accumulate_angle_gradients(
    tables: Tables,
    block: int,
    first_row: int,
    row_count: int,
    matrix: Pointer,
    cotangent: Pointer,
    scratch: Pointer,
    gradient: np.ndarray,
) -> None:
    """Convert the cotangent of a block's matrix into gradients of its angles.

    This is the adjoint method, with the block's matrix in the role of the state.

    Args:
        tables: The circuit.
        block: An index into `tables.blocks`.
        first_row: The row of `gradient` for the first lane.
        row_count: The number of rows. The remaining lanes add to the last row.
        matrix: The output of `build_block_matrix`. It is overwritten.
        cotangent: The cotangent of `matrix`. It is overwritten.
        scratch: The scratch space that `build_block_matrix` filled.
        gradient: The accumulator, shape `(n_angle_rows, n_angles)`.
    """
    start = tables.blocks[block, GATES_START]
    stop = tables.blocks[block, GATES_STOP]
    if tables.blocks[block, IS_WIDE]:
        for lane in range(LANES):
            derivative = tables.frequencies[start] * cotangent[lane]
            row = first_row + min(lane, row_count - 1)
            gradient[row, tables.gates[start, ANGLE_INDEX]] += derivative
        return
    lane_bits = INTERLEAVED_LANE_BITS
    gate_cotangent = get_pointer(scratch, MATRIX_FLOATS)
    for gate in range(stop - 1, start - 1, -1):
        step = get_pointer(tables.gates, gate * N_STEP_COLUMNS)
        terms = get_pointer(tables.terms, 3 * TERM_FLOATS * step[TERMS_INDEX])
        cos_sin = get_pointer(scratch, COS_SIN_OFFSET + 2 * LANES * gate)
        if gate > start:
            _build_gate_matrix(terms, cos_sin, scratch)
            apply_block(step, lane_bits, scratch, matrix, matrix, MATRIX_ELEMENTS, adjoint=True)
            if step[ANGLE_INDEX] >= 0:
                fill_zeros(gate_cotangent, MATRIX_FLOATS)
                accumulate_block_cotangent(
                    step, lane_bits, gate_cotangent, cotangent, matrix, MATRIX_ELEMENTS
                )
            apply_block(
                step, lane_bits, scratch, cotangent, cotangent, MATRIX_ELEMENTS, adjoint=True
            )
        else:
            gate_cotangent = cotangent  # The input of the first gate is the identity.
        if step[ANGLE_INDEX] < 0:
            continue
        cosine_term = get_pointer(terms, TERM_FLOATS)
        sine_term = get_pointer(terms, 2 * TERM_FLOATS)
        cosine_cotangents = _compute_lane_dot_products(gate_cotangent, cosine_term)
        sine_cotangents = _compute_lane_dot_products(gate_cotangent, sine_term)
        for lane in range(LANES):
            derivative = (
                sine_cotangents[lane] * cos_sin[lane]
                - cosine_cotangents[lane] * cos_sin[LANES + lane]
            )
            row = first_row + min(lane, row_count - 1)
            gradient[row, step[ANGLE_INDEX]] += tables.frequencies[gate] * derivative
