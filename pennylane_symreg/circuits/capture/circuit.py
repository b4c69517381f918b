"""The one way to call a user's circuit."""

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import copy
from functools import cached_property, partial
from typing import Any

import numpy as np
import pennylane as qp

from ..._core.types import Arguments, Columns, Tape, Tensor
from .arguments import (
    Weights,
    bind_weights,
    check_argument_names,
    find_tensor_examples,
    get_nested_shape,
    get_torch_layer,
    split_weights,
)
from .batching import (
    Batch,
    convert_to_tensor,
    find_extreme_indices,
    get_sample,
    record_verified_batch,
    select_samples,
    squeeze_batch_axis,
)
from .probes import Probes, create_probe_weights
from .record import (
    find_used_wires,
    get_altering_transforms,
    get_device_transforms,
    keep_cut_marks,
    lock_queue,
    record_tape,
)
from .split import Cut


class CapturedCircuit:
    """A user's circuit, bound to its data, weight and setting arguments.

    It runs the circuit's Python body to record tapes, and never calls a device.

    Args:
        circuit: A QNode, a quantum function or a `TorchLayer`. It is written for one sample.
        data: All samples of each data argument, by name.
        weights: An example of each trained argument, by name.
        settings: The values of any other arguments.
        columns: The samples as NumPy arrays, if `data` holds tensors or distributions.

    Attributes:
        layer: The `TorchLayer`, or None if `circuit` is none.
        function: The QNode or the quantum function, without any `TorchLayer` or `jax.jit`.
        signature: The signature of its Python body.
        example_weights: `weights`, in the precision in which a `TorchLayer` passes them.
        device_wires: The wires of a QNode's device, or None if it names none.
        device_transforms: The transforms that the user attached to that device.
    """

    def __init__(
        self,
        circuit: Callable[..., Any],
        data: Arguments,
        weights: Arguments,
        settings: Arguments | None = None,
        *,
        columns: Columns | None = None,
    ) -> None:
        self.layer = get_torch_layer(circuit)
        self.function: Any = circuit
        if self.layer is not None:
            self.function = self.layer.qnode
        if not callable(self.function):
            raise TypeError(
                f"`qnode` is {circuit!r}. Pass a QNode, quantum function or `TorchLayer`."
            )
        if type(self.function).__name__ == "PjitFunction":  # `jax.jit` would run the device.
            self.function = self.function.__wrapped__

        self.body = self.function
        self.device_wires = None
        self.device_transforms = []
        self._transforms = []
        if isinstance(self.function, qp.QNode):
            self.body = self.function.func
            self.device_wires = self.function.device.wires
            self.device_transforms = get_device_transforms(self.function.device)
            self._transforms = get_altering_transforms(self.function)

        self._settings = dict(settings or {})
        self.signature = inspect.signature(self.body)
        check_argument_names(self.signature, [*data, *weights, *self._settings])
        self.columns: Columns = dict(data if columns is None else columns)
        self._tensor_examples = find_tensor_examples(data, self.layer)
        self.example_weights = self._cast_layer_weights(weights)
        self._needs_batch_axis: bool | None = None

    @property
    def data_name(self) -> str:
        """The name of the data argument, for a circuit that has exactly one."""
        (name,) = self.columns
        return name

    @property
    def needs_batch_axis(self) -> bool:
        """Whether one sample needs a batch axis of length 1, as for `x[:, 0]`."""
        if self._needs_batch_axis is None:
            self.record_sample(get_sample(self.columns, 0), self.probe_weights[0])
        return bool(self._needs_batch_axis)

    @cached_property
    def probe_weights(self) -> list[Arguments]:
        """The weights from `create_probe_weights`. The first are generic."""
        return create_probe_weights(self.example_weights)

    @cached_property
    def batch_axis(self) -> int | None:
        """The axis on which the circuit takes its samples as a batch: 0, -1, or None."""
        indices = find_extreme_indices(self.columns)
        # With each sample twice, even a single one makes a batch.
        return self.find_batch_axis(select_samples(self.columns, 2 * indices))

    @lock_queue
    def find_batch_axis(self, columns: Columns) -> int | None:
        """Return the axis on which the circuit takes `columns` as a batch: 0, -1, or None."""
        batch = self.record_batch(columns, self.probe_weights[0])
        if batch is None:
            return None
        return batch.axis

    def find_wires(self, tapes: Sequence[Tape]) -> tuple[Hashable, ...]:
        """Return the wires that `tapes` use, in the order of the circuit's device."""
        return find_used_wires(tapes, self.device_wires)

    @lock_queue
    def find_cut(self, *, fixed_gates: str | None = None, per_block: bool = False) -> Cut:
        """Split the circuit into its encoding and W.

        Args:
            fixed_gates: As in `symmetry_penalty`.
            per_block: As in `symmetry_penalty`.
        """
        indices = find_extreme_indices(self.columns)
        samples = [get_sample(self.columns, index) for index in indices]
        probes = Probes(self._record_probe, samples, self.probe_weights, self.device_wires)
        return Cut(probes, fixed_gates=fixed_gates, per_block=per_block)

    def record_sample(self, sample: Arguments, weights: Weights) -> Tape:
        """Return the tape of one `sample` at `weights`, with a batch axis only if it needs one."""
        weights = self.name_weights(weights)
        if self._needs_batch_axis is not None:
            return self._record_one(sample, weights, as_batch=self._needs_batch_axis)
        try:
            tape = self._record_one(sample, weights, as_batch=False)
        except Exception as error:
            # For scalar samples, a batch of one would pass for a sample of one feature.
            if not any(map(np.ndim, sample.values())):
                raise
            try:
                tape = self._record_one(sample, weights, as_batch=True)
            except Exception:
                raise error from None
            self._needs_batch_axis = True
        else:
            self._needs_batch_axis = False
        return tape

    def record_batch(self, columns: Columns, weights: Arguments) -> Batch | None:
        """Record all of `columns` at `weights`, or return None if a batch changes the gates."""
        return record_verified_batch(
            columns,
            record_sample=partial(self.record_sample, weights=weights),
            record_batch=partial(self._record_call, weights=weights),
        )

    def arrange_arguments(self, x: Tensor, weights: Weights, axis: int | None) -> dict[str, Any]:
        """Return the keyword arguments of a call of `function`.

        Args:
            x: One sample, or with an `axis` a batch along the first axis.
            weights: The weights, by name or as one flat vector.
            axis: The axis on which the circuit takes a batch, or None for one sample.
        """
        if axis is not None:
            x = qp.math.moveaxis(x, 0, axis)
        elif self.needs_batch_axis:
            x = x[None]
        if type(x) is np.ndarray:
            x = x.copy()  # The circuit may write to it.
        return self._merge_arguments({self.data_name: x}, self.name_weights(weights))

    def name_weights(self, weights: Weights) -> Arguments:
        """Return `weights` by argument name. An array holds all of them, flattened."""
        if isinstance(weights, Mapping):
            return weights
        shapes = {name: np.shape(example) for name, example in self.example_weights.items()}
        return split_weights(qp.math.reshape(weights, (-1,)), shapes)

    def bind_weights(self, args: Sequence[Any], kwargs: Arguments) -> Arguments:
        """Return the weights by name, from the `args` and `kwargs` of a call of a penalty."""
        weights = bind_weights(self._weight_shapes, list(self.signature.parameters), args, kwargs)
        return self._cast_layer_weights(weights)

    def find_required_tensor(self, weights: Arguments) -> Tensor | None:
        """Return a tensor like `weights` if the data must be one, as for `x * w` under PyTorch."""
        leaves, _ = qp.pytrees.flatten(dict(weights))
        tensors = [leaf for leaf in leaves if hasattr(leaf, "new_empty")]
        if not tensors or self._tensor_examples:
            return None
        try:
            self.record_sample(get_sample(self.columns, 0), weights)
        except TypeError, RuntimeError:
            return tensors[0].new_empty(0)
        return None

    def convert_data_if_required(self) -> None:
        """Pass the data as PyTorch tensors from now on, if the example weights require that."""
        example = self.find_required_tensor(self.probe_weights[0])
        if example is not None:
            self._tensor_examples = dict.fromkeys(self.columns, example)

    @cached_property
    def _weight_shapes(self) -> dict[str, Any]:
        return {name: get_nested_shape(value) for name, value in self.example_weights.items()}

    def _cast_layer_weights(self, weights: Arguments) -> Arguments:
        """Give a `TorchLayer`'s weights the precision of its inputs, as the layer itself does."""
        if self.layer is None or not self._tensor_examples:
            return weights
        inputs = self._tensor_examples[self.layer.input_arg]
        cast_weights = dict(weights)
        for name, value in weights.items():
            if hasattr(value, "to"):
                cast_weights[name] = value.to(inputs)
        return cast_weights

    def _record_probe(self, data: Arguments, weights: Arguments) -> Tape:
        """Record one sample or a batch, with the marks of `cut`."""
        is_batch = any(np.ndim(data[name]) == np.ndim(X) for name, X in self.columns.items())
        # A probe may leave the domain of a root or a logarithm.
        with keep_cut_marks(), np.errstate(all="ignore"):
            if is_batch:
                return self._record_call(data, weights)
            return self.record_sample(data, weights)

    def _record_one(self, sample: Arguments, weights: Arguments, *, as_batch: bool) -> Tape:
        if as_batch:
            sample = {name: value[None] for name, value in sample.items()}
        copies = {name: copy(value) for name, value in sample.items()}  # The circuit may write.
        return squeeze_batch_axis(self._record_call(copies, weights))

    def _record_call(self, data: Arguments, weights: Arguments) -> Tape:
        arguments = self._merge_arguments(data, weights)
        bound = self.signature.bind_partial()
        for name in self.signature.parameters:
            if name in arguments:
                bound.arguments[name] = arguments.pop(name)
        call = partial(self.body, *bound.args, **bound.kwargs, **arguments)
        return record_tape(call, self._transforms)

    def _merge_arguments(self, data: Arguments, weights: Arguments) -> dict[str, Any]:
        arguments = {**self._settings, **weights, **data}
        for name, example in self._tensor_examples.items():
            arguments[name] = convert_to_tensor(arguments[name], example)
        return arguments
