"""A traced array that represents a PyTorch tensor. Imported only when a tensor is traced.

The implementations keep PyTorch's parameter names, because they receive the user's keyword
arguments.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import autoray
import numpy as np
import torch
from numpy.typing import ArrayLike, DTypeLike
from scipy import special
from torch.utils._pytree import tree_map

from .arithmetic import ELEMENTWISE_FUNCTIONS
from .functions import Axes, clip_values, rearrange_entries
from .values import TracedArray, TracedNumber, lift_operands, lift_value

# PyTorch's functions that NumPy has under another name.
_NUMPY_NAMES = {
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    "abs": "absolute",
    "neg": "negative",
    "pow": "power",
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "truediv": "divide",
    "mm": "matmul",
    "mv": "matmul",
    "dot": "matmul",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
# These only rearrange entries, so PyTorch itself applies them to the slots.
_REARRANGEMENT_NAMES = """
    stack concatenate hstack vstack reshape view flatten ravel squeeze unsqueeze permute transpose
    swapaxes t expand repeat repeat_interleave tile flip roll split chunk unbind clone contiguous
""".split()  # noqa: SIM905


def _clamp_values(x: Any, min: Any = None, max: Any = None) -> Any:
    return clip_values(x, min, max)


def _reduce_axes(
    name: str, x: TracedArray, dim: Axes = None, keepdim: bool = False, **kwargs: Any
) -> Any:
    axis = kwargs.pop("axis", dim)
    return getattr(np, name)(x, axis, keepdims=keepdim, **kwargs)


def _compute_norm(
    x: TracedArray, p: object = None, dim: Any = None, keepdim: bool = False, **kwargs: Any
) -> Any:
    if p not in (None, 2, "fro") or any(value is not None for value in kwargs.values()):
        x.graph.refuse("it takes another norm than the length")
    if p == 2 and not isinstance(dim, int) and x.ndim > 1:
        # PyTorch's norm functions disagree on its definition.
        x.graph.refuse("it takes the 2-norm of a matrix")
    return np.linalg.norm(x, axis=dim, keepdims=keepdim)


def _compute_softmax(x: TracedArray, dim: int, dtype: object = None, _stacklevel: int = 0) -> Any:
    if dim is None or dtype is not None:
        x.graph.refuse("it calls softmax with a dtype or without a dim")
    exponentials = np.exp(x - np.max(x, dim, keepdims=True))
    return exponentials / np.sum(exponentials, dim, keepdims=True)


def _compute_extremum(
    reduction: Callable[..., Any], ufunc: np.ufunc, x: TracedArray, other: Any = None
) -> Any:
    """Return `reduction(x)` over all entries, or the elementwise `ufunc(x, other)`."""
    if other is None:
        return reduction(x)
    if isinstance(other, int):
        raise TypeError("`max` and `min` along an axis return indices too")
    return ufunc(x, other)


def _apply_linear(x: Any, weight: Any, bias: Any = None) -> Any:
    if bias is None:
        bias = 0
    return x @ weight.T + bias


def _cast_tensor(x: TracedArray, *args: Any, **kwargs: Any) -> TracedArray:
    """Convert `x` to the first dtype, or tensor's dtype, in the arguments. Devices are ignored."""
    for value in (*args, *kwargs.values()):
        dtype = getattr(value, "dtype", value)
        if isinstance(dtype, torch.dtype):
            dtype = _convert_dtype(dtype)
        if isinstance(dtype, np.dtype):
            return x.astype(dtype)
    return x


@cache
def _convert_dtype(dtype: torch.dtype) -> np.dtype:
    return torch.empty(0, dtype=dtype, device="cpu").numpy().dtype


@cache
def _create_placeholder(dtype: np.dtype, *, is_scalar: bool) -> torch.Tensor:
    """Return a tensor of `dtype` for `torch.result_type`, which ranks scalar tensors lower."""
    if is_scalar:
        return torch.from_numpy(np.zeros((), dtype))
    return torch.from_numpy(np.zeros(1, dtype))


_IMPLEMENTATIONS: dict[str, Callable[..., Any]] = {
    **{name: partial(_reduce_axes, name) for name in ("sum", "mean", "prod")},
    **dict.fromkeys(("norm", "linalg_norm", "linalg_vector_norm"), _compute_norm),
    **dict.fromkeys(("clamp", "clip"), _clamp_values),
    "double": partial(_cast_tensor, dtype=torch.double),
    "float": partial(_cast_tensor, dtype=torch.float),
    "long": partial(_cast_tensor, dtype=torch.long),
    "to": _cast_tensor,
    "cpu": _cast_tensor,
    "max": partial(_compute_extremum, np.max, np.maximum),
    "min": partial(_compute_extremum, np.min, np.minimum),
    "round": np.round,
    "softmax": _compute_softmax,
    "linear": _apply_linear,
    "where": np.where,
    "matmul": np.matmul,
    "sigmoid": special.expit,
    "erf": special.erf,
    "relu": lambda x, inplace=False: np.maximum(x, 0),
    "dim": np.ndim,
    "numel": np.size,
}

# `torch.equal` compares whole tensors, unlike the ufunc of that name.
_TRACEABLE_NAMES = {
    *_IMPLEMENTATIONS,
    *_NUMPY_NAMES,
    *ELEMENTWISE_FUNCTIONS,
    *_REARRANGEMENT_NAMES,
} - {"equal"}


class TracedTensor(TracedArray):
    """A traced array with PyTorch's methods, which differ from NumPy's of the same name."""

    device = torch.device("cpu")

    @property
    def size(self) -> Callable[..., Any]:
        """PyTorch's method `size`, which overrides NumPy's property."""
        return self._get_size

    def _get_size(self, dim: int | None = None) -> int | tuple[int, ...]:
        if dim is None:
            return self.shape
        return self.shape[dim]

    def with_slots(self, slots: ArrayLike, dtype: DTypeLike | None = None) -> TracedArray:
        """Return a tensor of `slots` on the same graph. Every tensor operation calls this."""
        if torch.is_grad_enabled() != self.graph.is_grad_enabled and not self.graph.is_closed:
            self.graph.refuse("it changes PyTorch's gradient mode")
        return super().with_slots(slots, dtype)

    def resolve_dtypes(self, ufunc: np.ufunc, inputs: Sequence[Any]) -> tuple[np.dtype, ...]:
        """Return the dtypes of `inputs` and of the result of `ufunc`, by PyTorch's promotion."""
        placeholders: list[Any] = []
        for value in inputs:
            if type(value) is TracedNumber:
                placeholders.append(0.0)
            elif isinstance(value, int | float):
                placeholders.append(value)
            else:
                operand = lift_value(value, self.graph)
                placeholders.append(_create_placeholder(operand.dtype, is_scalar=not operand.ndim))
        dtype = _convert_dtype(torch.result_type(placeholders[0], placeholders[-1]))
        integers = [value for value in inputs if type(value) is int]
        if dtype.kind in "iu" and not np.array_equal(np.array(integers).astype(dtype), integers):
            self.graph.refuse(f"it combines a tensor of {dtype} with an integer outside its range")
        input_dtypes = [dtype] * ufunc.nin
        resolved_dtypes = ufunc.resolve_dtypes((*input_dtypes, None))
        if dtype.kind != "f" and resolved_dtypes[0].kind == "f":
            default_dtype = _convert_dtype(torch.get_default_dtype())
            return (default_dtype,) * len(resolved_dtypes)
        return resolved_dtypes

    def apply_to_entries(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        """Call `function` on traced floats. NumPy's integer arithmetic differs from PyTorch's."""
        if self.kind in "bi" or any(getattr(value, "kind", "f") in "bi" for value in args):
            self.graph.refuse("it does arithmetic on an integer or Boolean tensor")
        return super().apply_to_entries(function, args, kwargs)

    def _read_for_text(self) -> Any:
        self.graph.invalidate("it converts an argument to text")
        return torch.from_numpy(self.get_example_values())

    def __hash__(self) -> int:
        self.graph.refuse("it takes the hash of a tensor, which is its identity")

    def __getattr__(self, name: str) -> Any:
        if name in ("conj", "conjugate"):
            return super().__getattr__(name)
        if self.graph.is_closed and hasattr(torch.Tensor, name) and not name.startswith("__"):
            return getattr(_replace_closed_symbol(self), name)
        if name in _TRACEABLE_NAMES:
            return partial(self._record_call, name, getattr(torch.Tensor, name, None), self)
        raise AttributeError(f"a traced tensor has no attribute {name!r}")

    @classmethod
    def __torch_function__(
        cls, function: Any, _types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        if kwargs is None:
            kwargs = {}
        candidates = list(args)
        if args and isinstance(args[0], list | tuple):
            candidates += args[0]
        reference = next(value for value in candidates if isinstance(value, TracedArray))
        if reference.graph.is_closed:
            return function(*tree_map(_replace_closed_symbol, args), **kwargs)
        name = function.__name__
        if name in ("cat", "concat"):
            name = "concatenate"
        return reference._record_call(name.strip("_"), function, *args, **kwargs)

    def _record_call(self, name: str, function: Any, *args: Any, **kwargs: Any) -> Any:
        """Record `function(*args, **kwargs)`. `name` is its name without outer underscores."""
        full_name = getattr(function, "__name__", "")
        has_inplace_suffix = full_name.endswith("_") and not full_name.endswith("__")
        if has_inplace_suffix or kwargs.get("inplace") or (name == "relu" and any(args[1:])):
            self.graph.refuse("it changes a tensor in place")
        if name not in _TRACEABLE_NAMES:
            self.graph.refuse(f"it calls torch.{name}, which is not traced")
        if name in _REARRANGEMENT_NAMES:
            return rearrange_entries(self, _adapt_to_numpy(function, name), args, kwargs)
        (operand,) = lift_operands(args[:1], self)
        if name in _IMPLEMENTATIONS:
            return _IMPLEMENTATIONS[name](operand, *args[1:], **kwargs)
        numpy_function = getattr(np, _NUMPY_NAMES.get(name, name))
        return numpy_function(operand, *args[1:], **kwargs)


autoray.register_backend(TracedTensor, "numpy")


def _replace_closed_symbol(value: Any) -> Any:
    """Replace a symbol that has outlived its run by a tensor of its example value."""
    if isinstance(value, TracedArray) and value.graph.is_closed:
        return torch.from_numpy(np.asarray(value))
    return value


def _adapt_to_numpy(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """Return PyTorch's rearrangement `function` as a function of NumPy arrays, called `name`."""

    def rearrange_slots(slots: Any, *args: Any, **kwargs: Any) -> Any:
        if any(isinstance(value, torch.dtype) for value in args):
            raise TypeError("it views a tensor as another type")
        operand: Any
        if isinstance(slots, list):
            operand = [torch.from_numpy(np.array(array, order="C")) for array in slots]
        else:
            operand = torch.from_numpy(np.array(slots, order="C"))
        result = function(operand, *args, **kwargs)
        if torch.is_tensor(result):
            return result.numpy()
        return tuple(tensor.numpy() for tensor in result)

    rearrange_slots.__name__ = name
    return rearrange_slots
