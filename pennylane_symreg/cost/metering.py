"""Intercept and count the calls to devices, for `plan` and `budget`.

A user's cost function may refer to any device, or create one, and scikit-learn copies them. So the
hook is installed on PennyLane's `Device` class while a meter is open, and removed with the last.
"""

import os
import threading
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pennylane as qp

from .._core.tensors import is_in_callback
from .._core.types import Device, DeviceLike, Tape
from ..hardware import Execution
from ..hardware.dispatch import Dispatcher, resumed_job_token
from ..hardware.providers import check_shots, get_device_name
from ..simulator import replay
from .billing import estimate_usage

# `qp.Tracker` counts only a batch for these methods, and also the circuits for the other ones.
_DERIVATIVE_METHODS = ("compute_derivatives", "compute_jvp", "compute_vjp")
_METERED_METHODS = (
    "execute",
    "execute_and_compute_derivatives",
    "execute_and_compute_jvp",
    "execute_and_compute_vjp",
    *_DERIVATIVE_METHODS,
)

type CostVector = np.ndarray
"""Integer counts of circuits, shots, submissions, jobs and microseconds, in that order."""


def create_cost_vector(
    *, circuits: int, shots: int, submissions: int, jobs: int, microseconds: int
) -> CostVector:
    """Return `circuits`, `shots`, `submissions`, `jobs` and `microseconds` as one array."""
    return np.array([circuits, shots, submissions, jobs, microseconds])


class Submission(NamedTuple):
    """One call to a device.

    Attributes:
        tapes: The tapes of the call.
        circuits: The number of circuits, as `qp.Tracker` counts executions.
        shots: The number of shots, summed over the circuits.
        jobs: The number of jobs, or tasks, that the provider receives.
        device: The device.
        microseconds: The estimated QPU time, or 0 if the provider has no estimate.
        left_out: A description of each charge that these counts omit.
    """

    tapes: Sequence[Tape]
    circuits: int
    shots: int
    jobs: int
    device: Device
    microseconds: int = 0
    left_out: Sequence[str] = ()

    @property
    def qpu_seconds(self) -> float:
        """The estimated QPU time."""
        return self.microseconds / 1e6


class Meter:
    """Sums the cost of the submissions that are made while it is open.

    Args:
        device: Count only the devices with the same name as this one. None counts all devices.
    """

    def __init__(self, device: Device | None = None) -> None:
        self.circuits = 0
        self.shots = 0
        self.submissions = 0
        self.jobs = 0
        self.microseconds = 0
        self.thread = threading.current_thread()
        self.accessed_device_ids: set[int] = set()  # The `id` of each device that `thread` used.
        self._device_name = get_device_name(device)
        self._process_id = os.getpid()
        self._refusal: Exception | None = None

    @property
    def qpu_seconds(self) -> float:
        """The estimated QPU time of the submissions."""
        return self.microseconds / 1e6

    def covers_device(self, device: DeviceLike) -> bool:
        """Return whether `device` is counted. Names are compared, so its copies are counted too."""
        return self._device_name is None or self._device_name == get_device_name(device)

    def check_submission(self, submission: Submission) -> None:
        """Raise if `submission` must not be sent."""
        if os.getpid() != self._process_id:  # A forked child would count in a copy of the meter.
            check_device_not_metered(Execution(submission.device))

    def record_submission(self, submission: Submission) -> None:
        """Add the cost of `submission` to the totals."""
        cost = create_cost_vector(
            circuits=submission.circuits,
            shots=submission.shots,
            submissions=1,
            jobs=submission.jobs,
            microseconds=submission.microseconds,
        )
        self.add_cost(cost)

    def add_cost(self, cost: CostVector) -> None:
        """Add `cost` to the totals."""
        totals = (self._get_totals() + cost).tolist()
        self.circuits, self.shots, self.submissions, self.jobs, self.microseconds = totals

    def measure_cost[T](self, function: Callable[[], T]) -> tuple[T, CostVector]:
        """Return the result of `function` and its cost, which is excluded from the totals."""
        initial_totals = self._get_totals()
        result = function()
        cost = self._get_totals() - initial_totals
        self.add_cost(-cost)
        return result, cost

    def get_device_stub(self) -> Callable[..., Any] | None:
        """Return the function that replaces the devices' methods in a dry run, or else None."""
        return None

    def raise_refusal(self, message: str, error_type: type[Exception] = RuntimeError) -> NoReturn:
        """Raise `error_type(message)`, and store it in case a library wraps it in another error."""
        self._refusal = error_type(message)
        raise self._refusal

    @contextmanager
    def open(self) -> Iterator[None]:
        """Count the submissions of a `with` block."""
        with _lock:
            if not _active_meters:
                qp.devices.Device.__getattribute__ = _get_metered_attribute
            _active_meters.append(self)
        try:
            yield
        except Exception as error:
            # joblib reports a refusal as a PicklingError, and scikit-learn as a ValueError.
            refusal = self._refusal
            if refusal is None or refusal is error or str(refusal) not in traceback.format_exc():
                raise
            raise refusal from error
        finally:
            with _lock:
                _active_meters.remove(self)
                if not _active_meters:
                    del qp.devices.Device.__getattribute__

    def _get_totals(self) -> CostVector:
        return create_cost_vector(
            circuits=self.circuits,
            shots=self.shots,
            submissions=self.submissions,
            jobs=self.jobs,
            microseconds=self.microseconds,
        )


_active_meters: list[Meter] = replay.active_meters
_lock = threading.Lock()
_thread_state = threading.local()


def list_thread_meters(thread: threading.Thread | None = None) -> list[Meter]:
    """Return the meters that count the submissions of `thread`, by default the current one.

    In a dry run, these are its meter and those opened inside it: outer meters count nothing.
    """
    if thread is None:
        thread = threading.current_thread()
    thread_meters = [meter for meter in _active_meters if meter.thread is thread]
    dry_run_indices = [
        index for index, meter in enumerate(thread_meters) if meter.get_device_stub()
    ]
    if dry_run_indices:
        return thread_meters[dry_run_indices[-1] :]
    return [meter for meter in _active_meters if not meter.get_device_stub()]


@contextmanager
def suspend_metering() -> Iterator[None]:
    """Count nothing that the current thread submits in a `with` block."""
    was_suspended = _is_suspended()
    _thread_state.is_suspended = True
    try:
        yield
    finally:
        _thread_state.is_suspended = was_suspended


def _is_suspended() -> bool:
    return getattr(_thread_state, "is_suspended", False)


def check_device_not_metered(execution: Execution) -> None:
    """Raise if a meter counts the device of `execution`, which is passed to another process.

    The meters of all threads are checked, since a process pool pickles in a separate thread.
    """
    for meter in list(_active_meters):
        if execution.select_engine() is None and meter.covers_device(execution.name):
            meter.raise_refusal(
                f"`plan` and `budget` cannot count what worker processes submit to {execution.name}"
                ", so it cannot be pickled or used in one here. Use `n_jobs=1`."
            )


def _select_submission_meters(device: Device) -> list[Meter]:
    """Return the meters for a submission to `device` from the current thread.

    During a dry run, other threads are refused: they may be part of it, or may need real values.
    The exception is a JAX callback on a device that the dry run has accessed.
    """
    meters = list_thread_meters()
    dry_run_meters = [meter for meter in _active_meters if meter.get_device_stub()]
    if not dry_run_meters or (meters and meters[0].get_device_stub()):
        return meters
    for meter in dry_run_meters:
        if is_in_callback() and id(device) in meter.accessed_device_ids:
            return list_thread_meters(meter.thread)
    return dry_run_meters[-1].raise_refusal(
        "`plan` is running in another thread, so this circuit was not submitted. Wait for the plan "
        "to end, or use `n_jobs=1` if this thread is part of it."
    )


def _get_metered_attribute(device: Device, name: str) -> Any:
    """Return the attribute `name` of `device`, with a wrapper around the methods that submit."""
    for meter in _active_meters:
        if meter.thread is threading.current_thread():
            meter.accessed_device_ids.add(id(device))
    if name == "__deepcopy__":  # A clone would otherwise be mistaken for a worker's pickled copy.
        return lambda memo: device
    if name == "__reduce_ex__":
        check_device_not_metered(Execution(device))
    attribute = object.__getattribute__(device, name)
    # A device that calls itself, or a device that it wraps, is counted only once.
    is_nested_call = _is_suspended() or type(device) is Dispatcher
    if name in _METERED_METHODS and not is_nested_call:
        return partial(_call_metered_method, device, name, attribute)
    return attribute


def _call_metered_method(
    device: Device,
    method_name: str,
    method: Callable[..., Any],
    circuits: Tape | Sequence[Tape],
    *args: Any,
    **kwargs: Any,
) -> Any:
    meters = [meter for meter in _select_submission_meters(device) if meter.covers_device(device)]
    if not meters:
        return method(circuits, *args, **kwargs)
    with suspend_metering():
        submission = _describe_submission(device, method_name, circuits)
        job_token = resumed_job_token.get()
        if job_token is None:
            _charge_meters(meters, submission)
        else:
            # A resumed job is charged only if it has to be submitted again.
            job_token.deferred_charge = partial(_charge_meters, meters, submission)
        device_stub = meters[0].get_device_stub()
        if device_stub is not None:
            return device_stub(device, method_name, circuits, *args, **kwargs)
        return method(circuits, *args, **kwargs)


def _charge_meters(meters: Sequence[Meter], submission: Submission) -> None:
    """Add `submission` to all `meters`, or to none if one of them refuses it."""
    with _lock:
        for meter in meters:
            meter.check_submission(submission)
        for meter in meters:
            meter.record_submission(submission)


def _describe_submission(
    device: Device, method_name: str, circuits: Tape | Sequence[Tape]
) -> Submission:
    if isinstance(circuits, Tape):
        tapes = [circuits]
    else:
        tapes = list(circuits)
    # Braket's cloud simulators run a billed task for each derivative.
    is_braket = str(get_device_name(device)).startswith("braket.")
    if method_name in _DERIVATIVE_METHODS and not is_braket:
        return Submission(tapes, circuits=0, shots=0, jobs=1, device=device)
    circuit_count = 0
    shot_count = 0
    for tape, repeat_count in Counter(tapes).items():  # A dry run repeats one sample's tapes.
        check_shots(device, tape.shots)
        circuits_per_sample, shots_per_sample = _count_sample_cost(tape)
        sample_count = repeat_count
        if tape.batch_size:
            sample_count *= tape.batch_size
        circuit_count += circuits_per_sample * sample_count
        shot_count += shots_per_sample * sample_count
    usage = estimate_usage(device, tapes)
    return Submission(
        tapes,
        circuits=circuit_count,
        shots=shot_count,
        jobs=usage.jobs,
        device=device,
        microseconds=round(1e6 * usage.qpu_seconds),
        left_out=usage.left_out,
    )


def _count_sample_cost(tape: Tape) -> tuple[int, int]:
    """Return the circuits and shots that `qp.Tracker` counts for one sample of `tape`."""
    null_device = qp.device("null.qubit")
    with qp.Tracker(null_device) as tracker:
        null_device.execute([Tape([], tape.measurements, shots=tape.shots)])
    return tracker.totals["executions"], tracker.totals.get("shots", 0)
