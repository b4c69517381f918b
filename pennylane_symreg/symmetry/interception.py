"""Intercept the QNode calls that a user's function or module makes."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from inspect import signature
from threading import Lock
from typing import Any

import pennylane as qp

from .._core.types import Tape
from ..circuits.capture.record import record_tape
from ..simulator.replay import JitQNode
from .orbits import share_shots

type Interceptor = Callable[[qp.QNode, tuple[Any, ...], dict[str, Any]], Any]
"""Takes a QNode with the arguments of one call, and returns the result of that call."""

_MEAN_MEASUREMENTS = (qp.measurements.ExpectationMP, qp.measurements.ProbabilityMP)

_interceptors: ContextVar[tuple[Interceptor, ...]] = ContextVar("interceptors", default=())


class _QNodeCallPatch:
    """Patches `__call__` on the QNode classes while any thread has an interceptor."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._reference_count = 0
        self._original_methods: dict[Any, Callable[..., Any]] = {}

    def __enter__(self) -> None:
        with self._lock:
            if self._reference_count == 0:
                self._original_methods = {cls: cls.__call__ for cls in (qp.QNode, JitQNode)}
                for cls, method in self._original_methods.items():
                    cls.__call__ = _wrap_call(method)
            self._reference_count += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._reference_count -= 1
            if self._reference_count == 0:
                for cls, method in self._original_methods.items():
                    cls.__call__ = method


_call_patch = _QNodeCallPatch()


def _wrap_call(method: Callable[..., Any]) -> Callable[..., Any]:
    """Return a replacement for the `__call__` `method` that runs the innermost interceptor."""

    @wraps(method)
    def dispatch_call(qnode: qp.QNode, /, *args: Any, **kwargs: Any) -> Any:
        interceptors = _interceptors.get()
        # `jax.jit` would cache an intercepted call, and reuse it outside the context.
        if not interceptors or _has_abstract_arguments(args, kwargs):
            return method(qnode, *args, **kwargs)
        with _interceptors.set(interceptors[:-1]):
            return interceptors[-1](qnode, args, kwargs)

    return dispatch_call


@contextmanager
def intercept_qnodes(interceptor: Interceptor) -> Iterator[None]:
    """Route this thread's QNode calls to `interceptor`, and its calls to any outer interceptor."""
    with _call_patch, _interceptors.set((*_interceptors.get(), interceptor)):
        yield


def record_call(qnode: qp.QNode, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tape:
    """Return the tape of a QNode call, without running the device.

    Args:
        qnode: The QNode. If it maps over a batch, only the first sample is recorded.
        args: The positional arguments of the call.
        kwargs: The keyword arguments of the call.
    """
    bound_arguments = signature(qnode.func).bind(*args, **kwargs)
    if getattr(qnode, "batch", ()):
        bound_arguments.apply_defaults()
        for name in qnode.batch:
            value = bound_arguments.arguments[name]
            if qp.math.ndim(value) != qnode.sample_ndim:
                bound_arguments.arguments[name] = value[0]
    return record_tape(partial(qnode.func, *bound_arguments.args, **bound_arguments.kwargs))


def share_inner_shots(element_count: int, chunk: slice) -> AbstractContextManager[None]:
    """Return a context that gives each QNode call the shots of one group element.

    A QNode that returns samples or counts keeps its shots, since its caller may divide by them.

    Args:
        element_count: The number of elements that share a QNode's shots.
        chunk: The elements that the calls evaluate.
    """

    def call_with_element_shots(
        qnode: qp.QNode, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if _has_shots(qnode, kwargs) and _returns_means(record_call(qnode, args, kwargs)):
            qnode = share_shots(qnode, element_count, chunk)
        return qnode(*args, **kwargs)

    return intercept_qnodes(call_with_element_shots)


def simulate_inner_shots() -> AbstractContextManager[None]:
    """Return a context that runs each QNode with shots on a simulator, so that none is spent.

    A QNode that returns only expectation values and probabilities is evaluated analytically.
    """

    def call_on_simulator(qnode: qp.QNode, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not _has_shots(qnode, kwargs):
            return qnode(*args, **kwargs)
        tape = record_call(qnode, args, kwargs)
        device_name = "default.qubit"
        if any(isinstance(op, qp.operation.Channel) for op in tape.operations):
            device_name = "default.mixed"
        device = qp.device(device_name, wires=qnode.device.wires, seed=0)
        qnode = qnode.update(device=device, diff_method=None, mcm_method=None, postselect_mode=None)
        if _returns_means(tape):
            qnode = qp.set_shots(qnode, None)
        return qnode(*args, **kwargs)

    return intercept_qnodes(call_on_simulator)


def _has_abstract_arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    leaves, _ = qp.pytrees.flatten([args, kwargs])
    return any(map(qp.math.is_abstract, leaves))


def _has_shots(qnode: qp.QNode, kwargs: dict[str, Any]) -> bool:
    return bool(qnode.shots) and "shots" not in kwargs


def _returns_means(tape: Tape) -> bool:
    return all(isinstance(measurement, _MEAN_MEASUREMENTS) for measurement in tape.measurements)
