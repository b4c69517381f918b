import signal

import pytest

from pennylane_symreg.hardware import providers


@pytest.fixture(scope="session", autouse=True)
def default_sigint_handler():
    """Handle SIGINT, which some tests send, and which a shell's background job ignores."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


@pytest.fixture(autouse=True)
def zero_retry_delays(monkeypatch):
    """Retry failed provider calls without a delay."""
    monkeypatch.setattr(providers, "RETRY_DELAYS", (0,) * len(providers.RETRY_DELAYS))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Skip a test that creates a Lightning device where Lightning has no binary.

    `test_upstream.py` is exempt, since it checks that no default needs Lightning.
    """
    try:
        return (yield)
    except Exception as error:
        is_missing_binary = "binaries for lightning.qubit are not available" in str(error)
        if is_missing_binary and item.path.name != "test_upstream.py":
            pytest.skip("lightning.qubit has no binary for this Python.")
        raise
