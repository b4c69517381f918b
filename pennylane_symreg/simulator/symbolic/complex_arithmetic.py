"""Ufuncs of complex traced arrays, recorded as real arithmetic in double precision."""

from typing import Any

import numpy as np

type _TracedArray = Any  # `values.TracedArray`. Its module imports this one.


def apply_complex_ufunc(name: str, z: _TracedArray, w: _TracedArray | None = None) -> _TracedArray:
    """Record a ufunc of which at least one operand is complex.

    Args:
        name: The name of the ufunc.
        z: Its first operand.
        w: Its second operand, or None for a unary ufunc.
    """
    z = z.astype(complex)
    x = z.real
    y = z.imag
    if w is None:
        match name:
            case "negative":
                return join_complex(-x, -y)
            case "exp":
                return join_complex(np.exp(x) * np.cos(y), np.exp(x) * np.sin(y))
            case "absolute":
                return np.hypot(x, y)
    else:
        w = w.astype(complex)
        match name:
            case "add":
                return join_complex(x + w.real, y + w.imag)
            case "subtract":
                return join_complex(x - w.real, y - w.imag)
            case "multiply":
                real = _multiply_components(x, w.real) - _multiply_components(y, w.imag)
                imaginary = _multiply_components(x, w.imag) + _multiply_components(y, w.real)
                return join_complex(real, imaginary)
            case "divide":
                return z * w.conj() * (1 / (w.real**2 + w.imag**2))
    return z.graph.refuse(f"it takes {name} of a complex number")


def join_complex(real: _TracedArray, imaginary: _TracedArray) -> _TracedArray:
    """Return the complex traced array with the components `real` and `imaginary`."""
    slots = real.slots + 1j * imaginary.slots
    return real.with_slots(slots, np.result_type(real.dtype, 1j))


def _multiply_components(a: _TracedArray, b: _TracedArray) -> _TracedArray:
    """Return the real product `a * b`, which is a constant 0 if either factor is.

    The real part of `1j * x` then does not depend on `x`.
    """
    for factor in (a, b):
        is_constant = not factor.graph.get_source_mask(factor.slots)
        if is_constant and not factor.get_example_values().any():
            zero_slots = np.zeros(np.broadcast_shapes(a.shape, b.shape), int)
            return a.with_slots(zero_slots, float)
    return a * b
