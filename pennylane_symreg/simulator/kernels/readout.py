"""Kernels for the expectation values of Pauli sums, marginal probabilities, and their derivatives.

The index of an amplitude is split into high and low bits. A table over all `2**n` indices is then
the product, or the sum, of two tables of about `2**(n/2)` entries. A *segment* is the contiguous
range of amplitudes that share their high bits.

The kernels call no BLAS routine: its threads would compete with the simulator's, and its sums would
depend on the thread count.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .jit import kernel, reducing_helper

PauliWordMasks = tuple[int, int]
"""A Pauli word as two bit masks: `x_mask` for the wires with X or Y, `z_mask` for Z or Y."""

_MIN_LOW_BITS = 6


class Readout(NamedTuple):
    """The tables of some Pauli sums and marginal distributions.

    The output has one column for each sum, then one for each outcome of each marginal. Word `w`
    maps `psi[x]` to `high_signs[w] * low_signs[w] * psi[x ^ x_mask]`, times -i if it has an odd
    number of Ys. The signs are indexed by the high and the low bits of `x`.
    """

    # Shape (n_groups, 4): the `x_mask` and the parity of Ys that a group of words shares, and the
    # start and stop of its range of words.
    groups: np.ndarray
    high_signs: np.ndarray  # Shape (n_words, n_segments).
    low_signs: np.ndarray  # Shape (n_words, segment_size).
    coefficients: np.ndarray  # Shape (n_words, n_sums).
    # The output column of an amplitude's probability is the sum of one entry from each of these.
    high_columns: np.ndarray  # Shape (n_marginals, n_segments).
    low_columns: np.ndarray  # Shape (n_marginals, segment_size).


def build_readout(
    sums: Sequence[Mapping[PauliWordMasks, float]], marginals: Sequence[Sequence[int]], n_wires: int
) -> Readout:
    """Build the tables for some measurements.

    Args:
        sums: The coefficient of each Pauli word, for each observable.
        marginals: The wire positions of each marginal distribution.
        n_wires: The number of wires of the states.
    """
    n_low_bits = min(n_wires, max(_MIN_LOW_BITS, (n_wires + 1) // 2))
    high_indices = np.arange(2 ** (n_wires - n_low_bits)) << n_low_bits
    low_indices = np.arange(2**n_low_bits)

    words, groups = _group_words(sums)
    masks = np.array(words, np.int64).reshape(-1, 2)
    x_masks = masks[:, :1]
    z_masks = masks[:, 1:]
    n_y_pairs = np.bitwise_count(x_masks & z_masks) // 2  # Each Y contributes a factor of -i.
    coefficients = [[pauli_sum.get(word, 0.0) for pauli_sum in sums] for word in words]

    high_columns = np.zeros((len(marginals), len(high_indices)), np.int64)
    low_columns = np.zeros((len(marginals), len(low_indices)), np.int64)
    first_column = len(sums)
    for marginal, positions in enumerate(marginals):
        for position in positions:
            bit = n_wires - 1 - position
            high_columns[marginal] = 2 * high_columns[marginal] + ((high_indices >> bit) & 1)
            low_columns[marginal] = 2 * low_columns[marginal] + ((low_indices >> bit) & 1)
        high_columns[marginal] += first_column
        first_column += 2 ** len(positions)

    return Readout(
        np.array(groups, np.int64).reshape(-1, 4),
        (-1.0) ** (np.bitwise_count(z_masks & high_indices) + n_y_pairs),
        (-1.0) ** np.bitwise_count(z_masks & low_indices),
        coefficients=np.array(coefficients, float).reshape(len(words), len(sums)),
        high_columns=high_columns,
        low_columns=low_columns,
    )


def _group_words(
    sums: Sequence[Mapping[PauliWordMasks, float]],
) -> tuple[list[PauliWordMasks], list[tuple[int, int, int, int]]]:
    """Return the distinct words of `sums` ordered by group, and the rows of `Readout.groups`."""
    words_by_group: dict[tuple[int, int], list[PauliWordMasks]] = {}
    distinct_words = dict.fromkeys(word for pauli_sum in sums for word in pauli_sum)
    for x_mask, z_mask in distinct_words:
        y_parity = (x_mask & z_mask).bit_count() % 2
        words_by_group.setdefault((x_mask, y_parity), []).append((x_mask, z_mask))
    words: list[PauliWordMasks] = []
    groups = []
    for (x_mask, y_parity), group_words in words_by_group.items():
        groups.append((x_mask, y_parity, len(words), len(words) + len(group_words)))
        words += group_words
    return words, groups


@reducing_helper
def _compute_dot_product(left: np.ndarray, right: np.ndarray) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@kernel
def compute_readout(readout: Readout, states: np.ndarray, values: np.ndarray) -> None:
    """Compute the expectation values and probabilities of a batch of states.

    Args:
        readout: The measurements.
        states: Complex, shape `(n_rows, 2**n_wires)`.
        values: Receives the results, shape `(n_rows, n_columns)`.
    """
    groups, high_signs, low_signs, coefficients, high_columns, low_columns = readout
    segment_size = low_signs.shape[1]
    products = np.empty(segment_size)
    word_expectations = np.empty(len(low_signs))
    for row in range(len(states)):
        state = states[row]
        row_values = values[row]
        word_expectations[:] = 0.0
        row_values[:] = 0.0
        for segment in range(high_signs.shape[1]):
            segment_start = segment * segment_size
            amplitudes = state[segment_start : (segment + 1) * segment_size]
            for x_mask, y_parity, first_word, stop_word in groups:
                flipped_segment = state[segment_start ^ (x_mask & -segment_size) :]
                # With unsigned indices, numba emits no check for a negative index.
                low_mask = np.uint64(x_mask & (segment_size - 1))
                for i in range(np.uint64(segment_size)):
                    product = amplitudes[i].conjugate() * flipped_segment[np.uint64(i) ^ low_mask]
                    products[i] = product.imag if y_parity else product.real
                for word in range(first_word, stop_word):
                    segment_sum = _compute_dot_product(low_signs[word], products)
                    word_expectations[word] += high_signs[word, segment] * segment_sum
            for marginal in range(len(low_columns)):
                probabilities = row_values[high_columns[marginal, segment] :]
                columns = low_columns[marginal]
                for i in range(segment_size):
                    probabilities[np.uint64(columns[i])] += (
                        amplitudes[i].real ** 2 + amplitudes[i].imag ** 2
                    )
        for word in range(len(word_expectations)):
            for column in range(coefficients.shape[1]):
                row_values[column] += word_expectations[word] * coefficients[word, column]


@kernel
def accumulate_readout_vjp(
    readout: Readout, states: np.ndarray, value_cotangents: np.ndarray, state_cotangents: np.ndarray
) -> None:
    """Accumulate the vector-Jacobian product of `compute_readout`.

    For each state psi it is `2 H psi`, where H is the sum of the observables, each weighted by the
    cotangent of its value.

    Args:
        readout: The measurements.
        states: Complex, shape `(n_rows, 2**n_wires)`.
        value_cotangents: Shape `(n_rows, n_columns)`.
        state_cotangents: The accumulator, in the shape of `states`.
    """
    groups, high_signs, low_signs, coefficients, high_columns, low_columns = readout
    segment_size = low_signs.shape[1]
    diagonal = np.empty(segment_size)
    word_weights = np.empty(len(low_signs))
    for row in range(len(states)):
        state = states[row]
        value_cotangent = value_cotangents[row]
        for word in range(len(word_weights)):
            word_weights[word] = 2 * _compute_dot_product(coefficients[word], value_cotangent)
        for segment in range(high_signs.shape[1]):
            segment_start = segment * segment_size
            cotangent = state_cotangents[row, segment_start : (segment + 1) * segment_size]
            for x_mask, y_parity, first_word, stop_word in groups:
                # The words of one group sum to a diagonal matrix times one permutation.
                diagonal[:] = 0.0
                for word in range(first_word, stop_word):
                    weight = word_weights[word] * high_signs[word, segment]
                    signs = low_signs[word]
                    for i in range(segment_size):
                        diagonal[i] += weight * signs[i]
                flipped_segment = state[segment_start ^ (x_mask & -segment_size) :]
                low_mask = np.uint64(x_mask & (segment_size - 1))
                for i in range(np.uint64(segment_size)):
                    flipped = flipped_segment[np.uint64(i) ^ low_mask]
                    if y_parity:  # Multiply by -i.
                        flipped = complex(flipped.imag, -flipped.real)
                    cotangent[i] += complex(diagonal[i] * flipped.real, diagonal[i] * flipped.imag)
            amplitudes = state[segment_start:]
            for marginal in range(len(low_columns)):
                outcome_cotangents = value_cotangent[high_columns[marginal, segment] :]
                columns = low_columns[marginal]
                for i in range(segment_size):
                    factor = 2 * outcome_cotangents[np.uint64(columns[i])]
                    cotangent[i] += complex(
                        factor * amplitudes[i].real, factor * amplitudes[i].imag
                    )


@kernel
def find_invalid_state(states: np.ndarray) -> int:
    """Return the first row of the float array `states` whose norm is 0, infinite or NaN, or -1."""
    for row in range(len(states)):
        if not 0 < _compute_dot_product(states[row], states[row]) < np.inf:
            return row
    return -1
