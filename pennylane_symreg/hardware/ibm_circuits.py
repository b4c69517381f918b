"""Conversion of PennyLane tapes to transpiled Qiskit circuits.

A tape is split into a template and its angles, so that tapes that differ only in their angles are
transpiled once.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from weakref import WeakKeyDictionary, proxy

import numpy as np
import pennylane as qp
from pennylane_qiskit.converter import QISKIT_OPERATION_MAP
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector, ParameterVectorElement
from qiskit.transpiler import Target

from .._core.types import Device, Operator, Tape
from ..circuits.capture.record import IDLE_GATES
from ..circuits.preparation import build_preparation, compute_preparation_angles
from .providers import CircuitResources, uses_estimator

_MAX_CACHED_TEMPLATES = 256

type _BoundValues = tuple[tuple[tuple[int, ...], tuple[complex, ...]], ...]
"""The shape and the flattened entries of each parameter of a gate."""

type _GateParameters = int | str | _BoundValues
"""A count of unbound angles, `"real"` or `"complex"` for an unbound state, or the bound values."""

type CircuitTemplate = tuple[tuple[str, tuple[int, ...], _GateParameters], ...]
"""The name, wires and parameters of each gate."""

_cached_transpilers: WeakKeyDictionary[Device, Callable[..., QuantumCircuit]] = WeakKeyDictionary()


def transpile_tape(device: Device, tape: Tape, *, is_parametrized: bool) -> QuantumCircuit:
    """Return the transpiled circuit of a tape. It is cached by device and template.

    Args:
        device: The `qiskit.remote` device whose backend and transpiler options apply.
        tape: A tape that `device` has preprocessed.
        is_parametrized: Whether to leave the angles unbound.
    """
    if device not in _cached_transpilers:
        # A strong reference to `device` in the value would keep its weak key alive.
        transpile = partial(_transpile_template, proxy(device))
        _cached_transpilers[device] = lru_cache(_MAX_CACHED_TEMPLATES)(transpile)
    template = build_template(tape, is_parametrized=is_parametrized)
    return _cached_transpilers[device](template, add_measurements=not uses_estimator(tape))


def compute_routed_size(device: Device, tape: Tape, *, is_parametrized: bool) -> CircuitResources:
    """Return the size and the fidelity of `tape` on `device`, routed as `is_parametrized` says."""
    circuit = transpile_tape(device, tape, is_parametrized=is_parametrized)
    measured_wires = list_measured_wires(tape)
    if not measured_wires:
        measured_wires = device.wires.labels
    fidelity = _estimate_fidelity(circuit, measured_wires, device.backend.target)
    return CircuitResources(circuit.num_nonlocal_gates(), circuit.depth(), fidelity)


def list_measured_wires(tape: Tape) -> tuple[int, ...]:
    """Return the wires that the measurements of `tape` name."""
    wires = qp.wires.Wires.all_wires([measurement.wires for measurement in tape.measurements])
    return tuple(wires)


def _estimate_fidelity(
    circuit: QuantumCircuit, measured_wires: Sequence[int], target: Target
) -> float | None:
    """Return the product of the success probabilities of all gates and measurements.

    Args:
        circuit: A transpiled circuit. Its own measurements are ignored, since the Estimator's has
            none, and the Sampler's also measures wires that no result depends on.
        measured_wires: The wires that are read, as they were numbered before routing.
        target: The backend's calibration. Without error rates for `circuit`, the result is None.
    """
    physical_qubits = list(range(circuit.num_qubits))
    if circuit.layout is not None:
        physical_qubits = circuit.layout.final_index_layout()
    operations = Counter(("measure", (physical_qubits[wire],)) for wire in measured_wires)
    for instruction in circuit.data:
        if instruction.name != "measure":
            qubits = tuple(circuit.find_bit(qubit).index for qubit in instruction.qubits)
            operations[instruction.name, qubits] += 1

    factors = []
    for (name, qubits), count in operations.items():
        properties = target.get(name, {}).get(qubits)
        if properties is not None and properties.error is not None:
            factors.append((1 - properties.error) ** count)
    if not factors:
        return None
    return math.prod(factors)


def build_template(tape: Tape, *, is_parametrized: bool) -> CircuitTemplate:
    """Return a hashable description of `tape`, which omits its angles if `is_parametrized`."""
    template = []
    for op in _list_gates(tape):
        parameters: _GateParameters = len(op.data)
        if op.name == "StatePrep" and is_parametrized:
            parameters = "real"
            if np.iscomplex(op.data[0]).any():
                parameters = "complex"
        elif op.data and (any(op.ndim_params) or not is_parametrized):
            parameters = tuple(
                (np.shape(value), tuple(np.ravel(value).tolist())) for value in op.data
            )
        template.append((op.name, op.wires.labels, parameters))
    return tuple(template)


def collect_angles(tapes: list[Tape], *, is_parametrized: bool) -> np.ndarray:
    """Return the unbound angles of `tapes`, which share a template, as `(n_tapes, n_angles)`."""
    template = build_template(tapes[0], is_parametrized=is_parametrized)
    gates_by_tape = [_list_gates(tape) for tape in tapes]
    columns = [np.empty((len(tapes), 0))]
    for index, (_, _, parameters) in enumerate(template):
        if not parameters or isinstance(parameters, tuple):
            continue
        values = np.array([gates[index].data for gates in gates_by_tape])
        if isinstance(parameters, str):
            has_phases = parameters == "complex"
            columns.append(compute_preparation_angles(values[:, 0], has_phases))
        else:
            columns.append(values)
    return np.hstack(columns).real


def _list_gates(tape: Tape) -> list[Operator]:
    """Return the gates to run. For the Sampler, they include the change of measurement basis."""
    gates = [op for op in tape.operations if op.name == "Barrier" or op.name not in IDLE_GATES]
    if uses_estimator(tape) or not tape.diagonalizing_gates:
        return gates
    (basis_change,), _ = qp.devices.preprocess.decompose(
        Tape(tape.diagonalizing_gates), stopping_condition=_is_qiskit_gate
    )
    return gates + basis_change.operations


def _is_qiskit_gate(op: Operator) -> bool:
    return op.name in QISKIT_OPERATION_MAP


def _transpile_template(
    device: Device, template: CircuitTemplate, *, add_measurements: bool
) -> QuantumCircuit:
    circuit = QuantumCircuit(len(device.wires))
    angle_vector = ParameterVector("angle")
    for name, wires, parameters in template:
        if isinstance(parameters, str):
            _append_preparation(circuit, wires, angle_vector, has_phases=parameters == "complex")
        elif name == "Barrier":
            circuit.barrier(*wires)
        elif isinstance(parameters, int):
            angles = _allocate_angles(angle_vector, parameters)
            circuit.append(QISKIT_OPERATION_MAP[name](*angles), wires)
        else:
            _append_bound_gate(circuit, name, wires, parameters)
    if add_measurements:
        circuit.measure_all()
    return device.compile_circuits([circuit])[0]


def _allocate_angles(angle_vector: ParameterVector, count: int) -> list[ParameterVectorElement]:
    """Extend `angle_vector` by `count` parameters, and return them."""
    start = len(angle_vector)
    angle_vector.resize(start + count)
    return angle_vector[start:]


def _append_preparation(
    circuit: QuantumCircuit,
    wires: tuple[int, ...],
    angle_vector: ParameterVector,
    *,
    has_phases: bool,
) -> None:
    ansatz = build_preparation(len(wires), has_phases)
    angles = _allocate_angles(angle_vector, ansatz.n_weights)
    for gate in ansatz.gates:
        gate_angles = [angles[index] for index in gate.weights]
        gate_wires = [wires[index] for index in gate.wires]
        circuit.append(QISKIT_OPERATION_MAP[gate.name](*gate_angles), gate_wires)


def _append_bound_gate(
    circuit: QuantumCircuit, name: str, wires: tuple[int, ...], parameters: _BoundValues
) -> None:
    values = [np.reshape(entries, shape).tolist() for shape, entries in parameters]
    first_shape, _ = parameters[0]
    if first_shape:
        # In a matrix or a state, Qiskit takes the last wire as the most significant.
        wires = wires[::-1]
    circuit.append(QISKIT_OPERATION_MAP[name](*values), wires)
