"""Provider-specific properties of a device: its name, its job limits and its settings."""

import re
from collections.abc import Collection
from dataclasses import is_dataclass
from math import inf
from typing import Any, NamedTuple

import numpy as np
import pennylane as qp

from .._core.types import Device, DeviceLike, Tape
from .._core.workarounds import check_remote_wires
from ..errors import TooLargeError

NATIVE_DEVICE_NAME = "symreg.qubit"
IBM_DEVICE_NAME = "qiskit.remote"

RETRY_DELAYS = (0.5, 1, 2, 4, 8, 16, 32, 64)
"""Seconds before each retry. They span two windows of IBM's limit of five jobs per minute."""

ESTIMATOR_OPTIONS = ("resilience_level", "resilience", "seed_estimator", "default_precision")
"""The runtime options that IBM's Estimator takes and its Sampler does not."""

type RuntimeOptions = dict[str, Any]
"""Options of IBM's primitives, by name."""

# The attributes in which plugins store the settings that affect their results.
_SETTING_ATTRIBUTES = (
    # Qiskit
    "_kwargs",
    "_transpile_args",
    "run_args",
    "transpile_args",
    # Braket
    "_noise_model",
    "_run_kwargs",
    "_verbatim",
    # IonQ
    "target",
    "gateset",
    "noise_model",
    "error_mitigation",
    "sharpen",
    "compilation",
    # Tensor networks
    "_max_bond_dim",
)
# These options do not affect the distribution of the results.
_IGNORED_OPTION_PATTERN = re.compile("seed|default_shots|max_execution_time|environment")
_MEMORY_ADDRESS_PATTERN = re.compile(r" at 0x\w+")


class CircuitResources(NamedTuple):
    """The size of one circuit, and its estimated fidelity if the device has a calibration."""

    two_wire_gates: int
    depth: int
    fidelity: float | None = None


class JobLimits(NamedTuple):
    """The maximum size of one job. `circuits`, `gates` and `shots` are totals over the job."""

    circuits: float = inf
    gates: float = inf
    shots: float = inf
    shots_per_circuit: float = inf

    def split_tapes(self, tapes: list[Tape]) -> list[list[Tape]]:
        """Split `tapes` into consecutive jobs, each filled up to the limits.

        Raises:
            TooLargeError: If a single tape exceeds a limit.
        """
        if self == JobLimits():
            return [tapes]
        jobs: list[list[Tape]] = []
        remaining_capacity = np.zeros(3)  # Circuits, gates and shots. The first tape opens a job.
        for tape in tapes:
            gate_count = len(tape.operations) + len(tape.diagonalizing_gates)
            shot_count = count_shots(tape)
            _check_limit(gate_count, self.gates, "gates")
            _check_limit(shot_count, min(self.shots, self.shots_per_circuit), "shots")
            size = np.array([1, gate_count, shot_count])
            if tape.batch_size:
                size *= tape.batch_size
            if (size > remaining_capacity).any():
                jobs.append([])
                remaining_capacity = np.array([self.circuits, self.gates, self.shots], float)
            jobs[-1].append(tape)
            remaining_capacity -= size
        return jobs


def _check_limit(count: int, limit: float, unit: str) -> None:
    if count > limit:
        raise TooLargeError(
            f"A circuit has {count:,} {unit}, and this provider's limit is {limit:,}, so nothing "
            f"was sent. Use fewer {unit}."
        )


def count_shots(tape: Tape) -> int:
    """Return the total number of shots of `tape`, or 0 if it is analytic."""
    if tape.shots.total_shots is None:
        return 0
    return tape.shots.total_shots


def get_job_limits(device: Device) -> JobLimits:
    """Return the published limits of one job, or for Braket those that `device` reports."""
    name = str(get_device_name(device))
    if name == IBM_DEVICE_NAME:
        return JobLimits(shots=10**7)
    if name.startswith("ionq"):
        return JobLimits(circuits=5000, gates=150_000)
    if name == "braket.aws.qubit":
        return _get_braket_limits(device)
    return JobLimits()


def _get_braket_limits(device: Device) -> JobLimits:
    properties = device._device.properties
    max_shots = properties.service.shotsRange[1]
    if device._max_program_set_executables is None:  # Each circuit is a task.
        if device.parallel:
            return JobLimits(shots_per_circuit=max_shots)
        return JobLimits(circuits=1, shots_per_circuit=max_shots)
    program_set = properties.action["braket.ir.openqasm.program_set"]
    return JobLimits(
        circuits=program_set.maximumExecutables,
        shots=program_set.maximumTotalShots,
        shots_per_circuit=max_shots,
    )


def get_device_name(device: DeviceLike) -> str | None:
    """Return the name under which `qp.device` creates `device`. It contains no credentials.

    Examples:
        >>> get_device_name(qp.device("default.qubit", wires=2))
        'default.qubit'
    """
    if device is None or isinstance(device, str):
        return device
    return str(getattr(device, "short_name", device.name))


def check_device(device: DeviceLike) -> None:
    """Raise if `device` has the wrong type, or has wires for which its plugin is incorrect."""
    if isinstance(device, str | None):
        return
    if not isinstance(device, qp.devices.Device):
        raise TypeError(
            f"`device` is a {type(device).__name__}. Pass a name such as 'lightning.qubit', or "
            "the result of `qp.device`. A provider's backend is an argument of that call: "
            "`qp.device('qiskit.remote', wires=5, backend=backend)`."
        )
    check_remote_wires(str(get_device_name(device)), device.wires)


def check_shots(device: DeviceLike, shots: object) -> None:
    """Raise if `shots` is unset although `device` always samples, with its default shots."""
    name = str(get_device_name(device))
    if not shots and name.startswith("qiskit.") and not getattr(device, "_is_state_backend", False):
        raise ValueError(
            f"This `{name}` device always samples, but `shots` is None, so neither its cost nor "
            "its standard errors can be computed. Pass a number of shots, such as 1000."
        )


def remove_transforms(device: Device) -> Device:
    """Return the device that a user's transforms, such as `qp.add_noise`, were attached to."""
    while hasattr(device, "original_device"):
        device = device.original_device
    return device


def get_plugin_device(device: Device) -> Device:
    """Return the plugin's object, without transforms or the facade of the legacy interface."""
    device = remove_transforms(device)
    return getattr(device, "target_device", device)


def get_backend_settings(device: DeviceLike) -> dict[str, str]:
    """Return, as text, the settings that can make two devices of one name give different results.

    The text enters the digests of stored jobs and checkpoints, so it is the same in every process.
    """
    device = get_plugin_device(device)
    backend = getattr(device, "backend", None)
    backend_options = getattr(backend, "options", None)
    aws_device = getattr(device, "_device", None)
    readout_error = getattr(device, "readout_err", None)
    if not readout_error:
        readout_error = None  # An error probability of 0 equals the default.
    settings = {
        "readout": readout_error,
        "backend": getattr(backend, "name", backend),
        "noise": getattr(backend_options, "noise_model", None),
        "braket": getattr(aws_device, "name", None),
    }
    for name in _SETTING_ATTRIBUTES:
        settings[name] = getattr(device, name, None)

    descriptions = {}
    for name, value in settings.items():
        text = str(_normalize_setting(value))
        if text not in ("None", "{}"):
            descriptions[name] = _MEMORY_ADDRESS_PATTERN.sub("", text)
    return descriptions


def _normalize_setting(value: Any) -> Any:
    """Return `value` as plain data, without the options that are unset or ignored."""
    if hasattr(value, "noise_instructions"):  # Qiskit's noise model gives each error a random ID.
        errors = value.to_dict(serializable=True)["errors"]
        return [error | {"id": None} for error in errors]
    if is_dataclass(value):
        value = vars(value)
    if not isinstance(value, dict):
        if repr(value) == "Unset":
            return None
        return value
    options = {}
    for name, option in sorted(value.items()):
        if _IGNORED_OPTION_PATTERN.search(str(name)):
            continue
        normalized_option = _normalize_setting(option)
        is_empty = isinstance(normalized_option, dict) and not normalized_option
        if normalized_option is not None and not is_empty:
            options[name] = normalized_option
    return options


def is_provider(device: DeviceLike) -> bool:
    """Return whether the job limits and billing of IBM, IonQ or Braket apply to `device`."""
    return str(get_device_name(device)).startswith((IBM_DEVICE_NAME, "ionq", "braket."))


def is_ionq_cloud(device: Device) -> bool:
    """Return whether `device` submits its jobs through IonQ's plugin."""
    return has_class_name(get_plugin_device(device), {"IonQDevice"})


def is_braket_cloud(device: Device) -> bool:
    """Return whether `device` submits its tasks to Amazon Braket."""
    return has_class_name(get_plugin_device(device), {"BraketAwsQubitDevice"})


def has_class_name(instance: object, class_names: Collection[str]) -> bool:
    """Return whether the class of `instance`, or one of its bases, is named in `class_names`.

    This replaces `isinstance` for the classes of optional packages, which are slow to import.
    """
    return any(base.__name__ in class_names for base in type(instance).__mro__)


def has_variable_sample_count(device: Device) -> bool:
    """Return whether the number of samples can differ from `shots`.

    IonQ's plugin rounds `probability * shots` for each outcome, and Braket omits failed shots.
    """
    return is_ionq_cloud(device) or is_braket_cloud(device)


def uses_estimator(tape: Tape) -> bool:
    """Return whether the preprocessed `tape` runs on IBM's Estimator, and not on its Sampler."""
    measurement = tape.measurements[0]
    estimator_types = qp.measurements.ExpectationMP | qp.measurements.VarianceMP
    return isinstance(measurement, estimator_types) and bool(measurement.obs.pauli_rep)


def get_runtime_options(device: Device) -> RuntimeOptions:
    """Return a shallow copy of the options that a `qiskit.remote` device passes to primitives."""
    return dict(remove_transforms(device)._kwargs)


def get_explicit_options(device: Device) -> RuntimeOptions:
    """Return the runtime options that are set on a `qiskit.remote` device, as dictionaries."""
    return _normalize_setting(get_runtime_options(device))


def get_mitigation_methods(options: RuntimeOptions, default_level: int) -> set[str]:
    """Return which of `"measure"`, `"zne"` and `"pec"` IBM's Estimator applies.

    Args:
        options: The result of `get_explicit_options`.
        default_level: The `resilience_level` to assume if `options` has none.
    """
    level = options.get("resilience_level", default_level)
    resilience = options.get("resilience", {})
    defaults = {"measure": level >= 1, "zne": level == 2, "pec": False}
    return {
        method
        for method, is_default in defaults.items()
        if resilience.get(f"{method}_mitigation", is_default)
    }


def is_mitigation_enabled(device: Device) -> bool:
    """Return whether the options of `device` enable mitigation, which IBM's Estimator applies."""
    if get_device_name(device) != IBM_DEVICE_NAME:
        return False
    return bool(get_mitigation_methods(get_explicit_options(device), default_level=0))
