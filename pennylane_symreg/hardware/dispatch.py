"""Splitting of a submission into jobs, and the retry, validation and storage of each job."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
import pennylane as qp
from pennylane.devices import ExecutionConfig
from pennylane.transforms.core import BoundTransform

from .._core.types import Device, DeviceLike, Operator, Tape, TransformResult
from .._core.workarounds import split_batch
from ..circuits.capture.record import get_device_transforms, is_small_gate
from ..errors import BudgetExceededError
from ..simulator import replay
from . import braket, ionq, providers
from .journal import JobToken, current_journal
from .providers import IBM_DEVICE_NAME, get_backend_settings, get_device_name, remove_transforms
from .retries import retry_job
from .validation import is_finite, validate_finite, validate_job_results

dry_run_repeat_count: ContextVar[int] = ContextVar("dry_run_repeat_count", default=1)
"""The number of samples that the circuits of a dry run represent."""

fidelity_limit: ContextVar[float] = ContextVar("fidelity_limit", default=0.0)
"""A submission is refused if one of its circuits has a lower estimated fidelity."""

resumed_job_token: ContextVar[JobToken | None] = ContextVar("resumed_job_token", default=None)
"""The token of the current device call, if that call may only collect an accepted job."""

# Marks an error as caused by the device, and not by the circuits.
_DEVICE_ERROR_NOTE = (
    "The device raised this while it ran circuits. With `checkpoint=`, the call resumes."
)
_LOCAL_SIMULATOR_MODULES = ("pennylane.devices.", "pennylane_lightning.", "pennylane_symreg.")
_DELEGATED_METHODS = (
    "setup_execution_config",
    "supports_derivatives",
    "supports_jvp",
    "supports_vjp",
    "compute_derivatives",
    "compute_jvp",
    "compute_vjp",
    "execute_and_compute_derivatives",
    "execute_and_compute_jvp",
    "execute_and_compute_vjp",
)

type _JobFunction = Callable[[JobToken], Any]
"""Runs one job under a token, and returns its results."""

type _ResultValidator = Callable[[Any], None]
"""Raises `InvalidResultError` for invalid results of a job."""


class Dispatcher(qp.devices.Device):
    """A wrapper around a device that splits each submission by the provider's job limits.

    It retries a job after a transient error, validates its results, and stores them in the active
    journal, if there is one.

    Args:
        device: The device to wrap, with any transforms that the user has attached to it.
        is_transformed: Whether those transforms have already been applied to the tapes.

    Attributes:
        early_transforms: The user's transforms that must run before the device's preprocessing.
        has_late_transforms: Whether any of the user's transforms run after it.
    """

    def __init__(self, device: Device, *, is_transformed: bool = False) -> None:
        super().__init__(wires=device.wires)
        self.device = device
        self.capabilities = device.capabilities
        self._is_transformed = is_transformed
        self._min_fidelity = fidelity_limit.get()  # A backward pass runs outside its context.
        self._is_ibm = get_device_name(device) == IBM_DEVICE_NAME

        user_transforms = get_device_transforms(device)
        # Folding must see the gates before any noise, and IBM's plugin runs only its gate set.
        self._hoisted_transforms = [
            transform
            for transform in user_transforms
            if self._is_ibm or is_extrapolation(transform)
        ]
        self.has_late_transforms = len(self._hoisted_transforms) < len(user_transforms)
        self.early_transforms = qp.CompilePipeline(*self._hoisted_transforms)
        if any(map(is_extrapolation, user_transforms)):
            self.early_transforms = qp.CompilePipeline(_prepare_for_folding) + self.early_transforms
            self.early_transforms += create_barrier_pipeline(device)

        self._executor = device
        if self._is_ibm:
            from .ibm import BatchedRemote  # Qiskit is optional, and slow to import.

            self._executor = BatchedRemote(device)

        for method in _DELEGATED_METHODS:
            setattr(self, method, partial(_call_method, device, method))
        if providers.is_braket_cloud(device):  # Its adjoint method runs billed tasks too.
            for method in ("compute_derivatives", "execute_and_compute_derivatives"):
                setattr(self, method, partial(self._run_braket_adjoint, method))

    @property
    def name(self) -> str:
        """The name of the wrapped device."""
        return str(self.device.name)

    def preprocess_transforms(
        self, execution_config: ExecutionConfig | None = None
    ) -> qp.CompilePipeline:
        """Return the device's pipeline, without the user's transforms if they are applied."""
        if self._is_transformed:
            return remove_transforms(self.device).preprocess_transforms(execution_config)
        hoisted_functions = [transform.tape_transform for transform in self._hoisted_transforms]
        remaining_transforms = [
            transform
            for transform in self.device.preprocess_transforms(execution_config)
            if transform.tape_transform not in hoisted_functions
        ]
        return self.early_transforms + qp.CompilePipeline(*remaining_transforms)

    def execute(
        self, circuits: Sequence[Tape], execution_config: ExecutionConfig | None = None
    ) -> tuple[Any, ...]:
        """Run `circuits` in as few jobs as the provider's limits allow."""
        repeated_circuits = list(circuits) * dry_run_repeat_count.get()
        jobs = providers.get_job_limits(self.device).split_tapes(repeated_circuits)
        needs_validation = self._check_parameters(circuits)
        if self._is_ibm and self._min_fidelity and not _is_dry_run():
            self._executor.check_fidelity(circuits, self._min_fidelity)
        if len(jobs) > 1 and self._is_ibm:
            # An error in a later job must be raised before the first job is billed.
            self._executor.validate_circuits(circuits)
        results: list[Any] = []
        for tapes in jobs:
            run = partial(self._run_job, "execute", tapes, execution_config)
            if needs_validation:
                validate = partial(validate_job_results, tapes=tapes, device=self.device)
                results += self._get_results(tapes, run, validate)
            else:
                results += _run_and_validate(run, JobToken())
        return tuple(results[: len(circuits)])

    def _run_braket_adjoint(
        self, method: str, circuits: Sequence[Tape], execution_config: ExecutionConfig | None = None
    ) -> Any:
        """Call the derivative method `method` of a Braket device as one resumable job."""

        def run_job(job_token: JobToken) -> Any:
            results = self._run_job(method, circuits, execution_config, job_token)
            return braket.convert_to_floats(results)

        needs_validation = self._check_parameters(circuits)
        if not needs_validation:
            return _run_and_validate(run_job, JobToken())
        trainable_indices = [list(tape.trainable_params) for tape in circuits]
        validate = partial(validate_finite, device=self.device)
        return self._get_results(circuits, run_job, validate, (method, trainable_indices))

    def _check_parameters(self, tapes: Sequence[Tape]) -> bool:
        """Raise for non-finite parameters, and return whether to validate and store the results."""
        is_local = _is_local_simulator(self.device)
        if is_local and current_journal.get() is None:
            return False
        if not all(map(_has_numpy_parameters, tapes)):
            return False
        if is_finite([op.data for tape in tapes for op in tape.operations]):
            return not _is_dry_run()  # A dry run has only placeholder results.
        if is_local:  # The caller reports the NaN, with its sample or its step.
            return False
        raise FloatingPointError(
            "A gate parameter is NaN or infinite, so nothing was sent to "
            f"{get_device_name(self.device)}. Check the inputs, the weights and the learning rate."
        )

    def _get_results(
        self,
        tapes: Sequence[Tape],
        run: _JobFunction,
        validate: _ResultValidator,
        request_key: tuple[object, ...] = (),
    ) -> Any:
        """Return the validated results of a job, from the active journal if it has them.

        Args:
            tapes: The circuits of the job.
            run: Runs the job.
            validate: Checks both new and stored results.
            request_key: Distinguishes a request for derivatives from an execution of `tapes`.
        """
        run_validated = partial(_run_and_validate, run, validate=validate)
        active_journal = current_journal.get()
        if active_journal is None:
            return run_validated(JobToken())
        backend_key = (
            get_device_name(self.device),
            get_backend_settings(self.device),
            *request_key,
        )
        return active_journal.get_results(backend_key, tapes, run_validated, validate)

    def _run_job(
        self,
        method: str,
        tapes: Sequence[Tape],
        execution_config: ExecutionConfig | None,
        job_token: JobToken,
    ) -> Any:
        """Call `method` on `tapes`, with the provider's mechanism to retry and resume a job."""
        call = partial(_call_method, self._executor, method, tuple(tapes), execution_config)
        if job_token.job_ids or (self._is_ibm and job_token.may_exist):
            call = partial(_call_as_resumed, call, job_token)
        if self._is_ibm:
            self._executor.job_token = job_token
            return call()
        plugin_device = providers.get_plugin_device(self.device)
        if providers.is_braket_cloud(self.device):
            with braket.make_tasks_resumable(plugin_device, tapes, job_token):
                return call()
        if providers.is_ionq_cloud(self.device):
            with ionq.make_jobs_resumable(plugin_device, job_token):
                return call()
        return retry_job(call)


def dispatch_provider_qnode(qnode: qp.QNode) -> qp.QNode:
    """Return a QNode whose jobs go through a `Dispatcher`, unless it runs on a local simulator."""
    if not qnode.shots or _is_local_simulator(qnode.device):
        return qnode
    return qp.set_shots(qnode, qnode.shots).update(device=Dispatcher(qnode.device))


def needs_dispatcher(device: Device, tapes: Sequence[Tape]) -> bool:
    """Return whether `tapes` must run on `device` through a `Dispatcher`.

    Only an analytic run on a local simulator, with no gate folding and no journal, needs none.
    """
    return (
        any(tape.shots for tape in tapes)
        or not _is_local_simulator(device)
        or any(map(is_extrapolation, get_device_transforms(device)))
        or (current_journal.get() is not None and all(map(_has_numpy_parameters, tapes)))
    )


def is_device_or_disk_error(error: BaseException) -> bool:
    """Return whether `error` came from a device or the file system, and not from a computation."""
    return isinstance(error, OSError) or is_device_error(error)


def is_device_error(error: BaseException) -> bool:
    """Return whether a device raised `error` while it ran circuits."""
    return _DEVICE_ERROR_NOTE in getattr(error, "__notes__", ())


def is_extrapolation(transform: BoundTransform) -> bool:
    """Return whether `transform` is PennyLane's zero-noise extrapolation."""
    return transform.tape_transform is qp.noise.mitigate_with_zne.tape_transform


def create_barrier_pipeline(device: DeviceLike) -> qp.CompilePipeline:
    """Return the pipeline that keeps the transpiler of `device` from cancelling folded gates."""
    if str(get_device_name(device)).startswith("qiskit."):
        return qp.CompilePipeline(_insert_barriers)
    return qp.CompilePipeline()


def _call_method(device: Device, method: str, *args: Any, **kwargs: Any) -> Any:
    # The method is looked up at call time, so that an open meter intercepts the call.
    return getattr(device, method)(*args, **kwargs)


def _call_as_resumed(call: Callable[[], Any], job_token: JobToken) -> Any:
    context_token = resumed_job_token.set(job_token)
    try:
        return call()
    finally:
        resumed_job_token.reset(context_token)


def _run_and_validate(
    run: _JobFunction, job_token: JobToken, validate: _ResultValidator | None = None
) -> Any:
    """Return `run(job_token)`, and mark any error of `run` or `validate` as a device error."""
    try:
        results = run(job_token)
        if validate is not None:
            validate(results)
    except Exception as error:
        if not isinstance(error, BudgetExceededError):
            error.add_note(_DEVICE_ERROR_NOTE)
        raise
    return results


def _is_dry_run() -> bool:
    return any(meter.get_device_stub() for meter in replay.active_meters)


def _is_local_simulator(device: Device) -> bool:
    plugin_class = type(providers.get_plugin_device(device))
    return plugin_class.__module__.startswith(_LOCAL_SIMULATOR_MODULES)


def _has_numpy_parameters(tape: Tape) -> bool:
    """Return whether every gate parameter is a scalar or a NumPy array, not an autodiff tensor."""
    values = (value for op in tape.operations for value in op.data)
    return all(type(value) is np.ndarray or np.isscalar(value) for value in values)


def _is_foldable_gate(op: Operator) -> bool:
    return not op.has_decomposition or is_small_gate(op)


@qp.transform
def _prepare_for_folding(tape: Tape) -> TransformResult:
    """Split a batch, and decompose it into gates that zero-noise extrapolation can fold."""
    if tape.batch_size:
        unbatched_tapes, combine_batch = split_batch(tape)
    else:
        unbatched_tapes = [tape]
        combine_batch = itemgetter(0)
    decomposed_tapes, _ = qp.devices.preprocess.decompose(
        unbatched_tapes, stopping_condition=_is_foldable_gate, skip_initial_state_prep=False
    )

    def stack_probabilities(result: Any) -> Any:
        # Extrapolation returns probabilities as a tuple.
        if len(tape.measurements) == 1 and isinstance(result, tuple):
            return qp.math.stack(result)
        return result

    def combine_results(results: Sequence[Any]) -> Any:
        return combine_batch([stack_probabilities(result) for result in results])

    return decomposed_tapes, combine_results


@qp.transform
def _insert_barriers(tape: Tape) -> TransformResult:
    """Add a barrier after each multi-wire gate, so that Qiskit cannot cancel folded gates."""
    operations = []
    for op in tape.operations:
        operations.append(op)
        if len(op.wires) > 1:
            operations.append(qp.Barrier(op.wires))
    return [tape.copy(operations=operations)], itemgetter(0)
