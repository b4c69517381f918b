"""The parameter-shift rule, with the shifted circuits as the rows of a batch.

The shifted circuits differ only in their angles. They are PennyLane's circuits in PennyLane's
order, so they draw the same samples. A tape that cannot be batched uses PennyLane's transform.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pennylane as qp
from pennylane.typing import Result, ResultBatch
from pennylane.wires import Wires

from ..._core.arrays import split_range
from ..._core.tensors import detach_to_numpy
from ..._core.types import Measurement, Operator, Tape, TransformResult
from ..._core.workarounds import expand_for_shifts
from ..compile.templates import STANDARD_GATES
from .compatibility import get_row_count

_MAX_BATCH_ENTRIES = 2**22  # The limit on the total size of the parameters of one batched tape.
_SHIFTABLE_GATES = STANDARD_GATES | {qp.Rot, qp.CRot, qp.U2, qp.U3, qp.PauliRot, qp.MultiRZ}
_LINEAR_MEASUREMENTS = (qp.measurements.ExpectationMP, qp.measurements.ProbabilityMP)


class _Shift(NamedTuple):
    """One shifted circuit.

    Attributes:
        trainable_index: The index of the shifted parameter in `tape.trainable_params`.
        gate_index: The index of its gate in `tape.operations`.
        parameter_index: Its index in that gate's parameters.
        coefficient: The weight of the circuit's result in the derivative.
        offset: The angle that is added to the parameter.
    """

    trainable_index: int
    gate_index: int
    parameter_index: int
    coefficient: float
    offset: float


def _shift_in_batches(tape: Tape, **options: Any) -> TransformResult:
    """Return the batched shifts of `tape`, and the function from their results to the Jacobian.

    With any `options`, this is `qp.gradients.param_shift`.
    """
    shifts = None
    if not options:
        shifts = _list_shifts(tape)
    if not shifts:
        return qp.gradients.param_shift.tape_transform(tape, **options)

    coefficients = np.zeros((len(tape.trainable_params), len(shifts)))
    for shift_index, shift in enumerate(shifts):
        coefficients[shift.trainable_index, shift_index] = shift.coefficient
    leading_shape = [len(shifts)]
    if tape.batch_size:
        leading_shape.append(tape.batch_size)

    def compute_derivatives(chunk_results: Sequence[np.ndarray]) -> Result:
        """Return one measurement's derivative with respect to each trainable parameter."""
        values = np.concatenate(chunk_results)
        values = values.reshape(*leading_shape, *values.shape[1:])
        derivatives = tuple(map(np.asarray, np.tensordot(coefficients, values, 1)))
        if len(derivatives) == 1:
            return derivatives[0]
        return derivatives

    def compute_jacobian(results: ResultBatch) -> Result:
        if len(tape.measurements) > 1:
            return tuple(map(compute_derivatives, zip(*results, strict=True)))
        return compute_derivatives(results)

    chunks = split_range(len(shifts), _MAX_BATCH_ENTRIES // _count_parameter_entries(tape))
    with qp.QueuingManager.stop_recording():
        shifted_tapes = [_build_shifted_tape(tape, shifts[chunk]) for chunk in chunks]
    return shifted_tapes, compute_jacobian


shift_in_batches = qp.transform(
    _shift_in_batches, expand_transform=expand_for_shifts, final_transform=True
)
"""The gradient transform that the device substitutes for `qp.gradients.param_shift`."""


def _list_shifts(tape: Tape) -> list[_Shift] | None:
    """Return the shifted circuits of `tape`, or None if they do not form a batch."""
    if not _can_batch_shifts(tape):
        return None
    n_gates = len(tape.operations)
    light_cone = _find_light_cone(tape)
    shifts = []
    for trainable_index, tape_parameter_index in enumerate(tape.trainable_params):
        parameter_info = tape.par_info[tape_parameter_index]
        op = parameter_info["op"]
        gate_index = parameter_info["op_idx"]
        parameter_index = parameter_info["p_idx"]
        if type(op) is qp.GlobalPhase:
            continue
        is_observable = gate_index >= n_gates
        if is_observable or type(op) not in _SHIFTABLE_GATES or op.batch_size:
            return None
        if op.grad_recipe[parameter_index] is not None:
            return None
        if gate_index not in light_cone:
            continue  # The derivative is exactly 0, and needs no circuit.
        frequencies = tuple(op.parameter_frequencies[parameter_index])
        for coefficient, offset in _compute_shift_rule(frequencies):
            shifts.append(_Shift(trainable_index, gate_index, parameter_index, coefficient, offset))
    return shifts


def _can_batch_shifts(tape: Tape) -> bool:
    """Return whether the shots, measurements and operators of `tape` allow batched shifts."""
    if tape.shots.has_partitioned_shots:
        return False
    for measurement in tape.measurements:
        if type(measurement) not in _LINEAR_MEASUREMENTS or measurement.mv is not None:
            return False
    for op in tape.operations:
        if isinstance(op, qp.ops.MidMeasure | qp.Snapshot | qp.Projector):
            return False
    for op in _list_batched_gates(tape):
        # `_build_shifted_tape` rebuilds the gate from `op.data` alone.
        leaves, _ = qp.pytrees.flatten(op)
        if len(leaves) != len(op.data):
            return False
    return True


def _find_light_cone(tape: Tape) -> set[int]:
    """Return the indices of the gates on which some measurement of `tape` depends."""
    cone_wires = set()
    for measurement in tape.measurements:
        cone_wires.update(_get_effective_wires(measurement, tape))
    gate_indices = set()
    for index, op in reversed(list(enumerate(tape.operations))):
        wires = _get_effective_wires(op, tape)
        if not cone_wires.isdisjoint(wires):
            cone_wires.update(wires)
            gate_indices.add(index)
    return gate_indices


def _get_effective_wires(item: Operator | Measurement, tape: Tape) -> Wires:
    """Return the wires of `item`, or all wires of `tape` if it lists none."""
    if item.wires:
        return item.wires
    return tape.wires


def _list_batched_gates(tape: Tape) -> list[Operator]:
    if not tape.batch_size:
        return []
    return [op for op in tape.operations if op.batch_size]


def _count_parameter_entries(tape: Tape) -> int:
    """Estimate how many numbers each shift adds to the parameters of a batched tape."""
    n_trainable_entries = get_row_count(tape) * tape.num_params
    n_data_entries = sum(np.size(detach_to_numpy(op.data[0])) for op in _list_batched_gates(tape))
    return n_trainable_entries + n_data_entries


@lru_cache(maxsize=32)
def _compute_shift_rule(frequencies: tuple[float, ...]) -> list[list[float]]:
    """Return the coefficient and the offset of each term of the rule."""
    return qp.gradients.generate_shift_rule(frequencies).tolist()


def _build_shifted_tape(tape: Tape, shifts: Sequence[_Shift]) -> Tape:
    """Return one batch that runs all rows of `tape` for each of `shifts` in order."""
    operations = list(tape.operations)
    n_rows = get_row_count(tape)
    shifted_angles: dict[int, np.ndarray] = {}  # By gate index, shape `(n_parameters, n_shifts)`.
    for shift_index, shift in enumerate(shifts):
        if shift.gate_index not in shifted_angles:
            angles = [detach_to_numpy(value) for value in operations[shift.gate_index].data]
            shifted_angles[shift.gate_index] = np.outer(angles, np.ones(len(shifts)))
        shifted_angles[shift.gate_index][shift.parameter_index, shift_index] += shift.offset

    for gate_index, op in enumerate(operations):
        if gate_index in shifted_angles:
            parameters = list(np.repeat(shifted_angles[gate_index], n_rows, axis=1))
        elif tape.batch_size and op.batch_size:
            parameters = _tile_batched_parameters(op, len(shifts))
        else:
            continue
        _, structure = qp.pytrees.flatten(op)
        operations[gate_index] = qp.pytrees.unflatten(parameters, structure)
    return Tape(operations, tape.measurements, tape.shots)


def _tile_batched_parameters(op: Operator, n_copies: int) -> list[np.ndarray]:
    """Return the parameters of `op`, with each batched one repeated `n_copies` times."""
    parameters = []
    for value, unbatched_ndim in zip(op.data, op.ndim_params, strict=True):
        array = detach_to_numpy(value)
        if array.ndim > unbatched_ndim:
            array = np.concatenate([array] * n_copies)
        parameters.append(array)
    return parameters
