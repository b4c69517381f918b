"""Kernels that simulate all sub-generators at once: layers of RY and a CZ chain, in real numbers.

The general simulator fuses gates into complex 4x4 matrices. For eight real circuits on five wires,
building those matrices takes longer than a whole iteration with these kernels. The tests compare
the two.

`weights` have shape `(n_patches, depth, n_wires)`. States are *columns*, with shape
`(2**n_wires, n_states)`, so a gate combines two long contiguous ranges. No shapes are checked.
"""

import math

import numpy as np
from numba import njit

from ..simulator.kernels.jit import helper, kernel
from ..simulator.kernels.simd import Pointer, get_pointer

_PADDING = 40  # Floats between two buffers, so that equal indices map to different cache sets.


@kernel
def encode_noise(noise: np.ndarray) -> np.ndarray:
    """Return the product states of RY(angle) on each wire, one column for each row of `noise`."""
    n_states, n_wires = noise.shape
    states = np.empty((1 << n_wires, n_states))
    for column in range(n_states):
        states[0, column] = 1.0
        for bit in range(n_wires):
            half_angle = noise[column, n_wires - 1 - bit] / 2
            cosine = math.cos(half_angle)
            sine = math.sin(half_angle)
            for i in range(1 << bit):
                states[i + (1 << bit), column] = sine * states[i, column]
                states[i, column] *= cosine
    return states


@kernel
def forward(weights: np.ndarray, states: np.ndarray, n_outcomes: int) -> tuple[np.ndarray, ...]:
    """Apply every sub-generator to the same states.

    Args:
        weights: Shape `(n_patches, depth, n_wires)`.
        states: Shape `(2**n_wires, n_states)`. With the identity, the outputs are the unitaries.
        n_outcomes: The number of leading amplitudes whose probabilities are returned.

    Returns:
        The output states, shape `(n_patches, 2**n_wires, n_states)`; the cosines and sines for
        `vjp`, shape `(*weights.shape, 2)`; and the probabilities, shape
        `(n_patches, n_outcomes, n_states)`.
    """
    n_patches, depth, n_wires = weights.shape
    n_states = states.shape[1]
    n_floats = states.size
    n_probs = n_outcomes * n_states
    is_negated = _find_negated_amplitudes(len(states))
    outputs = np.empty((n_patches, *states.shape))
    cos_sin = np.empty((*weights.shape, 2))
    probs = np.empty((n_patches, n_outcomes, n_states))
    for patch in range(n_patches):
        amplitudes = get_pointer(outputs, patch * n_floats)
        _copy_and_pad(get_pointer(states, 0), n_floats, amplitudes, n_floats)
        for layer in range(depth):
            for wire in range(n_wires):
                half_angle = weights[patch, layer, wire] / 2
                cosine = math.cos(half_angle)
                sine = math.sin(half_angle)
                cos_sin[patch, layer, wire, 0] = cosine
                cos_sin[patch, layer, wire, 1] = sine
                _apply_ry(amplitudes, n_floats, n_floats >> (wire + 1), cosine, sine)
            _apply_cz_chain(amplitudes, is_negated, n_states)
        patch_probs = get_pointer(probs, patch * n_probs)
        for i in range(n_probs):
            patch_probs[i] = amplitudes[i] * amplitudes[i]
    return outputs, cos_sin, probs


@kernel
def vjp(
    outputs: np.ndarray, cos_sin: np.ndarray, cotangent: np.ndarray, is_probs_cotangent: bool
) -> np.ndarray:
    """Return the gradient with respect to the weights, by the adjoint method.

    Args:
        outputs: The output states of `forward`.
        cos_sin: The cosines and sines of `forward`.
        cotangent: The cotangent of the first `k` amplitudes, shape `(n_patches, k, n_states)`.
        is_probs_cotangent: Whether `cotangent` refers to the squares of those amplitudes instead.
    """
    n_patches, depth, n_wires, _ = cos_sin.shape
    n_states = outputs.shape[2]
    n_floats = outputs.size // n_patches
    n_cotangents = cotangent.size // n_patches
    is_negated = _find_negated_amplitudes(outputs.shape[1])
    gradient = np.empty((n_patches, depth, n_wires))
    buffer = np.empty(2 * n_floats + _PADDING)
    for patch in range(n_patches):
        # These pointers are taken inside the loop, as numba frees `buffer` after its last use.
        amplitudes = get_pointer(buffer, 0)
        adjoints = get_pointer(buffer, n_floats + _PADDING)
        _copy_and_pad(get_pointer(outputs, patch * n_floats), n_floats, amplitudes, n_floats)
        _copy_and_pad(
            get_pointer(cotangent, patch * n_cotangents), n_cotangents, adjoints, n_floats
        )
        if is_probs_cotangent:
            for i in range(n_cotangents):
                adjoints[i] *= 2 * amplitudes[i]
        for layer in range(depth - 1, -1, -1):
            _apply_cz_chain(amplitudes, is_negated, n_states)
            _apply_cz_chain(adjoints, is_negated, n_states)
            for wire in range(n_wires):
                cosine = cos_sin[patch, layer, wire, 0]
                sine = cos_sin[patch, layer, wire, 1]
                stride = n_floats >> (wire + 1)
                derivative = _undo_ry(amplitudes, adjoints, n_floats, stride, cosine, sine)
                gradient[patch, layer, wire] = derivative / 2
    return gradient


@helper
def _copy_and_pad(source: Pointer, source_size: int, target: Pointer, target_size: int) -> None:
    for i in range(target_size):
        target[i] = source[i] if i < source_size else 0.0


@helper
def _apply_ry(amplitudes: Pointer, n_floats: int, stride: int, cosine: float, sine: float) -> None:
    """Rotate the pairs of `amplitudes` that are `stride` floats apart."""
    for start in range(0, n_floats, 2 * stride):
        zero_half = get_pointer(amplitudes, start)
        one_half = get_pointer(amplitudes, start + stride)
        for i in range(stride):
            a = zero_half[i]
            b = one_half[i]
            zero_half[i] = cosine * a - sine * b
            one_half[i] = sine * a + cosine * b


@njit(fastmath={"contract", "reassoc"})  # A sum in a fixed order cannot be vectorised.
def _undo_ry(
    amplitudes: Pointer, adjoints: Pointer, n_floats: int, stride: int, cosine: float, sine: float
) -> float:
    """Apply the inverse of `_apply_ry` to `amplitudes` and to their cotangents `adjoints`.

    Returns:
        `<adjoints| -iY |amplitudes>`, the derivative with respect to half the angle.
    """
    derivative = 0.0
    for start in range(0, n_floats, 2 * stride):
        zero_half = get_pointer(amplitudes, start)
        one_half = get_pointer(amplitudes, start + stride)
        adjoint_zero_half = get_pointer(adjoints, start)
        adjoint_one_half = get_pointer(adjoints, start + stride)
        for i in range(stride):
            a = zero_half[i]
            b = one_half[i]
            u = adjoint_zero_half[i]
            v = adjoint_one_half[i]
            derivative += v * a - u * b
            zero_half[i] = cosine * a + sine * b
            one_half[i] = cosine * b - sine * a
            adjoint_zero_half[i] = cosine * u + sine * v
            adjoint_one_half[i] = cosine * v - sine * u
    return derivative


@helper
def _find_negated_amplitudes(n_amplitudes: int) -> np.ndarray:
    """Return the mask of the basis states with an odd number of adjacent pairs of ones."""
    is_negated = np.empty(n_amplitudes, np.bool_)
    for i in range(n_amplitudes):
        ends_in_two_ones = (i & 3) == 3
        is_negated[i] = i > 0 and is_negated[i >> 1] != ends_in_two_ones
    return is_negated


@helper
def _apply_cz_chain(amplitudes: Pointer, is_negated: np.ndarray, n_states: int) -> None:
    for index in range(len(is_negated)):
        if is_negated[index]:
            for i in range(index * n_states, (index + 1) * n_states):
                amplitudes[i] = -amplitudes[i]
