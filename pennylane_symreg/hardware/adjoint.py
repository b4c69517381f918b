"""First derivatives by Lightning's adjoint method, under autograd.

`qp.execute` splits a batch into samples first, and then checks, decomposes and copies every gate of
every sample, which takes longer than the simulation. Here the samples are split last.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pennylane as qp
from autograd.extend import defvjp, primitive
from pennylane.devices import ExecutionConfig

from .._core.types import Device, DiffMethod, Measurement, Pullback, Tape, Tensor
from .._core.workarounds import decompose_for_adjoint, split_batch
from ..circuits.capture.record import get_device_transforms
from .providers import get_device_name

_MAX_PROBABILITY_WIRES = 8  # Each sample's gradient needs a dense observable on them.


def uses_adjoint(tapes: Sequence[Tape], device: Device, diff_method: DiffMethod) -> bool:
    """Return whether `execute_adjoint` can differentiate `tapes` on `device` by `diff_method`."""
    is_lightning = str(get_device_name(device)).startswith("lightning.")
    if not is_lightning or diff_method not in ("best", "adjoint"):
        return False
    # lightning.tensor has no adjoint method.
    if not device.supports_derivatives() or any(tape.shots for tape in tapes):
        return False
    if _has_supported_probabilities(tapes):
        return not get_device_transforms(device)  # They must see the user's measurement.
    return all(
        _is_constant_expectation(measurement) for tape in tapes for measurement in tape.measurements
    )


def execute_adjoint(tapes: Sequence[Tape], device: Device) -> Sequence[Any]:
    """Return the results of `tapes` on `device`, with exact first derivatives under autograd."""
    requested_config = ExecutionConfig(
        gradient_method="adjoint",
        use_device_jacobian_product=False,
        mcm_config=qp.devices.MCMConfig(mcm_method="deferred"),
    )
    config = device.setup_execution_config(requested_config)
    if _has_supported_probabilities(tapes):
        return _execute_probabilities(tapes, device, config)
    return _execute_expectations(tapes, device, config)


def count_probability_wires(tape: Tape) -> int:
    """Return the number of measured wires if `tape` has only one `qp.probs(wires)`, or else 0."""
    if len(tape.measurements) != 1:
        return 0
    measurement = tape.measurements[0]
    if type(measurement) is not qp.measurements.ProbabilityMP:
        return 0
    if measurement.obs is not None or measurement.mv is not None:
        return 0
    return len(measurement.wires)


def _is_constant_expectation(measurement: Measurement) -> bool:
    """Return whether `measurement` is a `qp.expval` whose observable has no trainable data."""
    if not isinstance(measurement, qp.measurements.ExpectationMP):
        return False
    return not any(map(qp.math.requires_grad, measurement.obs.data))


def _has_supported_probabilities(tapes: Sequence[Tape]) -> bool:
    """Return whether each tape has one `qp.probs(wires)`, on the same small number of wires."""
    wire_counts = set(map(count_probability_wires, tapes))
    return len(wire_counts) == 1 and 0 < wire_counts.pop() <= _MAX_PROBABILITY_WIRES


def _execute_expectations(
    tapes: Sequence[Tape], device: Device, config: ExecutionConfig
) -> Sequence[Any]:
    tapes, combine = _preprocess_tapes(tapes, device, config)
    angles_by_tape, sample_tapes_by_tape = zip(*map(_split_samples, tapes), strict=True)
    sample_tapes = [tape for group in sample_tapes_by_tape for tape in group]
    # One call could do both, but Lightning's tracker then counts each circuit twice.
    values = iter(device.execute(sample_tapes, config))
    jacobians = iter(device.compute_derivatives(sample_tapes, config))
    results = []
    for tape, angles, group in zip(tapes, angles_by_tape, sample_tapes_by_tape, strict=True):
        tape_values = [next(values) for _ in group]
        tape_jacobians = [next(jacobians) for _ in group]
        results.append(_attach_jacobian(tape, angles, tape_values, tape_jacobians))
    return combine(results)


def _execute_probabilities(
    tapes: Sequence[Tape], device: Device, config: ExecutionConfig
) -> list[Any]:
    """Return the probabilities of `tapes`, which the adjoint method cannot differentiate itself.

    A cotangent's product with them is the expectation of a diagonal observable, and has the same
    gradient. So the backward pass differentiates that observable.
    """
    measurements = [tape.measurements[0] for tape in tapes]
    # The adjoint method's preprocessing rejects `qp.probs`.
    gate_tapes = [tape.copy(measurements=[]) for tape in tapes]
    gate_tapes, _ = _preprocess_tapes(gate_tapes, device, config)
    angles_by_tape, sample_tapes_by_tape = zip(*map(_split_samples, gate_tapes), strict=True)
    sample_tapes = [
        sample_tape.copy(measurements=[measurement], trainable_params=sample_tape.trainable_params)
        for measurement, group in zip(measurements, sample_tapes_by_tape, strict=True)
        for sample_tape in group
    ]
    probabilities = np.array(device.execute(sample_tapes, config))
    sample_offsets = np.cumsum([0, *map(len, sample_tapes_by_tape)])
    sample_ranges = list(pairwise(sample_offsets))

    def pull_back(cotangent: np.ndarray) -> np.ndarray:
        weighted_tapes = list(map(_measure_diagonal, sample_tapes, cotangent, strict=True))
        gradients = device.compute_derivatives(weighted_tapes, config)
        tape_gradients = [np.sum(gradients[start:stop], axis=0) for start, stop in sample_ranges]
        # For a tape without trained angles, Lightning returns an empty array of a complex dtype.
        return np.concatenate([np.ravel(gradient) for gradient in tape_gradients if gradient.size])

    angles = qp.numpy.concatenate(angles_by_tape)
    if len(angles):
        probabilities = _attach_pullback(angles, probabilities, pull_back)
    results = []
    for tape, (start, stop) in zip(tapes, sample_ranges, strict=True):
        if tape.batch_size:
            results.append(probabilities[start:stop])
        else:
            results.append(probabilities[start])
    return results


@primitive
def _attach_pullback(angles: Tensor, values: np.ndarray, pull_back: Pullback) -> np.ndarray:
    """Return `values`, as a function of `angles` whose vector-Jacobian product is `pull_back`."""
    return values


defvjp(_attach_pullback, lambda result, angles, values, pull_back: pull_back)


def _measure_diagonal(tape: Tape, diagonal: np.ndarray) -> Tape:
    """Return `tape` with the expectation of a `diagonal` observable on its measured wires."""
    with qp.QueuingManager.stop_recording():
        observable = qp.Hermitian(np.diag(np.asarray(diagonal)), tape.measurements[0].wires)
        return tape.copy(
            measurements=[qp.expval(observable)], trainable_params=tape.trainable_params
        )


def _preprocess_tapes(
    tapes: Sequence[Tape], device: Device, config: ExecutionConfig
) -> tuple[list[Tape], Callable[[Sequence[Any]], Sequence[Any]]]:
    """Apply the device's preprocessing to `tapes`, but leave their batches whole."""
    broadcast_expand = qp.transforms.broadcast_expand.tape_transform
    transforms = [
        transform
        for transform in device.preprocess_transforms(config)
        if transform.tape_transform is not broadcast_expand
    ]
    tapes, combine = qp.CompilePipeline(*transforms)(tapes)
    return [decompose_for_adjoint(tape, keep_templates=False) for tape in tapes], combine


def _split_samples(tape: Tape) -> tuple[Tensor, Sequence[Tape]]:
    """Return the trained angles, and one NumPy tape for each sample with those angles marked."""
    parameters = tape.get_parameters(trainable_only=False)
    trained_indices = sorted(qp.math.get_trainable_indices(parameters))
    [numpy_tape], _ = qp.transforms.convert_to_numpy_parameters(tape)
    numpy_tape.trainable_params = trained_indices
    sample_tapes, _ = split_batch(numpy_tape)
    return qp.numpy.array([parameters[index] for index in trained_indices]), sample_tapes


def _attach_jacobian(
    tape: Tape, angles: Tensor, values: Sequence[Any], jacobians: Sequence[Any]
) -> Any:
    """Return a tape's results as a linear function of its angles, in PennyLane's layout.

    Args:
        tape: The tape, which may hold a batch.
        angles: Its trained angles.
        values: The expectation values of each sample.
        jacobians: Their derivatives with respect to `angles`.
    """
    shape = (len(values), len(tape.measurements))
    results = np.reshape(values, shape)
    if len(angles):
        jacobian = np.reshape(jacobians, (*shape, len(angles)))
        results = results + qp.math.dot(jacobian, angles - qp.math.detach(angles))
    if not tape.batch_size:
        results = results[0]
    columns = tuple(results[..., index] for index in range(len(tape.measurements)))
    if len(columns) == 1:
        return columns[0]
    return columns
