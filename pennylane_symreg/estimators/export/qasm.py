"""Export of a fitted circuit as an OpenQASM 3 program that uses only the standard gate library."""

import json
from collections.abc import Iterable, Iterator, Sequence
from textwrap import wrap

import numpy as np
import pennylane as qp

from ..._core.types import Measurement, Operator, Tape, WireOrder
from ..._core.workarounds import convert_to_pauli_sentence, merge_preparations
from ...circuits import Ansatz, Circuit, Encoding
from ...circuits.capture.record import IDLE_GATES
from ...circuits.preparation import build_preparation, compute_preparation_angles
from ...hardware.submission import defer_measurements

# The name in `stdgates.inc` of each PennyLane gate.
_QASM_GATE_NAMES = {
    "PauliX": "x",
    "PauliY": "y",
    "PauliZ": "z",
    "Hadamard": "h",
    "S": "s",
    "T": "t",
    "SX": "sx",
    "PhaseShift": "p",
    "RX": "rx",
    "RY": "ry",
    "RZ": "rz",
    "CNOT": "cx",
    "CY": "cy",
    "CZ": "cz",
    "CH": "ch",
    "ControlledPhaseShift": "cp",
    "CRX": "crx",
    "CRY": "cry",
    "CRZ": "crz",
    "SWAP": "swap",
    "CSWAP": "cswap",
    "Toffoli": "ccx",
}
_COMMENT_WIDTH = 96


def compute_input_angles(encoding: Encoding, samples: np.ndarray, has_phases: bool) -> np.ndarray:
    """Return the inputs of the program from `format_program_with_inputs`.

    Args:
        encoding: The encoding of the built-in circuit.
        samples: Preprocessed samples, shape `(n_samples, n_features)`.
        has_phases: Whether the program prepares complex amplitudes.

    Returns:
        Angles of shape `(n_samples, n_inputs)`.
    """
    features = encoding.validate_features(samples)
    if encoding.takes_amplitudes:
        return compute_preparation_angles(features, has_phases)
    return features


def format_program_with_inputs(
    circuit: Circuit, weights: np.ndarray, has_phases: bool, notes: Sequence[str]
) -> str:
    """Return the program of a built-in circuit, with the angles of its encoding as inputs.

    Args:
        circuit: The built-in circuit.
        weights: Its flat weights.
        has_phases: Whether an amplitude encoding must prepare complex amplitudes.
        notes: Lines to add to the program's header comment.
    """
    n_wires = circuit.ansatz.n_wires
    if circuit.encoding.takes_amplitudes:
        encoding_ansatz = build_preparation(n_wires, has_phases)
    else:
        encoding_ansatz = circuit.encoding.ansatz
    # Qiskit sorts inputs by name, so the indices are padded with zeros.
    digit_count = len(str(encoding_ansatz.n_weights - 1))
    input_names = [f"x_{index:0{digit_count}}" for index in range(encoding_ansatz.n_weights)]
    encoding_statements = list(_format_ansatz(encoding_ansatz, input_names, range(n_wires)))

    placeholder_sample = np.ones(circuit.encoding.n_features)
    with qp.QueuingManager.stop_recording():
        tape = qp.tape.make_qscript(circuit)(placeholder_sample, weights)
    tape_without_encoding = tape.copy(operations=tape.operations[1:])
    return _assemble_program(
        tape_without_encoding,
        range(n_wires),
        [*notes, "The inputs are a row of the model's `qasm_inputs(X)`, in order."],
        input_names=input_names,
        encoding_statements=encoding_statements,
    )


def format_program(tape: Tape, wires: WireOrder, notes: Sequence[str]) -> str:
    """Return the program of one sample, which has no inputs.

    Args:
        tape: The circuit, with the sample and the weights bound.
        wires: The wire labels, in the order of the program's qubits.
        notes: Lines to add to the program's header comment.
    """
    with qp.QueuingManager.stop_recording():
        (deferred_tape,), all_wires = defer_measurements([tape], wires, wires)
    return _assemble_program(deferred_tape, all_wires, notes)


def format_note(name: str, values: object) -> str:
    """Return `name = values` as one line of JSON, so that a label cannot end its comment."""
    return f"{name} = {json.dumps(np.asarray(values).tolist(), default=str)}"


def _assemble_program(
    tape: Tape,
    wires: WireOrder,
    notes: Sequence[str],
    *,
    input_names: Sequence[str] = (),
    encoding_statements: Sequence[str] = (),
) -> str:
    """Return a complete program: header comment, declarations, gates and measurements.

    Args:
        tape: The gates that follow `encoding_statements`, and the measurements.
        wires: The wire labels, in the order of the program's qubits.
        notes: Lines to add to the header comment.
        input_names: The names of the program's input angles.
        encoding_statements: The statements that use those inputs.
    """
    with qp.QueuingManager.stop_recording():
        (tape,), _ = qp.map_wires(tape, {wire: index for index, wire in enumerate(wires)})
        tape = _diagonalize_probs(tape)
        bases = _find_measurement_bases(tape.measurements)
        operations = list(merge_preparations(tape.operations))
        for wire, letter in bases.items():
            pauli_operator = getattr(qp, letter)(wire)
            operations += pauli_operator.diagonalizing_gates()
        gate_statements = list(
            _format_operations(operations, is_zero_state=not encoding_statements)
        )
    readout_wires = list(bases)

    lines = ["OPENQASM 3.0;", 'include "stdgates.inc";']
    lines += _format_header(tape.measurements, readout_wires, notes)
    lines += [f"input float[64] {name};" for name in input_names]
    lines.append(f"qubit[{len(wires)}] q;")
    lines.append(f"bit[{len(readout_wires)}] readout;")
    lines += encoding_statements
    lines += gate_statements
    lines += [f"readout[{index}] = measure q[{wire}];" for index, wire in enumerate(readout_wires)]
    return "\n".join(lines) + "\n"


def _diagonalize_probs(tape: Tape) -> Tape:
    """Replace each `qp.probs(op=...)` by its diagonalising gates and `qp.probs(wires)`."""
    operations = list(tape.operations)
    measurements = list(tape.measurements)
    for index, measurement in enumerate(tape.measurements):
        if not isinstance(measurement, qp.measurements.ProbabilityMP):
            continue
        gates = measurement.diagonalizing_gates()
        rotated_wires = {wire for gate in gates for wire in gate.wires}
        other_measurements = measurements[:index] + measurements[index + 1 :]
        if any(rotated_wires.intersection(other.wires) for other in other_measurements):
            raise ValueError(
                f"{measurement} changes the basis of a wire that another measurement reads. Export "
                "a script, or use `qp.to_openqasm` on each measurement."
            )
        operations += gates
        measurements[index] = qp.probs(wires=measurement.wires)
    return tape.copy(operations=operations, measurements=measurements)


def _find_measurement_bases(measurements: Sequence[Measurement]) -> dict[int, str]:
    """Return the Pauli letter in whose basis each wire is measured."""
    bases: dict[int, str] = {}
    for measurement in measurements:
        if measurement.obs is None:
            words = [dict.fromkeys(measurement.wires, "Z")]
        else:
            words = list(convert_to_pauli_sentence(measurement.obs))
        for word in words:
            for wire, letter in word.items():
                if bases.setdefault(wire, letter) != letter:
                    raise ValueError(
                        f"The circuit measures q[{wire}] in two bases, {bases[wire]} and {letter}, "
                        "so it takes several programs. Export a script, or use `qp.to_openqasm` on "
                        "each measurement."
                    )
    return bases


def _format_header(
    measurements: Sequence[Measurement], readout_wires: list[int], notes: Sequence[str]
) -> Iterator[str]:
    """Yield the comment lines that explain how to compute a decision from `readout_wires`."""
    paragraphs = [
        f"Read-out wires, in the register `readout`: {_format_qubits(readout_wires)}.",
        "The outputs are, in order:",
        *(f"  {_describe_output(measurement, readout_wires)}" for measurement in measurements),
        "A decision is dot(outputs, scale) + offset.",
        *notes,
    ]
    for paragraph in paragraphs:
        for line in wrap(paragraph, _COMMENT_WIDTH, break_long_words=False):
            yield f"// {line}"


def _describe_output(measurement: Measurement, readout_wires: list[int]) -> str:
    """Return the formula of `measurement` in terms of the bits of the register `readout`."""
    bit_names = {wire: f"readout[{index}]" for index, wire in enumerate(readout_wires)}
    if measurement.obs is None:
        bits = ", ".join(bit_names[wire] for wire in measurement.wires)
        return f"the probability of each value of {bits}, whose first bit is the highest"
    terms = []
    for word, coefficient in convert_to_pauli_sentence(measurement.obs).items():
        factors = [f"{np.real(coefficient):.17g}"]
        factors += [f"(1 - 2 {bit_names[wire]})" for wire in word]
        terms.append(" * ".join(factors))
    return f"the mean of {' + '.join(terms)}"


def _format_operations(
    operations: Sequence[Operator], *, is_zero_state: bool = False
) -> Iterator[str]:
    """Yield the statements of `operations`, decomposed into standard gates.

    Args:
        operations: Operations on integer wires.
        is_zero_state: Whether the qubits are in the zero state before `operations`. A leading
            `qp.StatePrep` then uses `build_preparation` instead of PennyLane's decomposition.
    """
    for index, op in enumerate(operations):
        if op.name in _QASM_GATE_NAMES:
            yield _format_gate(op.name, [float(angle) for angle in op.data], op.wires)
        elif isinstance(op, qp.StatePrep) and is_zero_state and index == 0:
            yield from _format_state_preparation(op)
        elif op.name in IDLE_GATES:
            continue
        elif op.has_decomposition:
            yield from _format_operations(op.decomposition())
        else:
            raise ValueError(f"OpenQASM has no standard gates for {op.name}. Export a script.")


def _format_state_preparation(op: qp.StatePrep) -> Iterator[str]:
    state = np.reshape(op.data[0], (1, -1))
    has_phases = bool(np.iscomplex(state).any())
    angles = compute_preparation_angles(state, has_phases)[0].tolist()
    ansatz = build_preparation(len(op.wires), has_phases)
    return _format_ansatz(ansatz, angles, op.wires)


def _format_ansatz(
    ansatz: Ansatz, angles: Sequence[float | str], wires: Sequence[int]
) -> Iterator[str]:
    """Yield the statements of `ansatz` on `wires`. `angles` holds numbers or names of inputs."""
    for gate in ansatz.gates:
        gate_angles = [angles[index] for index in gate.weights]
        gate_wires = [wires[index] for index in gate.wires]
        yield _format_gate(gate.name, gate_angles, gate_wires)


def _format_gate(name: str, angles: Sequence[float | str], wires: Iterable[int]) -> str:
    arguments = ""
    if angles:
        arguments = f"({', '.join(map(str, angles))})"
    return f"{_QASM_GATE_NAMES[name]}{arguments} {_format_qubits(wires)};"


def _format_qubits(wires: Iterable[int]) -> str:
    return ", ".join(f"q[{wire}]" for wire in wires)
