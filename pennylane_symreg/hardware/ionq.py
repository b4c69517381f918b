"""Make the jobs of IonQ's plugin resumable.

The plugin submits, polls and downloads in one method, and discards the job's ID after an error. Its
client also repeats a submission whose response was lost. `make_jobs_resumable` replaces the object
through which that method sends its requests.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import wrapt

from .._core.types import Device
from .journal import JobToken
from .providers import get_device_name
from .retries import get_status_code, retry_request
from .validation import InvalidResultError

_TAG_KEY = "symreg_tag"
_UNKNOWN_ID = ""  # The submission was sent, and its response has not arrived.
_UNSUCCESSFUL_STATUSES = ("failed", "canceled")
_PAGE_SIZE = 100


@dataclass
class _Execution:
    """One call of `device.execute`, which creates several jobs if the shots of its tapes differ."""

    job_token: JobToken
    managers: list[_ResumableManager] = field(default_factory=list)


_current_execution: ContextVar[_Execution | None] = ContextVar("ionq_execution", default=None)


@contextmanager
def make_jobs_resumable(device: Device, job_token: JobToken) -> Iterator[None]:
    """Retry the requests that `device` makes in the block, and reuse the jobs of `job_token`."""
    _install_job_hook()
    execution = _Execution(job_token)
    context_token = _current_execution.set(execution)
    try:
        yield
    except InvalidResultError:
        raise
    except Exception as error:
        if execution.managers and execution.managers[-1].has_results:
            description = f"malformed data ({error})"
            raise InvalidResultError.create(get_device_name(device), description) from error
        raise
    finally:
        _current_execution.reset(context_token)
    if execution.managers:
        _validate_histogram_count(device)


def _validate_histogram_count(device: Device) -> None:
    circuit_count = 1  # The input of a single-circuit job has no list of circuits.
    if "circuits" in device.input:
        circuit_count = len(device.input["circuits"])
    if len(device.histograms) != circuit_count:
        description = f"{len(device.histograms)} histograms for {circuit_count} circuits"
        raise InvalidResultError.create(get_device_name(device), description)


@cache
def _install_job_hook() -> None:
    wrapt.wrap_function_wrapper("pennylane_ionq.device", "Job", _create_job)


def _create_job(job_class: Callable[..., Any], _: None, args: Any, kwargs: Any) -> Any:
    """Instantiate `job_class`, with a resumable manager inside `make_jobs_resumable`."""
    job = job_class(*args, **kwargs)
    execution = _current_execution.get()
    if execution is not None:
        key = str(len(execution.managers))
        job.manager = _ResumableManager(job.manager, execution.job_token, key)
        execution.managers.append(job.manager)
    return job


class _ResumableManager:
    """Implements `create` and `get` of the plugin's `ResourceManager` for one job.

    Args:
        manager: The plugin's `ResourceManager`.
        job_token: Records the ID of the job.
        key: Identifies the job among those of `job_token`.
    """

    def __init__(self, manager: Any, job_token: JobToken, key: str) -> None:
        self.has_results = False
        self.client = manager.client
        self._manager = manager
        self._job = manager.resource
        self._job_token = job_token
        self._key = key
        self._tag = f"{job_token.tag}-{key}"
        self._submission_client = copy(self.client)
        self._submission_client.max_retries = 0
        # The plugin would parse the error body of a failed download as a histogram.
        self.client.get = partial(_send_and_check_status, self.client.get)

    def create(self, **payload: Any) -> None:
        """Submit the job, unless the service has already accepted it."""
        metadata = payload.get("metadata", {}) | {_TAG_KEY: self._tag}
        retry_request(partial(self._find_or_submit, payload | {"metadata": metadata}))

    def get(self, resource_id: str, params: dict[str, Any] | None = None) -> None:
        """Update the status of the job `resource_id`, and download its results if it is done."""
        self.has_results = False
        retry_request(partial(self._manager.get, resource_id, params))
        if self._job.status.value == "canceled":  # The plugin would poll it forever.
            raise RuntimeError(f"The IonQ job {resource_id} was canceled. Repeat the call.")
        self.has_results = bool(self._job.is_complete)

    def _find_or_submit(self, payload: dict[str, Any]) -> None:
        job_id = self._job_token.job_ids.get(self._key)
        if job_id == _UNKNOWN_ID:
            job_id = self._find_tagged_job()
        if job_id and self._load_job(job_id):
            self._job_token.is_recovered = True
        else:
            self._submit_job(payload)
        self._job_token.set_job_id(self._key, self._job.id.value)

    def _submit_job(self, payload: dict[str, Any]) -> None:
        self._job_token.charge_submission()
        self._job_token.set_job_id(self._key, _UNKNOWN_ID)
        response = self._submission_client.post(self._job.PATH, payload)
        if 400 <= response.status_code < 500:  # The service rejected the job.
            self._job_token.set_job_id(self._key, None)
        self._manager.handle_response(response)

    def _load_job(self, job_id: str) -> bool:
        """Load the job's status, and return whether it has results or can still produce them."""
        try:
            self._manager.get(job_id)
        except Exception as error:
            if get_status_code(error) == 404:
                return False
            raise
        return self._job.status.value not in _UNSUCCESSFUL_STATUSES

    def _find_tagged_job(self) -> str | None:
        """Return the ID of the usable job that has this manager's tag, if there is one."""
        # The API has no filter on metadata, so the list is searched page by page.
        query: dict[str, Any] = {"limit": _PAGE_SIZE}
        while True:
            page = self.client.get(self._job.PATH, params=query).json()
            for job in page["jobs"]:
                metadata = job.get("metadata")
                has_tag = bool(metadata) and metadata.get(_TAG_KEY) == self._tag
                is_usable = job["status"] not in _UNSUCCESSFUL_STATUSES
                is_child_job = bool(job.get("parent_job_id"))
                if has_tag and is_usable and not is_child_job:
                    return str(job["id"])
            if not page.get("next"):
                return None
            query = query | {"next": page["next"]}


def _send_and_check_status(send: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    response = send(*args, **kwargs)
    if response.status_code >= 400:
        response.raise_for_status()
    return response
