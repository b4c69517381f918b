"""Find the batch axis of the data that a twirled circuit receives."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import pennylane as qp

from .._core.tensors import detach_to_numpy
from .._core.types import Measurement, Tape, Tensor
from ..circuits.capture import CapturedCircuit
from ..circuits.capture.record import record_tape

MAX_AMPLITUDES = 2**20
"""The limit on the amplitudes, or the entries of a sample's orbit, in one call of a QNode."""

# The limits on a batch that concatenates the copies for several group elements.
_MAX_BATCH_SIZE = 2**14
_MAX_BATCH_ENTRIES = 2**22

_PROBE_SAMPLE_COUNT = 5

type QueueCircuit = Callable[[Tensor], object]
"""Queues a circuit's gates and measurements for one value of its data argument."""


class DataLayout(NamedTuple):
    """How a circuit interprets data of one shape.

    Attributes:
        sample_ndim: The number of axes of one sample.
        batch_axis: The batch axis, if the data has one: 0 or -1.
        copies_per_call: How many transformed copies of the data one call may take, concatenated
            along `batch_axis`.
        measurements: The circuit's measurements, if they are known.
    """

    sample_ndim: int
    batch_axis: int = 0
    copies_per_call: int = 1
    measurements: Sequence[Measurement] = ()


def find_qnode_layout(
    queue_circuit: QueueCircuit, x: Tensor, sample_ndim: int | None
) -> DataLayout:
    """Find the axis of `x` along which a QNode broadcasts.

    Args:
        queue_circuit: Queues the QNode's circuit.
        x: One sample or a batch.
        sample_ndim: The number of axes of one sample, if the user specified it.
    """

    def record_circuit(data: Tensor) -> Tape:
        return record_tape(partial(queue_circuit, data))

    def find_batch_size(data: Tensor) -> int:
        batch_size = record_circuit(data).batch_size
        if batch_size is None:
            return 0
        return batch_size

    probe = select_probe(x)
    try:
        tape = record_circuit(copy_tensor(probe))
    except Exception:  # Another argument may fix the batch size.
        if probe is x:
            raise
        probe = x
        tape = record_circuit(copy_tensor(x))

    outer_axes = (0, -1)[: x.ndim]
    candidate_axes = [axis for axis in outer_axes if probe.shape[axis] == tape.batch_size]
    growth_factors = _measure_growth_factors(find_batch_size, probe, candidate_axes)
    batch_axes = [axis for axis in candidate_axes if growth_factors[axis] == 2]

    if batch_axes and sample_ndim in (None, x.ndim - 1):
        batch_axis = batch_axes[0]
        copies_per_call = _count_copies_per_call(x, batch_axis, len(tape.wires))
        if copies_per_call < 2 or not treats_samples_independently(queue_circuit, x, batch_axis):
            copies_per_call = 1
        return DataLayout(x.ndim - 1, batch_axis, copies_per_call, tape.measurements)
    if sample_ndim is not None:
        return DataLayout(sample_ndim, measurements=tape.measurements)
    if candidate_axes and x.ndim > 1:
        raise build_batch_axis_error(x)
    return DataLayout(x.ndim, measurements=tape.measurements)


def find_function_batch_axes(count_outputs: Callable[[Tensor], int], x: Tensor) -> list[int]:
    """Return each axis of `x` that may be the batch axis of a function.

    Args:
        count_outputs: Maps data to the number of entries in the function's outputs.
        x: The data, with at least two axes.

    Raises:
        ValueError: If the outputs grow with the last axis only, which may be the feature axis.
    """
    all_axes = [*range(x.ndim - 1), -1]
    growth_factors = _measure_growth_factors(count_outputs, x, all_axes)
    batch_axes = [axis for axis, factor in growth_factors.items() if factor == 2]
    # Another argument may fix the size of a leading batch axis, with one output per feature.
    if batch_axes == [-1] and growth_factors[0] is None:
        raise build_batch_axis_error(x)
    return batch_axes


def treats_samples_independently(queue_circuit: QueueCircuit, x: Tensor, batch_axis: int) -> bool:
    """Return whether each sample of a batch gets the same gates as in a batch of size 1.

    Args:
        queue_circuit: Queues the circuit.
        x: A batch.
        batch_axis: The batch axis of `x`: 0 or -1.
    """

    def queue_batch(data: Tensor) -> object:
        # Code such as `x.reshape(len(x), -1)` misreads a sample that has no batch axis.
        if data.ndim < x.ndim:
            data = qp.math.expand_dims(data, batch_axis)
        return queue_circuit(data)

    try:
        samples = np.moveaxis(detach_to_numpy(x), batch_axis, 0)
        columns = {"data": _create_probe_samples(samples)}
        circuit = CapturedCircuit(queue_batch, data={"data": x}, weights={}, columns=columns)
        return circuit.batch_axis == batch_axis
    except Exception:  # `x` is abstract under `jax.jit`, or the circuit rejects a probe sample.
        return False


def select_probe(x: Tensor) -> Tensor:
    """Return `x`, or a short slice of its first axis if it is too large to copy and double."""
    if math.prod(x.shape) > _MAX_BATCH_ENTRIES and len(x) > _PROBE_SAMPLE_COUNT:
        return x[:_PROBE_SAMPLE_COUNT]
    return x


def copy_tensor(x: Tensor) -> Tensor:
    """Return a copy of `x` in its own framework, for a circuit that may mutate its data."""
    if x.ndim == 0:
        return x + 0
    return qp.math.concatenate([x])


def reverse_entries(x: Tensor) -> Tensor:
    """Return `x` with its flattened entries reversed: other data of the same shape and range."""
    reversed_indices = np.arange(math.prod(x.shape))[::-1].copy()
    entries = qp.math.reshape(x, (-1,))
    return qp.math.reshape(entries[reversed_indices], tuple(x.shape))


def count_entries(outputs: Sequence[Tensor]) -> int:
    """Return the total size of the non-scalar `outputs`, or their number if all are scalars.

    Scalars are excluded because an auxiliary loss does not grow with the batch.
    """
    shapes = [qp.math.shape(output) for output in outputs]
    array_sizes = [math.prod(shape) for shape in shapes if len(shape)]
    if array_sizes:
        return sum(array_sizes)
    return len(shapes)


def build_batch_axis_error(x: Tensor) -> ValueError:
    """Return the error for data `x` whose batch axis is ambiguous."""
    return ValueError(
        f"Cannot determine whether the data, of shape {tuple(x.shape)}, is one sample or a batch. "
        f"Pass `sample_ndim={x.ndim}` for one sample, or `sample_ndim={x.ndim - 1}` for a batch "
        "along the first axis."
    )


def _count_copies_per_call(x: Tensor, batch_axis: int, n_wires: int) -> int:
    """Return how many copies of the batch `x` fit within the memory limits of one call."""
    max_batch_size = min(_MAX_BATCH_SIZE, MAX_AMPLITUDES >> n_wires)
    return min(max_batch_size // x.shape[batch_axis], _MAX_BATCH_ENTRIES // math.prod(x.shape))


def _create_probe_samples(samples: np.ndarray) -> np.ndarray:
    """Return a longer batch that exposes a circuit's use of batch statistics, such as the mean."""
    probe_samples = np.concatenate([samples, reverse_entries(samples)])
    sorted_entries = np.sort(samples.reshape(len(samples), -1), axis=1)
    if (sorted_entries != sorted_entries[0]).any():
        return probe_samples
    # Each sample has the statistics of the whole batch, so add one that differs. With positive
    # entries and unit norm, it is valid for roots, logarithms and state preparation.
    synthetic_sample = np.random.default_rng(0).uniform(0.1, 1, samples[:1].shape)
    synthetic_sample /= np.linalg.norm(synthetic_sample)
    return np.concatenate([probe_samples, synthetic_sample])


def _measure_growth_factors(
    compute_size: Callable[[Tensor], int], x: Tensor, axes: Sequence[int]
) -> dict[int, float | None]:
    """Return the factor by which a size grows when each axis is doubled, or None on an error.

    Args:
        compute_size: Maps data to a size, such as the batch size of a tape.
        x: The data.
        axes: The axes of `x` to double, one at a time.
    """
    growth_factors: dict[int, float | None] = dict.fromkeys(axes)
    if not axes:
        return growth_factors
    original_size = compute_size(copy_tensor(x))
    for axis in axes:
        with suppress(Exception):  # Code for one sample may raise any error on a longer one.
            doubled = qp.math.concatenate([x, x], axis=axis)
            growth_factors[axis] = compute_size(doubled) / original_size
    return growth_factors
