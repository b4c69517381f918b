"""Enumerate the group that some maps generate, from the images of a few samples."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

MAX_ORDER = 8192
"""The largest number of listed elements. A larger group is represented by random elements."""

DOUBLE_TOLERANCE = 1e-9
"""The relative distance below which two images count as equal."""

CONTRADICTION_MESSAGE = (
    "`flips_label` contradicts the maps: some combination of them leaves every sample unchanged, "
    "but flips the label. A map that flips the label must have an even order, and equal maps must "
    "have equal `flips_label` entries."
)

_SINGLE_TOLERANCE = 1e-5  # The same distance in single precision, after many steps.
_SINGLE_ROUNDING = 3e-7  # The same after one rounding.
_MAX_PROJECTION = 1e6  # Past this, the images are taken to diverge.
_MAX_TABLE_ENTRIES = 2**24  # Elements times features.
_MAX_FUNCTION_ELEMENTS = 1024
# Limits on the samples that distinguish elements, besides the first that each map changes.
_MAX_PROBE_SAMPLES = 40
_MAX_PROBE_ENTRIES = 2**15

type SampleMap = Callable[[np.ndarray], np.ndarray]
"""Transforms one sample."""

type Step = Callable[[np.ndarray], np.ndarray]
"""Applies one generator to a stack of images, of shape `(n_images, n_samples, ...)`."""

type Word = tuple[int, int]
"""An element, as the index of a parent element and the index of the generator that follows it."""


class NotFiniteError(ValueError):
    """The maps generate no finite group within the element limit."""

    @classmethod
    def from_limit(cls, limit: int) -> NotFiniteError:
        """Return the error for maps that generate more than `limit` elements."""
        return cls(
            f"The maps generate no finite group, or one of more than {limit:,} elements. Each map, "
            "and each combination of them, must restore the sample after a finite number of "
            "repetitions."
        )


class Elements(NamedTuple):
    """The elements of a group in breadth-first order, with the identity first."""

    words: list[Word]
    characters: list[int]  # -1 for each element that flips the label, and otherwise 1.
    is_complete: bool


def compute_element_limit(sample_shape: Sequence[int]) -> int:
    """Return the largest number of elements that is listed for samples of `sample_shape`."""
    return max(16, min(MAX_ORDER, _MAX_TABLE_ENTRIES // math.prod(sample_shape)))


def enumerate_elements(
    steps: Sequence[Step], flips: Sequence[bool], probes: np.ndarray, limit: int, tolerance: float
) -> Elements:
    """List the elements of a group breadth first.

    Two elements count as equal if two random projections of their images are equal.

    Args:
        steps: The generators.
        flips: Whether each generator flips the label.
        probes: The samples whose images identify an element.
        limit: The element count past which the result is incomplete.
        tolerance: The largest difference of equal projections, relative to the norm of `probes`.

    Raises:
        NotFiniteError: If the images diverge, or a generator is not invertible.
        ValueError: If `flips` gives one element two different characters.
    """
    probe_norm = np.linalg.norm(probes)
    directions = np.random.default_rng(0).normal(size=(2, probes.size, 2))
    if probe_norm != 0:
        directions /= probe_norm
    # The second projection and the index of each element, by the floor of its first projection.
    buckets: dict[int, list[tuple[float, int]]] = {}
    elements = Elements([], [], is_complete=True)
    targets_by_generator = [set[int]() for _ in steps]

    def project_images(images: np.ndarray) -> list[list[float]]:
        """Return two projections of each image, in units of the tolerance."""
        flat_images = images.reshape(len(images), -1)
        projections = flat_images.real @ directions[0]
        if np.iscomplexobj(flat_images):
            projections += flat_images.imag @ directions[1]
        if not (abs(projections) < _MAX_PROJECTION).all():
            raise NotFiniteError.from_limit(limit)
        return (projections / tolerance).tolist()

    def find_or_add_element(projections: list[float], word: Word, character: int) -> int:
        first_projection, second_projection = projections
        bucket = math.floor(first_projection)
        for offset in (0, 1, -1):
            for other_projection, index in buckets.get(bucket + offset, ()):
                if abs(other_projection - second_projection) < 1:
                    return index
        index = len(elements.words)
        buckets.setdefault(bucket, []).append((second_projection, index))
        elements.words.append(word)
        elements.characters.append(character)
        return index

    identity_index = find_or_add_element(project_images(probes[None])[0], (0, 0), 1)
    frontier = {identity_index: probes}
    while frontier:
        parent_indices = list(frontier)
        parent_images = np.array(list(frontier.values()))
        frontier = {}
        for generator_index, (step, flip) in enumerate(zip(steps, flips, strict=True)):
            images = step(parent_images)
            products = zip(parent_indices, images, project_images(images), strict=True)
            for parent_index, image, projections in products:
                character = elements.characters[parent_index] * (-1) ** flip
                next_index = len(elements.words)
                index = find_or_add_element(projections, (parent_index, generator_index), character)
                if index in targets_by_generator[generator_index]:
                    raise NotFiniteError(
                        "A map takes two samples to one, so it has no inverse and generates no "
                        "finite group. Pass invertible maps."
                    )
                if elements.characters[index] != character:
                    raise ValueError(CONTRADICTION_MESSAGE)
                targets_by_generator[generator_index].add(index)
                if index == next_index:
                    frontier[index] = image.copy()  # A view would retain all of `images`.
            if len(elements.words) > limit:
                return elements._replace(is_complete=False)
    return elements


def select_probe_samples(maps: Sequence[SampleMap], samples: np.ndarray) -> np.ndarray:
    """Return the first of `samples` that each of `maps` changes, then the leading samples.

    The result has at least double precision.
    """
    n_leading = int(np.clip(_MAX_PROBE_ENTRIES // samples[0].size, 2, _MAX_PROBE_SAMPLES))
    indices = [_find_changed_sample(sample_map, samples) for sample_map in maps]
    indices += range(min(n_leading, len(samples)))
    return samples[indices].astype(np.result_type(samples, np.float64))


def enumerate_function_group(
    maps: Sequence[SampleMap], flips: Sequence[bool], probes: np.ndarray
) -> Elements:
    """List all elements of the group that arbitrary functions generate.

    Real samples may be symmetric, so synthetic samples are added if the functions accept them.

    Args:
        maps: The generators.
        flips: Whether each generator flips the label.
        probes: The samples from `select_probe_samples`.

    Raises:
        NotFiniteError: If the group is infinite or exceeds the element limit.
    """
    limit = min(_MAX_FUNCTION_ELEMENTS, compute_element_limit(probes.shape[1:]))
    steps = [partial(transform_images, sample_map) for sample_map in maps]
    # One orbit refutes most infinite groups, at a fraction of the cost of all the samples.
    tolerance = _detect_tolerance(steps, probes[0], limit)
    generic_probes = np.concatenate([probes, _create_synthetic_samples(probes)])
    # The functions may raise any error for values unlike those of the data.
    with suppress(Exception), np.errstate(all="ignore"):
        generic_tolerance = max(tolerance, _detect_tolerance(steps, generic_probes[-1], limit))
        elements = enumerate_elements(steps, flips, generic_probes, limit, generic_tolerance)
        if elements.is_complete:
            return elements
    elements = enumerate_elements(steps, flips, probes, limit, tolerance)
    if not elements.is_complete:
        raise NotFiniteError.from_limit(limit)
    return elements


def transform_images(sample_map: SampleMap, images: np.ndarray) -> np.ndarray:
    """Apply `sample_map` to each sample of `images`, of shape `(n_images, n_samples, ...)`."""
    return np.array([[sample_map(sample) for sample in image] for image in images])


def _find_changed_sample(sample_map: SampleMap, samples: np.ndarray) -> int:
    """Return the index of the first of `samples` that `sample_map` changes, or 0."""
    for index, sample in enumerate(samples):
        transformed = sample_map(sample.astype(np.result_type(sample, np.float64)))
        if (transformed != sample).any():
            return index
    return 0


def _create_synthetic_samples(samples: np.ndarray) -> np.ndarray:
    """Return two copies of the first sample, with Gaussian noise at the scale of `samples`."""
    noise = np.random.default_rng(0).normal(size=(2, *samples.shape[1:]))
    std = samples.std()
    if std == 0:
        std = 1
    return samples[:1] + noise * std


def _detect_tolerance(steps: Sequence[Step], sample: np.ndarray, limit: int) -> float:
    """Return the tolerance at which the orbit of one sample closes.

    The dtype does not show the precision: a float32 matrix maps float64 to float64.

    Args:
        steps: The generators.
        sample: One sample.
        limit: The largest orbit size.

    Raises:
        NotFiniteError: If the orbit does not close, even in single precision.
    """
    flips = [False] * len(steps)
    probes = sample[None]
    # The tolerance is relative to the changed entries, so that it does not grow with the others.
    is_changed = [~np.isclose(step(probes[None])[0], probes, rtol=1e-6, atol=0) for step in steps]
    changed_norm = np.linalg.norm(probes[np.any(is_changed, axis=0)])
    single_tolerance = _SINGLE_ROUNDING
    if changed_norm != 0:
        scaled_tolerance = float(_SINGLE_TOLERANCE * changed_norm / np.linalg.norm(probes))
        single_tolerance = max(single_tolerance, scaled_tolerance)
    orbit = enumerate_elements(steps, flips, probes, limit, single_tolerance)
    if not orbit.is_complete:
        raise NotFiniteError.from_limit(limit)
    # Rounding errors make the orbit infinite, so a small limit suffices to detect them.
    double_limit = min(limit, 8 * len(orbit.words))
    with suppress(NotFiniteError):
        if enumerate_elements(steps, flips, probes, double_limit, DOUBLE_TOLERANCE).is_complete:
            return DOUBLE_TOLERANCE
    return single_tolerance
