"""The named groups: their generators, and the axes of a sample that they act on."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from .._core.samples import find_spatial_axes
from .signed_map import SignedMap

GROUP_NAMES = (
    "mirror",
    "flips",
    "rotations",
    "shifts",
    "reversal",
    "permutations",
    "row_permutations",
    "node_permutations",
)

_NAMES_WITH_FIXED_AXES = ("row_permutations", "node_permutations")
_MAX_COORDINATES = 4
_MAX_CHANNELS = 7


class NamedGroup(NamedTuple):
    """One or more of `GROUP_NAMES`, joined by `+`, with `axes` and `shape` of `FeatureGroup`."""

    name: str
    axes: int | Sequence[int] | None = None
    shape: Sequence[int] | None = None

    def build_maps(self, sample_shape: tuple[int, ...]) -> list[SignedMap]:
        """Return the generators. Without `axes`, they act on all axes but the colour channels."""
        shape = self._resolve_shape(sample_shape)
        indices = np.arange(math.prod(shape)).reshape(shape)
        padding_indices = np.arange(indices.size, math.prod(sample_shape))
        images = []
        for name in _split_names(self.name):
            axes = self._resolve_axes(name, shape)
            images += _apply_generators(name, indices, axes)
        return [
            SignedMap.from_permutation(np.r_[image.ravel(), padding_indices]) for image in images
        ]

    def describe_ambiguity(self, sample_shape: tuple[int, ...]) -> str | None:
        """Return an error message if the axes are ambiguous on `sample_shape`, or else None."""
        if self.axes is not None:
            return None
        shape = self._resolve_shape(sample_shape)
        axes = find_spatial_axes(shape)
        for name in _split_names(self.name):
            if name in _NAMES_WITH_FIXED_AXES or not axes:
                continue
            prefix = f"The group {name!r} is ambiguous on samples of shape {shape}."
            if name == "permutations" and sum(length > 1 for length in shape) > 1:
                return (
                    f"{prefix} To reorder the first axis, as for a set of points, pass "
                    "'row_permutations'. To reorder rows and columns together, as for a graph, "
                    "pass 'node_permutations'. To reorder all entries or pixels, pass "
                    f"`FeatureGroup('permutations', axes={axes})`."
                )
            if name == "mirror" and shape[1:] in [(), (1,)]:
                return (
                    f"{prefix} To reverse the order of the features, pass 'reversal'. To mirror a "
                    "flattened image, pass `FeatureGroup('mirror', shape=(height, width))`, or "
                    "reshape the samples to (n_images, height, width)."
                )
            if self.shape is None and _may_be_sequence(shape):
                return (
                    f"{prefix} For an image, pass `FeatureGroup({name!r}, axes=(0, 1))`. For a "
                    "sequence of points or a series with channels, pass the axis to act on, as in "
                    f"`FeatureGroup({name!r}, axes={np.argmax(shape)})`."
                )
        return None

    def _resolve_shape(self, sample_shape: tuple[int, ...]) -> tuple[int, ...]:
        if self.shape is None:
            return sample_shape
        shape = tuple(self.shape)
        fits_flat_sample = len(sample_shape) == 1 and math.prod(shape) <= sample_shape[0]
        if shape != sample_shape and not fits_flat_sample:
            raise ValueError(
                f"`shape` is {shape}, but a sample has shape {sample_shape}. Pass flat rows of at "
                f"least {math.prod(shape)} features, or omit `shape`."
            )
        return shape

    def _resolve_axes(self, name: str, shape: tuple[int, ...]) -> tuple[int, ...]:
        if name in _NAMES_WITH_FIXED_AXES:
            if self.axes is not None:
                raise ValueError(
                    f"`axes` is {self.axes}, but the group {name!r} has fixed axes. Omit `axes`."
                )
            axes = (0, 1)[: len(shape)]
        elif self.axes is None:
            axes = find_spatial_axes(shape)
        else:
            axes = normalize_axis_tuple(self.axes, len(shape), "axes")
        if not axes or (name in ("flips", "rotations") and len(axes) != 2):
            raise ValueError(
                f"The group {name!r} does not fit samples of shape {shape}. Pass images as "
                "(n_images, height, width), with any 1, 3 or 4 channels first or last. For "
                f"flattened images, pass `FeatureGroup({name!r}, shape=(height, width))`, and for "
                f"another layout `FeatureGroup({name!r}, axes=...)` with the two image axes."
            )
        return axes


def _split_names(names: str) -> list[str]:
    """Split `names` at each `+`."""
    return [name.strip() for name in names.split("+")]


def is_group_name(value: object) -> bool:
    """Return whether `value` is one or more of `GROUP_NAMES`, joined by `+`."""
    return isinstance(value, str) and all(name in GROUP_NAMES for name in _split_names(value))


def list_candidate_names(shape: tuple[int, ...]) -> list[str]:
    """Return the named groups that discovery tests on `shape`, each after its subgroups."""
    side_lengths = [shape[axis] for axis in find_spatial_axes(shape)]
    if max(side_lengths, default=0) < 2:
        return []
    if len(side_lengths) == 1:
        return ["reversal", "shifts", "shifts+reversal", "permutations"]
    point_groups = ["mirror", "reversal", "flips"]
    if side_lengths[0] == side_lengths[1]:
        point_groups += ["rotations", "rotations+mirror"]
    space_groups = [f"shifts+{name}" for name in point_groups]
    return [*point_groups, "shifts", *space_groups]


def _may_be_sequence(shape: tuple[int, ...]) -> bool:
    """Return whether one of two axes is short enough to hold coordinates or channels."""
    if len(shape) != 2 or min(shape) == 1:
        return False
    if shape[1] <= _MAX_COORDINATES and shape[1] < shape[0]:
        return True
    return min(shape) <= _MAX_CHANNELS and max(shape) >= 2 * min(shape)


def _apply_generators(name: str, indices: np.ndarray, axes: tuple[int, ...]) -> list[np.ndarray]:
    """Return the image of `indices` under each generator of a named group.

    Args:
        name: The name of one group.
        indices: The flat index of each feature, in the shape of a sample.
        axes: The axes that the group acts on.
    """
    is_square = len(axes) == 2 and indices.shape[axes[0]] == indices.shape[axes[1]]
    match name:
        case "mirror":
            return [np.flip(indices, axes[-1])]
        case "flips":
            return [np.flip(indices, axis) for axis in axes]
        case "reversal":
            return [np.flip(indices, axes)]
        case "shifts":
            return [np.roll(indices, 1, axis) for axis in axes]
        case "rotations":
            if not is_square:
                raise ValueError(
                    f"A rotation by 90 degrees changes the shape {indices.shape} of a sample. Crop "
                    "or pad the images to squares, or use 'flips'."
                )
            return [np.rot90(indices, axes=(axes[0], axes[1]))]
        case "row_permutations":
            return [indices[order] for order in _list_swap_and_cycle(len(indices))]
        case "node_permutations":
            if not is_square:
                raise ValueError(
                    f"'node_permutations' needs square matrices, but a sample has shape "
                    f"{indices.shape}. For one row of features per node, use 'row_permutations'."
                )
            return [indices[order][:, order] for order in _list_swap_and_cycle(len(indices))]
    return _permute_jointly(indices, axes)


def _permute_jointly(indices: np.ndarray, axes: tuple[int, ...]) -> list[np.ndarray]:
    """Return `indices` after a swap and after a cycle of its pixels, which `axes` index."""
    leading_axes = range(len(axes))
    transposed = np.moveaxis(indices, axes, leading_axes)
    pixels = transposed.reshape(-1, *transposed.shape[len(axes) :])
    images = []
    for order in _list_swap_and_cycle(len(pixels)):
        image = pixels[order].reshape(transposed.shape)
        images.append(np.moveaxis(image, leading_axes, axes))
    return images


def _list_swap_and_cycle(length: int) -> list[np.ndarray]:
    """Return two permutations that generate all permutations of `range(length)`."""
    identity = np.arange(length)
    swap = np.r_[identity[1::-1], identity[2:]]
    cycle = np.roll(identity, 1)
    return [swap, cycle]
