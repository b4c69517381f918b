"""The device class: its preprocessing, execution and derivatives."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any

import autograd
import numpy as np
import pennylane as qp
from pennylane.devices import Device, ExecutionConfig, preprocess
from pennylane.devices.modifiers import simulator_tracking, single_tape_support
from pennylane.measurements import SampleMeasurement, StateMeasurement
from pennylane.typing import Result, ResultBatch

from ..._core.tensors import is_traced
from ..._core.types import Measurement, Tape, Tensor, TransformResult, WireOrder
from ..._core.upstream import enable_jax_support
from ..._core.workarounds import NATIVE_DIFF_METHODS, contains_exponential, param_shift
from ...circuits.capture.record import get_device_transforms
from ..autodiff.function import call_row_function
from ..lowering import lower_operations
from ..program import check_width
from .compatibility import (
    check_pure_state,
    decompose_lazily,
    get_original_tape,
    match_precision,
    run_on_default_qubit,
)
from .measurements import MeasurementPlan
from .sampling import sample_tape
from .shifts import shift_in_batches
from .simulation import Simulation, gather_parameters

_SHADOW_MEASUREMENTS = (qp.measurements.ClassicalShadowMP, qp.measurements.ShadowExpvalMP)


@simulator_tracking
@single_tape_support
class SymregQubit(Device):
    """A state-vector simulator that runs a whole batch at once, with adjoint gradients.

    It returns the results of `default.qubit`, computed in double precision. A run costs
    O(samples x gates x 2^n), and a gradient about three times that. The working memory does not
    grow with the number of samples or gates.

    Args:
        wires: A number of wires, or their labels. None takes them from each circuit.
        shots: Deprecated by PennyLane. Use `qp.set_shots` on the QNode.
        seed: Seeds the shots, as on `default.qubit`: `"global"` follows `numpy.random.seed`. Or
            pass a JAX key, or anything that `numpy.random.default_rng` takes.

    Examples:
        >>> import numpy as np
        >>> import pennylane as qp
        >>> @qp.qnode(qp.device("symreg.qubit"))
        ... def circuit(x, w):
        ...     qp.RY(x, 0)
        ...     qp.RY(w, 0)
        ...     return qp.expval(qp.Z(0))
        >>> x = np.array([0, np.pi / 3, np.pi / 2])
        >>> gradient = qp.grad(lambda w: circuit(x, w).sum())(qp.numpy.array(np.pi / 6))
        >>> round(float(gradient), 6)
        -2.366025
    """

    name = "symreg.qubit"

    def __init__(
        self, wires: int | WireOrder | None = None, shots: int | None = None, seed: Any = "global"
    ) -> None:
        super().__init__(wires=wires, shots=shots)
        enable_jax_support()
        if isinstance(seed, str) and seed == "global":
            seed = np.random.randint(0, high=10_000_000)  # noqa: NPY002
        if qp.math.get_interface(seed) == "jax":
            self._jax_key = seed
            self._rng = np.random.default_rng()
        else:
            self._jax_key = None
            self._rng = np.random.default_rng(seed)

    def __setstate__(self, state: dict[str, Any]) -> None:
        enable_jax_support()  # A worker process unpickles the device without calling `__init__`.
        self.__dict__.update(state)

    def supports_derivatives(
        self, execution_config: ExecutionConfig | None = None, circuit: Tape | None = None
    ) -> bool:
        """Return whether the device itself differentiates a circuit.

        Args:
            execution_config: If given, its `gradient_method` must be in `NATIVE_DIFF_METHODS`.
            circuit: If given, it must have no shots.
        """
        if (
            execution_config is not None
            and execution_config.gradient_method not in NATIVE_DIFF_METHODS
        ):
            return False
        return circuit is None or not circuit.shots

    supports_vjp = supports_derivatives

    def setup_execution_config(
        self, config: ExecutionConfig | None = None, circuit: Tape | None = None
    ) -> ExecutionConfig:
        """Resolve the gradient method and the mid-circuit measurement method.

        The adjoint method is declared as `"backprop"`, so that the parameters arrive in their own
        framework and the whole circuit becomes one operation of autograd, PyTorch or JAX.
        PennyLane's path for device gradients would copy every gate twice, and return zero for
        second derivatives.

        Args:
            config: The requested configuration. None stands for PennyLane's default.
            circuit: The tape that will run, if it is known.
        """
        if config is None:
            config = ExecutionConfig()
        if config.gradient_method in NATIVE_DIFF_METHODS:
            config = replace(config, gradient_method="backprop", use_device_gradient=True)
        elif config.gradient_method is qp.gradients.param_shift:
            if self._can_batch_shifts(config):
                config = replace(config, gradient_method=shift_in_batches)
            elif circuit is not None and any(map(contains_exponential, circuit.operations)):
                config = replace(config, gradient_method=param_shift)
        if self._jax_key is not None and config.interface.get_like() == "jax":
            # The key may be traced, and then cannot enter a NumPy callback.
            config = replace(config, convert_to_numpy=config.derivative_order > 1)
        if config.mcm_config.mcm_method is None:
            config = replace(config, mcm_config=replace(config.mcm_config, mcm_method="deferred"))
        return config

    def preprocess_transforms(
        self, execution_config: ExecutionConfig | None = None
    ) -> qp.CompilePipeline:
        """Return the validations and rewrites that precede `execute`."""
        config = self.setup_execution_config(execution_config)
        pipeline = qp.CompilePipeline()
        pipeline.add_transform(_reject_mixed_states)
        pipeline.add_transform(preprocess.device_resolve_dynamic_wires, wires=self.wires)
        pipeline.add_transform(preprocess.validate_device_wires, self.wires, name=self.name)
        if config.mcm_config.mcm_method == "deferred":
            pipeline.add_transform(qp.defer_measurements)
        pipeline.add_transform(
            preprocess.validate_measurements,
            analytic_measurements=_is_analytic_measurement,
            sample_measurements=_is_sample_measurement,
            name=self.name,
        )
        if config.gradient_method == "backprop":
            pipeline.add_transform(preprocess.no_sampling, name=f"{self.name}'s adjoint method")
        else:
            pipeline.add_transform(_split_shadow_batch)
        pipeline.add_transform(decompose_lazily)
        return pipeline

    def execute(
        self, circuits: Sequence[Tape], execution_config: ExecutionConfig | None = None
    ) -> ResultBatch:
        """Return the results of each of `circuits`, run under `execution_config`."""
        config = execution_config
        if config is None:
            config = ExecutionConfig()
        with qp.QueuingManager.stop_recording():
            if self._jax_key is not None and any(tape.shots for tape in circuits):
                return run_on_default_qubit(circuits, config, self._jax_key)
            tapes = [get_original_tape(tape) for tape in circuits]
            # The hook forces a Python callback in a compiled JAX function, so JAX gets it only if
            # the tracker is active now.
            on_backward = None
            if config.interface.get_like() != "jax" or self.tracker.active:
                on_backward = self._track_backward_pass
            results = [self._execute_tape(tape, config, on_backward) for tape in tapes]
            return tuple(map(match_precision, tapes, results, strict=True))

    def compute_vjp(
        self,
        circuits: Sequence[Tape],
        cotangents: Sequence[Tensor],
        execution_config: ExecutionConfig | None = None,
    ) -> tuple[Sequence[Tensor], ...]:
        """Return, for each tape, the gradient of each trainable parameter in its own shape.

        Args:
            circuits: Tapes without shots.
            cotangents: For each tape, the cotangent of its results.
            execution_config: Ignored, since the device has one gradient method.
        """
        return tuple(map(self._compute_tape_vjp, circuits, cotangents, strict=True))

    def prepare_tape(self, tape: Tape) -> tuple[Tape, WireOrder]:
        """Preprocess a tape without shots, and return it, ready to lower, with its wire order."""
        pipeline = self.preprocess_transforms(ExecutionConfig(gradient_method="backprop"))
        (tape,), _ = pipeline([tape])
        tape = get_original_tape(tape)
        wires = self._get_wire_order(tape)
        check_width(len(wires))
        return tape, wires

    def _can_batch_shifts(self, config: ExecutionConfig) -> bool:
        # A tracker and a transform on the device must see each shifted circuit.
        if self.tracker.active or get_device_transforms(self):
            return False
        return config.derivative_order == 1 and self._jax_key is None

    def _execute_tape(
        self, tape: Tape, config: ExecutionConfig, on_backward: Callable[[], None] | None
    ) -> Result:
        """Run `tape` on the kernels, or on `default.qubit` if they do not support it."""
        wires = self._get_wire_order(tape)
        check_width(len(wires))
        is_backprop = config.gradient_method == "backprop"
        if not wires or (is_backprop and config.derivative_order > 1):
            return run_on_default_qubit([tape], config, self._rng)[0]
        try:
            lowered = lower_operations(tape.operations, wires)
        except Exception:
            # Besides `UnsupportedGateError`, PennyLane's decompositions raise many types of error
            # for batches and traced values. `default.qubit` then uses the operator's matrix, or
            # reports the error.
            return run_on_default_qubit([tape], config, self._rng)[0]

        parameters = gather_parameters(lowered)
        wire_indices = {wire: index for index, wire in enumerate(wires)}
        if tape.shots:
            return sample_tape(tape, lowered.program, parameters, wire_indices, self._rng)

        framework = qp.math.get_interface(*parameters.arrays)
        if is_backprop and framework == "numpy":
            framework = config.interface.get_like()
        plan = MeasurementPlan(tape.measurements, wire_indices)
        state_arrays = parameters.arrays[len(parameters.slots) :]
        simulation = Simulation(
            lowered.program,
            parameters.slots,
            plan.readers,
            on_backward=on_backward,
            trains_states=any(map(is_traced, state_arrays)),
        )
        values = call_row_function(simulation, parameters.arrays, framework)
        results = plan.build_results(values, batched=parameters.batched)
        if len(results) == 1:
            return results[0]
        return tuple(results)

    def _compute_tape_vjp(self, tape: Tape, cotangent: Tensor) -> Sequence[Tensor]:
        config = ExecutionConfig(gradient_method="backprop", interface="autograd")

        def compute_results(parameters: Sequence[Tensor]) -> Result:
            bound_tape = tape.bind_new_parameters(list(parameters), tape.trainable_params)
            results = self._execute_tape(bound_tape, config, on_backward=None)
            if type(results) is tuple:
                return autograd.builtins.tuple(results)
            return results

        pullback, _ = autograd.make_vjp(compute_results)(tuple(tape.get_parameters()))
        return pullback(cotangent)

    def _get_wire_order(self, tape: Tape) -> WireOrder:
        """Order the wires of `tape` as `default.qubit` does, for measurements that list none."""
        labels = tape.wires.labels
        if self.wires:
            device_indices = {wire: index for index, wire in enumerate(self.wires)}
            return sorted(labels, key=lambda wire: device_indices.get(wire, len(device_indices)))
        if set(labels) == set(range(len(labels))):
            gate_wires = {wire for op in tape.operations for wire in op.wires.labels}
            if gate_wires == set(range(len(gate_wires))):
                return range(len(labels))
        return tuple(labels)

    def _track_backward_pass(self) -> None:
        if self.tracker.active:
            self.tracker.update(vjp_batches=1, vjps=1)
            self.tracker.record()


def _is_analytic_measurement(measurement: Measurement) -> bool:
    return isinstance(measurement, StateMeasurement)


def _is_sample_measurement(measurement: Measurement) -> bool:
    return isinstance(measurement, (SampleMeasurement, *_SHADOW_MEASUREMENTS))


@qp.transform
def _reject_mixed_states(tape: Tape) -> TransformResult:
    check_pure_state(tape)
    return (tape,), itemgetter(0)


@qp.transform
def _split_shadow_batch(tape: Tape) -> TransformResult:
    """Split a batch into one tape per sample for classical shadows, which do not broadcast."""
    if any(isinstance(measurement, _SHADOW_MEASUREMENTS) for measurement in tape.measurements):
        return qp.transforms.broadcast_expand(tape)
    return (tape,), itemgetter(0)
