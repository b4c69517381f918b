"""The implementation of `Trainable` for a user's QNode or quantum function.

The penalty needs the circuit split into its encoding and its trainable unitary W. There are two
forms of that split: the compiled halves of a trace, which are fast, and a cut, which is general.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, cached_property, lru_cache, partial
from typing import Any

import numpy as np
import pennylane as qp
from autograd import make_vjp

from .._core.table import format_count
from .._core.types import (
    DeviceLike,
    Operator,
    QuantumFunction,
    ShotStatistics,
    Tape,
    Tensor,
    ValueAndGradient,
    WireOrder,
)
from ..circuits.capture import CapturedCircuit, lock_queue
from ..circuits.capture.arguments import Weights, split_weights
from ..circuits.capture.outputs import CircuitOutputs
from ..circuits.capture.qnode import create_model_qnode
from ..circuits.capture.record import keep_cut_marks
from ..circuits.capture.signature import CircuitSignature
from ..circuits.capture.split import Cut
from ..density import Density, input_density
from ..density.build import check_all_samples, encode_states
from ..density.samples import StoredStates
from ..density.states import StateBlock, States
from ..errors import CutError
from ..hardware import Execution
from ..hardware.providers import NATIVE_DEVICE_NAME
from ..hardware.route import create_sample_route, create_trace_cache
from ..penalty.algorithm import Blocks, UnitaryPenaltyOptions
from ..penalty.gates import GatePenalty
from ..penalty.outputs import OUTPUT_PENALTY_HINT
from ..penalty.report import diagnose_cut, diagnose_penalty
from ..penalty.traced import TracedBlocks
from ..penalty.unitary import choose_algorithm
from ..simulator import Program, lower_operations
from ..simulator.tracing import TraceCache
from ..simulator.tracing.halves import CompiledHalves, compile_halves, split_trace
from ..symmetry import Symmetry
from ..symmetry.spec import SymmetrySpec
from . import models
from .circuits import Trainable, add_matrix_form, compute_identity_distance
from .config import TrainingConfig
from .models import DeviceModel, Inputs, Model, SimulatorModel
from .objective import Regularizer

_CUT_OPTIONS = ("fixed_gates", "per_block")

# Past these widths a circuit is too costly to simulate just to identify it.
_MAX_PURE_WIRES = 20
_MAX_NOISY_WIRES = 10


class UserTrainable(Trainable):
    """A user's circuit with its preprocessed samples.

    Args:
        circuit: The QNode or quantum function.
        signature: The names and shapes of its arguments.
        features: The preprocessed samples. Any unlabelled ones come last.
        spec: The model's symmetry, if it may have one.
        options: Options of `symmetry_penalty`.
    """

    def __init__(
        self,
        circuit: QuantumFunction,
        signature: CircuitSignature,
        features: np.ndarray,
        spec: SymmetrySpec | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.n_weights = signature.n_weights
        self._signature = signature
        self._features = features
        self._spec = spec
        self._penalty_options = options
        self._circuit = signature.capture_circuit(circuit, features)
        self._has_checked_samples = False

    @property
    def wires(self) -> WireOrder:
        if self._training_halves is not None:
            return self._training_halves.wires
        return self._outputs.wires

    @property
    def readout(self) -> Operator | None:
        # Only discovery reads it, and recording it takes time.
        if self._spec is None or self._spec.is_spectral or self._spec.is_stated_on_wires:
            return None
        return self._outputs.build_observable()

    @property
    def shot_statistics(self) -> tuple[ShotStatistics, ...] | None:
        return self._outputs.compute_shot_statistics()

    @property
    def needs_batch_axis(self) -> bool:
        """Whether one sample needs a batch axis of length 1, as for `x[:, 0]`."""
        return self._circuit.needs_batch_axis

    @property
    def storable_options(self) -> Mapping[str, Any] | None:
        """The penalty's options without their device, which may hold credentials."""
        if self._penalty_options is None:
            return None
        return {name: value for name, value in self._penalty_options.items() if name != "device"}

    def encode_inputs(self, features: np.ndarray, execution: Execution) -> Inputs:
        return features

    def create_model(self, execution: Execution) -> Model:
        return DeviceModel(create_sample_route(self._circuit, execution, self._trace_cache))

    def compile_for_inputs(
        self, inputs: Inputs, execution: Execution
    ) -> tuple[SimulatorModel, np.ndarray] | None:
        route = create_sample_route(self._circuit, execution, self._trace_cache)
        if (
            not isinstance(inputs, np.ndarray)
            or route.trace_cache is None
            or not route.can_replay()
        ):
            return None
        halves = self._training_halves
        if halves is None or not np.array_equal(inputs, self._features[: len(inputs)]):
            halves = self._compile_halves(inputs)
        if halves is None or halves.diagonals is None or route.redefines_gates_of(halves.replay):
            return None
        diagonals = halves.diagonals
        if diagonals.shape[1] == 1:
            diagonals = diagonals[:, 0].copy()

        def is_current() -> bool:
            return route.can_replay() and halves.replay.is_current()

        model = SimulatorModel(halves.program, diagonals, is_current=is_current)
        return model, halves.states[: len(inputs)]

    def compute_density(self) -> Density:
        self._has_checked_samples = True
        halves = self._training_halves
        if halves is None:
            return input_density(
                self._cut.record_encoding, self._circuit.columns, wires=self._cut.wires
            )
        wire_indices = tuple(range(len(halves.wires)))
        state_block = StateBlock(wire_indices, halves.states[:, None])
        states = States((state_block,))
        return Density(halves.wires, StoredStates(states), format_count(len(states), "row"))

    def encode_states(self, features: np.ndarray) -> States:
        data = {self._signature.data_name: features}
        return encode_states(self._cut.record_encoding, data, self._cut.wires)

    @lock_queue
    def create_penalty(self, generators: Sequence[Symmetry], config: TrainingConfig) -> Regularizer:
        halves = self._training_halves
        if halves is None:
            return self._create_penalty_from_cut(generators, config)
        options = UnitaryPenaltyOptions(normalize=config.normalize, method=config.penalty_method)
        generators_on_wires = [generator.align_to_wires(halves.wires) for generator in generators]
        algorithm = GatePenalty(generators_on_wires, halves.wires, options)

        def list_programs(weights: Weights) -> list[tuple[Program, np.ndarray]]:
            return [(halves.program, self.flatten_weights(weights))]

        diagnose_penalty(list_programs, self._circuit.probe_weights, algorithm)
        get_fallback = cache(partial(self._create_penalty_from_cut, generators, config))

        def evaluate(weights: np.ndarray, step: int, with_gradient: bool) -> Sequence[Any]:
            if not halves.replay.is_current():  # A callback has changed what the circuit reads.
                return get_fallback().evaluate(weights, step, with_gradient)
            return algorithm.evaluate(halves.program, weights, (step, 0, 0), with_gradient)

        regularizer = Regularizer("penalty", config.strength, evaluate, program=halves.program)
        return add_matrix_form(regularizer, algorithm)

    def create_identity_pull(self, strength: float) -> Regularizer:
        evaluate = partial(self._differentiate_blocks, self._linearize_identity_distance)
        return Regularizer("pull", strength, evaluate)

    def create_qnode(self, device: DeviceLike, execution: Execution) -> qp.QNode:
        circuit = self._signature.capture_circuit(self._circuit.function, self._signature.samples)
        if device is None:
            return create_model_qnode(circuit, execution.device, execution.shots)
        return create_model_qnode(circuit, device)

    @lock_queue
    def record_sample(self, features: np.ndarray, weights: Weights) -> Tape:
        sample = {self._signature.data_name: features}
        tape = self._circuit.record_sample(sample, self.flatten_weights(weights))
        return self._outputs.name_measured_wires(tape)

    def get_exact_simulation(self) -> tuple[Trainable, Execution]:
        device_name = self._find_exact_device()
        if device_name is None:
            device_name = NATIVE_DEVICE_NAME
        return self._create_analytic_copy(self._features), Execution(device_name)

    def flatten_weights(self, weights: Weights) -> np.ndarray:
        return self._signature.flatten_weights(weights)

    def unflatten_weights(self, weights: np.ndarray) -> Weights:
        weights_by_name = self._signature.split_weights(weights.copy())
        if len(weights_by_name) > 1:
            return weights_by_name
        (only_weights,) = weights_by_name.values()
        return only_weights

    def get_checkpoint_settings(self) -> dict[str, object]:
        # Adding 0.0 turns -0.0, which has another fingerprint, into 0.0.
        outputs = self.compute_reference_outputs().round(8) + 0.0
        circuit_identity = (self._signature.shapes, outputs)
        return {"circuit": circuit_identity, "penalty_options": self.storable_options}

    def compute_reference_outputs(self) -> np.ndarray:
        """Return exact outputs that identify the circuit, or an empty array if it is too wide."""
        device_name = self._find_exact_device()
        if device_name is None:
            return np.empty(0)
        samples = self._signature.samples
        model = self._create_analytic_copy(samples).create_model(Execution(device_name))
        return model(self._signature.generic_weights, samples).ravel()

    def _create_analytic_copy(self, features: np.ndarray) -> UserTrainable:
        circuit = self._circuit.function
        if isinstance(circuit, qp.QNode):
            circuit = qp.set_shots(circuit, None)
        return UserTrainable(circuit, self._signature, features)

    def _find_exact_device(self) -> str | None:
        """Return the name of a simulator that is fast on this circuit, if there is one."""
        operations = self._outputs.first_tape.operations
        device_name = NATIVE_DEVICE_NAME
        max_wires = _MAX_PURE_WIRES
        if any(isinstance(op, qp.operation.Channel) for op in operations):
            device_name = "default.mixed"
            max_wires = _MAX_NOISY_WIRES
        if len(self._outputs.wires) > max_wires:
            return None
        return device_name

    @cached_property
    def _outputs(self) -> CircuitOutputs:
        signature = self._signature
        return CircuitOutputs(signature.capture_circuit(self._circuit.function, signature.samples))

    @cached_property
    def _trace_cache(self) -> TraceCache | None:
        circuit = self._circuit
        if not isinstance(circuit.function, Hashable):
            return None
        shapes = tuple(self._signature.shapes.items())
        return _get_trace_cache(circuit.function, circuit.device_wires, circuit.data_name, shapes)

    @cached_property
    def _training_halves(self) -> CompiledHalves | None:
        """The encoded samples and W, where the trace is known to split as `_cut` would.

        That holds for a spectral S, which puts all fixed gates in the encoding, unless the circuit
        has a mark. Probing for the cut would then take longer than a small fit.
        """
        if self._spec is None or not self._spec.is_spectral or self._penalty_options:
            return None
        halves = self._compile_halves(self._features)
        if halves is None or halves.is_marked or not halves.program.n_angles:
            return None
        return halves

    def _compile_halves(self, features: np.ndarray) -> CompiledHalves | None:
        if self._trace_cache is None:
            return None
        weights = self._signature.generic_weights
        return compile_halves(self._trace_cache, features, weights, models.MAX_CACHED_AMPLITUDES)

    @cached_property
    def _cut(self) -> Cut:
        options: dict[str, Any] = {}
        if self._spec is not None and not self._spec.is_stated_on_wires:
            options["fixed_gates"] = "encoding"
        if self._penalty_options:
            for name, value in self._penalty_options.items():
                if name in _CUT_OPTIONS:
                    options[name] = value
        with _add_remedy_to_cut_error():
            return self._circuit.find_cut(**options)

    @lock_queue
    def _create_penalty_from_cut(
        self, generators: Sequence[Symmetry], config: TrainingConfig
    ) -> Regularizer:
        cut = self._cut
        with _add_remedy_to_cut_error():
            cut.check_is_unambiguous()
            if not self._has_checked_samples:  # Each sample must leave W unchanged.
                check_all_samples(cut.record_encoding, self._circuit.columns)

        generators_on_wires = [generator.align_to_wires(cut.wires) for generator in generators]
        algorithm = choose_algorithm(generators_on_wires, cut.wires, self._merge_options(config))
        diagnose_cut(cut, algorithm)
        if not isinstance(algorithm, GatePenalty):
            evaluate = partial(self._differentiate_blocks, algorithm)
            return Regularizer("penalty", config.strength, evaluate)

        traced_blocks = TracedBlocks(cut, self._signature.split_weights)
        evaluate = partial(self._differentiate_blocks, algorithm, traced_blocks=traced_blocks)
        regularizer = Regularizer("penalty", config.strength, evaluate)
        program = self._compile_single_block(traced_blocks)
        if program is None:
            return regularizer
        return replace(add_matrix_form(regularizer, algorithm), program=program)

    def _merge_options(self, config: TrainingConfig) -> UnitaryPenaltyOptions:
        """Return the penalty options of `config`, overridden by those that the user passed."""
        options: dict[str, Any] = {"normalize": config.normalize, "method": config.penalty_method}
        if self._penalty_options:
            for name, value in self._penalty_options.items():
                if name not in _CUT_OPTIONS:
                    options[name] = value
        return UnitaryPenaltyOptions(**options)

    def _compile_single_block(self, traced_blocks: TracedBlocks) -> Program | None:
        """Return W as a program of the flat weights, if it is one block that can be compiled."""
        replays = traced_blocks(qp.numpy.array(self._signature.generic_weights))
        if replays is None or len(replays) != 1 or replays[0].trace.n_untrained_gates:
            return None
        split = split_trace(replays[0].trace, weights_index=0)
        if split is None:
            return None
        return split.program

    @lock_queue
    def _differentiate_blocks(
        self,
        function: Any,
        weights: np.ndarray,
        step: int,
        with_gradient: bool,
        traced_blocks: TracedBlocks | None = None,
    ) -> ValueAndGradient:
        """Evaluate a function of W's gates at flat weights, as `Regularizer.evaluate` does.

        Args:
            function: Takes the blocks of W and the step.
            weights: The flat weights.
            step: The training step, which seeds any random states.
            with_gradient: Whether to compute the gradient. If not, it is zero.
            traced_blocks: Traces of the blocks, for a `function` that is a `GatePenalty`.
        """

        def evaluate(flat_weights: Tensor) -> Tensor:
            if traced_blocks is not None:
                replays = traced_blocks(flat_weights)
                if replays:
                    return function.evaluate_replays(replays, step)
            with qp.QueuingManager.stop_recording():
                blocks = self._cut.record_ansatz(self._signature.split_weights(flat_weights))
                return function(blocks, step)

        if not with_gradient:
            return float(evaluate(weights)), np.zeros_like(weights)
        pullback, value = make_vjp(evaluate)(weights)
        return float(value), pullback(1.0)

    def _linearize_identity_distance(self, blocks: Blocks, step: int) -> Tensor:
        """Return a linear function of the angles in `blocks`, with the gradient of the distance."""
        total = 0.0
        for block in blocks:
            lowered = lower_operations(block, self._cut.wires, may_prepare=False)
            _, gradient = compute_identity_distance(lowered.program, lowered.compute_angles())
            angle_arrays, slot_arrays, _ = lowered.gather_parameters()
            for angles, slots in zip(angle_arrays, slot_arrays, strict=True):
                total += angles[0] @ gradient[slots]
        return total / len(blocks)


@lru_cache(maxsize=8)
def _get_trace_cache(
    circuit: Callable[..., Any],
    device_wires: WireOrder | None,
    data_name: str,
    shapes: tuple[tuple[str, tuple[int, ...]], ...],
) -> TraceCache:
    """Return the traces of `circuit`, which later fits and predictions share."""

    def record_sample(x: Tensor, flat_weights: Tensor) -> Tape:
        # A new capture holds no reference to the samples, and detects in-place changes to a QNode.
        sample = {data_name: x}
        weights = split_weights(flat_weights, dict(shapes))
        captured = CapturedCircuit(circuit, dict.fromkeys(sample), weights)
        with keep_cut_marks():
            return captured.record_sample(sample, weights)

    return create_trace_cache(record_sample, device_wires)


@contextmanager
def _add_remedy_to_cut_error() -> Iterator[None]:
    try:
        yield
    except CutError as error:
        raise CutError(
            f"{error} On a classifier, such options go in `penalty_options={{...}}`, and "
            f"`strength=0` trains without the penalty. {OUTPUT_PENALTY_HINT}"
        ) from error
