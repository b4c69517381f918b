"""The arrays that describe a circuit to the kernels, and the kernels' memory layout.

A *tile* stores the states of `LANES` rows of a batch, interleaved, or the state of a single row.
Its complex *elements* are stored four at a time: four real parts, then four imaginary parts. In an
interleaved tile those four elements are the same amplitude of four rows, so every gate runs on full
vector registers. The index of an element is `(amplitude << lane_bits) + lane`, where `lane_bits` is
2 in an interleaved tile and 0 in a single-row tile.

A *block* is a sequence of gates on two wires, fused into one 4x4 matrix. The matrix is stored as an
interleaved tile of 16 amplitudes. Each row can therefore have a different matrix, and the code that
applies gates to states also multiplies matrices.

A *step* applies one block to a tile. A *wide* gate, on three or more wires, is a block by itself.
"""

from typing import NamedTuple

import numpy as np

LANES = 4
"""The number of floats in a vector register."""

INTERLEAVED_LANE_BITS = 2
"""The `lane_bits` of an interleaved tile: log2 of `LANES`."""

MATRIX_ELEMENTS = 16 * LANES
"""The number of complex elements in the tile of one 4x4 matrix."""

MATRIX_FLOATS = 2 * MATRIX_ELEMENTS
"""The number of floats in the tile of one 4x4 matrix."""

TERM_FLOATS = 32
"""The number of floats in one of a gate's 4x4 complex terms A, B and C."""

# The kinds of step. A split matrix is block diagonal, with two 2x2 blocks, after a permutation of
# its rows and columns, which halves the work. One-wire gates, controlled gates and pooling are all
# split.
DENSE = 0
SPLIT = 1
WIDE = 2

# The columns of `Tables.steps` and `Tables.gates`.
KIND = 0
BIT_A = 1  # The bit of the amplitude index that belongs to the first wire.
BIT_B = 2  # The same for the second wire.
ROW_ORDER = 3  # Four columns: the permutation of the matrix rows.
COLUMN_ORDER = 7  # Four columns: the permutation of the matrix columns.
BLOCK_INDEX = 11  # Only in `steps`.
TERMS_INDEX = 11  # Only in `gates`.
ANGLE_INDEX = 12  # Only in `gates`. It is -1 for a fixed gate.
N_STEP_COLUMNS = 13

# A wide step gives the columns between KIND and BLOCK_INDEX another meaning.
WIRE_MASK = 1  # The bits of the amplitude index that the gate acts on.
OFFSETS_START = 3  # Its range in `wide_offsets`.
OFFSETS_COUNT = 4
ENTRIES_START = 5  # Its range in `wide_entries` and `wide_terms`.
ENTRIES_STOP = 6

# The columns of `Tables.blocks`.
GATES_START = 0  # Its range in `gates`.
GATES_STOP = 1
IS_WIDE = 2
IS_PER_ROW = 3
IS_TRAINABLE = 4
N_BLOCK_COLUMNS = 5


class Tables(NamedTuple):
    """A fused circuit as arrays. A gate's matrix is A + B cos(f angle) + C sin(f angle)."""

    n_bits: int  # The number of wires, but at least 2.
    steps: np.ndarray  # Shape (n_steps, N_STEP_COLUMNS), in time order.
    blocks: np.ndarray  # Shape (n_blocks, N_BLOCK_COLUMNS).
    gates: np.ndarray  # Shape (n_gates, N_STEP_COLUMNS).
    terms: np.ndarray  # Shape (n_distinct_gates, 3, TERM_FLOATS): A, B and C, viewed as floats.
    frequencies: np.ndarray  # Shape (n_gates,): f.
    wide_offsets: np.ndarray  # The index offsets of the amplitudes that wide gates change.
    wide_entries: np.ndarray  # Shape (n_entries, 2): row and column, as indices into the offsets.
    wide_terms: np.ndarray  # Shape (n_entries, 3): A, B and C.
