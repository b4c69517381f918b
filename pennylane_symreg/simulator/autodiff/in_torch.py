"""A `RowFunction` as a PyTorch operation. This module is imported only for PyTorch inputs."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np
import pennylane as qp
import torch
from torch.autograd.function import FunctionCtx

from ..._core.arrays import convert_to_numpy
from ..._core.types import Tensor
from .function import FIRST_ORDER_ONLY_MESSAGE, Residuals, RowFunction
from .vmap import MappedAxes, vmap_backward, vmap_forward

type _VmapResult = tuple[tuple[torch.Tensor, ...], tuple[int, ...]]
"""The results of a mapped operation, and the mapped axis of each."""


def apply_row_function(function: RowFunction, inputs: Sequence[Tensor]) -> list[torch.Tensor]:
    """Apply `function` to `inputs`. The results are in double precision if the device has it."""
    tensors = [array if torch.is_tensor(array) else torch.tensor(array) for array in inputs]
    storage = _ResidualStorage(is_enabled=torch.is_grad_enabled())
    return list(_Forward.apply(function, storage, *tensors))


class _ResidualStorage:
    """Passes residuals to the backward pass. `torch.func` would copy a list, but not this class."""

    def __init__(self, *, is_enabled: bool) -> None:
        self.is_enabled = is_enabled
        self.residuals: Residuals = None


def _convert_to_arrays(tensors: Sequence[torch.Tensor]) -> list[np.ndarray]:
    return [convert_to_numpy(tensor) for tensor in tensors]


def _convert_to_tensor(array: np.ndarray, device: torch.device) -> torch.Tensor:
    if device.type == "mps":  # Apple's GPUs have no double precision.
        single_precision: type = np.float32
        if array.dtype.kind == "c":
            single_precision = np.complex64
        array = array.astype(single_precision)
    return torch.as_tensor(array, device=device)


def _select_output_device(inputs: Sequence[torch.Tensor]) -> torch.device:
    """Return the first accelerator among the devices of `inputs`, or else the CPU."""
    for tensor in inputs:
        if tensor.device.type != "cpu":
            return tensor.device
    return inputs[0].device


class _Forward(torch.autograd.Function):
    """The forward pass. Its arguments are the function, the residual storage and the inputs."""

    @staticmethod
    def forward(
        function: RowFunction, storage: _ResidualStorage, *inputs: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        arrays = _convert_to_arrays(inputs)
        outputs, storage.residuals = function.forward(arrays, storage.is_enabled)
        device = _select_output_device(inputs)
        return tuple(_convert_to_tensor(output, device) for output in outputs)

    @staticmethod
    def setup_context(ctx: FunctionCtx, arguments: Sequence[Any], _outputs: object) -> None:
        ctx.function, ctx.storage, *inputs = arguments
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx: FunctionCtx, *cotangents: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        needs_gradients = ctx.needs_input_grad[2:]
        argnums = tuple(i for i, is_needed in enumerate(needs_gradients) if is_needed)
        gradients = _Backward.apply(
            ctx.function, ctx.storage, argnums, *ctx.saved_tensors, *cotangents
        )
        input_gradients: list[torch.Tensor | None] = [None] * len(needs_gradients)
        for argnum, gradient in zip(argnums, gradients, strict=True):
            input_gradients[argnum] = gradient
        return None, None, *input_gradients

    @staticmethod
    def vmap(
        _info: object,
        axes: MappedAxes,
        function: RowFunction,
        storage: _ResidualStorage,
        *inputs: torch.Tensor,
    ) -> _VmapResult:
        def run_forward(*flat_inputs: torch.Tensor) -> list[torch.Tensor]:
            # This call has separate storage, so the outer `storage` receives no residuals.
            return apply_row_function(function, flat_inputs)

        outputs = vmap_forward(torch, run_forward, inputs, axes[2:])
        return tuple(outputs), (0,) * len(outputs)


class _Backward(torch.autograd.Function):
    """The backward pass as an operation, so that a second derivative raises instead of being 0."""

    @staticmethod
    def forward(
        function: RowFunction,
        storage: _ResidualStorage,
        argnums: Sequence[int],
        *tensors: torch.Tensor,
    ) -> tuple[torch.Tensor, ...]:
        arrays = _convert_to_arrays(tensors)
        n_inputs = len(arrays) - len(function.outputs)
        gradients = function.backward(
            arrays[:n_inputs], arrays[n_inputs:], argnums, storage.residuals
        )
        return tuple(
            torch.as_tensor(gradient).to(tensors[argnum])
            for argnum, gradient in zip(argnums, gradients, strict=True)
        )

    @staticmethod
    def setup_context(*_: object) -> None:
        pass

    @staticmethod
    def backward(*_: object) -> NoReturn:
        raise qp.exceptions.QuantumFunctionError(FIRST_ORDER_ONLY_MESSAGE)

    @staticmethod
    def vmap(
        _info: object,
        axes: MappedAxes,
        function: RowFunction,
        _storage: _ResidualStorage,
        argnums: Sequence[int],
        *tensors: torch.Tensor,
    ) -> _VmapResult:
        # The residuals of the forward pass do not match the merged rows.
        backward = partial(_Backward.apply, function, _ResidualStorage(is_enabled=False), argnums)
        n_outputs = len(function.outputs)
        gradients = vmap_backward(torch, backward, tensors, axes[3:], n_outputs, argnums)
        return tuple(gradients), (0,) * len(argnums)
