"""Hard limits on the circuits, shots, jobs and QPU time that are submitted to devices."""

from collections.abc import Iterator
from contextlib import contextmanager

from .._core.types import Device
from .._core.validation import validate_float, validate_integer
from ..errors import BudgetExceededError
from ..hardware.providers import check_device, get_device_name
from .billing import has_unknown_qpu_time
from .metering import Meter, Submission


class Budget(Meter):
    """The `circuits`, `shots`, `submissions`, `jobs` and `qpu_seconds` of a `budget` block."""

    def __init__(self, device: Device | None, limits: dict[str, float]) -> None:
        super().__init__(device)
        self.limits = limits

    def check_submission(self, submission: Submission) -> None:
        """Raise if `submission` would exceed a limit."""
        super().check_submission(submission)
        if "qpu_seconds" in self.limits and has_unknown_qpu_time(submission.device):
            self.raise_refusal(
                f"`qpu_seconds` cannot limit {get_device_name(submission.device)}, which has no "
                "estimate of QPU time, so nothing was sent. Pass `circuits`, `shots` or `jobs`.",
                ValueError,
            )
        for unit, limit in self.limits.items():
            spent = getattr(self, unit)
            requested = getattr(submission, unit)
            if round(spent + requested, 6) > limit:  # Time is counted in integer microseconds.
                self.raise_refusal(
                    f"The next submission takes {requested:,} {unit}, but {spent:,} of the "
                    f"budget's {limit:,} are spent, so it was not sent. Increase `{unit}`; `plan` "
                    "gives the cost of the whole run.",
                    BudgetExceededError,
                )

    def __repr__(self) -> str:
        units = ["circuits", "shots", "submissions"]
        if "jobs" in self.limits or self.jobs != self.submissions:
            units.append("jobs")
        if "qpu_seconds" in self.limits:
            units.append("qpu_seconds")
        fields = []
        for unit in units:
            field = f"{unit}={getattr(self, unit):,}"
            if unit in self.limits:
                field += f" of {self.limits[unit]:,}"
            fields.append(field)
        return f"Budget({', '.join(fields)})"


@contextmanager
def budget(
    device: Device | None = None,
    *,
    circuits: int | None = None,
    shots: int | None = None,
    jobs: int | None = None,
    qpu_seconds: float | None = None,
) -> Iterator[Budget]:
    """Limit the cost of a `with` block, by refusing any submission that would exceed a limit.

    A refused submission is not sent. Everything that runs inside the block is counted: models,
    their clones and the user's QNodes. Work for other processes is refused, since it could not be
    counted. A submission that fails stays counted, as a provider may charge for part of it. A
    resumed call that only collects an accepted job is not counted.

    Args:
        device: Count only the devices with the same name as this instance. By default every
            PennyLane device is counted.
        circuits: The maximum number of circuits.
        shots: The maximum number of shots, summed over all circuits.
        jobs: The maximum number of jobs, or tasks, that a provider receives.
        qpu_seconds: The maximum QPU time on `qiskit.remote`, as `Plan.qpu_seconds` estimates it.

    Yields:
        The running totals.

    Raises:
        BudgetExceededError: From the call that would exceed a limit.

    Examples:
        >>> import pennylane as qp
        >>> circuit = qp.QNode(lambda: qp.expval(qp.Z(0)), qp.device("default.qubit"), shots=100)
        >>> with budget(shots=250) as spent:
        ...     results = circuit(), circuit()
        >>> spent
        Budget(circuits=2, shots=200 of 250, submissions=2)
    """
    if isinstance(device, str):
        raise TypeError(
            f"`device` is the name {device!r}. Pass an instance, or omit it to count every "
            "device, those given by name included."
        )
    check_device(device)
    count_limits = {"circuits": circuits, "shots": shots, "jobs": jobs}
    limits: dict[str, float] = {}
    for unit, limit in count_limits.items():
        if limit is not None:
            limits[unit] = validate_integer(limit, unit, minimum=0)
    if qpu_seconds is not None:
        limits["qpu_seconds"] = validate_float(qpu_seconds, "qpu_seconds")
    if not limits:
        raise ValueError(
            "`budget` has no limit. Pass `circuits=`, `shots=`, `jobs=` or `qpu_seconds=`."
        )
    meter = Budget(device, limits)
    with meter.open():
        yield meter
