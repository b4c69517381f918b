"""Observe the side effects and the control flow of the user's code, through `sys.monitoring`.

Three things are invisible in a computation graph:

- A branch on a type takes a different path for a symbol than for an array.
- A random draw may give the same gates in every recording, as a rare dropout does.
- `qp.math.detach` returns a symbol unchanged, because it treats it as a NumPy array.
"""

import inspect
import random
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from sys import monitoring
from types import CodeType

import numpy as np
import pennylane as qp

from .errors import TransientRefusalError, UntraceableError

RANDOM_DRAW_REASON = "it draws random numbers"

_UNRESERVED_TOOL_IDS = (4, 3)
_BRANCH_EVENTS = monitoring.events.BRANCH_LEFT | monitoring.events.BRANCH_RIGHT
_GENERATOR_TYPES = (np.random.Generator, np.random.RandomState, random.Random)
# These take different paths for symbols by design. SciPy's branches are ignored too, but its random
# draws are not.
_IGNORED_PACKAGES = {
    "autograd",
    "autoray",
    "jax",
    "numpy",
    "pennylane",
    "pennylane_symreg",
    "torch",
}


@dataclass
class Observation:
    """What the user's code did in one thread.

    Attributes:
        stops_at_draw: Whether a random draw raises `TransientRefusalError`.
        has_global_events: Whether all frames emit events, including those of libraries.
        branches: The code object, the source offset and the destination offset of each branch.
        has_drawn: Whether a method of a random generator was called.
        has_detached: Whether `qp.math.detach` was called.
    """

    stops_at_draw: bool
    has_global_events: bool
    branches: list[tuple[CodeType, int, int]] = field(default_factory=list)
    has_drawn: bool = False
    has_detached: bool = False

    @property
    def branching_code(self) -> set[CodeType]:
        """The code objects of the functions that branched."""
        return {code for code, *_ in self.branches}


_current_observation: ContextVar[Observation | None] = ContextVar("observation", default=None)


@contextmanager
def observe_execution(
    code_objects: Collection[CodeType] | None = None, *, stops_at_draw: bool = True
) -> Iterator[Observation]:
    """Observe the code that runs in this context. The caller must hold `lock_queue`.

    Args:
        code_objects: Observe only the branches of these functions, and no random draws, which takes
            microseconds. By default all code is observed, which takes about a millisecond.
        stops_at_draw: Raise `TransientRefusalError` before a random generator changes its state.
    """
    tool_id = _register_tool()
    previous_global_events = monitoring.get_events(tool_id)
    has_global_events = code_objects is None or bool(previous_global_events)
    observation = Observation(stops_at_draw, has_global_events)
    token = _current_observation.set(observation)
    previous_local_events = []
    if code_objects is None:
        monitoring.set_events(tool_id, _BRANCH_EVENTS | monitoring.events.CALL)
    else:
        for code in code_objects:
            previous_local_events.append((code, monitoring.get_local_events(tool_id, code)))
            monitoring.set_local_events(tool_id, code, _BRANCH_EVENTS)
    try:
        yield observation
    finally:
        _current_observation.reset(token)
        if code_objects is None:
            monitoring.set_events(tool_id, previous_global_events)
        for code, events in previous_local_events:
            monitoring.set_local_events(tool_id, code, events)


@cache
def _register_tool() -> int:
    """Claim a tool identifier, register the callbacks, and start observing `qp.math.detach`."""
    free_ids = [tool_id for tool_id in _UNRESERVED_TOOL_IDS if monitoring.get_tool(tool_id) is None]
    if not free_ids:
        raise UntraceableError("other tools use every free identifier of `sys.monitoring`")
    tool_id = free_ids[0]
    monitoring.use_tool_id(tool_id, "pennylane_symreg")
    monitoring.register_callback(tool_id, monitoring.events.BRANCH_LEFT, _handle_branch)
    monitoring.register_callback(tool_id, monitoring.events.BRANCH_RIGHT, _handle_branch)
    monitoring.register_callback(tool_id, monitoring.events.CALL, _handle_call)
    monitoring.register_callback(tool_id, monitoring.events.PY_START, _handle_detach)
    detach = inspect.unwrap(qp.math.detach)
    monitoring.set_local_events(tool_id, detach.__code__, monitoring.events.PY_START)
    return tool_id


def _get_event_package() -> str:
    """Return the top-level package of the frame that emitted the event. Call it from a callback."""
    module_name = str(sys._getframe(2).f_globals.get("__name__"))
    return module_name.partition(".")[0]


def _handle_branch(code: CodeType, offset: int, destination: int) -> object:
    observation = _current_observation.get()
    if observation is None or observation.has_global_events:
        package = _get_event_package()
        if package in _IGNORED_PACKAGES or package in sys.stdlib_module_names or package == "scipy":
            return monitoring.DISABLE
    if observation is not None:
        observation.branches.append((code, offset, destination))
    return None


def _handle_call(_code: CodeType, _offset: int, function: object, first_argument: object) -> object:
    if _get_event_package() in _IGNORED_PACKAGES:
        return monitoring.DISABLE
    receiver = getattr(function, "__self__", first_argument)
    if not issubclass(type(receiver), _GENERATOR_TYPES):
        return None
    observation = _current_observation.get()
    if observation is not None:
        observation.has_drawn = True
        if observation.stops_at_draw:
            raise TransientRefusalError(RANDOM_DRAW_REASON)
    return None


def _handle_detach(*_: object) -> None:
    observation = _current_observation.get()
    if observation is not None:
        observation.has_detached = True
