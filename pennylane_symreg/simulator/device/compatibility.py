"""Match the built-in devices in visible gates, result precision and range of circuits.

A transform on a device, such as `qp.add_noise`, and `qp.specs(level="device")` must see the gates
that `default.qubit` would run. Decomposing takes longer than the simulation, so it is deferred
until the operations are read.
"""

import sys
from collections.abc import Iterable, Sequence
from functools import cached_property
from operator import itemgetter
from typing import Any

import pennylane as qp
from pennylane.devices import ExecutionConfig
from pennylane.devices.default_qubit import stopping_condition
from pennylane.measurements import Shots
from pennylane.typing import Result, ResultBatch

from ..._core.types import Measurement, Operator, Tape, Tensor, TransformResult
from ..._core.validation import check_memory_limit
from ..._core.workarounds import avoid_known_bugs, check_gradient, renormalize_state

_MOMENT_MEASUREMENTS = (qp.measurements.ExpectationMP, qp.measurements.VarianceMP)
# A look-up in this set is a fast path for `_is_elementary_gate`.
_COMMON_GATES = frozenset(
    {qp.RX, qp.RY, qp.RZ, qp.Rot, qp.CNOT, qp.CZ, qp.CRX, qp.CRY, qp.CRZ, qp.X}
)


class LazilyDecomposedTape(Tape):
    """A tape whose operations are decomposed on first access.

    Attributes:
        original: The tape before decomposition, which the device simulates.
    """

    def __init__(
        self,
        ops: Iterable[Operator] = (),
        measurements: Iterable[Measurement] = (),
        shots: Shots | None = None,
        trainable_params: Sequence[int] | None = None,
    ) -> None:
        original = Tape(ops, measurements, shots)
        self.original = original
        super().__init__(
            original.operations, original.measurements, original.shots, trainable_params
        )

    @cached_property
    def operations(self) -> list[Operator]:
        """The gates that `default.qubit` would run."""
        n_initial_states = min(1, self.original.num_preps)
        for op in self.original.operations[n_initial_states:]:
            check_gradient(op)
        with qp.QueuingManager.stop_recording():
            tape = Tape(map(renormalize_state, self.original.operations))
            (tape,), _ = qp.devices.preprocess.decompose(tape, _is_elementary_gate)
        return list(tape.operations)

    def copy(self, copy_operations: bool = False, **update: Any) -> Tape:
        """Return an ordinary decomposed tape. `copy_operations` and `update` are as for `Tape`."""
        decomposed_tape = Tape(self.operations, self.measurements, self.shots)
        return decomposed_tape.copy(copy_operations=copy_operations, **update)


@qp.transform
def decompose_lazily(tape: Tape) -> TransformResult:
    """Decompose the templates of `tape`, at no cost until its operations are read."""
    if all(type(op) in _COMMON_GATES or _is_elementary_gate(op) for op in tape.operations):
        return (tape,), itemgetter(0)
    return (LazilyDecomposedTape(tape.operations, tape.measurements, tape.shots),), itemgetter(0)


def get_original_tape(tape: Tape) -> Tape:
    """Undo `decompose_lazily`."""
    if isinstance(tape, LazilyDecomposedTape):
        return tape.original
    return tape


def _is_elementary_gate(op: Operator) -> bool:
    return bool(stopping_condition(op) or not op.has_decomposition)


def compute_single_precision_mask(tape: Tape, rounds_moments: bool = True) -> list[bool]:
    """Find the exact results that a built-in device returns in single precision.

    This requires that no PyTorch parameter has double precision. Lightning then rounds expectation
    values and variances, and `default.qubit` rounds every result if the initial state is a tensor.

    Args:
        tape: The circuit.
        rounds_moments: Whether to round expectation values and variances, as Lightning does.

    Returns:
        One flag per measurement, or an empty list if no result is rounded.
    """
    torch = sys.modules.get("torch")
    if torch is None or tape.shots:
        return []
    tensors = [value for op in tape.operations for value in op.data if torch.is_tensor(value)]
    tensors = [tensor for tensor in tensors if tensor.is_floating_point() or tensor.is_complex()]
    if not tensors or any(tensor.dtype.to_real() == torch.double for tensor in tensors):
        return []
    first_op = tape.operations[0]
    if isinstance(first_op, qp.StatePrep) and torch.is_tensor(first_op.data[0]):
        return [True] * len(tape.measurements)
    return [
        rounds_moments and isinstance(measurement, _MOMENT_MEASUREMENTS)
        for measurement in tape.measurements
    ]


def cast_to_single_precision(results: list[Tensor], mask: Sequence[bool]) -> list[Tensor]:
    """Cast the PyTorch `results` that `mask`, from `compute_single_precision_mask`, selects."""
    torch = sys.modules.get("torch")
    if torch is None or not mask or not all(map(torch.is_tensor, results)):
        return results
    cast_results = []
    for result, is_selected in zip(results, mask, strict=True):
        if not is_selected:
            cast_results.append(result)
        elif result.is_complex():
            cast_results.append(result.to(torch.cfloat))
        else:
            cast_results.append(result.to(torch.float))
    return cast_results


def match_precision(tape: Tape, results: Result) -> Result:
    """Cast the `results` of `tape` to the precision that a built-in device returns."""
    mask = compute_single_precision_mask(tape)
    if isinstance(results, tuple):
        return tuple(cast_to_single_precision(list(results), mask))
    return cast_to_single_precision([results], mask)[0]


def run_on_default_qubit(tapes: Sequence[Tape], config: ExecutionConfig, seed: Any) -> ResultBatch:
    """Run tapes that the kernels or the adjoint method do not support.

    Args:
        tapes: The circuits.
        config: The execution configuration of the calling device.
        seed: A NumPy generator or a JAX key, for the shots.

    Returns:
        The result of each tape, in the framework of its parameters.
    """
    for tape in tapes:
        check_pure_state(tape)
        n_rows = get_row_count(tape)
        n_wires = len(tape.wires)
        check_memory_limit(
            (4 * 16 * n_rows) << n_wires,
            f"Simulating {n_rows} rows on {n_wires} wires on default.qubit",
            "Use a smaller batch.",
        )
    device = qp.device("default.qubit", seed=seed)
    config = device.setup_execution_config(config, tapes[0])
    workarounds = qp.CompilePipeline(avoid_known_bugs(device_name=device.name))
    pipeline = workarounds + device.preprocess_transforms(config)
    tapes, combine = pipeline(tapes)
    return combine(device.execute(tapes, config))


def get_row_count(tape: Tape) -> int:
    """Return the batch size of `tape`, or 1 if it has no batch."""
    if tape.batch_size:
        return tape.batch_size
    return 1


def check_pure_state(tape: Tape) -> None:
    """Raise `DeviceError` if `tape` contains a noise channel or prepares a mixed state."""
    for op in tape.operations:
        if isinstance(op, qp.operation.Channel | qp.QubitDensityMatrix):
            raise qp.exceptions.DeviceError(
                f"Operator {op.name} is not supported on symreg.qubit, which simulates pure "
                "states. Use `default.mixed`."
            )
