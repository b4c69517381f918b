"""Count the cost of a function by a dry run, in which devices return placeholder values."""

import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pennylane as qp

from .._core.storage.files import writes_discarded
from .._core.types import Tape
from .._core.validation import validate_float
from ..hardware.dispatch import fidelity_limit
from ..hardware.providers import (
    IBM_DEVICE_NAME,
    CircuitResources,
    get_device_name,
    remove_transforms,
)
from ..hardware.route import call_interceptor
from .dry_run import CostCache, create_placeholder_result
from .guards import hide_from_other_threads, refuse_new_processes
from .meta_estimators import (
    add_costliest_refit,
    find_adaptive_wrappers,
    has_fixed_candidates,
    is_meta_estimator,
)
from .metering import Meter, Submission, list_thread_meters
from .resources import compute_circuit_size, compute_structure_key, compute_transpiled_size

# Settings that would store placeholder results, or show them.
_DRY_RUN_SETTINGS = {"checkpoint": None, "callbacks": None, "progress": False}


@dataclass(frozen=True, kw_only=True, repr=False)
class Plan:
    """The cost that a run would have on its devices.

    Attributes:
        circuits: The number of circuits, which `qp.Tracker` calls executions.
        shots: The number of shots, summed over all circuits.
        submissions: The number of calls to a device, which `qp.Tracker` calls batches.
        jobs: The number of jobs, or tasks, that the provider receives.
        two_wire_gates: The maximum number in one circuit, including state preparation.
        depth: The maximum depth of one circuit.
        transpiled: Whether those two are counted after the provider's transpiler has routed them.
        estimated_fidelity: The product of the success probabilities of a routed circuit's gates and
            measurements, from the backend's calibration. It is the lowest among the circuits,
            normally that of the largest. None without a calibration.
        qpu_seconds: IBM's estimate of the QPU time, or None for other devices.
        left_out: A description of each charge of the provider that these counts omit.
        adaptive: The reasons why the real counts may differ. Empty if the counts are exact.
        bounded: Whether the real run cannot submit more.
    """

    circuits: int
    shots: int
    submissions: int
    two_wire_gates: int
    depth: int
    jobs: int
    transpiled: bool = False
    estimated_fidelity: float | None = None
    qpu_seconds: float | None = None
    left_out: tuple[str, ...] = ()
    adaptive: tuple[str, ...] = ()
    bounded: bool = True

    @property
    def upper_bound(self) -> bool:
        """Whether the counts are an upper bound, because the run depends on its results."""
        return bool(self.adaptive) and self.bounded

    def price(
        self,
        *,
        per_circuit: float = 0,
        per_shot: float = 0,
        per_submission: float = 0,
        per_job: float = 0,
        per_qpu_second: float = 0,
    ) -> float:
        """Return the price at the given rates, in their currency.

        Args:
            per_circuit: The price of one circuit.
            per_shot: The price of one shot.
            per_submission: The price of one call to the device.
            per_job: The price of one job or task.
            per_qpu_second: The price of one second of `qpu_seconds`.

        Raises:
            ValueError: If `per_qpu_second` is given for circuits without an estimate of QPU time.
        """
        time_rate = validate_float(per_qpu_second, "per_qpu_second")
        if time_rate and self.circuits and self.qpu_seconds is None:
            raise ValueError(
                f"`per_qpu_second` is {per_qpu_second!r}, but `qpu_seconds` is None: only "
                "`qiskit.remote` has an estimate of QPU time. Pass `per_shot` or `per_job`."
            )
        count_price = sum(
            [
                self.circuits * validate_float(per_circuit, "per_circuit"),
                self.shots * validate_float(per_shot, "per_shot"),
                self.submissions * validate_float(per_submission, "per_submission"),
                self.jobs * validate_float(per_job, "per_job"),
            ]
        )
        if self.qpu_seconds is None:
            return count_price
        return time_rate * self.qpu_seconds + count_price

    def __repr__(self) -> str:
        totals = (
            f"{self.circuits:,} circuits, {self.shots:,} shots, {self.submissions:,} submissions"
        )
        if self.jobs != self.submissions or self.qpu_seconds is not None:
            totals += f", {self.jobs:,} jobs"
        size_label = "Largest circuit"
        if self.transpiled:
            size_label += ", transpiled"
        lines = [
            f"Plan: {totals}",
            f"{size_label}: {self.two_wire_gates:,} two-wire gates, depth {self.depth:,}",
        ]
        if self.estimated_fidelity is not None:
            lines.append(f"Estimated fidelity: {self.estimated_fidelity:.2g}")
        if self.qpu_seconds is not None:
            lines.append(f"Estimated QPU time: {self.qpu_seconds / 60:,.1f} minutes")
        lines += [f"Not counted: {charge}." for charge in self.left_out]
        if self.bounded:
            caveat = "This is an upper bound"
        else:
            caveat = "The real run may submit more"
        lines += [f"{caveat}: {reason}" for reason in self.adaptive]
        return "\n".join(lines)


def plan(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Plan:
    """Count what `function(*args, **kwargs)` would submit, and submit nothing.

    The function is executed, but every PennyLane device returns placeholder values. This package's
    models are restored afterwards, and it writes no file. joblib runs in this process. New worker
    processes are refused, and so are circuits from other threads. A user-defined function keeps
    its other side effects, and if it branches on results, only the branch that the placeholder
    values select is counted.

    Args:
        function: Such as `model.predict`, `model.fit`, `search.fit` or `qp.grad(cost)`.
        *args: Its arguments.
        **kwargs: Its keyword arguments.

    Examples:
        >>> @qp.qnode(qp.device("default.qubit"), shots=100)
        ... def circuit(w):
        ...     qp.RY(w[0], 0)
        ...     qp.CRX(w[1], [0, 1])
        ...     return qp.expval(qp.Z(1))
        >>> cost = plan(qp.grad(circuit), qp.numpy.array([0.1, 0.2]))
        >>> cost
        Plan: 7 circuits, 700 shots, 2 submissions
        Largest circuit: 1 two-wire gates, depth 2
        >>> round(cost.price(per_circuit=0.3, per_shot=0.001), 2)
        2.8
    """
    if not callable(function):
        raise TypeError(
            f"`function` must be callable, but got a {type(function).__name__}. Pass the function "
            "and its arguments separately, as in `plan(model.fit, X, y)`."
        )
    owner = getattr(function, "__self__", None)
    jax = sys.modules.get("jax")
    if jax is not None and not hasattr(owner, "get_params"):
        jax.clear_caches()  # A function that is already compiled would not access its device.

    meter = _DryRunMeter()
    with meter.open(), meter.exit_stack, joblib.parallel_config(backend="sequential"):
        meter.exit_stack.enter_context(writes_discarded.set(True))
        meter.exit_stack.enter_context(call_interceptor.set(CostCache(meter)))
        meter.exit_stack.enter_context(refuse_new_processes())
        if is_meta_estimator(owner):
            meter.isolate_state(owner, overrides={})
        wrappers = find_adaptive_wrappers([owner, *args, *kwargs.values()])
        result = function(*args, **kwargs)
        _wait_for_jax(result)

        if meter.has_fitted:
            for wrapper in wrappers:
                record_worst_case_reason(
                    f"{type(wrapper).__name__} chooses what to fit next from the scores."
                )
                if wrapper is owner and has_fixed_candidates(wrapper):
                    add_costliest_refit(meter, wrapper, args, kwargs)
                else:
                    meter.is_bounded = False
    return meter.build_plan()


def is_dry_run() -> bool:
    """Return whether `plan` is running, so that devices return placeholder values."""
    return _find_dry_run_meter() is not None


def record_worst_case_reason(reason: str) -> None:
    """Under `plan`, record the `reason` why the counts are those of a worst case."""
    meter = _find_dry_run_meter()
    if meter is not None and reason not in meter.adaptive_reasons:
        meter.adaptive_reasons.append(reason)


def isolate_for_plan(estimator: object) -> None:
    """Under `plan`, give `estimator` a copy of its state to fit, which is discarded afterwards."""
    meter = _find_dry_run_meter()
    if meter is None:
        return
    state = vars(estimator)
    checkpoint = state.get("checkpoint")
    if checkpoint is not None and Path(checkpoint).exists():
        record_worst_case_reason(
            "a run that resumes from its checkpoint skips the work stored there."
        )
    if state.get("callbacks"):
        record_worst_case_reason("a callback may stop training early.")
    meter.has_fitted = True
    meter.exit_stack.enter_context(hide_from_other_threads(estimator))
    meter.isolate_state(estimator, overrides=_DRY_RUN_SETTINGS)


def restore_after_plan(*instances: object) -> None:
    """Under `plan`, restore the current attributes of `instances` when the dry run ends."""
    meter = _find_dry_run_meter()
    if meter is None:
        return
    for instance in instances:
        state = vars(instance)
        meter.exit_stack.callback(state.update, dict(state))


class _DryRunMeter(Meter):
    """The meter of `plan`. It replaces the devices' results, and records the circuits' sizes.

    Attributes:
        adaptive_reasons: Becomes `Plan.adaptive`.
        is_bounded: Becomes `Plan.bounded`.
        has_fitted: Whether an estimator of this package was fitted.
        exit_stack: Undoes the changes of the dry run when it ends.
    """

    def __init__(self) -> None:
        super().__init__()
        self.adaptive_reasons: list[str] = []
        self.is_bounded = True
        self.has_fitted = False
        self.exit_stack = ExitStack()
        # By device and circuit structure.
        self._circuit_sizes: dict[Hashable, CircuitResources] = {}
        self._omitted_charges: dict[str, None] = {}  # An ordered set.
        self._rng = np.random.default_rng(0)

    def record_submission(self, submission: Submission) -> None:
        super().record_submission(submission)
        if _has_abstract_parameters(submission.tapes[:1]):
            # JAX would keep the placeholder values in the function that it is compiling.
            self.exit_stack.callback(sys.modules["jax"].clear_caches)
        self._omitted_charges |= dict.fromkeys(submission.left_out)
        device_name = get_device_name(submission.device)
        device_key: Hashable = device_name
        if device_name == IBM_DEVICE_NAME:  # Each instance has its own backend and layout.
            device_key = remove_transforms(submission.device)
        for tape in dict.fromkeys(submission.tapes):
            key = (device_key, compute_structure_key(tape))
            if key not in self._circuit_sizes:
                if device_name == IBM_DEVICE_NAME:
                    self._circuit_sizes[key] = compute_transpiled_size(submission.device, tape)
                else:
                    self._circuit_sizes[key] = compute_circuit_size(tape)
            fidelity = self._circuit_sizes[key].fidelity
            if fidelity is not None and fidelity < fidelity_limit.get():
                record_worst_case_reason("a circuit is below `min_fidelity`, and would be refused.")

    def get_device_stub(self) -> Callable[..., Any]:
        return partial(create_placeholder_result, self._rng)

    def isolate_state(self, estimator: object, overrides: Mapping[str, Any]) -> None:
        """Deep-copy the attributes of `estimator`, with `overrides`, until the dry run ends."""
        state = vars(estimator)
        # Callbacks run in reverse order: the copy is cleared, and then the original is restored.
        self.exit_stack.callback(state.update, dict(state))
        self.exit_stack.callback(state.clear)
        dry_run_state = {name: overrides.get(name, value) for name, value in state.items()}
        state.update(deepcopy(dry_run_state))

    def build_plan(self) -> Plan:
        """Return the totals as a `Plan`."""
        sizes = self._circuit_sizes.values()
        fidelities = [size.fidelity for size in sizes if size.fidelity is not None]
        qpu_seconds = None
        if self.microseconds:
            qpu_seconds = self.qpu_seconds
        return Plan(
            circuits=self.circuits,
            shots=self.shots,
            submissions=self.submissions,
            two_wire_gates=max((size.two_wire_gates for size in sizes), default=0),
            depth=max((size.depth for size in sizes), default=0),
            jobs=self.jobs,
            transpiled=self.microseconds > 0,
            estimated_fidelity=min(fidelities, default=None),
            qpu_seconds=qpu_seconds,
            left_out=tuple(self._omitted_charges),
            adaptive=tuple(self.adaptive_reasons),
            bounded=self.is_bounded,
        )


def _find_dry_run_meter() -> _DryRunMeter | None:
    for meter in list_thread_meters():
        if isinstance(meter, _DryRunMeter):
            return meter
    return None


def _has_abstract_parameters(tapes: Sequence[Tape]) -> bool:
    parameters = (value for tape in tapes for op in tape.operations for value in op.data)
    return any(map(qp.math.is_abstract, parameters))


def _wait_for_jax(result: object) -> None:
    """Block until `result` is computed: a jitted call may return before it reaches the device."""
    jax = sys.modules.get("jax")
    if jax is not None:
        jax.block_until_ready(result)
