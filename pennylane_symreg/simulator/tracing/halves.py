"""Split a trace into an encoding and a program on the weights, like a built-in circuit."""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pennylane as qp

from ...circuits.capture.record import compute_exact_key
from ..compile.templates import GateTemplate, NativeGate
from ..device.measurements import AmplitudeReader
from ..device.observables import KernelReader
from ..device.simulation import Simulation
from ..lowering import convert_to_real_if_possible
from ..program import Program, compile_gates
from ..symbolic.graph import get_source_bit
from .arguments import SampleBatch
from .cache import TraceCache
from .execution import Replay
from .trace import ComposedFunction, Trace


class SplitTrace(NamedTuple):
    """A trace in two halves, so that each sample needs to be encoded only once.

    Attributes:
        encoding: The function from the trace's inputs to the encoded states.
        program: The gates after the encoding. Its angles are the entries of the weights.
    """

    encoding: ComposedFunction
    program: Program


class CompiledHalves(NamedTuple):
    """The encoded samples, and the program on the weights that all of them share.

    Attributes:
        states: The encoded samples, of shape `(n_samples, 2**n_wires)`.
        program: The gates after the encoding. Its angles are the entries of the weights.
        diagonals: The diagonal of each output's observable as a column, or None unless all the
            observables are diagonal.
        wires: The wire order.
        is_marked: Whether the circuit has a `cut()` mark, an idle gate or a measurement.
        replay: The replay from which the halves were compiled.
    """

    states: np.ndarray
    program: Program
    diagonals: np.ndarray | None
    wires: tuple[Hashable, ...]
    is_marked: bool
    replay: Replay


def compile_halves(
    trace_cache: TraceCache, X: np.ndarray, weights: np.ndarray, max_amplitudes: int
) -> CompiledHalves | None:
    """Encode the samples with a circuit `(x, weights)`, and compile its remaining gates.

    Args:
        trace_cache: The traces of the circuit.
        X: The samples.
        weights: An example of the flat weights.
        max_amplitudes: The limit on the total size of the states and the diagonals.

    Returns:
        The halves. None if the circuit cannot be traced or split, if it exceeds `max_amplitudes`,
        or if the samples differ in anything but their encoding.
    """
    replay = trace_cache(SampleBatch(X), qp.numpy.array(weights))
    if replay is None:
        return None
    state_size = 2**replay.trace.program.n_wires
    n_outputs = sum(size for size, _ in replay.trace.simulation_function.outputs)
    if (len(X) + n_outputs) * state_size > max_amplitudes:
        return None

    states = np.empty((len(X), state_size), complex)
    ansatz_keys = set()
    for assigned_indices, trace in replay.assignments:
        split = split_trace(trace, weights_index=1)
        if split is None:
            return None
        sample_indices = assigned_indices
        if sample_indices is None:
            sample_indices = np.arange(len(X))
        diagonals = _compute_diagonals(trace)
        inputs = [X[sample_indices].reshape(len(sample_indices), -1), weights[None]]
        outputs, _ = split.encoding.forward(inputs, save_residuals=False)
        states[sample_indices] = outputs[0]
        program = split.program
        wires = tuple(trace.wires)
        ansatz_keys.add((program, wires, trace.is_marked, compute_exact_key(diagonals)))
    if len(ansatz_keys) > 1:
        return None
    return CompiledHalves(
        states=convert_to_real_if_possible(states),
        program=program,
        diagonals=diagonals,
        wires=wires,
        is_marked=trace.is_marked,
        replay=replay,
    )


def split_trace(trace: Trace, weights_index: int) -> SplitTrace | None:
    """Split `trace` before its first trained gate. Its input at `weights_index` is the weights.

    Returns:
        The halves. None unless each trained angle is an entry of the weights, and no sample enters
        after a trained gate.
    """
    weights_bit = get_source_bit(weights_index)
    # The weights must determine neither the control flow nor a prepared state.
    state_masks = trace.formula.source_masks[len(trace.angle_indices) :]
    if any(mask & weights_bit for mask in [*trace.guard_formula.source_masks, *state_masks]):
        return None
    if trace.batch_size > 1 or trace.n_untrained_gates is None:
        return None
    encoding_gates = trace.program.gates[: trace.n_untrained_gates]
    traced_ansatz_gates = trace.program.gates[trace.n_untrained_gates :]
    ansatz_gates = _rebind_angles(traced_ansatz_gates, trace, weights_index)
    if ansatz_gates is None:
        return None
    if ansatz_gates:  # The first gate's predecessor is now in the other program.
        ansatz_gates[0] = ansatz_gates[0]._replace(fuse_with_previous=False)

    n_wires = trace.program.n_wires
    encoding_program = compile_gates(encoding_gates, n_wires)
    simulation = Simulation(encoding_program, trace.angle_indices, [AmplitudeReader(n_wires)])
    return SplitTrace(
        encoding=ComposedFunction(trace, simulation),
        program=compile_gates(tuple(ansatz_gates), n_wires),
    )


def _rebind_angles(
    gates: Sequence[NativeGate], trace: Trace, weights_index: int
) -> list[NativeGate] | None:
    """Make each gate's angle index an index into the weights, and fold in constant angles.

    Args:
        gates: Gates of the program of `trace`.
        trace: The trace that defines their angles.
        weights_index: The index of the weights among the trace's inputs.

    Returns:
        The new gates, or None if an angle is neither constant nor an entry of the weights.
    """
    weights_bit = get_source_bit(weights_index)
    weight_slots = trace.input_slots[weights_index]
    weight_index_by_angle: dict[int | None, int] = {}
    constant_by_angle: dict[int | None, float] = {}
    # `angle_indices` ends before the blocks of prepared states.
    angle_blocks = zip(trace.blocks, trace.angle_indices, trace.formula.source_masks, strict=False)
    for block, angle_indices, source_mask in angle_blocks:
        if not source_mask:
            constants = block.get_example_values()[0]
            constant_by_angle |= zip(angle_indices.tolist(), constants.tolist(), strict=True)
        elif source_mask & weights_bit:
            offsets = block.slots[0] - weight_slots.flat[0]
            if offsets.min() < 0 or offsets.max() >= weight_slots.size:
                return None
            weight_index_by_angle |= zip(angle_indices.tolist(), offsets.tolist(), strict=True)

    new_gates = []
    for gate in gates:
        if gate.angle_index in constant_by_angle:
            template = _build_constant_template(gate.template, constant_by_angle[gate.angle_index])
            new_gates.append(gate._replace(template=template, angle_index=None, shared=False))
        elif gate.angle_index is None or gate.angle_index in weight_index_by_angle:
            weight_index = weight_index_by_angle.get(gate.angle_index)
            new_gates.append(gate._replace(angle_index=weight_index, shared=False))
        else:
            return None
    return new_gates


def _compute_diagonals(trace: Trace) -> np.ndarray | None:
    """Return the diagonal of each output's observable as a column, if all are diagonal."""
    plan = trace.measurement_plan
    reader, *other_readers = plan.readers
    if other_readers or not isinstance(reader, KernelReader) or reader.diagonals is None:
        return None
    return np.column_stack(plan.build_results([reader.diagonals.T], batched=True))


@lru_cache(maxsize=256)
def _build_constant_template(template: GateTemplate, angle: float) -> GateTemplate:
    """Return a template without an angle, whose matrix is that of `template` at `angle`."""
    phase = template.frequency * angle
    matrix = np.tensordot([1, np.cos(phase), np.sin(phase)], template.terms, 1)
    return GateTemplate(matrix[None], controls=template.controls)
