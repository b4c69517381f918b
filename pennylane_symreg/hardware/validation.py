"""Validation of circuits before they are submitted, and of results before they are stored."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import inf, prod
from typing import Any

import numpy as np
import pennylane as qp

from .._core.types import Device, Measurement, Tape
from .providers import (
    IBM_DEVICE_NAME,
    get_device_name,
    get_explicit_options,
    get_mitigation_methods,
    has_variable_sample_count,
)

# A state's size depends on the device's wires, and counts are a dictionary.
_VARIABLE_SHAPE_MEASUREMENTS = (qp.measurements.StateMP, qp.measurements.CountsMP)
# A device's rounding and mitigation can move a valid result beyond its exact range.
_PROBABILITY_TOLERANCE = 0.1
_EXPECTATION_BOUND_FACTOR = 2


class InvalidResultError(RuntimeError):
    """A job has ended, and its results are missing, malformed or not finite."""

    @classmethod
    def create(cls, device_name: str | None, description: str) -> InvalidResultError:
        """Return the error for the device `device_name`, which returned `description`."""
        return cls(
            f"{device_name} returned {description}, so its results cannot be trusted. Repeat the "
            "call to run that job again, or use another device."
        )


@contextmanager
def report_parse_errors(device_name: str | None) -> Iterator[None]:
    """Raise `InvalidResultError` if the block cannot parse the results of `device_name`."""
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InvalidResultError.create(device_name, f"malformed data ({error})") from error


def is_finite(value: Any) -> bool:
    """Return whether nested sequences and dictionaries contain only finite numbers."""
    if isinstance(value, dict):
        return is_finite(list(value.values()))
    if isinstance(value, tuple | list):
        return all(map(is_finite, value))
    array = np.asarray(value)
    if array.dtype.kind in "fc":
        return bool(np.isfinite(array).all())
    if array.dtype == object and array.ndim:
        return is_finite(array.tolist())
    return value is not None and array.dtype.kind not in "SU"


def validate_finite(results: Any, device: Device) -> None:
    """Raise `InvalidResultError` unless every number in `results` is finite."""
    if not is_finite(results):
        description = "NaN, infinity or a non-numeric value"
        raise InvalidResultError.create(get_device_name(device), description)


def validate_job_results(results: Any, tapes: Sequence[Tape], device: Device) -> None:
    """Raise `InvalidResultError` unless `results` is a valid return value of `device.execute`.

    Args:
        results: One result for each tape, before the device's post-processing.
        tapes: The preprocessed tapes of one job.
        device: The device that executed them.
    """
    validate_finite(results, device)
    device_name = get_device_name(device)
    with report_parse_errors(device_name):
        if device_name == IBM_DEVICE_NAME:
            results = [_unwrap_single_measurement(result) for result in results]
        validate_shapes(results, tapes, device)
        for _, measurement, result in _iterate_measurement_results(results, tapes, device):
            _validate_range(np.asarray(result), measurement, device)


def validate_shapes(results: Sequence[Any], tapes: Sequence[Tape], device: Device) -> None:
    """Raise `InvalidResultError` unless each measurement has one result of the expected shape.

    Args:
        results: One result for each tape, in PennyLane's layout.
        tapes: The tapes that were executed.
        device: The device that executed them.
    """
    for tape, measurement, result in _iterate_measurement_results(results, tapes, device):
        if not isinstance(measurement, _VARIABLE_SHAPE_MEASUREMENTS):
            _validate_shape(tuple(qp.math.shape(result)), measurement, tape, device)


def _unwrap_single_measurement(result: Sequence[Any]) -> Any:
    """Remove the tuple in which IBM's plugin wraps the result of a single measurement."""
    if len(result) == 1:
        return result[0]
    return result


def _iterate_measurement_results(
    results: Sequence[Any], tapes: Sequence[Tape], device: Device
) -> Iterator[tuple[Tape, Measurement, Any]]:
    """Yield each measurement of `tapes` with its tape and result. Raise if the counts differ."""
    device_name = get_device_name(device)
    if len(results) != len(tapes):
        description = f"{len(results)} results for {len(tapes)} circuits"
        raise InvalidResultError.create(device_name, description)
    for tape, result in zip(tapes, results, strict=True):
        if tape.shots.has_partitioned_shots:
            continue
        values = [result]
        if len(tape.measurements) > 1:
            values = result
        if len(values) != len(tape.measurements):
            description = f"{len(values)} results for {len(tape.measurements)} measurements"
            raise InvalidResultError.create(device_name, description)
        for measurement, value in zip(tape.measurements, values, strict=True):
            yield tape, measurement, value


def _validate_range(values: np.ndarray, measurement: Measurement, device: Device) -> None:
    """Raise if no state can give the finite `values` for `measurement`, even with shot noise."""
    if isinstance(measurement, qp.measurements.ProbabilityMP):
        is_normalised = np.allclose(values.sum(axis=-1), 1, atol=_PROBABILITY_TOLERANCE)
        is_valid = is_normalised and values.real.min() >= -_PROBABILITY_TOLERANCE
    elif isinstance(measurement, qp.measurements.ExpectationMP):
        bound = _compute_expectation_bound(measurement, device)
        is_valid = bool(np.all(np.abs(values) <= bound))
    elif isinstance(measurement, qp.measurements.SampleMP) and isinstance(measurement.obs, qp.Z):
        is_valid = bool(np.all(np.abs(values) == 1))
    else:
        return
    is_complex = np.iscomplexobj(values) and not np.allclose(values.imag, 0, atol=1e-6)
    if not is_valid or is_complex:
        values_text = np.array2string(values, threshold=8)
        description = f"{values_text} for {measurement}, which is impossible"
        raise InvalidResultError.create(get_device_name(device), description)


def _compute_expectation_bound(measurement: Measurement, device: Device) -> float:
    """Return the largest magnitude that is accepted for `measurement` on `device`."""
    sentence = getattr(measurement.obs, "pauli_rep", None)
    if not sentence:
        return inf
    if get_device_name(device) == IBM_DEVICE_NAME:
        options = get_explicit_options(device)
        if get_mitigation_methods(options, default_level=1):
            return inf  # Mitigated estimates are unbounded.
    coefficients = qp.math.unwrap(list(sentence.values()))
    coefficient_sum = sum(np.abs(coefficients))
    return _EXPECTATION_BOUND_FACTOR * float(coefficient_sum) + 1e-9


def _validate_shape(
    shape: tuple[int, ...], measurement: Measurement, tape: Tape, device: Device
) -> None:
    batch_shape: tuple[int, ...] = ()
    if tape.batch_size:
        batch_shape = (tape.batch_size,)
    expected_shape = batch_shape + measurement.shape(tape.shots.total_shots, len(tape.wires))
    if shape == expected_shape:
        return
    if isinstance(measurement, qp.measurements.SampleMP):
        if prod(shape) == prod(expected_shape):  # Plugins differ on the axes of length 1.
            return
        has_several_samples = bool(shape) and shape[0] > 1 and shape[1:] == expected_shape[1:]
        if has_several_samples and not batch_shape and has_variable_sample_count(device):
            return
    description = f"shape {shape} for {measurement}, instead of {expected_shape}"
    raise InvalidResultError.create(get_device_name(device), description)
