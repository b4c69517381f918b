"""Score all Pauli strings at once, and convert between strings and their indices.

On n wires, the string with X on the bits of x and Z on those of z (Y on both) has the index
x * 2^n + z.
"""

import numpy as np
import scipy.linalg

from ..factor import apply_matrix

_HADAMARD_BLOCK_BITS = 5  # The number of bits that one dense Hadamard matrix transforms.


def compute_pauli_changes(rho: np.ndarray) -> np.ndarray:
    """Return ||P rho P - rho||_F^2 for every Pauli string P, in O(n 4^n) time.

    Conjugation by P negates the Pauli components of `rho` that anticommute with P. So
    tr(rho P rho P) is the Walsh-Hadamard transform of their squares, with x and z exchanged.
    """
    indices = np.arange(len(rho))
    xor_diagonals = np.stack([rho[indices, indices ^ x] for x in indices])
    squared_components = np.abs(_apply_walsh_hadamard(xor_diagonals)) ** 2 / len(rho)
    half_transformed = np.ascontiguousarray(_apply_walsh_hadamard(squared_components).T)
    overlaps = _apply_walsh_hadamard(half_transformed).ravel()
    purity = overlaps[0]
    return (2 * (purity - overlaps)).clip(0)


def format_pauli_string(index: int, n_wires: int) -> str:
    """Return the Pauli string on `n_wires` wires that has this `index`."""
    x, z = divmod(index, 2**n_wires)
    letters = []
    for bit in reversed(range(n_wires)):
        x_bit = x >> bit & 1
        z_bit = z >> bit & 1
        letters.append("IZXY"[2 * x_bit + z_bit])
    return "".join(letters)


def parse_pauli_string(string: str) -> int:
    """Return the index of a Pauli string."""
    x = 0
    z = 0
    for letter in string:
        x = 2 * x + (letter in "XY")
        z = 2 * z + (letter in "ZY")
    return x * 2 ** len(string) + z


def compute_pauli_weights(indices: np.ndarray, n_wires: int) -> np.ndarray:
    """Return the number of non-identity letters in the string at each of `indices`."""
    x, z = np.divmod(indices, 2**n_wires)
    return np.bitwise_count(x | z)


def find_independent_paulis(indices: np.ndarray) -> list[int]:
    """Return the `indices` whose strings are not a product of earlier ones.

    This is Gaussian elimination over GF(2).
    """
    residues = indices.copy()
    basis = []
    while residues.any():
        pivot = int(np.argmax(residues != 0))
        basis.append(int(indices[pivot]))
        residues = np.minimum(residues, residues ^ residues[pivot])
    return basis


def _apply_walsh_hadamard(vectors: np.ndarray) -> np.ndarray:
    """Apply the unnormalised Walsh-Hadamard transform along the last axis."""
    n_bits = vectors.shape[-1].bit_length() - 1
    for start in range(0, n_bits, _HADAMARD_BLOCK_BITS):
        bits = range(start, min(start + _HADAMARD_BLOCK_BITS, n_bits))
        hadamard = scipy.linalg.hadamard(2 ** len(bits), dtype=float)
        vectors = apply_matrix(hadamard, bits, vectors)
    return vectors
