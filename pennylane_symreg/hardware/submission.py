"""Submit tapes to a device: map their wires, select how they run, and validate the results."""

from collections.abc import Hashable, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
import pennylane as qp

from .._core.types import Device, DiffMethod, Measurement, Tape, Tensor, TransformResult, WireOrder
from .._core.workarounds import (
    avoid_known_bugs,
    measure_density_matrices,
    split_batch,
    supports_trainable_batch,
    uses_backpropagation,
)
from ..circuits.capture.record import find_used_wires
from .adjoint import count_probability_wires, execute_adjoint, uses_adjoint
from .dispatch import Dispatcher, needs_dispatcher
from .estimates import build_parity_basis
from .providers import IBM_DEVICE_NAME, get_device_name, is_mitigation_enabled
from .validation import validate_shapes

_ARRAYS_PER_GATE = 3  # State-sized arrays that backpropagation stores.
_BYTES_PER_AMPLITUDE = 16  # complex128
_MAX_PARITY_WIRES = 6


def defer_measurements(
    tapes: Sequence[Tape], wires: WireOrder | None, all_wires: WireOrder | None
) -> tuple[Sequence[Tape], list[Hashable]]:
    """Defer mid-circuit measurements, and return the tapes with the wire labels that they need.

    Args:
        tapes: The circuits.
        wires: The order of the labels. None selects the wires in use.
        all_wires: The wires that a `qp.probs()` without wires measures, which must not include the
            unused wires of a wider device. None selects the wires in use.
    """
    explicit_tapes = []
    for tape in tapes:
        measured_wires = all_wires
        if not measured_wires:
            measured_wires = _list_wire_labels([tape], wires)
        _check_measurements(tape)
        explicit_tapes.append(_set_probability_wires(tape, measured_wires))
    tapes = explicit_tapes
    labels = _list_wire_labels(tapes, wires)
    if not any(isinstance(op, qp.ops.MidMeasure) for tape in tapes for op in tape.operations):
        return tapes, labels
    # Reusing a measured wire takes a new wire, which PennyLane only adds to integer labels.
    tapes, _ = qp.map_wires(tapes, {label: index for index, label in enumerate(labels)})
    tapes, _ = qp.defer_measurements(tapes)
    return tapes, _list_wire_labels(tapes, range(len(labels)))


def map_to_device_wires(tapes: Sequence[Tape], labels: WireOrder, device: Device) -> Sequence[Tape]:
    """Map wire labels to the wires of a device in order, unless the device has all the labels.

    Args:
        tapes: The circuits.
        labels: Their wire labels.
        device: The device. If it has no fixed wires, it accepts any labels.
    """
    if not device.wires:
        return tapes
    device_wires = list(device.wires)
    if len(labels) > len(device_wires):
        raise ValueError(
            f"The circuit needs {len(labels)} wires, ancillas included, but "
            f"{get_device_name(device)} has {len(device_wires)}. Pass a device with more wires, "
            "or a smaller circuit."
        )
    if set(labels) <= set(device_wires):
        return tapes
    mapped_tapes, _ = qp.map_wires(tapes, dict(zip(labels, device_wires, strict=False)))
    return mapped_tapes


def submit_tapes(
    tapes: Sequence[Tape],
    device: Device,
    diff_method: DiffMethod,
    *,
    first_order: bool = False,
    gradient_kwargs: dict[str, Any] | None = None,
) -> Sequence[Any]:
    """Run tapes, and return one validated result for each.

    Args:
        tapes: The circuits, on the wires of `device`.
        device: The device.
        diff_method: As for a QNode.
        first_order: Whether the caller takes only first derivatives, and only with autograd.
        gradient_kwargs: As for a QNode.
    """
    device_name = str(get_device_name(device))
    if (
        device_name == IBM_DEVICE_NAME
        and is_mitigation_enabled(device)
        and any(map(_can_measure_parities, tapes))
    ):
        with qp.QueuingManager.stop_recording():
            parity_tapes, convert_to_probabilities = _measure_parities(tapes)
        parities = submit_tapes(
            parity_tapes,
            device,
            diff_method,
            first_order=first_order,
            gradient_kwargs=gradient_kwargs,
        )
        return convert_to_probabilities(parities)
    _check_mitigation_applies(tapes, device)

    is_adjoint = first_order and uses_adjoint(tapes, device, diff_method)
    allow_trainable = all(
        supports_trainable_batch(device_name, tape, diff_method) for tape in tapes
    )
    pipeline = qp.CompilePipeline(
        _split_unsupported_batch(allow_trainable=allow_trainable),
        avoid_known_bugs(device_name=device_name, diff_method=diff_method, split=not is_adjoint),
    )
    with qp.QueuingManager.stop_recording():
        tapes, combine = pipeline(tapes)

    executor = device
    if needs_dispatcher(device, tapes):
        executor = Dispatcher(device)
    if is_adjoint and not getattr(executor, "early_transforms", None):
        results = execute_adjoint(tapes, device)
    elif device_name == "default.mixed" and uses_backpropagation(
        device_name, tapes[0].shots, diff_method
    ):
        results = _backpropagate_mixed(tapes, executor)
    else:
        results = qp.execute(tapes, executor, diff_method, gradient_kwargs=gradient_kwargs)
    validate_shapes(results, tapes, device)
    return combine(results)


def submit_transformed_tapes(tapes: Sequence[Tape], device: Device) -> Sequence[Any]:
    """Run `tapes` to which the transforms that a user attached to `device` are applied already."""
    dispatcher = Dispatcher(device, is_transformed=True)
    config = dispatcher.setup_execution_config()
    preprocessed_tapes, combine = dispatcher.preprocess_transforms(config)(tapes)
    results = combine(dispatcher.execute(preprocessed_tapes, config))
    validate_shapes(results, tapes, device)
    return results


def estimate_sample_bytes(tape: Tape, device: Device, *, backward: bool) -> int:
    """Estimate the memory that a simulator needs for one sample.

    Args:
        tape: The sample's circuit.
        device: A `default.qubit` or `default.mixed` device.
        backward: Whether backpropagation stores the state after every gate.
    """
    amplitude_count = 1 << len(tape.wires)
    if get_device_name(device) == "default.mixed":
        amplitude_count *= amplitude_count
    state_count = 1
    if backward:
        device_tapes, _ = Dispatcher(device).preprocess_transforms()([tape])
        state_count += sum(len(device_tape.operations) for device_tape in device_tapes)
    return _ARRAYS_PER_GATE * state_count * amplitude_count * _BYTES_PER_AMPLITUDE


def _list_wire_labels(tapes: Sequence[Tape], leading_wires: WireOrder | None) -> list[Hashable]:
    """Return `leading_wires`, followed by the other wires that `tapes` use."""
    if leading_wires is None:
        leading_wires = ()
    return list(dict.fromkeys([*leading_wires, *find_used_wires(tapes)]))


def _check_measurements(tape: Tape) -> None:
    if not tape.measurements:
        raise ValueError(
            "The circuit measures nothing. Return `qp.expval(...)` or `qp.probs(...)`, and pass "
            "the QNode itself, not a function that calls it."
        )
    for measurement in tape.measurements:
        if isinstance(measurement, qp.measurements.CountsMP):
            raise ValueError(
                "`qp.counts` returns no array, so nothing was sent. Return `qp.probs`."
            )


def _set_probability_wires(tape: Tape, wires: WireOrder) -> Tape:
    """Return `tape` with `wires` in each `qp.probs()` that has none."""
    if not any(map(_is_probs_without_wires, tape.measurements)):
        return tape
    measurements = list(tape.measurements)
    for index, measurement in enumerate(tape.measurements):
        if _is_probs_without_wires(measurement):
            measurements[index] = qp.probs(wires=wires)
    return tape.copy(measurements=measurements)


def _is_probs_without_wires(measurement: Measurement) -> bool:
    return isinstance(measurement, qp.measurements.ProbabilityMP) and not measurement.wires


@qp.transform
def _split_unsupported_batch(tape: Tape, *, allow_trainable: bool) -> TransformResult:
    """Expand a batch of one, and unless `allow_trainable` a batch with trainable parameters.

    Some devices drop the axis of a batch of one, and parameter-shift rejects a batched parameter
    that is trainable.
    """
    batched_parameters = [value for op in tape.operations if op.batch_size for value in op.data]
    is_trainable = not all(type(value) is np.ndarray for value in batched_parameters)
    if tape.batch_size == 1 or (is_trainable and not allow_trainable):
        return split_batch(tape)
    return [tape], itemgetter(0)


def _check_mitigation_applies(tapes: Sequence[Tape], device: Device) -> None:
    measurement_types = {type(measurement) for tape in tapes for measurement in tape.measurements}
    if qp.measurements.ProbabilityMP in measurement_types and is_mitigation_enabled(device):
        raise ValueError(
            "IBM mitigates only expectation values, so the device's resilience options would have "
            f"no effect. Return `qp.expval`, or one `qp.probs` of up to {_MAX_PARITY_WIRES} wires."
        )


def _can_measure_parities(tape: Tape) -> bool:
    return 0 < count_probability_wires(tape) <= _MAX_PARITY_WIRES


@qp.transform
def _measure_parities(tape: Tape) -> TransformResult:
    """Measure `qp.probs` as products of Z, which IBM's Estimator can mitigate."""
    if not _can_measure_parities(tape):
        return [tape], itemgetter(0)
    wires = tape.measurements[0].wires
    words, parity_to_probability = build_parity_basis(wires)
    measurements = [qp.expval(word.operation(wires)) for word in words]

    def compute_probabilities(results: Sequence[Any]) -> Tensor:
        parities = qp.math.stack(results[0], axis=-1)
        return qp.math.dot(parities, parity_to_probability)

    return [tape.copy(measurements=measurements)], compute_probabilities


def _backpropagate_mixed(tapes: Sequence[Tape], executor: Device) -> Sequence[Any]:
    """Run `tapes` differentiably on `executor`, which is `default.mixed` or its dispatcher."""
    parameters = [value for tape in tapes for op in tape.operations for value in op.data]
    interface = qp.math.get_interface(*parameters)
    requested_config = qp.devices.ExecutionConfig(gradient_method="backprop", interface=interface)
    config = executor.setup_execution_config(requested_config)
    pipeline = executor.preprocess_transforms(config)
    simulator = executor
    if isinstance(executor, Dispatcher):
        simulator = executor.device
    if not simulator.readout_err:  # Readout errors apply in the basis of the user's measurement.
        pipeline.add_transform(measure_density_matrices)
    tapes, combine = pipeline(tapes)
    return combine(executor.execute(tapes, config))
