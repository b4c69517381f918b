"""Average a function or a QNode over a group."""

import inspect
import math
from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import pennylane as qp
from autograd.tracer import getval

from .._core.tensors import detach_to_numpy, evaluate_eagerly, is_traced
from .._core.types import Arguments, Measurement, Tape, Tensor
from .._core.upstream import enable_jax_support
from .._core.validation import validate_array, validate_integer
from ..hardware.dispatch import dispatch_provider_qnode
from ..simulator.replay import jit_implicitly
from .action import GroupAction
from .features import GroupLike, build_group_action
from .interception import record_call, share_inner_shots, simulate_inner_shots
from .layout import (
    MAX_AMPLITUDES,
    DataLayout,
    build_batch_axis_error,
    copy_tensor,
    count_entries,
    find_function_batch_axes,
    find_qnode_layout,
    select_probe,
)
from .orbits import compute_coefficients, reduce_concatenated_output, share_shots, split_elements
from .probabilities import NEGATED_PROBABILITIES_MESSAGE, ProbabilityLog

type TransformData = Callable[[slice], list[Tensor]]
"""Maps a chunk of group elements to one transformed copy of the data per element."""

_UNSUPPORTED_MEASUREMENTS = (
    qp.measurements.SampleMP,
    qp.measurements.CountsMP,
    qp.measurements.StateMP,
    qp.measurements.ClassicalShadowMP,
)


def check_can_average(measurements: Sequence[Measurement], group: GroupAction) -> None:
    """Raise a `ValueError` if the mean of any of `measurements` over `group` is meaningless."""
    for measurement in measurements:
        if type(measurement) in _UNSUPPORTED_MEASUREMENTS:
            raise ValueError(
                f"The circuit returns {measurement}, which cannot be averaged over a group. "
                "Return `qp.expval` or `qp.probs`."
            )
        if any(group.flips_label) and not isinstance(measurement, qp.measurements.ExpectationMP):
            raise ValueError(
                f"A map that flips the label negates the output, but the circuit returns "
                f"{measurement}. Return `qp.expval`: `<Z>` is the difference of two probabilities."
            )


def concatenate_copies(copies: Sequence[Tensor], batch_axis: int) -> Tensor:
    """Concatenate `copies` of the data along `batch_axis`. A single copy is returned as it is."""
    if len(copies) == 1:
        return copies[0]
    return qp.math.concatenate(copies, axis=batch_axis)


class CallArguments:
    """The arguments of one call of a twirled circuit.

    Args:
        bound_arguments: All arguments, including defaults.
        data_name: The name of the argument on which the group acts.

    Attributes:
        x: The value of that argument, as a tensor.
        other_arguments: The remaining arguments, by name.
    """

    def __init__(self, bound_arguments: inspect.BoundArguments, data_name: str) -> None:
        self._signature = bound_arguments.signature
        self._data_name = data_name
        self.other_arguments = dict(bound_arguments.arguments)
        self.x = self.other_arguments.pop(data_name)
        is_tensor = hasattr(self.x, "shape") and not hasattr(self.x, "to_numpy")
        if is_tensor:
            return
        if np.iterable(self.x) and any(map(is_traced, self.x)):
            self.x = qp.math.stack(self.x)
        else:
            self.x = validate_array(self.x, data_name, kinds="biufc")

    def call_function(
        self, function: Callable[..., Any], data: Tensor, other_arguments: Arguments | None = None
    ) -> Any:
        """Call a function with these arguments, after substituting the data.

        Args:
            function: A function with the circuit's signature.
            data: The replacement for `x`.
            other_arguments: The replacement for `self.other_arguments`, if any.
        """
        if other_arguments is None:
            other_arguments = self.other_arguments
        bound_arguments = self._signature.bind_partial()
        bound_arguments.arguments.update(other_arguments)
        bound_arguments.arguments[self._data_name] = data
        return function(*bound_arguments.args, **bound_arguments.kwargs)

    def compute_cache_key(self) -> Hashable:
        """Return the shapes, Booleans and strings on which the data layout may depend."""
        leaves, _ = qp.pytrees.flatten([self.x, *self.other_arguments.values()])
        shapes = [tuple(leaf.shape) for leaf in leaves if hasattr(leaf, "ndim")]
        options = [leaf for leaf in leaves if isinstance(leaf, bool | str)]
        return *shapes, *options


class GroupAverage:
    """The twirl of a QNode or a function. It caches the data layout per shape of the arguments.

    Args:
        circuit: The QNode or the function.
        symmetry: The group, or its name.
        data_name: The argument on which the group acts. None selects the first.
        sample_ndim: The number of axes of one sample. None infers it.
    """

    def __init__(
        self, circuit: Any, symmetry: GroupLike, data_name: str | None, sample_ndim: int | None
    ) -> None:
        self.signature = inspect.signature(getattr(circuit, "forward", circuit))
        parameter_names = list(self.signature.parameters)
        if data_name is None:
            data_name = next(iter(parameter_names), "")
        if data_name not in parameter_names:
            raise ValueError(
                f"The circuit has no argument {data_name!r}. Pass one of {parameter_names} as "
                "`data`."
            )
        if sample_ndim is not None:
            validate_integer(sample_ndim, "sample_ndim", minimum=0)

        # Maps over a new leading axis, which holds the transformed copies of the data.
        self._vectorized_circuit = None
        if isinstance(circuit, qp.QNode):
            circuit = jit_implicitly(circuit)
            if not circuit.batch:
                self._vectorized_circuit = jit_implicitly(circuit, [data_name])
        self._circuit = circuit
        self._symmetry = symmetry
        self._data_name = data_name
        self._sample_ndim = sample_ndim
        self._layouts: dict[Hashable, DataLayout] = {}
        self._validated_keys: set[Hashable] = set()  # The cache keys of successful calls.

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Return the mean over the group of the circuit's outputs, times the characters."""
        enable_jax_support()
        bound_arguments = self.signature.bind(*args, **kwargs)
        bound_arguments.apply_defaults()
        arguments = CallArguments(bound_arguments, self._data_name)
        x = arguments.x
        if self._sample_ndim is not None and self._sample_ndim > x.ndim:
            raise ValueError(
                f"`sample_ndim` is {self._sample_ndim}, but the data has {x.ndim} axes. "
                f"Pass a `sample_ndim` of at most {x.ndim}."
            )

        cache_key = arguments.compute_cache_key()
        if cache_key not in self._layouts:
            self._layouts[cache_key] = self._find_layout(arguments)
        layout = self._layouts[cache_key]
        samples = _reshape_to_batch(x, layout)
        group = self._build_group(samples)
        check_can_average(layout.measurements, group)

        def transform_data(chunk: slice) -> list[Tensor]:
            elements = np.arange(chunk.start, chunk.stop)
            copies = [group.apply_element_to_tensor(samples, element) for element in elements]
            if layout.batch_axis == -1:
                return [qp.math.moveaxis(copy, 0, -1) for copy in copies]
            return [qp.math.reshape(copy, tuple(x.shape)) for copy in copies]

        average = self._compute_average(arguments, layout, group, transform_data)
        self._validated_keys.add(cache_key)
        return average

    def _compute_average(
        self,
        arguments: CallArguments,
        layout: DataLayout,
        group: GroupAction,
        transform_data: TransformData,
    ) -> Any:
        circuit = self._circuit
        chunk_size = layout.copies_per_call
        is_vectorized = self._vectorized_circuit is not None and chunk_size == 1
        if is_vectorized:
            circuit = self._vectorized_circuit
            chunk_size = max(1, MAX_AMPLITUDES // math.prod(arguments.x.shape))
        is_qnode = isinstance(circuit, qp.QNode)
        shot_counts = ()
        if is_qnode:
            shot_counts = circuit.shots

        weighted_sum = WeightedSum(group)
        for chunk in split_elements(len(group), chunk_size, shot_counts):
            if is_vectorized:
                data = qp.math.stack(transform_data(chunk))
            else:
                data = concatenate_copies(transform_data(chunk), layout.batch_axis)
            probability_log = None
            if is_qnode:
                qnode = dispatch_provider_qnode(share_shots(circuit, len(group), chunk))
                result = arguments.call_function(qnode, data)
            else:
                result, probability_log = self._run_function(arguments, data, group, chunk)
            outputs, structure = qp.pytrees.flatten(result)
            output_axes = [0] * len(outputs)
            weighted_sum.add_outputs(outputs, chunk, output_axes, probability_log)

        averages = weighted_sum.get_sums()
        if is_vectorized:  # The sum has reduced the added leading axis to size 1.
            averages = [average[0] for average in averages]
        return qp.pytrees.unflatten(averages, structure)

    def _run_function(
        self,
        arguments: CallArguments,
        data: Tensor,
        group: GroupAction,
        chunk: slice,
        other_arguments: Arguments | None = None,
    ) -> tuple[Any, ProbabilityLog | None]:
        """Call a function or module, and give the QNodes inside it their share of the shots.

        Args:
            arguments: The arguments of the user's call.
            data: The transformed copies of the data.
            group: The group.
            chunk: The elements that produced `data`.
            other_arguments: The replacement for `arguments.other_arguments`, if any.

        Returns:
            The result, and a log of the probabilities in it if an element flips the label.
        """
        probability_log = None
        if any(group.flips_label):
            probability_log = ProbabilityLog()
        with ExitStack() as stack:
            stack.enter_context(share_inner_shots(len(group), chunk))
            if (
                probability_log is not None
                and arguments.compute_cache_key() not in self._validated_keys
            ):
                stack.enter_context(probability_log.collect_values())
            result = arguments.call_function(self._circuit, data, other_arguments)
        return result, probability_log

    def _find_layout(self, arguments: CallArguments) -> DataLayout:
        if not isinstance(self._circuit, qp.QNode):
            return self._find_function_layout(arguments)
        if self._circuit.batch:
            return self._find_vectorized_qnode_layout(arguments)
        # Autograd cannot trace the array subclass with which `CapturedCircuit` probes a batch.
        queue_circuit = partial(
            arguments.call_function,
            self._circuit.func,
            other_arguments=_remove_autograd_boxes(arguments.other_arguments),
        )
        return find_qnode_layout(queue_circuit, arguments.x, self._sample_ndim)

    def _find_vectorized_qnode_layout(self, arguments: CallArguments) -> DataLayout:
        """Return the layout for a QNode from `jit(batch=...)`, which declares its batch axis."""

        def record_circuit(*args: Any, **kwargs: Any) -> Tape:
            return record_call(self._circuit, args, kwargs)

        sample_ndim = arguments.x.ndim
        if self._data_name in self._circuit.batch:
            sample_ndim -= 1
        if self._sample_ndim is not None:
            sample_ndim = min(sample_ndim, self._sample_ndim)
        tape = arguments.call_function(record_circuit, copy_tensor(arguments.x))
        return DataLayout(sample_ndim, measurements=tape.measurements)

    def _find_function_layout(self, arguments: CallArguments) -> DataLayout:
        x = arguments.x
        if self._sample_ndim is not None:
            return DataLayout(self._sample_ndim)
        if x.ndim < 2:
            return DataLayout(x.ndim)
        probe = select_probe(x)
        try:
            batch_axes = find_function_batch_axes(partial(self._count_outputs, arguments), probe)
        except Exception as error:  # Another argument may fix the batch size.
            if probe is x:
                raise
            raise build_batch_axis_error(x) from error
        if batch_axes in ([0], [-1]):
            return DataLayout(x.ndim - 1, batch_axes[0])
        if not batch_axes and self._is_single_sample(x):
            return DataLayout(x.ndim)
        raise build_batch_axis_error(x)

    def _count_outputs(self, arguments: CallArguments, data: Tensor) -> int:
        with simulate_inner_shots():
            outputs, _ = qp.pytrees.flatten(arguments.call_function(self._circuit, data))
            return count_entries(outputs)

    def _is_single_sample(self, x: Tensor) -> bool:
        """Return whether the group can act on `x` as one sample, but not as a batch."""
        if not self._can_act_on(x[None]) or self._can_act_on(x):
            return False
        # A named group accepts a matrix of any shape, such as a batch of flattened images. So `x`
        # must be square, or the group must depend on the size of its first axis.
        return x.shape[0] == x.shape[1] or not self._can_act_on(x[None, 1:])

    def _can_act_on(self, samples: Tensor) -> bool:
        try:
            self._build_group(samples)
        except ValueError:
            return False
        return True

    def _build_group(self, samples: Tensor) -> GroupAction:
        """Build the group action on `samples`. It is not cached, as a map may depend on values."""
        if qp.math.is_abstract(samples):
            concrete_samples = np.random.default_rng(0).normal(size=(2, *samples.shape[1:]))
        else:
            concrete_samples = detach_to_numpy(samples)
        with evaluate_eagerly():
            group = build_group_action([self._symmetry], concrete_samples)
        group.check_is_complete()
        return group


class WeightedSum:
    """Accumulates a circuit's outputs over the elements g of `group`, weighted by chi(g) / |G|."""

    def __init__(self, group: GroupAction) -> None:
        self._coefficients = compute_coefficients(group, slice(None), len(group))
        # The keys of both dictionaries are output indices.
        self._sums: dict[int, Tensor] = {}
        self._is_probability: dict[int, bool] = {}

    def add_outputs(
        self,
        outputs: Sequence[Tensor],
        chunk: slice,
        output_axes: Sequence[int | None],
        probability_log: ProbabilityLog | None,
    ) -> None:
        """Add the outputs of one call.

        Args:
            outputs: The leaves of the call's result.
            chunk: The group elements of the call.
            output_axes: For each output, the axis along which the elements are concatenated, or
                None if the output is already their mean.
            probability_log: If not None, `get_sums` rejects an output that this log identifies as
                a probability in every call.
        """
        for index, (output, axis) in enumerate(zip(outputs, output_axes, strict=True)):
            if output is None or isinstance(output, str):
                self._sums[index] = output
                continue
            if probability_log is not None and self._is_probability.get(index, True):
                self._is_probability[index] = probability_log.contains_output(output)
            term = reduce_concatenated_output(output, self._coefficients[chunk], axis)
            if index in self._sums:
                self._sums[index] = self._sums[index] + term
            else:
                self._sums[index] = term

    def get_sums(self) -> list[Tensor]:
        """Return the sum for each output, or raise a `ValueError` if it negates probabilities."""
        if any(self._is_probability.values()):
            raise ValueError(NEGATED_PROBABILITIES_MESSAGE)
        return list(self._sums.values())


def _reshape_to_batch(x: Tensor, layout: DataLayout) -> Tensor:
    """Return `x` with shape `(n_samples, *sample_shape)`, according to `layout`."""
    if layout.batch_axis == -1:
        x = qp.math.moveaxis(x, -1, 0)
    batch_ndim = x.ndim - layout.sample_ndim
    sample_shape = tuple(x.shape)[batch_ndim:]
    return qp.math.reshape(x, (-1, *sample_shape))


def _remove_autograd_boxes(value: Any) -> Any:
    """Replace the autograd tracers in nested lists, tuples and dictionaries by their values."""
    if type(value) is dict:
        return {key: _remove_autograd_boxes(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_remove_autograd_boxes, value))
    return getval(value)
