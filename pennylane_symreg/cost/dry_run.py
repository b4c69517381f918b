"""Placeholder results for a dry run, and a cache of the costs of calls that are counted already."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pennylane as qp
from pennylane.devices import ExecutionConfig

from .._core.types import Device, Linearization, Tape, Tensor
from ..hardware.dispatch import dry_run_repeat_count
from ..hardware.providers import IBM_DEVICE_NAME, get_device_name, is_provider
from ..hardware.route import ChunkFunction, Route
from .metering import CostVector, Meter, create_cost_vector
from .resources import compute_structure_key, find_costliest_sample, needs_phase_gates


def create_placeholder_result(
    rng: np.random.Generator,
    device: Device,
    method: str,
    circuits: Tape | Sequence[Tape],
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Return a result with the structure that a device's method would return, and run nothing.

    Args:
        rng: Draws the placeholder values.
        device: The device that was called.
        method: The name of the method, such as `"execute"` or `"compute_derivatives"`.
        circuits: The method's first argument.
        *args: Its other positional arguments.
        **kwargs: Its keyword arguments.
    """
    null_device = qp.device("null.qubit", wires=device.wires)
    if method == "execute":
        create_result = partial(_create_tape_result, rng, device, null_device)
        if isinstance(circuits, Tape):
            return create_result(circuits, *args, **kwargs)
        results = {tape: create_result(tape, *args, **kwargs) for tape in dict.fromkeys(circuits)}
        return tuple(results[tape] for tape in circuits)
    null_result = getattr(null_device, method)(circuits, *args, **kwargs)
    if method.startswith("execute"):
        values, derivatives = null_result
        return _perturb_result(rng, values, 0), derivatives
    return null_result


def _create_tape_result(
    rng: np.random.Generator,
    device: Device,
    null_device: Device,
    tape: Tape,
    execution_config: ExecutionConfig | None = None,
) -> Any:
    is_one_shot = (
        execution_config is not None and execution_config.mcm_config.mcm_method == "one-shot"
    )
    if is_one_shot and any(measurement.mv is not None for measurement in tape.measurements):
        shot_result = null_device.execute(tape.copy(shots=1))
        return (shot_result,) * tape.shots.total_shots
    # Backpropagation goes through the device, so the result has to depend on the parameters.
    differentiable_zero = 0
    for parameter in tape.get_parameters(trainable_only=False):
        if qp.math.requires_grad(parameter):
            differentiable_zero = differentiable_zero + 0 * qp.math.real(qp.math.sum(parameter))
    null_result = null_device.execute(tape, execution_config)
    result = _perturb_result(rng, null_result, differentiable_zero)
    # IBM's plugin wraps the result of a single measurement, and its post-processing unwraps it.
    if get_device_name(device) == IBM_DEVICE_NAME and len(tape.measurements) == 1:
        return (result,)
    return result


def _perturb_result(rng: np.random.Generator, result: Any, differentiable_zero: Tensor) -> Any:
    """Shift real values away from 0 and 1, where a loss is infinite or PennyLane skips a gradient.

    Args:
        rng: Draws the offsets.
        result: A result of `null.qubit`, which may be nested.
        differentiable_zero: Is added to real and complex values, to link them to the parameters.
    """
    if isinstance(result, tuple | list):
        return tuple(_perturb_result(rng, element, differentiable_zero) for element in result)
    if isinstance(result, dict):  # Counts.
        return result
    dtype_name = qp.math.get_dtype_name(result)
    if "float" in dtype_name:
        offsets = rng.uniform(0.1, 0.4, qp.math.shape(result))
        return result / 2 + qp.math.convert_like(offsets, result) + differentiable_zero
    if "complex" in dtype_name:
        return result + differentiable_zero
    return result


class CostCache:
    """Runs each kind of call once, for one sample, and afterwards only adds its cost to `meter`."""

    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._results_and_costs: dict[Hashable, tuple[Any, CostVector]] = {}

    def compute_values(
        self, route: Route, run_chunk: ChunkFunction[np.ndarray], X: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """Count `run_chunk(X, weights)` on `route`, and return placeholder values."""
        key = _compute_call_key(route, run_chunk, X, weights)
        if key is None:
            return np.asarray(run_chunk(X, weights))
        run_sample = partial(run_chunk, X[[find_costliest_sample(X)]], weights)
        sample_values = self._count_call(route, key, len(X), run_sample)
        return _expand_to_batch(sample_values, len(X))

    def linearize(
        self,
        route: Route,
        run_chunk: ChunkFunction[Linearization],
        X: np.ndarray,
        weights: np.ndarray,
    ) -> Linearization:
        """Count `run_chunk(X, weights)` now, and its backward pass when the pullback is called."""
        key = _compute_call_key(route, run_chunk, X, weights)
        if key is None:
            return run_chunk(X, weights)
        run_sample = partial(run_chunk, X[[find_costliest_sample(X)]], weights)
        sample_values, sample_pullback = self._count_call(route, key, len(X), run_sample)
        run_backward_pass = partial(sample_pullback, np.ones(sample_values.shape))

        def pull_back(cotangent: np.ndarray) -> np.ndarray:
            # The cached pullback is unique to the forward call, so it serves as the key.
            return self._count_call(route, sample_pullback, len(X), run_backward_pass)

        return _expand_to_batch(sample_values, len(X)), pull_back

    def _count_call[T](
        self, route: Route, key: Hashable, n_samples: int, run_sample: Callable[[], T]
    ) -> T:
        """Add the cost of a call to the meter, and return its result for one sample.

        Args:
            route: The route that makes the call.
            key: Is equal for calls that submit the same circuits for each sample.
            n_samples: The number of samples in the call.
            run_sample: Makes the call for one sample. It runs only if the cost is not cached.
        """
        # The samples share their submissions, unless a provider's limits split them. So for a
        # provider with shots, the dispatcher repeats the circuits and splits them into real jobs.
        has_provider = is_provider(route.execution.device)
        repeat_count = 1
        if route.shots and has_provider:
            repeat_count = n_samples
        cache_key = (key, repeat_count)
        if cache_key not in self._results_and_costs:
            with dry_run_repeat_count.set(repeat_count):
                self._results_and_costs[cache_key] = self._meter.measure_cost(run_sample)
        result, cost = self._results_and_costs[cache_key]

        sample_factor = n_samples // repeat_count
        job_factor = 1
        if has_provider:
            job_factor = sample_factor
        factors = create_cost_vector(
            circuits=sample_factor,
            shots=sample_factor,
            submissions=1,
            jobs=job_factor,
            microseconds=1,
        )
        self._meter.add_cost(cost * factors)
        return result


def _compute_call_key(
    route: Route, run_chunk: ChunkFunction[object], X: np.ndarray, weights: np.ndarray
) -> Hashable | None:
    """Return a key that calls with the same circuits share, or None if those of `X` differ."""
    structures: set[Hashable]
    if route.broadcast:
        structures = {needs_phase_gates(X)}
    else:
        calls = route.record_calls(X, weights)
        structures = {tuple(map(compute_structure_key, call.tapes)) for call in calls}
    if len(structures) > 1:
        return None
    function = run_chunk
    option_shapes: tuple[Hashable, ...] = ()
    if isinstance(run_chunk, partial):
        function = run_chunk.func
        option_shapes = tuple(map(np.shape, run_chunk.keywords.values()))
    structure = structures.pop()
    return route.circuit, route.bind, route.execution, function.__name__, option_shapes, structure


def _expand_to_batch(sample_values: np.ndarray, n_samples: int) -> np.ndarray:
    """Return `n_samples` scaled copies of `sample_values[0]`.

    The copies differ, since a caller may divide by their standard deviation.
    """
    scales = np.linspace(1, 0.5, n_samples)
    return np.multiply.outer(scales, np.asarray(sample_values)[0])
