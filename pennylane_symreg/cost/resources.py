"""Gate counts, depth and duration of a circuit, in gates on one and two wires."""

from collections.abc import Hashable, Iterable, Iterator

import numpy as np
import pennylane as qp

from .._core.types import Device, Operator, Tape, Tensor
from ..circuits.capture.record import IDLE_GATES, is_small_gate
from ..hardware.providers import CircuitResources


def compute_structure_key(tape: Tape) -> Hashable:
    """Return a key that tapes share when they differ only in the values of their parameters."""
    gate_keys: list[Hashable] = []
    for op in tape.operations:
        if is_small_gate(op):
            gate_keys.append((op.name, op.wires))
        else:
            _, tree_structure = qp.pytrees.flatten(op)
            gate_keys.append(repr(tree_structure))
    phase_flags = tuple(map(needs_phase_gates, _list_prepared_states(tape)))
    return tuple(gate_keys), repr(tape.measurements), phase_flags


def needs_phase_gates(amplitudes: Tensor) -> bool:
    """Return whether any of `amplitudes` has a phase, which doubles the gates that prepare them."""
    return bool(np.angle(amplitudes).any())


def find_costliest_sample(samples: np.ndarray) -> int:
    """Return the index of the sample that takes the most gates to prepare as a state."""
    amplitudes = np.reshape(samples, (len(samples), -1))
    nonzero_counts = np.count_nonzero(amplitudes, axis=1)
    has_phases = np.angle(amplitudes).any(axis=1)
    order = np.lexsort([nonzero_counts, has_phases])  # The last key is the primary one.
    return int(order[-1])


def compute_circuit_size(tape: Tape) -> CircuitResources:
    """Return the two-wire gate count and the depth of `tape`, before compilation and routing.

    For a batched tape, they are those of the sample that is costliest to prepare.
    """
    if tape.batch_size:
        tape = _select_costliest_tape(tape)
    with qp.QueuingManager.stop_recording():
        resources = Tape(_decompose_to_small_gates(tape.operations)).specs["resources"]
    gate_count = sum(count for n_wires, count in resources.gate_sizes.items() if n_wires > 1)
    return CircuitResources(gate_count, resources.depth)


def compute_transpiled_size(device: Device, tape: Tape) -> CircuitResources:
    """Return the size and the estimated fidelity of `tape` after IBM's transpiler.

    Args:
        device: A `qiskit.remote` device, or the `BatchedRemote` that wraps one.
        tape: A tape that the device has preprocessed.
    """
    from ..hardware.ibm import BatchedRemote  # Qiskit is optional, and slow to import.
    from ..hardware.ibm_circuits import compute_routed_size

    if isinstance(device, BatchedRemote):
        return compute_routed_size(
            device.original_device, tape, is_parametrized=device.is_parametrized
        )
    # The plugin binds the angles before it transpiles.
    return compute_routed_size(device, tape, is_parametrized=False)


def estimate_duration(device: Device, tape: Tape) -> float:
    """Return the seconds that one shot of `tape` takes on `qiskit.remote`, or 0 if unknown."""
    from qiskit.exceptions import QiskitError  # Qiskit is optional, and slow to import.

    from ..hardware.ibm import BatchedRemote
    from ..hardware.ibm_circuits import transpile_tape

    if not isinstance(device, BatchedRemote):
        device = BatchedRemote(device)
    plugin_device = device.original_device
    circuit = transpile_tape(plugin_device, tape, is_parametrized=device.is_parametrized)
    try:
        return float(circuit.estimate_duration(plugin_device.backend.target))
    except QiskitError:  # A simulator's gates have no durations.
        return 0.0


def _select_costliest_tape(batched_tape: Tape) -> Tape:
    state_batches = [states for states in _list_prepared_states(batched_tape) if states.ndim == 2]
    tapes, _ = qp.transforms.broadcast_expand(batched_tape)
    if not state_batches:
        return tapes[0]
    return tapes[find_costliest_sample(state_batches[0])]


def _list_prepared_states(tape: Tape) -> list[np.ndarray]:
    """Return the amplitudes of each `qp.StatePrep`, except those that are abstract tracers."""
    states = [op.data[0] for op in tape.operations if isinstance(op, qp.StatePrep)]
    return [
        qp.math.toarray(qp.math.detach(state)) for state in states if not qp.math.is_abstract(state)
    ]


def _decompose_to_small_gates(operations: Iterable[Operator]) -> Iterator[Operator]:
    """Expand templates, prepared states, multi-wire matrices and gates on three or more wires."""
    for op in operations:
        if op.name in IDLE_GATES:
            continue
        if is_small_gate(op) or not op.has_decomposition:
            yield op
        else:
            yield from _decompose_to_small_gates(op.decomposition())
