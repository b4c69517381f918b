"""One call of a program: validate the shapes, split the rows into chunks, and run the kernels.

The chunks do not depend on the number of threads, so neither does any result.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from ..._core.arrays import split_range
from ..._core.types import Pullback
from .parallel import map_chunks
from .sweep import allocate_tile_cotangents, allocate_workspace, reduce_tile_cotangents, run_sweep
from .tables import LANES, Tables
from .tiles import MAX_INTERLEAVED_BITS

# Placeholders for the kernels' optional arguments.
_EMPTY_MATRIX = np.empty((0, 0))
_EMPTY_VECTOR = np.empty(0)

# In amplitudes times steps. It takes about a millisecond, which amortises the start of a thread.
_MAX_CHUNK_COST = 2**20
_MAX_LINEARIZED_ROWS = 256


class Batch:
    """The validated inputs of one call. The kernels check no bounds, so shapes are checked here.

    Args:
        tables: The circuit.
        dim: The number of amplitudes in a state.
        angles: Shape `(n_angles,)`, `(1, n_angles)` or `(n_rows, n_angles)`.
        states: Shape `(1, dim)` or `(n_rows, dim)`, or None for the all-zero basis state.
        diagonal: The eigenvalues of a diagonal observable, shape `(dim,)`, or None.
    """

    def __init__(
        self,
        tables: Tables,
        dim: int,
        angles: np.ndarray,
        states: ArrayLike | None,
        diagonal: ArrayLike | None,
    ) -> None:
        self.tables = tables
        self.dim = dim
        self.gradient_shape = angles.shape
        if angles.ndim == 1:
            angles = angles[None]
        self.angles = angles

        self.states = _EMPTY_MATRIX
        n_states = 1
        if states is not None:
            self.states = self._validate_states(states, "states")
            n_states = len(self.states)
        self.n_rows = n_states
        if n_states == 1:
            self.n_rows = len(angles)
        if len(angles) not in (1, self.n_rows):
            raise ValueError(
                f"`angles` has {len(angles)} rows, but `states` has {n_states}. "
                "Pass the same number of rows in both, or a single row in either."
            )

        self.diagonal = _EMPTY_VECTOR
        if diagonal is not None:
            self.diagonal = _validate_vector(diagonal, dim, "diagonal")
            if dim < LANES:  # The kernels read whole vectors.
                self.diagonal = np.pad(self.diagonal, (0, LANES - dim))
        self.chunk_size = compute_chunk_size(tables, self.n_rows)

    def run(
        self,
        expectation_cotangents: ArrayLike | None = None,
        state_cotangents: ArrayLike | None = None,
        expectations: np.ndarray = _EMPTY_VECTOR,
        result_states: np.ndarray = _EMPTY_MATRIX,
    ) -> np.ndarray:
        """Call `run_sweep` on every chunk, with a backward pass if either cotangent is passed.

        Args:
            expectation_cotangents: Shape `(n_rows,)`.
            state_cotangents: Shape `(n_rows, dim)`. The batch's states are then the output states.
            expectations: Receives the expectation values, shape `(n_rows,)`.
            result_states: Receives the output states or, after a backward pass, the cotangents of
                the input states, as floats of shape `(n_rows, 2 * dim)`.

        Returns:
            The gradient in the shape of the angles, or an empty array without a backward pass.
        """
        weights = _EMPTY_VECTOR
        if expectation_cotangents is not None:
            weights = _validate_vector(expectation_cotangents, self.n_rows, "cotangent")
        cotangents = _EMPTY_MATRIX
        if state_cotangents is not None:
            cotangents = self._validate_states(state_cotangents, "cotangent")
            if len(cotangents) != self.n_rows:
                raise ValueError(f"`cotangent` has {len(cotangents)} rows. Pass {self.n_rows}.")

        if self.n_rows <= self.chunk_size:
            gradient = self._run_chunk(
                self.angles,
                self.states,
                self.n_rows,
                weights,
                cotangents,
                expectations,
                result_states,
            )
            if gradient is _EMPTY_MATRIX:
                return gradient
            return gradient.reshape(self.gradient_shape)

        def run_rows(rows: slice) -> np.ndarray:
            return self._run_chunk(
                _select_rows(self.angles, rows),
                _select_rows(self.states, rows),
                rows.stop - rows.start,
                weights[rows],
                cotangents[rows],
                expectations[rows],
                result_states[rows],
            )

        gradients = map_chunks(run_rows, split_range(self.n_rows, self.chunk_size), self.dim)
        if len(self.angles) > 1 or gradients[0] is _EMPTY_MATRIX:
            return np.concatenate(gradients)
        return np.sum(gradients, axis=0).reshape(self.gradient_shape)

    def linearize(self) -> tuple[np.ndarray, Pullback]:
        """Return the expectation values, and the function from their cotangent to the gradient.

        A small batch with shared angles runs both passes now, while its states are in the cache.
        """
        expectations = np.empty(self.n_rows)
        if len(self.angles) > 1 or not can_linearize(self.tables, self.n_rows):
            self.run(expectations=expectations)
            return expectations, self.run

        tile_cotangents = allocate_tile_cotangents(self.tables, self.n_rows)
        buffer, tile_stride, saves_states = allocate_workspace(
            self.tables, self.n_rows, backward=True
        )
        run_sweep(
            self.tables,
            self.angles,
            self.states,
            self.dim,
            self.n_rows,
            self.diagonal,
            _EMPTY_VECTOR,  # expectation_cotangents
            _EMPTY_MATRIX,  # state_cotangents
            expectations,
            _EMPTY_MATRIX,  # result_states
            _EMPTY_MATRIX,  # gradient
            tile_cotangents,
            buffer,
            tile_stride,
            saves_states,
        )
        has_matrices = True

        def pullback(cotangent: np.ndarray) -> np.ndarray:
            nonlocal has_matrices
            cotangent = _validate_vector(cotangent, self.n_rows, "cotangent")
            gradient = np.zeros(self.angles.shape)
            angles = self.angles
            if has_matrices:  # The first call reuses the matrices in `buffer`, and overwrites them.
                has_matrices = False
                angles = _EMPTY_MATRIX
            reduce_tile_cotangents(
                self.tables, angles, tile_cotangents, cotangent, gradient, buffer
            )
            return gradient.reshape(self.gradient_shape)

        return expectations, pullback

    def _validate_states(self, states: ArrayLike, name: str) -> np.ndarray:
        """Return real or complex `states` as contiguous floats. Errors call them `name`."""
        states = np.asarray(states)
        if states.ndim != 2 or states.shape[1] != self.dim:
            raise ValueError(
                f"`{name}` has shape {states.shape}. Pass rows of {self.dim} amplitudes."
            )
        if states.dtype.kind == "c":
            return _convert_to_kernel_array(states, complex).view(float)
        return _convert_to_kernel_array(states, float)

    def _run_chunk(
        self,
        angles: np.ndarray,
        states: np.ndarray,
        n_rows: int,
        expectation_cotangents: np.ndarray,
        state_cotangents: np.ndarray,
        expectations: np.ndarray,
        result_states: np.ndarray,
    ) -> np.ndarray:
        backward = len(expectation_cotangents) > 0 or len(state_cotangents) > 0
        gradient = _EMPTY_MATRIX
        if backward:
            gradient = np.zeros(angles.shape)
        buffer, tile_stride, saves_states = allocate_workspace(self.tables, n_rows, backward)
        run_sweep(
            self.tables,
            angles,
            states,
            self.dim,
            n_rows,
            self.diagonal,
            expectation_cotangents,
            state_cotangents,
            expectations,
            result_states,
            gradient,
            _EMPTY_MATRIX,  # tile_cotangents
            buffer,
            tile_stride,
            saves_states,
        )
        return gradient


class ReusableBatch:
    """Runs a program many times on the same few states, and validates and allocates only once.

    Attributes:
        outputs: The output states of the last `forward`, shape `(n_rows, dim)`.
        cotangent: The buffer for their cotangent, which the caller fills before `backward`.
    """

    def __init__(self, batch: Batch) -> None:
        self._tables = batch.tables
        self._angles = batch.angles
        self._states = batch.states
        self._dim = batch.dim
        self._n_rows = batch.n_rows
        self._gradient_shape = batch.angles.shape
        self._buffer, self._tile_stride, _ = allocate_workspace(
            batch.tables, batch.n_rows, backward=True
        )
        self._output_floats, self._cotangent_floats = np.empty((2, batch.n_rows, 2 * batch.dim))
        self.outputs = self._output_floats.view(complex)
        self.cotangent = self._cotangent_floats.view(complex)

    def forward(self, angles: np.ndarray) -> None:
        """Run the program with one row of `angles`, and write the states to `outputs`."""
        self._angles[0] = angles
        run_sweep(
            self._tables,
            self._angles,
            self._states,
            self._dim,
            self._n_rows,
            _EMPTY_VECTOR,  # diagonal
            _EMPTY_VECTOR,  # expectation_cotangents
            _EMPTY_MATRIX,  # state_cotangents
            _EMPTY_VECTOR,  # expectations
            self._output_floats,
            _EMPTY_MATRIX,  # gradient
            _EMPTY_MATRIX,  # tile_cotangents
            self._buffer,
            self._tile_stride,
            False,  # saves_states
        )

    def backward(self) -> np.ndarray:
        """Return the gradient of the last `forward`, for the values in `cotangent`."""
        gradient = np.zeros(self._gradient_shape)
        run_sweep(
            self._tables,
            _EMPTY_MATRIX,  # angles: the matrices of `forward` are still in the buffer.
            self._output_floats,
            self._dim,
            self._n_rows,
            _EMPTY_VECTOR,  # diagonal
            _EMPTY_VECTOR,  # expectation_cotangents
            self._cotangent_floats,
            _EMPTY_VECTOR,  # expectations
            _EMPTY_MATRIX,  # result_states
            gradient,
            _EMPTY_MATRIX,  # tile_cotangents
            self._buffer,
            self._tile_stride,
            False,  # saves_states
        )
        return gradient[0]


def compute_chunk_size(tables: Tables, n_rows: int) -> int:
    """Return the number of rows per chunk, for a batch of `n_rows`.

    A batch that is too costly for one chunk is split into an even number of nearly equal chunks,
    each a whole number of tiles.
    """
    cost = n_rows * (len(tables.steps) + 4) * max(1 << tables.n_bits, 64)
    if cost <= _MAX_CHUNK_COST:
        return n_rows
    n_chunks = 2 * math.ceil(cost / _MAX_CHUNK_COST / 2)
    rows_per_tile = 1
    if tables.n_bits <= MAX_INTERLEAVED_BITS:
        rows_per_tile = LANES
    return rows_per_tile * math.ceil(n_rows / n_chunks / rows_per_tile)


def can_linearize(tables: Tables, n_rows: int) -> bool:
    """Return whether `n_rows` with shared angles are few enough to run both passes in one sweep."""
    return n_rows <= _MAX_LINEARIZED_ROWS and compute_chunk_size(tables, n_rows) >= n_rows


def _select_rows(array: np.ndarray, rows: slice) -> np.ndarray:
    if len(array) == 1:  # A single row is broadcast.
        return array
    return array[rows]


def _convert_to_kernel_array(values: ArrayLike, dtype: type) -> np.ndarray:
    """Return `values` as a contiguous, writable array: the only kind the kernels compile for."""
    array: np.ndarray = np.ascontiguousarray(values, dtype)
    if array.flags.writeable:
        return array
    return array.copy()


def _validate_vector(values: ArrayLike, length: int, name: str) -> np.ndarray:
    vector = _convert_to_kernel_array(values, float)
    if vector.shape != (length,):
        raise ValueError(f"`{name}` has shape {vector.shape}. Pass an array of shape ({length},).")
    return vector
