"""Flatten a call's arguments into the arrays to trace, and a cache key for everything else."""

import sys
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import pennylane as qp
from autograd.builtins import DictBox, SequenceBox
from autograd.core import VJPNode
from autograd.numpy.numpy_boxes import ArrayBox

from ..._core.arrays import convert_to_numpy
from ..._core.tensors import detach_to_numpy
from ..._core.types import Tensor
from ..symbolic.arithmetic import MAX_EXACT_INTEGER

_STATIC_TYPES = (int, str, bytes, type(None), range, np.integer, np.bool_)  # Keyed by value.
_ARRAY_TYPES = (np.ndarray, ArrayBox, float, complex, np.inexact)
_FLOAT64 = np.dtype(float)


class SampleBatch:
    """Marks an array whose first axis indexes the samples of a single-sample circuit."""

    def __init__(self, array: Tensor) -> None:
        self.array = array


class Arguments:
    """The arguments of one call, flattened from nested tuples, lists and dictionaries.

    Attributes:
        key: Equal for calls that differ only in the values of their arrays or in the sample count.
        arrays: The numeric leaves, each in its original framework.
        batch_indices: The indices in `arrays` of those that were wrapped in a `SampleBatch`.
        objects: The leaves that `key` identifies by `id`.
        framework: "numpy", "autograd" or "torch", or None if a trace cannot run on these arguments.
    """

    def __init__(self, values: Sequence[Any]) -> None:
        self._values = values
        self.arrays: list[Any] = []
        self.batch_indices: list[int] = []
        self.objects: list[object] = []
        # Framework names, "unsupported", and the integer id of each active autograd derivative.
        frameworks: set[str | int] = set()
        self._frameworks = frameworks
        self.key: tuple[Hashable, ...] = tuple(map(self._add_value, values))
        self.framework: str | None = "numpy"
        if "torch" in frameworks:
            self.framework = "torch"
            self.key += (sys.modules["torch"].is_grad_enabled(),)
        elif frameworks:
            self.framework = "autograd"
        if "unsupported" in frameworks or len(frameworks - {"autograd"}) > 1:
            self.framework = None

    def _add_value(self, value: Any) -> Hashable:
        """Collect the leaves of `value`, and return its key."""
        value_type: Any = type(value)
        if value_type is np.ndarray or value_type is ArrayBox:
            return self._add_array(value)
        if value_type in (list, tuple, SequenceBox):
            if _is_float_sequence(value):
                return value_type, self._add_array(np.array(value))
            return value_type, *map(self._add_value, value)
        if value_type in (dict, DictBox):
            return value_type, *[(name, self._add_value(item)) for name, item in value.items()]
        if value_type is SampleBatch:
            self.batch_indices.append(len(self.arrays))
            array_type, shape, dtype, requires_grad = self._add_array(value.array)
            return SampleBatch, array_type, shape[1:], dtype, requires_grad
        if _is_array(value):
            return self._add_array(value)
        if isinstance(value, _STATIC_TYPES):
            return value_type, value
        if qp.math.get_interface(value) == "jax":
            self._frameworks.add("unsupported")
        self.objects.append(value)
        return id(value)

    def _add_array(self, array: Any) -> tuple[type, tuple[int, ...], Hashable, bool | None]:
        """Collect `array`, and return its type, its shape, its dtype and its `requires_grad`."""
        array_type = type(array)
        if array_type in (float, complex):
            array = np.asarray(array)
        elif array_type is ArrayBox:
            if type(array._node) is VJPNode and type(array._value) is not ArrayBox:
                self._frameworks.add(array._trace)
            else:  # Forward mode and higher derivatives need the plain QNode.
                self._frameworks.add("unsupported")
        elif array_type is qp.numpy.tensor:
            self._frameworks.add("autograd")
        elif array_type not in (np.ndarray, np.memmap) and not isinstance(array, np.generic):
            if hasattr(array, "new_empty"):
                self._frameworks.add("torch")
            else:
                self._frameworks.add("unsupported")
        if array.dtype is not _FLOAT64 and _exceeds_double_precision(array):
            self._frameworks.add("unsupported")
        self.arrays.append(array)
        return array_type, tuple(array.shape), array.dtype, getattr(array, "requires_grad", None)

    def reshape_to_rows(self, arrays: Sequence[Tensor]) -> list[Tensor]:
        """Reshape `arrays`, which match `self.arrays` in shape, to the inputs of a `RowFunction`.

        A batch gets the shape `(sample_count, -1)`, and any other array `(1, -1)`.
        """
        return [
            array.reshape(len(array) if index in self.batch_indices else 1, -1)
            for index, array in enumerate(arrays)
        ]

    def get_sample(self, sample_index: int) -> list[np.ndarray]:
        """Return `arrays` in NumPy, with each batch reduced to the sample at `sample_index`."""
        sample = [detach_to_numpy(array) for array in self.arrays]
        for index in self.batch_indices:
            sample[index] = sample[index][sample_index, ...]
        return sample

    def substitute_arrays(self, arrays: Sequence[Any]) -> list[Any]:
        """Return the nested arguments for one sample, with `arrays` replacing `self.arrays`."""
        replacements = iter(arrays)
        return [_rebuild_value(value, replacements) for value in self._values]


def _rebuild_value(value: Any, replacements: Iterator[Any]) -> Any:
    value_type = type(value)
    if value_type in (float, complex):
        return next(replacements).tolist()
    if value_type is SampleBatch or _is_array(value):
        return next(replacements)
    if _is_float_sequence(value):
        return value_type(next(replacements).tolist())
    if value_type is SequenceBox:
        value_type = type(value._value)
    if value_type in (list, tuple):
        return value_type(_rebuild_value(item, replacements) for item in value)
    if value_type in (dict, DictBox):
        return {name: _rebuild_value(item, replacements) for name, item in value.items()}
    return value


def convert_to_batch(value: Any, name: str) -> SampleBatch:
    """Convert `value`, an array, a list or a data frame of samples, to one marked array.

    Raises:
        ValueError: If `value` has no samples. The message calls it by the parameter `name`.
    """
    if isinstance(value, list | tuple | SequenceBox) and len(value):
        if qp.math.get_interface(*value) == "numpy":
            value = np.asarray(value)
        else:
            value = qp.math.stack(list(value))
    elif hasattr(value, "to_numpy"):
        value = np.asarray(convert_to_numpy(value))
    if not getattr(value, "ndim", 0) or not len(value):
        raise ValueError(
            f"`{name}` is in `batch`, so its first axis must index the samples, but it is "
            f"{value!r}. Pass at least one sample."
        )
    return SampleBatch(value)


def _exceeds_double_precision(array: Tensor) -> bool:
    """Return whether `array` has an integer that a trace, which stores floats, would round."""
    dtype = array.dtype
    if isinstance(dtype, np.dtype):
        if dtype.kind not in "iu" or dtype.itemsize < 8:
            return False
    elif str(dtype) != "torch.int64":
        return False
    is_out_of_range = (array > MAX_EXACT_INTEGER) | (array < -MAX_EXACT_INTEGER)
    return bool(is_out_of_range.any())


def _is_array(value: object) -> bool:
    if isinstance(value, _ARRAY_TYPES):
        return True
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _is_float_sequence(value: Any) -> bool:
    """Return whether `value` is a non-empty list or tuple of Python floats."""
    return (
        type(value) in (list, tuple)
        and bool(value)
        and type(value[0]) is float  # Rejects most other sequences without a scan.
        and {*map(type, value)} == {float}
    )
