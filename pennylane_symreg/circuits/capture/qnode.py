"""Rebuild a user's circuit as the QNode `(x, weights)` of a model."""

from functools import partial
from typing import Any

import numpy as np
import pennylane as qp

from ..._core.samples import cast_samples
from ..._core.tensors import detach_to_numpy
from ..._core.types import DeviceLike, Tensor
from ..._core.upstream import select_default_device
from ..._core.workarounds import apply_workarounds
from .arguments import Weights
from .batching import squeeze_batch_axis
from .circuit import CapturedCircuit
from .outputs import CircuitOutputs
from .record import record_tape


def create_model_qnode(
    captured: CapturedCircuit, device: DeviceLike, shots: int | None = None
) -> qp.QNode:
    """Return a QNode for one sample or a batch, with the user's transforms and our workarounds.

    Args:
        captured: The circuit, with a few prepared samples.
        device: The device. With None, a QNode keeps its device and all of its settings.
        shots: Shots per circuit, if they are to be set.
    """
    outputs = CircuitOutputs(captured)
    _ = outputs.measurements  # This first recording must not happen inside the QNode.
    samples = captured.columns[captured.data_name]

    def circuit(x: Tensor, weights: Weights) -> Any:
        if not hasattr(x, "shape"):
            x = cast_samples(np.asarray(x), samples.dtype)
        axis = None
        if qp.math.ndim(x) == samples.ndim:
            batch = samples if qp.math.is_abstract(x) else detach_to_numpy(x)
            axis = captured.find_batch_axis({captured.data_name: batch})
            if axis is None:
                raise ValueError("This circuit cannot take a batch. Call it on each row.")
        tape = record_tape(partial(captured.body, **captured.arrange_arguments(x, weights, axis)))
        if axis is None:
            tape = squeeze_batch_axis(tape)
        tape = outputs.name_measured_wires(tape)
        for operation in tape.operations:
            qp.apply(operation)
        measurements = [qp.apply(measurement) for measurement in tape.measurements]
        if len(measurements) == 1:
            return measurements[0]
        return measurements

    original = captured.function
    if isinstance(original, qp.QNode) and device is None:
        qnode = original.update(func=circuit)
    else:
        if device is None:
            device = select_default_device()
        if isinstance(device, str):
            device = qp.device(device)
        qnode = qp.QNode(circuit, device)
        if isinstance(original, qp.QNode):
            qnode = original.compile_pipeline(qnode)
    if shots is not None:
        qnode = qp.set_shots(qnode, shots)
    return apply_workarounds(qnode)
