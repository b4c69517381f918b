"""Convert between maps of the samples and the unitaries that represent them on the states."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from ..density.samples import draw_subsample
from ..density.states import States, concatenate_states
from .action import GroupAction, SignedAction
from .closure import SampleMap
from .explicit import matrix_symmetry, permutation_symmetry
from .features import StoredGroupPredicate
from .orbits import MAX_CHUNK_ENTRIES, PreprocessFunction, expand_orbits, split_samples
from .resizing import apply_resize_first, build_resize, find_resize_split
from .signed_map import SignedMap
from .symmetry import Symmetry

_MAX_DENSE_WIRES = 10
_MIN_VERIFICATION_SAMPLES = 16
_MAX_VERIFICATION_SAMPLES = 128

# Each Pauli gate maps an encoded angle to `sign * angle + multiple * pi`: (sign, multiple).
_PAULI_ACTION_ON_RY = {"I": (1, 0), "X": (-1, 1), "Y": (1, 1), "Z": (-1, 0)}
_PAULI_ACTION_ON_RX = {"I": (1, 0), "X": (1, 1), "Y": (-1, 1), "Z": (-1, 0)}

type _ProbeKind = Literal["noisy", "rescaled", "exact"]
"""Probes are samples with added noise, those rescaled to their original norm, or plain samples."""


@dataclass(frozen=True)
class EncodableSamples:
    """Raw samples, and the two steps that convert such samples to states.

    Attributes:
        X: The raw samples. Any labelled samples come first.
        encode: Maps features to states.
        prepare: Maps raw samples to features.
        is_stored: Identifies the group of a resumed fit. It is None for a new fit.
    """

    X: np.ndarray
    encode: Callable[[np.ndarray], States]
    prepare: PreprocessFunction = np.asarray
    is_stored: StoredGroupPredicate | None = None

    def draw_subset(self, max_size: int) -> EncodableSamples:
        """Return at most `max_size` of the samples, drawn with a fixed seed."""
        if len(self.X) <= max_size:
            return self
        indices = draw_subsample(np.arange(len(self.X)), max_size)
        return replace(self, X=self.X[indices])

    @cached_property
    def verification_subset(self) -> EncodableSamples:
        """The samples on which a map is compared with an operator. Large samples are fewer."""
        samples_per_chunk = MAX_CHUNK_ENTRIES // self.X[0].size
        size = np.clip(samples_per_chunk, _MIN_VERIFICATION_SAMPLES, _MAX_VERIFICATION_SAMPLES)
        # The subset may be `self`, and caching that without a copy would create a reference cycle.
        return replace(self.draw_subset(int(size)))

    @cached_property
    def features(self) -> np.ndarray:
        """The prepared samples."""
        return self.prepare(self.X)

    @cached_property
    def _resized_images(self) -> np.ndarray:
        return build_resize(self.prepare)(self.X)

    def compute_states(self, X: np.ndarray) -> States:
        """Prepare and encode the raw samples `X`, in chunks."""
        return concatenate_states(
            [self.encode(self.prepare(X[chunk])) for chunk in split_samples(X, len(X))]
        )

    def encode_orbits(self, group: GroupAction, elements: np.ndarray) -> States:
        """Return the state of each sample under each of its elements, ordered by sample.

        Args:
            group: The group that transforms the samples.
            elements: Indices of elements of `group`, of shape `(n_samples, n_elements)`.
        """
        X = self.X
        prepare = self.prepare
        if group.on_features:
            X = self.features
            prepare = np.asarray
        else:
            split = find_resize_split(group, prepare)
            if split is not None:
                group, prepare = split
                X = self._resized_images.reshape(len(X), *group.shape)
        sample_indices = np.arange(len(X)).repeat(elements.shape[1])
        flat_elements = elements.ravel()
        states = []
        for chunk in split_samples(X, len(sample_indices)):
            features = expand_orbits(group, prepare, X, sample_indices[chunk], flat_elements[chunk])
            states.append(self.encode(features))
        return concatenate_states(states)


def find_unitary_representation(group: GroupAction, samples: EncodableSamples) -> list[Symmetry]:
    """Return an S for each generator g of `group`, with S rho(x) S^dagger = rho(g x) on `samples`.

    Raises:
        ValueError: If the encoding has no such S.
    """
    if group.on_features:
        samples = EncodableSamples(samples.verification_subset.features, samples.encode)
    group, prepare, X = apply_resize_first(group, samples.prepare, samples.X)
    samples = EncodableSamples(X, samples.encode, prepare)
    X = samples.verification_subset.X.astype(np.result_type(samples.X, int))
    states = samples.compute_states(X)
    n_wires = sum(map(len, states.groups))

    symmetries = []
    for index, generator in enumerate(group.maps):
        target_states = samples.compute_states(_transform_samples(generator, X))
        symmetry = _guess_wire_permutation(generator, n_wires)
        if (
            _has_equal_overlaps(states, target_states)
            and n_wires <= _MAX_DENSE_WIRES
            and not _is_representation(symmetry, states, target_states)
        ):
            symmetry = _fit_unitary(generator, group, samples, n_wires)
        if symmetry is None or not _is_representation(symmetry, states, target_states):
            raise ValueError(
                f"No unitary S on up to {_MAX_DENSE_WIRES} wires, and no permutation of wires, "
                f"represents generator {index} of {group.name!r} on the encoded samples. Use "
                "`enforce='outputs'`, which needs no S."
            )
        if symmetry.kind == "matrix":
            symmetry = replace(symmetry, name=f"{group.name}, generator {index}")
        symmetries.append(symmetry)
    return symmetries


def find_feature_group(
    symmetries: Sequence[Symmetry], samples: EncodableSamples
) -> SignedAction | None:
    """Return the group of maps of the prepared features that `symmetries` represent on `samples`.

    The result is None if any of `symmetries` has no such map.
    """
    features = samples.verification_subset.features
    states = samples.encode(features)

    def find_feature_map(symmetry: Symmetry) -> SignedMap | None:
        for candidate in _guess_feature_maps(symmetry, features[0].size):
            try:
                target_states = samples.encode(_transform_samples(candidate, features))
            except Exception:  # An encoding of bits, say, may raise any error on negative values.
                continue
            if _is_representation(symmetry, states, target_states):
                return candidate
        return None

    maps = []
    for symmetry in symmetries:
        feature_map = find_feature_map(symmetry)
        if feature_map is None:
            return None
        maps.append(feature_map)
    return SignedAction(
        ", ".join(symmetry.name for symmetry in symmetries),
        features.shape[1:],
        maps,
        flips_label=[False] * len(maps),
        on_features=samples.prepare is not np.asarray,
        are_angles=any(feature_map.offsets.any() for feature_map in maps),
    )


def _transform_samples(sample_map: SampleMap | SignedMap, X: np.ndarray) -> np.ndarray:
    return np.array([sample_map(sample) for sample in X])


def _has_equal_overlaps(states: States, target_states: States) -> bool:
    """Return whether `target_states` have the overlaps of `states`, which a unitary preserves."""
    overlaps = states.compute_overlaps(states)
    target_overlaps = target_states.compute_overlaps(target_states)
    return np.allclose(overlaps, target_overlaps, atol=1e-4)


def _is_representation(symmetry: Symmetry | None, states: States, target_states: States) -> bool:
    """Return whether `symmetry` maps each of `states` to its counterpart in `target_states`."""
    if symmetry is None:
        return False
    transformed = symmetry.transform(states)
    squared_distances = (
        transformed.compute_overlaps(transformed)
        + target_states.compute_overlaps(target_states)
        - 2 * transformed.compute_overlaps(target_states)
    ).diagonal()
    return bool(squared_distances.max() < 1e-10)


def _guess_wire_permutation(generator: SampleMap, n_wires: int) -> Symmetry | None:
    """Return the permutation of `n_wires` wires for `generator`, if feature k is on wire k."""
    if not isinstance(generator, SignedMap) or len(generator.indices) % n_wires != 0:
        return None
    order = generator.indices[:n_wires].tolist()
    if sorted(order) != list(range(n_wires)):
        return None
    return permutation_symmetry(order)


def _fit_unitary(
    generator: SampleMap, group: GroupAction, samples: EncodableSamples, n_wires: int
) -> Symmetry | None:
    """Solve the orthogonal Procrustes problem, on enough states to span the encoding's range.

    Args:
        generator: The map to represent.
        group: The group of `generator`, whose elements diversify the probes.
        samples: The samples from which the probes are derived.
        n_wires: The number of wires of the states.

    Returns:
        The closest unitary, or None if no pure states determine it.
    """
    dimension = 2**n_wires
    probe_kinds: tuple[_ProbeKind, ...] = ("noisy", "rescaled", "exact")
    for kind in probe_kinds:
        source_states = []
        target_states = []
        try:
            for X in _generate_probes(group, samples.X, 2 * dimension, kind):
                source_states.append(samples.compute_states(X))
                target_states.append(samples.compute_states(_transform_samples(generator, X)))
        except Exception:  # The encoding may accept only values like those of the data.
            continue
        sources = concatenate_states(source_states).compute_marginals(range(n_wires))
        targets = concatenate_states(target_states).compute_marginals(range(n_wires))
        if kind == "exact" and np.linalg.matrix_rank(sources[:, 0]) < dimension:
            return None  # The samples alone do not determine S.
        are_pure = sources.shape[1] == targets.shape[1] == 1
        if are_pure:
            # The small diagonal term makes S the identity outside the span of the states.
            correlation = targets[:, 0].T @ sources[:, 0].conj() + 1e-13 * np.eye(dimension)
            left_vectors, _, right_vectors = np.linalg.svd(correlation)
            return matrix_symmetry(left_vectors @ right_vectors)
    return None


def _generate_probes(
    group: GroupAction, X: np.ndarray, n_probes: int, kind: _ProbeKind
) -> Iterator[np.ndarray]:
    """Yield chunks of random samples, each transformed by a random group element.

    Args:
        group: The group from which the elements are drawn.
        X: The raw samples from which the probes are drawn.
        n_probes: The total number of probes.
        kind: How the probes are perturbed.
    """
    rng = np.random.default_rng(0)
    sample_indices = rng.integers(len(X), size=n_probes)
    elements = rng.integers(len(group), size=n_probes)
    for chunk in split_samples(X, n_probes):
        probes = group.apply_elements(X[sample_indices[chunk]], elements[chunk])
        if kind == "exact":
            yield probes
            continue
        noise_scale = probes.std()
        if noise_scale == 0:
            noise_scale = 1
        noisy_probes = probes + rng.normal(size=probes.shape) * noise_scale
        if kind == "rescaled":
            norms = np.linalg.norm(probes.reshape(len(probes), -1), axis=1)
            noisy_norms = np.linalg.norm(noisy_probes.reshape(len(probes), -1), axis=1)
            noisy_probes = (noisy_probes.T * norms / noisy_norms).T
        yield noisy_probes


def _guess_feature_maps(symmetry: Symmetry, n_features: int) -> list[SignedMap]:
    """Return the maps of `n_features` features that `symmetry` may represent.

    The features are assumed to be amplitudes, or angles with feature k on wire k.
    """
    n_wires = symmetry.n_wires
    candidates = []
    if n_features % n_wires == 0 and symmetry.order is not None:
        layer_starts = np.arange(0, n_features, n_wires)
        indices = np.add.outer(layer_starts, symmetry.order).ravel()
        candidates.append(SignedMap.from_permutation(indices))
    if n_features == n_wires and symmetry.kind == "pauli":
        for pauli_action in (_PAULI_ACTION_ON_RY, _PAULI_ACTION_ON_RX):
            signs, pi_multiples = np.transpose([pauli_action[letter] for letter in symmetry.name])
            candidates.append(SignedMap(np.arange(n_features), signs, np.pi * pi_multiples))
    if n_features == 2**n_wires:
        range_image = symmetry.apply(np.arange(1.0, n_features + 1))
        first_amplitude = range_image[0]
        if first_amplitude != 0:  # No signed permutation maps 1, 2, ..., n to a vector with a 0.
            # Remove the global phase.
            range_image = range_image * abs(first_amplitude) / first_amplitude
            if np.allclose(np.sort(abs(range_image.real)), np.arange(1, n_features + 1)):
                candidates.append(SignedMap.from_images(np.zeros(n_features), range_image.real))
    return candidates
