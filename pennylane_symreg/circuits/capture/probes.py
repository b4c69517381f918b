"""Choose the samples and weights on which a circuit is recorded to find what gates depend on."""

import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pennylane as qp
from autograd.tracer import getval

from ..._core.tensors import detach_to_numpy
from ..._core.types import Arguments, Operator, Tape, Tensor, WireOrder
from ..._core.validation import reraise_with_note, validate_array
from ...errors import CutError
from .arguments import is_empty_weight
from .batching import convert_to_tensor
from .causal import Step, create_steps, find_first_step, split_shared_prefix
from .monitoring import observe_execution
from .record import compute_structure_key, describe_gate, extract_gates, find_used_wires

_REPEATS_WITH_RANDOM_DRAWS = 500  # The generator may be seeded, so a draw alone proves nothing.
_PROBE_WEIGHT_SET_COUNT = 5


class Probes:
    """A few test inputs of a circuit that, between them, change every gate that can change.

    Args:
        record: Returns the circuit's tape, with the marks of `cut`, for data and weight arguments.
        samples: The first sample, and then the extreme ones.
        weights: The result of `create_probe_weights`.
        device_wires: The wires of the circuit's device, if it names them.

    Attributes:
        samples: The first sample, then real or synthetic ones that each change another gate.
        weights: Those of `weights` that the circuit accepts.
        wires: The wires in use.
        observables: The observables that the circuit measures.
    """

    def __init__(
        self,
        record: Callable[[Arguments, Arguments], Tape],
        samples: Sequence[Arguments],
        weights: list[Arguments],
        device_wires: WireOrder | None,
    ) -> None:
        self._record = record
        first_sample = samples[0]
        generic_weights = weights[0]
        tapes = [self._record_first_sample(first_sample, generic_weights)]
        tapes += [record(sample, generic_weights) for sample in samples[1:]]
        self._check_is_deterministic(first_sample, generic_weights, tapes[0])
        self.wires = find_used_wires(tapes, device_wires)
        measurements = tapes[0].measurements
        self.observables = [
            measurement.obs for measurement in measurements if measurement.obs is not None
        ]

        self.weights = weights[:2]
        for candidate in weights[2:]:
            if self._try_record(first_sample, candidate) is not None:
                self.weights.append(candidate)
        recordings: list[tuple[Arguments, Tape | None]] = list(zip(samples, tapes, strict=True))
        for sample in _generate_synthetic_samples(samples):
            recordings.append((sample, self._try_record(sample, generic_weights)))
        self.samples = _select_informative_samples(recordings)

    def record_gates(self, data: Arguments, weights: Arguments) -> list[Operator]:
        """Return the circuit's gates at `weights`, for one sample or a batch in `data`."""
        return extract_gates(self._record(data, weights).operations)

    def _check_is_deterministic(self, sample: Arguments, weights: Arguments, tape: Tape) -> None:
        """Raise `CutError` if further calls with `sample` and `weights` differ from `tape`."""
        with observe_execution(stops_at_draw=False) as observation:
            tapes = [tape, self._record(sample, weights)]
        repeat_count = 2
        if observation.has_drawn:
            repeat_count = _REPEATS_WITH_RANDOM_DRAWS
        tapes += [self._record(sample, weights) for _ in range(repeat_count)]
        _check_tapes_are_equal(tapes)

    def _try_record(self, sample: Arguments, weights: Arguments) -> Tape | None:
        """Return the tape for `sample` and `weights`, or None if the circuit rejects them."""
        try:
            with warnings.catch_warnings(action="ignore"):
                return self._record(sample, weights)
        except Exception:  # The user's code may raise any exception on a synthetic value.
            return None

    def _record_first_sample(self, sample: Arguments, weights: Arguments) -> Tape:
        """Return the tape for `sample` and `weights`, and explain common mistakes in the call."""
        try:
            tape = self._record(sample, weights)
        except Exception as error:
            shapes = {name: np.shape(value) for name, value in sample.items()}
            note = (
                "The circuit was called with random weights shaped like the examples, and one "
                f"row of `data`, with shapes {shapes}. Pass all the rows as `data`, and "
                "example values, not shapes, as `weights`."
            )
            reraise_with_note(error, note, index_error_message="The circuit reads a missing entry.")
        if not tape.operations:
            raise CutError(
                "The circuit queues no gate. Pass the QNode, quantum function or `TorchLayer` "
                "itself, and not a function or a model that calls it. Fix other arguments with "
                "`settings`."
            )
        return tape


def create_probe_weights(examples: Arguments) -> list[Arguments]:
    """Return five sets of weights shaped like `examples`.

    Two sets are random in (0, 1), two are random with a wide range and opposite signs, and the
    last is a copy of `examples`. Random values reveal products with the data, which zeros hide.
    """
    rng = np.random.default_rng(0)
    weight_sets: list[dict[str, Any]] = [{} for _ in range(_PROBE_WEIGHT_SET_COUNT)]
    for name, example in examples.items():
        leaves, structure = qp.pytrees.flatten(example)
        values_by_leaf = [_draw_probe_values(leaf, name, rng) for leaf in leaves]
        for index, weights in enumerate(weight_sets):
            probe_leaves = [values[index] for values in values_by_leaf]
            weights[name] = qp.pytrees.unflatten(probe_leaves, structure)
    return list(weight_sets)


def _draw_probe_values(leaf: Tensor, name: str, rng: np.random.Generator) -> list[Tensor]:
    """Return the value of one pytree leaf in each set of probe weights.

    Args:
        leaf: The example value, which sets the shape and the framework.
        name: The weight argument that contains `leaf`, for error messages.
        rng: The source of the random values.
    """
    if is_empty_weight(leaf):
        return [leaf] * _PROBE_WEIGHT_SET_COUNT
    example = validate_array(detach_to_numpy(leaf), f"weights[{name!r}]")
    magnitudes = rng.uniform(1, 7, example.shape)
    signs = rng.choice([-1, 1], example.shape)
    wide_values = magnitudes * signs
    small_values = rng.uniform(0.1, 0.9, (2, *example.shape))
    probe_values = [*small_values, wide_values, -wide_values, example.copy()]
    return [_convert_to_framework(values, leaf) for values in probe_values]


def convert_to_probe_weights(weights: Any, example: Any) -> Any:
    """Return the concrete values of possibly traced `weights`, in the containers of `example`."""
    if is_empty_weight(example):
        return example
    if isinstance(example, Mapping):
        return {key: convert_to_probe_weights(weights[key], item) for key, item in example.items()}
    if isinstance(example, list | tuple):
        return [convert_to_probe_weights(weights[i], item) for i, item in enumerate(example)]
    leaves, _ = qp.pytrees.flatten(getval(weights))
    values = np.reshape([detach_to_numpy(leaf) for leaf in leaves], np.shape(example))
    return _convert_to_framework(values, example)


def _convert_to_framework(values: Tensor, example: Tensor) -> Tensor:
    """Return `values` in the framework of `example`, whose functions the circuit may call."""
    framework = qp.math.get_interface(example)
    if framework == "torch":
        return convert_to_tensor(values, example)
    if framework == "jax":
        return qp.math.asarray(values, like="jax")
    return values


def _generate_synthetic_samples(samples: Sequence[Arguments]) -> Iterator[Arguments]:
    """Yield variants of the first sample that change the entries on which all `samples` agree.

    Otherwise the gates that encode these entries would appear to be fixed. A circuit may reject
    any variant: bits must stay bits, and a state must keep its norm.
    """
    first_sample = samples[0]
    for name, values in first_sample.items():
        is_constant = np.all([sample[name] == values for sample in samples], axis=0)
        if not is_constant.any():
            continue
        offset = 0.137
        if values.dtype.kind == "i":
            offset = 1
        flipped_bits = (values == 0).astype(values.dtype)
        for replacement in (values + offset, flipped_bits, -values, np.roll(values, 1)):
            # Indexing with `()` converts a 0-d array to a scalar.
            variant = np.where(is_constant, replacement, values)[()]
            yield {**first_sample, name: variant}


def _select_informative_samples(
    recordings: Sequence[tuple[Arguments, Tape | None]],
) -> list[Arguments]:
    """Return the first sample, and each that is the first to change, drop or add some gate.

    Args:
        recordings: Each sample with its tape, or with None if the circuit rejected it.
    """
    selected_samples: list[Arguments] = []
    constant_keys: Counter[Hashable] = Counter()
    seen_structures: Counter[Hashable] = Counter()
    for sample, tape in recordings:
        if tape is None:
            continue
        steps = _extract_steps(tape)
        keys = Counter(step.key for step in steps)
        structures = Counter(compute_structure_key([step.gate]) for step in steps)
        if not selected_samples:
            constant_keys = keys
        elif constant_keys <= keys and structures <= seen_structures:
            continue
        constant_keys = constant_keys & keys
        seen_structures = seen_structures | structures
        selected_samples.append(sample)
    return selected_samples


def _check_tapes_are_equal(tapes: Sequence[Tape]) -> None:
    _, remainders = split_shared_prefix([_extract_steps(tape) for tape in tapes])
    differing_step = find_first_step([remainders])
    if differing_step is not None:
        raise CutError(
            f"{describe_gate(differing_step.gate)} differs between calls with the same arguments, "
            "so there is no single W. Draw random values outside the circuit, and pass them as "
            "data or settings."
        )


def _extract_steps(tape: Tape) -> list[Step]:
    return create_steps(extract_gates(tape.operations))
