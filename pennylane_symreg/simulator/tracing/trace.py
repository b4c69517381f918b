"""One recording of a circuit: its program, and its angles as a formula of the arguments.

A *block* is a two-axis array of parameters that the simulator takes: either angles that depend on
the same inputs, or a prepared state. It has several rows if the circuit itself uses PennyLane's
parameter broadcasting.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pennylane as qp
from pennylane.operation import StatePrepBase

from ..._core.types import Operator, Tape
from ..autodiff.function import Arrays, RowFunction
from ..compile.fusion import mark_repeated_units
from ..compile.templates import NativeGate
from ..device.compatibility import compute_single_precision_mask
from ..device.measurements import MeasurementPlan
from ..device.simulation import Simulation, gather_parameters
from ..lowering import LoweredCircuit, lower_operations
from ..program import compile_gates
from ..symbolic import Formula, Graph, TracedArray, lift_value
from ..symbolic.formula import build_batch_mask
from ..symbolic.graph import build_source_mask
from .description import is_symbolic
from .source import Recording
from .validation import Validator


class Trace:
    """A compiled circuit, valid for all arguments of one key that pass its guards.

    Args:
        graph: The arithmetic of the symbolic run.
        validator: The validator that holds the recording of that run.
        plain_tape: The tape of a run on plain numbers, which determines the results' precision.

    Attributes:
        validator: Checks whether the circuit's code would still record this trace.
        program: The gates. Those that take the same number share an angle.
        n_untrained_gates: How many gates precede the first operator with a trained input, or None
            if a state is prepared from there on.
        blocks: The blocks of angles, followed by any prepared states.
        angle_indices: For each block of angles, the program's angle index of each column.
        input_slots: The slots of each input.
        formula: The function from the inputs to `blocks`.
        source_mask: The source mask of the inputs that any block depends on.
        guard_formula: The function from the inputs to the numbers that determined the control flow.
        may_be_singular: Whether a trained input reaches a function that is not differentiable
            everywhere.
        is_broadcast: Whether the circuit uses parameter broadcasting.
        batch_size: The length of that broadcast axis, or 1.
        is_single_precision: For each measurement, whether its result is in single precision.
    """

    def __init__(self, graph: Graph, validator: Validator, plain_tape: Tape) -> None:
        recording = validator.recording
        self.validator = validator
        self.measurements = recording.tape.measurements
        self.wires = recording.wires
        self.structure = recording.structure
        self.is_marked = recording.is_marked
        self.input_slots = graph.input_slots
        self._trained_mask = graph.trained_mask

        lowered, self.n_untrained_gates = _lower_recording(recording, graph)
        parameters, angle_indices, self.is_broadcast = gather_parameters(lowered)
        blocks = [lift_value(array, graph) for array in parameters]
        angle_blocks = blocks[: len(angle_indices)]
        state_blocks = blocks[len(angle_indices) :]
        if any(block.kind == "c" for block in angle_blocks):
            graph.refuse("an angle is complex")
        angle_blocks, self.angle_indices, new_index_by_old = _deduplicate_angles(
            angle_blocks, angle_indices, graph
        )
        gates = [
            gate._replace(angle_index=new_index_by_old.get(gate.angle_index))
            for gate in lowered.program.gates
        ]
        self.program = compile_gates(mark_repeated_units(gates), len(self.wires))

        self.blocks = [*angle_blocks, *state_blocks]
        self.batch_size = max(block.shape[0] for block in self.blocks)
        self._needs_conversion = self.batch_size != 1 or self.blocks[-1].kind == "c"
        self.formula = Formula(graph, [block.real_slots for block in self.blocks])
        self.source_mask = 0
        for block_mask in self.formula.source_masks:
            self.source_mask |= block_mask
        self._singular_groups = self.formula.find_singular_groups(graph.trained_mask)
        self.may_be_singular = bool(self._singular_groups)

        guard_slots = _collect_guard_slots(graph)
        self.guard_formula = Formula(graph, [guard_slots])
        self._guard_values = graph.values[guard_slots]
        self.is_single_precision = compute_single_precision_mask(
            plain_tape, recording.rounds_moments
        )
        if graph.refusal_reason:
            graph.refuse(graph.refusal_reason)

    @property
    def has_guards(self) -> bool:
        """Whether the circuit's control flow depended on the values of its inputs."""
        return bool(len(self._guard_values))

    def evaluate_guards(self, inputs: Arrays) -> np.ndarray:
        """Return whether each row of `inputs` passes the guards.

        The result has a single entry if no guard depends on a batch.
        """
        (values,) = self.guard_formula(convert_to_floats(inputs))
        return np.asarray((values == self._guard_values).all(axis=1))

    def is_singular(self, inputs: Arrays) -> bool:
        """Return whether an angle has no derivative for some row of `inputs`."""
        return self.formula.is_singular(convert_to_floats(inputs), self._singular_groups)

    @cached_property
    def measurement_plan(self) -> MeasurementPlan:
        """The plan that evaluates the measurements on the final state."""
        index_by_wire = {wire: index for index, wire in enumerate(self.wires)}
        return MeasurementPlan(self.measurements, index_by_wire)

    @cached_property
    def simulation_function(self) -> ComposedFunction:
        """The function from the inputs to the raw values of the measurement plan."""
        state_masks = self.formula.source_masks[len(self.angle_indices) :]
        trains_states = any(mask & self._trained_mask for mask in state_masks)
        simulation = Simulation(
            self.program,
            self.angle_indices,
            self.measurement_plan.readers,
            trains_states=trains_states,
        )
        return ComposedFunction(self, simulation)

    def compute_blocks(self, inputs: Arrays, row_count: int) -> list[np.ndarray]:
        """Return the values of the blocks for real `inputs` of `row_count` samples.

        Each has either one shared row, or `batch_size` consecutive rows for each sample.
        """
        if not self._needs_conversion:
            return self.formula(inputs)
        arrays = []
        for block, values in zip(self.blocks, self.formula(inputs), strict=True):
            if block.kind == "c":
                values = np.ascontiguousarray(values).view(complex)
            if self.batch_size > 1 and len(values) * block.shape[0] > 1:
                values = values.reshape(len(values), *block.shape)
                if values.shape[:2] != (row_count, self.batch_size):
                    values = np.broadcast_to(values, (row_count, self.batch_size, block.shape[1]))
                values = values.reshape(-1, block.shape[1])
            arrays.append(values)
        return arrays


class ComposedFunction:
    """A `RowFunction` of a circuit's inputs: the formula of a trace, followed by another function.

    Args:
        trace: The trace, whose formula maps the inputs to the blocks.
        block_function: A `RowFunction` of those blocks.
    """

    def __init__(self, trace: Trace, block_function: RowFunction) -> None:
        self._trace = trace
        self._block_function = block_function
        self.outputs: Sequence[tuple[int, type]] = [
            (trace.batch_size * column_count, dtype)
            for column_count, dtype in block_function.outputs
        ]

    def forward(self, inputs: Arrays, save_residuals: bool) -> tuple[list[np.ndarray], Any]:
        """Return the outputs for `inputs` and, if `save_residuals`, what `backward` reuses."""
        row_count = max(map(len, inputs), default=1)
        # The caller may overwrite its arrays before the backward pass.
        real_inputs = convert_to_floats(inputs, force_copy=save_residuals)
        blocks = self._compute_blocks(real_inputs, row_count)
        outputs, inner_residuals = self._block_function.forward(blocks, save_residuals)
        residuals = None
        if save_residuals:
            residuals = (real_inputs, blocks, inner_residuals)
        return [output.reshape(row_count, -1) for output in outputs], residuals

    def backward(
        self, inputs: Arrays, cotangents: Arrays, argnums: Sequence[int], residuals: Any = None
    ) -> list[np.ndarray]:
        """Compute the vector-Jacobian product.

        Args:
            inputs: The inputs at which to differentiate.
            cotangents: The cotangent of each output.
            argnums: The indices of the inputs to differentiate.
            residuals: What `forward` saved, or None to recompute it.

        Returns:
            The gradient of each input in `argnums`.
        """
        trace = self._trace
        if residuals is None:
            real_inputs = convert_to_floats(inputs)
            blocks = None
            inner_residuals = None
        else:
            real_inputs, blocks, inner_residuals = residuals
        row_count = len(cotangents[0])
        argnum_mask = build_source_mask(argnums)
        block_argnums = [
            index for index, mask in enumerate(trace.formula.source_masks) if mask & argnum_mask
        ]

        block_cotangents = {}
        if block_argnums:
            simulated_row_count = row_count * trace.batch_size
            cotangents = [cotangent.reshape(simulated_row_count, -1) for cotangent in cotangents]
            if blocks is None:
                blocks = self._compute_blocks(real_inputs, row_count)
            block_gradients = self._block_function.backward(
                blocks, cotangents, block_argnums, inner_residuals
            )
            for index, gradient in zip(block_argnums, block_gradients, strict=True):
                if len(gradient) > 1:
                    gradient = self._sum_broadcast_rows(index, gradient, inputs)
                block_cotangents[index] = np.ascontiguousarray(gradient).view(float)

        gradients = trace.formula.backward(real_inputs, block_cotangents, argnums)
        for position, input_index in enumerate(argnums):
            if inputs[input_index].dtype.kind == "c":
                gradients[position] = gradients[position].view(complex)
        return gradients

    def _sum_broadcast_rows(
        self, block_index: int, gradient: np.ndarray, inputs: Arrays
    ) -> np.ndarray:
        """Sum the `gradient` of a block over the rows that `_compute_blocks` only repeated."""
        trace = self._trace
        gradient = gradient.reshape(-1, trace.batch_size, gradient.shape[1])
        if trace.blocks[block_index].shape[0] < trace.batch_size:
            gradient = gradient.sum(axis=1, keepdims=True)
        if not trace.formula.source_masks[block_index] & build_batch_mask(inputs):
            gradient = gradient.sum(axis=0, keepdims=True)
        return gradient.reshape(len(gradient), -1)

    def _compute_blocks(self, real_inputs: Arrays, row_count: int) -> list[np.ndarray]:
        blocks = self._trace.compute_blocks(real_inputs, row_count)
        simulated_row_count = row_count * self._trace.batch_size
        if simulated_row_count > 1 and max(map(len, blocks)) < simulated_row_count:
            # No gate depends on the samples, but each sample still needs an output row.
            blocks[0] = np.broadcast_to(blocks[0], (simulated_row_count, blocks[0].shape[1]))
        return blocks


def convert_to_floats(inputs: Arrays, *, force_copy: bool = False) -> list[np.ndarray]:
    """Convert `inputs` to double precision, with two columns for each complex number.

    Without `force_copy`, an array that needs no conversion is returned as it is.
    """
    convert_real: Callable[..., np.ndarray] = np.asarray
    if force_copy:
        convert_real = np.array
    return [
        np.array(array, complex, order="C").view(float)
        if array.dtype.kind == "c"
        else convert_real(array, float)
        for array in inputs
    ]


def _lower_recording(recording: Recording, graph: Graph) -> tuple[LoweredCircuit, int | None]:
    """Lower the operators of `recording`, with those that `graph` does not train moved first.

    Returns:
        The lowered circuit, and its `Trace.n_untrained_gates`.
    """
    # A gate that a decomposition drops at an angle of 0 still has a gradient.
    graph.unguardable_mask = graph.trained_mask
    encoding, ansatz = _split_off_encoding(recording.tape.operations, graph)
    operations = [*encoding, *ansatz]
    wires = recording.wires
    lowered = lower_operations(operations, wires, may_prepare=recording.may_prepare)
    # Lowering the encoding separately shows where the ansatz starts.
    lowered_encoding = lower_operations(encoding, wires, may_prepare=recording.may_prepare)
    encoding_gates = lowered_encoding.program.gates

    is_random = any(operation.hyperparameters.get("seed", 0) is None for operation in operations)
    untrained_gate_count = None
    if not any(isinstance(operation, StatePrepBase) for operation in ansatz):
        untrained_gate_count = len(encoding_gates)
        leading_gates = lowered.program.gates[:untrained_gate_count]
        is_random |= _describe_gates(leading_gates) != _describe_gates(encoding_gates)
    if is_random:
        graph.refuse("a template draws its gates at random")
    graph.unguardable_mask = 0
    return lowered, untrained_gate_count


def _split_off_encoding(
    operations: Sequence[Operator], graph: Graph
) -> tuple[list[Operator], list[Operator]]:
    """Split `operations` into the encoding and the ansatz.

    An operator belongs to the encoding if it has no trained input of `graph`, and follows no
    operator of the ansatz on its wires.
    """
    encoding: list[Operator] = []
    ansatz: list[Operator] = []
    ansatz_wires: set[object] = set()
    for operation in operations:
        is_trained = _has_trained_parameter(operation, graph)
        if isinstance(operation, StatePrepBase) and (is_trained or ansatz):
            return [], list(operations)  # Reordering would change which state it acts on.
        if is_trained or not ansatz_wires.isdisjoint(operation.wires):
            ansatz_wires.update(operation.wires)
            ansatz.append(operation)
        else:
            encoding.append(operation)
    return encoding, ansatz


def _has_trained_parameter(operation: Operator, graph: Graph) -> bool:
    if not operation.data:
        return False
    parameters, _ = qp.pytrees.flatten(operation)
    for parameter in filter(is_symbolic, parameters):
        slots = lift_value(parameter, graph).real_slots
        if graph.get_source_mask(slots) & graph.trained_mask:
            return True
    return False


def _describe_gates(gates: Sequence[NativeGate]) -> list[object]:
    return [(gate.template, gate.wires) for gate in gates]


def _collect_guard_slots(graph: Graph) -> np.ndarray:
    """Return the distinct guarded slots that depend on an input."""
    slots = np.unique(np.concatenate([[0], *graph.guards.values()]))
    return slots[graph.source_masks[slots] != 0]


def _deduplicate_angles(
    blocks: Sequence[TracedArray], angle_indices: Arrays, graph: Graph
) -> tuple[list[TracedArray], list[np.ndarray], dict[int | None, int]]:
    """Give each distinct number one angle, and regroup the angles into blocks by their inputs.

    Args:
        blocks: The blocks of angles.
        angle_indices: For each block, the angle index of each column.
        graph: The graph of the blocks.

    Returns:
        The new blocks, their angle indices, and a map from each old angle index to its new one.
    """
    # Each group becomes a block. It maps the slots of a column to the old angles that equal it.
    groups: dict[tuple[int, int], dict[tuple[int, ...], list[int]]] = {}
    for block, indices in zip(blocks, angle_indices, strict=True):
        for column, old_index in zip(block.slots.T, indices.tolist(), strict=True):
            group_key = graph.get_source_mask(column), len(column)
            group = groups.setdefault(group_key, {})
            group.setdefault(tuple(column.tolist()), []).append(old_index)
    if not groups:
        return [TracedArray(graph, np.empty((1, 0), int))], [np.empty(0, int)], {}

    new_blocks = []
    new_angle_indices = []
    new_index_by_old: dict[int | None, int] = {}
    angle_count = 0
    for group in groups.values():
        new_blocks.append(TracedArray(graph, np.array(list(group)).T))
        new_angle_indices.append(np.arange(angle_count, angle_count + len(group)))
        for old_indices in group.values():
            new_index_by_old |= dict.fromkeys(old_indices, angle_count)
            angle_count += 1
    return new_blocks, new_angle_indices, new_index_by_old
