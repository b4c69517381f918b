"""Hermitian observables as linear maps on a batch of states, without their full matrices."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property, lru_cache, partial, reduce

import numpy as np
import pennylane as qp

from ..._core.types import Operator, Tensor
from ..._core.workarounds import detach_parameters
from ..kernels.readout import (
    PauliWordMasks,
    Readout,
    accumulate_readout_vjp,
    build_readout,
    compute_readout,
)

type LinearMap = Callable[[np.ndarray], np.ndarray]
"""Applies an observable to each row of complex states of shape `(n_rows, 2**n)`."""

type PauliTerms = dict[PauliWordMasks, float]
"""The real coefficient of each Pauli word of a sum."""

type WireIndices = Mapping[Hashable, int]
"""The index of each wire label in the state. Index 0 is the most significant bit."""


class NotHermitianError(Exception):
    """An observable is not Hermitian, so the formulas for its derivatives do not hold."""


class KernelReader:
    """The reader of Pauli sums and marginal probabilities, which compiled kernels compute.

    Args:
        pauli_sums: The terms of each sum. Each sum gives one value.
        marginals: The wire indices of each marginal distribution. k wires give 2**k values.
        n_wires: The number of wires of the states.
    """

    dtype: type = float

    def __init__(
        self, pauli_sums: Sequence[PauliTerms], marginals: Sequence[Sequence[int]], n_wires: int
    ) -> None:
        self.size = len(pauli_sums) + sum(2 ** len(indices) for indices in marginals)
        hashable_sums = tuple(tuple(terms.items()) for terms in pauli_sums)
        hashable_marginals = tuple(map(tuple, marginals))
        self.readout = _build_cached_readout(hashable_sums, hashable_marginals, n_wires)

    @cached_property
    def diagonals(self) -> np.ndarray | None:
        """The diagonal of each value's observable as a row, or None if one is not diagonal."""
        flip_masks = self.readout.groups[:, 0]
        if flip_masks.any():
            return None
        dimension = self.readout.high_signs.shape[1] * self.readout.low_signs.shape[1]
        ones = np.ones((self.size, dimension), complex)
        return self.vjp(ones, np.eye(self.size)).real / 2

    def forward(self, states: np.ndarray) -> np.ndarray:
        """Return the expectation value of each sum, followed by the probabilities."""
        values = np.empty((len(states), self.size))
        compute_readout(self.readout, states, values)
        return values

    def vjp(self, states: np.ndarray, cotangent: np.ndarray) -> np.ndarray:
        """Return 2 H `states`, where H is the sum of the observables weighted by `cotangent`."""
        state_cotangent = np.zeros(states.shape, complex)
        weights = np.array(cotangent, float, order="C")
        accumulate_readout_vjp(self.readout, np.ascontiguousarray(states), weights, state_cotangent)
        return state_cotangent


@lru_cache(maxsize=32)
def _build_cached_readout(
    pauli_sums: tuple[tuple[tuple[PauliWordMasks, float], ...], ...],
    marginals: tuple[tuple[int, ...], ...],
    n_wires: int,
) -> Readout:
    return build_readout([dict(terms) for terms in pauli_sums], marginals, n_wires)


def compute_pauli_terms(observable: Operator, wire_indices: WireIndices) -> PauliTerms:
    """Return the terms of an `observable` that has a `pauli_rep`, with its words as bit masks.

    Raises:
        NotHermitianError: If a coefficient is not real.
    """
    highest_bit = len(wire_indices) - 1
    terms = {}
    for word, coefficient in observable.pauli_rep.items():
        flip_mask = 0
        sign_mask = 0
        for wire, letter in word.items():
            bit = 1 << (highest_bit - wire_indices[wire])
            if letter in "XY":
                flip_mask += bit
            if letter in "YZ":
                sign_mask += bit
        terms[flip_mask, sign_mask] = _validate_real_coefficient(coefficient)
    if not terms:
        return {(0, 0): 0.0}
    return terms


def build_linear_map(observable: Operator, wire_indices: WireIndices) -> LinearMap:
    """Return the function that applies `observable`, whose parameters must be constant.

    Raises:
        NotHermitianError: If a coefficient is not real, or a matrix is not Hermitian.
    """
    n_wires = len(wire_indices)
    if observable.pauli_rep is not None:
        reader = KernelReader([compute_pauli_terms(observable, wire_indices)], [], n_wires)
        # `vjp` applies 2 H, so a cotangent of 0.5 applies H.
        return lambda states: reader.vjp(states, np.full((len(states), 1), 0.5))
    if isinstance(observable, qp.ops.Sum):
        summands = [build_linear_map(operand, wire_indices) for operand in observable.operands]
        return lambda states: reduce(np.add, (summand(states) for summand in summands))
    if isinstance(observable, qp.ops.SProd):
        scalar = _validate_real_coefficient(observable.scalar)
        apply_base = build_linear_map(observable.base, wire_indices)
        return lambda states: scalar * apply_base(states)
    if isinstance(observable, qp.ops.Prod) and not observable.has_overlapping_wires:
        factors = [build_linear_map(operand, wire_indices) for operand in observable.operands]
        return partial(_apply_factors, factors)
    local_map = _build_local_map(observable)
    target_indices = [wire_indices[wire] for wire in observable.wires]
    return partial(_apply_local_map, local_map, target_indices, n_wires)


def _apply_factors(factors: Sequence[LinearMap], states: np.ndarray) -> np.ndarray:
    for factor in factors:
        states = factor(states)
    return states


def _build_local_map(observable: Operator) -> Callable[[np.ndarray], np.ndarray]:
    """Return the function that applies `observable` to column vectors on its own wires."""
    if isinstance(observable, qp.Projector) and not observable.diagonalizing_gates():
        # The matrix of a basis-state projector would have 4**n entries.
        diagonal = np.asarray(observable.eigvals())[:, None]
        return lambda columns: diagonal * columns
    if isinstance(observable, qp.SparseHamiltonian):
        matrix = observable.sparse_matrix()
    else:
        matrix = qp.matrix(detach_parameters(observable))
    if abs(matrix - matrix.conj().T).max() > 1e-12 * abs(matrix).max():
        raise NotHermitianError
    return lambda columns: matrix @ columns


def _apply_local_map(
    local_map: Callable[[np.ndarray], np.ndarray],
    target_indices: list[int],
    n_wires: int,
    states: np.ndarray,
) -> np.ndarray:
    """Apply a map from `_build_local_map` to some wires of each state.

    Args:
        local_map: A function of arrays of shape `(2**len(target_indices), n_columns)`.
        target_indices: The indices of the wires that it acts on.
        n_wires: The number of wires of the states.
        states: Shape `(n_rows, 2**n_wires)`.
    """
    target_axes = [index + 1 for index in target_indices]  # Axis 0 is the row axis.
    leading_axes = range(len(target_indices))
    tensor = states.reshape((-1,) + (2,) * n_wires)
    tensor = np.moveaxis(tensor, target_axes, leading_axes)
    columns = tensor.reshape(2 ** len(target_indices), -1)
    transformed = local_map(columns).reshape(tensor.shape)
    return np.moveaxis(transformed, leading_axes, target_axes).reshape(states.shape)


def _validate_real_coefficient(coefficient: Tensor) -> float:
    value = complex(coefficient)
    if value.imag:
        raise NotHermitianError
    return value.real
