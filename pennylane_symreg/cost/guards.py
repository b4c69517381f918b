"""Prevent a dry run from starting processes, and other threads from reading its placeholders."""

import multiprocessing
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_lock = threading.Lock()
_daemon_flags: list[bool] = []  # The process's flag before each open dry run.
_owner_threads: dict[int, threading.Thread] = {}  # By the `id` of each hidden model.
_guarded_classes: list[type] = []  # The class of each hidden model.


@contextmanager
def refuse_new_processes() -> Iterator[None]:
    """Raise where `multiprocessing` would start a worker, which could run an unmetered device."""
    process = multiprocessing.current_process()
    with _lock:
        _daemon_flags.append(process.daemon)
        process.daemon = True  # A daemonic process may not have children.
    try:
        yield
    except AssertionError as error:
        if "daemonic" not in str(error):
            raise
        raise RuntimeError(
            "`plan` cannot count what worker processes submit, and they would really run it. "
            "Use `n_jobs=1`."
        ) from error
    finally:
        with _lock:
            process.daemon = _daemon_flags.pop()


@contextmanager
def hide_from_other_threads(model: object) -> Iterator[None]:
    """Make the attributes of `model` raise in other threads, while its weights are placeholders."""
    if id(model) in _owner_threads:
        yield
        return
    model_class: Any = type(model)
    with _lock:
        _owner_threads[id(model)] = threading.current_thread()
        _guarded_classes.append(model_class)
        model_class.__getattribute__ = _get_attribute_in_owner_thread
    try:
        yield
    finally:
        with _lock:
            del _owner_threads[id(model)]
            _guarded_classes.remove(model_class)
            if model_class not in _guarded_classes:
                del model_class.__getattribute__


def _get_attribute_in_owner_thread(model: object, name: str) -> Any:
    thread = threading.current_thread()
    if _owner_threads.get(id(model), thread) is not thread:
        raise RuntimeError(
            "`plan` is fitting this model to placeholder values in another thread. Wait for the "
            "plan to end, or plan the fit of a clone."
        )
    return object.__getattribute__(model, name)
