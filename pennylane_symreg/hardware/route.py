"""Evaluate and differentiate a circuit for a batch of samples, on any device."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import cached_property, partial
from itertools import islice
from typing import Any, Protocol

import numpy as np
import pennylane as qp
from autograd import make_vjp
from autograd.builtins import SequenceBox

from .._core.arrays import split_range
from .._core.types import (
    Device,
    DeviceLike,
    Linearization,
    Pullback,
    QuantumFunction,
    Tape,
    Tensor,
    WireOrder,
)
from .._core.validation import MAX_GIB
from .._core.workarounds import avoid_known_bugs, freeze_constants, uses_backpropagation
from ..circuits.capture import CapturedCircuit, lock_queue
from ..circuits.capture.batching import squeeze_batch_axis
from ..circuits.capture.record import get_device_transforms, record_tape
from ..simulator.replay import JitQNode, find_replay_obstacle
from ..simulator.tracing import Replay, SampleBatch, TapeSource, TraceCache
from .dispatch import Dispatcher
from .estimates import (
    Estimate,
    SampledResult,
    build_estimation_tapes,
    get_error_source,
    propagate_errors,
)
from .execution import BackendIdentity, Execution
from .providers import NATIVE_DEVICE_NAME, get_device_name
from .recording import (
    TapeGroup,
    apply_qnode_transforms,
    check_batch_size,
    create_recording,
    list_tapes,
    prepare_recording,
)
from .submission import (
    defer_measurements,
    estimate_sample_bytes,
    map_to_device_wires,
    submit_tapes,
    submit_transformed_tapes,
)

MAX_SAMPLES_PER_SUBMISSION = 500
"""Larger batches are split into several submissions, which bounds the memory of their tapes."""

_MAX_CHUNK_BYTES = 2**28

type ChunkFunction[T] = Callable[[np.ndarray, np.ndarray], T]
"""Runs one chunk of samples on the device, given the samples and the weights."""


class CallInterceptor(Protocol):
    """Replaces a route's chunk functions under `plan`, which counts many samples from one."""

    def compute_values(
        self, route: Route, run_chunk: ChunkFunction[np.ndarray], X: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """Return a substitute for the array `run_chunk(X, weights)` of `route`."""

    def linearize(
        self,
        route: Route,
        run_chunk: ChunkFunction[Linearization],
        X: np.ndarray,
        weights: np.ndarray,
    ) -> Linearization:
        """Return a substitute for the values and pullback `run_chunk(X, weights)` of `route`."""


call_interceptor: ContextVar[CallInterceptor | None] = ContextVar("call_interceptor", default=None)


class Route:
    """Runs a circuit `(x, weights)` on a device, for a batch of samples at a time.

    The samples are submitted together, and so are all the shifted circuits of their gradient.
    Mid-circuit measurements are deferred, and the circuit's wires are mapped to the device's.

    Args:
        circuit: A quantum function or a QNode, whose transforms are applied. It returns one or
            more of `qp.expval` and `qp.probs`.
        device: A name, an instance or a complete `Execution`. None selects the QNode's device, or
            else `symreg.qubit`.
        wires: The circuit's wire labels, in the order in which they map to the device's wires. By
            default, those in use, sorted.
        shots: Shots per circuit. None selects those of the QNode or the device, if it has any.
        diff_method: As for a QNode. The default is adjoint on Lightning, and parameter-shift
            with shots.
        broadcast: Whether `circuit` takes all samples in one call, or a function that returns this.
        bind: Converts `(x, weights)` into the circuit's keyword arguments.
        seed: Seeds the shot noise of a simulator that is given by name.
        replayer: A cache from `create_trace_cache`. Its traces replace the circuit as they do in
            `jit`, unless `device` is another device than `symreg.qubit`.

    Examples:
        >>> def circuit(x, weights):
        ...     qp.RY(x[0] + weights[0], "a")
        ...     return qp.expval(qp.Z("a"))
        >>> route = Route(circuit, "default.qubit")
        >>> X = np.array([[0.0], [np.pi / 6]])
        >>> values, pullback = route.linearize(X, np.array([np.pi / 3]))
        >>> values.round(3), pullback(np.ones(2)).round(3)
        (array([0.5, 0. ]), array([-1.866]))
    """

    def __init__(
        self,
        circuit: QuantumFunction,
        device: DeviceLike | Execution = None,
        *,
        wires: WireOrder | None = None,
        shots: int | None = None,
        diff_method: str | None = None,
        broadcast: bool | Callable[[], bool] = False,
        bind: Callable[[Any, Any], dict[str, Any]] | None = None,
        seed: int | None = None,
        replayer: TraceCache | None = None,
    ) -> None:
        if isinstance(device, Execution):
            requested = device
        else:
            requested = Execution(device, shots, diff_method, seed)
        self.execution = requested.resolve_for_circuit(circuit)
        self.shots = self.execution.shots
        self.diff_method = "best"
        if self.execution.diff_method:
            self.diff_method = self.execution.diff_method
        self.circuit = circuit
        self.bind = bind
        self._broadcast = broadcast
        self._chunk_sizes: dict[bool, int] = {}  # By the `backward` flag of `_split_samples`.

        self._wires: WireOrder | None = None
        if wires is not None:
            self._wires = list(wires)
        self._default_measured_wires = self._wires

        self._qnode: qp.QNode | None = None
        self._gradient_kwargs = None
        if isinstance(circuit, qp.QNode):
            self._qnode = circuit
            if not self._wires:
                self._default_measured_wires = circuit.device.wires
            if requested.device is None and requested.diff_method is None:
                self._gradient_kwargs = circuit.gradient_kwargs

        self.trace_cache: TraceCache | None = None
        if requested.name == NATIVE_DEVICE_NAME:
            self.trace_cache = replayer

    @cached_property
    def broadcast(self) -> bool:
        """Whether the circuit takes all samples in one call."""
        if callable(self._broadcast):
            return self._broadcast()
        return self._broadcast

    @lock_queue
    def __call__(self, X: Tensor, weights: Tensor) -> Tensor:
        """Return the outputs for the samples `X`, differentiable in the framework of `weights`."""
        replay = self._find_replay(X, weights)
        if replay is not None:
            return self._concatenate_measurements(replay.compute_results(), n_batch_axes=1)
        run_chunk: ChunkFunction[Tensor] = self._evaluate_chunk
        interceptor = call_interceptor.get()
        if interceptor is not None and type(X) is type(weights) is np.ndarray:
            run_chunk = partial(interceptor.compute_values, self, run_chunk)
        chunks = self._split_samples(X, weights)
        return qp.math.concatenate([run_chunk(X[chunk], weights) for chunk in chunks])

    @lock_queue
    def linearize(self, X: np.ndarray, weights: np.ndarray) -> Linearization:
        """Evaluate the circuit, and prepare its gradient.

        Args:
            X: The samples, along the first axis.
            weights: The weights.

        Returns:
            The outputs, with the samples along the first axis, and a function from their cotangent
            to the gradient with respect to `weights`.
        """
        trainable_weights = qp.numpy.array(weights, dtype=float)
        if self._find_replay(X, trainable_weights) is not None:
            pullback, values = make_vjp(partial(self, X))(trainable_weights)
            return np.asarray(values), lambda cotangent: np.asarray(pullback(cotangent))
        return self._linearize_in_chunks(X, weights)

    @lock_queue
    def estimate(
        self, X: np.ndarray, weights: np.ndarray, matrix: np.ndarray | None = None
    ) -> Estimate:
        """Return the outputs, and their standard errors from shot noise.

        Args:
            X: The samples, along the first axis.
            weights: The weights.
            matrix: If given, multiplies each sample's flattened outputs from the right.
        """
        if self.shots is None:
            values = self(X, weights)
            if matrix is not None:
                values = values.reshape(len(X), -1) @ matrix
            return Estimate(values, np.zeros(values.shape))
        if self.shots == 1:
            raise ValueError("`shots` is 1, which gives no standard error. Pass at least 2.")
        run_chunk: ChunkFunction[np.ndarray] = partial(self._estimate_chunk, matrix=matrix)
        interceptor = call_interceptor.get()
        if interceptor is not None:
            run_chunk = partial(interceptor.compute_values, self, run_chunk)
        chunks = self._split_samples(X, weights)
        estimates = np.concatenate([run_chunk(X[chunk], weights) for chunk in chunks])
        values, standard_errors = np.moveaxis(estimates, -1, 0)
        return Estimate(values, standard_errors)

    @lock_queue
    def describe_backend(self, X: np.ndarray, weights: np.ndarray) -> BackendIdentity:
        """Describe the backend for a checkpoint, by how it transforms `X[0]` with `weights`."""

        def build_probe_tapes() -> Sequence[Tape]:
            tapes, device = self._prepare_first_sample(X, weights)
            transformed_tapes, _ = Dispatcher(device).preprocess_transforms()(tapes)
            return transformed_tapes

        return self.execution.describe_backend(build_probe_tapes)

    def can_replay(self) -> bool:
        """Return whether `symreg.qubit` supports everything that is requested of the device."""
        return not find_replay_obstacle(
            self._qnode, self._device_instance, self.shots, self.diff_method
        )

    def redefines_gates_of(self, replay: Replay) -> bool:
        """Return whether the device defines a gate of `replay` differently from `symreg.qubit`."""
        return replay.differs_on(self._device_instance)

    def record_calls(self, X: Tensor, weights: Tensor) -> list[TapeGroup]:
        """Return the tapes of each call: one call for all of `X`, or else one for each sample."""
        if self.broadcast:
            return [self._record_call(X, weights, batch_size=len(X))]
        return [self._record_call(x, weights, batch_size=None) for x in X]

    @property
    def _device_instance(self) -> Device | None:
        if isinstance(self.execution.device, str):
            return None
        return self.execution.device

    def _find_replay(self, X: Tensor, weights: Tensor) -> Replay | None:
        """Return the traces that can safely replace the circuit for `X` and `weights`, if any."""
        if self.trace_cache is None or not len(X) or not self.can_replay():
            return None
        replay = self.trace_cache(SampleBatch(X), weights)
        if replay is None or self.redefines_gates_of(replay):
            return None
        if isinstance(self.circuit, JitQNode):
            return replay
        if replay.loses_derivatives(self._device_instance):
            return None
        return replay

    def _linearize_in_chunks(self, X: np.ndarray, weights: np.ndarray) -> Linearization:
        linearize_chunk: ChunkFunction[Linearization] = self._linearize_chunk
        interceptor = call_interceptor.get()
        if interceptor is not None:
            linearize_chunk = partial(interceptor.linearize, self, linearize_chunk)
        chunks = self._split_samples(X, weights, backward=True)

        def recompute_gradient(chunk: slice, cotangent: np.ndarray) -> np.ndarray:
            _, chunk_pullback = linearize_chunk(X[chunk], weights)
            return chunk_pullback(cotangent)

        if len(chunks) > 1 and uses_backpropagation(
            self.execution.name, self.shots, self.diff_method
        ):
            # Each chunk runs again for its gradient, so only one chunk's states are in memory.
            chunk_values = [np.asarray(self(X, weights))]
            chunk_pullbacks: list[Pullback] = [
                partial(recompute_gradient, chunk) for chunk in chunks
            ]
        else:
            linearizations = [linearize_chunk(X[chunk], weights) for chunk in chunks]
            chunk_values = [np.asarray(values) for values, _ in linearizations]
            chunk_pullbacks = [chunk_pullback for _, chunk_pullback in linearizations]

        @lock_queue
        def pull_back(cotangent: np.ndarray) -> np.ndarray:
            cotangent = np.asarray(cotangent, dtype=float)
            gradients = [
                np.asarray(chunk_pullback(cotangent[chunk]))
                for chunk, chunk_pullback in zip(chunks, chunk_pullbacks, strict=True)
            ]
            return np.sum(gradients, axis=0)

        return np.concatenate(chunk_values), pull_back

    def _split_samples(self, X: Tensor, weights: Tensor, *, backward: bool = False) -> list[slice]:
        """Return the slice of `X` for each submission. `backward` reserves memory for gradients."""
        if not len(X):
            raise ValueError("`X` is empty. Pass at least one sample.")
        if backward not in self._chunk_sizes:
            self._chunk_sizes[backward] = self._compute_chunk_size(X, weights, backward=backward)
        chunk_size = min(MAX_SAMPLES_PER_SUBMISSION, self._chunk_sizes[backward])
        return split_range(len(X), chunk_size)

    def _compute_chunk_size(self, X: Tensor, weights: Tensor, *, backward: bool) -> int:
        """Return how many samples like `X[0]` fit in the memory limit of one chunk.

        If the backpropagation of a single sample exceeds `MAX_GIB`, and no method was requested,
        this also changes `diff_method` to parameter-shift.
        """
        # Only the simulators that can backpropagate store the states of a whole batch.
        if not uses_backpropagation(self.execution.name, None, "best"):
            return MAX_SAMPLES_PER_SUBMISSION
        tapes, device = self._prepare_first_sample(X, weights)
        device_name = str(get_device_name(device))
        stores_states = backward and uses_backpropagation(device_name, self.shots, self.diff_method)
        rewritten_tapes, _ = avoid_known_bugs(tapes[0], device_name, split=False)
        tape = rewritten_tapes[0]
        sample_bytes = estimate_sample_bytes(tape, device, backward=stores_states)
        if stores_states and sample_bytes > MAX_GIB * 2**30 and self.diff_method == "best":
            self.diff_method = "parameter-shift"
            sample_bytes = estimate_sample_bytes(tape, device, backward=False)
        return _MAX_CHUNK_BYTES // sample_bytes

    def _evaluate_chunk(self, X: Tensor, weights: Tensor, *, first_order: bool = False) -> Tensor:
        """Return the outputs for `X`. `first_order` is as for `submit_tapes`."""
        calls = self.record_calls(X, weights)
        recorded_tapes = list_tapes(calls)
        if first_order:
            recorded_tapes = [freeze_constants(tape) for tape in recorded_tapes]
        tapes, device = self._prepare_tapes(recorded_tapes)
        with self.execution.apply_fidelity_limit():
            results = submit_tapes(
                tapes,
                device,
                self.diff_method,
                first_order=first_order,
                gradient_kwargs=self._gradient_kwargs,
            )
        result_iterator = iter(results)
        call_outputs = [
            self._concatenate_measurements(call.consume_results(result_iterator)) for call in calls
        ]
        return self._stack_calls(call_outputs)

    def _linearize_chunk(self, X: np.ndarray, weights: np.ndarray) -> Linearization:
        evaluate = partial(self._evaluate_chunk, X, first_order=True)
        pullback, values = make_vjp(evaluate)(qp.numpy.array(weights, dtype=float))
        return values, pullback

    def _estimate_chunk(
        self, X: np.ndarray, weights: np.ndarray, matrix: np.ndarray | None
    ) -> np.ndarray:
        """Return the values and standard errors of `estimate` for `X`, stacked on a last axis."""
        calls = self.record_calls(X, weights)
        tapes, device = self._prepare_tapes(list_tapes(calls))
        tape_iterator = iter(tapes)
        calls = [
            call._replace(tapes=list(islice(tape_iterator, len(call.tapes)))) for call in calls
        ]
        # The device's transforms must see the user's measurements, not those that sample them.
        is_transformed = bool(get_device_transforms(device))
        if is_transformed:
            dispatcher = Dispatcher(device)
            calls = [call.apply_device_transforms(dispatcher) for call in calls]
        with self.execution.apply_fidelity_limit():
            results = _sample_tapes(list_tapes(calls), device, is_transformed=is_transformed)
        sampled_results = iter(results)

        def compute_outputs(call: TapeGroup, tape_results: Sequence[Any]) -> np.ndarray:
            outputs = self._concatenate_measurements(call.combine(tuple(tape_results)))
            if matrix is None:
                return outputs
            if self.broadcast:
                return np.reshape(outputs, (-1, len(matrix))) @ matrix
            return np.reshape(outputs, -1) @ matrix

        call_values = []
        call_errors = []
        for call in calls:
            call_results = list(islice(sampled_results, len(call.tapes)))
            values, standard_errors = propagate_errors(partial(compute_outputs, call), call_results)
            call_values.append(values)
            call_errors.append(standard_errors)
        return np.stack([self._stack_calls(call_values), self._stack_calls(call_errors)], axis=-1)

    def _concatenate_measurements(self, result: Any, n_batch_axes: int | None = None) -> Tensor:
        """Concatenate the measurements in `result` on a last axis, in the circuit's order.

        `n_batch_axes` is passed for a replay, whose results are a sequence even for one
        measurement. Otherwise it follows from `broadcast`.
        """
        if not isinstance(result, tuple | list | SequenceBox):
            return result
        if n_batch_axes is None:
            n_batch_axes = int(bool(self.broadcast))
        elif len(result) == 1:
            return result[0]
        columns = []
        for values in result:
            if qp.math.ndim(values) <= n_batch_axes:
                values = qp.math.expand_dims(values, -1)
            columns.append(values)
        return qp.math.concatenate(columns, axis=-1)

    def _stack_calls(self, call_outputs: Sequence[Tensor]) -> Tensor:
        """Return the outputs of all calls as one array, with the samples along the first axis."""
        if self.broadcast:
            return call_outputs[0]
        return qp.math.stack(call_outputs)

    def _record_call(self, x: Tensor, weights: Tensor, *, batch_size: int | None) -> TapeGroup:
        function = self.circuit
        if self._qnode is not None:
            function = self._qnode.func
        if self.bind is None:
            bound_function = partial(function, x, weights)
        else:
            bound_function = partial(function, **self.bind(x, weights))
        with qp.QueuingManager.stop_recording():
            tape = record_tape(bound_function).copy(shots=self.shots)
            if not self.broadcast:
                tape = squeeze_batch_axis(tape)
            check_batch_size(tape, batch_size)
            if self._qnode is None:
                return TapeGroup.from_tape(tape)
            return apply_qnode_transforms(tape, self._qnode, self.execution.device)

    def _prepare_first_sample(self, X: Tensor, weights: Tensor) -> tuple[Sequence[Tape], Device]:
        first_call = self.record_calls(X[:1], weights)[0]
        return self._prepare_tapes(first_call.tapes)

    def _prepare_tapes(self, tapes: Sequence[Tape]) -> tuple[Sequence[Tape], Device]:
        """Return `tapes` with deferred measurements and on the device's wires, and the device."""
        with qp.QueuingManager.stop_recording():
            tapes, labels = defer_measurements(tapes, self._wires, self._default_measured_wires)
            device = self.execution.open_device(len(labels))
            return map_to_device_wires(tapes, labels, device), device


def _sample_tapes(
    tapes: Sequence[Tape], device: Device, *, is_transformed: bool
) -> list[SampledResult]:
    """Return the result of each tape together with its shot noise, from one submission.

    Args:
        tapes: The circuits, with shots and on the wires of `device`.
        device: The device that runs them.
        is_transformed: Whether the transforms that a user attached to `device` are applied already.
    """
    error_source = get_error_source(device)
    groups = []
    for tape in tapes:
        estimation_tapes, combine = build_estimation_tapes(tape, error_source)
        groups.append(TapeGroup(estimation_tapes, combine))
    if is_transformed:
        results = submit_transformed_tapes(list_tapes(groups), device)
    else:
        results = submit_tapes(list_tapes(groups), device, diff_method=None)
    result_iterator = iter(results)
    return [group.consume_results(result_iterator) for group in groups]


def create_sample_route(
    circuit: CapturedCircuit, execution: Execution, trace_cache: TraceCache | None
) -> Route:
    """Return the route of a user's circuit, which runs its samples as a batch where that is safe.

    Args:
        circuit: A circuit with one data argument.
        execution: The device, shots and differentiation method.
        trace_cache: The circuit's traces, from `create_trace_cache`.
    """
    return Route(
        circuit.function,
        execution,
        broadcast=partial(_has_batch_axis, circuit),
        bind=partial(_arrange_arguments, circuit),
        replayer=trace_cache,
    )


def create_trace_cache(
    record_sample: Callable[[Tensor, Any], Tape], device_wires: WireOrder | None
) -> TraceCache:
    """Return an empty cache for the traces of a circuit.

    Args:
        record_sample: Returns the circuit's tape for one sample and some weights.
        device_wires: The wires of the circuit's device, if it names them.
    """
    record = partial(create_recording, record_sample)
    prepare = partial(prepare_recording, device_wires)
    return TraceCache(TapeSource(record, prepare))


def _has_batch_axis(circuit: CapturedCircuit) -> bool:
    return circuit.batch_axis is not None


def _arrange_arguments(circuit: CapturedCircuit, x: Tensor, weights: Any) -> dict[str, Any]:
    return circuit.arrange_arguments(x, weights, circuit.batch_axis)
