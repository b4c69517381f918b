"""Convert arrays to NumPy, and split them into chunks of bounded memory."""

from typing import Any

import numpy as np

CHUNK_ENTRIES = 2**19
"""The number of array entries in one chunk: 4 MiB in double precision."""


def split_range(length: int, chunk_size: int) -> list[slice]:
    """Split `range(length)` into slices of `chunk_size` indices. A `chunk_size` of 0 means 1."""
    chunk_size = max(1, chunk_size)
    starts = range(0, length, chunk_size)
    return [slice(start, min(start + chunk_size, length)) for start in starts]


def split_by_memory(array: np.ndarray) -> list[slice]:
    """Split the first axis of `array` into slices of about `CHUNK_ENTRIES` entries each."""
    chunk_size = CHUNK_ENTRIES * len(array) // max(1, array.size)
    return split_range(len(array), chunk_size)


def convert_to_numpy(values: object) -> Any:
    """Convert a PyTorch tensor on any device, or a list of tensors, to NumPy.

    Any other value is returned unchanged.
    """
    if isinstance(values, list | tuple) and values and hasattr(values[0], "cpu"):
        return [convert_to_numpy(value) for value in values]
    if not (hasattr(type(values), "cpu") and hasattr(values, "detach")):
        return values
    tensor = values.detach().cpu()
    if tensor.is_floating_point() and tensor.element_size() < 4:  # NumPy has no bfloat16.
        tensor = tensor.float()
    return tensor.numpy(force=True)
