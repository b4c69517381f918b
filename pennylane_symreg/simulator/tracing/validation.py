"""Check that a trace still describes its function, by running the function on symbols again.

A run on plain numbers would miss a change that those numbers do not reach, such as a new threshold
or clipping bound. A run on symbols reads every constant, and each must be in the recorded graph.
"""

import gc
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from types import CodeType
from typing import Any

import pennylane as qp

from ...circuits.capture.monitoring import RANDOM_DRAW_REASON, Observation, observe_execution
from ...circuits.capture.record import lock_queue
from ..symbolic import FrozenGraph, Graph, TracedArray
from .arguments import Arguments
from .description import TapeDescription
from .source import Recording, TapeSource

# The validators that have passed inside `cache_trace_validation`. None outside that context.
_passed_validators: ContextVar[set[Validator] | None] = ContextVar(
    "passed_validators", default=None
)


class Validator:
    """Records a circuit on symbols, and compares later symbolic runs with that recording.

    Args:
        source: The circuit.
        arguments: The arguments of a call.
        inputs: The traced arrays that replace `arguments.arrays`.
        graph: The graph of `inputs`, to which the circuit's arithmetic is added.
        branching_code: The code objects of the user's functions that branched in a plain run.

    Attributes:
        recording: The prepared recording.
        description: The description of the recording, at the stage that is compared.
        branches: The control-flow path through the user's code.

    Raises:
        UntraceableError: If a second run differs from the first, or the circuit retains a symbol.
    """

    def __init__(
        self,
        source: TapeSource,
        arguments: Arguments,
        inputs: Sequence[TracedArray],
        graph: Graph,
        branching_code: set[CodeType],
    ) -> None:
        self._source = source
        self._inputs = inputs
        self._graph = graph
        self.branching_code = branching_code
        with (
            warnings.catch_warnings(record=True, action="always") as caught_warnings,
            observe_execution(branching_code) as observation,
        ):
            recording = source.record(*arguments.substitute_arrays(inputs))
        _check_observation(observation, graph)
        self.branches = observation.branches
        self._emits_warnings = bool(caught_warnings)  # Libraries may warn about object arrays.
        self.recording = source.prepare(recording)
        # A mid-circuit measurement has a new identifier in each run, until it is deferred.
        self._compares_prepared_stage = any(
            isinstance(operation, qp.ops.MidMeasure | qp.allocation.Allocate)
            for operation in recording.tape.operations
        )
        self.description = self.describe_recording(recording)
        self._expected_key = self.description.compute_key(graph)
        self._check_repeatability(arguments)
        passed_validators = _passed_validators.get()
        if passed_validators is not None:
            passed_validators.add(self)

    def describe_recording(self, recording: Recording) -> TapeDescription:
        """Describe an unprepared `recording`, at the stage that this validator compares."""
        if self._compares_prepared_stage:
            recording = self._source.prepare(recording)
        return TapeDescription(recording)

    def is_current(self, arguments: Arguments) -> bool:
        """Return whether the circuit still gives the same recording for the key of `arguments`."""
        passed_validators = _passed_validators.get()
        observed_code: set[CodeType] | None = self.branching_code
        if passed_validators is not None:
            if self in passed_validators:
                return True
            observed_code = None  # This run covers the whole context, so it observes all code.
        graph = FrozenGraph(self._graph)
        graph_reference = weakref.ref(graph)
        try:
            self._rerun_circuit(arguments, graph, observed_code)
        except Exception:  # Recording again shows whether the circuit itself raises.
            return False
        del graph
        # A graph that is still alive means that the circuit has retained a symbol.
        if graph_reference() is not None and not self._creates_reference_cycles:
            return False
        if passed_validators is not None:
            passed_validators.add(self)
        return True

    @lock_queue
    def _rerun_circuit(
        self, arguments: Arguments, graph: FrozenGraph, observed_code: set[CodeType] | None
    ) -> None:
        """Run the circuit on symbols again, and raise if anything differs from the recording.

        Args:
            arguments: The arguments of the call.
            graph: A frozen view of the recorded graph. It is closed afterwards.
            observed_code: The code objects whose branches are observed, or None for all code.
        """
        inputs = [type(array)(graph, array.slots, array.dtype) for array in self._inputs]
        warning_filter: AbstractContextManager[object]
        if self._emits_warnings:
            warning_filter = warnings.catch_warnings(action="ignore")
        else:
            warning_filter = nullcontext()
        try:
            with qp.QueuingManager.stop_recording(), warning_filter:
                with observe_execution(observed_code) as observation:
                    recording = self._source.record(*arguments.substitute_arrays(inputs))
                key = self.describe_recording(recording).compute_key(graph)
        finally:
            graph.is_closed = True
        _check_observation(observation, graph)
        if key != self._expected_key or observation.branches != self.branches:
            graph.refuse("two calls with the same arguments differ")

    def _check_repeatability(self, arguments: Arguments) -> None:
        """Rerun the circuit once, and refuse it if a symbol outlives that run.

        Such a symbol would replace a number in the user's state.
        """
        graph = FrozenGraph(self._graph)
        graph_reference = weakref.ref(graph)
        self._rerun_circuit(arguments, graph, self.branching_code)
        del graph
        self._creates_reference_cycles = graph_reference() is not None
        if self._creates_reference_cycles:
            gc.collect()
        if graph_reference() is not None:
            self._graph.refuse("it stores an argument outside the function")


def _check_observation(observation: Observation, graph: Graph) -> None:
    """Raise if `observation` or `graph` shows an invalid run, even if the user's code caught it."""
    if observation.has_drawn:
        graph.invalidate(RANDOM_DRAW_REASON)
    if observation.has_detached:
        graph.invalidate("it detaches a value from its gradient")
    if graph.refusal_reason is not None:
        graph.refuse(graph.refusal_reason)


@contextmanager
def cache_trace_validation() -> Iterator[None]:
    """Validate each trace only on its first use in this context.

    Any other user code, which might change what a circuit reads, must run via `call_user_code`.
    """
    passed_validators = _passed_validators.get()
    if passed_validators is None:
        passed_validators = set()
    token = _passed_validators.set(passed_validators)
    try:
        yield
    finally:
        _passed_validators.reset(token)


def call_user_code[T](function: Callable[..., T], *args: Any) -> T:
    """Call `function(*args)` inside `cache_trace_validation`, then validate each trace again."""
    passed_validators = _passed_validators.get()
    token = _passed_validators.set(None)
    try:
        return function(*args)
    finally:
        _passed_validators.reset(token)
        if passed_validators is not None:
            passed_validators.clear()
