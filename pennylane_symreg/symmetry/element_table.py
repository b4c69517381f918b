"""Tabulate the elements of the group that some signed maps generate."""

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from ..errors import TooLargeError
from .closure import (
    CONTRADICTION_MESSAGE,
    DOUBLE_TOLERANCE,
    MAX_ORDER,
    Elements,
    NotFiniteError,
    compute_element_limit,
    enumerate_elements,
)
from .signed_map import SignedMap, convert_to_unsigned
from .stabilizer_chain import are_group_members

MAX_SMALL_SIZE = 1024
"""The feature count up to which several tables are cached, and membership is tested exactly."""

_MAX_FEATURES_TO_PROVE = 32
_N_RANDOM_ELEMENTS = 1024
_MIN_SLOTS = 10
_WARMUP_STEPS_PER_SLOT = 20
_INTEGER_TOLERANCE = 1e-12  # Images without offsets are exact, and may differ in two entries only.


class ElementTable(NamedTuple):
    """The elements of a group of signed maps, with the identity first."""

    maps: SignedMap  # One element in each row.
    characters: np.ndarray  # -1 for each element that flips the label, and otherwise 1.
    is_complete: bool  # If false, the elements are a seeded random sample of the group.


def tabulate_elements(
    generators: Sequence[SignedMap], flips: Sequence[bool], n_features: int, *, are_angles: bool
) -> ElementTable:
    """Return all elements of a group, or a random sample if they exceed the element limit.

    Args:
        generators: The maps that generate the group.
        flips: Whether each generator flips the label.
        n_features: The size of one sample.
        are_angles: Whether offsets that differ by 2 pi are equal.
    """
    # Arrays are not hashable, so the caches take the generators as bytes.
    serialized = np.array([np.array(generator, float) for generator in generators]).tobytes()
    if n_features <= MAX_SMALL_SIZE:
        return _tabulate_small(serialized, tuple(flips), n_features, are_angles=are_angles)
    return _tabulate_large(serialized, tuple(flips), n_features, are_angles=are_angles)


def _tabulate_serialized(
    serialized: bytes, flips: tuple[bool, ...], n_features: int, *, are_angles: bool
) -> ElementTable:
    arrays = np.frombuffer(serialized).reshape(len(flips), 3, n_features)
    maps = [SignedMap(indices.astype(int), signs, offsets) for indices, signs, offsets in arrays]
    return _TableBuilder(maps, flips, n_features, are_angles=are_angles).build_table()


_tabulate_small = lru_cache(maxsize=8)(_tabulate_serialized)
_tabulate_large = lru_cache(maxsize=1)(_tabulate_serialized)


class _TableBuilder:
    """Builds an `ElementTable`, and identifies each element by its image of two probe samples.

    The probes are the origin and `(1, 2, ..., n_features)`, as `SignedMap.from_images` expects.
    """

    def __init__(
        self,
        generators: Sequence[SignedMap],
        flips: Sequence[bool],
        n_features: int,
        *,
        are_angles: bool,
    ) -> None:
        self._generators = generators
        self._flips = flips
        self._n_features = n_features
        self._are_angles = are_angles
        self._has_offsets = any(generator.offsets.any() for generator in generators)
        self._is_permutation = all(generator.is_permutation for generator in generators)
        self._probes = np.array([np.zeros(n_features), np.arange(1, n_features + 1)], np.int32)

    def build_table(self) -> ElementTable:
        limit = compute_element_limit([self._n_features])
        elements = self._enumerate_elements(limit)
        if elements.is_complete:
            return self._tabulate_all(elements)
        if self._has_offsets and not self._are_angles:
            raise NotFiniteError.from_limit(limit)
        if any(self._flips):
            _validate_flips(self._generators, self._flips)
        return self._tabulate_random(min(_N_RANDOM_ELEMENTS, limit))

    def _enumerate_elements(self, limit: int) -> Elements:
        tolerance = _INTEGER_TOLERANCE
        if self._has_offsets:
            tolerance = DOUBLE_TOLERANCE
        probes = self._probes
        if not (self._has_offsets or self._are_angles):
            probes = probes[1:]  # The origin is fixed, so its images would only double the memory.
        steps = [partial(self._apply_map, generator) for generator in self._generators]
        return enumerate_elements(steps, self._flips, probes, limit, tolerance)

    def _tabulate_all(self, elements: Elements) -> ElementTable:
        table = self._create_table(len(elements.words))
        for index, (parent_index, generator_index) in enumerate(elements.words[1:], start=1):
            parent_image = table.get_row(parent_index).transform_flat(self._probes)
            image = self._apply_map(self._generators[generator_index], parent_image)
            self._store_element(table, index, image)
        return ElementTable(table, np.array(elements.characters, float), is_complete=True)

    def _tabulate_random(self, n_elements: int) -> ElementTable:
        """Sample by product replacement: each slot in turn is multiplied by a random other slot."""
        table = self._create_table(n_elements)
        characters = [1]
        slots = [
            (self._apply_map(generator, self._probes), (-1) ** flip)
            for generator, flip in zip(self._generators, self._flips, strict=True)
        ]
        slots *= math.ceil(_MIN_SLOTS / len(slots))
        n_warmup_steps = _WARMUP_STEPS_PER_SLOT * len(slots)
        rng = np.random.default_rng(0)
        slot_offsets = rng.integers(1, len(slots), n_warmup_steps + n_elements - 1).tolist()
        for step, slot_offset in enumerate(slot_offsets):
            slot_index = step % len(slots)
            image, character = slots[slot_index]
            other_image, other_character = slots[(step + slot_offset) % len(slots)]
            image = self._apply_map(SignedMap.from_images(*other_image), image)
            character *= other_character
            slots[slot_index] = (image, character)
            if step >= n_warmup_steps:
                self._store_element(table, len(characters), image)
                characters.append(character)
        return ElementTable(table, np.array(characters, float), is_complete=False)

    def _apply_map(self, signed_map: SignedMap, images: np.ndarray) -> np.ndarray:
        if self._is_permutation:
            return images.take(signed_map.indices, axis=-1)
        transformed = signed_map.transform_flat(images)
        if self._are_angles:
            offsets = transformed[..., :1, :]  # The image of the origin.
            transformed -= 2 * np.pi * (np.rint(offsets / np.pi) // 2)
        return transformed

    def _create_table(self, n_elements: int) -> SignedMap:
        """Allocate a table with the identity in row 0. Constant signs and offsets are broadcast."""
        shape = (n_elements, self._n_features)
        index_dtype: type[np.integer] = np.int32
        if self._n_features <= 2**15:
            index_dtype = np.int16
        signs = np.broadcast_to(np.int8(1), shape)
        if not self._is_permutation:
            signs = signs.copy()
        n_offset_columns = 1
        if self._has_offsets:
            n_offset_columns = self._n_features
        offsets = np.zeros((n_elements, n_offset_columns))
        table = SignedMap(np.empty(shape, index_dtype), signs, offsets)
        self._store_element(table, 0, self._probes)
        return table

    def _store_element(self, table: SignedMap, index: int, image: np.ndarray) -> None:
        element = SignedMap.from_images(*image)
        table.indices[index] = element.indices
        if not self._is_permutation:
            table.signs[index] = element.signs
        if self._has_offsets:
            table.offsets[index] = element.offsets


def _validate_flips(generators: Sequence[SignedMap], flips: Sequence[bool]) -> None:
    """Prove, without listing the group of `generators`, that `flips` has no contradiction.

    A contradiction is an element that flips the label and changes no feature.
    """
    n_features = len(generators[0].indices)
    if n_features > _MAX_FEATURES_TO_PROVE:
        raise TooLargeError(
            f"`flips_label` cannot be checked on a group of more than {MAX_ORDER:,} elements and "
            f"{_MAX_FEATURES_TO_PROVE} features, and a sample has {n_features} features. Use a "
            "smaller group."
        )
    # The label is one more feature, which a flip negates.
    indices = []
    signs = []
    for generator, flip in zip(generators, flips, strict=True):
        indices.append([*generator.indices, n_features])
        signs.append([*generator.signs, (-1) ** flip])
    # The last map is the contradiction.
    indices.append(list(range(n_features + 1)))
    signs.append([1] * n_features + [-1])
    permutations = convert_to_unsigned(np.array(indices), np.array(signs)).tolist()
    if are_group_members(permutations[-1:], generators=permutations[:-1]):
        raise ValueError(CONTRADICTION_MESSAGE)
