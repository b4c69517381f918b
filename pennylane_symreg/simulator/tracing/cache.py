"""The traces of one circuit: find those that are valid for a call, and record the missing ones."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from ..._core.tensors import detach_to_numpy
from ...circuits.capture.errors import TransientRefusalError, UntraceableError
from .arguments import Arguments
from .execution import Replay, select_samples
from .recorder import record_trace
from .source import TapeSource
from .trace import Trace

# A recording costs several calls of the circuit, so recordings are rate-limited. If nearly every
# call needs one, most calls fall back to the circuit itself.
_INITIAL_RECORDING_BUDGET = 32
_CALLS_PER_EXTRA_RECORDING = 64
_BUDGET_EXCEEDED_REASON = "its settings, its shapes or what it reads change too often"

_MAX_KEY_COUNT = 64
_MAX_TRACES_PER_KEY = 32


class TraceCache:
    """Caches the traces of a circuit by the key of its arguments, and discards stale ones.

    Args:
        source: The circuit.
        validate: Whether each call runs the circuit's code, to check that its traces are current.

    Attributes:
        reason: Why the last call had no trace, or None if it had one.
    """

    def __init__(self, source: TapeSource, *, validate: bool = True) -> None:
        self._source = source
        self._validate = validate
        # For each key, one trace per control-flow path, or the reason why it is untraceable.
        self._entries: dict[Hashable, list[Trace] | str] = {}
        # Keys contain the `id` of these objects, so they must stay alive.
        self._pinned_objects: dict[int, object] = {}
        self._call_count = 0
        self._recording_count = 0
        self._budget_refusal_reason = _BUDGET_EXCEEDED_REASON
        self.reason: str | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Return the state of an empty cache, since traces cannot be pickled."""
        return vars(TraceCache(self._source, validate=self._validate))

    def __call__(self, *values: Any) -> Replay | None:
        """Return the replay of a call with the arguments `values`, or None and set `reason`."""
        self._call_count += 1
        try:
            self.reason = None
            return self._find_replay(Arguments(values))
        except UntraceableError as error:
            self.reason = str(error)
            return None

    def _find_replay(self, arguments: Arguments) -> Replay:
        if arguments.framework is None:
            raise UntraceableError(
                "it is called under JAX, forward mode or a second derivative, or on integers "
                "above 2**53"
            )
        if arguments.key not in self._entries and len(self._entries) >= _MAX_KEY_COUNT:
            self._entries.clear()
            self._pinned_objects.clear()
        entry = self._entries.get(arguments.key, [])
        if isinstance(entry, str):
            raise UntraceableError(entry)
        replay = self._assign_samples(arguments, entry)
        # A trace that this call recorded is not in `entry`, and has just been validated.
        if self._validate and not replay.is_current(candidates=entry):
            self._entries.pop(arguments.key, None)
            replay = self._assign_samples(arguments, [])
        for sample_indices, trace in replay.assignments:
            if not trace.may_be_singular:
                continue
            inputs = arguments.reshape_to_rows(_detach_arrays(arguments))
            if sample_indices is not None:
                inputs = select_samples(arguments, inputs, sample_indices)
            if trace.is_singular(inputs):
                raise UntraceableError("an angle has no derivative at these arguments")
        return replay

    def _assign_samples(self, arguments: Arguments, traces: list[Trace]) -> Replay:
        """Assign each sample to the first of `traces` whose guards it passes, or to a new trace."""
        if not traces:
            traces = [self._add_trace(arguments, sample_index=0, existing_traces=[])]
        if not traces[0].has_guards:
            return Replay(arguments, [(None, traces[0])])

        inputs = arguments.reshape_to_rows(_detach_arrays(arguments))
        pending_inputs = inputs
        pending_indices = np.arange(max(map(len, inputs)))
        assignments: list[tuple[np.ndarray | None, Trace]] = []
        for trace_index in range(_MAX_TRACES_PER_KEY):
            if trace_index == len(traces):
                traces = [*traces, self._add_trace(arguments, pending_indices[0], traces)]
            trace = traces[trace_index]
            is_accepted = trace.evaluate_guards(pending_inputs)
            if is_accepted.all():
                if not assignments:
                    return Replay(arguments, [(None, trace)])
                assignments.append((pending_indices, trace))
                return Replay(arguments, assignments)
            if is_accepted.any():
                assignments.append((pending_indices[is_accepted], trace))
                pending_indices = pending_indices[~is_accepted]
                pending_inputs = select_samples(arguments, inputs, pending_indices)
        raise UntraceableError(f"its code takes more than {_MAX_TRACES_PER_KEY} different paths")

    def _add_trace(
        self, arguments: Arguments, sample_index: int, existing_traces: list[Trace]
    ) -> Trace:
        """Record a trace, and store it under the key of the arguments.

        Args:
            arguments: The arguments of the call.
            sample_index: The sample to record.
            existing_traces: The traces of the same key, whose guards all reject that sample.
        """
        budget = _INITIAL_RECORDING_BUDGET + self._call_count // _CALLS_PER_EXTRA_RECORDING
        if self._recording_count >= budget:
            raise UntraceableError(self._budget_refusal_reason)
        self._budget_refusal_reason = _BUDGET_EXCEEDED_REASON
        self._recording_count += 1
        _detach_arrays(arguments)  # Raises for tensors that have no NumPy values.
        self._pinned_objects |= {id(value): value for value in arguments.objects}
        try:
            trace = record_trace(self._source, arguments, sample_index)
            if existing_traces and arguments.batch_indices:
                _check_same_result_layout(trace, existing_traces[0])
        except UntraceableError as error:
            self._budget_refusal_reason = str(error)  # The likely cause if the budget runs out.
            # If other traces exist, the refusal may concern only one branch of the code.
            if not existing_traces and not isinstance(error, TransientRefusalError):
                self._entries[arguments.key] = str(error)
            raise
        self._entries[arguments.key] = [*existing_traces, trace]
        return trace


def _detach_arrays(arguments: Arguments) -> list[np.ndarray]:
    try:
        return [detach_to_numpy(array) for array in arguments.arrays]
    except (RuntimeError, TypeError) as error:
        raise UntraceableError(
            "a tensor is sparse, or inside a transform of `torch.func`"
        ) from error


def _check_same_result_layout(trace: Trace, reference: Trace) -> None:
    if _describe_result_layout(trace) != _describe_result_layout(reference):
        raise UntraceableError("the shape of its results differs between samples")


def _describe_result_layout(trace: Trace) -> object:
    measurement_shapes = [
        (type(measurement), measurement.shape(None, len(trace.wires)))
        for measurement in trace.measurements
    ]
    return trace.structure, trace.is_broadcast, trace.batch_size, measurement_shapes
