"""Batches of encoded samples, stored as tensor products so that wide encodings stay small."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from .._core.arrays import split_range
from .._core.validation import check_memory_limit
from ..simulator.lowering import convert_to_real_if_possible

type WireGroup = tuple[int, ...]
"""Positions in the wire order."""


class StateBlock(NamedTuple):
    """The states of a batch of samples on one group of wires.

    Attributes:
        positions: The positions of the wires in the wire order.
        vectors: The states in factorised form, of shape `(n_samples, rank, 2**len(positions))`.
            A sample's density matrix is the sum of |v><v| over its `rank` vectors, so a pure state
            has rank 1.
    """

    positions: WireGroup
    vectors: np.ndarray


@dataclass(frozen=True, eq=False)
class States:
    """A batch of encoded samples. The state of a sample is the tensor product of the `blocks`."""

    blocks: tuple[StateBlock, ...]

    def __len__(self) -> int:
        return len(self.blocks[0].vectors)

    def __getitem__(self, indices: slice | np.ndarray) -> States:
        blocks = (StateBlock(positions, vectors[indices]) for positions, vectors in self.blocks)
        return States(tuple(blocks))

    @property
    def groups(self) -> list[WireGroup]:
        """The positions of each block."""
        return [block.positions for block in self.blocks]

    @property
    def size(self) -> int:
        """The number of amplitudes that are stored for one sample."""
        return sum(block.vectors[0].size for block in self.blocks)

    def compute_marginals(self, positions: Sequence[int]) -> np.ndarray:
        """Return each sample's marginal on `positions`, in that order, in factorised form."""
        factors = [
            _trace_out_other_wires(self.blocks[index], positions)
            for index in self._find_block_indices(positions)
        ]
        if len(factors) > 1:
            check_memory_limit(
                16 * len(self) * self._count_marginal_amplitudes(positions),
                f"Joining the encoded states of {len(positions)} wires",
                "Use a symmetry on fewer wires, or one that keeps the encoding's groups of wires.",
            )
        product = reduce(_compute_tensor_product, factors)
        order = [product.positions.index(position) for position in positions]
        return permute_wires(product.vectors, order)

    def reduce_to(self, positions: Sequence[int]) -> States:
        """Return each sample's marginal on `positions`, as `States` with a single block."""
        block = StateBlock(tuple(positions), self.compute_marginals(positions))
        return States((block,))

    def merge_blocks(self, groups: Iterable[Sequence[int]]) -> States:
        """Merge blocks until each of `groups` lies inside one block."""
        merged_groups = find_connected_groups([*self.groups, *groups])
        return States(
            tuple(StateBlock(group, self.compute_marginals(group)) for group in merged_groups)
        )

    def sum_densities(
        self, positions: Sequence[int], weights: np.ndarray | None = None
    ) -> np.ndarray:
        """Sum the samples' density matrices on `positions`, with optional sample `weights`."""
        max_amplitudes = max(2**20, 4 ** len(positions) // 4)
        chunk_size = max(1, max_amplitudes // self._count_marginal_amplitudes(positions))
        total: Any = 0
        for chunk in split_range(len(self), chunk_size):
            chunk_states = self
            if chunk_size < len(self):
                chunk_states = self[chunk]
            vectors = chunk_states.compute_marginals(positions)
            if weights is not None:
                vectors = vectors * np.sqrt(weights[chunk, None, None])
            vectors = vectors.reshape(-1, vectors.shape[-1])
            if np.iscomplexobj(vectors):
                total = total + vectors.T @ vectors.conj()
            else:
                total = total + vectors.T @ vectors
        return total

    def compute_overlaps(self, other: States) -> np.ndarray:
        """Return tr(rho_i sigma_j) for each sample i of these states and sample j of `other`."""
        overlaps = np.ones((len(self), len(other)))
        for group in find_connected_groups([*self.groups, *other.groups]):
            overlaps *= _compute_block_overlaps(
                self.compute_marginals(group), other.compute_marginals(group)
            )
        return overlaps

    def detect_changes(self, other: States, positions: Sequence[int]) -> np.ndarray:
        """Return a mask of the samples whose marginal on `positions` differs in `other`.

        The density matrices are compared by their products with one generic probe vector.
        """
        probe = np.cos(np.arange(1, 2 ** len(positions) + 1) ** 1.5)
        products = _apply_densities(self.compute_marginals(positions), probe)
        other_products = _apply_densities(other.compute_marginals(positions), probe)
        # A NaN fails this comparison, so it counts as a change.
        is_equal = np.abs(products - other_products).max(axis=1) < 1e-12
        return ~is_equal

    @cached_property
    def _block_index_by_position(self) -> dict[int, int]:
        return {
            position: index
            for index, block in enumerate(self.blocks)
            for position in block.positions
        }

    def _find_block_indices(self, positions: Sequence[int]) -> list[int]:
        """Return the distinct indices of the blocks that contain `positions`, in order."""
        indices = (self._block_index_by_position[position] for position in positions)
        return list(dict.fromkeys(indices))

    def _count_marginal_amplitudes(self, positions: Sequence[int]) -> int:
        """Return the number of amplitudes of one sample's factorised marginal on `positions`."""
        indices = self._find_block_indices(positions)
        return math.prod(self.blocks[index].vectors[0].size for index in indices)


def wrap_pure_states(vectors: np.ndarray) -> States:
    """Wrap state `vectors` of shape `(n_samples, 2**n_wires)` as `States` with a single block."""
    n_wires = vectors.shape[1].bit_length() - 1
    rank_one_vectors = convert_to_real_if_possible(vectors)[:, None]
    block = StateBlock(tuple(range(n_wires)), rank_one_vectors)
    return States((block,))


def factorize_densities(rho: np.ndarray) -> np.ndarray:
    """Convert density matrices `rho` of shape `(n_samples, d, d)` to the form of `StateBlock`."""
    eigenvalues, eigenvectors = np.linalg.eigh(convert_to_real_if_possible(rho))
    norms = np.sqrt(eigenvalues.clip(0))
    return (eigenvectors * norms[:, None]).swapaxes(1, 2)


def expand_densities(vectors: np.ndarray) -> np.ndarray:
    """Convert factorised states `vectors` to density matrices of shape `(n_samples, d, d)`."""
    return vectors.swapaxes(1, 2) @ vectors.conj()


def concatenate_states(batches: Sequence[States]) -> States:
    """Concatenate `batches` along the sample axis. Their blocks and ranks may differ."""
    if len(batches) == 1:
        return batches[0]
    groups = set(chain.from_iterable(batch.groups for batch in batches))
    blocks = []
    for group in find_connected_groups(groups):
        marginals = [batch.compute_marginals(group) for batch in batches]
        max_rank = max(vectors.shape[1] for vectors in marginals)
        if any(vectors.shape[1] < max_rank for vectors in marginals):
            marginals = [_pad_rank(vectors, max_rank) for vectors in marginals]
        blocks.append(StateBlock(group, np.concatenate(marginals)))
    return States(tuple(blocks))


def find_connected_groups(groups: Iterable[Iterable[int]]) -> list[tuple[int, ...]]:
    """Merge the `groups` that share a member, and return the results sorted."""
    components = DisjointSet()
    for members in map(list, groups):
        for member in members:
            components.add(member)
            components.merge(members[0], member)
    return sorted(tuple(sorted(component)) for component in components.subsets())


def permute_wires(vectors: np.ndarray, order: Sequence[int] | np.ndarray) -> np.ndarray:
    """Permute the wires in the last axis of `vectors`: wire `k` of the result is `order[k]`."""
    if list(order) == list(range(len(order))):
        return vectors
    tensor = vectors.reshape([-1] + [2] * len(order))
    wire_axes = [wire + 1 for wire in order]
    return tensor.transpose(0, *wire_axes).reshape(vectors.shape)


def _pad_rank(vectors: np.ndarray, rank: int) -> np.ndarray:
    return np.pad(vectors, [(0, 0), (0, rank - vectors.shape[1]), (0, 0)])


def _apply_densities(vectors: np.ndarray, probe: np.ndarray) -> np.ndarray:
    """Return `rho @ probe` for each factorised state in `vectors`, without forming rho."""
    return np.einsum("ir,ird->id", vectors.conj() @ probe, vectors)


def _trace_out_other_wires(block: StateBlock, positions: Sequence[int]) -> StateBlock:
    """Trace out the wires of `block` outside `positions`, by moving them into the rank axis."""
    retained = [index for index, position in enumerate(block.positions) if position in positions]
    if len(retained) == len(block.positions):
        return block
    traced_out = [index for index in range(len(block.positions)) if index not in retained]
    vectors = permute_wires(block.vectors, traced_out + retained)
    vectors = vectors.reshape(len(vectors), -1, 2 ** len(retained))
    return StateBlock(tuple(block.positions[index] for index in retained), vectors)


def _compute_tensor_product(left: StateBlock, right: StateBlock) -> StateBlock:
    # The axes are sample, left rank, right rank, left amplitude and right amplitude.
    product = left.vectors[:, :, None, :, None] * right.vectors[:, None, :, None, :]
    dimension = left.vectors.shape[2] * right.vectors.shape[2]
    vectors = product.reshape(len(left.vectors), -1, dimension)
    return StateBlock(left.positions + right.positions, vectors)


def _compute_block_overlaps(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return tr(rho_i sigma_j) for the factorised states `left[i]` and `right[j]`."""
    are_pure = left.shape[1] == right.shape[1] == 1
    if are_pure:
        inner_products = left[:, 0].conj() @ right[:, 0].T
        if np.iscomplexobj(inner_products):
            return inner_products.real**2 + inner_products.imag**2
        return np.square(inner_products, out=inner_products)
    dimension = left.shape[2]
    check_memory_limit(
        16 * (len(left) + len(right)) * dimension**2,
        f"Comparing {len(left)} mixed states of dimension {dimension}",
        "Use fewer samples or wires.",
    )
    rho = expand_densities(left).reshape(len(left), -1)
    sigma = expand_densities(right).reshape(len(right), -1)
    return (rho.conj() @ sigma.T).real
