"""Signed permutations of features, and averages over the groups that they generate."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from .._core.storage import storable
from .._core.types import ArrayPair


@storable("SignedMap")
class SignedMap(NamedTuple):
    """The map `signs * x.ravel()[indices] + offsets`.

    With two-dimensional fields it is a table of maps, one in each row.
    """

    indices: np.ndarray
    signs: np.ndarray
    offsets: np.ndarray

    @classmethod
    def from_permutation(cls, indices: np.ndarray) -> SignedMap:
        """Return the map `x.ravel()[indices]`, which has no signs or offsets."""
        signs = np.broadcast_to(1, len(indices))
        offsets = np.broadcast_to(0.0, len(indices))
        return cls(np.asarray(indices, int), signs, offsets)

    @classmethod
    def from_images(cls, origin_image: np.ndarray, range_image: np.ndarray) -> SignedMap:
        """Return the map that takes zeros to `origin_image`, and 1, 2, ..., n to `range_image`."""
        signed_sources = np.rint(range_image - origin_image).astype(np.int32)
        indices = abs(signed_sources) - 1
        signs = np.sign(signed_sources).astype(np.int8)
        return cls(indices, signs, origin_image)

    def __call__(self, sample: np.ndarray) -> np.ndarray:
        """Transform one sample of any shape."""
        return self.transform_flat(sample.ravel()).reshape(sample.shape)

    def transform_flat(self, flat_samples: np.ndarray) -> np.ndarray:
        """Transform samples of shape `(..., n_features)`."""
        return flat_samples.take(self.indices, axis=-1) * self.signs + self.offsets

    def get_row(self, index: int) -> SignedMap:
        """Return the map in row `index` of a table."""
        return SignedMap(self.indices[index], self.signs[index], self.offsets[index])

    @property
    def is_permutation(self) -> bool:
        """Whether the map neither negates nor offsets a feature."""
        return not ((self.signs < 0).any() or self.offsets.any())


class OrbitMean:
    """The average of a vector over a group of signed permutations, from its generators alone.

    The entries of an orbit get their signed mean. An entry that the group can negate gets 0.

    Args:
        indices: The indices of the generators, of shape `(n_generators, size)`.
        signs: Their signs, of the same shape.

    Attributes:
        sizes: The number of entries in each orbit.
    """

    def __init__(self, indices: np.ndarray, signs: np.ndarray) -> None:
        size = indices.shape[1]
        n_points = 2 * size
        sources = np.tile(np.arange(n_points), len(indices))
        targets = convert_to_unsigned(indices, signs).ravel()
        graph = coo_array((np.ones(len(sources)), (sources, targets)), shape=(n_points, n_points))
        _, components = connected_components(graph, directed=False)
        positive_components, negative_components = components.reshape(2, size)
        orbit_labels = np.minimum(positive_components, negative_components)
        _, self._orbits = np.unique(orbit_labels, return_inverse=True)
        self.sizes = np.bincount(self._orbits)
        self._signs = np.sign(negative_components - positive_components).astype(float)
        # A common sign of +1 or -1 cancels between the sum and the expansion.
        self._has_signs = bool((self._signs != self._signs[0]).any() or self._signs[0] == 0)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Return the group average of `values`."""
        return self.broadcast_orbit_values(self.sum_orbits(values) / self.sizes)

    def sum_orbits(self, values: np.ndarray) -> np.ndarray:
        """Return the signed sum of `values` over each orbit."""
        if self._has_signs:
            values = values * self._signs
        return np.bincount(self._orbits, values)

    def broadcast_orbit_values(self, orbit_values: np.ndarray) -> np.ndarray:
        """Return the signed value of each entry's orbit. This is the transpose of `sum_orbits`."""
        values = orbit_values.take(self._orbits)
        if self._has_signs:
            return values * self._signs
        return values


def stack_indices_and_signs(maps: Sequence[SignedMap]) -> ArrayPair:
    """Return the indices and the signs of `maps`, each of shape `(n_maps, n_features)`."""
    indices = np.array([signed_map.indices for signed_map in maps])
    signs = np.array([signed_map.signs for signed_map in maps])
    return indices, signs


def convert_to_unsigned(indices: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """Return signed permutations of n entries as permutations of 2n points.

    Point `k` is entry `k`, and point `n + k` is its negative. `indices` and `signs` have shape
    `(n_maps, n)`, and the result has shape `(n_maps, 2 * n)`.
    """
    size = indices.shape[1]
    positive_images = np.where(signs < 0, indices + size, indices)
    negative_images = (positive_images + size) % (2 * size)
    return np.hstack([positive_images, negative_images])
