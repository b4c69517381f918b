"""`jit`: a QNode that is traced once, and then runs without PennyLane's tape."""

import inspect
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property, partial
from typing import Any

import numpy as np
import pennylane as qp

from .._core.types import Device, DiffMethod, Measurement
from .._core.upstream import enable_jax_support
from .._core.validation import validate_choice
from .._core.workarounds import NATIVE_DIFF_METHODS, avoid_known_bugs
from ..circuits.capture.errors import UntraceableError
from ..circuits.capture.record import record_tape
from .device.qubit import SymregQubit
from .tracing import Recording, SampleBatch, TapeSource, TraceCache
from .tracing.arguments import convert_to_batch

active_meters: list[Any] = []
"""The cost meters that are counting device executions. While there is one, no trace is used."""

_STATE_VECTOR_DEVICE_NAMES = ("SymregQubit", "DefaultQubit", "LightningQubit")
# These rewrite a circuit only to suit a device, so they do not change its results.
_IGNORABLE_TRANSFORMS = (
    avoid_known_bugs,
    qp.transforms.broadcast_expand,
    qp.defer_measurements,
    qp.transforms.split_non_commuting,
)
_VARIADIC_KINDS = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def find_replay_obstacle(
    qnode: qp.QNode | None, device: Device | None, shots: object, diff_method: DiffMethod
) -> str | None:
    """Return why our simulator cannot replace a device, or None if it can.

    Args:
        qnode: The QNode whose options and transforms are checked too, if there is one.
        device: The user's device, or None for our simulator.
        shots: The shots. Any true value is an obstacle.
        diff_method: The requested differentiation method.
    """
    if shots:
        return "it has shots"
    if device is not None:
        device_type = type(device)
        has_known_name = device_type.__name__ in _STATE_VECTOR_DEVICE_NAMES
        if not has_known_name or not device_type.__module__.startswith("pennylane"):
            return "its device is not a plain state-vector simulator"
        if device.tracker.active or "execute" in vars(device):
            return "its device is being tracked"
    if active_meters:
        return "`plan` or `budget` is counting"
    if diff_method not in (*NATIVE_DIFF_METHODS, "parameter-shift"):
        return f"its `diff_method` is {diff_method!r}"
    if qnode is None:
        return None
    if qnode.execute_kwargs["max_diff"] > 1 or qnode.gradient_kwargs:
        return "it has `max_diff` or `gradient_kwargs`"
    if qnode.interface not in ("auto", "autograd", "torch"):
        return f"its interface is {qnode.interface!r}"
    for transform in qnode.compile_pipeline:
        function = transform.tape_transform
        if not any(function is ignorable.tape_transform for ignorable in _IGNORABLE_TRANSFORMS):
            return "it has a transform"
    return None


class JitQNode(qp.QNode):
    """The QNode that `jit` returns. PennyLane's tools and `TorchLayer` accept it like any other."""

    batch: tuple[str, ...]  # The names of the arguments that have a leading sample axis.
    validate = True  # Whether each call runs the function, to check that its trace is current.
    is_implicit = False  # Whether this package applied `jit`, and not the user.
    sample_ndim: int | None = None  # If it is set, an argument in `batch` may be a single sample.
    _fallback_reason: str | None = "it has not been called yet"

    @classmethod
    def from_qnode(cls, qnode: qp.QNode, batch: tuple[str, ...]) -> JitQNode:
        """Return a copy of `qnode` with no trace yet, which maps over the arguments in `batch`."""
        jit_qnode: Any = cls.__new__(cls)
        attributes = vars(jit_qnode)
        attributes.update(vars(qp.QNode.__copy__(qnode)))
        attributes.update(batch=batch, _tape=None, _qfunc_output=None)
        for name in ("_keyed_trace_cache", "_fallback_reason", "_signature", "_batch_position"):
            attributes.pop(name, None)
        return jit_qnode

    def __copy__(self) -> JitQNode:
        return self.from_qnode(self, self.batch)

    def update(self, **kwargs: Any) -> JitQNode:
        """Return a copy with the settings in `kwargs`, as `QNode.update` does."""
        return self.from_qnode(super().update(**kwargs), self.batch)

    def explain(self) -> str:
        """Return a sentence that says whether the last call ran from a trace, and if not, why."""
        if self._fallback_reason is None:
            return "The last call ran from a trace."
        return f"The QNode runs as usual, because {self._fallback_reason.rstrip('.')}."

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Return the QNode's results, from a trace if possible."""
        enable_jax_support()
        is_batched = bool(self.batch)
        if is_batched and self.sample_ndim is not None:
            data = kwargs.get(self.batch[0])
            is_batched = getattr(data, "ndim", None) != self.sample_ndim
        if is_batched:
            args, kwargs = self._mark_batches(args, kwargs)

        # This is a hot path, so its steps are inlined.
        replay = None
        self._fallback_reason = find_replay_obstacle(
            self, self.device, self.shots, self.diff_method
        )
        if self._fallback_reason is None and not qp.capture.enabled():
            settings_key, trace_cache = self._keyed_trace_cache
            if settings_key != (self.func, id(self.device), self.validate):
                del self._keyed_trace_cache
                _, trace_cache = self._keyed_trace_cache
            replay = trace_cache(args, kwargs)
            self._fallback_reason = trace_cache.reason
        if replay is not None and replay.differs_on(self.device):
            self._fallback_reason = (
                "its device and our simulator differ on a fractional power of a gate"
            )
            replay = None
        if replay is not None and self.is_implicit and replay.loses_derivatives(self.device):
            replay = None

        if replay is not None:
            results = replay.compute_results(self.interface)
            structure = replay.trace.structure
            if structure.is_leaf:
                return results[0]
            return qp.pytrees.unflatten(results, structure)
        if is_batched:
            return self._map_plain_qnode(args, kwargs)
        return super().__call__(*args, **kwargs)

    @cached_property
    def _keyed_trace_cache(self) -> tuple[object, TraceCache]:
        """A key of the mutable attributes that the traces depend on, and the cache for it."""
        source = TapeSource(
            record=partial(_record_call, self.func),
            prepare=partial(_prepare_recording, self.device),
            check=partial(_compare_with_device, self.device),
        )
        settings_key = self.func, id(self.device), self.validate
        return settings_key, TraceCache(source, validate=self.validate)

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.func)

    @cached_property
    def _batch_position(self) -> int | None:
        """The index of the only argument in `batch`, if it may be passed by position."""
        parameters = self._signature.parameters
        if len(self.batch) > 1 or parameters[self.batch[0]].kind is inspect.Parameter.KEYWORD_ONLY:
            return None
        return list(parameters).index(self.batch[0])

    def _mark_batches(
        self, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return `args` and `kwargs` with each argument in `batch` wrapped in a `SampleBatch`."""
        position = self._batch_position
        if position is not None and position < len(args):
            # Fast path: binding the signature takes as long as running a small circuit.
            batch = convert_to_batch(args[position], self.batch[0])
            return (*args[:position], batch, *args[position + 1 :]), kwargs
        bound_call = self._signature.bind(*args, **kwargs)
        bound_call.apply_defaults()
        batches = {name: convert_to_batch(bound_call.arguments[name], name) for name in self.batch}
        sample_counts = {name: len(batch.array) for name, batch in batches.items()}
        if len(set(sample_counts.values())) > 1:
            raise ValueError(
                f"The numbers of samples differ between the arguments in `batch`: {sample_counts}. "
                "Pass the same number for each."
            )
        bound_call.arguments.update(batches)
        return bound_call.args, bound_call.kwargs

    def _map_plain_qnode(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Call the plain QNode on each sample in `args` and `kwargs`, and stack the results."""
        batches = [value.array for value in (*args, *kwargs.values()) if type(value) is SampleBatch]

        def call_on_sample(*sample: Any) -> Any:
            sample_values = iter(sample)
            sample_args = list(args)
            for index, value in enumerate(args):
                if type(value) is SampleBatch:
                    sample_args[index] = next(sample_values)
            sample_kwargs = dict(kwargs)
            for name, value in kwargs.items():
                if type(value) is SampleBatch:
                    sample_kwargs[name] = next(sample_values)
            return qp.QNode.__call__(self, *sample_args, **sample_kwargs)

        leaves, _ = qp.pytrees.flatten([*batches, *args, *kwargs.values()])
        if not self.shots and "jax" in map(qp.math.get_interface, leaves):
            with suppress(Exception):  # The circuit may branch on a sample, which needs the loop.
                return sys.modules["jax"].vmap(call_on_sample)(*batches)
        results = [call_on_sample(*sample) for sample in zip(*batches, strict=True)]
        measurements = self._tape.measurements
        if any(isinstance(measurement, qp.measurements.CountsMP) for measurement in measurements):
            return results  # Dictionaries of counts cannot be stacked.
        return _stack_results(results)


def _stack_results(results: Sequence[Any]) -> Any:
    """Stack the corresponding leaves of equally nested `results` along a new first axis."""
    leaves_by_sample, structures = zip(*map(qp.pytrees.flatten, results), strict=True)
    stacked_leaves = [qp.math.stack(leaves) for leaves in zip(*leaves_by_sample, strict=True)]
    return qp.pytrees.unflatten(stacked_leaves, structures[0])


def _record_call(
    function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> Recording:
    return_values = []
    tape = record_tape(lambda: return_values.append(function(*args, **kwargs)))
    leaves, structure = qp.pytrees.flatten(return_values[0], _is_measurement)
    if not leaves or list(map(id, leaves)) != list(map(id, tape.measurements)):
        raise UntraceableError("it does not return its measurements in order")
    return Recording(tape, structure=structure)


def _is_measurement(value: object) -> bool:
    return isinstance(value, Measurement)


def _prepare_recording(device: Device, recording: Recording) -> Recording:
    measurements = recording.tape.measurements
    has_wire_order = bool(device.wires) or all(measurement.wires for measurement in measurements)
    if device.name == "lightning.qubit" and not has_wire_order:
        raise UntraceableError("neither a measurement nor the device names its wires")
    tape, wires = SymregQubit(device.wires, seed=0).prepare_tape(recording.tape)
    return recording._replace(tape=tape, wires=wires, rounds_moments=device.name != "default.qubit")


def _compare_with_device(device: Device, recording: Recording) -> None:
    """Refuse a plain `recording` whose results differ between `device` and our simulator."""
    if device.name == SymregQubit.name:
        return
    try:
        tapes, _ = qp.transforms.convert_to_numpy_parameters(recording.tape)
        simulator_results = qp.execute(tapes, SymregQubit(device.wires, seed=0))
        tapes, postprocess = avoid_known_bugs(tapes, device.name)
        device_results = postprocess(qp.execute(tapes, device))
    except Exception:  # Without two results there is nothing to compare.
        return
    actual_leaves, _ = qp.pytrees.flatten(simulator_results)
    expected_leaves, _ = qp.pytrees.flatten(device_results)
    for actual, expected in zip(actual_leaves, expected_leaves, strict=True):
        is_same_shape = np.shape(actual) == np.shape(expected)
        if not is_same_shape or not np.allclose(actual, expected, rtol=1e-4, atol=1e-4):
            raise UntraceableError("its device and our simulator give different results for it")


def jit(qnode: Any, *, batch: str | Sequence[str] = (), validate: bool = True) -> Any:
    """Return a QNode that is traced once for each shape, and then runs as a compiled program.

    It gives the results and first derivatives of `qnode` under autograd and PyTorch, computed by
    this package's simulator. Angles may be any floating-point arithmetic of the arguments. Each
    call runs the Python function once, on symbols, and records a new trace if anything differs.

    Whatever a trace cannot reproduce runs as the QNode itself: shots, other devices, transforms,
    random numbers, and JAX, which has `jax.jit`. `explain()` on the result gives the reason.

    Args:
        qnode: A QNode on `symreg.qubit`, `lightning.qubit` or `default.qubit`. A `TorchLayer`
            gives a layer with the same parameters.
        batch: The name of an argument, or several, that holds many samples along its first axis.
            The circuit is then written for one sample, and each result gains that axis.
        validate: False skips the run on each call, which is several times faster for small
            circuits. As under `jax.jit`, the function must then be pure: a change to a global, a
            closure or an attribute that it reads is not detected.

    Examples:
        >>> @qp.qnode(qp.device("default.qubit", wires=1))
        ... def circuit(x, w):
        ...     qp.RY(w * qp.math.sin(x[0]) + x[1], 0)
        ...     return qp.expval(qp.Z(0))
        >>> fast = jit(circuit, batch="x")
        >>> fast([[0.0, 0.0], [0.5, 1.0]], 0.3).round(4)
        array([1.    , 0.4141])
        >>> fast.explain()
        'The last call ran from a trace.'
    """
    if hasattr(qnode, "qnode_weights"):  # A `TorchLayer`, recognised without importing PyTorch.
        layer = copy(qnode)
        vars(layer)["qnode"] = jit(qnode.qnode, batch=batch, validate=validate)
        layer.qnode.sample_ndim = 1
        return layer
    if not isinstance(qnode, qp.QNode):
        raise TypeError(
            f"`jit` takes a QNode or a `TorchLayer`, but got {qnode!r}. Put `@sr.jit` above "
            "`@qp.qnode(device)`, and call the result from your cost function."
        )
    jit_qnode = JitQNode.from_qnode(qnode, _resolve_batch_names(qnode, batch))
    jit_qnode.validate = bool(validate_choice(validate, "validate", (True, False)))
    return jit_qnode


def _resolve_batch_names(qnode: qp.QNode, batch: str | Sequence[str]) -> tuple[str, ...]:
    """Return the validated parameter names in `batch`, or by default those that `qnode` has."""
    if isinstance(batch, str):
        batch = [batch]
    names = tuple(batch)
    if not names:
        names = getattr(qnode, "batch", ())
    parameters = inspect.signature(qnode.func).parameters
    for name in names:
        if name not in parameters or parameters[name].kind in _VARIADIC_KINDS:
            raise ValueError(f"`batch` names {name!r}. Pass some of {list(parameters)}.")
    return names


def jit_implicitly(qnode: Any, batch: Sequence[str] = ()) -> Any:
    """Apply `jit` on the user's behalf to `qnode`, a QNode or a `TorchLayer`, mapped over `batch`.

    A call falls back to the plain QNode where a trace would lose PyTorch's higher derivatives. If
    `qnode` is already under `jit`, its settings are preserved.
    """
    original_qnode = getattr(qnode, "qnode", qnode)
    if isinstance(original_qnode, JitQNode):
        return jit(qnode, batch=batch, validate=original_qnode.validate)
    result = jit(qnode, batch=batch)
    jit_qnode = getattr(result, "qnode", result)
    jit_qnode.is_implicit = True
    return result
