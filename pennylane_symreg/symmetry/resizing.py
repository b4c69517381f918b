"""Resize images before a group transforms them, if the group commutes with the resizing."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .._core.types import ArrayPair
from .action import GroupAction, SignedAction
from .signed_map import SignedMap

_MIN_RESIZE_FACTOR = 4  # A smaller reduction in entries does not offset the second resize.
_N_PROBE_SAMPLES = 4

type _Prepare = Callable[[np.ndarray], np.ndarray]
type _Preprocessor = Any  # `training.preprocessing` defines this dataclass, in a higher layer.


class _ResizeSplit(NamedTuple):
    """A group and a preprocessing that both take the resized images."""

    group: GroupAction
    prepare: _Prepare


def apply_resize_first(
    group: GroupAction, prepare: _Prepare, X: np.ndarray
) -> tuple[GroupAction, _Prepare, np.ndarray]:
    """Return cheaper equivalents of the arguments, which give the same transformed features.

    Args:
        group: A group that acts on the raw samples.
        prepare: Maps raw samples to features.
        X: The raw samples.

    Returns:
        If `prepare` shrinks images and `group` commutes with that, the group, the preprocessing and
        the samples at the small size, with the same element indices. Otherwise, the arguments.
    """
    split = find_resize_split(group, prepare)
    if split is None:
        return group, prepare, X
    resized_images = build_resize(prepare)(X)
    return split.group, split.prepare, resized_images.reshape(len(X), *split.group.shape)


def build_resize(preprocessor: _Preprocessor) -> _Preprocessor:
    """Return the preprocessing from raw images to small, flattened square images."""
    # Area averaging composes, and a square has 90-degree rotations even if the final shape has not.
    side = math.lcm(*preprocessor.image_shape)
    return replace(preprocessor, image_shape=(side, side), centre=None, encoding=None)


def find_resize_split(group: GroupAction, prepare: _Prepare) -> _ResizeSplit | None:
    """Return `group` and `prepare` for the output of `build_resize`, or None if there are none."""
    if getattr(prepare, "image_shape", None) is None or not isinstance(group, SignedAction):
        return None
    if group.on_features or not group.is_complete:
        return None
    return _split_at_resize(group, prepare)


@lru_cache(maxsize=2)
def _split_at_resize(group: SignedAction, preprocessor: _Preprocessor) -> _ResizeSplit | None:
    resize = build_resize(preprocessor)
    resized_shape = resize.image_shape
    n_pixels = math.prod(resized_shape)
    if _MIN_RESIZE_FACTOR * n_pixels > math.prod(group.shape):
        return None
    permutations = find_feature_permutations(group, resize, group.shape)
    if permutations is None:
        return None
    index_table, sign_table = permutations
    if index_table.shape[1] != n_pixels:
        return None
    maps = [
        SignedMap(indices, signs, np.zeros(n_pixels))
        for indices, signs in zip(index_table, sign_table, strict=True)
    ]
    resized_group = SignedAction(group.name, resized_shape, maps, flips_label=[False] * len(maps))
    # Equal orders make the groups isomorphic, so their elements are enumerated in the same order.
    if resized_group.order != len(group):
        return None
    return _ResizeSplit(resized_group, replace(preprocessor, input_shape=resized_shape))


def find_feature_permutations(
    group: GroupAction, prepare: _Prepare, shape: tuple[int, ...]
) -> ArrayPair | None:
    """Find the signed permutation that each generator induces on the prepared features.

    Args:
        group: The group whose generators are probed, on random samples.
        prepare: Maps raw samples to features.
        shape: The shape of a raw sample.

    Returns:
        The source indices and the signs, both of shape `(n_generators, n_features)`. The result is
        None unless every generator acts as a signed permutation, for any sample of this shape.
    """
    if not isinstance(group, SignedAction):
        return None
    X = np.random.default_rng(0).normal(size=(_N_PROBE_SAMPLES, *shape))
    features = prepare(X)
    index_table = []
    sign_table = []
    for generator in group.maps:
        if group.on_features:
            transformed = generator.transform_flat(features)
        else:
            transformed = prepare(np.array([generator(sample) for sample in X]))
        # Match the features of the first sample by magnitude, then verify on all samples.
        indices = np.empty(features.shape[1], int)
        indices[np.argsort(abs(transformed[0]))] = np.argsort(abs(features[0]))
        signs = np.where(transformed[0] * features[0, indices] < 0, -1, 1)
        if not np.allclose(transformed, features[:, indices] * signs, rtol=1e-11, atol=1e-14):
            return None
        index_table.append(indices)
        sign_table.append(signs)
    return np.array(index_table), np.array(sign_table)
