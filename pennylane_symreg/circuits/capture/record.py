"""Record a user's circuit as a list of gates."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import partial, reduce, wraps
from numbers import Number
from threading import RLock
from types import FunctionType
from typing import Any

import pennylane as qp
from pennylane.transforms.core import BoundTransform
from scipy.sparse import issparse

from ..._core.tensors import detach_to_numpy
from ..._core.types import Device, Operator, QuantumFunction, Tape, WireOrder
from ..._core.upstream import enable_jax_support
from ..._core.workarounds import avoid_known_bugs
from ...errors import CutError
from .queue import FastQueue

# PennyLane's other transforms keep the circuit's outputs, and may merge gates across the cut.
_ALTERING_TRANSFORMS = ("insert", "add_noise", "map_wires", "apply_controlled_Q", "monte_carlo")
# None of these changes the penalty, and a barrier would tie all of its wires together.
IDLE_GATES = ("Barrier", "GlobalPhase", "Adjoint(GlobalPhase)", "Identity", "Snapshot", "WireCut")
"""The names of the gates that change no measurement."""
PLAIN_GATES = frozenset(
    {qp.X, qp.Y, qp.Z, qp.H, qp.RX, qp.RY, qp.RZ, qp.Rot, qp.CNOT, qp.CZ, qp.CRX, qp.CRY, qp.CRZ}
)
"""The most common gates, which are fully described by their name, wires and parameters."""


_queue_lock = RLock()
_keeps_marks = ContextVar("keeps_marks", default=False)


def lock_queue[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Wrap `function` in a lock, because all threads share PennyLane's operator queue."""

    @wraps(function)
    def call_with_lock(*args: P.args, **kwargs: P.kwargs) -> T:
        enable_jax_support()
        with _queue_lock:
            return function(*args, **kwargs)

    return call_with_lock


def cut() -> None:
    """Mark where W starts in a circuit: the gates before this call are the encoding.

    Use it where constant gates lie between the encoding and the trained gates, and only some of
    them belong to W. Only the penalty sees the mark, so it changes no result on any device. With
    `per_block=True`, each block may have one.

    Examples:
        >>> import pennylane_symreg as sr
        >>> def circuit(w):
        ...     qp.Hadamard(0), qp.Hadamard(1)
        ...     sr.cut()
        ...     qp.CNOT([0, 1]), qp.RZ(w, 1), qp.CNOT([0, 1])
        >>> sr.symmetry_penalty(circuit, weights={"w": 0.3}, symmetry="XI").blocks(0.3)
        [[CNOT(wires=[0, 1]), RZ(0.3, wires=[1]), CNOT(wires=[0, 1])]]
    """
    if _keeps_marks.get():
        CutMark(wires=[])


class CutMark(qp.operation.Operation):
    """The placeholder operation that `cut` queues in a recording."""

    num_params = 0


def keep_cut_marks() -> AbstractContextManager[object]:
    """Return a context in which `cut` leaves a `CutMark` in the recording."""
    return _keeps_marks.set(True)


def record_operations(qnode: qp.QNode, /, *args: Any, **kwargs: Any) -> list[Operator]:
    """Return the operations of `qnode(*args, **kwargs)`, after the QNode and device transforms."""
    transforms = [*get_altering_transforms(qnode), *get_device_transforms(qnode.device)]
    tape = record_tape(partial(qnode.func, *args, **kwargs), transforms)
    return list(tape.operations)


def get_device_transforms(device: Device) -> list[BoundTransform]:
    """Return the transforms that a user attached to a device, in the order in which they apply."""
    if not hasattr(device, "targs"):
        return []
    last_transform = BoundTransform(device.transform, device.targs, device.tkwargs)
    return [*get_device_transforms(device.original_device), last_transform]


@lock_queue
def record_tape(function: QuantumFunction, transforms: Sequence[BoundTransform] = ()) -> Tape:
    """Call `function` without arguments, and return its tape after applying `transforms`.

    A function that queues nothing may return its gates instead. They are not transformed.
    """
    with FastQueue() as queue:
        result = function()
    if not queue.items():
        if isinstance(result, Operator):
            return Tape([result])
        if isinstance(result, list | tuple):
            return Tape([item for item in result if isinstance(item, Operator)])
    tape = Tape.from_queue(queue)
    if not transforms:
        return tape
    with qp.QueuingManager.stop_recording():
        return reduce(_apply_transform, transforms, tape)


def find_used_wires(
    tapes: Iterable[Tape], device_wires: WireOrder | None = None
) -> tuple[Hashable, ...]:
    """Return the wires that `tapes` use, in the order of `device_wires` if that is given.

    Otherwise they are sorted, or in order of first use if their labels are not comparable.
    """
    instructions = (item for tape in tapes for item in tape if not isinstance(item, qp.Barrier))
    used_wires: dict[Any, None] = {wire: None for item in instructions for wire in item.wires}
    if device_wires is not None:
        missing_wires = [wire for wire in used_wires if wire not in device_wires]
        if missing_wires:
            raise CutError(
                f"The circuit uses wires {missing_wires}, which its device lacks. Add them."
            )
        return tuple(wire for wire in device_wires if wire in used_wires)
    try:
        return tuple(sorted(used_wires))
    except TypeError:
        return tuple(used_wires)


def get_altering_transforms(qnode: qp.QNode) -> list[BoundTransform]:
    """Return the QNode's transforms, up to the last one that may change what it computes."""

    def is_altering(transform: BoundTransform) -> bool:
        function = transform.tape_transform
        if function in (None, avoid_known_bugs.tape_transform):
            return False
        is_builtin = getattr(function, "__module__", "").startswith("pennylane.")
        return not is_builtin or any(name in function.__name__ for name in _ALTERING_TRANSFORMS)

    transforms = list(qnode.compile_pipeline)
    while transforms and not is_altering(transforms[-1]):
        transforms.pop()
    return transforms


def _apply_transform(tape: Tape, transform: BoundTransform) -> Tape:
    """Apply `transform` to `tape`. All the resulting tapes must have the same operations."""
    tapes, _ = transform.tape_transform(tape, *transform.args, **transform.kwargs)
    if len(tapes) == 1:
        return tapes[0]
    if len({compute_exact_key(output_tape.operations) for output_tape in tapes}) != 1:
        raise CutError(
            f"The transform {transform.tape_transform.__name__} turns the circuit into "
            f"{len(tapes)} circuits, so there is no single W. Attach it to the device, or "
            "pass `qnode.func` to leave it out."
        )
    return tapes[0].copy(measurements=tape.measurements)


def is_small_gate(op: Operator) -> bool:
    """Return whether `op` is one gate on one or two wires, and not a template or a matrix."""
    is_composite = isinstance(op, qp.ops.CompositeOp | qp.ops.Exp)
    if is_composite or any(getattr(op, "ndim_params", [1])):
        # Of the gates with array parameters, only a single-wire unitary counts as small.
        return op.name == "QubitUnitary" and len(op.wires) == 1
    return len(op.wires) <= 2


def extract_gates(operations: Sequence[Operator]) -> list[Operator]:
    """Return the operations with mid-circuit measurements deferred and idle ones dropped."""
    gates = [
        op for op in operations if op.name not in IDLE_GATES and (op.wires or type(op) is CutMark)
    ]
    if not any(hasattr(op, "postselect") or isinstance(op, qp.Projector) for op in gates):
        return gates
    _check_measurements_are_deferrable(gates)
    with qp.QueuingManager.stop_recording():
        (tape,), _ = qp.defer_measurements(Tape(gates))
    return list(tape.operations)


def _check_measurements_are_deferrable(gates: Sequence[Operator]) -> None:
    measured_wires: set[Hashable] = set()
    for gate in gates:
        if isinstance(gate, qp.Projector) or getattr(gate, "postselect", None) is not None:
            raise CutError(
                f"{describe_gate(gate)} post-selects, so there is no single unitary W. "
                "Return `qp.probs` and post-select outside the circuit."
            )
        if getattr(gate, "reset", False):
            raise CutError(
                f"{describe_gate(gate)} resets its wire, so there is no single unitary W. "
                "Use a fresh wire instead."
            )
        if not measured_wires.isdisjoint(gate.wires):
            raise CutError(
                f"{describe_gate(gate)} reuses a measured wire, so there is no single unitary W. "
                "Copy the wire to a fresh one with a CNOT, and measure that."
            )
        if hasattr(gate, "postselect"):
            measured_wires.update(gate.wires)


def describe_gate(gate: Operator) -> str:
    """Return the name and wires of `gate`, omitting its parameters, which are probe values."""
    return f"{gate.name} on wires {gate.wires.tolist()}"


def compute_structure_key(gates: Iterable[Operator]) -> Hashable:
    """Return a key for the names and wires of `gates`, ignoring their parameters."""
    return tuple((gate.name, gate.wires.labels) for gate in gates)


def get_parameters(op: Operator) -> Sequence[Any]:
    """Return all numeric parameters of `op`. `op.data` omits a Hamiltonian's coefficients."""
    if type(op) in PLAIN_GATES:
        return op.data
    leaves, _ = qp.pytrees.flatten(op)
    parameters = []
    for leaf in leaves:
        if issparse(leaf):
            parameters.append(leaf.toarray())
        elif hasattr(leaf, "shape") or isinstance(leaf, Number):
            parameters.append(leaf)
    return parameters


def compute_exact_key(value: Any) -> Hashable:
    """Return a key that is equal exactly for equal gates. Parameters must be concrete.

    PennyLane's operator hash rounds parameters, and skips the middle of a long array.
    """
    if isinstance(value, float):
        return repr(float(value))
    if isinstance(value, Operator):
        if type(value) in PLAIN_GATES:
            return value.name, value.wires.labels, compute_exact_key(value.data)
        return compute_exact_key(qp.pytrees.flatten(value))
    if isinstance(value, qp.pytrees.PyTreeStructure):
        return value.type_, compute_exact_key(value.metadata), compute_exact_key(value.children)
    if isinstance(value, tuple | list):
        return tuple(map(compute_exact_key, value))
    if hasattr(value, "ndim"):
        if issparse(value):
            array = value.toarray()
        else:
            array = detach_to_numpy(value)
        return array.shape, array.dtype.str, array.tobytes()
    if isinstance(value, dict):
        return compute_exact_key(list(value.items()))
    # A template may hold a function that the circuit defines anew on each call.
    if isinstance(value, partial):
        return compute_exact_key((value.func, value.args, value.keywords))
    if isinstance(value, FunctionType):
        return value.__code__, compute_exact_key(_get_closure_data(value))
    if isinstance(value, Hashable):
        return value
    return repr(value)


def _get_closure_data(function: FunctionType) -> list[object]:
    """Return the non-callable values in the closure of `function`."""
    if function.__closure__ is None:
        return []
    values = [cell.cell_contents for cell in function.__closure__]
    return [value for value in values if not callable(value)]
