"""NumPy's array functions that a trace records on whole arrays. The others run entry by entry.

Importing this module registers a handler for each in `values.ARRAY_FUNCTIONS`. The implementations
keep NumPy's parameter names, because they receive the user's keyword arguments.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from .arithmetic import MAX_EXACT_INTEGER, REDUCTIONS, select_entries
from .complex_arithmetic import join_complex
from .values import ARRAY_FUNCTIONS, TracedArray, TracedNumber, get_common_dtype, lift_operands

type Axes = int | Sequence[int] | None

# These only rearrange the entries of their first argument, or add zeros, so they apply to slots.
_REARRANGEMENT_NAMES = """
    reshape ravel transpose swapaxes moveaxis squeeze expand_dims broadcast_to copy atleast_1d
    atleast_2d flip fliplr flipud roll rot90 repeat tile resize take take_along_axis delete diag
    diagonal tril triu split array_split hsplit vsplit unstack
""".split()  # noqa: SIM905
_JOIN_NAMES = ("concatenate", "stack", "hstack", "vstack", "dstack", "column_stack")
_PADDING_MODES = ("constant", "edge", "wrap", "reflect")


def rearrange_entries(
    reference: TracedArray,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
) -> Any:
    """Apply a function that only rearranges entries to the slots of its first argument.

    Args:
        reference: Any traced argument.
        function: The function, which takes and returns NumPy arrays.
        args: Its positional arguments.
        kwargs: Its keyword arguments.
    """
    slots: np.ndarray | list[np.ndarray]
    if function.__name__ in _JOIN_NAMES:
        operands = lift_operands(list(args[0]), reference)
        slots = [operand.slots for operand in operands]
    else:
        operands = lift_operands(args[:1], reference)
        slots = operands[0].slots
    constant_kwargs = {name: _convert_to_constants(value) for name, value in kwargs.items()}
    constant_args = _convert_to_constants(args[1:])
    result_slots = function(slots, *constant_args, **constant_kwargs)
    wrap_slots = partial(operands[0].with_slots, dtype=get_common_dtype(operands))
    if isinstance(result_slots, list | tuple):
        return type(result_slots)(map(wrap_slots, result_slots))
    return wrap_slots(result_slots)


def _convert_to_constants(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_convert_to_constants, value))
    if isinstance(value, TracedArray):
        return value.get_constant()
    return value


def _pad_array(
    reference: TracedArray,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
) -> Any:
    mode = kwargs.get("mode", "constant")
    if len(args) > 2:
        mode = args[2]
    if kwargs.keys() <= {"mode", "pad_width"} and mode in _PADDING_MODES:
        return rearrange_entries(reference, function, args, kwargs)
    return NotImplemented


def _multiply_matrices(
    reference: TracedArray, function: Callable[..., Any], args: Sequence[Any], _kwargs: object
) -> Any:
    a: Any
    a, b = lift_operands(args, reference)
    has_scalar = not a.ndim or not b.ndim
    if function is np.dot and has_scalar:
        return a * b
    dtype = get_common_dtype([a, b])
    is_narrow_integer = dtype.kind not in "fc" and dtype != np.int64  # `np.sum` would widen it.
    if is_narrow_integer or (function is np.dot and b.ndim > 2):
        return a.apply_to_entries(function, [a, b], {})
    if has_scalar or a.shape[-1] != b.shape[-min(2, b.ndim)]:
        raise ValueError(f"shapes {a.shape} and {b.shape} have no matrix product")
    if b.ndim == 1:
        return np.sum(a * b, axis=-1)
    if a.ndim > 1:
        b = b[..., None, :, :]
    return np.sum(a[..., None] * b, axis=-2)


def _reduce_axes(name: str, x: TracedArray, axis: Axes = None, *, keepdims: bool = False) -> Any:
    """Record the reduction `REDUCTIONS[name]` of `x` over `axis`."""
    if x.kind == "c":
        if name != "sum":
            x.graph.refuse(f"it takes {name} of complex numbers")
        real = _reduce_axes(name, x.real, axis, keepdims=keepdims)
        imaginary = _reduce_axes(name, x.imag, axis, keepdims=keepdims)
        return join_complex(real, imaginary)
    if axis is None:
        axis = range(x.ndim)
    axes = normalize_axis_tuple(axis, x.ndim)

    # A step reduces the last axis, so the reduced axes are merged there.
    operand_slots = np.moveaxis(x.slots, axes, range(-len(axes), 0))
    result_shape = operand_slots.shape[: x.ndim - len(axes)]
    reduced_size = math.prod(x.shape[index] for index in axes)
    operand_slots = operand_slots.reshape(*result_shape, reduced_size)
    result_slots = x.graph.record_step(REDUCTIONS[name], operand_slots, is_reduction=True)

    if name in ("sum", "prod") and x.kind == "f":
        x.graph.is_inexact[result_slots] = True
    if keepdims:
        result_slots = np.expand_dims(result_slots, axes)
    result_dtype = x.dtype
    if name in ("all", "any"):
        result_dtype = np.dtype(bool)
    return x.with_slots(result_slots).round_to_dtype(result_dtype)


def _compute_sum(x: TracedArray, axis: Axes = None, *, keepdims: bool = False) -> Any:
    if x.kind in "fc":
        return _reduce_axes("sum", x, axis, keepdims=keepdims)
    # An integer sum is exact only if no partial sum is rounded.
    max_magnitude = np.max(np.abs(x.astype(float)))
    if not max_magnitude <= MAX_EXACT_INTEGER // x.slots.size:
        return NotImplemented
    sum_dtype = np.zeros(0, x.dtype).sum().dtype
    return _reduce_axes("sum", x.with_slots(x.slots, sum_dtype), axis, keepdims=keepdims)


def _convert_to_float(x: TracedArray) -> TracedArray:
    if x.kind in "bi":
        return x.astype(float)
    return x


def _compute_squared_modulus(x: TracedArray) -> Any:
    if x.kind == "c":
        return x.real**2 + x.imag**2
    return x * x


def _compute_mean(x: TracedArray, axis: Axes = None, *, keepdims: bool = False) -> Any:
    total = _reduce_axes("sum", _convert_to_float(x), axis, keepdims=keepdims)
    term_count = x.slots.size // total.slots.size
    return total / term_count


def _compute_variance(
    x: TracedArray, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False
) -> Any:
    deviations = x - _compute_mean(x, axis, keepdims=True)
    total = _reduce_axes("sum", _compute_squared_modulus(deviations), axis, keepdims=keepdims)
    term_count = x.slots.size // total.slots.size
    return total / max(0, term_count - ddof)


def _compute_norm(
    x: TracedArray, ord: object = None, axis: Axes = None, keepdims: bool = False
) -> Any:
    """Record the Euclidean norm of `x` over `axis`. Any other `ord` returns `NotImplemented`."""
    is_matrix_norm = x.ndim > 1 and not isinstance(axis, int)
    if ord is not None and (ord != 2 or is_matrix_norm):
        return NotImplemented
    squares = _compute_squared_modulus(_convert_to_float(x))
    return np.sqrt(_reduce_axes("sum", squares, axis, keepdims=keepdims))


def _select_where(condition: TracedArray, *choices: Any) -> Any:
    if not choices:
        return NotImplemented
    condition = condition.astype(bool)
    if_true, if_false = lift_operands(choices, condition)
    promotion_operands = []
    for choice, operand in zip(choices, (if_true, if_false), strict=True):
        if type(choice) in (int, float, complex, TracedNumber):
            # A Python number adopts the other operand's dtype.
            promotion_operands.append(operand.dtype.type(0).item())
        else:
            promotion_operands.append(operand.dtype)
    dtype = np.result_type(*promotion_operands)
    if dtype.kind == "c":
        real = _select_where(condition, if_true.real, if_false.real)
        imaginary = _select_where(condition, if_true.imag, if_false.imag)
        return join_complex(real, imaginary)
    true_slots = if_true.astype(dtype).slots
    false_slots = if_false.astype(dtype).slots
    slots = if_true.graph.record_step(select_entries, condition.slots, true_slots, false_slots)
    return if_true.with_slots(slots, dtype)


def clip_values(x: Any, a_min: Any = None, a_max: Any = None) -> Any:
    """Limit `x` to the interval from `a_min` to `a_max`. A bound of None is infinite."""
    if a_min is not None:
        x = np.maximum(x, a_min)
    if a_max is not None:
        x = np.minimum(x, a_max)
    return x


def _is_close(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Any:
    tolerance = atol + rtol * np.abs(b)
    is_within_tolerance = (abs(a - b) <= tolerance) & np.isfinite(tolerance)
    if np.iscomplexobj(a - b):
        return is_within_tolerance
    is_same_infinity = np.where(np.isinf(a), a, np.nan) == b
    return is_within_tolerance | is_same_infinity


def _replace_non_finite(x: Any) -> Any:
    max_finite = np.finfo(x.dtype).max
    return np.where(np.isnan(x), 0.0, clip_values(x, -max_finite, max_finite))


def _round_to_decimals(x: Any, decimals: int = 0) -> Any:
    factor = 10.0 ** abs(decimals)
    if decimals < 0:
        return np.rint(x / factor) * factor
    return np.rint(x * factor) / factor


def _compute_conjugate(z: TracedArray) -> TracedArray:
    if z.kind == "c":
        return join_complex(z.real, -z.imag)
    return z


def _dispatch_on_kind(
    implementation: Callable[..., Any],
    supported_kinds: str,
    reference: TracedArray,
    _function: object,
    args: Sequence[Any],
    kwargs: dict[str, Any],
) -> Any:
    """Call `implementation` if the dtype of `args[0]` is of one of `supported_kinds`."""
    (operand,) = lift_operands(args[:1], reference)
    if operand.kind not in supported_kinds:
        return NotImplemented
    return implementation(operand, *args[1:], **kwargs)


_FLOAT_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "prod": partial(_reduce_axes, "prod"),
    "isclose": _is_close,
    "allclose": lambda *args, **kwargs: bool(np.all(_is_close(*args, **kwargs))),
    "angle": lambda z: np.arctan2(z.imag, z.real),
    "nan_to_num": _replace_non_finite,
    "round": _round_to_decimals,
}
# These select entries or guard against overflow, or NumPy converts their input to floats first.
_ANY_DTYPE_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "sum": _compute_sum,
    "clip": clip_values,
    **{name: partial(_reduce_axes, name) for name in ("max", "min", "all", "any")},
    "amax": partial(_reduce_axes, "max"),
    "amin": partial(_reduce_axes, "min"),
    "mean": _compute_mean,
    "var": _compute_variance,
    "std": lambda *args, **kwargs: np.sqrt(_compute_variance(*args, **kwargs)),
    "norm": _compute_norm,
    "where": _select_where,
    "conjugate": _compute_conjugate,
    "real": lambda x: x.real,
    "imag": lambda x: x.imag,
}


def _register_handlers() -> None:
    for name, implementation in _FLOAT_FUNCTIONS.items():
        ARRAY_FUNCTIONS[name] = partial(_dispatch_on_kind, implementation, "fc")
    for name, implementation in _ANY_DTYPE_FUNCTIONS.items():
        ARRAY_FUNCTIONS[name] = partial(_dispatch_on_kind, implementation, "bifc")
    for name in (*_REARRANGEMENT_NAMES, *_JOIN_NAMES):
        ARRAY_FUNCTIONS[name] = rearrange_entries
    ARRAY_FUNCTIONS.update(pad=_pad_array, dot=_multiply_matrices, matmul=_multiply_matrices)


_register_handlers()
