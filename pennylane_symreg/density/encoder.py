"""Encoders, which convert samples to states, in batches where that is safe."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import numpy as np
import pennylane as qp

from .._core.tensors import detach_to_numpy
from .._core.types import Columns, Operator, QuantumFunction, WireOrder
from .._core.validation import normalize_rows, reraise_with_note
from ..circuits import Encoding
from ..circuits.capture import CapturedCircuit, lock_queue
from ..circuits.capture.batching import (
    N_VERIFIED_SAMPLES,
    count_samples,
    find_extreme_indices,
    get_sample,
    select_samples,
)
from ..circuits.capture.record import extract_gates, find_used_wires, record_tape
from ..errors import TooLargeError
from ..simulator import encode_samples
from .simulate import MAX_UNSPLIT_WIRES, needs_light_cones, simulate_states
from .states import StateBlock, States, concatenate_states, wrap_pure_states

type Simulator = Callable[[Sequence[Operator], WireOrder, int], States]
"""Maps operators, a wire order and the number of samples to the samples' states."""

_MAX_NORM_ERROR = 1e-5
"""The largest error of a squared norm that single precision can explain."""

_NEGLIGIBLE_NORM_ERROR = 1e-14


class NamedEncoder:
    """Encodes samples with an `Encoding`, whose batches need no check against single samples."""

    takes_batches = True
    is_entangled = False

    def __init__(self, encoding: Encoding, wires: WireOrder) -> None:
        self.encoding = encoding
        self.wires = tuple(wires)

    @lock_queue
    def __call__(
        self, columns: Columns, sample_indices: np.ndarray, simulator: Simulator = simulate_states
    ) -> States:
        """Return the states of a batch of samples.

        Args:
            columns: The samples, as a single data argument.
            sample_indices: Their indices in the data set, for error messages.
            simulator: Converts operators to states.
        """
        (samples,) = columns.values()
        samples = samples.reshape(len(samples), -1)
        if self.encoding.takes_amplitudes:
            # `normalize_rows` raises for a sample of all zeros, and names its index.
            for index in np.flatnonzero(~samples.any(axis=1)):
                normalize_rows(samples[index], first_row=int(sample_indices[index]))
        elif simulator is not simulate_states or len(self.wires) > MAX_UNSPLIT_WIRES:
            with qp.QueuingManager.stop_recording():
                features = self.encoding.validate_features(samples)
                operation = self.encoding.ansatz.queue(features, self.wires)
            return simulator([operation], self.wires, len(samples))
        return wrap_pure_states(encode_samples(self.encoding, samples))


class FunctionEncoder:
    """Encodes samples with a quantum function of one sample, in batches where that is safe.

    Args:
        function: Queues the encoding of one sample, which it takes as keyword arguments.
        wires: The wire order. If it is None, the wires that `function` uses on `columns`.
        columns: The samples of each data argument.

    Attributes:
        takes_batches: True until a batch fails and has to be encoded one sample at a time.
    """

    def __init__(
        self, function: QuantumFunction, wires: WireOrder | None, columns: Columns
    ) -> None:
        first_sample = select_samples(columns, [0])
        self._circuit = CapturedCircuit(partial(_list_encoding_gates, function), first_sample, {})
        self.takes_batches = True
        if wires is None:
            wires = self._find_wires(columns)
        self.wires = tuple(wires)

    @cached_property
    def is_entangled(self) -> bool:
        """Whether the first sample entangles so many wires that marginals need light cones."""
        if len(self.wires) <= MAX_UNSPLIT_WIRES:
            return False
        operations = self._record_sample(self._circuit.columns, 0)
        return needs_light_cones(operations, self.wires)

    @lock_queue
    def __call__(
        self, columns: Columns, sample_indices: np.ndarray, simulator: Simulator = simulate_states
    ) -> States:
        """Return the states of a batch of samples.

        Args:
            columns: The samples of each data argument.
            sample_indices: Their indices in the data set, for error messages.
            simulator: Converts operators to states.
        """
        if self.takes_batches and len(sample_indices) > N_VERIFIED_SAMPLES:
            states = self._simulate_batch(columns, simulator)
            if states is not None:
                return _normalize_states(states, sample_indices)
            self.takes_batches = False
        sample_states = []
        for batch_index, sample_index in enumerate(sample_indices):
            sample = get_sample(columns, batch_index)
            with _annotate_errors(sample, int(sample_index)):
                operations = self._circuit.record_sample(sample, {}).operations
                states = simulator(operations, self.wires, 1)
            sample_states.append(_normalize_states(states, [sample_index]))
        return concatenate_states(sample_states)

    def check_samples(self, columns: Columns, sample_indices: np.ndarray) -> None:
        """Record the function on every sample, as a batch if possible, and simulate nothing.

        Args:
            columns: The samples of each data argument.
            sample_indices: Their indices in the data set, for error messages.
        """
        batch_indices: Iterable[int] = range(len(sample_indices))
        if len(sample_indices) > N_VERIFIED_SAMPLES and self._record_batch(columns) is not None:
            batch_indices = find_extreme_indices(columns)[:N_VERIFIED_SAMPLES]
        for batch_index in batch_indices:
            tape = self._circuit.record_sample(get_sample(columns, batch_index), {})
            for operation in tape.operations:
                if isinstance(operation, qp.StatePrep) and not operation.is_sparse:
                    # PennyLane normalises a vector of zeros to NaN.
                    amplitudes = np.nan_to_num(detach_to_numpy(operation.data[0]))
                    normalize_rows(amplitudes, first_row=int(sample_indices[batch_index]))

    def _record_sample(self, columns: Columns, index: int) -> list[Operator]:
        """Return the operators that encode the sample at `index` of `columns`."""
        sample = get_sample(columns, index)
        with _annotate_errors(sample, index):
            return list(self._circuit.record_sample(sample, {}).operations)

    def _record_batch(self, columns: Columns) -> list[Operator] | None:
        """Return broadcast operators that encode all of `columns`, or None if that fails."""
        try:
            batch = self._circuit.record_batch(columns, {})
        except Exception:  # One sample failed. The caller's loop raises again, with its index.
            return None
        if batch is None:
            return None
        return batch.tape.operations

    def _simulate_batch(self, columns: Columns, simulator: Simulator) -> States | None:
        """Return the states of `columns` from one call of `simulator`, or None if that fails."""
        operations = self._record_batch(columns)
        if operations is None:
            return None
        try:
            return simulator(operations, self.wires, count_samples(columns))
        except TooLargeError:
            raise
        except Exception:  # An operator may reject a batch with any type of exception.
            return None

    def _find_wires(self, columns: Columns) -> tuple[Hashable, ...]:
        """Return the wires in use. Only a function that may branch is recorded on every sample."""
        n_samples = count_samples(columns)
        wires = find_used_wires([self._record_sample(columns, 0)])
        first_and_last_samples = select_samples(columns, [0, n_samples - 1])
        may_branch = self._record_batch(first_and_last_samples) is None
        if may_branch:
            recordings = (self._record_sample(columns, index) for index in range(n_samples))
            wires = find_used_wires(recordings)
        if not wires:
            raise ValueError("`encoding` queues no gate. Pass a function that encodes one sample.")
        return wires


type Encoder = NamedEncoder | FunctionEncoder


@lock_queue
def _list_encoding_gates(function: QuantumFunction, /, **arguments: Any) -> list[Operator]:
    """Return the gates of `function(**arguments)`, and dephase the wires that it measures."""
    with qp.QueuingManager.stop_recording(), np.errstate(all="ignore"):
        operations = record_tape(partial(function, **arguments)).operations
        measurements = [operation for operation in operations if hasattr(operation, "postselect")]
        gates = extract_gates(operations)
        return gates + [qp.PhaseFlip(0.5, measurement.wires) for measurement in measurements]


@contextmanager
def _annotate_errors(sample: dict[str, Any], sample_index: int) -> Iterator[None]:
    """Add `sample_index` and the shape of `sample` to an error: a wrong shape is a common cause."""
    try:
        yield
    except Exception as error:
        shapes = ", ".join(str(np.shape(value)) for value in sample.values())
        note = (
            f"The encoding was called with row {sample_index}, of shape {shapes}. Pass all the "
            "rows as `data`, or one distribution for each feature."
        )
        reraise_with_note(
            error, note, index_error_message="The encoding reads a feature that is not there."
        )


def _normalize_states(states: States, sample_indices: np.ndarray | list[int]) -> States:
    """Remove the rounding error of single precision from the norms of `states`.

    Raises:
        ValueError: If a norm is far from 1. The message names its entry of `sample_indices`.
    """
    blocks = []
    for wire_indices, vectors in states.blocks:
        squared_norms = np.einsum("ird,ird->i", vectors.conj(), vectors).real
        norm_errors = np.abs(squared_norms - 1)
        max_error = norm_errors.max()
        if not max_error < _MAX_NORM_ERROR:  # The negation also catches NaN.
            index = int(np.argmin(norm_errors < _MAX_NORM_ERROR))
            raise ValueError(
                f"The encoding gives no valid state for row {sample_indices[index]}: its squared "
                f"norm is {squared_norms[index]:.3g}. A row of all zeros cannot be "
                "amplitude-encoded, so drop it or add a constant feature. Normalise other "
                "amplitudes, and keep angles finite."
            )
        unit_vectors = vectors
        if max_error > _NEGLIGIBLE_NORM_ERROR:
            unit_vectors = vectors / np.sqrt(squared_norms)[:, None, None]
        blocks.append(StateBlock(wire_indices, np.asarray(unit_vectors)))
    return States(tuple(blocks))
