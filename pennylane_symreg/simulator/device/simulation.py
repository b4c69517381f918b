"""A lowered circuit and its readers as one function of a few arrays, run in chunks of rows."""

from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from types import ModuleType
from typing import NamedTuple

import numpy as np

from ..._core.arrays import split_range
from ..._core.types import ArrayPair, Pullback, Tensor
from ..._core.validation import check_memory_limit
from ..autodiff.function import Arrays
from ..kernels.batch import can_linearize, compute_chunk_size
from ..kernels.parallel import map_chunks
from ..lowering import LoweredCircuit, join_angles
from ..program import Program, compile_gates
from .measurements import Reader
from .observables import KernelReader
from .validation import validate_states

CHUNK_BYTES = 2**25
"""The approximate size limit of the states and angles of one chunk of rows."""

MAX_RESIDUAL_BYTES = 2**27
"""Final states up to this size are saved for the backward pass. Larger ones are recomputed."""

_MAX_DIAGONAL_WIRES = 10  # Up to this width, both passes of a row fit in the CPU cache.
_MAX_SMALL_BATCH_COST = 2**15  # In rows times gates times amplitudes.
_MEMORY_REMEDY = "Use a smaller batch."

type _Residuals = Pullback | dict[int, ArrayPair | None] | None
"""What a forward pass saves: a pullback, or each chunk's angles and final states by first row."""


class Parameters(NamedTuple):
    """A circuit's parameters, in their own framework.

    Attributes:
        arrays: The blocks of angles, followed by the prepared states if there are any. Each has
            one shared row, or one row per row of the batch.
        slots: For each block of angles, the program's angle index of each column.
        batched: Whether the results have a row axis.
    """

    arrays: list[Tensor]
    slots: list[np.ndarray]
    batched: bool


def gather_parameters(lowered: LoweredCircuit) -> Parameters:
    """Return the angles and prepared states of `lowered`, which must form one batch."""
    arrays, slots, batch_shapes = lowered.gather_parameters()
    preparation = lowered.preparation
    n_states = 1
    if preparation is not None and preparation.batch_size is not None:
        n_states = preparation.batch_size
        batch_shapes = batch_shapes | {(n_states,)}
    if len(batch_shapes) > 1 or any(len(shape) > 1 or 0 in shape for shape in batch_shapes):
        raise ValueError(
            f"The gates' parameters have the batch shapes {sorted(batch_shapes)}. Give each gate "
            "one value, or one for each row of a single non-empty batch."
        )
    if preparation is not None:
        n_bytes = (16 * n_states) << len(lowered.wires)
        check_memory_limit(n_bytes, "Preparing the states", _MEMORY_REMEDY)
        arrays.append(lowered.states)
    return Parameters(arrays, slots, batched=bool(batch_shapes))


class Simulation:
    """The `RowFunction` from `Parameters.arrays` to the values of some readers.

    Args:
        program: The circuit.
        slots: For each block of angles, the program's angle index of each column.
        readers: The functions of the final states. Each gives one output.
        on_backward: A function to call at the start of every backward pass.
        trains_states: Whether a gradient with respect to the prepared states is expected.
    """

    def __init__(
        self,
        program: Program,
        slots: Arrays,
        readers: Sequence[Reader] = (),
        on_backward: Callable[[], None] | None = None,
        trains_states: bool = False,
    ) -> None:
        self.program = program
        self.slots = slots
        self.readers = readers
        self.on_backward = on_backward
        self.outputs: Sequence[tuple[int, type]] = [
            (reader.size, reader.dtype) for reader in readers
        ]
        self._n_blocks = len(slots)
        n_angles = sum(map(len, slots))
        self._row_bytes = (16 << program.n_wires) + 8 * n_angles
        self._program_cache: dict[tuple[bool, ...], Program] = {}

        # One diagonal observable has a fast path, in which a single kernel call runs the batch.
        self._diagonal = None
        allows_fast_path = not trains_states and program.n_wires <= _MAX_DIAGONAL_WIRES
        if (
            allows_fast_path
            and self.outputs == [(1, float)]
            and isinstance(readers[0], KernelReader)
        ):
            diagonals = readers[0].diagonals
            if diagonals is not None:
                self._diagonal = diagonals[0]

    def forward(self, inputs: Arrays, save_residuals: bool) -> tuple[list[np.ndarray], _Residuals]:
        """Return each reader's values for `inputs`, and with `save_residuals` the residuals."""
        n_rows = max(map(len, inputs))
        if self._diagonal is None or not self._is_small_batch(inputs, n_rows):
            return self._run_forward_in_chunks(inputs, n_rows, save_residuals=save_residuals)

        angles = join_angles(inputs[: self._n_blocks], self.slots)
        states = self._get_initial_states(inputs, slice(0, n_rows))
        program = self.program
        if len(angles) > 1:
            program = self.select_program(inputs)
        if not save_residuals:
            return [program.compute_expectations(angles, states, self._diagonal)[:, None]], None
        values, pullback = program.linearize(angles, states, self._diagonal)
        return [values[:, None]], pullback

    def backward(
        self,
        inputs: Arrays,
        cotangents: Arrays,
        argnums: Sequence[int],
        residuals: _Residuals = None,
    ) -> list[np.ndarray]:
        """Return the gradients of some inputs, by the adjoint method.

        Args:
            inputs: The inputs of the forward pass.
            cotangents: The cotangent of each reader's values.
            argnums: The indices of the inputs to differentiate.
            residuals: The second result of `forward`. Without it, the forward pass is repeated.
        """
        if self.on_backward is not None:
            self.on_backward()
        needs_state_gradient = self._n_blocks in argnums
        if callable(residuals) and not needs_state_gradient:
            angle_gradient = residuals(cotangents[0][:, 0])
            return self.compute_input_gradients(inputs, argnums, angle_gradient, None)

        program = self.select_program(inputs)
        chunks = self.split_rows(program, inputs, len(cotangents[0]))
        saved_chunks = {}
        if isinstance(residuals, dict) and list(residuals) == [rows.start for rows in chunks]:
            saved_chunks = residuals

        def differentiate_chunk(rows: slice) -> list[np.ndarray]:
            saved_chunk = saved_chunks.get(rows.start)
            if saved_chunk is None:
                angles = self._get_angles(inputs, rows)
                states = program.forward(angles, self._get_initial_states(inputs, rows))
            else:
                angles, states = saved_chunk
            cotangent = self._compute_state_cotangent(states, [array[rows] for array in cotangents])
            if needs_state_gradient:
                angle_gradient, state_gradient = program.vjp_states(angles, states, cotangent)
            else:
                angle_gradient = program.vjp(angles, states, cotangent)
                state_gradient = None
            return self.compute_input_gradients(inputs, argnums, angle_gradient, state_gradient)

        chunk_gradients = map_chunks(differentiate_chunk, chunks, 2**program.n_wires)
        if len(chunk_gradients) == 1:
            return chunk_gradients[0]
        return _merge_chunk_gradients(chunk_gradients, inputs, argnums)

    def iterate_final_states(self, inputs: Arrays, extra_row_bytes: int) -> Iterator[np.ndarray]:
        """Yield the final states in chunks that leave `extra_row_bytes` per row for the caller."""
        program = self.select_program(inputs)
        n_rows = max(map(len, inputs))
        chunk_size = CHUNK_BYTES // (self._row_bytes + extra_row_bytes)
        for rows in split_range(n_rows, chunk_size):
            angles = self._get_angles(inputs, rows)
            yield program.forward(angles, self._get_initial_states(inputs, rows))

    def import_xla_backend(self) -> ModuleType:
        """Return the module that runs this function in compiled JAX code, without Python."""
        from . import in_xla  # It imports JAX, which is optional.

        return in_xla

    def select_program(self, inputs: Sequence[Tensor]) -> Program:
        """Return the program for the shapes of `inputs`.

        Under `vmap`, an angle that was shared when the circuit was lowered can have one value per
        row, which requires another program.
        """
        block_is_batched = tuple(len(block) > 1 for block in inputs[: self._n_blocks])
        if any(block_is_batched) and block_is_batched not in self._program_cache:
            self._program_cache[block_is_batched] = self._unshare_angles(block_is_batched)
        return self._program_cache.get(block_is_batched, self.program)

    def split_rows(self, program: Program, inputs: Sequence[Tensor], n_rows: int) -> list[slice]:
        """Split a batch into the chunks that threads run.

        Args:
            program: The result of `select_program`.
            inputs: The inputs, of which only the shapes matter.
            n_rows: The batch size.
        """
        n_angle_rows = max(map(len, inputs[: self._n_blocks]))
        preferred_size = compute_chunk_size(program.get_tables(n_angle_rows), n_rows)
        return split_range(n_rows, min(preferred_size, CHUNK_BYTES // self._row_bytes))

    def compute_input_gradients(
        self,
        inputs: Sequence[Tensor],
        argnums: Sequence[int],
        angle_gradient: Tensor,
        state_gradient: Tensor,
    ) -> list[Tensor]:
        """Convert the gradients of the program's angles and states into those of the inputs.

        Args:
            inputs: The inputs of the forward pass.
            argnums: The indices of the inputs to differentiate.
            angle_gradient: Shape `(1, n_angles)` or `(n_rows, n_angles)`.
            state_gradient: Shape `(n_rows, 2**n_wires)`. Unused unless `argnums` has the states.
        """
        gradients = []
        for argnum in argnums:
            gradient = state_gradient
            if argnum < self._n_blocks:
                gradient = angle_gradient.take(self.slots[argnum], 1)
            if inputs[argnum].dtype.kind != "c":
                gradient = gradient.real
            if len(inputs[argnum]) == 1 and len(gradient) > 1:
                gradient = gradient.sum(axis=0, keepdims=True)
            gradients.append(gradient)
        return gradients

    def _is_small_batch(self, inputs: Arrays, n_rows: int) -> bool:
        """Return whether one kernel call on all `n_rows` rows is faster than chunks and readers.

        That holds if a second forward pass takes less time than the Python code that it saves, or
        if a few rows share their angles, so that one call does both passes.
        """
        if n_rows == 1:
            return True
        cost = (n_rows * len(self.program.gates)) << self.program.n_wires
        if cost <= _MAX_SMALL_BATCH_COST:
            return True
        n_angle_rows = max(map(len, inputs[: self._n_blocks]))
        return n_angle_rows == 1 and can_linearize(self.program.shared_tables, n_rows)

    def _run_forward_in_chunks(
        self, inputs: Arrays, n_rows: int, *, save_residuals: bool
    ) -> tuple[list[np.ndarray], _Residuals]:
        n_bytes = n_rows * sum(size * np.dtype(dtype).itemsize for size, dtype in self.outputs)
        check_memory_limit(n_bytes, f"Storing the results of {n_rows} rows", _MEMORY_REMEDY)
        outputs: list[np.ndarray] = [
            np.empty((n_rows, size), dtype) for size, dtype in self.outputs
        ]
        program = self.select_program(inputs)
        if n_rows * self._row_bytes > MAX_RESIDUAL_BYTES:
            save_residuals = False

        def simulate_chunk(rows: slice) -> tuple[int, ArrayPair | None]:
            angles = self._get_angles(inputs, rows)
            states = program.forward(angles, self._get_initial_states(inputs, rows))
            for output, reader in zip(outputs, self.readers, strict=True):
                output[rows] = reader.forward(states)
            if save_residuals:
                return rows.start, (angles, states)
            return rows.start, None

        chunks = self.split_rows(program, inputs, n_rows)
        saved_chunks = map_chunks(simulate_chunk, chunks, 2**program.n_wires)
        if save_residuals:
            return outputs, dict(saved_chunks)
        return outputs, None

    def _compute_state_cotangent(self, states: np.ndarray, cotangents: Arrays) -> np.ndarray:
        """Pull the `cotangents` of all readers back to the final `states`, and sum them."""
        first_term, *other_terms = (
            reader.vjp(states, cotangent)
            for reader, cotangent in zip(self.readers, cotangents, strict=True)
        )
        return np.asarray(sum(other_terms, start=first_term))

    def _unshare_angles(self, block_is_batched: Sequence[bool]) -> Program:
        """Return the program in which no angle of a batched block is marked as shared."""
        batched_angles = set()
        for block_slots in compress(self.slots, block_is_batched):
            batched_angles.update(block_slots.tolist())
        if not any(
            gate.shared and gate.angle_index in batched_angles for gate in self.program.gates
        ):
            return self.program
        gates = []
        for gate in self.program.gates:
            if gate.angle_index in batched_angles:
                gates.append(gate._replace(shared=False))
            else:
                gates.append(gate)
        return compile_gates(tuple(gates), self.program.n_wires)

    def _get_angles(self, inputs: Arrays, rows: slice) -> np.ndarray:
        blocks = [_select_rows(block, rows) for block in inputs[: self._n_blocks]]
        return join_angles(blocks, self.slots, rows.start)

    def _get_initial_states(self, inputs: Arrays, rows: slice) -> np.ndarray | None:
        if len(inputs) == self._n_blocks:
            return None
        return validate_states(_select_rows(inputs[-1], rows), rows.start)


def _select_rows(array: np.ndarray, rows: slice) -> np.ndarray:
    """Return `array[rows]`, or `array` itself if its single row is shared."""
    if len(array) == 1:
        return array
    return array[rows]


def _merge_chunk_gradients(
    chunk_gradients: Sequence[Arrays], inputs: Arrays, argnums: Sequence[int]
) -> list[np.ndarray]:
    """Sum the chunks' gradients of each shared input, and concatenate those of each batched one.

    Args:
        chunk_gradients: For each chunk, one gradient per entry of `argnums`.
        inputs: The inputs of the forward pass.
        argnums: The indices of the differentiated inputs.
    """
    merged_gradients = []
    for position, argnum in enumerate(argnums):
        gradients = [chunk[position] for chunk in chunk_gradients]
        if len(inputs[argnum]) == 1:
            merged_gradients.append(np.sum(gradients, axis=0))
        else:
            merged_gradients.append(np.concatenate(gradients))
    return merged_gradients
