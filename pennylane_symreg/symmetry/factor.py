"""One tensor factor of a symmetry: a unitary on a few positions."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import pennylane as qp
import scipy.linalg

from .._core.storage import storable
from .._core.types import Operator, WireOrder
from ..simulator.lowering import convert_to_real_if_possible

type Eigenbasis = tuple[np.ndarray, np.ndarray | None]
"""The eigenvalues, and the eigenvectors as columns. The latter are None for a diagonal matrix."""

PAULIS = {
    "X": np.array([[0.0, 1], [1, 0]]),
    "Y": np.array([[0, -1j], [1j, 0]]),
    "Z": np.array([[1.0, 0], [0, -1]]),
}

ZERO_TOLERANCE = 1e-12
"""The magnitude below which an entry of a unitary counts as rounding error."""

_MAX_FUSED_WIRES = 5
_MAX_PADDED_DIMENSION = 32


@storable("Factor", {"definition": "given"})
class Factor:
    """A unitary on `positions`, whose `definition` is its matrix or its eigenbasis.

    The other form is computed on first use, so a large spectral S is decomposed only once.
    """

    def __init__(self, positions: Sequence[int], definition: np.ndarray | Eigenbasis) -> None:
        self.positions = tuple(positions)
        self.definition = definition

    @cached_property
    def matrix(self) -> np.ndarray:
        """The unitary, with the first position most significant."""
        if isinstance(self.definition, np.ndarray):
            return convert_to_real_if_possible(self.definition)
        eigenvalues, eigenvectors = self.definition
        if eigenvectors is None:
            return convert_to_real_if_possible(np.diag(eigenvalues))
        if np.iscomplexobj(eigenvectors) or not np.iscomplexobj(eigenvalues):
            return convert_to_real_if_possible((eigenvectors * eigenvalues) @ eigenvectors.conj().T)
        matrix = np.empty(eigenvectors.shape, complex)  # Two real products cost half a complex one.
        matrix.real = (eigenvectors * eigenvalues.real) @ eigenvectors.T
        matrix.imag = (eigenvectors * eigenvalues.imag) @ eigenvectors.T
        return matrix

    @cached_property
    def eigenbasis(self) -> Eigenbasis:
        """The eigenvalues and the eigenvectors."""
        if isinstance(self.definition, np.ndarray):
            return diagonalize_unitary(self.matrix)
        return self.definition

    @cached_property
    def is_trivial(self) -> bool:
        """Whether the unitary is a multiple of the identity."""
        if isinstance(self.definition, np.ndarray):
            return _is_diagonal(self.definition) and _is_constant(self.definition.diagonal())
        eigenvalues, _ = self.definition
        return _is_constant(eigenvalues)

    def replace_positions(self, positions: Sequence[int]) -> Factor:
        """Return the same unitary on `positions`."""
        if tuple(positions) == self.positions:
            return self
        return Factor(positions, self.definition)

    def build_gate(self, wires: WireOrder) -> Operator:
        """Return the unitary as the simplest PennyLane operator on `wires`, with its phase."""
        for letter, pauli in PAULIS.items():
            if np.array_equal(self.matrix, pauli):
                return getattr(qp, letter)(wires[0])
        if _is_diagonal(self.matrix):
            return qp.DiagonalQubitUnitary(self.matrix.diagonal().astype(complex), wires)
        return qp.QubitUnitary(self.matrix.astype(complex), wires)

    def _to_state(self) -> dict[str, Any]:
        return {"positions": self.positions, "definition": self.definition}

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        return cls(**state)


def diagonalize_unitary(unitary: np.ndarray) -> Eigenbasis:
    """Diagonalise `unitary` in an orthonormal basis, which is real for a real involution."""
    if _is_diagonal(unitary):
        return unitary.diagonal().copy(), None
    if np.abs(unitary - unitary.conj().T).max() < ZERO_TOLERANCE:
        eigenvalues, eigenvectors = np.linalg.eigh(unitary)
        return eigenvalues, eigenvectors
    # Unlike `eig`, the Schur form gives orthonormal vectors inside an eigenspace.
    schur_form, eigenvectors = scipy.linalg.schur(unitary, output="complex")
    return schur_form.diagonal().copy(), eigenvectors


def apply_matrix(matrix: np.ndarray, positions: Sequence[int], states: np.ndarray) -> np.ndarray:
    """Apply a matrix to some wires of state vectors.

    Args:
        matrix: An array of shape `(2**k, 2**k)`.
        positions: The `k` positions that it acts on, the most significant first.
        states: Amplitudes of shape `(..., 2**n_wires)`.
    """
    n_wires = states.shape[-1].bit_length() - 1
    n_targets = len(positions)
    dimension = 2**n_targets
    start = positions[0]
    is_contiguous = list(positions) == list(range(start, start + n_targets))
    if not is_contiguous:
        target_axes = [position + 1 for position in positions]
        last_axes = range(-n_targets, 0)
        tensor = np.moveaxis(states.reshape(-1, *[2] * n_wires), target_axes, last_axes)
        tensor = (tensor.reshape(-1, dimension) @ matrix.T).reshape(tensor.shape)
        return np.moveaxis(tensor, last_axes, target_axes).reshape(states.shape)
    stride = 2 ** (n_wires - start - n_targets)
    # One large product is faster than many tiny ones.
    if stride * dimension <= _MAX_PADDED_DIMENSION or stride == 1:
        if stride > 1:
            matrix = np.kron(matrix, np.eye(stride))
        return (states.reshape(-1, len(matrix)) @ matrix.T).reshape(states.shape)
    return (matrix @ states.reshape(-1, dimension, stride)).reshape(states.shape)


def fuse_factors(factors: Sequence[Factor]) -> list[Factor]:
    """Merge `factors` on adjacent positions, so that applying them takes fewer passes."""
    fused_factors: list[Factor] = []
    for factor in sorted(factors, key=lambda factor: factor.positions):
        if fused_factors and _can_fuse(fused_factors[-1], factor):
            previous = fused_factors.pop()
            positions = previous.positions + factor.positions
            factor = Factor(positions, np.kron(previous.matrix, factor.matrix))
        fused_factors.append(factor)
    return fused_factors


def _can_fuse(first: Factor, second: Factor) -> bool:
    is_adjacent = first.positions[-1] + 1 == second.positions[0]
    return is_adjacent and len(first.positions) + len(second.positions) <= _MAX_FUSED_WIRES


def _is_diagonal(matrix: np.ndarray) -> bool:
    is_nonzero = np.abs(matrix) > ZERO_TOLERANCE
    return np.count_nonzero(is_nonzero) == np.count_nonzero(is_nonzero.diagonal())


def _is_constant(values: np.ndarray) -> bool:
    return bool(np.abs(values - values[0]).max() < ZERO_TOLERANCE)
