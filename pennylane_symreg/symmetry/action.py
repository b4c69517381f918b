"""The action of a finite group on samples of one shape: its interface and two implementations."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pennylane as qp

from .._core.arrays import split_by_memory
from .._core.storage import storable
from .._core.tensors import detach_to_numpy, is_traced
from .._core.types import ArrayPair, Tensor
from ..errors import TooLargeError
from .closure import (
    SampleMap,
    Word,
    compute_element_limit,
    enumerate_function_group,
    select_probe_samples,
    transform_images,
)
from .element_table import MAX_SMALL_SIZE, ElementTable, tabulate_elements
from .signed_map import OrbitMean, SignedMap, convert_to_unsigned, stack_indices_and_signs
from .stabilizer_chain import are_group_members


class GroupAction(ABC):
    """The elements of a feature group, for samples of one shape.

    An element is an index into the list of elements, and element 0 is the identity.

    Attributes:
        name: A readable name.
        shape: The shape of one sample.
        maps: The generators, as functions of one sample.
        flips_label: Whether each generator swaps the two classes.
        characters: For each listed element, -1 if it swaps the classes, and otherwise 1.
        is_complete: Whether all elements are listed. If not, the list is a seeded random sample.
        on_features: Whether it acts after the preprocessing, as a discovered Pauli string does.
        are_angles: Whether it is a group only if features that differ by 2 pi are equal.
    """

    name: str
    shape: tuple[int, ...]
    maps: Sequence[Any]
    flips_label: list[bool]
    characters: np.ndarray
    is_complete = True
    on_features = False
    are_angles = False

    def __len__(self) -> int:
        return len(self.characters)

    @property
    def order(self) -> int | None:
        """The number of elements, or None if there are too many to list."""
        if self.is_complete:
            return len(self)
        return None

    @abstractmethod
    def apply_elements(self, samples: np.ndarray, elements: np.ndarray) -> np.ndarray:
        """Apply `elements[i]` to `samples[i]`, for each index `i`."""

    @abstractmethod
    def apply_element_to_tensor(self, samples: Tensor, element: int) -> Tensor:
        """Apply one `element` to `samples` of any framework, of shape `(n_samples, ...)`."""

    @abstractmethod
    def conjugate_by_permutation(self, order: np.ndarray) -> GroupAction | None:
        """Return the group that acts on `x.ravel()[order]` as this group acts on `x`.

        The result is None if that group is known to equal this one.
        """

    def sample_elements(self, n_samples: int, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw random elements for each sample.

        Args:
            n_samples: The number of samples.
            count: The number of elements per sample. A group of at most this size gives all its
                elements, in order.
            rng: The source of the draws.

        Returns:
            Elements of shape `(n_samples, min(count, len(self)))`.
        """
        if len(self) <= count:
            return np.tile(np.arange(len(self)), (n_samples, 1))
        return rng.integers(len(self), size=(n_samples, count))

    def check_shape(self, shape: tuple[int, ...]) -> None:
        """Raise `ValueError` unless the group acts on samples of `shape`."""
        if tuple(shape) != self.shape:
            raise ValueError(
                f"The group {self.name!r} acts on samples of shape {self.shape}, but these have "
                f"the shape {shape}. Reshape them, or create a group for that shape."
            )

    def check_is_complete(self) -> None:
        """Raise `TooLargeError` if the group is too large to list, and so to average over."""
        if not self.is_complete:
            raise TooLargeError(
                f"The group {self.name!r} has too many elements to average over: the limit is "
                f"{compute_element_limit(self.shape):,}. Use `enforce='outputs'` or a smaller "
                "group. A group of any size can be twirled if it permutes the amplitudes of a "
                "built-in circuit on up to 8 wires, on the built-in simulator."
            )

    def __repr__(self) -> str:
        if self.is_complete:
            size = f"{len(self):,}"
        else:
            size = f"more than {compute_element_limit(self.shape):,}"
        return f"<Group {self.name!r} of {size} elements, on samples of shape {self.shape}>"


@storable("SignedAction")
class SignedAction(GroupAction):
    """A group that permutes, negates and offsets features. It is plain data, so files store it.

    `GroupAction` describes the arguments. With `are_angles`, offsets are multiples of pi, and
    those that differ by 2 pi are equal.
    """

    def __init__(
        self,
        name: str,
        shape: Sequence[int],
        maps: Sequence[SignedMap],
        flips_label: Sequence[bool],
        on_features: bool = False,
        are_angles: bool = False,
    ) -> None:
        self.name = name
        self.shape = tuple(shape)
        self.maps: list[SignedMap] = list(maps)
        self.flips_label = list(flips_label)
        self.on_features = on_features
        self.are_angles = are_angles
        n_features = math.prod(shape)
        for index, generator in enumerate(maps):
            if not np.array_equal(np.sort(generator.indices), np.arange(n_features)):
                raise ValueError(
                    f"`maps[{index}]` must be a permutation of range({n_features}), got the "
                    f"indices {generator.indices}"
                )
        self.table, self.characters, self.is_complete = self._tabulate_elements()

    @cached_property
    def table(self) -> SignedMap:
        """The listed elements, one in each row. After `del`, it is rebuilt on demand."""
        return self._tabulate_elements().maps

    @cached_property
    def is_permutation(self) -> bool:
        """Whether no element negates or offsets a feature."""
        return all(generator.is_permutation for generator in self.maps)

    def apply_elements(self, samples: np.ndarray, elements: np.ndarray) -> np.ndarray:
        """Apply `elements[i]` to `samples[i]`. A permutation preserves the dtype."""
        flat_samples = samples.reshape(len(samples), -1)
        dtype = samples.dtype
        if not self.is_permutation:
            has_integer_offsets = not any((generator.offsets % 1).any() for generator in self.maps)
            dtype = np.result_type(samples, np.float64)
            if samples.dtype.kind in "biu" and has_integer_offsets:
                dtype = np.dtype(int)
        transformed = np.empty(flat_samples.shape, dtype)
        for chunk in split_by_memory(flat_samples):
            chunk_elements = elements[chunk]
            # Flat indices are several times as fast as `np.take_along_axis`.
            sample_starts = flat_samples.shape[1] * np.arange(len(chunk_elements))[:, None]
            values = flat_samples[chunk].take(self.table.indices[chunk_elements] + sample_starts)
            if not self.is_permutation:
                values = values.astype(dtype) * self.table.signs[chunk_elements]
                values += self.table.offsets[chunk_elements].astype(dtype)
            transformed[chunk] = values
        return _restore_booleans(transformed, samples).reshape(samples.shape)

    def apply_element_to_tensor(self, samples: Tensor, element: int) -> Tensor:
        """Apply one `element` to `samples` of any framework, differentiably."""
        if type(samples) is np.ndarray:
            return self.apply_elements(samples, np.full(len(samples), element))
        indices, signs, offsets = self.table.get_row(element)
        flat_samples = qp.math.reshape(samples, (samples.shape[0], -1))
        transformed = flat_samples[:, indices.astype(int)]
        if (signs < 0).any() or offsets.any():
            signs = _convert_like(signs, transformed)
            offsets = _convert_like(offsets, transformed)
            transformed = transformed * signs + offsets
        return qp.math.reshape(transformed, tuple(samples.shape))

    def conjugate_by_permutation(self, order: np.ndarray) -> GroupAction | None:
        """Return the same action on `x.ravel()[order]`, or None if that is this group."""
        inverse_order = np.argsort(order)
        conjugates = [
            SignedMap(order[indices[inverse_order]], signs[inverse_order], offsets[inverse_order])
            for indices, signs, offsets in self.maps
        ]
        if all(map(self.has_element, conjugates)):
            return None
        if not self.is_complete and len(order) <= MAX_SMALL_SIZE:
            indices, signs = stack_indices_and_signs([*self.maps, *conjugates])
            permutations = convert_to_unsigned(indices, signs).tolist()
            n_maps = len(self.maps)
            if are_group_members(permutations[n_maps:], generators=permutations[:n_maps]):
                return None
        return self._from_state(self._to_state() | {"maps": conjugates})

    def has_element(self, element: SignedMap) -> bool:
        """Return whether `element` is provably in the group.

        If the list of elements is incomplete, this recognises little more than the generators.
        """
        if self.name == "permutations" and self._has_full_cycle():
            return element.is_permutation
        candidates = list(self.maps)
        if self.is_complete:
            has_equal_indices = (self.table.indices == element.indices).all(axis=1)
            candidates += map(self.table.get_row, np.flatnonzero(has_equal_indices).tolist())
        for candidate in candidates:
            if not np.array_equal(candidate.indices, element.indices):
                continue
            offset_errors = candidate.offsets - element.offsets
            if self.are_angles:
                offset_errors = np.sin(offset_errors / 2)
            if np.array_equal(candidate.signs, element.signs) and np.allclose(offset_errors, 0):
                return True
        return False

    def symmetrize_moments(self, mean: np.ndarray, variance: np.ndarray) -> ArrayPair:
        """Return the `mean` and `variance` of each feature after augmentation by all elements."""
        indices, signs = stack_indices_and_signs(self.maps)
        fixed_point = self.table.offsets.mean(axis=0)
        symmetric_mean = fixed_point + OrbitMean(indices, signs)(mean - fixed_point)
        second_moments = variance + (mean - symmetric_mean) ** 2
        return symmetric_mean, OrbitMean(indices, abs(signs))(second_moments)

    def _tabulate_elements(self) -> ElementTable:
        n_features = math.prod(self.shape)
        return tabulate_elements(
            self.maps, self.flips_label, n_features, are_angles=self.are_angles
        )

    def _has_full_cycle(self) -> bool:
        """Return whether the last generator shifts all features, and not only some axes."""
        indices = self.maps[-1].indices
        return np.array_equal(indices, np.roll(np.arange(len(indices)), 1))

    def _to_state(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "shape": self.shape,
            "maps": self.maps,
            "flips_label": self.flips_label,
            "on_features": self.on_features,
            "are_angles": self.are_angles,
        }

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        return cls(**state)


@storable("ComposedAction")
class ComposedAction(GroupAction):
    """A group of arbitrary functions, whose elements are compositions of the generators.

    The functions are code, so a file stores only their results on a few samples.

    Args:
        name: A readable name.
        flips_label: Whether each generator swaps the two classes.
        words: Each element, as a parent element followed by a generator.
        examples: A few samples, then their images under each generator. The shape is
            `(1 + n_generators, n_samples, ...)`.
        sample_dtype: The dtype of the data if a function accepts no floats, and otherwise None.
    """

    sample_dtype: str | None = None

    def __init__(
        self,
        name: str,
        flips_label: list[bool],
        words: list[Word],
        examples: np.ndarray,
        sample_dtype: str | None = None,
    ) -> None:
        self.name = name
        self.shape = examples.shape[2:]
        self.maps = []
        self.flips_label = flips_label
        self.sample_dtype = sample_dtype
        self._words = words
        self._examples = examples
        # The indices of the generators that each element applies, in order.
        self._paths: list[list[int]] = [[]]
        for parent_index, generator_index in words[1:]:
            self._paths.append([*self._paths[parent_index], generator_index])
        flip_counts = [sum(flips_label[index] for index in path) for path in self._paths]
        self.characters = (-1.0) ** np.array(flip_counts)

    @classmethod
    def from_functions(
        cls, name: str, maps: Sequence[SampleMap], flips: list[bool], samples: np.ndarray
    ) -> ComposedAction:
        """Build the group that some functions generate, from their results on samples.

        Args:
            name: A readable name.
            maps: The generators.
            flips: Whether each generator swaps the two classes.
            samples: Data of shape `(n_samples, ...)`, whose images distinguish the elements.
        """
        probes = select_probe_samples(maps, samples)
        elements = enumerate_function_group(maps, flips, probes)
        examples = _compute_examples(maps, probes[: len(maps) + 2])
        action = cls(name, flips, elements.words, examples)
        action.maps = maps
        return action

    @property
    def samples(self) -> np.ndarray:
        """The few samples whose images identify the functions in a file."""
        return np.asarray(self._examples[0], self.sample_dtype)

    def restore_maps(self, group: GroupAction) -> None:
        """Restore the functions after loading, from a `group` that reproduces the examples."""
        examples = _compute_examples(group.maps, self._examples[0])
        if (
            examples.shape != self._examples.shape
            or not np.allclose(examples, self._examples)
            or group.flips_label != self.flips_label
        ):
            raise ValueError(
                "`symmetry` is not the group that this model was trained with. Pass the same maps "
                "and `flips_label`, in the same order."
            )
        self.maps = group.maps

    def apply_elements(self, samples: np.ndarray, elements: np.ndarray) -> np.ndarray:
        """Apply `elements[i]` to `samples[i]`, one generator at a time."""
        transformed = list(samples.astype(np.result_type(samples, float)))
        for index, element in enumerate(elements.tolist()):
            for generator_index in self._paths[element]:
                transformed[index] = self.maps[generator_index](transformed[index])
        if self.sample_dtype is None:
            return _restore_booleans(np.array(transformed), samples)
        return _cast_if_exact(np.array(transformed), samples.dtype)

    def apply_element_to_tensor(self, samples: Tensor, element: int) -> Tensor:
        """Apply one `element` to `samples` of any framework, which must not be traced."""
        if is_traced(samples):
            raise ValueError(
                f"The maps of {self.name!r} do more than reorder, negate and offset features, so "
                "they run on NumPy arrays, and cannot take traced samples. Detach the samples, and "
                "keep them outside `jax.jit`."
            )
        transformed = self.apply_elements(detach_to_numpy(samples), np.full(len(samples), element))
        return _convert_like(transformed, samples)

    def conjugate_by_permutation(self, order: np.ndarray) -> GroupAction | None:
        """Return the same action on `x.ravel()[order]`, or None if it has the same orbits."""
        permute = SignedMap.from_permutation(order).__call__
        unpermute = SignedMap.from_permutation(np.argsort(order)).__call__
        conjugates = [
            partial(_apply_in_sequence, (permute, generator, unpermute)) for generator in self.maps
        ]
        sample = self._examples[0, 0]
        orbit = self.apply_elements(np.array([sample] * len(self)), np.arange(len(self)))
        if all(_is_in_orbit(conjugate(sample), orbit) for conjugate in conjugates):
            return None
        samples = transform_images(unpermute, self._examples)[0]
        return self.from_functions(self.name, conjugates, self.flips_label, samples)

    def _to_state(self) -> dict[str, Any]:
        state = {"name": self.name, "flips_label": self.flips_label, "words": self._words}
        if self.sample_dtype is not None:
            state["sample_dtype"] = self.sample_dtype
        # Neither rounding errors nor the sign of a zero may change the fingerprint.
        return state | {"examples": self._examples.round(9) + 0.0}

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        return cls(**state)


def _compute_examples(maps: Sequence[SampleMap], samples: np.ndarray) -> np.ndarray:
    """Stack `samples` and their images under each of `maps`."""
    images = [[sample_map(sample) for sample in samples] for sample_map in maps]
    return np.array([samples, *images])


def _apply_in_sequence(maps: Sequence[SampleMap], sample: np.ndarray) -> np.ndarray:
    for sample_map in maps:
        sample = sample_map(sample)
    return sample


def _is_in_orbit(sample: np.ndarray, orbit: np.ndarray) -> bool:
    return any(np.allclose(sample, member) for member in orbit)


def _cast_if_exact(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    cast_values = values.astype(dtype)
    if np.array_equal(cast_values, values):
        return cast_values
    return values


def _restore_booleans(transformed: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """Make `transformed` Boolean if `samples` is: `~` and indexing treat integers differently."""
    if samples.dtype == bool:
        return _cast_if_exact(transformed, samples.dtype)
    return transformed


def _convert_like(values: np.ndarray, example: Tensor) -> Tensor:
    """Return `values` as a PyTorch tensor if `example` is one, in its dtype if that is inexact."""
    if not hasattr(example, "new_tensor"):
        return values
    if example.is_floating_point() or example.is_complex():
        return example.new_tensor(values)
    return example.double().new_tensor(values)
