"""What each provider bills for a submission: jobs, QPU time, and charges that are not counted."""

from collections import Counter
from collections.abc import Hashable, Sequence
from math import ceil, sqrt
from typing import NamedTuple

import pennylane as qp

from .._core.types import Device, Tape
from ..hardware.providers import (
    IBM_DEVICE_NAME,
    RuntimeOptions,
    count_shots,
    get_device_name,
    get_explicit_options,
    get_mitigation_methods,
    remove_transforms,
    uses_estimator,
)
from .resources import compute_structure_key, estimate_duration

_IBM_SECONDS_PER_JOB = 2
# IBM's quick estimate of 0.35 ms per shot is the default `rep_delay` plus a typical circuit.
_IBM_DEFAULT_REP_DELAY = 250e-6
_IBM_MIN_CIRCUIT_SECONDS = 100e-6
_IBM_MIN_SHOTS_PER_RANDOMIZATION = 64
_IBM_MAX_AUTO_RANDOMIZATIONS = 32
_IBM_FOLDING_NOISE_FACTORS = (1, 3, 5)
_IBM_PEA_NOISE_FACTORS = (1, 1.5, 2, 2.5, 3)
_IONQ_MIN_DEBIASING_SHOTS = 500
_COMPILER_NOTE = "the gates that the provider's compiler adds, and its mitigation"


class Usage(NamedTuple):
    """The billed quantities of one submission, besides its circuits and shots.

    Attributes:
        jobs: The number of jobs, or of Braket tasks.
        qpu_seconds: The estimated QPU time, or 0 if the provider publishes no formula for it.
        left_out: A description of each charge that these numbers omit.
    """

    jobs: int
    qpu_seconds: float = 0
    left_out: Sequence[str] = ()


def estimate_usage(device: Device, tapes: Sequence[Tape]) -> Usage:
    """Return what the provider bills when `device` executes the preprocessed `tapes`."""
    name = str(get_device_name(device))
    if name == IBM_DEVICE_NAME:
        return _estimate_ibm_usage(device, tapes)
    if name.startswith("ionq"):
        return _estimate_ionq_usage(device, tapes)
    if name.startswith("braket."):
        return _estimate_braket_usage(device, tapes)
    return Usage(jobs=1)


def has_unknown_qpu_time(device: Device) -> bool:
    """Return whether `device` is billed, and its provider publishes no formula for its time."""
    return str(get_device_name(device)).startswith(("ionq.qpu", "braket.aws"))


def _estimate_ionq_usage(device: Device, tapes: Sequence[Tape]) -> Usage:
    shot_counts = {count_shots(tape) for tape in tapes}
    job_count = len(tapes)
    if len(shot_counts) == 1:  # Circuits share a job only if all have the same shots.
        job_count = 1
    notes = [_COMPILER_NOTE]
    if get_device_name(device) == "ionq.qpu":
        notes.append("IonQ's charges per gate and shot, and its minimum charge")
        if _is_ionq_debiasing_enabled(device) and max(shot_counts) >= _IONQ_MIN_DEBIASING_SHOTS:
            notes.append("IonQ's debiasing, which raises the minimum charge")
    return Usage(job_count, left_out=notes)


def _is_ionq_debiasing_enabled(device: Device) -> bool:
    is_default = getattr(device, "gateset", "qis") == "qis"
    settings = getattr(device, "error_mitigation", None)
    if not settings:
        return is_default
    return bool(settings.get("debiasing", settings.get("debias", is_default)))


def _estimate_braket_usage(device: Device, tapes: Sequence[Tape]) -> Usage:
    task_count = _count_braket_tasks(device, tapes)
    if not str(get_device_name(device)).startswith("braket.aws"):
        return Usage(task_count)
    notes = [_COMPILER_NOTE, "the storage of the results in S3"]
    if device._device.type == "SIMULATOR":
        notes.append("the simulator's run time, which is billed for at least 3 seconds per task")
    if "errorMitigation" in repr(device._run_kwargs):
        notes.append("debiasing, which sets a minimum number of shots per task")
    return Usage(task_count, left_out=notes)


def _count_braket_tasks(device: Device, tapes: Sequence[Tape]) -> int:
    circuits_per_task = getattr(device, "_max_program_set_executables", None)
    if not circuits_per_task:  # The device does not support program sets.
        circuits_per_task = 1
    shadow_tapes = [
        tape
        for tape in tapes
        if isinstance(tape.measurements[0], qp.measurements.MeasurementTransform)
    ]
    if shadow_tapes:  # Each snapshot of a classical shadow is a separate circuit.
        shadow_task_count = sum(
            ceil(tape.shots.total_shots / circuits_per_task) for tape in shadow_tapes
        )
        return len(tapes) - len(shadow_tapes) + shadow_task_count
    distinct_shots = {tape.shots for tape in tapes}
    if len(distinct_shots) == 1 and all(distinct_shots):  # A program set needs equal, finite shots.
        return ceil(len(tapes) / circuits_per_task)
    return len(tapes)


def _estimate_ibm_usage(device: Device, tapes: Sequence[Tape]) -> Usage:
    """Estimate the usage of `tapes` by IBM's formula.

    The QPU time is an overhead per job, plus `rep_delay` and the circuit's duration per shot.
    """
    from qiskit_ibm_runtime import Batch, IBMBackend  # Qiskit is optional, and slow to import.

    plugin_device = remove_transforms(device)
    is_batched = not hasattr(device, "backend")  # `BatchedRemote` has no `backend`.
    job_count = len(tapes)
    if is_batched:  # There is one job per primitive.
        job_count = len({uses_estimator(tape) for tape in tapes})
    options = get_explicit_options(device)
    rep_delay = options.get("execution", {}).get("rep_delay")
    if rep_delay is None:
        rep_delay = getattr(plugin_device.backend, "default_rep_delay", _IBM_DEFAULT_REP_DELAY)

    qpu_seconds = float(_IBM_SECONDS_PER_JOB * job_count)
    notes = []
    durations: dict[Hashable, float] = {}
    for tape, repeat_count in Counter(tapes).items():
        shots = tape.shots.total_shots
        is_estimator = uses_estimator(tape)
        methods: set[str] = set()
        if is_estimator:
            methods = get_mitigation_methods(options, default_level=1)
            if not is_batched and _does_plugin_round_up(shots):
                shots += 1
                notes.append("one shot per circuit from the plugin's rounding of the precision")
        twirled_shots = _count_twirled_shots(shots, options, methods, is_estimator=is_estimator)
        if twirled_shots > shots:
            notes.append(f"twirling, which rounds {shots:,} shots up to {twirled_shots:,}")
        if isinstance(plugin_device.backend, IBMBackend):  # Local backends do not twirl.
            shots = twirled_shots
        structure_key = compute_structure_key(tape)
        if structure_key not in durations:
            durations[structure_key] = estimate_duration(device, tape)
        for noise_factor in _get_noise_factors(options, methods):
            duration = max(noise_factor * durations[structure_key], _IBM_MIN_CIRCUIT_SECONDS)
            qpu_seconds += repeat_count * shots * (rep_delay + duration)
        notes += _describe_mitigation(options, methods)

    session = plugin_device.session
    if session is not None and not isinstance(session, Batch):
        notes.append("the idle time of the session, which is billed for its whole length")
    unique_notes = list(dict.fromkeys(notes))
    return Usage(job_count, qpu_seconds, unique_notes)


def _does_plugin_round_up(shots: int) -> bool:
    """Return whether the plugin's conversion of `shots` to a precision adds one shot."""
    precision = sqrt(1 / shots)
    return ceil(1 / precision**2) > shots


def _count_twirled_shots(
    shots: int, options: RuntimeOptions, methods: set[str], *, is_estimator: bool
) -> int:
    """Round `shots` up to complete randomizations, as `TwirlingOptions` documents.

    Args:
        shots: The requested shots of one circuit.
        options: The result of `get_explicit_options`.
        methods: The mitigation methods that apply to the circuit.
        is_estimator: Whether the circuit runs on the Estimator, which twirls by default.
    """
    twirling = options.get("twirling", {})
    level = 0
    if is_estimator:
        level = options.get("resilience_level", 1)
    twirls_measurements = twirling.get("enable_measure", level >= 1) or "measure" in methods
    twirls_gates = twirling.get("enable_gates", level == 2) or _uses_noise_learning(
        options, methods
    )
    if not (twirls_measurements or twirls_gates):
        return shots
    randomization_count = twirling.get("num_randomizations", "auto")
    shots_per_randomization = twirling.get("shots_per_randomization", "auto")
    if shots_per_randomization == "auto":
        if randomization_count != "auto":
            shots_per_randomization = ceil(shots / randomization_count)
        elif "pec" in methods:
            shots_per_randomization = _IBM_MIN_SHOTS_PER_RANDOMIZATION
        else:
            shots_per_randomization = max(
                _IBM_MIN_SHOTS_PER_RANDOMIZATION, ceil(shots / _IBM_MAX_AUTO_RANDOMIZATIONS)
            )
    if randomization_count == "auto":
        randomization_count = ceil(shots / shots_per_randomization)
    return max(shots, randomization_count * shots_per_randomization)


def _get_zne_options(options: RuntimeOptions) -> RuntimeOptions:
    return options.get("resilience", {}).get("zne", {})


def _get_noise_factors(options: RuntimeOptions, methods: set[str]) -> Sequence[float]:
    if "zne" not in methods:
        return (1,)
    default_factors: Sequence[float] = _IBM_FOLDING_NOISE_FACTORS
    if _uses_noise_learning(options, methods):
        default_factors = _IBM_PEA_NOISE_FACTORS
    return _get_zne_options(options).get("noise_factors", default_factors)


def _uses_noise_learning(options: RuntimeOptions, methods: set[str]) -> bool:
    """Return whether `methods` use probabilistic error cancellation or amplification (PEC, PEA)."""
    amplifier = _get_zne_options(options).get("amplifier")
    return "pec" in methods or ("zne" in methods and amplifier == "pea")


def _describe_mitigation(options: RuntimeOptions, methods: set[str]) -> list[str]:
    """Return a note for each cost of the mitigation `methods` that the counts omit."""
    notes = []
    if "zne" in methods:
        run_count = len(_get_noise_factors(options, methods))
        notes.append(
            f"zero-noise extrapolation's {run_count} runs of each circuit, except in the QPU time"
        )
    if "measure" in methods:
        notes.append("the shots that calibrate the Estimator's read-out mitigation")
    if "pec" in methods:
        notes.append("the extra shots of probabilistic error cancellation")
    if _uses_noise_learning(options, methods):
        notes.append("the circuits that learn the noise of each layer, for PEC or PEA")
    return notes
