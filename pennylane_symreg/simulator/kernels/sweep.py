"""The forward and backward passes of a circuit over a batch. One compiled kernel runs any circuit.

States arrive as float arrays: real states as they are, and complex states viewed as pairs of
floats. An array with no rows stands for an absent input, or for an output that is not requested.

The workspace is one float array. After padding to a cache line, it contains in this order:

1. scratch space for two matrices, and each gate's cosines and sines;
2. the matrix of each block;
3. the cotangent of each block's matrix;
4. for a backward pass, the tile of the states' cotangent;
5. the tile of the states and, with `saves_states`, one more tile for the output of each step;
6. scratch space for wide gates.
"""

from functools import lru_cache

import numpy as np

from .jit import hot_helper, kernel
from .simd import Pointer, get_pointer
from .steps import (
    COS_SIN_OFFSET,
    accumulate_angle_gradients,
    accumulate_block_cotangent,
    apply_block,
    build_block_matrix,
    fill_zeros,
)
from .tables import (
    BLOCK_INDEX,
    INTERLEAVED_LANE_BITS,
    IS_PER_ROW,
    IS_TRAINABLE,
    KIND,
    LANES,
    MATRIX_FLOATS,
    N_STEP_COLUMNS,
    WIDE,
    Tables,
)
from .tiles import (
    MAX_INTERLEAVED_BITS,
    compute_tile_cotangent,
    count_tile_rows,
    load_tile,
    measure_tile,
    store_tile,
)
from .wide import accumulate_wide_gate_derivative, apply_wide_gate

# Beyond the size of the L2 cache, it is faster to undo a step than to save its input.
_MAX_SAVED_STATE_FLOATS = 56_000
_TILE_PADDING = 40  # Floats between tiles, so that equal indices map to different cache sets.


def allocate_workspace(tables: Tables, n_rows: int, backward: bool) -> tuple[np.ndarray, int, bool]:
    """Allocate the workspace of `run_sweep`.

    Args:
        tables: The circuit.
        n_rows: The number of rows in the batch.
        backward: Whether to reserve memory for a backward pass.

    Returns:
        The arguments `buffer`, `tile_stride` and `saves_states` of `run_sweep`.
    """
    n_floats, tile_stride, saves_states = _plan_workspace(
        tables.n_bits,
        len(tables.steps),
        len(tables.gates),
        len(tables.blocks),
        len(tables.wide_offsets),
        min(n_rows, LANES),
        backward,
    )
    return np.empty(n_floats), tile_stride, saves_states


@lru_cache(maxsize=1024)
def _plan_workspace(
    n_bits: int,
    n_steps: int,
    n_gates: int,
    n_blocks: int,
    n_wide_offsets: int,
    n_rows: int,
    backward: bool,
) -> tuple[int, int, bool]:
    n_lanes = 1
    if count_tile_rows.py_func(n_bits, n_rows) > 1:
        n_lanes = LANES
    tile_stride = ((2 * n_lanes) << n_bits) + _TILE_PADDING
    saves_states = backward and tile_stride * n_steps <= _MAX_SAVED_STATE_FLOATS
    n_tiles = 1
    if backward:
        n_tiles += 1
    if saves_states:
        n_tiles += n_steps

    alignment_floats = 2 * LANES
    scratch_floats = COS_SIN_OFFSET + 2 * LANES * n_gates
    block_floats = 2 * MATRIX_FLOATS * n_blocks
    tile_floats = n_tiles * tile_stride
    wide_scratch_floats = 4 * LANES * n_wide_offsets
    n_floats = alignment_floats + scratch_floats + block_floats + tile_floats + wide_scratch_floats
    return n_floats, tile_stride, saves_states


def allocate_tile_cotangents(tables: Tables, n_rows: int) -> np.ndarray:
    """Allocate the `tile_cotangents` of `run_sweep`, for a batch of `n_rows`."""
    n_tiles = n_rows
    if tables.n_bits <= MAX_INTERLEAVED_BITS:
        n_tiles = n_rows // LANES + 2  # The last two rows may take one tile each.
    return np.empty((n_tiles, MATRIX_FLOATS * len(tables.blocks)))


@hot_helper
def _apply_step(
    tables: Tables,
    step: Pointer,
    lane_bits: int,
    matrices: Pointer,
    source: Pointer,
    stride: int,
    wide_scratch: Pointer,
    adjoint: bool,
) -> None:
    """Apply `step` to the tile `source`, and write the result `stride` floats after it."""
    n_elements = 1 << (tables.n_bits + lane_bits)
    matrix = get_pointer(matrices, MATRIX_FLOATS * step[BLOCK_INDEX])
    target = get_pointer(source, stride)
    if step[KIND] == WIDE:
        if stride:
            for i in range(2 * n_elements):
                target[i] = source[i]
        apply_wide_gate(tables, step, lane_bits, matrix, target, n_elements, adjoint, wide_scratch)
    else:
        apply_block(step, lane_bits, matrix, source, target, n_elements, adjoint)


@hot_helper
def _initialize_workspace(
    tables: Tables, angles: np.ndarray, buffer: np.ndarray
) -> tuple[Pointer, Pointer, Pointer]:
    """Build the matrices that all rows share, and set every block's cotangent to zero.

    If `angles` has no rows, the matrices of the previous call remain in `buffer`.

    Returns:
        Pointers to the scratch space, the matrices and their cotangents.
    """
    bytes_to_cache_line = -np.int64(buffer.ctypes.data) & 63
    scratch = get_pointer(buffer, bytes_to_cache_line >> 3)
    matrices = get_pointer(scratch, COS_SIN_OFFSET + 2 * LANES * len(tables.gates))
    block_cotangents = get_pointer(matrices, MATRIX_FLOATS * len(tables.blocks))
    fill_zeros(block_cotangents, MATRIX_FLOATS * len(tables.blocks))
    if len(angles):
        _build_block_matrices(
            tables, angles, matrices, scratch, first_row=0, row_count=1, per_row=False
        )
    return scratch, matrices, block_cotangents


@hot_helper
def _build_block_matrices(
    tables: Tables,
    angles: np.ndarray,
    matrices: Pointer,
    scratch: Pointer,
    first_row: int,
    row_count: int,
    per_row: bool,
) -> None:
    """Build the matrices of the per-row blocks if `per_row`, and otherwise of the shared ones."""
    for block in range(len(tables.blocks)):
        if tables.blocks[block, IS_PER_ROW] == per_row:
            matrix = get_pointer(matrices, MATRIX_FLOATS * block)
            build_block_matrix(tables, block, angles, first_row, row_count, matrix, scratch)


@hot_helper
def _accumulate_block_gradients(
    tables: Tables,
    scratch: Pointer,
    matrices: Pointer,
    block_cotangents: Pointer,
    gradient: np.ndarray,
    first_row: int,
    row_count: int,
    per_row: bool,
) -> None:
    """Add the contributions of the blocks that `per_row` selects to `gradient`.

    This overwrites their `matrices`, and resets their `block_cotangents` to zero.
    """
    for block in range(len(tables.blocks)):
        if tables.blocks[block, IS_TRAINABLE] and tables.blocks[block, IS_PER_ROW] == per_row:
            matrix = get_pointer(matrices, MATRIX_FLOATS * block)
            cotangent = get_pointer(block_cotangents, MATRIX_FLOATS * block)
            accumulate_angle_gradients(
                tables, block, first_row, row_count, matrix, cotangent, scratch, gradient
            )
            fill_zeros(cotangent, MATRIX_FLOATS)


@hot_helper
def _run_backward_pass(
    tables: Tables,
    lane_bits: int,
    matrices: Pointer,
    block_cotangents: Pointer,
    tile: Pointer,
    stride: int,
    cotangent: Pointer,
    needs_input_cotangent: bool,
    wide_scratch: Pointer,
) -> None:
    """Propagate the cotangent of one tile back through the steps.

    Args:
        tables: The circuit.
        lane_bits: The layout of `tile` and `cotangent`.
        matrices: The matrix of each block.
        block_cotangents: Accumulates the cotangent of each trainable block's matrix.
        tile: The output states.
        stride: The distance in floats between the saved states of consecutive steps. With 0, each
            step's input is recomputed in `tile` by applying the step's adjoint.
        cotangent: The cotangent of `tile`, updated in place.
        needs_input_cotangent: Whether `cotangent` must reach the circuit's input. If not, the pass
            stops at the first trainable step.
        wide_scratch: Scratch space for wide gates.
    """
    n_elements = 1 << (tables.n_bits + lane_bits)
    first_step = 0
    while not needs_input_cotangent and first_step < len(tables.steps):
        if tables.blocks[tables.steps[first_step, BLOCK_INDEX], IS_TRAINABLE]:
            break
        first_step += 1
    for index in range(len(tables.steps) - 1, first_step - 1, -1):
        step = get_pointer(tables.steps, N_STEP_COLUMNS * index)
        if stride:
            tile = get_pointer(tile, -stride)
        else:
            _apply_step(tables, step, lane_bits, matrices, tile, 0, wide_scratch, adjoint=True)
        if tables.blocks[step[BLOCK_INDEX], IS_TRAINABLE]:
            block_cotangent = get_pointer(block_cotangents, MATRIX_FLOATS * step[BLOCK_INDEX])
            if step[KIND] == WIDE:
                cos_sin = get_pointer(matrices, MATRIX_FLOATS * step[BLOCK_INDEX])
                accumulate_wide_gate_derivative(
                    tables, step, lane_bits, cos_sin, block_cotangent, cotangent, tile, n_elements
                )
            else:
                accumulate_block_cotangent(
                    step, lane_bits, block_cotangent, cotangent, tile, n_elements
                )
        if index > first_step or needs_input_cotangent:
            _apply_step(tables, step, lane_bits, matrices, cotangent, 0, wide_scratch, adjoint=True)


@kernel
def run_sweep(
    tables: Tables,
    angles: np.ndarray,
    states: np.ndarray,
    dim: int,
    n_rows: int,
    diagonal: np.ndarray,
    expectation_cotangents: np.ndarray,
    state_cotangents: np.ndarray,
    expectations: np.ndarray,
    result_states: np.ndarray,
    gradient: np.ndarray,
    tile_cotangents: np.ndarray,
    buffer: np.ndarray,
    tile_stride: int,
    saves_states: bool,
) -> None:
    """Run a batch tile by tile, with a backward pass if `gradient` or `tile_cotangents` has rows.

    Args:
        tables: The circuit.
        angles: Shape `(1, n_angles)` or `(n_rows, n_angles)`. With no rows, the matrices of the
            previous call are reused.
        states: The input states, or the output states if `state_cotangents` has rows.
        dim: The number of amplitudes in a state.
        n_rows: The number of rows in the batch.
        diagonal: The eigenvalues of a diagonal observable.
        expectation_cotangents: The cotangent of each row's expectation value. The default is 1.
        state_cotangents: The cotangents of the output states. If present, they replace
            `expectation_cotangents`, and the forward pass is skipped.
        expectations: Receives each row's expectation value of `diagonal`.
        result_states: Receives the output states or, after a backward pass, the cotangents of the
            input states.
        gradient: Accumulates the gradient with respect to `angles`.
        tile_cotangents: Receives each tile's block cotangents, for `reduce_tile_cotangents`.
        buffer: The workspace, from `allocate_workspace`.
        tile_stride: The distance in floats between the tiles of `buffer`.
        saves_states: Whether the forward pass saves the states after each step, so that the
            backward pass need not recompute them.
    """
    backward = len(gradient) > 0 or len(tile_cotangents) > 0
    skips_forward = len(state_cotangents) > 0
    # With a literal 0 instead of `np.int64(0)`, numba would compile every callee twice.
    stride = np.int64(0)
    if saves_states and not skips_forward:
        stride = np.int64(tile_stride)

    scratch, matrices, block_cotangents = _initialize_workspace(tables, angles, buffer)
    cotangent = get_pointer(block_cotangents, MATRIX_FLOATS * len(tables.blocks))
    saved_states = cotangent
    if backward:
        saved_states = get_pointer(cotangent, tile_stride)
    n_state_tiles = 1
    if saves_states:
        n_state_tiles += len(tables.steps)
    wide_scratch = get_pointer(saved_states, tile_stride * n_state_tiles)

    row = np.int64(0)
    tile_index = 0
    while row < n_rows:
        row_count = count_tile_rows(tables.n_bits, n_rows - row)
        lane_bits = np.int64(0)
        if row_count > 1:
            lane_bits = np.int64(INTERLEAVED_LANE_BITS)
        n_elements = 1 << (tables.n_bits + lane_bits)
        tile = saved_states
        _build_block_matrices(tables, angles, matrices, scratch, row, row_count, per_row=True)
        load_tile(tile, lane_bits, n_elements, states, dim, row, row_count)

        if not skips_forward:
            for index in range(len(tables.steps)):
                step = get_pointer(tables.steps, N_STEP_COLUMNS * index)
                _apply_step(
                    tables, step, lane_bits, matrices, tile, stride, wide_scratch, adjoint=False
                )
                tile = get_pointer(tile, stride)
        if len(expectations):
            measure_tile(tile, lane_bits, diagonal, expectations, row, row_count)

        if skips_forward:
            load_tile(cotangent, lane_bits, n_elements, state_cotangents, dim, row, row_count)
        elif backward:
            for lane in range(LANES):
                if len(expectation_cotangents):
                    scratch[lane] = expectation_cotangents[row + min(lane, row_count - 1)]
                else:
                    scratch[lane] = 1.0
            compute_tile_cotangent(tile, lane_bits, diagonal, scratch, cotangent)

        accumulators = block_cotangents
        if len(tile_cotangents):
            accumulators = get_pointer(tile_cotangents, tile_index * tile_cotangents.shape[1])
            fill_zeros(accumulators, tile_cotangents.shape[1])
        result_tile = tile
        if backward:
            _run_backward_pass(
                tables,
                lane_bits,
                matrices,
                accumulators,
                tile,
                stride,
                cotangent,
                needs_input_cotangent=len(result_states) > 0,
                wide_scratch=wide_scratch,
            )
            _accumulate_block_gradients(
                tables, scratch, matrices, block_cotangents, gradient, row, row_count, per_row=True
            )
            result_tile = cotangent

        if len(result_states):
            store_tile(result_tile, lane_bits, result_states, row, row_count)
        row += row_count
        tile_index += 1

    if len(gradient):
        _accumulate_block_gradients(
            tables,
            scratch,
            matrices,
            block_cotangents,
            gradient,
            first_row=0,
            row_count=1,
            per_row=False,
        )


@kernel
def reduce_tile_cotangents(
    tables: Tables,
    angles: np.ndarray,
    tile_cotangents: np.ndarray,
    expectation_cotangents: np.ndarray,
    gradient: np.ndarray,
    buffer: np.ndarray,
) -> None:
    """Compute a gradient from the weighted sum of the block cotangents of all tiles.

    Args:
        tables: The circuit.
        angles: Shape `(1, n_angles)`, or no rows to reuse the matrices in `buffer`.
        tile_cotangents: The block cotangents that `run_sweep` wrote.
        expectation_cotangents: The weight of each row, shape `(n_rows,)`.
        gradient: The accumulator, shape `(1, n_angles)`.
        buffer: The workspace. Its matrices are overwritten.
    """
    scratch, matrices, block_cotangents = _initialize_workspace(tables, angles, buffer)
    n_rows = len(expectation_cotangents)
    row = 0
    tile_index = 0
    while row < n_rows:
        row_count = count_tile_rows(tables.n_bits, n_rows - row)
        tile_cotangent = get_pointer(tile_cotangents, tile_index * tile_cotangents.shape[1])
        for lane in range(LANES):
            weight = expectation_cotangents[row + min(lane, row_count - 1)]
            for i in range(lane, tile_cotangents.shape[1], LANES):
                block_cotangents[i] += weight * tile_cotangent[i]
        row += row_count
        tile_index += 1
    _accumulate_block_gradients(
        tables,
        scratch,
        matrices,
        block_cotangents,
        gradient,
        first_row=0,
        row_count=1,
        per_row=False,
    )
