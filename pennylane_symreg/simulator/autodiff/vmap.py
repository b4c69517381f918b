"""The `vmap` rules of a `RowFunction`, for JAX and PyTorch: merge the mapped axis into the rows."""

from collections.abc import Callable, Sequence
from types import ModuleType

import numpy as np

from ..._core.types import Tensor

type MappedAxes = Sequence[int | None]
"""The mapped axis of each array, or None for an array that is not mapped."""


def vmap_forward(
    xp: ModuleType,
    forward: Callable[..., Sequence[Tensor]],
    inputs: Sequence[Tensor],
    axes: MappedAxes,
) -> list[Tensor]:
    """Map a forward pass with a single call. Shared inputs stay shared, which is the fast case.

    Args:
        xp: The framework's array module.
        forward: Takes two-dimensional inputs, and returns the outputs.
        inputs: The inputs, each with its mapped axis if it has one.
        axes: The mapped axis of each input.

    Returns:
        The outputs, with the mapped axis first.
    """
    flat_inputs, axis_size = _merge_mapped_axis(xp, inputs, axes, expanded_indices=())
    return [output.reshape(axis_size, -1, output.shape[-1]) for output in forward(*flat_inputs)]


def vmap_backward(
    xp: ModuleType,
    backward: Callable[..., Sequence[Tensor]],
    arrays: Sequence[Tensor],
    axes: MappedAxes,
    n_outputs: int,
    argnums: Sequence[int],
) -> list[Tensor]:
    """Map a backward pass with a single call.

    Args:
        xp: The framework's array module.
        backward: Takes two-dimensional inputs and cotangents, and returns the gradients.
        arrays: The inputs, followed by the cotangents of the outputs.
        axes: The mapped axis of each array.
        n_outputs: The number of cotangents.
        argnums: The indices of the inputs to differentiate.

    Returns:
        The gradients, with the mapped axis first.
    """
    # Each mapped element needs a separate gradient, so the differentiated inputs cannot be shared.
    cotangent_indices = range(len(arrays) - n_outputs, len(arrays))
    flat_arrays, axis_size = _merge_mapped_axis(xp, arrays, axes, (*argnums, *cotangent_indices))
    gradients = []
    for argnum, flat_gradient in zip(argnums, backward(*flat_arrays), strict=True):
        n_rows = len(flat_gradient) // axis_size
        gradient = flat_gradient.reshape(axis_size, n_rows, flat_gradient.shape[-1])
        has_single_row = _move_mapped_axis_first(arrays[argnum], axes[argnum]).shape[1] == 1
        if has_single_row:
            gradient = gradient.sum(1)[:, None]
        gradients.append(gradient)
    return gradients


def _move_mapped_axis_first(array: Tensor, axis: int | None) -> Tensor:
    if axis is None:
        return array[None]
    for index in range(axis, 0, -1):  # PyTorch's `moveaxis` fails under nested maps.
        array = array.swapaxes(index - 1, index)
    return array


def _merge_mapped_axis(
    xp: ModuleType, arrays: Sequence[Tensor], axes: MappedAxes, expanded_indices: Sequence[int]
) -> tuple[list[Tensor], int]:
    """Return `arrays` with the mapped axis merged into the rows, and the size of that axis.

    An unmapped array with a single row keeps that row, unless it is in `expanded_indices`.
    """
    stacks = [
        _move_mapped_axis_first(array, axis) for array, axis in zip(arrays, axes, strict=True)
    ]
    axis_size, n_rows = np.broadcast_shapes(*(stack.shape[:2] for stack in stacks))
    flat_arrays = []
    for index, stack in enumerate(stacks):
        if stack.shape[:2] != (1, 1) or index in expanded_indices:
            stack = xp.broadcast_to(stack, (axis_size, n_rows, stack.shape[2]))
        flat_arrays.append(stack.reshape(stack.shape[0] * stack.shape[1], stack.shape[2]))
    return flat_arrays, axis_size
