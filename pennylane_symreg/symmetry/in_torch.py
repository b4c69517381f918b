"""The twirl of a PyTorch module, which is called once on the whole orbit of a batch."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
import pennylane as qp
import torch
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten

from .._core.types import Arguments, Tensor
from ..circuits.capture.record import record_tape
from ..simulator.replay import jit_implicitly
from .action import GroupAction
from .averaging import CallArguments, GroupAverage, TransformData, WeightedSum, concatenate_copies
from .features import GroupLike
from .interception import simulate_inner_shots
from .layout import (
    DataLayout,
    copy_tensor,
    count_entries,
    reverse_entries,
    select_probe,
    treats_samples_independently,
)
from .orbits import split_elements
from .torch_calls import BatchAxisMonitor

_MAX_ORBIT_ENTRIES = 2**26  # Per call, unless batch normalisation needs the whole orbit.
_SEQUENCE_LAYERS = (torch.nn.RNNBase, torch.nn.MultiheadAttention)

# Rounding depends on the batch size. The tolerances are relative to the largest output.
_SINGLE_PRECISION_TOLERANCE = 1e-4
_DOUBLE_PRECISION_TOLERANCE = 1e-6


class TwirledModule(torch.nn.Module):
    """Evaluates `average`, with `circuit` as a submodule so that optimisers find its parameters."""

    def __init__(self, circuit: torch.nn.Module, average: ModuleAverage) -> None:
        super().__init__()
        self.circuit = circuit
        self._average = average

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Return the average over the group."""
        return self._average(*args, **kwargs)


class _BatchingPlan(NamedTuple):
    """How a module takes several transformed copies of a batch in one call.

    Attributes:
        repeats_arguments: Whether other tensors whose length is the batch size hold one entry per
            sample, and so must be repeated for each copy.
        output_axes: The batch axis of each output, or None for a mean over the batch. If the plan
            was not probed, this is None, and axis 0 is assumed for all outputs.
    """

    repeats_arguments: bool = False
    output_axes: Sequence[int | None] | None = None


class ModuleAverage(GroupAverage):
    """The twirl of a module. One that cannot take a longer batch is called once per element."""

    def __init__(
        self,
        module: torch.nn.Module,
        symmetry: GroupLike,
        data_name: str | None,
        sample_ndim: int | None,
    ) -> None:
        super().__init__(module, symmetry, data_name, sample_ndim)
        self._is_torch_layer = hasattr(module, "qnode_weights")
        if self._is_torch_layer:
            self._circuit = jit_implicitly(module)
            if sample_ndim is None:
                self._sample_ndim = 1
        # A plan of None means one call per element.
        self._plans: dict[Hashable, _BatchingPlan | None] = {}

    def _find_layout(self, arguments: CallArguments) -> DataLayout:
        layout = self._find_function_layout(arguments)
        if not self._is_torch_layer:
            return layout
        samples = _flatten_batch_axes(arguments.x)
        if arguments.x.ndim == 1 or self._circuit.qnode.batch:
            inputs = samples[0]
        else:  # The layer passes a batch to its QNode, which may index it as `inputs[:, 0]`.
            inputs = select_probe(samples)
        tape = record_tape(partial(self._queue_layer, copy_tensor(inputs)))
        return layout._replace(measurements=tape.measurements)

    def _queue_layer(self, inputs: Tensor) -> object:
        return self._circuit.qnode.func(inputs, **self._circuit.qnode_weights)

    def _count_outputs(self, arguments: CallArguments, data: Tensor) -> int:
        with _disable_side_effects(self._circuit):
            if len(data) != len(arguments.x):
                with suppress(Exception):  # The other tensors may be shared by all samples.
                    resized_arguments = _resize_arguments(arguments, len(arguments.x), len(data))
                    result = arguments.call_function(self._circuit, data, resized_arguments)
                    return count_entries(tree_leaves(result))
            result = arguments.call_function(self._circuit, data)
            return count_entries(tree_leaves(result))

    def _compute_average(
        self,
        arguments: CallArguments,
        layout: DataLayout,
        group: GroupAction,
        transform_data: TransformData,
    ) -> Any:
        cache_key = arguments.compute_cache_key()
        if cache_key not in self._plans:
            self._plans[cache_key] = self._find_plan(arguments, layout)
        plan = self._get_plan(cache_key, group)

        weighted_sum = WeightedSum(group)
        for chunk in self._split_orbit(arguments, layout, len(group), plan):
            copy_count = chunk.stop - chunk.start
            data = concatenate_copies(transform_data(chunk), layout.batch_axis)
            other_arguments = None
            if plan is not None and plan.repeats_arguments:
                batch_size = arguments.x.shape[layout.batch_axis]
                other_arguments = _resize_arguments(arguments, batch_size, copy_count * batch_size)

            is_plan_assumed = copy_count > 1 and plan is not None and plan.output_axes is None
            monitor = None
            with ExitStack() as stack:
                is_first_call = cache_key not in self._validated_keys
                if is_plan_assumed and is_first_call and not self._is_torch_layer:
                    monitor = BatchAxisMonitor(len(data))
                    stack.enter_context(monitor.observe_calls())
                result, probability_log = self._run_function(
                    arguments, data, group, chunk, other_arguments
                )
            outputs, structure = tree_flatten(result)

            may_combine_samples = monitor is not None and monitor.may_combine_samples
            if is_plan_assumed and (
                may_combine_samples or not _has_leading_batch_axis(outputs, len(data))
            ):
                self._plans[cache_key] = self._probe_plan(arguments, layout.batch_axis)
                plan = self._get_plan(cache_key, group)
                if plan is None:  # Restart with one call per element.
                    return self._compute_average(arguments, layout, group, transform_data)

            output_axes: Sequence[int | None] = [0] * len(outputs)
            if plan is not None and plan.output_axes is not None:
                output_axes = plan.output_axes
            weighted_sum.add_outputs(outputs, chunk, output_axes, probability_log)
        return tree_unflatten(weighted_sum.get_sums(), structure)

    def _get_plan(self, cache_key: Hashable, group: GroupAction) -> _BatchingPlan | None:
        """Return the plan for `cache_key`, or None if it would drop the characters of `group`."""
        plan = self._plans[cache_key]
        if plan is None or plan.output_axes is None:
            return plan
        # A mean over the concatenated batch cannot apply a sign to each copy.
        if None in plan.output_axes and any(group.flips_label):
            return None
        return plan

    def _split_orbit(
        self,
        arguments: CallArguments,
        layout: DataLayout,
        element_count: int,
        plan: _BatchingPlan | None,
    ) -> list[slice]:
        """Split `element_count` group elements into one chunk per call of the module."""
        submodules = list(self._circuit.modules())
        batch_norms = [module for module in submodules if isinstance(module, _BatchNorm)]
        if any(norm.training or not norm.track_running_stats for norm in batch_norms):
            if plan is not None:
                return [slice(0, element_count)]
            if arguments.x.ndim > layout.sample_ndim:
                raise ValueError(
                    "The module's batch normalisation needs the whole orbit in one call, but its "
                    "outputs also depend on other samples of the batch. Twirl the submodule that "
                    "maps each sample to its own output, with the batch on the first axis."
                )
        chunk_size = 1
        if plan is not None:
            chunk_size = max(1, _MAX_ORBIT_ENTRIES // qp.math.size(arguments.x))
        attributes = [value for module in submodules for value in vars(module).values()]
        qnodes = [value for value in attributes if isinstance(value, qp.QNode)]
        shot_counts = [shots for qnode in qnodes for shots in qnode.shots]
        return split_elements(element_count, chunk_size, shot_counts)

    def _find_plan(self, arguments: CallArguments, layout: DataLayout) -> _BatchingPlan | None:
        """Return the plan for `arguments`, or None if each element needs a separate call.

        The module is not probed if the user specified `sample_ndim`, `layout` has one batch axis,
        and there is no other tensor argument and no sequence layer.
        """
        batch_ndim = arguments.x.ndim - layout.sample_ndim
        if batch_ndim == 0:
            return None
        if self._is_torch_layer:
            samples = select_probe(_flatten_batch_axes(arguments.x))
            is_vectorized = bool(self._circuit.qnode.batch)
            if is_vectorized or treats_samples_independently(self._queue_layer, samples, 0):
                return _BatchingPlan()
            return None

        has_tensor_arguments = not all(
            value is None or isinstance(value, Number | str)
            for value in tree_leaves(arguments.other_arguments)
        )
        has_sequence_layers = any(
            isinstance(module, _SEQUENCE_LAYERS) for module in self._circuit.modules()
        )
        if (
            self._sample_ndim is None
            or has_tensor_arguments
            or has_sequence_layers
            or batch_ndim > 1
        ):
            return self._probe_plan(arguments, layout.batch_axis)
        return _BatchingPlan()

    def _probe_plan(self, arguments: CallArguments, batch_axis: int) -> _BatchingPlan | None:
        """Compare a call on two batches, concatenated along `batch_axis`, with a call on each.

        The calls run in evaluation mode. The result is None if their outputs disagree.
        """
        module = self._circuit
        first_batch = arguments.x
        if batch_axis == 0:
            first_batch = select_probe(arguments.x)
        other_arguments: Arguments = arguments.other_arguments
        if first_batch is not arguments.x:
            other_arguments = _resize_arguments(arguments, len(arguments.x), len(first_batch))
        second_batch = _create_second_batch(module, first_batch)
        both_batches = concatenate_copies([first_batch, second_batch], batch_axis)
        repeated_arguments = _resize_arguments(
            arguments, arguments.x.shape[batch_axis], both_batches.shape[batch_axis]
        )

        def compute_outputs(data: Tensor, substitutes: Arguments) -> list[Tensor]:
            return tree_leaves(arguments.call_function(module, copy_tensor(data), substitutes))

        def find_output_axes(arguments_for_both: Arguments) -> list[int | None]:
            combined = compute_outputs(both_batches, arguments_for_both)
            first = compute_outputs(first_batch, other_arguments)
            second = compute_outputs(second_batch, other_arguments)
            first_rerun = compute_outputs(first_batch, other_arguments)
            return list(map(_find_output_axis, combined, first, second, first_rerun, strict=True))

        # A module may raise any error on a longer batch.
        with _disable_side_effects(module):
            with suppress(Exception):
                output_axes = find_output_axes(repeated_arguments)
                return _BatchingPlan(repeats_arguments=True, output_axes=output_axes)
            with suppress(Exception):
                output_axes = find_output_axes(other_arguments)
                return _BatchingPlan(repeats_arguments=False, output_axes=output_axes)
        return None


def _flatten_batch_axes(x: Tensor) -> Tensor:
    """Reshape the input `x` of a `TorchLayer` to `(n_samples, n_features)`."""
    return x.reshape(-1, x.shape[-1])


def _create_second_batch(module: torch.nn.Module, first_batch: Tensor) -> Tensor:
    """Return a batch like `first_batch` that reveals whether `module` combines samples."""
    batch_norms = [layer for layer in module.modules() if isinstance(layer, _BatchNorm)]
    if not all(norm.track_running_stats for norm in batch_norms):
        # These use batch statistics even in evaluation mode, which only an equal batch preserves.
        return first_batch
    # Repeated samples give the second batch different statistics from the first.
    repeated_indices = np.arange(len(first_batch)) // 2
    return reverse_entries(first_batch)[repeated_indices]


def _find_output_axis(
    combined: Tensor, first: Tensor, second: Tensor, first_rerun: Tensor
) -> int | None:
    """Return the axis along which `combined` concatenates two outputs, or None for their mean.

    Args:
        combined: An output of the call on two concatenated batches.
        first: That output for the first batch.
        second: That output for the second batch.
        first_rerun: `first` from another call. If the two differ, the output is random, and only
            its shape is compared.

    Raises:
        AssertionError: If `combined` is neither the concatenation nor the mean.
    """
    if combined is None or isinstance(combined, str):
        return 0
    combined = torch.as_tensor(combined)
    first = torch.as_tensor(first)
    second = torch.as_tensor(second)
    first_rerun = torch.as_tensor(first_rerun)

    # Multiplying by 1.0 promotes integer and Boolean outputs to floats.
    batch_axis = None
    if combined.shape == first.shape:
        expected = (first * 1.0 + second * 1.0) / 2
    else:
        batch_axis = next(
            axis for axis, size in enumerate(combined.shape) if size != first.shape[axis]
        )
        expected = torch.cat([first, second], dim=batch_axis)
        if combined.shape == expected.shape and not torch.equal(first, first_rerun):
            return batch_axis

    tolerance = _SINGLE_PRECISION_TOLERANCE
    if combined.dtype == torch.float64:
        tolerance = _DOUBLE_PRECISION_TOLERANCE
    scale = max(float((expected * 1.0).abs().max()), 0.1)
    torch.testing.assert_close(combined * 1.0, expected * 1.0, rtol=0, atol=tolerance * scale)
    return batch_axis


def _has_leading_batch_axis(outputs: Sequence[Tensor], batch_size: int) -> bool:
    """Return whether, in each of `outputs`, the first axis and no other has size `batch_size`."""
    shapes = [tuple(qp.math.shape(output)) for output in outputs if output is not None]
    return all(shape[:1] == (batch_size,) and batch_size not in shape[1:] for shape in shapes)


def _resize_arguments(arguments: CallArguments, batch_size: int, new_batch_size: int) -> Arguments:
    """Return the non-data arguments, with each per-sample tensor tiled or truncated.

    Args:
        arguments: The arguments of the user's call.
        batch_size: A tensor of this length counts as per-sample, unless it is a `Parameter`.
        new_batch_size: The length of those tensors in the result.
    """

    def resize_tensor(value: Any) -> Any:
        shape = getattr(value, "shape", ())
        if shape[:1] != (batch_size,) or isinstance(value, torch.nn.Parameter):
            return value
        copy_count = (new_batch_size + batch_size - 1) // batch_size
        return concatenate_copies([value] * copy_count, batch_axis=0)[:new_batch_size]

    return tree_map(resize_tensor, arguments.other_arguments)


@contextmanager
def _disable_side_effects(module: torch.nn.Module) -> Iterator[None]:
    """Run `module` without running statistics, dropout, gradients or shots, and restore the RNG."""
    with ExitStack() as stack:
        for submodule in module.modules():
            stack.callback(vars(submodule).update, training=submodule.training)
            vars(submodule)["training"] = False
        stack.enter_context(torch.no_grad())
        stack.enter_context(torch.random.fork_rng(devices=[]))
        stack.enter_context(simulate_inner_shots())
        yield
