"""The samples of Eq. 7, encoded in chunks so that memory does not grow with their number."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import numpy as np

from .._core.arrays import split_range
from .._core.types import Columns
from ..circuits.capture.batching import count_samples, select_samples
from .encoder import Encoder, Simulator
from .simulate import renumber_groups, simulate_marginals, simulate_states
from .states import States, concatenate_states

_MAX_CHUNK_FEATURES = 2**20
_MAX_SUBSAMPLE_AMPLITUDES = 2**23
_MAX_SUBSAMPLE_SIZE = 256


class StreamedSamples:
    """Samples that are encoded again on each iteration.

    Args:
        encoder: Converts samples to states.
        columns: All samples of each data argument.
        simulator: The function with which `encoder` converts operators to states.
    """

    def __init__(
        self, encoder: Encoder, columns: Columns, simulator: Simulator = simulate_states
    ) -> None:
        self.encoder = encoder
        self.columns = columns
        self._simulator = simulator

    def __len__(self) -> int:
        return count_samples(self.columns)

    def iterate_batches(self, indices: np.ndarray | None = None) -> Iterator[States]:
        """Yield the states of the samples at `indices`, or of all samples, in chunks."""
        if indices is None:
            for chunk in split_range(len(self), self.chunk_size):
                yield self._encode_samples(np.arange(chunk.start, chunk.stop))
        else:
            for chunk in split_range(len(indices), self.chunk_size):
                yield self._encode_samples(indices[chunk])

    @cached_property
    def chunk_size(self) -> int:
        """The number of samples that are encoded at once."""
        n_wires = len(self.encoder.wires)
        # Each chunk is added to the density matrix, so a larger matrix needs larger chunks.
        matrix_entries = 4 ** min(n_wires, 16)
        max_amplitudes = int(np.clip(matrix_entries // 4, 2**19, 2**21))
        # An encoding may convert its samples to floats, so large samples bound the chunk too.
        n_features = sum(values[0].size for values in self.columns.values())
        max_samples = max(1, _MAX_CHUNK_FEATURES // n_features)
        if n_wires <= 8 and len(self) * 4**n_wires <= max_amplitudes:
            # Even mixed states fit, so the size of a state need not be measured.
            return min(len(self), max_samples)
        state_size = self._encode_samples(np.arange(1)).size
        return max(1, min(max_amplitudes // state_size, max_samples))

    def _encode_samples(self, indices: np.ndarray) -> States:
        return self.encoder(select_samples(self.columns, indices), indices, self._simulator)


class StoredStates:
    """Samples whose `states` are in memory."""

    def __init__(self, states: States) -> None:
        self.states = states

    def __len__(self) -> int:
        return len(self.states)

    def iterate_batches(self, indices: np.ndarray | None = None) -> Iterator[States]:
        """Yield the states of the samples at `indices`, or of all samples, as one batch."""
        if indices is None:
            yield self.states
        else:
            yield self.states[indices]


type EncodedSamples = StreamedSamples | StoredStates


def restrict_to_marginals(
    samples: EncodedSamples, groups: Sequence[Sequence[int]]
) -> tuple[EncodedSamples, Sequence[Sequence[int]]]:
    """Return the cheapest form of `samples` that still contains the marginals on `groups`.

    Returns:
        The samples, and the positions of each group in their states. A wide entangling encoding is
        restricted to light cones, and any other is returned unchanged.
    """
    if isinstance(samples, StoredStates) or not samples.encoder.is_entangled:
        return samples, groups
    simulator = partial(simulate_marginals, groups=groups)
    marginal_samples = StreamedSamples(samples.encoder, samples.columns, simulator)
    return marginal_samples, renumber_groups(groups)


def encode_subsample(samples: EncodedSamples) -> States:
    """Return the states of up to 256 of `samples`, or of fewer if the states are large."""
    state_size = next(samples.iterate_batches(np.arange(1))).size
    subsample_size = int(np.clip(_MAX_SUBSAMPLE_AMPLITUDES // state_size, 2, _MAX_SUBSAMPLE_SIZE))
    indices = draw_subsample(np.arange(len(samples)), subsample_size)
    return collect_states(samples, indices)


def collect_states(samples: EncodedSamples, indices: np.ndarray | None = None) -> States:
    """Return the states of the `samples` at `indices`, or of all of them, as one batch."""
    return concatenate_states(list(samples.iterate_batches(indices)))


def draw_subsample(indices: np.ndarray, size: int, seed: int = 0) -> np.ndarray:
    """Draw indices without replacement, and return them in ascending order.

    Args:
        indices: The population. It is returned unchanged if it has at most `size` entries.
        size: The number of indices to draw.
        seed: The seed of the draw.
    """
    if len(indices) <= size:
        return indices
    rng = np.random.default_rng(seed)
    return np.sort(rng.choice(indices, size, replace=False))
