"""Record the calls of a route's circuit as tapes, for a device or for a trace cache."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from operator import itemgetter
from typing import Any, NamedTuple

import pennylane as qp

from .._core.types import DeviceLike, Tape, Tensor, WireOrder
from ..circuits.capture.record import IDLE_GATES, CutMark, find_used_wires
from ..simulator import check_width
from ..simulator.tracing import Recording
from .dispatch import Dispatcher, create_barrier_pipeline, is_extrapolation
from .submission import defer_measurements


class TapeGroup(NamedTuple):
    """The tapes that give one result, and the function that combines their results into it."""

    tapes: Sequence[Tape]
    combine: Callable[[Sequence[Any]], Any]

    @classmethod
    def from_tape(cls, tape: Tape) -> TapeGroup:
        """Return the group whose result is that of `tape`."""
        return cls([tape], itemgetter(0))

    def consume_results(self, results: Iterator[Any]) -> Any:
        """Take one result for each tape from the iterator `results`, and combine them."""
        group_results = tuple(islice(results, len(self.tapes)))
        return self.combine(group_results)

    def apply_device_transforms(self, dispatcher: Dispatcher) -> TapeGroup:
        """Return the group after the transforms that a user attached to the device."""
        if dispatcher.has_late_transforms:
            pipeline = dispatcher.preprocess_transforms()
        else:
            pipeline = dispatcher.early_transforms
        with qp.QueuingManager.stop_recording():
            tapes, combine = pipeline(self.tapes)
        return TapeGroup(tapes, lambda results: self.combine(combine(results)))


def list_tapes(groups: Sequence[TapeGroup]) -> list[Tape]:
    """Return the tapes of all `groups`, in the order in which they consume results."""
    return [tape for group in groups for tape in group.tapes]


def apply_qnode_transforms(tape: Tape, qnode: qp.QNode, device: DeviceLike) -> TapeGroup:
    """Return the tapes into which the transforms of a QNode expand one call.

    Args:
        tape: The tape of the call. Its `trainable_params` are set in place.
        qnode: The QNode.
        device: The device that will run the tapes, whose transpiler must not cancel folded gates.
    """
    parameters = tape.get_parameters(trainable_only=False)
    tape.trainable_params = qp.math.get_trainable_indices(parameters)
    pipeline = qnode.compile_pipeline
    if any(map(is_extrapolation, pipeline)):
        pipeline = pipeline + create_barrier_pipeline(device)
    tapes, combine = pipeline([tape])
    return TapeGroup(tapes, lambda results: combine(results)[0])


def create_recording(
    record_sample: Callable[[Tensor, Any], Tape], x: Tensor, weights: Any
) -> Recording:
    """Return the tape `record_sample(x, weights)` as a `Recording`."""
    return Recording(record_sample(x, weights))


def prepare_recording(device_wires: WireOrder | None, recording: Recording) -> Recording:
    """Remove the cut marks of one sample's `recording`, and defer its mid-circuit measurements.

    `device_wires` orders the wires, if the circuit's device names them.
    """
    marked_tape = recording.tape
    check_batch_size(marked_tape, None)
    operations = [op for op in marked_tape.operations if type(op) is not CutMark]
    tape = marked_tape.copy(operations=operations)
    wire_order = find_used_wires([tape], device_wires)
    (tape,), labels = defer_measurements([tape], wire_order, device_wires)
    check_width(len(labels))
    marker_types = (CutMark, qp.ops.MidMeasure)
    is_marked = any(
        isinstance(op, marker_types) or op.name in IDLE_GATES for op in marked_tape.operations
    )
    return Recording(tape, labels, is_marked=is_marked)


def check_batch_size(tape: Tape, batch_size: int | None) -> None:
    """Raise unless `tape` has the batch size `batch_size`, which is None for a single sample."""
    if tape.batch_size != batch_size:
        raise ValueError(
            f"The circuit expands {batch_size or 1} sample(s) into {tape.batch_size or 1} "
            "circuits. It must queue the gates of one sample: check the shape of `X`, "
            "whose first axis counts the samples."
        )
