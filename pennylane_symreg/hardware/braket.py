"""Make the tasks of Braket's cloud devices resumable.

The plugin discards a task's ARN after an error. `make_tasks_resumable` wraps the `AwsSession`
through which it creates, polls and downloads tasks.
"""

import hashlib
import re
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import cache, partial
from typing import Any

import numpy as np
import wrapt

from .._core.types import Device, Tape
from .journal import JobToken
from .providers import get_device_name
from .retries import get_status_code, is_transient_error, retry_request
from .validation import InvalidResultError

_UNSUCCESSFUL_STATUSES = ("FAILED", "CANCELLED", "CANCELLING")
# The SDK declares parameters in the order of a set, which differs between processes.
_PARAMETER_DECLARATION_PATTERN = re.compile(r"input float \w+;")


@contextmanager
def make_tasks_resumable(
    device: Device, tapes: Sequence[Tape], job_token: JobToken
) -> Iterator[None]:
    """Retry the requests that `device` makes in the block, and reuse the tasks of `job_token`.

    Args:
        device: A `braket.aws.qubit` device.
        tapes: The circuits that it executes in the block.
        job_token: Records the ARN of each task.
    """
    _install_hooks()
    registry = _TaskRegistry(job_token)
    aws_device = device._device
    resumable_device = copy(aws_device)
    resumable_device._aws_session = _ResumableSession(aws_device.aws_session, registry)
    device._device = resumable_device
    was_parametrized = device._parametrize_differentiable
    if not all(map(device._get_trainable_parameters, tapes)):
        # The plugin cannot build a program set from an empty set of inputs.
        device._parametrize_differentiable = False
    try:
        yield
    except Exception as error:
        is_request_error = is_transient_error(error) or get_status_code(error) is not None
        if registry.has_all_results() and not is_request_error:
            description = f"malformed data ({error})"
            raise InvalidResultError.create(get_device_name(device), description) from error
        # The SDK returns None for an unsuccessful task, and the plugin reads its attributes.
        is_missing_result = isinstance(error, AttributeError) and error.obj is None
        if is_missing_result and job_token.job_ids:
            arns = list(job_token.job_ids.values())
            raise RuntimeError(
                "A Braket task failed, was cancelled or exceeded `poll_timeout_seconds`. The tasks "
                f"of this submission are {arns}. Repeat the call."
            ) from error
        raise
    finally:
        device._device = aws_device
        device._parametrize_differentiable = was_parametrized


def convert_to_floats(results: Any) -> Any:
    """Convert nested adjoint results, which the plugin returns as object arrays for one weight."""
    if isinstance(results, tuple):
        return tuple(map(convert_to_floats, results))
    return np.asarray(results, dtype=float)


class _TaskRegistry:
    """The tasks of one call of the device. With `parallel=True`, several threads create them."""

    def __init__(self, job_token: JobToken) -> None:
        self.job_token = job_token
        self.lock = threading.Lock()
        self.downloaded_s3_keys: set[str] = set()
        self._request_counts: Counter[str] = Counter()
        self._released_keys: dict[str, list[str]] = defaultdict(list)

    def create_key(self, request: dict[str, Any]) -> str:
        """Return a key that identifies `request` by its program, shots and occurrence count."""
        program = _PARAMETER_DECLARATION_PATTERN.sub("", request["action"])
        digest = _compute_digest(program, request["shots"])[:32]
        with self.lock:
            if self._released_keys[digest]:
                return self._released_keys[digest].pop()
            self._request_counts[digest] += 1
            return f"{digest}-{self._request_counts[digest]}"

    def release_keys(self, arns: set[str]) -> None:
        """Let the next requests for the programs of the tasks `arns` reuse their keys."""
        for key, arn in self.job_token.job_ids.items():
            if arn in arns:
                digest, _ = key.split("-")
                self._released_keys[digest].append(key)

    def has_all_results(self) -> bool:
        """Return whether tasks were created, and the results of all of them were downloaded."""
        return 0 < self._request_counts.total() == len(self.downloaded_s3_keys)


class _ResumableSession(wrapt.ObjectProxy):
    """An `AwsSession` that retries its requests, and creates each task at most once."""

    def __init__(self, session: Any, registry: _TaskRegistry) -> None:
        super().__init__(session)
        self._self_registry = registry  # wrapt stores attributes with this prefix on the proxy.

    def create_quantum_task(self, **request: Any) -> str:
        """Return the ARN of the recorded task for `request` if it is usable, or of a new task."""
        registry = self._self_registry
        job_token = registry.job_token
        key = registry.create_key(request)
        recorded_arn = job_token.job_ids.get(key)
        if recorded_arn is not None and self._is_task_usable(recorded_arn):
            job_token.is_recovered = True
            return recorded_arn
        with registry.lock:
            job_token.charge_submission()
        # Braket creates one task per client token, so this request is idempotent.
        request["clientToken"] = _compute_digest(job_token.tag, key, recorded_arn)
        arn = retry_request(partial(self.__wrapped__.create_quantum_task, **request))
        with registry.lock:
            job_token.set_job_id(key, arn)
        return arn

    def get_quantum_task(self, arn: str) -> dict[str, Any]:
        return retry_request(partial(self.__wrapped__.get_quantum_task, arn))

    def retrieve_s3_object_body(self, s3_bucket: str, s3_object_key: str) -> str:
        download = partial(self.__wrapped__.retrieve_s3_object_body, s3_bucket, s3_object_key)
        try:
            body = retry_request(download)
        except Exception as error:
            if get_status_code(error) != 404:
                raise
            raise InvalidResultError.create("Braket", f"no object {s3_object_key}") from error
        self._self_registry.downloaded_s3_keys.add(s3_object_key)
        return body

    def _is_task_usable(self, arn: str) -> bool:
        """Return whether the task `arn` has results or can still produce them."""
        try:
            return self.get_quantum_task(arn)["status"] not in _UNSUCCESSFUL_STATUSES
        except Exception as error:
            if get_status_code(error) == 404:
                return False
            raise


@cache
def _install_hooks() -> None:
    wrapt.wrap_function_wrapper("braket.aws", "AwsSession.copy_session", _copy_session)
    wrapt.wrap_function_wrapper(
        "braket.aws", "AwsQuantumTaskBatch.retry_unsuccessful_tasks", _retry_tasks
    )


def _retry_tasks(retry: Callable[..., Any], batch: Any, args: Any, kwargs: Any) -> Any:
    """Make `retry` poll the timed-out tasks of `batch` again, instead of creating new ones."""
    if isinstance(batch._aws_session, _ResumableSession):
        batch._aws_session._self_registry.release_keys(batch.unsuccessful)
    return retry(*args, **kwargs)


def _copy_session(copy_session: Callable[..., Any], session: Any, args: Any, kwargs: Any) -> Any:
    """Return a copy of `session` that shares its task registry, for `AwsDevice.run_batch`."""
    copied_session = copy_session(*args, **kwargs)
    if isinstance(session, _ResumableSession):
        return _ResumableSession(copied_session, session._self_registry)
    return copied_session


def _compute_digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()
