"""The output penalty: the mean of (d(g x) - chi(g) d(x))^2, from runs of the circuit itself."""

import sys
from collections.abc import Callable
from functools import cached_property, partial
from textwrap import indent
from typing import Any
from zlib import crc32

import numpy as np
import pennylane as qp
from numpy.typing import ArrayLike

from .._core.tensors import detach_to_numpy, is_compiling
from .._core.types import Arguments, Tape, Tensor
from .._core.validation import validate_integer
from ..circuits.capture import CapturedCircuit, lock_queue
from ..circuits.capture.arguments import is_distribution, name_data
from ..circuits.capture.batching import convert_to_tensor, get_sample, select_samples
from ..circuits.capture.split import Cut
from ..density import Density, input_density
from ..density.build import encode_states
from ..density.states import States
from ..hardware import Execution
from ..hardware.route import create_sample_route, create_trace_cache
from ..symmetry.action import GroupAction
from ..symmetry.averaging import check_can_average
from ..symmetry.fitting import SymmetryContext, fit_symmetry
from ..symmetry.movement import compute_movement, describe_group
from ..symmetry.orbits import DEFAULT_PAIR_COUNT, OrbitPairs, compute_pair_residuals, draw_pairs
from ..symmetry.representations import EncodableSamples
from ..symmetry.spec import SymmetrySpec
from .penalty import Penalty, PenaltyData

MAX_PAIRS = 2**20
OUTPUT_PENALTY_HINT = (
    "A feature group with `enforce='outputs'` needs no cut, and works on any circuit."
)


class OutputPenalty(Penalty):
    """The penalty on the change of a circuit's outputs under a group.

    Several outputs count by their mean. With shots, the value also holds their noise.
    """

    enforce = "outputs"

    def __init__(
        self,
        qnode: Callable[..., Any],
        weights: Arguments,
        settings: Arguments | None,
        spec: SymmetrySpec,
        *,
        execution: Execution,
        n_pairs: int | None,
    ) -> None:
        super().__init__(qnode, weights, settings, spec)
        if n_pairs is None:
            n_pairs = DEFAULT_PAIR_COUNT
        assert execution.seed is not None
        self._execution = execution
        self._seed = execution.seed
        self._n_pairs = validate_integer(n_pairs, "n_pairs", limit=MAX_PAIRS)
        self._standard_error = np.nan

    @property
    def symmetry(self) -> GroupAction | None:
        """The group, or None if discovery found none."""
        return self._symmetry.group

    @property
    def standard_error(self) -> float:
        """The standard error of the last value: 0 if that was exact, and NaN before a call."""
        return self._standard_error

    @lock_queue
    def explain(self) -> str:
        """Describe the group, how far it moves the samples, what to expect, and the cost."""
        group = self.symmetry
        if group is None:
            return "Group\n  none was found, so the penalty is zero"
        description = describe_group(group, self.enforce, compute_movement(group, self._samples))
        circuit_count = 2 * len(self._draw_pairs(group, step=0).elements)
        shots = "without shots"
        if self._route.shots:
            shots = f"{self._route.shots:,} shots each"
        return (
            f"Group\n{indent(description, '  ')}\nCost\n"
            f"  value: the mean of (d(g x) - chi(g) d(x))^2 over {len(self._samples.X):,} samples\n"
            f"  {circuit_count:,} circuits on {self._route.execution.name} per value, {shots}; "
            "`plan` counts a gradient"
        )

    def __repr__(self) -> str:
        group_name = "no group"
        if self.symmetry is not None:
            group_name = self.symmetry.name
        return f"<Penalty({', '.join(self.weight_names)}): outputs, {group_name}>"

    @lock_queue
    def _fit_circuit_and_symmetry(self, data: PenaltyData, labels: ArrayLike | None) -> None:
        named_data = {}
        if not isinstance(data, Density):
            named_data = name_data(self._qnode, data)
        if len(named_data) != 1 or any(map(is_distribution, named_data.values())):
            raise ValueError(
                "The output penalty moves the samples of one argument. Pass them all, unlabelled "
                "ones too, as in `data={'x': X}`. Fix any other argument with `settings`."
            )
        circuit = self._capture_circuit(named_data)
        X = circuit.columns[circuit.data_name].copy()  # The caller may change its array later.
        circuit.columns = {circuit.data_name: X}
        circuit.convert_data_if_required()
        first_tape = circuit.record_sample(get_sample(circuit.columns, 0), circuit.probe_weights[0])

        trace_cache = create_trace_cache(partial(_record_sample, circuit), circuit.device_wires)
        route = create_sample_route(circuit, self._execution, trace_cache)
        # The batch axis is found now, since a later call may be inside `jax.jit`.
        _ = route.broadcast

        encoding = _FirstEncoding(circuit)
        samples = EncodableSamples(X, encoding.encode_states)
        context = SymmetryContext(
            compute_density=encoding.compute_density,
            samples=samples,
            labels=labels,
            seed=self._seed,
        )
        symmetry = fit_symmetry(self._spec, self.enforce, context)
        if symmetry.group is not None:
            check_can_average(first_tape.measurements, symmetry.group)

        self._circuit = circuit
        self._route = route
        self._samples = samples
        self._symmetry = symmetry

    @lock_queue
    def _compute_value(self, weights: Arguments, step: int | None) -> Tensor:
        step = self._resolve_step(step)
        group = self.symmetry
        if group is None:
            self._standard_error = 0.0
            return 0.0

        pairs = self._draw_pairs(group, step)
        inputs = self._expand_pairs(group, pairs)
        characters = pairs.characters
        has_all_pairs = len(self._samples.X) * (len(group) - 1) <= self._n_pairs
        leaves, _ = qp.pytrees.flatten(dict(weights))
        if not has_all_pairs and any(map(qp.math.is_abstract, leaves)) and is_compiling():
            inputs, characters = self._draw_at_run_time(group, leaves, (inputs, characters))
        tensor_example = self._circuit.find_required_tensor(weights)
        if tensor_example is not None:
            inputs = convert_to_tensor(inputs, tensor_example)

        residuals = compute_pair_residuals(self._route(inputs, weights), characters)
        squares = qp.math.real(residuals * qp.math.conj(residuals))
        terms = qp.math.mean(squares, axis=1) * pairs.weight
        self._standard_error = np.nan
        if has_all_pairs and not self._route.shots:
            self._standard_error = 0.0
        elif len(characters) > 1 and not qp.math.is_abstract(terms):
            term_std = detach_to_numpy(terms).std(ddof=1)
            self._standard_error = float(term_std * np.sqrt(len(characters)))
        return qp.math.sum(terms)

    def _draw_pairs(self, group: GroupAction, step: int) -> OrbitPairs:
        rng = np.random.default_rng([self._seed, step])
        return draw_pairs(len(self._samples.X), group, self._n_pairs, rng)

    def _expand_pairs(self, group: GroupAction, pairs: OrbitPairs) -> np.ndarray:
        """Return the sample of each of `pairs`, followed by each one's image under `group`."""
        (samples,) = select_samples(self._circuit.columns, pairs.sample_indices).values()
        return np.concatenate([samples, group.apply_elements(samples, pairs.elements)])

    def _draw_at_run_time(
        self, group: GroupAction, weights: list[Tensor], examples: tuple[np.ndarray, np.ndarray]
    ) -> Any:
        """Seed the pairs by the weights, since a compiled function is traced for one step only.

        Args:
            group: The group.
            weights: The traced arrays of the weights.
            examples: Inputs and characters with the shapes of the result.
        """
        jax = sys.modules["jax"]
        input_type, character_type = jax.eval_shape(lambda *arrays: arrays, *examples)

        def draw_inputs(*values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            step = crc32(b"".join(np.asarray(value).tobytes() for value in values))
            pairs = self._draw_pairs(group, step)
            inputs = np.asarray(self._expand_pairs(group, pairs), input_type.dtype)
            return inputs, np.asarray(pairs.characters, character_type.dtype)

        seeds = jax.lax.stop_gradient([array for array in weights if array is not None])
        result_types = input_type, character_type
        return jax.pure_callback(draw_inputs, result_types, *seeds, vmap_method="sequential")


class _FirstEncoding:
    """The states after a circuit's first upload of the data. Only discovery and reports cut it."""

    def __init__(self, circuit: CapturedCircuit) -> None:
        self._circuit = circuit

    def compute_density(self) -> Density:
        return input_density(
            self._cut.record_encoding, self._circuit.columns, wires=self._cut.wires
        )

    def encode_states(self, samples: np.ndarray) -> States:
        data = {self._circuit.data_name: samples}
        return encode_states(self._cut.record_encoding, data, self._cut.wires)

    @cached_property
    def _cut(self) -> Cut:
        return self._circuit.find_cut(per_block=True)


def _record_sample(circuit: CapturedCircuit, x: Tensor, weights: Arguments) -> Tape:
    return circuit.record_sample({circuit.data_name: x}, weights)
