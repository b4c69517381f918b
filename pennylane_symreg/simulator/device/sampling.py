"""Measurements with shots. With the same seed, they draw the same samples as `default.qubit`."""

from collections.abc import Sequence

import numpy as np
import pennylane as qp
from pennylane.measurements import SampleMeasurement, Shots
from pennylane.typing import Result
from pennylane.wires import Wires

from ..._core.tensors import detach_to_numpy
from ..._core.types import Measurement, Operator, Tape
from ..._core.validation import check_memory_limit
from ..lowering import lower_operations
from ..program import Program
from .observables import WireIndices
from .simulation import Parameters, Simulation


def sample_tape(
    tape: Tape,
    program: Program,
    parameters: Parameters,
    wire_indices: WireIndices,
    rng: np.random.Generator,
) -> Result:
    """Return the results of a tape with shots, in the layout that PennyLane expects.

    Args:
        tape: The source of the measurements and the shots.
        program: The lowered gates of `tape`.
        parameters: The angles and prepared states of `program`.
        wire_indices: The index of each wire label in the state.
        rng: The generator that draws the shots.
    """
    measurements = [measurement.map_wires(wire_indices) for measurement in tape.measurements]
    arrays = [detach_to_numpy(array) for array in parameters.arrays]
    n_shots = tape.shots.total_shots
    sample_bytes_per_row = 8 * n_shots * len(wire_indices)
    check_memory_limit(sample_bytes_per_row, f"Drawing {n_shots} shots", "Use fewer shots.")

    simulation = Simulation(program, parameters.slots)
    chunk_results = []
    for states in simulation.iterate_final_states(arrays, sample_bytes_per_row):
        result = _measure_chunk(measurements, states, tape.shots, rng)
        if parameters.batched and len(states) == 1:
            result = _add_row_axis(result)
        chunk_results.append(result)
    results = _concatenate_chunks(chunk_results)

    if len(measurements) != 1:
        return results
    if tape.shots.has_partitioned_shots:
        return tuple(bin_results[0] for bin_results in results)
    return results[0]


def _measure_chunk(
    measurements: Sequence[Measurement], states: np.ndarray, shots: Shots, rng: np.random.Generator
) -> Result:
    """Sample the measurements of one chunk of rows.

    Args:
        measurements: The measurements, on wire indices.
        states: The final states, shape `(n_rows, 2**n_wires)`.
        shots: The shots of each row.
        rng: The generator that draws the shots.

    Returns:
        A tuple with one result per measurement, or one such tuple per bin of a shot vector. With
        a single row the results have no row axis, since PennyLane would drop it from some of them.
    """
    n_wires = states.shape[1].bit_length() - 1
    has_row_axis = len(states) > 1
    basis_rotations = _find_common_basis_rotations(measurements)
    if basis_rotations is None:
        tensor_shape = (2,) * n_wires
        if has_row_axis:
            tensor_shape = (-1, *tensor_shape)
        return qp.devices.qubit.measure_with_samples(
            measurements,
            states.reshape(tensor_shape),
            shots,
            is_state_batched=has_row_axis,
            rng=rng,
        )

    wires = Wires(range(n_wires))
    if basis_rotations:
        lowered = lower_operations(basis_rotations, wires)
        states = lowered.program.forward(lowered.compute_angles(), states)
    outcomes = _draw_basis_states(states, shots.total_shots, rng)
    bit_positions = np.arange(n_wires)[::-1]
    bits = (outcomes[..., None] >> bit_positions) & 1
    if not has_row_axis:
        bits = bits[0]

    bin_results = []
    for start, stop in shots.bins():
        bin_bits = bits[..., start:stop, :]
        bin_results.append(
            tuple(measurement.process_samples(bin_bits, wires) for measurement in measurements)
        )
    if shots.has_partitioned_shots:
        return tuple(bin_results)
    return bin_results[0]


def _find_common_basis_rotations(measurements: Sequence[Measurement]) -> list[Operator] | None:
    """Return the gates after which one set of samples serves all `measurements`.

    The result is None unless they have no observables, or only Pauli words that agree on each wire.
    """
    if not all(isinstance(measurement, SampleMeasurement) for measurement in measurements):
        return None
    if all(measurement.obs is None for measurement in measurements):
        return []
    paulis_by_wire: dict[Wires, Operator] = {}
    for measurement in measurements:
        observable = measurement.obs
        factors = [observable]
        if type(observable) is qp.ops.Prod and not observable.has_overlapping_wires:
            factors = observable.operands
        for factor in factors:
            if type(factor) not in (qp.X, qp.Y, qp.Z):
                return None
            first_pauli = paulis_by_wire.setdefault(factor.wires, factor)
            if first_pauli.name != factor.name:
                return None
    return [gate for pauli in paulis_by_wire.values() for gate in pauli.diagonalizing_gates()]


def _draw_basis_states(states: np.ndarray, n_shots: int, rng: np.random.Generator) -> np.ndarray:
    """Draw basis-state indices from each row of `states`, shape `(n_rows, n_shots)`."""
    cumulative_probabilities = (states.real**2 + states.imag**2).cumsum(axis=1)
    squared_norms = cumulative_probabilities[:, -1]
    norm_errors = np.abs(squared_norms - 1)
    if norm_errors.max() > 1e-6:
        norm = np.sqrt(squared_norms[norm_errors.argmax()])
        raise ValueError(
            f"The state to sample must have norm 1, got {norm:.8g}. "
            "Prepare it with `normalize=True`."
        )
    thresholds = rng.random((len(states), n_shots)) * squared_norms[:, None]
    outcomes = [
        distribution.searchsorted(row_thresholds, side="right")
        for distribution, row_thresholds in zip(cumulative_probabilities, thresholds, strict=True)
    ]
    return np.array(outcomes)


def _add_row_axis(result: Result) -> Result:
    if isinstance(result, tuple):
        return tuple(map(_add_row_axis, result))
    if isinstance(result, dict):
        return [result]
    return np.asarray(result)[None]


def _concatenate_chunks(chunk_results: Sequence[Result]) -> Result:
    """Concatenate results along the row axis.

    A tuple runs over shot bins or measurements, and a list over the rows of `qp.counts`.
    """
    if len(chunk_results) == 1:
        return chunk_results[0]
    if isinstance(chunk_results[0], tuple):
        return tuple(map(_concatenate_chunks, zip(*chunk_results, strict=True)))
    if isinstance(chunk_results[0], list):
        return [row for chunk in chunk_results for row in chunk]
    return np.concatenate(chunk_results)
