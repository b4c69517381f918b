"""Average over a group's orbits: expand samples, split shots, reduce outputs and draw pairs.

`twirl`, the estimators and the output penalty all build on these steps.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pennylane as qp

from .._core.arrays import split_range
from .._core.types import Tensor
from .._core.validation import check_memory_limit
from .action import GroupAction
from .resizing import apply_resize_first

MAX_CHUNK_ENTRIES = 2**21
"""The maximum number of raw sample entries that are transformed at once."""

DEFAULT_PAIR_COUNT = 64
"""The default number of pairs (sample, element) in one value of the output penalty."""

_MAX_ENCODED_ENTRIES = 2**22  # Applies to the cache of all orbits, and to each chunk.

type PreprocessFunction = Callable[[np.ndarray], np.ndarray]
"""Maps raw samples to the features that a circuit receives."""


def expand_orbits(
    group: GroupAction,
    prepare: PreprocessFunction,
    X: np.ndarray,
    sample_indices: np.ndarray,
    elements: np.ndarray,
) -> np.ndarray:
    """Return the features of some raw samples, each transformed by its own element.

    Args:
        group: The group.
        prepare: The preprocessing function.
        X: Raw samples. Only a chunk of them is copied at a time.
        sample_indices: Indices into `X`.
        elements: An element index for each of `sample_indices`.
    """
    feature_chunks = []
    for chunk in split_samples(X, len(sample_indices)):
        samples = X[sample_indices[chunk]]
        if group.on_features:
            features = group.apply_elements(prepare(samples), elements[chunk])
        else:
            features = prepare(group.apply_elements(samples, elements[chunk]))
        feature_chunks.append(features)
    return np.concatenate(feature_chunks)


def split_samples(X: np.ndarray, sample_count: int) -> list[slice]:
    """Split `sample_count` samples like those of `X` into chunks of bounded memory."""
    sample_size = math.prod(X.shape[1:])
    return split_range(sample_count, MAX_CHUNK_ENTRIES // sample_size)


class OrbitChunk(NamedTuple):
    """Encoded members of the orbits of some samples."""

    inputs: np.ndarray
    sample_indices: np.ndarray  # The sample that each input belongs to.
    coefficients: np.ndarray  # Each input's character, divided by the number of elements.

    def reduce_outputs(self, outputs: np.ndarray, sample_count: int, power: int = 1) -> np.ndarray:
        """Sum the outputs of each sample's inputs, times their coefficients.

        Args:
            outputs: Shape `(n_inputs, n_outputs)`.
            sample_count: The number of samples in the result.
            power: The power of the coefficients, which is 2 for variances.
        """
        factors = self.coefficients**power
        sums = [
            np.bincount(self.sample_indices, weights=column * factors, minlength=sample_count)
            for column in outputs.T
        ]
        return np.column_stack(sums)


class Orbits:
    """Raw samples, each with the elements that a model averages over.

    A member of an orbit is one sample, transformed by one group element.

    Args:
        group: The group.
        prepare: The preprocessing function.
        X: The raw samples.
        encode: Maps prepared features to the inputs of a model.
        element_count: How many elements each sample is averaged over, starting at the identity.
        cache: Whether to encode all orbits at once, if they are small.

    Attributes:
        elements: The element indices, with shape `(1, element_count)` if all samples share them,
            or else `(n_samples, element_count)`.
    """

    def __init__(
        self,
        group: GroupAction,
        prepare: PreprocessFunction,
        X: np.ndarray,
        encode: Callable[[np.ndarray], Any],
        *,
        element_count: int,
        cache: bool,
    ) -> None:
        self.group = group
        self.elements = np.arange(element_count)[None]
        self._encode = encode
        self._action, self._prepare, self._X = apply_resize_first(group, prepare, X)
        self._sample_indices = np.arange(len(X))
        self._cached_inputs: np.ndarray | None = None

        is_cast_only = getattr(prepare, "dtype", None) is not None
        if is_cast_only:  # A cast cannot fail, so one sample is enough to get the size.
            features = self._prepare(self._X[:1])
        else:  # Preprocess all samples, so that an error reports a sample's index in `X`.
            features = self._prepare(self._X)
        self._input_size = max(features[0].size, self.encode_first_sample().size)
        member_count = len(X) * len(group)
        if cache and member_count * self._input_size <= _MAX_ENCODED_ENTRIES:
            sample_indices, elements = np.divmod(np.arange(member_count), len(group))
            self._cached_inputs = self.encode_members(sample_indices, elements)

    def __len__(self) -> int:
        return len(self._sample_indices)

    def __getitem__(self, index: slice | np.ndarray) -> Orbits:
        subset = copy(self)
        subset._sample_indices = self._sample_indices[index]
        return subset

    def draw_elements(self, element_count: int, seed: list[int]) -> Orbits:
        """Return the same samples, each with `element_count` random elements drawn from `seed`."""
        if len(self.group) <= element_count:
            return self
        rng = np.random.default_rng(seed)
        orbits = copy(self)
        orbits.elements = self.group.sample_elements(len(self), element_count, rng)
        return orbits

    def encode_members(self, sample_indices: np.ndarray, elements: np.ndarray) -> np.ndarray:
        """Return the inputs of the samples at `sample_indices`, each under one of `elements`."""
        raw_indices = self._sample_indices[sample_indices]
        if self._cached_inputs is not None:
            return self._cached_inputs[raw_indices * len(self.group) + elements]
        features = expand_orbits(self._action, self._prepare, self._X, raw_indices, elements)
        return np.asarray(self._encode(features)[:])

    def encode_first_sample(self) -> np.ndarray:
        """Return the input of the first sample under the identity, as a batch of one."""
        return self.encode_members(sample_indices=np.zeros(1, int), elements=np.zeros(1, int))

    def iterate_chunks(self, columns: slice) -> Iterator[OrbitChunk]:
        """Yield the members in the `columns` of `elements`, in chunks of bounded memory."""
        member_count = len(self) * self.elements[:, columns].shape[1]
        chunk_size = _MAX_ENCODED_ENTRIES // self._input_size
        for chunk in split_range(member_count, chunk_size):
            yield self._encode_chunk(columns, np.arange(chunk.start, chunk.stop))

    def encode_columns(self, columns: slice) -> OrbitChunk:
        """Return all members in the `columns` of `elements`, as one chunk."""
        required_bytes = 32 * len(self) * self.elements.shape[1] * self._input_size
        check_memory_limit(required_bytes, "A twirled step", "Lower `batch_size`.")
        member_count = len(self) * self.elements[:, columns].shape[1]
        return self._encode_chunk(columns, np.arange(member_count))

    def _encode_chunk(self, columns: slice, member_indices: np.ndarray) -> OrbitChunk:
        element_table = self.elements[:, columns]
        sample_indices, column_indices = np.divmod(member_indices, element_table.shape[1])
        row_indices = sample_indices % len(element_table)  # All samples may share one row.
        elements = element_table[row_indices, column_indices]
        coefficients = compute_coefficients(self.group, elements, self.elements.shape[1])
        inputs = self.encode_members(sample_indices, elements)
        return OrbitChunk(inputs, sample_indices, coefficients)


def compute_coefficients(
    group: GroupAction, elements: slice | np.ndarray, element_count: int
) -> np.ndarray:
    """Return the coefficient of each element's output in an average.

    Args:
        group: The group, whose characters give the signs.
        elements: The element indices.
        element_count: The number of elements in the whole average.
    """
    return group.characters[elements] / element_count


def reduce_concatenated_output(
    output: Tensor, coefficients: np.ndarray, axis: int | None
) -> Tensor:
    """Sum an output over the elements of one call, in the output's own framework.

    Args:
        output: The output of a call on several transformed copies of the data.
        coefficients: The coefficient of each copy.
        axis: The axis along which the copies are concatenated, or None if `output` is their mean.
    """
    if len(coefficients) == 1 or axis is None:
        return output * float(coefficients.sum())
    shape = tuple(output.shape)
    split_shape = *shape[:axis], len(coefficients), -1, *shape[axis + 1 :]
    float_output = output * 1.0
    output_per_element = qp.math.reshape(float_output, split_shape)
    factors = qp.math.convert_like(coefficients, output_per_element)
    factors = qp.math.cast_like(factors, output_per_element)
    return qp.math.tensordot(factors, output_per_element, axes=[[0], [axis]])


def split_elements(element_count: int, chunk_size: int, shot_counts: Iterable[int]) -> list[slice]:
    """Split the elements into chunks, within each of which all elements get the same shots.

    Args:
        element_count: The number of elements.
        chunk_size: The maximum number of elements in one chunk.
        shot_counts: The total shot counts that the elements share. The remainder of each goes to
            the first elements, one shot per element.
    """
    boundaries = {*range(0, element_count, chunk_size), element_count}
    boundaries.update(shots % element_count for shots in shot_counts)
    return [slice(start, stop) for start, stop in pairwise(sorted(boundaries))]


def count_element_shots(shots: int, element_count: int, chunk: slice, minimum: int = 1) -> int:
    """Return the shots of each element in a chunk.

    Args:
        shots: The total that the elements share.
        element_count: The number of elements.
        chunk: A chunk from `split_elements`. A slice that spans two chunks gets the lower count.
        minimum: The minimum number of shots per element.
    """
    quotient, remainder = divmod(shots, element_count)
    if quotient < minimum:
        raise ValueError(
            f"`shots` is {shots}, but a twirl splits them among {element_count:,} elements, each "
            f"of which needs {minimum}. Pass `shots` of at least {minimum * element_count:,}, or "
            "use a smaller group."
        )
    if chunk.stop <= remainder:
        return quotient + 1
    return quotient


def share_shots(qnode: qp.QNode, element_count: int, chunk: slice) -> qp.QNode:
    """Return a QNode with one group element's share of the shots.

    Args:
        qnode: The QNode. If it has no shots, it is returned unchanged.
        element_count: The number of elements that share its shots.
        chunk: The elements that the result evaluates.
    """
    if not qnode.shots:
        return qnode
    shot_counts = [count_element_shots(shots, element_count, chunk) for shots in qnode.shots]
    return qp.set_shots(qnode, shot_counts)


class OrbitPairs(NamedTuple):
    """Pairs of a sample x and an element g, on which the output penalty is estimated."""

    sample_indices: np.ndarray
    elements: np.ndarray
    characters: np.ndarray  # chi(g) of each pair.
    weight: float  # The factor that makes the sum over the pairs an unbiased mean.


def draw_pairs(
    sample_count: int, group: GroupAction, pair_count: int, rng: np.random.Generator
) -> OrbitPairs:
    """Draw the pairs of one value of the output penalty.

    The identity adds 0 to the mean over the group, so it is never drawn.

    Args:
        sample_count: The number of samples to draw from.
        group: The group to draw from.
        pair_count: The number of pairs. If at most this many exist, each is used exactly once.
        rng: The random number generator.
    """
    non_identity_count = max(1, len(group) - 1)
    total_pair_count = sample_count * non_identity_count
    if total_pair_count <= pair_count:
        pair_indices = np.arange(total_pair_count)
    else:
        pair_indices = rng.integers(total_pair_count, size=pair_count)
    sample_indices, offsets = np.divmod(pair_indices, non_identity_count)
    elements = (offsets + 1) % len(group)  # The trivial group has only the identity, at index 0.
    weight = (1 - 1 / len(group)) / len(pair_indices)
    return OrbitPairs(sample_indices, elements, group.characters[elements], weight)


def compute_pair_residuals(outputs: Tensor, characters: Tensor) -> Tensor:
    """Return d(g x) - chi(g) d(x), with shape `(n_pairs, n_outputs)`, in the outputs' framework.

    Args:
        outputs: d(x) of all pairs, followed by d(g x) of all pairs.
        characters: chi(g) of each pair.
    """
    outputs = outputs.reshape((2, len(characters), -1))
    signs = characters[:, None]
    if type(outputs) is not np.ndarray:
        signs = qp.math.convert_like(signs, outputs)
    return outputs[1] - signs * outputs[0]
