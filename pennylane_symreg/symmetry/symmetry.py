"""The unitary S, stored as tensor factors or as a permutation so that it is cheap to apply."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np
import pennylane as qp
from numpy.typing import ArrayLike

from .._core.storage import storable, write_file
from .._core.storage.files import PathLike
from .._core.types import Operator, WireOrder
from .._core.validation import MAX_WIRES, check_memory_limit, validate_integer
from ..density import Density, convert_to_density
from ..density.density import DensityLike
from ..density.states import StateBlock, States, permute_wires
from .factor import Eigenbasis, Factor, apply_matrix, diagonalize_unitary, fuse_factors

type Readout = Sequence[int] | Operator
"""The positions whose mean Z is read, or an observable."""

_COMMUTATOR_TOLERANCE = 1e-8


@storable("Evidence")
@dataclass(frozen=True)
class Evidence:
    """What discovery measured for one candidate.

    Attributes:
        status: `"accepted"`, `"rejected"` or `"undecided"`.
        mismatch: The relative mismatch with rho_in, on all samples.
        lower: A lower confidence bound on the mismatch in the population.
        upper: A one-sided 95% upper confidence bound on the same quantity.
        class_mismatch: The relative mismatch with the classes' densities, given labels.
        p_value: The p-value of the class-wise test, which is skipped once rho_in has rejected S.
        ratio: The squared change of rho_in, over that of one sample. It is 0 for a symmetry.
    """

    status: str
    mismatch: float
    lower: float
    upper: float
    class_mismatch: float | None = None
    p_value: float | None = None
    ratio: float | None = None


@storable("Symmetry")
@dataclass(frozen=True, eq=False, repr=False)
class Symmetry:
    """A unitary S on `n_wires` wires: a tensor product of factors, or a permutation of wires.

    Get one from `spectral_symmetry`, `discover_symmetries` or another function of
    `pennylane_symreg.symmetry`. A position is an index into the wire order, and position 0 is the
    most significant bit.

    Attributes:
        name: A readable name, such as `"IIXX"` or `"swap (0 1)"`.
        kind: `"spectral"`, `"product"`, `"local"`, `"pauli"`, `"permutation"` or `"matrix"`.
        n_wires: The number of wires.
        factors: Unitaries on disjoint positions. S is the identity elsewhere.
        order: For a permutation, position `k` receives the state of position `order[k]`.
        wires: The labels of the positions, when S was derived from an encoding.
        evidence: What `discover_symmetries` measured, if it made this symmetry.

    Examples:
        >>> from pennylane_symreg.symmetry import pauli_symmetry
        >>> flip = pauli_symmetry("IX")
        >>> flip.support, flip.apply([[1, 2, 3, 4]]).tolist()
        ((1,), [[2.0, 1.0, 4.0, 3.0]])
    """

    name: str
    kind: str
    n_wires: int
    factors: tuple[Factor, ...] = ()
    order: tuple[int, ...] | None = None
    wires: tuple[Hashable, ...] | None = None
    evidence: Evidence | None = None

    @cached_property
    def support(self) -> tuple[int, ...]:
        """The positions that S acts on, in ascending order."""
        if self.order is not None:
            return tuple(target for target, source in enumerate(self.order) if target != source)
        return tuple(sorted(position for factor in self.factors for position in factor.positions))

    @property
    def is_dense(self) -> bool:
        """Whether S is one factor on all wires, with no structure to exploit."""
        return len(self.factors) == 1 and len(self.support) == self.n_wires

    @property
    def is_trivial(self) -> bool:
        """Whether S is a multiple of the identity, so that its penalty is always zero."""
        if self.factors:
            return all(factor.is_trivial for factor in self.factors)
        return not self.support

    @property
    def status(self) -> str | None:
        """`"accepted"`, `"rejected"` or `"undecided"` if S comes from discovery, or else None."""
        if self.evidence is None:
            return None
        return self.evidence.status

    def matrix(self) -> np.ndarray:
        """Return S as a `(2**n, 2**n)` array, which is real if possible."""
        remedy = "Use `.apply(states)`, `.gates()` or `.restricted().matrix()`."
        check_memory_limit(64 * 4**self.n_wires, f"The matrix of S on {self.n_wires} wires", remedy)
        if self.is_dense and self.factors[0].positions == self.support:
            return self.factors[0].matrix.copy()
        return self.apply(np.eye(2**self.n_wires)).T

    def apply(self, states: ArrayLike, *, adjoint: bool = False) -> np.ndarray:
        """Return S psi for each state psi, as a new array.

        A product, a Pauli string or a permutation takes O(n 2^n) time per state.

        Args:
            states: Amplitudes of shape `(..., 2**n)`.
            adjoint: Whether to apply S^dagger instead.
        """
        states = np.asarray(states)
        if states.shape[-1:] != (2**self.n_wires,):
            raise ValueError(
                f"`states` has shape {states.shape}, but S acts on {self.n_wires} wires. "
                f"Pass rows of 2**{self.n_wires} amplitudes."
            )
        if self.order is not None:
            return np.take(states, self._gather_indices[adjoint], axis=-1)
        if not self.factors:
            return states.copy()
        for factor in self._fused_factors:
            matrix = factor.matrix
            if adjoint:
                matrix = matrix.conj().T
            states = apply_matrix(matrix, factor.positions, states)
        return states

    def get_eigenbasis(self) -> Eigenbasis:
        """Return `values` and `V` in S = V diag(values) V^dagger. V is None if S is diagonal."""
        return self._eigenbasis

    def restricted(self, positions: Sequence[int] | None = None) -> Symmetry:
        """Return S on only `positions`, in that order. They default to the support."""
        if positions is None:
            positions = self.support
        if not set(self.support) <= set(positions):
            raise ValueError(
                f"{self.name} acts on positions {self.support}, but `positions` is "
                f"{tuple(positions)}. Include all of them."
            )
        new_positions = {position: index for index, position in enumerate(positions)}
        return self._map_positions(new_positions, len(positions), wires=None)

    def align_to_wires(self, wires: WireOrder) -> Symmetry:
        """Return S in the order of `wires`.

        Wires are matched by label if `wires` contains all labels of S, and otherwise by position.
        """
        wires = tuple(wires)
        if self.wires is not None and self.wires != wires and set(self.wires) <= set(wires):
            new_positions = {index: wires.index(wire) for index, wire in enumerate(self.wires)}
            return self._map_positions(new_positions, len(wires), wires)
        if self.n_wires != len(wires):
            raise ValueError(
                f"The symmetry {self.name!r} acts on {self.n_wires} wires, but there are "
                f"{len(wires)}: {list(wires)}. Pass a symmetry of that width, or a PennyLane "
                "operator that names its wires."
            )
        return self

    def gates(self, wires: WireOrder | None = None) -> list[Operator]:
        """Return PennyLane operators whose product is S, without queuing them.

        A permutation takes at most n - 1 SWAPs. Any other S takes one operator per factor.

        Args:
            wires: The label of each position. The default is `0` to `n - 1`.
        """
        if wires is None:
            wires = range(self.n_wires)
        labels = list(wires)
        gates = []
        with qp.QueuingManager.stop_recording():
            if self.order is not None:
                for first, second in _decompose_into_swaps(self.order):
                    gates.append(qp.SWAP([labels[first], labels[second]]))
            for factor in self.factors:
                factor_wires = [labels[position] for position in factor.positions]
                gates.append(factor.build_gate(factor_wires))
        return gates

    def commutes_with(self, readout: Readout) -> bool:
        """Return whether S commutes with a read-out. If not, predictions are not invariant under S.

        Args:
            readout: The positions whose mean Z is read, or a PennyLane observable on positions.
        """
        if isinstance(readout, Operator):
            return self._commutes_with_observable(readout)
        readout_positions = set(readout)
        if self.order is not None:
            return {self.order[position] for position in readout_positions} == readout_positions
        return all(_commutes_with_z(factor, readout_positions) for factor in self.factors)

    def mismatch(self, density: DensityLike | None = None, *, max_rows: int = 2000) -> float:
        """Return ||S rho S^dagger - rho||_F / ||rho||_F, which lies between 0 and sqrt(2).

        Past 10 wires, a structured S computes it from the overlaps between samples, without
        forming rho. Rounding then leaves an error of about 1e-7.

        Args:
            density: A `Density` or a density matrix. Without it, a discovered symmetry returns
                the mismatch that discovery measured.
            max_rows: Past 12 wires, the overlaps of at most this many samples are used. With more
                samples the result is an estimate, which cannot resolve a mismatch near 0.
        """
        if density is None:
            if self.evidence is None:
                raise TypeError("`density` is missing. Pass the result of `input_density`.")
            return self.evidence.mismatch
        symmetry = self
        if not isinstance(density, Density):  # A bare matrix has no wire labels to match.
            symmetry = replace(self, wires=None)
        density = convert_to_density(density)
        symmetry = symmetry.align_to_wires(density.wires)
        max_rows = validate_integer(max_rows, "max_rows", minimum=2)
        if not (symmetry.is_dense or density.prefers_matrix(max_rows)):
            return density.compute_relative_change(symmetry.transform, max_rows=max_rows)
        rho = density.matrix()
        return float(np.linalg.norm(symmetry.conjugate(rho) - rho) / np.linalg.norm(rho))

    def conjugate(self, rho: np.ndarray) -> np.ndarray:
        """Return S rho S^dagger for a Hermitian matrix `rho`."""
        return self.apply(self.apply(rho.T).T.conj()).conj()

    def transform(self, states: States) -> States:
        """Apply S to encoded samples, which remain tensor products over blocks of wires."""
        if self.order is not None:
            targets = np.argsort(self.order).tolist()
            permuted_blocks = tuple(
                StateBlock(tuple(targets[position] for position in positions), vectors)
                for positions, vectors in states.blocks
            )
            return States(permuted_blocks)
        blocks = list(states.merge_blocks(factor.positions for factor in self.factors).blocks)
        block_indices = {
            position: index for index, block in enumerate(blocks) for position in block.positions
        }
        for factor in self.factors:
            block_index = block_indices[factor.positions[0]]
            positions, vectors = blocks[block_index]
            local_positions = [positions.index(position) for position in factor.positions]
            vectors = apply_matrix(factor.matrix, local_positions, vectors)
            blocks[block_index] = StateBlock(positions, vectors)
        return States(tuple(blocks))

    def save(self, path: PathLike) -> None:
        """Write S to the file `path`, which `pennylane_symreg.load` reads."""
        write_file(path, self)

    def _check_loaded(self) -> None:
        n_wires = validate_integer(self.n_wires, "n_wires", limit=MAX_WIRES)
        positions = list(range(n_wires))
        if not set(self.support) <= set(positions):
            raise ValueError(f"a symmetry on {n_wires} wires acts on the positions {self.support}")
        if self.order and sorted(self.order) != positions:
            raise ValueError(f"`order` must be a permutation of range({n_wires}), got {self.order}")
        for factor in self.factors:
            if isinstance(factor.definition, np.ndarray):
                dimension = len(factor.definition)
            else:
                dimension = len(factor.definition[0])
            if dimension != 2 ** len(factor.positions):
                raise ValueError(
                    f"a symmetry factor on {len(factor.positions)} wires has dimension {dimension}"
                )

    def __repr__(self) -> str:
        evidence_text = ""
        if self.evidence is not None:
            evidence_text = f", {self.status}, mismatch={self.mismatch():.3f}"
        return f"Symmetry({self.name!r}, n_wires={self.n_wires}{evidence_text})"

    @cached_property
    def _fused_factors(self) -> list[Factor]:
        return fuse_factors(self.factors)

    @cached_property
    def _gather_indices(self) -> tuple[np.ndarray, np.ndarray]:
        """The source index of each amplitude, under the permutation and under its inverse."""
        assert self.order is not None
        indices = permute_wires(np.arange(2**self.n_wires), self.order)
        return indices, np.argsort(indices)

    @cached_property
    def _eigenbasis(self) -> Eigenbasis:
        if self.is_dense and self.factors[0].positions == self.support:
            return self.factors[0].eigenbasis
        if self.order is not None:
            return diagonalize_unitary(self.matrix())
        # The eigenvalues and the eigenvectors are tensor products of those of the factors.
        eigenvalues = np.ones((2,) * self.n_wires)
        basis_factors = []
        for factor in self.factors:
            factor_values, factor_vectors = factor.eigenbasis
            shape = [1] * self.n_wires
            for position in factor.positions:
                shape[position] = 2
            factor_values = permute_wires(factor_values, np.argsort(factor.positions))
            eigenvalues = eigenvalues * factor_values.reshape(shape)
            if factor_vectors is not None:
                basis_factors.append(Factor(factor.positions, factor_vectors))
        if not basis_factors:
            return eigenvalues.ravel(), None
        return eigenvalues.ravel(), replace(self, factors=tuple(basis_factors)).matrix()

    def _map_positions(
        self, new_positions: dict[int, int], n_wires: int, wires: tuple[Hashable, ...] | None
    ) -> Symmetry:
        """Return S with its positions renumbered.

        Args:
            new_positions: The new position for each position in the support.
            n_wires: The number of wires of the result.
            wires: The wire labels of the result.
        """
        factors = tuple(
            factor.replace_positions([new_positions[position] for position in factor.positions])
            for factor in self.factors
        )
        order = None
        if self.order is not None:
            sources = list(range(n_wires))
            for position in self.support:
                sources[new_positions[position]] = new_positions[self.order[position]]
            order = tuple(sources)
        # The names of Pauli strings and permutations depend on their positions.
        name = self.name
        if self.kind == "pauli":
            letters = ["I"] * n_wires
            for position in self.support:
                letters[new_positions[position]] = self.name[position]
            name = "".join(letters)
        elif order is not None:
            name = format_permutation(order)
        return replace(self, name=name, n_wires=n_wires, factors=factors, order=order, wires=wires)

    def _commutes_with_observable(self, observable: Operator) -> bool:
        """Test the commutator on one random state, ignoring factors disjoint from `observable`."""
        readout_positions = set(observable.wires)
        overlapping_factors = tuple(
            factor for factor in self.factors if readout_positions & set(factor.positions)
        )
        symmetry = replace(self, factors=overlapping_factors)
        positions = sorted(readout_positions | set(symmetry.support))
        check_memory_limit(
            256 * 2 ** len(positions),
            f"Comparing S with an observable on {len(positions)} wires",
            "Pass the read-out's positions instead.",
        )
        symmetry = symmetry.restricted(positions)
        if observable.has_sparse_matrix:
            matrix = observable.sparse_matrix(wire_order=positions)
        else:
            matrix = qp.matrix(observable, wire_order=positions)
        state = np.random.default_rng(0).normal(size=2 ** len(positions))
        symmetry_last = symmetry.apply(matrix @ state)
        symmetry_first = matrix @ symmetry.apply(state)
        return np.allclose(symmetry_last, symmetry_first, rtol=0, atol=_COMMUTATOR_TOLERANCE)


def _commutes_with_z(factor: Factor, readout_positions: set[int]) -> bool:
    """Return whether `factor` commutes with the sum of Z over `readout_positions`."""
    if readout_positions.isdisjoint(factor.positions):
        return True
    mask = sum(
        1 << bit
        for bit, position in enumerate(reversed(factor.positions))
        if position in readout_positions
    )
    # The sum of Z is a function of the Hamming weight, so the factor must conserve that weight.
    hamming_weights = np.bitwise_count(np.arange(len(factor.matrix)) & mask)
    changes_weight = hamming_weights[:, None] != hamming_weights
    return bool(np.abs(factor.matrix[changes_weight]).max() < _COMMUTATOR_TOLERANCE)


def list_standard_orders(n_wires: int) -> list[list[int]]:
    """Return all swaps, then all shifts and all reflections of a ring of `n_wires` wires."""
    positions = range(n_wires)
    orders = []
    for first, second in combinations(positions, 2):
        swap = list(positions)
        swap[first] = second
        swap[second] = first
        orders.append(swap)
    for direction in (1, -1):
        for start in positions:
            orders.append([(start + direction * position) % n_wires for position in positions])
    return orders


def format_permutation(order: Sequence[int]) -> str:
    """Return the kind of the permutation `order` and its cycles, such as `"swap (0 1)"`."""
    cycles = _find_cycles(order)
    if not cycles:
        return "identity"
    n_wires = len(order)
    increments = set((np.diff(order) % n_wires).tolist())
    if len(cycles) == 1 and len(cycles[0]) == 2:
        kind = "swap"
    elif increments == {n_wires - 1} and order[-1] == 0:
        kind = "reversal"
    elif increments == {n_wires - 1}:
        kind = "reflection"
    elif increments == {1}:
        kind = "shift"
    else:
        kind = "permutation"
    cycle_text = "".join(f"({' '.join(map(str, cycle))})" for cycle in cycles)
    return f"{kind} {cycle_text}"


def _find_cycles(order: Sequence[int]) -> list[list[int]]:
    """Return the cycles of the permutation `order`, without its fixed points."""
    visited = set()
    cycles = []
    for start in range(len(order)):
        cycle = []
        position = start
        while position not in visited:
            visited.add(position)
            cycle.append(position)
            position = order[position]
        if len(cycle) > 1:
            cycles.append(cycle)
    return cycles


def _decompose_into_swaps(order: Sequence[int]) -> list[tuple[int, int]]:
    """Return the swaps, in time order, that move the state of position `order[k]` to `k`."""
    current_order = list(range(len(order)))
    swaps = []
    for target, source in enumerate(order):
        if current_order[target] != source:
            other = current_order.index(source)
            current_order[other] = current_order[target]
            current_order[target] = source
            swaps.append((target, other))
    return swaps
