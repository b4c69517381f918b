"""Verify that a circuit written for one sample can be called with a batch.

Many such circuits accept a batch, with the samples on the first axis (templates) or on the last
(`x[i]`). That is far faster, but may silently compute something else. So a batch is accepted only
if the circuit never branches on it, and its gates match single calls on the most extreme samples.
"""

import inspect
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
import pennylane as qp
from numpy.typing import ArrayLike

from ..._core.arrays import split_by_memory
from ..._core.samples import widen_dtype
from ..._core.tensors import Symbolic, detach_to_numpy
from ..._core.types import Arguments, Columns, Operator, Tape, Tensor
from ..._core.workarounds import split_batch
from .record import PLAIN_GATES, get_parameters

N_VERIFIED_SAMPLES = 6
"""The number of samples of a batch that are compared with single calls."""

_MAX_EXTREME_SAMPLES = 24
_LIBRARY_PACKAGES = ("numpy", "pennylane", "autoray", "autograd", "scipy", "torch")
# These reduce a whole batch to one Python value, on which the circuit could branch.
_GUARDED_METHODS = (
    "__bool__",
    "__contains__",
    "__float__",
    "__index__",
    "__int__",
    "item",
    "tolist",
)
_GUARDED_FUNCTIONS = {*_GUARDED_METHODS, "allclose", "array_equal", "array_equiv", "equal"}
_GUARDED_NUMPY_FUNCTIONS = {*_GUARDED_FUNCTIONS, "count_nonzero"}


class Batch(NamedTuple):
    """The tape of a batch, and the axis of the data arguments that indexes the samples."""

    axis: int
    tape: Tape


def record_verified_batch(
    columns: Columns,
    *,
    record_sample: Callable[[Arguments], Tape],
    record_batch: Callable[[Arguments], Tape],
) -> Batch | None:
    """Record all samples at once, or return None if that would change the circuit's meaning.

    Args:
        columns: The samples of each data argument.
        record_sample: Returns the circuit's tape for the data arguments of one sample.
        record_batch: Returns its tape for data arguments that it passes on unchanged.
    """
    sample_count = count_samples(columns)
    extreme_indices = find_extreme_indices(columns)[: N_VERIFIED_SAMPLES - 1]
    sample_tapes = {}
    for index in dict.fromkeys([*extreme_indices, sample_count - 1]):
        sample_tapes[index] = record_sample({name: X[index] for name, X in columns.items()})
    if any(map(is_postselected, sample_tapes.values())):
        return None
    for axis in (0, -1):
        guarded_data = {
            name: np.moveaxis(X.copy(), 0, axis).view(_GuardedArray) for name, X in columns.items()
        }
        try:
            with warnings.catch_warnings(action="ignore"):
                tape = record_batch(guarded_data)
            if tape.batch_size == sample_count and _matches_sample_tapes(tape, sample_tapes):
                return Batch(axis, tape)
        except Exception:  # Code written for one sample may raise any exception on a batch.
            continue
    return None


def is_postselected(tape: Tape) -> bool:
    """Return whether `tape` post-selects, which PennyLane cannot do per sample of a batch."""
    return any(getattr(op, "postselect", None) is not None for op in tape.operations)


def squeeze_batch_axis(tape: Tape) -> Tape:
    """Remove the batch axis of length 1 that results from `x[:, 0]` or a single feature."""
    candidates = [op for op in tape.operations if _may_be_batched(op)]
    if not any(op.batch_size == 1 for op in candidates) or tape.batch_size != 1:
        return tape
    with qp.QueuingManager.stop_recording():
        sample_tapes, _ = split_batch(tape)
    return sample_tapes[0]


def _may_be_batched(op: Operator) -> bool:
    """Return False for a plain gate with scalar parameters, without the slow `op.batch_size`."""
    return type(op) not in PLAIN_GATES or any(getattr(value, "ndim", 0) for value in op.data)


def count_samples(columns: Columns) -> int:
    """Return the number of samples in `columns`."""
    return len(next(iter(columns.values())))


def select_samples(columns: Columns, indices: slice | np.ndarray | list[int]) -> Columns:
    """Copy the samples of `columns` at `indices`, widened so small integers cannot overflow."""
    return {name: X[indices].astype(widen_dtype(X.dtype)) for name, X in columns.items()}


def get_sample(columns: Columns, index: int) -> dict[str, Any]:
    """Return sample `index` of `columns` as the encoding's arguments.

    The result is a copy, so the encoding may modify it.
    """
    return {name: values[0] for name, values in select_samples(columns, [index]).items()}


def find_extreme_indices(columns: Columns) -> list[int]:
    """Return index 0, then those of the extreme samples, the likeliest to take another branch."""
    indices = [0]
    for samples in columns.values():
        X = samples.reshape(len(samples), -1).real
        squared_norms = [np.einsum("ij,ij->i", X[chunk], X[chunk]) for chunk in split_by_memory(X)]
        statistics = [X.sum(1), np.concatenate(squared_norms), X.min(1), X.max(1)]
        features = X.T[:_MAX_EXTREME_SAMPLES]
        for values in (*statistics, *features):
            indices += [int(values.argmin()), int(values.argmax())]
    return list(dict.fromkeys(indices))[:_MAX_EXTREME_SAMPLES]


def _matches_sample_tapes(batch_tape: Tape, sample_tapes: Mapping[int, Tape]) -> bool:
    """Return whether `batch_tape` matches `sample_tapes`, which are keyed by sample index."""
    for tape in sample_tapes.values():
        if len(tape.operations) != len(batch_tape.operations):
            return False
        if len(tape.measurements) != len(batch_tape.measurements):
            return False
        if not all(map(qp.equal, tape.measurements, batch_tape.measurements, strict=True)):
            return False
    sample_indices = list(sample_tapes)
    for gate_index, batch_gate in enumerate(batch_tape.operations):
        sample_gates = [tape.operations[gate_index] for tape in sample_tapes.values()]
        if not _matches_sample_gates(batch_gate, sample_gates, sample_indices):
            return False
    return True


def _matches_sample_gates(
    batch_gate: Operator, sample_gates: Sequence[Operator], sample_indices: list[int]
) -> bool:
    """Return whether a gate has the same name, wires and parameters in a batch and in single calls.

    Args:
        batch_gate: The gate in the tape of the batch.
        sample_gates: The corresponding gate in the tape of each verified sample.
        sample_indices: The indices of those samples in the batch.
    """
    if any(gate.name != batch_gate.name or gate.wires != batch_gate.wires for gate in sample_gates):
        return False
    batch_parameters = get_parameters(batch_gate)
    sample_parameters = map(get_parameters, sample_gates)
    for batch_value, *sample_values in zip(batch_parameters, *sample_parameters, strict=True):
        actual = detach_to_numpy(batch_value)
        expected = np.array([detach_to_numpy(value) for value in sample_values])
        if batch_gate.batch_size and actual.ndim == expected.ndim:
            actual = actual[sample_indices]
        else:
            actual = actual[None]
        if actual.shape[1:] != expected.shape[1:]:
            return False
        if (actual == expected).all():
            continue
        # A matrix product may round differently for a batch.
        tolerance = 1e-13
        if actual.dtype in (np.float32, np.complex64):
            tolerance = 1e-5
        if not np.allclose(actual, expected, rtol=tolerance, atol=tolerance):
            return False
    return True


def _check_caller_is_not_user_code() -> None:
    """Raise if the nearest caller outside this module and the libraries is the user's code."""
    frame: Any = inspect.currentframe()
    while frame.f_globals is globals() or _get_package_name(frame) in _LIBRARY_PACKAGES:
        if frame.f_code.co_name == "__init__":  # Operators validate their parameters.
            return
        frame = frame.f_back
    if _get_package_name(frame) != __name__.partition(".")[0]:
        raise ValueError("The circuit branches on its data.")


def _get_package_name(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def _create_guarded_method(name: str) -> Callable[..., Any]:
    def call_guarded_method(self: np.ndarray, *args: Any) -> Any:
        _check_caller_is_not_user_code()
        return getattr(np.asarray(self), name)(*args)

    return call_guarded_method


class _GuardedArray(np.ndarray):
    """A batch that raises if the user's code branches on it: all samples would take one branch."""

    def __array_function__(self, function: Callable[..., Any], *protocol_args: Any) -> Any:
        if function.__name__ in _GUARDED_NUMPY_FUNCTIONS:
            _check_caller_is_not_user_code()
        result = super().__array_function__(function, *protocol_args)
        if isinstance(result, np.ndarray | np.inexact | np.bool_):
            return np.asarray(result).view(_GuardedArray)
        return result


for _method_name in _GUARDED_METHODS:
    setattr(_GuardedArray, _method_name, _create_guarded_method(_method_name))


def convert_to_tensor(values: ArrayLike, example: Tensor) -> Any:
    """Return `values` as a PyTorch tensor like `example`. A guarded batch stays guarded."""
    if isinstance(values, Symbolic):
        return values.convert_to_tensor(detach_to_numpy(example.new_empty(0)).dtype)
    tensor = example.new_tensor(np.array(values))
    if isinstance(values, _GuardedArray):
        return tensor.as_subclass(_create_guarded_tensor_class())
    return tensor


@cache
def _create_guarded_tensor_class() -> type:
    """Create the PyTorch counterpart of `_GuardedArray`. PyTorch must already be imported."""
    tensor_class = sys.modules["torch"].Tensor

    def dispatch_function(cls: type, function: Callable[..., Any], *protocol_args: Any) -> Any:
        if getattr(function, "__name__", "") in _GUARDED_FUNCTIONS:
            _check_caller_is_not_user_code()
        return tensor_class.__torch_function__.__func__(cls, function, *protocol_args)

    # PennyLane identifies a tensor's framework by the module name of its class.
    members = {"__torch_function__": classmethod(dispatch_function), "__module__": "torch"}
    return type("GuardedTensor", (tensor_class,), members)
