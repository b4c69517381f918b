"""Retry a call after transient errors."""

import time
from collections.abc import Callable, Iterable


def retry_call[T](
    function: Callable[[], T], is_transient: Callable[[Exception], bool], delays: Iterable[float]
) -> T:
    """Return `function()`, retrying after transient errors.

    Args:
        function: The call to attempt.
        is_transient: Whether an error warrants a retry. Any other error is raised at once.
        delays: The seconds to sleep before each retry. An error in the last attempt is raised.
    """
    for delay in delays:
        try:
            return function()
        except Exception as error:
            if not is_transient(error):
                raise
        time.sleep(delay)
    return function()
