"""The real-valued primitives that a trace records. autograd supplies their derivatives."""

from collections.abc import Callable
from functools import cache

import autograd.numpy as anp
import numpy as np
from autograd.extend import defvjp, primitive
from autograd.scipy import special

from .graph import StepFunction

MAX_EXACT_INTEGER = 2**53 - 1
"""Double precision represents every integer up to this one, and rounds no larger one to it."""

_DIFFERENTIABLE_NAMES = """
    add subtract multiply divide negative power absolute fabs sqrt square reciprocal hypot
    exp exp2 expm1 log log2 log10 log1p logaddexp logaddexp2 remainder
    sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh arcsinh arccosh arctanh
    deg2rad rad2deg degrees radians
""".split()  # noqa: SIM905
_STEP_FUNCTION_NAMES = """
    floor ceil rint trunc sign floor_divide isfinite isnan isinf
""".split()  # noqa: SIM905

PREDICATE_NAMES = """
    equal not_equal less less_equal greater greater_equal
    logical_and logical_or logical_xor logical_not
""".split()  # noqa: SIM905
"""The ufuncs that give the same result on integers as on the equal floats."""

_PIECEWISE_CONSTANT_NAMES = [*_STEP_FUNCTION_NAMES, *PREDICATE_NAMES]

ELEMENTWISE_FUNCTIONS: dict[str, StepFunction] = {
    **{name: getattr(anp, name) for name in _DIFFERENTIABLE_NAMES},
    **{name: getattr(np, name) for name in _PIECEWISE_CONSTANT_NAMES},
    "absolute": anp.abs,  # The derivative of `anp.absolute` is NaN at 0.
    # The derivative of `anp.maximum` turns an infinite cotangent of the other operand into NaN.
    "maximum": lambda a, b: anp.where((a >= b) | (a != a), a, b),
    "minimum": lambda a, b: anp.where((a <= b) | (a != a), a, b),
    "fmax": lambda a, b: anp.where((a >= b) | (b != b), a, b),
    "fmin": lambda a, b: anp.where((a <= b) | (b != b), a, b),
    "positive": lambda x: 1.0 * x,
    "float_power": anp.power,
    "expit": special.expit,
    "erf": special.erf,
}
"""The implementation of each traceable ufunc, keyed by the ufunc's name."""

BOOLEAN_EQUIVALENTS = {
    "bitwise_or": "logical_or",
    "bitwise_and": "logical_and",
    "bitwise_xor": "logical_xor",
    "invert": "logical_not",
}
"""The logical ufunc that equals each bitwise ufunc if all operands are Boolean."""


def _compute_product(x: np.ndarray) -> np.ndarray:
    """Multiply along the last axis. The derivative of `anp.prod` is NaN at a factor of 0."""
    product = x[..., 0]
    for index in range(1, x.shape[-1]):
        product = product * x[..., index]
    return product


REDUCTIONS: dict[str, StepFunction] = {
    "sum": lambda x: anp.sum(x, axis=-1),
    "prod": _compute_product,
    "max": lambda x: anp.max(x, axis=-1),
    "min": lambda x: anp.min(x, axis=-1),
    "all": lambda x: np.all(x, axis=-1),
    "any": lambda x: np.any(x, axis=-1),
}
"""The reductions over the last axis, keyed by NumPy's name."""

PIECEWISE_CONSTANT_FUNCTIONS = {
    *(ELEMENTWISE_FUNCTIONS[name] for name in _PIECEWISE_CONSTANT_NAMES),
    REDUCTIONS["all"],
    REDUCTIONS["any"],
}
"""The primitives whose derivative is 0."""


def select_entries(condition: np.ndarray, if_true: np.ndarray, if_false: np.ndarray) -> np.ndarray:
    """Return `where(condition, if_true, if_false)`, with a gradient of 0 for `condition`."""
    return anp.where(condition != 0, if_true, if_false) + 0.0 * condition


def _are_all_zero(*operands: np.ndarray) -> np.ndarray:
    return np.logical_not(np.any(operands, axis=0))


def _has_tie(find_extremum: Callable[..., np.ndarray], x: np.ndarray) -> np.ndarray:
    extremum = find_extremum(x, axis=-1, keepdims=True)
    return np.sum(x == extremum, axis=-1) > 1


_SINGULAR_AT_TIE = ("maximum", "minimum", "fmax", "fmin")
_SINGULAR_AT_ZERO = ("absolute", "fabs", "hypot", "arctan2", "sqrt")

SINGULARITY_CHECKS: dict[StepFunction, Callable[..., np.ndarray]] = {
    **{ELEMENTWISE_FUNCTIONS[name]: np.equal for name in _SINGULAR_AT_TIE},
    **{ELEMENTWISE_FUNCTIONS[name]: _are_all_zero for name in _SINGULAR_AT_ZERO},
    REDUCTIONS["max"]: lambda x: _has_tie(np.max, x),
    REDUCTIONS["min"]: lambda x: _has_tie(np.min, x),
}
"""For a primitive, a predicate of its operands that is true where it has no derivative.

The frameworks follow different conventions at these points.
"""


@cache
def get_stability_check(function: StepFunction, dtype: np.dtype) -> StepFunction:
    """Return a predicate that a rounding error of `dtype` in operand 0 cannot change `function`."""
    relative_error = 4 * np.finfo(dtype).eps.item()

    def is_stable(operand: np.ndarray, *other_operands: np.ndarray) -> np.ndarray:
        error = relative_error * (1 + np.abs(operand))
        value = function(operand, *other_operands)
        is_same_below = function(operand - error, *other_operands) == value
        is_same_above = function(operand + error, *other_operands) == value
        return is_same_below & is_same_above

    return is_stable


@cache
def get_range_check(dtype: np.dtype) -> StepFunction:
    """Return a reduction that is true if both `dtype` and a float represent all entries exactly."""
    minimum = max(np.iinfo(dtype).min, -MAX_EXACT_INTEGER)
    maximum = min(np.iinfo(dtype).max, MAX_EXACT_INTEGER)
    return lambda x: np.all((minimum <= x) & (x <= maximum), axis=-1)


@primitive
def round_to_single_precision(x: np.ndarray) -> np.ndarray:
    """Return the nearest single-precision numbers as doubles, with a derivative of 1."""
    return x.astype(np.float32).astype(float)


defvjp(round_to_single_precision, lambda *_: lambda cotangent: cotangent)
