"""Retries of the HTTP requests that the providers' clients make."""

from collections.abc import Callable

from .._core.retry import retry_call
from . import providers

_NO_RESPONSE_STATUS = -1  # The status code by which IBM's client reports a lost connection.
_TRANSIENT_STATUS_CODES = frozenset(
    {_NO_RESPONSE_STATUS, 408, 429, 500, 502, 503, 504, *range(520, 530)}
)
_CONNECTION_CLASS_NAMES = frozenset({"ConnectionError"})
_TIMEOUT_CLASS_NAMES = frozenset({"TimeoutError", "Timeout"})
# `requests` and `botocore` raise these for an interrupted response.
_INTERRUPTION_CLASS_NAMES = frozenset(
    {"ChunkedEncodingError", "InvalidJSONError", "HTTPClientError", "IncompleteReadError"}
)
_TRANSIENT_CLASS_NAMES = _CONNECTION_CLASS_NAMES | _TIMEOUT_CLASS_NAMES | _INTERRUPTION_CLASS_NAMES


def retry_request[T](request: Callable[[], T]) -> T:
    """Return `request()`, and repeat it after a transient error. It must be idempotent."""
    return retry_call(request, is_transient_error, providers.RETRY_DELAYS)


def retry_job[T](run: Callable[[], T]) -> T:
    """Return `run()`, on a device whose accepted jobs cannot be found after an error.

    A lost connection is retried, since that is the only way to get a result. A timeout is retried
    only once: a job that waits in a queue times out on every attempt, and each attempt is billed.
    """
    timeout_count = 0

    def is_retryable(error: Exception) -> bool:
        nonlocal timeout_count
        if providers.has_class_name(error, _CONNECTION_CLASS_NAMES):
            return True
        if not providers.has_class_name(error, _TIMEOUT_CLASS_NAMES):
            return False
        timeout_count += 1
        return timeout_count == 1

    return retry_call(run, is_retryable, providers.RETRY_DELAYS)


def is_transient_error(error: BaseException) -> bool:
    """Return whether `error` is a lost connection, a rate limit or a server error."""
    status_code = get_status_code(error)
    if status_code is not None:
        return status_code in _TRANSIENT_STATUS_CODES
    causes = _list_causes(error)
    return any(providers.has_class_name(cause, _TRANSIENT_CLASS_NAMES) for cause in causes)


def get_status_code(error: BaseException) -> int | None:
    """Return the HTTP status code of the request that caused `error`, if there is one."""
    for cause in _list_causes(error):
        response = getattr(cause, "response", None)
        if isinstance(response, dict):  # botocore
            return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        if hasattr(cause, "status_code"):  # IBM's client
            return cause.status_code
        if response is not None and hasattr(response, "status_code"):  # requests
            return response.status_code
    return None


def _list_causes(error: BaseException) -> list[BaseException]:
    """Return `error` and the errors that it wraps, including those hidden by `from None`."""
    cause = error.__cause__
    if cause is None and error.__suppress_context__:
        cause = error.__context__
    if cause is None:
        return [error]
    return [error, *_list_causes(cause)]
